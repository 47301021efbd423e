"""Figures as files: embedded TrueType fonts, and the same bytes for the same input."""

from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detect_eval.messages import InputError
from detect_eval.options.declare import expanded
from detect_eval.plots.fonts import own_settings, true_type_fonts
from detect_eval.writing import write_file

DOTS_PER_INCH = 300
# A date would change the bytes. Harder compression of a PNG gains little and takes longer than drawing it.
_KEYWORDS: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
    "png": {"pil_kwargs": {"compress_level": 3}},
}


def figure_bytes(drawn: Axes | Figure, file_type: str) -> bytes:
    """The whole figure as "pdf", "svg" or "png"."""
    figure: Any = drawn.figure.figure
    buffer = BytesIO()
    with true_type_fonts(figure) if file_type == "pdf" else own_settings():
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
