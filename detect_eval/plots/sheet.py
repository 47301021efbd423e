"""One plot at its printed size. Text is measured as it is added, and the plot is then placed once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D, Bbox, Transform, offset_copy

from detect_eval.arrays import Floats
from detect_eval.messages import InputError
from detect_eval.options.output import POINTS_PER_INCH, LookOptions
from detect_eval.plots.fonts import own_settings, true_type_fonts
from detect_eval.plots.saving import DOTS_PER_INCH, figure_bytes
from detect_eval.plots.style import FAINT, INK, MUTED, Style, line_count, shortened, wrapped
from detect_eval.result import Result
from detect_eval.text.words import printable

_EDGE = 2.0
_SLACK = 1.015
"""Some fonts' kerning makes a long line a little wider than its characters."""
# Of the legend, in font sizes.
_HANDLE, _HANDLE_GAP, _COLUMN_GAP, _ROW_GAP = 2.2, 0.5, 1.0, 0.35

Source = TypeVar("Source")


class Entry(NamedTuple):
    """A line of the legend. If it is too long the name is shortened, and the words are kept."""

    handle: Artist | tuple[Artist, ...]
    words: str
    name: str = ""
    """The user's, of a class or a model. It stands before the words."""


def checked(source: Source, kind: type = Result) -> Source:
    """What a figure is asked to draw, if it is of the right kind."""
    if not isinstance(source, kind):
        maker = "evaluate" if kind is Result else "compare"
        raise InputError(f"This figure takes the {kind.__name__} of `{maker}`, not {type(source).__name__}.")
    return source


def caption(ax: Axes) -> str:
    """The caption of a figure that one of these functions drew, as plain text."""
    return str(ax.get_label())


class PrintFigure(Figure):
    """A figure that keeps its fonts under a plain `savefig`."""

    def savefig(self, *args: Any, **keywords: Any) -> None:
        with true_type_fonts(self):
            super().savefig(*args, **{"dpi": DOTS_PER_INCH, **keywords})


class PrintAxes(Axes):
    """Axes that show their figure in a notebook, since pyplot does not know of it."""

    def _repr_svg_(self) -> str:
        return figure_bytes(self, "svg").decode()


def _new_axes() -> Axes:
    """On a figure that pyplot does not keep, so that no backend starts and nothing has to be closed."""
    figure = PrintFigure()
    FigureCanvasAgg(figure)
    return figure.add_axes((0, 0, 1, 1), axes_class=PrintAxes)


def _box_in_points(ax: Axes) -> Bbox:
    """The place that the user, or their layout engine, gave to the Axes."""
    return ax.get_position(original=True).transformed(_points_to_figure(ax).inverted())


def _points_to_figure(ax: Axes) -> Transform:
    return Affine2D().scale(*(ax.figure.dpi / POINTS_PER_INCH / np.array(ax.figure.bbox.size)))


@dataclass(frozen=True, eq=False)
class Inset:
    """An Axes locator that keeps room for labels and legend inside that place, wherever a layout moves it."""

    shift: Floats
    """Of the lower left and the upper right corner, in points."""
    cell: SubplotSpec | None

    def get_subplotspec(self) -> SubplotSpec | None:
        """`tight_layout` asks the locator for this."""
        return self.cell

    def __call__(self, ax: Any, renderer: object) -> Bbox:
        low, high = _box_in_points(ax).get_points() + self.shift
        return Bbox([low, np.maximum(high, low + 1)]).transformed(_points_to_figure(ax))


@contextmanager
def new_sheet(
    ax: Axes | None, options: LookOptions, names: Iterable[str], default_width: str | float = "column"
) -> Iterator["Sheet"]:
    """Draw on the user's Axes, or on a new figure. `names` is all the users' text that may be shown."""
    with own_settings():
        yield Sheet(ax, Style.of(options, names, default_width))


