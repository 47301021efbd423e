"""The explanation's part of the summary and of the output folder."""

import numpy as np

from detect_eval.explain.boxes import BoxTable, Named
from detect_eval.explain.explanation import Explanation
from detect_eval.plain import json_bytes, plain
from detect_eval.report.explanation_tables import (
    NO_RULES,
    error_type_table,
    label_mistake_table,
    slice_table,
    worst_image_table,
)
from detect_eval.report.markup.spreadsheet import Coded, Column, repeated
from detect_eval.report.markup.table import Table
from detect_eval.report.tables import class_thresholds, stated_csv
from detect_eval.report.text import printable
from detect_eval.result import Result

_MOST_SLICES = 12
_MOST_LISTED = 5


def summary_lines(result: Result) -> list[str]:
    explanation = result.explanation
    rules = [f"  {printable(str(rule))}" for rule in explanation.rules] or [f"  {NO_RULES}"]
    sections = [
        _lines(error_type_table(result)),
        *(_lines(slice_table(division, _MOST_SLICES)) for division in explanation.slices.values()),
        ["Failure rules, confirmed on held-out images", *rules],
        _lines(worst_image_table(explanation, _MOST_LISTED)),
        _lines(label_mistake_table(explanation, _MOST_LISTED)),
        [f"Note: {printable(note)}" for note in explanation.notes],
    ]
    return [line for section in sections if section for line in ("", *section)][1:]


def _lines(table: Table) -> list[str]:
    return [*table.lines(), *filter(None, [table.caption])] if table.body else []


def explanation_files(result: Result) -> dict[str, bytes]:
    from detect_eval.report.page import report_html

    explanation = result.explanation
    conditions = {"threshold": result.threshold, "iou": result.iou, "protocol": result.options.protocol}
    per_class = result.choice.per_class
    by_class = None if per_class is None else dict(zip(result.classes, per_class, strict=True))
    return {
        "errors.json": json_bytes(plain({**conditions, "class_thresholds": by_class}) | explanation.to_dict()),
        "boxes.csv": _box_csv(explanation.boxes, result),
        "label_mistakes.csv": _box_csv(explanation.label_mistakes, result),
        "worst_images.csv": _csv(dict(explanation.worst_images.columns()), result),
        "slices.csv": _csv(_slice_columns(explanation), result),
        "report.html": report_html(result).encode(),
    }


def _slice_columns(explanation: Explanation) -> dict[str, Column]:
    rows = [{"by": by, **row} for by, division in explanation.slices.items() for row in division.records()]
    return {name: [row[name] for row in rows] for name in (rows[0] if rows else ("by", "value"))}


def _box_csv(boxes: BoxTable, result: Result) -> bytes:
    columns: dict[str, Column] = {
        name: Coded(*column) if isinstance(column, Named) else column
        for name, column in boxes.compact_columns().items()
    }
    deciding_class = np.where(boxes.predicted < 0, boxes.truth, boxes.predicted)
    return stated_csv(columns | {"threshold": Coded(class_thresholds(result).tolist(), deciding_class)}, result)


def _csv(columns: dict[str, Column], result: Result) -> bytes:
    threshold = result.threshold if result.choice.per_class is None else "per class"
    return stated_csv(columns | {"threshold": repeated(threshold, columns)}, result)
