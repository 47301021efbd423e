"""How far the threshold and its scores would move on other images: by resampling, and by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints, ratio, running_count, starts_run
from detect_eval.metrics.counts import ClassCounts, Ranking
from detect_eval.options.threshold import ThresholdOptions
from detect_eval.parallel import thread_map
from detect_eval.statistics.bounds import gather
from detect_eval.statistics.resampling import FOLDS, GroupCounts, ImageGroups
from detect_eval.thresholds.choice import Choice
from detect_eval.thresholds.floors import clear_floors
from detect_eval.thresholds.objectives import (
    FBeta,
    LeastCost,
    Objective,
    Tally,
    decimal_between,
    just_over,
    objective_of,
    threshold_at,
)
from detect_eval.thresholds.per_class import StepCounts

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


_REPEATS = 4
# A smaller gain than this is not worth a threshold for each class.
_WORTH_F = 0.002
_WORTH_SHARE_OF_COST = 0.005


@dataclass(frozen=True, kw_only=True)
class PerClassVerdict:
    """One threshold against a threshold for each class, on images that took no part in choosing them."""

    single_f1: float
    per_class_f1: float
    deploy: str
    """ "single" or "per-class", whichever does better on the objective. Floors on each class need "per-class"."""


def cross_validated_f1(ranking: Ranking, sweep: Sweep, groups: ImageGroups, average: str) -> float:
    """For one threshold. The held-out counts of all folds are added up first, since a fold has few of a rare class."""
    folds = [groups.folds(repeat) for repeat in range(_REPEATS)]
    training = np.array([fold != left_out for fold in folds for left_out in range(FOLDS)], np.int64)
    cuts = sweep.cuts.take(sweep.choices(training)).reshape(_REPEATS, FOLDS)
    place = np.arange(cuts.max())
    group = groups.of_image.take(ranking.matching.image.take(ranking.row[: len(place)]))
    held_out = (_counts(ranking, place < cut.take(fold).take(group)) for cut, fold in zip(cuts, folds, strict=True))
    return float(np.mean([FBeta(1, average).of(counts) for counts in held_out]))


def per_class_verdict(
    ranking: Ranking, threshold: float, groups: ImageGroups, options: ThresholdOptions
) -> PerClassVerdict:
    if options.floors:
        single, per_class = _floors_held_out(ranking, threshold, groups, options)
        worthwhile = True
    else:
        objective = objective_of(options)
        single, per_class = StepCounts.of(ranking, threshold, groups).cross_validated(objective)
        worthwhile = _beats(per_class, single, objective)
    return PerClassVerdict(
        single_f1=FBeta(1, options.average).of(single),
        per_class_f1=FBeta(1, options.average).of(per_class),
        deploy="per-class" if worthwhile else "single",
    )


def _beats(ours: ClassCounts, theirs: ClassCounts, objective: Objective) -> bool:
    if isinstance(objective, LeastCost):
        return objective.of(ours) < objective.of(theirs) * (1 - _WORTH_SHARE_OF_COST)
    return objective.of(ours) > objective.of(theirs) + _WORTH_F


def _floors_held_out(
    ranking: Ranking, threshold: float, groups: ImageGroups, options: ThresholdOptions
) -> list[ClassCounts]:
    fold = groups.folds().take(groups.of_image)

    def chosen(per_class: bool, fallback: float | Floats) -> Floats:
        """(folds, classes)."""
        evidence = (gather(ranking, per_class=per_class, used=fold != left_out) for left_out in range(FOLDS))
        own = np.array([clear_floors(training, options).threshold for training in evidence])
        return np.broadcast_to(np.where(np.isnan(own), fallback, own), (FOLDS, len(ranking.classes)))

    single = chosen(False, threshold)
    cell: tuple[Ints, Ints] = fold.take(ranking.image), ranking.label
    return [_counts(ranking, ranking.score >= table[cell]) for table in (single, chosen(True, single))]


def _counts(ranking: Ranking, kept: Bools) -> ClassCounts:
    """Given which of the first so many places are kept."""
    top, classes = slice(len(kept)), len(ranking.classes)
    tp, counted = (
        np.bincount(ranking.label[top][kept & flags[top]], minlength=classes)
        for flags in (ranking.hit, ranking.counted)
    )
    return ClassCounts(tp, counted - tp, ranking.objects - tp)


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
