"""Average precision (AP) and average recall, as the protocol reports them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from detect_eval.arrays import (
    Bits,
    Bools,
    Floats,
    Ints,
    concatenated_ranges,
    defined_mean,
    descending_order,
    offsets,
    ratio,
    running_count,
    sort_with_rows,
    stable_order,
)
from detect_eval.frozen import Frozen
from detect_eval.matching.lanes import MATCHED, PAST_MAX_DETECTIONS, Lanes, in_any, in_each
from detect_eval.metrics.counts import Ranking
from detect_eval.metrics.interpolation import Integral, PrecisionAtTP
from detect_eval.parallel import thread_map
from detect_eval.protocols import ALL, COCO, Number, Protocol

_AP = Number("AP")
_CELLS_AT_ONCE = 1 << 19


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AveragePrecision(Frozen):
    """Average precision (AP) under the run's protocol. It is `result.ap`.

    Arrays have one value per class, in the order of `result.classes`. Undefined values are NaN.
    """

    per_class: Floats
    """Each class's AP, averaged over the protocol's IoUs: 0.5 to 0.95 for COCO, and only the run's IoU for VOC."""
    per_class_50: Floats
    """Each class's AP at IoU 0.5."""
    by_iou: dict[float, float]
    """Mean AP at each of the protocol's IoUs."""
    numbers: dict[str, float]
    """The summary numbers that the protocol reports, such as AP50 and AR100, under its own names."""
    class_numbers: dict[str, Floats]
    """The same numbers for each class."""
    coco: dict[str, float]
    """COCO's twelve numbers, or its ten for keypoints; all undefined under another protocol."""
    over_cap: int = 0
    """How many predictions the protocol's max detections leave out. COCO counts 100 per image and class."""
    uncapped: float | None = None
    """Mean AP with every prediction counted. None if max detections left none out."""
    _unlimited: "LaneRanking | None" = None

    @property
    def mean(self) -> float:
        """mAP: the mean over the classes that have objects."""
        return defined_mean(self.per_class)

    @cached_property
    def without_cap(self) -> "AveragePrecision | None":
        """The same numbers with every prediction counted. None if max detections left none out."""
        return None if self._unlimited is None else _summarised(self._unlimited)


def average_precision(ranking: Ranking) -> AveragePrecision:
    unlimited, counted = LaneRanking.of(ranking), within_max_detections(ranking)
    limited = unlimited.only(counted)
    jobs = [(limited, size) for size in sorted({ALL, *(number.size for number in ranking.matching.protocol.numbers)})]
    if limited is not unlimited:
        jobs.insert(0, (unlimited, ALL))
    thread_map(lambda job: job[0].measure(job[1]), jobs, len(ranking))  # Each ranking keeps what it has measured.
    if limited is unlimited:
        return _summarised(unlimited)
    left_out, unlimited_map = len(counted) - np.count_nonzero(counted), defined_mean(unlimited.per_class(_AP))
    return replace(_summarised(limited), over_cap=int(left_out), uncapped=unlimited_map, _unlimited=unlimited)


def _summarised(ranked: "LaneRanking") -> AveragePrecision:
    protocol = ranked.lanes.protocol
    class_numbers = {name: ranked.per_class(number) for name, number in protocol.reported.items()}
    numbers = {name: defined_mean(values) for name, values in class_numbers.items()}
    return AveragePrecision(
        per_class=ranked.per_class(_AP),
        per_class_50=ranked.per_class(_AP._replace(iou=0.5)),
        by_iou={
            round(iou, 12): defined_mean(ap) for iou, ap in zip(protocol.ious, ranked.measure(ALL)[0], strict=True)
        },
        numbers=numbers,
        class_numbers=class_numbers,
        coco=numbers if protocol.has_coco_numbers else dict.fromkeys(COCO.reported, math.nan),
    )


