"""Lay out and draw a matrix: vector cells, each with its number, for as many classes as fit or are asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.messages import counted
from detect_eval.options.output import POINTS_PER_INCH, LookOptions
from detect_eval.plots.legend import Entry
from detect_eval.plots.sheet import Sheet, label_depth, new_sheet
from detect_eval.plots.style import INK, Style, in_two_lines, line_count, shortened, wrapped

_EMPTY, _BLUES, _ORANGES = "#f1f1f1", ("#e3eef8", "#5ba3d0", "#08407f"), ("#fdecdc", "#f59547", "#8f3200")
_LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722])  # Of linear red, green and blue (ITU-R BT.709).
_MIN_LUMINANCE_FOR_BLACK_TEXT = 0.23
_MISSED, _FALSE_ALARM = "background\n(missed)", "background\n(false alarm)"
# Font sizes to try if both the classes and the width are given. Below the last, cells lose their numbers.
_SMALL_NUMBERS = (6.5, 6.0, 5.5, 5.0)


@dataclass(frozen=True, kw_only=True)
class Grid:
    """What to draw. Functions take the indices of the classes that are shown, since the layout chooses those."""

    classes: Sequence[str]
    has_background: bool
    priority: Ints
    """The indices of the classes worth showing, the most important first."""
    fixed: bool = False
    """All of `priority` must be shown, however tight that is."""
    arrange: Callable[[Ints], Ints] = np.sort
    """Puts the shown classes in order."""
    table: Callable[[Ints], Floats | Ints]
    """The values of the shown classes, of the others merged (if they have any), and of the background."""
    write: Callable[[float], str]
    """Formats a cell's value."""
    conditions: Callable[[Ints], Sequence[str]]
    """The sentences for `Sheet.conditions`. They must say so if some classes are merged."""
    x_title: str = "Ground truth"
    y_title: str = "Predicted"
    signed: bool = False
    """A difference: blue above zero and orange below. Otherwise the background's cells are orange."""
    darkest: float | None = None
    """The value of the darkest shade. Default: the largest outside the merged classes."""


@dataclass(frozen=True)
class _Layout:
    """One way to fit a grid on a sheet. Lengths are in points."""

    style: Style
    shown: Ints
    values: Floats
    texts: dict[tuple[int, int], str]
    row_labels: list[str]
    column_labels: list[str]
    angle: int
    """Of the column labels, in degrees."""
    widths: Floats
    heights: Floats
    missing_width: float
    """How much more width it needs."""
    fits: bool


def fitting_width(grid: Grid, ax: Axes | None, look: LookOptions, names: Sequence[str]) -> str | float:
    """Return the default width: a column if all classes fit, else a page, or more if the chosen classes need it."""
    if ax or look.figure_width:  # The user has set the width, so trials would be wasted.
        return "column"
    with new_sheet(None, look, names) as trial:
        if holds_all(trial, grid):
            return "column"
    if not grid.fixed:
        return "page"
    with new_sheet(None, look, names, "page") as trial:
        missing_width = _layout(trial, grid, len(grid.priority), tight=True).missing_width
        return "page" if missing_width <= 0 else np.ceil(4 * (trial.slot.width + missing_width) / POINTS_PER_INCH) / 4


def holds_all(sheet: Sheet, grid: Grid) -> bool:
    """Return whether the sheet has room for every class that is worth showing, with its numbers at full size."""
    layout = _best_layout(sheet, grid)
    return len(layout.shown) >= len(grid.priority) and layout.style is sheet.style


def draw_grid(sheet: Sheet, grid: Grid) -> Axes:
    """Draw the matrix and place the sheet."""
    layout = _best_layout(sheet, grid)
    ax, size, style, values = sheet.ax, len(layout.values), layout.style, layout.values
    is_background = (np.arange(size) == size - 1) & grid.has_background
    extents = np.column_stack([layout.widths, layout.heights])
    starts = np.cumsum(extents, axis=0) - extents + sheet.gap * is_background[:, None]
    x, y = (starts + extents / 2).T

    named = (np.arange(size) < len(layout.shown)) | is_background
    darkest = grid.darkest or float(np.abs(values[np.ix_(named, named)]).max(initial=0)) or 1
    colours = _shades(values / darkest, values < 0 if grid.signed else is_background | is_background[:, None])
    _draw_cells(sheet, starts, extents, values != 0, colours, grid.has_background)
    is_dark = colours**2.2 @ _LUMINANCE_WEIGHTS < _MIN_LUMINANCE_FOR_BLACK_TEXT
    for (r, c), text in layout.texts.items():
        font = style.text(colour="white" if is_dark[r, c] else INK)
        ax.text(x[c], y[r], text, ha="center", va="center_baseline", in_layout=False, **font)
    if values.any() and not layout.texts:
        sheet.legend(_key(grid, darkest))

    sheet.conditions(*grid.conditions(layout.shown))
    sheet.y_axis(grid.y_title, y.tolist(), layout.row_labels, style=style)
    sheet.x_axis(grid.x_title, x.tolist(), layout.column_labels, angle=layout.angle, style=style)
    width, height = (starts + extents).max(axis=0, initial=1)
    ax.set(xlim=(0, width), ylim=(height, 0), frame_on=False)
    return sheet.place(height, width)


