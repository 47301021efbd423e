"""Write the filtered copy of some predictions: whole or not at all, and never over an input."""

import re
from collections.abc import Iterable
from pathlib import Path

from detect_eval.errors import InputError
from detect_eval.filtering.records import Copies
from detect_eval.formats.files import list_files, opening, read_bytes
from detect_eval.report.folder import staging, write_file

_CLASS_LISTS = re.compile(r"(.*/)?(classes\.txt|[^/]*\.(names|labels|ya?ml))", re.IGNORECASE)
_FORMS = {".json": "JSON", ".jsonl": "JSON Lines", ".ndjson": "JSON Lines", ".csv": "CSV", ".parquet": "Parquet"}


def check_destination(source: Path, destination: Path, other_inputs: Iterable[Path]) -> None:
    with opening(source):
        source.stat()
    with opening(destination):
        target = destination.resolve()
        for path in (source, *other_inputs):
            if target.is_relative_to(path.resolve()) or (target.exists() and path.exists() and target.samefile(path)):
                raise InputError(f"-o {destination} would write over or into the input {path}. Choose another place.")
        if source.is_dir():
            if target.exists() and (not target.is_dir() or any(target.iterdir())):
                raise InputError(f"{destination} exists and is not an empty folder. Give -o a new or empty one.")
        elif target.exists() and not target.is_file():
            raise InputError(f"{destination} is not a file, and the predictions are one. Give -o a file's name.")
        elif len(forms := {_FORMS.get(path.suffix.lower()) for path in (source, destination)} - {None}) > 1:
            raise InputError(
                f"-o {destination}: the predictions keep their form, and are not converted between "
                f"{' and '.join(sorted(map(str, forms)))}. End the name with {source.suffix}."
            )


def write_filtered(source: Path, copies: Copies, destination: Path) -> None:
    """A folder keeps its layout and its lists of class names. Images are not copied."""
    target = destination.resolve()
    if not source.is_dir():
        [(_, content)] = copies
        write_file(target, content)
        return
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
