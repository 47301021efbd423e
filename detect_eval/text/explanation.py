"""The explanation of errors as tables and sentences, for the terminal and the report."""

from detect_eval.explain.explanation import Explanation
from detect_eval.explain.slices import Slices
from detect_eval.result import Result
from detect_eval.text.deployment import span
from detect_eval.text.markup import Table
from detect_eval.text.words import DASH, decimal, printable

NO_RULES = "None: the errors are spread evenly, or there are too few images to tell."
NOT_GIVEN = "(not given)"
_MAX_SLICES = 12
_MAX_LISTED = 5


def explanation_sections(result: Result) -> list[list[str]]:
    """Return the lines of each section that the terminal summary adds when errors are explained."""
    explanation = result.explanation
    rules = [f"  {printable(str(rule))}" for rule in explanation.rules] or [f"  {NO_RULES}"]
    return [
        _lines(error_type_table(result)),
        *(_lines(slice_table(slices, _MAX_SLICES)) for slices in explanation.slices.values()),
        ["Failure rules, confirmed on held-out images", *rules],
        _lines(_worst_image_table(explanation)),
        _lines(_label_mistake_table(explanation)),
    ]


def error_type_table(result: Result) -> Table:
    explanation = result.explanation
    ap = "AP" if result.details.measure.radius else f"AP{100 * result.iou:g}"
    rows = [
        [kind.name, f"{kind.false_positives:,}", f"{kind.false_negatives:,}", decimal(kind.ap_gain)]
        for kind in explanation.error_types.values()
    ]
    caption = f"FP and FN are at the threshold. Gains are from {ap} {decimal(explanation.ap)}, over all scores."
    return Table(caption=caption, header=["Error type", "FP", "FN", f"{ap} gain if fixed"], body=rows)


def slice_table(slices: Slices, max_rows: int) -> Table:
    records = slices.most_telling(max_rows)
    has_intervals = any(record["f1_low"] is not None for record in records)
    header = [f"By {slices.by}", "Images", "Objects", "TP", "FP", "FN", "Precision", "Recall", "F1"]
    header += ["F1 95% CI", "mAP"] if has_intervals else ["mAP"]
    rows = []
    for record in records:
        row = [NOT_GIVEN if record["value"] is None else record["value"]]
        row += [f"{record[name]:,}" for name in ("images", "objects", "tp", "fp", "fn")]
        row += [decimal(record[name]) for name in ("precision", "recall", "f1")]
        if has_intervals:
            row.append(DASH if record["f1_low"] is None else span(record["f1_low"], record["f1_high"]))
        rows.append([*row, decimal(record["ap"])])
    caption = "Precision, recall and F1 are micro-averaged."
    if len(slices.values) > max_rows:
        caption += f" These are the {max_rows} slices with the most errors, of {len(slices.values):,}."
    return Table(caption=caption, header=header, body=rows)


def _worst_image_table(explanation: Explanation) -> Table:
    rows = [
        [row["image"], *(f"{row[name]:,}" for name in ("errors", "missed", "false_alarms", "confused", "correct"))]
        for row in explanation.worst_images.records(_MAX_LISTED)
    ]
    total = len(explanation.worst_images)
    caption = f"The first {_MAX_LISTED} of {total:,} images with errors. report.html lists all."
    header = ["Worst images", "Errors", "Missed", "False alarms", "Confused", "Correct"]
    return Table(caption=caption if total > _MAX_LISTED else "", header=header, body=rows)


def _label_mistake_table(explanation: Explanation) -> Table:
    rows = []
    for row in explanation.label_mistakes.records(_MAX_LISTED):
        suspect = "missing label" if row["truth"] is None else f"wrong class: {row['truth']}"
        rows.append([row["image"], row["predicted"], suspect, decimal(row["score"])])
    total = len(explanation.label_mistakes)
    caption = f"The {_MAX_LISTED} most confident, of {total:,}. report.html lists all."
    header = ["Likely label mistakes", "Predicted", "Suspect", "Score"]
    return Table(caption=caption if total > _MAX_LISTED else "", header=header, body=rows, left=3)


def _lines(table: Table) -> list[str]:
    if not table.body:
        return []
    return [*table.lines(), table.caption] if table.caption else table.lines()
