"""What `-o` writes."""

from dataclasses import replace

from detect_eval.options.figures import FigureOptions
from detect_eval.plain import json_bytes
from detect_eval.plots.files import figure_files, font_notes
from detect_eval.report.deployment import deployment_files
from detect_eval.report.explanation import explanation_files
from detect_eval.report.tables import table_files, table_notes
from detect_eval.result import Result


def result_files(result: Result, options: FigureOptions) -> dict[str, bytes]:
    """Every file of the output folder, by name."""
    return {
        "metrics.json": json_bytes(result.to_dict()),
        **table_files(result),
        **deployment_files(result),
        **(explanation_files(result) if result.dataset is not None else {}),
        **figure_files(result, options),
    }


def with_output_notes(result: Result, options: FigureOptions) -> Result:
    """The result, with notes on what its files cannot show: a font that is not installed, a table too large."""
    notes = (*font_notes(result.classes, options), *table_notes(result))
    return replace(result, added_notes=(*result.added_notes, *notes)) if notes else result
