"""The paired bootstrap: every model is scored on the same resamples of the images, with no rematching."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, Ints, defined_mean
from detect_eval.comparison.weighted_ap import WeightedAP
from detect_eval.deploy.resampling import GroupCounts
from detect_eval.metrics.ap import RECALL_LEVELS, RecallSteps
from detect_eval.metrics.counts import ClassCounts
from detect_eval.parallel import thread_map
from detect_eval.result import Result

_RESAMPLES_AT_ONCE = 10


@dataclass(frozen=True, eq=False)
class _Model:
    group_of_image: Ints
    kept: GroupCounts
    """Under the key `2 * class` the false positives at the model's threshold, and under the next the true ones."""
    ap: WeightedAP

    @classmethod
    def of(cls, result: Result, group_of_image: Ints) -> "_Model":
        ranking = result.ranking
        cut = len(ranking) if result.threshold is None else ranking.cut_at(result.threshold)
        kept = np.flatnonzero(ranking.counted[:cut])
        key = 2 * ranking.label.take(kept) + ranking.hit.take(kept)
        return cls(
            group_of_image, GroupCounts.of(key, group_of_image.take(ranking.image[kept])), WeightedAP.of(ranking)
        )

    def scores(self, weights: Ints, steps: Sequence[RecallSteps]) -> Floats:
        """(resamples, 2): mean F1 and mAP."""
        scores = np.empty((len(weights), 2))
        kept = _dense(self.kept, weights, 2 * len(steps[0].objects))
        for row, step in enumerate(steps):
            fp, tp = kept[row, ::2], kept[row, 1::2]
            counts = ClassCounts(tp, fp, step.objects - tp)
            ap = self.ap.per_class(weights[row].take(self.group_of_image), step)
            scores[row] = counts.mean_of(counts.f1), defined_mean(ap)
        return scores


def resampled_scores(results: Sequence[Result], groups: Sequence[Ints], weights: Ints) -> Floats:
    """(models, resamples, 2): mean F1 at each model's own threshold, and mAP. NaN where no object was drawn.

    The results have the same classes and objects. `groups` gives, per model, the group of each of its images, and
    `weights`, as (resamples, groups), how often each group is drawn.
    """
    if len(weights) == 0:
        return np.zeros((len(results), 0, 2))
    models = [_Model.of(result, group) for result, group in zip(results, groups, strict=True)]
    matching = results[0].matching
    counted, levels = matching.object_counts, RECALL_LEVELS[matching.options.protocol]
    objects = GroupCounts.of(matching.object_label[counted], groups[0].take(matching.object_image[counted]))

    def score(first: int) -> Floats:
        block = weights[first : first + _RESAMPLES_AT_ONCE]
        steps = [RecallSteps.of(row, levels) for row in _dense(objects, block, len(matching.classes))]
        return np.stack([model.scores(block, steps) for model in models])

    return np.concatenate(thread_map(score, range(0, len(weights), _RESAMPLES_AT_ONCE)), axis=1)


def _dense(counts: GroupCounts, weights: Ints, keys: int) -> Ints:
    table = np.zeros((len(weights), keys), np.int64)
    table[:, counts.keys] = counts.weighted(weights)
    return table
