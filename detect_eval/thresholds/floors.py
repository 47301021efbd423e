"""Choose the best threshold among those that meet the user's floors, and say what a floor that is not met would need.

A floor is met at a threshold if the worse end of the 95% confidence interval clears it there.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.metrics.counts import OperatingPoints, Ranking
from detect_eval.options.threshold import FLOORS, Floor, ThresholdOptions, for_classes
from detect_eval.statistics.binomial import clopper_pearson
from detect_eval.statistics.intervals import Estimate
from detect_eval.statistics.sample import Sample
from detect_eval.thresholds.objectives import thresholds_at

Floors: TypeAlias = dict[str, dict[str, float]]
"""By option name, the limit for each class name, or under `MICRO` the limit for all classes together."""
MICRO = ""

MAX_GROWTH = 10
"""No forecast is made beyond this many times the data at hand."""
_MIN_GROWTH = 0.02
_BISECTION_STEPS = 8
# A forecast is made only where the measured value clears the floor, which is partly luck. So new data should do
# this many standard errors worse. Precision is also the best of many thresholds, and so owes more to luck.
_RECALL_LUCK_Z, _PRECISION_LUCK_Z = 0.25, 0.75


@dataclass(frozen=True, kw_only=True)
class Shortfall:
    """A floor that is not met, and whether more labelled data would change that."""

    option: str
    """The option that set it, such as "min_precision"."""
    limit: float
    """The limit that was asked for."""
    class_name: str | None
    """The class, or None for all classes together."""
    best: float = math.nan
    """The strictest limit that these data do meet at some threshold. NaN if there is none."""
    estimate: float = math.nan
    """About the best value that the model reaches, at a threshold that keeps more than a few predictions."""
    reachable: bool = False
    """Whether the model probably reaches the floor, so that only data are lacking to show it."""
    more_images: int | None = None
    """About how many more images would show it. None if it is not reachable, or needs over ten times the data."""
    more_groups: int | None = None
    """The same as a number of groups, such as videos, where the images come in known groups."""


class FloorSearch(Struct, frozen=True):
    """One floor at every candidate threshold of every class. If classes are taken together, there is one class."""

    option: str
    limit: Floats
    """Per class. NaN for a class without this floor."""
    points: OperatingPoints
    estimate: Estimate
    bound: Floats
    """Per candidate, the value that must clear the limit."""
    allowed: Bools
    """Per candidate, whether it meets the earlier floors that can be met."""
    met: Bools
    """Per class, whether an allowed candidate meets this floor."""

    @property
    def floor(self) -> Floor:
        return FLOORS[self.option]


def choose_by_floors(
    sample: Sample, best_f1: float, used: Bools | None = None
) -> tuple[float, Floats, list[FloorSearch]]:
    """Return the single threshold, the thresholds to deploy (that one, or one for each class), and how they were found.

    `best_f1` is the threshold of a run without floors. It stays wherever no floor is met. `used` selects some images.
    """
    options = sample.options
    ranking = sample.deployed if used is None else sample.deployed.of_images(used)
    single = best_f1
    if not options.floors_differ:
        thresholds, searches = _choose(sample, ranking.as_one_class(), [MICRO], used, best_f1)
        single = float(thresholds[0])
        if not options.per_class:
            return single, thresholds, searches
    return single, *_choose(sample, ranking, ranking.classes, used, best_f1)


def _choose(
    sample: Sample, ranking: Ranking, names: Sequence[str], used: Bools | None, best_f1: float
) -> tuple[Floats, list[FloorSearch]]:
    """Apply the floors in turn, each to the candidates that the earlier ones leave. Skip one that cannot be met."""
    # No candidate lies beyond the last TP, and most of a large file does.
    last_tp = np.flatnonzero(ranking.is_tp)[-1:]
    points = OperatingPoints.candidates(ranking.top(int(ranking.end_of_tie(last_tp).sum())))
    # Keeping nothing would meet any limit on false alarms, and is no detector.
    allowed, searches = points.counts().tp > 0, []
    for option, limits in sample.options.floors.items():
        floor, limit = FLOORS[option], np.array(for_classes(limits, names, np.nan))
        estimate = sample.estimate_at(floor.metric, points, used)
        bound = _bound(sample, floor, estimate)
        passed = allowed & floor.clears(bound, limit.take(points.label))
        met = np.logical_or.reduceat(passed, points.edges[:-1])
        searches.append(FloorSearch(option, limit, points, estimate, bound, allowed, met))
        allowed = np.where(met.take(points.label), passed, allowed)

    chosen = _best_in_class(points, np.where(allowed, _merit(points, searches), -1))
    # The same points in the whole ranking, which also has the scores that they drop.
    number_kept = (points.end - points.start).take(chosen)
    in_ranking = OperatingPoints(ranking, points.label.take(chosen), ranking.class_edges[:-1] + number_kept)
    thresholds = thresholds_at(in_ranking, np.arange(len(chosen)))
    meets_any = np.any([search.met for search in searches], axis=0)
    return np.where(meets_any, thresholds, best_f1), searches


def _bound(sample: Sample, floor: Floor, estimate: Estimate) -> Floats:
    if sample.options.floor_by == "estimate":
        return estimate.value
    if not sample.size.is_enough:
        return np.full(len(estimate.value), np.nan)
    return estimate.interval()[:, floor.worse_end]


def _merit(points: OperatingPoints, searches: list[FloorSearch]) -> Floats:
    """Return what each candidate is ranked by: whichever of precision and recall has no floor, and otherwise F1."""
    has_floor = {search.option: ~np.isnan(search.limit) for search in searches}
    neither = np.zeros(len(points.edges) - 1, np.bool_)
    limits_fn = has_floor.pop("min_recall", neither)
    limits_fp = np.any([neither, *has_floor.values()], axis=0)
    unmet = np.any([~np.isnan(search.limit) & ~search.met for search in searches], axis=0)
    by_f1 = ((limits_fn & limits_fp) | unmet).take(points.label)
    counts = points.counts()
    return np.nan_to_num(
        np.where(by_f1, counts.f1, np.where(limits_fn.take(points.label), counts.precision, counts.tp))
    )


def _best_in_class(points: OperatingPoints, merit: Floats) -> Ints:
    """Return the index of each class's candidate with the highest merit; among equals, the one that keeps the most."""
    best = np.flatnonzero(merit == np.maximum.reduceat(merit, points.edges[:-1]).take(points.label))
    return best.take(np.searchsorted(best, points.edges[1:]) - 1)


