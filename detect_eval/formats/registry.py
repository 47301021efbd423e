"""From a path to the file or folder to read, and to its format."""

import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from detect_eval.arrays import Bools
from detect_eval.data.inputs import Predictions
from detect_eval.formats.format import Copies, Format, Preview
from detect_eval.formats.source import (
    SPREADSHEETS,
    Source,
    opening,
    read_head,
    refuse_binary,
    split_spellings,
    suffix_of,
    unknown_split,
)
from detect_eval.formats.text_rows import label_files, with_rows
from detect_eval.messages import InputError, mention
from detect_eval.options.formats import FORMATS
from detect_eval.writing import MANIFEST

_LABEL_FOLDERS = ("labels", "Annotations", "labelTxt", "label_2", "annotations")
# The suffixes of label files, and the usual suffix of their kind.
_KINDS = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".odgt", ".geojson"), ".json"),
    **dict.fromkeys((".csv", ".tsv"), ".csv"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), ".parquet"),
    ".txt": ".txt",
    ".xml": ".xml",
}
# In these, an empty file is an empty list of predictions.
_MAY_BE_EMPTY = (".txt", ".jsonl", ".ndjson")


def format_named(name: str) -> Format:
    """Return the format with this name in `FORMATS`, importing its module."""
    module, constant = FORMATS[name].definition.split(".")
    definition: Format = getattr(import_module(f"detect_eval.formats.{module}"), constant)
    return definition


def located(source: Source) -> tuple[Source, str]:
    """Return the file or folder to read, and the name of its format."""
    with opening(source.path):
        source.path.stat()
        if not (source.is_folder or source.path.is_file()):
            raise InputError(
                f"{source.path}: a pipe or a device cannot be read. Save the data to a file first.", code="cannot-read"
            )
        source = _narrowed(source)
    name = source.stated_format or recognise(source)
    if source.split and not (source.is_yaml or source.is_in_split_folder or format_named(name).lists_splits):
        raise unknown_split(source.path, source.split)
    if source.stated_layout.angle and name != "xywhr":
        raise InputError(
            f"{source.path}: ",
            mention(source.layout_option.name),
            f" gives the unit of an angle, but {name} files have no such column. Leave that word out.",
            code="option-without-effect",
        )
    return source, name


def filtered_files(predictions: Predictions, keep: Bools) -> Copies:
    """Return copies of the predictions' files that hold only the predictions to keep."""
    copy = format_named(predictions.format).filter
    if copy is None:
        others = ", ".join(name for name in sorted(FORMATS) if format_named(name).filter)
        raise InputError(
            f"{predictions.origin.name}: {predictions.format} files cannot be filtered. Save the predictions in one of "
            f"these formats: {others}.",
            code="cannot-filter",
        )
    return copy(predictions, keep)


def recognise(source: Source) -> str:
    """Return the name of the source's format, recognised from its content."""
    # A detector that finds nothing writes no files.
    found_nothing = not (source.is_truth or source.listing or (source.path / MANIFEST).exists())
    if source.is_yaml or found_nothing:
        return "yolo"
    preview = Preview(source, _typical_file(source))
    syntax = _syntax_of(preview)
    if syntax == "text":
        preview = with_rows(preview)
    for name, entry in FORMATS.items():
        if syntax in entry.syntaxes and format_named(name).recognise(preview):
            return name
    raise InputError(
        f"{source.path}: rows such as {' '.join(preview.rows[0])!r:.100} are in no known format. Check the path, or "
        "name the format with ",
        source.format_option,
        f" to see why they do not fit it: {', '.join(sorted(FORMATS))}.",
        code="unknown-format",
    )


def _narrowed(source: Source) -> Source:
    """Go from the root of a data set or of a run to the file or folder that holds the labels."""
    path, stated = source.path, source.stated_format
    # Ultralytics' validator writes this beside `labels`, whose rows have scores only on request.
    if not source.is_truth and stated in (None, "coco") and (path / "predictions.json").is_file():
        return replace(source, path=path / "predictions.json")
    # A data.yaml that lies among the label files, with no subfolders, only names their classes.
    if source.is_truth and stated in (None, "yolo") and (path / "data.yaml").is_file() and _subfolders(path):
        return replace(source, path=path / "data.yaml")
    # Both `val/labels` and `labels/val` occur.
    split_folders = split_spellings(source.split) if source.split else ()
    for names in filter(None, (split_folders, _LABEL_FOLDERS, split_folders)):
        present = _subfolders(path)
        path = next((path / name for name in names if name in present), path)
    return replace(source, path=path)


def _subfolders(path: Path) -> set[str]:
    """Return the names of a folder's subfolders, except the output folders of earlier runs."""
    if not path.is_dir():
        return set()
    with os.scandir(path) as entries:
        return {entry.name for entry in entries if entry.is_dir() and not Path(entry.path, MANIFEST).exists()}


def _typical_file(source: Source) -> str:
    """Return the file to recognise the format from. In a folder, it is of the most common kind."""
    if not source.is_folder:
        return str(source.path)
    by_kind: dict[str, list[str]] = {}
    for suffix, names in source.by_suffix.items():
        if kind := _KINDS.get(suffix):
            by_kind.setdefault(kind, []).extend(names)
    if ".txt" in by_kind:
        by_kind[".txt"] = label_files(source, needed=False)
    kinds = sorted(filter(by_kind.get, by_kind), key=lambda kind: len(by_kind[kind]), reverse=True)
    if not kinds:
        for sheet in (source.path_of(name) for name in source.listing if suffix_of(name) in SPREADSHEETS):
            refuse_binary(sheet, read_head(sheet))
        raise InputError(
            f"{source.path}: the folder has no .txt, .xml, .json, .geojson, .csv or .parquet labels. Check the path.",
            code="no-files",
        )
    if len(kinds) > 1 and 2 * len(by_kind[kinds[1]]) > len(by_kind[kinds[0]]):
        raise InputError(
            f"{source.path}: the folder has both {kinds[0]} and {kinds[1]} files. Name the format with ",
            source.format_option,
            ", or give the file or subfolder to read.",
            code="several-formats",
        )
    names = by_kind[kinds[0]]
    # The file of an image without boxes, such as `[]`, says nothing about the format.
    with_boxes = (path for path in map(source.path_of, names) if len(read_head(path, 64).rstrip()) > len(b"null"))
    return next(with_boxes, source.path_of(names[0]))


def _syntax_of(preview: Preview) -> str:
    path, head = preview.path, preview.head
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"<") or (not head and preview.suffix == ".xml"):
        return "xml"
    refuse_binary(path, head)
    is_json = _KINDS.get(preview.suffix) == ".json"
    if preview.source.is_truth:
        may_be_empty = preview.suffix == ".txt"
    else:
        may_be_empty = preview.source.is_folder or preview.suffix in _MAY_BE_EMPTY
    if not head and not may_be_empty:
        advice = " An empty list of results is `[]`." if is_json and not preview.source.is_truth else ""
        raise InputError(f"{path}: the file is empty. Write it again.{advice}", code="empty-file")
    return "json" if is_json or head.startswith((b"[", b"{")) else "text"
