"""Choose the best cut among those that clear the user's floors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, ratio
from detect_eval.options.threshold import ThresholdOptions
from detect_eval.statistics.bounds import Moments, false_alarms_hold, precision_holds, recall_holds
from detect_eval.thresholds.objectives import threshold_between


@dataclass(frozen=True, eq=False)
class Floor:
    """A kind of limit. A ceiling on false alarms is called a floor too."""

    metric: str
    sign: str
    estimate: Callable[[Moments], Floats]
    holds: Callable[[Moments, Floats], Bools]
    ladder: Floats
    """The limits to offer when the user's cannot be shown, from the easiest to the hardest."""

    def test(self, moments: Moments, by_bound: bool, limit_per_class: Floats) -> Bools:
        limit = limit_per_class.take(moments.cuts.label)
        if by_bound:
            return self.holds(moments, limit)
        return self.estimate(moments) >= limit if self.sign == ">=" else self.estimate(moments) <= limit

    def words(self, limit: float) -> str:
        return f"{self.metric} {self.sign} {limit:.15g}"


_SHARES = np.arange(1, 1000) / 1000
_RATES = np.array([float(f"{digits}e{power}") for power in range(3, -10, -1) for digits in range(99, 9, -1)])
FLOORS = {
    "min_precision": Floor("precision", ">=", lambda m: ratio(m.tp, m.tp + m.fp), precision_holds, _SHARES),
    "min_recall": Floor("recall", ">=", lambda m: ratio(m.tp, m.objects), recall_holds, _SHARES),
    "max_false_alarms_per_image": Floor(
        "false alarms per image", "<=", lambda m: m.fp / m.images, false_alarms_hold, _RATES
    ),
}


@dataclass(frozen=True, eq=False)
class FloorChoice:
    """Arrays are per class, or have one entry for the pooled counts."""

    threshold: Floats
    """NaN where the data shows nothing, or there are no predictions."""
    shown: dict[str, Floats]
    """By option name: the user's limit where it is cleared, else the best that is, else NaN."""


def clear_floors(moments: Moments, options: ThresholdOptions) -> FloorChoice:
    """Floors are settled in turn, each among the cuts that those before it leave."""
    allowed, shown = np.ones(len(moments.cuts.label), np.bool_), {}
    for name, asked in options.floors.items():
        test = partial(FLOORS[name].test, moments, options.floor_by == "bound")
        limit = np.full(len(moments.cuts.edges) - 1, asked)
        passed = allowed & test(limit)
        if not (met := moments.any_in_class(passed)).all():
            limit = np.where(met, limit, _hardest_shown(moments, test, allowed, FLOORS[name], asked))
            unknown = np.isnan(limit)
            passed = allowed & (test(np.where(unknown, asked, limit)) | unknown.take(moments.cuts.label))
        allowed, shown[name] = passed, limit

    dropped, kept = moments.cuts.scores_around(_best_cut(moments, allowed, options))
    threshold = np.array(list(map(threshold_between, dropped, kept)))
    threshold[np.isnan(list(shown.values())).all(axis=0)] = np.nan
    return FloorChoice(threshold, shown)


def floor_reason(options: ThresholdOptions, *, met: bool) -> str:
    """Captions and the methods sentence quote this, so it must not claim a floor that was missed."""
    limits = " and ".join(FLOORS[name].words(limit) for name, limit in options.floors.items())
    goal = (
        "highest recall"
        if options.min_recall is None
        else "best F1"
        if len(options.floors) > 1
        else "highest precision"
    )
    scope = "in each class" if options.per_class else "over all classes"
    test = "a confidence bound" if options.floor_by == "bound" else "the estimate"
    return f"{goal} with {limits} {scope}, by {test}" if met else f"{limits} {scope} was sought by {test}, and not met"


def _hardest_shown(
    moments: Moments, test: Callable[[Floats], Bools], allowed: Bools, floor: Floor, asked: float
) -> Floats:
    """Per class, a rung of the ladder that is cleared while the next is not; NaN if none is."""
    ladder = floor.ladder[floor.ladder < asked if floor.sign == ">=" else floor.ladder > asked]
    cleared, failed = np.full(len(moments.cuts.edges) - 1, -1), np.full(len(moments.cuts.edges) - 1, len(ladder))
    for _ in range(len(ladder).bit_length()):
        rung = np.maximum((cleared + failed) // 2, 0)
        met = moments.any_in_class(allowed & test(ladder.take(rung)))
        cleared, failed = np.where(met, rung, cleared), np.where(met, failed, rung)
    return np.append(ladder, np.nan).take(cleared)


def _best_cut(moments: Moments, allowed: Bools, options: ThresholdOptions) -> Ints:
    """Per class, the allowed cut that does best on what the floors leave open; among equals, the highest recall."""
    tp, kept = moments.tp, np.maximum(moments.tp + moments.fp, 1)
    divisor = 1 if options.min_recall is None else kept + moments.objects * (len(options.floors) > 1)
    merit = np.where(allowed, tp / divisor, -1)
    at_top = np.flatnonzero(merit == np.maximum.reduceat(merit, moments.cuts.edges[:-1]).take(moments.cuts.label))
    return at_top.take(np.searchsorted(at_top, moments.cuts.edges[1:]) - 1)
