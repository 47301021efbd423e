"""`detect-eval run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from detect_eval.cli.flags import with_flags
from detect_eval.cli.terminal import progress, show
from detect_eval.options.run import RunOptions

TruthArgument = Annotated[Path, typer.Argument(metavar="TRUTH", help="The ground truth: a file or a folder.")]


@with_flags(RunOptions)
def run(
    truth: TruthArgument,
    predictions: Annotated[
        Path, typer.Argument(metavar="PREDICTIONS", help="The detector's output: a file or a folder.")
    ],
    options: RunOptions,
) -> None:
    """Evaluate one detector: the threshold to deploy, the confusion matrix, curves and mAP."""
    from detect_eval.evaluation import evaluate_sources

    written = []
    with progress() as step:
        result = evaluate_sources(truth, predictions, options, step)
        if options.output:
            from detect_eval.report.contents import result_files, with_output_notes
            from detect_eval.report.folder import write_folder

            step("Drawing figures and writing the report")
            result = with_output_notes(result, options)
            written = write_folder(options.output, result_files(result, options))
        step("Estimating uncertainty")
        shown = result.to_dict() if options.json else str(result)

    show(shown, written)
    for failure in result.deployment.failures:
        print(f"Not met: {failure}", file=sys.stderr)
    raise typer.Exit(1 if result.deployment.failures else 0)
