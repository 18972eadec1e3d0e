import shutil
import threading
import tracemalloc

import numpy as np
import pytest
import torch

from benchmarks.synthetic import write_output
from pcprep import PcprepError, open_shards
from pcprep.stages import Fps, Voxelize
from pcprep.store.reader import Shards
from pctrain import Augmentation, ShardLoader
from pctrain.data.order import Purpose, seed_for
from tests.datasets import shard_paths

SHAPES = 203
MOVES = Augmentation(jitter=0.01, rotate="z", point_dropout=0.3)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Synthetic outputs of about 25 shards each."""
    home = tmp_path_factory.mktemp("noise")
    settings = {"points": Fps(npoint=16), "voxels": Voxelize(grid=4, mode="density", rotations=3)}
    return {name: write_output(home, one, SHAPES, shard_sizes=(5, 11)) for name, one in settings.items()}


@pytest.fixture
def reads(monkeypatch):
    """The shards that are read, in order."""
    seen, read_items = [], Shards.read_items
    monkeypatch.setattr(
        Shards, "read_items", lambda self, index, *names: seen.append(index) or read_items(self, index, *names)
    )
    return seen


def joined(batches, name="index"):
    return torch.cat([batch[name] for batch in batches])


def shards_of(loader, indices):
    return set(np.searchsorted(np.cumsum(loader.shards.shard_sizes), indices.numpy(), side="right").tolist())


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith(("pctrain-window", "pctrain-shard"))]


def test_the_global_order_is_the_one_that_stored_runs_resume_with(outputs):
    random = np.random.default_rng(seed_for(7, Purpose.ORDER, 2))
    indices, views = random.permutation(SHAPES), random.integers(3, size=SHAPES)
    loader = ShardLoader(outputs["voxels"], seed=7)
    assert (loader.order, loader.window) == ("global", 0)
    assert joined(loader.batches(2)).tolist() == indices.tolist()
    np.testing.assert_array_equal(joined(loader.batches(2), "voxels"), loader.shards[:]["voxels"][indices, views])


@pytest.mark.parametrize("name", ["points", "voxels"])
def test_the_slices_of_the_ranks_join_into_the_batches_of_one_process(outputs, name):
    def batches(**share):
        return ShardLoader(outputs[name], batch_size=16, augmentation=MOVES, **share).batches(1)

    for whole, *parts in zip(batches(), *(batches(rank=rank, ranks=3) for rank in range(3)), strict=True):
        assert np.ptp([len(part["label"]) for part in parts]) <= 1
        for entry in whole:
            assert torch.equal(joined(parts, entry), whole[entry])


@pytest.mark.parametrize("seed", range(16))
def test_any_ranks_window_and_subset_give_each_stored_shape_once(outputs, seed):
    random, name, shuffle = np.random.default_rng(seed), ["points", "voxels"][seed % 2], seed % 4 < 2
    ranks, window = int(random.integers(1, 5)), int(random.integers(5))
    subset = random.permutation(SHAPES)[: random.integers(4, SHAPES)]
    settings = {"batch_size": int(random.integers(4, 40)), "shuffle": shuffle, "subset": subset, "window": window}
    loaders = [ShardLoader(outputs[name], rank=rank, ranks=ranks, **settings) for rank in range(ranks)]
    shares = [list(loader.batches(view=2)) for loader in loaders]
    batches = [batch for share in shares for batch in share]
    indices, stored = joined(batches).numpy(), open_shards(outputs[name])[joined(batches).numpy()]
    assert list(map(len, shares)) == list(map(len, loaders))
    assert all(len(batch["label"]) for batch in batches)
    if shuffle:
        assert sorted(indices) == sorted(subset)
        assert all(np.ptp([len(part["label"]) for part in step]) <= 1 for step in zip(*shares, strict=True))
    else:
        assert indices.tolist() == subset.tolist()
    np.testing.assert_array_equal(joined(batches, "label"), stored["label"])
    if name == "points":
        np.testing.assert_array_equal(joined(batches, "points"), stored["points"])
    else:
        is_view = (joined(batches, "voxels").numpy()[:, None] == stored["voxels"]).all((2, 3, 4))
        assert is_view.any(1).all() if shuffle else is_view[:, 2].all()


def test_streamed_batches_mix_the_shards_of_a_window_anew_each_epoch(outputs):
    loader = ShardLoader(outputs["points"], batch_size=8, window=6)
    first, second = list(loader), list(loader)
    assert np.mean([len(shards_of(loader, batch["index"])) for batch in first]) > 3.5
    assert shards_of(loader, joined(first[:3])) != shards_of(loader, joined(second[:3]))


@pytest.mark.parametrize("name", ["points", "voxels"])
def test_a_stream_resumes_at_any_step_without_the_shards_before_its_window(outputs, reads, name):
    settings = {"batch_size": 24, "augmentation": MOVES, "window": 3, "rank": 1, "ranks": 2}
    whole = list(ShardLoader(outputs[name], **settings).batches(4))
    for start in range(len(whole) + 1):
        reads.clear()
        loader = ShardLoader(outputs[name], memory_budget=10**9, **settings)
        for resumed, expected in zip(loader.batches(4, start), whole[start:], strict=True):
            assert torch.equal(resumed[name], expected[name])
        needed = {shard for batch in whole[start:] for shard in shards_of(loader, batch["index"])}
        assert len(set(reads) - needed) < loader.window


@pytest.mark.parametrize(("shuffle", "window"), [(True, 2), (False, 2), (False, 0)])
def test_each_rank_reads_its_own_shards_once(outputs, reads, shuffle, window):
    for rank in range(3):
        loader = ShardLoader(outputs["points"], batch_size=12, shuffle=shuffle, window=window, rank=rank, ranks=3)
        list(loader)
    assert len(reads) <= len(loader.shards.shard_sizes) + 2  # Two shards lie across the three shares' borders.


@pytest.mark.parametrize("settings", [Fps(npoint=1024), Voxelize(grid=48)], ids=["points", "voxels"])
def test_the_loader_stays_within_the_budget(tmp_path, settings):
    output = write_output(tmp_path, settings, 2000, shard_sizes=(10, 16))
    size = open_shards(output).nbytes
    next(iter(ShardLoader(output, sparse=True, memory_budget=size // 10)))  # NumPy imports some of itself on first use.
    for budget, order in [(size // 10, "streamed"), (size * 11 // 10, "global")]:
        tracemalloc.start()  # It sees NumPy's arrays too.
        loader = ShardLoader(output, batch_size=4, sparse=True, memory_budget=budget)
        count = sum(len(batch["label"]) for batch in loader)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (loader.order, count) == (order, 2000)
        assert budget / 2 < peak < budget


@pytest.mark.parametrize(
    ("given", "size"),
    [(None, 2 << 30), ("8GB", 8 * 10**9), ("512MiB", 512 << 20), (" 1.5 g", 15 * 10**8), ("70000", 70_000)],
)
def test_a_budget_is_given_as_a_size(outputs, given, size):
    assert ShardLoader(outputs["points"], memory_budget=given).memory_budget == size


@pytest.mark.parametrize("given", ["lots", "8 GB or so", "-1GB", "8iB", ""])
def test_a_budget_that_is_no_size_is_refused(outputs, given):
    with pytest.raises(PcprepError, match="such as 8GB"):
        ShardLoader(outputs["points"], memory_budget=given)


def test_a_budget_below_one_shard_says_what_it_takes(outputs, caplog):
    assert len(joined(ShardLoader(outputs["points"], memory_budget=1))) == SHAPES
    assert "too small" in caplog.text


def test_an_error_in_the_thread_reaches_the_caller(outputs, tmp_path):
    output = shutil.copytree(outputs["points"], tmp_path / "noise" / "fps-16")
    shutil.rmtree(shard := shard_paths(output)[9])
    with pytest.raises(PcprepError, match=f"{shard.name} is damaged"):
        list(ShardLoader(output, window=2))
    assert not our_threads()


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_an_abandoned_epoch_leaves_no_thread(outputs, prefix):
    for _ in ShardLoader(f"{prefix}{outputs['points']}", batch_size=4, window=2):
        assert our_threads()
        break
    assert not our_threads()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": 2, "ranks": 2}, "rank must be below"),
        ({"batch_size": 2, "ranks": 3}, "batch of 2 cannot be shared by 3"),
        ({"memory_budget": 0}, "memory_budget must be at least 1"),
        ({"window": -1}, "window must be at least 0"),
    ],
)
def test_impossible_settings_are_refused(outputs, settings, message):
    with pytest.raises(PcprepError, match=message):
        ShardLoader(outputs["points"], **settings)
