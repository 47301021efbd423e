"""The figure of each class's results."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import defined_mean
from detect_eval.options.declare import takes_options
from detect_eval.options.figures import LookOptions
from detect_eval.plots.captions import operating_point, users_text
from detect_eval.plots.labels import line_count
from detect_eval.plots.legend import Entry
from detect_eval.plots.lines import point
from detect_eval.plots.rows import class_labels, label_room, name_rows, row_capacity, rows_height
from detect_eval.plots.selection import class_rows, without_objects
from detect_eval.plots.sheet import new_sheet
from detect_eval.plots.source import checked
from detect_eval.plots.style import BLUE, VERMILION
from detect_eval.report.text import decimal
from detect_eval.result import Result

_CLASS_BAR, _MEAN_BAR = "#b5d5ec", "#cfcfcf"


@takes_options(LookOptions)
def per_class(result: Result, ax: Axes | None = None, **options: Any) -> Axes:
    """Each class's F1, precision, recall, AP and number of objects, the best first.

    If not all fit, the best and the worst are shown, with the mean of the others between them.
    """
    counts = checked(result).per_class
    with new_sheet(ax, LookOptions.of(options), users_text(result)) as sheet:
        groups, sentence = class_rows(counts.f1, counts.objects, row_capacity(sheet) - 1, top_share=1 / 3)
        measures = (counts.f1, counts.precision, counts.recall, result.ap.per_class)
        f1, precision, recall, ap = ([defined_mean(values[group]) for group in groups] for values in measures)
        columns = {
            "F1": [decimal(value, 2) for value in f1],
            "AP": [decimal(value, 2) for value in ap],
            "Objects": [f"{counts.objects[group].sum():,}" for group in groups],
        }
        if sheet.width < 26 * sheet.style.small:
            columns = {"F1": columns["F1"]}
        labels = class_labels(sheet, result.classes, groups, label_room(sheet, columns, 0.48))
        rows = range(len(groups))
        colours = [_CLASS_BAR if len(group) == 1 else _MEAN_BAR for group in groups]
        bars = sheet.ax.barh(rows, np.nan_to_num(f1), height=0.72, color=colours)
        hollow: dict[str, Any] = {
            "markerfacecolor": "none",
            "markeredgecolor": VERMILION,
            "markeredgewidth": 0.9 * sheet.style.stroke,
        }
        entries = [
            Entry(bars[0], "", "F1"),
            Entry(point(sheet, precision, rows, BLUE, 3.6, marker="D", markeredgewidth=0), "", "precision"),
            Entry(point(sheet, recall, rows, size=4.6, **hollow), "", "recall"),
        ]
        name_rows(sheet, labels, columns)
        sheet.x_scale("")
        sheet.legend(entries)
        sheet.caption(operating_point(result), sentence, without_objects(counts.objects))
        return sheet.place(rows_height(sheet, len(groups), max(map(line_count, labels))))
