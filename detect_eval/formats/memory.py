"""Read ground truth and predictions from Python values: COCO data, data frames, or an entry for each image."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, offsets
from detect_eval.data.boxes import (
    LARGEST_NORMALISED,
    class_is_at_other_end,
    envelope,
    minimum_side,
    thinned,
    to_xywh,
    upright_corners,
)
from detect_eval.data.contents import Contents, segment_column
from detect_eval.data.inputs import (
    ClassTable,
    ImageTable,
    Key,
    Origin,
    classes_from,
    factorise,
    find_keys,
    named_classes,
    renumbered,
)
from detect_eval.formats.cells import MAX_COLUMNS, Cells, columns_of, flattened, shapes_of, to_array
from detect_eval.formats.coco import coco_in_memory, is_coco_record
from detect_eval.formats.columns import Fields, find_roles
from detect_eval.formats.image_records import PREDICTED_COLUMNS, TRUE_COLUMNS, ImageRecord, is_dict_of_arrays, snapshot
from detect_eval.formats.json_rows import LISTS_OF_BOXES, read_documents
from detect_eval.formats.tables import read_columns, with_units
from detect_eval.messages import InputError, Note, counted, info, warning
from detect_eval.options.reading import PIXEL_XYXY, Layout, ReadingOptions

# Unless the layout is known, inverted boxes beyond both of these limits are taken as a sign of another layout.
_MAX_INVERTED_PIXELS, _MAX_INVERTED_SHARE = 2.0, 0.01
_MAYBE_PADDED = warning(
    "padded-targets",
    "The targets seem to be normalised to a padded image, so their boxes were scaled back wrongly. Add each image's "
    "`pixel_mask` from the image processor to its target, or use the original annotations.",
)


def read_memory(data: Any, is_truth: bool, options: ReadingOptions) -> Contents:
    """Recognise the form of a Python value, and read it."""
    name, fields = "the ground truth" if is_truth else "the predictions", options.fields
    if isinstance(getattr(data, "dataset", None), dict):
        return coco_in_memory(data.dataset, name, is_truth, from_pycocotools=True)
    if isinstance(data, Mapping) and "annotations" in data:
        return coco_in_memory(dict(data), name, is_truth)
    if hasattr(data, "columns") or _is_dict_of_columns(data, fields):
        return _read_frame(data, name, fields)
    if getattr(data, "ndim", None) == 2 and data.shape[1] == 7:
        return _from_results_array(to_array(data, np.float64), name)
    entries = _entries(data, name)
    first = entries[0] if isinstance(entries, list) and entries else entries
    if _is_coco_results(entries, fields):
        return coco_in_memory(entries, name, is_truth)
    if _names_its_image(first, fields) or (isinstance(data, Mapping) and data.keys() & {"images", "frames"}):
        return with_units(read_documents({name: entries}, name, fields, is_truth))
    if _is_one_image(entries, first, fields):
        entries = [entries]
    stated = options.truth_layout if is_truth else options.predictions_layout
    return _from_records(snapshot(entries, is_truth=is_truth, fields=fields), name, is_truth, stated)


def _entries(data: Any, name: str) -> Any:
    """Turn any other iterable into a list. Ultralytics' Results each hold a whole image, so they are not kept."""
    if isinstance(data, Mapping | list) or _is_one_image(data, None, None):
        return data
    if not isinstance(data, Iterable) or isinstance(data, bytes) or getattr(data, "ndim", None) == 0:
        raise InputError(
            f"{name}: a value of type {type(data).__name__} cannot be read. Give a path, COCO data, a data frame, "
            "or a list with one array, dict, Detections or Results for each image.",
            code="unknown-format",
        )
    return [snapshot([entry], is_truth=False)[0] if hasattr(entry, "orig_img") else entry for entry in data]


