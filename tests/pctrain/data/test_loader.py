import numpy as np
import pytest
import torch

from pcprep import PcprepError, open_shards
from pctrain import Augmentation, ShardLoader
from pctrain.data.order import batch_slices, hold_out
from tests.datasets import flip_a_byte, shard_paths


def joined(batches, name):
    return torch.cat([batch[name] for batch in batches])


@pytest.mark.parametrize(("output", "names"), [("fps-32", ["points", "normals", "count"]), ("voxels-8", ["voxels"])])
def test_an_epoch_gives_each_stored_shape_once(prepared, output, names):
    batches = list(ShardLoader(prepared / output, batch_size=5))
    indices = joined(batches, "index").tolist()
    assert [len(batch["label"]) for batch in batches] == [5, 5, 2]
    assert sorted(indices) == list(range(12)) != indices
    stored = open_shards(prepared / output)[indices]
    for name in [*names, "label"]:
        np.testing.assert_array_equal(joined(batches, name), stored[name])


@pytest.mark.parametrize("window", [0, 2])
def test_solids_come_as_their_filled_grids(prepared, cli, window):
    cli("voxelize --grid 8 --mode solid --rotations 2")
    solids = open_shards(output := prepared / "voxels-8-solid-r2")[:]["voxels"]
    surfaces = open_shards(prepared / "voxels-8")[:]["voxels"]
    assert (solids[:, 0] >= surfaces).all()
    assert solids[:, 0].sum() > surfaces.sum()
    loader = ShardLoader(output, batch_size=5, shuffle=False, window=window)
    np.testing.assert_array_equal(joined(loader.batches(view=1), "voxels"), solids[:, 1])


def test_each_loop_is_the_next_epoch_and_a_seed_repeats_them(boxes):
    def orders(seed):
        loader = ShardLoader(boxes / "fps-32", batch_size=4, seed=seed)
        return [joined(loader, "index").tolist() for _ in range(2)]

    first, second = orders(0)
    assert first != second
    assert orders(0) == [first, second] != orders(1)


def test_the_test_split_comes_in_order(boxes):
    assert joined(ShardLoader(boxes / "fps-32", "test", 4), "index").tolist() == list(range(9))


@pytest.mark.parametrize(("output", "name"), [("fps-32", "points"), ("voxels-12", "voxels")])
def test_an_augmented_batch_depends_on_its_seed_epoch_and_step_alone(boxes, output, name):
    loader = ShardLoader(boxes / output, batch_size=4, augmentation=Augmentation(jitter=0.01, rotate="z"))
    whole = list(loader.batches(epoch=3))
    torch.manual_seed(5)
    assert torch.equal(joined(loader.batches(epoch=3, start=2), name), joined(whole[2:], name))


def test_no_two_shapes_steps_or_epochs_share_their_randomness(boxes):
    plain = open_shards(boxes / "fps-32")[:]["points"]
    moves = Augmentation(scale=(1, 1), shuffle_points=False)
    loader = ShardLoader(boxes / "fps-32", batch_size=6, shuffle=False, augmentation=moves)
    shifts = np.concatenate([(joined(loader, "points").numpy() - plain).mean(1) for _ in range(2)])
    assert len(np.unique(shifts.round(5), axis=0)) == 36


def test_fewer_points_are_a_prefix(boxes):
    batch = next(iter(ShardLoader(boxes / "fps-32", "test", npoint=10, normals=False)))
    np.testing.assert_array_equal(batch["points"], open_shards(boxes / "fps-32", "test")[:]["points"][:, :10])
    assert "normals" not in batch
    assert batch["count"].tolist() == [10] * 9
    with pytest.raises(PcprepError, match="pcprep fps --npoint 33"):
        ShardLoader(boxes / "fps-32", npoint=33)


def test_training_draws_among_the_stored_rotations(prepared, cli):
    cli("voxelize --grid 8 --rotations 3 --mode density")
    [output] = prepared.glob("voxels-8-*")
    stored, loader, drawn = open_shards(output)[:]["voxels"], ShardLoader(output, batch_size=12), set()
    for batch in loader:
        for index, voxels in zip(batch["index"], batch["voxels"].numpy(), strict=True):
            [view] = [view for view in range(3) if np.array_equal(stored[index, view], voxels)]
            drawn.add(view)
    assert drawn == {0, 1, 2}


def test_an_altered_shard_is_refused_with_the_command_that_mends_it(prepared):
    shard = shard_paths(prepared / "fps-32")[0]
    flip_a_byte(max((path for path in shard.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size))
    with pytest.raises(PcprepError, match=f"{shard.name}.*pcprep verify --repair"):
        [ShardLoader(prepared / "fps-32", split) for split in ("train", "test")]


@pytest.mark.parametrize(
    ("count", "size", "smallest", "sizes"),
    [(9, 4, 1, [4, 4, 1]), (9, 4, 2, [4, 5]), (8, 4, 8, [4, 4]), (3, 32, 8, [3]), (40, 32, 8, [32, 8])],
)
def test_a_last_batch_that_is_too_small_joins_the_one_before(count, size, smallest, sizes):
    assert [part.stop - part.start for part in batch_slices(count, size, smallest)] == sizes


def test_holding_out_is_stratified_and_empties_no_class():
    labels = np.repeat([0, 1, 2], [40, 10, 1])
    kept, held = hold_out(labels, 0.6, seed=0)
    assert np.bincount(labels[held], minlength=3).tolist() == [24, 6, 0]
    assert sorted([*kept, *held]) == list(range(51))
    assert held.tolist() != hold_out(labels, 0.6, seed=1)[1].tolist()


def test_a_subset_may_be_a_mask(boxes):
    loader = ShardLoader(boxes / "fps-32", subset=open_shards(boxes / "fps-32").labels == 2)
    assert joined(loader, "label").tolist() == [2] * 6


def test_a_loader_of_open_shards_never_gets_a_later_version(prepared, cli):
    opened = open_shards(prepared / "fps-32")
    for line in ("resample --points 128 --seed 1", "fps --npoint 32"):
        cli(line)
    with pytest.raises(PcprepError, match="was rebuilt"):
        ShardLoader(opened, "test")
