"""What a threshold is chosen to maximise, the best cut, and the number to print for it."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from detect_eval.arrays import Floats, Ints, starts_run
from detect_eval.frozen import Frozen
from detect_eval.metrics.counts import ClassCounts, Counts, OperatingPoints, Ranking, Sweep
from detect_eval.metrics.image_level import by_count
from detect_eval.options.threshold import ByClass, ThresholdOptions, for_classes
from detect_eval.statistics.sample import Sample

# Wider than the rounding error of a running sum.
_TIE = 1e-12
_TINY = 1e-300
# How far past the lowest or the highest score a threshold is set, as a share of it.
_JUST_PAST = 0.002
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class FBeta:
    beta: float = 1.0
    average: str = "mean"

    @property
    def pooled(self) -> bool:
        return self.average == "micro"

    @property
    def reason(self) -> str:
        return f"best {self.average} F{self.beta:g}"

    def value(self, counts: Counts, label: Any = slice(None)) -> Floats:
        """F-beta, and 0 where there are no objects: such a class adds nothing to the sum. `label` is per entry."""
        found = (1.0 + self.beta**2) * counts.tp
        value: Floats = found / (self.beta**2 * counts.fn + _TINY + counts.fp + found)
        return value

    def of(self, counts: ClassCounts) -> float:
        return float(counts.pooled.fbeta(self.beta)) if self.pooled else counts.mean_of(counts.fbeta(self.beta))


@dataclass(frozen=True, eq=False)
class LeastCost:
    miss: Floats
    false_alarm: Floats
    """The prices, per class."""
    reason: str

    @property
    def pooled(self) -> bool:
        return not (np.diff(self.miss).any() or np.diff(self.false_alarm).any())

    def value(self, counts: Counts, label: Any = slice(None)) -> Floats:
        """The saving against keeping nothing, in units of the cheapest miss."""
        miss, false_alarm = (
            price[0 if self.pooled else label] / self.miss.min() for price in (self.miss, self.false_alarm)
        )
        value: Floats = miss * counts.tp - false_alarm * counts.fp
        return value

    def of(self, counts: ClassCounts) -> float:
        return float(self.miss @ counts.fn + self.false_alarm @ counts.fp)


Objective: TypeAlias = FBeta | LeastCost


def objective_of(options: ThresholdOptions, classes: tuple[str, ...]) -> Objective:
    """With floors, or a threshold that is given, this is F1. It is to be measured on the ranking of `tuned_on`."""
    if options.counting:
        return LeastCost(np.ones(len(classes)), np.ones(len(classes)), "least counting error")
    if options.prices is None:
        return FBeta(options.beta, options.average)
    miss, alarm = (f"({price})" if isinstance(price, ByClass) else f"{price:g}" for price in options.prices)
    prices = np.array([for_classes(price, classes, 1.0) for price in options.prices])
    return LeastCost(prices[0], prices[1], f"least cost, at {miss} a miss and {alarm} a false alarm")


def tuned_on(sample: Sample) -> Ranking:
    """The ranking as the objective sees it."""
    return by_count(sample.deployed) if sample.options.counting else sample.deployed


def objective_curve(ranking: Ranking, objective: Objective, cuts: Ints) -> Floats:
    """The objective, summed over the classes, at each of some rising cuts."""
    sweep = Sweep.over(ranking.pooled() if objective.pooled else ranking, cuts)
    return sweep.sum_over_classes(objective.value(sweep.counts(), sweep.label))


def first_best(values: Floats) -> Any:
    """The one tie rule. Along the last axis, the first of the highest values: among equals, the highest threshold."""
    best = values.max(axis=-1, keepdims=True)
    return np.argmax(values >= best - _TIE * np.maximum(np.abs(best), 1), axis=-1)


def best_cut(ranking: Ranking, objective: Objective) -> int:
    """Of a ranking that has predictions. Only the least cost may be to keep none."""
    # Only a true positive can raise an objective, so the best cut ends a tie that holds one.
    least = 0 if isinstance(objective, LeastCost) else ranking.number_kept(ranking.score[0])
    cuts = np.append(least, ranking.end_of_tie(np.flatnonzero(ranking.is_tp)))
    cuts = cuts[starts_run(cuts)]
    return int(cuts[first_best(objective_curve(ranking, objective, cuts))])


@dataclass(frozen=True, eq=False, repr=False)
class ClassOptima(Frozen):
    """Per class, its own F1-optimal threshold and its F1 there. NaN for a class without objects or predictions."""

    threshold: Floats
    """Where the class's own F1 is highest."""
    f1: Floats
    """Its F1 there."""


