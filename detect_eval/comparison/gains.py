"""Whether a gain is more than noise: from other images, from other seeds, and from where the files were cut."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detect_eval.arrays import Floats, Ints, defined_mean
from detect_eval.metrics.average_precision import LaneRanking, within_max_detections
from detect_eval.protocols import Number
from detect_eval.result import Result
from detect_eval.statistics.intervals import students_t
from detect_eval.statistics.resampling import Gain, Resampler, SampleSize, gain_within, in_blocks
from detect_eval.statistics.weighted_ap import resampled_ap

# A common cut that takes less than this share of a gain does not explain it.
_LEAST_EXPLAINED = 0.1


def resampled_scores(result: Result, resampler: Resampler, weights: Ints) -> Floats:
    """(resamples, 2): mean F1 at the result's own threshold, and mAP. NaN where no object was drawn."""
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
    """The first model's mean over its runs minus the second's, from each run's score and its (runs, resamples) ones."""
    value, again = float(scores[0].mean() - scores[1].mean()), resampled[0].mean(axis=0) - resampled[1].mean(axis=0)
    gain = size.gain(value, again)
    seeded = [(own, rest) for own, rest in zip(scores, resampled, strict=True) if len(own) > 1]
    if not seeded or gain.verdict in ("no difference", "not tested"):
        return gain

    variance = shared = size.variance(again)
    doubt = 0.0
    for own, rest in seeded:
        runs, spread = len(own), float(own.var(ddof=1))
        # Runs also differ by their luck on these images, which resampling has counted already.
        luck = sum(size.variance(run) for run in rest - rest.mean(axis=0)) / (runs - 1)
        # A model with one run is taken to vary by seed as much as the other.
        weight = 1 / runs + (len(seeded) == 1)
        variance += max(spread - luck, 0) * weight
        shared -= luck / runs
        doubt += (spread * weight) ** 2 / (runs - 1)
    # Welch and Satterthwaite's degrees of freedom: a few seeds say little of their own spread.
    doubt += max(shared, 0) ** 2 / size.freedom
    freedom = min(variance**2 / doubt if doubt else math.inf, size.freedom + sum(len(own) - 1 for own, _ in seeded))
    margin = float(students_t(max(min(freedom, len(again) - 1), 1))) * math.sqrt(variance)
    return gain_within(value, margin)


def common_cut(results: Sequence[Result]) -> float:
    """The highest of the files' lowest scores. Under it, nothing is known of some model."""
    return max(
        (float(result.details.ranking.score[-1]) for result in results if len(result.details.ranking)),
        default=-math.inf,
    )


def scores_at_cut(result: Result, cut: float) -> tuple[float, float]:
    """Mean F1 and mAP, had the predictions been cut at this score."""
    ranking, applied = result.details.ranking, result.details.operating_point
    if ranking.number_kept(cut) == len(ranking):
        return result.mean.f1, result.map
    kept = LaneRanking.of(ranking).only(within_max_detections(ranking) & (ranking.by_class < ranking.number_kept(cut)))
    counts = ranking.counts_at(cut if applied is None else np.maximum(applied, cut))
    return counts.mean.f1, defined_mean(kept.per_class(Number("AP")))


def unless_cut(gain: Gain, at_cut: float) -> Gain:
    """No verdict, if the gain at the common cut is noise or goes the other way."""
    shift = at_cut - gain.value
    holds = gain.low + shift > 0 if gain.verdict == "better" else gain.high + shift < 0
    if gain.verdict not in ("better", "worse") or holds or abs(shift) < _LEAST_EXPLAINED * abs(gain.value):
        return gain
    return replace(gain, verdict="score cut")
