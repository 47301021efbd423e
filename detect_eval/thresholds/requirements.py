"""Check the user's requirements, and the floors of stored thresholds, against a result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import TypeVar

import numpy as np

from detect_eval.arrays import Floats, defined_mean
from detect_eval.messages import InputError, did_you_mean, examples
from detect_eval.metrics.average_precision import AveragePrecision
from detect_eval.metrics.image_level import counting
from detect_eval.options.declare import flag_name
from detect_eval.options.threshold import (
    EVERY_CLASS,
    RATE,
    SCORES,
    TALLIES,
    ByClass,
    Requirement,
    ThresholdOptions,
    metric_name,
)
from detect_eval.statistics.intervals import TAIL, GroupCounts, share_interval
from detect_eval.statistics.resampling import FEWEST_IMAGES
from detect_eval.statistics.sample import Measured, Sample
from detect_eval.statistics.weighted_ap import resampled_ap
from detect_eval.thresholds.floors import FLOORS, POOLED, Floors

Value = TypeVar("Value")

_AP_IOUS = {"ap": None, "ap50": 0.5, "ap75": 0.75}
_NO_ENDS = np.full(2, np.nan)


@dataclass(frozen=True, kw_only=True)
class Check:
    """How a requirement, or a floor, came out."""

    requirement: str
    """The test, as in "recall[person]>=0.9"."""
    class_name: str | None
    """The class or slice whose value this is. Under `[*]`, the one that does worst."""
    subject: str
    """What was measured, in words: "mean recall"."""
    value: float
    """NaN if it is undefined."""
    low: float = np.nan
    """The lower end of the value's 95% interval; NaN if it has none."""
    high: float = np.nan
    """The upper end."""
    met: bool
    """Whether it holds."""

    @property
    def outcome(self) -> str:
        """The test and what was found, as a sentence."""
        value = "undefined" if np.isnan(self.value) else f"{self.value:.6g}"
        interval = "" if np.isnan(self.low) else f" (95%: {self.low:.3g} to {self.high:.3g})"
        return f"{self.requirement}: {self.subject} is {value}{interval}."


def check_class_names(options: ThresholdOptions, classes: tuple[str, ...]) -> None:
    """Raise InputError if an option names a class that there is not."""
    named = [
        (f"--require {str(test)!r}", test.class_name) for test in options.require if "=" not in (test.class_name or "=")
    ]
    for option, value in vars(options).items():
        named += [(flag_name(option), name) for name, _ in value.named] if isinstance(value, ByClass) else []
    for where, name in named:
        if name not in (EVERY_CLASS, *classes):
            raise InputError(f"{where}: there is no class {name!r}. {_hint(str(name), classes)}")


def _hint(name: str, known: Sequence[str]) -> str:
    return did_you_mean(name, known) or f"There are {examples(known, 10)}."


