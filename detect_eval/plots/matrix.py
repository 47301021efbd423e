"""The figures of the confusion matrix: vector cells, each with its number, for as many classes as fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb

from detect_eval.arrays import Floats, Ints, ratio
from detect_eval.messages import InputError, counted
from detect_eval.metrics.matrix import Cell, ConfusionMatrix
from detect_eval.options.declare import takes_options
from detect_eval.options.output import LookKeywords, LookOptions
from detect_eval.plots.classes import label_room, name_rows, row_capacity, rows_height
from detect_eval.plots.sheet import Sheet, new_sheet
from detect_eval.plots.style import BLUE, INK, Style, in_two_lines, line_count, shortened, wrapped
from detect_eval.result import Result
from detect_eval.text.methods import matrix_point, users_text

_MOST_CLASSES = 100
_EMPTY, _BLUES, _ORANGES = "#f1f1f1", ("#e3eef8", "#5ba3d0", "#08407f"), ("#fdecdc", "#f59547", "#8f3200")


@dataclass(frozen=True, kw_only=True)
class Grid:
    classes: Sequence[str]
    has_background: bool
    priority: Ints
    """The classes worth showing if not all fit, the most first."""
    table: Callable[[Ints], Floats | Ints]
    """The values given the shown classes, laid out as by `pooled`. Cells of 0 or NaN stay empty."""
    write: Callable[[float], str]
    caption: Callable[[Ints], str]
    """Given the shown classes. It must say so if some are pooled."""
    signed: bool = False
    """A difference: blue above zero and orange below. Otherwise the background's cells are orange."""
    darkest: float | None = None
    """The value of the darkest shade. Default: the largest outside the pooled classes."""


@dataclass(frozen=True)
class _Layout:
    """Lengths are in points."""

    shown: Ints
    values: Floats
    texts: dict[tuple[int, int], str]
    row_labels: list[str]
    column_labels: list[str]
    slanted: bool
    widths: Floats
    height: float
    fits: bool


def draw_grid(sheet: Sheet, grid: Grid) -> Axes:
    """Draw the matrix and place the sheet."""
    layout = _largest_layout(sheet, grid)
    ax, size = sheet.ax, len(layout.values)
    apart = sheet.gap * ((np.arange(size) == size - 1) & grid.has_background)
    left = np.cumsum(layout.widths) - layout.widths + apart
    top = np.arange(size) * layout.height + apart
    x, y = left + layout.widths / 2, top + layout.height / 2

    colours = _colours(grid, layout)
    row, column = np.divmod(np.arange(size * size - grid.has_background), max(size, 1))
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    extent = np.column_stack([layout.widths[column], np.full(len(row), layout.height)])
    cells = np.column_stack([left[column], top[row]])[:, None] + corners * extent[:, None]
    look: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.6 * sheet.style.stroke, "clip_on": False}
    ax.add_collection(PolyCollection(list(cells), facecolors=colours[row, column], **look), autolim=False)
    is_dark = colours**2.2 @ [0.2126, 0.7152, 0.0722] < 0.23
    for (r, c), text in layout.texts.items():
        type_ = sheet.style.text(colour="white" if is_dark[r, c] else INK)
        ax.text(x[c], y[r], text, ha="center", va="center_baseline", in_layout=False, **type_)

    sheet.caption(grid.caption(layout.shown))
    sheet.y_axis("Predicted", y.tolist(), layout.row_labels)
    sheet.x_axis("Ground truth", x.tolist(), layout.column_labels, slanted=layout.slanted)
    width, height = max(layout.widths.sum() + apart.sum(), 1), max(size * layout.height + apart.sum(), 1)
    ax.set(xlim=(0, width), ylim=(height, 0), frame_on=False)
    return sheet.place(height, width)


def holds_all(sheet: Sheet, grid: Grid) -> bool:
    """Whether the sheet has room for every class that is worth showing."""
    return len(_largest_layout(sheet, grid).shown) >= len(grid.priority)


