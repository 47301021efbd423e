"""The figures of the output folder."""

import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.axes import Axes

from detect_eval.messages import counted
from detect_eval.options.output import FigureOptions
from detect_eval.plots.classes import per_class
from detect_eval.plots.curves import f1_curve, precision_curve, precision_recall_curve, recall_curve, reliability
from detect_eval.plots.matrix import confusion_matrix, top_confusions
from detect_eval.plots.saving import rendered
from detect_eval.plots.style import Style
from detect_eval.result import Result
from detect_eval.text.words import printable

_CJK_SCRIPTS = {"CJK", "HIRAGANA", "KATAKANA", "HANGUL", "BOPOMOFO", "IDEOGRAPHIC", "FULLWIDTH", "HALFWIDTH"}


def figures(result: Result, options: FigureOptions) -> dict[str, Axes]:
    """Every figure of a run, by the stem of its file name."""
    by: Any = options.normalise
    drawers: dict[str, Callable[..., Axes]] = {
        "confusion_matrix": confusion_matrix,
        "confusion_matrix_normalised": partial(confusion_matrix, normalise=by),
        "f1_curve": f1_curve,
        "precision_curve": precision_curve,
        "recall_curve": recall_curve,
        "precision_recall_curve": precision_recall_curve,
        "top_confusions": top_confusions,
        "per_class": per_class,
        "reliability": reliability,
    }
    return {name: draw(result, **options.look) for name, draw in drawers.items()}


def figure_files(result: Result, options: FigureOptions) -> dict[str, bytes]:
    return rendered(figures(result, options), options.figure_formats) if options.figure_formats else {}


def font_notes(names: tuple[str, ...], options: FigureOptions) -> tuple[str, ...]:
    """One note if no installed font can draw some of the names."""
    missing = Style.of(options, names).missing if options.figure_formats else ""
    if not missing:
        return ()
    affected = [name for name in (*names, options.figure_title or "") if not set(name).isdisjoint(missing)]
    advice = " and ".join(sorted({_font_for(character) for character in missing})[:3])
    return (
        f"No installed font can draw all of {counted(len(affected), 'name')}, such as '{printable(affected[0])}', so "
        f"the figures show code points like [{ord(missing[0]):04X}]. Install {advice}, and run again.",
    )


def _font_for(character: str) -> str:
    script = unicodedata.name(character, "").replace("-", " ").partition(" ")[0]
    if script in _CJK_SCRIPTS:
        return "Noto Sans CJK (on Debian and Ubuntu, fonts-noto-cjk)"
    if unicodedata.category(character) == "So":
        return "Symbola (on Debian and Ubuntu, fonts-symbola)"
    return "the Noto Sans fonts (on Debian and Ubuntu, fonts-noto-core)"
