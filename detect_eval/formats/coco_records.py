"""COCO's annotations and results, gathered into columns a few at a time."""

import struct
from collections.abc import Sequence
from math import nan
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Anything, Floats
from detect_eval.data.boxes import envelope, to_xywh, turned_corners, upright_corners
from detect_eval.data.contents import segment_column
from detect_eval.data.inputs import KeyColumn, Origin
from detect_eval.formats.json_files import DECODING_ERRORS, decode
from detect_eval.messages import InputError

Id = int | float | str
_NO_BOX = (nan,) * 4
# Each column is a pass over the records, so they are taken as many at a time as stay in the cache.
_RECORDS_AT_ONCE = 2048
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
    category_name: Any = None
    bbox_relative: tuple[float, float, float, float] | None = None


class RecordInMemory(Record, gc=False):
    segmentation: Any = None


class _PlainResult(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """The usual result, which is read in two thirds of a `Record`'s time."""

    image_id: int
    category_id: int
    bbox: tuple[float, float, float, float]
    score: float


_PLAIN_RESULTS = msgspec.json.Decoder(list[_PlainResult])


class RecordColumns:
    """Columns that grow in place, so that neither a whole file nor all its records are ever held."""

    def __init__(self, origin: Origin, is_truth: bool) -> None:
        self.origin, self.is_truth = origin, is_truth
        self.count = 0
        self.images, self.labels = KeyColumn(), KeyColumn()
        self.file_names: dict[tuple[Id, str | None], None] = {}
        self.class_names: dict[tuple[Id, str], None] = {}
        self.annotation_ids: list[Id] = []
        self.empty_rows: list[int] = []
        """Annotations whose `bbox` is `[]`, and that have no other shape."""
        self.bare_rows: list[int] = []
        """Those with no `bbox` at all."""
        self.relative_boxes = 0
        self.largest_angle = 0.0
        self._scored = False
        self._box, self._score = bytearray(), bytearray()
        self._crowd, self._ignored, self._area = bytearray(), bytearray(), bytearray()
        self._corners: list[tuple[Any, Floats]] = []
        self._segments: list[tuple[int, Anything]] = []
        self._keypoints: list[tuple[int, Floats]] = []

    def add_json(self, piece: bytes) -> None:
        """From a JSON list of records."""
        try:
            results = _PLAIN_RESULTS.decode(piece)
        except DECODING_ERRORS:
            self.add(decode(piece, list[Record]))
            return
        self.images.extend([result.image_id for result in results])
        self.labels.extend([result.category_id for result in results])
        self._box += _packed([result.bbox for result in results])
        self._score += _packed([[result.score for result in results]])
        self._scored = True
        self.count += len(results)

    def add(self, records: Sequence[Record]) -> None:
        for start in range(0, len(records), _RECORDS_AT_ONCE):
            self._add_few(records[start : start + _RECORDS_AT_ONCE])

    def _add_few(self, records: Sequence[Record]) -> None:
        self.images.extend([record.image_id for record in records])
        self.labels.extend([record.category_id for record in records])
        scores = [record.score for record in records]
        self._scored = self._scored or scores.count(None) < len(scores)
        self._score += _doubles(scores)
        segments = [record.segmentation or None for record in records]
        if any(segments) and (column := segment_column(list(map(_shape_or_none, segments)))) is not None:
            self._segments.append((self.count, column))
        boxes = [record.bbox or _NO_BOX for record in records]
        # One pass tells that most files need none of the passes for rarer keys.
        if [1 for r in records if r.file_name or r.category_name or r.poly or r.rbox or r.keypoints or r.bbox_relative]:
            self._add_rarer_keys(records, boxes)
        self._box += self._boxes(records, boxes).data
        if self.is_truth:
            self.annotation_ids += [record.id for record in records if record.id is not None]
            self._crowd += bytes([1 if record.iscrowd else 0 for record in records])
            self._ignored += bytes([1 if record.ignore else 0 for record in records])
            self._area += _doubles([record.area for record in records])
        self.count += len(records)

    def _add_rarer_keys(self, records: Sequence[Record], boxes: list[Any]) -> None:
        """Where these give a box, it is put into `boxes`."""
        self.file_names |= {(record.image_id, record.file_name): None for record in records if record.file_name}
        self.class_names |= {(r.category_id, str(r.category_name)): None for r in records if r.category_name}
        if rows := [row for row, record in enumerate(records) if record.poly or record.rbox]:
            self._add_corners(rows, _corners_of([records[row] for row in rows]), boxes)
        for row in [row for row, record in enumerate(records) if record.bbox_relative and not record.bbox]:
            boxes[row] = records[row].bbox_relative
            self.relative_boxes += 1
        if (keypoints := _keypoints_of(records)) is not None:
            self._keypoints.append((self.count, keypoints))
            # As in pycocotools, a pose without a box or a mask has the box of all its points, whatever their flags.
            rows = [row for row, box in enumerate(boxes) if box is _NO_BOX and records[row].keypoints]
            rows = [row for row in rows if not _shape_or_none(records[row].segmentation)]
            for row, box in zip(rows, envelope(keypoints[rows, :, :2]).tolist(), strict=True):
                boxes[row] = box

    def _add_corners(self, rows: list[int], corners: Floats, boxes: list[Any]) -> None:
        self._corners.append((np.array(rows) + self.count, corners))
        for row, box in zip(rows, envelope(corners).tolist(), strict=True):
            boxes[row] = box

    def _boxes(self, records: Sequence[Record], boxes: list[Any]) -> Floats:
        if set(map(len, boxes)) != {4}:
            self._add_turned_boxes(records, boxes)
        box = _table(boxes, 4)
        lacking = [row for row in np.flatnonzero(np.isnan(box[:, 0])).tolist() if boxes[row] is _NO_BOX]
        shaped = []
        for row in lacking:
            if self.is_truth and not _shape_or_none(records[row].segmentation):
                (self.bare_rows if records[row].bbox is None else self.empty_rows).append(self.count + row)
            else:
                shaped.append(row)
        if shaped:
            from detect_eval.data.run_lengths import boxes_of_segmentations

            shapes = [records[row].segmentation for row in shaped]
            box[shaped] = boxes_of_segmentations(shapes, lambda at: self.origin.locate(self.count + shaped[at]))
        return box

    def _add_turned_boxes(self, records: Sequence[Record], boxes: list[Any]) -> None:
        """Detectron2's `bbox` of five numbers: the centre, the size, and degrees counter-clockwise."""
        rows = [row for row, box in enumerate(boxes) if len(box) != 4]
        for row in rows:
            if len(boxes[row]) != 5 or (boxes[row][4] and boxes[row][4] == records[row].score):
                raise InputError(
                    f"{self.origin.locate(self.count + row)}: bbox has {len(boxes[row])} numbers. Write four: left, "
                    "top, width and height. A rotated box has five: centre, size and degrees counter-clockwise."
                )
        turned = _table([boxes[row] for row in rows], 5)
        self.largest_angle = max(self.largest_angle, np.abs(turned[:, 4]).max())
        self._add_corners(rows, _turned_about_centres(turned, -np.radians(turned[:, 4])), boxes)

    def finished(self) -> dict[str, Any]:
        """The columns of `Contents`, apart from the image and the class."""
        box, score = np.frombuffer(self._box).reshape(-1, 4), np.frombuffer(self._score)
        corners = segments = keypoints = None
        if self._corners:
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


def _packed(rows: Sequence[Any]) -> bytes:
    """The numbers of all rows as float64. Several times faster than `np.array`."""
    numbers: list[float] = []
    for row in rows:
        numbers += row
    return struct.Struct(f"{len(numbers)}d").pack(*numbers)


def _doubles(numbers: Sequence[float | None]) -> bytes:
    return _packed([[nan if number is None else number for number in numbers]])


def _table(rows: Sequence[Any], width: int) -> Floats:
    return np.frombuffer(bytearray(_packed(rows))).reshape(-1, width)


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
        corners[rows] = _turned_about_centres(rbox, rbox[:, 4])
    return corners


def _turned_about_centres(box: Floats, radians: Floats) -> Floats:
    return turned_corners(to_xywh(box[:, :4], "cxcywh"), radians, box[:, :2])
