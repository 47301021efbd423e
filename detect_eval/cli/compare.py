"""`detect-eval compare` and `table`. Each imports its code when it runs, so that `--help` needs no NumPy."""

from pathlib import Path

import click

from detect_eval.cli.flags import ANY_PATH, OptionsCommand
from detect_eval.cli.outputs import check_output_options, with_next_step
from detect_eval.cli.terminal import console, progress, show, verdict
from detect_eval.options.compare import CompareOptions, DataSetTableOptions
from detect_eval.options.output import FIGURES_OF_A_COMPARISON
from detect_eval.writing import write_file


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
    check_output_options(options, FIGURES_OF_A_COMPARISON)
    with progress() as step:
        comparison = compare_sources(truth, predictions, options, step)
        if options.output:
            from detect_eval.report.folder import save_comparison

            step("Drawing figures and writing the report")
            comparison, written = save_comparison(comparison, options.output, options)

    show(comparison.to_dict() if options.json else with_next_step(comparison_summary(comparison, console()), written))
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
