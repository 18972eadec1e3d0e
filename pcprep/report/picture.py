"""A figure's panels, drawn by one camera and captioned, in one PNG file."""

import io
import math
import os
import unicodedata
from functools import cache
from pathlib import Path

import numpy as np
from font_roboto import Roboto, RobotoMedium
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from pcprep.report.panels import Figure
from pcprep.report.render import COLOURS, OVERSAMPLING, palette, render
from pcprep.report.scene import Camera
from pcprep.report.signature import SIGNATURE, saving_to

PANEL_PIXELS = 420
MAX_COLUMNS = 5
_HEADING_PIXELS, _CAPTION_PIXELS, _INSET = 68, 64, 20
_TONES = 64  # The palette has this many of each colour in turn, so the page is drawn in greys.
_INK, _FAINT_INK, _PAPER = 0, 19, _TONES - 1


class Picture:
    """A shape beside what the stages make of it, which a notebook displays."""

    def __init__(self, figure: Figure) -> None:
        self.figure, self.image = figure, _draw(figure)

    def __repr__(self) -> str:
        return f"<Picture of {self.figure.title!r}: {self.summary}>"

    def _repr_png_(self) -> bytes:
        notes = PngImagePlugin.PngInfo()
        notes.add_text("Software", SIGNATURE)
        self.image.save(png := io.BytesIO(), "PNG", pnginfo=notes)
        return png.getvalue()

    @property
    def summary(self) -> str:
        return ", ".join(panel.title for panel in self.figure.panels)

    def save(self, out: str | os.PathLike[str] | None = None) -> Path:
        """Write it as PNG, and return where. The default, `<the shape's name>.png`, replaces only such a picture."""
        (path := saving_to(out, self.figure.stem, ".png")).write_bytes(self._repr_png_())
        return path


def _draw(figure: Figure) -> Image.Image:
    subjects = [panel.subject for panel in figure.panels]
    camera = Camera.around(subjects, *figure.frame, PANEL_PIXELS * OVERSAMPLING)
    rows = math.ceil(len(subjects) / MAX_COLUMNS)
    columns, row_pixels = math.ceil(len(subjects) / rows), PANEL_PIXELS + _CAPTION_PIXELS
    picture = Image.new("L", (columns * PANEL_PIXELS, _HEADING_PIXELS + rows * row_pixels), _PAPER)
    _caption(picture, (_INSET, 32), figure.title, figure.note, "ls", picture.width)
    for number, panel in enumerate(figure.panels):
        left, top = number % columns * PANEL_PIXELS, _HEADING_PIXELS + number // columns * row_pixels
        shades = np.asarray(render(panel.subject, camera, _TONES)) + COLOURS.index(panel.colour) * _TONES
        picture.paste(Image.fromarray(shades), (left, top))
        _caption(
            picture, (left + PANEL_PIXELS // 2, top + PANEL_PIXELS + 22), panel.title, panel.note, "ms", PANEL_PIXELS
        )
    picture.putpalette(b"".join(palette(colour, _TONES) for colour in COLOURS))
    return picture


def _caption(picture: Image.Image, place: tuple[int, int], title: str, note: str, anchor: str, room: int) -> None:
    lines = (title, _font(RobotoMedium, 20), _INK), (note, _font(Roboto, 16), _FAINT_INK)
    for line, (text, font, ink) in enumerate(lines):
        fitted = _fitted(text, font, room - 2 * _INSET)
        ImageDraw.Draw(picture).text((place[0], place[1] + 24 * line), fitted, ink, font, anchor)


def _fitted(text: str, font: ImageFont.FreeTypeFont, room: int) -> str:
    """One line, cut short if it is too long."""
    text = "".join(letter if letter.isprintable() else "?" for letter in unicodedata.normalize("NFC", text))
    while font.getlength(text) > room:
        text = text[:-2] + "…"
    return text


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own font has no accented letters."""
    return ImageFont.truetype(file, size, layout_engine=ImageFont.Layout.BASIC)
