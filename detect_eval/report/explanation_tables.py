"""The explanation as tables of text, for the terminal and the report page alike."""

from dataclasses import dataclass

from detect_eval.explain.explanation import Explanation
from detect_eval.explain.slices import Slices
from detect_eval.report.text import decimal
from detect_eval.result import Result

NO_RULES = "None: the errors are spread evenly, or there are too few images to tell."


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    footer: str = ""
    text_columns: int = 1
    """How many columns, from the left, hold words and not numbers."""


def error_type_table(result: Result) -> Table:
    ap, explanation = f"AP{100 * result.iou:g}", result.explanation
    rows = [
        [kind.name, f"{kind.false_positives:,}", f"{kind.false_negatives:,}", decimal(kind.ap_gain)]
        for kind in explanation.error_types.values()
    ]
    footer = f"FP and FN are at the threshold. A gain adds to {ap} {decimal(explanation.ap)}, which takes every score."
    return Table(["Error type", "FP", "FN", f"{ap} gain if fixed"], rows, footer)


def slice_table(division: Slices, most: int) -> Table:
    rows = [
        [
            "(not given)" if row["value"] is None else row["value"],
            *(f"{row[name]:,}" for name in ("images", "objects", "tp", "fp", "fn")),
            *(decimal(row[name]) for name in ("precision", "recall", "f1")),
        ]
        for row in division.most_telling(most)
    ]
    footer = f"The {most} with the most errors, of {len(division.values):,}. slices.csv lists all."
    header = [f"By {division.by}", "Images", "Objects", "TP", "FP", "FN", "Precision", "Recall", "F1"]
    return Table(header, rows, footer if len(division.values) > most else "")


def worst_image_table(explanation: Explanation, most: int) -> Table:
    rows = [
        [row["image"], *(f"{row[name]:,}" for name in ("errors", "missed", "false_alarms", "confused", "correct"))]
        for row in explanation.worst_images.records(most)
    ]
    total = len(explanation.worst_images)
    footer = f"The first {most} of {total:,} images with errors. worst_images.csv lists all."
    header = ["Worst images", "Errors", "Missed", "False alarms", "Confused", "Correct"]
    return Table(header, rows, footer if total > most else "")


def label_mistake_table(explanation: Explanation, most: int) -> Table:
    rows = [
        [row["image"], row["predicted"], "(no label)" if row["truth"] is None else row["truth"], decimal(row["score"])]
        for row in explanation.label_mistakes.take(slice(most)).records()
    ]
    total = len(explanation.label_mistakes)
    footer = f"The {most} most confident, of {total:,}. label_mistakes.csv lists all."
    return Table(["Likely label mistakes", "Predicted", "Labelled", "Score"], rows, footer if total > most else "", 3)
