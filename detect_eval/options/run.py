"""The option groups put together."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detect_eval.messages import InputError
from detect_eval.options.declare import FLAG, PATH, TEXT, TEXTS, Kind, OptionGroup, option
from detect_eval.options.matching import MatchingKeywords, MatchingOptions
from detect_eval.options.output import ExplainKeywords, ExplainOptions, FigureOptions
from detect_eval.options.reading import ReadingKeywords, ReadingOptions
from detect_eval.options.threshold import ResamplingKeywords, ResamplingOptions, ThresholdKeywords, ThresholdOptions


@dataclass(frozen=True, kw_only=True)
class ClusterOptions(OptionGroup):
    """Cluster"""

    scheduler: str | None = option(
        None, TEXT, "Evaluate Parquet predictions on Dask workers: a scheduler's address, or `local`."
    )


@dataclass(frozen=True, kw_only=True)
class InputOptions(MatchingOptions, ReadingOptions):
    """All that leads from two inputs to their matching."""


@dataclass(frozen=True, kw_only=True)
class Options(ClusterOptions, ExplainOptions, ThresholdOptions, InputOptions):
    """The keywords of `evaluate`."""


class Keywords(ExplainKeywords, ThresholdKeywords, MatchingKeywords, ReadingKeywords, total=False):
    scheduler: str | None


@dataclass(frozen=True, kw_only=True)
class OutputOptions(OptionGroup):
    """Output"""

    output: Path | None = option(
        None, PATH, "Write results into this folder. Without it, nothing is written.", short="-o"
    )
    json: bool = option(False, FLAG, "Print metrics.json, and nothing else, on standard output.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output and os.path.isfile(self.output):  # noqa: PTH113 - Path's method raises for a name too long
            raise InputError(f"{self.output} is a file, and -o takes a folder. Choose another name.")


@dataclass(frozen=True, kw_only=True)
class RunOptions(FigureOptions, Options, OutputOptions):
    """The flags of `detect-eval run`, which are also the keys of its TOML file."""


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
