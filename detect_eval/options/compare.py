"""Options of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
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
)
from detect_eval.options.matching import MatchingKeywords
from detect_eval.options.output import FigureOptions, SummaryOptions
from detect_eval.options.reading import ReadingKeywords
from detect_eval.options.run import InputOptions, Options, OutputOptions
from detect_eval.options.threshold import ResamplingKeywords, ResamplingOptions


def _names(value: Any, folder: Path) -> tuple[str, ...]:
    names: tuple[str, ...] = TEXTS.convert(value, folder)
    return tuple(name.strip() for name in names[0].split(",")) if len(names) == 1 else names


def _as_in_run(name: str, description: str | None = None) -> Any:
    """Declare an option as `run` declares it, optionally with another description."""
    (entry,) = (entry for entry in fields(Options) if entry.name == name)
    return option(entry.default, entry.metadata["kind"], description or entry.metadata["description"])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelOptions(OptionGroup):
    """Models"""

    model_names: tuple[str, ...] = option(
        (),
        Kind("A,B", "a name for each model, with commas between", _names, repeatable=True),
        "What to call the models, in order. Default: taken from their paths.",
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GateOptions(OptionGroup):
    """Release gate"""

    thresholds: Path | None = option(
        None, PATH, "Score every model at the thresholds in this thresholds.json, and not each at its own best."
    )
    max_loss: float | None = option(
        None, number(0), "Exit with status 1 if a model's F1 or mAP is more than this under the baseline's."
    )
    require: tuple[Any, ...] = _as_in_run(
        "require", "Exit with status 1 unless this holds of every model after the baseline, as in 'recall>=0.8'."
    )
    require_by: str = _as_in_run("require_by")
    empty_share: float | None = _as_in_run("empty_share")
    image_metadata: Path | None = option(
        None, PATH, ("A CSV file with a row per image, for ", mention("groups"), " and for requirements on a slice.")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.max_loss or 0) >= 1:
            raise InputError(
                "Metrics run from 0 to 1, so ",
                mention("max_loss"),
                " must be under 1. Write 0.01 for one point.",
                code="invalid-option",
            )
        if (self.require_by != "estimate" or self.empty_share is not None) and not (self.require or self.thresholds):
            raise InputError(
                mention("require_by"),
                " and ",
                mention("empty_share"),
                " affect only requirements, and there are none. Add ",
                Option("require"),
                ".",
                code="option-without-effect",
            )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ColumnOptions(OptionGroup):
    """Tables"""

    columns: tuple[str, ...] = option(
        (),
        several(TEXT, "names of scores"),
        "The scores in the table of models, such as AP,AP50,AP75,APs,APm,APl or precision,recall,f1.",
    )
    percent: bool = option(False, FLAG, "Write the tables' scores from 0 to 100, with one decimal.")


class ColumnKeywords(TypedDict, total=False):
    columns: str | Sequence[str]
    percent: bool


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TableOptions(ColumnOptions):
    """Tables"""

    class_score: str | None = option(
        None,
        choice("ap", "ap50", "f1", "precision", "recall"),
        "Print the table of models by classes, with this score. Default: it is only saved, with AP.",
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ComparisonOptions(TableOptions, GateOptions, ResamplingOptions, InputOptions, ModelOptions, SummaryOptions):
    """The keywords of `compare`."""


class ComparisonKeywords(ColumnKeywords, ResamplingKeywords, MatchingKeywords, ReadingKeywords, total=False):
    model_names: str | Sequence[str]
    verbose: bool
    thresholds: AnyPath | None
    max_loss: float | None
    require: str | Sequence[str]
    require_by: Literal["estimate", "bound"]
    empty_share: float | None
    image_metadata: AnyPath | None
    class_score: Literal["ap", "ap50", "f1", "precision", "recall"] | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CompareOptions(FigureOptions, ComparisonOptions, OutputOptions):
    """The flags of `detect-eval compare`, which are also the keys of its TOML file."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DataSetTableOptions(ColumnOptions):
    """Output"""

    output: Path | None = option(None, PATH, "Write the table to this .tex or .md file.", short="-o")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output and self.output.suffix.lower() not in (".tex", ".md"):
            raise InputError(
                f"{self.output}: a table is written as LaTeX or Markdown. End the name in .tex or .md.",
                code="invalid-option",
            )
