"""What a threshold is chosen to maximise, the best cut, and the number to print for it."""

import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, running_count, starts_run
from detect_eval.frozen import Frozen
from detect_eval.matching.lanes import ABSORBED, HIT
from detect_eval.metrics.counts import ClassCounts, Ranking
from detect_eval.options.threshold import ThresholdOptions

# Wider than the rounding error of a running sum; whatever lies within it is compared exactly.
_NEAR_TIE = 1e-9
_JUST_UNDER = 0.002
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def best_cut(ranking: Ranking, *, beta: float = 1.0, average: str = "mean") -> int | None:
    """The cut with the highest mean (or micro) F-beta; among equals, that of the highest threshold.

    None without predictions or without objects.
    """
    if len(ranking) == 0 or not ranking.objects.any():
        return None
    # Only a true positive can raise F-beta, so the best cut ends a tie that holds one.
    hit = np.flatnonzero(ranking.hit)
    if len(hit) == 0:
        return int(ranking.cuts[0])
    if average == "micro":
        tp, kept = (running_count(flags).take(ranking.cuts) for flags in (ranking.hit, ranking.counted))
        return int(ranking.cuts[np.argmax(tp / (beta**2 * ranking.objects.sum() + kept))])

    tp, kept = ranking.class_totals()
    # A class without objects has no true positives, so with any denominator above 0 it adds nothing.
    share = ranking.per_prediction(beta**2 * np.maximum(ranking.objects, 1.0))
    share += kept
    total = ranking.sum_over_classes(np.divide(tp, share, out=share))
    total[:-1][ranking.score[:-1] == ranking.score[1:]] = -np.inf
    near = np.flatnonzero(total >= total.max() - _NEAR_TIE * np.count_nonzero(ranking.objects)) + 1
    near = near[starts_run(np.searchsorted(hit, near))]
    return _exactly_best(ranking, near.tolist(), beta)


def _exactly_best(ranking: Ranking, cuts: list[int], beta: float) -> int:
    """The best of a few rising cuts, in exact arithmetic on the integer counts."""
    if len(cuts) == 1:
        return cuts[0]
    counts = ranking.counts_at(cuts[0])
    tp, kept, objects = counts.tp.tolist(), (counts.tp + counts.fp).tolist(), ranking.objects.tolist()
    hit, counted, weight = ranking.hit, ranking.counted, Fraction(str(beta)) ** 2

    def share(label: int) -> Fraction:
        return Fraction(tp[label], weight * objects[label] + kept[label]) if tp[label] else Fraction(0)

    best, lead = cuts[0], Fraction(0)
    for start, cut in pairwise(cuts):
        labels = ranking.label[start:cut]
        changed, index = np.unique(labels, return_inverse=True)
        added_tp, added_kept = (np.bincount(index, flags[start:cut]).tolist() for flags in (hit, counted))
        for label, more_tp, more_kept in zip(changed.tolist(), added_tp, added_kept, strict=True):
            lead -= share(label)
            tp[label] += int(more_tp)
            kept[label] += int(more_kept)
            lead += share(label)
        if lead > 0:
            best, lead = cut, Fraction(0)
    return best


def threshold_for(score: Floats, cut: int) -> float:
    """The number to deploy so as to keep the first `cut` (1 or more) of these falling scores."""
    return decimal_between(float(score[cut]) if cut < len(score) else None, float(score[cut - 1]))


def decimal_between(dropped: float | None, kept: float) -> float:
    """The shortest decimal strictly between two scores, nearest their middle; just under `kept` if none is dropped.

    It gives the same counts under `>` and `>=`, and in float32 too where the gap allows.

    >>> decimal_between(0.60, 0.61), decimal_between(0.26401, 0.31691), decimal_between(None, 0.516)
    (0.605, 0.3, 0.515)
    """
    low = kept - (abs(kept) or 1) * _JUST_UNDER if dropped is None else dropped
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


@dataclass(frozen=True, eq=False, repr=False)
class ClassOptima(Frozen):
    """Per class, its own F1-optimal threshold and its F1 there. NaN for a class without objects or predictions."""

    threshold: Floats
    f1: Floats


