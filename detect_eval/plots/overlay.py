"""One model or several in a figure. A method with several seeds is drawn as their mean, with its spread."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.comparison import Comparison
from detect_eval.messages import InputError
from detect_eval.plots.legend import Entry
from detect_eval.plots.lines import Points, band, bold, line, thinned
from detect_eval.plots.sheet import Sheet
from detect_eval.plots.style import INK, line_look
from detect_eval.result import Result
from detect_eval.text.comparison_tables import point_words
from detect_eval.text.methods import conditions, figure_point, users_text
from detect_eval.text.words import decimal


def runs_of(source: Result | Comparison) -> Mapping[str, Sequence[Result]]:
    """Each model's results, one for each seed. A single result has no name."""
    if not isinstance(source, Result | Comparison):
        raise InputError(f"This figure takes what `evaluate` or `compare` returned, not {type(source).__name__}.")
    return source.runs if isinstance(source, Comparison) else {"": (source,)}


def source_text(source: Result | Comparison) -> tuple[str, ...]:
    """All that a figure may show of the user's own words."""
    return (*source.names, *source.classes) if isinstance(source, Comparison) else users_text(source)


def source_point(source: Result | Comparison) -> str:
    """The sentence on the threshold and the rules."""
    if isinstance(source, Result):
        return figure_point(source)
    return f"Each model at {point_words(source)}; {conditions(source.baseline)}."


def all_runs(source: Result | Comparison) -> list[Result]:
    return [run for runs in runs_of(source).values() for run in runs]


def overlay(
    sheet: Sheet,
    source: Result | Comparison,
    points: Callable[[Result], Points],
    detail: Callable[[Sequence[Result]], str],
    drawstyle: str = "default",
) -> None:
    """A line for each model, and the legend."""
    entries, lineless = [], []
    for number, (name, runs) in enumerate(runs_of(source).items()):
        look = line_look(number) | {"linewidth": 1.2 * sheet.style.stroke} if name else bold(sheet)
        colour: Any = look["color"]
        curves = list(map(points, runs))
        if len(runs) == 1:
            drawn = line(sheet, curves[0], drawstyle=drawstyle, **look)
        else:
            x, y = _on_shared_steps(curves, stepped=drawstyle != "default")
            band(sheet, x, y.mean(axis=0) - deviation(y), y.mean(axis=0) + deviation(y), colour)
            drawn = line(sheet, (x, y.mean(axis=0)), **look)
        entries += [Entry(drawn, name, detail(runs))] if drawn else []
        lineless += [name] * (drawn is None)
    sheet.legend(entries)
    sheet.left_out(
        f"No line for {', '.join(lineless) or 'this model'}: it has no predictions, or there are no objects."
        * bool(lineless)
    )


def _on_shared_steps(curves: list[Points], *, stepped: bool) -> Points:
    """Places along the stretch that all curves cover, and (curves, places) their values there."""
    if not all(len(x) for x, _ in curves):
        return np.zeros(0), np.zeros((len(curves), 0))
    low, high = max(x.min() for x, _ in curves), min(x.max() for x, _ in curves)
    places = np.unique(np.concatenate([x for x, _ in curves]).clip(low, max(low, high)))
    # A curve may jump at a place, so each is read just before and just after.
    shared = np.column_stack([np.nextafter(places, -np.inf), np.nextafter(places, np.inf)]).ravel()[1:-1]

    def values(x: Floats, y: Floats) -> Floats:
        way = -1 if x[0] > x[-1] else 1
        held: Floats = y[np.searchsorted(way * x, way * shared, "right").clip(1) - 1]
        return held if stepped else np.interp(shared, x[::way], y[::way])

    table = np.array([values(*curve) for curve in curves])
    kept = thinned(np.arange(len(shared), dtype=np.float64), table.mean(axis=0))
    return shared[kept], table[:, kept]


def dots(sheet: Sheet, source: Result | Comparison, place: Callable[[Result], tuple[Any, Any]]) -> None:
    """Each run's operating point."""
    for number, (name, runs) in enumerate(runs_of(source).items()):
        x, y = np.array([place(run) for run in runs], np.float64).T
        sheet.point(x, y, line_look(number)["color"] if name else INK, 5 if len(runs) == 1 else 3.6)


def deviation(by_seed: Floats) -> Floats:
    found: Floats = by_seed.std(axis=0, ddof=int(len(by_seed) > 1))
    return found


def spread(values: Sequence[float], *, percent: bool) -> str:
    """ "0.812", or of several seeds "0.812 ± 0.004"."""
    by_seed, digits = np.array(values) * (100 if percent else 1), 1 if percent else 3
    several = len(values) > 1 and not math.isnan(by_seed.mean())
    return decimal(by_seed.mean(), digits) + f" ± {deviation(by_seed):.{digits}f}" * several


def in_percent(source: Result | Comparison) -> bool:
    """Legends follow a comparison's tables."""
    return isinstance(source, Comparison) and source.options.percent


def seed_words(source: Result | Comparison, mean: str = "Lines", around: str = "bands") -> str:
    low, *_, high = sorted(2 * [len(runs) for runs in runs_of(source).values()])
    seeds = high if low == high else f"{low} to {high}"
    return f"{mean} are means over {seeds} seeds, and {around} reach one standard deviation either way." * (high > 1)
