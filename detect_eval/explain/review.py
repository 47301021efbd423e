"""What to look at first: the worst images, and the errors that may be the labels' fault."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Ints, ratio
from detect_eval.data.dataset import Images
from detect_eval.explain.boxes import CONFUSED, CORRECT, FALSE_ALARM, IGNORED, OUTCOMES, BoxTable
from detect_eval.explain.error_types import BACKGROUND, BOTH
from detect_eval.plain import records

# A prediction is confident if it scores at least as high as this share of the correct ones.
_CONFIDENT_QUANTILE = 0.25


@dataclass(frozen=True, eq=False)
class WorstImages:
    """The images that have errors: the most errors first, and among equals the fewest correct boxes."""

    images: Images
    image: Ints
    """The place in `images`."""
    correct: Ints
    confused: Ints
    false_alarms: Ints
    missed: Ints

    @classmethod
    def of(cls, boxes: BoxTable) -> "WorstImages":
        images, kinds = boxes.dataset.images, len(OUTCOMES)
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
            "image": np.array(self.images.names, object)[self.image],
            "image_id": np.array(self.images.ids, object)[self.image],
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
    """Confident confusions, and confident false alarms that no object accounts for, by falling score."""
    outcome = boxes.outcome
    unlabelled = (outcome == FALSE_ALARM) & np.isin(boxes.error, (BACKGROUND, BOTH))
    return boxes.take((unlabelled | (outcome == CONFUSED)) & (boxes.score >= min_score)).by_score()
