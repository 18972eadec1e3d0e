import os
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


def test_a_kernel_runs_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "main.py").write_text(KERNEL)
    (tmp_path / "helper.py").write_text(HELPER.format(7))
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # No folder can be made at or under a file, even by root.
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert int(subprocess.check_output([sys.executable, tmp_path / "main.py"], env=os.environ | homes)) == 7
