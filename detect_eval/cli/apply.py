"""`detect-eval apply`: copy predictions without those under their threshold."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from detect_eval.cli.flags import ANY_PATH
from detect_eval.cli.terminal import console, show
from detect_eval.messages import InputError, Option, counted
from detect_eval.options.reading import NUMBERINGS, ReadingOptions
from detect_eval.writing import staging, write_file

Command = TypeVar("Command", bound=Callable[..., Any])

_CLASS_LISTS = re.compile(r"(.*/)?(classes\.txt|[^/]*\.(names|labels|ya?ml))", re.IGNORECASE)
_FILE_KINDS = {".json": "JSON", ".jsonl": "JSON Lines", ".ndjson": "JSON Lines", ".csv": "CSV", ".parquet": "Parquet"}
_READING_FLAGS = (
    click.option(
        "--classes",
        metavar="FILE",
        help="Names for class numbers: a data.yaml, a COCO file or one name per line. Needed if the thresholds were "
        "chosen on predictions in another format.",
    ),
    click.option(
        "--class-numbering", metavar="NUMBERING", help=f"How the numbers refer to --classes: {', '.join(NUMBERINGS)}."
    ),
    click.option("--predictions-format", metavar="FORMAT", help="As for `run`. Default: recognised from the content."),
    click.option("--predictions-layout", metavar="LAYOUT", help="As for `run`: for text, score-second or score-last."),
    click.option("--fields", metavar="ROLE=NAME", help="As for `run`: columns with unusual names, as in score=p."),
)


def reading_flags(command: Command) -> Command:
    """Add the flags for reading predictions without ground truth."""
    for flag in reversed(_READING_FLAGS):
        command = flag(command)
    return command


@click.command(short_help="Filter a predictions file by stored thresholds.")
@click.argument("thresholds", type=ANY_PATH, metavar="THRESHOLDS.json")
@click.argument("predictions", type=ANY_PATH)
@click.option(
    "-o", "--output", type=ANY_PATH, required=True, help="The file to write; for a folder, a new or empty one."
)
@reading_flags
@click.option(
    "--check-scale/--no-check-scale",
    default=True,
    help="Refuse scores on another scale, such as 0 to 100. Default: on.",
)
@click.option("--force", is_flag=True, help="Replace an output file that exists and has other content.")
def apply(
    thresholds: Path, predictions: Path, output: Path, check_scale: bool, force: bool, **reading: str | None
) -> None:
    """Copy predictions without those under their threshold. The format and every other field stay as they are."""
    from detect_eval.filtering import select
    from detect_eval.formats import load_predictions
    from detect_eval.formats.registry import filtered_files
    from detect_eval.thresholds.stored import read_thresholds

    options = ReadingOptions.of(reading)
    stored = read_thresholds(thresholds)
    found = load_predictions(predictions, options)
    refuse_overwriting(output, [path for path in (predictions, thresholds, options.classes) if isinstance(path, Path)])
    selection = select(found, stored, check_scale=check_scale)
    copies = filtered_files(found, selection.keep)
    if predictions.is_dir():
        _write_folder(predictions, copies, output)
    else:
        [(_, content)] = copies
        _write_file(predictions, content, output, force=force)

    point = "per-class thresholds" if stored.per_class else f"threshold {stored.threshold}"
    kept = f"Kept {selection.keep.sum():,} of {counted(len(found), 'prediction')} at {point}. Wrote {output}"
    show("\n".join([console().text(kept), *console().warnings(selection.notes), *console().infos(selection.notes)]))


def refuse_overwriting(output: Path, inputs: Iterable[Path]) -> None:
    """Raise InputError if `output` is one of the inputs, by any link, or lies inside one."""
    from detect_eval.formats.source import opening

    with opening(output):
        target = output.resolve()
        for path in inputs:
            if target.is_relative_to(path.resolve()) or (target.exists() and path.exists() and target.samefile(path)):
                raise InputError(
                    f"Writing {output} would change the input {path}. Choose another ",
                    Option("output"),
                    ".",
                    code="output-is-input",
                )


def _write_file(source: Path, content: bytes, output: Path, *, force: bool) -> None:
    from detect_eval.formats.source import read_bytes

    kinds = {_FILE_KINDS[suffix] for path in (source, output) if (suffix := path.suffix.lower()) in _FILE_KINDS}
    if len(kinds) > 1:
        raise InputError(
            f"{output}: predictions are not converted between {' and '.join(sorted(kinds))}. End the name with "
            f"{source.suffix}.",
            code="invalid-option",
        )
    if output.exists() and not output.is_file():
        raise InputError(f"{output} is not a file. Give ", Option("output"), " a file's name.", code="output-exists")
    if output.exists() and not force and read_bytes(output) not in (b"", content):
        raise InputError(
            f"{output} exists and has other content, so nothing was written. Pass ",
            Option("force", True),
            " to replace it, or choose another name.",
            code="output-exists",
        )
    write_file(output.resolve(), content)


def _write_folder(source: Path, copies: Iterable[tuple[Path, bytes]], output: Path) -> None:
    """Write a folder with the source's layout and its lists of class names, but without its images."""
    from detect_eval.formats.source import list_files, read_bytes

    target = output.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(
            f"{output} exists and is not an empty folder, and a folder is never replaced. Give ",
            Option("output"),
            " a new or empty one.",
            code="output-exists",
        )
    with staging(target.parent) as scratch:
        folder = scratch / "filtered"
        folder.mkdir()

        def write(name: str, content: bytes) -> None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

        for name in filter(_CLASS_LISTS.fullmatch, list_files(source)):
            write(name, read_bytes(source / name))
        for path, content in copies:
            write(path.relative_to(source).as_posix(), content)
        if target.exists():
            target.rmdir()
        folder.rename(target)
