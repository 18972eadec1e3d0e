"""One of our models against its textbook form, or against itself: the same batches, allocator settings and process."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, cycle, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import ClassVar

import torch

from benchmarks import textbook
from benchmarks.commands import Command, measure, pcprep
from benchmarks.copies import link, repeat_meshes, spread
from benchmarks.harness import Row, race
from pcprep import Output
from pctrain import Hardware, ShardLoader, Training, build_model
from pctrain.graphs import WARM_UP_STEPS
from pctrain.hardware import Machine, has_bfloat16, keep_freed_memory
from pctrain.models import MODELS
from pctrain.network import Network
from pctrain.run import Run
from pctrain.tasks.classify import Classify
from pctrain.tasks.segment import Segment
from pctrain.train import Trainer

CLASSES = 40
TRAINING_SHAPES = 192  # A multiple of every batch size that is timed.


@contextmanager
def prepared(data: Path, *stages: Command, shapes: int = TRAINING_SHAPES) -> Iterator[Path]:
    """A scratch dataset of real meshes from all classes, with these stages' outputs."""
    with TemporaryDirectory() as scratch:
        meshes = repeat_meshes(sorted(data.glob("ModelNet10/*/train/*.off")), shapes, Path(scratch, "meshes"))
        pcprep(Path(scratch, "cache"), ["import", meshes], *stages)
        yield Path(scratch, "cache", "meshes")


@contextmanager
def prepared_parts(data: Path, npoint: int, shapes: int) -> Iterator[Path]:
    """A scratch sample of some of ShapeNetPart's shapes, with their labels."""
    with TemporaryDirectory() as scratch:
        source, folder = data / "shapenetpart", Path(scratch, "parts")
        link(source / "synsetoffset2category.txt", folder / "synsetoffset2category.txt")
        clouds = spread(sorted(source.glob("*/points/*.pts")), shapes + 1)
        for cloud in clouds:
            for file in cloud, cloud.parents[1] / "points_label" / f"{cloud.stem}.seg":
                link(file, folder / file.relative_to(source))
        (folder / "train_test_split").mkdir()
        for split, listed in ("train", clouds[:-1]), ("test", clouds[-1:]):
            entries = [f"shape_data/{cloud.parts[-3]}/{cloud.stem}" for cloud in listed]
            (folder / f"train_test_split/shuffled_{split}_file_list.json").write_text(json.dumps(entries))
        pcprep(Path(scratch, "cache"), ["import", folder], ["fps", "--npoint", str(npoint)])
        yield Path(scratch, "cache", "parts", f"fps-{npoint}")


def fit_command(model: str, output: Path, options: list[str], duel: Row, device: str = "cpu") -> Iterator[Row]:
    """The fifth epoch of the real command, by its own metrics, beside the textbook rate of a duel."""
    out = output.parents[2] / model
    words = ["fit", model, "--shards", output, "--out", out, "--epochs", "5", "--device", device, *options]
    measure([sys.executable, "-m", "pctrain", *words])
    run = Run.open(out)
    epoch, task = run.history()[-1], f"`pctrain fit {' '.join([model, *options])}`, {device}, {run.precision}"
    yield Row(task, "shapes/s", epoch["samples_per_s"], duel.peer, duel.theirs)
    yield Row(f"Waiting for data in that {model} run", "% of an epoch", 100 * epoch["data_wait_s"] / epoch["seconds"])


def precisions(device: str) -> list[str]:
    return ["fp32", "bf16"] if has_bfloat16(torch.device(device)) else ["fp32"]


