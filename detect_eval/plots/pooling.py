"""Make a large matrix small: keep the most confused classes, and pool the rest so that the totals hold."""

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.metrics.matrix import ConfusionMatrix


def most_confused(matrix: ConfusionMatrix) -> Ints:
    """The classes that have boxes, by the largest confusion each is part of, so that pairs stay; then by errors."""
    count = len(matrix.classes)
    confused = np.flatnonzero((matrix.rows != matrix.columns) & (np.maximum(matrix.rows, matrix.columns) < count))
    confused = confused[np.argsort(-np.abs(matrix.values[confused]), kind="stable")]
    counts = matrix.per_class
    by_errors = np.lexsort((-np.abs(counts.tp), -np.abs(counts.fp) - np.abs(counts.fn)))
    by_errors = by_errors[np.isin(by_errors, [matrix.rows, matrix.columns])]
    listed = np.append(np.column_stack([matrix.columns[confused], matrix.rows[confused]]), by_errors)
    return listed[np.sort(np.unique(listed, return_index=True)[1])]


def pooled(matrix: ConfusionMatrix, shown: Ints) -> Ints:
    """The counts of the shown classes, then of all the others as one if there are any, then of the background."""
    classes = len(shown) + (len(shown) < len(matrix.classes))
    place = np.full(len(matrix.classes) + 1, len(shown))
    place[shown], place[-1] = np.arange(len(shown)), classes
    table = np.zeros((classes + matrix.has_background,) * 2, np.int64)
    np.add.at(table, (place[matrix.rows], place[matrix.columns]), matrix.values)
    return table