def class_optima(ranking: Ranking) -> ClassOptima:
    """Each class's best point. On few objects these overfit: see `per_class` for thresholds to deploy."""
    threshold, best_f1 = np.full((2, len(ranking.classes)), np.nan)
    labels = np.flatnonzero((np.diff(ranking.class_edges) > 0) & (ranking.objects > 0))
    if len(labels) == 0:
        return ClassOptima(threshold, best_f1)
    # All in class order. As for one threshold, the best cut ends the first tie or one that holds a true positive.
    hits, absorbed = (np.flatnonzero((ranking.class_flags & flag) != 0) for flag in (HIT, ABSORBED))
    inside = np.sort(np.concatenate([hits, ranking.class_edges.take(labels)]))
    every_cut = ranking.class_cuts
    cut = every_cut.take(np.searchsorted(every_cut, inside, side="right"))
    first = np.searchsorted(inside, ranking.class_edges.take(labels))
    cuts_per_class = np.diff(first, append=len(cut))
    start = np.repeat(ranking.class_edges.take(labels), cuts_per_class)
    tp, not_counted = (np.searchsorted(places, cut) - np.searchsorted(places, start) for places in (hits, absorbed))
    f1 = 2 * tp / (np.repeat(ranking.objects.take(labels), cuts_per_class) + cut - start - not_counted)

    at_top = np.flatnonzero(f1 == np.repeat(np.maximum.reduceat(f1, first), cuts_per_class))
    best = at_top.take(np.searchsorted(at_top, first))
    best_f1[labels] = f1.take(best)
    for label, end in zip(labels.tolist(), cut.take(best).tolist(), strict=True):
        threshold[label] = threshold_for(ranking.class_score[end - 1 : ranking.class_edges[label + 1]], 1)
    return ClassOptima(threshold, best_f1)


Tally: TypeAlias = NDArray[Any]
_TINY = 1e-300
_JUST_OVER = 0.002


@dataclass(frozen=True)
class FBeta:
    beta: float = 1.0
    average: str = "mean"

    @property
    def pooled(self) -> bool:
        return self.average == "micro"

    @property
    def name(self) -> str:
        return f"{self.average} F{self.beta:g}"

    @property
    def reason(self) -> str:
        return f"best {self.name}"

    def value(self, tp: Tally, kept: Tally, objects: Tally) -> Floats:
        """F-beta, and 0 where there are no objects: such a class adds nothing to the sum."""
        value: Floats = (1 + self.beta**2) * tp / (self.beta**2 * objects + _TINY + kept)
        return value

    def of(self, counts: ClassCounts) -> float:
        return float(counts.pooled.fbeta(self.beta)) if self.pooled else counts.mean_of(counts.fbeta(self.beta))

    def best_cut(self, ranking: Ranking) -> int | None:
        return best_cut(ranking, beta=self.beta, average=self.average)


@dataclass(frozen=True)
class LeastCost:
    miss: float
    false_alarm: float
    pooled = True

    @property
    def reason(self) -> str:
        return f"least cost, at {self.miss:g} a miss and {self.false_alarm:g} a false alarm"

    def value(self, tp: Tally, kept: Tally, objects: Tally) -> Floats:
        """The saving against keeping nothing, in units of the two prices together."""
        value: Floats = tp - self.false_alarm / (self.miss + self.false_alarm) * kept
        return value

    def of(self, counts: ClassCounts) -> float:
        return float(self.miss * counts.fn.sum() + self.false_alarm * counts.fp.sum())

    def best_cut(self, ranking: Ranking) -> int | None:
        """0 if it is cheapest to keep nothing; among equals, the highest threshold."""
        cuts = np.append(0, ranking.cuts)
        tp, kept = (running_count(flags).take(cuts) for flags in (ranking.hit, ranking.counted))
        saving = self.value(tp, kept, ranking.objects)
        # Prices such as 0.1 are not exact in binary, so equal costs may differ in the last bits.
        return int(cuts[np.argmax(saving >= saving.max() * (1 - 1e-13) - 1e-15 * tp)])


Objective: TypeAlias = FBeta | LeastCost


def objective_of(options: ThresholdOptions) -> Objective:
    """With floors, or a threshold that is given, this is F1."""
    return LeastCost(*options.prices) if options.prices else FBeta(options.beta, options.average)


def threshold_at(score: Floats, cut: int) -> float:
    """The number to deploy so as to keep the first `cut` of these falling scores, which may be none of them."""
    return threshold_for(score, cut) if cut else just_over(float(score[0]))


def just_over(score: float, below: float = np.inf) -> float:
    """A short decimal that drops this score, and keeps `below`."""
    return decimal_between(score, min(score + (abs(score) or 1) * _JUST_OVER, below))
