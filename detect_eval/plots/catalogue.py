"""The figures of an output folder."""

from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes

from detect_eval import plots
from detect_eval.comparison import Comparison
from detect_eval.options.output import FIGURES, FIGURES_OF_A_COMPARISON, FIGURES_OF_A_RUN, FigureOptions
from detect_eval.parallel import process_map
from detect_eval.plots.saving import each_type
from detect_eval.result import Result
from detect_eval.text.markup import latex_caption

_OF_TWO_MODELS = ("class_gains", "matrix_difference")


def drawers(evaluated: Result | Comparison, options: FigureOptions) -> dict[str, Callable[[], Axes]]:
    """What draws each figure, by its files' stem. Of several models, a figure of one ends in that model's place."""
    found: dict[str, Callable[[], Axes]] = {}
    names = options.figure_names(FIGURES_OF_A_RUN if isinstance(evaluated, Result) else FIGURES_OF_A_COMPARISON)
    for name in names:
        keywords = options.look | {option: getattr(options, option) for option in FIGURES[name]}
        if name == "ap_curve" and options.ap_class and sum("highlight" in FIGURES[each] for each in names) > 1:
            del keywords["highlight"]  # It is meant for the other curves.
        draw = partial(getattr(plots, name.removesuffix("_normalised")), evaluated, **keywords)
        if isinstance(evaluated, Comparison) and name in _OF_TWO_MODELS and len(evaluated.names) > 2:
            found |= {f"{name}_{place}": partial(draw, model=m) for place, m in enumerate(evaluated.names[1:], 2)}
        elif name != "benchmark_matrix" or name in options.figures or getattr(evaluated, name) is not None:
            found[name] = draw
    return found


def figure_files(evaluated: Result | Comparison, options: FigureOptions) -> dict[str, bytes]:
    """Each figure in each file type, and its caption, by file name."""
    found = drawers(evaluated, options)

    def files(stem: str) -> dict[str, bytes]:
        ax = found[stem]()
        caption, label = plots.caption(ax), f"fig:{stem.replace('_', '-')}"
        captions = {
            "caption.txt": f"{caption}\n".encode(),
            "caption.tex": f"{latex_caption(caption, label)}\n".encode(),
        }
        return {f"{stem}.{end}": content for end, content in (each_type(ax, options.figure_formats) | captions).items()}

    return {name: content for made in process_map(files, found, uneven=True) for name, content in made.items()}
