"""What `-o` writes, for one detector and for a comparison."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from detect_eval.comparison import Comparison
from detect_eval.explain.boxes import BoxTable, Named
from detect_eval.explain.explanation import Explanation
from detect_eval.options.output import FIGURES_OF_A_COMPARISON, FIGURES_OF_A_RUN, FigureOptions
from detect_eval.parallel import in_background
from detect_eval.plain import json_bytes, plain
from detect_eval.result import Result
from detect_eval.text.comparison import comparison_methods
from detect_eval.text.comparison_tables import comparison_table_files
from detect_eval.text.spreadsheet import Coded, Column, repeated
from detect_eval.text.tables import (
    class_thresholds,
    deployment_files,
    methods_files,
    stated_csv,
    table_files,
    table_notes,
)


def result_files(result: Result, options: FigureOptions, folder: Path) -> dict[str, bytes]:
    """Every file of the output folder, by name."""
    metrics, _ = result.to_dict(), result.curves.mean  # Both sides need these.

    def others() -> dict[str, bytes]:
        return {
            "metrics.json": json_bytes(metrics),
            **table_files(result, full_curves=options.full_curves),
            **deployment_files(result),
            **(explanation_files(result) if result._dataset is not None else {}),
            **_page(result, options, folder),
        }

    return _with_figures(others, result, options)


def _with_figures(
    others: Callable[[], dict[str, bytes]], evaluated: Result | Comparison, options: FigureOptions
) -> dict[str, bytes]:
    """The command makes the other files while matplotlib loads and draws."""
    if not options.figure_names(FIGURES_OF_A_RUN if isinstance(evaluated, Result) else FIGURES_OF_A_COMPARISON):
        return others()
    with in_background(others) as made:
        from detect_eval.plots.catalogue import figure_files

        figures = figure_files(evaluated, options)
        return (made() or others()) | figures


def font_notes(names: tuple[str, ...], options: FigureOptions) -> tuple[str, ...]:
    if "".join([*names, options.figure_title or ""]).isascii():
        return ()  # Without waiting for matplotlib.
    from detect_eval.plots import fonts

    return fonts.font_notes(names, options)


def with_output_notes(result: Result, options: FigureOptions) -> Result:
    """The result, with notes on what its files cannot show: a font that is not installed, a table too large."""
    notes = (*font_notes(result.classes, options), *table_notes(result))
    return replace(result, _added_notes=(*result._added_notes, *notes)) if notes else result


def comparison_files(comparison: Comparison, options: FigureOptions, folder: Path | None = None) -> dict[str, bytes]:
    """Every file of the output folder, by name."""

    def others() -> dict[str, bytes]:
        return _comparison_tables(comparison, options) | _page(comparison, options, folder)

    return _with_figures(others, comparison, options)


def _page(evaluated: Result | Comparison, options: FigureOptions, folder: Path | None) -> dict[str, bytes]:
    """Results that were merged from compact parts have no boxes to show."""
    from detect_eval.report.document import changes_html, report_html

    if isinstance(evaluated, Result):
        page = evaluated._dataset and report_html(evaluated, folder, options.embed_pictures)
    else:
        has_boxes = all(result._dataset for result in evaluated.results.values())
        page = changes_html(evaluated, folder, options.embed_pictures) if has_boxes else None
    return {"report.html": page.encode()} if page else {}


def _comparison_tables(comparison: Comparison, options: FigureOptions) -> dict[str, bytes]:
    return {
        "metrics.json": json_bytes(comparison.to_dict()),
        **comparison_table_files(comparison, full_curves=options.full_curves),
        **methods_files(comparison_methods(comparison)),
    }


def with_font_notes(comparison: Comparison, options: FigureOptions) -> Comparison:
    """The comparison, with a note if the figures need a font that is not installed."""
    return replace(comparison, output_notes=font_notes((*comparison.names, *comparison.classes), options))


def _box_csv(boxes: BoxTable, result: Result) -> bytes:
    columns: dict[str, Column] = {
        name: Coded(*column) if isinstance(column, Named) else column
        for name, column in boxes.compact_columns().items()
    }
    deciding_class = np.where(boxes.predicted < 0, boxes.truth, boxes.predicted)
    return stated_csv(columns | {"threshold": Coded(class_thresholds(result).tolist(), deciding_class)}, result)


def _csv(columns: dict[str, Column], result: Result) -> bytes:
    threshold = result.threshold if result._choice.per_class is None else "per class"
    return stated_csv(columns | {"threshold": repeated(threshold, columns)}, result)


def _slice_columns(explanation: Explanation) -> dict[str, Column]:
    rows = [{"by": by, **row} for by, division in explanation.slices.items() for row in division.records()]
    return {name: [row[name] for row in rows] for name in (rows[0] if rows else ("by", "value"))}


def explanation_files(result: Result) -> dict[str, bytes]:
    explanation = result.explanation
    conditions = {"threshold": result.threshold, "iou": result.iou, "protocol": result.options.protocol}
    per_class = result._choice.per_class
    by_class = None if per_class is None else dict(zip(result.classes, per_class, strict=True))
    return {
        "errors.json": json_bytes(plain({**conditions, "class_thresholds": by_class, **explanation.to_dict()})),
        "boxes.csv": _box_csv(explanation.boxes, result),
        "label_mistakes.csv": _box_csv(explanation.label_mistakes, result),
        "worst_images.csv": _csv(dict(explanation.worst_images.columns()), result),
        "slices.csv": _csv(_slice_columns(explanation), result),
    }