def _largest_layout(sheet: Sheet, grid: Grid) -> _Layout:
    """With all classes if they fit, else with as many as do. Pooling a single class would gain nothing."""
    count = len(grid.classes)
    most = min(int(sheet.width / (2.1 * sheet.style.small)), _MOST_CLASSES)
    if count <= max(most, 2):
        for roomy in (True, False):
            if (whole := _layout(sheet, grid, count, roomy=roomy)).fits:
                return whole
        if count <= 2:
            return whole
    low, high = min(1, len(grid.priority)), min(most, count - 2, len(grid.priority))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if _layout(sheet, grid, middle).fits else (low, middle - 1)
    return _layout(sheet, grid, low)


def _layout(sheet: Sheet, grid: Grid, count: int, *, roomy: bool = False) -> _Layout:
    """With `count` classes. If `roomy`, long names get more space."""
    style, others = sheet.style, len(grid.classes) - count
    shown = np.sort(grid.priority[:count]) if others else np.arange(count)
    values = np.nan_to_num(np.asarray(grid.table(shown), np.float64))
    texts = {(r, c): grid.write(values[r, c]) for r, c in np.argwhere(values).tolist()}
    names, name_room = [grid.classes[label] for label in shown.tolist()], min(0.3 * sheet.width, 16 * style.small)
    pool = [f"{others:,} others"] * (others > 0)
    rows = (in_two_lines if roomy else shortened)(names, name_room, style) + pool + ["missed"] * grid.has_background
    columns = shortened(names, name_room * (1.4 if roomy else 1), style) + pool + ["false alarm"] * grid.has_background
    label_height = max(map(line_count, rows), default=1) * style.line
    around = 2 * sheet.gap + style.leading * style.size + sheet.gap * grid.has_background

    least = np.full(len(values), 1.2 * style.line)
    for (_, column), text in texts.items():
        least[column] = max(least[column], style.measure(text) + 0.45 * style.small)
    if others:
        # Columns of uneven width are worth it only to show every class.
        least[:count] = least[:count].max(initial=0)
    room = sheet.width - around - max(map(style.measure, rows), default=0)
    widths = _widened(least, room, max(4, 32 / max(len(values), 4)) * style.small)

    upright = _upright(columns, widths - sheet.gap, style)
    sheet.caption(grid.caption(shown))
    available = (sheet.plot_height - around - sheet.label_depth(upright or columns, not upright)) / max(len(values), 1)
    height = max(min(available, widths.min(initial=np.inf)), 1.1 * label_height)
    fits = least.sum() <= room and available >= 1.1 * label_height
    return _Layout(shown, values, texts, rows, upright or columns, not upright, widths, height, bool(fits))


def _upright(labels: list[str], widths: Floats, style: Style) -> list[str] | None:
    """The labels in at most two lines of whole words, if each then fits under its column."""
    lines = [wrapped(label, width, style) for label, width in zip(labels, widths, strict=True)]
    fit = all(line_count(new) <= 2 and new.split() == old.split() for new, old in zip(lines, labels, strict=True))
    return lines if fit else None


def _widened(least: Floats, room: float, enough: float) -> Floats:
    """Widths that share the spare room, the narrowest first, and stop at `enough`."""
    wider = np.sort(least)[::-1]
    levels = (room - (np.cumsum(wider) - wider)) / np.arange(len(least), 0, -1)
    widths: Floats = np.maximum(least, levels.min(initial=enough))
    return widths


