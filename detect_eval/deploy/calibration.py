"""Whether a score of 0.8 is right 80% of the time."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, Ints, ratio
from detect_eval.metrics.ranking import Ranking

BINS = 10


@dataclass(frozen=True, eq=False)
class Calibration:
    """Predictions in bins of score, rising. Those on ignored objects are left out.

    If any score lies outside 0 to 1, scores are no probabilities: every bin is empty and the error is NaN.
    """

    edges: Floats
    """(bins + 1). A bin holds its lower edge, and the last holds 1 too."""
    count: Ints
    mean_score: Floats
    """NaN for an empty bin."""
    precision: Floats
    """The share of the bin that are true positives."""
    error: float
    """The expected calibration error: the mean gap between score and precision, with bins weighted by count."""


def calibration(ranking: Ranking) -> Calibration:
    edges = np.arange(BINS + 1) / BINS
    count, hits, total = np.zeros(BINS, np.int64), np.zeros(BINS, np.int64), np.zeros(BINS)
    if len(ranking) and ranking.score[-1] >= 0 and ranking.score[0] <= 1:
        hit, counted = ranking.hit, ranking.counted
        cuts = [*map(ranking.cut_at, edges[:-1]), 0]
        for number, places in enumerate(map(slice, cuts[1:], cuts)):
            count[number], hits[number] = np.count_nonzero(counted[places]), np.count_nonzero(hit[places])
            total[number] = ranking.score[places].sum(where=counted[places])
    error = float(ratio(np.abs(total - hits).sum(), count.sum()))
    return Calibration(edges, count, ratio(total, count), ratio(hits, count), error)
