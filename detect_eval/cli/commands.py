"""`detect-eval run`, `compare` and `apply`, and what they show on the terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from detect_eval.cli.flags import ANY_PATH, OptionsCommand
from detect_eval.cli.read_ahead import read_ahead
from detect_eval.messages import InputError
from detect_eval.options.reading import NUMBERINGS, ReadingOptions
from detect_eval.options.run import CompareOptions, RunOptions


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
            from detect_eval.report.folder import result_files, with_output_notes
            from detect_eval.writing import write_folder

            step("Drawing figures and writing the report")
            result = with_output_notes(result, options)
            written = write_folder(options.output, result_files(result, options))
        step("Estimating uncertainty")
        shown = result.to_dict() if options.json else str(result)

    show(shown, written)
    for failure in result.deployment.failures:
        print(f"Not met: {failure}", file=sys.stderr)
    sys.exit(1 if result.deployment.failures else 0)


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
            from detect_eval.report.folder import comparison_files, with_font_notes
            from detect_eval.writing import write_folder

            step("Drawing figures")
            comparison = with_font_notes(comparison, options)
            written = write_folder(options.output, comparison_files(comparison, options), "compare")
        shown = comparison.to_dict() if options.json else str(comparison)

    show(shown, written)


@click.command(short_help="Filter a predictions file by stored thresholds.")
@click.argument("thresholds", type=ANY_PATH, metavar="THRESHOLDS.json")
@click.argument("predictions", type=ANY_PATH)
@click.option(
    "-o", "--output", type=ANY_PATH, required=True, help="The file to write; for a folder, a new or empty one."
)
@click.option(
    "--classes",
    metavar="FILE",
    help="Names for class numbers: a data.yaml, a COCO file or one name a line. Needed for per-class thresholds that "
    "were chosen on predictions in another format.",
)
@click.option(
    "--class-numbering", metavar="NUMBERING", help=f"How the numbers go with --classes: {', '.join(NUMBERINGS)}."
)
@click.option("--predictions-format", metavar="FORMAT", help="As for `run`. Default: told from the content.")
@click.option("--predictions-layout", metavar="LAYOUT", help="As for `run`: for text, score-second or score-last.")
def apply(thresholds: Path, predictions: Path, output: Path, **reading: str | None) -> None:
    """Copy predictions without those under their threshold. The format and every other field stay as they are."""
    from detect_eval.filtering import check_destination, select, write_filtered
    from detect_eval.formats import load_predictions
    from detect_eval.formats.filter_table import filtered_files
    from detect_eval.messages import counted
    from detect_eval.text.summary import note_lines
    from detect_eval.text.words import printable
    from detect_eval.thresholds.stored import read_thresholds

    options = ReadingOptions.of(reading)
    stored = read_thresholds(thresholds)
    check_destination(predictions, output, [path for path in (thresholds, options.classes) if isinstance(path, Path)])
    found = load_predictions(predictions, options)
    selection = select(found, stored)
    write_filtered(predictions, filtered_files(found, selection.keep), output)

    point = "per-class thresholds" if stored.per_class else f"threshold {stored.threshold}"
    print(printable(f"Kept {selection.keep.sum():,} of {counted(len(found), 'prediction')} at {point}. Wrote {output}"))
    for line in note_lines(selection.notes):
        print(line)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that names the current step. It shows on standard error, and only if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("Starting", total=None)
        yield lambda step: display.update(task, description=step)


def show(outcome: str | dict[str, Any], written: list[Path]) -> None:
    """Print a summary and where its files went, or else JSON alone."""
    from detect_eval.plain import json_bytes

    if sys.stdout is None:
        return
    try:
        if isinstance(outcome, str):
            print(outcome + (f"\n\nWrote {len(written)} files to {written[0].parent}" if written else ""))
        else:
            # As UTF-8 whatever the locale, so that the bytes are those of the file.
            sys.stdout.buffer.write(json_bytes(outcome))
        sys.stdout.flush()
    except OSError as error:
        # Or Python would fail again, flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader such as `head` has all it wants, and the exit status should still be the evaluation's.
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"Cannot print the result: {error.strerror}. Check where the output goes.") from None
