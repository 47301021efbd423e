"""Boxes held in Python image by image: arrays, dicts of tensors, supervision's Detections, Ultralytics' Results.

These are told apart by their attributes, so none of those packages is imported.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, offsets
from detect_eval.data.boxes import class_is_at_other_end, envelope, thinned, to_xywh, upright_corners
from detect_eval.data.contents import SWAPPED, Contents, segment_column
from detect_eval.data.inputs import (
    ClassTable,
    ImageTable,
    Key,
    Origin,
    classes_from,
    factorise,
    find_keys,
    named_classes,
    plain_key,
    renumbered,
)
from detect_eval.data.run_lengths import boxes_of_segmentations, encode_masks
from detect_eval.messages import InputError
from detect_eval.options.reading import PIXEL_XYWH, PIXEL_XYXY

_TRUE_COLUMNS = "x1, y1, x2, y2, class"
_PREDICTED_COLUMNS = "x1, y1, x2, y2, score, class"


@dataclass(slots=True)
class ImageRecord:
    """One image's boxes, in NumPy arrays of their own."""

    boxes: Floats
    """(N, 4) as given: two corners, unless a layout option says otherwise."""
    labels: NDArray[Any]
    scores: Floats | None = None
    image_id: Key | None = None
    crowd: NDArray[Any] | None = None
    ignored: NDArray[Any] | None = None
    area: NDArray[Any] | None = None
    corners: Floats | None = None
    segments: list[Any] | None = None
    file_name: str | None = None
    size: tuple[float, float] | None = None
    class_names: Mapping[int, str] | None = None
    from_array: bool = False
    """Only their order said what the columns are."""


