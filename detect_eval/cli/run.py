"""`detect-eval run`."""

import sys
from pathlib import Path

import click

from detect_eval.cli.flags import ANY_PATH, OptionsCommand
from detect_eval.cli.read_ahead import read_ahead
from detect_eval.cli.terminal import progress, show
from detect_eval.options.run import RunOptions


@click.command(cls=OptionsCommand, group=RunOptions, short_help="Evaluate one detector.")
@click.argument("truth", type=ANY_PATH)
@click.argument("predictions", type=ANY_PATH)
def run(truth: Path, predictions: Path, options: RunOptions) -> None:
    """Evaluate one detector: the threshold to deploy, the confusion matrix, curves and mAP.

    TRUTH and PREDICTIONS are each a file or a folder, in any supported format.
    """
    written = []
    with read_ahead(predictions, options) as ready, progress() as step:
        from detect_eval.evaluation import evaluate_sources

        result = evaluate_sources(truth, predictions, options, step, ready)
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
    sys.exit(1 if result.deployment.failures else 0)
