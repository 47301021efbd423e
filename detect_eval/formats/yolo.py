"""YOLO: a folder of labels or of saved predictions, or a data.yaml. Rows hold a box, a polygon or a pose."""

import os.path
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, concatenated_ranges, offsets
from detect_eval.data.boxes import LARGEST_NORMALISED, guess_layout, split_score, thinned
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import (
    ClassTable,
    ImageTable,
    Origin,
    factorise_integers,
    find_keys,
    named_classes,
    renumbered,
)
from detect_eval.formats.class_names import class_names, read_yaml
from detect_eval.formats.data_yaml import Pose, pose_in, read_split
from detect_eval.formats.format import Format, Preview
from detect_eval.formats.source import Source
from detect_eval.formats.text_rows import TextFiles, columns, filter_text, is_number, no_scores, scores_in_truth
from detect_eval.messages import InputError
from detect_eval.options.reading import Layout

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "data.yaml", "dataset.yaml")
_LARGEST_CLASS = 2**31
_COCO_POSE = Pose(17)

# Poses are told from polygons by their numbers, unless a data.yaml says which they are.
# A keypoint counts as inside its box up to this fraction of the box's size from the centre.
_KEYPOINT_REACH = 0.6
_MIN_KEYPOINTS_INSIDE = 0.9
# In a polygon, the third and fourth numbers are a point near the first. In a pose they are a size, and often far away.
_MIN_SIZES_OUTSIDE = 0.3
# With one or two keypoints a row is as long as a triangle or a rotated box, so more evidence is needed.
_MIN_SIZES_OUTSIDE_IF_SHORT, _MIN_ROWS_IF_SHORT = 0.5, 5
_MIN_NUMBERS_FOR_ZIGZAG = 12
# Track ids start at 1, whereas scores in percent are rarely this low.
_LOW_TRACK_ID = 10


def is_yolo(preview: Preview) -> bool:
    return not preview.rows or preview.most_rows(_is_yolo_row)


def _is_yolo_row(words: list[str]) -> bool:
    are_numbers = len(words) > 4 and all(map(is_number, words))
    return are_numbers and not any(float(word) > LARGEST_NORMALISED for word in words[1:5])


def read_yolo(source: Source) -> Contents:
    if not source.is_yaml:
        files = TextFiles.of(source)
        contents = _read_files(files, source, _pose_nearby(source))
        contents = replace(contents, images=files.images(source))
        return _with_names_nearby(contents, source) if source.is_truth else contents
    if not source.is_truth:
        raise InputError(
            f"{source.path}: a data.yaml describes ground truth. Give it first, and the predictions second.",
            code="swapped-inputs",
        )
    split = read_split(source.path, source.options.split)
    contents = _read_files(split.files, source, split.pose)
    contents = replace(
        contents,
        images=split.images,
        image=renumbered(contents.image, split.image_of_file),
        facts={**contents.facts, "split": split.name, "splits": split.all_names},
        notes=split.notes,
    )
    return with_names(contents, named_classes(split.class_names), source.path)


def _read_files(files: TextFiles, source: Source, pose: Pose | None) -> Contents:
    rows = files.read()
    images = ImageTable(ids=files.stems, known_by="name")
    return yolo_contents(Rows(rows.numbers, rows.count, rows.file, rows.origin), images, source, pose)


class Rows(NamedTuple):
    """Rows of numbers that differ in length."""

    numbers: Floats
    """All rows, end to end."""
    lengths: Ints
    image: Ints
    origin: Origin


def yolo_contents(rows: Rows, images: ImageTable, source: Source, pose: Pose | None) -> Contents:
    """Interpret rows that each have a class number and then a box, a polygon or a pose."""
    start = offsets(rows.lengths)[:-1]
    number = rows.numbers[start]
    faulty = ~((number >= 0) & (number < _LARGEST_CLASS) & (number == np.rint(number)))
    rows.origin.refuse(faulty, "the row does not start with a class number: 0, 1, 2 and so on. Correct it.")
    label, ids = factorise_integers(number.astype(np.int64))
    shapes = _shapes(rows.numbers, start + 1, rows.lengths - 1, rows.origin, source, pose)
    return Contents(
        origin=rows.origin,
        images=images,
        classes=ClassTable(ids=ids.tolist(), numbering="index"),
        image=rows.image,
        label=label,
        facts={"keypoint_sigmas": pose.sigmas} if pose and pose.sigmas else {},
        **shapes,
    )


