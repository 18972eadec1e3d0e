import pytest

from pcprep.engine import scene_task
from pcprep.formats import las
from pcprep.scenes import spill


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a few thousand points go the way of a hundred million: many chunks, regions and shards, through a disk."""
    monkeypatch.setattr(las, "CHUNK_POINTS", 700)
    monkeypatch.setattr(spill, "_IN_MEMORY_BYTES", 2000)
    monkeypatch.setattr(scene_task, "POINTS_PER_SHARD", 1000)
