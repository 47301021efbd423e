"""COCO: annotation files, results lists and JSON Lines, and Ultralytics' predictions.json."""

import struct
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from math import nan
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Anything, Floats, Ints
from detect_eval.data.boxes import envelope, to_xywh, turned_corners, upright_corners
from detect_eval.data.contents import Contents, segment_column
from detect_eval.data.inputs import (
    ClassTable,
    ImageTable,
    Key,
    KeyColumn,
    Origin,
    classes_from,
    distinct_names,
    factorise,
    find_keys,
    number_or_text,
    plain_key,
    renumbered,
)
from detect_eval.formats import json_files
from detect_eval.formats.json_files import DECODING_ERRORS, decode
from detect_eval.formats.record import Format, Sample
from detect_eval.formats.source import Source, read_head
from detect_eval.messages import InputError

Id = int | float | str
_NO_BOX = (nan,) * 4
_RECORDS_AT_ONCE = 2048
MAX_IMAGE_FIELDS = 100
# No `null`, `[]` or `[[]]` is longer than this, however it is indented.
_LONGEST_EMPTY_SHAPE = 100


class Record(msgspec.Struct, gc=False):
    """An annotation or a result."""

    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    score: float | None = None
    segmentation: msgspec.Raw = msgspec.Raw()
    id: Id | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    area: float | None = None
    file_name: str | None = None
    poly: tuple[float, float, float, float, float, float, float, float] | None = None
    rbox: tuple[float, float, float, float, float] | None = None
    keypoints: Any = None
    num_keypoints: Any = None


class RecordInMemory(Record, gc=False):
    segmentation: Any = None


