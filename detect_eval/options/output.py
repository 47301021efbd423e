"""Options for explaining the errors, and for the figures."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, TypedDict

from detect_eval.messages import InputError
from detect_eval.options.declare import FLAG, PATH, TEXT, AnyPath, Kind, OptionGroup, choice, number, option


def _rising_sides(value: Any, folder: Path) -> tuple[float, ...]:
    given = value.split(",") if isinstance(value, str) else value if hasattr(value, "__iter__") else [value]
    sides = tuple(number(0, above_low=True).convert(side, folder) for side in given)
    if not sides or any(low >= high for low, high in pairwise(sides)):
        raise ValueError(value)
    return sides


_SIDES = Kind("PX,PX,...", "rising sizes in pixels, such as 16,32,96", _rising_sides)


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(OptionGroup):
    """Explaining errors"""

    explain: bool = option(
        False, FLAG, "Also print error types, slices, failure rules and the worst images. -o always writes them."
    )
    image_metadata: Path | None = option(
        None, PATH, "A CSV file with a row per image (file_name, camera, weather, ...), to slice the results by."
    )
    size_ranges: tuple[float, ...] | None = option(
        None, _SIDES, "Where the size slices divide, as the square root of the area. Default: COCO's 32,96."
    )

    @property
    def wants_explanation(self) -> bool:
        """The user asked for the explanation in the summary and in metrics.json."""
        return self.explain or self.image_metadata is not None or self.size_ranges is not None


class ExplainKeywords(TypedDict, total=False):
    explain: bool
    image_metadata: AnyPath | None
    size_ranges: str | float | Sequence[float] | None


INCHES = {"column": 3.25, "page": 6.75, "slide": 10.0}
FORMATS = ("pdf", "svg", "png")
SMALLEST_TEXT = 7.0
POINTS_PER_INCH = 72
_LEAST_WIDTH = 18
"""In font sizes."""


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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.figure_width and self.font_size and self.font_size * _LEAST_WIDTH > self.width_in_points("column"):
            most = self.width_in_points("column") / _LEAST_WIDTH
            raise InputError(
                f"--font-size {self.font_size:g} leaves no room for a plot at --figure-width {self.figure_width}. "
                f"Give a size of at most {int(most)}, or a wider figure."
            )

    @property
    def look(self) -> dict[str, Any]:
        """These options alone, as the keywords of a plot."""
        return {entry.name: getattr(self, entry.name) for entry in fields(LookOptions)}

    def width_in_points(self, default: str) -> float:
        """With no width given, that of the `default` name, or more if the text is large."""
        named = self.figure_width or default
        width = POINTS_PER_INCH * (INCHES[named] if isinstance(named, str) else named)
        return width if self.figure_width else max(width, (self.font_size or 0) * _LEAST_WIDTH)


class LookKeywords(TypedDict, total=False):
    figure_width: str | float | None
    figure_title: str | None
    font: str | None
    font_size: float | None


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


class FigureKeywords(LookKeywords, total=False):
    figure_formats: str | Sequence[str]
    normalise: Literal["column", "row"]
