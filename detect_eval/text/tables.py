"""One detector's results as tables: for people, and as the files of the output folder."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, defined_mean, ratio, starts_run
from detect_eval.metrics.matrix import ConfusionMatrix
from detect_eval.result import Result
from detect_eval.text.markup import Table, latex, markdown
from detect_eval.text.methods import ap_words, operating_point, result_methods
from detect_eval.text.spreadsheet import Coded, Column, Value, csv_bytes, repeated
from detect_eval.text.words import DASH, decimal

# A square table grows with the square of the classes: here it has four million cells.
MOST_CLASSES_IN_A_SQUARE = 2_000
# Curves with fewer points than this are written whole.
_EVEN_ROWS = 20_000
_RATIOS = ("precision", "recall", "f1")


def class_table(result: Result, labels: Sequence[int] | None = None) -> Table:
    """A row for every class, or for those at the given places. The mean and pooled rows always cover all."""
    counts, thresholds = result.per_class, result._choice.per_class
    shown = np.arange(len(result.classes)) if labels is None else np.asarray(labels, np.intp)
    tallies = {"Objects": counts.objects, "TP": counts.tp, "FP": counts.fp, "FN": counts.fn}
    ap = {"AP": result.ap.per_class, **({"AP50": result.ap.per_class_50} if result.options.rules.averages_ious else {})}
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
        "The last row pools the counts of all classes.",
        label="per-class",
        header=["Class", *own, *tallies, *ratios],
        body=list(zip(*columns, strict=True)),
        footer=[
            ["mean", *[""] * (len(own) + len(tallies)), *map(decimal, means)],
            ["pooled", *[""] * len(own), *totals, *map(decimal, vars(result.micro).values()), *[""] * len(ap)],
        ],
    )


def threshold_column(thresholds: Sequence[float | None]) -> list[str]:
    """With every digit, since a rounded threshold would give other counts; and with zeros to align the points."""
    texts = [None if value is None or math.isnan(value) else np.format_float_positional(value) for value in thresholds]
    digits = max((len(text.partition(".")[2]) for text in texts if text), default=0)
    return [text.ljust(text.index(".") + 1 + max(digits, 1), "0") if text else DASH for text in texts]


def table_files(result: Result, *, full_curves: bool = False) -> dict[str, bytes]:
    table = class_table(result)
    return {
        **_square_files(result),
        "confusion_cells.csv": stated_csv(_cell_columns(result), result),
        "per_class.csv": stated_csv(class_columns(result), result),
        "per_class.tex": latex(table).encode(),
        "per_class.md": markdown(table).encode(),
        "curves.csv": stated_csv(overall_curve_columns(result, full=full_curves), result),
        "curves_per_class.csv": stated_csv(_class_curve_columns(result, full=full_curves), result),
        "methods.txt": f"{result_methods(result)}\n".encode(),
    }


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


def class_thresholds(result: Result) -> Floats:
    """The threshold that each class is counted at; NaN if there is none."""
    return np.broadcast_to(np.nan if result._choice.applied is None else result._choice.applied, len(result.classes))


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
    return {
        "class": result.classes,
        "threshold": class_thresholds(result),
        **_named(counts, "objects", "tp", "fp", "fn"),
        "tn": matrix.true_negatives,
        **_named(counts, "precision", "recall", "f1"),
        **({} if beta == 1 else {f"f{beta:g}": counts.fbeta(beta)}),
        "specificity": matrix.specificity,
        "accuracy": matrix.class_accuracy,
        "ap": result.ap.per_class,
        "ap50": result.ap.per_class_50,
        "best_threshold": result.class_optima.threshold,
        "best_f1": result.class_optima.f1,
    }


def _square_files(result: Result) -> dict[str, bytes]:
    if len(result.classes) > MOST_CLASSES_IN_A_SQUARE:
        return {}
    matrix = result.confusion_matrix()
    names = matrix_names(matrix)

    def square(cells: Any, content: str) -> bytes:
        corner = f"predicted (rows) by ground truth (columns): {content} at {operating_point(result)}"
        return csv_bytes({corner: names, **dict(zip(names, cells.T, strict=True))})

    return {
        "confusion_matrix.csv": square(matrix.counts, "counts"),
        "confusion_matrix_normalised.csv": square(matrix.normalised(), "share of each column"),
    }


def _cell_columns(result: Result) -> dict[str, Column]:
    matrix = result.confusion_matrix()
    names = matrix_names(matrix)

    def share(index: Any) -> Column:
        return ratio(matrix.values, np.bincount(index, matrix.values).take(index))

    return {
        "predicted": Coded(names, matrix.rows),
        "truth": Coded(names, matrix.columns),
        "count": matrix.values,
        "share_of_truth": share(matrix.columns),
        "share_of_predicted": share(matrix.rows),
        # Under per-class thresholds a cell has that of its predicted class, and a miss that of its true class.
        "threshold": class_thresholds(result).take(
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
        for name in _RATIOS
    )
    return {
        "threshold": mean.threshold[rows],
        **{name: column[rows] for name, column in ratios},
        **_named(micro.counts[rows], "tp", "fp", "fn"),
    }


def _class_curve_columns(result: Result, *, full: bool) -> dict[str, Column]:
    curves = result.curves.per_class
    label = np.repeat(np.arange(len(curves)), np.diff(curves.edges))
    kept = ~(curves.threshold < class_thresholds(result).take(label))
    rows = slice(None) if full else _telling_rows(curves.counts.tp, kept, curves.edges)
    return {
        "class": Coded(curves.classes, label[rows]),
        "threshold": curves.threshold[rows],
        **_named(curves.counts[rows], *_RATIOS, "tp", "fp", "fn"),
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


def deployment_files(result: Result) -> dict[str, bytes]:
    deployment, source = result.deployment, result._choice.source
    by_image: dict[str, Column] = {"class": result.classes, "threshold": class_thresholds(result)}
    return {
        "thresholds.json": source.content if source else deployment.thresholds.to_json(),
        "image_level.csv": stated_csv(by_image | deployment.image_level_columns(), result),
    }
