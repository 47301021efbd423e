"""How far the threshold and its scores would move on other images: by resampling, and by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.metrics.counts import ClassCounts, Counts, Cuts, Ranking, Sweep
from detect_eval.options.threshold import ThresholdOptions
from detect_eval.statistics.resampling import FOLDS, Resampler, in_blocks
from detect_eval.thresholds.choice import Choice
from detect_eval.thresholds.objectives import (
    FBeta,
    decimal_between,
    first_best,
    just_over,
    objective_curve,
    objective_of,
    threshold_at,
)
from detect_eval.thresholds.per_class import PerClassVerdict as PerClassVerdict

_CANDIDATES = 96
_REPEATS = 4
_TAILS = (0.025, 0.975)
_NEAR_BEST = 0.99


@dataclass(frozen=True)
class Interval:
    """Both ends are NaN if the value is undefined."""

    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Uncertainty:
    """95% intervals from resampling the images, and what to expect on new ones."""

    average: str
    """Whether F1, precision and recall are "mean" or "micro"."""
    threshold: Interval
    """Where the objective puts one threshold for all classes. If the user gave the threshold: where the best F1 is."""
    f1: Interval
    """At the operating point, as are `precision` and `recall`: at per-class thresholds if the run uses those."""
    precision: Interval
    recall: Interval
    near_best: Interval
    """The unbroken range of thresholds whose F1 (F-beta, with `beta`) is within 1% of the best."""
    cross_validated_f1: float
    """F1 on images that took no part in choosing the operating point."""
    resamples: int


def uncertainty(
    ranking: Ranking, choice: Choice, verdict: PerClassVerdict | None, resampler: Resampler, options: ThresholdOptions
) -> Uncertainty:
    """Needs predictions, objects and a threshold."""
    assert choice.threshold is not None and choice.applied is not None
    weights = resampler.bootstrap(options.resamples)
    near_best, best = _near_best(ranking, FBeta(options.beta, options.average))
    search = Search.of(ranking, ranking.cut_at(choice.threshold) if choice.tuned else best, resampler, options)

    count = resampler.counter(ranking, choice.applied)
    with_data = np.vstack([np.ones_like(weights[0]), weights])
    scores = in_blocks(lambda block: count(block).scores(options.average), with_data, len(ranking.object_label))
    trials = int(np.count_nonzero(np.bincount(ranking.matching.object_image)))
    expected = apparent = float(scores[0, 2])
    if choice.tuned:
        expected = verdict.per_class_f1 if verdict else cross_validated_f1(ranking, search, resampler, options.average)
    threshold = _threshold_range(ranking.score, search.cuts, search.choices(weights))
    chosen = choice.threshold if choice.tuned else threshold_at(ranking.score, best)
    # Tuning for F1 flatters the images that it saw, by about as much as cross-validation takes off.
    flattery = 0 if options.floors else max(apparent - expected, 0)
    precision, recall, f1 = (_interval(column[0], column[1:], flattery, trials) for column in scores.T)
    return Uncertainty(
        average=options.average,
        threshold=Interval(min(threshold.low, chosen), max(threshold.high, chosen)),
        f1=f1,
        precision=precision,
        recall=recall,
        near_best=near_best,
        cross_validated_f1=expected,
        resamples=options.resamples,
    )


@dataclass(frozen=True, eq=False)
class Search:
    """The choice of one threshold, made again under other weights."""

    cuts: Ints
    """The candidates, rising from 0."""
    choices: Callable[[Ints], Ints]
    """For each row of weights, the place of the best candidate."""

    @classmethod
    def of(cls, ranking: Ranking, cut: int, resampler: Resampler, options: ThresholdOptions) -> "Search":
        """Around `cut`, the choice that all images make."""
        cuts, objective = _candidates(ranking, cut), objective_of(options)
        sweep = Sweep.over(ranking.pooled() if objective.pooled or options.floors else ranking, cuts)
        count = sweep.weighted(resampler.bundle)
        chosen = Cuts(sweep.ranking, np.zeros(1, np.int64), np.array([cut])).counts() if options.floors else None

        def choose(weights: Ints) -> Ints:
            counts = count(weights)
            value = objective.value(counts) if chosen is None else _holding(counts, chosen, weights, options)
            best: Ints = first_best(sweep.sum_over_classes(value))
            return best

        return cls(cuts, lambda weights: in_blocks(choose, weights, len(sweep.end) + int(cuts[-1]) // 4))


def _holding(counts: Counts, chosen: Counts, weights: Ints, options: ThresholdOptions) -> Floats:
    """Stands for a floor under resampling: keep the estimate at the level that was enough to clear the floor.

    Highest at the best cut that holds the level or, if none does, at the nearest.
    """
    floor, precision, recall = next(iter(options.floors)), np.nan_to_num(counts.precision), np.nan_to_num(counts.recall)
    if floor == "min_precision":
        return np.where(precision >= chosen.precision, 1 + recall, precision)
    if floor == "min_recall":
        return np.where(recall >= chosen.recall, 1 + precision, recall)
    return np.where(counts.fp <= chosen.fp * weights.mean(axis=1, keepdims=True), recall, -1)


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
    return np.unique(np.append(0, ranking.end_of_tie(hit)))


def cross_validated_f1(ranking: Ranking, search: Search, resampler: Resampler, average: str) -> float:
    """For one threshold. The held-out counts of all folds are added up first, since a fold has few of a rare class."""
    folds, classes = np.vstack([resampler.folds(repeat) for repeat in range(_REPEATS)]), len(ranking.classes)
    cuts, chosen = np.unique(search.cuts.take(search.choices(1 - folds)), return_inverse=True)
    count = Cuts.of(ranking, np.arange(classes).repeat(len(cuts)), np.tile(cuts, classes)).weighted(resampler.bundle)
    held_out = count(folds)[np.arange(len(folds))[:, None], chosen[:, None] + np.arange(classes) * len(cuts)]
    rounds = ClassCounts.total([held_out[fold::FOLDS] for fold in range(FOLDS)])
    return float(rounds.scores(average)[:, 2].mean())


def _interval(estimate: float, resampled: Floats, flattery: float, images_with_objects: int) -> Interval:
    defined = resampled[~np.isnan(resampled)]
    if np.isnan(estimate) or len(defined) == 0:
        return Interval(np.nan, np.nan)
    if estimate in (0, 1):
        # Every resample of a flawless sample is flawless too. This is the exact binomial interval, an image a trial.
        reach = _TAILS[0] ** (1 / images_with_objects)
        return Interval(reach, 1.0) if estimate else Interval(0.0, 1 - reach)
    # These plotting positions keep the tails at 2.5% each, however few the resamples.
    low, high = np.quantile(defined, _TAILS, method="weibull")
    # Resampling drops objects of rare classes, which moves a mean over classes. Counting on a sample moves it likewise.
    bias = defined.mean() - estimate
    low, high = low - bias - max(bias, 0), high - bias - min(bias, 0)
    return Interval(float(np.clip(low - flattery, 0, estimate)), float(np.clip(high, estimate, 1)))


def _threshold_range(score: Floats, cuts: Ints, chosen: Ints) -> Interval:
    """Each end is moved out towards the next candidate, since the cuts between the two were not tried."""
    tail = int(_TAILS[0] * (len(chosen) - 1))
    first, last = np.sort(chosen)[[tail, -1 - tail]].tolist()

    def between(index: int) -> float:
        """A number under the lowest score of this candidate, and over that of the next."""
        if index < 1 or index == len(cuts) - 1:
            return threshold_at(score, int(cuts[max(index, 0)]))
        return decimal_between(float(score[cuts[index + 1] - 1]), float(score[cuts[index] - 1]))

    return Interval(between(last), between(first - 1))


def _near_best(ranking: Ranking, f_beta: FBeta) -> tuple[Interval, int]:
    """The range, from the exact curve; and the best cut."""
    cuts, score = ranking.cuts, ranking.score
    curve = objective_curve(ranking, f_beta, cuts)
    best = first_best(curve)
    worse = np.flatnonzero(curve < _NEAR_BEST * curve[best] - 1e-12)
    side = np.searchsorted(worse, best)
    first = cuts[worse[side - 1] + 1] if side else cuts[0]
    last = cuts[worse[side] - 1] if side < len(worse) else cuts[-1]

    # Both ends go to the far side of their gap between scores, where the counts are still the same.
    low, high = threshold_at(score, last), threshold_at(score, first)
    if last < len(score):
        low = min(low, just_over(float(score[last]), below=float(score[last - 1])))
    return Interval(low, max(high, decimal_between(None, float(score[first - 1])))), int(cuts[best])
