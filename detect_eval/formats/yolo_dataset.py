"""Find the images and label files of one split of a data.yaml, by Ultralytics' rules."""

import os.path
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ImageTable
from detect_eval.errors import InputError
from detect_eval.formats.class_names import names_in, read_yaml
from detect_eval.formats.files import IMAGE_SUFFIXES, list_files
from detect_eval.formats.image_files import read_image_list
from detect_eval.formats.source import VALIDATION, Source, twin_path
from detect_eval.formats.text_rows import TextFiles
from detect_eval.options.reading import ReadingOptions

# These, unlike Path's methods, never raise on a name that no file could have.
_exists, _is_folder = os.path.exists, os.path.isdir


@dataclass(frozen=True, eq=False)
class Split:
    names: dict[int, str]
    images: ImageTable
    files: TextFiles
    image_of_file: Ints
    has_keypoints: bool


def read_split(path: Path, split: str | None) -> Split:
    document = read_yaml(path)
    if not isinstance(document, dict):
        raise InputError(f"{path}: this is not a data.yaml. It needs the keys `names` and `val`.")
    names = names_in(document, path)
    labels: dict[str, str] = {}
    complete = True
    for entry in _entries(document, split, path):
        place = _locate(entry, document.get("path"), path)
        images = _images_in(place, path.absolute().parent)
        labels.update({image: _label_of(image) for image in images} or _labels_without_images(place))
        complete &= bool(images)
    present = [row for row, label in enumerate(labels.values()) if _exists(label)]
    if not present:
        looked = f", such as {next(iter(labels.values()))}" if labels else ""
        raise InputError(f"{path}: the split has no label files{looked}. Keep them in `labels`, beside `images`.")
    folder = os.path.commonpath([image.rpartition(os.sep)[0] + os.sep for image in labels])
    ids = [image[len(folder) :].lstrip(os.sep).replace(os.sep, "/") for image in labels]
    paths = list(labels.values())
    return Split(
        names,
        ImageTable(ids=ids, known_by="name", complete=complete, folder=Path(folder) if complete else None),
        TextFiles(str(path), [paths[row] for row in present], [ids[row] for row in present]),
        np.array(present),
        "kpt_shape" in document,
    )


def _entries(document: dict[str, Any], split: str | None, path: Path) -> list[str]:
    keys = (split or "val", *VALIDATION) if split in (None, *VALIDATION) else (split,)
    value = next((document[key] for key in keys if document.get(key)), None)
    entries = value if isinstance(value, list) else [value]
    if not all(isinstance(entry, str) for entry in entries):
        present = [key for key in ("train", *VALIDATION, "test", "minival") if document.get(key)]
        choices = f"Choose one with --split: {', '.join(present)}" if present else "Add one, such as `val: images/val`"
        raise InputError(f"{path}: there is no split {keys[0]!r} that names a folder or a list. {choices}.")
    return [str(entry).replace("\\", "/") for entry in entries]


def _locate(entry: str, root: Any, path: Path) -> Path:
    """`path:` is often a folder on another machine, and Roboflow starts each split with a needless `../`."""
    here = path.absolute().parent
    stated = [here / root, Path(root).absolute()] if isinstance(root, str) and root else []
    inside = entry.removeprefix("../")
    tried = [root / entry for root in stated] + [here / inside, here / entry, here.parent / entry]
    for place in (Path(os.path.normpath(place)) for place in tried):
        if _exists(place) or _is_folder(twin_path(place, "images", "labels")):
            return place
    raise InputError(
        f"{path}: the split's {entry!r} was not found, as {tried[0]} or nearby. Correct `path` in the file, or give "
        f"the labels folder itself with --classes {path}."
    )


def _images_in(place: Path, root: Path) -> list[str]:
    if _is_folder(place):
        return [f"{place}{os.sep}{name.replace('/', os.sep)}" for name in list_files(place, IMAGE_SUFFIXES)]
    if not _exists(place):
        return []
    lines = [line.replace("\\", "/") for line in read_image_list(place)]
    bases = (place.parent, root, Path.cwd())
    first = (base for base in bases for line in lines[:20] if _exists(_label_of(os.path.normpath(base / line))))
    base = next(first, place.parent)
    return [os.path.normpath(base / line) for line in lines]


def _label_of(image: str) -> str:
    before, found, after = image.rpartition(f"{os.sep}images{os.sep}")
    path = f"{before}{os.sep}labels{os.sep}{after}" if found else image
    return f"{path.rpartition('.')[0]}.txt"


def _labels_without_images(place: Path) -> dict[str, str]:
    """Where only the labels were kept, each stands for its image."""
    folder = twin_path(place, "images", "labels")
    if not _is_folder(folder):
        return {}
    files = TextFiles.of(Source(folder, True, ReadingOptions()))
    return {str(place / stem): path for stem, path in zip(files.stems, files.paths, strict=True)}
