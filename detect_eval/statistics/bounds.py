"""Test whether a cut clears a floor on new images, allowing for errors that cluster in groups of images."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints, running_count, sort_with_rows, starts_run
from detect_eval.data.inputs import find_integers
from detect_eval.metrics.counts import Counts, OperatingPoints, Ranking
from detect_eval.statistics.intervals import Z, binomial_z, poisson_z


@dataclass(frozen=True, eq=False, kw_only=True)
class Moments:
    """The counts at each candidate cut, and how they spread over the groups of images. Arrays are per cut."""

    cuts: OperatingPoints
    counts: Counts
    images: float
    unseen: float
    """The weight of a false alarm that the sample may lack by chance, if it is more than that of the others."""

    # Over the groups, the sum of the product of two of a group's counts.
    tp_tp: Floats
    tp_fp: Floats
    fp_fp: Floats
    fp_images: Floats
    tp_objects: Floats
    objects_objects: Floats
    images_images: float

    @classmethod
    def of(cls, ranking: Ranking, group: Ints, weight: Floats) -> "Moments":
        """`group` and `weight` are per image. One that the ranking leaves out has weight 0."""
        cuts, (is_tp, alarm), images = (
            OperatingPoints.candidates(ranking),
            ranking.class_outcomes,
            np.bincount(group, weight),
        )
        classes, groups = len(ranking.objects), np.int64(len(images))
        # A cell is one class in one group.
        of_box = group.take(ranking.image.take(ranking.by_class))
        cell = ranking.per_prediction(np.arange(classes) * groups) + of_box
        hits_before, alarms_before = _earlier_in_cell(cell, is_tp, alarm)
        cells, in_cell = np.unique(ranking.object_label * groups + group.take(ranking.object_image), return_counts=True)
        objects_beside = np.zeros(len(cell))
        objects_beside[is_tp] = in_cell.take(find_integers(cell[is_tp], cells))
        return cls(
            cuts=cuts,
            counts=cuts.counts(),
            images=float(images.sum()),
            unseen=max(float(weight.max(initial=0)) - 1, 0),
            # A box of weight w turns a group's n * n into (n + w) * (n + w).
            tp_tp=cuts.total(is_tp * (2 * hits_before + 1)),
            tp_fp=cuts.total(is_tp * alarms_before + alarm * hits_before),
            fp_fp=cuts.total(alarm * (2 * alarms_before + alarm)),
            fp_images=cuts.total(alarm * images.take(of_box)),
            tp_objects=cuts.total(objects_beside),
            objects_objects=np.bincount(cells // groups, in_cell**2, classes).astype(np.float64).take(cuts.label),
            images_images=float(np.square(images).sum()),
        )

    def any_in_class(self, flags: Bools) -> Bools:
        found: Bools = np.logical_or.reduceat(flags, self.cuts.edges[:-1])
        return found


def _earlier_in_cell(cell: Ints, *values: NDArray[Any]) -> list[Floats]:
    """For each array of values: per prediction, their sum over those that come before it in its cell."""
    ordered, order = sort_with_rows(cell)
    first = np.flatnonzero(starts_run(ordered))
    sizes = np.diff(first, append=len(cell))
    earlier = [np.empty(len(cell)) for _ in values]
    for value, sums in zip((value.take(order) for value in values), earlier, strict=True):
        before = np.cumsum(value, dtype=np.float64) - value
        sums[order] = before - np.repeat(before.take(first), sizes)
    return earlier


# A floor that does not hold may pass in 5% of runs. A test's nominal risk is 2.5%, to leave room for approximations.
# The stages that lie past the floor lose their share, so precision starts with more.
_PRECISION_RISK = 0.035
# Each stage's shares of it. The early stages hold few predictions, fail by chance, and so get less.
_SHARES = (1, 1, 2, 2, 2, 3, 3, 2)
_STAGES = len(_SHARES)
# Entry n is the z-score to reach with n + 1 shares of the risk.
_CRITICAL = np.array([-NormalDist().inv_cdf(_PRECISION_RISK * (n + 1) / sum(_SHARES)) for n in range(sum(_SHARES))])
# The stages span up to this many kept predictions per object, so that the last starts before most floors are reached.
_KEPT_PER_OBJECT = 0.7


def precision_holds(moments: Moments, floor: Floats) -> Bools:
    """Per cut, whether precision is shown to reach its `floor`, however many cuts are looked at.

    Precision does not fall steadily with the threshold, so testing each cut alone would pass too many. This is the
    fallback procedure. The cuts are split into stages that each hold a share of the risk. Within a stage they are
    tested by falling threshold until one fails, and a stage that passes whole hands its risk on to the next.
    """
    m, kept_kept = moments, moments.tp_tp + 2 * moments.tp_fp + moments.fp_fp
    kept = m.counts.tp + m.counts.fp + m.unseen
    z = share_z(m.counts.tp, kept, m.tp_tp, m.tp_tp + m.tp_fp, kept_kept + m.unseen**2, floor)
    stage_of_cut = _stage(moments, kept_kept, floor)
    holds, shares = np.zeros(len(z), np.bool_), np.zeros(len(m.cuts.edges) - 1, np.int64)
    for stage, own_shares in enumerate(_SHARES):
        shares += own_shares
        cuts = np.flatnonzero(stage_of_cut == stage)
        label = m.cuts.label.take(cuts)
        fails = z.take(cuts) < _CRITICAL.take(shares.take(label) - 1)
        failures, first = running_count(fails), np.flatnonzero(starts_run(label))
        holds[cuts] = failures[1:] == np.repeat(failures.take(first), np.diff(first, append=len(cuts)))
        shares[label[fails]] = 0
    return holds


def _stage(moments: Moments, kept_kept: Floats, floor: Floats) -> Ints:
    """Stages grow geometrically. A cut is -1, and is not tested, if even flawless predictions would fail there."""
    objects, kept = np.maximum(moments.counts.objects, 1), moments.counts.tp + moments.counts.fp
    flawless_images = np.log(_PRECISION_RISK / _STAGES) / np.log(np.minimum(floor, 1 - 1e-9))
    enough = flawless_images * np.maximum(moments.objects_objects / objects, 1)
    # Where objects are scarce, the stages reach further.
    most = np.clip(2 * enough, _KEPT_PER_OBJECT * objects, 0.95 * objects)
    fewest = np.minimum(enough, 0.6 * most)
    progress = np.log(np.maximum(kept, 0.1) / fewest) / np.log(most / fewest)
    stage = np.floor(_STAGES * progress).clip(-1, _STAGES - 1).astype(np.int64)
    flawless_z = share_z(kept, kept + moments.unseen, kept_kept, kept_kept, kept_kept + moments.unseen**2, floor)
    return np.where(flawless_z >= _CRITICAL.take(np.cumsum(_SHARES) - 1).take(stage), stage, -1)


def recall_holds(moments: Moments, floor: Floats) -> Bools:
    """Recall only rises as the threshold falls, so a wrong pass anywhere means one at the floor: one test suffices."""
    m = moments
    holds: Bools = share_z(m.counts.tp, m.counts.objects, m.tp_tp, m.tp_objects, m.objects_objects, floor) >= Z
    return holds


def false_alarms_hold(moments: Moments, limit: Floats) -> Bools:
    """A Poisson test, with counts scaled down by how much they cluster. Like recall, they only rise."""
    m, size = moments, moments.images_images / moments.images
    fp, fp_fp, rate = m.counts.fp + m.unseen, m.fp_fp + m.unseen**2, m.counts.fp / m.images
    between_groups = fp_fp - 2 * rate * m.fp_images + rate**2 * m.images_images
    # As in `share_z`, one more group with a burst of the usual size stands for the bad groups not yet seen.
    burst = np.maximum(fp_fp / np.maximum(fp, 1), size)
    spread = np.maximum((between_groups + burst**2) / np.maximum(fp, size), 1)
    holds: Bools = poisson_z(fp / spread, limit * m.images / spread) >= Z
    return holds


def share_z(good: Any, trials: Any, good_good: Floats, good_trials: Floats, squares: Floats, floor: Floats) -> Floats:
    """By how many standard errors `good / trials` is above the floor, given the sums of products over groups.

    The trials are divided by the design effect: the variance between groups over that of independent boxes.
    """
    trials = np.maximum(trials, 1)
    share, size = good / trials, squares / trials
    between_groups = good_good - 2 * share * good_trials + share**2 * squares
    # A sample with few errors cannot show whether they cluster, so one group that is all wrong is added to it.
    independent = trials * share * (1 - share) + size * share**2
    design_effect = np.maximum((between_groups + (size * share) ** 2) / np.maximum(independent, 1e-12), 1)
    return binomial_z(share, trials / design_effect, floor)
