"""Options of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detect_eval.options.declare import TEXTS, Kind, OptionGroup, option
from detect_eval.options.matching import MatchingKeywords
from detect_eval.options.output import FigureOptions
from detect_eval.options.reading import ReadingKeywords
from detect_eval.options.run import InputOptions, OutputOptions
from detect_eval.options.threshold import ResamplingKeywords, ResamplingOptions


def _names(value: Any, folder: Path) -> tuple[str, ...]:
    names: tuple[str, ...] = TEXTS.convert(value, folder)
    return tuple(name.strip() for name in names[0].split(",")) if len(names) == 1 else names


@dataclass(frozen=True, kw_only=True)
class ModelOptions(OptionGroup):
    """Models"""

    model_names: tuple[str, ...] = option(
        (),
        Kind("A,B", "a name for each model, with commas between", _names, repeatable=True),
        "What to call the models, in order. Default: told from their paths.",
    )


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions(ResamplingOptions, InputOptions, ModelOptions):
    """The keywords of `compare`."""


class ComparisonKeywords(ResamplingKeywords, MatchingKeywords, ReadingKeywords, total=False):
    model_names: str | Sequence[str]


@dataclass(frozen=True, kw_only=True)
class CompareOptions(FigureOptions, ComparisonOptions, OutputOptions):
    """The flags of `detect-eval compare`, which are also the keys of its TOML file."""