@dataclass(frozen=True, eq=False)
class Measures:
    """What requirements can speak of. False alarms are weighted for the share of empty images in deployment."""

    sample: Sample
    applied: float | Floats
    ap: AveragePrecision
    overall: Mapping[str, float]
    """The other numbers of the whole run, by metric."""
    intervals: Callable[[str], Floats]
    """(3, 2) ends of precision, recall and F1, given "mean" or "micro"."""
    by_slice: Callable[[str, str], Measured]
    """From what to slice by, and a metric."""

    def check(self, requirement: Requirement) -> Check:
        name, metric = requirement.class_name, requirement.metric
        words = _words(metric.removeprefix("micro_"), self.sample)
        if name is None:
            scope = "mean " if metric in (*SCORES, *_AP_IOUS) else "pooled " * metric.startswith("micro_")
            subject, (value, ends) = scope + words, self._overall(metric)
        elif "=" in name and name not in self.sample.ranking.classes:
            if self.sample.options.empty_share is not None and metric in ("precision", "f1", "fp", RATE):
                raise InputError(
                    f"--require {str(requirement)!r}: --empty-share is the share of all images, and does not tell that "
                    "of a slice. Test the slice in a run without it, or on its own images with --image-list."
                )
            by, wanted = (part.strip() for part in name.split("=", 1))
            wanted, value, ends = self._one_of(self.by_slice(by, metric), wanted, requirement, by)
            name, subject = f"{by}={wanted}", f"{'pooled ' * (metric in SCORES)}{words} where {by} is {wanted}"
        else:
            name, value, ends = self._one_of(self._by_class(metric), name, requirement, "class")
            subject = f"{words} of {name!r}"
        low, high = (ends if self.sample.options.resamples else _NO_ENDS).tolist()
        met = requirement.holds(self._decisive(requirement, np.array([value]), ends[None])[0])
        return Check(
            requirement=str(requirement),
            class_name=name,
            subject=subject,
            value=float(value),
            low=low,
            high=high,
            met=met,
        )

    def _decisive(self, requirement: Requirement, values: Floats, ends: Floats) -> Floats:
        return values if self.sample.options.require_by == "estimate" else ends[:, int("<" in requirement.comparison)]

    def _one_of(self, found: Measured, name: str, requirement: Requirement, noun: str) -> tuple[str, float, Floats]:
        """The class or slice of this name or, for "*", the worst of those that have a value or should have one."""
        if name == EVERY_CLASS and name not in found.names:
            judged = np.flatnonzero((found.objects > 0) | (requirement.metric in ("fp", RATE)))
            if len(judged) == 0:
                return name, np.nan, _NO_ENDS
            # argmin and argmax both take NaN first.
            worst = np.argmin if ">" in requirement.comparison else np.argmax
            place = judged[worst(self._decisive(requirement, found.values, found.ends)[judged])]
        else:
            # A slice of sizes, such as "small, under 32 px", also goes by its first word.
            indices = {known.casefold().partition(",")[0]: n for n, known in enumerate(found.names)}
            place = found.names.index(name) if name in found.names else indices.get(name.casefold())
            if place is None:
                raise InputError(f"--require {str(requirement)!r}: no {noun} is {name!r}. {_hint(name, found.names)}")
        return found.names[place], found.values[place], found.ends[place]

    def _by_class(self, metric: str) -> Measured:
        ranking = self.sample.ranking
        if metric not in (*SCORES, *TALLIES, "counting_error"):
            values = _looked_up(metric, self.ap.class_numbers | {"ap": self.ap.per_class, "ap50": self.ap.per_class_50})
            return Measured(ranking.classes, values, self._ap_ends(metric, values, mean=False), ranking.objects)
        if metric == "counting_error":
            values = counting(self.sample.deployed, self.applied, self.sample.known_images).error
            return Measured(ranking.classes, values, np.full((len(values), 2), np.nan), np.ones_like(ranking.objects))
        return self.sample.measured(metric, ranking.classes, self._by_group)

    def _overall(self, metric: str) -> tuple[float, Floats]:
        if (score := metric.removeprefix("micro_")) in SCORES:
            average, place = "mean" if score == metric else "micro", SCORES.index(score)
            return self.sample.deployed.counts_at(self.applied).scores(average)[place], self.intervals(average)[place]
        if metric in TALLIES:
            found = self.sample.measured(metric, [POOLED], self._by_group.pooled())
            return found.values[0], found.ends[0]
        if metric == "counting_error":
            return self._by_class(metric).values.sum(), _NO_ENDS
        means = {"ap": self.ap.mean, "ap50": defined_mean(self.ap.per_class_50)}
        value = _looked_up(metric, {**self.ap.coco, **self.overall, **means})
        return value, self._ap_ends(metric, np.array([value]), mean=True)[0]

    def _ap_ends(self, metric: str, values: Floats, *, mean: bool) -> Floats:
        sample, margins = self.sample, [np.nan] * len(values)
        if metric in _AP_IOUS and sample.options.resamples and sample.size.is_enough:
            weights = sample.resampler.bootstrap(sample.options.resamples)
            resampled = resampled_ap(sample.ranking, sample.resampler, weights, _AP_IOUS[metric])
            columns = np.array([list(map(defined_mean, resampled))]) if mean else resampled.T
            margins = list(map(sample.size.margin, columns))
        ends: Floats = np.column_stack([values - margins, values + margins]).clip(0, 1)
        if not mean:
            # Resampling a class of a few objects shows little, so it is trusted no further than a count of them.
            alike = share_interval(values, self._by_group.groups_with_objects())
            ends = np.column_stack([np.minimum(ends[:, 0], alike[:, 0]), np.maximum(ends[:, 1], alike[:, 1])])
        return ends

    @cached_property
    def _by_group(self) -> GroupCounts:
        return self.sample.class_counts(self.applied)


def floor_checks(sample: Sample, applied: float | Floats, floors: Floors) -> list[Check]:
    """A floor fails if its whole interval misses it or, where the groups are too few for one, its estimate does."""
    if not floors:
        return []
    by_class, checks = sample.class_counts(applied), []
    # Among many sound floors, some would miss a 95% interval by chance.
    z = -NormalDist().inv_cdf(TAIL / max(sum(map(len, floors.values())), 1))
    for option, limits in floors.items():
        floor, pooled = FLOORS[option], POOLED in limits
        metric, names = floor.metric.replace(" ", "_"), [POOLED] if pooled else sample.ranking.classes
        counts, words = by_class.pooled() if pooled else by_class, _words(metric, sample)
        found, wide = sample.measured(metric, names, counts), sample.measured(metric, names, counts, z).ends
        decisive = np.where(np.isnan(wide[:, 0]), found.values, wide[:, int(floor.sign == ">=")])
        # To keep nothing is no way to hold a precision, but a class of a few objects may do so by chance.
        unjudged = np.isnan(found.values) & (found.objects < (1 if pooled else FEWEST_IMAGES))
        checks += [
            Check(
                requirement=floor.words(limits[name]),
                class_name=None if pooled else name,
                subject=f"pooled {words}" if pooled else f"{words} of {name!r}",
                value=float(found.values[place]),
                low=float(found.ends[place, 0]),
                high=float(found.ends[place, 1]),
                met=bool(floor.clears(decisive[place], np.array(limits[name])) or unjudged[place]),
            )
            for place, name in enumerate(names)
            if name in limits
        ]
    return checks


def _looked_up(metric: str, numbers: Mapping[str, Value]) -> Value:
    known = {metric_name(name): value for name, value in numbers.items()}
    if metric not in known:
        raise InputError(f"--require: this run has no {metric}, or none by class. It has {', '.join(known)}.")
    return known[metric]


def _words(metric: str, sample: Sample) -> str:
    if metric == RATE:
        return "false alarms per " + ("image" if sample.empty is not None else "image with a box")
    return metric.upper() if len(metric) < 6 else metric.replace("_", " ").replace("lrp", "LRP")
