"""COCO's annotation records, gathered into columns piece by piece."""

import struct
from collections.abc import Sequence
from itertools import chain
from math import nan
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Anything, Floats
from detect_eval.data.boxes import envelope, to_xywh, turned_corners, upright_corners
from detect_eval.data.contents import segment_column
from detect_eval.data.inputs import Origin
from detect_eval.data.keys import KeyColumn
from detect_eval.errors import InputError
from detect_eval.formats.json_files import DECODING_ERRORS, decode

Id = int | float | str
_NO_BOX = (nan,) * 4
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
        if bare := [row for row in np.flatnonzero(np.isnan(box[:, 0])).tolist() if _has_no_box(records[row])]:
            from detect_eval.formats.masks import boxes_of_segmentations

            shapes = [records[row].segmentation for row in bare]
            box[bare] = boxes_of_segmentations(shapes, lambda at: self.origin.locate(self.count + bare[at]))
        return box

    def finished(self) -> dict[str, Any]:
        """The columns of `Contents`, apart from the image and the class."""
        box, score = np.frombuffer(self._box).reshape(-1, 4), np.frombuffer(self._score)
        corners = segments = None
        if self._corners:
            with np.errstate(all="ignore"):
                corners = upright_corners(box)
            for rows, turned in self._corners:
                corners[rows] = turned
        if self._segments:
            segments = np.full(self.count, None, object)
            for start, column in self._segments:
                segments[start : start + len(column)] = column
        columns: dict[str, Any] = {
            "box": box,
            "score": score if self._scored else None,
            "corners": corners,
            "segments": segments,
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
