"""What `-o` writes, for one detector and for a comparison."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from detect_eval.comparison import Comparison
from detect_eval.messages import InputError, Note, warning
from detect_eval.options.output import FIGURES_OF_A_COMPARISON, FIGURES_OF_A_RUN, FigureOptions
from detect_eval.parallel import in_background
from detect_eval.plain import json_bytes
from detect_eval.result import Result, with_notes
from detect_eval.text.comparison import comparison_methods
from detect_eval.text.comparison_tables import comparison_table_files
from detect_eval.text.error_files import box_csv, explanation_files
from detect_eval.text.tables import deployment_files, methods_files, table_files, table_notes
from detect_eval.thresholds.stored import read_thresholds
from detect_eval.writing import write_folder


def save_result(result: Result, folder: Path, options: FigureOptions) -> tuple[Result, list[Path]]:
    """Write a run's folder. Return the result with any notes on the files, such as a missing font, and the paths."""
    if notes := (*_font_notes(result.classes, options), *table_notes(result)):
        result = with_notes(result, notes)
    metrics = result.to_dict()  # Computed before the other process starts, since both need the intervals.
    tables = partial(table_files, result, full_curves=options.full_curves, all_outputs=options.all_outputs)
    figures_and_tables = _start_figures(result, options, tables)
    from detect_eval.report.document import report_files  # Jinja and Pillow load while matplotlib does.

    files = {"metrics.json": json_bytes(metrics)}
    files |= deployment_files(result, all_outputs=options.all_outputs or result.options.counting)
    if result.details.dataset is not None:  # A cluster keeps no boxes.
        files["boxes.csv"] = box_csv(result.explanation.boxes, result)
        if options.all_outputs or result.options.wants_explanation:
            files |= explanation_files(result)
        files |= report_files(result, folder, options.embed_pictures)
    return result, write_folder(folder, files | figures_and_tables(), "run")


def save_comparison(comparison: Comparison, folder: Path, options: FigureOptions) -> tuple[Comparison, list[Path]]:
    """Write a comparison's folder. Return the comparison with any notes on the files, and the paths."""
    comparison = replace(comparison, output_notes=_font_notes((*comparison.names, *comparison.classes), options))
    metrics = comparison.to_dict()
    tables = partial(comparison_table_files, comparison, full_curves=options.full_curves)
    figures_and_tables = _start_figures(comparison, options, tables)
    from detect_eval.report.document import comparison_report_files

    files = {"metrics.json": json_bytes(metrics), **methods_files(comparison_methods(comparison))}
    if all(result.details.dataset is not None for result in comparison.results.values()):
        files |= comparison_report_files(comparison, folder, options.embed_pictures)
    return comparison, write_folder(folder, files | figures_and_tables(), "compare")


def replaced_floor_notes(result: Result, folder: Path) -> list[Note]:
    """Return a warning if saving `result` replaces a thresholds.json that holds a floor, which a gate may rely on.

    It is no note of the result, since the files that are written must not depend on what the folder held before.
    """
    path = folder / "thresholds.json"
    try:
        has_floor = path.is_file() and read_thresholds(path).floors
    except InputError:
        return []
    if not has_floor or path.read_bytes() == deployment_files(result, all_outputs=False)[path.name]:
        return []
    message = f"Replaced {path}, which held a floor. A gate that reads this file now checks only what this run stored."
    return [warning("stored-floor-replaced", message)]


def _start_figures(
    evaluated: Result | Comparison, options: FigureOptions, tables: Callable[[], dict[str, bytes]]
) -> Callable[[], dict[str, bytes]]:
    """Start on the figures and the tables, which share the curves, on other cores where that is allowed.

    Return a function that waits for their files.
    """
    if not options.figure_names(FIGURES_OF_A_RUN if isinstance(evaluated, Result) else FIGURES_OF_A_COMPARISON):
        return in_background(tables)
    # Without a writable settings folder, this import makes a temporary one that only the main process would remove.
    import_module("matplotlib")

    def draw() -> dict[str, bytes]:
        from detect_eval.plots.catalogue import figure_files

        return tables() | figure_files(evaluated, options)

    return in_background(draw)


def _font_notes(names: Sequence[str], options: FigureOptions) -> tuple[Note, ...]:
    if "".join([*names, options.figure_title or ""]).isascii():
        return ()  # The default font has these characters, so there is no need to load matplotlib yet.
    from detect_eval.plots import fonts

    return fonts.font_notes(tuple(names), options)
