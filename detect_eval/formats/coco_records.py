"""Convert COCO's annotations and results to columns, a batch of records at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, groupby, repeat
from math import nan
from operator import attrgetter
from typing import Any, Self

import msgspec
import numpy as np

from detect_eval.arrays import Floats, Ints, packed, packed_rows
from detect_eval.data.boxes import envelope, rotated_corners, to_xywh, upright_corners
from detect_eval.data.dataset import IGNORED_POINT
from detect_eval.data.inputs import KeyColumn, Origin
from detect_eval.data.masks import Masks
from detect_eval.data.run_lengths import RunLengths, boxes_of_segmentations, masks_of
from detect_eval.formats.json_files import DECODING_ERRORS, converted, decode
from detect_eval.messages import InputError

Id = int | float | str
Box = tuple[float, float, float, float]
# Unlike `Any`, this makes msgspec reject an array or a tensor, which is then converted to a list.
NotAnArray = list[Any] | dict[Any, Any] | str | float | None
_NO_BOX = (nan,) * 4
# Each column takes a pass over the records, so a batch should stay in the processor's cache.
_RECORDS_AT_ONCE = 2048
# No `null`, `[]` or `[[]]` is longer than this, however it is indented.
_LONGEST_EMPTY_SHAPE = 100
_has_content = re.compile(rb'[^][{}"nul\s]').search


class CocoRecord(msgspec.Struct, gc=False):
    """An annotation or a result, with every key that is read."""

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
    foot_kpts: Any = None
    category_name: Any = None
    bbox_relative: Box | None = None
    attributes: Any = None


class RecordInMemory(CocoRecord, gc=False):
    segmentation: Any = None
    keypoints: NotAnArray = None


class _UsualRecord(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """Most files have only a few of `CocoRecord`'s keys. Read as these subclasses, they take half the time."""

    image_id: Id
    category_id: Id


class _Annotation(_UsualRecord):
    bbox: Box
    segmentation: msgspec.Raw = msgspec.Raw()
    id: Id | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    area: float | None = None


class _BoxResult(_UsualRecord):
    bbox: Box
    score: float


class _Result(_BoxResult):
    segmentation: msgspec.Raw = msgspec.Raw()
    file_name: str | None = None


class _MaskResult(_UsualRecord):
    score: float
    segmentation: RunLengths
    bbox: Box | None = None
    file_name: str | None = None


