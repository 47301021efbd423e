"""The terminal summary: the threshold first, then the classes, the confusions, AP and the notes."""

import textwrap

import numpy as np

from detect_eval.report import deployment, explanation
from detect_eval.report.class_table import class_table
from detect_eval.report.methods import ap_words, rules
from detect_eval.report.text import decimal, printable
from detect_eval.result import Result
from detect_eval.wording import counted

_MOST_CLASSES = 30
_WORST_CLASSES = 20
_MOST_CONFUSIONS = 5
_WIDTH = 100


def summary(result: Result) -> str:
    sections = [
        [*_headline(result), *deployment.summary_lines(result)],
        _class_table(result),
        _confusions(result),
        _average_precision(result),
        explanation.summary_lines(result) if result.options.wants_explanation else [],
        note_lines(result.notes),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def note_lines(notes: tuple[str, ...]) -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, initial_indent="Note: ", subsequent_indent="      ", break_on_hyphens=False)
    return [wrapper.fill(printable(note)) for note in notes]


def _headline(result: Result) -> list[str]:
    mean = result.mean
    point = f"Threshold {'none' if result.threshold is None else result.threshold}"
    if (own := result.choice.per_class) is not None and (own != result.threshold).any():
        point = f"Thresholds {own.min()} to {own.max()}"
    return [
        f"{point} ({result.choice.reason})",
        f"  mean F1 {decimal(mean.f1)}, precision {decimal(mean.precision)}, recall {decimal(mean.recall)}",
        f"  {counted(result.matching.image_count, 'image')}, {counted(int(result.ranking.objects.sum()), 'object')}, "
        f"{counted(len(result.ranking), 'prediction')}; {rules(result)}",
    ]


def _class_table(result: Result) -> list[str]:
    counts = result.per_class
    shown = np.flatnonzero(counts.objects + counts.fp > 0)
    empty, footer = len(result.classes) - len(shown), []
    if len(shown) > _MOST_CLASSES:
        shown = np.lexsort((-counts.fn - counts.fp, np.nan_to_num(counts.f1), counts.objects == 0))[:_WORST_CLASSES]
        footer = [f"The {len(shown)} classes with the lowest F1, of {len(result.classes):,}. -o and --json list all."]
    elif empty:
        footer = [f"Not shown: {counted(empty, 'class')} with no objects and no kept predictions."]
    return class_table(result, shown.tolist()).lines() + footer


def _confusions(result: Result) -> list[str]:
    objects = dict(zip(result.classes, result.per_class.objects.tolist(), strict=True))
    lines = []
    for predicted, truth, boxes in result.confusion_matrix().largest_confusions(_MOST_CONFUSIONS):
        share = f"{boxes / objects[str(truth)]:.1%} of its objects"
        lines.append(printable(f"  {truth} was called {predicted} {counted(boxes, 'time')} ({share})"))
    return ["Largest confusions", *lines] if lines else []


def _average_precision(result: Result) -> list[str]:
    headline = f"mAP {decimal(result.map)}: {ap_words(result)}"
    if result.options.protocol != "coco":
        return [headline]
    uncapped = "" if result.ap.uncapped is None else f"; {decimal(result.ap.uncapped)} without its cap of 100"
    cells = [f"{key:<5} {decimal(value):>5}" for key, value in result.coco.items()]
    return [headline + uncapped, *("  " + "   ".join(half) for half in (cells[:6], cells[6:]))]
