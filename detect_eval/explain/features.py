"""The features of boxes and images that failure rules are made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from detect_eval.arrays import Floats, Ints, ratio
from detect_eval.data.dataset import Dataset, Rows
from detect_eval.explain.tree import Feature, number_text
from detect_eval.geometry.shapes import overlapping_boxes
from detect_eval.joining.metadata import Column

_MIN_OVERLAP = 0.2
_REWORDED = {
    "in images with under 1 objects": "in images with no objects",
    "in images with at least 1 objects": "in images with objects",
}


@dataclass(frozen=True, eq=False)
class DescribedFeature:
    """A feature of each box, with the words that a rule uses for it."""

    feature: Feature
    phrase: str
    """A format string, with {} for the value or the range."""
    format_number: Callable[[float], str] = number_text
    is_per_image: bool = False
    """All boxes of an image have the same value."""

    def describe(self, value: str) -> str:
        sentence = self.phrase.format(value)
        return _REWORDED.get(sentence, sentence)


def _per_cent(share: float) -> str:
    return number_text(round(100 * share, 10)) + "%"


def box_features(dataset: Dataset, boxes: Rows, area: Floats) -> list[DescribedFeature]:
    """Return each box's class, size, aspect ratio and position, and the number of objects in its image."""
    left, top, width, height = boxes.box.T
    features = [DescribedFeature(Feature("class", boxes.label, dataset.classes), "of class {}")]

    def add(name: str, column: Floats, phrase: str, number: Callable[[float], str] = number_text) -> None:
        features.append(DescribedFeature(Feature.of_numbers(name, column), phrase, number))

    if dataset.in_pixels:
        add("size", np.sqrt(area), "{} px")
    else:
        add("size", np.sqrt(area), "{} of the image in size", _per_cent)
    add("aspect", ratio(width, height), "{} times as wide as tall")
    if dataset.in_pixels and np.isnan(dataset.images.sizes).all():
        add("x", left + width / 2, "centred {} px from the left")
        add("y", top + height / 2, "centred {} px from the top")
    else:
        across, down = dataset.images.sizes.take(boxes.image, axis=0).T if dataset.in_pixels else (1.0, 1.0)
        add("x", (left + width / 2) / across, "centred {} of the way across", _per_cent)
        add("y", (top + height / 2) / down, "centred {} of the way down", _per_cent)
        gap = np.minimum(np.minimum(left, across - left - width) / across, np.minimum(top, down - top - height) / down)
        add("edge", gap.clip(0), "{} of the image from its edge", _per_cent)

    objects = np.bincount(dataset.objects.image, ~dataset.objects.ignored, len(dataset.images)).astype(np.float64)
    return [*features, _of_image(Feature.of_numbers("crowding", objects), "in images with {} objects", boxes.image)]


def overlap_feature(objects: Rows) -> DescribedFeature:
    """Return each object's highest box IoU with another object."""
    pairs = overlapping_boxes(objects, objects, _MIN_OVERLAP)
    overlap = np.zeros(len(objects))
    np.maximum.at(overlap, pairs.object, pairs.iou * (pairs.prediction != pairs.object))
    # Smaller overlaps were not computed, so no split point may lie among them.
    feature = Feature.of_numbers("overlap", np.maximum(overlap, _MIN_OVERLAP))
    return DescribedFeature(feature, "with IoU {} to another object")


def metadata_features(columns: Sequence[Column], image: Ints) -> list[DescribedFeature]:
    features = []
    for column in columns:
        if column.numbers is None or len(column.values) <= 2:
            feature = Feature(column.name, column.code, column.values)
        elif _is_serial_number(column.numbers, len(column.values)):
            continue
        else:
            feature = Feature.of_numbers(column.name, column.numbers)
        name = column.name.replace("{", "{{").replace("}", "}}")
        features.append(_of_image(feature, f"where {name} is {{}}", image))
    return features


def _is_serial_number(numbers: Floats, distinct: int) -> bool:
    """Return whether the numbers are unique integers, which identify images and predict nothing about new ones."""
    known = numbers[~np.isnan(numbers)]
    return distinct == len(known) and bool((known == np.rint(known)).all())


def _of_image(per_image: Feature, phrase: str, image: Ints) -> DescribedFeature:
    return DescribedFeature(replace(per_image, code=per_image.code.take(image)), phrase, is_per_image=True)