def _draw_cells(
    sheet: Sheet, starts: Floats, extents: Floats, filled: Bools, colours: Floats, background: bool
) -> None:
    """Draw the cells. `starts` and `extents` are (size, 2), in x and y. Empty cells share a few grey rectangles."""
    ends, count = starts + extents, len(starts) - background
    (left, top), (right, bottom) = starts.T, ends.T
    # Rectangles are given by their first row and column, and their last.
    blocks = [(0, 0, count - 1, count - 1)]
    if background:
        blocks += [(count, 0, count, count - 1), (0, count, count - 1, count)]
    cells = [(row, column, row, column) for row, column in np.argwhere(filled).tolist()]
    outlines = [
        [(left[c0], top[r0]), (right[c1], top[r0]), (right[c1], bottom[r1]), (left[c0], bottom[r1])]
        for r0, c0, r1, c1 in blocks + cells
    ]
    shades = [*[to_rgb(_EMPTY)] * len(blocks), *colours[filled]]
    sheet.ax.add_collection(PolyCollection(outlines, facecolors=shades, linewidths=0, clip_on=False), autolim=False)
    x, y = (np.unique(np.round(edges, 6)) for edges in ([left, right], [top, bottom]))
    lines = [*([(each, 0), (each, y[-1])] for each in x), *([(0, each), (x[-1], each)] for each in y)]
    width = min(0.6 * sheet.style.stroke, 0.06 * extents.min())
    sheet.ax.add_collection(LineCollection(lines, colors="white", linewidths=width, clip_on=False), autolim=False)


def _best_layout(sheet: Sheet, grid: Grid) -> _Layout:
    """Return a layout with all classes worth showing, or with as many as fit. At least two are then merged."""
    count, max_count = len(grid.priority), int(sheet.width / (2.1 * sheet.style.small))
    if count <= max(max_count, 2):
        for roomy in (True, False):
            if (whole := _layout(sheet, grid, count, roomy=roomy)).fits:
                return whole
    if grid.fixed or count <= 2:
        return _squeezed(sheet, grid, count)
    if count <= 2 * max_count and (whole := _layout(sheet, grid, count, tight=True)).fits:
        return whole
    low, high = 1, min(max_count, count - 2)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if _layout(sheet, grid, middle).fits else (low, middle - 1)
    return _layout(sheet, grid, low)


def _squeezed(sheet: Sheet, grid: Grid, count: int) -> _Layout:
    """Return a layout with `count` classes at any cost: tight rows, then a smaller font, and finally no numbers."""
    for style in (sheet.style, *(replace(sheet.style, small=size) for size in _SMALL_NUMBERS)):
        if (layout := _layout(sheet, grid, count, style, tight=True)).fits:
            return layout
    for size in sheet.style.small * 0.93 ** np.arange(26):
        style = replace(sheet.style, small=float(size))
        if (layout := _layout(sheet, replace(grid, write=lambda value: ""), count, style, tight=True)).fits:
            break
    return replace(layout, texts={})


