"""The time to classify one cloud in memory, by `predict` and by onnxruntime on the exported file.

The clouds are samples of one real mesh, in random order. The weights, from one short epoch, have no effect on the time.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import onnxruntime
import torch

import pcprep
import pctrain
from benchmarks.duel import prepared
from benchmarks.harness import Row, race

MODELS, SIZES = ("dela", "pointnet2"), (1024, 10_000)
CALLS = 8  # In a row, as in a service. Each model would otherwise start from the other's caches.


def run(data: Path) -> Iterator[Row]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Its threads would slow the next contender.
    with prepared(data, ["fps", "--npoint", "1024"], shapes=20) as dataset:
        points = pcprep.open_shards(dataset / "points-10000")[0]["points"]
        sides = {}
        for model in MODELS:
            trained = pctrain.fit(model, dataset / "fps-1024", out=dataset / model, epochs=1, test=False, quiet=True)
            trained = pctrain.load(trained, device="cpu")
            session = onnxruntime.InferenceSession(trained.export(dataset / f"{model}.onnx").path, options)
            for size in SIZES:
                sides[f"`predict(array)`, {size:,} points", model] = partial(trained.predict, points[:size])
                sides[f"onnxruntime, {size:,} points", model] = partial(session.run, None, {"points": points[:size]})
        for task in sorted({task for task, _ in sides}):
            seconds = race({model: partial(_in_a_row, sides[task, model]) for model in MODELS})
            ours, theirs = (1e3 * seconds[model] / CALLS for model in MODELS)
            yield Row(f"`dela`, {task}", "ms", ours, "pointnet2", theirs)


def _in_a_row(call: Callable[[], object]) -> None:
    for _ in range(CALLS):
        call()
