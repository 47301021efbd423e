"""Per-class AP when each image counts some whole number of times, from the one matching."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, Ints, offsets, running_count, starts_run
from detect_eval.matching.lanes import in_each
from detect_eval.metrics.average_precision import Integral, LaneRanking
from detect_eval.metrics.counts import Ranking
from detect_eval.protocols import ALL


@dataclass(frozen=True, kw_only=True, eq=False)
class WeightedAP:
    """All that does not depend on the weights.

    A *curve* is one class in one lane. A *run* is a stretch of its true positives with no false positive between them.
    Precision only rises along a run, whatever the weights, so after interpolation the whole run has that of its end.

    Image 0 has an object, found at score 0.5. Image 1 has none, and a false alarm at 0.9. Counted three times, that
    false alarm brings precision down from 1/2 to 1/4:

    >>> from detect_eval import evaluate
    >>> box = {"boxes": [[0, 0, 9, 9]], "labels": [0]}
    >>> result = evaluate([box, {"boxes": [], "labels": []}], [box | {"scores": [0.5]}, box | {"scores": [0.9]}])
    >>> ap, one_object = WeightedAP.of(result._ranking), Integral.of(np.array([1]), result.options.rules)
    >>> [ap.per_class(np.array(weights), one_object).item() for weights in ([1, 1], [1, 3], [1, 0])]
    [0.5, 0.25, 1.0]
    """

    lanes: int
    counted_image: Ints
    """The image of each prediction that AP may count, in class order."""
    absorbed_image: Ints
    """Curve by curve, the image of each of those that matched an ignored object."""
    hit_image: Ints
    """Curve by curve, the image of each true positive."""
    run_edges: Ints
    """(runs + 1): where each run starts in `hit_image`."""
    curve_edges: Ints
    """(curves + 1): where each curve starts among the runs."""
    counted_ends: Ints
    """Per run, where it ends in `counted_image`."""
    counted_starts: Ints
    """Per curve, where it starts there."""
    absorbed_ends: Ints
    absorbed_starts: Ints

    @classmethod
    def of(cls, ranking: Ranking) -> "WeightedAP":
        ranked = LaneRanking.of(ranking).within_cap()
        numbers = ranked.lanes.numbers(ALL)
        counted = ranked.lanes.in_range(ranked.flags, ALL)
        counted_image, before = ranking.image.take(ranking.by_class[counted]).astype(np.intp), running_count(counted)

        # A cell is a counted prediction in a lane, numbered lane by lane.
        side = len(counted_image) + 1
        first_cell = np.arange(len(numbers))[:, None] * side
        cell = first_cell + before.take(ranked.position)
        hit, absorbed = cell[in_each(ranked.hit, numbers)], cell[in_each(ranked.matched & ~ranked.hit, numbers)]
        curve_start = (first_cell + before.take(ranked.edges[:-1])).ravel()

        # This stays the same from one true positive to the next unless a false positive or a new curve comes between.
        gaps = hit - np.arange(len(hit)) - np.searchsorted(absorbed, hit) + np.searchsorted(curve_start, hit, "right")
        run_edges = np.append(np.flatnonzero(starts_run(gaps)), len(hit))
        last = hit.take(run_edges[1:] - 1)
        return cls(
            lanes=len(numbers),
            counted_image=counted_image,
            absorbed_image=counted_image.take(absorbed % side),
            hit_image=counted_image.take(hit % side),
            run_edges=run_edges,
            curve_edges=np.append(np.searchsorted(last, curve_start), len(last)),
            counted_ends=last % side + 1,
            counted_starts=curve_start % side,
            absorbed_ends=np.searchsorted(absorbed, last),
            absorbed_starts=np.searchsorted(absorbed, curve_start),
        )

    def per_class(self, weights: Ints, integral: Integral) -> Floats:
        """`weights` is per image, and `integral` is for the objects under those weights."""
        counted, absorbed, hits = (
            offsets(weights.take(image)) for image in (self.counted_image, self.absorbed_image, self.hit_image)
        )
        runs, hits = np.diff(self.curve_edges), hits.take(self.run_edges)
        tp = hits[1:] - np.repeat(hits.take(self.curve_edges[:-1]), runs)
        kept = counted.take(self.counted_ends) - absorbed.take(self.absorbed_ends)
        kept -= np.repeat(counted.take(self.counted_starts) - absorbed.take(self.absorbed_starts), runs)
        precision = np.repeat(tp / np.maximum(kept, 1), np.diff(hits))
        per_curve = np.diff(hits.take(self.curve_edges)).reshape(self.lanes, -1)
        ap: Floats = integral.average_precision(per_curve, precision).mean(axis=0)
        return ap
