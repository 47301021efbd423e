"""YOLO: a folder of labels or of saved predictions, or a data.yaml. Rows hold a box, a polygon or a pose."""

import os.path
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Any

import msgspec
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
from detect_eval.formats.class_names import class_names, names_in, read_yaml
from detect_eval.formats.format import Format, Preview
from detect_eval.formats.image_files import read_image_list
from detect_eval.formats.source import IMAGE_SUFFIXES, VALIDATION, Source, broken_link, list_files, twin_path
from detect_eval.formats.text_rows import TextFiles, columns, filter_text, is_number, no_scores, scores_in_truth
from detect_eval.messages import InputError
from detect_eval.options.reading import Layout, ReadingOptions

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "data.yaml", "dataset.yaml")
_LARGEST_CLASS = 2**31


@dataclass(frozen=True, eq=False)
class Pose:
    """What is known of the keypoints before the rows are read."""

    points: int
    widths: tuple[int, ...] = (3, 2)
    """How many numbers a point may have: x, y and perhaps a flag."""
    sigmas: tuple[float, ...] = ()


_COCO_POSE = Pose(17)


def is_yolo(preview: Preview) -> bool:
    return not preview.rows or preview.most_rows(_is_yolo_row)


def _is_yolo_row(words: list[str]) -> bool:
    are_numbers = len(words) > 4 and all(map(is_number, words))
    return are_numbers and not any(float(word) > LARGEST_NORMALISED for word in words[1:5])


def read_yolo(source: Source) -> Contents:
    if not source.is_yaml:
        files = TextFiles.of(source)
        contents = replace(_read_rows(files, source, _pose_nearby(source)), images=files.images(source))
        return _with_names_nearby(contents, source) if source.is_truth else contents
    if not source.is_truth:
        raise InputError(
            f"{source.path}: a data.yaml describes ground truth. Give it first, and the predictions second."
        )
    split = read_split(source.path, source.options.split)
    contents = _read_rows(split.files, source, split.pose)
    contents = replace(contents, images=split.images, image=renumbered(contents.image, split.image_of_file))
    return _with_names(contents, named_classes(split.names), source.path)


def _read_rows(files: TextFiles, source: Source, pose: Pose | None) -> Contents:
    rows = files.read()
    start = offsets(rows.count)[:-1]
    number = rows.numbers[start]
    faulty = ~((number >= 0) & (number < _LARGEST_CLASS) & (number == np.rint(number)))
    rows.origin.refuse(faulty, "the row does not start with a class number: 0, 1, 2 and so on. Correct it.")
    label, ids = factorise_integers(number.astype(np.int64))
    shapes = _shapes(rows.numbers, start + 1, rows.count - 1, rows.origin, source, pose)
    return Contents(
        origin=rows.origin,
        images=ImageTable(ids=files.stems, known_by="name"),
        classes=ClassTable(ids=ids.tolist(), numbering="index"),
        image=rows.file,
        label=label,
        facts={"keypoint_sigmas": pose.sigmas} if pose and pose.sigmas else {},
        **shapes,
    )


def _shapes(
    values: Floats, start: Ints, count: Ints, origin: Origin, source: Source, pose: Pose | None
) -> dict[str, Any]:
    """From each row's numbers after its class."""
    origin.refuse(count < 4, "the row has too few columns. Write it as `class cx cy w h`, with a score if predicted.")
    scored = not source.is_truth
    if scored and len(count):
        count = count - _track_ids(values[start + count - 1], count, pose or _COCO_POSE)
    if np.all(count == 4 + scored):
        return _boxes(columns(values, start, 4 + scored), source)
    shapes = {"score": values[start + count - 1] if scored else None, "layout": Layout("cxcywh", "normalised")}
    if pose and source.is_yaml:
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


def _track_ids(last: Floats, count: Ints, pose: Pose) -> Bools:
    """Which rows end with one. Tracking adds a whole number from 1, in the frames in which it follows something."""
    whole: Bools = (last >= 1) & (last == np.rint(last))
    if not whole.all():
        # The other rows show whether the count is odd or even without one.
        is_odd = count % 2 == 1
        is_other: Bools = is_odd != is_odd[whole.argmin()]
        return is_other & (not is_other[~whole].any())
    # A lone object's 1 is told from a score by the count, and so are scores in percent from ids.
    is_longer = any(np.all(count == 6 + pose.points * width) for width in (0, *pose.widths))
    return whole & bool(is_longer or (last.max() > 1 and (np.all(count % 2 == 0) or last.min() < 10)))


def _boxes(numbers: Floats, source: Source) -> dict[str, Any]:
    """Other tools write the same five or six columns in other orders, so only a stated format is taken on trust."""
    if source.stated_format or source.is_yaml:
        layout = source.stated_layout.over(Layout("cxcywh", "normalised", "score-last"))
        layout, certainty = replace(layout, score=None if source.is_truth else layout.score), "usual"
    else:
        layout, certainty = guess_layout(numbers, source.stated_layout.over(Layout(units="normalised"))), "guessed"
    box, score = split_score(numbers, layout.score)
    return {"box": box, "score": score, "layout": layout, "layout_is": certainty}


