"""Draw curves as lines: thinned without losing a peak, and one for each class."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from detect_eval.arrays import Floats, Ints, starts_run
from detect_eval.messages import InputError, counted, mention
from detect_eval.metrics.curves import Curve, PrecisionRecall
from detect_eval.options.output import FigureOptions
from detect_eval.plots.classes import class_indices
from detect_eval.plots.legend import Entry
from detect_eval.plots.sheet import Sheet
from detect_eval.plots.style import COLOURS, INK, line_look
from detect_eval.result import Result

MEASURES = {"f1": "F1", "precision": "Precision", "recall": "Recall"}
# Thinning divides the x axis into this many strips, each narrower than a printed line.
_STRIPS = 600
# The number of points in all the faint lines together.
_FAINT_POINTS = 12_000
# A curve that starts at a lower score than this looks as if it started at 0.
_VISIBLE_SCORE = 0.01

Points: TypeAlias = tuple[Floats, Floats]


def score_range(results: Iterable[Result]) -> tuple[float, float]:
    """Return the ends of the threshold axis: 0 to 1, or further if scores or thresholds lie outside that."""
    values = [0.0, 1.0]
    for result in results:
        score, thresholds = result.details.ranking.score, result.details.operating_point
        values += [*score[:1], *score[-1:], *np.ravel([] if thresholds is None else thresholds)]
    low, high = float(min(values)), float(max(values))
    step = 10.0 ** math.floor(math.log10((high - low) / 2))
    return math.floor(low / step) * step, math.ceil(high / step) * step


def axis_title(title: str, results: Iterable[Result]) -> str:
    """Return the title of an x axis, with the lowest score if the curves visibly stop there."""
    scores = [float(f"{result.details.lowest_score or 0:.3g}") for result in results]
    low, high = min(scores), max(scores)
    if low >= 0 and high < _VISIBLE_SCORE:
        return title
    if high - low < _VISIBLE_SCORE:
        return f"{title} (lowest score {low:g})"
    return f"{title} (lowest scores {low:g} to {high:g})"


def value_above_all_scores(curve: Curve, measure: str) -> float:
    """Return the curve's value at a threshold that keeps no prediction."""
    return math.nan if measure == "precision" or np.isnan(curve.recall[:1]).any() else 0.0


def value_at(curve: Curve, measure: str, threshold: float) -> float:
    """Return the curve's "f1", "precision" or "recall" at any threshold."""
    kept = len(curve) - int(np.searchsorted(curve.threshold[::-1], threshold))
    return float(getattr(curve, measure)[kept - 1]) if kept else value_above_all_scores(curve, measure)


def steps(result: Result, curve: Curve, measure: str, highest: float) -> Points:
    """Return a measure from the threshold `highest` down to the lowest score. Each value holds until the next point."""
    below = np.flatnonzero(curve.threshold < highest)
    x, y = curve.threshold[below], getattr(curve, measure)[below]
    kept = thinned(x, y)
    x, y = np.append(highest, x[kept]), np.append(value_at(curve, measure, highest), y[kept])
    return np.append(x, result.details.lowest_score or 0), np.append(y, y[-1])


def by_recall(curve: Curve) -> Points:
    """Return precision against recall as the threshold falls, not interpolated."""
    points = thinned(curve.recall, curve.precision)
    # The first precision holds from a recall of 0, so even a curve of one point can be seen.
    x, y = curve.recall[points], curve.precision[points]
    return np.append(0 * x[:1], x), np.append(y[:1], y)


def line(sheet: Sheet, points: Points, **look: Any) -> Line2D | None:
    """Draw a line and return it, or return None if it has fewer than two distinct points."""
    defined = np.column_stack(points)[~np.isnan(points[0] + points[1])]
    if (defined == defined[:1]).all():
        return None
    plain: dict[str, Any] = {"linewidth": sheet.style.stroke, "solid_capstyle": "butt"}
    return sheet.ax.plot(*points, **plain | look)[0]


def bold(sheet: Sheet) -> dict[str, Any]:
    """Return the keywords for the line of the average over all classes."""
    return {"color": INK, "linewidth": 1.7 * sheet.style.stroke, "zorder": 3}


def band(sheet: Sheet, x: Floats, low: Floats, high: Floats, colour: str = INK) -> Artist:
    return sheet.ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0, zorder=1.7)


