"""Copy one image's boxes from a framework's own type into an `ImageRecord`.

The types are recognised by their attributes and keys, so no framework is imported.
"""

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats
from detect_eval.data.boxes import LARGEST_NORMALISED, envelope, rotated_corners, to_xywh
from detect_eval.data.contents import SWAPPED
from detect_eval.data.inputs import Key, plain_key
from detect_eval.data.run_lengths import boxes_of_segmentations, encode_masks
from detect_eval.formats.cells import to_array
from detect_eval.formats.columns import Fields
from detect_eval.formats.json_files import decode_or_explain
from detect_eval.formats.json_rows import read_documents
from detect_eval.formats.tables import with_units
from detect_eval.messages import InputError
from detect_eval.options.reading import PIXEL_XYWH, PIXEL_XYXY, Layout

TRUE_COLUMNS = "x1, y1, x2, y2, class"
PREDICTED_COLUMNS = "x1, y1, x2, y2, score, class"
# What Ultralytics calls an image that it was given as an array.
_PLACEHOLDER_FILE_NAME = re.compile(r"image\d+\.jpg")
# The image name given to a table whose rows name none.
_NO_NAME = "\0"
_SHAPES = frozenset(("boxes", "bboxes", "masks", "keypoints"))
_KNOWN_KEYS = _SHAPES | {"labels", "class_labels", "scores", "iscrowd", "difficult", "ignore", "area", "image_id"}
# An image that fills less than this share of a side of the model's input was padded or stretched.
_MIN_FILLED_SHARE = 0.95
# How far a normalised box may reach past the image's edge through rounding.
_EDGE_TOLERANCE = 0.01


@dataclass(slots=True)
class ImageRecord:
    """One image's boxes, in NumPy arrays that the caller cannot change."""

    boxes: Floats
    """(N, 4), in the order and units of `layout`."""
    labels: NDArray[Any]
    scores: Floats | None = None
    image_id: Key | None = None
    crowd: NDArray[Any] | None = None
    ignored: NDArray[Any] | None = None
    area: NDArray[Any] | None = None
    corners: Floats | None = None
    segments: list[Any] | None = None
    keypoints: Floats | None = None
    file_name: str | None = None
    size: tuple[float, float] | None = None
    class_names: Mapping[int, str] | None = None
    layout: Layout = PIXEL_XYXY
    layout_is_certain: bool = False
    """The value declared its layout, so no option overrules it."""
    fields: Mapping[str, Key] | None = None
    """Other single values given for the image, such as "video_id"."""
    facts: Mapping[str, Any] | None = None
    """Values that hold for the whole data set, such as "keypoint_sigmas"."""
    from_array: bool = False
    """The input was a plain array, so only their order identifies the columns."""
    fits_padding: bool | None = None
    """For a target whose image was either padded or stretched: whether its boxes stay out of the supposed padding."""


def snapshot(
    batch: Iterable[Any], *, is_truth: bool, keep_masks: bool = True, fields: Fields = None
) -> list[ImageRecord]:
    """Copy each image of a list, or of a dict by image id, into a record."""
    name = "the ground truth" if is_truth else "the predictions"
    keyed = isinstance(batch, Mapping)
    records = []
    for key, entry in batch.items() if isinstance(batch, Mapping) else enumerate(batch):
        if isinstance(entry, ImageRecord):
            record = entry
        elif _holds_rows(entry):
            record = _from_rows(entry, f"{name}, image {key!r}", fields, is_truth)
        else:
            try:
                record = _checked(_record_of(entry, is_truth, keep_masks))
            except (ValueError, TypeError, OverflowError, IndexError) as error:
                raise InputError(f"{name}, image {key!r}: {str(error).rstrip('.')}.", code="invalid-record") from None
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


def _checked(record: ImageRecord) -> ImageRecord:
    if not record.boxes.size or record.boxes.shape == (4,):
        record.boxes = record.boxes.reshape(-1, 4)
    if record.boxes.ndim != 2 or record.boxes.shape[1] != 4:
        raise ValueError(f"the boxes have shape {record.boxes.shape}. Give an (N, 4) array for each image")
    if record.labels.dtype == object and not all(isinstance(label, str | int) for label in record.labels):
        raise ValueError("a label is neither a name nor a whole number. Correct it")
    for name in ("labels", "scores", "crowd", "ignored", "area", "corners", "segments", "keypoints"):
        column = getattr(record, name)
        if column is not None and len(column) != len(record.boxes):
            raise ValueError(f"boxes has {len(record.boxes)} rows and {name} has {len(column)}. Give one for each box")
    return record


