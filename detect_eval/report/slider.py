"""The thresholds that the slider offers, and the numbers at each."""

import math
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.metrics.counts import ClassCounts
from detect_eval.options.threshold import SCORES
from detect_eval.plain import records
from detect_eval.report.columns import packed
from detect_eval.result import Result
from detect_eval.text.words import decimal

_MOST_INTERVALS = 100
_CURVE_POINTS = 400


def round_thresholds(low: float, high: float) -> Floats:
    """The lowest score, and then round numbers, evenly spaced, until past the highest.

    >>> round_thresholds(0.2567, 0.99)[[0, 1, 2, -1]].tolist()
    [0.2567, 0.26, 0.27, 1.0]
    """
    least_gap = (max(high - low, 1e-9 * abs(high), 1e-12) if high > low else max(abs(high), 1)) / _MOST_INTERVALS
    digits = -math.floor(math.log10(least_gap))
    gap = next(gap for factor in (1, 2, 5, 10) if (gap := factor * 10.0**-digits) >= least_gap * (1 - 1e-9))
    numbers = (round(n * gap, digits) for n in range(math.floor(low / gap), math.floor(high / gap + 1e-9) + 2))
    return np.array([low, *(number for number in numbers if number > low)])


@dataclass(frozen=True, eq=False)
class Slider:
    result: Result
    values: Floats
    """Per position, rising. Where the run has a threshold per class, its value only places it among the others."""
    own: int
    """The position of the run's own operating point."""
    lowest_score: float | None
    """Rounded down."""

    @classmethod
    def of(cls, result: Result) -> "Slider":
        score = result.details.ranking.score
        lowest = float(Context(4, ROUND_FLOOR).create_decimal(str(score[-1]))) if len(score) else None
        values = np.zeros(0) if lowest is None else round_thresholds(lowest, float(score[0]))
        threshold = -math.inf if result.threshold is None else result.threshold
        values = values[(values != threshold) | (result.details.class_thresholds is not None)]
        own = int(np.searchsorted(values, threshold))
        return cls(result, np.insert(values, own, threshold), own, lowest)

    @property
    def thresholds(self) -> Floats:
        """As (positions, 1), or as (positions, classes) if the run has a threshold per class."""
        per_class = self.result.details.class_thresholds
        if per_class is None:
            return self.values[:, None]
        return np.where(np.arange(len(self.values))[:, None] == self.own, per_class, self.values[:, None])

    def data(self) -> dict[str, Any]:
        result, per_class = self.result, self.result.details.class_thresholds
        counts = result.details.ranking.counts_at(self.thresholds)
        labels = [str(value) if math.isfinite(value) else "none" for value in self.values.tolist()]
        if per_class is not None:
            labels[self.own] = "per class"
        return {
            "ownPosition": self.own,
            "thresholds": [
                {"label": label, "value": value, **totals}
                for label, value, totals in zip(labels, self.values.tolist(), _totals(counts), strict=True)
            ],
            "classThresholds": None if per_class is None else list(map(str, per_class.tolist())),
            "perClass": {
                **{name: packed(getattr(counts, name).T, lag=1) for name in ("tp", "fp", "fn")},
                **{name: packed(_thousandths(getattr(counts, name)).T, lag=1) for name in SCORES},
            },
            "ap": list(map(decimal, result.ap.per_class.tolist())),
            "meanAp": decimal(result.map),
            "curve": self._curve(),
        }

    def _curve(self) -> dict[str, Any]:
        """The mean curves, at the slider's thresholds and between them. They start at the lowest score."""
        ranking = self.result.details.ranking
        if self.lowest_score is None:
            return {"threshold": [0, 1], **{name: [] for name in SCORES}}
        known = self.values[self.values >= self.lowest_score]
        thresholds = np.union1d(known, np.linspace(known[0], known[-1], _CURVE_POINTS))
        scores = ranking.counts_at(thresholds[:, None]).scores("mean").round(4)
        return {"threshold": thresholds.tolist(), **dict(zip(SCORES, scores.T.tolist(), strict=True))}


def _totals(counts: ClassCounts) -> list[dict[str, Any]]:
    """For each position, over all classes."""
    mean, pooled = (
        [dict(zip(SCORES, map(decimal, row), strict=True)) for row in counts.scores(average).tolist()]
        for average in ("mean", "micro")
    )
    return records(mean=mean, pooled=pooled, tp=counts.pooled.tp, fp=counts.pooled.fp, fn=counts.pooled.fn)


def _thousandths(ratios: Floats) -> Ints:
    """Rounded as the printed table is, which JavaScript would do otherwise at ties; -1 where undefined.

    >>> _thousandths(np.array([0.0625, 0.0025, 0.9876, np.nan])).tolist()
    [62, 3, 988, -1]
    """
    scaled = 1000 * np.nan_to_num(ratios, nan=-0.001)
    rounded, is_tie = np.rint(scaled).astype(np.int64), np.abs(scaled % 1 - 0.5) < 1e-6
    rounded[is_tie] = [int(decimal(value).replace(".", "")) for value in ratios[is_tie].tolist()]
    return rounded
