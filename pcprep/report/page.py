"""The report on a dataset: one HTML file, with its pictures inside and no script."""

import base64
import html
import io
import os
from collections import Counter
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from pcprep import __version__
from pcprep.output import Output
from pcprep.progress import counted, size_text, some_of
from pcprep.report.coloring import OWN_COLORS
from pcprep.report.findings import Findings, clouds_of
from pcprep.report.render import BLUE, OVERSAMPLING, palette, render, render_colored
from pcprep.report.scene_findings import SceneFindings
from pcprep.report.signature import SIGNATURE, saving_to
from pcprep.report.subjects import Camera
from pcprep.shape import Shape

# These bound the page, whatever the size of the dataset. What they leave out is counted.
LIMITS = {"classes": 1000, "rows": 500, "short": 50, "pictured": 24, "ids": 5}
SHEET_PICTURES, PICTURES_OF_A_CLASS = 320, 8
_THUMBNAIL_PIXELS = 128


class Report:
    """One HTML page about a dataset, which a notebook displays."""

    def __init__(self, name: str, findings: Findings | SceneFindings) -> None:
        self.findings = findings
        page = _page(name, findings) if isinstance(findings, Findings) else _scene_page(name, findings)
        # A file name that is not valid text must not stop the report.
        self.html = page.encode(errors="replace").decode()

    def __repr__(self) -> str:
        return f"<Report: {self.summary}>"

    def _repr_html_(self) -> str:
        """The page in a frame, which keeps its styles from the notebook's."""
        return f'<iframe srcdoc="{html.escape(self.html)}" style="width: 100%; height: 640px; border: 0"></iframe>'

    @property
    def summary(self) -> str:
        return self.findings.summary

    def save(self, out: str | os.PathLike[str] | None = None) -> Path:
        """Write the page, and return where. The default, `report.html`, replaces only another report."""
        (path := saving_to(out, "report", ".html")).write_text(self.html, "utf-8")
        return path


def _page(name: str, findings: Findings) -> str:
    per_class = min(max(SHEET_PICTURES // len(findings.classes), 1), PICTURES_OF_A_CLASS)
    sheet = findings.examples(per_class)[: LIMITS["classes"]]
    pictured = {one for names in sheet for one in names} | {names[0] for names in findings.shared[: LIMITS["pictured"]]}
    seen, pictures = _seen_in_training(findings), _thumbnails(findings.base, pictured)
    return _filled("page.html", name, findings=findings, seen=seen, sheet=sheet, per_class=per_class, pictures=pictures)


def _scene_page(name: str, findings: SceneFindings) -> str:
    pictures = {scene: list(map(_as_address, views)) for scene, views in findings.pictures().items()}
    return _filled("scenes.html", name, findings=findings, pictures=pictures)


def _filled(template: str, name: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("pcprep.report", ""), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "number": "{:,}".format,
        "size": size_text,
        "counted": counted,
        "some_of": some_of,
    }
    page = environment.get_template(template)
    return page.render(name=name, signature=SIGNATURE, version=__version__, limits=LIMITS, **values)


def _seen_in_training(findings: Findings) -> Counter[str]:
    """How many shapes of each other split have a copy in train."""
    groups = [list(map(findings.split_of, names)) for names in findings.shared]
    return Counter(split for splits in groups if "train" in splits for split in splits if split != "train")


def _thumbnails(output: Output, names: set[str]) -> dict[str, str]:
    return {name: _thumbnail(cloud) for name, cloud in clouds_of(output, names, ["points", "normals", OWN_COLORS.name])}


def _thumbnail(cloud: Shape) -> str:
    """Return a cloud's picture as a data address. A small palette keeps the page small."""
    camera = Camera.around([cloud], np.zeros(3), 1.0, _THUMBNAIL_PIXELS * OVERSAMPLING)
    if OWN_COLORS.name in cloud.attributes:
        picture = render_colored(cloud, camera, OWN_COLORS).quantize(64, Image.Quantize.MAXCOVERAGE)
    else:
        picture = render(cloud, camera, tones=16)
        picture.putpalette(palette(BLUE, tones=16))
    return _as_address(picture)


def _as_address(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