class RecordColumns:
    """The columns of COCO records, built in parts so that all the records are never in memory at once.

    If `needs_segments` is False, segmentations are dropped. If `reads_segments` is False, they are not even looked at.
    """

    def __init__(
        self, origin: Origin, is_truth: bool, needs_segments: bool | None = None, *, reads_segments: bool = True
    ) -> None:
        self.origin, self._is_truth = origin, is_truth
        self._keeps_segments, self._reads_segments = needs_segments is not False, reads_segments
        self.count = 0
        self.images, self.labels = KeyColumn(), KeyColumn()
        self.file_names: dict[tuple[Id, str | None], None] = {}
        self.class_names: dict[tuple[Id, str], None] = {}
        self.annotation_ids: list[Id] = []
        self.empty_lists: list[int] = []
        """Rows whose `bbox` is `[]`."""
        self.shapeless_rows: list[int] = []
        """Annotations with no box and no shape to take one from."""
        self.relative_boxes = self.cvat_rotations = 0
        self.largest_angle = 0.0
        """Among the boxes that are written as five numbers."""
        self.has_segments = self.is_whole_body = self.has_scores = False
        self.parts: dict[str, list[Any]] = {"box": [np.zeros((0, 4))], "score": [np.zeros(0)]}
        if is_truth:
            self.parts |= {"area": [np.zeros(0)], "crowd": [np.zeros(0, np.bool_)], "ignored": [np.zeros(0, np.bool_)]}
        self.shapes: dict[str, list[tuple[Ints, Any]]] = {"corners": [], "segments": [], "keypoints": []}
        """The columns that only some rows have, as pairs of rows and their values."""

    def add_json(self, piece: bytes) -> Self | None:
        """Add a JSON list of records. Return None if it is faulty: only the whole file can tell in which record."""
        with suppress(InputError, *DECODING_ERRORS):
            for kind in self._usual_kinds():
                with suppress(*DECODING_ERRORS):
                    records = msgspec.json.decode(piece, type=kind)
                    break
            else:
                records = decode(piece, list[CocoRecord])
            return self.add(records)
        return None

    def _usual_kinds(self) -> list[Any]:
        """Return the types to try before `CocoRecord`. Masks are decoded only if they are kept, or give the boxes."""
        if self._is_truth:
            return [list[_Annotation]]
        if self._keeps_segments:
            return [list[_BoxResult], list[_MaskResult], list[_Result]]
        return [list[_BoxResult], list[_Result], list[_MaskResult]]

    def add_values(self, values: Sequence[Any], what: str) -> Self:
        """Add Python dicts. `what` names them in messages."""
        usual: Any = list[_Annotation] if self._is_truth else list[_BoxResult]
        for start in range(0, len(values), _RECORDS_AT_ONCE):
            batch = values[start : start + _RECORDS_AT_ONCE]
            try:
                records = msgspec.convert(batch, usual)
            except (*DECODING_ERRORS, TypeError):
                records = converted(batch, list[RecordInMemory], what, "COCO data", records=start)
            self.add(records)
        return self

    def extend(self, pieces: Iterable[Self | None]) -> int:
        """Append the pieces that come before the first None, and return how many those are."""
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
            self.cvat_rotations += later.cvat_rotations
            self.largest_angle = max(self.largest_angle, later.largest_angle)
            self.has_segments |= later.has_segments
            self.is_whole_body |= later.is_whole_body
            self.has_scores |= later.has_scores
            for name, parts in later.parts.items():
                self.parts[name] += parts
            for name, entries in later.shapes.items():
                self.shapes[name] += [(self.count + rows, values) for rows, values in entries]
            self.count += later.count
            count += 1
        return count

    def add(self, records: Sequence[Any]) -> Self:
        """Add decoded records, which are all of one of this module's types."""
        for start in range(0, len(records), _RECORDS_AT_ONCE):
            self._add_batch(records[start : start + _RECORDS_AT_ONCE])
        return self

    def _add_batch(self, records: Sequence[Any]) -> None:
        image_ids = [record.image_id for record in records]
        self.images.extend(image_ids)
        self.labels.extend([record.category_id for record in records])
        scores: list[Any] = [None] * len(records) if type(records[0]) is _Annotation else [r.score for r in records]
        self.has_scores = self.has_scores or any(score is not None for score in scores)
        self.parts["score"].append(packed(scores))
        if hasattr(records[0], "file_name"):
            self._add_file_names(image_ids, [record.file_name for record in records])
        if isinstance(records[0], CocoRecord):
            box = self._add_shapes(records)
        elif isinstance(records[0], _MaskResult):
            box = self._add_masks(records)
        else:
            box = _table([record.bbox for record in records], 4)
            self._add_segments(records, box, [])
        self.parts["box"].append(box)
        if self._is_truth:
            self.annotation_ids += [record.id for record in records if record.id is not None]
            self.parts["crowd"].append(np.array([record.iscrowd for record in records], np.bool_))
            self.parts["ignored"].append(np.array([record.ignore for record in records], np.bool_))
            self.parts["area"].append(packed([record.area for record in records]))
        self.count += len(records)

    def _add_file_names(self, image_ids: list[Id], names: list[str | None]) -> None:
        start = 0
        for name, run in groupby(names):  # The records of an image are mostly adjacent.
            stop = start + len(list(run))
            if name:
                self.file_names |= dict.fromkeys(zip(dict.fromkeys(image_ids[start:stop]), repeat(name)))
            start = stop

    def _add_masks(self, records: Sequence[_MaskResult]) -> Floats:
        """Check and measure the masks in the process that read them. Return the boxes."""
        try:
            masks = masks_of([record.segmentation for record in records])
        except (TypeError, ValueError, OverflowError):
            # This is never shown: the file is read again as a whole, which names the record.
            raise InputError("A mask is damaged.", code="bad-segmentation") from None
        self.has_segments = True
        if self._keeps_segments:
            self.shapes["segments"].append((self.count + np.arange(len(records)), masks))
        box, rows = masks.box.astype(np.float64), _rows_with(records, "bbox")
        box[rows] = _table([records[row].bbox for row in rows], 4)
        return box

    def _add_shapes(self, records: Sequence[CocoRecord]) -> Floats:
        """Add the shapes of records that may have any key. Return the boxes, with NaN where there is none."""
        box = self._boxes_of(records)
        self._add_rarer_keys(records, box)
        lacking = np.flatnonzero(np.isnan(box[:, 0])).tolist()
        self.empty_lists += [self.count + row for row in lacking if records[row].bbox == ()]
        self._add_segments(records, box, [row for row in lacking if not records[row].bbox])
        return box

    def _segments_of(self, records: Sequence[Any]) -> Iterator[Any]:
        """Return each record's segmentation, or None if it has none or an empty one, as exporters write."""
        if not (self._reads_segments and hasattr(records[0], "segmentation")):
            return repeat(None, len(records))
        segments = [record.segmentation for record in records]
        if type(segments[0]) is not msgspec.Raw:
            return map(_unless_empty, segments)
        if not any(segments):
            return repeat(None, len(records))
        return (raw if raw and (len(raw) > _LONGEST_EMPTY_SHAPE or _has_content(raw)) else None for raw in segments)

    def _add_segments(self, records: Sequence[Any], box: Floats, boxless: list[int]) -> None:
        """Fill in the `boxless` rows of `box` from their segmentations. A prediction with no shape is refused."""
        has_segments = any(self._segments_of(records))
        self.has_segments |= has_segments
        keeps_segments = has_segments and self._keeps_segments
        if not (keeps_segments or boxless):
            return
        segments = np.fromiter(self._segments_of(records), object, len(records))
        if self._is_truth:
            self.shapeless_rows += [self.count + row for row in boxless if segments[row] is None]
            boxless = [row for row in boxless if segments[row] is not None]
        if boxless:
            box[boxless] = boxes_of_segmentations(
                segments[boxless], lambda index: self.origin.locate(self.count + boxless[index])
            )
        if keeps_segments:
            self.shapes["segments"].append((self.count + np.arange(len(records)), segments))

    def _boxes_of(self, records: Sequence[CocoRecord]) -> Floats:
        """Return each `bbox`, or NaN. Five numbers are Detectron2's centre, size and degrees counter-clockwise."""
        boxes = [record.bbox or _NO_BOX for record in records]
        if set(map(len, boxes)) == {4}:
            return _table(boxes, 4)
        rows = [row for row, box in enumerate(boxes) if len(box) != 4]
        for row in rows:
            if len(boxes[row]) != 5 or (boxes[row][4] and boxes[row][4] == records[row].score):
                raise InputError(
                    f"{self.origin.locate(self.count + row)}: bbox has {len(boxes[row])} numbers. Write four: "
                    "left, top, width and height. A rotated box has five: centre, size and degrees counter-clockwise.",
                    code="invalid-box",
                )
        box, rotated = _table([box[:4] for box in boxes], 4), _table([boxes[row] for row in rows], 5)
        self.largest_angle = max(self.largest_angle, np.abs(rotated[:, 4]).max())
        box[rows] = self._add_corners(rows, _corners_of(rotated[:, :4], -np.radians(rotated[:, 4])))
        return box

    def _add_rarer_keys(self, records: Sequence[CocoRecord], box: Floats) -> None:
        """Read the keys that few files have. Those that give a record's box update `box`."""
        if rows := _rows_with(records, "category_name"):
            self.class_names |= {(records[row].category_id, str(records[row].category_name)): None for row in rows}
        if rows := _rows_with(records, "attributes"):
            self._add_cvat_rotations(records, box, rows)
        # Ultralytics writes both, and the angle of `rbox` has changed its meaning between versions.
        if rows := _rows_with(records, "poly"):
            box[rows] = self._add_corners(rows, _table([records[row].poly for row in rows], 8).reshape(-1, 4, 2))
        if rows := [row for row in _rows_with(records, "rbox") if not records[row].poly]:
            rotated = _table([records[row].rbox for row in rows], 5)
            box[rows] = self._add_corners(rows, _corners_of(rotated[:, :4], rotated[:, 4]))
        if rows := [row for row in _rows_with(records, "bbox_relative") if not records[row].bbox]:
            box[rows] = _table([records[row].bbox_relative for row in rows], 4)
            self.relative_boxes += len(rows)
        if rows := _rows_with(records, "keypoints"):
            self._add_keypoints(records, box, rows)

    def _add_cvat_rotations(self, records: Sequence[CocoRecord], box: Floats, rows: list[int]) -> None:
        """CVAT writes a rotated box unrotated, with its clockwise degrees about the centre in `attributes.rotation`."""
        degrees = {row: angle for row in rows if (angle := _rotation_of(records[row]))}
        if not degrees:
            return
        # The bbox of a polygon or a mask already encloses it. A negative side would be hidden by the rotation.
        segments = list(self._segments_of(records))
        rows = [row for row in degrees if segments[row] is None and box[row, 2:].min() >= 0]
        if rows:
            centre, radians = box[rows, :2] + box[rows, 2:] / 2, np.radians([degrees[row] for row in rows])
            box[rows] = self._add_corners(rows, rotated_corners(box[rows], radians, centre))
            self.cvat_rotations += len(rows)

    def _add_keypoints(self, records: Sequence[CocoRecord], box: Floats, posed: list[int]) -> None:
        """As in pycocotools, a pose without a box or a mask has the box of all its points, whatever their flags."""
        points, counts = _keypoints_of(records)
        if self._is_truth:
            is_ignored = np.array([record.num_keypoints in (0, "0") for record in records])
            points[is_ignored[:, None] & (points[:, :, 2] > 0), 2] = IGNORED_POINT
            self.is_whole_body |= any(record.foot_kpts is not None for record in records)
        self.shapes["keypoints"].append((self.count + np.arange(len(records)), points))
        if boxless := [row for row in posed if not records[row].bbox]:
            segments = list(self._segments_of(records))
            only_points = np.array([row for row in boxless if segments[row] is None], np.int64)
            for count in set(counts[only_points].tolist()) - {0}:
                rows = only_points[counts[only_points] == count]
                box[rows] = envelope(points[rows, :count, :2])

    def _add_corners(self, rows: list[int], corners: Floats) -> Floats:
        """Store the corners of some rows, and return the boxes around them."""
        self.shapes["corners"].append((np.array(rows) + self.count, corners))
        return envelope(corners)

    def finished(self) -> dict[str, Any]:
        """Return the columns of `Contents`, apart from the image and the class. This can be called only once."""
        columns: dict[str, Any] = {name: np.concatenate(self.parts.pop(name)) for name in list(self.parts)}
        if not self.has_scores:
            columns["score"] = None
        if self.shapes["corners"]:
            columns["corners"] = upright_corners(columns["box"])
        if lengths := [points.shape[1] for _, points in self.shapes["keypoints"]]:
            columns["keypoints"] = np.zeros((self.count, max(lengths), 3))
        for name in ("corners", "keypoints"):
            for rows, values in self.shapes[name]:
                columns[name][rows, : values.shape[1]] = values
        if segments := self.shapes.pop("segments"):
            columns["segments"] = _segments_column(segments, self.count)
        return columns


