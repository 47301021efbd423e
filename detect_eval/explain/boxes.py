"""The table of boxes behind the matrix, what in it to look at first, and what differs between two models."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Categorical, Floats, Ints, descending_order, ratio, take_or_fill
from detect_eval.data.dataset import Dataset, Images, Rows
from detect_eval.explain.error_types import BACKGROUND, BOTH, ERROR_TYPES, Diagnosis, finders
from detect_eval.frozen import Frozen
from detect_eval.geometry.shapes import overlapping_boxes
from detect_eval.matching.greedy import by_preference, match_in_order
from detect_eval.matching.lanes import ABSORBED
from detect_eval.matching.second_pass import Assignment
from detect_eval.messages import InputError
from detect_eval.plain import records

OUTCOMES = ("correct", "confused", "false alarm", "missed", "ignored")
CORRECT, CONFUSED, FALSE_ALARM, MISS, IGNORED = range(len(OUTCOMES))
NO_ROW = -1
_SIDES = ("left", "top", "width", "height")
# A prediction is confident if it scores at least as high as this share of the correct ones.
_CONFIDENT_QUANTILE = 0.25
# False alarms are loosely placed, so two of them need not overlap much to be the same mistake.
_SAME_PLACE_IOU = 0.3


@dataclass(frozen=True, eq=False, repr=False)
class BoxTable(Frozen):
    """One row for each count in the matrix: a prediction with its object, or either alone. Ignored boxes too.

    `pandas.DataFrame(table.columns())` makes a data frame, and `table.records()` a list of dicts.
    """

    _dataset: Dataset
    _diagnosis: Diagnosis
    prediction: Ints
    """The prediction's number, counting through the images in order; -1 for none."""
    object: Ints
    """The object's number, likewise."""
    iou: Floats
    """Of the prediction with its object; NaN for either alone."""
    error: Ints
    """The place in `ERROR_TYPES` of the prediction's error, or for a miss the object's; -1 for none."""

    @classmethod
    def of(cls, dataset: Dataset, diagnosis: Diagnosis, assignment: Assignment) -> "BoxTable":
        """By image and then by falling score, with an image's misses last."""
        pairs = (assignment.true_positives, assignment.confusions, assignment.absorbed)
        untouched = np.setdiff1d(np.flatnonzero(~diagnosis.ranking.matching.object_counts), assignment.absorbed.object)
        alarms, alone = assignment.false_alarms, np.concatenate([assignment.missed, untouched])
        prediction = np.concatenate([*(p.prediction for p in pairs), alarms, np.full(len(alone), NO_ROW)])
        objects = np.concatenate([*(p.object for p in pairs), np.full(len(alarms), NO_ROW), alone])
        iou = np.concatenate([*(p.iou for p in pairs), np.full(len(alarms) + len(alone), np.nan)])
        error = take_or_fill(diagnosis.error, prediction, NO_ROW)
        error[prediction < 0] = diagnosis.object_errors(assignment).take(alone)
        table = cls(dataset, diagnosis, prediction, objects, iou, error)
        return table.by_score(within=table.image)

    def __len__(self) -> int:
        return len(self.prediction)

    def __repr__(self) -> str:
        counts = zip(OUTCOMES, np.bincount(self.outcome).tolist(), strict=False)
        return f"BoxTable({', '.join(f'{count:,} {name}' for name, count in counts if count)})"

    def take(self, rows: Ints | Bools | slice) -> "BoxTable":
        """Some of the rows."""
        return replace(self, **{name: getattr(self, name)[rows] for name in ("prediction", "object", "iou", "error")})

    def by_score(self, within: Ints | None = None) -> "BoxTable":
        """The rows by falling score, those without a prediction last."""
        score = self.score
        return self.take(descending_order(np.nan_to_num(score, nan=np.nanmin(score, initial=0) - 1), within)[0])

    def cell(self, predicted: str | None, truth: str | None) -> "BoxTable":
        """The rows that a cell of the matrix counts, by falling score. None is the background."""
        row, column = (self._class_number(name) for name in (predicted, truth))
        return self.take((self.predicted == row) & (self.truth == column) & (self.outcome != IGNORED)).by_score()

    def _class_number(self, name: str | None) -> int:
        if name is not None and name not in self._dataset.classes:
            raise InputError(f"There is no class {name!r}. Give a name from `classes`, or None for the background.")
        return NO_ROW if name is None else self._dataset.classes.index(name)

    @property
    def image(self) -> Ints:
        """The image's number, from 0 in order of id."""
        of_prediction = take_or_fill(self._dataset.predictions.image, self.prediction, NO_ROW)
        image: Ints = np.maximum(of_prediction, take_or_fill(self._dataset.objects.image, self.object, NO_ROW))
        return image

    @property
    def predicted(self) -> Ints:
        """The prediction's class number, or -1."""
        return take_or_fill(self._dataset.predictions.label, self.prediction, NO_ROW)

    @property
    def truth(self) -> Ints:
        """The object's class number, or -1."""
        return take_or_fill(self._dataset.objects.label, self.object, NO_ROW)

    @property
    def score(self) -> Floats:
        """The prediction's score, or NaN."""
        return take_or_fill(self._dataset.predictions.score, self.prediction, np.nan)

    @property
    def outcome(self) -> Ints:
        """The place in `OUTCOMES`."""
        matching = self._diagnosis.ranking.matching
        absorbed = (take_or_fill(matching.flags, self.prediction, 0) & ABSORBED) != 0
        ignored = absorbed | ~take_or_fill(matching.object_counts, self.object, True)
        tests = [ignored, self.prediction < 0, self.object < 0, self.predicted != self.truth]
        return np.select(tests, [IGNORED, MISS, FALSE_ALARM, CONFUSED], CORRECT)

    @property
    def nearest(self) -> Ints:
        """For a false alarm, the row of the object that decided its error type; else -1."""
        return take_or_fill(self._diagnosis.nearest, self._false_alarm, NO_ROW)

    @property
    def nearest_iou(self) -> Floats:
        """For a false alarm, its IoU with the `nearest` object; else NaN."""
        return take_or_fill(self._diagnosis.nearest_iou, self._false_alarm, np.nan)

    @property
    def _false_alarm(self) -> Ints:
        return np.where(self.object < 0, self.prediction, NO_ROW)

    @property
    def found_at(self) -> Floats:
        """For an object that is missed or confused, the threshold that would find it; NaN if none would."""
        finder = take_or_fill(finders(self._diagnosis.ranking.matching), self.object, NO_ROW)
        return take_or_fill(
            self._dataset.predictions.score, np.where(finder == self.prediction, NO_ROW, finder), np.nan
        )

    def columns(self) -> dict[str, NDArray[Any]]:
        """The columns of boxes.csv. What does not apply is None or NaN."""
        return {name: c.to_array() if isinstance(c, Categorical) else c for name, c in self.compact_columns().items()}

    def compact_columns(self) -> dict[str, NDArray[Any] | Categorical]:
        """`columns`, with each text column as its distinct names and a number for each row."""
        dataset, image = self._dataset, self.image
        boxes = {
            "predicted": take_or_fill(dataset.predictions.box, self.prediction, np.nan),
            "truth": take_or_fill(dataset.objects.box, self.object, np.nan),
        }
        return {
            "image": Categorical(dataset.images.names, image),
            "image_id": Categorical(dataset.images.ids, image),
            "outcome": Categorical(OUTCOMES, self.outcome),
            "error": Categorical(ERROR_TYPES, self.error),
            "predicted": Categorical(dataset.classes, self.predicted),
            "truth": Categorical(dataset.classes, self.truth),
            "score": self.score,
            "iou": self.iou,
            **{f"{side}_{name}": box[:, axis] for side, box in boxes.items() for axis, name in enumerate(_SIDES)},
            "nearest_truth": Categorical(dataset.classes, take_or_fill(dataset.objects.label, self.nearest, NO_ROW)),
            "nearest_iou": self.nearest_iou,
            "found_at": self.found_at,
        }

    def records(self, most: int | None = None) -> list[dict[str, Any]]:
        """A plain dict for each row, or for the first few, with None for what does not apply."""
        return records(**self.take(slice(most)).columns())


