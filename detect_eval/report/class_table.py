"""One detector's results by class, as a table for people."""

import math
from collections.abc import Sequence

import numpy as np

from detect_eval.arrays import defined_mean
from detect_eval.report.markup.table import Table
from detect_eval.report.methods import ap_words, operating_point
from detect_eval.report.text import DASH, decimal
from detect_eval.result import Result


def class_table(result: Result, labels: Sequence[int] | None = None) -> Table:
    """A row for every class, or for those at the given places. The mean and micro rows always cover all."""
    counts, thresholds = result.per_class, result.choice.per_class
    shown = np.arange(len(result.classes)) if labels is None else np.asarray(labels, np.intp)
    tallies = {"Objects": counts.objects, "TP": counts.tp, "FP": counts.fp, "FN": counts.fn}
    ap = {"AP": result.ap.per_class, **({"AP50": result.ap.per_class_50} if result.options.protocol == "coco" else {})}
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
        "The mean is over the classes that have objects; micro pools the counts of all classes.",
        label="per-class",
        header=["Class", *own, *tallies, *ratios],
        body=list(zip(*columns, strict=True)),
        footer=[
            ["mean", *[""] * (len(own) + len(tallies)), *map(decimal, means)],
            ["micro", *[""] * len(own), *totals, *map(decimal, vars(result.micro).values()), *[""] * len(ap)],
        ],
    )


def threshold_column(thresholds: Sequence[float | None]) -> list[str]:
    """With every digit, since a rounded threshold would give other counts; and with zeros to align the points."""
    texts = [None if value is None or math.isnan(value) else np.format_float_positional(value) for value in thresholds]
    digits = max((len(text.partition(".")[2]) for text in texts if text), default=0)
    return [text.ljust(text.index(".") + 1 + max(digits, 1), "0") if text else DASH for text in texts]
