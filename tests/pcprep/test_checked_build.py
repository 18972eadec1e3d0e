import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_readers_sampling_and_surfaces_pass_on_a_generic_cpu_with_bounds_checks(tmp_path):
    """So the golden digests owe nothing to vector instructions, and no damaged file is read out of bounds."""
    build = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(tmp_path / "numba"),
    }
    tests = [
        "formats/test_read.py",
        "formats/test_off.py",
        "kernels/test_sampling.py",
        "kernels/test_surface.py",
        "stages/test_digests.py::test_a_moved_cache_has_nothing_to_do",  # It compares the golden digests.
    ]
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'pytest'}"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *(HERE / test for test in tests)],
        env=os.environ | build,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
