"""Options for explaining the errors, and for the figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, TypedDict

from detect_eval.messages import InputError, Option, mention
from detect_eval.options.declare import (
    FLAG,
    PATH,
    TEXT,
    TEXTS,
    AnyPath,
    Kind,
    OptionGroup,
    choice,
    number,
    option,
    several,
    whole_number,
)


def _ascending(sides: list[float]) -> list[float]:
    if sides != sorted(set(sides)):
        raise ValueError(sides)
    return sides


_SIDES = replace(
    several(number(0, above_low=True), "ascending sizes in pixels, such as 16,32,96", _ascending), metavar="PX,PX,..."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SummaryOptions(OptionGroup):
    """Output"""

    verbose: bool = option(False, FLAG, "Print the whole summary: every metric, every class and every note.")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExplainOptions(OptionGroup):
    """Explaining errors"""

    explain: bool = option(
        False, FLAG, "Also print error types, slices, failure rules and the worst images, and write them as files."
    )
    image_metadata: Path | None = option(
        None, PATH, "A CSV file with a row per image (file_name, camera, weather, ...), to slice the results by."
    )
    size_ranges: tuple[float, ...] | None = option(
        None, _SIDES, "The boundaries between the size slices, as the square root of the area. Default: COCO's 32,96."
    )

    @property
    def wants_explanation(self) -> bool:
        """Whether the error analysis was asked for, in the summary and the output files."""
        return self.explain or self.image_metadata is not None or self.size_ranges is not None


class ExplainKeywords(TypedDict, total=False):
    explain: bool
    image_metadata: AnyPath | None
    size_ranges: str | float | Sequence[float] | None


INCHES = {"column": 3.25, "page": 6.75, "slide": 10.0}
FORMATS = ("pdf", "svg", "png")
_DEFAULT_FORMATS = ("pdf", "png")
SMALLEST_TEXT = 7.0
POINTS_PER_INCH = 72
_MIN_WIDTH_IN_EM = 18


def _width(value: Any, folder: Path) -> str | float:
    word = str(value).strip().lower()
    return word if word in INCHES else float(number(2, 30).convert(word.removesuffix("in"), folder))


def _formats(value: Any, folder: Path) -> tuple[str, ...]:
    listed = value if isinstance(value, str) else ",".join(value)
    named = {choice(*FORMATS, "none").convert(word, folder) for word in listed.split(",") if listed}
    return tuple(name for name in FORMATS if name in named)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LookOptions(OptionGroup):
    """Figures"""

    figure_width: str | float | None = option(
        None,
        Kind("WIDTH", "column, page, slide, or inches from 2 to 30", _width),
        "Printed width: column (3.25 in), page (6.75 in), slide (10 in) or inches. "
        "Default: column, and page for examples and for a matrix that needs it.",
    )
    figure_title: str | None = option(None, TEXT, "A title above each figure.")
    font: str | None = option(None, TEXT, "An installed font family for the figures. Default: DejaVu Sans.")
    font_size: float | None = option(
        None, number(SMALLEST_TEXT, 40), "Size of the figures' text, in points. Default: 8, and 16 on a slide."
    )
    conditions: bool = option(
        True,
        FLAG,
        "A grey line above each figure, with its threshold and rules. Without it, the caption files state them.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.figure_width and self.font_size and self.font_size * _MIN_WIDTH_IN_EM > self.width_in_points("column"):
            most = self.width_in_points("column") / _MIN_WIDTH_IN_EM
            raise InputError(
                mention("font_size", self.font_size),
                " leaves no room for a plot at ",
                mention("figure_width", self.figure_width),
                f". Give a size of at most {int(most)}, or a wider figure.",
                code="conflicting-options",
            )

    @property
    def look(self) -> dict[str, Any]:
        """These options alone, as the keywords of a plot."""
        return {entry.name: getattr(self, entry.name) for entry in fields(LookOptions)}

    def width_in_points(self, default: str | float) -> float:
        """Return the figure's width. If none was given it is `default`, or more where large text needs the room."""
        named = self.figure_width or default
        width = POINTS_PER_INCH * (INCHES[named] if isinstance(named, str) else named)
        return width if self.figure_width else max(width, (self.font_size or 0) * _MIN_WIDTH_IN_EM)


