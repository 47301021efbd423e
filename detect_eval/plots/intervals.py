"""Draw how far the operating point can be trusted."""

import math
from typing import Any

import numpy as np
from matplotlib.transforms import offset_copy

from detect_eval.deploy.uncertainty import Interval
from detect_eval.plots.legend import Entry
from detect_eval.plots.lines import point
from detect_eval.plots.sheet import Sheet
from detect_eval.plots.style import INK, SKY
from detect_eval.result import Result

_RULER_HEIGHT = 0.035


def threshold_ranges(sheet: Sheet, result: Result, ends: tuple[float, float]) -> list[Entry]:
    """Where the threshold would fall on other images, and where it costs next to nothing to put it."""
    uncertainty, options, entries = result.deployment.uncertainty, result.options, []
    if uncertainty and _is_defined(chosen := uncertainty.threshold):
        span = sheet.ax.axvspan(*_within(chosen, ends), color=SKY, alpha=0.22, linewidth=0, zorder=1.2)
        which = "threshold" if options.threshold is None and options.thresholds is None else "best threshold"
        entries.append(Entry(span, "", f"{which}, 95%: {_range(chosen, ends)}"))
    if uncertainty and _is_defined(near := uncertainty.near_best):
        look: dict[str, Any] = {"color": "#2b6a99", "linewidth": 3 * sheet.style.stroke, "solid_capstyle": "butt"}
        ruler = sheet.ax.plot(_within(near, ends), [_RULER_HEIGHT] * 2, **look)[0]
        best = "best" if options.beta == 1 else f"best F{options.beta:g}"
        entries.append(Entry(ruler, "", f"within 1% of {best}: {_range(near, ends)}"))
    return entries


def error_bar(sheet: Sheet, result: Result, measure: str, x: float) -> list[Entry]:
    """The measure's interval at the operating point, drawn at `x`; and the F1 to expect on new images."""
    uncertainty, stroke, entries = result.deployment.uncertainty, sheet.style.stroke, []
    if uncertainty and _is_defined(interval := getattr(uncertainty, measure)):
        look: dict[str, Any] = {"elinewidth": 0.7 * stroke, "capthick": 0.7 * stroke, "capsize": 3 * stroke}
        reach = [[0], [interval.high - interval.low]]
        bar = sheet.ax.errorbar(x, interval.low, reach, fmt="none", color=INK, zorder=6, **look)
        name = "F1, 95%:" if measure == "f1" else "95% interval"
        entries.append(Entry(bar, "", f"{name} {interval.low:.2f}–{interval.high:.2f}"))
    if uncertainty and measure == "f1" and not math.isnan(expected := uncertainty.cross_validated_f1):
        # Beside the bar and pointing at it, as it would be lost under the operating point's dot.
        beside = offset_copy(sheet.ax.transData, sheet.ax.figure.figure, 5.5 * stroke, 0, units="points")
        mark = point(sheet, x, expected, size=5, marker="<", markerfacecolor="white", markeredgecolor=INK)
        mark.set_transform(beside)
        entries.append(Entry(mark, "", f"cross-validated {expected:.2f}"))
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
