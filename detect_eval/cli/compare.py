"""`detect-eval compare`."""

from pathlib import Path

import click

from detect_eval.cli.flags import ANY_PATH, OptionsCommand
from detect_eval.cli.terminal import progress, show
from detect_eval.options.compare import CompareOptions


@click.command(cls=OptionsCommand, group=CompareOptions, short_help="Compare two or more detectors.")
@click.argument("truth", type=ANY_PATH)
@click.argument("predictions", type=ANY_PATH, nargs=-1, required=True)
def compare(truth: Path, predictions: tuple[Path, ...], options: CompareOptions) -> None:
    """Compare two or more detectors, and say whether a gain is more than noise.

    PREDICTIONS is a file or a folder for each model. The first is the baseline.
    """
    from detect_eval.comparison import compare_datasets, read_datasets

    written = []
    with progress() as step:
        datasets = read_datasets(truth, list(predictions), options, step)
        step("Matching and resampling")
        comparison = compare_datasets(datasets, options)
        if options.output:
            from detect_eval.report.comparison_files import comparison_files, with_output_notes
            from detect_eval.report.folder import write_folder

            step("Drawing figures")
            comparison = with_output_notes(comparison, options)
            written = write_folder(options.output, comparison_files(comparison, options), "compare")
        shown = comparison.to_dict() if options.json else str(comparison)

    show(shown, written)
