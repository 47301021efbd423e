"""Options for choosing the threshold, and the requirements that a result must meet."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeAlias, TypedDict

from detect_eval.messages import InputError, Option, Text, mention
from detect_eval.options.declare import (
    FLAG,
    PATH,
    TEXT,
    AnyPath,
    Kind,
    OptionGroup,
    choice,
    number,
    option,
    whole_number,
)

EXAMPLES = "'f1>=0.8', 'recall[person]>=0.9' or 'recall[lighting=dim]>=0.7'"
SCORES = ("precision", "recall", "f1")
RATE = "false_alarms_per_image"
COUNT_METRICS = ("tp", "fp", "fn", RATE)
CLASS_METRICS = (*SCORES, "ap", "ap50", *COUNT_METRICS, "counting_error")
_OVERALL_METRICS = ("calibration_error", "kept_calibration_error", "log_average_miss_rate", "optimal_lrp")
METRICS = (*CLASS_METRICS, *(f"micro_{name}" for name in SCORES), *_OVERALL_METRICS)
# The name of a metric that only some protocols report, such as ap75, apr, ar300, mr or p.
BENCHMARK_METRIC = re.compile(r"a[pr](\d[\d_]*|[a-z])?|mr|p|r")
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
ROUNDING = 1e-12


def metric_name(written: str) -> str:
    """Return the standard spelling of a metric in a requirement: "mAP50-95" is "ap"."""
    name = re.sub("^map", "ap", re.sub("[.-]", "_", written.lower()))
    return _ALIASES.get(name, name)


@dataclass(frozen=True)
class Requirement:
    """A test that a result must pass, such as "recall[person]>=0.9"."""

    metric: str
    class_name: str | None
    """What stands in brackets: a class, or a slice as in "lighting=dim"."""
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a requirement from text. Raises InputError, or ValueError if its limit is not a number."""

        def invalid(problem: str) -> InputError:
            return InputError(mention("require", text[:80]), f": {problem}", code="invalid-requirement")

        match = _FORM.fullmatch(text.replace("≥", ">=").replace("≤", "<="))
        if not match:
            raise invalid(f"write a test such as {EXAMPLES}. In a shell, put it in quotes, since > redirects output.")
        written, class_name, comparison, number, percent = match.groups()
        metric = metric_name(written)
        known = METRICS if class_name is None else CLASS_METRICS
        if metric not in known and not BENCHMARK_METRIC.fullmatch(metric):
            scope = "" if class_name is None else " for one class or slice"
            raise invalid(
                f"there is no metric {written!r}{scope}. Use {', '.join(known)}, "
                "or a metric of the protocol, such as ap75."
            )
        limit = float(f"{number}e-2" if percent else number)
        is_share = metric not in (*COUNT_METRICS, "counting_error")
        if not 0 <= limit < math.inf or (limit > 1 and is_share):
            span = "from 0 to 1" if is_share else "0 or more"
            raise invalid(f"{metric} is {span}, so {number} cannot be a limit for it. Correct the number.")
        return cls(metric, class_name, comparison, limit)

    def holds(self, value: float) -> bool:
        """Return whether a value passes. An undefined value fails."""
        return bool(
            _COMPARISONS[self.comparison](self.limit if abs(value - self.limit) < ROUNDING else value, self.limit)
        )

    def __str__(self) -> str:
        scope = "" if self.class_name is None else f"[{self.class_name}]"
        return f"{self.metric}{scope}{self.comparison}{self.limit:.15g}"


class Floor(NamedTuple):
    """A kind of limit that the threshold must meet. The ceiling on false alarms is called a floor too."""

    metric: str
    sign: Literal[">=", "<="]

    @property
    def name(self) -> str:
        """The metric in words."""
        return self.metric.replace("_", " ")

    @property
    def worse_end(self) -> int:
        """The end of an interval that must clear the limit: 0 for the lower end, 1 for the upper."""
        return int(self.sign == "<=")

    def clears(self, value: Any, limit: Any) -> Any:
        """Compare numbers or arrays. NaN clears nothing."""
        return _COMPARISONS[self.sign](value, limit)

    def words(self, limit: "PerClass") -> str:
        """Return the floor as text, such as "precision >= 0.9"."""
        return f"{self.name} {self.sign} {f'({limit})' if isinstance(limit, ByClass) else f'{limit:.15g}'}"


