"""Average precision and recall, from the lanes, in the numbers that the protocol reports."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import (
    Bits,
    Bools,
    Floats,
    Ints,
    defined_mean,
    offsets,
    ratio,
    running_count,
    sort_with_rows,
    spread,
    starts_run,
)
from detect_eval.frozen import Frozen
from detect_eval.matching.lanes import MATCHED, OVER_CAP, Lanes, in_any, in_each
from detect_eval.metrics.counts import Ranking
from detect_eval.parallel import thread_map
from detect_eval.protocols import ALL, COCO, Number, Protocol

COCO_KEYS = tuple(COCO.reported)
_CELLS_AT_ONCE = 1 << 19


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AveragePrecision(Frozen):
    """AP under the run's protocol. Undefined values are NaN."""

    per_class: Floats
    """The mean over the protocol's IoUs: 0.5 to 0.95 under COCO's, and the run's IoU alone under VOC's."""
    per_class_50: Floats
    """At IoU 0.5."""
    coco: dict[str, float]
    """COCO's twelve numbers; all undefined under another protocol."""
    over_cap: int = 0
    """How many predictions the protocol's cap leaves out. COCO's is 100 per image and class."""
    uncapped: float | None = None
    """Mean AP with every prediction, if the cap left any out."""

    @property
    def mean(self) -> float:
        """mAP: the mean over the classes that have objects."""
        return defined_mean(self.per_class)


def average_precision(ranking: Ranking) -> AveragePrecision:
    protocol, every = ranking.matching.protocol, LaneRanking.of(ranking)
    capped = every.within_cap()
    sizes = sorted({ALL, *(number.size for number in protocol.numbers)})
    jobs = [(every, ALL)] * (capped is not every) + [(capped, size) for size in sizes]
    thread_map(lambda job: job[0].measure(job[1]), jobs, len(ranking))
    numbers = {name: defined_mean(capped.per_class(number)) for name, number in protocol.reported.items()}
    return AveragePrecision(
        per_class=capped.per_class(Number("AP")),
        per_class_50=capped.per_class(Number("AP50", iou=0.5)),
        coco=numbers if protocol.has_coco_numbers else dict.fromkeys(COCO_KEYS, math.nan),
        over_cap=int(np.count_nonzero(ranking.flags & OVER_CAP)),
        uncapped=None if capped is every else defined_mean(every.per_class(Number("AP"))),
    )


def ap_of_ranked(label: Ints, hit: Bools, objects: Ints, protocol: Protocol) -> Floats:
    """Per class, the AP of true and false positives that are given by falling score."""
    label, order = sort_with_rows(label)
    hit = hit.take(order)
    edges = offsets(np.bincount(label, minlength=len(objects)))
    hits = np.diff(running_count(hit).take(edges))
    precision = spread(np.ones_like(hits), hits) / (np.flatnonzero(hit) + 1 - np.repeat(edges[:-1], hits))
    ap: Floats = Integral.of(objects, protocol).average_precision(hits[None], precision, np.diff(edges)[None])[0]
    return ap


class HitPrecisions(NamedTuple):
    """The precision-recall curves of some lanes and every class, by their true positives alone."""

    hits: Ints
    """(lanes, classes): how many true positives each curve has."""
    precision: Floats
    """At each of those, lane by lane and class by class, by falling score."""
    counted: Ints
    """(lanes, classes): how many true and false positives."""


