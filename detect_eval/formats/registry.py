"""The table of formats, and the way from a path to its reader."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from detect_eval.data.contents import Contents
from detect_eval.formats.source import VALIDATION, Source, opening, read_head, refuse_binary, suffix_of
from detect_eval.messages import InputError
from detect_eval.options.reading import FORMAT_NAMES

# By the names in options/reading.py: the module, which is imported only when it is needed, and its reader.
READERS = {
    "coco": ("coco", "read_coco"),
    "yolo": ("yolo", "read_yolo"),
    "voc": ("voc", "read_voc"),
    "voc-results": ("text_rows", "read_class_results"),
    "text": ("text", "read_text_boxes"),
    "kitti": ("kitti", "read_kitti"),
    "dota": ("dota", "read_dota"),
    "cvat": ("cvat", "read_cvat"),
    "labelme": ("labelme", "read_labelme"),
    "label-studio": ("label_studio", "read_label_studio"),
    "createml": ("createml", "read_createml"),
    "open-images": ("csv_table", "read_open_images"),
    "csv": ("csv_table", "read_csv"),
    "json-rows": ("json_rows", "read_json_rows"),
    "parquet": ("parquet", "read_parquet"),
}
_LABEL_FOLDERS = ("labels", "Annotations", "labelTxt", "label_2")


def read_path(source: Source) -> tuple[Contents, str]:
    """What a file or folder holds, and the name of its format."""
    with opening(source.path):
        source.path.stat()
        if not (source.is_folder or source.path.is_file()):
            raise InputError(f"{source.path}: a pipe or a device cannot be read. Save the data to a file first.")
        source = _narrowed(source)
    name = source.stated_format or recognise(source)
    module, function = READERS[name]
    reader: Callable[[Source], Contents] = getattr(import_module(f"detect_eval.formats.{module}"), function)
    return reader(source), name


def _narrowed(source: Source) -> Source:
    """From the root of a data set to its data.yaml, or to the folder of the split and its labels."""
    path, split = source.path, source.options.split if source.is_truth else None
    if (
        source.is_truth
        and source.stated_format in (None, "yolo")
        and (path / "data.yaml").is_file()
        and _has_splits(source)
    ):
        path = path / "data.yaml"
    if path.suffix.lower() in (".yaml", ".yml"):
        return replace(source, path=path)
    spellings = VALIDATION if split in VALIDATION else [split] if split else []
    for names in (spellings, _LABEL_FOLDERS, spellings):
        if path.is_dir():
            present = {entry.name for entry in path.iterdir() if entry.is_dir()}
            path = next((path / name for name in names if name in present), path)
    if split and not any(name in part for name in spellings for part in path.absolute().parts[-3:]):
        raise InputError(
            f"{source.path}: there is no split {split!r} here: --split chooses within a data.yaml, or a subfolder. "
            "Name the split's own file or folder, or choose images with --image-list."
        )
    return replace(source, path=path)


def _has_splits(source: Source) -> bool:
    """A data.yaml that lies among the label files only names their classes."""
    return any(entry.is_dir() for entry in source.path.iterdir())


_KINDS = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), ".json"),
    **dict.fromkeys((".csv", ".tsv"), ".csv"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), ".parquet"),
    ".txt": ".txt",
    ".xml": ".xml",
}
_JSON_KEY = re.compile(rb'"([^"\\]{1,40})"\s*:')
_PACKED = {
    b"PK\x03\x04": "a ZIP archive or a spreadsheet",
    b"\x1f\x8b": "compressed",
    b"\x80\x02": "a pickle",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
}


def recognise(source: Source) -> str:
    if not source.is_folder:
        return _of_file(str(source.path), source)
    by_kind: dict[str, list[str]] = {}
    for name in source.listing:
        if kind := _KINDS.get(suffix_of(name)):
            by_kind.setdefault(kind, []).append(name)
    if ".txt" in by_kind:
        from detect_eval.formats.text_rows import TextFiles

        by_kind[".txt"] = list(TextFiles.of(source).paths)
    kinds = sorted(filter(by_kind.get, by_kind), key=lambda kind: len(by_kind[kind]), reverse=True)
    if not kinds:
        # A detector that finds nothing writes no files.
        if not source.is_truth and not source.listing:
            return "yolo"
        raise InputError(
            f"{source.path}: the folder has no .txt, .xml, .json, .csv or .parquet labels. Check the path."
        )
    if len(kinds) > 1 and 2 * len(by_kind[kinds[1]]) > len(by_kind[kinds[0]]):
        raise InputError(
            f"{source.path}: the folder has both {kinds[0]} and {kinds[1]} files. Name the file or subfolder to read, "
            f"or the format with {source.format_option}."
        )
    return _of_text(source) if kinds[0] == ".txt" else _of_file(source.path_of(by_kind[kinds[0]][0]), source)


def _of_file(path: str, source: Source) -> str:
    head = read_head(path)
    if suffix_of(path) in (".yaml", ".yml"):
        return "yolo"
    if head.startswith(b"PAR1"):
        return "parquet"
    for start, what in _PACKED.items():
        if head.startswith(start):
            raise InputError(f"{path}: this is {what}. Unpack it, or save it as JSON, CSV or Parquet.")
    if head.startswith(b"<"):
        return "cvat" if re.search(rb"<annotations[\s/>]", head) else "voc"
    refuse_binary(path, head)
    if not head and suffix_of(path) not in (".txt", ".jsonl", ".ndjson"):
        raise InputError(f"{path}: the file is empty. Write it again; an empty list of results is `[]`.")
    if head.startswith((b"[", b"{")) or _KINDS.get(suffix_of(path)) == ".json":
        return _of_json(head)
    return _of_table(head.decode(errors="replace"), path) or _of_text(source)


def _of_json(head: bytes) -> str:
    keys = {key.decode(errors="replace") for key in _JSON_KEY.findall(head)}
    if "shapes" in keys or "imageData" in keys:
        return "labelme"
    if "from_name" in keys or (
        "data" in keys and keys & {"annotations", "predictions"} and not keys & {"images", "info"}
    ):
        return "label-studio"
    is_list = head.startswith(b"[")
    if is_list and keys & {"annotations", "annotation"} and keys & {"image", "imagefilename"}:
        return "createml"
    from detect_eval.formats.coco import is_coco_record
    from detect_eval.formats.delimited import is_header

    is_document = not is_list and keys & {"images", "annotations", "categories"}
    return "json-rows" if not is_document and not is_coco_record(keys) and is_header(list(keys)) else "coco"


def _of_table(head: str, path: str) -> str | None:
    from detect_eval.formats.csv_table import heading_of

    heading = heading_of(head)
    if heading and {"ImageID", "LabelName", "XMin"} <= set(heading.cells):
        return "open-images"
    return "csv" if heading or suffix_of(path) != ".txt" else None


def _of_text(source: Source) -> str:
    from detect_eval.formats.text_rows import CLASS_PREFIX, TextFiles

    files = TextFiles.of(source)
    rows = files.sample()
    stems = [stem.rpartition("/")[2] for stem in files.stems]
    if not rows:
        return "yolo"
    name = Counter(map(_of_row, rows)).most_common(1)[0][0]
    # Files named for classes hold rows that start with an image, whose name has digits where a class's has none.
    named_for_classes = not any(map(_has_digit, stems)) and all(_has_digit(row[0]) and len(row[0]) > 3 for row in rows)
    if name == "text" and len(rows[0]) == 6 and (named_for_classes or all(map(CLASS_PREFIX.match, stems))):
        return "voc-results"
    if name == "task1":
        return "voc-results" if source.is_truth else "dota"
    if name == "unknown":
        raise InputError(
            f"{files.name}: rows such as {' '.join(rows[0])!r:.100} are in no known format. Check the path, or name "
            f"the format with {source.format_option} to learn what is amiss: {', '.join(FORMAT_NAMES)}."
        )
    return name


def _has_digit(word: str) -> bool:
    return any(map(str.isdecimal, word))


def _of_row(words: list[str]) -> str:
    from detect_eval.data.boxes import LARGEST_NORMALISED
    from detect_eval.formats.dota import is_dota_row
    from detect_eval.formats.text_rows import is_number, trailing_numbers

    count = trailing_numbers(words[:-1] if words[-1] == "difficult" and len(words) > 1 else words)
    if is_dota_row(words):
        return "dota"
    if count < 4:
        return "unknown"
    if (
        count == len(words) - 1
        and is_number(words[0])
        and not any(float(word) > LARGEST_NORMALISED for word in words[1:5])
    ):
        return "yolo"
    return {9: "task1", 14: "kitti", 15: "kitti"}.get(count, "text")
