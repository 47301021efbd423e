"""Figures as files: embedded TrueType fonts, and the same bytes for the same input."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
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


def rendered(drawn: Mapping[str, Axes | Figure], file_types: Sequence[str]) -> dict[str, bytes]:
    """Each whole figure as each of "pdf", "svg" and "png" that is asked for, by file name."""
    figures: dict[str, Any] = {name: each.figure.figure for name, each in drawn.items()}
    files = {}
    for file_type in file_types:
        with own_settings(), true_type_fonts(figures.values()) if file_type == "pdf" else nullcontext():
            for name, figure in figures.items():
                buffer = BytesIO()
                Figure.savefig(figure, buffer, format=file_type, dpi=DOTS_PER_INCH, **_KEYWORDS[file_type])
                files[f"{name}.{file_type}"] = buffer.getvalue()
    return files


def figure_bytes(drawn: Axes | Figure, file_type: str) -> bytes:
    (content,) = rendered({"": drawn}, [file_type]).values()
    return content


def save(drawn: Axes | Figure, path: str | PathLike[str]) -> Path:
    """Write a figure, or the figure of an Axes, as PDF, SVG or PNG at its true size."""
    target = expanded(path)
    file_type = target.suffix.lower().removeprefix(".")
    if file_type not in _KEYWORDS:
        raise InputError(f"Cannot tell the file type of {target}. End its name in .pdf, .svg or .png.")
    write_file(target, figure_bytes(drawn, file_type))
    return target
