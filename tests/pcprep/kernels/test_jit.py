import subprocess
import sys

HELPER = "from pcprep.kernels.intrinsics import inlined\n@inlined\ndef number(): return {}\n"
KERNEL = """
from helper import number
from pcprep.kernels.jit import kernel
@kernel
def run(): return number()
print(run())
"""


def test_a_cached_kernel_follows_an_edit_to_its_helper(tmp_path):
    (tmp_path / "main.py").write_text(KERNEL)
    for number in (1, 22):
        (tmp_path / "helper.py").write_text(HELPER.format(number))
        assert int(subprocess.check_output([sys.executable, tmp_path / "main.py"])) == number
