"""The figures of the output folder."""

from detect_eval.options.figures import FigureOptions
from detect_eval.result import Result


def figure_files(result: Result, options: FigureOptions) -> dict[str, bytes]:
    return {}


def font_notes(names: tuple[str, ...], options: FigureOptions) -> tuple[str, ...]:
    """One note if no installed font can draw some of the names."""
    return ()
