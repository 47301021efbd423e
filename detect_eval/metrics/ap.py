"""Average precision, from the precision at each true positive."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, offsets, ratio, spread, starts_run

# The recall levels at which each protocol samples precision; None is the area under the whole curve.
# The floats are those of the reference implementations, whose rounding decides exact ties.
RECALL_LEVELS: dict[str, Floats | None] = {
    "coco": np.linspace(0, 1, 101),
    "voc": None,
    "voc07": np.arange(0, 1.1, 0.1),
    "dota": np.arange(0, 1.1, 0.1),
}


@dataclass(frozen=True, eq=False)
class RecallSteps:
    """For given object counts: which true positives are the first to reach a recall level, class by class."""

    objects: Ints
    label: Ints
    nth: Ints
    """The step is its class's nth true positive, from 0."""
    weight: Ints
    """How many recall levels it is the first to reach."""
    levels: Ints | int
    """How many recall levels a class has."""

    @classmethod
    def of(cls, objects: Ints, levels: Floats | None) -> "RecallSteps":
        label = np.repeat(np.arange(len(objects)), objects)
        nth = spread(np.zeros_like(objects), objects)
        if levels is None:
            return cls(objects, label, nth, np.ones_like(nth), objects)
        reached = np.searchsorted(levels, (nth + 1) / objects.take(label), side="right")
        weight = np.where(starts_run(label), reached, np.diff(reached, prepend=0))
        step = np.flatnonzero(weight > 0)
        return cls(objects, label.take(step), nth.take(step), weight.take(step), len(levels))

    def average_precision(self, hits: Ints, precision: Floats) -> Floats:
        """AP as (matchings, classes), NaN for a class without objects.

        `hits` is (matchings, classes): how many true positives each has. `precision` holds the precision at each of
        those, matching by matching and class by class, by falling score.
        """
        matching, step = np.nonzero(self.nth < hits.take(self.label, axis=1))
        curve = matching * hits.shape[1] + self.label.take(step)
        area: NDArray[Any] = np.zeros(hits.size)
        if len(step):
            best = np.maximum.reduceat(precision, offsets(hits.ravel()).take(curve) + self.nth.take(step))
            # Interpolate: the best precision at this recall or any higher. The offset keeps the curves apart.
            lifted = best - 2 * (np.cumsum(starts_run(curve)) - 1)
            is_peak = lifted == np.maximum.accumulate(lifted[::-1])[::-1]
            peak = np.flatnonzero(is_peak)
            weight = np.diff(np.cumsum(self.weight.take(step)).take(peak), prepend=0)
            area = np.bincount(curve.take(peak), best.take(peak) * weight, minlength=hits.size)
        return ratio(area.reshape(hits.shape), self.levels * (self.objects > 0))
