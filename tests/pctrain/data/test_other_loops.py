"""Shards under PyTorch Geometric's loader, and `ShardLoader` under Lightning, with the real libraries."""

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import pcprep
from pctrain import ShardLoader
from pctrain.data import PygDataset

# isort: split
# Under torch 2.16, PyG can be imported only after `PygDataset`.
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Center

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def test_pyg_batches_have_every_field_and_no_padding(tmp_path):
    clouds = [np.random.default_rng(count).random((count, 3)) for count in (5, 40, 17)]
    shapes = [
        pcprep.Shape(one, attributes={"colors": one, "segment": np.arange(len(one)) % 3, "scan_index": one[:, 0]})
        for one in clouds
    ]
    output = pcprep.from_arrays(shapes, [0, 1, 1], cache=tmp_path, splits="train").resample(32)
    dataset, stored = PygDataset(output), output.open()[:]
    [batch] = DataLoader(dataset, batch_size=3)
    is_real = np.arange(32) < stored["count"][:, None]
    assert sorted(batch.batch.bincount().tolist()) == [5, 17, 32]
    assert (batch.y.tolist(), batch.segment.dtype, dataset.num_classes) == (stored["label"].tolist(), torch.int64, 2)
    for key, name in {"pos": "points", "colors": "colors", "segment": "segment", "SCAN_INDEX": "scan_index"}.items():
        np.testing.assert_array_equal(batch[key], stored[name][is_real])
    np.testing.assert_array_equal(batch.center, stored["center"])


def test_pyg_transforms_and_workers_leave_the_shards_as_they_are(boxes):
    dataset = PygDataset(boxes / "fps-32", "test", transform=Center())
    dataset.get(0).pos.zero_()
    assert dataset[0].pos.any()
    [batch] = DataLoader(dataset[:4], batch_size=4, num_workers=1)
    assert batch.pos.view(4, 32, 3).mean(1).abs().max() < 1e-6


def test_pyg_is_not_given_voxels(boxes):
    with pytest.raises(pcprep.InputError, match="holds voxels"):
        PygDataset(boxes / "voxels-12")


def indices(batches):
    return [batch["index"].tolist() for batch in batches]


@pytest.mark.parametrize("taken", [0, 2, 5])
def test_a_plain_loop_goes_on_from_a_saved_state(boxes, taken):
    first, second = (ShardLoader(boxes / "fps-32", batch_size=4) for _ in range(2))
    whole = indices([*first.batches(0), *first.batches(1)])
    iter(first)  # It uses up no epoch.
    seen = indices(batch for _, batch in zip(range(taken), first, strict=False))
    second.load_state_dict(first.state_dict())
    assert seen + indices(second) == whole[: 10 if taken == 5 else 5]


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch["index"].tolist()))
        return self.weight * batch["voxels"].values.sum()

    def validation_step(self, batch):
        self.log("shapes", float(len(batch["label"])))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize(
    ("when", "steps", "limit", "window"),
    [
        ({"every_n_epochs": 1}, 5, 5, 0),
        ({"every_n_epochs": 1}, 6, 3, 0),
        ({"every_n_epochs": 1, "save_on_train_epoch_end": False}, 10, 5, 0),
        ({"every_n_train_steps": 1}, 2, 5, 0),
        ({"every_n_train_steps": 1}, 7, 5, 1),
        ({"every_n_train_steps": 1}, 10, 5, 0),
    ],
    ids=["epoch", "limited epoch", "after validation", "first epoch", "streamed", "last step"],
)
def test_lightning_resumes_with_the_batches_that_it_would_have_had(boxes, tmp_path, when, steps, limit, window):
    def fit(callbacks, checkpoint=None):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=3,
            limit_train_batches=limit,
            callbacks=callbacks,
            enable_checkpointing=bool(callbacks),
            **quiet,
        )
        trainer.fit(model := Recorder(), loader("train"), loader("test"), ckpt_path=checkpoint)
        return model.seen

    def loader(split):
        return ShardLoader(boxes / "voxels-12", split, batch_size=4, sparse=True, window=window)

    whole = [(epoch, batch) for epoch in range(3) for batch in indices(loader("train").batches(epoch))[:limit]]
    assert fit([ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)]) == whole
    assert fit([], tmp_path / f"step={steps}.ckpt") == whole[steps:]
