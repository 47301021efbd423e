"""Ultralytics' NDJSON data sets: a line that describes the data set, then a line for each image with its YOLO rows."""

import re
from dataclasses import replace
from itertools import chain
from os.path import isdir
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import offsets, packed_rows
from detect_eval.data.contents import SWAPPED, Contents
from detect_eval.data.inputs import ImageTable, Origin, find_keys, named_classes
from detect_eval.formats.data_yaml import Pose, pose_in
from detect_eval.formats.format import Format, Preview
from detect_eval.formats.json_files import as_list, decode_or_explain
from detect_eval.formats.source import Source, choose_split, read_bytes
from detect_eval.formats.yolo import Rows, with_names, yolo_contents
from detect_eval.messages import InputError

_WHAT = "an Ultralytics NDJSON data set"
# The key of "annotations" that holds the rows of each task.
_ROWS_OF_TASK = {"detect": "boxes", "segment": "segments", "pose": "pose", "obb": "obb"}


class _Header(msgspec.Struct, tag="dataset"):
    task: str = "detect"
    class_names: dict[int, str | int] = {}
    kpt_shape: Any = None
    kpt_oks_sigmas: Any = None
    path: str | None = None
    """The folder that holds `images`, if they are not to be downloaded."""


class _Image(msgspec.Struct, tag="image", gc=False):
    file: str
    split: str = "val"
    width: float | None = None
    height: float | None = None
    # Classification has plain numbers in place of rows.
    annotations: dict[str, tuple[tuple[float, ...] | int, ...]] | None = None


def is_ultralytics_ndjson(preview: Preview) -> bool:
    return preview.head.startswith(b"{") and bool(re.match(rb'[^\n]*"type"\s*:\s*"dataset"', preview.head))


def read_ultralytics_ndjson(source: Source) -> Contents:
    path = source.only_file((".ndjson", ".jsonl", ".json"))
    if not source.is_truth:
        raise InputError(f"{path}: this is a data set with labels, not predictions. {SWAPPED}", code="swapped-inputs")
    header, all_images = _read_lines(path)
    splits = tuple(dict.fromkeys(image.split for image in all_images))
    split, notes = choose_split(path, source.split, splits)
    images = [image for image in all_images if image.split == split]
    rows = _rows(images, header.task, path)
    pose = (pose_in(msgspec.structs.asdict(header), path) or _pose_of(rows)) if header.task == "pose" else None
    source = replace(source, options=replace(source.options, truth_format="ultralytics-ndjson"))
    contents = yolo_contents(rows, _image_table(images, header, source), source, pose)
    contents = replace(contents, facts={**contents.facts, "split": split, "splits": splits}, notes=notes)
    names = {number: str(name) for number, name in header.class_names.items()}
    return with_names(contents, named_classes(names), path) if names else contents


def _read_lines(path: Path) -> tuple[_Header, list[_Image]]:
    lines = decode_or_explain(as_list(read_bytes(path)), list[_Header | _Image], str(path), _WHAT)
    headers = [line for line in lines if isinstance(line, _Header)]
    images = [line for line in lines if isinstance(line, _Image)]
    if len(headers) != 1 or not images:
        problem = 'one line of type "dataset" and then lines of type "image" are needed. Export the data set again.'
        raise InputError(f"{path}: {problem}", code="invalid-record")
    if headers[0].task not in _ROWS_OF_TASK:
        problem = f"the task is {headers[0].task!r:.60}, which has no objects. Use one of {', '.join(_ROWS_OF_TASK)}."
        raise InputError(f"{path}: {problem}", code="no-shape")
    return headers[0], images


def _rows(images: list[_Image], task: str, path: Path) -> Rows:
    lists = []
    for image in images:
        by_key = image.annotations or {}
        lists.append(by_key.get(_ROWS_OF_TASK[task]) or next(filter(None, by_key.values()), ()))
    rows_per_image = np.array(list(map(len, lists)))
    parts = [f"{path}, image {image.file!r}" for image in images]
    origin = Origin(str(path), "annotation", parts, offsets(rows_per_image)[:-1].tolist())
    rows = [row if isinstance(row, tuple) else () for row in chain.from_iterable(lists)]
    count = np.fromiter(map(len, rows), np.int64, len(rows))
    if task == "obb":
        origin.refuse(count != 9, "a rotated box needs a class and four corners, nine numbers in all. Correct it.")
    elif task != "pose":
        problem = "the row is not a class followed by a box or by a polygon's points. Correct it."
        origin.refuse(count % 2 == 0, problem)
    origin.refuse(count < 5, "the row has too few numbers. Write it as [class, cx, cy, w, h].")
    return Rows(packed_rows(rows), count, np.repeat(np.arange(len(images)), rows_per_image), origin)


def _pose_of(rows: Rows) -> Pose | None:
    """Infer a missing `kpt_shape`, as Ultralytics does: keypoints have a flag if every third number is 0, 1 or 2."""
    length = int(rows.lengths.max(initial=5))
    if length == 5:
        return None
    keypoints = rows.numbers[np.repeat(rows.lengths == length, rows.lengths)].reshape(-1, length)[:, 5:]
    width = 3 if keypoints.shape[1] % 3 == 0 and np.isin(keypoints[:, 2::3], (0, 1, 2)).all() else 2
    problem = "the row is not a class, a box and as many keypoints as the others have. Correct it, or add kpt_shape."
    rows.origin.refuse((rows.lengths > 5) & (rows.lengths != length - keypoints.shape[1] % width), problem)
    return Pose(keypoints.shape[1] // width, (width,))


def _image_table(images: list[_Image], header: _Header, source: Source) -> ImageTable:
    names = [image.file for image in images]
    if len(repeated := np.flatnonzero(find_keys(names, names) != np.arange(len(names)))):
        problem = f"the image {names[repeated[0]]!r} is listed twice. Remove one, or give the two different names."
        raise InputError(f"{source.path}: {problem}", code="duplicate-image")
    folder = source.folder / (header.path or "") / "images" / images[0].split
    return ImageTable(
        ids=names,
        known_by="name",
        sizes=np.array([(image.width, image.height) for image in images], np.float64),
        complete=True,
        folder=folder if isdir(folder) else source.images_beside(names),  # noqa: PTH112
    )


ULTRALYTICS_NDJSON = Format(recognise=is_ultralytics_ndjson, read=read_ultralytics_ndjson, lists_splits=True)
