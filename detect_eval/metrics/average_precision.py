"""Average precision: COCO's twelve numbers, and AP by class under each protocol."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import (
    Bits,
    Bools,
    Floats,
    Ints,
    defined_mean,
    offsets,
    ratio,
    running_count,
    spread,
    starts_run,
)
from detect_eval.frozen import Frozen
from detect_eval.matching.lanes import COCO_CAP, CONTENDER, OVER_CAP, SIZE_RANGES, STEPS
from detect_eval.metrics.counts import Ranking
from detect_eval.parallel import thread_map

# The recall levels at which each protocol samples precision; None is the area under the whole curve.
# The floats are those of the reference implementations, whose rounding decides exact ties.
RECALL_LEVELS: dict[str, Floats | None] = {
    "coco": np.linspace(0, 1, 101),
    "voc": None,
    "voc07": np.arange(0, 1.1, 0.1),
    "dota": np.arange(0, 1.1, 0.1),
}


@dataclass(frozen=True, eq=False)
class RecallSteps:
    """For given object counts: which true positives are the first to reach a recall level, class by class."""

    objects: Ints
    label: Ints
    nth: Ints
    """The step is its class's nth true positive, from 0."""
    weight: Ints
    """How many recall levels it is the first to reach."""
    levels: Ints | int
    """How many recall levels a class has."""

    @classmethod
    def of(cls, objects: Ints, levels: Floats | None) -> "RecallSteps":
        label = np.repeat(np.arange(len(objects)), objects)
        nth = spread(np.zeros_like(objects), objects)
        if levels is None:
            return cls(objects, label, nth, np.ones_like(nth), objects)
        reached = np.searchsorted(levels, (nth + 1) / objects.take(label), side="right")
        weight = np.where(starts_run(label), reached, np.diff(reached, prepend=0))
        step = np.flatnonzero(weight > 0)
        return cls(objects, label.take(step), nth.take(step), weight.take(step), len(levels))

    def average_precision(self, hits: Ints, precision: Floats) -> Floats:
        """AP as (matchings, classes), NaN for a class without objects.

        `hits` is (matchings, classes): how many true positives each has. `precision` holds the precision at each of
        those, matching by matching and class by class, by falling score.
        """
        matching, step = np.nonzero(self.nth < hits.take(self.label, axis=1))
        curve = matching * hits.shape[1] + self.label.take(step)
        area: NDArray[Any] = np.zeros(hits.size)
        if len(step):
            best = np.maximum.reduceat(precision, offsets(hits.ravel()).take(curve) + self.nth.take(step))
            # Interpolate: the best precision at this recall or any higher. The offset keeps the curves apart.
            lifted = best - 2 * (np.cumsum(starts_run(curve)) - 1)
            is_peak = lifted == np.maximum.accumulate(lifted[::-1])[::-1]
            peak = np.flatnonzero(is_peak)
            weight = np.diff(np.cumsum(self.weight.take(step)).take(peak), prepend=0)
            area = np.bincount(curve.take(peak), best.take(peak) * weight, minlength=hits.size)
        return ratio(area.reshape(hits.shape), self.levels * (self.objects > 0))


COCO_KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
_CELLS_AT_ONCE = 1 << 19


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AveragePrecision(Frozen):
    """AP under the run's protocol. Undefined values are NaN."""

    per_class: Floats
    """Under COCO's protocol the mean over IoUs 0.5 to 0.95; under the others, at the run's IoU."""
    per_class_50: Floats
    """At IoU 0.5."""
    coco: dict[str, float]
    """COCO's twelve numbers; all undefined under another protocol."""
    over_cap: int = 0
    """How many predictions COCO's cap of 100 per image and class leaves out."""
    uncapped: float | None = None
    """COCO's AP with every prediction, if the cap left any out."""

    @property
    def mean(self) -> float:
        return defined_mean(self.per_class)


