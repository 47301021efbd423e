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
BACKGROUND_IOU = 0.1


@dataclass(frozen=True)
class ErrorType:
    """One kind of error. Over all kinds, the two counts add up to the run's FP and FN."""

    name: str
    """One of "wrong class", "poor localisation", "both", "duplicate", "background" and "missed"."""
    false_positives: int
    """The kept predictions with this error."""
    false_negatives: int
    """The objects that were not found because of it."""
    ap_gain: float
    """How much mean AP at the run's IoU rises if this kind alone is fixed. It does not depend on the threshold."""


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What is wrong with each prediction. As with its match, that does not depend on the threshold."""

    ranking: Ranking
    error: Ints
    """Per prediction, its place in `ERROR_TYPES`; `NO_ERROR` for a hit and for one on an ignored object."""
    nearest: Ints
    """Per prediction, the object that decided its type, or -1."""
    nearest_iou: Floats

    @classmethod
    def of(cls, ranking: Ranking) -> "Diagnosis":
        matching = ranking.matching
        wrong, enough = (matching.flags & (TP | ABSORBED)) == 0, minimum_iou(matching.options)
        pairs = pairs_within_images(
            matching, np.flatnonzero(wrong), np.flatnonzero(matching.object_counts), min(BACKGROUND_IOU, enough)
        )
        own = matching.label.take(pairs.prediction) == matching.object_label.take(pairs.object)
        best_own, best_other = np.zeros((2, len(wrong)))
        np.maximum.at(best_own, pairs.prediction, pairs.iou * own)
        np.maximum.at(best_other, pairs.prediction, pairs.iou * ~own)

        tests_in_order = {
            NO_ERROR: ~wrong,
            LOCALISATION: (best_own > 0) & (best_own < enough),
            WRONG_CLASS: best_other >= enough,
            DUPLICATE: best_own >= enough,
            BOTH: best_other > 0,
        }
        error = np.select(list(tests_in_order.values()), list(tests_in_order), BACKGROUND).astype(np.int8)
        by_own = (error == LOCALISATION) | (error == DUPLICATE)
        iou = np.where(by_own, best_own, best_other)
        deciding = pairs.take((own == by_own.take(pairs.prediction)) & (pairs.iou == iou.take(pairs.prediction)))
        nearest = np.where(iou > 0, len(matching.object_label), -1)
        np.minimum.at(nearest, deciding.prediction, deciding.object)
        return cls(ranking, error, nearest, np.where(iou > 0, iou, np.nan))

    def near_misses(self, kept: Bools) -> Ints:
        """Per object: the best-scored kept prediction that a better class or box would put on it, or -1."""
        fixable = kept & ((self.error == WRONG_CLASS) | (self.error == LOCALISATION))
        by_score = self.ranking.row[fixable.take(self.ranking.row)]
        first = np.full(len(self.ranking.matching.object_label), len(by_score))
        np.minimum.at(first, self.nearest.take(by_score), np.arange(len(by_score)))
        return np.append(by_score, -1).take(first)

    def object_errors(self, assignment: Assignment) -> Ints:
        """Per object, why it was not found at an operating point; `NO_ERROR` if it was, or is ignored."""
        kept = np.zeros(len(self.error), np.bool_)
        kept[assignment.kept] = True
        error: Ints = np.append(self.error, np.int64(MISSED)).take(self.near_misses(kept))
        error[assignment.true_positives.object] = NO_ERROR
        error[~self.ranking.matching.object_counts] = NO_ERROR
        return error


def finders(matching: Matching) -> Ints:
    """Per object, the prediction that finds it at a low enough threshold, or -1."""
    true_positives = matching.matches.take((matching.flags.take(matching.matches.prediction) & TP) != 0)
    finder = np.full(len(matching.object_label), -1)
    finder[true_positives.object] = true_positives.prediction
    return finder


def error_types(diagnosis: Diagnosis, assignment: Assignment) -> tuple[float, tuple[ErrorType, ...]]:
    """Mean AP at the run's IoU as it stands, and each type's counts and gain."""

    def tally(error: Ints) -> list[int]:
        return [int(count) for count in np.bincount(error[error != NO_ERROR], minlength=len(ERROR_TYPES))]

    ap, *fixed = _ap_with_fixes(diagnosis)
    gains = np.maximum(np.subtract(fixed, ap), 0).tolist()
    counts = tally(diagnosis.error.take(assignment.kept)), tally(diagnosis.object_errors(assignment))
    return ap, tuple(map(ErrorType, ERROR_TYPES, *counts, gains))


def _ap_with_fixes(diagnosis: Diagnosis) -> list[float]:
    """Mean AP with nothing fixed, and then with each type fixed alone."""
    ranking, matching = diagnosis.ranking, diagnosis.ranking.matching
    unfound = np.flatnonzero(matching.object_counts & (finders(matching) < 0))
    near_miss = diagnosis.near_misses(np.ones(len(ranking), np.bool_)).take(unfound)
    # An object can be gained only once: its best near miss becomes a hit, and the others are removed.
    gained_class = np.full(len(ranking), -1, np.int32)
    gained_class[near_miss[near_miss >= 0]] = matching.object_label.take(unfound[near_miss >= 0])
    error, gained_class = diagnosis.error.take(ranking.row), gained_class.take(ranking.row)
    missed = np.bincount(matching.object_label.take(unfound[near_miss < 0]), minlength=len(ranking.classes))

    def with_fixed(kind: int | None) -> float:
        fixed = error == kind if kind is not None else np.zeros(len(error), np.bool_)
        gained = fixed & (gained_class >= 0)
        left = np.flatnonzero((ranking.counted & ~fixed) | gained)
        label = np.where(gained, gained_class, ranking.label).take(left)
        objects = ranking.objects - missed * (kind == MISSED)
        return defined_mean(ap_of_ranked(label, (ranking.is_tp | gained).take(left), objects, matching.protocol))

    return thread_map(with_fixed, [None, *range(len(ERROR_TYPES))])