class Sheet:
    """Draw on `ax`, describe the axes, add the conditions and a legend, and last call `place`."""

    def __init__(self, ax: Axes | None, style: Style) -> None:
        self.style, self.is_own = style, ax is None
        self.ax = ax = _new_axes() if ax is None else ax
        self.slot = Bbox.from_bounds(0, 0, style.width, style.most_height) if self.is_own else _slot(ax, style)
        self.left = self.right = self.bottom = _EDGE
        self.headroom = 0.0
        self.gap = style.small * 0.45
        self._description = self._conditions = self._left_out = self._grey_line = ""
        self._legends: list[tuple[Legend, float]] = []
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[:].set(linewidth=0.6 * style.stroke, edgecolor=MUTED)
        ax.set_axisbelow(True)

    @property
    def width(self) -> float:
        """All the width there is, for the plot and its labels."""
        return float(self.slot.width) - 2 * _EDGE

    @property
    def plot_width(self) -> float:
        """The width that the labels so far leave to the plot."""
        return max(float(self.slot.width) - self.left - self.right, self.style.line)

    @property
    def plot_height(self) -> float:
        """The height that the labels, heading and legend so far leave to the plot."""
        return max(float(self.slot.height) - self._top - self.bottom - self._legend_height, self.style.line)

    def y_axis(
        self,
        title: str,
        indices: Sequence[float],
        labels: Sequence[str],
        *,
        grid: bool = False,
        style: Style | None = None,
    ) -> None:
        style, axis = style or self.style, self.ax.yaxis
        reach = self._ticks(axis, grid) + _SLACK * max(map(style.measure, labels), default=0)
        axis.set_ticks(indices, labels, **style.text())
        for text, label in zip(axis.get_majorticklabels(), labels, strict=True):
            text.set_verticalalignment("center" if "\n" in label else "center_baseline")
        axis.set_label_text(title, **style.text(style.size))
        axis.set_label_coords(0, 0.5, self.shifted(-reach - self.gap, 0))
        self.left = _EDGE + reach + bool(title) * (self.gap + style.size * style.leading)

    def x_axis(
        self,
        title: str,
        indices: Sequence[float],
        labels: Sequence[str],
        *,
        grid: bool = False,
        angle: int = 0,
        style: Style | None = None,
    ) -> None:
        style, axis = style or self.style, self.ax.xaxis
        turned = {"rotation": angle, "rotation_mode": "anchor", "ha": "right", "va": "center"}
        reach = self._ticks(axis, grid, style.small * 0.35 * (angle == 45)) + label_depth(labels, angle, style)
        axis.set_ticks(indices, labels, **style.text(), **turned if angle else {"va": "top"})
        title = wrapped(title, self.plot_width + 2 * (min(self.left, self.right) - _EDGE), style, style.size)
        axis.set_label_text(title, **style.text(style.size))
        axis.set_label_coords(0.5, 0, self.shifted(0, -reach - self.gap / 2))
        self.bottom = _EDGE + reach + self.gap / 2 + line_count(title) * style.size * style.leading

    def y_scale(self, title: str) -> None:
        """An axis from 0 to 1, with a little room so that a line along either end stays whole."""
        self.y_axis(title, *_round_numbers(0, 1, 5), grid=True)
        self.ax.set_ylim(-0.012, 1.02)

    def x_scale(self, title: str, low: float = 0, high: float = 1, *, whole: bool = False) -> None:
        """A numeric axis with as many round numbers as fit. Call it after the y axis."""
        for steps in (5, 4, 2, 1):
            indices, labels = _round_numbers(low, high, steps, whole)
            widest = max(map(self.style.measure, labels))
            if (widest + self.style.small) * (len(labels) + 0.5) <= self.plot_width:
                break
        self.left, self.right = (max(margin, _EDGE + widest / 2) for margin in (self.left, self.right))
        self.x_axis(title, indices, labels, grid=True)
        self.ax.set_xlim(low, high)

    def log_x_scale(self, title: str, low: float, high: float) -> None:
        """From one power of ten to another. Call it after the y axis."""
        indices = np.logspace(math.log10(low), math.log10(high), round(math.log10(high / low)) + 1).tolist()
        step = math.ceil(len(indices) * self.style.measure("0.001  ") / self.plot_width)
        labels = [f"{place:g}" * (number % step == 0) for number, place in enumerate(indices)]
        self.ax.set_xscale("log")
        self.ax.tick_params(
            axis="x",
            which="minor",
            length=1.3 * self.style.stroke,
            color=MUTED,
            width=0.4 * self.style.stroke,
            labelbottom=False,
        )
        self.right = max(self.right, _EDGE + self.style.measure(labels[-1]) / 2)
        self.x_axis(title, indices, labels, grid=True)
        self.ax.set_xlim(low, high)

    def describe(self, *sentences: str) -> None:
        """What the figure shows and how to read it: the start of its caption."""
        self._description = " ".join(filter(None, sentences))

    def conditions(self, *sentences: str) -> None:
        """How it was counted: the next part of its caption, and the grey line above it."""
        self._conditions = " ".join(filter(None, sentences))
        self._set_grey_line()

    def left_out(self, *sentences: str) -> None:
        """What it does not show: the end of both."""
        self._left_out = " ".join(filter(None, [self._left_out, *sentences]))
        self._set_grey_line()

    def _set_grey_line(self) -> None:
        text = self.style.drawable(f"{self._conditions} {self._left_out}".strip()) * self.style.conditions
        # A sentence starts a new line where that takes no more room.
        choices = (text.replace(". ", ".\n"), text.replace(". ", ".\n", 1), text)
        self._grey_line = min((wrapped(each, self.width / _SLACK, self.style) for each in choices), key=line_count)

    def legend(self, entries: Sequence[Entry]) -> None:
        """A legend under the plot, where it hides nothing, in as many columns as fit. Another goes under it."""
        if entries:
            legend = _legend_of(self.ax, entries, self.width, self.style, extra=bool(self._legends))
            height = legend.get_window_extent().height * POINTS_PER_INCH / self.ax.figure.dpi
            self._legends.append((legend, self.gap + height + _EDGE / 2))

    def point(self, x: Any, y: Any, colour: str = INK, size: float = 5, **look: Any) -> Line2D:
        """A dot, or several, above the lines. `size` is in line widths."""
        stroke = self.style.stroke
        dot: dict[str, Any] = {
            "marker": "o",
            "markeredgecolor": "white",
            "markeredgewidth": 0.6 * stroke,
            "zorder": 5,
            "clip_on": False,
        }
        return self.ax.plot(x, y, linestyle="", color=colour, markersize=size * stroke, **dot | look)[0]

    def message(self, text: str) -> None:
        """Say in the middle of the plot why it is empty. Call it after the axes."""
        lines = wrapped(text, 0.9 * self.plot_width, self.style)
        self.ax.text(0.5, 0.5, lines, transform=self.ax.transAxes, ha="center", va="center", **self.style.text())
        self.ax.grid(False)

    def blank(self, text: str) -> Axes:
        """Place the sheet with only its heading and this message."""
        self.ax.set_axis_off()
        self.message(text)
        return self.place(3 * self.style.line)

    def place(self, height: float | None = None, width: float | None = None) -> Axes:
        """Give the plot this size, by default that of a curve, and put the heading and legend around it."""
        ax, slot = self.ax, self.slot
        ax.set_label(printable(" ".join(filter(None, [self._description, self._conditions, self._left_out]))))
        width = min(width or self.plot_width, self.plot_width)
        if height is None:
            height = min(width * (0.72 if width < 40 * self.style.size else 0.5), self.plot_height)
            height = max(height, 8 * self.style.line) if self.is_own else self.plot_height
        under = self.bottom + self._legend_height
        if self.is_own:
            slot = Bbox.from_bounds(0, 0, slot.width, math.ceil(under + height + self._top))
            whole: Any = ax.figure
            whole.set_size_inches(slot.width / POINTS_PER_INCH, slot.height / POINTS_PER_INCH)
        else:
            height = min(height, self.plot_height)
        left = self.left + (self.plot_width - width) / 2
        box = Bbox.from_bounds(slot.x0 + left, slot.y1 - self._top - height, width, height)
        if self.is_own:
            ax.set_position(box.transformed(_points_to_figure(ax)))
            ax.set_in_layout(True)
        else:
            ax.set_axes_locator(Inset(box.get_points() - _box_in_points(ax).get_points(), ax.get_subplotspec()))
        # Over a narrow plot, which is centred, the heading moves in as far as its length allows.
        longest = max(self.style.measure(self._grey_line), self.style.measure(self._title, self._title_size))
        self._draw_heading(_EDGE - left + max(min(left - self.left, self.width - _SLACK * longest), 0))
        drop = self.bottom - _EDGE
        for legend, legend_height in self._legends:
            legend.set_bbox_to_anchor((0, 0), self.shifted(_EDGE - left, -drop - self.gap))
            drop += legend_height
        return ax

    @property
    def _title(self) -> str:
        return wrapped(self.style.drawable(self.style.title or ""), self.width / _SLACK, self.style, self._title_size)

    @property
    def _title_size(self) -> float:
        return self.style.size * 9 / 8

    @property
    def _grey_height(self) -> float:
        return self.headroom + 1.5 * self.gap + line_count(self._grey_line) * self.style.line

    @property
    def _top(self) -> float:
        return _EDGE + self._grey_height + line_count(self._title) * self._title_size * self.style.leading

    @property
    def _legend_height(self) -> float:
        return sum(height for _, height in self._legends)

    def _draw_heading(self, left: float) -> None:
        style = self.style
        above = self.shifted(left, self.headroom + 1.5 * self.gap)
        self.ax.text(0, 1, self._grey_line, transform=above, va="bottom", gid="conditions", **style.text(colour=MUTED))
        # Giving y spares matplotlib a search for the title's place at every draw.
        title = self.ax.set_title(self._title, y=1, x=0, ha="left", va="bottom", **style.text(self._title_size))
        title.set_transform(self.shifted(left, self._grey_height))

    def _ticks(self, axis: Any, grid: bool, extra_pad: float = 0) -> float:
        """Set the ticks' look, and return how far from the plot their labels start."""
        stroke = self.style.stroke
        length, pad = 2.5 * stroke * grid, 2.5 * stroke + extra_pad
        look = {"grid_color": FAINT, "grid_linewidth": 0.5 * stroke, "color": MUTED, "width": 0.6 * stroke}
        marks = {"left" if axis is self.ax.yaxis else "bottom": grid}
        axis.set_tick_params(gridOn=grid, length=length, pad=pad, direction="out", **look, **marks)
        return length + pad

    def shifted(self, x: float, y: float, coordinates: Transform | None = None) -> Transform:
        """Coordinates, by default from 0 to 1 across the plot, moved by so many points."""
        figure: Any = self.ax.figure
        return offset_copy(coordinates or self.ax.transAxes, figure, x, y, units="points")


