"""The thresholds that the report's slider offers, and the scores at each of them."""

import math
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.metrics.counts import ClassCounts
from detect_eval.metrics.curves import mean_precision_end
from detect_eval.options.threshold import SCORES
from detect_eval.plain import records
from detect_eval.report.columns import packed
from detect_eval.result import Result
from detect_eval.text.words import decimal

_MAX_STEPS = 100
_CURVE_POINTS = 400


def round_thresholds(low: float, high: float) -> Floats:
    """Return `low`, followed by evenly spaced round numbers up to the first one above `high`.

    >>> round_thresholds(0.2567, 0.99)[[0, 1, 2, -1]].tolist()
    [0.2567, 0.26, 0.27, 1.0]
    """
    # The lower limits keep the steps distinct in floating point. A single score gets an arbitrary range.
    extent = max(high - low, 1e-9 * abs(high), 1e-12) if high > low else max(abs(high), 1)
    min_step = extent / _MAX_STEPS
    digits = -math.floor(math.log10(min_step))
    step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10.0**-digits) >= min_step * (1 - 1e-9))
    numbers = (round(n * step, digits) for n in range(math.floor(low / step), math.floor(high / step + 1e-9) + 2))
    return np.array([low, *(number for number in numbers if number > low)])


@dataclass(frozen=True, eq=False)
class Slider:
    result: Result
    values: Floats
    """The threshold at each position, ascending. Per-class thresholds are one position, at the best single one."""
    run_position: int
    """The position of the run's own operating point."""
    lowest_score: float | None
    """The lowest score of any prediction, rounded down to four significant digits."""

    @classmethod
    def of(cls, result: Result) -> "Slider":
        lowest, values = result.details.lowest_score, np.zeros(0)
        if lowest is not None:
            lowest = float(Context(4, ROUND_FLOOR).create_decimal(str(lowest)))
            values = round_thresholds(lowest, float(result.details.ranking.score[0]))
        threshold = -math.inf if result.threshold is None else result.threshold
        if result.details.class_thresholds is None:
            values = values[values != threshold]
        run_position = int(np.searchsorted(values, threshold))
        return cls(result, np.insert(values, run_position, threshold), run_position, lowest)

    @property
    def thresholds(self) -> Floats:
        """Shape (positions, 1), or (positions, classes) if the run has per-class thresholds."""
        per_class = self.result.details.class_thresholds
        if per_class is None:
            return self.values[:, None]
        return np.where(np.arange(len(self.values))[:, None] == self.run_position, per_class, self.values[:, None])

    def data(self) -> dict[str, Any]:
        """Return what slider.js, classes.js and curve.js read."""
        result, per_class = self.result, self.result.details.class_thresholds
        counts = result.details.ranking.counts_at(self.thresholds)
        labels = [str(value) if math.isfinite(value) else "none" for value in self.values.tolist()]
        if per_class is not None:
            labels[self.run_position] = "per class"
        return {
            "ownPosition": self.run_position,
            "average": result.options.average,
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
        """Return the mean curves and the micro precision, from the lowest score up. NaN is not drawn."""
        ranking = self.result.details.ranking
        if self.lowest_score is None:
            return {"threshold": [0, 1], **{name: [] for name in (*SCORES, "micro")}}
        known = self.values[self.values >= self.lowest_score]
        thresholds = np.union1d(known, np.linspace(known[0], known[-1], _CURVE_POINTS))
        counts = ranking.counts_at(thresholds[:, None])
        curves = dict(zip(SCORES, counts.scores("mean").T, strict=True))
        end = mean_precision_end(ranking, self.result.details.operating_point)
        curves["precision"] = np.where(thresholds <= end, curves["precision"], np.nan)
        curves["micro"] = counts.pooled.precision
        return {"threshold": thresholds.tolist(), **{name: line.round(4).tolist() for name, line in curves.items()}}


def _totals(counts: ClassCounts) -> list[dict[str, Any]]:
    """Return the mean and micro scores and the total counts at each position."""
    mean, micro = (
        [dict(zip(SCORES, map(decimal, row), strict=True)) for row in counts.scores(average).tolist()]
        for average in ("mean", "micro")
    )
    return records(mean=mean, micro=micro, tp=counts.pooled.tp, fp=counts.pooled.fp, fn=counts.pooled.fn)


def _thousandths(ratios: Floats) -> Ints:
    """Round to thousandths as the printed tables do, since JavaScript breaks ties differently. NaN becomes -1.

    >>> _thousandths(np.array([0.0625, 0.0025, 0.9876, np.nan])).tolist()
    [62, 3, 988, -1]
    """
    scaled = 1000 * np.nan_to_num(ratios, nan=-0.001)
    rounded, is_tie = np.rint(scaled).astype(np.int64), np.abs(scaled % 1 - 0.5) < 1e-6
    rounded[is_tie] = [int(decimal(value).replace(".", "")) for value in ratios[is_tie].tolist()]
    return rounded