def _from_array(entry: Any, is_truth: bool) -> ImageRecord:
    columns = TRUE_COLUMNS if is_truth else PREDICTED_COLUMNS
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


def _holds_rows(entry: Any) -> bool:
    if isinstance(entry, Mapping):
        return not is_dict_of_arrays(entry) and bool(entry.keys() & {"predictions", "detections", "objects"})
    is_list_of_rows = isinstance(entry, list) and bool(entry) and isinstance(entry[0], Mapping)
    return is_list_of_rows or isinstance(entry, str) or hasattr(entry, "columns")


def _from_rows(rows: Any, name: str, fields: Fields, is_truth: bool) -> ImageRecord:
    """Read a small table: a list of dicts, a data frame, or the text of JSON or CSV."""
    if isinstance(rows, str) and rows.lstrip().startswith(("[", "{")):
        rows = decode_or_explain(rows.encode(errors="replace"), object, name, "JSON with rows of boxes")
    elif isinstance(rows, str):
        try:
            rows = list(csv.DictReader(io.StringIO(rows, newline="")))
        except csv.Error as error:
            raise InputError(
                f"{name}: the text cannot be read as CSV ({error}). Give the rows as dicts.", code="invalid-csv"
            ) from None
    elif hasattr(rows, "columns"):
        convert = getattr(rows, "to_dicts", getattr(rows, "to_pylist", None))
        rows = convert() if convert else rows.to_dict("records")
    contents = with_units(read_documents({name: rows}, name, fields, is_truth, files=[f"{_NO_NAME}.json"]))
    if len(contents.images) > 1:
        raise InputError(
            f"{name}: the rows are of several images. Give each image an entry, or give one table.",
            code="invalid-record",
        )
    classes, images, sizes = contents.classes, contents.images, contents.images.sizes
    has_id = len(images) and images.ids[0] != _NO_NAME
    return ImageRecord(
        contents.box,
        np.array(classes.keys)[contents.label],
        contents.score,
        images.ids[0] if has_id and isinstance(rows, Mapping) else None,
        crowd=contents.crowd,
        ignored=contents.ignored,
        area=contents.area,
        corners=contents.corners,
        segments=None if contents.segments is None else contents.segments.tolist(),
        keypoints=contents.keypoints,
        size=None if sizes is None else (sizes[0, 0], sizes[0, 1]),
        class_names=dict(zip(classes.ids, classes.names, strict=True)) if classes.ids and classes.names else None,
        layout=contents.layout,
        layout_is_certain=contents.layout_is == "certain",
        facts=contents.facts,
    )


def is_dict_of_arrays(entry: Mapping[Any, Any]) -> bool:
    """Return whether this is one image as torchvision, torchmetrics, transformers and MMDetection hold it."""
    return bool(entry.keys() & {"boxes", "bboxes", "masks"}) or entry.keys() >= {"labels", "keypoints"}


def _from_dict(entry: Mapping[str, Any], keep_masks: bool) -> ImageRecord:
    others = {key: _single_value(value) for key, value in entry.items() if key not in _KNOWN_KEYS}
    # torchvision gives an image without objects only its id.
    is_empty = entry.keys() & _KNOWN_KEYS <= {"image_id"} and all(
        value is not None or key in ("orig_size", "size", "pixel_mask") for key, value in others.items()
    )
    record = ImageRecord(np.zeros((0, 4)), np.zeros(0, np.int64)) if is_empty else _boxes_of_dict(entry, keep_masks)
    record.image_id, name = _image_id(entry.get("image_id")), others.pop("file_name", None)
    record.file_name = None if name is None else str(name)
    record.fields = {str(key): value for key, value in others.items() if value is not None}
    return record


def _single_value(value: Any) -> Key | None:
    if isinstance(value, str | int | float | os.PathLike):
        return plain_key(value)
    return plain_key(to_array(value).item()) if getattr(value, "shape", None) in ((), (1,)) else None