def _segments_column(parts: list[tuple[Ints, Any]], count: int) -> Any:
    """Return `Masks` if every row is a measured mask, and otherwise an object array."""
    if sum(len(values) for _, values in parts if isinstance(values, Masks)) == count:
        return Masks.concatenate([values for _, values in parts])
    column = np.full(count, None, object)
    for rows, values in parts:
        column[rows] = np.fromiter(values, object, len(rows))
    return column


def _rows_with(records: Sequence[Any], key: str) -> list[int]:
    return list(compress(range(len(records)), map(attrgetter(key), records)))


def _table(rows: Sequence[Any], width: int) -> Floats:
    return packed_rows(rows).reshape(-1, width)


def _rotation_of(record: CocoRecord) -> float:
    """Return `attributes.rotation` if it is a number that belongs to a plain box, and otherwise 0."""
    if len(record.bbox or ()) == 4 and not (record.poly or record.rbox):
        with suppress(LookupError, TypeError, ValueError, OverflowError):
            return float(record.attributes["rotation"]) % 360
    return 0


def _keypoints_of(records: Sequence[CocoRecord]) -> tuple[Floats, Ints]:
    """Return the keypoints as (records, K, 3), padded with zeros, and how many points each record has.

    A faulty list becomes NaN, which is refused only if keypoints are compared.
    """
    lists = [record.keypoints or [] for record in records]
    try:
        [length] = set(map(list.__len__, lists))  # Unlike `len`, this refuses text.
        points = _table(lists, length).reshape(len(lists), -1, 3)
        return points, np.full(len(lists), points.shape[1])
    except (ValueError, TypeError, OverflowError):
        each = list(map(_points, lists))
    counts = np.array(list(map(len, each)))
    points = np.zeros((len(each), counts.max(), 3))
    for row, own in enumerate(each):
        points[row, : len(own)] = own
    return points, counts


def _points(numbers: Any) -> Floats:
    try:
        return np.array(numbers, np.float64).reshape(-1, 3)
    except (ValueError, TypeError, OverflowError):
        return np.full((1, 3), nan)


def _unless_empty(segment: Any) -> Any:
    """Return a Python segmentation, which may be an array or hold arrays, or None if it is empty."""
    if hasattr(segment, "tolist"):
        segment = segment.tolist()
    is_empty_ring = isinstance(segment, list) and len(segment) == 1 and isinstance(segment[0], list) and not segment[0]
    return None if is_empty_ring else segment or None


def _corners_of(centre_and_size: Floats, radians: Floats) -> Floats:
    return rotated_corners(to_xywh(centre_and_size, "cxcywh"), radians, centre_and_size[:, :2])
