"""Lay out one plot at its printed size. Text is measured as it is added. Lengths are in points."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D, Bbox, Transform, offset_copy

from detect_eval.arrays import Floats
from detect_eval.messages import InputError
from detect_eval.options.output import POINTS_PER_INCH, LookOptions
from detect_eval.plots.fonts import package_settings, true_type_fonts
from detect_eval.plots.legend import Entry, add_legend
from detect_eval.plots.saving import DOTS_PER_INCH, figure_bytes
from detect_eval.plots.style import FAINT, INK, MUTED, Style, elided, line_count, wrapped
from detect_eval.result import Result
from detect_eval.text.words import printable, sentences

# The blank margin around a figure.
_EDGE = 2.0
# Some fonts' kerning makes a long line this much wider than the sum of its characters.
_KERNING_SLACK = 1.015
_PARENTHESES = re.compile(r" \([^()]*\)")

Source = TypeVar("Source")


def checked(source: Source, kind: type = Result) -> Source:
    """Return what a figure is asked to draw, or raise if it is not of this type."""
    if not isinstance(source, kind):
        function = "evaluate" if kind is Result else "compare"
        raise InputError(
            f"This figure takes a {kind.__name__}, not {type(source).__name__}. Pass what `{function}` returned.",
            code="wrong-type",
        )
    return source


def caption(ax: Axes) -> str:
    """Return the caption of a figure.

    Parameters
    ----------
    ax : Axes
        What one of the plotting functions returned.

    Returns
    -------
    str
        Plain text that says what the figure shows, how it was counted and what it leaves out.
    """
    return str(ax.get_label())


class PrintFigure(Figure):
    """A figure that keeps its fonts under a plain `savefig`."""

    def savefig(self, *args: Any, **keywords: Any) -> None:
        with true_type_fonts(self):
            super().savefig(*args, **{"dpi": DOTS_PER_INCH, **keywords})


class PrintAxes(Axes):
    """The only Axes of a figure that was sized to fit it."""

    def set_title(self, *args: Any, **keywords: Any) -> Text:
        """Set a title as usual, and make the figure taller to hold it."""
        title = super().set_title(*args, **keywords)
        figure: Any = self.figure
        headings = [text for text in self.texts if text.get_gid() in ("conditions", "title")]
        with package_settings():
            top = max(text.get_window_extent().y1 for text in (title, *headings))
        needed = top / figure.dpi + 2 * _EDGE / POINTS_PER_INCH
        if title.get_text() and needed > figure.get_figheight():
            box = self.bbox.frozen()
            figure.set_figheight(needed)
            self.set_position(box.transformed(figure.transFigure.inverted()))
            self.set_in_layout(True)
        return title

    def _repr_svg_(self) -> str:
        """Show the figure in a notebook, since pyplot does not know of it."""
        return figure_bytes(self, "svg").decode()


def _new_axes() -> Axes:
    """Return Axes on a figure that pyplot does not keep, so that no backend starts and nothing has to be closed."""
    figure = PrintFigure()
    FigureCanvasAgg(figure)
    return figure.add_axes((0, 0, 1, 1), axes_class=PrintAxes)


def _box_in_points(ax: Axes) -> Bbox:
    """Return the position that the user, or their layout engine, gave to the Axes."""
    return ax.get_position(original=True).transformed(_points_to_figure(ax).inverted())


def _points_to_figure(ax: Axes) -> Transform:
    return Affine2D().scale(*(ax.figure.dpi / POINTS_PER_INCH / np.array(ax.figure.bbox.size)))


@dataclass(frozen=True, eq=False)
class Inset:
    """An Axes locator that keeps room for labels and legend inside the Axes' position, wherever a layout moves it."""

    shift: Floats
    """Shape (2, 2): how far the lower left and the upper right corner move."""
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
    """Draw on the user's Axes, or on a new figure. `names` is the user's text that it may show."""
    with package_settings():
        yield Sheet(ax, Style.of(options, names, default_width))


