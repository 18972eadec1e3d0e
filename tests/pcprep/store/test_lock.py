import errno

import pytest

from pcprep import PcprepError
from pcprep.store.lock import holding

pytestmark = pytest.mark.filterwarnings("ignore:flock not supported")


@pytest.fixture
def without_flock(monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unsupported)


def test_a_held_lock_is_refused_to_one_who_will_not_wait(tmp_path):
    with holding(tmp_path / ".lock", wait=False), pytest.raises(PcprepError, match="in use by another process"):
        holding(tmp_path / ".lock", wait=False).__enter__()


@pytest.mark.usefixtures("without_flock")
def test_a_lock_that_may_have_outlived_its_holder_is_named_and_its_remedy_works(prepared, cli):
    (prepared / ".lock").write_text("4321\nnode7\n")
    assert "cache/shapes/.lock is held by process 4321 on node7" in cli("fps --npoint 16", fails=True)
    (prepared / ".lock").unlink()
    assert "18 shapes" in cli("fps --npoint 16")


@pytest.mark.usefixtures("without_flock")
def test_an_empty_lock_file_copied_from_another_file_system_is_not_waited_for(tmp_path):
    (tmp_path / ".lock").touch()
    with pytest.raises(PcprepError, match="held by an unknown process"):
        holding(tmp_path / ".lock", wait=True).__enter__()