def label_depth(labels: Sequence[str], angle: int, style: Style) -> float:
    """How far labels that are turned by this angle hang under the plot."""
    if not angle:
        return max(map(line_count, labels), default=0) * style.line
    along, across = math.sin(math.radians(angle)), math.cos(math.radians(angle))
    depths = (_SLACK * style.measure(label) * along + line_count(label) * style.line / 2 * across for label in labels)
    return max(depths, default=0)


def _slot(ax: Axes, style: Style) -> Bbox:
    """The room of the user's Axes, in points: their box, and the margins that any axis labels would take."""
    box, margin = _box_in_points(ax), 3 * style.size
    return Bbox.from_extents(max(box.x0 - margin, 0), max(box.y0 - margin, 0), box.x1, box.y1)


def _round_numbers(low: float, high: float, steps: int, whole: bool = False) -> tuple[list[float], list[str]]:
    slack = (high - low) * 1e-9
    found = MaxNLocator(steps, steps=[1, 2, 5, 10], integer=whole).tick_values(low, high)
    indices = [float(place) for place in found if low - slack <= place <= high + slack] or [low]
    digits = max(-math.floor(math.log10(found[1] - found[0]) + 1e-6), 0)
    labels = [f"{place:z,.{digits}f}" if abs(place) < 1e9 and digits < 9 else f"{place:.3g}" for place in indices]
    return indices, [label.replace("-", "−") for label in labels]


