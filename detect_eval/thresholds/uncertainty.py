"""How far the threshold and its scores would move on other images, by the bootstrap and by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Floats, Ints, ratio
from detect_eval.frozen import Frozen
from detect_eval.metrics.counts import ClassCounts, Counts, OperatingPoints, Ranking, Sweep
from detect_eval.statistics.binomial import TAIL
from detect_eval.statistics.intervals import GroupCounts, Interval, Intervals, ScoreIntervals
from detect_eval.statistics.resampling import FOLDS, in_blocks
from detect_eval.statistics.sample import Sample
from detect_eval.thresholds.choice import Choice
from detect_eval.thresholds.objectives import (
    FBeta,
    decimal_between,
    first_best,
    just_over,
    objective_curve,
    objective_of,
    threshold_at,
    tuned_on,
)

# How many thresholds a resample chooses among.
_CANDIDATES = 96
# With at least this many classes, a few pilot resamples first narrow down the candidate thresholds.
_MANY_CLASSES = 20
_PILOT_RESAMPLES = 12
# The pilot rules out a candidate that is more than this many standard deviations below the best.
_HOPELESS_Z = 4
_CROSS_VALIDATION_ROUNDS = 4
_NEAR_BEST = 0.99
# With fewer errors than this, or fewer TPs, resamples look too much like the sample.
_FEW_BOXES = 5
# The confidence band around a curve is computed at this many thresholds, from this many resamples.
_BAND_THRESHOLDS, _BAND_RESAMPLES = 80, 40


@dataclass(frozen=True, kw_only=True)
class Uncertainty:
    """95% confidence intervals at the operating point, and the F1 to expect on new images."""

    average: str
    """Whether F1, precision and recall are "mean" or "micro"."""
    threshold: Interval
    """Where resamples put the single threshold. If the user gave the threshold: where they put the best F1."""
    f1: Interval
    """The interval of F1, at per-class thresholds if the run uses those."""
    precision: Interval
    """The same for precision."""
    recall: Interval
    """The same for recall."""
    near_best: Interval
    """The unbroken range of thresholds whose F1 (F-beta, with `beta`) is within 1% of the best. It is undefined under
    a floor, which a threshold in that range could break."""
    cross_validated_f1: float
    """F1 on images that took no part in choosing the operating point, reweighted for any `empty_share`."""
    resamples: int
    """The number of bootstrap resamples."""


class Resampled(Struct, frozen=True, eq=False, dict=True):
    """The operating point under resampling. It needs predictions, objects, enough groups and a threshold."""

    choice: Choice
    number_kept: int
    """At the single threshold; if that was given, at the threshold with the best F1."""

    def uncertainty(self, intervals: ScoreIntervals, near: Interval) -> Uncertainty:
        options, score = self.choice.sample.options, self.choice.sample.ranking.score
        threshold = _threshold_range(score, self._search.candidates, self._search.choices(self._weights))
        chosen = self.choice.threshold if self.choice.tuned else threshold_at(score, self.number_kept)
        assert chosen is not None
        return Uncertainty(
            average=options.average,
            threshold=Interval(min(threshold.low, chosen), max(threshold.high, chosen)),
            f1=intervals.f1,
            precision=intervals.precision,
            recall=intervals.recall,
            near_best=near,
            cross_validated_f1=self._expected_f1,
            resamples=options.resamples,
        )

    def intervals(self, average: str, *, deployed: bool) -> Floats:
        """Return the intervals of precision, recall and F1 with shape (3, 2), reweighted for `empty_share` or not."""
        sample, threshold = self.choice.sample, self.choice.effective_threshold
        ranking = (sample.deployed if deployed else sample.ranking).top(self._most_kept)
        if average == "mean" and np.count_nonzero(ranking.objects) > 1:
            return self._mean_intervals(ranking)
        # Micro scores and those of a single class are proportions, which have their interval without a bootstrap.
        counts = GroupCounts.of_classes(ranking, threshold, sample.groups.of_image)
        if average == "micro":
            return _rows(sample.intervals(counts.micro()), 0)
        return _rows(sample.intervals(counts), int(ranking.objects.argmax()))

    def _mean_intervals(self, ranking: Ranking) -> Floats:
        sample, threshold = self.choice.sample, self.choice.effective_threshold
        count = sample.resampler.counter(ranking, threshold)
        resampled = in_blocks(lambda block: count(block).scores("mean"), self._weights, 4 * len(ranking.objects))
        counts = ranking.counts_at(threshold)
        estimate, micro = counts.scores("mean"), counts.pooled
        pairs = zip(estimate, resampled.T, strict=True)
        bounds = np.array([_percentile_interval(value, values, sample.size.widening) for value, values in pairs])
        # A tuned threshold overfits by about as much as cross-validation takes off F1. Under a floor, only F1 may.
        is_tuned = np.array([not sample.options.floors, not sample.options.floors, True])
        bounds[is_tuned & (estimate < 1), 0] -= max(self._measured_f1 - self._expected_f1, 0)

        # A bootstrap cannot draw errors that the sample lacks. With few, it is widened to the micro interval.
        errors = np.array([micro.fp, micro.fn, micro.fp + micro.fn])
        if (few := (np.minimum(errors, micro.tp) < _FEW_BOXES) | (ranking.fp_weight is not None)).any():
            by_group = GroupCounts.of_classes(ranking, threshold, sample.groups.of_image)
            shifted = _rows(sample.intervals(by_group.micro()), 0) + (estimate - counts.scores("micro"))[:, None]
            bounds[few] = np.column_stack([np.fmin(bounds, shifted)[:, 0], np.fmax(bounds, shifted)[:, 1]])[few]
        return bounds.clip(0, 1)

    @property
    def _most_kept(self) -> int:
        """How many predictions the lowest of the thresholds keeps."""
        return int(self.choice.sample.ranking.number_kept(np.min(self.choice.effective_threshold)))

    @cached_property
    def _weights(self) -> Ints:
        return self.choice.sample.resampler.bootstrap(self.choice.sample.options.resamples)

    @cached_property
    def _search(self) -> "Search":
        options, unmet = self.choice.sample.options, self.choice.unmet_floors
        met = [] if options.floors_differ else [option for option in options.floors if option not in unmet]
        return Search.of(self.choice.sample, self.number_kept, next(iter(met), None))

    @cached_property
    def _measured_f1(self) -> float:
        sample, threshold = self.choice.sample, self.choice.effective_threshold
        return FBeta(1, sample.options.average).of(sample.deployed.top(self._most_kept).counts_at(threshold))

    @cached_property
    def _expected_f1(self) -> float:
        choice, verdict = self.choice, self.choice.verdict
        if verdict is not None:
            return verdict.single_f1 if verdict.deploy == "single" else verdict.per_class_f1
        return cross_validated_f1(choice.sample, self._search) if choice.tuned else self._measured_f1


def _rows(intervals: Intervals, part: int) -> Floats:
    return np.array([intervals.precision[part], intervals.recall[part], intervals.f1[part]])


def _percentile_interval(estimate: float, resampled: Floats, widening: float) -> tuple[float, float]:
    defined = resampled[~np.isnan(resampled)]
    if np.isnan(estimate) or len(defined) == 0:
        return np.nan, np.nan
    # These plotting positions keep the tails at 2.5% each, however few the resamples.
    low, high = (np.quantile(defined, (TAIL, 1 - TAIL), method="weibull") - defined.mean()) * widening
    # A resample lacks some rare classes, which biases a mean over classes. The sample is biased in the same way.
    bias = defined.mean() - estimate
    return estimate + min(low, 0) - max(bias, 0), estimate + max(high, 0) - min(bias, 0)


class Search(Struct, frozen=True, eq=False):
    """The choice of the single threshold, made again with the images weighted differently."""

    candidates: Ints
    """The numbers of kept predictions to choose among, ascending."""
    curves: Callable[[Ints], Floats]
    """From rows of weights to the objective at each candidate."""

    @classmethod
    def of(cls, sample: Sample, number_kept: int, floor: str | None = None) -> "Search":
        """Search around `number_kept`, which all images chose: by the objective, or by the option `floor`."""
        ranking = tuned_on(sample)
        search = cls._among(_candidates(ranking, number_kept), number_kept, floor, ranking, sample)
        if len(ranking.classes) < _MANY_CLASSES or floor:
            return search
        curves = search.curves(sample.resampler.bootstrap(_PILOT_RESAMPLES))
        deficit = curves[:, [first_best(curves.mean(axis=0))]] - curves
        near = np.flatnonzero(deficit.mean(axis=0) <= _HOPELESS_Z * deficit.std(axis=0))
        return cls._among(search.candidates[max(near[0] - 1, 0) : near[-1] + 2], number_kept, floor, ranking, sample)

    @classmethod
    def _among(
        cls, candidates: Ints, number_kept: int, floor: str | None, ranking: Ranking, sample: Sample
    ) -> "Search":
        objective, ranking = (
            objective_of(sample.options, ranking.classes),
            ranking.top(max(candidates[-1], number_kept)),
        )
        sweep = Sweep.over(ranking.as_one_class() if objective.merges_classes or floor else ranking, candidates)
        count = sweep.weighted(sample.resampler.bundle)

        def curves(weights: Ints) -> Floats:
            if floor is None:
                return sweep.sum_over_classes(objective.value(count(weights), sweep.label))
            chosen = OperatingPoints(sweep.ranking, np.zeros(1, np.int64), np.array([number_kept])).counts()
            return sweep.sum_over_classes(_merit_under_floor(floor, count(weights), chosen, weights))

        return cls(candidates, lambda weights: in_blocks(curves, weights, len(sweep.end)))

    def choices(self, weights: Ints) -> Any:
        """Return the index of the best candidate for each row of weights."""
        return first_best(self.curves(weights))


def _merit_under_floor(floor: str, counts: Counts, chosen: Counts, weights: Ints) -> Floats:
    """Return a value that is highest at the threshold which a resample would choose under a floor.

    To save computing intervals on each resample, the floor counts as met where the measured value is as good as it was
    at the `chosen` threshold. If it is nowhere, the nearest wins.
    """
    precision, recall = np.nan_to_num(counts.precision), np.nan_to_num(counts.recall)
    if floor == "min_precision":
        return np.where(precision >= chosen.precision, 1 + recall, precision)
    if floor == "min_recall":
        return np.where(recall >= chosen.recall, 1 + precision, recall)
    return np.where(counts.fp <= chosen.fp * weights.mean(axis=1, keepdims=True), recall, -1)


def _search_depth(ranking: Ranking, number_kept: int) -> int:
    """Return a number of predictions that no resample would exceed. Most of a large file lies beyond it."""
    return 2 * max(number_kept, len(ranking.object_label)) + 1000


def _candidates(ranking: Ranking, number_kept: int) -> Ints:
    """Return numbers of kept predictions that end at a TP: all near `number_kept`, and fewer further away."""
    tp = np.flatnonzero(ranking.is_tp[: _search_depth(ranking, number_kept)])
    if len(tp) > _CANDIDATES:
        centre, step = np.searchsorted(tp, number_kept) - 1, np.linspace(-1, 1, _CANDIDATES)
        distance_to_end = np.where(step < 0, -centre, len(tp) - 1 - centre)
        tp = tp.take(np.rint(centre + distance_to_end * step**2).astype(np.int64).clip(0))
    return np.unique(np.append(0, ranking.end_of_tie(tp)))


def cross_validated_f1(sample: Sample, search: Search) -> float:
    """Return F1 with each fold counted at the single threshold that the other folds choose.

    The counts of all folds are added up before F1 is computed, since one fold has few objects of a rare class.
    """
    resampler, classes = sample.resampler, len(sample.ranking.classes)
    folds = np.vstack([resampler.folds(repeat) for repeat in range(_CROSS_VALIDATION_ROUNDS)])
    kept, choice_of_fold = np.unique(search.candidates.take(search.choices(1 - folds)), return_inverse=True)
    ranking = sample.deployed.top(kept[-1])
    grid = OperatingPoints.of(ranking, np.arange(classes).repeat(len(kept)), np.tile(kept, classes))
    chosen_points = np.arange(len(folds))[:, None], choice_of_fold[:, None] + np.arange(classes) * len(kept)
    held_out = grid.weighted(resampler.bundle)(folds)[chosen_points]
    rounds = ClassCounts.total([held_out[fold::FOLDS] for fold in range(FOLDS)])
    return float(rounds.scores(sample.options.average)[:, 2].mean())


def _threshold_range(score: Floats, candidates: Ints, chosen: Ints) -> Interval:
    """Return the range of the middle 95% of the chosen candidates, widened by the untried thresholds beside them."""
    tail = int(TAIL * (len(chosen) - 1))
    first, last = np.sort(chosen)[[tail, -1 - tail]].tolist()

    def below(index: int) -> float:
        """Return a threshold between the lowest scores that this candidate and the next one keep."""
        if index < 1 or index == len(candidates) - 1:
            return threshold_at(score, int(candidates[max(index, 0)]))
        return decimal_between(float(score[candidates[index + 1] - 1]), float(score[candidates[index] - 1]))

    return Interval(below(last), below(first - 1))


def near_best(ranking: Ranking, objective: FBeta, number_kept: int) -> Interval:
    """Return the unbroken range of thresholds within 1% of the best, which keeps about `number_kept` predictions."""
    score = ranking.score
    top = ranking.top(ranking.number_kept(score[: _search_depth(ranking, number_kept)][-1]))
    for part in (top, ranking):  # The top nearly always holds the whole range.
        kept = part.numbers_kept
        curve = objective_curve(part, objective, kept)
        best = first_best(curve)
        worse = np.flatnonzero(curve < _NEAR_BEST * curve[best] - 1e-12)
        if len(worse) and worse[-1] > best:
            break
    after_best = np.searchsorted(worse, best)
    fewest = kept[worse[after_best - 1] + 1] if after_best else kept[0]
    most = kept[worse[after_best] - 1] if after_best < len(worse) else kept[-1]

    # Each end moves outwards across its gap between two scores, where the counts stay the same.
    low, high = threshold_at(score, most), threshold_at(score, fewest)
    if most < len(score):
        low = min(low, just_over(float(score[most]), below=float(score[most - 1])))
    return Interval(low, max(high, decimal_between(None, float(score[fewest - 1]))))


@dataclass(frozen=True, eq=False, repr=False)
class Band(Frozen):
    """The 95% confidence interval of F1 at each of some thresholds. The arrays have the same length."""

    threshold: Floats
    """Descending, and spread over the range of the scores."""
    low: Floats
    """The lower end at each threshold."""
    high: Floats
    """The upper end."""


def f1_band(sample: Sample) -> Band:
    """Return the band around the mean or micro F1 curve."""
    ranking, is_micro = sample.ranking, sample.options.average == "micro"
    kept = np.unique(ranking.number_kept(np.linspace(ranking.score[-1], ranking.score[0], _BAND_THRESHOLDS)))
    if is_micro or np.count_nonzero(ranking.objects) == 1:
        one_class = ranking.as_one_class() if is_micro else ranking
        points = OperatingPoints.of(one_class, np.full(len(kept), one_class.objects.argmax()), kept)
        low, high = sample.estimate_at("f1", points).interval().T
        # With a handful of TPs the interval widens again. But recall only falls as the threshold rises, and limits F1.
        recall = np.minimum.accumulate(sample.estimate_at("recall", points).interval()[::-1, 1])[::-1]
        return Band(ranking.score.take(kept - 1), low, np.minimum(high, 2 * recall / (1 + recall)))

    sweep = Sweep.over(ranking, kept)
    count, count_objects = sweep.weighted(sample.resampler.bundle), sample.resampler.counter(ranking, np.inf)

    def curves(weights: Ints) -> Floats:
        classes = np.count_nonzero(count_objects(weights).objects, axis=1, keepdims=True)
        return ratio(sweep.sum_over_classes(FBeta().value(count(weights))), classes)

    weights = sample.resampler.bootstrap(_BAND_RESAMPLES)
    centre, *resampled = in_blocks(curves, np.vstack([np.ones_like(weights[0]), weights]), len(ranking) // 4)
    margin = np.array(list(map(sample.size.margin, np.transpose(resampled))))
    return Band(ranking.score.take(kept - 1), (centre - margin).clip(0), (centre + margin).clip(max=1))
