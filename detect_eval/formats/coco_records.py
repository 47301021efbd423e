"""COCO's annotations and results, gathered into columns a few at a time."""

import re
import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import compress
from math import nan
from operator import attrgetter
from typing import Any, Self

import msgspec
import numpy as np

from detect_eval.arrays import Anything, Floats
from detect_eval.data.boxes import envelope, to_xywh, turned_corners, upright_corners
from detect_eval.data.contents import segment_column
from detect_eval.data.inputs import KeyColumn, Origin
from detect_eval.formats.json_files import DECODING_ERRORS, converted, decode
from detect_eval.messages import InputError

Id = int | float | str
# Unlike `Any`, this has an array or a tensor converted to a list.
NotAnArray = list[Any] | dict[Any, Any] | str | float | None
_NO_BOX = (nan,) * 4
# Each column is a pass over the records, so they are taken as many at a time as stay in the cache.
_RECORDS_AT_ONCE = 2048
# No `null`, `[]` or `[[]]` is longer than this, however it is indented.
_LONGEST_EMPTY_SHAPE = 100
_FILLED = re.compile(rb'[^][{}"nul\s]').search


class CocoRecord(msgspec.Struct, gc=False):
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
    category_name: Any = None
    bbox_relative: tuple[float, float, float, float] | None = None


class RecordInMemory(CocoRecord, gc=False):
    segmentation: Any = None
    keypoints: NotAnArray = None


def _narrow_list(records: Any, base: type[CocoRecord]) -> Any:
    """The type of a list of records with just the keys of the first. Most have few, and so take half the time."""
    first = records[0] if isinstance(records, list) and records and isinstance(records[0], dict) else {}
    box = first.get("bbox")
    return _list_of(base, frozenset(map(str, first)), isinstance(box, list | tuple) and len(box) == 4)


@lru_cache(maxsize=16)
def _list_of(base: type[CocoRecord], keys: frozenset[str], has_four_numbers: bool) -> Any:
    types = {field.name: field.type for field in msgspec.structs.fields(base)}
    known = keys & types.keys() | {"image_id", "category_id"}
    others = {f"other_{number}": key for number, key in enumerate(keys - known) if key.isidentifier()}
    absent: dict[str, Any] = dict.fromkeys(types.keys() - known)
    if has_four_numbers:
        types["bbox"], absent["has_four_numbers"] = tuple[float, float, float, float], True
    # Other keys are passed over as cheaply as a segmentation is.
    fields = [(name, types[name]) for name in types if name in known] + [(key, types["segmentation"]) for key in others]
    narrow: Any = msgspec.defstruct(
        "Narrow", fields, namespace=absent, rename=others, forbid_unknown_fields=True, gc=False
    )
    return list[narrow]


