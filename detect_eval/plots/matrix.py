"""The figures of the confusion matrix."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import Floats, Ints, ratio
from detect_eval.errors import InputError
from detect_eval.metrics.matrix import Cell, ConfusionMatrix
from detect_eval.options.declare import takes_options
from detect_eval.options.figures import LookOptions
from detect_eval.plots.captions import users_text
from detect_eval.plots.grid import Grid, draw_grid, holds_all
from detect_eval.plots.labels import line_count, shortened
from detect_eval.plots.pooling import most_confused, pooled
from detect_eval.plots.rows import label_room, name_rows, row_capacity, rows_height
from detect_eval.plots.sheet import new_sheet
from detect_eval.plots.source import matrix_of
from detect_eval.plots.style import BLUE, Style
from detect_eval.result import Result
from detect_eval.wording import counted

_MOST_CONFUSIONS = 15
_SHARES_OF = {"column": "Percent of each ground-truth column.", "row": "Percent of each predicted row."}


@takes_options(LookOptions)
def confusion_matrix(
    source: Result | ConfusionMatrix,
    ax: Axes | None = None,
    *,
    normalise: Literal["column", "row"] | bool | None = None,
    threshold: float | Mapping[str, float] | None = None,
    **options: Any,
) -> Axes:
    """The matrix as counts, or with `normalise` as percentages of each "column" (ground truth) or "row" (predicted).

    If not all classes fit, the most confused are shown and the rest are pooled, so the totals hold.
    `threshold` counts a result at another threshold than its own.
    """
    by = "column" if normalise is True else normalise or None
    if by not in (None, "column", "row"):
        raise InputError(f"`normalise` takes 'column' or 'row', not {normalise!r}.")
    matrix, point = matrix_of(source, threshold)
    look, grid, width = LookOptions.of(options), _grid(matrix, point, by), "column"
    if ax is None and look.figure_width is None:
        # The counts decide, so that the normalised figure has the same width.
        with new_sheet(None, look, users_text(source)) as trial:
            width = "column" if holds_all(trial, _grid(matrix, point, None)) else "page"
    with new_sheet(ax, look, users_text(source), width) as sheet:
        if not matrix.classes:
            sheet.caption(point)
            return sheet.blank("There are no classes.")
        with_sign = replace(grid, write=lambda value: f"{_percent(value)}%")
        return draw_grid(sheet, with_sign if by and holds_all(sheet, with_sign) else grid)


@takes_options(LookOptions)
def top_confusions(
    source: Result | ConfusionMatrix,
    ax: Axes | None = None,
    *,
    threshold: float | Mapping[str, float] | None = None,
    **options: Any,
) -> Axes:
    """The pairs of classes that are most often taken for each other, as "truth → predicted"."""
    matrix, point = matrix_of(source, threshold)
    every = matrix.largest_confusions()
    objects = dict(zip(matrix.classes, matrix.per_class.objects.tolist(), strict=True))
    with new_sheet(ax, LookOptions.of(options), users_text(source)) as sheet:
        cells = every[: min(row_capacity(sheet), _MOST_CONFUSIONS)]
        if not cells:
            sheet.caption(point)
            return sheet.blank("No class was taken for another.")
        columns = {
            "Count": [f"{cell.boxes:,}" for cell in cells],
            "Share": [f"{_percent(100 * cell.boxes / objects[str(cell.truth)])}%" for cell in cells],
        }
        labels = _pairs(cells, label_room(sheet, columns, 0.7), sheet.style)
        lines = line_count(labels[0])
        counts = [cell.boxes for cell in cells[: row_capacity(sheet, lines)]]
        shown = len(counts)
        sheet.ax.barh(range(shown), counts, height=0.68, color=BLUE)
        name_rows(sheet, labels[:shown], {heading: column[:shown] for heading, column in columns.items()})
        sheet.x_scale("Confusions", 0, counts[0], whole=True)
        share = _percent(100 * sum(counts) / sum(cell.boxes for cell in every))
        left_out = f"The {shown} largest of {len(every):,} pairs, with {share}% of all confusions."
        reading = "Ground truth → predicted; the share is of the true class."
        sheet.caption(point, reading, left_out * (len(every) > shown))
        return sheet.place(rows_height(sheet, shown, lines))


def _pairs(cells: list[Cell], room: float, style: Style) -> list[str]:
    """Each pair on one line if all fit whole, else on two."""
    names = list(dict.fromkeys(str(name) for cell in cells for name in (cell.truth, cell.predicted)))
    short = dict(zip(names, shortened(names, room - style.measure("→ "), style), strict=True))
    pairs = [(short[str(cell.truth)], short[str(cell.predicted)]) for cell in cells]
    arrow = " → " if all(style.measure(" → ".join(pair)) <= room for pair in pairs) else "\n→ "
    return [arrow.join(pair) for pair in pairs]


def _grid(matrix: ConfusionMatrix, point: str, by: str | None) -> Grid:
    def table(shown: Ints) -> Floats | Ints:
        counts = pooled(matrix, shown)
        return 100 * ratio(counts, counts.sum(axis=int(by == "row"), keepdims=True)) if by else counts

    return Grid(
        classes=matrix.classes,
        has_background=matrix.has_background,
        priority=most_confused(matrix),
        table=table,
        write=_percent if by else "{:.0f}".format,
        caption=lambda shown: " ".join(filter(None, [point, by and _SHARES_OF[by], _pooling(matrix, shown)])),
        darkest=100 if by else None,
    )


def _pooling(matrix: ConfusionMatrix, shown: Ints) -> str:
    total, count = len(matrix.classes), len(shown)
    if count == total:
        return ""
    table = pooled(matrix, shown)
    if not (table[count].any() or table[:, count].any()):
        return f"The other {total - count:,} of {total:,} classes are empty."
    confused = table[count, count] - np.delete(matrix.per_class.tp, shown).sum()
    hidden = f", and their diagonal cell includes {counted(int(confused), 'confusion')} among them" * bool(confused)
    return f"The {count} most confused of {total:,} classes; the others are pooled{hidden}."


def _percent(value: float) -> str:
    """Rounded, but never to none or all."""
    return "<1" if 0 < value < 0.5 + 1e-9 else ">99" if 99.5 <= value < 100 else f"{value:.0f}"