def _colours(grid: Grid, layout: _Layout) -> Floats:
    """(rows, columns, RGB). The shade follows the square root, so that small errors show beside a full diagonal."""
    values, count = layout.values, len(layout.shown)
    named = np.ones(len(values), np.bool_)
    named[count : len(values) - grid.has_background] = False
    darkest = grid.darkest or np.abs(values[np.ix_(named, named)]).max(initial=0) or 1
    depth = np.sqrt(np.minimum(np.abs(values) / darkest, 1))
    is_background = (np.arange(len(values)) == len(values) - 1) & grid.has_background
    is_orange = values < 0 if grid.signed else is_background | is_background[:, None]

    def shades(ramp: Sequence[str]) -> Floats:
        channels = np.array([to_rgb(colour) for colour in ramp]).T
        return np.stack([np.interp(depth, [0, 0.6, 1], channel) for channel in channels], axis=-1)

    colours = np.where(is_orange[..., None], shades(_ORANGES), shades(_BLUES))
    colours[values == 0] = to_rgb(_EMPTY)
    return colours


def most_confused(matrix: ConfusionMatrix) -> Ints:
    """The classes that have boxes, by the largest confusion each is part of, so that pairs stay; then by errors."""
    count = len(matrix.classes)
    confused = np.flatnonzero((matrix.rows != matrix.columns) & (np.maximum(matrix.rows, matrix.columns) < count))
    confused = confused[np.argsort(-np.abs(matrix.values[confused]), kind="stable")]
    counts = matrix.per_class
    by_errors = np.lexsort((-np.abs(counts.tp), -np.abs(counts.fp) - np.abs(counts.fn)))
    by_errors = by_errors[np.isin(by_errors, [matrix.rows, matrix.columns])]
    listed = np.append(np.column_stack([matrix.columns[confused], matrix.rows[confused]]), by_errors)
    return listed[np.sort(np.unique(listed, return_index=True)[1])]


def pooled(matrix: ConfusionMatrix, shown: Ints) -> Ints:
    """The counts of the shown classes, then of all the others as one if there are any, then of the background."""
    classes = len(shown) + (len(shown) < len(matrix.classes))
    place = np.full(len(matrix.classes) + 1, len(shown))
    place[shown], place[-1] = np.arange(len(shown)), classes
    table = np.zeros((classes + matrix.has_background,) * 2, np.int64)
    np.add.at(table, (place[matrix.rows], place[matrix.columns]), matrix.values)
    return table


_MOST_CONFUSIONS = 15
_SHARES_OF = {"column": "Percent of each ground-truth column.", "row": "Percent of each predicted row."}


@takes_options(LookOptions)
def confusion_matrix(
    source: Result | ConfusionMatrix,
    ax: Axes | None = None,
    *,
    normalise: Literal["column", "row"] | bool | None = None,
    threshold: float | Mapping[str, float] | None = None,
    **options: Unpack[LookKeywords],
) -> Axes:
    """The matrix as counts, or with `normalise` as percentages of each "column" (ground truth) or "row" (predicted).

    If not all classes fit, the most confused are shown and the rest are pooled, so the totals hold.
    `threshold` counts a result at another threshold than its own.
    """
    by = "column" if normalise is True else normalise or None
    if by not in (None, "column", "row"):
        raise InputError(f"`normalise` takes 'column' or 'row', not {normalise!r}.")
    matrix, point = _matrix_of(source, threshold)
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
    **options: Unpack[LookKeywords],
) -> Axes:
    """The pairs of classes that are most often taken for each other, as "truth → predicted"."""
    matrix, point = _matrix_of(source, threshold)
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


def _matrix_of(source: object, threshold: float | Mapping[str, float] | None) -> tuple[ConfusionMatrix, str]:
    """The matrix to draw, and the sentence on its operating point."""
    if isinstance(source, Result):
        matrix = source.confusion_matrix(threshold)
        return matrix, matrix_point(matrix, source)
    if not isinstance(source, ConfusionMatrix):
        raise InputError(
            f"This figure takes a Result or a ConfusionMatrix, not {type(source).__name__}. "
            "ConfusionMatrix.from_counts makes one from a table."
        )
    if threshold is not None:
        raise InputError("A ConfusionMatrix is already counted. For another threshold, pass the Result.")
    return source, matrix_point(source, None)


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
