"""A figure's panels, drawn by one camera and captioned, in one PNG file."""

import io
import math
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from anyascii import anyascii
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from pcprep.report.coloring import Coloring, choose_coloring
from pcprep.report.overview import SceneFigure, ScenePanel, values_of
from pcprep.report.panels import Figure
from pcprep.report.render import HUES, OVERSAMPLING, palette, render, render_colored
from pcprep.report.signature import SIGNATURE, saving_to
from pcprep.report.subjects import Camera, attributes_of, with_only
from pcprep.report.views import Views

PANEL_PIXELS = 420
MAX_COLUMNS = 5
_HEADING_PIXELS, _CAPTION_PIXELS, _KEY_PIXELS, _INSET = 68, 64, 36, 20
_LINE_PIXELS = 24
_SCENE_PIXELS = 900, 680  # The width of a scene that is alone, and of one beside others. No view is higher than that.
_PLAIN = np.array([0.62, 0.67, 0.73])
_FIGURES_ACROSS = 2
_TONES = 64  # The palette has this many of each hue in turn, so the page is drawn in greys.
_INK, _FAINT_INK, _PAPER = 0, 19, _TONES - 1

type _Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
_font = cache(ImageFont.load_default)


class Picture:
    """A figure, such as a shape beside what the stages make of it, and any `others`. A notebook displays it."""

    def __init__(
        self, figure: Figure | SceneFigure, color_by: str | None = None, others: Sequence[Figure] = ()
    ) -> None:
        first = _draw(figure, color_by) if isinstance(figure, Figure) else _draw_scene(figure, color_by)
        self.figure, self.image = figure, _tiled([first, *(_draw(one, color_by) for one in others)])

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


