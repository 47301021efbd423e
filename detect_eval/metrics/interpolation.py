"""From precision-recall curves to AP, by each protocol's way of interpolating and integrating."""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints, concatenated_ranges, offsets, ratio, starts_run
from detect_eval.protocols import Protocol


class PrecisionAtTP(NamedTuple):
    """One precision-recall curve for each lane and class, stored only at its true positives."""

    true_positives: Ints
    """(lanes, classes): how many true positives each curve has."""
    precision: Floats
    """The precision at each true positive, sorted by lane, class and descending score."""
    counted: Ints
    """(lanes, classes): how many true and false positives."""


class Integral(NamedTuple):
    """How a protocol turns curves into AP, for given object counts.

    Precision is read only at *samples*: the true positives that are the first to reach some recall level.

    With four objects and three TPs at precisions 1, 1/2 and 3/5, the second is raised to the third's 3/5:

    >>> from detect_eval.protocols import VOC
    >>> curves = PrecisionAtTP(np.array([[3]]), precision=np.array([1, 1 / 2, 3 / 5]), counted=np.array([[6]]))
    >>> Integral.of(np.array([4]), VOC).average_precision(curves).item() == (1 + 3 / 5 + 3 / 5) / 4
    True
    """

    objects: Ints
    protocol: Protocol
    label: Ints
    """The class of each sample."""
    nth: Ints
    """The sample is its class's nth true positive, from 0."""
    weight: Ints
    """How many recall levels it is the first to reach."""

    @classmethod
    def of(cls, objects: Ints, protocol: Protocol) -> "Integral":
        if protocol.recall_levels is None:
            nth = concatenated_ranges(np.zeros_like(objects), objects)
            return cls(objects, protocol, np.repeat(np.arange(len(objects)), objects), nth, np.ones_like(nth))
        # Classes with the same number of objects have the same samples, so those are computed once.
        totals, total_index = np.unique(objects, return_inverse=True)
        # The first true positive is always a sample, even with a weight of 0, since it marks where its curve starts.
        needed = np.column_stack([np.ones_like(totals), _tp_needed(totals, protocol)])
        starts = np.flatnonzero(np.diff(needed, prepend=0) != 0)
        nth, weight = needed.take(starts) - 1, np.diff(starts, append=needed.size) - (needed.take(starts) == 1)
        edges = np.searchsorted(starts, np.arange(len(totals) + 1) * needed.shape[1])
        sample = concatenated_ranges(edges.take(total_index), np.diff(edges).take(total_index))
        label = np.repeat(np.arange(len(objects)), np.diff(edges).take(total_index))
        return cls(objects, protocol, label, nth.take(sample), weight.take(sample))

    def average_precision(self, curves: PrecisionAtTP) -> Floats:
        """Return AP as (lanes, classes), with NaN for a class without objects."""
        levels = self.protocol.recall_levels
        if not self.protocol.trapezoids:
            curve, height, weight = self._envelope(curves)
            return self._mean(curve, height * weight, len(curves.true_positives))
        if levels is not None:
            return np.asarray(np.trapezoid(self.precision_at_levels(curves), levels))
        return self._mean(*_trapezoids(curves), len(curves.true_positives))

    def through_points(self, curve: Ints, true_positives: Ints, precision: Floats, lanes: int) -> Floats:
        """Return AP as (lanes, classes) from points on each curve, for a protocol that does not use trapezoids.

        Each point has the index of its curve, its number of TPs and its precision. The points are in order, and must
        include all those that no later point exceeds in precision.
        """
        peak, first = _peaks(curve, precision), offsets(self.objects + 1)
        curve = curve.take(peak)
        # By class and count of true positives, how many levels are reached.
        reached = np.cumsum(np.bincount(first.take(self.label) + self.nth + 1, self.weight, first[-1]))
        start = np.tile(first[:-1], lanes).take(curve)
        after = reached.take(start + true_positives.take(peak))
        before = np.where(starts_run(curve), reached.take(start), np.roll(after, 1))
        return self._mean(curve, precision.take(peak) * (after - before), lanes)

    def _mean(self, curve: Ints, area: Floats, lanes: int) -> Floats:
        levels = self.protocol.recall_levels
        total = np.bincount(curve, area, lanes * len(self.objects)).reshape(lanes, len(self.objects))
        return ratio(total, self.objects if levels is None else len(levels) * (self.objects > 0))

    def precision_at_levels(self, curves: PrecisionAtTP) -> Floats:
        """Return the interpolated precision as (lanes, classes, recall levels). A class without objects has NaN."""
        table = self._by_level(curves.true_positives, *self._envelope(curves))
        if self.protocol.sloping_end:
            levels, recall = (
                np.array(self.protocol.recall_levels),
                ratio(curves.true_positives, self.objects)[..., None],
            )
            slope = np.nan_to_num(ratio(ratio(curves.true_positives, curves.counted)[..., None], 1 - recall))
            table += (levels >= recall) * slope * (1 - levels)
        return table

    def values_at_levels(self, true_positives: Ints, values: Floats) -> Floats:
        """Given a value for each TP, return that of the first TP to reach each level, or 0, in the same shape."""
        curve, sample, tp_index = self._reached(true_positives)
        return self._by_level(true_positives, curve, values.take(tp_index), self.weight.take(sample))

    def _reached(self, true_positives: Ints) -> tuple[Ints, Ints, Ints]:
        """Return, for each sample that a curve reaches, the index of the curve, of the sample and of the TP."""
        lane, sample = np.nonzero(self.nth < true_positives.take(self.label, axis=1))
        curve = lane * true_positives.shape[1] + self.label.take(sample)
        return curve, sample, offsets(true_positives.ravel()).take(curve) + self.nth.take(sample)

    def _envelope(self, curves: PrecisionAtTP) -> tuple[Ints, Floats, Ints]:
        """Return the precision envelope (the best precision at this recall or any higher) as steps.

        Each step has the index of its curve, its height, and its width in recall levels.
        """
        curve, sample, tp_index = self._reached(curves.true_positives)
        best = np.maximum.reduceat(curves.precision, tp_index)
        peak = _peaks(np.cumsum(starts_run(curve)), best)
        return curve.take(peak), best.take(peak), np.diff(np.cumsum(self.weight.take(sample)).take(peak), prepend=0)

    def _by_level(self, true_positives: Ints, curve: Ints, value: Floats, weight: Ints) -> Floats:
        levels = np.arange(len(self.protocol.recall_levels or ()))
        table = np.zeros((*true_positives.shape, len(levels)))
        table[levels < np.bincount(curve, weight, true_positives.size).reshape(*true_positives.shape, 1)] = np.repeat(
            value, weight
        )
        table[:, self.objects == 0] = np.nan
        return table


