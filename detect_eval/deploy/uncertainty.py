"""How far the threshold and its scores would move on other images of the same kind."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, Ints, ratio, running_count
from detect_eval.deploy.choice import Choice
from detect_eval.deploy.objectives import FBeta, just_over, threshold_at
from detect_eval.deploy.resampling import GroupCounts, ImageGroups
from detect_eval.deploy.sweep import Sweep, in_blocks
from detect_eval.deploy.validation import PerClassVerdict, cross_validated_f1
from detect_eval.metrics.ranking import Ranking
from detect_eval.metrics.threshold import decimal_between
from detect_eval.options.threshold import ThresholdOptions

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
    ranking: Ranking, choice: Choice, verdict: PerClassVerdict | None, groups: ImageGroups, options: ThresholdOptions
) -> Uncertainty:
    """Needs predictions, objects and a threshold."""
    assert choice.threshold is not None and choice.applied is not None
    f_beta, weights = FBeta(options.beta, options.average), groups.bootstrap(options.resamples)
    near_best, best = _near_best(ranking, f_beta)
    cut = ranking.cut_at(choice.threshold) if choice.tuned else best
    sweep = Sweep.of(ranking, cut, groups, options)

    scores = _scores(ranking, choice.applied, groups, np.vstack([np.ones_like(weights[0]), weights]), f_beta.pooled)
    trials = int(np.count_nonzero(np.bincount(ranking.matching.object_image)))
    expected = apparent = float(scores[0, 2])
    if choice.tuned:
        expected = verdict.per_class_f1 if verdict else cross_validated_f1(ranking, sweep, groups, options.average)
    threshold = _threshold_range(ranking.score, sweep.cuts, sweep.choices(weights))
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


def _scores(ranking: Ranking, applied: float | Floats, groups: ImageGroups, weights: Ints, pooled: bool) -> Floats:
    """(resamples, 3): precision, recall and F1 at the operating point."""
    matching, top = ranking.matching, slice(ranking.cut_at(float(np.min(applied))))
    classes = 1 if pooled else len(ranking.classes)
    threshold = np.broadcast_to(applied, len(ranking.classes)).take(ranking.label[top])
    place = np.flatnonzero(ranking.counted[top] & (ranking.score[top] >= threshold))
    counts = matching.object_counts
    # Three rows of classes: false alarms, hits and objects.
    kind = np.concatenate([ranking.hit.take(place), np.full(np.count_nonzero(counts), 2)])
    label = np.concatenate([ranking.label.take(place), matching.object_label[counts]]) * (not pooled)
    image = np.concatenate([matching.image.take(ranking.row.take(place)), matching.object_image[counts]])
    table = GroupCounts.of(kind * classes + label, groups.of_image.take(image))

    def scores(block: Ints) -> Floats:
        dense = np.zeros((len(block), 3 * classes))
        dense[:, table.keys] = table.weighted(block)
        fp, tp, objects = np.split(dense, 3, axis=1)

        def mean(top: Floats, bottom: Floats) -> Floats:
            defined = (objects > 0) & (bottom > 0)
            return ratio((top / np.maximum(bottom, 1)).sum(axis=1), np.count_nonzero(defined, axis=1))

        return np.column_stack([mean(tp, tp + fp), mean(tp, objects), mean(2 * tp, tp + fp + objects)])

    return in_blocks(scores, weights, max(len(table.group), 3 * classes))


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

    def between(step: int) -> float:
        """A number under the lowest score of this candidate, and over that of the next."""
        if step < 1 or step == len(cuts) - 1:
            return threshold_at(score, int(cuts[max(step, 0)]))
        return decimal_between(float(score[cuts[step + 1] - 1]), float(score[cuts[step] - 1]))

    return Interval(between(last), between(first - 1))


def _near_best(ranking: Ranking, f_beta: FBeta) -> tuple[Interval, int]:
    """The range, from the exact curve; and the best cut."""
    if f_beta.pooled:
        tp, kept = (running_count(flags)[1:] for flags in (ranking.hit, ranking.counted))
        curve = f_beta.value(tp, kept, ranking.objects.sum())
    else:
        curve = ranking.sum_over_classes(f_beta.value(*ranking.class_totals(), ranking.per_prediction(ranking.objects)))
    cuts, score = ranking.cuts, ranking.score
    curve = curve.take(cuts - 1)
    best = int(np.argmax(curve >= curve.max() - 1e-9))
    worse = np.flatnonzero(curve < _NEAR_BEST * curve[best] - 1e-12)
    side = np.searchsorted(worse, best)
    first = cuts[worse[side - 1] + 1] if side else cuts[0]
    last = cuts[worse[side] - 1] if side < len(worse) else cuts[-1]

    # Both ends go to the far side of their gap between scores, where the counts are still the same.
    low, high = threshold_at(score, last), threshold_at(score, first)
    if last < len(score):
        low = min(low, just_over(float(score[last]), below=float(score[last - 1])))
    return Interval(low, max(high, decimal_between(None, float(score[first - 1])))), int(cuts[best])
