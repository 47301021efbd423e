"""Exact precision, recall and F1 against confidence, with a point at every distinct score; and calibration."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detect_eval.arrays import Floats, Ints, ratio
from detect_eval.frozen import Frozen
from detect_eval.metrics.counts import Counts, Ranking, Sweep


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Frozen):
    """Point i holds the values when predictions with `score >= threshold[i]` are kept. Thresholds fall.

    `recall` against `precision` is the precision-recall curve.
    """

    threshold: Floats
    """Each distinct score."""
    precision: Floats
    """At each threshold."""
    recall: Floats
    """At each threshold."""
    f1: Floats
    """At each threshold."""
    counts: Counts | None = None
    """TP, FP and FN at each point. A mean over classes has none."""

    @classmethod
    def of(cls, threshold: Floats, counts: Counts) -> "Curve":
        return cls(threshold, counts.precision, counts.recall, counts.f1, counts)

    def __len__(self) -> int:
        return len(self.threshold)


@dataclass(frozen=True, eq=False, repr=False)
class ClassCurves(Frozen, Mapping[str, Curve]):
    """Each class's curve by name, with a point at each of that class's distinct scores."""

    classes: tuple[str, ...]
    edges: Ints
    """(K + 1): where each class's points start in `threshold` and `counts`, which hold all classes end to end."""
    threshold: Floats
    counts: Counts

    @cached_property
    def _number(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}

    def __getitem__(self, name: str) -> Curve:
        points = slice(*self.edges[self._number[name] :][:2])
        return Curve.of(self.threshold[points], self.counts[points])

    def __iter__(self) -> Iterator[str]:
        return iter(self.classes)

    def __len__(self) -> int:
        return len(self.classes)


@dataclass(frozen=True, eq=False, repr=False)
class Curves(Frozen):
    """The per-class, mean and micro curves, each computed when first used."""

    _ranking: Ranking

    def __repr__(self) -> str:
        return f"<Curves: mean, micro and per_class, of {len(self._ranking.classes):,} classes>"

    @cached_property
    def per_class(self) -> ClassCurves:
        sweep, counts = self._by_class
        return ClassCurves(self._ranking.classes, sweep.edges, self._thresholds.take(sweep.index), counts)

    @cached_property
    def mean(self) -> Curve:
        """The plain average over the classes that have objects. The precision of one that keeps nothing counts as 0."""
        sweep, counts = self._by_class
        present, classes = counts.objects > 0, np.count_nonzero(self._ranking.objects)
        # A running sum may stray past the ends by a rounding error.
        precision, recall, f1 = (
            ratio(sweep.sum_over_classes(np.where(present & (counts.tp > 0), value, 0.0)), classes).clip(0, 1)
            for value in (counts.precision, counts.recall, counts.f1)
        )
        return Curve(self._thresholds, precision, recall, f1)

    @cached_property
    def micro(self) -> Curve:
        """From the counts of all classes pooled."""
        return Curve.of(self._thresholds, Sweep.over(self._ranking.pooled(), self._ranking.cuts).counts())

    @cached_property
    def _thresholds(self) -> Floats:
        return self._ranking.score.take(self._ranking.cuts - 1)

    @cached_property
    def _by_class(self) -> tuple[Sweep, Counts]:
        sweep = Sweep.over(self._ranking, self._ranking.cuts)
        return sweep, sweep.counts()


BINS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Frozen):
    """Predictions in bins of score, rising. Those on ignored objects are left out.

    If any score lies outside 0 to 1, scores are no probabilities: every bin is empty and the error is NaN.
    """

    edges: Floats
    """(bins + 1). A bin holds its lower edge, and the last holds 1 too."""
    count: Ints
    mean_score: Floats
    """NaN for an empty bin."""
    precision: Floats
    """The share of the bin that are true positives."""
    error: float
    """The expected calibration error: the mean gap between score and precision, with bins weighted by count."""


def calibration(ranking: Ranking, applied: float | Floats | None = None) -> Calibration:
    """Of the predictions that the thresholds keep; with none, of all."""
    edges = np.arange(BINS + 1) / BINS
    count, true_positives, total = np.zeros(BINS, np.int64), np.zeros(BINS, np.int64), np.zeros(BINS)
    if len(ranking) and ranking.score[-1] >= 0 and ranking.score[0] <= 1:
        is_tp, counted = ranking.is_tp, ranking.counted
        if applied is not None:
            kept = ranking.score >= (np.take(applied, ranking.label) if np.ndim(applied) else applied)
            is_tp, counted = is_tp & kept, counted & kept
        cuts = [*ranking.number_kept(edges[:-1]), 0]
        for number, indices in enumerate(map(slice, cuts[1:], cuts)):
            count[number], true_positives[number] = np.count_nonzero(counted[indices]), np.count_nonzero(is_tp[indices])
            total[number] = ranking.score[indices].sum(where=counted[indices])
    error = float(ratio(np.abs(total - true_positives).sum(), count.sum()))
    return Calibration(edges, count, ratio(total, count), ratio(true_positives, count), error)
