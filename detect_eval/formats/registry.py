"""The table of formats, and the way from a path to its reader."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from detect_eval.data.contents import Contents
from detect_eval.errors import InputError
from detect_eval.formats.files import opening
from detect_eval.formats.recognise import recognise
from detect_eval.formats.source import VALIDATION, Source

# By the names in options/reading.py: the module, which is imported only when it is needed, and its reader.
READERS = {
    "coco": ("coco", "read_coco"),
    "yolo": ("yolo", "read_yolo"),
    "voc": ("voc", "read_voc"),
    "voc-results": ("class_results", "read_class_results"),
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
