"""A bounded sample of both sides, and what its overlapping boxes say."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, starts_run
from detect_eval.data.dataset import Detections, Objects
from detect_eval.data.inputs import GroundTruth, Input, Predictions
from detect_eval.geometry.shapes import Pairs, overlapping_boxes
from detect_eval.joining.coordinates import AnyRows
from detect_eval.joining.pairing import Pairing, has_boxes

# With fewer boxes than this on either side, a scene is too small to doubt.
FEW_BOXES = 10
_MATCH_IOU = 0.5
_MOST_OBJECTS = 1000
_MOST_PAIRS = 1_000_000


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows of a few images that both sides have. `image` indexes the evaluated images; `label` is each side's own."""

    objects: Objects
    predictions: Detections

    @property
    def size(self) -> int:
        """How many matches there could be."""
        return min(len(self.objects), len(self.predictions))

    @cached_property
    def pairs(self) -> Pairs:
        return overlapping_boxes(self.predictions, self.objects, _MATCH_IOU)

    @cached_property
    def best_iou(self) -> Floats:
        """For each object; 0 where nothing overlaps it by half."""
        best = np.zeros(len(self.objects))
        np.maximum.at(best, self.pairs.object, self.pairs.iou)
        return best

    @property
    def hits(self) -> int:
        return int(np.count_nonzero(self.best_iou))

    def fits_better_than(self, other: "Sample") -> bool:
        """By more than chance. A video's neighbouring frames overlap as often as the right ones, but less closely."""
        if self.hits >= 2 * other.hits + 3:
            return True
        ours, theirs = self.best_iou, other.best_iou
        if min(len(ours), len(theirs)) < 2:
            return False
        standard_error = np.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs))
        return bool(ours.mean() - theirs.mean() > 3 * standard_error + 0.02)

    def class_pairs(self) -> tuple[Ints, Ints]:
        """The predicted and the true class of each overlapped object, by the most confident prediction on it."""
        pairs = self.pairs
        order = np.lexsort((-pairs.iou, -self.predictions.score[pairs.prediction], pairs.object))
        chosen = order[starts_run(pairs.object[order])]
        return self.predictions.label[pairs.prediction[chosen]], self.objects.label[pairs.object[chosen]]

    def confident_share_on_objects(self, min_iou: float = _MATCH_IOU) -> float:
        """Of the most confident predictions, as many as could match, the share that overlaps an object."""
        overlapping = np.zeros(len(self.predictions), np.bool_)
        pairs = self.pairs if min_iou == _MATCH_IOU else overlapping_boxes(self.predictions, self.objects, min_iou)
        overlapping[pairs.prediction] = True
        score = self.predictions.score
        confident = score >= np.partition(score, -self.size)[-self.size]
        return float(np.count_nonzero(overlapping & confident)) / self.size


@dataclass(frozen=True)
class Contest:
    """A rival reading against the present one, object by object."""

    wins: int
    losses: int

    @classmethod
    def of(cls, rival: Floats | Bools, present: Floats | Bools) -> "Contest":
        return cls(int(np.count_nonzero(rival > present)), int(np.count_nonzero(rival < present)))

    def is_won(self, margin: int) -> bool:
        """Chance gives about as many wins as losses; this asks for three times as many, and a margin more."""
        return self.wins >= 3 * self.losses + margin


def draw_sample(truth: GroundTruth, predictions: Predictions, pairing: Pairing, budget: int) -> Sample:
    """About `budget` predictions, from images spread over the data set, and their objects; boxes are as written."""
    shared = images_with_boxes(truth, pairing) & images_with_boxes(predictions, pairing)
    candidates = np.flatnonzero(shared)
    boxes_in_each = max(len(predictions) / budget, len(truth) / _MOST_OBJECTS) / max(len(candidates), 1)
    count = min(len(candidates), max(int(1 / max(boxes_in_each, 1e-9)), 4))
    chosen = np.zeros(len(shared) + 1, np.bool_)
    chosen[candidates[np.linspace(0, len(candidates) - 1, count).astype(np.int64)]] = True

    objects = _rows_of(truth.rows, pairing.of_truth, chosen)
    objects = objects.take(~objects.crowd)
    found = _rows_of(predictions.rows, pairing.of_predictions, chosen)
    # Even if all the boxes of a crowded image lie on one spot, their pairs stay few.
    most_in_an_image = int(np.bincount(objects.image).max(initial=1))
    most = max(min(2 * budget, _MOST_PAIRS // most_in_an_image), FEW_BOXES)
    if len(found) > most:
        found = found.take(np.sort(np.argpartition(found.score, -most)[-most:]))
    return Sample(objects, found)


def images_with_boxes(side: Input, pairing: Pairing) -> Bools:
    """For each evaluated image, whether this side has a box in it."""
    lookup = pairing.of_truth if isinstance(side, GroundTruth) else pairing.of_predictions
    flags = np.zeros(len(pairing.images) + 1, np.bool_)
    flags[lookup[has_boxes(side.images)]] = True
    return flags[:-1]


def _rows_of(rows: AnyRows, lookup: Ints, chosen: Bools) -> AnyRows:
    taken = replace(rows, corners=None, segments=None, keypoints=None).take(chosen[lookup].take(rows.image))
    return replace(taken, image=lookup.astype(np.int32)[taken.image]).sorted_by_image()