def _keypoint_width(rows: Floats, pose: Pose | None, scored: bool) -> int | None:
    """How many numbers make a keypoint, if these rows of equal length are poses and not polygons."""
    if (length := rows.shape[1] - 4) <= 0:
        return None
    if pose and (stated := [width for width in pose.widths if length == pose.points * width]):
        return stated[0]
    centre, half = rows[:, None, :2], rows[:, None, 2:4] * 0.6
    # Keypoints lie in the box that the first four numbers make; a polygon's second point would lie there too.
    size_outside = (np.abs(rows[:, None, 2:4] - centre) > half).any(axis=2)
    for width in (width for width in (3, 2) if length % width == 0):
        points = rows[:, 4:].reshape(len(rows), -1, width)
        if width == 3 and np.isin(points[..., 2], (0, 1, 2)).all() and (points[..., 2] == 2).any():
            return width
        if width == 3 and length % 2 == 0 and not (scored or np.isin(points[..., 2], (0, 1)).all()):
            continue
        inside = (np.abs(points[..., :2] - centre) <= half).all(axis=2) | (points[..., :2] == 0).all(axis=2)
        # With one or two keypoints a row is as long as a triangle or a rotated box, so more is asked of the evidence.
        is_distinct = width == 3 or points.shape[1] > 2 or (size_outside.mean() >= 0.5 and size_outside.sum() >= 5)
        if inside.mean() >= 0.9 and size_outside.mean() >= 0.3 and is_distinct:
            return width
    if len(rows) > 1 and length >= 12 and _zigzag(rows):
        return next((width for width in (3, 2) if length % width == 0 and (scored or width == 2)), None)
    return None


def _zigzag(rows: Floats) -> bool:
    """Whether, as polygons, the rows would be over twice as long as the way round their envelopes."""
    points = rows[:, 4 : rows.shape[1] // 2 * 2].reshape(len(rows), -1, 2)
    length = np.abs(points - np.roll(points, 1, axis=1)).sum(axis=(1, 2))
    return bool(np.mean(length > 4 * np.ptp(points, axis=1).sum(axis=1)) > 0.5)


def _poses(values: Floats, start: Ints, count: Ints, width: int) -> dict[str, Any]:
    """Box rows among them have no labelled keypoint."""
    posed, length = count > 4, int(count.max()) - 4
    keypoints = np.zeros((len(start), length // width, 3))
    points = columns(values, start[posed] + 4, length).reshape(-1, length // width, width)
    # Without flags, a negative coordinate marks a point that is not labelled.
    keypoints[posed] = points if width == 3 else np.dstack([points, (points >= 0).all(axis=2)])
    return {"box": columns(values, start, 4), "keypoints": keypoints}


def _polygons(values: Floats, start: Ints, count: Ints) -> dict[str, Any]:
    """Each polygon's envelope, written as a box row would be. Box rows among them stay as they are."""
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


def _with_names(contents: Contents, classes: ClassTable, path: Path) -> Contents:
    place = find_keys(contents.classes.keys, classes.keys)
    problem = f"the class number has no name in {path}, which lists {len(classes):,}. Correct one of the two."
    contents.origin.refuse((place < 0)[contents.label], problem)
    return replace(contents, classes=replace(classes, numbering="index"), label=renumbered(contents.label, place))


def _with_names_nearby(contents: Contents, source: Source) -> Contents:
    """Take the names from a usual file in or above the folder, if there is one and it fits."""
    for path in _files_nearby(source):
        with suppress(InputError):
            return _with_names(contents, replace(named_classes(class_names(path)), guessed_names=True), path)
    return contents


def _files_nearby(source: Source) -> Iterator[Path]:
    folder = source.folder.absolute()
    return filter(_exists, (above / name for above in (folder, *folder.parents[:2]) for name in _NAME_FILES))


def _pose_nearby(source: Source) -> Pose | None:
    """From a data.yaml given as --classes or lying near the labels, or else from the ground truth."""
    for path in (source.options.classes, *(_files_nearby(source) if source.is_truth else ())):
        if isinstance(path, Path) and path.suffix.lower() in (".yaml", ".yml"):
            with suppress(InputError):
                if pose := _pose_in(read_yaml(path), path):
                    return pose
    return Pose(source.keypoints) if source.keypoints else None


def _pose_in(document: Any, path: Path) -> Pose | None:
    if not isinstance(document, dict) or not document.get("kpt_shape"):
        return None
    try:
        points, width = msgspec.convert(document["kpt_shape"], tuple[int, int], strict=False)
        sigmas = tuple(map(float, document.get("kpt_oks_sigmas") or ()))
    except (TypeError, ValueError):
        points, width, sigmas = 0, 0, ()
    if points < 1 or width not in (2, 3) or len(sigmas) not in (0, points) or not all(0 < s < inf for s in sigmas):
        raise InputError(
            f"{path}: kpt_shape or kpt_oks_sigmas cannot be used. Write the first like [17, 3], and the second, if "
            "it is there, as one positive number for each keypoint."
        )
    return Pose(points, (width,), sigmas)


# These, unlike Path's methods, never raise on a name that no file could have.
_exists, _is_folder = os.path.exists, os.path.isdir


@dataclass(frozen=True, eq=False)
class Split:
    names: dict[int, str]
    images: ImageTable
    files: TextFiles
    image_of_file: Ints
    pose: Pose | None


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
    # An image without a label file is empty. A broken link is kept, to be refused when it is read.
    present = [row for row, label in enumerate(labels.values()) if _exists(label) or broken_link(label)]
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
        _pose_in(document, path),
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


YOLO = Format(recognise=is_yolo, read=read_yolo, filter=filter_text)
