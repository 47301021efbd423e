"""One detector's results as tables: for reading, and as the files of the output folder."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Categorical, Floats, Ints, defined_mean, ratio, starts_run
from detect_eval.messages import Note, info
from detect_eval.metrics.average_precision import AveragePrecision
from detect_eval.options.threshold import SCORES
from detect_eval.result import Result, differing_uncapped_ap
from detect_eval.text.markup import Table, latex, latex_text, markdown
from detect_eval.text.methods import (
    ap_iou_words,
    ap_rules,
    match_words,
    operating_point,
    protocol_words,
    result_methods,
)
from detect_eval.text.spreadsheet import Column, Value, csv_bytes, repeated
from detect_eval.text.words import DASH, decimal

# At this size the square matrix has four million cells.
MAX_CLASSES_IN_SQUARE_CSV = 2_000
# A curve with fewer points than this is written in full.
_EVENLY_SPACED_ROWS = 20_000


def class_table(result: Result, labels: Sequence[int] | None = None) -> Table:
    """Return a row for every class, or for the class indices in `labels`. The mean and micro rows cover all classes."""
    counts, thresholds, uncapped = result.per_class, result.details.class_thresholds, differing_uncapped_ap(result)
    shown = np.arange(len(result.classes)) if labels is None else np.asarray(labels, np.intp)
    threshold_columns = {} if thresholds is None else {"Threshold": thresholds}
    count_columns = {"Objects": counts.objects, "TP": counts.tp, "FP": counts.fp, "FN": counts.fn}
    ap_columns = _ap_columns(result.ap, result) | ({} if uncapped is None else _ap_columns(uncapped, result, "†"))
    score_columns = {"Precision": counts.precision, "Recall": counts.recall, "F1": counts.f1, **ap_columns}

    columns = [
        [result.classes[label] for label in shown.tolist()],
        *(threshold_column(column[shown].tolist()) for column in threshold_columns.values()),
        *(map("{:,}".format, column[shown].tolist()) for column in count_columns.values()),
        *(map(decimal, column[shown].tolist()) for column in score_columns.values()),
    ]
    means = map(decimal, [*vars(result.mean).values(), *map(defined_mean, ap_columns.values())])
    micro = [*(f"{column.sum():,}" for column in count_columns.values()), *map(decimal, vars(result.micro).values())]
    no_threshold = [""] * len(threshold_columns)
    if thresholds is not None:
        threshold = "each class's threshold"
    else:
        threshold = "no threshold" if result.threshold is None else f"threshold {result.threshold}"
    ap50 = ", AP50 at 0.5" if "AP50" in ap_columns else ""
    return Table(
        caption=f"Results by class ({protocol_words(result)}). Counts, precision, recall and F1 at {threshold} and "
        f"{match_words(result)}; AP {ap_iou_words(result)}{ap50}.{_uncapped_footnote(result)}",
        label="per-class",
        header=["Class", *threshold_columns, *count_columns, *score_columns],
        body=list(zip(*columns, strict=True)),
        footer=[
            ["mean", *no_threshold, *[""] * len(count_columns), *means],
            ["micro", *no_threshold, *micro, *[""] * len(ap_columns)],
        ],
    )


def _ap_columns(ap: AveragePrecision, result: Result, mark: str = "") -> dict[str, Floats]:
    columns, protocol = {f"AP{mark}": ap.per_class}, result.options.rules
    if protocol.averages_ious and protocol.lanes_at(0.5):
        columns[f"AP50{mark}"] = ap.per_class_50
    return columns


def _uncapped_footnote(result: Result) -> str:
    if differing_uncapped_ap(result) is None:
        return ""
    return f" † Without the limit of {result.options.rules.max_detections_text}."


def benchmark_table(result: Result) -> Table:
    """Return the metrics that the protocol's own tool reports, and below them those without its max detections."""
    numbers, uncapped = result.benchmark, differing_uncapped_ap(result)
    header, body = list(numbers), [[decimal(value) for value in numbers.values()]]
    if uncapped is not None:
        header = ["", *header]
        body = [["", *body[0]], ["†", *(decimal(uncapped.numbers.get(name)) for name in numbers)]]
    exception = " A column named for one IoU is at that IoU alone." if result.options.rules.averages_ious else ""
    return Table(
        caption=f"Benchmark metrics as means over classes ({ap_rules(result)}).{exception}{_uncapped_footnote(result)}",
        label="benchmark",
        header=header,
        body=body,
        left=0 if uncapped is None else 1,
    )


