"""Figures as files: embedded TrueType fonts, and the same bytes for the same input."""

from collections.abc import Sequence
from functools import partial
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.transforms import Affine2D
from PIL import Image

from detect_eval.messages import InputError
from detect_eval.options.declare import expanded
from detect_eval.options.output import POINTS_PER_INCH
from detect_eval.plots.fonts import own_settings, stand_ins, true_type_fonts
from detect_eval.writing import write_file

DOTS_PER_INCH = 300
# A date would change the bytes. Harder compression of a PNG gains little and takes longer than drawing it.
_KEYWORDS: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
    "png": {"pil_kwargs": {"compress_level": 3}},
}
_POINTS_PER_DOT = POINTS_PER_INCH / DOTS_PER_INCH
# The calls that our figures make on a renderer, with the places of their transforms after the graphics context.
_TRANSFORMS = {"draw_path": (1,), "draw_markers": (1, 3), "draw_path_collection": (0, 4), "draw_text": ()}


def figure_bytes(drawn: Axes | Figure, file_type: str) -> bytes:
    """The whole figure as "pdf", "svg" or "png"."""
    figure: Any = drawn.figure.figure
    with true_type_fonts(figure) if file_type == "pdf" else own_settings():
        return _saved(figure, file_type)


def _saved(figure: Figure, file_type: str) -> bytes:
    buffer = BytesIO()
    Figure.savefig(figure, buffer, format=file_type, dpi=DOTS_PER_INCH, **_KEYWORDS[file_type])
    return buffer.getvalue()


def save(drawn: Axes | Figure, path: str | PathLike[str]) -> Path:
    """Write a figure, or the figure of an Axes, as PDF, SVG or PNG at its true size."""
    target = expanded(path)
    file_type = target.suffix.lower().removeprefix(".")
    if file_type not in _KEYWORDS:
        raise InputError(f"Cannot tell the file type of {target}. End its name in .pdf, .svg or .png.")
    write_file(target, figure_bytes(drawn, file_type))
    return target


def each_type(ax: Axes, file_types: Sequence[str]) -> dict[str, bytes]:
    """One of our own figures in several file types. It is laid out once, which is most of the work."""
    figure: Any = ax.figure
    if ax.images:  # The PDF and SVG hold photos as they are, and not as the PNG resamples them.
        return {file_type: figure_bytes(ax, file_type) for file_type in file_types}
    with own_settings():
        recording = _Recording(figure)
        again = Figure(figure.get_size_inches())
        again.add_artist(recording)
        again.patch.set_visible(False)
    texts = [arguments[2:4] for name, _, arguments, _ in recording.calls if name == "draw_text"]
    files = {}
    for file_type in file_types:
        if file_type == "png":
            pixels, buffer = Image.fromarray(np.asarray(recording.pixels.buffer_rgba())).convert("RGB"), BytesIO()
            pixels.save(buffer, "png", dpi=(DOTS_PER_INCH, DOTS_PER_INCH), **_KEYWORDS["png"]["pil_kwargs"])
            files[file_type] = buffer.getvalue()
            continue
        with stand_ins([font for _, font in texts if file_type == "pdf"], "".join(text for text, _ in texts)) as fonts:
            recording.fonts = fonts
            files[file_type] = _saved(again, file_type)
    return files


class _Recording(Artist):
    """Draws a figure in pixels, and then repeats the same calls on any other renderer, in points."""

    def __init__(self, figure: Figure) -> None:
        super().__init__()
        self.calls: list[tuple[str, GraphicsContextBase, list[Any], dict[str, Any]]] = []
        self.fonts: dict[FontProperties, FontProperties] = {}
        figure.set_dpi(DOTS_PER_INCH)
        canvas: Any = figure.canvas
        self.pixels = canvas.get_renderer()
        for name in _TRANSFORMS:
            setattr(self.pixels, name, partial(self._record, name, getattr(self.pixels, name)))
        figure.draw(self.pixels)

    def _record(self, name: str, draw: Any, gc: GraphicsContextBase, *arguments: Any, **keywords: Any) -> None:
        draw(gc, *arguments, **keywords)
        kept, listed, to_points = GraphicsContextBase(), list(arguments), Affine2D().scale(_POINTS_PER_DOT)
        kept.copy_properties(gc)
        if (clip := gc.get_clip_rectangle()) is not None:
            kept.set_clip_rectangle(clip.transformed(to_points))
        for place in _TRANSFORMS[name]:
            listed[place] = (listed[place] + to_points).frozen()
        self.calls.append((name, kept, listed, keywords))

    def draw(self, renderer: Any) -> None:
        for name, kept, arguments, keywords in self.calls:
            if name == "draw_text":
                x, down, text, font, angle = arguments
                up = (self.pixels.height - down) * _POINTS_PER_DOT
                y = renderer.get_canvas_width_height()[1] - up if renderer.flipy() else up
                arguments = [x * _POINTS_PER_DOT, y, text, self.fonts.get(font, font), angle]
            gc = renderer.new_gc()
            gc.copy_properties(kept)
            getattr(renderer, name)(gc, *arguments, **keywords)
            gc.restore()