def _boxes_of_dict(entry: Mapping[str, Any], keep_masks: bool) -> ImageRecord:
    boxes, labels = entry.get("boxes", entry.get("bboxes")), entry.get("labels", entry.get("class_labels"))
    masks, keypoints = entry.get("masks"), entry.get("keypoints")
    if labels is None or (boxes is None and masks is None and keypoints is None):
        key_list = ", ".join(map(repr, list(entry)[:8]))
        raise ValueError(
            f"the dict has the keys {key_list}. Give it 'boxes' and 'labels', and 'scores' for predictions"
        )
    labels = to_array(labels).reshape(-1)
    record = ImageRecord(
        np.zeros((0, 4)) if boxes is None else to_array(boxes, np.float64),
        labels,
        _optional(entry.get("scores"), np.float64),
        crowd=_optional(entry.get("iscrowd"), np.bool_),
        ignored=_optional(entry.get("difficult", entry.get("ignore")), np.bool_),
        area=_optional(entry.get("area"), np.float64),
        keypoints=keypoint_array(keypoints, len(labels)),
    )
    if masks is not None and (keep_masks or boxes is None):
        record.segments = _run_lengths(masks, entry)
    if boxes is None:
        _box_from_shapes(record)
    elif hasattr(boxes, "canvas_size"):
        _apply_torchvision_format(record, boxes.format.name)
    elif record.boxes.shape[1:] in ((8,), (4, 2)):
        _apply_torchvision_format(record, "XYXYXYXY")
    elif "orig_size" in entry:
        _undo_resizing(record, entry)
    elif "labels" not in entry:
        raise ValueError("'class_labels' come with normalised boxes, and the dict has no 'orig_size'. Keep that key")
    return record


def _image_id(value: Any) -> Key | None:
    if value is not None and not isinstance(value, int | str):
        if (ids := to_array(value)).size != 1:
            raise ValueError(f"image_id has {ids.size} values. Give each image an entry of its own, with one id")
        value = ids.item()
    return None if value is None else plain_key(value)


def keypoint_array(value: Any, count: int) -> Floats | None:
    """Return (N, K, 3) keypoints. They may be given as flat triples, or as (N, K, 2) if all are labelled."""
    if value is None or not count:
        return None
    points = to_array(value, np.float64)
    if points.ndim == 3 and points.shape[2] == 2:
        return np.insert(points, 2, 1, axis=2)
    if points.size % (3 * count) or (points.ndim == 3 and len(points) != count):
        raise ValueError(f"the keypoints have shape {points.shape}. Give ({count}, K, 3): x, y and a flag")
    return points.reshape(count, -1, 3)


def _run_lengths(masks: Any, entry: Mapping[str, Any]) -> list[Any]:
    """Encode a dict's masks, at the image's original size if an image processor resized them."""
    if isinstance(masks, list) and all(isinstance(mask, Mapping) for mask in masks):
        return list(map(dict, masks))
    planes = to_array(masks)
    if "size" not in entry or "orig_size" not in entry:
        return encode_masks(planes)
    if "pixel_mask" in entry:
        rows, columns = _unpadded_size(entry["pixel_mask"])
        planes = planes[:, :rows, :columns]
    return _resized_run_lengths(planes, *to_array(entry["orig_size"]).tolist(), letterboxed=False)


def _unpadded_size(pixel_mask: Any) -> tuple[int, int]:
    """Return the height and width of the image in a mask that is 0 in the padding, at the bottom and the right."""
    first_column, first_row = to_array(pixel_mask[..., 0]), to_array(pixel_mask[..., 0, :])
    return int(np.count_nonzero(first_column)), int(np.count_nonzero(first_row))


