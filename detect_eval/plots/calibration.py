"""The reliability figure."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from detect_eval.options.declare import takes_options
from detect_eval.options.figures import LookOptions
from detect_eval.plots.captions import operating_point, users_text
from detect_eval.plots.legend import Entry
from detect_eval.plots.lines import point
from detect_eval.plots.sheet import Sheet, new_sheet
from detect_eval.plots.source import checked
from detect_eval.plots.style import BLUE, MUTED
from detect_eval.result import Result
from detect_eval.wording import counted


@takes_options(LookOptions)
def reliability(result: Result, ax: Axes | None = None, **options: Any) -> Axes:
    """How often predictions of each confidence are right, and how many there are."""
    total = int(checked(result).deployment.calibration.count.sum())
    with new_sheet(ax, LookOptions.of(options), users_text(result)) as sheet:
        sheet.y_scale("Precision")
        sheet.x_scale("Confidence")
        if total:
            sheet.legend(_draw_bins(sheet, result))
        elif result.ranking.counted.any():
            sheet.message("Some scores lie outside 0 to 1, so they cannot be read as probabilities.")
        else:
            sheet.message("There are no predictions that count.")
        everything = f"The bins hold {counted(total, 'prediction')}, kept or not." * bool(total)
        sheet.caption(operating_point(result), everything)
        return sheet.place()


def _draw_bins(sheet: Sheet, result: Result) -> list[Entry]:
    ax, stroke, bins = sheet.ax, sheet.style.stroke, result.deployment.calibration
    filled = bins.count > 0
    score, precision = bins.mean_score[filled], bins.precision[filled]
    line = ax.plot(score, precision, color=BLUE, linewidth=1.3 * stroke, zorder=3)[0]
    ideal = ax.plot([0, 1], [0, 1], color=MUTED, linewidth=0.7 * stroke, linestyle=(0, (4, 2.5)))[0]
    look: dict[str, Any] = {"color": "#d4d4d4", "edgecolor": "white", "linewidth": 0.6 * stroke}
    bars = ax.bar(bins.edges[:-1], bins.count / bins.count.sum(), np.diff(bins.edges), align="edge", **look)
    entries = [
        Entry((line, point(sheet, score, precision, BLUE, 4.5)), "", f"calibration error {bins.error:.3f}"),
        Entry(ideal, "", "perfect calibration"),
        Entry(bars[0], "", "share of predictions"),
    ]
    if result.threshold is not None and result.choice.per_class is None and 0 <= result.threshold <= 1:
        entries.append(Entry(ax.axvline(result.threshold, color=MUTED, linewidth=0.5 * stroke), "", "threshold"))
    return entries
