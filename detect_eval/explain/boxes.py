"""The table of boxes behind the confusion matrix, the worst images, and the changes between two models."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Categorical, Floats, Ints, descending_order, ratio, take_or_fill
from detect_eval.data.dataset import Dataset, Images, Rows
from detect_eval.explain.error_types import BACKGROUND, BOTH, ERROR_TYPES, PredictionErrors, matched_predictions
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
_BOX_COLUMNS = ("left", "top", "width", "height")
# A prediction is confident if its score reaches this quantile of the true positives' scores.
_CONFIDENT_QUANTILE = 0.25
# False alarms are loosely placed, so two of them need not overlap much to be the same mistake.
_SAME_FALSE_ALARM_IOU = 0.3


@dataclass(frozen=True, eq=False, repr=False)
class BoxTable(Frozen):
    """The boxes behind the confusion matrix, with one row for each count in it.

    A row is a prediction with its matched object, a prediction alone, or an object alone. Ignored boxes have rows too.
    All arrays have shape (rows,). `pandas.DataFrame(table.columns())` makes a data frame.
    """

    _dataset: Dataset
    _errors: PredictionErrors
    prediction: Ints
    """The prediction's index among all predictions, ordered by image. -1 if the row has none."""
    object: Ints
    """The object's index among all objects, ordered by image. -1 if the row has none."""
    iou: Floats
    """The IoU of the prediction and the object. NaN unless the row has both."""
    error: Ints
    """The error type, as an index into the keys of `Explanation.error_types`. -1 if the row is not an error."""

    @classmethod
    def of(cls, dataset: Dataset, errors: PredictionErrors, assignment: Assignment) -> "BoxTable":
        """Build the table, ordered by image and then by descending score, with each image's misses last."""
        pairs = (assignment.true_positives, assignment.confusions, assignment.absorbed)
        ignored = np.flatnonzero(~errors.ranking.matching.object_counts)
        false_alarms = assignment.false_alarms
        alone = np.concatenate([assignment.missed, np.setdiff1d(ignored, assignment.absorbed.object)])
        prediction = np.concatenate([*(p.prediction for p in pairs), false_alarms, np.full(len(alone), NO_ROW)])
        objects = np.concatenate([*(p.object for p in pairs), np.full(len(false_alarms), NO_ROW), alone])
        iou = np.concatenate([*(p.iou for p in pairs), np.full(len(false_alarms) + len(alone), np.nan)])
        error = take_or_fill(errors.types_at(assignment), prediction, NO_ROW)
        error[prediction < 0] = errors.object_errors(assignment).take(alone)
        table = cls(dataset, errors, prediction, objects, iou, error)
        return table.by_score(within=table.image)

    def __len__(self) -> int:
        return len(self.prediction)

    def __repr__(self) -> str:
        counts = zip(OUTCOMES, np.bincount(self.outcome).tolist(), strict=False)
        return f"BoxTable({', '.join(f'{count:,} {name}' for name, count in counts if count)})"

    def take(self, rows: Ints | Bools | slice) -> "BoxTable":
        """Return the rows selected by indices, a boolean mask or a slice."""
        return replace(self, **{name: getattr(self, name)[rows] for name in ("prediction", "object", "iou", "error")})

    def by_score(self, within: Ints | None = None) -> "BoxTable":
        """Return the rows by descending score, misses last. `within` gives each row a group to sort by first."""
        score = self.score
        return self.take(descending_order(np.nan_to_num(score, nan=np.nanmin(score, initial=0) - 1), within)[0])

    def cell(self, predicted: str | None, truth: str | None) -> "BoxTable":
        """Return the rows that one cell of the confusion matrix counts, by descending score.

        Parameters
        ----------
        predicted, truth : str or None
            The cell's predicted and true class. None is the background.

        Returns
        -------
        BoxTable
        """
        row, column = (self._class_index(name) for name in (predicted, truth))
        return self.take((self.predicted == row) & (self.truth == column) & (self.outcome != IGNORED)).by_score()

    def _class_index(self, name: str | None) -> int:
        if name is not None and name not in self._dataset.classes:
            raise InputError(
                f"There is no class {name!r}. Give a name from `classes`, or None for the background.",
                code="unknown-class",
            )
        return NO_ROW if name is None else self._dataset.classes.index(name)

    @property
    def image(self) -> Ints:
        """The image's index, with images ordered by id."""
        of_prediction = take_or_fill(self._dataset.predictions.image, self.prediction, NO_ROW)
        image: Ints = np.maximum(of_prediction, take_or_fill(self._dataset.objects.image, self.object, NO_ROW))
        return image

    @property
    def predicted(self) -> Ints:
        """The prediction's class index, or -1."""
        return take_or_fill(self._dataset.predictions.label, self.prediction, NO_ROW)

    @property
    def truth(self) -> Ints:
        """The object's class index, or -1."""
        return take_or_fill(self._dataset.objects.label, self.object, NO_ROW)

    @property
    def score(self) -> Floats:
        """The prediction's score, or NaN."""
        return take_or_fill(self._dataset.predictions.score, self.prediction, np.nan)

    @property
    def outcome(self) -> Ints:
        """0 for correct, 1 for confused, 2 for a false alarm, 3 for missed and 4 for ignored."""
        matching = self._errors.ranking.matching
        absorbed = (take_or_fill(matching.flags, self.prediction, 0) & ABSORBED) != 0
        ignored = absorbed | ~take_or_fill(matching.object_counts, self.object, True)
        tests = [ignored, self.prediction < 0, self.object < 0, self.predicted != self.truth]
        return np.select(tests, [IGNORED, MISS, FALSE_ALARM, CONFUSED], CORRECT)

    @property
    def nearest(self) -> Ints:
        """For a false alarm, the index of the object that decided its error type. Otherwise -1."""
        return take_or_fill(self._errors.nearest, self._false_alarm, NO_ROW)

    @property
    def nearest_iou(self) -> Floats:
        """For a false alarm, its IoU with the `nearest` object. Otherwise NaN."""
        return take_or_fill(self._errors.nearest_iou, self._false_alarm, np.nan)

    @property
    def _false_alarm(self) -> Ints:
        return np.where(self.object < 0, self.prediction, NO_ROW)

    @property
    def found_at(self) -> Floats:
        """For an object that is missed or confused, the highest threshold that would find it. NaN if none would."""
        match = take_or_fill(matched_predictions(self._errors.ranking.matching), self.object, NO_ROW)
        unused_match = np.where(match == self.prediction, NO_ROW, match)
        return take_or_fill(self._dataset.predictions.score, unused_match, np.nan)

    def columns(self) -> dict[str, NDArray[Any]]:
        """Return the columns of boxes.csv by name. A value that does not apply is None or NaN."""
        return {name: c.to_array() if isinstance(c, Categorical) else c for name, c in self.compact_columns().items()}

    def compact_columns(self) -> dict[str, NDArray[Any] | Categorical]:
        """Return `columns`, with each text column stored as its distinct values and an index for each row."""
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
            **{f"{kind}_{name}": box[:, axis] for kind, box in boxes.items() for axis, name in enumerate(_BOX_COLUMNS)},
            "nearest_truth": Categorical(dataset.classes, take_or_fill(dataset.objects.label, self.nearest, NO_ROW)),
            "nearest_iou": self.nearest_iou,
            "found_at": self.found_at,
        }

    def records(self, most: int | None = None) -> list[dict[str, Any]]:
        """Return a dict for each row, or for the first `most` rows. A value that does not apply is None."""
        return records(**self.take(slice(most)).columns())