def threshold_column(thresholds: Sequence[float | None]) -> list[str]:
    """Format thresholds with every digit, since a rounded one gives other counts. Zeros align the decimal points."""
    texts = [None if value is None or math.isnan(value) else np.format_float_positional(value) for value in thresholds]
    digits = max((len(text.partition(".")[2]) for text in texts if text), default=0)
    return [text.ljust(text.index(".") + 1 + max(digits, 1), "0") if text else DASH for text in texts]


def table_files(result: Result, *, full_curves: bool = False, all_outputs: bool = True) -> dict[str, bytes]:
    """Return the output folder's tables by file name: three CSV files, or with `all_outputs` every table.

    With too many classes for a square matrix, confusion_cells.csv takes the place of confusion_matrix.csv.
    """
    intervals: Mapping[str, Column] = result.deployment.class_intervals.columns()
    is_square = len(result.classes) <= MAX_CLASSES_IN_SQUARE_CSV
    files = {
        "per_class.csv": stated_csv({**class_columns(result), **intervals}, result),
        "curves.csv": stated_csv(overall_curve_columns(result, full=full_curves), result),
    }
    if is_square:
        files |= _square_files(result, all_outputs=all_outputs)
    if all_outputs or not is_square:
        files["confusion_cells.csv"] = stated_csv(_cell_columns(result), result)
    if all_outputs or full_curves:
        files["curves_per_class.csv"] = stated_csv(_class_curve_columns(result, full=full_curves), result)
    if all_outputs:
        for name, table in {"per_class": class_table(result), "benchmark": benchmark_table(result)}.items():
            files |= {f"{name}.tex": latex(table).encode(), f"{name}.md": markdown(table).encode()}
        files |= methods_files(result_methods(result))
    return files


def methods_files(text: str) -> dict[str, bytes]:
    """Return the methods paragraph as plain text and as LaTeX."""
    return {"methods.txt": f"{text}\n".encode(), "methods.tex": f"{latex_text(text)}\n".encode()}


def table_notes(result: Result) -> tuple[Note, ...]:
    """Return a note if `table_files` leaves out the square matrix."""
    if len(result.classes) <= MAX_CLASSES_IN_SQUARE_CSV:
        return ()
    return (
        info(
            "matrix-too-large",
            f"With over {MAX_CLASSES_IN_SQUARE_CSV:,} classes the confusion matrix is not written as a square table. "
            "confusion_cells.csv lists all its non-zero cells.",
        ),
    )


def stated_csv(columns: dict[str, Column], result: Result) -> bytes:
    """Return a CSV file that states the run's IoU and protocol in every row, so that they survive filtering."""
    # The name "iou" is taken by a box's own overlap in boxes.csv.
    conditions: dict[str, Value] = {"iou_threshold": result.iou, "protocol": result.options.protocol}
    return csv_bytes(columns | {name: repeated(value, columns) for name, value in conditions.items()})


def class_columns(result: Result) -> dict[str, Column]:
    """Return the columns of per_class.csv, without the intervals."""
    counts, matrix, beta = result.per_class, result.confusion_matrix(), result.options.beta
    uncapped = result.ap.without_cap or result.ap
    return {
        "class": result.classes,
        "threshold": result.details.choice.by_class,
        **_attributes(counts, "objects", "tp", "fp", "fn"),
        "tn": matrix.true_negatives,
        **_attributes(counts, *SCORES),
        **({} if beta == 1 else {f"f{beta:g}": counts.fbeta(beta)}),
        "specificity": matrix.specificity,
        "accuracy": matrix.class_accuracy,
        "ap": result.ap.per_class,
        "ap50": result.ap.per_class_50,
        "best_threshold": result.class_optima.threshold,
        "best_f1": result.class_optima.f1,
        **{name.lower(): column for name, column in result.ap.class_numbers.items()},
        "uncapped_ap": uncapped.per_class,
        "uncapped_ap50": uncapped.per_class_50,
        "log_average_miss_rate": result.miss_rate.per_class,
        "optimal_lrp": result.lrp.error,
    }


