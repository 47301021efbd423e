"""The figures of an output folder."""

from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes

from detect_eval import plots
from detect_eval.comparison import Comparison
from detect_eval.options.output import FIGURES, FIGURES_OF_A_COMPARISON, FIGURES_OF_A_RUN, FigureOptions
from detect_eval.parallel import process_map
from detect_eval.plain import utf8
from detect_eval.plots.saving import figure_bytes
from detect_eval.result import Result
from detect_eval.text.markup import latex_caption

_OF_TWO_MODELS = ("class_gains", "matrix_difference")


def drawers(evaluated: Result | Comparison, options: FigureOptions) -> dict[str, Callable[[], Axes]]:
    """Return the function that draws each figure, by the stem of its files.

    With three or more models, a figure of one model against the baseline ends in that model's number: class_gains_2.
    """
    by_stem: dict[str, Callable[[], Axes]] = {}
    names = options.figure_names(FIGURES_OF_A_RUN if isinstance(evaluated, Result) else FIGURES_OF_A_COMPARISON)
    for name in names:
        keywords = options.look | {option: getattr(options, option) for option in FIGURES[name]}
        if name == "ap_curve" and options.ap_class and sum("highlight" in FIGURES[each] for each in names) > 1:
            del keywords["highlight"]  # It is meant for the other curves.
        draw = partial(getattr(plots, name.removesuffix("_normalised")), evaluated, **keywords)
        if isinstance(evaluated, Comparison) and name in _OF_TWO_MODELS and len(evaluated.names) > 2:
            for number, model in enumerate(evaluated.names[1:], 2):
                by_stem[f"{name}_{number}"] = partial(draw, model=model)
        elif name != "benchmark_matrix" or name in options.figures or getattr(evaluated, name) is not None:
            by_stem[name] = draw
    return by_stem


def figure_files(evaluated: Result | Comparison, options: FigureOptions) -> dict[str, bytes]:
    """Return each figure in each file type, and the captions if they are asked for, by file name."""
    by_stem = drawers(evaluated, options)

    def files_of(stem: str) -> dict[str, bytes]:
        ax = by_stem[stem]()
        files = {f"{stem}.{file_type}": figure_bytes(ax, file_type) for file_type in options.figure_formats}
        return files | _caption_files(ax, stem) if options.writes_captions else files

    return {name: content for files in process_map(files_of, by_stem) for name, content in files.items()}


def _caption_files(ax: Axes, stem: str) -> dict[str, bytes]:
    text = plots.caption(ax)
    tex = latex_caption(text, "fig", stem.replace("_", "-"))
    if photos := dict.fromkeys(str(image.get_label()) for image in ax.images):
        text += "\n\n" + "\n".join(["Images, in reading order:", *photos])
    return {f"{stem}.caption.txt": utf8(f"{text}\n"), f"{stem}.caption.tex": utf8(f"{tex}\n")}
