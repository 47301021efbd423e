"""Overlap a sample of the most confident predictions with the objects, under one alignment."""

from collections import Counter
from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from detect_eval.arrays import Floats, Ints, concatenated_ranges, offsets, stable_order, starts_run
from detect_eval.data.dataset import Detections
from detect_eval.geometry.shapes import BOX, Geometry, Shapes
from detect_eval.joining.alignment import Alignment
from detect_eval.joining.coordinates import common_boxes, with_score_column
from detect_eval.joining.diagnosis.fit import GOOD_SCORE, MIN_BOXES, Fit, class_fit
from detect_eval.joining.pairing import LEFT_OUT, has_boxes

SAMPLE_SIZE = 120
FAIR_IOU = 0.5
"""Predictions with this mean IoU are on the objects, even where chance would give the same."""
# A lower IoU counts as no overlap.
_MIN_IOU = 0.25
# If images have this many objects or more, the sampled predictions are thinned, to limit the number of pairs.
_PAIRS_PER_SAMPLED_BOX = 40
# Thinning leaves roughly this many predictions at least.
_MIN_CROWDED_SAMPLE = 30
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Overlaps(Struct, frozen=True):
    """Pairs of a prediction and an object that overlap."""

    prediction: Ints
    object: Ints
    iou: Floats

    def best_iou(self, predictions: int) -> Floats:
        """Return each prediction's highest IoU; 0 if it overlaps nothing."""
        best = np.zeros(predictions)
        np.maximum.at(best, self.prediction, self.iou)
        return best


