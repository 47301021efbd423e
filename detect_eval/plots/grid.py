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
from detect_eval.options.output import POINTS_PER_INCH, LookOptions
from detect_eval.plots.sheet import Entry, Sheet, label_depth, new_sheet
from detect_eval.plots.style import INK, Style, in_two_lines, line_count, shortened, wrapped

_EMPTY, _BLUES, _ORANGES = "#f1f1f1", ("#e3eef8", "#5ba3d0", "#08407f"), ("#fdecdc", "#f59547", "#8f3200")
_MISSED, _FALSE_ALARM = "background\n(missed)", "background\n(false alarm)"
# Type sizes to try where the classes and the width are both given. Under the last, cells lose their numbers.
_SMALL_NUMBERS = (6.5, 6.0, 5.5, 5.0)


@dataclass(frozen=True, kw_only=True)
class Grid:
    classes: Sequence[str]
    has_background: bool
    priority: Ints
    """The classes worth showing if not all fit, the most first."""
    fixed: bool = False
    """All of `priority` must be shown, however tight that is."""
    arrange: Callable[[Ints], Ints] = np.sort
    """Puts the shown classes in order."""
    table: Callable[[Ints], Floats | Ints]
    """The values given the shown classes: theirs, the others' as one, the background's. 0 and NaN stay empty."""
    write: Callable[[float], str]
    conditions: Callable[[Ints], str]
    """Given the shown classes. It must say so if some are pooled."""
    signed: bool = False
    """A difference: blue above zero and orange below. Otherwise the background's cells are orange."""
    darkest: float | None = None
    """The value of the darkest shade. Default: the largest outside the pooled classes."""


@dataclass(frozen=True)
class _Layout:
    """Lengths are in points."""

    style: Style
    shown: Ints
    values: Floats
    texts: dict[tuple[int, int], str]
    row_labels: list[str]
    column_labels: list[str]
    angle: int
    widths: Floats
    heights: Floats
    lacking: float
    """How much more width it needs."""
    fits: bool


def fitting_width(grid: Grid, ax: Axes | None, look: LookOptions, names: Sequence[str]) -> str | float:
    """By default a column if that holds all; else a page, or more if the classes that were asked for need it."""
    if ax or look.figure_width:  # The user has set the width, so trials would be wasted.
        return "column"
    with new_sheet(None, look, names) as trial:
        if holds_all(trial, grid):
            return "column"
    if not grid.fixed:
        return "page"
    with new_sheet(None, look, names, "page") as trial:
        lacking = _layout(trial, grid, len(grid.priority), tight=True).lacking
        return "page" if lacking <= 0 else np.ceil(4 * (trial.slot.width + lacking) / POINTS_PER_INCH) / 4


def holds_all(sheet: Sheet, grid: Grid) -> bool:
    """Whether the sheet has room for every class that is worth showing, with its numbers at full size."""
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
    is_dark = colours**2.2 @ [0.2126, 0.7152, 0.0722] < 0.23
    for (r, c), text in layout.texts.items():
        type_ = style.text(colour="white" if is_dark[r, c] else INK)
        ax.text(x[c], y[r], text, ha="center", va="center_baseline", in_layout=False, **type_)
    if values.any() and not layout.texts:
        sheet.legend(_key(grid, darkest))

    sheet.conditions(grid.conditions(layout.shown))
    sheet.y_axis("Predicted", y.tolist(), layout.row_labels, style=style)
    sheet.x_axis("Ground truth", x.tolist(), layout.column_labels, angle=layout.angle, style=style)
    width, height = (starts + extents).max(axis=0, initial=1)
    ax.set(xlim=(0, width), ylim=(height, 0), frame_on=False)
    return sheet.place(height, width)


def _draw_cells(
    sheet: Sheet, starts: Floats, extents: Floats, filled: Bools, colours: Floats, background: bool
) -> None:
    """`starts` and `extents` are (size, 2), across and down. Most cells are empty, so those are one grey ground."""
    ends, count = starts + extents, len(starts) - background
    (left, top), (right, bottom) = starts.T, ends.T
    blocks = [(0, 0, count - 1, count - 1), *[(count, 0, count, count - 1), (0, count, count - 1, count)] * background]
    cells = [(row, column, row, column) for row, column in np.argwhere(filled).tolist()]
    outlines = [
        [(left[c], top[r]), (right[d], top[r]), (right[d], bottom[s]), (left[c], bottom[s])]
        for r, c, s, d in blocks + cells
    ]
    shades = [*[to_rgb(_EMPTY)] * len(blocks), *colours[filled]]
    sheet.ax.add_collection(PolyCollection(outlines, facecolors=shades, linewidths=0, clip_on=False), autolim=False)
    x, y = (np.unique(np.round(edges, 6)) for edges in ([left, right], [top, bottom]))
    lines = [*([(each, 0), (each, y[-1])] for each in x), *([(0, each), (x[-1], each)] for each in y)]
    width = min(0.6 * sheet.style.stroke, 0.06 * extents.min())
    sheet.ax.add_collection(LineCollection(lines, colors="white", linewidths=width, clip_on=False), autolim=False)


def _best_layout(sheet: Sheet, grid: Grid) -> _Layout:
    """With all classes if they fit, else with as many as do. Pooling a single class would gain nothing."""
    count, most = len(grid.priority if grid.fixed else grid.classes), int(sheet.width / (2.1 * sheet.style.small))
    if count <= max(most, 2):
        for roomy in (True, False):
            if (whole := _layout(sheet, grid, count, roomy=roomy)).fits:
                return whole
    if grid.fixed or count <= 2:
        return _squeezed(sheet, grid, count)
    if count <= 2 * most and (whole := _layout(sheet, grid, count, tight=True)).fits:
        return whole
    low, high = min(1, len(grid.priority)), min(most, count - 2, len(grid.priority))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if _layout(sheet, grid, middle).fits else (low, middle - 1)
    return _layout(sheet, grid, low)