def _resized_run_lengths(masks: NDArray[Any], height: int, width: int, *, letterboxed: bool) -> list[Any]:
    """Resize masks from the model's input size to the image's, and encode them. A letterbox is centred padding."""
    from PIL import Image  # Slow to import, and only masks need it.

    rows, columns = masks.shape[1:]
    if (rows, columns) == (height, width):
        return encode_masks(masks)
    if letterboxed:
        gain = min(rows / height, columns / width)
        tall, wide = (max(round(side * gain), 1) for side in (height, width))
        masks = masks[:, (rows - tall) // 2 :, (columns - wide) // 2 :][:, :tall, :wide]
    planes = (Image.fromarray(mask.astype(np.float32)) for mask in masks)
    resized = (np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes)
    return [encode_masks(plane[None])[0] for plane in resized]


def _box_from_shapes(record: ImageRecord) -> None:
    if record.segments is not None:
        record.boxes = boxes_of_segmentations(record.segments, lambda row: f"mask {row + 1}")
    elif record.keypoints is not None:
        record.boxes = envelope(record.keypoints[..., :2])
    record.boxes[:, 2:] += record.boxes[:, :2]


def _apply_torchvision_format(record: ImageRecord, name: str) -> None:
    """Read torchvision's `BoundingBoxes` in their declared format.

    Their angles are degrees, counter-clockwise about the first point.
    """
    record.layout_is_certain, numbers = True, record.boxes
    if name == "XYXYXYXY":
        record.corners = numbers.reshape(-1, 4, 2)
    elif name.endswith("R"):
        upright = to_xywh(numbers[:, :4], name[:-1].lower())
        record.corners = rotated_corners(upright, -np.radians(numbers[:, 4]), numbers[:, :2])
    else:
        record.layout = Layout(name.lower(), "pixels")
    if record.corners is not None:
        record.boxes, record.layout = envelope(record.corners), PIXEL_XYWH


def _undo_resizing(record: ImageRecord, entry: Mapping[str, Any]) -> None:
    """Convert a target of transformers or DETR to the pixels of the original image.

    Its boxes are normalised centres and sizes, or else corners in the model's input. Its areas are in that input too.
    "size" is the size of the input, including any padding, which only a "pixel_mask" reveals.
    """
    # Sizes are width and height here.
    original = extent = to_array(entry["orig_size"], np.float64)[::-1]
    scale = None
    if "size" in entry:
        size = to_array(entry["size"], np.float64)[::-1]
        scale = original / (_unpadded_size(entry["pixel_mask"])[::-1] if "pixel_mask" in entry else size)
        extent = size * scale if "pixel_mask" in entry else original
    if record.area is not None and (scale is not None or "labels" not in entry):
        record.area = None if scale is None else record.area * scale.prod()
    boxes = record.boxes.reshape(-1, 4) if not record.boxes.size else record.boxes
    if np.abs(boxes).max(initial=0) <= LARGEST_NORMALISED:
        box = to_xywh(boxes * np.tile(extent, 2), "cxcywh")
        record.boxes, record.layout_is_certain = np.hstack([box[:, :2], box[:, :2] + box[:, 2:]]), True
    elif scale is not None and "labels" not in entry:
        record.boxes = boxes * np.tile(scale, 2)
    else:
        return
    if scale is not None and "pixel_mask" not in entry and (filled := scale / scale.max()).min() < _MIN_FILLED_SHARE:
        record.fits_padding = bool((record.boxes[:, 2:] / original <= filled + _EDGE_TOLERANCE).all())


def _from_detections(detections: Any, keep_masks: bool) -> ImageRecord:
    """Read supervision's `Detections`."""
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
    """Read Ultralytics' `Results`."""
    rotated = getattr(results, "obb", None)
    boxes = results.boxes if rotated is None else rotated
    if boxes is None:
        raise ValueError("these Results hold no boxes. Use a detection, segmentation, pose or OBB model")
    masks, poses = results.masks if keep_masks else None, getattr(results, "keypoints", None)
    height, width = results.orig_shape[:2]
    path = str(results.path or "")
    return ImageRecord(
        to_array(boxes.xyxy, np.float64),
        to_array(boxes.cls),
        to_array(boxes.conf, np.float64),
        corners=None if rotated is None else to_array(rotated.xyxyxyxy, np.float64).reshape(-1, 4, 2),
        segments=None if masks is None else _resized_run_lengths(to_array(masks.data), height, width, letterboxed=True),
        keypoints=None if poses is None else keypoint_array(poses.data, len(boxes)),
        file_name=path if path and not _PLACEHOLDER_FILE_NAME.fullmatch(path) else None,
        size=(width, height),
        layout_is_certain=True,
        class_names=results.names if isinstance(results.names, Mapping) else dict(enumerate(results.names)),
    )
