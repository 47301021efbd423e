"""Check the user's requirements, such as "recall[person]>=0.9", against a result."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Floats, defined_mean
from detect_eval.messages import InputError, Option, Text, did_you_mean, examples, mention
from detect_eval.metrics.average_precision import AveragePrecision
from detect_eval.metrics.image_level import counting
from detect_eval.options.threshold import (
    BENCHMARK_METRIC,
    COUNT_METRICS,
    EVERY_CLASS,
    RATE,
    ROUNDING,
    SCORES,
    ByClass,
    Requirement,
    ThresholdOptions,
    metric_name,
)
from detect_eval.statistics.binomial import clopper_pearson
from detect_eval.statistics.intervals import GroupCounts
from detect_eval.statistics.sample import Measured, Sample
from detect_eval.statistics.weighted_ap import resampled_ap
from detect_eval.thresholds.floors import MICRO

Value = TypeVar("Value")

_AP_IOUS = {"ap": None, "ap50": 0.5, "ap75": 0.75}
_NO_BOUNDS = np.full(2, np.nan)
# Three decimals say too little about a value under this, such as a low rate of false alarms.
_SMALL_VALUE = 0.01
# A slice by COCO's sizes, such as "small, under 32 px". A requirement may name it by the first word alone.
_SIZE_SLICE = re.compile(r"(small|medium|large), .* px")


@dataclass(frozen=True, kw_only=True)
class Check:
    """The outcome of one requirement or floor."""

    requirement: str
    """The test, as in "recall[person]>=0.9"."""
    class_name: str | None
    """The class or slice that the value belongs to. Under `[*]`, the one that does worst."""
    subject: str
    """What was measured, in words: "mean recall"."""
    value: float
    """The measured value. NaN if it is undefined."""
    low: float = np.nan
    """The lower end of its 95% interval. NaN if it has none."""
    high: float = np.nan
    """The upper end."""
    margin: float
    """By how much the value is better than the limit. It is negative if the value is worse."""
    met: bool
    """Whether the test passed."""

    @property
    def outcome(self) -> str:
        """The test and the measured value, as a sentence."""
        limit = float(re.split("[<>]=?", self.requirement)[-1])
        return f"{self.requirement}: {self.subject} is {with_interval(self.value, self.low, self.high, limit)}."


def margin_over(value: float, comparison: str, limit: float) -> float:
    """Return `Check.margin`."""
    return value - limit if ">" in comparison else limit - value


def rounded_against(value: float, limit: float, digits: int, kind: Literal["g", "f"] = "g") -> str:
    """Return a number as text, with more than `digits` digits if rounding would move it onto or across `limit`.

    `kind` is "g" for significant digits and "f" for decimals. Digits before the decimal point are never dropped.

    >>> rounded_against(0.89996, 0.8, 3), rounded_against(0.89996, 0.9, 3), rounded_against(12345.6, 0.9, 3)
    ('0.9', '0.89996', '12,346')
    """
    if kind == "g":
        digits = max(digits, len(f"{value:.0f}"))
    if abs(value - limit) >= ROUNDING:  # False if the limit is NaN.
        while np.sign(float(f"{value:.{digits}{kind}}") - limit) != np.sign(value - limit):
            digits += 1
    return f"{value:,.{digits}{kind}}"


def with_interval(value: float, low: float, high: float, limit: float = np.nan) -> str:
    """Return a measured value and its interval as text, with enough digits to compare each number with `limit`.

    >>> with_interval(0.85432, 0.8, 0.9), with_interval(12345, np.nan, np.nan)
    ('0.8543 (95% CI 0.800-0.900)', '12,345')
    """
    if np.isnan(value):
        return "undefined"
    if np.isnan(low):
        return rounded_against(value, limit, 6)
    if high < _SMALL_VALUE:
        digits, bounds = 3, [rounded_against(bound, limit, 2) for bound in (low, high)]
    else:
        digits, bounds = 4, [rounded_against(bound, limit, 3, "f") for bound in (low, high)]
    return f"{rounded_against(value, limit, digits)} (95% CI {'-'.join(bounds)})"


def check_class_names(options: ThresholdOptions, classes: tuple[str, ...]) -> None:
    """Raise InputError if an option names an unknown class."""
    named = [
        (mention("require", str(test)), test.class_name)
        for test in options.require
        if test.class_name is not None and "=" not in test.class_name
    ]
    for option, value in vars(options).items():
        if isinstance(value, ByClass):
            named += [(mention(option), name) for name, _ in value.named]
    for where, name in named:
        if name not in (EVERY_CLASS, *classes):
            raise InputError(where, f": there is no class {name!r}. {_hint(name, classes)}", code="unknown-class")


def _hint(name: str, known: Sequence[str]) -> str:
    return did_you_mean(name, known) or f"Use one of {examples(known, 10)}."


class Measures(Struct, frozen=True, eq=False, dict=True):
    """The metrics of a run that a requirement can test.

    If `empty_share` is set, FPs are reweighted as if that share of the images were empty.
    """

    sample: Sample
    threshold: float | Floats
    ap: AveragePrecision
    overall: Mapping[str, float]
    """The other metrics of the whole run, by name."""
    intervals: Callable[[str], Floats]
    """Takes "mean" or "micro". Returns the lower and upper bounds of precision, recall and F1, with shape (3, 2)."""
    by_slice: Callable[[str, str], Measured]
    """Takes the name of a column and the name of a metric. Returns the metric for each slice of that column."""

    def check(self, requirement: Requirement) -> Check:
        name, metric = requirement.class_name, requirement.metric
        words = metric_words(metric, self.sample)
        if name is None:
            subject = f"mean {words}" if metric in (*SCORES, *_AP_IOUS) else words
            value, bounds = self._overall(requirement)
        elif "=" in name and name not in self.sample.ranking.classes:
            self._check_slice_needs_no_weights(requirement)
            column, wanted = (part.strip() for part in name.split("=", 1))
            wanted, value, bounds = self._select(self.by_slice(column, metric), wanted, requirement, column)
            name = f"{column}={wanted}"
            subject = f"{f'micro {words}' if metric in SCORES else words} where {column} is {wanted}"
        else:
            name, value, bounds = self._select(self._by_class(requirement), name, requirement, "class")
            subject = f"{words} of {name!r}"
        low, high = (bounds if self.sample.options.resamples else _NO_BOUNDS).tolist()
        return Check(
            requirement=str(requirement),
            class_name=name,
            subject=subject,
            value=float(value),
            low=low,
            high=high,
            margin=margin_over(float(value), requirement.comparison, requirement.limit),
            met=requirement.holds(self._tested_values(requirement, np.array([value]), bounds[None])[0]),
        )

    def _check_slice_needs_no_weights(self, requirement: Requirement) -> None:
        if self.sample.options.empty_share is not None and requirement.metric in ("precision", "f1", "fp", RATE):
            text: Text = (
                (mention("require", str(requirement)), ": ", mention("empty_share")),
                " is a share of all images, and the share within a slice is unknown. Test the slice without it, ",
                ("or evaluate only the slice's images with ", Option("image_list"), "."),
            )
            raise InputError(text, code="conflicting-options")

    def _tested_values(self, requirement: Requirement, values: Floats, bounds: Floats) -> Floats:
        """Return the values themselves or, with `require_by="bound"`, the worse bound of each interval."""
        return values if self.sample.options.require_by == "estimate" else bounds[:, int("<" in requirement.comparison)]

    def _select(self, measured: Measured, name: str, requirement: Requirement, noun: str) -> tuple[str, float, Floats]:
        """Return the name, value and interval of one class or slice. For "*", that is the worst."""
        if name == EVERY_CLASS and name not in measured.names:
            tested = np.flatnonzero((measured.objects > 0) | (requirement.metric in ("fp", RATE)))
            if len(tested) == 0:
                return name, np.nan, _NO_BOUNDS
            # argmin and argmax both take NaN first.
            worst = np.argmin if ">" in requirement.comparison else np.argmax
            index = tested[worst(self._tested_values(requirement, measured.values, measured.ends)[tested])]
        else:
            indices = {known.casefold(): n for n, known in enumerate(measured.names)}
            indices = {size[1]: n for known, n in indices.items() if (size := _SIZE_SLICE.fullmatch(known))} | indices
            index = measured.names.index(name) if name in measured.names else indices.get(name.casefold())
            if index is None:
                text = f": there is no {noun} {name!r}. {_hint(name, measured.names)}"
                raise InputError(mention("require", str(requirement)), text, code="invalid-requirement")
        return measured.names[index], measured.values[index], measured.ends[index]

    def _by_class(self, requirement: Requirement) -> Measured:
        metric, ranking = requirement.metric, self.sample.ranking
        if metric in (*SCORES, *COUNT_METRICS):
            return self.sample.measured(metric, ranking.classes, self._counts)
        if metric == "counting_error":
            values = counting(self.sample.deployed, self.threshold, self.sample.known_images).error
            return Measured(ranking.classes, values, np.full((len(values), 2), np.nan), np.ones_like(ranking.objects))
        by_name = self.ap.class_numbers | {"ap": self.ap.per_class, "ap50": self.ap.per_class_50}
        values = _looked_up(requirement, by_name)
        return Measured(ranking.classes, values, self._class_ap_intervals(metric, values), ranking.objects)

    def _overall(self, requirement: Requirement) -> tuple[float, Floats]:
        metric = requirement.metric
        if (base_metric := metric.removeprefix("micro_")) in SCORES:
            average, index = "mean" if base_metric == metric else "micro", SCORES.index(base_metric)
            return self.sample.deployed.counts_at(self.threshold).scores(average)[index], self.intervals(average)[index]
        if metric in COUNT_METRICS:
            measured = self.sample.measured(metric, [MICRO], self._counts.micro())
            return measured.values[0], measured.ends[0]
        if metric == "counting_error":
            return self._by_class(requirement).values.sum(), _NO_BOUNDS
        means = {"ap": self.ap.mean, "ap50": defined_mean(self.ap.per_class_50)}
        value = _looked_up(requirement, {**self.ap.coco, **self.overall, **means})
        if np.count_nonzero(has_objects := self.sample.ranking.objects > 0) == 1 and metric in _AP_IOUS:
            return value, self._class_ap_intervals(metric, np.full(len(has_objects), value))[has_objects][0]
        half_width = self.sample.size.margin(np.array(list(map(defined_mean, self._resampled_ap(metric)))))
        return value, np.array([value - half_width, value + half_width]).clip(0, 1)

    def _class_ap_intervals(self, metric: str, values: Floats) -> Floats:
        half_widths = np.array([self.sample.size.margin(column) for column in self._resampled_ap(metric).T])
        # With few objects a bootstrap interval is too narrow. So it is widened to cover the binomial interval that has
        # one trial for each group of images with objects of the class.
        low, high = clopper_pearson(values, self._counts.groups_with_objects()).T
        return np.column_stack([np.minimum(values - half_widths, low), np.maximum(values + half_widths, high)]).clip(
            0, 1
        )

    def _resampled_ap(self, metric: str) -> Floats:
        """Return each class's AP on each resample. There are no rows if the metric has no interval."""
        sample = self.sample
        if metric not in _AP_IOUS or not sample.size.is_enough:
            return np.zeros((0, len(sample.ranking.classes)))
        weights = sample.resampler.bootstrap(sample.options.resamples)
        return resampled_ap(sample.ranking, sample.resampler, weights, _AP_IOUS[metric])

    @cached_property
    def _counts(self) -> GroupCounts:
        return self.sample.class_counts(self.threshold)


def _looked_up(requirement: Requirement, numbers: Mapping[str, Value]) -> Value:
    """Return the entry for the requirement's metric, however the keys of `numbers` spell it."""
    metric = requirement.metric
    known = {metric_name(name): value for name, value in numbers.items()}
    if metric not in known:
        scope = "" if requirement.class_name is None else " for single classes"
        text = f": this run does not report {metric}{scope}. Use one of {', '.join(known)}."
        raise InputError(mention("require", str(requirement)), text, code="invalid-requirement")
    return known[metric]


def metric_words(metric: str, sample: Sample) -> str:
    """Return a metric's name for a sentence, such as "micro F1" or "AP50"."""
    if metric.endswith(RATE):
        return "false alarms per " + ("image" if sample.empty is not None else "image with a box")
    if metric.startswith("micro_"):
        return f"micro {metric_words(metric.removeprefix('micro_'), sample)}"
    is_abbreviation = metric in ("f1", "tp", "fp", "fn") or BENCHMARK_METRIC.fullmatch(metric)
    return metric.upper() if is_abbreviation else metric.replace("_", " ").replace("lrp", "LRP")