def _square_files(result: Result, *, all_outputs: bool) -> dict[str, bytes]:
    matrix, point = result.confusion_matrix(), operating_point(result)
    names = matrix.names

    def square(cells: Any, content: str) -> bytes:
        corner = f"predicted (rows) by ground truth (columns): {content}"
        return csv_bytes({corner: names, **dict(zip(names, cells.T, strict=True))})

    files = {"confusion_matrix.csv": square(matrix.counts, f"counts at {point}")}
    if all_outputs:
        files["confusion_matrix_normalised.csv"] = square(matrix.normalised(), f"share of each column at {point}")
    if (benchmark := result.benchmark_matrix) is not None:
        point = f"confidence threshold {benchmark.threshold} and IoU {benchmark.iou}"
        content = f"counts as {result.options.rules.title} makes them, at {point}"
        files["benchmark_matrix.csv"] = square(benchmark.counts, content)
    return files


def _cell_columns(result: Result) -> dict[str, Column]:
    matrix = result.confusion_matrix()
    names = matrix.names

    def share(index: Any) -> Column:
        return ratio(matrix.values, np.bincount(index, matrix.values).take(index))

    return {
        "predicted": Categorical(names, matrix.rows),
        "truth": Categorical(names, matrix.columns),
        "count": matrix.values,
        "share_of_truth": share(matrix.columns),
        "share_of_predicted": share(matrix.rows),
        # Under per-class thresholds a cell has that of its predicted class, and a miss that of its true class.
        "threshold": result.details.choice.by_class.take(
            np.where(matrix.rows < len(matrix.classes), matrix.rows, matrix.columns)
        ),
    }


def overall_curve_columns(result: Result, *, full: bool = False) -> dict[str, Column]:
    """Return the columns of curves.csv: at every score if `full`, else thinned."""
    mean, micro = result.curves.mean, result.curves.micro
    assert micro.counts is not None
    kept = mean.threshold >= (-math.inf if result.threshold is None else result.threshold)
    rows = slice(None) if full else _thinned_rows(micro.counts.tp, kept, np.array([0, len(mean)]))
    ratios = (
        (f"{prefix}_{name}", getattr(curve, name))
        for prefix, curve in (("mean", mean), ("micro", micro))
        for name in SCORES
    )
    return {
        "threshold": mean.threshold[rows],
        **{name: column[rows] for name, column in ratios},
        **_attributes(micro.counts[rows], "tp", "fp", "fn"),
    }


def _class_curve_columns(result: Result, *, full: bool) -> dict[str, Column]:
    curves = result.curves.per_class
    label = np.repeat(np.arange(len(curves)), np.diff(curves.edges))
    kept = ~(curves.threshold < result.details.choice.by_class.take(label))
    rows = slice(None) if full else _thinned_rows(curves.counts.tp, kept, curves.edges)
    return {
        "class": Categorical(curves.classes, label[rows]),
        "threshold": curves.threshold[rows],
        **_attributes(curves.counts[rows], *SCORES, "tp", "fp", "fn"),
    }


def _thinned_rows(tp: Ints, kept: Bools, edges: Ints) -> Bools:
    """Select the rows to write: each TP, each curve's ends and operating point, and evenly spaced rows between.

    Curves are concatenated and start at `edges`; `kept` is true at or above the threshold. Between two TPs only false
    positives are added, so no peak of F1 and no step of recall is lost.
    """
    rows = starts_run(tp) | np.roll(starts_run(kept), -1)
    rows[:: len(tp) // _EVENLY_SPACED_ROWS + 1] = True
    not_empty = np.diff(edges) > 0
    rows[edges[:-1][not_empty]] = rows[edges[1:][not_empty] - 1] = True
    return rows


def _attributes(source: object, *names: str) -> dict[str, Column]:
    return {name: getattr(source, name) for name in names}


def deployment_files(result: Result, *, all_outputs: bool = True) -> dict[str, bytes]:
    """Return thresholds.json, and with `all_outputs` image_level.csv."""
    deployment, source = result.deployment, result.details.choice.source
    files = {"thresholds.json": source.content if source else deployment.thresholds.to_json()}
    if all_outputs:
        classes: dict[str, Column] = {"class": result.classes, "threshold": result.details.choice.by_class}
        files["image_level.csv"] = stated_csv(classes | deployment.image_level_columns(), result)
    return files
