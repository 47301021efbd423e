"""The terminal summary: the threshold first, then the classes, the confusions, AP and the notes."""

import textwrap

import numpy as np

from detect_eval.arrays import defined_mean
from detect_eval.report import deployment, explanation
from detect_eval.report.text import aligned, counted, decimal, printable
from detect_eval.result import Result

_MOST_CLASSES = 30
_WORST_CLASSES = 20
_MOST_CONFUSIONS = 5
_WIDTH = 100
PROTOCOL_NAMES = {"coco": "COCO", "voc": "VOC (all-point)", "voc07": "VOC 2007 (11-point)", "dota": "DOTA (11-point)"}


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
    mean, options = result.mean, result.options
    threshold = "none" if result.threshold is None else result.threshold
    return [
        f"Threshold {threshold} ({result.choice.reason})",
        f"  mean F1 {decimal(mean.f1)}, precision {decimal(mean.precision)}, recall {decimal(mean.recall)}",
        f"  {counted(result.matching.image_count, 'image')}, {counted(int(result.ranking.objects.sum()), 'object')}, "
        f"{counted(len(result.ranking), 'prediction')}; {result.geometry} IoU {result.iou:g}, "
        f"{options.matching} matching, {options.protocol.upper()} protocol",
    ]


def _class_table(result: Result) -> list[str]:
    counts, thresholds = result.per_class, result.choice.per_class
    ap = {"AP": result.ap.per_class}
    if result.options.protocol == "coco":
        ap["AP50"] = result.ap.per_class_50
    shown = np.flatnonzero(counts.objects + counts.fp > 0)
    empty, footer = len(result.classes) - len(shown), []
    if len(shown) > _MOST_CLASSES:
        shown = np.lexsort((-counts.fn - counts.fp, np.nan_to_num(counts.f1), counts.objects == 0))[:_WORST_CLASSES]
        footer = [f"The {len(shown)} classes with the lowest F1, of {len(result.classes):,}. -o and --json list all."]
    elif empty:
        footer = [f"Not shown: {counted(empty, 'class', 'classes')} with no objects and no kept predictions."]

    tallies = {"Objects": counts.objects, "TP": counts.tp, "FP": counts.fp, "FN": counts.fn}
    ratios = {"Precision": counts.precision, "Recall": counts.recall, "F1": counts.f1, **ap}
    rows = [["Class", *tallies, *ratios], []]
    for label in shown:
        numbers = [f"{column[label]:,}" for column in tallies.values()]
        rows.append([result.classes[label], *numbers, *(decimal(column[label]) for column in ratios.values())])
    means = [*vars(result.mean).values(), *map(defined_mean, ap.values())]
    totals = [f"{column.sum():,}" for column in tallies.values()]
    rows += [
        [],
        ["mean", *[""] * len(tallies), *map(decimal, means)],
        ["micro", *totals, *map(decimal, vars(result.micro).values()), *[""] * len(ap)],
    ]
    if thresholds is not None:
        column = ["Threshold", *(str(float(thresholds[label])) for label in shown), "", ""]
        for row, cell in zip(filter(None, rows), column, strict=True):
            row.insert(1, cell)
    return aligned(rows) + footer


def _confusions(result: Result) -> list[str]:
    objects = dict(zip(result.classes, result.per_class.objects.tolist(), strict=True))
    lines = [
        printable(
            f"  {truth} was called {predicted} {counted(boxes, 'time')} ({boxes / objects[str(truth)]:.1%} of its objects)"
        )
        for predicted, truth, boxes in result.confusion_matrix().largest_confusions(_MOST_CONFUSIONS)
    ]
    return ["Largest confusions", *lines] if lines else []


def _average_precision(result: Result) -> list[str]:
    name = PROTOCOL_NAMES[result.options.protocol]
    if result.options.protocol != "coco":
        return [f"mAP {decimal(result.map)}: {name} at IoU {result.iou:g}"]
    uncapped = "" if result.ap.uncapped is None else f"; {decimal(result.ap.uncapped)} without its cap of 100"
    cells = [f"{key:<5} {decimal(value):>5}" for key, value in result.coco.items()]
    return [
        f"mAP {decimal(result.map)}: {name}, IoU 0.5 to 0.95{uncapped}",
        *("  " + "   ".join(half) for half in (cells[:6], cells[6:])),
    ]
