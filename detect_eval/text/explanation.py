"""The explanation in words and tables, for the terminal, the output folder and the report alike."""

from detect_eval.explain.explanation import Explanation
from detect_eval.explain.slices import Slices
from detect_eval.result import Result
from detect_eval.text.deployment import span
from detect_eval.text.markup import Table
from detect_eval.text.words import DASH, decimal, printable

NO_RULES = "None: the errors are spread evenly, or there are too few images to tell."
NOT_GIVEN = "(not given)"
_MOST_SLICES = 12
_MOST_LISTED = 5


def explanation_sections(result: Result) -> list[list[str]]:
    explanation = result.explanation
    rules = [f"  {printable(str(rule))}" for rule in explanation.rules] or [f"  {NO_RULES}"]
    return [
        _lines(error_type_table(result)),
        *(_lines(slice_table(division, _MOST_SLICES)) for division in explanation.slices.values()),
        ["Failure rules, confirmed on held-out images", *rules],
        _lines(_worst_image_table(explanation)),
        _lines(_label_mistake_table(explanation)),
    ]


def error_type_table(result: Result) -> Table:
    ap, explanation = "AP" if result.details.measure.radius else f"AP{100 * result.iou:g}", result.explanation
    rows = [
        [kind.name, f"{kind.false_positives:,}", f"{kind.false_negatives:,}", decimal(kind.ap_gain)]
        for kind in explanation.error_types.values()
    ]
    caption = f"FP and FN are at the threshold. A gain adds to {ap} {decimal(explanation.ap)}, which takes every score."
    return Table(caption=caption, header=["Error type", "FP", "FN", f"{ap} gain if fixed"], body=rows)


def slice_table(division: Slices, most: int) -> Table:
    records = division.most_telling(most)
    has_intervals = any(row["f1_low"] is not None for row in records)
    rows = [
        [
            NOT_GIVEN if row["value"] is None else row["value"],
            *(f"{row[name]:,}" for name in ("images", "objects", "tp", "fp", "fn")),
            *(decimal(row[name]) for name in ("precision", "recall", "f1")),
            *[DASH if row["f1_low"] is None else span(row["f1_low"], row["f1_high"])] * has_intervals,
            decimal(row["ap"]),
        ]
        for row in records
    ]
    caption = "Precision, recall and F1 are pooled over the classes."
    if len(division.values) > most:
        caption += f" These are the {most} with the most errors, of {len(division.values):,}. slices.csv lists all."
    header = [f"By {division.by}", "Images", "Objects", "TP", "FP", "FN", "Precision", "Recall", "F1"]
    header += ["F1, 95%"] * has_intervals + ["mAP"]
    return Table(caption=caption, header=header, body=rows)


def _worst_image_table(explanation: Explanation) -> Table:
    rows = [
        [row["image"], *(f"{row[name]:,}" for name in ("errors", "missed", "false_alarms", "confused", "correct"))]
        for row in explanation.worst_images.records(_MOST_LISTED)
    ]
    total = len(explanation.worst_images)
    caption = f"The first {_MOST_LISTED} of {total:,} images with errors. worst_images.csv lists all."
    header = ["Worst images", "Errors", "Missed", "False alarms", "Confused", "Correct"]
    return Table(caption=caption if total > _MOST_LISTED else "", header=header, body=rows)


def _label_mistake_table(explanation: Explanation) -> Table:
    rows = [
        [row["image"], row["predicted"], "(no match)" if row["truth"] is None else row["truth"], decimal(row["score"])]
        for row in explanation.label_mistakes.records(_MOST_LISTED)
    ]
    total = len(explanation.label_mistakes)
    caption = f"The {_MOST_LISTED} most confident, of {total:,}. label_mistakes.csv lists all."
    header = ["Likely label mistakes", "Predicted", "Labelled", "Score"]
    return Table(caption=caption if total > _MOST_LISTED else "", header=header, body=rows, left=3)


def _lines(table: Table) -> list[str]:
    return [*table.lines(), *filter(None, [table.caption])] if table.body else []
