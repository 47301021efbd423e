"""Apply a protocol's rules to the boxes (which are ignored, dropped or clipped), and then match them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, repeat

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.boxes import minimum_side
from detect_eval.data.dataset import ANY_CLASS, Dataset, Objects, Rows
from detect_eval.geometry import geometry_of
from detect_eval.matching.first_pass import match, object_areas
from detect_eval.matching.lanes import Matching
from detect_eval.messages import InputError, Note, Option, counted, examples, info, warning
from detect_eval.options.matching import MatchingOptions
from detect_eval.protocols import LVIS, OPEN_IMAGES, Protocol

# The fields of an image that list classes: verified as absent, verified as present, and not labelled in full.
_ABSENT, _PRESENT, _PARTLY_LABELLED = "neg_category_ids", "pos_category_ids", "not_exhaustive_category_ids"


def match_under_protocol(dataset: Dataset, options: MatchingOptions) -> tuple[Dataset, Matching]:
    """Return the data set as the protocol counts it, and its matching, whose options name the protocol."""
    if options.protocol is None:
        federated = None if options.fixed_ap else _federated_protocol(dataset)
        options = replace(options, protocol=(federated or options.rules).name)
    protocol = options.rules
    dataset = replace(
        dataset, objects=_objects_under(protocol, dataset.objects), notes=(*dataset.notes, *_notes(options, dataset))
    )
    written_box = dataset.predictions.box
    dataset = _without_negative_sides(dataset)
    geometry = geometry_of(dataset, options)
    if protocol.clips_boxes and geometry.name == "box":
        dataset = _clipped(dataset, protocol)
        geometry = geometry_of(dataset, options)

    objects, predictions = dataset.objects, dataset.predictions
    if geometry.ignored is not None:
        objects = replace(objects, ignored=objects.ignored | geometry.ignored)
    are_points = options.max_distance is not None
    if protocol.objects_need_area and not are_points and not (has_area := object_areas(dataset, geometry) > 0).all():
        objects, geometry = objects.take(has_area), geometry.take(slice(None), np.flatnonzero(has_area))
    optional = [] if predictions.optional is None else [predictions.optional]
    area = geometry.predictions.area
    if predictions.box is not written_box and geometry.name == "box":
        # pycocotools takes width times height as the area, and a negative area is outside all its size ranges.
        is_negative = minimum_side(written_box, "xywh") < 0
        area = np.where(is_negative, written_box[:, 2] * written_box[:, 3], area)
        if (area < 0).any():
            optional.append(area < 0)
    if protocol.predictions_need_area and not are_points:
        optional.append(geometry.predictions.area <= 0)
    if protocol.verified_classes_only and _federated_protocol(dataset):
        optional.append(_unverified(dataset, objects))
    predictions = replace(predictions, optional=np.logical_or.reduce(optional) if optional else None)
    dataset = replace(dataset, objects=objects, predictions=predictions)
    return dataset, match(dataset, geometry, options, prediction_area=area)


def _without_negative_sides(dataset: Dataset) -> Dataset:
    """Make each box of negative width or height empty, so that it matches nothing, as in pycocotools."""
    objects, predictions, notes = dataset.objects, dataset.predictions, list(dataset.notes)

    def emptied(rows: Rows, noun: str) -> Floats:
        negative = np.flatnonzero(minimum_side(rows.box, "xywh") < 0)
        if not len(negative):
            return rows.box
        images = [dataset.images.names[image] for image in np.unique(rows.image[negative]).tolist()]
        text = f"The width or height is negative for {counted(len(negative), noun)}, in {examples(images, 1)}."
        notes.append(warning("negative-size", text, " Such a box matches nothing, as in pycocotools. Correct it."))
        box = rows.box.copy()
        box[negative, 2:] = 0
        return box

    objects = replace(objects, box=emptied(objects, "object"))
    if objects.area is not None and (outside_ranges := objects.area < 0).any():
        objects = replace(objects, ignored=objects.ignored | outside_ranges, area=objects.area.clip(0))
    predictions = replace(predictions, box=emptied(predictions, "prediction"))
    return replace(dataset, objects=objects, predictions=predictions, notes=tuple(notes))


def _federated_protocol(dataset: Dataset) -> Protocol | None:
    """Return LVIS or Open Images if the ground truth lists each image's verified classes as that data set does."""
    fields = dataset.images.fields
    return OPEN_IMAGES if _PRESENT in fields else LVIS if _ABSENT in fields or _PARTLY_LABELLED in fields else None