def class_optima(ranking: Ranking) -> ClassOptima:
    """Each class's best cut. On few objects these overfit: see `per_class` for thresholds to deploy."""
    threshold, best_f1 = np.full((2, len(ranking.classes)), np.nan)
    labels = np.flatnonzero((np.diff(ranking.class_edges) > 0) & (ranking.objects > 0))
    cuts = OperatingPoints.candidates(ranking)
    f1 = cuts.counts().f1
    # Equal ratios of whole numbers are equal floats, so the first of the highest is `first_best`.
    best = np.array([cuts.edges[n] + f1[cuts.edges[n] : cuts.edges[n + 1]].argmax() for n in labels.tolist()], np.intp)
    best_f1[labels] = f1.take(best)
    # A class without a hit keeps its top score.
    last = np.maximum(cuts.end.take(best) - 1, ranking.class_edges.take(labels))
    chosen = OperatingPoints.of(ranking, labels, ranking.end_of_tie(ranking.by_class.take(last)))
    threshold[labels] = thresholds_at(chosen, np.arange(len(labels)))
    return ClassOptima(threshold, best_f1)


def threshold_at(score: Floats, cut: int) -> float:
    """The number to deploy so as to keep the first `cut` of these falling scores, which may be none of them."""
    dropped, kept = (float(score[place]) if 0 <= place < len(score) else math.nan for place in (cut, cut - 1))
    return _threshold_between(dropped, kept)


def thresholds_at(cuts: OperatingPoints, chosen: Ints) -> Floats:
    """The same for some cuts of single classes. NaN for a class without predictions."""
    return np.array(list(map(_threshold_between, *cuts.scores_around(chosen))))


def _threshold_between(dropped: float, kept: float) -> float:
    """The number to deploy between two scores. Either is NaN if there is none."""
    if math.isnan(kept):
        return dropped if math.isnan(dropped) else just_over(dropped)
    return decimal_between(None if math.isnan(dropped) else dropped, kept)


def just_over(score: float, below: float = np.inf) -> float:
    """A short decimal that drops this score, and keeps `below`."""
    return decimal_between(score, min(score + (abs(score) or 1) * _JUST_PAST, below))


def decimal_between(dropped: float | None, kept: float) -> float:
    """The shortest decimal strictly between two scores, nearest their middle; just under `kept` if none is dropped.

    It gives the same counts under `>` and `>=`, and in float32 too where the gap allows.

    >>> decimal_between(0.60, 0.61), decimal_between(0.26401, 0.31691), decimal_between(None, 0.516)
    (0.605, 0.3, 0.515)
    """
    low = kept - (abs(kept) or 1) * _JUST_PAST if dropped is None else dropped
    if not math.isfinite(low):
        return kept
    single = np.float32 if max(abs(low), abs(kept)) < _FLOAT32_MAX else np.float64
    has_single_between = np.nextafter(single(low), single(np.inf)) < single(kept)
    middle = (Decimal(repr(low)) + Decimal(repr(kept))) / 2
    coarsest = -max(Decimal(low).adjusted(), Decimal(kept).adjusted()) - 1
    for digits in range(coarsest, coarsest + 20):
        value = float(round(middle, digits))
        if low < value < kept and (not has_single_between or single(low) < single(value) < single(kept)):
            return value + 0.0  # Never -0.0.
    return kept  # The two are neighbouring floats.