def thinned(x: Floats, y: Floats) -> Ints:
    """Return the indices of the points to draw of a curve whose `x` is monotonic. Undefined points are left out.

    Each narrow strip of x keeps its first, last, lowest and highest point, so every peak survives, the optimum too.
    """
    defined = np.flatnonzero(~np.isnan(x + y))
    if len(defined) <= _STRIPS:
        return defined
    x, y = x.take(defined), y.take(defined)
    span = x[-1] - x[0]
    start = np.flatnonzero(starts_run(((x - x[0]) / (span or 1) * _STRIPS).astype(np.int32)))
    length = np.diff(start, append=len(x))
    kept = [start, start + length - 1]
    for extreme in (np.minimum, np.maximum):
        at_extreme = np.flatnonzero(y == np.repeat(extreme.reduceat(y, start), length))
        kept.append(at_extreme[np.searchsorted(at_extreme, start)])
    return defined.take(np.unique(np.concatenate(kept)))


@dataclass(frozen=True)
class ClassLines:
    """A line for every class with objects: coloured and named if it is highlighted, else thin and faint."""

    classes: Sequence[str]
    objects: Ints
    """The number of objects of each class."""
    highlighted: Ints
    """Class indices."""

    @classmethod
    def of(cls, result: Result, highlight: str | Sequence[str]) -> "ClassLines":
        """Highlight the named classes. Without names, highlight all if there are colours enough."""
        objects = result.details.object_counts
        highlighted = class_indices(result.classes, FigureOptions.of({"highlight": highlight}).highlight, "highlight")
        if len(highlighted) > len(COLOURS):
            raise InputError(
                mention("highlight"),
                f" names {len(highlighted)} classes, but there are only {len(COLOURS)} colours. Name fewer.",
                code="too-many-classes",
            )
        if len(highlighted) == 0 and 1 < np.count_nonzero(objects) <= len(COLOURS):
            highlighted = np.flatnonzero(objects)
        return cls(result.classes, objects, highlighted)

    def draw(
        self,
        sheet: Sheet,
        exact: Callable[[int], Points],
        coarse: Callable[[int], Points],
        legend_words: Callable[[int], str],
        **look: Any,
    ) -> list[Entry]:
        """Draw the lines, and return their legend entries.

        `exact(label)` gives one class's points, and `legend_words(label)` what follows its name. `coarse(count)` gives
        about `count` points of every class, in arrays of shape (classes, points).
        """
        entries, without_line = [], 0
        for number, label in enumerate(self.highlighted.tolist()):
            if self.objects[label] == 0:
                continue
            keywords = look | line_look(number) | {"linewidth": 0.9 * sheet.style.stroke}
            if drawn := line(sheet, exact(label), **keywords):
                entries.append(Entry(drawn, legend_words(label), name=self.classes[label] or '""'))
            else:
                without_line += 1
        others = np.setdiff1d(np.flatnonzero(self.objects), self.highlighted)
        if len(others) and np.count_nonzero(self.objects) > 1:  # A single class would be hidden under the mean.
            x, y = np.broadcast_arrays(*coarse(int(np.clip(_FAINT_POINTS // len(others), 24, 240))))
            paths = [path for path in map(_corners, x[others], y[others]) if len(path) > 1]
            without_line += len(others) - len(paths)
            if paths:
                words = counted(len(paths), "other class" if entries else "class")
                entries.append(Entry(_faint(sheet, paths), words))
        if without_line:
            sheet.left_out(f"Too few points for a line: {counted(without_line, 'class')}.")
        return entries

    def draw_interpolated(self, sheet: Sheet, curves: PrecisionRecall) -> list[Entry]:
        """Draw each class's interpolated precision-recall curve, and return legend entries that give its AP."""

        def coarse(count: int) -> Points:
            points = np.unique(np.linspace(0, len(curves.recall) - 1, count).astype(int))
            return curves.recall[points], curves.precision[:, points]

        return self.draw(
            sheet,
            lambda label: (curves.recall, curves.precision[label]),
            coarse,
            lambda label: f"({curves.ap[label]:.3f})",
        )


def _corners(x: Floats, y: Floats) -> Floats:
    """Return the defined points as (points, 2), without those that repeat or lie inside a horizontal stretch."""
    points = np.column_stack([x, y])[~np.isnan(x + y)]
    points = points[starts_run(points[:, 0]) | starts_run(points[:, 1])]
    moved = starts_run(points[:, 1])
    corners: Floats = points[moved | np.roll(moved, -1)]
    return corners


def _faint(sheet: Sheet, paths: list[Floats]) -> Line2D:
    """Draw lines that are fainter the more there are, so their shade shows where most lie. Return a legend handle."""
    look: dict[str, Any] = {"color": "#4d6b85", "linewidth": 0.4 * sheet.style.stroke}
    alpha = float(np.clip(2.2 / math.sqrt(len(paths)), 0.05, 0.55))
    sheet.ax.add_collection(LineCollection(paths, alpha=alpha, zorder=1.6, **look), autolim=False)
    return Line2D([], [], alpha=0.6, **look)
