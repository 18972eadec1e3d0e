"""The report on a dataset: one HTML file, with its pictures inside and no script."""

import base64
import io
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from pcprep import __version__
from pcprep.errors import InputError
from pcprep.parameters import Work
from pcprep.progress import counted, size_text, some_of
from pcprep.report.findings import Findings, clouds_of
from pcprep.report.render import BLUE, OVERSAMPLING, palette, render
from pcprep.report.scene import Camera
from pcprep.report.signature import SIGNATURE
from pcprep.shape import Shape
from pcprep.stages import pipeline
from pcprep.stages.freshness import Freshness
from pcprep.stages.outcome import remarks
from pcprep.stages.stored import Stored, fresh_outputs, note_built

# These bound the page, whatever the size of the dataset. What they leave out is counted.
LIMITS = {"classes": 1000, "rows": 500, "short": 50, "pictured": 24, "ids": 5}
SHEET_PICTURES, PICTURES_OF_A_CLASS = 320, 8
_THUMBNAIL_PIXELS = 128


@dataclass(frozen=True)
class Written:
    path: Path
    findings: Findings

    def __str__(self) -> str:
        findings = self.findings
        return (
            f"{self.path}: {counted(findings.base.manifest.shape_count, 'shape')} "
            f"in {counted(len(findings.classes), 'class', 'classes')}; {len(findings.short):,} short, "
            f"{len(findings.skipped):,} skipped, {len(findings.shared):,} in more than one split"
        )


def write_report(dataset: Path, path: Path, points: int | None, work: Work) -> Written:
    """Report on the outputs that are fresh. If none of them has points, those of that size are made first."""
    outputs = fresh_outputs(Freshness(dataset))
    if not any(output.has_points for output in outputs):
        outputs.insert(0, note_built(pipeline.resample(dataset, pipeline.choose_points(dataset, points), work)))
    if points is not None:
        sizes = sorted({output.manifest.resampling.points for output in outputs if output.has_points})
        if points not in sizes:
            raise InputError(f"{dataset} has nothing made from points-{points}. Leave out --points, or give {sizes[0]}")
        outputs = [output for output in outputs if output.manifest.resampling.points == points]
    findings = Findings(outputs)
    # A file name that is not valid text must not stop the report.
    path.write_text(_page(dataset.resolve().name, findings), "utf-8", errors="replace")
    return Written(path, findings)


def _page(name: str, findings: Findings) -> str:
    per_class = min(max(SHEET_PICTURES // len(findings.classes), 1), PICTURES_OF_A_CLASS)
    sheet = findings.examples(per_class)[: LIMITS["classes"]]
    pictured = {one for names in sheet for one in names} | {names[0] for names in findings.shared[: LIMITS["pictured"]]}
    environment = Environment(
        loader=PackageLoader("pcprep.report", ""), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "number": "{:,}".format,
        "size": size_text,
        "counted": counted,
        "remarks": remarks,
        "some_of": some_of,
    }
    return environment.get_template("page.html").render(
        name=name,
        signature=SIGNATURE,
        version=__version__,
        findings=findings,
        seen=_seen_in_training(findings),
        sheet=sheet,
        per_class=per_class,
        pictures=_thumbnails(findings.base, pictured),
        limits=LIMITS,
    )


def _seen_in_training(findings: Findings) -> Counter[str]:
    """How many shapes of each other split have a copy in train."""
    groups = [list(map(findings.split_of, names)) for names in findings.shared]
    return Counter(split for splits in groups if "train" in splits for split in splits if split != "train")


def _thumbnails(output: Stored, names: set[str]) -> dict[str, str]:
    return {name: _thumbnail(cloud) for name, cloud in clouds_of(output, names, *output.vectors)}


def _thumbnail(cloud: Shape) -> str:
    """A data address. With 16 tones, a PNG takes half a byte for a pixel."""
    camera = Camera.around([cloud], np.zeros(3), 1.0, _THUMBNAIL_PIXELS * OVERSAMPLING)
    picture = render(cloud, camera, tones=16)
    picture.putpalette(palette(BLUE, tones=16))
    picture.save(file := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
