"""The reliability diagram: how often predictions of each confidence are right."""

from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes

from detect_eval.messages import counted
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.classes import unverified_words
from detect_eval.plots.legend import Entry
from detect_eval.plots.sheet import Sheet, checked, new_sheet
from detect_eval.plots.style import BLUE, MUTED
from detect_eval.result import Result
from detect_eval.text.methods import figure_point, users_text
from detect_eval.text.words import decimal


@takes_options(LookOptions)
def reliability(result: Result, ax: Axes | None = None, **options: Unpack[LookKeywords]) -> Axes:
    """Plot how often predictions of each confidence are right, and how many there are.

    Parameters
    ----------
    result : Result
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
    """
    total = int(checked(result).deployment.calibration.count.sum())
    with new_sheet(ax, LookOptions.of(options), users_text(result)) as sheet:
        sheet.y_scale("Micro precision")
        sheet.x_scale("Confidence")
        if total:
            sheet.legend(_draw_bins(sheet, result))
        elif result.details.ranking.counted.any():
            sheet.message("Some scores lie outside 0 to 1, so they cannot be read as probabilities.")
        else:
            sheet.message("There are no predictions, or all are ignored.")
        sheet.describe(f"Precision in ten bins of confidence, over {counted(total, 'prediction')}, kept or not.")
        sheet.conditions(figure_point(result), unverified_words([result]))
        return sheet.place()


def _draw_bins(sheet: Sheet, result: Result) -> list[Entry]:
    ax, stroke, bins = sheet.ax, sheet.style.stroke, result.deployment.calibration
    filled, kept = bins.count > 0, result.deployment.kept_calibration
    score, precision = bins.mean_score[filled], bins.precision[filled]
    joined = ax.plot(score, precision, color=BLUE, linewidth=1.3 * stroke, zorder=3)[0]
    ideal = ax.plot([0, 1], [0, 1], color=MUTED, linewidth=0.7 * stroke, linestyle=(0, (4, 2.5)))[0]
    look: dict[str, Any] = {"color": "#d4d4d4", "edgecolor": "white", "linewidth": 0.6 * stroke}
    bars = ax.bar(bins.edges[:-1], bins.count / bins.count.sum(), np.diff(bins.edges), align="edge", **look)
    dots = sheet.point(score, precision, BLUE, 4.5)
    entries = [
        Entry((joined, dots), f"calibration error {decimal(kept.error)} of the kept, {bins.error:.3f} of all"),
        Entry(ideal, "perfect calibration"),
        Entry(bars[0], "share of predictions"),
    ]
    if result.threshold is not None and result.details.class_thresholds is None and 0 <= result.threshold <= 1:
        entries.append(Entry(ax.axvline(result.threshold, color=MUTED, linewidth=0.5 * stroke), "threshold"))
    return entries