class Sample(Struct, frozen=True, dict=True):
    """Sampled predictions, by descending score, and all the objects of their images. Boxes are xywh."""

    image: Ints
    """For each prediction, its index among the sampled images."""
    box: Floats
    label: Ints
    """Indexes the classes of the predictions file."""
    object_offsets: Ints
    """Where each sampled image's objects start, and last where they all end."""
    object_box: Floats
    object_label: Ints
    """Indexes the classes of the ground truth file."""

    @classmethod
    def of(cls, alignment: Alignment) -> Self:
        """Sample the confident predictions, each in the image that it is paired with."""
        rows = confident_predictions(alignment)
        return cls.in_images(alignment, rows, alignment.pairing.of_predictions[rows.image])

    @classmethod
    def in_images(cls, alignment: Alignment, rows: Detections, image: Ints) -> Self:
        """Sample these predictions, each in the given evaluated image, which may be `LEFT_OUT`."""
        objects, pairing, sizes = alignment.truth.rows, alignment.pairing, alignment.pixel_sizes
        used = np.flatnonzero(image != LEFT_OUT)
        objects_per_image = len(objects) // max(int(np.count_nonzero(has_boxes(alignment.truth.images))), 1)
        used = used[:: min(objects_per_image // _PAIRS_PER_SAMPLED_BOX, len(used) // _MIN_CROWDED_SAMPLE) + 1]
        are_points = any(2 * source.flat_boxes > len(source) for source in (alignment.truth, alignment.predictions))
        if not len(used) or (are_points and not alignment.max_distance):
            no_rows, no_boxes = np.zeros(0, np.int64), np.zeros((0, 4))
            return cls(no_rows, no_boxes, no_rows, np.zeros(1, np.int64), no_boxes, no_rows)

        is_sampled = np.zeros(len(pairing.images) + 1, np.bool_)  # The extra entry is for LEFT_OUT.
        is_sampled[image[used]] = True
        taken = np.flatnonzero(is_sampled[pairing.of_truth].take(objects.image))
        taken = taken[~objects.crowd[taken]]
        taken = taken[stable_order(pairing.of_truth[objects.image[taken]])]
        object_image = pairing.of_truth[objects.image[taken]]

        object_box = common_boxes(objects.box.take(taken, 0), object_image, alignment.truth_layout, sizes)
        box = common_boxes(rows.box.take(used, 0), image[used], alignment.predictions_layout, sizes)
        if alignment.max_distance:
            box, object_box = (_squares(boxes, 2 * alignment.max_distance) for boxes in (box, object_box))
        sampled_index = np.cumsum(is_sampled) - 1
        object_offsets = offsets(np.bincount(sampled_index[object_image], minlength=sampled_index[-1] + 1))
        return cls(sampled_index[image[used]], box, rows.label[used], object_offsets, object_box, objects.label[taken])

    @property
    def image_count(self) -> int:
        return len(self.object_offsets) - 1

    def _overlaps_in(self, image: Ints) -> Overlaps:
        """Overlap each prediction with the objects of the given sampled image."""
        counts = np.diff(self.object_offsets)[image]
        prediction = np.repeat(np.arange(len(image)), counts)
        objects = concatenated_ranges(self.object_offsets[image], counts)
        shapes = Shapes.of_boxes(self.box.take(prediction, 0)), Shapes.of_boxes(self.object_box.take(objects, 0))
        iou = Geometry(BOX, *shapes, np.zeros(len(objects), np.bool_)).similarity(_MIN_IOU)
        near = np.flatnonzero(iou >= _MIN_IOU)
        return Overlaps(prediction[near], objects[near], iou[near])

    @cached_property
    def _overlaps(self) -> Overlaps:
        return self._overlaps_in(self.image)

    @cached_property
    def mean_iou(self) -> float:
        """The mean IoU of a prediction with the object that it overlaps most. Cheaper than `fit`."""
        return float(self._overlaps.best_iou(len(self.image)).sum() / max(len(self.image), 1))

    def _iou_in_other_images(self) -> list[Floats]:
        """Return each prediction's best IoU in up to three other images, too far away to be neighbouring frames."""
        count = self.image_count
        steps = sorted(step for step in {count // 2, count // 3, count - count // 4 - 1} if step > 0)
        return [self._overlaps_in((self.image + step) % count).best_iou(len(self.image)) for step in steps]

    @cached_property
    def fit(self) -> Fit:
        """The mean IoU, with that of the same boxes in other images as chance."""
        count = len(self.image)
        # The boxes of one image succeed or fail together, so the variance is that of each image's sum.
        sums = np.array([np.bincount(self.image, iou, self.image_count) for iou in self._iou_in_other_images()])
        if not len(sums):
            return Fit("mean IoU", count, self.mean_iou, 0.0, 0.0)
        mean = sums.mean(axis=0)
        variance = float(np.square(sums - mean).sum()) / max(len(sums) - 1, 1) * (1 + 1 / len(sums))
        return Fit("mean IoU", count, self.mean_iou, float(mean.sum()) / count, variance)

    @property
    def overlaps_objects(self) -> bool:
        """Whether the predictions find objects, so that their classes say something about the files."""
        return self.fit.is_convincing or self.fits_static_scene

    @cached_property
    def fits_static_scene(self) -> bool:
        """Whether the predictions fit objects that hardly move between images, where even a good model is at chance."""
        if self.mean_iou < FAIR_IOU:
            return False
        image = np.repeat(np.arange(self.image_count), np.diff(self.object_offsets))
        some = slice(None, None, len(image) // len(self.image) + 1)
        ious = replace(self, image=image[some], box=self.object_box[some])._iou_in_other_images()
        return bool(2 * np.count_nonzero(np.array(ious) >= GOOD_SCORE) > np.size(ious))

    @cached_property
    def best_class_fit(self) -> Fit:
        """The class accuracy if each predicted class stands for the true class that it most often overlaps."""
        predicted, true = self.class_pairs()
        rarest_first = reversed(Counter(zip(predicted.tolist(), true.tolist(), strict=True)).most_common())
        usual = dict(pair for pair, _ in rarest_first)
        return class_fit(np.array([usual[label] for label in predicted.tolist()], np.int64), true)

    def class_pairs(self) -> tuple[Ints, Ints]:
        """Return the predicted and the true label for each object and the most confident prediction on it."""
        pairs = self._overlaps
        best = np.flatnonzero(pairs.iou == pairs.best_iou(len(self.image))[pairs.prediction])
        best = best[np.argsort(pairs.object[best], kind="stable")]
        best = best[starts_run(pairs.object[best])]
        return self.label[pairs.prediction[best]], self.object_label[pairs.object[best]]


def confident_predictions(alignment: Alignment, size: int = SAMPLE_SIZE, per_object: int = 1) -> Detections:
    """Return about `size` of the confident predictions, by descending score.

    The confident predictions are those with the highest scores, `per_object` times as many as there are objects.
    """
    truth, rows = alignment.truth, alignment.predictions.rows
    is_evaluated = alignment.pairing.of_predictions != LEFT_OUT
    eligible = None if is_evaluated.all() else np.flatnonzero(is_evaluated.take(rows.image))
    count = len(rows if eligible is None else eligible)
    share_of_images = min(int(np.count_nonzero(is_evaluated)) / max(len(truth.images), 1), 1)
    confident = min(max(round(per_object * len(truth) * share_of_images), min(len(truth), MIN_BOXES)), count)
    if confident > 2 * size:
        # Thin the rows first. The offset within each stretch is irregular, since files may have 100 rows per image.
        stretch = np.arange(size * count // confident)
        thinned = ((stretch + stretch * _GOLDEN_RATIO % 1) * (count / len(stretch))).astype(np.int64)
        eligible, confident = thinned if eligible is None else eligible[thinned], size
    rows = rows if eligible is None else rows.take(eligible)
    rows = with_score_column(rows, alignment.predictions.layout, alignment.predictions_layout)
    return rows.take(np.argsort(-rows.score, kind="stable")[:confident])


def _squares(box: Floats, side: float) -> Floats:
    """Return a square around each box's centre, so that points overlap if they are near each other."""
    return np.hstack([box[:, :2] + (box[:, 2:] - side) / 2, np.full((len(box), 2), side)])
