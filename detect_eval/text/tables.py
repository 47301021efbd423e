"""One detector's results as tables: for people, and as the files of the output folder."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Categorical, Floats, Ints, defined_mean, ratio, starts_run
from detect_eval.metrics.average_precision import AveragePrecision
from detect_eval.metrics.matrix import ConfusionMatrix
from detect_eval.options.threshold import SCORES
from detect_eval.result import Result
from detect_eval.text.markup import Table, latex, latex_text, markdown
from detect_eval.text.methods import ap_words, operating_point, result_methods
from detect_eval.text.spreadsheet import Column, Value, csv_bytes, repeated
from detect_eval.text.words import DASH, decimal

# A square table grows with the square of the classes: here it has four million cells.
MOST_CLASSES_IN_A_SQUARE = 2_000
# Curves with fewer points than this are written whole.
_EVEN_ROWS = 20_000


def class_table(result: Result, labels: Sequence[int] | None = None) -> Table:
    """A row for every class, or for those at the given places. The mean and pooled rows always cover all."""
    counts, thresholds, uncapped = result.per_class, result.details.class_thresholds, result.ap.without_cap
    shown = np.arange(len(result.classes)) if labels is None else np.asarray(labels, np.intp)
    tallies = {"Objects": counts.objects, "TP": counts.tp, "FP": counts.fp, "FN": counts.fn}
    ap = _ap_columns(result.ap, result) | ({} if uncapped is None else _ap_columns(uncapped, result, "†"))
    ratios = {"Precision": counts.precision, "Recall": counts.recall, "F1": counts.f1, **ap}
    own = {} if thresholds is None else {"Threshold": thresholds}

    columns = [
        [result.classes[label] for label in shown.tolist()],
        *(threshold_column(column[shown].tolist()) for column in own.values()),
        *(map("{:,}".format, column[shown].tolist()) for column in tallies.values()),
        *(map(decimal, column[shown].tolist()) for column in ratios.values()),
    ]
    means = [*vars(result.mean).values(), *map(defined_mean, ap.values())]
    totals = [f"{column.sum():,}" for column in tallies.values()]
    return Table(
        caption=f"Results by class at {operating_point(result)}. AP is {ap_words(result)}. "
        "The mean is over the classes that have objects, where one that keeps no prediction has a precision of 0. "
        f"The last row pools the counts of all classes.{_footnote(result)}",
        label="per-class",
        header=["Class", *own, *tallies, *ratios],
        body=list(zip(*columns, strict=True)),
        footer=[
            ["mean", *[""] * (len(own) + len(tallies)), *map(decimal, means)],
            ["pooled", *[""] * len(own), *totals, *map(decimal, vars(result.micro).values()), *[""] * len(ap)],
        ],
    )


def _ap_columns(ap: AveragePrecision, result: Result, mark: str = "") -> dict[str, Floats]:
    rules = result.options.rules
    return {f"AP{mark}": ap.per_class} | (
        {f"AP50{mark}": ap.per_class_50} if rules.averages_ious and rules.lanes_at(0.5) else {}
    )


def _footnote(result: Result) -> str:
    if result.ap.without_cap is None:
        return ""
    return f" † With every prediction, and not only the best {result.options.rules.max_detections_text}."


def benchmark_table(result: Result) -> Table:
    """The numbers that the protocol's own tool reports; and under them, where its cap bites, those without it."""
    numbers, uncapped, rules = result.benchmark, result.ap.without_cap, result.options.rules
    rows = [numbers] if uncapped is None else [numbers, uncapped.numbers]
    marks = [[]] if uncapped is None else [[""], ["†"]]
    return Table(
        caption=f"The numbers of the {rules.title} protocol, by {result.details.measure.words}. "
        f"AP is {ap_words(result)}, as a mean over the classes.{_footnote(result)}",
        label="benchmark",
        header=[*marks[0], *numbers],
        body=[[*mark, *(decimal(row.get(name)) for name in numbers)] for mark, row in zip(marks, rows, strict=True)],
        left=len(marks[0]),
    )


def threshold_column(thresholds: Sequence[float | None]) -> list[str]:
    """With every digit, since a rounded threshold would give other counts; and with zeros to align the points."""
    texts = [None if value is None or math.isnan(value) else np.format_float_positional(value) for value in thresholds]
    digits = max((len(text.partition(".")[2]) for text in texts if text), default=0)
    return [text.ljust(text.index(".") + 1 + max(digits, 1), "0") if text else DASH for text in texts]


def table_files(result: Result, *, full_curves: bool = False, all_outputs: bool = True) -> dict[str, bytes]:
    """Return the output folder's tables by file name: three CSV files, or with `all_outputs` every table.

    With too many classes for a square matrix, confusion_cells.csv takes the place of confusion_matrix.csv.
    """
    intervals: Mapping[str, Column] = result.deployment.class_intervals.columns()
    is_square = len(result.classes) <= MOST_CLASSES_IN_A_SQUARE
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
    return {"methods.txt": f"{text}\n".encode(), "methods.tex": f"{latex_text(text)}\n".encode()}


