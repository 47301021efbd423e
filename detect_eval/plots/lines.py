"""Curves as lines: exact but thinned for drawing, and one for each class."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from detect_eval.arrays import Floats, Ints, starts_run
from detect_eval.messages import InputError, counted
from detect_eval.metrics.curves import Curve
from detect_eval.options.output import FigureOptions
from detect_eval.plots.classes import class_numbers, without_objects
from detect_eval.plots.sheet import Entry, Sheet
from detect_eval.plots.style import COLOURS, INK, line_look
from detect_eval.result import Result

MEASURES = {"f1": "F1", "precision": "Precision", "recall": "Recall"}
# Finer than a printed line is wide, at any of the named widths.
_STRIPS = 600
# In all the faint lines together.
_FAINT_POINTS = 12_000

Points: TypeAlias = tuple[Floats, Floats]


def score_range(results: Iterable[Result]) -> tuple[float, float]:
    """The ends of the threshold axis: 0 to 1, or further if scores or thresholds lie outside that."""
    values = [0.0, 1.0]
    for result in results:
        score, applied = result.details.ranking.score, result.details.operating_point
        values += [*score[:1], *score[-1:], *np.ravel([] if applied is None else applied)]
    low, high = float(min(values)), float(max(values))
    step = 10.0 ** math.floor(math.log10((high - low) / 2))
    return math.floor(low / step) * step, math.ceil(high / step) * step


def lowest_score(result: Result) -> float:
    """Nothing is known below it, so curves start there. Without predictions, 0."""
    return float(result.details.ranking.score[-1]) if len(result.details.ranking) else 0.0


def start_words(results: Iterable[Result], verb: str = "start") -> str:
    """The sentence on where curves start, unless they all look as if they started at 0."""
    scores = [float(f"{lowest_score(result):.3g}") for result in results]
    low, high = min(scores), max(scores)
    if low >= 0 and high < 0.01:
        return ""
    return f"Curves {verb} at the lowest " + (f"score, {low:g}." if low == high else f"scores, {low:g} to {high:g}.")


def with_none_kept(curve: Curve, measure: str) -> float:
    """The value above the highest score."""
    return math.nan if measure == "precision" or np.isnan(curve.recall[:1]).any() else 0.0


def value_at(curve: Curve, measure: str, threshold: float) -> float:
    """The curve's "f1", "precision" or "recall" at any threshold."""
    kept = len(curve) - int(np.searchsorted(curve.threshold[::-1], threshold))
    return float(getattr(curve, measure)[kept - 1]) if kept else with_none_kept(curve, measure)


def steps(result: Result, curve: Curve, measure: str, top: float) -> Points:
    """A measure as the threshold falls from `top` to the lowest score. Each value holds down to the next point."""
    values = getattr(curve, measure)
    points = thinned(curve.threshold, values)
    x, y = np.append(top, curve.threshold[points]), np.append(with_none_kept(curve, measure), values[points])
    return np.append(x, lowest_score(result)), np.append(y, y[-1])


def by_recall(curve: Curve) -> Points:
    """Precision against recall, as the threshold falls."""
    points = thinned(curve.recall, curve.precision)
    # The first precision holds from a recall of 0, so even a curve of one point can be seen.
    x, y = curve.recall[points], curve.precision[points]
    return np.append(0 * x[:1], x), np.append(y[:1], y)


def line(sheet: Sheet, points: Points, **look: Any) -> Line2D | None:
    """None if there is nothing to see."""
    defined = np.column_stack(points)[~np.isnan(points[0] + points[1])]
    if (defined == defined[:1]).all():
        return None
    plain: dict[str, Any] = {"linewidth": sheet.style.stroke, "solid_capstyle": "butt"}
    return sheet.ax.plot(*points, **plain | look)[0]


def bold(sheet: Sheet) -> dict[str, Any]:
    """The look of the line of all classes."""
    return {"color": INK, "linewidth": 1.7 * sheet.style.stroke, "zorder": 3}


def band(sheet: Sheet, x: Floats, low: Floats, high: Floats, colour: str = INK) -> Artist:
    return sheet.ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0, zorder=1.7)


def thinned(x: Floats, y: Floats) -> Ints:
    """The points to draw of a curve whose `x` never turns back. Undefined points are left out.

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
    """Every class with objects gets a line: in colour and named if it is picked out, else thin and faint."""

    classes: Sequence[str]
    objects: Ints
    named: Ints

    @classmethod
    def of(cls, result: Result, highlight: str | Sequence[str]) -> "ClassLines":
        objects = result.per_class.objects
        named = class_numbers(result.classes, FigureOptions.of({"highlight": highlight}).highlight, "--highlight")
        if len(named) > len(COLOURS):
            raise InputError(f"--highlight: there are {len(COLOURS)} colours, for {len(named)} classes. Name fewer.")
        if len(named) == 0 and len(objects) > 1 and np.count_nonzero(objects) <= len(COLOURS):
            named = np.flatnonzero(objects)
        return cls(result.classes, objects, named)

    def draw(
        self,
        sheet: Sheet,
        exact: Callable[[int], Points],
        coarse: Callable[[int], Points],
        detail: Callable[[int], str],
        **look: Any,
    ) -> list[Entry]:
        """Returns the entries for the legend.

        `exact` gives a class's points, and `coarse` about so many points of every class, as (classes, points).
        """
        entries, lineless = [], 0
        for number, label in enumerate(self.named.tolist()):
            own = look | line_look(number) | {"linewidth": 0.9 * sheet.style.stroke}
            if self.objects[label] and (drawn := line(sheet, exact(label), **own)):
                entries.append(Entry(drawn, detail(label), name=self.classes[label] or '""'))
            else:
                lineless += bool(self.objects[label])
        others = np.setdiff1d(np.flatnonzero(self.objects), self.named)
        if len(others) and len(self.classes) > 1:
            x, y = np.broadcast_arrays(*coarse(int(np.clip(_FAINT_POINTS // len(others), 24, 240))))
            paths = [path for path in map(_corners, x[others], y[others]) if len(path) > 1]
            lineless += len(others) - len(paths)
            if paths:
                words = counted(len(paths), "other class" if entries else "class")
                entries.append(Entry(_faint(sheet, paths), words))
        no_line = f"Too few points for a line: {counted(lineless, 'class')}." * bool(lineless)
        sheet.left_out(without_objects(self.objects), no_line)
        return entries


def _corners(x: Floats, y: Floats) -> Floats:
    """(N, 2): the defined points, less those that repeat or lie within a level stretch."""
    points = np.column_stack([x, y])[~np.isnan(x + y)]
    points = points[starts_run(points[:, 0]) | starts_run(points[:, 1])]
    moved = starts_run(points[:, 1])
    corners: Floats = points[moved | np.roll(moved, -1)]
    return corners


def _faint(sheet: Sheet, paths: list[Floats]) -> Line2D:
    """The more lines the fainter each, so that their shade shows where most classes lie. Returns one for the legend."""
    look: dict[str, Any] = {"color": "#4d6b85", "linewidth": 0.4 * sheet.style.stroke}
    alpha = float(np.clip(2.2 / math.sqrt(len(paths)), 0.05, 0.55))
    sheet.ax.add_collection(LineCollection(paths, alpha=alpha, zorder=1.6, **look), autolim=False)
    return Line2D([], [], alpha=0.6, **look)