def _shapes(
    values: Floats, start: Ints, count: Ints, origin: Origin, source: Source, pose: Pose | None
) -> dict[str, Any]:
    """Return the shape columns of `Contents`. After its class, a row has `count` numbers from `values[start]` on."""
    origin.refuse(count < 4, "the row has too few columns. Write it as `class cx cy w h`, with a score if predicted.")
    scored = not source.is_truth
    if scored and len(count):
        count = count - _track_ids(values[start + count - 1], count, pose or _COCO_POSE)
    if np.all(count == 4 + scored):
        return _boxes(columns(values, start, 4 + scored), source)
    shapes = {"score": values[start + count - 1] if scored else None, "layout": Layout("cxcywh", "normalised")}
    if pose and _is_declared(source):
        problem = f"the row does not have the {pose.points} keypoints that kpt_shape states. Correct one of the two."
        origin.refuse((count != 4) & (count != 4 + pose.points * pose.widths[0]), problem)
        return shapes | _poses(values, start, count, pose.widths[0])
    if np.all(count == count[0]):
        sample = columns(values, thinned(start), int(count[0]))
        if width := _keypoint_width(sample[:, : count[0] - scored], pose, scored):
            return shapes | _poses(values, start, count - scored, width)
        if scored and (count[0] == 4 or _keypoint_width(sample, pose, scored=False)):
            raise no_scores(origin.locate(0))
    count = count - scored
    if (odd := count % 2 == 1).any():
        if odd.mean() > 0.5:
            raise no_scores(origin.locate(int(odd.argmax()))) if scored else scores_in_truth(origin.name)
        origin.refuse(odd, "the row has a number too many or too few for a box or a polygon. Correct it.")
    return shapes | _polygons(values, start, count)


def _is_declared(source: Source) -> bool:
    """Return whether the rows belong to a file that describes an Ultralytics data set, and so follow its rules."""
    return source.is_yaml or source.stated_format == "ultralytics-ndjson"


def _track_ids(last: Floats, count: Ints, pose: Pose) -> Bools:
    """Return which rows end with a track id. Trackers append a whole number from 1, but not in every frame."""
    whole: Bools = (last >= 1) & (last == np.rint(last))
    if not whole.all():
        # A row that ends with a fraction has no id. Rows with one then differ from it in whether their length is odd.
        is_odd = count % 2 == 1
        is_other: Bools = is_odd != is_odd[whole.argmin()]
        return is_other & (not is_other[~whole].any())
    # All rows end with a whole number: an id, a score of 1, or a score in percent. Their length tells which.
    is_longer = any(np.all(count == 6 + pose.points * width) for width in (0, *pose.widths))
    return whole & bool(is_longer or (last.max() > 1 and (np.all(count % 2 == 0) or last.min() < _LOW_TRACK_ID)))


def _boxes(numbers: Floats, source: Source) -> dict[str, Any]:
    """Other tools write these columns in other orders, so the layout is guessed unless the format is stated."""
    if source.stated_format or _is_declared(source):
        layout = source.stated_layout.over(Layout("cxcywh", "normalised", "score-last"))
        layout, certainty = replace(layout, score=None if source.is_truth else layout.score), "usual"
    else:
        layout, certainty = guess_layout(numbers, source.stated_layout.over(Layout(units="normalised"))), "guessed"
    box, score = split_score(numbers, layout.score)
    return {"box": box, "score": score, "layout": layout, "layout_is": certainty}


def _keypoint_width(rows: Floats, pose: Pose | None, scored: bool) -> int | None:
    """Return the numbers per keypoint if these rows, of equal length, are poses. Return None if they are polygons."""
    if (length := rows.shape[1] - 4) <= 0:
        return None
    if pose and (stated := [width for width in pose.widths if length == pose.points * width]):
        return stated[0]
    centre, half = rows[:, None, :2], rows[:, None, 2:4] * _KEYPOINT_REACH
    size_outside = (np.abs(rows[:, None, 2:4] - centre) > half).any(axis=2)
    for width in (width for width in (3, 2) if length % width == 0):
        points = rows[:, 4:].reshape(len(rows), -1, width)
        if width == 3 and np.isin(points[..., 2], (0, 1, 2)).all() and (points[..., 2] == 2).any():
            return width
        if width == 3 and length % 2 == 0 and not (scored or np.isin(points[..., 2], (0, 1)).all()):
            continue
        inside = (np.abs(points[..., :2] - centre) <= half).all(axis=2) | (points[..., :2] == 0).all(axis=2)
        if width == 2 and points.shape[1] <= 2:
            has_sizes = size_outside.mean() >= _MIN_SIZES_OUTSIDE_IF_SHORT and size_outside.sum() >= _MIN_ROWS_IF_SHORT
        else:
            has_sizes = size_outside.mean() >= _MIN_SIZES_OUTSIDE
        if has_sizes and inside.mean() >= _MIN_KEYPOINTS_INSIDE:
            return width
    if len(rows) > 1 and length >= _MIN_NUMBERS_FOR_ZIGZAG and _zigzag(rows):
        return next((width for width in (3, 2) if length % width == 0 and (scored or width == 2)), None)
    return None


