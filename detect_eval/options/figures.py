"""Options for the figures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detect_eval.options.declare import TEXT, Kind, OptionGroup, choice, number, option

INCHES = {"column": 3.25, "page": 6.75, "slide": 10.0}
FORMATS = ("pdf", "svg", "png")
SMALLEST_TEXT = 7.0


def _width(value: Any, folder: Path) -> str | float:
    word = str(value).strip().lower()
    return word if word in INCHES else float(number(2, 30).convert(word.removesuffix("in"), folder))


def _formats(value: Any, folder: Path) -> tuple[str, ...]:
    listed = value if isinstance(value, str) else ",".join(value)
    named = {choice(*FORMATS, "none").convert(word, folder) for word in listed.split(",") if listed}
    return tuple(name for name in FORMATS if name in named)


@dataclass(frozen=True, kw_only=True)
class LookOptions(OptionGroup):
    """Figures"""

    figure_width: str | float | None = option(
        None,
        Kind("WIDTH", "column, page, slide, or inches from 2 to 30", _width),
        "Printed width: column (3.25 in), page (6.75 in), slide (10 in) or inches. "
        "Default: column, and page for a matrix that needs it.",
    )
    figure_title: str | None = option(None, TEXT, "A title above each figure.")
    font: str | None = option(None, TEXT, "An installed font family for the figures. Default: DejaVu Sans.")
    font_size: float | None = option(
        None, number(SMALLEST_TEXT, 40), "Size of the figures' text, in points. Default: 8, and 16 on a slide."
    )


@dataclass(frozen=True, kw_only=True)
class FigureOptions(LookOptions):
    """Figures"""

    figure_formats: tuple[str, ...] = option(
        FORMATS,
        Kind("LIST", "some of pdf, svg and png with commas between, or none", _formats),
        "File types of the figures: some of pdf,svg,png, or none.",
    )
    normalise: str = option(
        "column",
        choice("column", "row"),
        "What sums to 100% in the normalised matrix: each ground-truth column, or each predicted row.",
    )