def within_max_detections(ranking: Ranking) -> Bools:
    """Return whether each prediction, in class order, is within the protocol's max detections."""
    matching = ranking.matching
    if matching.protocol.max_detections_scope != "class":
        within: Bools = (ranking.class_flags & PAST_MAX_DETECTIONS) == 0
        return within
    rank = np.arange(len(ranking)) - ranking.per_prediction(ranking.class_edges[:-1])
    if matching.file_row is not None:  # Among equal scores, the first in the file are kept.
        row = ranking.row.take(ranking.by_class)
        in_file = stable_order(matching.file_row.take(row))
        order, _ = descending_order(matching.score.take(row.take(in_file)), matching.label.take(row.take(in_file)))
        rank[in_file.take(order)] = rank.copy()
    return np.asarray(rank < matching.protocol.max_detections[-1])


def ap_by_size(ranking: Ranking, ranges: int) -> Floats:
    """Return the mean AP in each of the protocol's last `ranges` size ranges."""
    ranked, last = LaneRanking.within_max_detections(ranking), len(ranking.matching.protocol.size_ranges)
    return np.array([defined_mean(ranked.per_class(_AP._replace(size=size))) for size in range(last - ranges, last)])


def ap_by_part(ranking: Ranking, part: Ints, parts: int) -> Floats:
    """Return the mean AP in each of several parts of the data set. `part` is the index of each image's part."""
    ranked, matching, classes = LaneRanking.within_max_detections(ranking), ranking.matching, len(ranking.classes)
    # Each class that has objects in a part becomes a class of its own. All other boxes go into one more.
    of_object = part.take(matching.object_image).astype(np.int64) * classes + matching.object_label
    keys = np.unique(of_object[matching.object_counts])

    def numbered(key: Ints) -> Ints:
        number = np.searchsorted(keys, key)
        return np.where(np.append(keys, -1).take(number) == key, number, len(keys))

    of_prediction = (part.take(ranking.image).astype(np.int64) * classes + ranking.label).take(ranking.by_class)
    ap = ranked.divided(numbered(of_prediction), numbered(of_object), len(keys) + 1).per_class(_AP)[:-1]
    of_key = keys // max(classes, 1)
    return ratio(np.bincount(of_key, ap, parts), np.bincount(of_key, minlength=parts))


def ap_of_ranked(label: Ints, is_tp: Bools, objects: Ints, protocol: Protocol) -> Floats:
    """Return each class's AP, given all true and false positives in descending order of score."""
    label, order = sort_with_rows(label)
    is_tp = is_tp.take(order)
    edges = offsets(np.bincount(label, minlength=len(objects)))
    true_positives = np.diff(running_count(is_tp).take(edges))
    precision = concatenated_ranges(np.ones_like(true_positives), true_positives) / (
        np.flatnonzero(is_tp) + 1 - np.repeat(edges[:-1], true_positives)
    )
    curves = PrecisionAtTP(true_positives[None], precision, np.diff(edges)[None])
    return Integral.of(objects, protocol).average_precision(curves).ravel()


@dataclass(frozen=True, eq=False, repr=False)
class InterpolatedCurves(Frozen):
    """Each class's precision-recall curve as the protocol interpolates it, so that its area is the class's AP."""

    name: str
    """What that AP is called, such as "AP50"."""
    iou: float
    """The IoU threshold of the curves."""
    recall: Floats
    """The protocol's recall levels, or 1,001 evenly spaced ones if it integrates the whole curve."""
    precision: Floats
    """(classes, recall levels); NaN for a class without objects."""
    ap: Floats
    """Each class's AP at that IoU."""