class LookKeywords(TypedDict, total=False):
    figure_width: str | float | None
    figure_title: str | None
    font: str | None
    font_size: float | None
    conditions: bool


_MATRIX = ("matrix_classes", "matrix_order")
_EXAMPLES = ("examples", "example_cell", "example_count")
# Each figure, with the options that shape it alone. The function that draws it takes them as keywords.
FIGURES_OF_A_RUN = {
    "confusion_matrix": _MATRIX,
    "confusion_matrix_normalised": (*_MATRIX, "normalise"),
    "benchmark_matrix": _MATRIX,
    "f1_curve": ("highlight", "uncertainty_marks"),
    "precision_curve": ("highlight",),
    "recall_curve": ("highlight",),
    "precision_recall_curve": ("highlight",),
    "top_confusions": (),
    "per_class": (),
    "reliability": (),
}
# Figures of a run that are drawn only by name, or with all outputs.
_EXTRA_FIGURES = ("top_confusions", "per_class", "reliability")
FIGURES_OF_A_COMPARISON = {
    "f1_curves": (),
    "precision_recall_curves": (),
    "gains": (),
    "class_gains": (),
    "matrix_difference": _MATRIX,
}
FIGURES_ON_REQUEST = {
    "ap_curve": ("highlight", "ap_class"),
    "error_types": (),
    "froc": (),
    "miss_rate": (),
    "examples": _EXAMPLES,
}
FIGURES = FIGURES_OF_A_RUN | FIGURES_OF_A_COMPARISON | FIGURES_ON_REQUEST
# These are refused if no drawn figure takes them. `normalise` is exempt: released configuration files set it even
# where no figure is drawn.
SHAPING_OPTIONS = {name for takes in FIGURES.values() for name in takes} - {"normalise"}


def _figures(value: Any, folder: Path) -> tuple[str, ...]:
    names = (
        name.strip().lower().replace("-", "_") for text in TEXTS.convert(value, folder) for name in text.split(",")
    )
    listed = tuple(dict.fromkeys(filter(None, names))) or ("none",)
    if unknown := sorted(set(listed) - {*FIGURES, "default", "all", "none"}):
        raise InputError(
            mention("figures"),
            f": there is no figure {unknown[0]!r}. Choose from {', '.join(FIGURES)}, default and all.",
            code="unknown-figure",
        )
    return listed