class _PlainResult(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """The usual result. Every field is a float, so in MessagePack all such records have the same length."""

    image_id: float
    category_id: float
    bbox: tuple[float, float, float, float]
    score: float


def _packed_result_type() -> np.dtype[np.void]:
    """Where the numbers lie in a `_PlainResult` that msgspec has written as MessagePack."""
    probe = msgspec.msgpack.encode(_PlainResult(1.0, 2.0, (3.0, 4.0, 5.0, 6.0), 7.0))
    offsets = [probe.index(struct.pack(">d", number)) for number in range(1, 8)]
    names = ["image", "label", "x", "y", "width", "height", "score"]
    return np.dtype({"names": names, "formats": [">f8"] * 7, "offsets": offsets, "itemsize": len(probe)})


_PLAIN_RESULTS = msgspec.json.Decoder(list[_PlainResult])
_PACKED_RESULT = _packed_result_type()


class RecordColumns:
    """Columns that grow in place, so that neither a whole file nor all its records are ever held."""

    def __init__(self, origin: Origin, is_truth: bool) -> None:
        self.origin, self.is_truth = origin, is_truth
        self.count = 0
        self._scored = False
        self.images = KeyColumn()
        self.labels = KeyColumn()
        self.file_names: dict[tuple[Id, str | None], None] = {}
        self.annotation_ids: list[Id] = []
        self._crowd, self._ignored, self._area = bytearray(), bytearray(), bytearray()
        self._box = bytearray()
        self._score = bytearray()
        self._corners: list[tuple[Any, Floats]] = []
        self._segments: list[tuple[int, Anything]] = []
        self._keypoints: list[tuple[int, Floats]] = []

    def add_json(self, piece: bytes) -> None:
        """From a JSON list of records."""
        if not self._add_plain_results(piece):
            self.add(decode(piece, list[Record]))

    def _add_plain_results(self, piece: bytes) -> bool:
        """The quick way for a JSON list of the usual results. False, with nothing added, for any other piece."""
        try:
            results = _PLAIN_RESULTS.decode(piece)
        except DECODING_ERRORS:
            return False
        # Writing the records out again is the quickest way to their numbers: no Python runs per record.
        packed = msgspec.msgpack.encode(results)
        table = np.frombuffer(packed, _PACKED_RESULT, offset=len(packed) - len(results) * _PACKED_RESULT.itemsize)
        ids = np.array([table["image"], table["label"]], np.float64)
        if np.abs(ids).max(initial=0) >= 2**53 or not np.array_equal(ids, np.rint(ids)):
            return False
        self.images.extend_integers(ids[0])
        self.labels.extend_integers(ids[1])
        box = np.empty((len(table), 4))
        for column, name in enumerate(("x", "y", "width", "height")):
            box[:, column] = table[name]
        self._box += box.data
        self._score += table["score"].astype(np.float64).data
        self._scored = True
        self.count += len(table)
        return True

    def add(self, records: Sequence[Record]) -> None:
        # Each column is a pass over the records, so they are taken as many at a time as stay in the cache.
        for start in range(0, len(records), _RECORDS_AT_ONCE):
            self._add_few(records[start : start + _RECORDS_AT_ONCE])

    def _add_few(self, records: Sequence[Record]) -> None:
        self.images.extend([record.image_id for record in records])
        self.labels.extend([record.category_id for record in records])
        scores = [record.score for record in records]
        self._scored = self._scored or scores.count(None) < len(scores)
        self._score += _doubles(scores)
        if any([record.file_name for record in records]):  # noqa: C419 - twice as fast as a generator
            self.file_names.update(dict.fromkeys([(record.image_id, record.file_name) for record in records]))
        segments = [record.segmentation or None for record in records]
        if any(segments) and (column := segment_column(list(map(_shape_or_none, segments)))) is not None:
            self._segments.append((self.count, column))
        if (keypoints := _keypoints_of(records)) is not None:
            self._keypoints.append((self.count, keypoints))
        self._box += self._boxes_of(records).data
        if self.is_truth:
            self.annotation_ids += [record.id for record in records if record.id is not None]
            self._crowd += bytes([1 if record.iscrowd else 0 for record in records])
            self._ignored += bytes([1 if record.ignore else 0 for record in records])
            self._area += _doubles([record.area for record in records])
        self.count += len(records)

    def _boxes_of(self, records: Sequence[Record]) -> Floats:
        boxes = [record.bbox or _NO_BOX for record in records]
        if set(map(len, boxes)) - {4}:
            row = next(row for row, box in enumerate(boxes) if len(box) != 4)
            raise InputError(
                f"{self.origin.locate(self.count + row)}: bbox has {len(boxes[row])} numbers. Write four: left, top, "
                "width and height. A rotated box goes in `poly`, as four corners."
            )
        box = _table(boxes, 4)
        if turned := [row for row, record in enumerate(records) if record.poly or record.rbox]:
            corners = _corners_of([records[row] for row in turned])
            box[turned] = envelope(corners)
            self._corners.append((np.array(turned) + self.count, corners))
        bare = [row for row in np.flatnonzero(np.isnan(box[:, 0])).tolist() if _has_no_box(records[row])]
        if posed := [row for row in bare if records[row].keypoints and not _shape_or_none(records[row].segmentation)]:
            # As in pycocotools, the box of a pose is that of all its points, whatever their flags.
            box[posed] = envelope(self._keypoints[-1][1][posed, :, :2])
        if bare := sorted({*bare} - {*posed}):
            from detect_eval.data.run_lengths import boxes_of_segmentations

            shapes = [records[row].segmentation for row in bare]
            box[bare] = boxes_of_segmentations(shapes, lambda at: self.origin.locate(self.count + bare[at]))
        return box

    def finished(self) -> dict[str, Any]:
        """The columns of `Contents`, apart from the image and the class."""
        box, score = np.frombuffer(self._box).reshape(-1, 4), np.frombuffer(self._score)
        corners = segments = keypoints = None
        if self._corners:
            with np.errstate(all="ignore"):
                corners = upright_corners(box)
            for rows, turned in self._corners:
                corners[rows] = turned
        if self._segments:
            segments = np.full(self.count, None, object)
            for start, column in self._segments:
                segments[start : start + len(column)] = column
        if self._keypoints:
            keypoints = np.zeros((self.count, max(points.shape[1] for _, points in self._keypoints), 3))
            for start, points in self._keypoints:
                keypoints[start : start + len(points), : points.shape[1]] = points
        columns: dict[str, Any] = {
            "box": box,
            "score": score if self._scored else None,
            "corners": corners,
            "segments": segments,
            "keypoints": keypoints,
        }
        if self.is_truth:
            crowd, ignored = (np.frombuffer(flags, np.bool_) for flags in (self._crowd, self._ignored))
            columns |= {"crowd": crowd, "ignored": ignored, "area": np.frombuffer(self._area)}
        return columns


def _doubles(numbers: Sequence[float | None]) -> bytes:
    """As float64, with NaN for None. Several times faster than `np.array`."""
    return struct.pack(f"{len(numbers)}d", *[nan if number is None else number for number in numbers])


def _table(rows: Sequence[Any], width: int) -> Floats:
    packed = struct.pack(f"{width * len(rows)}d", *chain.from_iterable(rows))
    return np.frombuffer(bytearray(packed)).reshape(-1, width)


def _keypoints_of(records: Sequence[Record]) -> Floats | None:
    """(records, K, 3), filled up with zeros. A faulty list is NaN, which matters only if keypoints are compared."""
    lists = [record.keypoints or () for record in records]
    if not any(lists):
        return None
    try:
        [length] = set(map(len, lists))
        points = _table(lists, length).reshape(len(lists), -1, 3)
    except (ValueError, TypeError, struct.error):
        each = list(map(_points, lists))
        points = np.zeros((len(each), max(map(len, each)), 3))
        for row, own in enumerate(each):
            points[row, : len(own)] = own
    points[[record.num_keypoints == 0 for record in records], :, 2] = 0
    return points


def _points(numbers: Any) -> Floats:
    try:
        return np.array(numbers, np.float64).reshape(-1, 3)
    except (ValueError, TypeError, OverflowError):
        return np.full((1, 3), nan)


def _has_no_box(record: Record) -> bool:
    return not (record.bbox or record.poly or record.rbox)


def _shape_or_none(segment: Any) -> Any:
    """None for the empty lists that exporters write where there is no outline."""
    if isinstance(segment, msgspec.Raw):
        return segment if len(segment) > _LONGEST_EMPTY_SHAPE or bytes(segment).strip(b'[]{}"nul \t\r\n') else None
    return None if isinstance(segment, list) and segment == [[]] else segment


def _corners_of(records: Sequence[Record]) -> Floats:
    """From Ultralytics' `poly` where there is one, since the angle of `rbox` has changed meaning between versions."""
    corners = np.empty((len(records), 4, 2))
    if rows := [row for row, record in enumerate(records) if record.poly]:
        corners[rows] = _table([records[row].poly for row in rows], 8).reshape(-1, 4, 2)
    if rows := [row for row, record in enumerate(records) if not record.poly]:
        rbox = _table([records[row].rbox for row in rows], 5)
        corners[rows] = turned_corners(to_xywh(rbox[:, :4], "cxcywh"), rbox[:, 4], rbox[:, :2])
    return corners


_WHAT = "COCO JSON"
_RESULTS = "a COCO results list"
_SHAPE_KEYS = ("bbox", "segmentation", "poly", "rbox", "keypoints")
_LISTS_OF_CLASSES = ("neg_category_ids", "not_exhaustive_category_ids")


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    width: float | None = None
    height: float | None = None
    coco_url: str | None = None


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: Id | None = None
    supercategory: Any = None
    frequency: Any = None
    skeleton: Any = None


class _Document(msgspec.Struct):
    annotations: Sequence[Record]
    images: list[dict[Any, Any]] | None = None
    categories: list[_Category] | None = None


class _DocumentInMemory(_Document):
    annotations: Sequence[RecordInMemory]


def read_coco(source: Source) -> Contents:
    path = source.only_file()
    head = read_head(path)
    if head.startswith(b"["):
        return _from_results(_read_list(path, source.is_truth))
    if _starts_json_lines(head, path):
        return _from_results(_read_lines(path, source.is_truth))
    contents = _from_document(json_files.read_json(path, _Document, _WHAT), str(path), source.is_truth)
    return replace(contents, images=replace(contents.images, folder=source.images_beside(contents.images.names)))


def coco_in_memory(data: Any, name: str, is_truth: bool) -> Contents:
    """From the dict or the list that the JSON would hold."""
    if isinstance(data, dict):
        return _from_document(json_files.converted(data, _DocumentInMemory, name, "COCO data"), name, is_truth)
    columns = RecordColumns(Origin(name), is_truth)
    columns.add(json_files.converted(data, list[RecordInMemory], name, _RESULTS))
    return _from_results(columns)


def is_coco_record(keys: Collection[str]) -> bool:
    return "image_id" in keys and "category_id" in keys and any(key in keys for key in _SHAPE_KEYS)


def _starts_json_lines(head: bytes, path: Path) -> bool:
    try:
        return bool(json_files.decode(head.partition(b"\n")[0], Record))
    except DECODING_ERRORS:
        return path.suffix.lower() in (".jsonl", ".ndjson")


def _read_list(path: Path, is_truth: bool) -> RecordColumns:
    try:
        return _gather(json_files.list_pieces(path), path, is_truth)
    except DECODING_ERRORS:
        pass
    # Either a cut fell inside a record or the file is broken; the whole file tells which, and where.
    try:
        return _gather(json_files.exact_pieces(path, _RESULTS), path, is_truth)
    except DECODING_ERRORS as error:
        raise json_files.explain(error, str(path), _RESULTS) from None


def _gather(pieces: Iterable[bytes], path: Path, is_truth: bool) -> RecordColumns:
    columns = RecordColumns(Origin(str(path)), is_truth)
    try:
        for piece in pieces:
            columns.add_json(piece)
    except msgspec.ValidationError as error:
        raise json_files.explain(error, str(path), _RESULTS, records=columns.count) from None
    return columns


def _read_lines(path: Path, is_truth: bool) -> RecordColumns:
    columns = RecordColumns(Origin(str(path)), is_truth)
    lines_before = 0
    for lines in json_files.line_pieces(path):
        piece = json_files.as_list(lines)
        try:
            columns.add_json(piece)
        except DECODING_ERRORS as error:
            raise json_files.explain(
                error, str(path), _WHAT, piece, records=columns.count, lines=lines_before
            ) from None
        lines_before += len(lines)
    return columns


def _from_results(columns: RecordColumns) -> Contents:
    image, ids = columns.images.factorised()
    label, classes = classes_from(*columns.labels.factorised())
    names = _file_names(columns, ids)
    if names and all(number_or_text(Path(name).stem) == key for name, key in zip(names, ids, strict=True)):
        classes = replace(classes, numbering="ultralytics")
    shapes = columns.finished()
    contents = Contents(
        origin=columns.origin,
        images=ImageTable(ids=ids, names=names),
        classes=classes,
        image=image,
        label=label,
        only_predictions=shapes["score"] is not None,
        **shapes,
    )
    return _with_notes(contents, columns.annotation_ids)


def _file_names(columns: RecordColumns, ids: Sequence[Key]) -> list[str] | None:
    """The `file_name` of each image, if the results give one for all."""
    names: dict[Key, str] = {}
    for image_id, name in columns.file_names:
        if name and names.setdefault(key := plain_key(image_id), name) != name:
            raise InputError(
                f"{columns.origin.name}: image_id {key!r} stands for both {names[key]!r} and {name!r}. "
                "Give the images different names, and predict again."
            )
    return [names[key] for key in ids] if names and len(names) == len(ids) else None


def _from_document(document: _Document, name: str, is_truth: bool) -> Contents:
    records = document.annotations
    columns = RecordColumns(Origin(name, "annotation"), is_truth)
    columns.add(records)
    image, image_ids = columns.images.factorised()
    label, class_ids = columns.labels.factorised()
    images = ImageTable(ids=image_ids)
    if document.images:
        images = _image_table(document.images, name)
        image = _listed(image, image_ids, images.ids, columns.origin, "image_id", "images")
    facts: dict[str, Any] = {}
    if document.categories:
        listed_ids, classes = _class_table(document.categories, class_ids, name)
        label = _listed(label, class_ids, listed_ids, columns.origin, "category_id", "categories")
        names = dict(zip(listed_ids, classes.labels, strict=True))
        images, facts = _with_class_names(images, names, name), _facts(document.categories, names)
    else:
        label, classes = classes_from(label, class_ids)
    contents = Contents(
        origin=columns.origin, images=images, classes=classes, image=image, label=label, **columns.finished()
    )
    return _with_notes(replace(contents, facts=facts), columns.annotation_ids)


def _with_class_names(images: ImageTable, names: dict[Key, str], name: str) -> ImageTable:
    """LVIS's lists of category ids as lists of names, which outlast the ids."""
    fields = dict(images.fields)
    for key in fields.keys() & _LISTS_OF_CLASSES:
        lists = json_files.converted(fields[key], list[list[Id] | None], f"{name}, {key} of the images", _WHAT)
        fields[key] = [ids and [names[id_] for id_ in map(plain_key, ids) if id_ in names] for ids in lists]
    return replace(images, fields=fields)


def _facts(categories: list[_Category], names: dict[Key, str]) -> dict[str, Any]:
    frequency = {number_or_text(plain_key(category.id)): category.frequency for category in categories}
    facts = {
        "class_frequency": {name: frequency[key] for key, name in names.items() if frequency[key]},
        "skeleton": next((category.skeleton for category in categories if category.skeleton), None),
    }
    return {key: value for key, value in facts.items() if value}


def _listed(column: Ints, keys: list[Key], listed: Sequence[Key], origin: Origin, field: str, section: str) -> Ints:
    """The column as places in the file's own list of images or categories."""
    place = find_keys(keys, listed)
    if (place < 0).any():
        loosely = find_keys(list(map(number_or_text, keys)), list(map(number_or_text, listed)))
        place = np.where(place < 0, loosely, place)
    if (place < 0).any():
        faulty = (place < 0)[column]
        problem = f'{field} {keys[column[faulty.argmax()]]!r} is not listed under "{section}"'
        origin.refuse(faulty, f"{problem}. Add it there, or remove the annotation.")
    return renumbered(column, place)


def _image_table(records: list[dict[Any, Any]], name: str) -> ImageTable:
    images = json_files.converted(records, list[_Image], f"{name}, images", _WHAT)
    place, ids = factorise([image.id for image in images])
    chosen = np.empty(len(ids), np.int64)
    chosen[place] = np.arange(len(images))
    if len(ids) < len(images):
        differs = np.array([images[last].file_name != images[row].file_name for row, last in enumerate(chosen[place])])
        Origin(name, "image").refuse(differs, "another image has the same id. Give each image an id of its own.")
    images, records = list(map(images.__getitem__, chosen.tolist())), list(map(records.__getitem__, chosen.tolist()))
    others = sorted(map(str, set().union(*records).difference(_Image.__struct_fields__)))[:MAX_IMAGE_FIELDS]
    fields = {key: [record.get(key) for record in records] for key in others}
    names = [image.file_name or (image.coco_url or "").rpartition("/")[2] for image in images]
    sizes = np.array([[image.width for image in images], [image.height for image in images]], np.float64).T.copy()
    return ImageTable(ids=ids, names=names if all(names) else None, sizes=sizes, fields=fields, complete=True)


def _class_table(categories: list[_Category], used: list[Key], name: str) -> tuple[list[Key], ClassTable]:
    """The ids that annotations may use, and their classes."""
    names: dict[Key, str] = {}
    for number, category in enumerate(categories, 1):
        key = number_or_text(plain_key(category.id))
        label = str(key if category.name in (None, "") else category.name)
        if names.setdefault(key, label) != label:
            raise InputError(f"{name}, category {number}: {names[key]!r} has the same id. Give each its own id.")
    parents = _unused_parents(categories, set(map(number_or_text, used)))
    ids = sorted(names.keys() - parents.keys(), key=lambda key: (isinstance(key, str), key))
    numbers = [key for key in ids if isinstance(key, int)]
    labels = distinct_names([names[key] for key in ids], ids)
    if len(numbers) < len(ids):
        return ids, ClassTable(names=labels, aliases=dict(zip(map(str, ids), labels, strict=True)), declared=True)
    named = any(category.name not in (None, "") for category in categories)
    return ids, ClassTable(ids=numbers, names=labels if named else None, declared=True, parents=parents)


def _unused_parents(categories: list[_Category], used: set[Key]) -> dict[int, str]:
    """Categories at the top of the tree that group others and have no boxes."""
    groups = {category.supercategory for category in categories if isinstance(category.supercategory, str)}
    return {
        key: str(category.name)
        for category in categories
        if category.name and category.name in groups and category.supercategory in ("none", "", None)
        if isinstance(key := number_or_text(plain_key(category.id)), int) and key not in used
    }


def _with_notes(contents: Contents, ids: list[Id]) -> Contents:
    """Say where ground truth is counted otherwise than by its usual tools."""
    if contents.crowd is None or contents.ignored is None:
        return contents
    distinct = set(ids)
    notes = []
    if 0 in distinct:
        notes.append(
            "An annotation has id 0. It counts like any other; pycocotools differs here, and takes a match with it "
            "for a false alarm."
        )
    if len(distinct) < len(ids):
        notes.append(
            f"Annotation ids are repeated ({len(ids) - len(distinct):,} of {len(ids):,}). Each annotation counts; "
            "pycocotools differs here, and puts the last one with an id in place of the others."
        )
    if flagged := int(np.count_nonzero(contents.ignored & ~contents.crowd)):
        notes.append(
            f"Annotations marked `ignore` ({flagged:,}) are neither found nor missed; pycocotools differs here, "
            "and disregards the flag."
        )
    if "neg_category_ids" in contents.images.fields:
        notes.append(
            "This is LVIS ground truth, and its federated rules are not applied: a prediction of a class that was "
            "not checked in its image counts as a false alarm, so AP is lower than LVIS's own."
        )
    return replace(contents, notes=tuple(notes))


def _is_coco(sample: Sample) -> bool:
    keys = sample.keys
    # LabelMe's and Label Studio's files may hold COCO's words too.
    if keys & {"shapes", "imageData", "from_name"} or (
        {"data", "annotations"} <= keys and not keys & {"images", "info"}
    ):
        return False
    is_document = not sample.head.startswith(b"[") and bool(keys & {"images", "annotations", "categories"})
    return is_document or is_coco_record(keys) or not keys


COCO = Format(recognise=_is_coco, read=read_coco, filter=json_files.filter_records)