FLOORS = {
    "min_precision": Floor("precision", ">="),
    "max_false_alarms_per_image": Floor(RATE, "<="),
    "min_recall": Floor("recall", ">="),
}
"""By option name, in the order in which they are applied."""
NOT_CLASS_BLIND: Text = (
    "That cannot be combined with ",
    mention("matching", "class-blind"),
    ", where dropping one class's prediction changes another class's matches. "
    "Use the default matching, or one threshold.",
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
    """Return each class's number, or `otherwise` for a class that has none."""
    named = dict(value.named) if isinstance(value, ByClass) else {EVERY_CLASS: value}
    return [named.get(name, named.get(EVERY_CLASS, otherwise)) for name in classes]


def _per_class(kind: Kind) -> Kind:
    """Accept one number, or numbers by class as in "person=0.9,car=0.8". A bare number is for the other classes."""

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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ResamplingOptions(OptionGroup):
    """Uncertainty"""

    groups: str = option(
        "auto",
        replace(TEXT, metavar="auto|none|folder|blocks|COLUMN"),
        (
            "Which images depend on each other, as a video's frames do: none; those in one folder; those with one "
            "value in a column of ",
            mention("image_metadata"),
            " or a field of COCO's images; or blocks of consecutive images, if their errors are correlated. auto uses "
            "what the files declare, and otherwise blocks.",
        ),
    )
    resamples: int = option(200, whole_number(0, 10_000), "Bootstrap resamples for 95% intervals; 0 for no intervals.")
    seed: int = option(0, whole_number(0, 2**32 - 1), "Seed of the bootstrap and of cross-validation.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.resamples < 20:
            text = " is too few for a 95% interval. Give 20 or more, or 0."
            raise InputError(mention("resamples", self.resamples), text, code="invalid-option")


class ResamplingKeywords(TypedDict, total=False):
    groups: str
    resamples: int
    seed: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ThresholdOptions(ResamplingOptions):
    """Threshold"""

    threshold: float | None = option(None, number(), "Report at this confidence threshold, not at the best one.")
    thresholds: Path | None = option(
        None, PATH, "Report at the thresholds in another run's thresholds.json, under its options, and test its floors."
    )
    beta: float = option(1.0, number(0.001, 1000), "Maximise F-beta: above 1 favours recall, below 1 precision.")
    average: str = option(
        "mean", choice("mean", "micro"), "mean averages F1 over the classes; micro adds up their counts first."
    )
    min_precision: PerClass | None = option(
        None,
        _SHARE,
        "Choose the highest recall with at least this precision. Floors may differ by class: cat=0.9,dog=0.8.",
    )
    min_recall: PerClass | None = option(None, _SHARE, "Choose the highest precision with at least this recall.")
    max_false_alarms_per_image: PerClass | None = option(
        None, _per_class(number(0)), "Choose the highest recall with at most this many false alarms per image."
    )
    floor_by: str = option(
        "bound",
        choice("bound", "estimate"),
        "What must clear those limits: the worse end of the 95% interval, so that they hold on new images, or the "
        "measured value.",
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
        "Test requirements by the measured value, or by the worse end of its 95% interval.",
    )

    @property
    def floors(self) -> dict[str, PerClass]:
        """The limits that were set, by option name."""
        return {name: getattr(self, name) for name in FLOORS if getattr(self, name) is not None}

    @property
    def prices(self) -> tuple[PerClass, PerClass] | None:
        """The price of a miss and of a false alarm, if the objective is the least cost."""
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
        for alternatives in ([*given, *objectives], [*given, self._set("per_class")]):
            if len(clashing := [mention(names[0]) for names in alternatives if names]) > 1:
                hint: Text = ""
                if any(given) and self.floors:
                    hint = " To check a limit at a given threshold, use ", Option("require"), "."
                text = clashing[0], " and ", clashing[1], " each decide the threshold. Leave one out."
                raise InputError(text, hint, code="conflicting-options")
        # Used alone, this group has no matching options.
        if self.chooses_per_class and getattr(self, "class_blind", False):
            subject = (mention("per_class"), " chooses") if self.per_class else "Floors that differ by class need"
            raise InputError(subject, " a threshold for each class. ", NOT_CLASS_BLIND, code="conflicting-options")
        if self.require_by == "bound":
            self._check_requirements_have_intervals()

    def _check_requirements_have_intervals(self) -> None:
        option = mention("require_by", "bound")
        if not self.require:
            text = " affects only requirements, and there are none. Add ", Option("require"), ", or leave it out."
            raise InputError(option, text, code="option-without-effect")
        for requirement in self.require:
            if requirement.metric not in WITH_INTERVALS or not self.resamples:
                raise InputError(
                    (option, f" needs an interval, and {str(requirement)!r} has none. "),
                    (f"Use one of {', '.join(WITH_INTERVALS)}, with ", mention("resamples"), " above 0."),
                    code="conflicting-options",
                )

    def _set(self, *names: str) -> list[str]:
        """Return those of the options that are not at their default."""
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
