"""Options for choosing the threshold, and for what is required of the result."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, Self, TypedDict

from detect_eval.messages import InputError
from detect_eval.options.declare import (
    FLAG,
    PATH,
    AnyPath,
    Kind,
    OptionGroup,
    choice,
    flag_name,
    number,
    option,
    whole_number,
)

EXAMPLES = "'f1>=0.8' or 'recall[person]>=0.9'"
SCORES = ("precision", "recall", "f1")
TALLIES = ("tp", "fp", "fn", "false_alarms_per_image")
COCO_NUMBERS = ("ap75", "aps", "apm", "apl", "ar1", "ar10", "ar100", "ars", "arm", "arl")
CLASS_METRICS = (*SCORES, "ap", "ap50", *TALLIES)
METRICS = (*CLASS_METRICS, *(f"micro_{name}" for name in SCORES), *COCO_NUMBERS, "calibration_error")
EVERY_CLASS = "*"

_ALIASES = {"map": "ap", "map50": "ap50", "map75": "ap75", **{f"mean_{name}": name for name in SCORES}}
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"\s*([\w.-]+)\s*(?:\[(.+)\])?\s*([<>]=?)\s*([^\s%]+)\s*(%?)\s*", re.DOTALL)
# Wider than the rounding error of a mean, so that a mean of exactly 0.8 passes ">=0.8".
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Requirement:
    metric: str
    class_name: str | None
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError or TypeError for text of another form."""
        found = _FORM.fullmatch(text.replace("≥", ">=").replace("≤", "<="))
        if not found:
            raise InputError(
                f"--require takes a test such as {EXAMPLES}, not {text!r:.80}. In a shell, put it in quotes, or the "
                "shell takes the > for a redirection."
            )
        written, class_name, comparison, number, percent = found.groups()
        metric = re.sub("[.-]", "_", written.lower())
        metric = _ALIASES.get(metric, metric)
        known = METRICS if class_name is None else CLASS_METRICS
        if metric not in known:
            scope = "" if class_name is None else " for one class"
            raise InputError(f"--require {text!r}: there is no metric {written!r}{scope}. Use {', '.join(known)}.")
        limit = float(f"{number}e-2" if percent else number)
        if not 0 <= limit < math.inf or (limit > 1 and metric not in TALLIES):
            span = "0 or more" if metric in TALLIES else "from 0 to 1"
            raise InputError(f"--require {text!r}: {metric} is {span}, so {number} is no limit for it. Correct that.")
        return cls(metric, class_name, comparison, limit)

    def holds(self, value: float) -> bool:
        """An undefined value fails."""
        return bool(
            _COMPARISONS[self.comparison](self.limit if abs(value - self.limit) < _ROUNDING else value, self.limit)
        )

    def __str__(self) -> str:
        scope = "" if self.class_name is None else f"[{self.class_name}]"
        return f"{self.metric}{scope}{self.comparison}{self.limit:.15g}"


FLOORS = ("min_precision", "max_false_alarms_per_image", "min_recall")
NOT_CLASS_BLIND = (
    "That does not go with --matching class-blind, where dropping one class's prediction changes another class's "
    "matches. Use the default matching, or one threshold."
)
_PRICES = ("miss_cost", "false_alarm_cost")
_SHARE = number(0, 1, above_low=True)
_PRICE = number(1e-12, 1e12)


def _requirements(value: Any, _: Path) -> tuple[Requirement, ...]:
    entries = [value] if isinstance(value, str | Requirement) else value
    return tuple(entry if isinstance(entry, Requirement) else Requirement.parse(entry) for entry in entries)


@dataclass(frozen=True, kw_only=True)
class ResamplingOptions(OptionGroup):
    """Uncertainty"""

    resamples: int = option(200, whole_number(0, 10_000), "Resamples of the images for 95% intervals; 0 for none.")
    seed: int = option(0, whole_number(0, 2**32 - 1), "Seed of the resampling and of cross-validation.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.resamples < 20:
            raise InputError(f"--resamples {self.resamples} is too few for a 95% interval. Give 20 or more, or 0.")


class ResamplingKeywords(TypedDict, total=False):
    resamples: int
    seed: int


@dataclass(frozen=True, kw_only=True)
class ThresholdOptions(ResamplingOptions):
    """Threshold"""

    threshold: float | None = option(None, number(), "Report at this confidence threshold, not at the best one.")
    thresholds: Path | None = option(None, PATH, "Report at the thresholds in another run's thresholds.json.")
    beta: float = option(1.0, number(0.001, 1000), "Maximise F-beta: above 1 favours recall, below 1 precision.")
    average: str = option("mean", choice("mean", "micro"), "Average F1 over the classes, or pool their counts.")
    min_precision: float | None = option(None, _SHARE, "Choose the highest recall with at least this precision.")
    min_recall: float | None = option(None, _SHARE, "Choose the highest precision with at least this recall.")
    max_false_alarms_per_image: float | None = option(
        None, number(0), "Choose the highest recall with at most this many false alarms an image."
    )
    floor_by: str = option(
        "bound",
        choice("bound", "estimate"),
        "Clear those limits by a confidence bound, so that they hold on new images, or by the plain estimate.",
    )
    miss_cost: float | None = option(None, _PRICE, "Choose the least cost, at this price for a miss.")
    false_alarm_cost: float | None = option(None, _PRICE, "The price of a false alarm. A price left out is 1.")
    per_class: bool = option(False, FLAG, "Choose a threshold for each class, and report at those.")
    require: tuple[Requirement, ...] = option(
        (),
        Kind("TEST", f"a test such as {EXAMPLES}", _requirements, repeatable=True),
        f"Exit with status 1 unless this holds, as in {EXAMPLES}. May be repeated.",
    )

    @property
    def floors(self) -> dict[str, float]:
        """The limits that were set, by option name."""
        return {name: getattr(self, name) for name in FLOORS if getattr(self, name) is not None}

    @property
    def prices(self) -> tuple[float, float] | None:
        """Of a miss and of a false alarm, if least cost is the objective."""
        return (self.miss_cost or 1.0, self.false_alarm_cost or 1.0) if self._set(*_PRICES) else None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [self._set("threshold"), self._set("thresholds")]
        objectives = [self._set("beta"), self._set(*FLOORS), self._set(*_PRICES)]
        for rivals in ([*given, *objectives], [*given, self._set("per_class")]):
            if len(flags := [flag_name(names[0]) for names in rivals if names]) > 1:
                hint = " To check a limit at a given threshold, use --require." * (any(given) and bool(self.floors))
                raise InputError(f"{flags[0]} and {flags[1]} each decide the threshold. Leave one out.{hint}")
        # Where this group stands alone there is no matching to clash with.
        if self.per_class and getattr(self, "class_blind", False):
            raise InputError(f"--per-class chooses a threshold for each class. {NOT_CLASS_BLIND}")

    def _set(self, *names: str) -> list[str]:
        """Those of the options that are not at their default."""
        return [f.name for f in fields(self) if f.name in names and getattr(self, f.name) != f.default]


class ThresholdKeywords(ResamplingKeywords, total=False):
    threshold: float | None
    thresholds: AnyPath | None
    beta: float
    average: Literal["mean", "micro"]
    min_precision: float | None
    min_recall: float | None
    max_false_alarms_per_image: float | None
    floor_by: Literal["bound", "estimate"]
    miss_cost: float | None
    false_alarm_cost: float | None
    per_class: bool
    require: str | Sequence[str]
