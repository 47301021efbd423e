"""Ultralytics' data.yaml: the class names, the images and label files of a split, and the shape of poses."""

# Unlike Path's methods, the functions of os.path accept any string, even one that no file could be called.
# ruff: noqa: PTH110, PTH112

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from math import inf
from os.path import commonpath, exists, isdir, normpath
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ImageTable
from detect_eval.formats.class_names import names_in, read_yaml
from detect_eval.formats.image_files import read_image_list
from detect_eval.formats.source import (
    IMAGE_SUFFIXES,
    VALIDATION,
    Source,
    broken_link,
    choose_split,
    list_files,
    twin_path,
)
from detect_eval.formats.text_rows import TextFiles
from detect_eval.messages import InputError, Note, Option, info
from detect_eval.options.reading import ReadingOptions

_SPLIT_NAMES = ("train", *VALIDATION, "test", "minival")
_OTHER_KEYS = ("path", "names", "nc", "download", "kpt_shape", "kpt_oks_sigmas", "flip_idx")
_FOLDERS_TO_COMPARE = 100


class Pose(NamedTuple):
    """What is known about the keypoints before the rows are read."""

    points: int
    widths: tuple[int, ...] = (3, 2)
    """How many numbers a keypoint may have: x, y and perhaps a visibility flag."""
    sigmas: tuple[float, ...] = ()


class Split(NamedTuple):
    name: str
    all_names: tuple[str, ...]
    """The names of all splits in the file."""
    class_names: dict[int, str]
    images: ImageTable
    files: TextFiles
    """The label files that exist."""
    image_of_file: Ints
    pose: Pose | None
    notes: tuple[Note, ...]


def pose_in(document: Any, path: Path) -> Pose | None:
    """Return what the keys `kpt_shape` and `kpt_oks_sigmas` say, if they are there."""
    if not isinstance(document, dict) or not document.get("kpt_shape"):
        return None
    try:
        points, width = msgspec.convert(document["kpt_shape"], tuple[int, int], strict=False)
        sigmas = tuple(map(float, document.get("kpt_oks_sigmas") or ()))
    except (msgspec.ValidationError, TypeError, ValueError):
        points, width, sigmas = 0, 0, ()
    if points < 1 or width not in (2, 3) or len(sigmas) not in (0, points) or not all(0 < s < inf for s in sigmas):
        raise InputError(
            f"{path}: kpt_shape or kpt_oks_sigmas cannot be used. Write the first like [17, 3], and the second, if "
            "it is there, as one positive number for each keypoint.",
            code="invalid-data-yaml",
        )
    return Pose(points, (width,), sigmas)


def read_split(path: Path, split: str | None) -> Split:
    """Find the images and label files of a split: by default the validation split, or else the only one."""
    document = read_yaml(path)
    if not isinstance(document, dict):
        raise InputError(f"{path}: this is not a data.yaml. It needs `names` and `val`.", code="invalid-data-yaml")
    class_names = names_in(document, path)
    splits = _splits_in(document, split)
    if not splits:
        problem = "no split names a folder or a list of images. Add one, such as `val: images/val`."
        raise InputError(f"{path}: {problem}", code="invalid-data-yaml")
    name, notes = choose_split(path, split, splits)
    finder = _PathFinder(path, document.get("path"), [entry for entries in splits.values() for entry in entries])
    label_of_image: dict[str, str] = {}
    has_images = True
    for entry in splits[name]:
        location = finder.split_entry(entry)
        images = _images_in(location, finder)
        label_of_image |= {image: _label_of(image) for image in images} or _labels_without_images(location)
        has_images &= bool(images)
    labels = list(label_of_image.values())
    # An image without a label file has no objects. A broken link is kept, to be refused when it is read.
    present = [row for row, label in enumerate(labels) if exists(label) or broken_link(label)]
    if not present:
        example = f", such as {labels[0]}" if labels else ""
        problem = f"the split {name!r} has no label files{example}. Keep them in `labels`, beside `images`."
        raise InputError(f"{path}: {problem}", code="no-files")
    folder = commonpath([image.rpartition(os.sep)[0] + os.sep for image in label_of_image])
    ids = [image[len(folder) :].lstrip(os.sep).replace(os.sep, "/") for image in label_of_image]
    return Split(
        name,
        tuple(splits),
        class_names,
        ImageTable(ids=ids, known_by="name", complete=has_images, folder=Path(folder) if has_images else None),
        TextFiles(str(path), [labels[row] for row in present], [ids[row] for row in present]),
        np.array(present),
        pose_in(document, path),
        (*notes, *finder.notes[:1]),
    )


def _splits_in(document: Mapping[str, Any], asked: str | None) -> dict[str, list[str]]:
    """Return the folders or image lists of each split. Some tools, such as CVAT, let users name the splits."""
    splits = {}
    for key, value in document.items():
        entries = value if isinstance(value, list) else [value]
        if key in _OTHER_KEYS or not value or not all(isinstance(entry, str) for entry in entries):
            continue
        entries = [entry.replace("\\", "/") for entry in entries]
        looks_like_split = entries[0].endswith(".txt") or "images" in entries[0].split("/")
        if key == asked or key.casefold() in _SPLIT_NAMES or looks_like_split:
            splits[key] = entries
    return splits


