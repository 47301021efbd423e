"""`detect-eval run`. It imports the evaluation when it runs, so that `--help` needs no NumPy."""

from pathlib import Path
from typing import Any

import click

from detect_eval.cli.flags import ANY_PATH, OptionsCommand
from detect_eval.cli.outputs import check_output_options, with_next_step
from detect_eval.cli.terminal import console, progress, show, verdict, warn
from detect_eval.options.output import FIGURES_OF_A_RUN
from detect_eval.options.run import RunOptions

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
    check_output_options(options, FIGURES_OF_A_RUN)
    with progress() as step:
        from detect_eval.formats import read_ahead

        ready = read_ahead(predictions, options)  # Workers parse while the rest of the code loads.
        from detect_eval.evaluation import evaluate_sources

        result = evaluate_sources(truth, predictions, options, step, ready)
        replaced = []
        if options.output:
            from detect_eval.report.folder import replaced_floor_notes, save_result

            step("Drawing figures and writing the report")
            replaced = replaced_floor_notes(result, options.output)
            result, written = save_result(result, options.output, options)
        step("Estimating uncertainty")
        shown: str | dict[str, Any]
        if options.json:
            shown = result.to_dict()
        else:
            from detect_eval.text.summary import summary

            shown = with_next_step(summary(result, console()), written)

    for line in console().warnings(replaced):
        warn(line)
    show(shown)
    return verdict(result.deployment.failures)