class Sheet:
    """A plot with its labels, heading and legend.

    Draw on `ax`, set up the axes, add the conditions and a legend, and finally call `place`.
    """

    def __init__(self, ax: Axes | None, style: Style) -> None:
        self.style, self.owns_figure = style, ax is None
        self.ax = ax = _new_axes() if ax is None else ax
        self.slot = Bbox.from_bounds(0, 0, style.width, style.max_height) if self.owns_figure else _slot(ax, style)
        self.left = self.right = self.bottom = _EDGE  # The margins that the labels so far need.
        self.headroom = 0.0  # For column headings above the plot.
        self.gap = style.small * 0.45
        self._description = ""
        self._conditions: list[str] = []
        self._left_out: list[str] = []
        self._legends: list[tuple[Legend, float]] = []
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[:].set(linewidth=0.6 * style.stroke, edgecolor=MUTED)
        ax.set_axisbelow(True)

    @property
    def width(self) -> float:
        """The whole width, for the plot and its labels."""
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
        ticks: Sequence[float],
        labels: Sequence[str],
        *,
        grid: bool = False,
        style: Style | None = None,
    ) -> None:
        """Set the y axis's title and ticks, and widen the left margin for them."""
        style, axis = style or self.style, self.ax.yaxis
        label_extent = self._ticks(axis, grid) + _KERNING_SLACK * max(map(style.measure, labels), default=0)
        axis.set_ticks(ticks, labels, **style.text())
        for text, label in zip(axis.get_majorticklabels(), labels, strict=True):
            text.set_verticalalignment("center" if "\n" in label else "center_baseline")
        axis.set_label_text(title, **style.text(style.size))
        axis.set_label_coords(0, 0.5, self.shifted(-label_extent - self.gap, 0))
        self.left = _EDGE + label_extent + (self.gap + style.size * style.leading if title else 0)

    def x_axis(
        self,
        title: str,
        ticks: Sequence[float],
        labels: Sequence[str],
        *,
        grid: bool = False,
        angle: int = 0,
        style: Style | None = None,
    ) -> None:
        """Set the x axis's title and ticks, with labels rotated by `angle`, and deepen the bottom margin for them."""
        style, axis = style or self.style, self.ax.xaxis
        rotated = {"rotation": angle, "rotation_mode": "anchor", "ha": "right", "va": "center"}
        label_extent = self._ticks(axis, grid, 0.35 * style.small if angle == 45 else 0) + label_depth(
            labels, angle, style
        )
        axis.set_ticks(ticks, labels, **style.text(), **rotated if angle else {"va": "top"})
        title = wrapped(title, self.plot_width + 2 * (min(self.left, self.right) - _EDGE), style, style.size)
        axis.set_label_text(title, **style.text(style.size))
        axis.set_label_coords(0.5, 0, self.shifted(0, -label_extent - self.gap / 2))
        self.bottom = _EDGE + label_extent + self.gap / 2 + line_count(title) * style.size * style.leading

    def y_scale(self, title: str) -> None:
        """Set a y axis from 0 to 1, with a little room so that a line along either end stays whole."""
        self.y_axis(title, *_round_numbers(0, 1, 5), grid=True)
        self.ax.set_ylim(-0.012, 1.02)

    def x_scale(self, title: str, low: float = 0, high: float = 1, *, whole: bool = False) -> None:
        """Set a numeric x axis with as many round numbers as fit. Call it after the y axis."""
        for steps in (5, 4, 2, 1):
            ticks, labels = _round_numbers(low, high, steps, whole)
            widest = max(map(self.style.measure, labels))
            if (widest + self.style.small) * (len(labels) + 0.5) <= self.plot_width:
                break
        self.left, self.right = (max(margin, _EDGE + widest / 2) for margin in (self.left, self.right))
        self.x_axis(title, ticks, labels, grid=True)
        self.ax.set_xlim(low, high)

    def log_x_scale(self, title: str, low: float, high: float) -> None:
        """Set a logarithmic x axis between two powers of ten. Call it after the y axis."""
        ticks = np.logspace(math.log10(low), math.log10(high), round(math.log10(high / low)) + 1).tolist()
        step = math.ceil(len(ticks) * self.style.measure("0.001  ") / self.plot_width)
        labels = ["" if index % step else f"{tick:g}" for index, tick in enumerate(ticks)]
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
        self.x_axis(title, ticks, labels, grid=True)
        self.ax.set_xlim(low, high)

    def describe(self, *parts: str) -> None:
        """Set the start of the caption: what the figure shows and how to read it. Empty sentences are skipped."""
        self._description = sentences(*parts)

    def conditions(self, *parts: str) -> None:
        """Set the sentences on how it was counted, the most important first. They go into the caption and grey line."""
        self._conditions = list(filter(None, parts))

    def left_out(self, *parts: str) -> None:
        """Add sentences on what the figure does not show. They follow the conditions."""
        self._left_out += filter(None, parts)

    def legend(self, entries: Sequence[Entry]) -> None:
        """Add a legend under the plot, where it hides nothing. A second one goes under the first."""
        if entries:
            legend = add_legend(self.ax, entries, self.width, self.style, extra=bool(self._legends))
            height = legend.get_window_extent().height * POINTS_PER_INCH / self.ax.figure.dpi
            self._legends.append((legend, self.gap + height + _EDGE / 2))

    def point(self, x: Any, y: Any, colour: str = INK, size: float = 5, **look: Any) -> Line2D:
        """Draw a dot, or several, above the lines. `size` is in line widths."""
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
        """Give the plot this size, by default that of a curve, and put the heading and legends around it."""
        ax, slot = self.ax, self.slot
        ax.set_label(printable(sentences(self._description, *self._conditions, *self._left_out)))
        width = min(width or self.plot_width, self.plot_width)
        if height is None:
            height = min(width * (0.72 if width < 40 * self.style.size else 0.5), self.plot_height)
            height = max(height, 8 * self.style.line) if self.owns_figure else self.plot_height
        under = self.bottom + self._legend_height
        if self.owns_figure:
            slot = Bbox.from_bounds(0, 0, slot.width, math.ceil(under + height + self._top))
            figure: Any = ax.figure
            figure.set_size_inches(slot.width / POINTS_PER_INCH, slot.height / POINTS_PER_INCH)
        else:
            height = min(height, self.plot_height)
        left = self.left + (self.plot_width - width) / 2
        box = Bbox.from_bounds(slot.x0 + left, slot.y1 - self._top - height, width, height)
        if self.owns_figure:
            ax.set_position(box.transformed(_points_to_figure(ax)))
            ax.set_in_layout(True)
        else:
            ax.set_axes_locator(Inset(box.get_points() - _box_in_points(ax).get_points(), ax.get_subplotspec()))
        # Over a narrow plot, which is centred, the heading moves in as far as its length allows.
        longest = max(self.style.measure(self._grey_line), self.style.measure(self._title, self._title_size))
        self._draw_heading(_EDGE - left + max(min(left - self.left, self.width - _KERNING_SLACK * longest), 0))
        drop = self.bottom - _EDGE
        for legend, legend_height in self._legends:
            legend.set_bbox_to_anchor((0, 0), self.shifted(_EDGE - left, -drop - self.gap))
            drop += legend_height
        return ax

    @property
    def _title(self) -> str:
        return wrapped(
            self.style.drawable(self.style.title or ""), self.width / _KERNING_SLACK, self.style, self._title_size
        )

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

    @property
    def _grey_line(self) -> str:
        """As many of the conditions as fit on one line. The caption has them all."""
        parts = [self.style.drawable(part) for part in (*self._conditions, *self._left_out)]
        if not parts or not self.style.conditions:
            return ""
        width = self.width / _KERNING_SLACK
        for count in range(len(parts), 0, -1):
            if self.style.measure(line := sentences(*parts[:count])) <= width:
                return line
        # Even the first sentence is too long: drop what is in brackets, and then its last clauses.
        line = _PARENTHESES.sub("", parts[0])
        clauses = line.split(", ")
        while len(clauses) > 1 and self.style.measure(line) > width:
            clauses.pop()
            line = ", ".join([*clauses, "…"])
        return elided(line, width, self.style)

    def _draw_heading(self, left: float) -> None:
        """Draw the grey line, and the figure's title above it, starting `left` of the plot's left edge."""
        ax, style, usual = self.ax, self.style, self.shifted(left, self.headroom + 1.5 * self.gap)

        def anchor(renderer: Any) -> Transform:
            """Move the heading above any title that the user sets on the Axes, before or after we draw."""
            x, y = usual.transform((0, 1))
            titles = {child for child in ax.get_children() if isinstance(child, Text)}.difference(ax.texts)
            tops = [title.get_window_extent(renderer).y1 for title in titles if title.get_text()]
            return Affine2D().translate(x, max([y, *(top + renderer.points_to_pixels(self.gap) for top in tops)]))

        def write(text: str, above: float, **look: Any) -> None:
            if text:
                position: dict[str, Any] = {"xycoords": anchor, "xytext": (0, above), "textcoords": "offset points"}
                ax.annotate(text, (0, 0), va="bottom", annotation_clip=False, **position, **look)

        write(self._grey_line, 0, gid="conditions", **style.text(colour=MUTED))
        write(self._title, line_count(self._grey_line) * style.line, gid="title", **style.text(self._title_size))

    def _ticks(self, axis: Any, grid: bool, extra_pad: float = 0) -> float:
        """Set the ticks' look, and return how far from the plot their labels start."""
        stroke = self.style.stroke
        length, pad = 2.5 * stroke * grid, 2.5 * stroke + extra_pad
        look = {"grid_color": FAINT, "grid_linewidth": 0.5 * stroke, "color": MUTED, "width": 0.6 * stroke}
        marks = {"left" if axis is self.ax.yaxis else "bottom": grid}
        axis.set_tick_params(gridOn=grid, length=length, pad=pad, direction="out", **look, **marks)
        return length + pad

    def shifted(self, x: float, y: float, coordinates: Transform | None = None) -> Transform:
        """Return a transform, by default the Axes' own, shifted by `x` and `y` points."""
        figure: Any = self.ax.figure
        return offset_copy(coordinates or self.ax.transAxes, figure, x, y, units="points")