class RecordColumns:
    """Columns that grow in place, so that neither a whole file nor all its records are ever held."""

    def __init__(self, origin: Origin, is_truth: bool, *, reads_segments: bool = True) -> None:
        self.origin, self.is_truth, self._reads_segments = origin, is_truth, reads_segments
        self.count = 0
        self.images, self.labels = KeyColumn(), KeyColumn()
        self.file_names: dict[tuple[Id, str | None], None] = {}
        self.class_names: dict[tuple[Id, str], None] = {}
        self.annotation_ids: list[Id] = []
        self.empty_lists: list[int] = []
        """Rows whose `bbox` is `[]`."""
        self.shapeless_rows: list[int] = []
        """Annotations with no box and nothing to take one from; known once the columns are finished."""
        self.relative_boxes = 0
        self.largest_angle = 0.0
        self._scored = False
        self._boxless: list[int] = []
        self._box, self._score = bytearray(), bytearray()
        self._crowd, self._ignored, self._area = bytearray(), bytearray(), bytearray()
        self._corners: list[tuple[Any, Floats]] = []
        self._segments: list[tuple[int, Anything]] = []
        self._keypoints: list[tuple[int, Floats]] = []

    def add_json(self, pieces: Iterable[bytes]) -> Self:
        """From JSON lists of records."""
        narrow = None
        for piece in pieces:
            try:
                narrow = narrow or _narrow_list(decode(piece, object), CocoRecord)
                records = msgspec.json.decode(piece, type=narrow)
            except DECODING_ERRORS:
                records = decode(piece, list[CocoRecord])
            self.add(records)
        return self

    def add_values(self, values: Sequence[Any], what: str) -> Self:
        """From Python dicts. `what` is their place in messages."""
        narrow = _narrow_list(values, RecordInMemory)
        for start in range(0, len(values), _RECORDS_AT_ONCE):
            few = values[start : start + _RECORDS_AT_ONCE]
            try:
                records = msgspec.convert(few, narrow)
            except (*DECODING_ERRORS, TypeError):
                records = converted(few, list[RecordInMemory], what, "COCO data", records=start)
            self.add(records)
        return self

    def add(self, records: Sequence[CocoRecord]) -> Self:
        for start in range(0, len(records), _RECORDS_AT_ONCE):
            self._add_few(records[start : start + _RECORDS_AT_ONCE])
        return self

    def _add_few(self, records: Sequence[CocoRecord]) -> None:
        keys = records[0].__struct_fields__
        self.images.extend([record.image_id for record in records])
        self.labels.extend([record.category_id for record in records])
        scores: list[Any] = [record.score for record in records] if "score" in keys else [nan] * len(records)
        self._scored = self._scored or ("score" in keys and scores.count(None) < len(scores))
        self._score += _doubles(scores)
        segments = _segments_of(records) if self._reads_segments and "segmentation" in keys else None
        if segments is not None:
            self._segments.append((self.count, segments))
        box = self._boxes_of(records)
        self._add_rarer_keys(records, box, segments)
        lacking = np.flatnonzero(np.isnan(box[:, 0])).tolist()
        self._boxless += [self.count + row for row in lacking if not records[row].bbox]
        self.empty_lists += [self.count + row for row in lacking if records[row].bbox == ()]
        self._box += box.data
        if self.is_truth:
            self.annotation_ids += [record.id for record in records if record.id is not None]
            self._crowd += bytes([1 if record.iscrowd else 0 for record in records])
            self._ignored += bytes([1 if r.ignore else 0 for r in records] if "ignore" in keys else len(records))
            self._area += _doubles([record.area for record in records])
        self.count += len(records)

    def _boxes_of(self, records: Sequence[CocoRecord]) -> Floats:
        """NaN where there is none. Detectron2's five numbers are the centre, the size and degrees counter-clockwise."""
        if hasattr(records[0], "has_four_numbers"):
            return _table([record.bbox for record in records], 4)
        boxes = [record.bbox or _NO_BOX for record in records]
        if set(map(len, boxes)) == {4}:
            return _table(boxes, 4)
        rows = [row for row, box in enumerate(boxes) if len(box) != 4]
        for row in rows:
            if len(boxes[row]) != 5 or (boxes[row][4] and boxes[row][4] == records[row].score):
                raise InputError(
                    f"{self.origin.locate(self.count + row)}: bbox has {len(boxes[row])} numbers. Write four: left, "
                    "top, width and height. A rotated box has five: centre, size and degrees counter-clockwise."
                )
        box, turned = _table([box[:4] for box in boxes], 4), _table([boxes[row] for row in rows], 5)
        self.largest_angle = max(self.largest_angle, np.abs(turned[:, 4]).max())
        box[rows] = self._add_corners(rows, _turned_about_centres(turned, -np.radians(turned[:, 4])))
        return box

    def _add_rarer_keys(self, records: Sequence[CocoRecord], box: Floats, segments: Anything | None) -> None:
        """Where these give a box, it is put into `box`."""
        keys = records[0].__struct_fields__

        def having(key: str) -> list[int]:
            return list(compress(range(len(records)), map(attrgetter(key), records))) if key in keys else []

        if having("file_name"):
            self.file_names |= {(record.image_id, record.file_name): None for record in records if record.file_name}
        if having("category_name"):
            self.class_names |= {(r.category_id, str(r.category_name)): None for r in records if r.category_name}
        # Ultralytics writes both, and the angle of `rbox` has changed its meaning between versions.
        if rows := having("poly"):
            box[rows] = self._add_corners(rows, _table([records[row].poly for row in rows], 8).reshape(-1, 4, 2))
        if rows := [row for row in having("rbox") if not records[row].poly]:
            turned = _table([records[row].rbox for row in rows], 5)
            box[rows] = self._add_corners(rows, _turned_about_centres(turned, turned[:, 4]))
        if rows := [row for row in having("bbox_relative") if not records[row].bbox]:
            box[rows] = _table([records[row].bbox_relative for row in rows], 4)
            self.relative_boxes += len(rows)
        if rows := having("keypoints"):
            keypoints = _keypoints_of(records)
            self._keypoints.append((self.count, keypoints))
            # As in pycocotools, a pose without a box or a mask has the box of all its points, whatever their flags.
            rows = [row for row in rows if not records[row].bbox and (segments is None or segments[row] is None)]
            box[rows] = envelope(keypoints[rows, :, :2])

    def _add_corners(self, rows: list[int], corners: Floats) -> Floats:
        self._corners.append((np.array(rows) + self.count, corners))
        return envelope(corners)

    def finished(self) -> dict[str, Any]:
        """The columns of `Contents`, apart from the image and the class."""
        box, score = np.frombuffer(self._box).reshape(-1, 4), np.frombuffer(self._score)
        corners = segments = keypoints = None
        if self._segments:
            segments = np.full(self.count, None, object)
            for start, column in self._segments:
                segments[start : start + len(column)] = column
        if self._boxless:
            self._fill_from_segments(box, np.full(self.count, None, object) if segments is None else segments)
        if self._corners:
            corners = upright_corners(box)
            for rows, turned in self._corners:
                corners[rows] = turned
        if self._keypoints:
            keypoints = np.zeros((self.count, max(points.shape[1] for _, points in self._keypoints), 3))
            for start, points in self._keypoints:
                keypoints[start : start + len(points), : points.shape[1]] = points
        columns: dict[str, Any] = {"box": box, "corners": corners, "segments": segments, "keypoints": keypoints}
        if self.is_truth:
            crowd, ignored = (np.frombuffer(flags, np.bool_) for flags in (self._crowd, self._ignored))
            columns |= {"crowd": crowd, "ignored": ignored, "area": np.frombuffer(self._area)}
        return columns | {"score": score if self._scored else None}

    def _fill_from_segments(self, box: Floats, segments: Anything) -> None:
        """All at once, and the masks stay as they were measured. A prediction with no shape at all is refused."""
        from detect_eval.data.run_lengths import boxes_of_segmentations

        rows = np.array(self._boxless)
        if self.is_truth:
            self.shapeless_rows = [row for row in self._boxless if segments[row] is None]
            rows = np.setdiff1d(rows, np.array(self.shapeless_rows, np.int64))
        shapes = segments[rows]
        box[rows] = boxes_of_segmentations(shapes, lambda at: self.origin.locate(rows[at]))
        segments[rows] = shapes