def _notes(options: MatchingOptions, dataset: Dataset) -> Iterator[Note]:
    protocol, federated = options.rules, _federated_protocol(dataset)
    if protocol.verified_classes_only and federated is None:
        yield warning(
            "no-verified-classes",
            f"The ground truth does not list the classes that were verified in each image, as {protocol.title} does, "
            "so every class counts as verified in every image.",
        )
    if federated and not protocol.verified_classes_only:
        yield warning(
            "verified-classes-not-used",
            f"The {protocol.title} protocol disregards the ground truth's lists of verified classes, so a prediction "
            "on an unlabelled object is a false positive. To use them, pass ",
            Option("protocol", federated.name),
            ".",
        )
    is_reduced = dataset.facts.get("ultralytics_mask_size")
    if protocol.ultralytics_shapes and options.geometry in ("mask", "polygon") and not is_reduced:
        text = "Ultralytics compares masks at a reduced size, so the numbers that it prints for them differ from these."
        yield info("ultralytics-mask-size", text)


def _objects_under(protocol: Protocol, objects: Objects) -> Objects:
    """Apply the protocol's rules for crowds, ignored objects and duplicates."""
    # An ignored region for every class comes from an option or the format, and stays under every protocol.
    crowd = objects.crowd & (objects.label != ANY_CLASS)
    ignored = objects.ignored & ~crowd if objects.left_out is None else objects.ignored & ~crowd | objects.left_out
    if protocol.crowds == "dropped":
        objects = objects.take(~crowd)
    elif protocol.crowds == "objects":
        objects = replace(objects, crowd=objects.crowd & ~crowd, ignored=ignored)
    elif protocol.crowds == "groups":
        objects = replace(objects, ignored=ignored)
    if protocol.ignored_are_crowds:
        objects = replace(objects, crowd=objects.ignored)
    if protocol.drops_repeated_objects and len(objects):
        points = [] if objects.keypoints is None else [objects.keypoints.reshape(len(objects), -1)]
        table = np.column_stack([objects.image, objects.label, objects.box, *points])
        rows = table.view(np.dtype((np.void, table[0].nbytes)))
        objects = objects.take(np.sort(np.unique(rows, return_index=True)[1]))
    return objects


def _clipped(dataset: Dataset, protocol: Protocol) -> Dataset:
    sizes = dataset.images.sizes
    if not dataset.in_pixels or np.isnan(sizes.take(dataset.predictions.image, axis=0)).any():
        raise InputError(
            f"The {protocol.title} protocol clips boxes to their image, and not every image's size is known. "
            "Give the sizes with ",
            Option("images"),
            " or ",
            Option("image_sizes"),
            ".",
            code="needs-image-sizes",
        )

    def clipped(rows: Rows) -> Floats:
        size = np.nan_to_num(sizes.take(rows.image, axis=0), nan=np.inf)
        start, end = rows.box[:, :2].clip(0, size - 1), (rows.box[:, :2] + rows.box[:, 2:]).clip(0, size)
        return np.hstack([start, np.maximum(end - start, 0)])

    objects, predictions = dataset.objects, dataset.predictions
    return replace(
        dataset,
        objects=replace(objects, box=clipped(objects)),
        predictions=replace(predictions, box=clipped(predictions)),
    )


def _unverified(dataset: Dataset, objects: Objects) -> Bools:
    """Return, per prediction, whether its image may hold an unlabelled object of its class."""
    classes = len(dataset.classes)
    number = {name: label for label, name in enumerate(dataset.classes)}

    def keys(image: Ints, label: Ints) -> Ints:
        return (image.astype(np.int64) * classes + label)[label >= 0]

    def listed(field: str) -> Ints:
        lists = [names or () for names in dataset.images.fields.get(field, ())]
        label = np.fromiter(map(number.get, chain.from_iterable(lists), repeat(-1)), np.int64)
        return keys(np.repeat(np.arange(len(lists)), list(map(len, lists))), label)

    verified = np.concatenate([keys(objects.image, objects.label), listed(_ABSENT), listed(_PRESENT)])
    verified = verified[~np.isin(verified, listed(_PARTLY_LABELLED))]
    predicted = keys(dataset.predictions.image, dataset.predictions.label)
    return ~np.isin(predicted, verified, kind="table" if len(dataset.images) * classes < 1 << 28 else "sort")