@dataclass(frozen=True, kw_only=True, eq=False)
class LaneRanking:
    """The predictions class by class, each class by falling score, with what they matched in the lanes."""

    lanes: Lanes
    flags: Bits
    edges: Ints
    """(classes + 1): where each class starts."""
    object_label: Ints
    object_sizes: Bits

    # Per prediction that matched in some lane. Only these can be anything but a false positive.
    position: Ints
    matched: Bits
    hit: Bits
    rank: Bits

    _measured: dict[int, tuple[Floats, Floats]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, ranking: Ranking) -> "LaneRanking":
        matching, in_lanes = ranking.matching, ranking.matching.in_lanes
        position = np.flatnonzero((ranking.class_flags & MATCHED) != 0)
        number = np.empty(len(ranking), np.int32)
        number[in_lanes.row] = np.arange(len(in_lanes.row), dtype=np.int32)
        row = ranking.row.take(ranking.by_class.take(position))
        order = number.take(row).astype(np.int64)
        return cls(
            lanes=matching.lanes,
            flags=ranking.class_flags,
            edges=ranking.class_edges,
            object_label=matching.object_label,
            object_sizes=matching.object_sizes,
            position=position,
            matched=in_lanes.matched.take(order, axis=1),
            hit=in_lanes.hit.take(order, axis=1),
            rank=matching.rank.take(row),
        )

    def within_cap(self) -> "LaneRanking":
        return self.only((self.flags & OVER_CAP) == 0)

    def only(self, kept: Bools) -> "LaneRanking":
        """The same ranking, in which the predictions that are not `kept` count nowhere."""
        if kept.all():
            return self
        still = kept.take(self.position)
        return replace(self, flags=self.flags * kept, matched=self.matched * still, hit=self.hit * still)

    def objects(self, size: int) -> Ints:
        """Per class, the objects that count in a size range."""
        counts = self.lanes.in_range(self.object_sizes, size)
        return np.bincount(self.object_label[counts], minlength=len(self.edges) - 1)

    def per_class(self, number: Number) -> Floats:
        ious = self.lanes.protocol.ious
        if number.cap is not None:
            return self._recall_within(number.cap, number.size)
        by_iou = self.measure(number.size)[number.recall]
        chosen = [n for n, iou in enumerate(ious) if number.iou is None or math.isclose(iou, number.iou)]
        return ratio(by_iou[chosen].sum(axis=0), len(chosen))

    def measure(self, size: int) -> tuple[Floats, Floats]:
        """AP and recall as (IoUs, classes), within one size range."""
        if size not in self._measured:
            objects = self.objects(size)
            ap = recall = np.full((len(self.lanes.protocol.ious), len(objects)), np.nan)
            if objects.any():
                integral = Integral.of(objects, self.lanes.protocol)
                parts = [(integral.average_precision(*part), part.hits) for part, _ in self.curves(size)]
                ap, recall = np.vstack([ap for ap, _ in parts]), ratio(np.vstack([hits for _, hits in parts]), objects)
            self._measured[size] = ap, recall
        return self._measured[size]

    def curves(self, size: int) -> Iterator[tuple[HitPrecisions, tuple[Bools, Ints]]]:
        """The curves of one size range, some lanes at a time. With them: which predictions are hits, and where."""
        numbers = self.lanes.numbers(size)
        # Unless it matches, a prediction within the range is a false positive and any other counts nowhere.
        in_range = self.lanes.in_range(self.flags, size)
        before = running_count(in_range)
        not_false = self.matched * in_range.take(self.position)
        used = np.flatnonzero(in_any(not_false | self.hit, self.lanes.set_of(numbers)))
        position, hit, not_false = self.position.take(used), self.hit.take(used, axis=1), not_false.take(used, axis=1)
        edges, class_start = np.searchsorted(position, self.edges), before.take(self.edges)
        if_unmatched = before.take(position + 1) - np.repeat(class_start[:-1], np.diff(edges))

        lanes_at_once = max(_CELLS_AT_ONCE // max(len(used), 1), 1)
        for first in range(0, len(numbers), lanes_at_once):
            is_hit, is_not_false = (in_each(sets, numbers[first : first + lanes_at_once]) for sets in (hit, not_false))
            yield precision_at_hits(is_hit, is_not_false, if_unmatched, edges, np.diff(class_start)), (is_hit, position)

    def _recall_within(self, cap: int, size: int) -> Floats:
        numbers = self.lanes.numbers(size)
        hits = np.bitwise_count(self.hit & self.lanes.set_of(numbers)).sum(axis=0, dtype=np.int32) * (self.rank < cap)
        return ratio(np.diff(offsets(hits).take(self._matched_edges)), len(numbers) * self.objects(size))

    @cached_property
    def _matched_edges(self) -> Ints:
        return np.searchsorted(self.position, self.edges)


def precision_at_hits(hit: Bools, not_false: Bools, if_unmatched: Ints, edges: Ints, totals: Ints) -> HitPrecisions:
    """The curves of some lanes, from the few predictions that matched in any of them, given class by class.

    Had nothing matched, each class would have `totals` false positives, and `if_unmatched` up to and with each of these
    predictions. `not_false` marks those of them that did match. It and `hit` are (lanes, predictions).

    Of one class's five predictions, the first and the fourth matched. In the second lane the first matched an ignored
    object, so the fourth has precision 1/3 there, and not 2/4:

    >>> hit, not_false = np.array([[True, True], [False, True]]), np.ones((2, 2), bool)
    >>> curves = precision_at_hits(hit, not_false, np.array([1, 4]), edges=np.array([0, 2]), totals=np.array([5]))
    >>> curves.hits.tolist(), curves.precision.round(2).tolist(), curves.counted.tolist()
    ([[2], [1]], [1.0, 0.5, 0.33], [[5], [4]])
    """
    lanes, predictions = hit.shape
    curve_edges = np.append((np.arange(lanes)[:, None] * predictions + edges[:-1]).ravel(), hit.size)
    cell = np.flatnonzero(hit)
    hit_edges = np.searchsorted(cell, curve_edges)
    hits = np.diff(hit_edges)

    not_false_before = running_count(not_false.ravel())
    at_curve_edges = not_false_before.take(curve_edges)
    counted = (if_unmatched - not_false_before[1:].reshape(hit.shape)).take(cell)
    counted += np.repeat(at_curve_edges[:-1], hits)
    tp = np.arange(1, len(cell) + 1, dtype=np.int32)
    tp -= np.repeat(hit_edges[:-1].astype(np.int32), hits)
    counted += tp
    in_all = totals + (hits - np.diff(at_curve_edges)).reshape(lanes, -1)
    return HitPrecisions(hits.reshape(lanes, -1), tp / counted, in_all)


@dataclass(frozen=True, eq=False)
class Integral:
    """How a protocol turns precision-recall curves into AP, for given object counts.

    Precision is read only at *samples*: the true positives that are the first to reach some recall level.

    With four objects and three hits at precisions 1, 1/2 and 3/5, the second is raised to the third's 3/5:

    >>> integral = Integral.of(np.array([4]), replace(COCO, recall_levels=None))
    >>> integral.average_precision(np.array([[3]]), np.array([1, 1 / 2, 3 / 5]), np.array([[6]])).tolist()
    [[0.55]]
    """

    objects: Ints
    protocol: Protocol
    label: Ints
    """Per sample."""
    nth: Ints
    """The sample is its class's nth true positive, from 0."""
    weight: Ints
    """How many recall levels it is the first to reach."""

    @classmethod
    def of(cls, objects: Ints, protocol: Protocol) -> "Integral":
        label = np.repeat(np.arange(len(objects)), objects)
        nth = spread(np.zeros_like(objects), objects)
        if protocol.recall_levels is None:
            return cls(objects, protocol, label, nth, np.ones_like(nth))
        reached = np.searchsorted(protocol.recall_levels, (nth + 1) / objects.take(label), side="right")
        weight = np.where(starts_run(label), reached, np.diff(reached, prepend=0))
        sample = np.flatnonzero(weight > 0)
        return cls(objects, protocol, label.take(sample), nth.take(sample), weight.take(sample))

    def average_precision(self, hits: Ints, precision: Floats, counted: Ints | None = None) -> Floats:
        """AP as (lanes, classes), NaN for a class without objects. The arguments are those of `HitPrecisions`."""
        curve, best, weight = self.envelope(hits, precision)
        area = np.bincount(curve, best * weight, minlength=hits.size).reshape(hits.shape)
        levels = self.protocol.recall_levels
        return ratio(area, self.objects if levels is None else len(levels) * (self.objects > 0))

    def envelope(self, hits: Ints, precision: Floats) -> tuple[Ints, Floats, Ints]:
        """The best precision at each recall level or any higher, as flat stretches: their curve, height and weight."""
        lane, sample = np.nonzero(self.nth < hits.take(self.label, axis=1))
        curve = lane * hits.shape[1] + self.label.take(sample)
        best = np.maximum.reduceat(precision, offsets(hits.ravel()).take(curve) + self.nth.take(sample))
        lifted = best - 2 * np.cumsum(starts_run(curve))  # The offset keeps the curves apart.
        peak = np.flatnonzero(lifted == np.maximum.accumulate(lifted[::-1])[::-1])
        return curve.take(peak), best.take(peak), np.diff(np.cumsum(self.weight.take(sample)).take(peak), prepend=0)
