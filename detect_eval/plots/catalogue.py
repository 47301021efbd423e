"""The figures of an output folder, each as a job that gives its files."""

from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes

from detect_eval import plots
from detect_eval.comparison import Comparison
from detect_eval.options.output import FIGURES, FIGURES_OF_A_COMPARISON, FIGURES_OF_A_RUN, FigureOptions
from detect_eval.plots.saving import figure_bytes
from detect_eval.result import Result
from detect_eval.text.markup import latex_caption

_OF_TWO_MODELS = ("class_gains", "matrix_difference")


def drawers(evaluated: Result | Comparison, options: FigureOptions) -> dict[str, Callable[[], Axes]]:
    """What draws each figure, by its files' stem. Of several models, a figure of one ends in that model's place."""
    found: dict[str, Callable[[], Axes]] = {}
    for name in options.figure_names(FIGURES_OF_A_RUN if isinstance(evaluated, Result) else FIGURES_OF_A_COMPARISON):
        keywords = options.look | {option: getattr(options, option) for option in FIGURES[name]}
        draw = partial(getattr(plots, name.removesuffix("_normalised")), evaluated, **keywords)
        if isinstance(evaluated, Comparison) and name in _OF_TWO_MODELS and len(evaluated.names) > 2:
            found |= {f"{name}_{place}": partial(draw, model=m) for place, m in enumerate(evaluated.names[1:], 2)}
        else:
            found[name] = draw
    return found


def figure_jobs(evaluated: Result | Comparison, options: FigureOptions) -> list[Callable[[], dict[str, bytes]]]:
    def files(stem: str, draw: Callable[[], Axes]) -> dict[str, bytes]:
        ax = draw()
        return {
            **{f"{stem}.{file_type}": figure_bytes(ax, file_type) for file_type in options.figure_formats},
            f"{stem}.caption.txt": f"{plots.caption(ax)}\n".encode(),
            f"{stem}.caption.tex": f"{latex_caption(plots.caption(ax), 'fig:' + stem.replace('_', '-'))}\n".encode(),
        }

    return [partial(files, stem, draw) for stem, draw in drawers(evaluated, options).items()]


def figure_files(evaluated: Result | Comparison, options: FigureOptions) -> dict[str, bytes]:
    return {name: content for job in figure_jobs(evaluated, options) for name, content in job().items()}