def _doubles(numbers: Sequence[float | None]) -> bytes:
    """As float64, with NaN for None. Several times faster than `np.array`."""
    pack = struct.Struct(f"{len(numbers)}d").pack
    try:
        return pack(*numbers)
    except struct.error:
        return pack(*[nan if number is None else number for number in numbers])


def _table(rows: Sequence[Any], width: int) -> Floats:
    numbers: list[float] = []
    for row in rows:
        numbers += row
    return np.frombuffer(bytearray(_doubles(numbers))).reshape(-1, width)


def _keypoints_of(records: Sequence[CocoRecord]) -> Floats:
    """(records, K, 3), filled up with zeros. A faulty list is NaN, which matters only if keypoints are compared."""
    lists = [record.keypoints or () for record in records]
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


def _segments_of(records: Sequence[CocoRecord]) -> Anything | None:
    """None for the empty lists that exporters write where there is no outline."""
    segments: list[Any] = [record.segmentation or None for record in records]
    if not any(segments):
        return None
    if type(next(filter(None, segments))) is not msgspec.Raw:
        return segment_column([None if isinstance(shape, list) and shape == [[]] else shape for shape in segments])
    return segment_column([s if s and (len(s) > _LONGEST_EMPTY_SHAPE or _FILLED(s)) else None for s in segments])


def _turned_about_centres(box: Floats, radians: Floats) -> Floats:
    return turned_corners(to_xywh(box[:, :4], "cxcywh"), radians, box[:, :2])
