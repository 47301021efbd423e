"""Precision, recall and F1 against the confidence threshold; interpolated precision-recall curves; and calibration."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detect_eval.arrays import Floats, Ints, defined_mean, ratio
from detect_eval.frozen import Frozen
from detect_eval.metrics.average_precision import InterpolatedCurves, interpolated_curves
from detect_eval.metrics.counts import Counts, OperatingPoints, Ranking, Sweep
from detect_eval.metrics.interpolation import Integral, PrecisionAtTP

CALIBRATION_BINS = 10
# The mean precision is drawn until more than this share of the classes have run out of predictions.
_MAX_SHARE_WITHOUT_PREDICTIONS = 1 / 20
# For protocols that integrate the whole curve, and so have no recall levels of their own.
_FINE_RECALL_LEVELS = tuple(np.linspace(0, 1, 1001))


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Frozen):
    """Precision, recall and F1 at each distinct score, from the highest score to the lowest.

    Point `i` holds the values when predictions with `score >= threshold[i]` are kept. All arrays have shape (points,).
    Nothing is interpolated.
    """

    threshold: Floats
    """Each distinct score, in descending order."""
    precision: Floats
    """The precision at each threshold."""
    recall: Floats
    """The recall at each threshold."""
    f1: Floats
    """The F1 score at each threshold."""
    counts: Counts | None = None
    """TP, FP and FN at each threshold. None for a mean over classes."""

    @classmethod
    def of(cls, threshold: Floats, counts: Counts) -> "Curve":
        """Return the curve of the given counts, one for each threshold."""
        return cls(threshold, counts.precision, counts.recall, counts.f1, counts)

    def __len__(self) -> int:
        return len(self.threshold)


@dataclass(frozen=True, eq=False, repr=False)
class ClassCurves(Frozen, Mapping[str, Curve]):
    """A read-only mapping from class name to `Curve`. Each curve has a point at each of that class's scores."""

    classes: tuple[str, ...]
    """The class names."""
    edges: Ints
    """Shape (classes + 1,): where each class's points start in `threshold` and `counts`."""
    threshold: Floats
    """The thresholds of all classes, concatenated."""
    counts: Counts
    """TP, FP and FN at each of those thresholds."""

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}

    def __getitem__(self, name: str) -> Curve:
        index = self._index_of[name]
        points = slice(self.edges[index], self.edges[index + 1])
        return Curve.of(self.threshold[points], self.counts[points])

    def __iter__(self) -> Iterator[str]:
        return iter(self.classes)

    def __len__(self) -> int:
        return len(self.classes)


@dataclass(frozen=True, eq=False, repr=False)
class Curves(Frozen):
    """The per-class, mean and micro-averaged curves of a result. Each is computed when it is first used."""

    _ranking: Ranking

    def __repr__(self) -> str:
        return f"<Curves: mean, micro and per_class, of {len(self._ranking.classes):,} classes>"

    @cached_property
    def per_class(self) -> ClassCurves:
        """Each class's curve, by name."""
        sweep, counts = self._by_class
        return ClassCurves(self._ranking.classes, sweep.edges, self._thresholds.take(sweep.index), counts)

    @cached_property
    def mean(self) -> Curve:
        """The macro average over the classes that have objects. A class that keeps no prediction has precision 0."""
        sweep, counts = self._by_class
        has_tp, class_count = counts.tp > 0, np.count_nonzero(self._ranking.objects)
        # The running sum can leave the range 0 to 1 by a rounding error.
        precision, recall, f1 = (
            ratio(sweep.sum_over_classes(np.where(has_tp, values, 0.0)), class_count).clip(0, 1)
            for values in (counts.precision, counts.recall, counts.f1)
        )
        return Curve(self._thresholds, precision, recall, f1)

    @cached_property
    def micro(self) -> Curve:
        """The micro average: from TP, FP and FN summed over all classes."""
        return Curve.of(self._thresholds, Sweep.over(self._ranking.as_one_class(), self._ranking.numbers_kept).counts())

    @cached_property
    def _thresholds(self) -> Floats:
        return self._ranking.score.take(self._ranking.numbers_kept - 1)

    @cached_property
    def _by_class(self) -> tuple[Sweep, Counts]:
        sweep = Sweep.over(self._ranking, self._ranking.numbers_kept)
        return sweep, sweep.counts()


def mean_precision_end(ranking: Ranking, operating_point: float | Floats | None) -> float:
    """Return the highest threshold at which the mean precision is worth drawing, or -inf if there is none.

    A class without predictions has precision 0 in the mean, so the mean falls as classes run out of predictions,
    although the kept ones get no worse. It ends before more than a twentieth of the classes have run out, not counting
    those that already have none at `operating_point` (one threshold, one for each class, or None for no threshold).
    """
    highest_score = np.full(len(ranking.classes), -np.inf)
    counted = ranking.counted
    np.maximum.at(highest_score, ranking.label[counted], ranking.score[counted])
    is_empty = np.isinf(highest_score) if operating_point is None else highest_score < operating_point
    in_mean = ranking.objects > 0
    ascending = np.sort(highest_score[in_mean])
    if len(ascending) == 0:
        return -math.inf
    allowed = int(np.count_nonzero(is_empty & in_mean)) + int(_MAX_SHARE_WITHOUT_PREDICTIONS * len(ascending))
    return float(ascending[min(allowed, len(ascending) - 1)])


