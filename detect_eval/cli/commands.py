"""`detect-eval run`, `compare` and `table`. Each imports its code when it runs, so that `--help` needs no NumPy."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from detect_eval.cli.flags import ANY_PATH, OptionsCommand
from detect_eval.cli.terminal import console, progress, show, verdict, warn
from detect_eval.options.compare import CompareOptions, DataSetTableOptions
from detect_eval.options.declare import flag_name
from detect_eval.options.output import FIGURES_OF_A_COMPARISON, FIGURES_OF_A_RUN, FigureOptions
from detect_eval.options.run import RunOptions
from detect_eval.text.words import printable
from detect_eval.writing import PICTURES, write_file

_COMMON_RUN_OPTIONS = (
    *("output", "iou", "threshold", "min_precision", "min_recall"),
    *("classes", "images", "geometry", "protocol", "verbose"),
)


@click.command(cls=OptionsCommand, group=RunOptions, common=_COMMON_RUN_OPTIONS, short_help="Evaluate one detector.")
@click.argument("truth", type=ANY_PATH)
@click.argument("predictions", type=ANY_PATH)
def run(truth: Path, predictions: Path, options: RunOptions) -> int:
    """Evaluate one detector: the threshold to deploy, the confusion matrix, curves and mAP.

    TRUTH and PREDICTIONS are each a file or a folder, in any supported format. For example:

    \b
        detect-eval run instances_val.json results.json -o results
        detect-eval run data.yaml runs/detect/val/predictions.json --min-precision 0.9
    """
    written: list[Path] = []
    _check_output_options(options, FIGURES_OF_A_RUN)
    with progress() as step:
        from detect_eval.formats import read_ahead

        ready = read_ahead(predictions, options)  # Workers parse while the rest of the code loads.
        from detect_eval.evaluation import evaluate_sources
        from detect_eval.text.summary import summary

        result = evaluate_sources(truth, predictions, options, step, ready)
        replaced = []
        if options.output:
            from detect_eval.report.folder import replaced_floor_notes, save_result

            step("Drawing figures and writing the report")
            replaced = replaced_floor_notes(result, options.output)
            result, written = save_result(result, options.output, options)
        step("Estimating uncertainty")
        shown = result.to_dict() if options.json else _with_next_step(summary(result, console()), written)

    for line in console().warnings(replaced):
        warn(line)
    show(shown)
    return verdict(result.deployment.failures)


@click.command(cls=OptionsCommand, group=CompareOptions, short_help="Compare two or more detectors.")
@click.argument("truth", type=ANY_PATH)
@click.argument("predictions", type=ANY_PATH, nargs=-1, required=True)
def compare(truth: Path, predictions: tuple[Path, ...], options: CompareOptions) -> int:
    """Compare two or more detectors, and say whether a gain is more than noise.

    PREDICTIONS is a file or a folder for each model. The first is the baseline. Write NAME=PATH to name a model, and
    for its seeds a pattern in quotes: 'ours=runs/ours/seed*/predictions.json'.
    """
    from detect_eval.comparison import compare_sources
    from detect_eval.text.comparison import comparison_summary

    written: list[Path] = []
    _check_output_options(options, FIGURES_OF_A_COMPARISON)
    with progress() as step:
        comparison = compare_sources(truth, predictions, options, step)
        if options.output:
            from detect_eval.report.folder import save_comparison

            step("Drawing figures and writing the report")
            comparison, written = save_comparison(comparison, options.output, options)

    show(comparison.to_dict() if options.json else _with_next_step(comparison_summary(comparison, console()), written))
    return verdict(comparison.failures)


@click.command(cls=OptionsCommand, group=DataSetTableOptions, short_help="Put several data sets side by side.")
@click.argument("folders", nargs=-1, required=True)
def table(folders: tuple[str, ...], options: DataSetTableOptions) -> None:
    """Make one table of comparisons on several data sets.

    Each of FOLDERS is what `compare -o` wrote for one data set. Write TITLE=FOLDER to give it a title.
    """
    from detect_eval.comparison.names import named_folders
    from detect_eval.text.comparison_tables import data_set_file, data_set_table

    made = data_set_table(named_folders(folders), options)
    if path := options.output:
        write_file(path, data_set_file(made, path))
    show("\n".join(made.lines()))


def _check_output_options(options: RunOptions | CompareOptions, usual_figures: Mapping[str, Sequence[str]]) -> None:
    """Check the output options before the work starts.

    Those without effect only get a warning, since one configuration file may serve runs with and without -o.
    """
    options.figure_names(usual_figures)
    if options.json and options.verbose:
        warn(f"Warning: {flag_name('json')} always prints everything, so {flag_name('verbose')} has no effect.")
    defaults = vars(FigureOptions())
    changed = [name for name, default in defaults.items() if getattr(options, name) != default]
    if changed and not options.output:
        flags = ", ".join(flag_name(name) for name in changed if name != "figure_formats" or not options.all_outputs)
        warn(f"Warning: Without -o nothing is written, so these have no effect: {flags}.")


def _with_next_step(summary: str, written: Sequence[Path]) -> str:
    """Return the summary with a last line that says what was written, or how to get files."""
    if not written:
        return f"{summary}\nFor the figures, and a report that shows every error, add -o FOLDER."
    folder = written[0].parent
    line = f"Wrote {folder}{os.sep}"
    if any(path.parent == folder / PICTURES for path in written):
        line += f", with copies of your images in {folder / PICTURES}{os.sep}"
    line += f". Open {folder / 'report.html'}" if folder / "report.html" in written else "."
    return f"{summary}\n{printable(line)}"
