"""Test whether a cut clears a floor on new images, allowing for errors that cluster by image."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets, running_count, sort_with_rows, starts_run
from detect_eval.data.inputs import find_integers
from detect_eval.metrics.counts import Ranking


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


# The nominal chance of passing a floor that does not hold. The promise is 5%: the rest is room for the approximations.
_RISK = 0.025
# The stages that lie past the floor lose their share, so precision starts with more.
_PRECISION_RISK = 0.035
# Each stage's shares of it. The early stages hold few predictions, fail by chance, and so get less.
_SHARES = (1, 1, 2, 2, 2, 3, 3, 2)
_STAGES = len(_SHARES)
# Entry n is the z-score to reach with n + 1 shares of the risk.
_CRITICAL = np.array([-NormalDist().inv_cdf(_PRECISION_RISK * (n + 1) / sum(_SHARES)) for n in range(sum(_SHARES))])
_ONE_TEST = -NormalDist().inv_cdf(_RISK)
# The stages span up to this many kept predictions per object, so that the last starts before most floors are reached.
_KEPT_PER_OBJECT = 0.7


def precision_holds(evidence: Evidence, floor: Floats) -> Bools:
    """Per point, whether precision is shown to reach its `floor`, however many points are looked at.

    Precision does not fall steadily with the threshold, so testing each point alone would pass too many. This is the
    fallback procedure. The points are split into stages that each hold a share of the risk. Within a stage they are
    tested by falling threshold until one fails, and a stage that passes whole hands its risk on to the next.
    """
    e, kept_kept = evidence, evidence.tp_tp + 2 * evidence.tp_fp + evidence.fp_fp
    z = share_z(e.tp, e.tp + e.fp, e.tp_tp, e.tp_tp + e.tp_fp, kept_kept, floor)
    stage_of_point = _stage(evidence, kept_kept, floor)
    holds, shares = np.zeros(len(z), np.bool_), np.zeros(len(e.edges) - 1, np.int64)
    for stage, own_shares in enumerate(_SHARES):
        shares += own_shares
        points = np.flatnonzero(stage_of_point == stage)
        part = e.part.take(points)
        fails = z.take(points) < _CRITICAL.take(shares.take(part) - 1)
        failures, first = running_count(fails), np.flatnonzero(starts_run(part))
        holds[points] = failures[1:] == np.repeat(failures.take(first), np.diff(first, append=len(points)))
        shares[part[fails]] = 0
    return holds


def _stage(evidence: Evidence, kept_kept: Ints, floor: Floats) -> Ints:
    """Stages grow geometrically. A point is -1, and is not tested, if even flawless predictions would fail there."""
    objects, kept = np.maximum(evidence.objects, 1), evidence.tp + evidence.fp
    flawless_images = np.log(_PRECISION_RISK / _STAGES) / np.log(np.minimum(floor, 1 - 1e-9))
    enough = flawless_images * np.maximum(evidence.objects_objects / objects, 1)
    # Where evidence is scarce, the stages reach further.
    most = np.clip(2 * enough, _KEPT_PER_OBJECT * objects, 0.95 * objects)
    fewest = np.minimum(enough, 0.6 * most)
    progress = np.log(np.maximum(kept, 0.1) / fewest) / np.log(most / fewest)
    stage = np.floor(_STAGES * progress).clip(-1, _STAGES - 1).astype(np.int64)
    flawless_z = share_z(kept, kept, kept_kept, kept_kept, kept_kept, floor)
    return np.where(flawless_z >= _CRITICAL.take(np.cumsum(_SHARES) - 1).take(stage), stage, -1)


def recall_holds(evidence: Evidence, floor: Floats) -> Bools:
    """Recall only rises as the threshold falls, so a wrong pass anywhere means one at the floor: one test suffices."""
    e = evidence
    holds: Bools = share_z(e.tp, e.objects, e.tp_tp, e.tp_objects, e.objects_objects, floor) >= _ONE_TEST
    return holds


def false_alarms_hold(evidence: Evidence, limit: Floats) -> Bools:
    """A Poisson test, with counts scaled down by how much they cluster. Like recall, they only rise."""
    fp = np.maximum(evidence.fp, 1)
    burst = evidence.fp_fp / fp
    # As in `share_z`, one more image with a burst of the usual size stands for the bad images not yet seen.
    spread = np.maximum((evidence.fp_fp - fp * (fp / evidence.images) + burst**2) / fp, 1)
    seen, allowed = evidence.fp / spread + 0.5, np.maximum(limit * evidence.images / spread, 1e-12)
    deviance = 2 * (seen * np.log(seen / allowed) - seen + allowed)
    holds: Bools = (seen < allowed) & (deviance >= _ONE_TEST**2)
    return holds


def share_z(good: Ints, trials: Ints, good_good: Ints, good_trials: Ints, trials_trials: Ints, floor: Floats) -> Floats:
    """By how many standard errors `good / trials` is above the floor, given the sums of products over images.

    This is the signed root of the binomial deviance, with half a count taken off, which follows the exact binomial
    test closely. The trials are first divided by the design effect: the variance between images over the variance
    that independent boxes would have.
    """
    trials = np.maximum(trials, 1)
    share, image_size = good / trials, trials_trials / trials
    between_images = good_good - 2 * share * good_trials + share**2 * trials_trials
    # A sample with few errors cannot show whether they cluster, so one image that is all wrong is added to it.
    independent = trials * share * (1 - share) + image_size * share**2
    design_effect = np.maximum((between_images + (image_size * share) ** 2) / np.maximum(independent, 1e-12), 1)
    effective = trials / design_effect
    seen, floor = np.maximum(share - 0.5 / effective, 1e-12), np.minimum(floor, 1 - 1e-12)
    deviance = 2 * effective * (seen * np.log(seen / floor) + (1 - seen) * np.log((1 - seen) / (1 - floor)))
    z: Floats = np.sign(seen - floor) * np.sqrt(np.maximum(deviance, 0))
    return z