def find_shortfalls(sample: Sample, search: FloorSearch, names: dict[int, str | None]) -> Iterator[Shortfall]:
    """Yield a shortfall for each class, given as names by index, that has this floor and does not meet it."""
    unmet = [label for label in names if not (search.met[label] or np.isnan(search.limit[label]))]
    if not unmet:
        return
    floor, value = search.floor, search.estimate.value
    # Without any interval, the estimate still says what the model reaches.
    has_intervals = sample.options.floor_by == "bound" and sample.size.is_enough
    merit = (search.bound if has_intervals else value) * (1 if floor.sign == ">=" else -1)
    merit = np.where(search.allowed & ~np.isnan(merit), merit, -np.inf)
    best = _best_in_class(search.points, merit)
    peak = _precision_peak(search) if has_intervals and floor.metric == "precision" else best
    growth = _growth_needed(search) if has_intervals else np.full(len(best), np.inf)
    for label in unmet:
        limit, point = float(search.limit[label]), best[label]
        has_best, has_forecast = bool(merit[point] > -np.inf), bool(growth[label] <= MAX_GROWTH)
        counts_groups = has_forecast and sample.groups.by not in ("none", "blocks")
        yield Shortfall(
            option=search.option,
            limit=limit,
            class_name=names[label],
            best=float(search.bound[point]) if has_best else math.nan,
            estimate=float(value[peak[label]]) if has_best else math.nan,
            reachable=has_forecast or (has_best and bool(floor.clears(value[peak[label]], limit))),
            more_images=_rounded_up(growth[label] * len(sample.weight)) if has_forecast else None,
            more_groups=_rounded_up(growth[label] * sample.groups.count) if counts_groups else None,
        )


def _precision_peak(search: FloorSearch) -> Ints:
    """Return each class's candidate with the highest precision, discounting those that keep only a few predictions.

    Boxes count as independent here. With few groups, the bound itself is best where most groups have predictions.
    """
    sums = search.estimate.by_group
    lower = clopper_pearson(np.nan_to_num(sums.value), sums.x)[:, 0]
    return _best_in_class(search.points, np.where(search.allowed, lower, -np.inf))


def _growth_needed(search: FloorSearch) -> Floats:
    """Return, per class, the least new data with which some threshold should meet the floor, as a multiple of the old.

    It is infinite if `MAX_GROWTH` is not enough.
    """
    floor, estimate, points = search.floor, search.estimate, search.points
    limit, luck = search.limit.take(points.label), np.zeros(len(points.label))
    if floor.metric == "precision":
        # The precision at the lowest threshold was not picked for being high, so no less than that is expected.
        at_lowest = estimate.value.take(points.edges[1:] - 1).take(points.label)
        luck = np.maximum(estimate.value - np.maximum(estimate.interval(_PRECISION_LUCK_Z)[:, 0], at_lowest), 0)
    elif floor.metric == "recall":
        luck = _RECALL_LUCK_Z * np.sqrt(estimate.by_group.variance) / np.maximum(estimate.by_group.x, 1)

    def is_enough(growth: Floats) -> Bools:
        factor = 1 + growth.take(points.label)
        bound = estimate.times(factor).interval()[:, floor.worse_end] - luck * (1 - 1 / factor)
        passed: Bools = np.logical_or.reduceat(search.allowed & floor.clears(bound, limit), points.edges[:-1])
        return passed

    too_little, enough = np.full(len(search.limit), _MIN_GROWTH), np.full(len(search.limit), float(MAX_GROWTH))
    possible = is_enough(enough)
    for _ in range(_BISECTION_STEPS):
        middle = np.sqrt(too_little * enough)
        passed = is_enough(middle)
        too_little, enough = np.where(passed, too_little, middle), np.where(passed, middle, enough)
    return np.where(possible, enough, np.inf)


def _rounded_up(count: float) -> int:
    """Round up to a whole number with two significant digits.

    >>> _rounded_up(0.4), _rounded_up(41.2), _rounded_up(1234)
    (1, 42, 1300)
    """
    unit: int = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return math.ceil(count / unit) * unit


def floor_reason(options: ThresholdOptions, *, met: bool) -> str:
    """Return why the threshold was chosen. Captions quote this, so it must not claim a floor that is not met."""
    if not met and options.chooses_per_class:
        return "floors by class, and best F1 where one is not met"
    if not met:
        return "best F1, since a floor is not met"
    limits = " and ".join(FLOORS[name].words(limit) for name, limit in options.floors.items())
    scope = "in each class" if options.chooses_per_class else "over all classes"
    if options.min_recall is None:
        goal = "highest recall"
    else:
        goal = "best F1" if len(options.floors) > 1 else "highest precision"
    return f"{goal} with {limits} {scope}, {'at 95% confidence' if options.floor_by == 'bound' else 'as measured'}"