@dataclass(frozen=True, eq=False, repr=False)
class WorstImages(Frozen):
    """The images that have errors: the most errors first, and among equals the fewest correct boxes."""

    _images: Images
    image: Ints
    """The image's number, from 0 in order of id."""
    correct: Ints
    """Per image, its true positives."""
    confused: Ints
    """Its objects that were given another class."""
    false_alarms: Ints
    """Its predictions that have no object."""
    missed: Ints
    """Its objects that have no prediction."""

    @classmethod
    def of(cls, boxes: BoxTable) -> "WorstImages":
        """From the boxes of a run."""
        images, kinds = boxes._dataset.images, len(OUTCOMES)
        counts = np.bincount(boxes.image * kinds + boxes.outcome, minlength=len(images) * kinds).reshape(-1, kinds)
        errors = counts[:, CONFUSED:IGNORED].sum(axis=1)
        order = np.lexsort((counts[:, CORRECT], -errors))[: np.count_nonzero(errors)]
        return cls(images, order, *counts[order, :IGNORED].T)

    def __len__(self) -> int:
        return len(self.image)

    def columns(self) -> dict[str, NDArray[Any]]:
        """The columns of worst_images.csv."""
        errors = self.confused + self.false_alarms + self.missed
        return {
            "image": np.array(self._images.names, object)[self.image],
            "image_id": np.array(self._images.ids, object)[self.image],
            "errors": errors,
            "missed": self.missed,
            "false_alarms": self.false_alarms,
            "confused": self.confused,
            "correct": self.correct,
            "f1": ratio(2 * self.correct, 2 * self.correct + errors + self.confused),
        }

    def records(self, most: int | None = None) -> list[dict[str, Any]]:
        """A plain dict for each of the worst images."""
        return records(**{name: column[:most] for name, column in self.columns().items()})


def confident_score(boxes: BoxTable) -> float:
    """The score from which an error casts doubt on the label. NaN if no prediction is correct."""
    correct = boxes.score[boxes.outcome == CORRECT]
    return float(np.quantile(correct, _CONFIDENT_QUANTILE, method="lower")) if len(correct) else np.nan


def label_mistakes(boxes: BoxTable, min_score: float) -> BoxTable:
    """Confident confusions, and confident false alarms that no object accounts for, by falling score.

    A class that has no object was never labelled, so its predictions say nothing of the labels.
    """
    outcome = boxes.outcome
    unlabelled = (outcome == FALSE_ALARM) & np.isin(boxes.error, (BACKGROUND, BOTH))
    is_labelled_class = take_or_fill(boxes._diagnosis.ranking.objects, boxes.predicted, 0) > 0
    return boxes.take((unlabelled | (outcome == CONFUSED)) & is_labelled_class & (boxes.score >= min_score)).by_score()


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
    """The objects that count, in an order that does not depend on the file's."""
    rows = np.flatnonzero(boxes._diagnosis.ranking.matching.object_counts)
    objects = boxes._dataset.objects.take(rows)
    return rows.take(np.lexsort((*objects.box.T, objects.label, images.take(objects.image))))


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