@dataclass(frozen=True, eq=False, repr=False)
class WorstImages(Frozen):
    """The images that have errors, ranked by most errors and then by fewest correct boxes. Arrays are per image."""

    _images: Images
    image: Ints
    """The image's index, with images ordered by id."""
    correct: Ints
    """The number of true positives."""
    confused: Ints
    """The number of objects that were given another class."""
    false_alarms: Ints
    """The number of predictions that match no object."""
    missed: Ints
    """The number of objects that match no prediction."""

    @classmethod
    def of(cls, boxes: BoxTable) -> "WorstImages":
        """Count the outcomes in each image, and rank the images."""
        images, kinds = boxes._dataset.images, len(OUTCOMES)
        counts = np.bincount(boxes.image * kinds + boxes.outcome, minlength=len(images) * kinds).reshape(-1, kinds)
        errors = counts[:, CONFUSED:IGNORED].sum(axis=1)
        order = np.lexsort((counts[:, CORRECT], -errors))[: np.count_nonzero(errors)]
        return cls(images, order, *counts[order, :IGNORED].T)

    def __len__(self) -> int:
        return len(self.image)

    def columns(self) -> dict[str, NDArray[Any]]:
        """Return the columns of worst_images.csv by name."""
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
        """Return a dict for each image, or for the first `most` images."""
        return records(**{name: column[:most] for name, column in self.columns().items()})