def _peaks(curve: Ints, precision: Floats) -> Ints:
    """Return the indices of the points whose precision no later point of the same curve exceeds."""
    separated = precision - 2 * curve  # The offset keeps the curves apart.
    return np.flatnonzero(separated == np.maximum.accumulate(separated[::-1])[::-1])


def _tp_needed(objects: Ints, protocol: Protocol) -> Ints:
    """Return, as (object counts, recall levels), the fewest true positives whose recall, as a float, reaches the level.

    Ultralytics interpolates linearly, but only false positives lower the envelope, and they add no recall. So its curve
    too is a staircase, on which a level has the precision of the first true positive *past* it.
    """
    levels, total = np.array(protocol.recall_levels), objects.clip(1)[:, None]
    falls_short = np.less_equal if protocol.trapezoids else np.less
    needed = np.floor(levels * total).astype(np.int64).clip(1)
    for _ in range(2):  # The product may have been rounded down past a whole number.
        needed += falls_short(needed / total, levels)
    return np.asarray(needed)


def _trapezoids(curves: PrecisionAtTP) -> tuple[Ints, Floats]:
    """Return each TP's curve, and the mean of the precision before and after it: 0 for a curve's first point."""
    true_positives = curves.true_positives.ravel()
    tp = concatenated_ranges(np.ones_like(true_positives), true_positives)
    before = ratio(tp - 1, np.rint(tp / curves.precision) - 1)
    return np.repeat(np.arange(len(true_positives)), true_positives), np.nan_to_num((before + curves.precision) / 2)
