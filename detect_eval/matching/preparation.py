"""What a protocol does to the boxes before they are matched."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, repeat

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.dataset import ANY_CLASS, Dataset, Objects, Rows
from detect_eval.geometry import geometry_of
from detect_eval.matching.first_pass import match, object_areas
from detect_eval.matching.lanes import Matching
from detect_eval.messages import InputError
from detect_eval.options.matching import MatchingOptions
from detect_eval.protocols import LVIS, OPEN_IMAGES, Protocol

# The fields of an image that list classes: verified as absent, verified as present, and not labelled in full.
_ABSENT, _PRESENT, _PARTLY_LABELLED = "neg_category_ids", "pos_category_ids", "not_exhaustive_category_ids"


def match_under_protocol(dataset: Dataset, options: MatchingOptions) -> tuple[Dataset, Matching]:
    """The boxes as the protocol counts them, and their matching, whose options name the protocol."""
    if options.protocol is None:
        own = None if options.fixed_ap else _labelled_for(dataset)
        options = replace(options, protocol=(own or options.rules).name)
    protocol = options.rules
    dataset = replace(
        dataset, objects=_objects_under(protocol, dataset.objects), notes=(*dataset.notes, *_notes(options, dataset))
    )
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
    if protocol.predictions_need_area and not are_points:
        optional.append(geometry.predictions.area <= 0)
    if protocol.verified_classes_only and _labelled_for(dataset):
        optional.append(_unverified(dataset, objects))
    predictions = replace(predictions, optional=np.logical_or.reduce(optional) if optional else None)
    dataset = replace(dataset, objects=objects, predictions=predictions)
    return dataset, match(dataset, geometry, options)


def _labelled_for(dataset: Dataset) -> Protocol | None:
    fields = dataset.images.fields
    return OPEN_IMAGES if _PRESENT in fields else LVIS if _ABSENT in fields or _PARTLY_LABELLED in fields else None


def _notes(options: MatchingOptions, dataset: Dataset) -> Iterator[str]:
    protocol, own = options.rules, _labelled_for(dataset)
    if protocol.verified_classes_only and own is None:
        yield (
            f"The ground truth does not list the classes that were verified in each image, as {protocol.title} does, "
            "so every class counts as verified in every image."
        )
    if own and not protocol.verified_classes_only:
        yield (
            f"The ground truth lists the classes that were verified in each image, and the {protocol.title} protocol "
            f"disregards that: a find of an unlabelled object is a false alarm. Pass --protocol {own.name}."
        )
    if protocol.ultralytics_shapes and options.geometry in ("mask", "polygon"):
        yield "Ultralytics compares masks at a reduced size, so the numbers that it prints for them differ from these."


def _objects_under(protocol: Protocol, objects: Objects) -> Objects:
    # A region for every class is the user's or the format's, and no protocol's business.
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
            "Give the sizes with --images or --image-sizes."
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
    """Per prediction: its image may hold an unlabelled object of its class."""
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
