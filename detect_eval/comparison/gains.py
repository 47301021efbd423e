"""Whether a gain is more than noise: given other images, other seeds and the files' minimum scores."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detect_eval.arrays import Floats, Ints, defined_mean
from detect_eval.metrics.average_precision import LaneRanking, within_max_detections
from detect_eval.protocols import Number
from detect_eval.result import Result
from detect_eval.statistics.binomial import students_t
from detect_eval.statistics.resampling import Gain, Resampler, SampleSize, gain_within, in_blocks
from detect_eval.statistics.weighted_ap import resampled_ap

# If a common minimum score changes a gain by less than this share of it, it does not explain the gain.
_MIN_EXPLAINED_SHARE = 0.1


def resampled_scores(result: Result, resampler: Resampler, weights: Ints) -> Floats:
    """Return mean F1 at the result's threshold, and mAP, with shape (resamples, 2). NaN without objects."""
    if len(weights) == 0:
        return np.zeros((0, 2))
    ranking = result.details.ranking
    count = resampler.counter(ranking, result.details.choice.effective_threshold)

    def f1(rows: Ints) -> Floats:
        counts = count(rows)
        return counts.class_mean(counts.f1)

    means = list(map(defined_mean, resampled_ap(ranking, resampler, weights)))
    return np.column_stack([in_blocks(f1, weights, len(ranking) // 20), means])


def gain_of(scores: tuple[Floats, Floats], resampled: tuple[Floats, Floats], size: SampleSize) -> Gain:
    """Return the first model's mean over its runs minus the second's, with a Student's t interval.

    For each model, `scores` has shape (runs,) and `resampled` has shape (runs, resamples). With several runs the
    variance between seeds is added, and the degrees of freedom follow the Welch-Satterthwaite equation.
    """
    value = float(scores[0].mean() - scores[1].mean())
    resampled_gain = resampled[0].mean(axis=0) - resampled[1].mean(axis=0)
    gain = size.gain(value, resampled_gain)
    seeded = [model for model in zip(scores, resampled, strict=True) if len(model[0]) > 1]
    if not seeded or gain.verdict in ("no difference", "not tested"):
        return gain

    variance = image_variance = size.variance(resampled_gain)
    denominator = 0.0  # Of the Welch-Satterthwaite equation: each squared variance over its degrees of freedom.
    for by_run, resampled_by_run in seeded:
        runs, run_variance = len(by_run), float(by_run.var(ddof=1))
        # Part of the variance between runs is specific to these images. The bootstrap has counted that already.
        interaction = sum(map(size.variance, resampled_by_run - resampled_by_run.mean(axis=0))) / (runs - 1)
        # A model with one run is assumed to vary by seed as much as the other.
        weight = 1 / runs + (1 if len(seeded) == 1 else 0)
        variance += max(run_variance - interaction, 0) * weight
        image_variance -= interaction / runs
        denominator += (run_variance * weight) ** 2 / (runs - 1)
    denominator += max(image_variance, 0) ** 2 / size.freedom
    freedom = min(
        variance**2 / denominator if denominator else math.inf,
        size.freedom + sum(len(by_run) - 1 for by_run, _ in seeded),
        len(resampled_gain) - 1,
    )
    return gain_within(value, float(students_t(max(freedom, 1))) * math.sqrt(variance))


def common_minimum_score(results: Sequence[Result]) -> float:
    """Return the highest of the results' lowest scores. Below it, nothing is known of at least one model."""
    lowest_scores = (result.details.lowest_score for result in results)
    return max((score for score in lowest_scores if score is not None), default=-math.inf)


def scores_above(result: Result, minimum_score: float) -> tuple[float, float]:
    """Return mean F1 and mAP as if the predictions had been saved with this minimum score."""
    ranking, threshold = result.details.ranking, result.details.operating_point
    number_kept = ranking.number_kept(minimum_score)
    if number_kept == len(ranking):
        return result.mean.f1, result.map
    kept = LaneRanking.of(ranking).only(within_max_detections(ranking) & (ranking.by_class < number_kept))
    counts = ranking.counts_at(minimum_score if threshold is None else np.maximum(threshold, minimum_score))
    return counts.mean.f1, defined_mean(kept.per_class(Number("AP")))


def withhold_if_confounded(gain: Gain, gain_at_minimum: float) -> Gain:
    """Replace "better" or "worse" with "score cut" if the gain does not hold at the common minimum score."""
    shift = gain_at_minimum - gain.value
    holds = gain.low + shift > 0 if gain.verdict == "better" else gain.high + shift < 0
    if gain.verdict not in ("better", "worse") or holds or abs(shift) < _MIN_EXPLAINED_SHARE * abs(gain.value):
        return gain
    return replace(gain, verdict="score cut")