def _is_coco_results(data: Any, fields: Fields) -> bool:
    if not isinstance(data, list) or not data:
        return isinstance(data, list)
    if not isinstance(data[0], Mapping) or "category_id" not in data[0]:
        return False
    roles = find_roles(data[0], fields)
    return not roles.stated and (is_coco_record(data[0]) or not (roles.has_boxes and roles.images))


def _names_its_image(record: Any, fields: Fields) -> bool:
    """Return whether this is a table row or a JSON record that names its image, as opposed to a dict of arrays."""
    if not isinstance(record, Mapping) or len(record) > MAX_COLUMNS or is_dict_of_arrays(record):
        return False
    # In Ultralytics' rows, `name` is the class.
    roles = find_roles(record, fields, named_elsewhere=isinstance(record.get("box"), Mapping))
    if not roles.images or roles.has_boxes:
        return bool(roles.images)
    is_named = isinstance(list(record.values())[roles.images[0]], str | int)
    return is_named and not LISTS_OF_BOXES.isdisjoint(record)


def _is_one_image(data: Any, first: Any, fields: Fields) -> bool:
    if isinstance(data, Mapping):
        return bool(data.keys() & {"labels", "class_labels", "predictions"})
    if isinstance(first, Mapping) and first.keys() & {"box", "bbox"}:
        return find_roles(first, fields, named_elsewhere=True).has_boxes
    return getattr(data, "ndim", None) == 2 or hasattr(data, "xyxy") or hasattr(data, "orig_shape")


def _is_dict_of_columns(data: Any, fields: Fields) -> bool:
    if not isinstance(data, Mapping) or len(data) > MAX_COLUMNS:
        return False
    roles = find_roles(data, fields)
    if not (roles.has_boxes and roles.images):
        return False
    # One image's dict has the same keys as a table, but a single id.
    images, boxes = _length(list(data.values())[roles.images[0]]), data.get("boxes", data.get("bboxes"))
    return boxes is None or (images > 1 and images == _length(boxes))


def _length(column: Any) -> int:
    dimensions: int = getattr(column, "ndim", 0)
    return len(column) if dimensions or isinstance(column, list | tuple) else 0


def _from_results_array(rows: Floats, name: str) -> Contents:
    """Read pycocotools' (N, 7) array of results."""
    origin = Origin(name, "row")
    columns = "image_id, x, y, width, height, score, category_id"
    _refuse_fractional_classes(rows[:, 6], origin, f"Order the columns as {columns}.")
    image, ids = factorise(rows[:, 0])
    label, classes = classes_from(*factorise(rows[:, 6]))
    return Contents(
        origin=origin,
        images=ImageTable(ids=ids),
        classes=classes,
        image=image,
        label=label,
        box=rows[:, 1:5],
        score=rows[:, 5],
        only_predictions=True,
    )


def _read_frame(frame: Any, name: str, fields: Fields) -> Contents:
    if hasattr(frame, "column_names"):
        from detect_eval.formats.parquet import arrow_contents  # Imports pyarrow, which is optional.

        return arrow_contents(frame, name, fields)
    if hasattr(frame, "reset_index") and not find_roles(frame.columns, fields, named_elsewhere=True).images:
        frame = frame.reset_index(allow_duplicates=True)
    names = list(frame if isinstance(frame, Mapping) else frame.columns)
    roles = find_roles(names, fields)
    if repeated := [names[column] for column in roles.used if names.count(names[column]) > 1]:
        raise InputError(f"{name}: two columns are called {repeated[0]!r}. Remove one.", code="duplicate-column")
    columns, origin = flattened({str(key): frame[key] for key in names}), Origin(name, "row")
    table, shapes = Cells(columns, origin), shapes_of(columns, origin)
    return with_units(read_columns(table, find_roles(columns, fields), shapes=shapes))


