"""The output files that list a run's boxes and errors."""

import numpy as np

from detect_eval.arrays import Categorical
from detect_eval.explain.boxes import BoxTable
from detect_eval.explain.explanation import Explanation
from detect_eval.plain import json_bytes, plain
from detect_eval.result import Result
from detect_eval.text.spreadsheet import Column, repeated
from detect_eval.text.tables import stated_csv


def explanation_files(result: Result) -> dict[str, bytes]:
    """Return the files of the error analysis, by name."""
    explanation = result.explanation
    conditions = {"threshold": result.threshold, "iou": result.iou, "protocol": result.options.protocol}
    per_class = result.details.class_thresholds
    by_class = None if per_class is None else dict(zip(result.classes, per_class, strict=True))
    return {
        "errors.json": json_bytes(plain({**conditions, "class_thresholds": by_class, **explanation.to_dict()})),
        "label_mistakes.csv": box_csv(explanation.label_mistakes, result),
        "worst_images.csv": _csv(dict(explanation.worst_images.columns()), result),
        "slices.csv": _csv(_slice_columns(explanation), result),
    }


def box_csv(boxes: BoxTable, result: Result) -> bytes:
    """Return a table of boxes, each with the threshold of its predicted class, or for a miss of its true class."""
    deciding_class = np.where(boxes.predicted < 0, boxes.truth, boxes.predicted)
    threshold = Categorical(result.details.choice.by_class.tolist(), deciding_class)
    return stated_csv({**boxes.compact_columns(), "threshold": threshold}, result)


def _csv(columns: dict[str, Column], result: Result) -> bytes:
    threshold = result.threshold if result.details.class_thresholds is None else "per class"
    return stated_csv(columns | {"threshold": repeated(threshold, columns)}, result)


def _slice_columns(explanation: Explanation) -> dict[str, Column]:
    rows = [{"by": by, **row} for by, division in explanation.slices.items() for row in division.records()]
    return {name: [row[name] for row in rows] for name in (rows[0] if rows else ("by", "value"))}
