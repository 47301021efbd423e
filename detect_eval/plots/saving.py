"""Figures as files: embedded TrueType fonts, and the same bytes for the same input."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detect_eval.errors import InputError
from detect_eval.plots.embedding import true_type_fonts
from detect_eval.plots.style import own_settings
from detect_eval.report.folder import write_file

DOTS_PER_INCH = 300
_UNDATED: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


def figure_bytes(drawn: Axes | Figure, file_type: str, dpi: float = DOTS_PER_INCH) -> bytes:
    """The whole figure as "pdf", "svg" or "png"."""
    figure: Any = drawn.figure.figure if isinstance(drawn, Axes) else drawn
    buffer = BytesIO()
    with own_settings(), true_type_fonts(figure) if file_type == "pdf" else nullcontext():
        Figure.savefig(figure, buffer, format=file_type, dpi=dpi, metadata=_UNDATED[file_type])
    return buffer.getvalue()


def rendered(figures: Mapping[str, Axes], file_types: Sequence[str]) -> dict[str, bytes]:
    """Each figure in each file type, by file name."""
    return {f"{name}.{kind}": figure_bytes(ax, kind) for name, ax in figures.items() for kind in file_types}


def save(drawn: Axes | Figure, path: str | PathLike[str]) -> Path:
    """Write a figure, or the figure of an Axes, as PDF, SVG or PNG at its true size."""
    target = Path(path)
    file_type = target.suffix.lower().removeprefix(".")
    if file_type not in _UNDATED:
        raise InputError(f"Cannot tell the file type of {target}. End its name in .pdf, .svg or .png.")
    write_file(target, figure_bytes(drawn, file_type))
    return target
