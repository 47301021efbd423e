"""The summary of a run: one screen by default, and everything with `verbose`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from rich.cells import cell_len

from detect_eval.arrays import Floats, Ints, defined_mean
from detect_eval.messages import Text, counted, warnings_first
from detect_eval.metrics.average_precision import AveragePrecision
from detect_eval.result import Result, differing_uncapped_ap
from detect_eval.text.console import WIDTH, Console, paragraphs
from detect_eval.text.deployment import gate_lines, requested_lines, verbose_lines
from detect_eval.text.methods import ap_words, rules
from detect_eval.text.tables import threshold_column
from detect_eval.text.words import decimal, padded, printable

# A table with more classes than this shows only the largest and the worst ones.
_MAX_TABLE_ROWS = 20
_LARGEST_SHOWN, _WORST_SHOWN = 10, 5
# With fewer objects than this, a low F1 says little about a class.
_MIN_OBJECTS_OF_WORST = 5
_MAX_MATRIX_CLASSES = 8
_CONFUSIONS_SHOWN = 5


def summary(result: Result, console: Console) -> str:
    """Return the text that `detect-eval run` prints."""
    verbose, explains = result.options.verbose, result.options.wants_explanation
    notes = warnings_first([*result.diagnostics, *(result.explanation.diagnostics if explains else ())])
    sections = [
        console.verdict(gate_lines(result), passed=not result.deployment.failures),
        [console.bold(printable(_threshold_line(result))), *console.wrapped(_headline(result), "  ")],
        console.warnings(notes),
        _class_table(result, console),
        _matrix(result, console) or _largest_confusions(result, console),
    ]
    if explains:
        from detect_eval.text.explanation import explanation_sections  # Loads the whole explain layer.

        sections += explanation_sections(result)
    if verbose:
        sections += [console.wrapped(verbose_lines(result)), _ap_details(result), console.infos(notes)]
    else:
        sections.append(console.verbose_hint(notes, "more metrics"))
    return paragraphs(sections)


def _threshold_line(result: Result) -> str:
    thresholds, reason = result.details.class_thresholds, result.details.threshold_reason
    if thresholds is None:
        return f"Threshold {'none' if result.threshold is None else result.threshold} ({reason})"
    if thresholds.min() == thresholds.max():
        return f"Threshold {thresholds.min()} ({reason})"
    return f"Thresholds {thresholds.min()} to {thresholds.max()} ({reason})"


def _headline(result: Result) -> list[Text]:
    lines: list[Text] = [_f1_line(result), _map_line(result.ap, result)]
    if uncapped := differing_uncapped_ap(result):
        lines.append(f"{_map_line(uncapped, result)}   without max detections")
    if result.options.protocol != "coco" and len(result.benchmark) > 1:
        lines.append(f"{result.options.rules.title}: {_named_numbers(result.benchmark)}")
    return [*lines, _data_line(result), *requested_lines(result)]


def _f1_line(result: Result) -> str:
    is_micro, interval = result.options.average == "micro", result.deployment.intervals.f1
    scores = result.micro if is_micro else result.mean
    f1 = f"{'micro F1' if is_micro else 'F1'} {decimal(scores.f1)}"
    if not math.isnan(interval.low):
        f1 += f" (95% CI {_interval(interval.low, interval.high)})"
    return f"{f1}   precision {decimal(scores.precision)}   recall {decimal(scores.recall)}"


def _map_line(ap: AveragePrecision, result: Result) -> str:
    """Return "mAP50-95 0.606   mAP50 0.851   mAP75 0.783", or as much of it as the protocol measures."""
    if result.details.measure.radius:  # Points are matched by distance, not by IoU.
        return f"mAP {decimal(ap.mean)}"
    ious = result.options.rules.ious
    if len(ious) == 1:
        return f"mAP{100 * ious[0]:g} {decimal(ap.mean)}"
    at_one_iou = {f"mAP{100 * iou:g}": ap.by_iou[iou] for iou in (0.5, 0.75) if iou in ap.by_iou}
    return _named_numbers({f"mAP{100 * min(ious):g}-{100 * max(ious):g}": ap.mean, **at_one_iou})


def _named_numbers(numbers: Mapping[str, float]) -> str:
    return "   ".join(f"{name} {decimal(value)}" for name, value in numbers.items())


def _data_line(result: Result) -> str:
    details, groups = result.details, result.deployment.groups
    facts = [counted(details.image_count, "image"), counted(int(details.object_counts.sum()), "object")]
    if groups.by not in ("none", "blocks"):
        facts[0] += f" in {groups}"
    if details.ignored_objects:
        facts[1] += f" ({details.ignored_objects:,} more ignored)"
    if details.lowest_score is not None:
        facts.append(f"lowest score {details.lowest_score:.3g}")
    return ", ".join([*facts, rules(result)])


def _interval(low: float, high: float) -> str:
    return decimal(None) if math.isnan(low) else f"{decimal(low)}-{decimal(high)}"


def _aligned(rows: Sequence[Sequence[str]], console: Console) -> list[str]:
    """Return a table with a header, names in the first column and numbers in the others."""
    header, *body = ("  ".join(row).rstrip() for row in padded([list(map(printable, row)) for row in rows], 1))
    return [console.bold(header), *body]


def _classes_in_use(result: Result) -> Ints:
    """Return the classes that have objects or kept predictions."""
    return np.flatnonzero(result.per_class.objects + result.per_class.fp > 0)


def _class_table(result: Result, console: Console) -> list[str]:
    shown, footnotes = _classes_in_use(result), []
    if len(shown) == 0:
        return []
    if len(shown) > _MAX_TABLE_ROWS and not result.options.verbose:
        largest, worst = _largest_and_worst(result, shown)
        which = f"Of {len(shown):,} classes, the {len(largest)} largest"
        if len(worst):
            which += f", then the {len(worst)} with the lowest F1 among those with {_MIN_OBJECTS_OF_WORST}+ objects"
        shown, footnotes = np.concatenate([largest, worst]), [f"{which}. The mean is over all that have objects."]
    return _aligned(list(zip(*_class_columns(result, shown), strict=True)), console) + footnotes


def _largest_and_worst(result: Result, classes: Ints) -> tuple[Ints, Ints]:
    """Return the classes with the most objects, and among the others those with the lowest F1."""
    counts = result.per_class
    by_size = classes[np.lexsort((-counts.fp[classes], -counts.objects[classes]))]
    largest, others = by_size[:_LARGEST_SHOWN], by_size[_LARGEST_SHOWN:]
    others = others[counts.objects[others] >= _MIN_OBJECTS_OF_WORST]
    return largest, others[np.argsort(counts.f1[others], kind="stable")[:_WORST_SHOWN]]


def _class_columns(result: Result, shown: Ints) -> list[list[str]]:
    """Return the columns, each with its header, a cell for each shown class, the mean and the micro average."""
    counts, thresholds = result.per_class, result.details.class_thresholds
    has_micro_row = result.options.verbose or result.options.average == "micro"

    def column(header: str, cells: Sequence[str], mean: str = "", micro: str = "") -> list[str]:
        return [header, *cells, mean, micro] if has_micro_row else [header, *cells, mean]

    def decimals(values: Floats) -> list[str]:
        return list(map(decimal, values[shown].tolist()))

    columns = [column("Class", [result.classes[label] for label in shown], "mean", "micro")]
    if thresholds is not None:
        columns.append(column("Threshold", threshold_column(thresholds[shown].tolist())))
    for header, values in {"Objects": counts.objects, "TP": counts.tp, "FP": counts.fp, "FN": counts.fn}.items():
        columns.append(column(header, [f"{value:,}" for value in values[shown]], micro=f"{values.sum():,}"))
    for name in ("precision", "recall", "f1"):
        mean, micro = getattr(result.mean, name), getattr(result.micro, name)
        columns.append(column(name.capitalize(), decimals(getattr(counts, name)), decimal(mean), decimal(micro)))
    if result.options.verbose and not np.isnan(intervals := result.deployment.class_intervals.f1[shown]).all():
        columns.append(column("F1 95% CI", [_interval(low, high) for low, high in intervals.tolist()]))
    protocol, ap_columns = result.options.rules, {"AP": result.ap.per_class}
    if protocol.averages_ious and protocol.lanes_at(0.5):
        ap_columns = {"AP50": result.ap.per_class_50, **ap_columns}
    return columns + [column(name, decimals(ap), decimal(defined_mean(ap))) for name, ap in ap_columns.items()]


def _matrix(result: Result, console: Console) -> list[str]:
    """Return the confusion matrix of the classes in use, or nothing if it is too large for the screen."""
    classes, matrix = _classes_in_use(result), result.confusion_matrix()
    if not 0 < len(classes) <= _MAX_MATRIX_CLASSES:
        return []
    shown, names = [*classes.tolist(), len(result.classes)], matrix.names
    counts = dict(zip(zip(matrix.rows.tolist(), matrix.columns.tolist(), strict=True), matrix.values, strict=True))
    rows = [["predicted \\ true", *(names[column] for column in shown)]]
    for row in shown:
        rows.append([names[row], *(f"{counts[row, column]:,}" if (row, column) in counts else "." for column in shown)])
    rows[-1][-1] = ""  # Background that was predicted as background cannot be counted.
    return _aligned(rows, console) if cell_len(_aligned(rows, Console())[0]) <= WIDTH else []


def _largest_confusions(result: Result, console: Console) -> list[str]:
    objects = dict(zip(result.classes, result.per_class.objects.tolist(), strict=True))
    lines = [
        printable(f"  {truth} predicted as {predicted}: {count:,} of {counted(objects[str(truth)], 'object')}")
        for predicted, truth, count in result.confusion_matrix().largest_confusions(_CONFUSIONS_SHOWN)
    ]
    return [console.bold("Largest confusions"), *lines] if lines else []


def _ap_details(result: Result) -> list[str]:
    lines = [f"mAP {decimal(result.map)}: {ap_words(result)}", *_grid(result.benchmark)]
    if uncapped := differing_uncapped_ap(result):
        limit = result.options.rules.max_detections_text
        lines += [f"mAP {decimal(uncapped.mean)} without the limit of {limit}", *_grid(uncapped.numbers)]
    if result.benchmark_matrix is not None:
        lines.append("metrics.json also has the confusion matrix as Ultralytics counts it.")
    return lines


def _grid(numbers: Mapping[str, float]) -> list[str]:
    """Return the protocol's numbers in aligned rows. A single number is the mAP, which is shown already."""
    if len(numbers) < 2:
        return []
    width = max(map(len, numbers))
    cells = [f"{name:<{width}} {decimal(value):>5}" for name, value in numbers.items()]
    per_row = 6 if width < 8 else 5
    return ["  " + "   ".join(cells[first : first + per_row]) for first in range(0, len(cells), per_row)]
