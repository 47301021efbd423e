"""`detect-eval compare`."""

from pathlib import Path
from typing import Annotated

import typer

from detect_eval.cli.flags import with_flags
from detect_eval.cli.run import TruthArgument
from detect_eval.cli.terminal import progress, show
from detect_eval.options.compare import CompareOptions


@with_flags(CompareOptions)
def compare(
    truth: TruthArgument,
    predictions: Annotated[
        list[Path],
        typer.Argument(metavar="PREDICTIONS...", help="Each model's output. The first is the baseline."),
    ],
    options: CompareOptions,
) -> None:
    """Compare two or more detectors, and say whether a gain is more than noise."""
    from detect_eval.comparison import compare_datasets, read_datasets

    written = []
    with progress() as step:
        datasets = read_datasets(truth, predictions, options, step)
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
