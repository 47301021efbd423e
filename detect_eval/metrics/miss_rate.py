"""The miss rate against false alarms per image, and its log-average (Dollár et al., 2012)."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detect_eval.arrays import Floats, ratio, running_count
from detect_eval.frozen import Frozen, read_only
from detect_eval.metrics.counts import Cuts, Ranking

# The false alarms per image at which the miss rate is read.
RATES = 10 ** np.linspace(-2, 0, 9)


@dataclass(frozen=True, eq=False, repr=False)
class MissRate(Frozen):
    """The share of objects missed, at the run's IoU, as the threshold falls.

    Where nothing lists the images without boxes, false alarms per image are unknown, and so NaN.
    """

    _ranking: Ranking

    def __repr__(self) -> str:
        return f"<MissRate: log-average {self.log_average:.3f}>"

    @cached_property
    def log_average(self) -> float:
        """The geometric mean of the miss rate at nine rates from 0.01 to 1 false alarm per image; classes pooled."""
        return _log_averages(self._ranking.pooled()).item()

    @cached_property
    def per_class(self) -> Floats:
        """The same for each class alone."""
        return read_only(_log_averages(self._ranking))

    @cached_property
    def threshold(self) -> Floats:
        """The points of the pooled curve: every distinct score, falling."""
        return read_only(self._ranking.score.take(self._ranking.cuts - 1))

    @cached_property
    def false_alarms_per_image(self) -> Floats:
        """At each threshold."""
        ranking = self._ranking
        false_alarms = running_count(ranking.counted & ~ranking.hit).take(ranking.cuts)
        return read_only(ratio(false_alarms, ranking.matching.image_count * ranking.matching.images_complete))

    @cached_property
    def miss_rate(self) -> Floats:
        """At each threshold: 1 minus the pooled recall."""
        ranking = self._ranking
        return read_only(1 - ratio(running_count(ranking.hit).take(ranking.cuts), ranking.objects.sum()))


def _log_averages(ranking: Ranking) -> Floats:
    matching, classes = ranking.matching, np.arange(len(ranking.objects))
    if not matching.images_complete or matching.image_count == 0:
        return np.full(len(classes), math.nan)
    # Each rate is read just before one false alarm: the first that passes it, or under CrowdHuman's rule, reaches it.
    reaches = matching.protocol.has_miss_rate
    per_image = np.arange(1, matching.image_count + 1) / matching.image_count
    nth = np.searchsorted(per_image, RATES.round(4)) if reaches else np.searchsorted(per_image, RATES + 1e-12)
    false = np.flatnonzero(ranking.class_outcomes[1])
    edges = np.searchsorted(false, ranking.class_edges)
    index = edges[:-1] + nth[:, None]
    exists = index < edges[1:]
    place = ranking.by_class.take(false.take(index[exists]))
    cut = np.full(index.shape, len(ranking))
    cut[exists] = place if reaches else ranking.cut_at(np.nextafter(ranking.score.take(place), np.inf))
    missed = 1 - Cuts.of(ranking, np.broadcast_to(classes, cut.shape), cut).counts().recall
    return np.asarray(missed.prod(axis=0) ** (1 / len(RATES)))