@dataclass(frozen=True)
class Duel:
    """Our side pays for loading and augmentation. The textbook side is handed its batches, in float32."""

    model: str
    output: Path
    batch_size: int
    npoint: int | None = None
    device: str = "cpu"
    steps: int = 1
    rounds: int = 8
    settings: Mapping[str, object] = field(default_factory=dict)  # The model's own.
    targets: ClassVar[list[str]] = []

    def training(self) -> Iterator[Row]:
        model, batches = self._textbook()
        trainer = textbook.Trainer(model)
        ours = partial(self.our_step, graphs=self.device == "cuda" and self.npoint is not None)  # As `fit` does.
        return self._rows("Train", ours, lambda: trainer.step(*next(batches)))

    def graphs(self) -> Iterator[Row]:
        """Training with CUDA graphs, beside our own steps without. The warm-up round must take in the capture."""
        assert self.steps > WARM_UP_STEPS
        precision = precisions(self.device)[-1]
        rates = self._rates({"with": self.our_step(precision, graphs=True), "without": self.our_step(precision)})
        task = f"{self._task('Train', precision)}, CUDA graphs"
        yield Row(task, "shapes/s", rates["with"], "without graphs", rates["without"])

    def inference(self) -> Iterator[Row]:
        def ours(precision: str):
            network, batches = self._ours(precision)
            forward = network.machine.autocast()(network.model.eval())
            return lambda: forward(network.encode(next(batches)))

        model, batches = self._textbook()
        with torch.no_grad():
            yield from self._rows("Classify with", ours, lambda: model.eval()(next(batches)[0]))

    def _rows(self, verb: str, ours, theirs) -> Iterator[Row]:
        keep_freed_memory()
        rates = self._rates(
            {precision: ours(precision) for precision in precisions(self.device)} | {"textbook": theirs}
        )
        for precision in precisions(self.device):
            yield Row(self._task(verb, precision), "shapes/s", rates[precision], "textbook form", rates["textbook"])

    def _rates(self, sides) -> dict[str, float]:
        seconds = race({name: partial(self.repeat, step) for name, step in sides.items()}, self.rounds)
        return {name: self.steps * self.batch_size / time for name, time in seconds.items()}

    def _task(self, verb: str, precision: str) -> str:
        model = " ".join([self.model, *(f"--{name} {value}" for name, value in self.settings.items())])
        size = f"{self.npoint:,} points" if self.npoint else self.output.name
        return f"{verb} {model}, {size}, batch {self.batch_size}, {self.device}, {precision}"

    def repeat(self, step) -> None:
        for _ in range(self.steps):
            step()
        if self.device == "cuda":
            torch.cuda.synchronize()

    def our_step(self, precision: str, graphs: bool = False):
        network, batches = self._ours(precision)
        trainer = Trainer(network, *self._lesson(), 10**6, graphs=graphs)
        return lambda: trainer.step(next(batches), 10**5, self.batch_size)

    def _lesson(self):
        return Classify([]), Training()

    def _our_model(self, loader: ShardLoader):
        return build_model(self.model, CLASSES, grid=loader.schema.grid, **self.settings)

    def _ours(self, precision: str):
        loader = self._loader(sparse=True)
        model = self._our_model(loader).to(self.device)
        machine = Machine.choose(Hardware(self.device, precision), training=True)
        return Network(model, MODELS[self.model].takes, machine), chain.from_iterable(repeat(loader))

    def _textbook(self):
        loader = self._loader(sparse=False)
        grid = loader.schema.grid
        model = textbook.twin(self.model, build_model(self.model, CLASSES, grid=grid), CLASSES, grid)
        batches = [(batch["voxels" if grid else "points"], batch["label"]) for batch in loader]
        return model.to(self.device), chain.from_iterable(repeat(batches))

    def _loader(self, sparse: bool) -> ShardLoader:
        return ShardLoader(
            self.output,
            batch_size=self.batch_size,
            augmentation=Training(),
            npoint=self.npoint,
            fields=self.targets,
            sparse=sparse,
            device=self.device,
        )


class SegmenterDuel(Duel):
    """The same for training a PointNet++ segmenter."""

    targets: ClassVar[list[str]] = ["segment"]

    def training(self) -> Iterator[Row]:
        loader = self._loader(sparse=False)
        parts, categories = self._sizes(loader)
        model = textbook.PointNet2Segmenter(parts, categories, multi_scale=self.model == "pointnet2-msg")
        trainer, one_hot = textbook.Trainer(model.to(self.device), 0), torch.eye(categories, device=self.device)
        batches = cycle([(one["points"], one["segment"].long().clamp_min(0), one_hot[one["label"]]) for one in loader])
        return self._rows("Train to segment with", self.our_step, lambda: trainer.step(*next(batches)))

    def _lesson(self):
        shards, training = self._loader(sparse=False).shards, Training(**MODELS[self.model]().segment_defaults)
        run = SimpleNamespace(
            known_parts=list(range(len(shards.schema["segment"].classes))),
            data=shards,
            classes=shards.classes,
            parts=Output(shards.path, shards.manifest).parts,
            training=training,
        )
        return Segment.of(run, torch.device(self.device)), training

    def _our_model(self, loader: ShardLoader):
        parts, categories = self._sizes(loader)
        return build_model(self.model, parts, task="segment", categories=categories)

    def _sizes(self, loader: ShardLoader) -> tuple[int, int]:
        return len(loader.schema["segment"].classes), len(loader.shards.classes)
