"""The table of formats, and the way from a path to its format."""

import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from detect_eval.arrays import Bools
from detect_eval.data.inputs import Predictions
from detect_eval.formats.format import Copies, Format, Preview
from detect_eval.formats.source import SPREADSHEETS, VALIDATION, Source, opening, read_head, refuse_binary, suffix_of
from detect_eval.messages import InputError
from detect_eval.options.formats import FORMATS
from detect_eval.writing import MANIFEST

_LABEL_FOLDERS = ("labels", "Annotations", "labelTxt", "label_2", "annotations")
_KINDS = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".odgt"), ".json"),
    **dict.fromkeys((".csv", ".tsv"), ".csv"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), ".parquet"),
    ".txt": ".txt",
    ".xml": ".xml",
}


def format_named(name: str) -> Format:
    module, constant = FORMATS[name].definition.split(".")
    found: Format = getattr(import_module(f"detect_eval.formats.{module}"), constant)
    return found


def located(source: Source) -> tuple[Source, str]:
    """The file or folder to read, and the name of its format."""
    with opening(source.path):
        source.path.stat()
        if not (source.is_folder or source.path.is_file()):
            raise InputError(f"{source.path}: a pipe or a device cannot be read. Save the data to a file first.")
        source = _narrowed(source)
    return source, source.stated_format or recognise(source)


def filtered_files(predictions: Predictions, keep: Bools) -> Copies:
    """The predictions' files, with only those to keep."""
    copy = format_named(predictions.format).filter
    if copy is None:
        others = ", ".join(name for name in FORMATS if format_named(name).filter)
        raise InputError(
            f"{predictions.origin.name}: {predictions.format} files cannot be filtered, since their shapes may belong "
            f"together. Save the predictions in one of these formats: {others}."
        )
    return copy(predictions, keep)


def recognise(source: Source) -> str:
    # A detector that finds nothing writes no files.
    if source.is_yaml or not (source.is_truth or source.listing or (source.path / MANIFEST).exists()):
        return "yolo"
    preview = Preview(source, _first_label_file(source))
    syntax = _syntax_of(preview)
    if syntax == "text":
        from detect_eval.formats.text_rows import with_rows

        preview = with_rows(preview)
    for name, entry in FORMATS.items():
        if syntax in entry.syntaxes and format_named(name).recognise(preview):
            return name
    raise InputError(
        f"{source.path}: rows such as {' '.join(preview.rows[0])!r:.100} are in no known format. Check the path, or "
        f"name the format with {source.format_option} to learn what is amiss: {', '.join(FORMATS)}."
    )


def _narrowed(source: Source) -> Source:
    """From the root of a data set or of a run to the file or folder to read."""
    path, split = source.path, source.options.split if source.is_truth else None
    # Ultralytics' validator writes this beside `labels`, where the rows have scores only on request.
    if not source.is_truth and source.stated_format in (None, "coco") and (path / "predictions.json").is_file():
        return replace(source, path=path / "predictions.json")
    # A data.yaml that lies among the label files only names their classes.
    if source.is_truth and source.stated_format in (None, "yolo") and (path / "data.yaml").is_file() and _folders(path):
        return replace(source, path=path / "data.yaml")
    if source.is_yaml:
        return source
    spellings = VALIDATION if split in VALIDATION else [split] if split else []
    for names in filter(None, (spellings, _LABEL_FOLDERS, spellings)):
        present = _folders(path)
        path = next((path / name for name in names if name in present), path)
    if split and not any(name in part for name in spellings for part in path.absolute().parts[-3:]):
        raise InputError(
            f"{source.path}: there is no split {split!r} here: --split chooses within a data.yaml, or a subfolder. "
            "Name the split's own file or folder, or choose images with --image-list."
        )
    return replace(source, path=path)


def _folders(path: Path) -> set[str]:
    """Those in a folder, without any that hold our own results."""
    if not path.is_dir():
        return set()
    with os.scandir(path) as entries:
        return {entry.name for entry in entries if entry.is_dir() and not Path(entry.path, MANIFEST).exists()}


def _first_label_file(source: Source) -> str:
    """Of the kind that most of a folder's files are."""
    if not source.is_folder:
        return str(source.path)
    by_kind: dict[str, list[str]] = {}
    for suffix, names in source.by_suffix.items():
        if kind := _KINDS.get(suffix):
            by_kind.setdefault(kind, []).extend(names)
    if ".txt" in by_kind:
        from detect_eval.formats.text_rows import label_files

        by_kind[".txt"] = label_files(source, needed=False)
    kinds = sorted(filter(by_kind.get, by_kind), key=lambda kind: len(by_kind[kind]), reverse=True)
    if not kinds:
        for sheet in (source.path_of(name) for name in source.listing if suffix_of(name) in SPREADSHEETS):
            refuse_binary(sheet, read_head(sheet))
        raise InputError(
            f"{source.path}: the folder has no .txt, .xml, .json, .csv or .parquet labels. Check the path."
        )
    if len(kinds) > 1 and 2 * len(by_kind[kinds[1]]) > len(by_kind[kinds[0]]):
        raise InputError(
            f"{source.path}: the folder has both {kinds[0]} and {kinds[1]} files. Name the file or subfolder to read, "
            f"or the format with {source.format_option}."
        )
    names = by_kind[kinds[0]]
    # The file of an image without boxes, such as `[]`, tells nothing.
    return next((path for path in map(source.path_of, names) if len(read_head(path, 64)) > 4), source.path_of(names[0]))


def _syntax_of(preview: Preview) -> str:
    path, head = preview.path, preview.head
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"<"):
        return "xml"
    refuse_binary(path, head)
    found_nothing = preview.source.is_folder and not preview.source.is_truth
    if not (head or found_nothing or preview.suffix in (".txt", ".jsonl", ".ndjson")):
        raise InputError(f"{path}: the file is empty. Write it again; an empty list of results is `[]`.")
    return "json" if head.startswith((b"[", b"{")) or _KINDS.get(preview.suffix) == ".json" else "text"
