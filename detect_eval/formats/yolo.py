"""YOLO: a folder of labels or of saved predictions, or a data.yaml. Rows hold a box, a polygon or a pose."""

import os.path
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, Ints, offsets, spread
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
from detect_eval.formats.image_files import read_image_list
from detect_eval.formats.record import Format, Sample
from detect_eval.formats.source import IMAGE_SUFFIXES, VALIDATION, Source, list_files, twin_path
from detect_eval.formats.text_rows import TextFiles, filter_text, is_number, no_scores, scores_in_truth
from detect_eval.messages import InputError
from detect_eval.options.reading import Layout, ReadingOptions

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "data.yaml", "dataset.yaml")
_LARGEST_CLASS = 2**31


def is_yolo(sample: Sample) -> bool:
    return not sample.rows or sample.most_rows(_is_yolo_row)


def _is_yolo_row(words: list[str]) -> bool:
    are_numbers = len(words) > 4 and all(map(is_number, words))
    return are_numbers and not any(float(word) > LARGEST_NORMALISED for word in words[1:5])


def read_yolo(source: Source) -> Contents:
    if not source.is_yaml:
        files = TextFiles.of(source)
        contents = _read_rows(files, source)
        contents = replace(contents, images=files.images(source))
        return _with_names_nearby(contents, source) if source.is_truth else contents
    if not source.is_truth:
        raise InputError(
            f"{source.path}: a data.yaml describes ground truth. Give it first, and the predictions second."
        )
    split = read_split(source.path, source.options.split)
    contents = _read_rows(split.files, source, split.has_keypoints)
    contents = replace(contents, images=split.images, image=renumbered(contents.image, split.image_of_file))
    return _with_names(contents, named_classes(split.names), source.path)


def _read_rows(files: TextFiles, source: Source, has_keypoints: bool = False) -> Contents:
    gathered, counts = bytearray(), [np.zeros(0, np.int64)]
    for batch in files.batches():
        numbers, count = batch.ragged()
        gathered += numbers.data
        counts.append(count)
    values, count, origin = np.frombuffer(gathered), np.concatenate(counts), files.origin
    start = offsets(count)[:-1]
    number = values[start]
    faulty = ~((number >= 0) & (number < _LARGEST_CLASS) & (number == np.rint(number)))
    origin.refuse(faulty, "the row does not start with a class number: 0, 1, 2 and so on. Correct it.")
    label, ids = factorise_integers(number.astype(np.int64))
    return Contents(
        origin=origin,
        images=ImageTable(ids=files.stems, known_by="name"),
        classes=ClassTable(ids=ids.tolist(), numbering="index"),
        image=files.file_of_row,
        label=label,
        **_shapes(values, start + 1, count - 1, origin, source, has_keypoints),
    )


def _shapes(values: Floats, start: Ints, count: Ints, origin: Origin, source: Source, pose: bool) -> dict[str, Any]:
    """From each row's numbers after its class."""
    origin.refuse(count < 4, "the row has too few columns. Write it as `class cx cy w h`, with a score if predicted.")
    scored = not source.is_truth
    if scored and len(count) and _are_track_ids(values[start + count - 1], count):
        count = count - 1
    if np.all(count == 4 + scored):
        return _boxes(_columns(values, start, 4 + scored), source)
    score = values[start + count - 1] if scored else None
    if np.all(count == count[0]) and count[0] > 4 + scored:
        rows = _columns(values, thinned(start), int(count[0]))
        if pose or _is_pose(rows[:, : rows.shape[1] - scored]):
            return {"box": _columns(values, start, 4), "score": score, "layout": Layout("cxcywh", "normalised")}
        if scored and _is_pose(rows):
            raise no_scores(origin.locate(0))
    count = count - scored
    if (odd := count % 2 == 1).any():
        if odd.mean() > 0.5:
            raise no_scores(origin.locate(int(odd.argmax()))) if scored else scores_in_truth(origin.name)
        origin.refuse(odd, "the row has a number too many or too few for a box or a polygon. Correct it.")
    return {**_polygons(values, start, count), "score": score, "layout": Layout("cxcywh", "normalised")}


def _columns(values: Floats, start: Ints, width: int) -> Floats:
    """`width` numbers from each start."""
    if not len(start):
        return np.zeros((0, width))
    return np.lib.stride_tricks.sliding_window_view(values, width)[start]


def _are_track_ids(last: Floats, count: Ints) -> bool:
    """Tracking adds a whole number from 1 to each row. A lone object's 1 is told from a score by the even count."""
    whole = last.min() >= 1 and np.array_equal(last, np.rint(last))
    return bool(whole and (np.all(count == 6) or (last.max() > 1 and (np.all(count % 2 == 0) or last.min() < 10))))


def _boxes(numbers: Floats, source: Source) -> dict[str, Any]:
    """Other tools write the same five or six columns in other orders, so only a stated format is taken on trust."""
    if source.stated_format or source.is_yaml:
        layout = source.stated_layout.over(Layout("cxcywh", "normalised", "score-last"))
        layout, certainty = replace(layout, score=None if source.is_truth else layout.score), "usual"
    else:
        layout, certainty = guess_layout(numbers, source.stated_layout.over(Layout(units="normalised"))), "guessed"
    box, score = split_score(numbers, layout.score)
    return {"box": box, "score": score, "layout": layout, "layout_is": certainty}


def _is_pose(rows: Floats) -> bool:
    """Keypoints lie in the box that the first four numbers make; a polygon's second point would lie there too."""
    centre, half = rows[:, None, :2], rows[:, None, 2:4] * 0.6
    for step in (3, 2):
        if rows.shape[1] == 4 or (rows.shape[1] - 4) % step:
            continue
        points = rows[:, 4:].reshape(len(rows), -1, step)
        if step == 3 and np.isin(points[..., 2], (0, 1, 2)).all() and (points[..., 2] == 2).any():
            return True
        inside = (np.abs(points[..., :2] - centre) <= half).all(axis=2) | (points[..., :2] == 0).all(axis=2)
        size_outside = (np.abs(rows[:, None, 2:4] - centre) > half).any(axis=2)
        # With one or two keypoints a row is as long as a triangle or a rotated box, so more is asked of the evidence.
        is_distinct = step == 3 or points.shape[1] > 2 or (size_outside.mean() >= 0.5 and size_outside.sum() >= 5)
        if inside.mean() >= 0.9 and size_outside.mean() >= 0.3 and is_distinct:
            return True
    return False


def _polygons(values: Floats, start: Ints, count: Ints) -> dict[str, Any]:
    """Each polygon's envelope, written as a box row would be. Box rows among them stay as they are."""
    box = _columns(values, start, 4)
    outlined = np.flatnonzero(count > 4)
    points = values[spread(start[outlined], count[outlined])].reshape(-1, 2)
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
    folder = source.folder.absolute()
    for path in (above / name for above in (folder, *folder.parents[:2]) for name in _NAME_FILES):
        with suppress(InputError):
            return _with_names(contents, replace(named_classes(class_names(path)), guessed_names=True), path)
    return contents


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


YOLO = Format(recognise=is_yolo, read=read_yolo, filter=filter_text)
