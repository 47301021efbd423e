"""COCO's annotations and results, gathered into columns a few at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress, repeat
from math import nan
from operator import attrgetter
from typing import Any, Self, cast

import msgspec
import numpy as np

from detect_eval.arrays import Floats, Ints, packed, packed_rows
from detect_eval.data.boxes import envelope, rotated_corners, to_xywh, upright_corners
from detect_eval.data.inputs import KeyColumn, Origin
from detect_eval.formats.json_files import BETWEEN_RECORDS, DECODING_ERRORS, converted, decode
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


def _narrow_list(first: Any, base: type[CocoRecord], *, measures_masks: bool = False) -> Any:
    """The type of a list of records with just the keys of the first. Most have few, and so take half the time."""
    first = first if isinstance(first, dict) else {}
    box, is_mask = first.get("bbox"), isinstance(first.get("segmentation"), dict)
    has_four_numbers = isinstance(box, list | tuple) and len(box) == 4
    return _list_of(base, frozenset(map(str, first)), has_four_numbers, is_mask and measures_masks)


@lru_cache(maxsize=16)
def _list_of(base: type[CocoRecord], keys: frozenset[str], has_four_numbers: bool, measures_masks: bool) -> Any:
    types = {field.name: field.type for field in msgspec.structs.fields(base)}
    known = keys & types.keys() | {"image_id", "category_id"}
    others = {f"other_{number}": key for number, key in enumerate(keys - known) if key.isidentifier()}
    # Other keys are passed over as cheaply as a segmentation is.
    unread = [(key, types["segmentation"]) for key in others]
    absent: dict[str, Any] = dict.fromkeys(types.keys() - known)
    if has_four_numbers:
        types["bbox"], absent["has_four_numbers"] = tuple[float, float, float, float], True
    if measures_masks:
        from detect_eval.data.run_lengths import RunLengths

        types["segmentation"] = RunLengths
    fields = [(name, types[name]) for name in types if name in known] + unread
    narrow: Any = msgspec.defstruct(
        "Narrow", fields, namespace=absent, rename=others, forbid_unknown_fields=True, gc=False
    )
    return list[narrow]


class RecordColumns:
    """Columns in parts, so that neither a whole file nor all its records are ever held."""

    def __init__(
        self, origin: Origin, is_truth: bool, needs_segments: bool | None = None, *, reads_segments: bool = True
    ) -> None:
        """Segments that are needed are checked now, those that are not are let go, and the others stay as written."""
        self.origin, self._is_truth = origin, is_truth
        self._needs_segments, self._reads_segments = needs_segments, reads_segments
        self.count = 0
        self.images, self.labels = KeyColumn(), KeyColumn()
        self.file_names: dict[tuple[Id, str | None], None] = {}
        self.class_names: dict[tuple[Id, str], None] = {}
        self.annotation_ids: list[Id] = []
        self.empty_lists: list[int] = []
        """Rows whose `bbox` is `[]`."""
        self.shapeless_rows: list[int] = []
        """Annotations with no box and nothing to take one from."""
        self.relative_boxes = 0
        self.largest_angle = 0.0
        self.has_segments = self._scored = False
        self._parts: dict[str, list[Any]] = {"box": [np.zeros((0, 4))], "score": [np.zeros(0)]}
        if is_truth:
            self._parts |= {"area": [np.zeros(0)], "crowd": [np.zeros(0, np.bool_)], "ignored": [np.zeros(0, np.bool_)]}
        # Few files have these. Each entry is some rows and their values.
        self._shapes: dict[str, list[tuple[Ints, Any]]] = {"corners": [], "segments": [], "keypoints": []}

    def add_json(self, piece: bytes) -> Self | None:
        """From a JSON list. None if it is faulty: only the whole file can tell in which record."""
        with suppress(InputError, *DECODING_ERRORS):
            return self.add(self._decoded(piece))
        return None

    def _decoded(self, piece: bytes) -> Sequence[CocoRecord]:
        with suppress(*DECODING_ERRORS):
            if cut := BETWEEN_RECORDS.search(piece):
                first = decode(piece[: cut.start(1)] + b"]", list[dict[str, Any]])[0]
                measures_masks = not self._is_truth and (self._needs_segments or not first.get("bbox"))
                narrow = _narrow_list(first, CocoRecord, measures_masks=measures_masks)
                return cast(list[CocoRecord], msgspec.json.decode(piece, type=narrow))
        return decode(piece, list[CocoRecord])

    def add_values(self, values: Sequence[Any], what: str) -> Self:
        """From Python dicts. `what` is their place in messages."""
        narrow = _narrow_list(next(iter(values), None), RecordInMemory)
        for start in range(0, len(values), _RECORDS_AT_ONCE):
            few = values[start : start + _RECORDS_AT_ONCE]
            try:
                records = msgspec.convert(few, narrow)
            except (*DECODING_ERRORS, TypeError):
                records = converted(few, list[RecordInMemory], what, "COCO data", records=start)
            self.add(records)
        return self

    def extend(self, pieces: Iterable[Self | None]) -> int:
        """With the pieces before the first None. Gives their number."""
        count = 0
        for later in pieces:
            if later is None:
                break
            self.images.join(later.images)
            self.labels.join(later.labels)
            self.file_names |= later.file_names
            self.class_names |= later.class_names
            self.annotation_ids += later.annotation_ids
            self.empty_lists += [self.count + row for row in later.empty_lists]
            self.shapeless_rows += [self.count + row for row in later.shapeless_rows]
            self.relative_boxes += later.relative_boxes
            self.largest_angle = max(self.largest_angle, later.largest_angle)
            self.has_segments |= later.has_segments
            self._scored |= later._scored
            for name, parts in later._parts.items():
                self._parts[name] += parts
            for name, entries in later._shapes.items():
                self._shapes[name] += [(self.count + rows, values) for rows, values in entries]
            self.count += later.count
            count += 1
        return count

    def add(self, records: Sequence[CocoRecord]) -> Self:
        for start in range(0, len(records), _RECORDS_AT_ONCE):
            self._add_few(records[start : start + _RECORDS_AT_ONCE])
        return self

    def _add_few(self, records: Sequence[CocoRecord]) -> None:
        keys, columns = records[0].__struct_fields__, self._parts
        self.images.extend([record.image_id for record in records])
        self.labels.extend([record.category_id for record in records])
        scores: list[Any] = [record.score for record in records] if "score" in keys else [nan] * len(records)
        self._scored = self._scored or ("score" in keys and any(score is not None for score in scores))
        columns["score"].append(packed(scores))
        box = self._boxes_of(records)
        self._add_rarer_keys(records, box)
        lacking = np.flatnonzero(np.isnan(box[:, 0])).tolist()
        if "bbox" in keys:
            self.empty_lists += [self.count + row for row in lacking if records[row].bbox == ()]
            lacking = [row for row in lacking if not records[row].bbox]
        self._add_segments(records, box, lacking)
        columns["box"].append(box)
        if self._is_truth:
            self.annotation_ids += [record.id for record in records if record.id is not None]
            columns["crowd"].append(np.array([record.iscrowd for record in records], np.bool_))
            columns["ignored"].append(np.array([record.ignore for record in records], np.bool_))
            columns["area"].append(packed([record.area for record in records]))
        self.count += len(records)

    def _segments_of(self, records: Sequence[CocoRecord]) -> Iterator[Any]:
        """None where there is none, as for the empty lists that exporters write."""
        if not (self._reads_segments and "segmentation" in records[0].__struct_fields__):
            return repeat(None, len(records))
        segments, kind = map(attrgetter("segmentation"), records), type(records[0].segmentation)
        if kind is msgspec.Raw:
            return (s if s and (len(s) > _LONGEST_EMPTY_SHAPE or _FILLED(s)) else None for s in segments)
        return segments if issubclass(kind, msgspec.Struct) else map(_unless_empty, segments)

    def _add_segments(self, records: Sequence[CocoRecord], box: Floats, boxless: list[int]) -> None:
        """Rows without a box get that of their segment. A prediction with no shape at all is refused."""
        has_segments = any(self._segments_of(records))
        self.has_segments |= has_segments
        keeps_segments = has_segments and self._needs_segments is not False
        if not (keeps_segments or boxless):
            return
        from detect_eval.data.run_lengths import Segments, boxes_of_segmentations

        segments = np.fromiter(self._segments_of(records), object, len(records))
        if self._is_truth:
            self.shapeless_rows += [self.count + row for row in boxless if segments[row] is None]
            boxless = [row for row in boxless if segments[row] is not None]
        if boxless:
            shapes = segments[boxless]
            box[boxless] = boxes_of_segmentations(shapes, lambda at: self.origin.locate(self.count + boxless[at]))
            segments[boxless] = shapes
        elif isinstance(segments[0], msgspec.Struct):
            # Decoded masks are measured on the core that read them. Only a piece has any, so no message is shown.
            segments = Segments.of(
                segments, lambda row: InputError(f"Mask {row} is damaged.", code="bad-segmentation")
            ).masks
        if keeps_segments:
            self._shapes["segments"].append((self.count + np.arange(len(records)), segments))

    def _boxes_of(self, records: Sequence[CocoRecord]) -> Floats:
        """NaN where there is none. Detectron2's five numbers are the centre, the size and degrees counter-clockwise."""
        if hasattr(records[0], "has_four_numbers"):
            return _table([record.bbox for record in records], 4)
        if "bbox" not in records[0].__struct_fields__:
            return np.full((len(records), 4), nan)
        boxes = [record.bbox or _NO_BOX for record in records]
        if set(map(len, boxes)) == {4}:
            return _table(boxes, 4)
        rows = [row for row, box in enumerate(boxes) if len(box) != 4]
        for row in rows:
            if len(boxes[row]) != 5 or (boxes[row][4] and boxes[row][4] == records[row].score):
                raise InputError(
                    f"{self.origin.locate(self.count + row)}: bbox has {len(boxes[row])} numbers. Write four: "
                    "left, top, width and height. A rotated box has five: centre, size and degrees counter-clockwise."
                )
        box, turned = _table([box[:4] for box in boxes], 4), _table([boxes[row] for row in rows], 5)
        self.largest_angle = max(self.largest_angle, np.abs(turned[:, 4]).max())
        box[rows] = self._add_corners(rows, _turned_about_centres(turned, -np.radians(turned[:, 4])))
        return box

    def _add_rarer_keys(self, records: Sequence[CocoRecord], box: Floats) -> None:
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
            self._add_keypoints(records, box, rows)

    def _add_keypoints(self, records: Sequence[CocoRecord], box: Floats, posed: list[int]) -> None:
        """As in pycocotools, a pose without a box or a mask has the box of all its points, whatever their flags."""
        points, counts = _keypoints_of(records)
        self._shapes["keypoints"].append((self.count + np.arange(len(records)), points))
        if boxless := [row for row in posed if not records[row].bbox]:
            segments = list(self._segments_of(records))
            bare = np.array([row for row in boxless if segments[row] is None], np.int64)
            for count in set(counts[bare].tolist()) - {0}:
                rows = bare[counts[bare] == count]
                box[rows] = envelope(points[rows, :count, :2])

    def _add_corners(self, rows: list[int], corners: Floats) -> Floats:
        self._shapes["corners"].append((np.array(rows) + self.count, corners))
        return envelope(corners)

    def finished(self) -> dict[str, Any]:
        """The columns of `Contents`, apart from the image and the class."""
        columns: dict[str, Any] = {name: np.concatenate(self._parts.pop(name)) for name in list(self._parts)}
        if not self._scored:
            columns["score"] = None
        if self._shapes["corners"]:
            columns["corners"] = upright_corners(columns["box"])
        if self._shapes["segments"]:
            columns["segments"] = np.full(self.count, None, object)
        if lengths := [points.shape[1] for _, points in self._shapes["keypoints"]]:
            columns["keypoints"] = np.zeros((self.count, max(lengths), 3))
        for name, entries in self._shapes.items():
            for rows, values in entries:
                columns[name][rows, *map(slice, values.shape[1:])] = values
        return columns


