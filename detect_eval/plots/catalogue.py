"""The figures of an output folder, by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.axes import Axes

from detect_eval import plots
from detect_eval.comparison import Comparison
from detect_eval.options.output import FigureOptions
from detect_eval.plots.saving import rendered
from detect_eval.result import Result

_OF_A_RUN = (
    *("confusion_matrix", "confusion_matrix_normalised", "f1_curve", "precision_curve", "recall_curve"),
    *("precision_recall_curve", "top_confusions", "per_class", "reliability"),
)
_OF_A_COMPARISON = ("f1_curves", "precision_recall_curves", "gains", "class_gains", "matrix_difference")


def figures(evaluated: Result | Comparison, options: FigureOptions) -> dict[str, Axes]:
    """Each figure by the stem of its file name. Of several models, a figure of one ends in that model's place."""
    drawers: dict[str, Callable[..., Any]] = {}
    for name in _OF_A_RUN if isinstance(evaluated, Result) else _OF_A_COMPARISON:
        draw = getattr(plots, name.removesuffix("_normalised"))
        if name == "confusion_matrix_normalised":
            drawers[name] = partial(draw, normalise=options.normalise)
        elif isinstance(evaluated, Comparison) and name in _OF_A_COMPARISON[-2:] and len(evaluated.names) > 2:
            drawers |= {f"{name}_{place}": partial(draw, model=m) for place, m in enumerate(evaluated.names[1:], 2)}
        else:
            drawers[name] = draw
    return {name: draw(evaluated, **options.look) for name, draw in drawers.items()}


def figure_files(evaluated: Result | Comparison, options: FigureOptions) -> dict[str, bytes]:
    return rendered(figures(evaluated, options), options.figure_formats) if options.figure_formats else {}