@dataclass(frozen=True, eq=False)
class Lanes:
    """The predictions that matched in some AP lane, in class order. Only they can move a precision-recall curve."""

    ranking: Ranking
    position: Ints
    """Where each stands in the ranking's class order."""
    took: Bits
    found: Bits
    rank: Ints

    @classmethod
    def of(cls, ranking: Ranking) -> "Lanes":
        contenders = ranking.matching.contenders
        position = np.flatnonzero((ranking.class_flags & CONTENDER) != 0)
        number = np.empty(len(ranking), np.int32)
        number[contenders.row] = np.arange(len(contenders.row), dtype=np.int32)
        order = number.take(ranking.row.take(ranking.by_class.take(position))).astype(np.int64)
        return cls(
            ranking, position, contenders.took.take(order), contenders.found.take(order), contenders.rank.take(order)
        )

    @cached_property
    def class_edges(self) -> Ints:
        return np.searchsorted(self.position, self.ranking.class_edges)

    def measure(self, size: int, steps: int, *, capped: bool) -> tuple[Floats, Floats]:
        """AP and recall as (IoU steps, classes), within one size range."""
        ranking, matching = self.ranking, self.ranking.matching
        objects = np.bincount(
            matching.object_label[(matching.object_sizes & (1 << size)) != 0], minlength=len(ranking.classes)
        )
        if not objects.any():
            return np.full((steps, len(objects)), np.nan), np.full((steps, len(objects)), np.nan)
        recall_steps = RecallSteps.of(objects, RECALL_LEVELS[matching.options.protocol])

        # Unless it takes an object, a prediction within the range is a false positive and any other counts nowhere.
        in_range = (ranking.class_flags & (1 << size | OVER_CAP * capped)) == 1 << size
        before = running_count(in_range)
        took, found = self._bits(self.took, size, capped), self._bits(self.found, size, capped)
        excused = took * in_range.take(self.position)
        used = np.flatnonzero((excused | found) != 0)
        edges = np.searchsorted(used, self.class_edges)
        if_unmatched = before.take(self.position.take(used) + 1)
        if_unmatched -= np.repeat(before.take(ranking.class_edges[:-1]), np.diff(edges))
        found, excused = found.take(used), excused.take(used)

        ap, hits = [], []
        steps_at_once = max(_CELLS_AT_ONCE // max(len(used), 1), 1)
        for first in range(0, steps, steps_at_once):
            lane = (1 << np.arange(first, min(first + steps_at_once, steps), dtype=np.uint16))[:, None]
            lane_hits, precision = _precision_at_hits((found & lane) != 0, (excused & lane) != 0, if_unmatched, edges)
            ap.append(recall_steps.average_precision(lane_hits, precision))
            hits.append(lane_hits)
        return np.concatenate(ap), ratio(np.concatenate(hits), objects)

    def mean_recall(self, cap: int) -> float:
        """COCO's average recall with at most `cap` predictions per image and class."""
        found = np.bitwise_count(self._bits(self.found, 0, capped=True)) * (self.rank < cap)
        total = np.concatenate([[0], np.cumsum(found, dtype=np.int64)])
        return defined_mean(ratio(np.diff(total.take(self.class_edges)), STEPS * self.ranking.objects))

    def _bits(self, lanes: Bits, size: int, capped: bool) -> Bits:
        bits: Bits = (lanes >> np.uint64(STEPS * size)).astype(np.uint16) & np.uint16(2**STEPS - 1)
        return bits * (self.rank < COCO_CAP) if capped else bits


def _precision_at_hits(hit: Bools, excused: Bools, if_unmatched: Ints, edges: Ints) -> tuple[Ints, Floats]:
    """The true positives per (lane, class), and the precision at each of them.

    `hit` and `excused` are (lanes, contenders). `if_unmatched` is the class's false positives up to and with each
    contender had nothing matched, and `excused` marks those of them that did match.
    """
    lanes, contenders = hit.shape
    curve_edges = np.append((np.arange(lanes)[:, None] * contenders + edges[:-1]).ravel(), hit.size)
    cell = np.flatnonzero(hit)
    hit_edges = np.searchsorted(cell, curve_edges)
    hits = np.diff(hit_edges)

    excused_before = running_count(excused.ravel())
    fp = (if_unmatched - excused_before[1:].reshape(hit.shape)).take(cell)
    fp += np.repeat(excused_before.take(curve_edges[:-1]), hits)
    tp = np.arange(1, len(cell) + 1, dtype=np.int32)
    tp -= np.repeat(hit_edges[:-1].astype(np.int32), hits)
    fp += tp
    return hits.reshape(lanes, -1), tp / fp


def average_precision(ranking: Ranking) -> AveragePrecision:
    lanes, options = Lanes.of(ranking), ranking.matching.options
    if options.protocol != "coco":
        ap = lanes.measure(0, 1, capped=False)[0][0]
        at_50 = ap if options.iou == 0.5 else np.full_like(ap, np.nan)
        return AveragePrecision(per_class=ap, per_class_50=at_50, coco=dict.fromkeys(COCO_KEYS, float("nan")))

    over_cap = int(np.count_nonzero(ranking.flags & OVER_CAP))
    jobs = [(0, False)] * (over_cap > 0) + [(size, True) for size in range(len(SIZE_RANGES))]
    measured = thread_map(lambda job: lanes.measure(job[0], STEPS, capped=job[1]), jobs, len(ranking))
    (ap, recall), *by_size = measured[-len(SIZE_RANGES) :]
    numbers = [
        *(defined_mean(values) for values in (ap, ap[0], ap[5])),
        *(defined_mean(size_ap) for size_ap, _ in by_size),
        *(lanes.mean_recall(cap) for cap in (1, 10)),
        defined_mean(recall),
        *(defined_mean(size_recall) for _, size_recall in by_size),
    ]
    return AveragePrecision(
        per_class=ap.mean(axis=0),
        per_class_50=ap[0],
        coco=dict(zip(COCO_KEYS, numbers, strict=True)),
        over_cap=over_cap,
        uncapped=defined_mean(measured[0][0]) if over_cap else None,
    )
