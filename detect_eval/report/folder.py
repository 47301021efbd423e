"""What `-o` writes, for one detector and for a comparison."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from detect_eval.arrays import Categorical
from detect_eval.comparison import Comparison
from detect_eval.explain.boxes import BoxTable
from detect_eval.explain.explanation import Explanation
from detect_eval.options.output import FIGURES_OF_A_COMPARISON, FIGURES_OF_A_RUN, FigureOptions
from detect_eval.parallel import in_background
from detect_eval.plain import json_bytes, plain, utf8
from detect_eval.result import Result
from detect_eval.text.comparison import comparison_methods
from detect_eval.text.comparison_tables import comparison_table_files
from detect_eval.text.spreadsheet import Column, repeated
from detect_eval.text.tables import deployment_files, methods_files, stated_csv, table_files, table_notes
from detect_eval.writing import write_folder


def save_result(result: Result, folder: Path, options: FigureOptions) -> tuple[Result, list[Path]]:
    """Gives the paths, and the result with notes on what its files cannot show: a missing font, a table too large."""
    if notes := (*_font_notes(result.classes, options), *table_notes(result)):
        result = result._with_notes(notes)
    metrics, _ = result.to_dict(), result.curves.mean  # Both processes need these.

    def others() -> dict[str, bytes]:
        files = {"metrics.json": json_bytes(metrics), **table_files(result, full_curves=options.full_curves)}
        files |= deployment_files(result)
        if result.details.dataset is None:  # A cluster keeps no boxes.
            return files
        from detect_eval.report.document import report_html

        page = report_html(result, folder, options.embed_pictures)
        return {**files, **explanation_files(result), "report.html": utf8(page)}

    return result, write_folder(folder, _with_figures(others, result, options), "run")


def save_comparison(comparison: Comparison, folder: Path, options: FigureOptions) -> tuple[Comparison, list[Path]]:
    """As `save_result`."""
    comparison = replace(comparison, output_notes=_font_notes((*comparison.names, *comparison.classes), options))

    def others() -> dict[str, bytes]:
        files = {"metrics.json": json_bytes(comparison.to_dict()), **methods_files(comparison_methods(comparison))}
        files |= comparison_table_files(comparison, full_curves=options.full_curves)
        if any(result.details.dataset is None for result in comparison.results.values()):
            return files
        from detect_eval.report.document import changes_html

        return {**files, "report.html": utf8(changes_html(comparison, folder, options.embed_pictures))}

    return comparison, write_folder(folder, _with_figures(others, comparison, options), "compare")


def _with_figures(
    others: Callable[[], dict[str, bytes]], evaluated: Result | Comparison, options: FigureOptions
) -> dict[str, bytes]:
    """The command makes the other files while matplotlib loads and draws."""
    if not options.figure_names(FIGURES_OF_A_RUN if isinstance(evaluated, Result) else FIGURES_OF_A_COMPARISON):
        return others()

    def draw() -> dict[str, bytes]:
        from detect_eval.plots.catalogue import figure_files

        return figure_files(evaluated, options)

    figures = in_background(draw)
    return others() | figures()


def _font_notes(names: tuple[str, ...], options: FigureOptions) -> tuple[str, ...]:
    if "".join([*names, options.figure_title or ""]).isascii():
        return ()  # Without waiting for matplotlib.
    from detect_eval.plots import fonts

    return fonts.font_notes(names, options)


def explanation_files(result: Result) -> dict[str, bytes]:
    explanation = result.explanation
    conditions = {"threshold": result.threshold, "iou": result.iou, "protocol": result.options.protocol}
    per_class = result.details.class_thresholds
    by_class = None if per_class is None else dict(zip(result.classes, per_class, strict=True))
    return {
        "errors.json": json_bytes(plain({**conditions, "class_thresholds": by_class, **explanation.to_dict()})),
        "boxes.csv": _box_csv(explanation.boxes, result),
        "label_mistakes.csv": _box_csv(explanation.label_mistakes, result),
        "worst_images.csv": _csv(dict(explanation.worst_images.columns()), result),
        "slices.csv": _csv(_slice_columns(explanation), result),
    }


def _box_csv(boxes: BoxTable, result: Result) -> bytes:
    deciding_class = np.where(boxes.predicted < 0, boxes.truth, boxes.predicted)
    threshold = Categorical(result.details.choice.by_class.tolist(), deciding_class)
    return stated_csv({**boxes.compact_columns(), "threshold": threshold}, result)


def _csv(columns: dict[str, Column], result: Result) -> bytes:
    threshold = result.threshold if result.details.class_thresholds is None else "per class"
    return stated_csv(columns | {"threshold": repeated(threshold, columns)}, result)


def _slice_columns(explanation: Explanation) -> dict[str, Column]:
    rows = [{"by": by, **row} for by, division in explanation.slices.items() for row in division.records()]
    return {name: [row[name] for row in rows] for name in (rows[0] if rows else ("by", "value"))}