def _tiled(pages: list[Image.Image]) -> Image.Image:
    if len(pages) == 1:
        return pages[0]
    width, height = max(page.width for page in pages), max(page.height for page in pages)
    sheet = Image.new("RGB", (_FIGURES_ACROSS * width, math.ceil(len(pages) / _FIGURES_ACROSS) * height), "white")
    for number, page in enumerate(pages):
        sheet.paste(page, (number % _FIGURES_ACROSS * width, number // _FIGURES_ACROSS * height))
    return sheet


def _draw(figure: Figure, color_by: str | None) -> Image.Image:
    """Return the page: with a palette, which is small and quick to save, or in RGB if an attribute colours it."""
    attributes = [attributes_of(panel.subject) for panel in figure.panels]
    coloring = choose_coloring(attributes, color_by, figure.title, figure.parts)
    subjects = [with_only(panel.subject, coloring.name if coloring else None) for panel in figure.panels]
    camera = Camera.around(subjects, *figure.frame, PANEL_PIXELS * OVERSAMPLING)
    rows = math.ceil(len(subjects) / MAX_COLUMNS)
    columns, row_pixels = math.ceil(len(subjects) / rows), PANEL_PIXELS + _CAPTION_PIXELS
    key = _key(coloring, columns * PANEL_PIXELS) if coloring else None
    bottom = _HEADING_PIXELS + rows * row_pixels
    picture = Image.new("L", (columns * PANEL_PIXELS, bottom + (key.height if key else 0)), _PAPER)
    _caption(picture, (_INSET, 32), figure.title, figure.note, "ls", picture.width)
    in_color = [(key, (0, bottom))] if key else []
    for number, (panel, subject) in enumerate(zip(figure.panels, subjects, strict=True)):
        left, top = number % columns * PANEL_PIXELS, _HEADING_PIXELS + number // columns * row_pixels
        note = panel.note
        if coloring and attributes_of(subject):
            in_color.append((render_colored(subject, camera, coloring), (left, top)))
        else:
            shades = np.asarray(render(subject, camera, _TONES)) + HUES.index(panel.hue) * _TONES
            picture.paste(Image.fromarray(shades), (left, top))
            note += f"; no {coloring.name}" if coloring else ""
        _caption(picture, (left + PANEL_PIXELS // 2, top + PANEL_PIXELS + 22), panel.title, note, "ms", PANEL_PIXELS)
    picture.putpalette(b"".join(palette(hue, _TONES) for hue in HUES))
    picture = picture.convert("RGB") if in_color else picture
    for part, place in in_color:
        picture.paste(part, place)
    return picture


def _draw_scene(figure: SceneFigure, color_by: str | None) -> Image.Image:
    """Return the page in RGB: a column for each panel, with its view from above and that from the side."""
    coloring, width = figure.coloring(color_by), _SCENE_PIXELS[len(figure.panels) > 1]
    views = Views.of(figure.panels[0].cloud.points, width - 2 * _INSET, _SCENE_PIXELS[1])
    columns = [_scene_column(panel, views, coloring, width) for panel in figure.panels]
    key = _key(coloring, width * len(columns), lines=8) if coloring else None
    bottom = _HEADING_PIXELS + columns[0].height
    page = Image.new("RGB", (width * len(columns), bottom + (key.height if key else 0)), "white")
    _caption(page, (_INSET, 32), figure.title, figure.note, "ls", page.width)
    for number, column in enumerate(columns):
        page.paste(column, (number * width, _HEADING_PIXELS))
    if key:
        page.paste(key, (0, bottom))
    return page


def _scene_column(panel: ScenePanel, views: Views, coloring: Coloring | None, width: int) -> Image.Image:
    values, note = values_of(panel.cloud), panel.note
    if coloring and coloring.name in values:
        colors = coloring.colors_of(values[coloring.name])
    else:
        colors = np.broadcast_to(_PLAIN, panel.cloud.points.shape)
        note += f"; no {coloring.name}" if coloring else ""
    pictures = views.draw(panel.cloud.points, colors, panel.outlines)
    height = sum(picture.height + _KEY_PIXELS for picture in pictures) + _CAPTION_PIXELS
    column, top = Image.new("RGB", (width, height), "white"), 0
    for picture, caption in zip(pictures, views.captions, strict=True):
        column.paste(picture, ((width - picture.width) // 2, top))
        top += picture.height + _KEY_PIXELS
        _caption(column, (width // 2, top - 42), "", caption, "ms", width)
    _caption(column, (width // 2, top + 18), panel.title, note, "ms", width)
    return column


def _key(coloring: Coloring, width: int, lines: int = 3) -> Image.Image | None:
    """Return a strip that says what the colours stand for, as far as there is room. None for a shape's own."""
    if not (entries := coloring.key):
        return None
    strip, font = Image.new("RGB", (width, _KEY_PIXELS + (lines - 1) * _LINE_PIXELS), "white"), _font(16)
    pen, title = ImageDraw.Draw(strip), _fitted(coloring.name, font, width // 4)
    pen.text((_INSET, 20), title, "black", font, "ls")
    left = start = _INSET + font.getlength(title) + 16
    top, last_top = 0, (lines - 1) * _LINE_PIXELS
    for number, (name, color) in enumerate(entries):
        label = _fitted(name, font, width // 2)
        if top < last_top and left + 22 + font.getlength(label) > width - _INSET:
            left, top = start, top + _LINE_PIXELS
        if top == last_top and left + 22 + font.getlength(f"{label} and 000 more") > width - _INSET:
            pen.text((left, top + 20), f"and {len(entries) - number:,} more", "black", font, "ls")
            break
        pen.rectangle((left, top + 6, left + 15, top + 21), tuple(round(255 * channel) for channel in color))
        pen.text((left + 22, top + 20), label, "black", font, "ls")
        left += 22 + font.getlength(label) + 16
    return strip.crop((0, 0, width, top + _KEY_PIXELS))


def _caption(picture: Image.Image, place: tuple[int, int], title: str, note: str, anchor: str, room: int) -> None:
    inks: Sequence[int | str] = (_INK, _FAINT_INK) if picture.mode == "L" else ("#1f2226", "#5b6675")
    lines = zip((title, note), (_font(20), _font(16)), inks, strict=True)
    for line, (text, font, ink) in enumerate(lines):
        fitted = _fitted(text, font, room - 2 * _INSET)
        ImageDraw.Draw(picture).text((place[0], place[1] + 24 * line), fitted, ink, font, anchor)


def _fitted(text: str, font: _Font, room: int) -> str:
    """Return text as one line that fits, spelt in ASCII, since Pillow's font has no other letters."""
    text = anyascii("".join(letter if letter.isprintable() else "?" for letter in text))
    while font.getlength(text) > room:
        text = text[:-2] + "…"
    return text
