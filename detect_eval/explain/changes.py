"""What one model does right that another does wrong, box by box, each at its own threshold."""

from dataclasses import dataclass, replace

import numpy as np

from detect_eval.arrays import Ints, stable_order
from detect_eval.data.dataset import Rows
from detect_eval.explain.boxes import CORRECT, FALSE_ALARM, BoxTable
from detect_eval.geometry.shapes import overlapping_boxes
from detect_eval.matching.greedy import by_preference, match_in_order

# False alarms are loosely placed, so two of them need not overlap much to be the same mistake.
_SAME_PLACE_IOU = 0.3


@dataclass(frozen=True, eq=False)
class Changes:
    """From the old model to the new. Objects are (2, N): their rows in the old data set and in the new."""

    found: Ints
    """The objects that only the new model has right."""
    lost: Ints
    removed: Ints
    """The old model's false alarms, by falling score, where the new one has none."""
    added: Ints

    @classmethod
    def of(cls, old: BoxTable, new: BoxTable, old_images: Ints, new_images: Ints) -> "Changes":
        """Both have the same objects that count. `..._images` give each one's images a number that they share."""
        objects = np.stack([_objects(old, old_images), _objects(new, new_images)])
        was, now = (
            np.isin(rows, boxes.object[boxes.outcome == CORRECT])
            for rows, boxes in zip(objects, (old, new), strict=True)
        )
        (before, old_boxes), (after, new_boxes) = _false_alarms(old, old_images), _false_alarms(new, new_images)
        stayed, repeated = _same_places(old_boxes, new_boxes)
        return cls(
            objects[:, now & ~was], objects[:, was & ~now], np.delete(before, stayed), np.delete(after, repeated)
        )


def _objects(boxes: BoxTable, images: Ints) -> Ints:
    rows = np.flatnonzero(boxes._diagnosis.ranking.matching.object_counts)
    return rows.take(stable_order(images.take(boxes._dataset.objects.image.take(rows))))


def _false_alarms(boxes: BoxTable, images: Ints) -> tuple[Ints, Rows]:
    rows = boxes.take(boxes.outcome == FALSE_ALARM).by_score().prediction
    alarms = boxes._dataset.predictions.take(rows)
    # A centre stands for all that is within reach of it.
    if radius := boxes._diagnosis.ranking.matching.measure.radius:
        corner = alarms.box[:, :2] + alarms.box[:, 2:] / 2 - radius
        alarms = replace(alarms, box=np.hstack([corner, np.full_like(corner, 2 * radius)]))
    return rows, replace(alarms, image=images.take(alarms.image))


def _same_places(old: Rows, new: Rows) -> tuple[Ints, Ints]:
    """One to one, whatever their classes: the rows on each side that have a partner on the other."""
    has_partner, free = np.zeros(len(old), np.bool_), np.ones(len(new), np.uint8)
    for pairs in by_preference(overlapping_boxes(old, new, _SAME_PLACE_IOU), np.arange(len(old))):
        lanes, reusable = np.ones(len(pairs), np.uint8), np.zeros(len(new), np.bool_)
        has_partner[pairs.prediction[match_in_order(pairs.prediction, pairs.object, lanes, free, reusable) > 0]] = True
    return np.flatnonzero(has_partner), np.flatnonzero(free == 0)
