"""Options for choosing the threshold, and for what is required of the result."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypedDict

from detect_eval.messages import InputError
from detect_eval.options.declare import (
    FLAG,
    PATH,
    TEXT,
    AnyPath,
    Kind,
    OptionGroup,
    choice,
    flag_name,
    number,
    option,
    whole_number,
)

EXAMPLES = "'f1>=0.8', 'recall[person]>=0.9' or 'recall[lighting=dim]>=0.7'"
SCORES = ("precision", "recall", "f1")
RATE = "false_alarms_per_image"
TALLIES = ("tp", "fp", "fn", RATE)
CLASS_METRICS = (*SCORES, "ap", "ap50", *TALLIES, "counting_error")
_OF_THE_WHOLE = ("calibration_error", "kept_calibration_error", "log_average_miss_rate", "optimal_lrp")
METRICS = (*CLASS_METRICS, *(f"micro_{name}" for name in SCORES), *_OF_THE_WHOLE)
# Which of these there are depends on the protocol: ap75, apr, ar300, mr, p.
_BENCHMARK_NUMBER = re.compile(r"a[pr](\d[\d_]*|[a-z])?|mr|p|r")
WITH_INTERVALS = (*SCORES, *(f"micro_{name}" for name in SCORES), RATE, "ap", "ap50", "ap75")
EVERY_CLASS = "*"

_ALIASES = {
    "ap50_95": "ap",
    **{f"mean_{name}": name for name in SCORES},
    **{f"pooled_{name}": f"micro_{name}" for name in SCORES},
}
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"\s*([\w.-]+)\s*(?:\[(.+)\])?\s*([<>]=?)\s*([^\s%]+)\s*(%?)\s*", re.DOTALL)
# Wider than the rounding error of a mean, so that a mean of exactly 0.8 passes ">=0.8".
_ROUNDING = 1e-12


def metric_name(written: str) -> str:
    """As requirements spell it: "mAP50-95" is "ap"."""
    name = re.sub("^map", "ap", re.sub("[.-]", "_", written.lower()))
    return _ALIASES.get(name, name)


@dataclass(frozen=True)
class Requirement:
    metric: str
    class_name: str | None
    """What stands in brackets: a class, or a slice as in "lighting=dim"."""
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
        metric = metric_name(written)
        known = METRICS if class_name is None else CLASS_METRICS
        if metric not in known and not _BENCHMARK_NUMBER.fullmatch(metric):
            scope = "" if class_name is None else " for one class or slice"
            raise InputError(
                f"--require {text!r}: there is no metric {written!r}{scope}. Use {', '.join(known)}, or a number of "
                "the protocol such as ap75."
            )
        limit = float(f"{number}e-2" if percent else number)
        is_share = metric not in (*TALLIES, "counting_error")
        if not 0 <= limit < math.inf or (limit > 1 and is_share):
            span = "from 0 to 1" if is_share else "0 or more"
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
_NAMED_NUMBER = re.compile(r"\s*(?:([^\s,].*?)\s*=)??\s*([-+.\deE]+)\s*(?:,|$)", re.DOTALL)


@dataclass(frozen=True)
class ByClass:
    """A number for each of some classes. The name "*" stands for all others."""

    named: tuple[tuple[str, float], ...]

    def __str__(self) -> str:
        return ", ".join(f"{value:g} for {'the rest' if name == EVERY_CLASS else name}" for name, value in self.named)


PerClass: TypeAlias = float | ByClass
PerClassKeyword: TypeAlias = float | str | Mapping[str, float] | None


def for_classes(value: PerClass, classes: Sequence[str], otherwise: float) -> list[float]:
    named = dict(value.named) if isinstance(value, ByClass) else {EVERY_CLASS: value}
    return [named.get(name, named.get(EVERY_CLASS, otherwise)) for name in classes]


def _per_class(kind: Kind) -> Kind:
    """One number, or numbers by class as in "person=0.9,car=0.8"; a bare one among those is for the rest."""

    def pairs(value: Any) -> list[tuple[str, Any]]:
        if isinstance(value, ByClass | Mapping):
            return list(value.named if isinstance(value, ByClass) else value.items())
        if isinstance(value, list | tuple):
            return [pair for entry in value for pair in pairs(entry)]
        if isinstance(value, str) and "=" in value and not _NAMED_NUMBER.sub("", value):
            return [(name or EVERY_CLASS, text) for name, text in _NAMED_NUMBER.findall(value)]
        return [(EVERY_CLASS, value)]

    def convert(value: Any, folder: Path) -> PerClass:
        named: dict[str, float] = {str(name): kind.convert(given, folder) for name, given in pairs(value)}
        if not named:
            raise ValueError(value)
        return named[EVERY_CLASS] if named.keys() == {EVERY_CLASS} else ByClass(tuple(named.items()))

    return Kind("[CLASS=]NUMBER", f"{kind.expected}, or such numbers by class as in cat=0.9,dog=0.8", convert, True)


_SHARE = _per_class(number(0, 1, above_low=True))
_PRICE = _per_class(number(1e-12, 1e12))


def _requirements(value: Any, _: Path) -> tuple[Requirement, ...]:
    entries = [value] if isinstance(value, str | Requirement) else value
    return tuple(entry if isinstance(entry, Requirement) else Requirement.parse(entry) for entry in entries)


@dataclass(frozen=True, repr=False, kw_only=True)
class ResamplingOptions(OptionGroup):
    """Uncertainty"""

    groups: str = option(
        "auto",
        replace(TEXT, metavar="auto|none|folder|blocks|COLUMN"),
        "Which images depend on each other, as a video's frames do: none; those of a folder; those with one value in "
        "a column of --image-metadata or a field of COCO's images; or blocks of neighbours, as measured. auto takes "
        "what the files declare, and otherwise measures.",
    )
    resamples: int = option(200, whole_number(0, 10_000), "Resamples of the images for 95% intervals; 0 for none.")
    seed: int = option(0, whole_number(0, 2**32 - 1), "Seed of the resampling and of cross-validation.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.resamples < 20:
            raise InputError(f"--resamples {self.resamples} is too few for a 95% interval. Give 20 or more, or 0.")


class ResamplingKeywords(TypedDict, total=False):
    groups: str
    resamples: int
    seed: int


@dataclass(frozen=True, repr=False, kw_only=True)
class ThresholdOptions(ResamplingOptions):
    """Threshold"""

    threshold: float | None = option(None, number(), "Report at this confidence threshold, not at the best one.")
    thresholds: Path | None = option(None, PATH, "Report at the thresholds in another run's thresholds.json.")
    beta: float = option(1.0, number(0.001, 1000), "Maximise F-beta: above 1 favours recall, below 1 precision.")
    average: str = option("mean", choice("mean", "micro"), "Average F1 over the classes, or pool their counts.")
    min_precision: PerClass | None = option(
        None,
        _SHARE,
        "Choose the highest recall with at least this precision. Floors may differ by class: cat=0.9,dog=0.8.",
    )
    min_recall: PerClass | None = option(None, _SHARE, "Choose the highest precision with at least this recall.")
    max_false_alarms_per_image: PerClass | None = option(
        None, _per_class(number(0)), "Choose the highest recall with at most this many false alarms an image."
    )
    floor_by: str = option(
        "bound",
        choice("bound", "estimate"),
        "Clear those limits by a confidence bound, so that they hold on new images, or by the plain estimate.",
    )
    miss_cost: PerClass | None = option(None, _PRICE, "Choose the least cost, at this price for a miss.")
    false_alarm_cost: PerClass | None = option(None, _PRICE, "The price of a false alarm. A price left out is 1.")
    counting: bool = option(False, FLAG, "Choose the least error in the number of objects of each class in an image.")
    per_class: bool = option(False, FLAG, "Choose a threshold for each class, if that does better on held-out images.")
    empty_share: float | None = option(
        None, number(0, 0.999999), "The share of images without objects in deployment, to reweight false alarms for."
    )
    require: tuple[Requirement, ...] = option(
        (),
        Kind("TEST", f"a test such as {EXAMPLES}", _requirements, repeatable=True),
        f"Exit with status 1 unless this holds, as in {EXAMPLES}. May be repeated.",
    )
    require_by: str = option(
        "estimate",
        choice("estimate", "bound"),
        "Judge requirements by the measured value, or by the worse end of its 95% interval.",
    )

    @property
    def floors(self) -> dict[str, PerClass]:
        """The limits that were set, by option name."""
        return {name: getattr(self, name) for name in FLOORS if getattr(self, name) is not None}

    @property
    def prices(self) -> tuple[PerClass, PerClass] | None:
        """Of a miss and of a false alarm, if least cost is the objective."""
        return (self.miss_cost or 1.0, self.false_alarm_cost or 1.0) if self._set(*_PRICES) else None

    @property
    def floors_differ(self) -> bool:
        return any(isinstance(limit, ByClass) for limit in self.floors.values())

    @property
    def chooses_per_class(self) -> bool:
        return self.per_class or self.floors_differ

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [self._set("threshold"), self._set("thresholds")]
        objectives = [self._set("beta"), self._set(*FLOORS), self._set(*_PRICES), self._set("counting")]
        for rivals in ([*given, *objectives], [*given, self._set("per_class")]):
            if len(flags := [flag_name(names[0]) for names in rivals if names]) > 1:
                hint = " To check a limit at a given threshold, use --require." * (any(given) and bool(self.floors))
                raise InputError(f"{flags[0]} and {flags[1]} each decide the threshold. Leave one out.{hint}")
        # Where this group stands alone there is no matching to clash with.
        if self.chooses_per_class and getattr(self, "class_blind", False):
            subject = "--per-class chooses" if self.per_class else "Floors that differ by class need"
            raise InputError(f"{subject} a threshold for each class. {NOT_CLASS_BLIND}")
        if self.require_by == "bound" and not self.require:
            raise InputError("--require-by says how to judge --require, and there is none. Add one, or leave it out.")
        for requirement in self.require if self.require_by == "bound" else ():
            if requirement.metric not in WITH_INTERVALS or not self.resamples:
                raise InputError(
                    f"--require-by bound needs an interval, and {str(requirement)!r} has none. Use one of "
                    f"{', '.join(WITH_INTERVALS)}, with --resamples above 0."
                )

    def _set(self, *names: str) -> list[str]:
        """Those of the options that are not at their default."""
        return [f.name for f in fields(self) if f.name in names and getattr(self, f.name) != f.default]


class ThresholdKeywords(ResamplingKeywords, total=False):
    threshold: float | None
    thresholds: AnyPath | None
    beta: float
    average: Literal["mean", "micro"]
    min_precision: PerClassKeyword
    min_recall: PerClassKeyword
    max_false_alarms_per_image: PerClassKeyword
    floor_by: Literal["bound", "estimate"]
    miss_cost: PerClassKeyword
    false_alarm_cost: PerClassKeyword
    counting: bool
    per_class: bool
    empty_share: float | None
    require: str | Sequence[str]
    require_by: Literal["estimate", "bound"]