def _squeezed(sheet: Sheet, grid: Grid, count: int) -> _Layout:
    """So many classes, come what may: in tight rows, then in smaller type, and last without numbers."""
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
    """With `count` classes. If `roomy`, long names get more space; if `tight`, rows and columns get the least."""
    style, others = style or sheet.style, len(grid.classes) - count
    shown = grid.arrange(grid.priority[:count] if others or grid.fixed else np.arange(count))
    values = np.nan_to_num(np.asarray(grid.table(shown), np.float64))
    texts = {(r, c): grid.write(values[r, c]) for r, c in np.argwhere(values).tolist()}
    names, name_room = [grid.classes[label] for label in shown.tolist()], min(0.3 * sheet.width, 16 * style.small)
    pool = [f"{others:,} other{'s' * (others > 1)}"] * (others > 0)
    rows = (in_two_lines if roomy else shortened)(names, name_room, style) + pool + [_MISSED] * grid.has_background
    columns = shortened(names, name_room * (1.4 if roomy else 1), style) + pool + [_FALSE_ALARM] * grid.has_background
    around = (3 + grid.has_background) * sheet.gap + style.leading * style.size

    least = np.array([line_count(label) for label in columns]) * style.line * (0.9 if tight else 1.2)
    for (_, column), text in texts.items():
        least[column] = max(least[column], style.measure(text) + 0.45 * style.small)
    if others and not tight:
        # Columns of uneven width are worth it only to show every class.
        least[:count] = least[:count].max(initial=0)
    room = sheet.width - around - max(map(style.measure, rows), default=0)
    enough = max(4, 32 / max(len(values), 4)) * style.small
    widths, upright = _column_widths(least, room, enough, columns, sheet.gap, style)
    angle = 0 if upright else 90 if tight else 45

    sheet.conditions(grid.conditions(shown))
    key = 3 * sheet.style.line * (not any(texts.values()))
    height = sheet.plot_height - around - key - label_depth(upright or columns, angle, style)
    lowest = np.array([line_count(label) for label in rows]) * style.line * (0.9 if tight else 1.1)
    lowest[:count] = lowest[:count].max(initial=0)
    # A figure of our own may grow to hold the classes that were asked for.
    height = max(height, lowest.sum()) if grid.fixed and sheet.is_own else height
    heights = _widened(lowest, height, widths.min(initial=np.inf))
    lacking = float(least.sum() - room)
    fits = lacking <= 0 and bool(lowest.sum() <= height)
    return _Layout(style, shown, values, texts, rows, upright or columns, angle, widths, heights, lacking, fits)


def _column_widths(
    least: Floats, room: float, enough: float, labels: list[str], gap: float, style: Style
) -> tuple[Floats, list[str] | None]:
    """The widths; and the labels in at most two lines of whole words, if each then fits upright under its column."""
    words = (max(label.split("\n" if "\n" in label else " "), key=style.measure) for label in labels)
    for_words = np.maximum(least, [style.measure(word) + gap for word in words])
    widths = _widened(for_words, room, enough)
    lines = [wrapped(label, width - 0.99 * gap, style) for label, width in zip(labels, widths, strict=True)]
    whole = all(line_count(new) <= 2 and new.split() == old.split() for new, old in zip(lines, labels, strict=True))
    # A long word may widen its column, but not so far that the cells look like bars.
    even = widths[:-1].max(initial=0) <= 1.5 * widths.min(initial=np.inf)
    if not (whole and even and for_words.sum() <= room):
        return _widened(least, room, enough), None
    # matplotlib sets the first of two lines lower than a line alone.
    return widths, [line + "\n" * (max(map(line_count, lines)) - line_count(line)) for line in lines]


def _widened(least: Floats, room: float, enough: float) -> Floats:
    """Widths that share the spare room, the narrowest first, and stop at `enough`."""
    wider = np.sort(least)[::-1]
    levels = (room - (np.cumsum(wider) - wider)) / np.arange(len(least), 0, -1)
    widths: Floats = np.maximum(least, levels.min(initial=enough))
    return widths


def _shades(share: Floats, is_orange: Any) -> Floats:
    """RGB for shares of the darkest value. It follows the square root, so small errors show beside a full diagonal."""
    depth = np.sqrt(np.minimum(np.abs(share), 1))

    def shades(ramp: Sequence[str]) -> Floats:
        channels = np.array([to_rgb(colour) for colour in ramp]).T
        return np.stack([np.interp(depth, [0, 0.6, 1], channel) for channel in channels], axis=-1)

    return np.where(is_orange[..., None], shades(_ORANGES), shades(_BLUES))


def _key(grid: Grid, darkest: float) -> list[Entry]:
    """Some shades with their values, for cells that have no room for numbers."""
    steps = np.unique(np.ceil(darkest * np.array([0.01, 0.1, 0.3, 1])))
    values = np.append(-steps[::-1], steps) if grid.signed else steps
    shades = _shades(values / darkest, values < 0)
    entries = [Entry(Patch(color=tuple(shade)), grid.write(value)) for shade, value in zip(shades, values, strict=True)]
    orange = Entry(Patch(color=_ORANGES[1]), "background, on the same scale")
    return entries + [orange] * (grid.has_background and not grid.signed)
