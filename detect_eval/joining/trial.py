"""Try one reading of both sides on a sample of the most confident predictions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detect_eval.arrays import Floats, Ints, concatenated_ranges, offsets, stable_order, starts_run
from detect_eval.data.dataset import Detections
from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.geometry.shapes import BOX, Geometry, Shapes
from detect_eval.joining.chance import FEW_BOXES, Fit
from detect_eval.joining.coordinates import common_boxes, with_score_placed
from detect_eval.joining.pairing import LEFT_OUT, Pairing, has_boxes
from detect_eval.options.reading import Layout, ReadingOptions

# Boxes that overlap less than this are taken to have missed each other.
_LEAST_IOU = 0.25
_PAIRS_FOR_EACH = 40
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class SampledBoxes:
    """Upright boxes in common coordinates. `image` numbers the sampled images; labels are each side's own."""

    image: Ints
    box: Floats
    label: Ints
    object_edges: Ints
    """Where each sampled image's objects start."""
    object_box: Floats
    object_label: Ints

    @property
    def images(self) -> int:
        return len(self.object_edges) - 1

    def overlaps(self, prediction: Ints, image: Ints) -> tuple[Ints, Ints, Floats]:
        """With these predictions laid on these images, the overlapping pairs: place in the lists, object, and IoU."""
        count = np.diff(self.object_edges)[image]
        place, objects = np.repeat(np.arange(len(image)), count), concatenated_ranges(self.object_edges[image], count)
        shapes = Shapes.of_boxes(self.box.take(prediction[place], 0)), Shapes.of_boxes(self.object_box.take(objects, 0))
        iou = Geometry(BOX, *shapes, np.zeros(len(objects), np.bool_)).similarity(_LEAST_IOU)
        near = np.flatnonzero(iou >= _LEAST_IOU)
        return place[near], objects[near], iou[near]

    @cached_property
    def pairs(self) -> tuple[Ints, Ints, Floats]:
        return self.overlaps(np.arange(len(self.image)), self.image)

    @cached_property
    def found(self) -> float:
        """The mean IoU of a prediction with the object that it overlaps most. Quicker to get than `fit`."""
        return float(_best_of_each(self.pairs, len(self.image)).sum() / max(len(self.image), 1))

    @cached_property
    def fit(self) -> Fit:
        """Chance is the same boxes on other images, far enough away to be no neighbours in a video."""
        count, images = len(self.image), self.images
        steps = np.array(sorted({images // 2, images // 3, images - images // 4 - 1} - {0, -1}), np.int64)
        if not len(steps):
            return Fit("mean IoU", count, self.found, 0.0, 0.0)
        elsewhere = (self.image + steps[:, None]) % images
        pairs = self.overlaps(np.tile(np.arange(count), len(steps)), elsewhere.ravel())
        # The boxes of one image hit or miss together, so the variance is that of each image's sum.
        cell = (self.image + images * np.arange(len(steps))[:, None]).ravel()
        sums = np.bincount(cell, _best_of_each(pairs, len(cell)), images * len(steps)).reshape(-1, images)
        mean = sums.sum(axis=0) / len(steps)
        variance = float(np.square(sums - mean).sum()) / max(len(steps) - 1, 1) * (1 + 1 / len(steps))
        return Fit("mean IoU", count, self.found, float(mean.sum()) / count, variance)

    @property
    def is_static(self) -> bool:
        """Whether the objects lie in the same places in every image, so that even a perfect model is at chance."""
        image = np.repeat(np.arange(self.images), np.diff(self.object_edges))
        some = slice(None, None, len(image) // len(self.image) + 1)
        return replace(self, image=image[some], box=self.object_box[some]).fit.chance > 0.9

    def class_pairs(self, of_truth: Ints) -> tuple[Ints, Ints]:
        """The predictions' own class and the object's joined one, for pairs that overlap each other best."""
        prediction, objects, iou = self.pairs
        best = np.flatnonzero(iou == _best_of_each(self.pairs, len(self.image))[prediction])
        # Predictions come by falling score, so the most confident one on each object is kept.
        best = best[np.argsort(objects[best], kind="stable")]
        best = best[starts_run(objects[best]) & (of_truth[self.object_label[objects[best]]] >= 0)]
        return self.label[prediction[best]], of_truth[self.object_label[objects[best]]]


def _best_of_each(pairs: tuple[Ints, Ints, Floats], count: int) -> Floats:
    best = np.zeros(count)
    np.maximum.at(best, pairs[0], pairs[2])
    return best


@dataclass(frozen=True, eq=False)
class Trial:
    """One reading of the images and boxes of both sides. Other readings are copies with one field changed."""

    truth: GroundTruth
    predictions: Predictions
    options: ReadingOptions
    pairing: Pairing
    known_sizes: Floats
    """Per evaluated image; NaN where unknown."""
    in_pixels: bool
    truth_layout: Layout
    predictions_layout: Layout
    point_side: float
    """Where a match is a matter of distance, each box is a square of this side around its centre; else 0."""
    sample_size: int = 120
    kept_for_each: int = 1
    """How many predictions count as confident, for each object."""

    @property
    def sizes(self) -> Floats | None:
        """None where both sides stay normalised."""
        return self.known_sizes if self.in_pixels else None

    @property
    def fit(self) -> Fit:
        return self.sample.fit

    @cached_property
    def confident(self) -> Detections:
        """A sample of the most confident predictions, by falling score."""
        truth, predictions, place = self.truth, self.predictions, self.pairing.of_predictions
        rows = predictions.rows
        among = np.flatnonzero((place != LEFT_OUT).take(rows.image)) if LEFT_OUT in place else None
        count = len(rows if among is None else among)
        seen = min(int(np.count_nonzero(place != LEFT_OUT)), len(truth.images)) / max(len(truth.images), 1)
        kept = min(max(round(self.kept_for_each * len(truth) * seen), min(len(truth), FEW_BOXES)), count)
        if 2 * self.sample_size < kept:
            # One row from each stretch of the file, at a place in it that follows no period.
            stretch, kept = np.arange(self.sample_size * count // kept), self.sample_size
            some = ((stretch + stretch * _GOLDEN_RATIO % 1) * (count / len(stretch))).astype(np.int64)
            among = some if among is None else among[some]
        rows = with_score_placed(
            rows if among is None else rows.take(among), predictions.layout, self.predictions_layout
        )
        return rows.take(np.argsort(-rows.score, kind="stable")[:kept])

    @cached_property
    def sample(self) -> SampledBoxes:
        return self.sample_on(self.pairing.of_predictions[self.confident.image])

    def sample_on(self, image: Ints) -> SampledBoxes:
        """With each confident prediction on the given evaluated image, or `LEFT_OUT`."""
        objects, rows = self.truth.rows, self.confident
        used = np.flatnonzero(image != LEFT_OUT)
        # Crowded images give fewer predictions, so that the pairs stay few.
        in_each = len(objects) // max(int(np.count_nonzero(has_boxes(self.truth.images))), 1)
        used = used[
            :: min(in_each * len(used) // (_PAIRS_FOR_EACH * self.sample_size), len(used) // (3 * FEW_BOXES)) + 1
        ]
        chosen = np.zeros(len(self.pairing.images) + 1, np.bool_)
        chosen[image[used]] = True
        taken = np.flatnonzero(chosen[self.pairing.of_truth].take(objects.image))
        taken = taken[~objects.crowd[taken]]

        number = np.cumsum(chosen) - 1
        object_image = self.pairing.of_truth[objects.image[taken]]
        order = stable_order(object_image)
        taken, object_image = taken[order], object_image[order]
        object_box = common_boxes(objects.box.take(taken, 0), object_image, self.truth_layout, self.sizes)
        box = common_boxes(rows.box.take(used, 0), image[used], self.predictions_layout, self.sizes)
        if self.point_side:
            box, object_box = _squares(box, self.point_side), _squares(object_box, self.point_side)
        # Points overlap nothing, so they tell nothing.
        elif any(2 * side.flat_boxes > len(side) for side in (self.truth, self.predictions)):
            used = used[:0]
        if not len(used):
            return SampledBoxes(used[:0], box[:0], used[:0], np.zeros(1, np.int64), object_box[:0], used[:0])
        edges = offsets(np.bincount(number[object_image], minlength=number[-1] + 1))
        return SampledBoxes(number[image[used]], box, rows.label[used], edges, object_box, objects.label[taken])


def _squares(box: Floats, side: float) -> Floats:
    return np.hstack([box[:, :2] + (box[:, 2:] - side) / 2, np.full((len(box), 2), side)])