class _PathFinder:
    """Finds the paths of a data.yaml, which was often written on another machine."""

    def __init__(self, yaml_path: Path, root: Any, all_entries: Collection[str]) -> None:
        self._yaml_path = yaml_path
        self._here = yaml_path.absolute().parent
        self._root = root.replace("\\", "/") if isinstance(root, str) else ""
        self._all_entries = all_entries
        self.notes: list[Note] = []
        """One for each path that was found only by its end."""

    def split_entry(self, entry: str) -> Path:
        """Return the folder of images, or the list of images, that a split names."""
        here = self._here
        roots = [here / self._root, Path(self._root).absolute()] if self._root else []
        # Roboflow starts each split with a needless `../`.
        candidates = [*(root / entry for root in roots), here / entry.removeprefix("../"), here / entry]
        if location := self._find(entry, [*candidates, here.parent / entry], self._all_entries):
            return location
        raise InputError(
            f"{self._yaml_path}: {entry!r} was not found, as {candidates[0]} or beside the file. Correct the path in "
            "the file, or give the labels folder as the ground truth and pass ",
            Option("classes", str(self._yaml_path)),
            ".",
            code="no-such-file",
        )

    def listed_images(self, image_list: Path) -> list[str]:
        """Return the paths of the images in a list. They may be relative to it, to the data.yaml or to the caller."""
        lines = [line.replace("\\", "/").rpartition("/") for line in read_image_list(image_list)]
        names_by_folder: dict[str, list[str]] = {}
        for folder, slash, name in lines:
            names_by_folder.setdefault(folder + slash, []).append(name)
        location_of = {}
        for folder, names in names_by_folder.items():
            candidates = [base / folder for base in (image_list.parent, self._here, Path.cwd())]
            with_labels = (
                path for path in candidates if any(exists(_label_of(normpath(path / name))) for name in names)
            )
            # Comparing each of very many folders with all others would be slow, and a few show the pattern.
            others = list(islice(names_by_folder, _FOLDERS_TO_COMPARE))
            location_of[folder] = next(with_labels, None) or self._find(folder, candidates, others) or candidates[0]
        return [normpath(f"{location_of[folder + slash]}/{name}") for folder, slash, name in lines]

    def _find(self, written: str, candidates: Sequence[Path], others: Collection[str]) -> Path | None:
        """Return the first candidate that exists, or else the longest end of `written` that is beside the file."""
        if location := next(filter(_is_present, (Path(normpath(path)) for path in candidates)), None):
            return location
        for tail in _distinctive_tails(written, others):
            if _is_present(location := self._here / tail):
                text = f"{self._yaml_path.name} refers to {written!r}, which does not exist. Used {tail!r} beside it."
                self.notes.append(info("path-relocated", text))
                return location
        return None


def _is_present(path: Path) -> bool:
    """A folder of images counts as present if only its labels were kept."""
    return exists(path) or isdir(twin_path(path, "images", "labels"))


def _distinctive_tails(path: str, others: Collection[str]) -> Iterator[str]:
    """Yield ever shorter ends of a path, for as long as they cannot stand for another split's path.

    >>> list(_distinctive_tails("D:/pets/valid/images", ["D:/pets/train/images"]))
    ['pets/valid/images', 'valid/images']
    """
    parts = path.strip("/").split("/")
    for first in range(0 if path.startswith("/") else 1, len(parts)):
        tail = "/".join(parts[first:])
        is_shared = any(other != path and f"/{other}".rstrip("/").endswith(f"/{tail}") for other in others)
        if is_shared or (tail == "images" and parts[first - 1].casefold() in _SPLIT_NAMES):
            return
        if tail:
            yield tail


def _images_in(path: Path, finder: _PathFinder) -> list[str]:
    if isdir(path):
        return [f"{path}{os.sep}{name.replace('/', os.sep)}" for name in list_files(path, IMAGE_SUFFIXES)]
    return finder.listed_images(path) if exists(path) else []


def _label_of(image: str) -> str:
    """Return the path of an image's label file by Ultralytics' rule: the last `images` folder becomes `labels`."""
    before, separator, after = image.rpartition(f"{os.sep}images{os.sep}")
    path = f"{before}{os.sep}labels{os.sep}{after}" if separator else image
    return f"{path.rpartition('.')[0]}.txt"


def _labels_without_images(image_folder: Path) -> dict[str, str]:
    """Return the label file of each image, for a data set in which only the labels were kept."""
    folder = twin_path(image_folder, "images", "labels")
    if not isdir(folder):
        return {}
    files = TextFiles.of(Source(folder, True, ReadingOptions()))
    return {str(image_folder / stem): path for stem, path in zip(files.stems, files.paths, strict=True)}