def _legend_of(ax: Axes, entries: Sequence[Entry], width: float, style: Style, *, extra: bool) -> Legend:
    """A legend in as few rows as the width allows, to be anchored by its upper left corner.

    Axes have one legend of their own; an `extra` one is added beside that.
    """
    handle = (_HANDLE + _HANDLE_GAP) * style.small
    labels = _labels(entries, width - handle, style)
    for rows in range(1, len(labels) + 1):
        # As matplotlib deals the entries: the first columns take one more.
        columns = np.array_split(np.array(labels, object), math.ceil(len(labels) / rows))
        gaps = (len(columns) - 1) * _COLUMN_GAP * style.small
        if gaps + sum(handle + max(map(style.measure, column)) for column in columns) <= width:
            break
    make: Any = partial(Legend, ax) if extra else ax.legend
    legend: Legend = make(
        [entry.handle for entry in entries],
        ["name"] * len(labels),  # matplotlib would drop a label that starts with an underscore.
        loc="upper left",
        ncols=len(columns),
        prop=style.text()["fontproperties"],
        frameon=False,
        borderpad=0,
        borderaxespad=0,
        handlelength=_HANDLE,
        handletextpad=_HANDLE_GAP,
        columnspacing=_COLUMN_GAP,
        labelspacing=_ROW_GAP,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **style.text())
    if extra:
        ax.add_artist(legend).set_clip_on(False)
    return legend


def _labels(entries: Sequence[Entry], room: float, style: Style) -> list[str]:
    beside_names = [style.measure(f" {entry.words}") for entry in entries if entry.name and entry.words]
    name_room = max(room - max(beside_names, default=0), room / 2)
    names = iter(shortened([entry.name for entry in entries if entry.name], name_room, style))
    return [wrapped(f"{next(names) if entry.name else ''} {entry.words}".strip(), room, style) for entry in entries]
