"""How far the threshold and its scores would move on other images: by resampling, and by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, Ints, ratio
from detect_eval.frozen import Frozen
from detect_eval.metrics.counts import ClassCounts, Counts, OperatingPoints, Ranking, Sweep
from detect_eval.options.threshold import ThresholdOptions
from detect_eval.statistics.intervals import TAIL, GroupCounts, Interval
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

_CANDIDATES = 96
_MANY_CLASSES, _TRIAL_RESAMPLES = 20, 12
# In standard deviations of its distance from the best.
_NEVER_WINS = 4
_REPEATS = 4
_NEAR_BEST = 0.99
# With fewer errors than this, or fewer hits, resamples look too much like the sample.
_FEW_BOXES = 5
_BAND_THRESHOLDS, _BAND_RESAMPLES = 80, 40


@dataclass(frozen=True, kw_only=True)
class Uncertainty:
    """95% intervals from resampling groups of images, and what to expect on new ones."""

    average: str
    """Whether F1, precision and recall are "mean" or "micro"."""
    threshold: Interval
    """Where the objective puts one threshold for all classes. If the user gave the threshold: where the best F1 is."""
    f1: Interval
    """At the operating point: at per-class thresholds if the run uses those."""
    precision: Interval
    """Likewise."""
    recall: Interval
    """Likewise."""
    near_best: Interval
    """The unbroken range of thresholds whose F1 (F-beta, with `beta`) is within 1% of the best. It is undefined under
    a floor, which a threshold in that range could break."""
    cross_validated_f1: float
    """F1 on images that took no part in choosing the operating point, reweighted for any `empty_share`."""
    resamples: int
    """How many were drawn."""


@dataclass(frozen=True, eq=False)
class Resampled:
    """The operating point under resampling. It needs predictions, objects, enough groups and a threshold."""

    choice: Choice
    best: int
    """The cut that all images choose; if the threshold was given, that of the best F1."""

    def uncertainty(self, near: Interval) -> Uncertainty:
        options, score = self.choice.sample.options, self.choice.sample.ranking.score
        threshold = _threshold_range(score, self._search.cuts, self._search.choices(self._weights))
        chosen = self.choice.threshold if self.choice.tuned else threshold_at(score, self.best)
        assert chosen is not None
        precision, recall, f1 = (Interval(*ends) for ends in self.intervals(options.average, deployed=False).tolist())
        return Uncertainty(
            average=options.average,
            threshold=Interval(min(threshold.low, chosen), max(threshold.high, chosen)),
            f1=f1,
            precision=precision,
            recall=recall,
            near_best=near,
            cross_validated_f1=self._expected_f1,
            resamples=options.resamples,
        )

    def intervals(self, average: str, *, deployed: bool = True) -> Floats:
        """(3, 2): the ends for precision, recall and F1, as measured or reweighted for deployment."""
        sample, applied = self.choice.sample, self.choice.effective_threshold
        ranking = (sample.deployed if deployed else sample.ranking).top(self._kept)
        count, weights = sample.resampler.counter(ranking, applied), self._weights
        resampled = in_blocks(lambda block: count(block).scores(average), weights, 4 * len(ranking.objects))
        counts = ranking.counts_at(applied)
        estimate, pooled = counts.scores(average), counts.pooled
        ends = np.array([_ends(*pair, sample.size.widening) for pair in zip(estimate, resampled.T, strict=True)])
        # Tuning flatters the images that it saw, by about as much as cross-validation takes off F1.
        flattered = (estimate < 1) & [not sample.options.floors, not sample.options.floors, True]
        ends[flattered, 0] -= max(self._apparent_f1 - self._expected_f1, 0)

        errors = np.array([pooled.fp, pooled.fn, pooled.fp + pooled.fn])
        if (few := (np.minimum(errors, pooled.tp) < _FEW_BOXES) | (ranking.fp_weight is not None)).any():
            binomial = GroupCounts.of_classes(ranking, applied, sample.groups._of_image).pooled().intervals()
            moved = np.vstack(list(vars(binomial).values())) + (estimate - counts.scores("micro"))[:, None]
            ends[few] = np.column_stack([np.fmin(ends, moved)[:, 0], np.fmax(ends, moved)[:, 1]])[few]
        return ends.clip(0, 1)

    def __getstate__(self) -> dict[str, Any]:
        # The search holds closures, which do not pickle. It is made again if it is needed.
        return {name: value for name, value in vars(self).items() if name != "_search"}

    @property
    def _kept(self) -> int:
        return int(self.choice.sample.ranking.number_kept(np.min(self.choice.effective_threshold)))

    @cached_property
    def _weights(self) -> Ints:
        return self.choice.sample.resampler.bootstrap(self.choice.sample.options.resamples)

    @cached_property
    def _search(self) -> "Search":
        return Search.of(self.choice.sample, self.best)

    @cached_property
    def _apparent_f1(self) -> float:
        sample, applied = self.choice.sample, self.choice.effective_threshold
        return FBeta(1, sample.options.average).of(sample.deployed.top(self._kept).counts_at(applied))

    @cached_property
    def _expected_f1(self) -> float:
        choice, verdict = self.choice, self.choice.verdict
        if verdict is not None:
            return verdict.single_f1 if verdict.deploy == "single" else verdict.per_class_f1
        return cross_validated_f1(choice.sample, self._search) if choice.tuned else self._apparent_f1


def _ends(estimate: float, resampled: Floats, widening: float) -> tuple[float, float]:
    defined = resampled[~np.isnan(resampled)]
    if np.isnan(estimate) or len(defined) == 0:
        return np.nan, np.nan
    # These plotting positions keep the tails at 2.5% each, however few the resamples.
    low, high = (np.quantile(defined, (TAIL, 1 - TAIL), method="weibull") - defined.mean()) * widening
    # Resampling drops objects of rare classes, which moves a mean over classes. Counting on a sample moves it likewise.
    bias = defined.mean() - estimate
    return estimate + min(low, 0) - max(bias, 0), estimate + max(high, 0) - min(bias, 0)


@dataclass(frozen=True, eq=False)
class Search:
    """The choice of one threshold, made again under other weights."""

    cuts: Ints
    """The candidates, rising."""
    curves: Callable[[Ints], Floats]
    """For each row of weights, the objective at each candidate."""

    @classmethod
    def of(cls, sample: Sample, cut: int) -> "Search":
        """Around `cut`, the choice that all images make."""
        ranking = tuned_on(sample)
        search = cls._among(_candidates(ranking, cut), cut, ranking, sample)
        if len(ranking.classes) < _MANY_CLASSES or sample.options.floors:
            return search
        # A few resamples show which candidates can never win. Without those, the others cost a fraction.
        curves = search.curves(sample.resampler.bootstrap(_TRIAL_RESAMPLES))
        deficit = curves[:, [first_best(curves.mean(axis=0))]] - curves
        near = np.flatnonzero(deficit.mean(axis=0) <= _NEVER_WINS * deficit.std(axis=0))
        return cls._among(search.cuts[max(near[0] - 1, 0) : near[-1] + 2], cut, ranking, sample)

    @classmethod
    def _among(cls, cuts: Ints, cut: int, ranking: Ranking, sample: Sample) -> "Search":
        options, objective = sample.options, objective_of(sample.options, ranking.classes)
        holds, ranking = bool(options.floors) and not options.floors_differ, ranking.top(max(cuts[-1], cut))
        sweep = Sweep.over(ranking.pooled() if objective.pooled or holds else ranking, cuts)
        count = sweep.weighted(sample.resampler.bundle)
        chosen = OperatingPoints(sweep.ranking, np.zeros(1, np.int64), np.array([cut])).counts() if holds else None

        def curves(weights: Ints) -> Floats:
            counts = count(weights)
            if chosen is None:
                return sweep.sum_over_classes(objective.value(counts, sweep.label))
            return sweep.sum_over_classes(_holding(counts, chosen, weights, options))

        return cls(cuts, lambda weights: in_blocks(curves, weights, len(sweep.end)))

    def choices(self, weights: Ints) -> Any:
        """For each row of weights, the place of the best candidate."""
        return first_best(self.curves(weights))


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


def _furthest(ranking: Ranking, cut: int) -> int:
    """No resample keeps more predictions than this, and most of a large file lies beyond."""
    return 2 * max(cut, len(ranking.object_label)) + 1000


def _candidates(ranking: Ranking, cut: int) -> Ints:
    """Cuts just after a true positive: every one near `cut`, and ever fewer away from it."""
    is_tp = np.flatnonzero(ranking.is_tp[: _furthest(ranking, cut)])
    if len(is_tp) > _CANDIDATES:
        centre, side = np.searchsorted(is_tp, cut) - 1, np.linspace(-1, 1, _CANDIDATES)
        reach = np.where(side < 0, -centre, len(is_tp) - 1 - centre)
        is_tp = is_tp.take(np.rint(centre + reach * side**2).astype(np.int64).clip(0))
    return np.unique(np.append(0, ranking.end_of_tie(is_tp)))


def cross_validated_f1(sample: Sample, search: Search) -> float:
    """For one threshold. The held-out counts of all folds are added up first, since a fold has few of a rare class."""
    resampler, classes = sample.resampler, len(sample.ranking.classes)
    folds = np.vstack([resampler.folds(repeat) for repeat in range(_REPEATS)])
    cuts, chosen = np.unique(search.cuts.take(search.choices(1 - folds)), return_inverse=True)
    grid = OperatingPoints.of(
        sample.deployed.top(cuts[-1]), np.arange(classes).repeat(len(cuts)), np.tile(cuts, classes)
    )
    own_cut = np.arange(len(folds))[:, None], chosen[:, None] + np.arange(classes) * len(cuts)
    held_out = grid.weighted(resampler.bundle)(folds)[own_cut]
    rounds = ClassCounts.total([held_out[fold::FOLDS] for fold in range(FOLDS)])
    return float(rounds.scores(sample.options.average)[:, 2].mean())


def _threshold_range(score: Floats, cuts: Ints, chosen: Ints) -> Interval:
    """Each end is moved out towards the next candidate, since the cuts between the two were not tried."""
    tail = int(TAIL * (len(chosen) - 1))
    first, last = np.sort(chosen)[[tail, -1 - tail]].tolist()

    def between(index: int) -> float:
        """A number under the lowest score of this candidate, and over that of the next."""
        if index < 1 or index == len(cuts) - 1:
            return threshold_at(score, int(cuts[max(index, 0)]))
        return decimal_between(float(score[cuts[index + 1] - 1]), float(score[cuts[index] - 1]))

    return Interval(between(last), between(first - 1))


def near_best(ranking: Ranking, objective: FBeta, cut: int) -> Interval:
    """The unbroken range of thresholds within 1% of the best, from the exact curve. `cut` is about the best."""
    score, top = ranking.score, ranking.top(ranking.number_kept(ranking.score[: _furthest(ranking, cut)][-1]))
    for part in (top, ranking):
        cuts = part.cuts
        curve = objective_curve(part, objective, cuts)
        best = first_best(curve)
        worse = np.flatnonzero(curve < _NEAR_BEST * curve[best] - 1e-12)
        if len(worse) and worse[-1] > best:
            break
    side = np.searchsorted(worse, best)
    first = cuts[worse[side - 1] + 1] if side else cuts[0]
    last = cuts[worse[side] - 1] if side < len(worse) else cuts[-1]

    # Both ends go to the far side of their gap between scores, where the counts are still the same.
    low, high = threshold_at(score, last), threshold_at(score, first)
    if last < len(score):
        low = min(low, just_over(float(score[last]), below=float(score[last - 1])))
    return Interval(low, max(high, decimal_between(None, float(score[first - 1]))))


@dataclass(frozen=True, eq=False, repr=False)
class Band(Frozen):
    """A 95% interval of F1 at each of some falling thresholds."""

    threshold: Floats
    """Spread over the range of the scores."""
    low: Floats
    """The lower end at each."""
    high: Floats
    """The upper end."""


def f1_band(sample: Sample) -> Band:
    ranking, f1 = sample.ranking, FBeta(1, sample.options.average)
    cuts = np.unique(ranking.number_kept(np.linspace(ranking.score[-1], ranking.score[0], _BAND_THRESHOLDS)))
    sweep = Sweep.over(ranking.pooled() if f1.pooled else ranking, cuts)
    count, classes = sweep.weighted(sample.resampler.bundle), sample.resampler.counter(sweep.ranking, np.inf)

    def curves(weights: Ints) -> Floats:
        present = np.count_nonzero(classes(weights).objects, axis=1, keepdims=True)
        return ratio(sweep.sum_over_classes(f1.value(count(weights))), present)

    weights = sample.resampler.bootstrap(_BAND_RESAMPLES)
    centre, *resampled = in_blocks(curves, np.vstack([np.ones_like(weights[0]), weights]), len(ranking) // 4)
    margin = np.array(list(map(sample.size.margin, np.transpose(resampled))))
    return Band(ranking.score.take(cuts - 1), (centre - margin).clip(0), (centre + margin).clip(max=1))