@dataclass(frozen=True, eq=False, repr=False)
class PrecisionRecall(Frozen):
    """Interpolated precision-recall curves, as points to join with straight lines. The area under each is its AP."""

    name: str
    """What that AP is called, such as "AP50"."""
    iou: float
    recall: Floats
    """Shape (points,), from 0 to 1."""
    precision: Floats
    """Shape (classes, points). NaN for a class without objects."""
    ap: Floats
    """Shape (classes,)."""

    @property
    def mean_precision(self) -> Floats:
        """Shape (points,): the mean over the classes that have objects. The area under it is `mean_ap`."""
        has_objects = ~np.isnan(self.ap)
        return ratio(self.precision[has_objects].sum(axis=0), np.count_nonzero(has_objects))

    @property
    def mean_ap(self) -> float:
        return defined_mean(self.ap)


def precision_recall(ranking: Ranking) -> PrecisionRecall:
    """Return the curves at the run's IoU and under its matching rule, like the matrix and the operating point.

    Usually these are the curves of the protocol's AP50. If the protocol has no AP at that IoU, or matching is
    class-blind, the run's own matches are interpolated in the protocol's way.
    """
    options = ranking.matching.options
    if ranking.matching.protocol.lanes_at(options.iou) and not options.class_blind:
        return protocol_precision_recall(ranking)
    return _as_points(_interpolate_own_matches(ranking), ranking)


def protocol_precision_recall(ranking: Ranking) -> PrecisionRecall:
    """Return the curves of the protocol's AP: at the run's IoU if it has an AP there, else at its lowest IoU."""
    return _as_points(interpolated_curves(ranking), ranking)


def _as_points(curves: InterpolatedCurves, ranking: Ranking) -> PrecisionRecall:
    recall, precision = curves.recall, curves.precision
    if not ranking.matching.protocol.trapezoids:
        # AP is the plain mean over the recall levels. For the area to equal it, each level gets an equal share of the
        # axis, with its point in the middle.
        recall = np.concatenate([[0], (np.arange(len(recall)) + 0.5) / len(recall), [1]])
        precision = np.pad(precision, ((0, 0), (1, 1)), mode="edge")
    return PrecisionRecall(curves.name, curves.iou, recall, precision, curves.ap)


def _interpolate_own_matches(ranking: Ranking) -> InterpolatedCurves:
    protocol, options, classes = ranking.matching.protocol, ranking.matching.options, len(ranking.classes)
    is_tp, _ = ranking.class_outcomes
    tp_label = ranking.per_prediction(np.arange(classes))[is_tp]
    curves = PrecisionAtTP(
        np.bincount(tp_label, minlength=classes)[None],
        OperatingPoints(ranking, tp_label, np.flatnonzero(is_tp) + 1).counts().precision,
        np.bincount(ranking.label[ranking.counted], minlength=classes)[None],
    )
    with_levels = replace(protocol, recall_levels=protocol.recall_levels or _FINE_RECALL_LEVELS)
    return InterpolatedCurves(
        name="class-blind AP" if options.class_blind else f"AP{100 * options.iou:g}",
        iou=options.iou,
        recall=np.array(with_levels.recall_levels),
        precision=Integral.of(ranking.objects, with_levels).precision_at_levels(curves)[0],
        ap=Integral.of(ranking.objects, protocol).average_precision(curves)[0],
    )


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Frozen):
    """How often predictions are right, in ten bins of ascending score. Ignored predictions are left out.

    If any score lies outside 0 to 1, the scores are not probabilities: every bin is then empty and `error` is NaN.
    """

    edges: Floats
    """Shape (bins + 1,). A bin includes its lower edge, and the last bin also includes 1."""
    count: Ints
    """The number of predictions in each bin."""
    mean_score: Floats
    """The mean score in each bin. NaN for an empty bin."""
    precision: Floats
    """The share of true positives in each bin."""
    error: float
    """The expected calibration error: the mean gap between score and precision, with bins weighted by `count`."""


def calibration(ranking: Ranking, applied: float | Floats | None = None) -> Calibration:
    """Return the calibration of the predictions kept by `applied`: a threshold, one for each class, or None for all."""
    edges = np.arange(CALIBRATION_BINS + 1) / CALIBRATION_BINS
    count, true_positives = np.zeros((2, CALIBRATION_BINS), np.int64)
    score_sum = np.zeros(CALIBRATION_BINS)
    if len(ranking) and ranking.score[-1] >= 0 and ranking.score[0] <= 1:
        is_tp, counted = ranking.is_tp, ranking.counted
        if applied is not None:
            kept = ranking.score >= (np.take(applied, ranking.label) if np.ndim(applied) else applied)
            is_tp, counted = is_tp & kept, counted & kept
        # Scores descend, so each bin is a slice of the ranking, and the lowest bin comes last.
        ends = [*ranking.number_kept(edges[:-1]), 0]
        for index, rows in enumerate(map(slice, ends[1:], ends)):
            count[index], true_positives[index] = np.count_nonzero(counted[rows]), np.count_nonzero(is_tp[rows])
            score_sum[index] = ranking.score[rows].sum(where=counted[rows])
    error = float(ratio(np.abs(score_sum - true_positives).sum(), count.sum()))
    return Calibration(edges, count, ratio(score_sum, count), ratio(true_positives, count), error)
