"""`detect-eval apply`."""

from pathlib import Path
from typing import Annotated

import typer

from detect_eval.options.reading import NUMBERINGS, ReadingOptions


def apply(
    thresholds: Annotated[Path, typer.Argument(metavar="THRESHOLDS.json", help="The file that `run -o` wrote.")],
    predictions: Annotated[
        Path, typer.Argument(metavar="PREDICTIONS", help="A file or a folder. It is left as it is.")
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="PATH", help="The file to write; for a folder, a new or empty one."),
    ],
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Names for class numbers: a data.yaml, a COCO file or one name a line. Needed for per-class "
            "thresholds that were chosen on predictions in another format.",
        ),
    ] = None,
    class_numbering: Annotated[
        str | None,
        typer.Option(metavar="NUMBERING", help=f"How the numbers go with --classes: {', '.join(NUMBERINGS)}."),
    ] = None,
    predictions_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="As for `run`. Default: told from the content.")
    ] = None,
    predictions_layout: Annotated[
        str | None, typer.Option(metavar="LAYOUT", help="As for `run`: for rows of text, score-second or score-last.")
    ] = None,
) -> None:
    """Copy predictions without those under their threshold. The format and every other field stay as they are."""
    from detect_eval.deploy.thresholds import read_thresholds
    from detect_eval.filtering.registry import filtered_files
    from detect_eval.filtering.selection import select
    from detect_eval.formats import load_predictions
    from detect_eval.report.filtered import check_destination, write_filtered
    from detect_eval.report.summary import note_lines
    from detect_eval.report.text import counted, printable

    options = ReadingOptions.of(
        {
            "classes": classes,
            "class_numbering": class_numbering,
            "predictions_format": predictions_format,
            "predictions_layout": predictions_layout,
        }
    )
    stored = read_thresholds(thresholds)
    check_destination(predictions, output, [path for path in (thresholds, options.classes) if isinstance(path, Path)])
    found = load_predictions(predictions, options)
    selection = select(found, stored)
    write_filtered(predictions, filtered_files(found, selection.keep), output)

    point = "per-class thresholds" if stored.per_class else f"threshold {stored.threshold}"
    print(printable(f"Kept {selection.keep.sum():,} of {counted(len(found), 'prediction')} at {point}. Wrote {output}"))
    for line in note_lines(selection.notes):
        print(line)
