"""Draw exact curves, thinned, and mark a point on them. The numbers are never thinned."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from detect_eval.arrays import Floats, Ints, starts_run
from detect_eval.metrics.curves import Curve
from detect_eval.plots.sheet import Sheet
from detect_eval.plots.style import INK
from detect_eval.result import Result

MEASURES = {"f1": "F1", "precision": "Precision", "recall": "Recall"}


def score_range(results: Iterable[Result]) -> tuple[float, float]:
    """The ends of the threshold axis: 0 to 1, or further if scores or thresholds lie outside that."""
    values = [0.0, 1.0]
    for result in results:
        applied = result._choice.applied
        values += [
            *result._ranking.score[:1],
            *result._ranking.score[-1:],
            *np.ravel([] if applied is None else applied),
        ]
    low, high = float(min(values)), float(max(values))
    step = 10.0 ** math.floor(math.log10((high - low) / 2))
    return math.floor(low / step) * step, math.ceil(high / step) * step


def with_none_kept(curve: Curve, measure: str) -> float:
    """The value above the highest score."""
    return math.nan if measure == "precision" or np.isnan(curve.recall[:1]).any() else 0.0


def value_at(curve: Curve, measure: str, threshold: float) -> float:
    """The curve's "f1", "precision" or "recall" at any threshold."""
    kept = len(curve) - int(np.searchsorted(curve.threshold[::-1], threshold))
    return float(getattr(curve, measure)[kept - 1]) if kept else with_none_kept(curve, measure)


def step_line(sheet: Sheet, curve: Curve, measure: str, ends: tuple[float, float], **look: Any) -> Line2D:
    """A measure against the threshold, from end to end of the axis. Each value holds down to the next score."""
    values = getattr(curve, measure)
    points = thinned(curve.threshold, values)
    x, y = np.append(ends[1], curve.threshold[points]), np.append(with_none_kept(curve, measure), values[points])
    return _line(sheet, np.append(x, ends[0]), np.append(y, y[-1]), drawstyle="steps-post", **look)


def recall_line(sheet: Sheet, curve: Curve, **look: Any) -> Line2D:
    """Precision against recall, as the threshold falls."""
    points = thinned(curve.recall, curve.precision)
    # The first precision holds from a recall of 0, so even a curve of one point can be seen.
    x, y = curve.recall[points], curve.precision[points]
    return _line(sheet, np.append(0 * x[:1], x), np.append(y[:1], y), **look)


def point(sheet: Sheet, x: Any, y: Any, colour: str = INK, size: float = 5, **look: Any) -> Line2D:
    """A dot, or several, above the lines. `size` is in line widths."""
    stroke = sheet.style.stroke
    dot: dict[str, Any] = {
        "marker": "o",
        "markeredgecolor": "white",
        "markeredgewidth": 0.6 * stroke,
        "zorder": 5,
        "clip_on": False,
    }
    return sheet.ax.plot(x, y, linestyle="", color=colour, markersize=size * stroke, **dot | look)[0]


def _line(sheet: Sheet, x: Floats, y: Floats, **look: Any) -> Line2D:
    plain: dict[str, Any] = {"linewidth": sheet.style.stroke, "solid_capstyle": "butt"}
    return sheet.ax.plot(x, y, **plain | look)[0]


# Finer than a printed line is wide, at any of the named widths.
_STRIPS = 600


def thinned(x: Floats, y: Floats) -> Ints:
    """The points to draw of a curve whose `x` never turns back. Undefined points are left out.

    Each narrow strip of x keeps its first, last, lowest and highest point, so every peak survives, the optimum too.
    """
    defined = np.flatnonzero(~np.isnan(x + y))
    if len(defined) <= _STRIPS:
        return defined
    x, y = x.take(defined), y.take(defined)
    span = x[-1] - x[0]
    start = np.flatnonzero(starts_run(((x - x[0]) / (span or 1) * _STRIPS).astype(np.int32)))
    length = np.diff(start, append=len(x))
    kept = [start, start + length - 1]
    for extreme in (np.minimum, np.maximum):
        at_extreme = np.flatnonzero(y == np.repeat(extreme.reduceat(y, start), length))
        kept.append(at_extreme[np.searchsorted(at_extreme, start)])
    return defined.take(np.unique(np.concatenate(kept)))
