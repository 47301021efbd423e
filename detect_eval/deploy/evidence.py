"""The counts at each cut worth trying, with the sums over images that show how much they cluster."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets, running_count, sort_with_rows, starts_run
from detect_eval.data.keys import find_integers
from detect_eval.metrics.ranking import Ranking


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence:
    """A *part* is a class, or all classes pooled. A *point* is a cut of one part; a part's thresholds fall.

    Its first point keeps nothing. Every other ends a tie that holds a true positive, since no objective prefers a cut
    that only adds false alarms.
    """

    images: int
    edges: Ints
    """(parts + 1): where each part's points start."""

    # Per point.
    part: Ints
    lowest_kept: Floats
    highest_dropped: Floats
    """Either is NaN if there is none."""
    tp: Ints
    fp: Ints
    objects: Ints

    # Per point: over the images, the sum of the product of two of an image's counts.
    tp_tp: Ints
    tp_fp: Ints
    fp_fp: Ints
    tp_objects: Ints
    objects_objects: Ints

    def any_in_part(self, flags: Bools) -> Bools:
        found: Bools = np.logical_or.reduceat(flags, self.edges[:-1])
        return found


def gather(ranking: Ranking, *, per_class: bool, used: Bools | None = None) -> Evidence:
    """The evidence of all images, or of those that are `used`."""
    matching, parts = ranking.matching, len(ranking.classes) if per_class else 1
    used = np.ones(matching.image_count, np.bool_) if used is None else used
    places = ranking.by_class if per_class else np.arange(len(ranking))
    places = places[used.take(ranking.image.take(places))]
    part = ranking.label.take(places).astype(np.int64) * per_class
    score, hit = ranking.score.take(places), ranking.hit.take(places)
    alarm = ranking.counted.take(places) & ~hit
    part_edges = np.searchsorted(part, np.arange(parts + 1))
    stop, point_part = _points(score, hit, part, part_edges)
    start, end = part_edges.take(point_part), part_edges.take(point_part + 1)

    def total(values: Ints | Bools) -> Ints:
        before = offsets(values.astype(np.int64, copy=False))
        return before.take(stop) - before.take(start)

    # A cell is one part in one image.
    cell = part * matching.image_count + ranking.image.take(places)
    hits_before, alarms_before = _earlier_in_cell(cell, hit, alarm)
    counts = matching.object_counts & used.take(matching.object_image)
    object_part = matching.object_label[counts].astype(np.int64) * per_class
    cells, in_cell = np.unique(object_part * matching.image_count + matching.object_image[counts], return_counts=True)
    objects_beside = np.zeros(len(places), np.int64)
    objects_beside[hit] = in_cell.take(find_integers(cell[hit], cells))
    padded = np.append(score, np.nan)
    return Evidence(
        images=int(np.count_nonzero(used)),
        edges=np.searchsorted(point_part, np.arange(parts + 1)),
        part=point_part,
        lowest_kept=np.where(stop > start, padded.take(stop - 1), np.nan),
        highest_dropped=np.where(stop < end, padded.take(stop), np.nan),
        tp=total(hit),
        fp=total(alarm),
        objects=np.bincount(object_part, minlength=parts).take(point_part),
        # One more box turns an image's n * n into (n + 1) * (n + 1).
        tp_tp=total(hit * (2 * hits_before + 1)),
        tp_fp=total(hit * alarms_before + alarm * hits_before),
        fp_fp=total(alarm * (2 * alarms_before + 1)),
        tp_objects=total(objects_beside),
        objects_objects=np.bincount(cells // matching.image_count, in_cell**2, parts).astype(np.int64).take(point_part),
    )


def _points(score: Floats, hit: Bools, part: Ints, part_edges: Ints) -> tuple[Ints, Ints]:
    """Where each point stops among the predictions, and its part."""
    tie_edges = np.append(np.flatnonzero(starts_run(score) | starts_run(part)), len(score))
    stop = tie_edges[1:][np.diff(running_count(hit).take(tie_edges)) > 0]
    point_part, every_part = part.take(stop - 1), np.arange(len(part_edges) - 1)
    first = np.searchsorted(point_part, every_part)
    return np.insert(stop, first, part_edges[:-1]), np.insert(point_part, first, every_part)


def _earlier_in_cell(cell: Ints, *kinds: Bools) -> list[Ints]:
    """For each kind of prediction: per prediction, how many of that kind come before it in its cell."""
    ordered, order = sort_with_rows(cell)
    first = np.flatnonzero(starts_run(ordered))
    sizes = np.diff(first, append=len(cell))
    earlier: list[Ints] = []
    for flags in kinds:
        before = running_count(flags.take(order))
        earlier.append(np.empty(len(cell), np.int32))
        earlier[-1][order] = before[:-1] - np.repeat(before.take(first), sizes)
    return earlier
