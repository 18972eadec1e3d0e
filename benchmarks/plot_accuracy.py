"""Draw docs/accuracy.png from the ModelNet40 table of docs/benchmarks.md: `python -m benchmarks.plot_accuracy`."""

import re
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| `(.+?)`(.*?) \| \d+ \| ([\d.]+) \| ([\d.]+)%", re.MULTILINE)
TICKS = (3, 5, 10, 20, 50)


def main() -> None:
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for command, remark, minutes, accuracy in ROW.findall((DOCS / "benchmarks.md").read_text("utf-8")):
        place = float(minutes), float(accuracy)
        axes.plot(*place, "o", color="tab:blue")
        axes.annotate(command + remark, place, xytext=(0, 6), textcoords="offset points", ha="center", fontsize=9)
    axes.set(xscale="log", xlabel="Minutes of training on two cores, in bfloat16", ylabel="ModelNet40 test accuracy, %")
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(y=0.12)
    axes.grid(alpha=0.3)
    figure.savefig(DOCS / "accuracy.png", dpi=110)


if __name__ == "__main__":
    main()
