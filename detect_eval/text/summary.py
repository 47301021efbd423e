"""The terminal summary: the conclusion and the notes that bear on it, then the numbers, and trivia last."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from detect_eval.messages import counted, warnings_first
from detect_eval.result import Result
from detect_eval.text.deployment import detail_lines, opening, span
from detect_eval.text.explanation import explanation_sections
from detect_eval.text.methods import ap_words
from detect_eval.text.tables import class_table
from detect_eval.text.words import decimal, printable

_MOST_CLASSES = 30
_BEST_CLASSES, _WORST_CLASSES = 5, 15
_MOST_CONFUSIONS = 5
_WIDTH = 100


def summary(result: Result) -> str:
    notes = warnings_first(
        (*result.diagnostics, *(result.explanation.diagnostics if result.options.wants_explanation else ()))
    )
    sections = [
        [printable(_headline(result)), *wrapped_lines(opening(result), "  ", "    ")],
        note_lines(note.with_flags for note in notes if note.level == "warning"),
        ["At this threshold", *wrapped_lines(detail_lines(result), "  ", "    ")],
        _class_table(result),
        _confusions(result),
        _average_precision(result),
        *(explanation_sections(result) if result.options.wants_explanation else []),
        note_lines(note.with_flags for note in notes if note.level == "info"),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def note_lines(notes: Iterable[str]) -> list[str]:
    return wrapped_lines(notes, "Note: ", "      ")


def wrapped_lines(sentences: Iterable[str], first: str, later: str) -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, first, later, break_on_hyphens=False, break_long_words=False)
    return [wrapper.fill(printable(sentence)) for sentence in sentences]


def _headline(result: Result) -> str:
    point = f"Threshold {'none' if result.threshold is None else result.threshold}"
    if (own := result.details.class_thresholds) is not None:
        point = f"Thresholds {own.min()} to {own.max()}" if own.min() < own.max() else f"Threshold {own.min()}"
    return f"{point} ({result.details.threshold_reason})"


def _class_table(result: Result) -> list[str]:
    counts = result.per_class
    shown = np.flatnonzero(counts.objects + counts.fp > 0)
    empty, footer = len(result.classes) - len(shown), []
    if len(shown) > _MOST_CLASSES:
        # Among equals, the classes with the most boxes say the most.
        boxes, f1 = counts.objects + counts.fp, np.nan_to_num(counts.f1)
        worst = np.lexsort((-boxes, f1, counts.objects == 0))[:_WORST_CLASSES]
        best = np.lexsort((-boxes, -f1))
        best = best[np.isin(best, shown) & ~np.isin(best, worst)][:_BEST_CLASSES]
        shown = np.concatenate([best, worst[::-1]])
        footer = [
            f"The {len(best)} classes with the highest F1 and the {len(worst)} with the lowest, of "
            f"{len(result.classes):,}. -o and --json list all."
        ]
    elif empty:
        footer = [f"Not shown: {counted(empty, 'class')} with no objects and no kept predictions."]
    table, ends = class_table(result, shown.tolist()), result.deployment.class_intervals.f1[shown]
    if not np.isnan(ends).all():
        body = [[*row, span(*pair)] for row, pair in zip(table.body, ends.tolist(), strict=True)]
        table = replace(
            table, header=[*table.header, "F1, 95%"], body=body, footer=[[*row, ""] for row in table.footer]
        )
    return table.lines() + footer


def _confusions(result: Result) -> list[str]:
    objects = dict(zip(result.classes, result.per_class.objects.tolist(), strict=True))
    lines = []
    for predicted, truth, boxes in result.confusion_matrix().largest_confusions(_MOST_CONFUSIONS):
        share = f"{boxes / objects[str(truth)]:.1%} of its objects"
        often = "once" if boxes == 1 else counted(boxes, "time")
        lines.append(printable(f"  {truth} was called {predicted} {often} ({share})"))
    return ["Largest confusions", *lines] if lines else []


def _average_precision(result: Result) -> list[str]:
    lines, uncapped = [f"mAP {decimal(result.map)}: {ap_words(result)}"], result.ap.without_cap
    if len(result.benchmark) > 1:
        lines += _grid(result.benchmark)
    if uncapped is not None:
        lines += [f"mAP {decimal(uncapped.mean)} without its cap of {result.options.rules.max_detections_text}"]
        lines += _grid(uncapped.numbers) * (len(uncapped.numbers) > 1)
    others = {"log-average miss rate": result.miss_rate.log_average, "optimal LRP": result.lrp.mean["error"]}
    lines.append("; ".join(f"{name} {decimal(value)}" for name, value in others.items() if not np.isnan(value)))
    if result.benchmark_matrix is not None:
        lines.append("-o and --json also give the matrix as Ultralytics counts it.")
    return list(filter(None, lines))


def _grid(numbers: Mapping[str, float]) -> list[str]:
    width = max(map(len, numbers))
    cells, across = [f"{name:<{width}} {decimal(value):>5}" for name, value in numbers.items()], 6 if width < 8 else 5
    return ["  " + "   ".join(cells[first : first + across]) for first in range(0, len(cells), across)]
