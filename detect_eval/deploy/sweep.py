"""Choose the threshold again, many times, with the images weighted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, starts_run
from detect_eval.deploy.objectives import Objective, Tally, objective_of
from detect_eval.deploy.resampling import GroupCounts, ImageGroups
from detect_eval.metrics.ranking import Ranking
from detect_eval.options.threshold import ThresholdOptions
from detect_eval.parallel import thread_map

_CANDIDATES = 96
_CELLS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class HoldLevel:
    """Stands for a floor under resampling: keep the estimate at the level that was enough to clear the floor."""

    floor: str
    level: float
    """Precision, recall, or false alarms in all images."""
    pooled = True

    def value(self, tp: Tally, kept: Tally, objects: Tally, share_of_images: Floats) -> Floats:
        """Highest at the best cut that holds the level or, if none does, at the nearest."""
        precision, recall = tp / np.maximum(kept, 1), tp / np.maximum(objects, 1)
        if self.floor == "min_precision":
            return np.where(precision >= self.level, 1 + recall, precision)
        if self.floor == "min_recall":
            return np.where(recall >= self.level, 1 + precision, recall)
        return np.where(kept - tp <= self.level * share_of_images, recall, -1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Sweep:
    """Counts by group of images at candidate cuts. An *event* is a class's hits, or false alarms, at one of them."""

    cuts: Ints
    """The candidates, rising from 0."""
    goal: Objective | HoldLevel
    events: GroupCounts
    """Keyed by class, then candidate, then whether they are hits. A pooled goal has one class."""
    objects: GroupCounts

    @classmethod
    def of(cls, ranking: Ranking, cut: int, groups: ImageGroups, options: ThresholdOptions) -> "Sweep":
        """Around `cut`, the choice that all images make."""
        matching, cuts, goal = ranking.matching, _candidates(ranking, cut), _goal(ranking, cut, options)
        place = np.flatnonzero(ranking.counted[: cuts[-1]])
        step = np.repeat(np.arange(1, len(cuts)), np.diff(cuts)).take(place)
        label = ranking.label.take(place).astype(np.int64) * (not goal.pooled)
        key = (label * len(cuts) + step) * 2 + ranking.hit.take(place)
        counts = matching.object_counts
        return cls(
            cuts=cuts,
            goal=goal,
            events=GroupCounts.of(key, groups.of_image.take(matching.image.take(ranking.row.take(place)))),
            objects=GroupCounts.of(
                matching.object_label[counts] * (not goal.pooled), groups.of_image.take(matching.object_image[counts])
            ),
        )

    def choices(self, weights: Ints) -> Ints:
        """For each row of (resamples, groups) weights, the best candidate."""
        if len(self.events.keys) == 0:
            return np.zeros(len(weights), np.int64)
        cell, is_hit = np.divmod(self.events.keys, 2)
        label, step = np.divmod(cell, len(self.cuts))
        first = np.flatnonzero(starts_run(label))
        # A class without objects has no hits and adds nothing, so it may borrow any other's objects.
        own_objects = np.searchsorted(self.objects.keys, label).clip(max=len(self.objects.keys) - 1)

        def within_class(boxes: Floats) -> Floats:
            boxes[:, first[1:]] -= np.add.reduceat(boxes, first, axis=1)[:, :-1]
            return np.cumsum(boxes, axis=1, out=boxes)

        def choose(block: Ints) -> Ints:
            boxes = self.events.weighted(block)
            counts = within_class(boxes * is_hit), within_class(boxes), self.objects.weighted(block)[:, own_objects]
            if isinstance(self.goal, HoldLevel):
                value = self.goal.value(*counts, block.mean(axis=1, keepdims=True))
            else:
                value = self.goal.value(*counts)
            # An event changes only its own class's value, so the total is a running sum of changes.
            change = np.diff(value, axis=1, prepend=0)
            change[:, first] = value[:, first]
            total = np.cumsum([np.bincount(step, row, len(self.cuts)) for row in change], axis=1)
            best: Ints = np.argmax(total >= total.max(axis=1, keepdims=True) - 1e-9, axis=1)
            return best

        return in_blocks(choose, weights, len(self.events.group))


def in_blocks(function: Callable[[Ints], NDArray[Any]], weights: Ints, cells_per_row: int) -> NDArray[Any]:
    """`function(weights)`, a few rows at a time so that its tables stay in the processor's cache."""
    rows = max(_CELLS_AT_ONCE // max(cells_per_row, 1), 1)
    return np.concatenate(thread_map(function, (weights[n : n + rows] for n in range(0, len(weights), rows))))


def _goal(ranking: Ranking, cut: int, options: ThresholdOptions) -> Objective | HoldLevel:
    if not options.floors:
        return objective_of(options)
    pooled, floor = ranking.counts_at(cut).pooled, next(iter(options.floors))
    level = {"min_precision": pooled.precision, "min_recall": pooled.recall}.get(floor, pooled.fp)
    return HoldLevel(floor, float(level))


def _candidates(ranking: Ranking, cut: int) -> Ints:
    """Cuts just after a true positive: every one near `cut`, and ever fewer away from it.

    They end where twice as many predictions are kept as `cut` keeps or as there are objects. No resample goes further,
    and most of a large file lies beyond.
    """
    hit = np.flatnonzero(ranking.hit[: 2 * max(cut, int(ranking.objects.sum())) + 1000])
    if len(hit) > _CANDIDATES:
        centre, side = np.searchsorted(hit, cut) - 1, np.linspace(-1, 1, _CANDIDATES)
        reach = np.where(side < 0, -centre, len(hit) - 1 - centre)
        hit = hit.take(np.rint(centre + reach * side**2).astype(np.int64).clip(0))
    return np.unique([0, *map(ranking.cut_at, ranking.score.take(hit))])
