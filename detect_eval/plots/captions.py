"""The sentences that say what a figure was measured at."""

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.metrics.matrix import ConfusionMatrix
from detect_eval.report.methods import rules
from detect_eval.result import Result


def users_text(source: Result | ConfusionMatrix) -> tuple[str, ...]:
    """All that a figure may show of the user's own words. The reason for a threshold can name a file."""
    return (*source.classes, source.choice.reason) if isinstance(source, Result) else source.classes


def conditions(result: Result) -> str:
    """ "IoU 0.5, COCO protocol". Room is short, so the usual geometry goes without saying."""
    return rules(result).removeprefix("box ")


def operating_point(result: Result) -> str:
    """ "Threshold 0.462 (best mean F1), IoU 0.5, COCO protocol." """
    return f"{_threshold(result.choice.applied)} ({result.choice.reason}), {conditions(result)}."


def matrix_point(matrix: ConfusionMatrix, result: Result | None) -> str:
    """What a matrix was counted at, as far as that is known. A classifier's has nothing to say."""
    if result is not None and matrix is result.confusion_matrix():
        return operating_point(result)
    if result is not None:
        return f"{_threshold(matrix.threshold)}, {conditions(result)}."
    return "" if matrix.iou is None else f"{_threshold(matrix.threshold)}, IoU {matrix.iou:g}."


def _threshold(applied: float | Floats | None) -> str:
    if applied is None:
        return "No threshold"
    if np.ndim(applied) == 0:
        return f"Threshold {applied}"
    low, high = np.min(applied), np.max(applied)
    return f"Thresholds all {low}" if low == high else f"Thresholds {low} to {high}"