def table_notes(result: Result) -> tuple[str, ...]:
    if len(result.classes) <= MOST_CLASSES_IN_A_SQUARE:
        return ()
    return (
        f"With over {MOST_CLASSES_IN_A_SQUARE:,} classes the matrix is not written as a square table. "
        "confusion_cells.csv lists all its non-zero cells.",
    )


def stated_csv(columns: dict[str, Column], result: Result) -> bytes:
    """With the run's conditions in every row, so that they survive filtering and joining. `iou` is left for a box."""
    conditions: dict[str, Value] = {"iou_threshold": result.iou, "protocol": result.options.protocol}
    return csv_bytes(columns | {name: repeated(value, columns) for name, value in conditions.items()})


def background_name(classes: Collection[str]) -> str:
    """ "background", in as many brackets as it takes to differ from every class."""
    taken, name = {name.strip().casefold() for name in classes}, "background"
    while name in taken:
        name = f"({name})"
    return name


def matrix_names(matrix: ConfusionMatrix) -> list[str]:
    """What to call each row and column."""
    return [*matrix.classes, *[background_name(matrix.classes)] * matrix.has_background]


def class_columns(result: Result) -> dict[str, Column]:
    counts, matrix, beta = result.per_class, result.confusion_matrix(), result.options.beta
    uncapped = result.ap.without_cap or result.ap
    return {
        "class": result.classes,
        "threshold": result.details.choice.by_class,
        **_named(counts, "objects", "tp", "fp", "fn"),
        "tn": matrix.true_negatives,
        **_named(counts, *SCORES),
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
    names = matrix_names(matrix)

    def square(cells: Any, content: str) -> bytes:
        corner = f"predicted (rows) by ground truth (columns): {content}"
        return csv_bytes({corner: names, **dict(zip(names, cells.T, strict=True))})

    files = {"confusion_matrix.csv": square(matrix.counts, f"counts at {point}")}
    if not all_outputs:
        return files
    files["confusion_matrix_normalised.csv"] = square(matrix.normalised(), f"share of each column at {point}")
    if (own := result.benchmark_matrix) is not None:
        rule = f"as {result.options.rules.title} makes them, at confidence threshold {own.threshold} and IoU {own.iou}"
        files["benchmark_matrix.csv"] = square(own.counts, f"counts {rule}")
    return files


def _cell_columns(result: Result) -> dict[str, Column]:
    matrix = result.confusion_matrix()
    names = matrix_names(matrix)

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
    mean, micro = result.curves.mean, result.curves.micro
    assert micro.counts is not None
    kept = mean.threshold >= (-math.inf if result.threshold is None else result.threshold)
    rows = slice(None) if full else _telling_rows(micro.counts.tp, kept, np.array([0, len(mean)]))
    ratios = (
        (f"{prefix}_{name}", getattr(curve, name))
        for prefix, curve in (("mean", mean), ("micro", micro))
        for name in SCORES
    )
    return {
        "threshold": mean.threshold[rows],
        **{name: column[rows] for name, column in ratios},
        **_named(micro.counts[rows], "tp", "fp", "fn"),
    }


def _class_curve_columns(result: Result, *, full: bool) -> dict[str, Column]:
    curves = result.curves.per_class
    label = np.repeat(np.arange(len(curves)), np.diff(curves.edges))
    kept = ~(curves.threshold < result.details.choice.by_class.take(label))
    rows = slice(None) if full else _telling_rows(curves.counts.tp, kept, curves.edges)
    return {
        "class": Categorical(curves.classes, label[rows]),
        "threshold": curves.threshold[rows],
        **_named(curves.counts[rows], *SCORES, "tp", "fp", "fn"),
    }


def _telling_rows(tp: Ints, kept: Bools, edges: Ints) -> Bools:
    """Of curves that stand end to end: every hit, the ends, the operating points, and evenly spaced rows between.

    Between two hits only false positives are added, so no peak and no step of recall is lost.
    """
    rows = starts_run(tp) | np.roll(starts_run(kept), -1)
    rows[:: len(tp) // _EVEN_ROWS + 1] = True
    filled = np.diff(edges) > 0
    rows[edges[:-1][filled]] = rows[edges[1:][filled] - 1] = True
    return rows


def _named(source: object, *names: str) -> dict[str, Column]:
    return {name: getattr(source, name) for name in names}


def deployment_files(result: Result, *, all_outputs: bool = True) -> dict[str, bytes]:
    """Return thresholds.json, and with `all_outputs` image_level.csv."""
    deployment, source = result.deployment, result.details.choice.source
    files = {"thresholds.json": source.content if source else deployment.thresholds.to_json()}
    if all_outputs:
        classes: dict[str, Column] = {"class": result.classes, "threshold": result.details.choice.by_class}
        files["image_level.csv"] = stated_csv(classes | deployment.image_level_columns(), result)
    return files