def _zigzag(rows: Floats) -> bool:
    """Return whether most rows, read as polygons, have over twice the perimeter of their bounding box."""
    points = rows[:, 4 : rows.shape[1] // 2 * 2].reshape(len(rows), -1, 2)
    length = np.abs(points - np.roll(points, 1, axis=1)).sum(axis=(1, 2))
    return bool(np.mean(length > 4 * np.ptp(points, axis=1).sum(axis=1)) > 0.5)


def _poses(values: Floats, start: Ints, count: Ints, width: int) -> dict[str, Any]:
    """Return boxes and keypoints. A row with only a box has no labelled keypoint."""
    posed, length = count > 4, int(count.max()) - 4
    keypoints = np.zeros((len(start), length // width, 3))
    points = columns(values, start[posed] + 4, length).reshape(-1, length // width, width)
    # Without flags, a negative coordinate marks a point that is not labelled.
    keypoints[posed] = points if width == 3 else np.dstack([points, (points >= 0).all(axis=2)])
    return {"box": columns(values, start, 4), "keypoints": keypoints}


def _polygons(values: Floats, start: Ints, count: Ints) -> dict[str, Any]:
    """Return polygons and their bounding boxes, as centre and size. A row with only a box keeps it."""
    box = columns(values, start, 4)
    outlined = np.flatnonzero(count > 4)
    points = values[concatenated_ranges(start[outlined], count[outlined])].reshape(-1, 2)
    edges = offsets(count[outlined] // 2)
    low, high = np.minimum.reduceat(points, edges[:-1]), np.maximum.reduceat(points, edges[:-1])
    box[outlined] = np.hstack([(low + high) / 2, high - low])
    if np.all(count == 8):
        return {"box": box, "corners": points.reshape(-1, 4, 2)}
    segments = np.full(len(box), None, object)
    rings = ([points[first:last].ravel()] for first, last in pairwise(edges.tolist()))
    segments[outlined] = np.fromiter(rings, object, len(outlined))
    return {"box": box, "segments": segments, "layout_is": "certain"}


def with_names(contents: Contents, classes: ClassTable, path: Path) -> Contents:
    """Return the contents with this table of classes, which comes from the file `path`."""
    index = find_keys(contents.classes.keys, classes.keys)
    problem = f"the class number has no name in {path}, which lists {len(classes):,}. Correct one of the two."
    contents.origin.refuse((index < 0)[contents.label], problem, code="unknown-class")
    return replace(contents, classes=replace(classes, numbering="index"), label=renumbered(contents.label, index))


def _with_names_nearby(contents: Contents, source: Source) -> Contents:
    """Take the class names from a file such as classes.txt in or above the folder, if it names every class in use."""
    for path in _files_nearby(source):
        with suppress(InputError):
            return with_names(contents, replace(named_classes(class_names(path)), guessed_names=True), path)
    return contents


def _files_nearby(source: Source) -> Iterator[Path]:
    folder = source.folder.absolute()
    return filter(os.path.exists, (above / name for above in (folder, *folder.parents[:2]) for name in _NAME_FILES))


def _pose_nearby(source: Source) -> Pose | None:
    """Return the keypoints' shape from a data.yaml, given as `classes` or near the labels, or from the ground truth."""
    for path in (source.options.classes, *(_files_nearby(source) if source.is_truth else ())):
        if isinstance(path, Path) and path.suffix.lower() in (".yaml", ".yml"):
            with suppress(InputError):
                if pose := pose_in(read_yaml(path), path):
                    return pose
    return Pose(source.keypoints) if source.keypoints else None


YOLO = Format(recognise=is_yolo, read=read_yolo, filter=filter_text)