def to_array(value: Any, dtype: Any = None) -> NDArray[Any]:
    """A copy in NumPy of a list, an array, or a tensor on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy has no bfloat16.
        value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
    elif type(value).__module__.startswith("cupy"):
        value = value.get()
    elif isinstance(value, list | tuple) and _holds_tensors(value):
        value = list(map(to_array, value))
    return np.array(value, dtype)


def _holds_tensors(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return hasattr(value, "detach")


def snapshot(batch: Iterable[Any], *, is_truth: bool, keep_masks: bool = True) -> list[ImageRecord]:
    """One record for each image of a list, or of a dict by image id. Later changes to the batch do not reach them."""
    side = "the ground truth" if is_truth else "the predictions"
    keyed = isinstance(batch, Mapping)
    records = []
    for key, entry in batch.items() if isinstance(batch, Mapping) else enumerate(batch):
        try:
            record = entry if isinstance(entry, ImageRecord) else _checked(_record_of(entry, is_truth, keep_masks))
        except (ValueError, TypeError, OverflowError, IndexError) as error:
            raise InputError(f"{side}, image {key!r}: {str(error).rstrip('.')}.") from None
        records.append(replace(record, image_id=plain_key(key)) if keyed else record)
    return records


def _record_of(entry: Any, is_truth: bool, keep_masks: bool) -> ImageRecord:
    if isinstance(entry, Mapping):
        return _from_dict(entry, keep_masks)
    if isinstance(entry, list) and len(entry) == 1 and hasattr(entry[0], "orig_shape"):
        # An Ultralytics model returns a list, even for one image.
        entry = entry[0]
    if hasattr(entry, "orig_shape") and hasattr(entry, "names"):
        return _from_results(entry, keep_masks)
    if hasattr(entry, "xyxy") and hasattr(entry, "class_id"):
        return _from_detections(entry, keep_masks)
    return _from_array([] if entry is None else entry, is_truth)


def _from_array(entry: Any, is_truth: bool) -> ImageRecord:
    columns = _TRUE_COLUMNS if is_truth else _PREDICTED_COLUMNS
    try:
        rows = to_array(entry, np.float64)
    except (ValueError, TypeError):
        problem = f"this {type(entry).__name__} is not an array of numbers"
        raise ValueError(f"{problem}. Give rows of {columns}, or a dict with 'boxes' and 'labels'") from None
    width = columns.count(",") + 1
    if not rows.size:
        rows = rows.reshape(0, width)
    if rows.ndim != 2 or rows.shape[1] != width:
        swapped = f" {SWAPPED[:-1]}" if rows.ndim == 2 and rows.shape[1] in (5, 6) else ""
        raise ValueError(f"the array has shape {rows.shape}. Give one row for each box: {columns}.{swapped}")
    return ImageRecord(rows[:, :4], rows[:, -1], None if is_truth else rows[:, 4], from_array=True)


def _optional(value: Any, dtype: Any = None) -> NDArray[Any] | None:
    return None if value is None else to_array(value, dtype).reshape(-1)


def _from_dict(entry: Mapping[str, Any], keep_masks: bool) -> ImageRecord:
    boxes, masks = entry.get("boxes"), entry.get("masks")
    if not entry:
        return ImageRecord(np.zeros((0, 4)), np.zeros(0, np.int64))
    if entry.get("labels") is None or (boxes is None and masks is None):
        found = ", ".join(map(repr, list(entry)[:8]))
        raise ValueError(f"the dict has the keys {found}. Give it 'boxes' and 'labels', and 'scores' for predictions")
    segments = encode_masks(to_array(masks)) if masks is not None and (keep_masks or boxes is None) else None
    if boxes is None:
        box = boxes_of_segmentations(segments or (), lambda row: f"mask {row + 1}")
        box[:, 2:] += box[:, :2]
    else:
        box = to_array(boxes, np.float64)
    image_id = entry.get("image_id")
    if image_id is not None and not isinstance(image_id, int | str):
        if (ids := to_array(image_id)).size != 1:
            raise ValueError(f"image_id has {ids.size} values. Give each image an entry of its own, with one id")
        image_id = ids.item()
    return ImageRecord(
        box,
        to_array(entry["labels"]).reshape(-1),
        _optional(entry.get("scores"), np.float64),
        None if image_id is None else plain_key(image_id),
        crowd=_optional(entry.get("iscrowd"), np.bool_),
        ignored=_optional(entry.get("difficult", entry.get("ignore")), np.bool_),
        area=_optional(entry.get("area"), np.float64),
        segments=segments,
    )


def _from_detections(detections: Any, keep_masks: bool) -> ImageRecord:
    data = getattr(detections, "data", None) or {}
    box = to_array(detections.xyxy, np.float64)
    ids, names = _optional(detections.class_id), _optional(data.get("class_name"))
    labels = names if ids is None else ids
    if labels is None and len(box):
        raise ValueError("the Detections have no class_id. Set it")
    masks, corners = getattr(detections, "mask", None), data.get("xyxyxyxy")
    return ImageRecord(
        box,
        np.zeros(0, np.int64) if labels is None else labels,
        _optional(detections.confidence, np.float64),
        corners=None if corners is None else to_array(corners, np.float64).reshape(-1, 4, 2),
        segments=encode_masks(to_array(masks)) if keep_masks and masks is not None else None,
        class_names=None if ids is None or names is None else dict(zip(ids.tolist(), names.tolist(), strict=True)),
    )


def _from_results(results: Any, keep_masks: bool) -> ImageRecord:
    turned = getattr(results, "obb", None)
    boxes = results.boxes if turned is None else turned
    if boxes is None:
        raise ValueError("these Results hold no boxes. Use a detection, segmentation or OBB model")
    masks = getattr(results, "masks", None) if keep_masks else None
    height, width = results.orig_shape[:2]
    return ImageRecord(
        to_array(boxes.xyxy, np.float64),
        to_array(boxes.cls),
        to_array(boxes.conf, np.float64),
        corners=None if turned is None else to_array(turned.xyxyxyxy, np.float64).reshape(-1, 4, 2),
        # The outlines are in the image's pixels; the mask arrays are in the model's.
        segments=None if masks is None else [[to_array(ring).ravel().tolist()] for ring in masks.xy],
        file_name=str(results.path) if getattr(results, "path", None) else None,
        size=(width, height),
        class_names=results.names if isinstance(results.names, Mapping) else dict(enumerate(results.names)),
    )


def _checked(record: ImageRecord) -> ImageRecord:
    if not record.boxes.size or record.boxes.shape == (4,):
        record.boxes = record.boxes.reshape(-1, 4)
    if record.boxes.ndim != 2 or record.boxes.shape[1] != 4:
        raise ValueError(f"the boxes have shape {record.boxes.shape}. Give four numbers a box, and one entry an image")
    if record.labels.dtype == object and not all(isinstance(label, str | int) for label in record.labels):
        raise ValueError("a label is neither a name nor a whole number. Correct it")
    for name in ("labels", "scores", "crowd", "ignored", "area", "corners", "segments"):
        column = getattr(record, name)
        if column is not None and len(column) != len(record.boxes):
            raise ValueError(f"boxes has {len(record.boxes)} rows and {name} has {len(column)}. Give one for each box")
    return record


def from_records(records: Sequence[ImageRecord], name: str, is_truth: bool) -> Contents:
    counts = np.array([len(record.boxes) for record in records], np.int64)
    images = _image_table(records, name)
    origin = Origin(name, "box", _Parts(name, images.ids), offsets(counts)[:-1].tolist())
    filled = [record for record in records if len(record.boxes)]
    box = np.concatenate([record.boxes for record in filled] or [np.zeros((0, 4))])
    labels = np.concatenate([record.labels for record in filled] or [np.zeros(0, np.int64)])
    score = _column(filled, "scores", np.nan)
    if filled and all(record.from_array for record in filled):
        _check_column_order([box, labels] if score is None else [box, score, labels], origin, is_truth)
    refuse_fractional_classes(labels, origin, "Give whole numbers or names as the labels.")
    if labels.dtype.kind in "if" and labels.min(initial=0) < 0:
        padding = (labels < 0) & (box == box[:, :1]).all(axis=1)
        origin.refuse(padding, "the row has a negative class and no box, as padding has. Remove such rows.")
    label, classes = _classes(labels, records)
    corners = None
    if any(record.corners is not None for record in records):
        corners = np.concatenate(list(map(_corners, records)))
    segments = None
    if any(record.segments for record in filled):
        segments = segment_column(
            [shape for record in filled for shape in record.segments or [None] * len(record.boxes)]
        )
    area = _column(filled, "area", np.nan)
    return Contents(
        origin=origin,
        images=images,
        classes=classes,
        image=np.repeat(np.arange(len(records), dtype=np.int32), counts),
        label=label,
        box=box if corners is None else envelope(corners),
        layout=PIXEL_XYXY if corners is None else PIXEL_XYWH,
        score=score,
        crowd=_column(filled, "crowd", False),
        ignored=_column(filled, "ignored", False),
        # In torchmetrics' dicts an area of 0 means that none is stated.
        area=None if area is None else np.where(area == 0, np.nan, area),
        corners=corners,
        segments=segments,
    )


@dataclass(frozen=True)
class _Parts(Sequence[str]):
    """What a message calls each image, worked out only for the one it is about."""

    name: str
    ids: Sequence[Key]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, place: Any) -> Any:
        return f"{self.name}, image {self.ids[place]!r}"


def _corners(record: ImageRecord) -> Floats:
    return upright_corners(to_xywh(record.boxes, "xyxy")) if record.corners is None else record.corners


def _column(records: Sequence[ImageRecord], name: str, default: float) -> NDArray[Any] | None:
    parts = [getattr(record, name) for record in records]
    if all(part is None for part in parts):
        return None
    pairs = zip(parts, records, strict=True)
    return np.concatenate([np.full(len(record.boxes), default) if part is None else part for part, record in pairs])


def _image_table(records: Sequence[ImageRecord], name: str) -> ImageTable:
    ids = [record.image_id for record in records if record.image_id is not None]
    names = [record.file_name for record in records if record.file_name]
    sizes = None
    if any(record.size for record in records):
        sizes = np.array([record.size or (np.nan, np.nan) for record in records], np.float64)
    named = names if names and len(set(names)) == len(records) else None
    if not ids:
        return ImageTable(ids=range(len(records)), known_by="position", names=named, sizes=sizes, complete=True)
    if len(ids) < len(records):
        raise InputError(f"{name}: {len(ids):,} of {len(records):,} images have an image_id. Give one to all or none.")
    if len(set(ids)) < len(ids):
        repeated = ids[int(np.argmax(find_keys(ids, ids) != np.arange(len(ids))))]
        raise InputError(f"{name}: image_id {repeated!r} is given twice. Give each image once, with its own id.")
    return ImageTable(ids=ids, names=named, sizes=sizes, complete=True)


def _check_column_order(columns: Sequence[Floats], origin: Origin, is_truth: bool) -> None:
    fix = (
        f"Order the columns as {_TRUE_COLUMNS if is_truth else _PREDICTED_COLUMNS}, or name them: give each image a "
        "dict with 'boxes' and 'labels', and 'scores' for predictions."
    )
    refuse_fractional_classes(columns[-1], origin, fix)
    rows = np.column_stack(list(map(thinned, columns)))
    if any(class_is_at_other_end(rows[:, -1], leading, rows[:, -4:]) for leading in rows[:, :-4].T):
        raise InputError(f"{origin.name}: the rows seem to have their class before the box. {fix}")


def _classes(column: NDArray[Any], records: Sequence[ImageRecord]) -> tuple[Ints, ClassTable]:
    label, classes = classes_from(*factorise(column))
    names: dict[int, str] = {}
    for known in {id(record.class_names): record.class_names for record in records}.values():
        names.update({int(number): str(name) for number, name in (known or {}).items()})
    if not names or classes.ids is None or not names.keys() >= set(classes.ids):
        return label, classes
    table = replace(named_classes(names), declared=False)
    return renumbered(label, find_keys(classes.ids, table.keys)), table


def refuse_fractional_classes(column: NDArray[Any], origin: Origin, fix: str) -> None:
    if column.dtype.kind == "f":
        faulty = ~np.isfinite(column) | (column != np.rint(column))
        origin.refuse(faulty, f"the class is not a whole number. {fix}")
