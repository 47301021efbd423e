"""Draw how far the operating point can be trusted."""

import math

import numpy as np

from detect_eval.deploy.uncertainty import Interval
from detect_eval.plots.legend import Entry
from detect_eval.plots.lines import point
from detect_eval.plots.sheet import Sheet
from detect_eval.plots.style import INK, SKY
from detect_eval.result import Result

_RULER_HEIGHT = 0.035


def draw_intervals(sheet: Sheet, result: Result, measure: str, ends: tuple[float, float]) -> list[Entry]:
    """The measure's interval at the operating point; and for F1 also those of the threshold, and what to expect."""
    uncertainty, threshold = result.deployment.uncertainty, result.threshold
    if uncertainty is None or threshold is None:
        return []
    ax, stroke, entries = sheet.ax, sheet.style.stroke, []
    interval: Interval = getattr(uncertainty, measure)
    if _is_defined(interval):
        bar = ax.errorbar(
            threshold,
            interval.low,
            [[0], [interval.high - interval.low]],
            fmt="none",
            color=INK,
            elinewidth=0.7 * stroke,
            capsize=2.2 * stroke,
            capthick=0.7 * stroke,
            zorder=4,
        )
        entries.append(Entry(bar, "", f"95% interval {interval.low:.2f}–{interval.high:.2f}"))
    if measure != "f1":
        return entries

    if not math.isnan(expected := uncertainty.cross_validated_f1):
        cross = point(sheet, threshold, expected, size=4, marker="x", markeredgecolor=INK, zorder=4.5)
        entries.append(Entry(cross, "", f"cross-validated {expected:.2f}"))
    if _is_defined(uncertainty.threshold):
        span = ax.axvspan(*_within(uncertainty.threshold, ends), color=SKY, alpha=0.22, linewidth=0, zorder=1.2)
        is_given = result.options.threshold is not None or result.options.thresholds is not None
        which = "best threshold" if is_given else "threshold"
        entries.append(Entry(span, "", f"{which}, 95%: {_range(uncertainty.threshold, ends)}"))
    if _is_defined(uncertainty.near_best):
        look = {"color": "#2b6a99", "linewidth": 3 * stroke, "solid_capstyle": "butt", "zorder": 2.5}
        ruler = ax.plot(_within(uncertainty.near_best, ends), [_RULER_HEIGHT] * 2, **look)[0]
        best = "best" if result.options.beta == 1 else f"best F{result.options.beta:g}"
        entries.append(Entry(ruler, "", f"within 1% of {best}: {_range(uncertainty.near_best, ends)}"))
    return entries


def _is_defined(interval: Interval) -> bool:
    return not math.isnan(interval.low + interval.high)


def _within(interval: Interval, ends: tuple[float, float]) -> list[float]:
    return [float(np.clip(end, *ends)) for end in (interval.low, interval.high)]


def _range(interval: Interval, ends: tuple[float, float]) -> str:
    """Thresholds to a hundredth of the axis, or finer if the interval is narrower than that."""
    finest = min(ends[1] - ends[0], 100 * (interval.high - interval.low) or math.inf)
    digits = int(np.clip(2 - math.floor(math.log10(finest)), 0, 6))
    low, high = (f"{end:z.{digits}f}".replace("-", "−") for end in (interval.low, interval.high))
    return f"{low} to {high}" if interval.low < 0 else f"{low}–{high}"
