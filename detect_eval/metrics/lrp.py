"""Optimal LRP (Oksuz et al., 2018): one error for poor boxes, false alarms and misses, at each class's best cut."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, defined_mean, ratio, running_count, spread
from detect_eval.frozen import Frozen
from detect_eval.metrics.average_precision import within_cap
from detect_eval.metrics.counts import Ranking


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class OptimalLRP(Frozen):
    """By class, at the run's IoU and within the protocol's cap. Lower is better. Undefined values are NaN."""

    error: Floats
    """The least LRP error at any threshold: 0 for a perfect class, and 1 for one that is never found."""
    localisation: Floats
    """There, the true positives' mean of 1 - IoU."""
    false_positive: Floats
    """There, 1 - precision."""
    false_negative: Floats
    """There, 1 - recall."""
    threshold: Floats
    """The lowest score that is kept there."""

    @property
    def mean(self) -> dict[str, float]:
        """The error and its three parts, each averaged over the classes where it is defined."""
        parts = "error", "localisation", "false_positive", "false_negative"
        return {name: defined_mean(getattr(self, name)) for name in parts}


def optimal_lrp(ranking: Ranking) -> OptimalLRP:
    """A false positive never lowers the error, so only the true positives are tried as the last one kept."""
    matching, objects, counted = ranking.matching, ranking.objects, within_cap(ranking)
    is_hit, is_false = (outcome & counted for outcome in ranking.class_outcomes)
    position = np.flatnonzero(is_hit)
    edges = np.searchsorted(position, ranking.class_edges)
    hits, row = np.diff(edges), ranking.row.take(ranking.by_class.take(position))
    label = matching.label.take(row)

    iou = np.empty(len(ranking))
    iou[matching.taken.prediction] = matching.taken.iou
    loss, false_before = np.append(0, np.cumsum(1 - iou.take(row))), running_count(is_false)
    loss = loss[1:] - loss.take(edges.take(label))
    tp = spread(np.ones_like(hits), hits)
    fp, fn = false_before.take(position) - false_before.take(ranking.class_edges.take(label)), objects.take(label) - tp
    error = (loss / (1 - min(matching.options.iou, 1 - 1e-10)) + fp + fn) / (tp + fp + fn)

    found = hits > 0
    least = np.flatnonzero(error == np.repeat(np.minimum.reduceat(error, edges[:-1][found]), hits[found]))
    best = least.take(np.searchsorted(least, edges[:-1][found]))

    def at_best(values: Floats, if_never_found: float = np.nan) -> Floats:
        per_class = np.where(objects > 0, if_never_found, np.nan)
        per_class[found] = values.take(best)
        return per_class

    return OptimalLRP(
        error=at_best(error, 1),
        localisation=at_best(loss / tp),
        false_positive=at_best(fp / (tp + fp)),
        false_negative=at_best(ratio(fn, tp + fn), 1),
        threshold=at_best(matching.score.take(row)),
    )