def _names(metavar: str) -> Kind:
    """Return the kind for a list of names. A name may contain a comma, so the figure splits the text itself."""
    return replace(TEXTS, metavar=metavar, expected="names with commas between, or a list of names")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FigureOptions(LookOptions):
    """Figures and files"""

    all_outputs: bool = option(
        False, FLAG, "Also write the other figures, SVG, captions, LaTeX and Markdown tables, and error lists."
    )
    figures: tuple[str, ...] = option(
        (),
        Kind("LIST", "names of figures with commas between", _figures, repeatable=True),
        "The figures to draw, by the names of their files; or default, all or none. "
        f"Besides the default ones there are {', '.join([*_EXTRA_FIGURES, *FIGURES_ON_REQUEST])}.",
    )
    figure_formats: tuple[str, ...] = option(
        None,
        Kind("LIST", "some of pdf, svg and png with commas between, or none", _formats),
        "File types of the figures: some of pdf,svg,png, or none. Default: pdf,png; with all outputs, svg too.",
    )
    normalise: str = option(
        "column",
        choice("column", "row"),
        "What sums to 100% in the normalised matrix: each ground-truth column, or each predicted row.",
    )
    matrix_classes: tuple[str, ...] = option(
        (),
        _names("A,B|all"),
        "The classes of the matrix, with the others merged into one; or all, for up to 120. Default: as many as fit.",
    )
    matrix_order: str = option(
        "given",
        choice("given", "confusion"),
        "The order of the matrix's classes: as given, or with confused classes together.",
    )
    highlight: tuple[str, ...] = option(
        (), _names("A,B"), "Up to 8 classes to colour and name in the curves. Default: all, if there are at most 8."
    )
    uncertainty_marks: bool = option(
        False, FLAG, "In the F1 figure, also mark the threshold's interval, the near-best range and cross-validated F1."
    )
    ap_class: str | None = option(None, replace(TEXT, metavar="CLASS"), "Draw ap_curve for this class alone.")
    examples: tuple[str, ...] = option(
        (),
        _names("A,B"),
        "Draw these images as examples: file names, or any of worst, typical and best. Default: one of each.",
    )
    example_cell: tuple[str, ...] = option(
        (),
        _names("PREDICTED,TRUTH"),
        "Draw examples of this cell of the matrix, such as dime,nickel, or background,dime for missed dimes.",
    )
    example_count: int | None = option(
        None, whole_number(1, 24), "How many examples of each of worst, typical and best (1), or of a cell (3)."
    )
    full_curves: bool = option(
        False,
        FLAG,
        "Write the curves, also of each class, with a row for every score. Default: thinned past 20,000 rows.",
    )
    embed_pictures: float | None = option(
        None,
        number(0, 300),
        "Megabytes of pictures to put into report.html itself, so that it can be sent alone. "
        "0 makes no copies of images anywhere. Default: copies go into pictures/, and none into the page.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.figure_formats is None:
            object.__setattr__(self, "figure_formats", FORMATS if self.all_outputs else _DEFAULT_FORMATS)
        if self.examples and self.example_cell:
            raise InputError(
                mention("examples"),
                " and ",
                mention("example_cell"),
                " each choose the images. Give one of them.",
                code="conflicting-options",
            )

    @property
    def writes_captions(self) -> bool:
        """Whether figures get caption files: if they were named, or do not state their conditions."""
        return self.all_outputs or bool(self.figures) or not self.conditions

    def figure_names(self, usual: Mapping[str, Sequence[str]]) -> list[str]:
        """Return the figures to draw. `usual` is `FIGURES_OF_A_RUN` or `FIGURES_OF_A_COMPARISON`."""
        available = [*usual, *FIGURES_ON_REQUEST]
        given = {entry.name for entry in fields(self) if getattr(self, entry.name) != entry.default} & SHAPING_OPTIONS
        # An option that only an optional figure takes is a request for that figure.
        implied = [name for name, takes in FIGURES_ON_REQUEST.items() if given.intersection(takes) - {"highlight"}]
        default = [name for name in usual if self.all_outputs or name not in _EXTRA_FIGURES]
        groups = {"default": default, "all": available, "none": []}
        names = [name for word in self.figures or ("default", *implied) for name in groups.get(word, [word])]
        if unavailable := sorted(set(names) - set(available)):
            raise InputError(
                mention("figures"),
                f": {unavailable[0]} is not drawn by this command. Choose from {', '.join(available)}.",
                code="unknown-figure",
            )
        names = [name for name in available if name in names and self.figure_formats]
        if unused := sorted(given.difference(*(FIGURES[name] for name in names))):
            affected = ", ".join(name for name, takes in FIGURES.items() if unused[0] in takes)
            raise InputError(
                mention(unused[0]),
                f" affects only figures that are not drawn here: {affected}. Leave it out, or name one in ",
                Option("figures"),
                ".",
                code="option-without-effect",
            )
        return names


class FigureKeywords(LookKeywords, total=False):
    all_outputs: bool
    figure_formats: str | Sequence[str] | None
    figures: str | Sequence[str]
    normalise: Literal["column", "row"]
    matrix_classes: str | Sequence[str]
    matrix_order: Literal["given", "confusion"]
    highlight: str | Sequence[str]
    uncertainty_marks: bool
    ap_class: str | None
    examples: str | Sequence[str]
    example_cell: str | Sequence[str]
    example_count: int | None
    full_curves: bool
    embed_pictures: float | None