def _layout(
    sheet: Sheet, grid: Grid, count: int, style: Style | None = None, *, roomy: bool = False, tight: bool = False
) -> _Layout:
    """Lay out `count` classes. If `roomy`, long names get more space. If `tight`, cells get the minimum."""
    style, shown = style or sheet.style, grid.arrange(grid.priority[:count])
    values = np.nan_to_num(np.asarray(grid.table(shown), np.float64))
    has_others = len(values) > count + grid.has_background
    texts = {(r, c): grid.write(values[r, c]) for r, c in np.argwhere(values).tolist()}
    names, name_room = [grid.classes[label] for label in shown.tolist()], min(0.3 * sheet.width, 16 * style.small)
    rows = (in_two_lines if roomy else shortened)(names, name_room, style)
    columns = shortened(names, name_room * (1.4 if roomy else 1), style)
    if has_others:
        rows.append(counted(len(grid.classes) - count, "other"))
        columns.append(rows[-1])
    if grid.has_background:
        rows.append(_MISSED)
        columns.append(_FALSE_ALARM)
    margins = (3 + grid.has_background) * sheet.gap + style.leading * style.size

    min_widths = np.array([line_count(label) for label in columns]) * style.line * (0.9 if tight else 1.2)
    for (_, column), text in texts.items():
        min_widths[column] = max(min_widths[column], style.measure(text) + 0.45 * style.small)
    if has_others and not tight:
        # Uneven columns are only worth it if they let every class fit.
        min_widths[:count] = min_widths[:count].max(initial=0)
    room = sheet.width - margins - max(map(style.measure, rows), default=0)
    enough = max(4, 32 / max(len(values), 4)) * style.small
    widths, upright = _column_widths(min_widths, room, enough, columns, sheet.gap, style)
    angle = 0 if upright else 90 if tight else 45

    sheet.conditions(*grid.conditions(shown))
    key_height = 0 if any(texts.values()) else 3 * sheet.style.line
    height = sheet.plot_height - margins - key_height - label_depth(upright or columns, angle, style)
    min_heights = np.array([line_count(label) for label in rows]) * style.line * (0.9 if tight else 1.1)
    min_heights[:count] = min_heights[:count].max(initial=0)
    # A figure that we created may grow to hold the classes that were asked for.
    height = max(height, min_heights.sum()) if grid.fixed and sheet.owns_figure else height
    heights = _widened(min_heights, height, widths.min(initial=np.inf))
    missing_width = float(min_widths.sum() - room)
    fits = missing_width <= 0 and bool(min_heights.sum() <= height)
    return _Layout(style, shown, values, texts, rows, upright or columns, angle, widths, heights, missing_width, fits)


def _column_widths(
    min_widths: Floats, room: float, enough: float, labels: list[str], gap: float, style: Style
) -> tuple[Floats, list[str] | None]:
    """Return the widths, and the labels in up to two lines of whole words if they then fit unrotated, else None."""
    words = (max(label.split("\n" if "\n" in label else " "), key=style.measure) for label in labels)
    for_words = np.maximum(min_widths, [style.measure(word) + gap for word in words])
    widths = _widened(for_words, room, enough)
    lines = [wrapped(label, width - 0.99 * gap, style) for label, width in zip(labels, widths, strict=True)]
    whole = all(line_count(new) <= 2 and new.split() == old.split() for new, old in zip(lines, labels, strict=True))
    # A long word may widen its column, but not so far that the cells look like bars.
    even = widths[:-1].max(initial=0) <= 1.5 * widths.min(initial=np.inf)
    if not (whole and even and for_words.sum() <= room):
        return _widened(min_widths, room, enough), None
    # matplotlib sets the first of two lines lower than a line alone.
    return widths, [line + "\n" * (max(map(line_count, lines)) - line_count(line)) for line in lines]


def _widened(minimum: Floats, room: float, enough: float) -> Floats:
    """Share out the spare room, to the narrowest first, until each is `enough` wide."""
    wider = np.sort(minimum)[::-1]
    levels = (room - (np.cumsum(wider) - wider)) / np.arange(len(minimum), 0, -1)
    widths: Floats = np.maximum(minimum, levels.min(initial=enough))
    return widths


def _shades(share: Floats, is_orange: Any) -> Floats:
    """Return RGB for shares of the darkest value, on a square-root scale so that small errors stay visible."""
    depth = np.sqrt(np.minimum(np.abs(share), 1))

    def shades(ramp: Sequence[str]) -> Floats:
        channels = np.array([to_rgb(colour) for colour in ramp]).T
        return np.stack([np.interp(depth, [0, 0.6, 1], channel) for channel in channels], axis=-1)

    return np.where(is_orange[..., None], shades(_ORANGES), shades(_BLUES))


def _key(grid: Grid, darkest: float) -> list[Entry]:
    """Return legend entries for some shades and their values, for cells that have no room for numbers."""
    steps = np.unique(np.ceil(darkest * np.array([0.01, 0.1, 0.3, 1])))
    values = np.append(-steps[::-1], steps) if grid.signed else steps
    shades = _shades(values / darkest, values < 0)
    entries = [Entry(Patch(color=tuple(shade)), grid.write(value)) for shade, value in zip(shades, values, strict=True)]
    if grid.has_background and not grid.signed:
        entries.append(Entry(Patch(color=_ORANGES[1]), "background, on the same scale"))
    return entries
