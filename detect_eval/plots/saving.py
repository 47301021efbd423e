"""Save figures as files, with embedded TrueType fonts and the same bytes for the same input."""

from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detect_eval.messages import InputError
from detect_eval.options.declare import expanded
from detect_eval.plots.fonts import package_settings, true_type_fonts
from detect_eval.writing import write_file

DOTS_PER_INCH = 300
# A date would change the bytes. Stronger compression of a PNG gains little and takes longer than drawing it.
_SAVEFIG_KEYWORDS: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
    "png": {"pil_kwargs": {"compress_level": 3}},
}


def figure_bytes(drawn: Axes | Figure, file_type: str) -> bytes:
    """Return the whole figure as a "pdf", "svg" or "png" file."""
    figure: Any = drawn.figure.figure
    buffer = BytesIO()
    with true_type_fonts(figure) if file_type == "pdf" else package_settings():
        Figure.savefig(figure, buffer, format=file_type, dpi=DOTS_PER_INCH, **_SAVEFIG_KEYWORDS[file_type])
    return buffer.getvalue()


def save(drawn: Axes | Figure, path: str | PathLike[str]) -> Path:
    """Save a figure at its true size, with embedded TrueType fonts.

    Parameters
    ----------
    drawn : Axes or Figure
        Of an Axes, the whole figure that it is in is saved.
    path : str or path
        Its suffix chooses the file type: .pdf, .svg or .png (300 dpi).

    Returns
    -------
    Path
        The file that was written.
    """
    target = expanded(path)
    file_type = target.suffix.lower().removeprefix(".")
    if file_type not in _SAVEFIG_KEYWORDS:
        raise InputError(
            f"Cannot tell the file type of {target}. End its name in .pdf, .svg or .png.", code="unknown-file-type"
        )
    write_file(target, figure_bytes(drawn, file_type))
    return target
