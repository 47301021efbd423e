"""`detect-eval apply`."""

from pathlib import Path

import click

from detect_eval.cli.flags import ANY_PATH
from detect_eval.cli.terminal import show
from detect_eval.options.reading import NUMBERINGS, ReadingOptions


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
@click.option("--force", is_flag=True, help="Replace the output file even if it does not hold predictions.")
def apply(thresholds: Path, predictions: Path, output: Path, force: bool, **reading: str | None) -> None:
    """Copy predictions without those under their threshold. The format and every other field stay as they are."""
    from detect_eval.filtering import check_destination, check_replaceable, select, write_filtered
    from detect_eval.formats import load_predictions
    from detect_eval.formats.registry import filtered_files
    from detect_eval.messages import counted, warnings_first
    from detect_eval.text.summary import note_lines
    from detect_eval.text.words import printable
    from detect_eval.thresholds.stored import read_thresholds

    options = ReadingOptions.of(reading)
    stored = read_thresholds(thresholds)
    check_destination(predictions, output, [path for path in (thresholds, options.classes) if isinstance(path, Path)])
    found = load_predictions(predictions, options)
    if not force:
        check_replaceable(output, found)
    selection = select(found, stored)
    write_filtered(predictions, filtered_files(found, selection.keep), output)

    point = "per-class thresholds" if stored.per_class else f"threshold {stored.threshold}"
    kept = f"Kept {selection.keep.sum():,} of {counted(len(found), 'prediction')} at {point}. Wrote {output}"
    show("\n".join([printable(kept), *note_lines(note.with_flags for note in warnings_first(selection.notes))]))