def label_depth(labels: Sequence[str], angle: int, style: Style) -> float:
    """Return how far labels that are rotated by this angle extend below the plot."""
    if not angle:
        return max(map(line_count, labels), default=0) * style.line
    along, across = math.sin(math.radians(angle)), math.cos(math.radians(angle))
    depths = (
        _KERNING_SLACK * style.measure(label) * along + line_count(label) * style.line / 2 * across for label in labels
    )
    return max(depths, default=0)


def _slot(ax: Axes, style: Style) -> Bbox:
    """Return the space of the user's Axes: their box, plus the margins that any axis labels would take."""
    box, margin = _box_in_points(ax), 3 * style.size
    return Bbox.from_extents(max(box.x0 - margin, 0), max(box.y0 - margin, 0), box.x1, box.y1)


def _round_numbers(low: float, high: float, steps: int, whole: bool = False) -> tuple[list[float], list[str]]:
    """Return the positions and labels of ticks at round numbers, with at most `steps` intervals between them."""
    tolerance = (high - low) * 1e-9
    candidates = MaxNLocator(steps, steps=[1, 2, 5, 10], integer=whole).tick_values(low, high)
    ticks = [float(tick) for tick in candidates if low - tolerance <= tick <= high + tolerance] or [low]
    digits = max(-math.floor(math.log10(candidates[1] - candidates[0]) + 1e-6), 0)
    labels = [f"{tick:z,.{digits}f}" if abs(tick) < 1e9 and digits < 9 else f"{tick:.3g}" for tick in ticks]
    return ticks, [label.replace("-", "−") for label in labels]
