"""The option groups put together."""

import os
from dataclasses import dataclass
from pathlib import Path

from detect_eval.messages import InputError
from detect_eval.options.declare import FLAG, PATH, TEXT, OptionGroup, option
from detect_eval.options.matching import MatchingKeywords, MatchingOptions
from detect_eval.options.output import ExplainKeywords, ExplainOptions, FigureOptions, SummaryOptions
from detect_eval.options.reading import ReadingKeywords, ReadingOptions
from detect_eval.options.threshold import ThresholdKeywords, ThresholdOptions
from detect_eval.protocols import Protocol


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClusterOptions(OptionGroup):
    """Cluster"""

    scheduler: str | None = option(
        None, TEXT, "Evaluate Parquet predictions on Dask workers: a scheduler's address, or `local`."
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class InputOptions(MatchingOptions, ReadingOptions):
    """The options for reading, aligning and matching the two inputs."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Options(ClusterOptions, ExplainOptions, ThresholdOptions, InputOptions, SummaryOptions):
    """The keywords of `evaluate`."""

    @property
    def rules(self) -> Protocol:
        """The protocol, extended by the size ranges that the slices need."""
        return super().rules.with_sides(self.size_ranges)


class Keywords(ExplainKeywords, ThresholdKeywords, MatchingKeywords, ReadingKeywords, total=False):
    scheduler: str | None
    verbose: bool


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OutputOptions(OptionGroup):
    """Output"""

    output: Path | None = option(
        None, PATH, "Write results into this folder. Without it, nothing is written.", short="-o"
    )
    json: bool = option(False, FLAG, "Print metrics.json, and nothing else, on standard output.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output and os.path.isfile(self.output):  # noqa: PTH113 - Path's method raises for a name too long
            raise InputError(
                f"{self.output} is a file, and -o takes a folder. Choose another name.", code="cannot-write"
            )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RunOptions(FigureOptions, Options, OutputOptions):
    """The flags of `detect-eval run`, which are also the keys of its TOML file."""