def _table(rows: Sequence[Any], width: int) -> Floats:
    return packed_rows(rows).reshape(-1, width)


def _keypoints_of(records: Sequence[CocoRecord]) -> tuple[Floats, Ints]:
    """(records, K, 3), filled up with zeros, and how many points each has.

    A faulty list is NaN, which matters only if keypoints are compared.
    """
    lists = [record.keypoints or [] for record in records]
    try:
        [length] = set(map(list.__len__, lists))  # Unlike `len`, this refuses text.
        points = _table(lists, length).reshape(len(lists), -1, 3)
        counts = np.full(len(lists), points.shape[1])
    except (ValueError, TypeError, OverflowError):
        each = list(map(_points, lists))
        counts = np.array(list(map(len, each)))
        points = np.zeros((len(each), counts.max(), 3))
        for row, own in enumerate(each):
            points[row, : len(own)] = own
    points[[record.num_keypoints == 0 for record in records], :, 2] = 0
    return points, counts


def _points(numbers: Any) -> Floats:
    try:
        return np.array(numbers, np.float64).reshape(-1, 3)
    except (ValueError, TypeError, OverflowError):
        return np.full((1, 3), nan)


def _unless_empty(segment: Any) -> Any:
    """For a Python value, which may be an array or hold some."""
    if hasattr(segment, "tolist"):
        segment = segment.tolist()
    is_empty_ring = isinstance(segment, list) and len(segment) == 1 and isinstance(segment[0], list) and not segment[0]
    return None if is_empty_ring else segment or None


def _turned_about_centres(box: Floats, radians: Floats) -> Floats:
    return rotated_corners(to_xywh(box[:, :4], "cxcywh"), radians, box[:, :2])
