"""AP on bootstrap resamples, where each image counts a whole number of times, without matching again."""

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Floats, Ints, concatenated_ranges, offsets, running_count, starts_run
from detect_eval.matching.lanes import in_each
from detect_eval.metrics.average_precision import LaneRanking
from detect_eval.metrics.counts import Ranking
from detect_eval.metrics.interpolation import Integral, PrecisionAtTP
from detect_eval.protocols import ALL
from detect_eval.statistics.resampling import Resampler, in_blocks

# From this many predictions on, the work takes far longer than starting processes.
_MIN_PREDICTIONS_TO_FORK = 50_000


def resampled_ap(ranking: Ranking, resampler: Resampler, weights: Ints, iou: float | None = None) -> Floats:
    """Return AP at one of the protocol's IoUs, or averaged over all. Shape (resamples, classes); NaN if undefined."""
    protocol = ranking.matching.protocol
    lanes = protocol.lanes_at(iou)
    if not lanes or len(weights) == 0:
        return np.full((len(weights), len(ranking.classes)), np.nan)
    weighted, count = WeightedAP.of(ranking, range(lanes[0], lanes[-1] + 1)), resampler.counter(ranking, np.inf)

    def of_rows(rows: Ints) -> Floats:
        integrals = (Integral.of(objects, protocol) for objects in count(rows).objects)
        return np.array(list(map(weighted.per_class, rows.take(resampler.bundle, axis=1), integrals)))

    return in_blocks(
        of_rows, weights, len(ranking) // 20 + len(resampler.bundle), forks=len(ranking) > _MIN_PREDICTIONS_TO_FORK
    )


class WeightedAP(Struct, frozen=True, eq=False, kw_only=True):
    """The part of computing AP that does not depend on the weights.

    A *curve* is one class in one lane. A *run* is a stretch of its true positives with no false positive between them.
    Precision only rises along a run, whatever the weights, so after interpolation the whole run has that of its end.

    Image 0 has an object, found at score 0.5. Image 1 has none, and an FP at 0.9. Counted three times, that
    FP brings precision down from 1/2 to 1/4:

    >>> from detect_eval import evaluate
    >>> box = {"boxes": [[0, 0, 9, 9]], "labels": [0]}
    >>> result = evaluate([box, {"boxes": [], "labels": []}], [box | {"scores": [0.5]}, box | {"scores": [0.9]}])
    >>> ap, one_object = WeightedAP.of(result.details.ranking), Integral.of(np.array([1]), result.options.rules)
    >>> [ap.per_class(np.array(weights), one_object).item() for weights in ([1, 1], [1, 3], [1, 0])]
    [0.5, 0.25, 1.0]
    """

    lanes: int
    counted_image: Ints
    """The image of each prediction that AP may count, in class order."""
    ignored_image: Ints
    """Curve by curve, the image of each of those that are ignored in its lane."""
    tp_image: Ints
    """Curve by curve, the image of each true positive."""
    run_edges: Ints
    """(runs + 1): where each run starts in `tp_image`."""
    curve_edges: Ints
    """(curves + 1): where each curve starts among the runs."""
    counted_ends: Ints
    """Per run, where it ends in `counted_image`."""
    counted_starts: Ints
    counted_stops: Ints
    """Per curve, where it starts and stops there."""
    ignored_ends: Ints
    """Per run, where it ends in `ignored_image`."""
    ignored_edges: Ints
    """(curves + 1): where each curve starts there."""

    @classmethod
    def of(cls, ranking: Ranking, numbers: range | None = None) -> "WeightedAP":
        """Prepare the lanes with these numbers; by default, those of every IoU."""
        ranked = LaneRanking.within_max_detections(ranking)
        numbers, counted = numbers or ranked.lanes.numbers(ALL), ranked.lanes.in_range(ranked.flags, ALL)
        is_tp = in_each(ranked.is_tp, numbers)
        is_ignored = ~is_tp & (in_each(ranked.matched, numbers) | ~counted.take(ranked.position))
        counted[ranked.position] = True
        counted_image, before = ranking.image.take(ranking.by_class[counted]).astype(np.intp), running_count(counted)

        # A cell is a counted prediction in a lane, numbered lane by lane.
        stride = len(counted_image) + 1
        first_cell = np.arange(len(numbers))[:, None] * stride
        cell = first_cell + before.take(ranked.position)
        tp, ignored = cell[is_tp], cell[is_ignored]
        curve_start = (first_cell + before.take(ranked.edges[:-1])).ravel()

        # This stays the same from one true positive to the next unless a false positive or a new curve comes between.
        gaps = tp - np.arange(len(tp)) - np.searchsorted(ignored, tp) + np.searchsorted(curve_start, tp, "right")
        run_edges = np.append(np.flatnonzero(starts_run(gaps)), len(tp))
        last = tp.take(run_edges[1:] - 1)
        return cls(
            lanes=len(numbers),
            counted_image=counted_image,
            ignored_image=counted_image.take(ignored % stride),
            tp_image=counted_image.take(tp % stride),
            run_edges=run_edges,
            curve_edges=np.append(np.searchsorted(last, curve_start), len(last)),
            counted_ends=last % stride + 1,
            counted_starts=curve_start % stride,
            counted_stops=np.tile(before.take(ranked.edges[1:]), len(numbers)),
            ignored_ends=np.searchsorted(ignored, last),
            ignored_edges=np.append(np.searchsorted(ignored, curve_start), len(ignored)),
        )

    def per_class(self, weights: Ints, integral: Integral) -> Floats:
        """Return each class's AP. `weights` is per image, and `integral` is for the objects under those weights."""
        counted, ignored, true_positives = (
            offsets(weights.take(image)) for image in (self.counted_image, self.ignored_image, self.tp_image)
        )
        runs, true_positives = np.diff(self.curve_edges), true_positives.take(self.run_edges)
        before = counted.take(self.counted_starts) - ignored.take(self.ignored_edges[:-1])
        tp = true_positives[1:] - np.repeat(true_positives.take(self.curve_edges[:-1]), runs)
        kept = counted.take(self.counted_ends) - ignored.take(self.ignored_ends) - np.repeat(before, runs)
        if not integral.protocol.trapezoids:
            curve = np.repeat(np.arange(len(runs)), runs)
            return np.asarray(integral.through_points(curve, tp, tp / np.maximum(kept, 1), self.lanes).mean(axis=0))

        per_curve = np.diff(true_positives.take(self.curve_edges))
        in_all = counted.take(self.counted_stops) - ignored.take(self.ignored_edges[1:]) - before
        each = concatenated_ranges(np.ones_like(per_curve), per_curve)
        precision = each / (each + np.repeat(kept - tp, np.diff(true_positives)))
        curves = PrecisionAtTP(per_curve.reshape(self.lanes, -1), precision, in_all.reshape(self.lanes, -1))
        return np.asarray(integral.average_precision(curves).mean(axis=0))