def confident_score(boxes: BoxTable) -> float:
    """Return the score from which an error suggests a label mistake. NaN if no prediction is correct."""
    correct = boxes.score[boxes.outcome == CORRECT]
    return float(np.quantile(correct, _CONFIDENT_QUANTILE, method="lower")) if len(correct) else np.nan


def label_mistakes(boxes: BoxTable, min_score: float) -> BoxTable:
    """Return the confident confusions and the confident false alarms on no object, by descending score.

    Classes without objects are left out: nobody labelled them, so their predictions reveal no mistake.
    """
    outcome = boxes.outcome
    unlabelled = (outcome == FALSE_ALARM) & np.isin(boxes.error, (BACKGROUND, BOTH))
    is_labelled_class = take_or_fill(boxes._errors.ranking.objects, boxes.predicted, 0) > 0
    return boxes.take((unlabelled | (outcome == CONFUSED)) & is_labelled_class & (boxes.score >= min_score)).by_score()


@dataclass(frozen=True, eq=False)
class Changes:
    """What changed from an old model to a new one."""

    found: Ints
    """Shape (2, objects): the objects that only the new model finds, as indices in the old and the new data set."""
    lost: Ints
    """The same for the objects that only the old model finds."""
    removed: Ints
    """The old model's false alarms that the new one does not repeat, by descending score."""
    added: Ints
    """The new model's false alarms that the old one did not have, by descending score."""

    @classmethod
    def of(cls, old: BoxTable, new: BoxTable, old_images: Ints, new_images: Ints) -> "Changes":
        """Compare two runs on one ground truth. `old_images` and `new_images` map their images to common indices."""
        objects = np.stack([_objects(old, old_images), _objects(new, new_images)])
        found_before, found_now = (
            np.isin(rows, boxes.object[boxes.outcome == CORRECT])
            for rows, boxes in zip(objects, (old, new), strict=True)
        )
        (before, old_boxes), (after, new_boxes) = _false_alarms(old, old_images), _false_alarms(new, new_images)
        stayed, repeated = _match_false_alarms(old_boxes, new_boxes)
        return cls(
            objects[:, found_now & ~found_before],
            objects[:, found_before & ~found_now],
            np.delete(before, stayed),
            np.delete(after, repeated),
        )


def _objects(boxes: BoxTable, images: Ints) -> Ints:
    """Return the indices of the objects that are not ignored, in an order that is the same for every model."""
    rows = np.flatnonzero(boxes._errors.ranking.matching.object_counts)
    objects = boxes._dataset.objects.take(rows)
    return rows.take(np.lexsort((*objects.box.T, objects.label, images.take(objects.image))))


def _false_alarms(boxes: BoxTable, images: Ints) -> tuple[Ints, Rows]:
    rows = boxes.take(boxes.outcome == FALSE_ALARM).by_score().prediction
    predictions = boxes._dataset.predictions.take(rows)
    # When centres are compared, each becomes a square as wide as the matching distance in every direction.
    if radius := boxes._errors.ranking.matching.measure.radius:
        corner = predictions.box[:, :2] + predictions.box[:, 2:] / 2 - radius
        predictions = replace(predictions, box=np.hstack([corner, np.full_like(corner, 2 * radius)]))
    return rows, replace(predictions, image=images.take(predictions.image))


def _match_false_alarms(old: Rows, new: Rows) -> tuple[Ints, Ints]:
    """Match the boxes one to one, whatever their classes, and return the indices of the matched old and new ones."""
    has_partner, free = np.zeros(len(old), np.bool_), np.ones(len(new), np.uint8)
    for pairs in by_preference(overlapping_boxes(old, new, _SAME_FALSE_ALARM_IOU), np.arange(len(old))):
        lanes, reusable = np.ones(len(pairs), np.uint8), np.zeros(len(new), np.bool_)
        has_partner[pairs.prediction[match_in_order(pairs.prediction, pairs.object, lanes, free, reusable) > 0]] = True
    return np.flatnonzero(has_partner), np.flatnonzero(free == 0)
