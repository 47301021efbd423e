"""What a threshold is chosen to maximise, how many predictions the best one keeps, and the number to print for it."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct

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


class FBeta(Struct, frozen=True):
    """The objective of the highest mean or micro F-beta."""

    beta: float = 1.0
    average: str = "mean"

    @property
    def merges_classes(self) -> bool:
        """Whether only the counts of all classes together matter."""
        return self.average == "micro"

    @property
    def reason(self) -> str:
        return f"best {self.average} F{self.beta:g}"

    def value(self, counts: Counts, label: Any = slice(None)) -> Floats:
        """Return F-beta for each entry of the counts, or 0 without objects. `label` is each entry's class."""
        weighted_tp = (1.0 + self.beta**2) * counts.tp
        value: Floats = weighted_tp / (self.beta**2 * counts.fn + _TINY + counts.fp + weighted_tp)
        return value

    def of(self, counts: ClassCounts) -> float:
        """Return the mean or micro F-beta."""
        return float(counts.pooled.fbeta(self.beta)) if self.merges_classes else counts.mean_of(counts.fbeta(self.beta))


class LeastCost(Struct, frozen=True, eq=False):
    """The objective of the lowest total cost."""

    miss: Floats
    """The price of an FN in each class."""
    false_alarm: Floats
    """The price of an FP in each class."""
    reason: str

    @property
    def merges_classes(self) -> bool:
        return not (np.diff(self.miss).any() or np.diff(self.false_alarm).any())

    def value(self, counts: Counts, label: Any = slice(None)) -> Floats:
        """Return how much less each entry costs than keeping nothing, in units of the cheapest miss."""
        miss, false_alarm = (
            price[0 if self.merges_classes else label] / self.miss.min() for price in (self.miss, self.false_alarm)
        )
        value: Floats = miss * counts.tp - false_alarm * counts.fp
        return value

    def of(self, counts: ClassCounts) -> float:
        """Return the total cost."""
        return float(self.miss @ counts.fn + self.false_alarm @ counts.fp)


Objective: TypeAlias = FBeta | LeastCost


def objective_of(options: ThresholdOptions, classes: tuple[str, ...]) -> Objective:
    """Return the objective, to be measured on `tuned_on(sample)`. With floors or a given threshold it is F1."""
    if options.counting:
        return LeastCost(np.ones(len(classes)), np.ones(len(classes)), "least counting error")
    if options.prices is None:
        return FBeta(options.beta, options.average)
    miss, false_alarm = (f"({price})" if isinstance(price, ByClass) else f"{price:g}" for price in options.prices)
    prices = np.array([for_classes(price, classes, 1.0) for price in options.prices])
    return LeastCost(prices[0], prices[1], f"least cost, at {miss} a miss and {false_alarm} a false alarm")


def tuned_on(sample: Sample) -> Ranking:
    """Return the ranking on which the objective is measured: reweighted, and for `counting` matched by count."""
    return by_count(sample.deployed) if sample.options.counting else sample.deployed


def objective_curve(ranking: Ranking, objective: Objective, numbers_kept: Ints) -> Floats:
    """Return the objective, summed over the classes, for each of some rising numbers of kept predictions."""
    sweep = Sweep.over(ranking.as_one_class() if objective.merges_classes else ranking, numbers_kept)
    return sweep.sum_over_classes(objective.value(sweep.counts(), sweep.label))


def first_best(values: Floats) -> Any:
    """Return the index of the first highest value along the last axis, so that ties go to the highest threshold."""
    best = values.max(axis=-1, keepdims=True)
    return np.argmax(values >= best - _TIE * np.maximum(np.abs(best), 1), axis=-1)


def best_number_kept(ranking: Ranking, objective: Objective) -> int:
    """Return how many predictions the best threshold keeps. There must be some. Only the least cost may keep none."""
    # Only a TP can raise an objective, so the best threshold lies just below the score of one.
    fewest = 0 if isinstance(objective, LeastCost) else ranking.number_kept(ranking.score[0])
    candidates = np.append(fewest, ranking.end_of_tie(np.flatnonzero(ranking.is_tp)))
    candidates = candidates[starts_run(candidates)]
    return int(candidates[first_best(objective_curve(ranking, objective, candidates))])


@dataclass(frozen=True, eq=False, repr=False)
class ClassOptima(Frozen):
    """The threshold at which each class's own F1 is highest.

    On few objects these overfit: use `per_class=True` for thresholds to deploy. The arrays have shape (classes,), with
    NaN for a class without objects or predictions.
    """

    threshold: Floats
    """The best threshold of each class."""
    f1: Floats
    """Its F1 there."""


def class_optima(ranking: Ranking) -> ClassOptima:
    threshold, best_f1 = np.full((2, len(ranking.classes)), np.nan)
    labels = np.flatnonzero((np.diff(ranking.class_edges) > 0) & (ranking.objects > 0))
    points = OperatingPoints.candidates(ranking)
    f1, edges = points.counts().f1, points.edges
    # Equal ratios of whole numbers are equal floats, so argmax breaks ties as `first_best` does.
    best = np.array([edges[label] + f1[edges[label] : edges[label + 1]].argmax() for label in labels.tolist()], np.intp)
    best_f1[labels] = f1.take(best)
    # A class without a TP keeps its top score.
    last = np.maximum(points.end.take(best) - 1, ranking.class_edges.take(labels))
    chosen = OperatingPoints.of(ranking, labels, ranking.end_of_tie(ranking.by_class.take(last)))
    threshold[labels] = thresholds_at(chosen, np.arange(len(labels)))
    return ClassOptima(threshold, best_f1)


def threshold_at(score: Floats, number_kept: int) -> float:
    """Return a threshold that keeps the first `number_kept` of these descending scores, which may be none."""
    dropped, kept = (float(score[n]) if 0 <= n < len(score) else math.nan for n in (number_kept, number_kept - 1))
    return _threshold_between(dropped, kept)


def thresholds_at(points: OperatingPoints, chosen: Ints) -> Floats:
    """Return a threshold for each chosen operating point. NaN for a class without predictions."""
    return np.array(list(map(_threshold_between, *points.scores_around(chosen))))


def _threshold_between(dropped: float, kept: float) -> float:
    """Return a threshold between the highest dropped score and the lowest kept one. Either is NaN if there is none."""
    if math.isnan(kept):
        return dropped if math.isnan(dropped) else just_over(dropped)
    return decimal_between(None if math.isnan(dropped) else dropped, kept)


def just_over(score: float, below: float = np.inf) -> float:
    """Return a short decimal just above `score`, and under `below`."""
    return decimal_between(score, min(score + (abs(score) or 1) * _JUST_PAST, below))


def decimal_between(dropped: float | None, kept: float) -> float:
    """Return the shortest decimal strictly between two scores, near their middle; without `dropped`, just under `kept`.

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
