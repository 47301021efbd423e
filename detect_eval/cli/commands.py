"""`detect-eval run`, `compare`, `table` and `apply`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from detect_eval.cli.flags import ANY_PATH, OptionsCommand
from detect_eval.cli.terminal import progress, show, verdict, warn
from detect_eval.options.compare import CompareOptions, DataSetTableOptions
from detect_eval.options.declare import flag_name
from detect_eval.options.output import FIGURES_OF_A_COMPARISON, FIGURES_OF_A_RUN, FigureOptions
from detect_eval.options.run import RunOptions


@click.command(cls=OptionsCommand, group=RunOptions, short_help="Evaluate one detector.")
@click.argument("truth", type=ANY_PATH)
@click.argument("predictions", type=ANY_PATH)
def run(truth: Path, predictions: Path, options: RunOptions) -> int:
    """Evaluate one detector: the threshold to deploy, the confusion matrix, curves and mAP.

    TRUTH and PREDICTIONS are each a file or a folder, in any supported format.
    """
    written: list[Path] = []
    _check_output_options(options, FIGURES_OF_A_RUN)
    with progress() as step:
        from detect_eval.formats import read_ahead

        ready = read_ahead(predictions, options)  # Before the rest of the code is loaded.
        from detect_eval.evaluation import evaluate_sources

        result = evaluate_sources(truth, predictions, options, step, ready)
        if options.output:
            from detect_eval.report.folder import save_result

            step("Drawing figures and writing the report")
            result, written = save_result(result, options.output, options)
        step("Estimating uncertainty")
        shown = result.to_dict() if options.json else f"{result}\n\n{_next_step(written)}"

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

    written: list[Path] = []
    _check_output_options(options, FIGURES_OF_A_COMPARISON)
    with progress() as step:
        comparison = compare_sources(truth, predictions, options, step)
        if options.output:
            from detect_eval.report.folder import save_comparison

            step("Drawing figures and writing the report")
            comparison, written = save_comparison(comparison, options.output, options)
        shown = comparison.to_dict() if options.json else f"{comparison}\n\n{_next_step(written)}"

    show(shown)
    return verdict(comparison.failures)


@click.command(cls=OptionsCommand, group=DataSetTableOptions, short_help="Put several data sets side by side.")
@click.argument("folders", nargs=-1, required=True)
def table(folders: tuple[str, ...], options: DataSetTableOptions) -> None:
    """Make one table of comparisons on several data sets.

    Each of FOLDERS is what `compare -o` wrote for one data set. Write TITLE=FOLDER to give it a title.
    """
    from detect_eval.comparison.names import named_folders
    from detect_eval.text.comparison_tables import data_set_file, data_set_table
    from detect_eval.writing import write_file

    made = data_set_table(named_folders(folders), options)
    if path := options.output:
        write_file(path, data_set_file(made, path))
    show("\n".join(made.lines()))


def _check_output_options(options: RunOptions | CompareOptions, usual_figures: Mapping[str, Sequence[str]]) -> None:
    """Before the work. Without -o they are not refused, since one configuration file may serve both uses."""
    options.figure_names(usual_figures)
    defaults = vars(FigureOptions())
    idle = [flag_name(name) for name, default in defaults.items() if getattr(options, name) != default]
    if idle and not options.output:
        warn(f"Without -o nothing is written, so these have no effect: {', '.join(idle)}.")


def _next_step(written: list[Path]) -> str:
    if not written:
        return "For the figures, and a report that shows every error, add -o FOLDER."
    pages = [f". Open {path}" for path in written if path.name == "report.html"]
    return f"Wrote {len(written)} files to {written[0].parent}{''.join(pages)}"