def _from_records(records: Sequence[ImageRecord], name: str, is_truth: bool, stated: Layout | None) -> Contents:
    """Concatenate the records of all images. `stated` is the layout that the user gave, if any."""
    counts = np.array([len(record.boxes) for record in records], np.int64)
    images = _image_table(records, name)
    origin = Origin(name, "box", _ImageDescriptions(name, images.ids), offsets(counts)[:-1].tolist())
    filled = [record for record in records if len(record.boxes)]
    box, layout = _boxes(filled)
    labels = np.concatenate([record.labels for record in filled] or [np.zeros(0, np.int64)])
    score, area = _column(filled, "scores", np.nan), _column(filled, "area", np.nan)
    if filled and all(record.from_array for record in filled):
        _check_column_order([box, labels] if score is None else [box, score, labels], origin, is_truth)
    _refuse_fractional_classes(labels, origin, "Give whole numbers or names as the labels.")
    if labels.dtype.kind in "if" and labels.min(initial=0) < 0:
        padding = (labels < 0) & (box == box[:, :1]).all(axis=1)
        origin.refuse(padding, "the row looks like padding, with a negative class and no box. Remove such rows.")
    label, classes = _classes(labels, records)
    corners = None
    if any(record.corners is not None for record in records):
        corners = np.concatenate(list(map(_corners, records)))
        box, layout = envelope(corners), replace(layout, order="xywh")
    certain = bool(filled) and all(record.layout_is_certain for record in filled)
    known_order = layout.order if certain else stated and stated.order
    if is_truth:
        # One box that reaches into the supposed padding shows that the images were stretched instead.
        evidence = {record.fits_padding for record in filled} - {None}
        notes: tuple[Note, ...] = (_MAYBE_PADDED,) if evidence == {True} else ()
    else:
        notes = _collapse_inverted(box, known_order or layout.order, origin, order_is_known=bool(known_order))
    return Contents(
        origin=origin,
        images=images,
        classes=classes,
        image=np.repeat(np.arange(len(records), dtype=np.int32), counts),
        label=label,
        box=box,
        layout=layout,
        layout_is="certain" if certain else "usual",
        score=score,
        crowd=_column(filled, "crowd", False),
        ignored=_column(filled, "ignored", False),
        # In torchmetrics' dicts an area of 0 means that none is stated.
        area=None if area is None else np.where(area == 0, np.nan, area),
        corners=corners,
        segments=_segments(filled),
        keypoints=_keypoints(filled),
        facts=next((record.facts for record in filled if record.facts), {}),
        notes=notes,
    )


def _boxes(records: Sequence[ImageRecord]) -> tuple[Floats, Layout]:
    """Return all boxes and their layout: the one that the records share, or else xywh."""
    layouts = {record.layout for record in records} or {PIXEL_XYXY}
    if len(layouts) == 1:
        return np.concatenate([record.boxes for record in records] or [np.zeros((0, 4))]), layouts.pop()
    # A tiny box in an image's corner looks normalised; among images in pixels it is not.
    units = "normalised" if all(layout.normalised for layout in layouts) else "pixels"
    if len(orders := {layout.order for layout in layouts}) == 1:
        return np.concatenate([record.boxes for record in records]), Layout(orders.pop(), units)
    return np.concatenate([to_xywh(record.boxes, record.layout.order) for record in records]), Layout("xywh", units)


def _collapse_inverted(box: Floats, order: str | None, origin: Origin, *, order_is_known: bool) -> tuple[Note, ...]:
    """Set negative widths and heights to 0, in place, unless they suggest another layout. Return a note on them."""
    side = minimum_side(box, order)
    inverted = np.flatnonzero(side < 0)
    are_slight = box.max(initial=0) > LARGEST_NORMALISED and side.min(initial=0) >= -_MAX_INVERTED_PIXELS
    are_rare = len(inverted) <= _MAX_INVERTED_SHARE * len(box)
    if not len(inverted) or not (order_is_known or are_slight or are_rare):
        return ()
    box[inverted, 2:] = np.maximum(box[inverted, 2:], box[inverted, :2] if order in ("xyxy", "yxyx") else 0)
    message = (
        f"Found {counted(len(inverted), 'predicted box')} with a negative width or height, the first in "
        f"{origin.locate(int(inverted[0]))}. Such boxes count as FPs."
    )
    return ((info if are_slight else warning)("negative-size", message),)