def interpolated_curves(ranking: Ranking) -> InterpolatedCurves:
    """Return the curves at the run's IoU if the protocol measures AP there, and otherwise at its lowest IoU."""
    ranked, protocol = LaneRanking.within_max_detections(ranking), ranking.matching.protocol
    lane = next(iter(protocol.lanes_at(ranking.matching.options.iou)), 0)
    curves, _ = next(ranked.curves(ALL, range(lane, lane + 1)))
    objects, iou = ranked.objects(ALL), protocol.ious[lane]
    drawn = protocol if protocol.recall_levels else replace(protocol, recall_levels=tuple(np.linspace(0, 1, 1001)))
    return InterpolatedCurves(
        name=f"AP{100 * iou:g}" if protocol.averages_ious else "AP",
        iou=round(iou, 12),
        recall=np.array(drawn.recall_levels),
        precision=Integral.of(objects, drawn).precision_at_levels(curves)[0],
        ap=Integral.of(objects, protocol).average_precision(curves)[0],
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LaneRanking:
    """The predictions sorted by class and descending score, with their matches in every lane (see `matching.lanes`)."""

    lanes: Lanes
    flags: Bits
    edges: Ints
    """(classes + 1): where each class starts."""
    frequency: Sequence[str | None]
    """Each class's LVIS frequency, if the ground truth gives it."""
    object_label: Ints
    object_bins: Bits

    # Per prediction that matched in some lane. Only these can be anything but a false positive.
    position: Ints
    matched: Bits
    is_tp: Bits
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
            frequency=list(map(matching.class_frequency.get, ranking.classes)),
            object_label=matching.object_label,
            object_bins=matching.object_bins,
            position=position,
            matched=in_lanes.matched.take(order, axis=1),
            is_tp=in_lanes.is_tp.take(order, axis=1),
            rank=matching.rank.take(row),
        )

    @classmethod
    def within_max_detections(cls, ranking: Ranking) -> "LaneRanking":
        return cls.of(ranking).only(within_max_detections(ranking))

    def only(self, kept: Bools) -> "LaneRanking":
        """Return the same ranking, with the predictions that are not `kept` ignored."""
        if kept.all():
            return self
        still = np.flatnonzero(kept.take(self.position))
        return self._with_matches(still, flags=self.flags * kept, position=self.position.take(still))

    def divided(self, label: Ints, object_label: Ints, classes: int) -> "LaneRanking":
        """Return the ranking with its classes split into smaller ones. `label` is in this ranking's order."""
        label, order = sort_with_rows(label)
        flags = self.flags.take(order)
        position = np.flatnonzero((flags & MATCHED) != 0)
        old = np.searchsorted(self.position, order.take(position))
        edges = offsets(np.bincount(label, minlength=classes))
        return self._with_matches(old, flags=flags, position=position, edges=edges, object_label=object_label)

    def _with_matches(self, chosen: Ints, **changes: Any) -> "LaneRanking":
        columns = {name: getattr(self, name).take(chosen, axis=-1) for name in ("matched", "is_tp", "rank")}
        return replace(self, **columns, **changes)

    def outcomes(self, lane: int) -> tuple[Bools, Bools]:
        """Return whether each prediction is a TP, and whether it is a TP or an FP, in a lane of all sizes."""
        is_tp, counted = np.zeros(len(self.flags), np.bool_), self.lanes.in_range(self.flags, ALL)
        tp_in_lane, is_matched = (in_each(sets, range(lane, lane + 1))[0] for sets in (self.is_tp, self.matched))
        is_tp[self.position] = tp_in_lane
        counted[self.position[is_matched]] = tp_in_lane[is_matched]
        return is_tp, counted

    def objects(self, size: int) -> Ints:
        """Return each class's number of objects in a size range, without the ignored ones."""
        return self._objects[size]

    @cached_property
    def _objects(self) -> list[Ints]:
        return self.lanes.count_by_size(self.object_label, self.object_bins, len(self.edges) - 1)

    def per_class(self, number: Number) -> Floats:
        protocol = self.lanes.protocol
        if number.max_detections is not None and number.max_detections < protocol.max_detections[-1]:
            return self._recall_within(number.max_detections, number.size)
        by_iou = self.measure(number.size)[number.recall][protocol.lanes_at(number.iou)]
        values = ratio(by_iou.sum(axis=0), len(by_iou))
        if number.frequency:
            values[[frequency != number.frequency for frequency in self.frequency]] = np.nan
        return values

    def measure(self, size: int) -> tuple[Floats, Floats]:
        """Return AP and recall as (IoUs, classes), within one size range."""
        if size not in self._measured:
            objects = self.objects(size)
            ap = recall = np.full((len(self.lanes.protocol.ious), len(objects)), np.nan)
            if objects.any():
                integral = Integral.of(objects, self.lanes.protocol)
                parts = [(integral.average_precision(part), part.true_positives) for part, _ in self.curves(size)]
                ap = np.vstack([ap for ap, _ in parts])
                recall = ratio(np.vstack([true_positives for _, true_positives in parts]), objects)
            self._measured[size] = ap, recall
        return self._measured[size]

    def curves(self, size: int, numbers: range | None = None) -> Iterator[tuple[PrecisionAtTP, tuple[Bools, Ints]]]:
        """Yield the curves of one size range, a few lanes at a time.

        With them come a (lanes, predictions) table of TPs, and the index in this ranking of each of its columns.
        """
        numbers = numbers or self.lanes.numbers(size)
        # Unless it matches, a prediction within the range is a false positive and any other is ignored.
        in_range = self.lanes.in_range(self.flags, size)
        before = running_count(in_range)
        not_fp = self.matched * in_range.take(self.position)
        used = np.flatnonzero(in_any(not_fp | self.is_tp, self.lanes.set_of(numbers)))
        position = self.position.take(used)
        tp_in_lane, not_fp_in_lane = (in_each(sets.take(used, axis=1), numbers) for sets in (self.is_tp, not_fp))
        edges, class_start = np.searchsorted(position, self.edges), before.take(self.edges)
        if_unmatched = before.take(position + 1) - np.repeat(class_start[:-1], np.diff(edges))

        totals, lanes_at_once = np.diff(class_start), max(_CELLS_AT_ONCE // max(len(used), 1), 1)
        for first in range(0, len(numbers), lanes_at_once):
            some = slice(first, first + lanes_at_once)
            curves = precision_at_tp(tp_in_lane[some], not_fp_in_lane[some], if_unmatched, edges, totals)
            yield curves, (tp_in_lane[some], position)

    def _recall_within(self, max_detections: int, size: int) -> Floats:
        numbers = self.lanes.numbers(size)
        true_positives = np.bitwise_count(self.is_tp & self.lanes.set_of(numbers)).sum(axis=0, dtype=np.int32)
        true_positives *= self.rank < max_detections
        per_class = np.diff(offsets(true_positives).take(np.searchsorted(self.position, self.edges)))
        return ratio(per_class, len(numbers) * self.objects(size))


def precision_at_tp(is_tp: Bools, not_fp: Bools, if_unmatched: Ints, edges: Ints, totals: Ints) -> PrecisionAtTP:
    """Return the curves of some lanes from only the predictions that matched in any of them, sorted by class.

    If nothing had matched, each class would have `totals` false positives, and `if_unmatched` would be their count up
    to and including each of these predictions. `not_fp` marks those that matched, and so must be subtracted. It and
    `is_tp` have the shape (lanes, predictions). `edges` is where each class starts.

    Of one class's five predictions, the first and the fourth matched. In the second lane the first matched an ignored
    object, so the fourth has precision 1/3 there, and not 2/4:

    >>> is_tp, not_fp = np.array([[True, True], [False, True]]), np.ones((2, 2), bool)
    >>> curves = precision_at_tp(is_tp, not_fp, np.array([1, 4]), edges=np.array([0, 2]), totals=np.array([5]))
    >>> curves.true_positives.tolist(), curves.precision.round(2).tolist(), curves.counted.tolist()
    ([[2], [1]], [1.0, 0.5, 0.33], [[5], [4]])
    """
    lanes, predictions = is_tp.shape
    curve_edges = np.append((np.arange(lanes)[:, None] * predictions + edges[:-1]).ravel(), is_tp.size)
    cell = np.flatnonzero(is_tp)
    tp_edges = np.searchsorted(cell, curve_edges)
    true_positives = np.diff(tp_edges)

    not_fp_before = running_count(not_fp.ravel())
    at_curve_edges = not_fp_before.take(curve_edges)
    counted = (if_unmatched - not_fp_before[1:].reshape(is_tp.shape)).take(cell)
    counted += np.repeat(at_curve_edges[:-1], true_positives)
    tp = np.arange(1, len(cell) + 1, dtype=np.int32)
    tp -= np.repeat(tp_edges[:-1].astype(np.int32), true_positives)
    counted += tp
    in_all = totals + (true_positives - np.diff(at_curve_edges)).reshape(lanes, -1)
    return PrecisionAtTP(true_positives.reshape(lanes, -1), tp / counted, in_all)
