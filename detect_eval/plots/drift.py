"""The scores of new predictions beside those of the validation set."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from detect_eval.arrays import Floats
from detect_eval.messages import counted
from detect_eval.options.output import LookOptions
from detect_eval.plots.legend import Entry
from detect_eval.plots.sheet import new_sheet
from detect_eval.plots.style import BLUE, MUTED, VERMILION
from detect_eval.thresholds.drift import Drift
from detect_eval.thresholds.drift_reference import ScoreReference

_POINTS = 400
# Low scores can outnumber the kept ones a hundredfold, so the y axis ends at this multiple of the kept ones.
_HEADROOM = 2.0


def score_distributions(drift: Drift, reference: ScoreReference, scores: Floats) -> Axes:
    """Draw, for each score, how many predictions per image reach it: in validation and in the new data."""
    edges, counts, _ = reference.overall.bins
    threshold = reference.overall.threshold
    stored_x = np.append(edges, max(reference.highest, edges[-1]))
    stored_y = np.append(np.cumsum(counts[::-1])[::-1], 0) / reference.images
    ordered = np.sort(scores)
    new_x = np.linspace(ordered[0], ordered[-1], _POINTS) if len(ordered) else ordered
    new_y = (len(ordered) - np.searchsorted(ordered, new_x)) / max(drift.images, 1)
    kept = max(drift.overall.kept_per_image, drift.overall.stored_kept_per_image)
    top = min(_HEADROOM * kept or np.inf, max(stored_y[0], new_y.max(initial=0)))
    ticks = list(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, top))

    with new_sheet(None, LookOptions(), []) as sheet:
        ax, stroke = sheet.ax, sheet.style.stroke
        sheet.y_axis("Predictions per image", ticks, [f"{tick:g}" for tick in ticks], grid=True)
        ax.set_ylim(0, ticks[-1])
        sheet.x_scale("Minimum score", min(0, stored_x[0], *new_x[:1]), max(1, stored_x[-1], *new_x[-1:]))
        [stored] = ax.plot(stored_x, stored_y, color=BLUE, linewidth=1.3 * stroke, linestyle=(0, (4, 1.5)))
        [new] = ax.plot(new_x, new_y, color=VERMILION, linewidth=1.3 * stroke)
        marker = ax.axvline(threshold, color=MUTED, linewidth=0.6 * stroke)
        sheet.legend(
            [
                Entry(stored, f"validation, {counted(reference.images, 'image')}"),
                Entry(new, f"new, {counted(drift.images, 'image')}"),
                Entry(marker, f"threshold {threshold:g}"),
            ]
        )
        sheet.describe("Predictions per image with at least each score, over all classes.")
        sheet.conditions("All classes. The scores have moved." if drift.drifted else "All classes. No drift was found.")
        return sheet.place()
