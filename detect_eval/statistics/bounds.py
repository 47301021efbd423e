"""Test whether a cut clears a floor on new images, allowing for errors that cluster by image."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, running_count, sort_with_rows, starts_run
from detect_eval.data.inputs import find_integers
from detect_eval.metrics.counts import Cuts, Ranking


@dataclass(frozen=True, kw_only=True, eq=False)
class Moments:
    """The counts at each candidate cut, and how they spread over the images. Arrays are per cut."""

    cuts: Cuts
    images: int
    tp: Ints
    fp: Ints
    objects: Ints

    # Over the images, the sum of the product of two of an image's counts.
    tp_tp: Ints
    tp_fp: Ints
    fp_fp: Ints
    tp_objects: Ints
    objects_objects: Ints

    @classmethod
    def of(cls, ranking: Ranking, images: int) -> "Moments":
        cuts, (hit, alarm), side = Cuts.candidates(ranking), ranking.class_outcomes, ranking.matching.image_count
        counts, classes = cuts.counts(), len(ranking.objects)
        # A cell is one class in one image.
        cell = ranking.per_prediction(np.arange(classes) * side) + ranking.image.take(ranking.by_class)
        hits_before, alarms_before = _earlier_in_cell(cell, hit, alarm)
        cells, in_cell = np.unique(ranking.object_label * np.int64(side) + ranking.object_image, return_counts=True)
        objects_beside = np.zeros(len(cell), np.int64)
        objects_beside[hit] = in_cell.take(find_integers(cell[hit], cells))
        return cls(
            cuts=cuts,
            images=images,
            tp=counts.tp,
            fp=counts.fp,
            objects=counts.objects,
            # One more box turns an image's n * n into (n + 1) * (n + 1).
            tp_tp=cuts.total(hit * (2 * hits_before + 1)),
            tp_fp=cuts.total(hit * alarms_before + alarm * hits_before),
            fp_fp=cuts.total(alarm * (2 * alarms_before + 1)),
            tp_objects=cuts.total(objects_beside),
            objects_objects=np.bincount(cells // side, in_cell**2, classes).astype(np.int64).take(cuts.label),
        )

    def any_in_class(self, flags: Bools) -> Bools:
        found: Bools = np.logical_or.reduceat(flags, self.cuts.edges[:-1])
        return found


def _earlier_in_cell(cell: Ints, *kinds: Bools) -> list[Ints]:
    """For each kind of prediction: per prediction, how many of that kind come before it in its cell."""
    ordered, order = sort_with_rows(cell)
    first = np.flatnonzero(starts_run(ordered))
    sizes = np.diff(first, append=len(cell))
    earlier: list[Ints] = []
    for flags in kinds:
        before = running_count(flags.take(order))
        earlier.append(np.empty(len(cell), np.int64))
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


def precision_holds(moments: Moments, floor: Floats) -> Bools:
    """Per cut, whether precision is shown to reach its `floor`, however many cuts are looked at.

    Precision does not fall steadily with the threshold, so testing each cut alone would pass too many. This is the
    fallback procedure. The cuts are split into stages that each hold a share of the risk. Within a stage they are
    tested by falling threshold until one fails, and a stage that passes whole hands its risk on to the next.
    """
    m, kept_kept = moments, moments.tp_tp + 2 * moments.tp_fp + moments.fp_fp
    z = share_z(m.tp, m.tp + m.fp, m.tp_tp, m.tp_tp + m.tp_fp, kept_kept, floor)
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


def _stage(moments: Moments, kept_kept: Ints, floor: Floats) -> Ints:
    """Stages grow geometrically. A cut is -1, and is not tested, if even flawless predictions would fail there."""
    objects, kept = np.maximum(moments.objects, 1), moments.tp + moments.fp
    flawless_images = np.log(_PRECISION_RISK / _STAGES) / np.log(np.minimum(floor, 1 - 1e-9))
    enough = flawless_images * np.maximum(moments.objects_objects / objects, 1)
    # Where objects are scarce, the stages reach further.
    most = np.clip(2 * enough, _KEPT_PER_OBJECT * objects, 0.95 * objects)
    fewest = np.minimum(enough, 0.6 * most)
    progress = np.log(np.maximum(kept, 0.1) / fewest) / np.log(most / fewest)
    stage = np.floor(_STAGES * progress).clip(-1, _STAGES - 1).astype(np.int64)
    flawless_z = share_z(kept, kept, kept_kept, kept_kept, kept_kept, floor)
    return np.where(flawless_z >= _CRITICAL.take(np.cumsum(_SHARES) - 1).take(stage), stage, -1)


def recall_holds(moments: Moments, floor: Floats) -> Bools:
    """Recall only rises as the threshold falls, so a wrong pass anywhere means one at the floor: one test suffices."""
    m = moments
    holds: Bools = share_z(m.tp, m.objects, m.tp_tp, m.tp_objects, m.objects_objects, floor) >= _ONE_TEST
    return holds


def false_alarms_hold(moments: Moments, limit: Floats) -> Bools:
    """A Poisson test, with counts scaled down by how much they cluster. Like recall, they only rise."""
    fp = np.maximum(moments.fp, 1)
    burst = moments.fp_fp / fp
    # As in `share_z`, one more image with a burst of the usual size stands for the bad images not yet seen.
    spread = np.maximum((moments.fp_fp - fp * (fp / moments.images) + burst**2) / fp, 1)
    seen, allowed = moments.fp / spread + 0.5, np.maximum(limit * moments.images / spread, 1e-12)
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
