"""The mIoU of `pctrain fit dela` by its defaults, on the test tiles of DATA/scenes/lidarhd and oakland."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import measure, pcprep
from benchmarks.harness import Row
from pctrain import Run

LEGENDS = {
    "lidarhd": {"other": [1], "ground": [2], "low": [3], "medium": [4], "high": [5], "building": [6]},
    "oakland": {
        "ground": [1200, 1202, 1203, 1205, 1206, 1301],
        "facade": [1400, 1401, 1410, 1411, 1412],
        "vegetation": [1300, 1302, 1303, 1304, 1305, 1306],
        "vehicle": [1501],
        "pole": [1103, 1106, 1107, 1110, 1111],
        "wire": [1100, 1101, 1102, 1105],
    },
}
_READING = {"lidarhd": [], "oakland": ["--columns", "x,y,z,segment,_"]}


def run(data: Path) -> Iterator[Row]:
    for name, legend in LEGENDS.items():
        with TemporaryDirectory() as folder:
            cache, classes, out = (Path(folder, one) for one in ("cache", "classes.toml", "run"))
            classes.write_text("".join(f"{title} = {numbers}\n" for title, numbers in legend.items()))
            pcprep(cache, ["import", data / "scenes" / name, "--segments", classes, *_READING[name]], ["blocks"])
            cost = measure([sys.executable, "-m", "pctrain", "fit", "dela", "--shards", cache, "--out", out])
            yield Row(f"`dela` on {name}: test mIoU", "%", 100 * (Run.open(out).result() or {})["miou"])
            yield Row(f"`dela` on {name}: the whole of `fit`", "s", cost.seconds)