def _segments(records: Sequence[ImageRecord]) -> NDArray[Any] | None:
    if not any(record.segments for record in records):
        return None
    return segment_column([shape for record in records for shape in record.segments or [None] * len(record.boxes)])


def _keypoints(records: Sequence[ImageRecord]) -> Floats | None:
    """Return (N, K, 3) keypoints, padded with unlabelled points where images differ in K."""
    if not (sizes := [record.keypoints.shape[1] for record in records if record.keypoints is not None]):
        return None
    parts = [np.zeros((len(record.boxes), max(sizes), 3)) for record in records]
    for part, record in zip(parts, records, strict=True):
        if record.keypoints is not None:
            part[:, : record.keypoints.shape[1]] = record.keypoints
    return np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class _ImageDescriptions(Sequence[str]):
    """How error messages refer to each image. A description is formatted only when it is needed."""

    name: str
    ids: Sequence[Key]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        return f"{self.name}, image {self.ids[index]!r}"


def _corners(record: ImageRecord) -> Floats:
    return upright_corners(to_xywh(record.boxes, record.layout.order)) if record.corners is None else record.corners


def _column(records: Sequence[ImageRecord], name: str, default: float) -> NDArray[Any] | None:
    """Concatenate an optional field, with `default` for the records that lack it. None if all do."""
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
    fields = columns_of([record.fields or {} for record in records])
    named = names if names and len(set(names)) == len(records) else None
    table = ImageTable(ids=ids, names=named, sizes=sizes, fields=fields, complete=True)
    if not ids:
        return replace(table, ids=range(len(records)), known_by="position")
    if len(ids) < len(records):
        raise InputError(
            f"{name}: {len(ids):,} of {len(records):,} images have an image_id. Give one to all or none.",
            code="missing-image-id",
        )
    if len(set(ids)) < len(ids):
        repeated = ids[int(np.argmax(find_keys(ids, ids) != np.arange(len(ids))))]
        raise InputError(
            f"{name}: image_id {repeated!r} is given twice. Give each image once, with its own id.",
            code="duplicate-image",
        )
    return table


def _check_column_order(columns: Sequence[Floats], origin: Origin, is_truth: bool) -> None:
    """Refuse arrays whose last column is not the class."""
    fix = (
        f"Order the columns as {TRUE_COLUMNS if is_truth else PREDICTED_COLUMNS}, or name them: give each image a "
        "dict with 'boxes' and 'labels', and 'scores' for predictions."
    )
    _refuse_fractional_classes(columns[-1], origin, fix)
    rows = np.column_stack(list(map(thinned, columns)))
    if any(class_is_at_other_end(rows[:, -1], leading, rows[:, -4:]) for leading in rows[:, :-4].T):
        raise InputError(f"{origin.name}: the rows seem to have their class before the box. {fix}", code="column-order")


def _classes(column: NDArray[Any], records: Sequence[ImageRecord]) -> tuple[Ints, ClassTable]:
    """Return each row's class index, and the classes, with the records' names if those cover every label."""
    label, classes = classes_from(*factorise(column))
    names: dict[int, str] = {}
    for known in {id(record.class_names): record.class_names for record in records}.values():
        names.update({int(number): str(name) for number, name in (known or {}).items()})
    if not names or classes.ids is None or not names.keys() >= set(classes.ids):
        return label, classes
    table = replace(named_classes(names), declared=False)
    return renumbered(label, find_keys(classes.ids, table.keys)), table


def _refuse_fractional_classes(column: NDArray[Any], origin: Origin, fix: str) -> None:
    if column.dtype.kind == "f":
        faulty = ~np.isfinite(column) | (column != np.rint(column))
        origin.refuse(faulty, f"the class is not a whole number. {fix}", code="column-order")
