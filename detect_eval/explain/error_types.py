"""The error types of TIDE (Bolya et al., 2020): what is wrong with each box, and the AP that fixing it would gain."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, defined_mean
from detect_eval.matching.lanes import ABSORBED, TP, Matching, minimum_iou
from detect_eval.matching.second_pass import Assignment, pairs_within_images
from detect_eval.metrics.average_precision import ap_of_ranked
from detect_eval.metrics.counts import Ranking
from detect_eval.parallel import thread_map

ERROR_TYPES = ("wrong class", "poor localisation", "both", "duplicate", "background", "missed")
WRONG_CLASS, LOCALISATION, BOTH, DUPLICATE, BACKGROUND, MISSED = range(len(ERROR_TYPES))
NO_ERROR = -1
# A prediction that overlaps every object less than this is on the background.
BACKGROUND_IOU = 0.1


@dataclass(frozen=True)
class ErrorType:
    """One of TIDE's six error types. Summed over the types, the two counts equal the run's FP and FN."""

    name: str
    """One of "wrong class", "poor localisation", "both", "duplicate", "background" and "missed"."""
    false_positives: int
    """The number of kept predictions with this error."""
    false_negatives: int
    """The number of objects that were not found because of it."""
    ap_gain: float
    """How much mean AP at the run's IoU rises if only this type is fixed. It does not depend on the threshold."""


@dataclass(frozen=True, eq=False)
class PredictionErrors:
    """The error type of every prediction. It does not depend on the threshold. Arrays have shape (predictions,)."""

    ranking: Ranking
    error: Ints
    """The index in `ERROR_TYPES`. `NO_ERROR` for a TP and for a prediction on an ignored object."""
    nearest: Ints
    """The index of the object that decided the type, or -1."""
    nearest_iou: Floats
    """The IoU with that object, or NaN."""

    @classmethod
    def of(cls, ranking: Ranking) -> "PredictionErrors":
        matching = ranking.matching
        is_fp, match_iou = (matching.flags & (TP | ABSORBED)) == 0, minimum_iou(matching.options)
        pairs = pairs_within_images(
            matching, np.flatnonzero(is_fp), np.flatnonzero(matching.object_counts), min(BACKGROUND_IOU, match_iou)
        )
        same_class = matching.label.take(pairs.prediction) == matching.object_label.take(pairs.object)
        # Each prediction's highest IoU with an object of the same class, and with one of another class.
        best_same, best_other = np.zeros((2, len(is_fp)))
        np.maximum.at(best_same, pairs.prediction, pairs.iou * same_class)
        np.maximum.at(best_other, pairs.prediction, pairs.iou * ~same_class)

        tests_in_order = {
            NO_ERROR: ~is_fp,
            LOCALISATION: (best_same > 0) & (best_same < match_iou),
            WRONG_CLASS: best_other >= match_iou,
            DUPLICATE: best_same >= match_iou,
            BOTH: best_other > 0,
        }
        error = np.select(list(tests_in_order.values()), list(tests_in_order), BACKGROUND).astype(np.int8)
        decided_by_same_class = (error == LOCALISATION) | (error == DUPLICATE)
        iou = np.where(decided_by_same_class, best_same, best_other)
        is_deciding = same_class == decided_by_same_class.take(pairs.prediction)
        is_deciding &= pairs.iou == iou.take(pairs.prediction)
        deciding = pairs.take(is_deciding)
        nearest = np.where(iou > 0, len(matching.object_label), -1)
        np.minimum.at(nearest, deciding.prediction, deciding.object)
        return cls(ranking, error, nearest, np.where(iou > 0, iou, np.nan))

    def near_misses(self, kept: Bools) -> Ints:
        """Return for each object the highest-scored kept prediction that a better class or box would match, or -1."""
        fixable = kept & ((self.error == WRONG_CLASS) | (self.error == LOCALISATION))
        by_score = self.ranking.row[fixable.take(self.ranking.row)]
        first = np.full(len(self.ranking.matching.object_label), len(by_score))
        np.minimum.at(first, self.nearest.take(by_score), np.arange(len(by_score)))
        return np.append(by_score, -1).take(first)

    def types_at(self, assignment: Assignment) -> Ints:
        """Return each prediction's error type at an operating point, where a confusion always has the wrong class.

        TIDE would blame localisation if it also grazes an object of its own class, which contradicts the matrix.
        """
        error = self.error.copy()
        error[assignment.confusions.prediction] = WRONG_CLASS
        return error

    def object_errors(self, assignment: Assignment) -> Ints:
        """Return each object's error type at an operating point: `NO_ERROR` if it was found or is ignored."""
        kept = np.zeros(len(self.error), np.bool_)
        kept[assignment.kept] = True
        error: Ints = np.append(self.error, np.int64(MISSED)).take(self.near_misses(kept))
        error[assignment.confusions.object] = WRONG_CLASS
        error[assignment.true_positives.object] = NO_ERROR
        error[~self.ranking.matching.object_counts] = NO_ERROR
        return error


def matched_predictions(matching: Matching) -> Ints:
    """Return for each object the prediction that is its TP when every prediction is kept, or -1."""
    true_positives = matching.matches.take((matching.flags.take(matching.matches.prediction) & TP) != 0)
    prediction = np.full(len(matching.object_label), -1)
    prediction[true_positives.object] = true_positives.prediction
    return prediction


def error_types(errors: PredictionErrors, assignment: Assignment) -> tuple[float, tuple[ErrorType, ...]]:
    """Return mean AP at the run's IoU, and each error type with its counts and its gain in that AP."""

    def count_types(error: Ints) -> list[int]:
        return [int(count) for count in np.bincount(error[error != NO_ERROR], minlength=len(ERROR_TYPES))]

    ap, *fixed = _ap_with_fixes(errors)
    gains = np.maximum(np.subtract(fixed, ap), 0).tolist()
    counts = (
        count_types(errors.types_at(assignment).take(assignment.kept)),
        count_types(errors.object_errors(assignment)),
    )
    return ap, tuple(map(ErrorType, ERROR_TYPES, *counts, gains))


def _ap_with_fixes(errors: PredictionErrors) -> list[float]:
    """Return mean AP with nothing fixed, followed by mean AP with each type fixed on its own."""
    ranking, matching = errors.ranking, errors.ranking.matching
    unfound = np.flatnonzero(matching.object_counts & (matched_predictions(matching) < 0))
    near_miss = errors.near_misses(np.ones(len(ranking), np.bool_)).take(unfound)
    # An object can be gained only once: its best near miss becomes a TP, and the others are removed.
    gained_class = np.full(len(ranking), -1, np.int32)
    gained_class[near_miss[near_miss >= 0]] = matching.object_label.take(unfound[near_miss >= 0])
    error, gained_class = errors.error.take(ranking.row), gained_class.take(ranking.row)
    missed = np.bincount(matching.object_label.take(unfound[near_miss < 0]), minlength=len(ranking.classes))

    def with_fixed(kind: int | None) -> float:
        fixed = error == kind if kind is not None else np.zeros(len(error), np.bool_)
        gained = fixed & (gained_class >= 0)
        remaining = np.flatnonzero((ranking.counted & ~fixed) | gained)
        label = np.where(gained, gained_class, ranking.label).take(remaining)
        objects = ranking.objects - missed if kind == MISSED else ranking.objects
        is_tp = (ranking.is_tp | gained).take(remaining)
        return defined_mean(ap_of_ranked(label, is_tp, objects, matching.protocol))

    return thread_map(with_fixed, [None, *range(len(ERROR_TYPES))])
