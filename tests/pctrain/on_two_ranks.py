"""The script that test_ranks.py gives to torchrun. Starting ranks is slow, so it does everything in one launch."""

import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pctrain
from pcprep import PcprepError
from pctrain import Execution, Testing, Training, train
from pctrain.models import MODELS
from tests.pctrain.own_modules import Labeller, Penalized

EVEN = Training(epochs=2, batch_size=17, npoint=16, learning_rate=0.1)  # 17, 17 and 17 shapes: slices of 9 and 8.
RAGGED = replace(EVEN, batch_size=21)  # 21, 21 and 9 shapes, of which 9 are too few for two ranks.
UNEVEN = Training(epochs=2, batch_size=19, learning_rate=0.02)  # 19 and 17 shapes, with unequal numbers of labels.
CPU, STREAMING = Execution("cpu", "fp32"), Execution("cpu", "fp32", memory_budget="8kB")


def main(data, rank):
    report = {"observed": 0}

    def attempt(name, function, *arguments, **options):
        try:
            function(*arguments, **options)
        except PcprepError as error:
            report[name] = str(error)

    def fit(name, model, settings, execution=CPU, **options):
        attempt(name, pctrain.fit, model, data, settings, out=name, execution=execution, **options)

    def stopping():
        return Penalized(lambda step: signal.raise_signal(signal.SIGTERM) if (rank, step) == (1, 0) else None)

    def observe(run, metrics):
        report["observed"] += 1

    for name, model in MODELS.items():
        settings = Training(epochs=1, batch_size=20, npoint=16 if model.takes == "points" else None, val_fraction=0.1)
        run = pctrain.fit(name, data, settings, out=name, execution=CPU, features="size")
        report[name] = pctrain.evaluate(run, testing=Testing(batch_size=4), together=True).logits.tolist()
    if rank == 0:
        report["alone"] = pctrain.evaluate(run).samples

    fit("even", Penalized(), EVEN, observers=[observe])
    for name, execution in ("global", CPU), ("streamed", STREAMING):
        fit(name, Penalized(), RAGGED, execution)
        fit(f"{name}-cut", stopping(), RAGGED, execution)
    fit("streamed-resumed", stopping(), RAGGED, STREAMING)
    pctrain.resume("streamed-resumed", Penalized(), execution=CPU)

    fit("even", Penalized(), EVEN)
    fit("starved", Penalized(), replace(EVEN, batch_size=15))
    attempt("starved-last", pctrain.resume, "one-rank", Penalized())
    diverging = Penalized(lambda step: diverging.linear.bias.data.fill_(float("nan")) if rank == 1 else None)
    fit("diverged", diverging, EVEN)

    pctrain.fit(Labeller(), "parts/cache", UNEVEN, out="segmenter", execution=CPU)

    own = f"{Path(__file__).with_name('own_modules.py')}:Normed"
    fit("own", own, EVEN)
    fit("frozen", own, EVEN, from_run="own", freeze=True)

    train.SYNC_EVERY_S = train.CHECKPOINT_EVERY_S = 0 if rank == 1 else 1000  # Clocks that never agree.
    fit("clocks", Penalized(), EVEN)
    Path(f"rank-{rank}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1], int(os.environ["RANK"]))
