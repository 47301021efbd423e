"""Per-class AP when each image counts some whole number of times, from the one matching."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, Ints, offsets, running_count, starts_run
from detect_eval.matching.lanes import OVER_CAP, STEPS
from detect_eval.metrics.average_precision import Lanes, RecallSteps
from detect_eval.metrics.counts import Ranking


@dataclass(frozen=True, kw_only=True, eq=False)
class WeightedAP:
    """All that does not depend on the weights.

    A *curve* is one class in one lane. A *run* is a stretch of its true positives with no false positive between them.
    Precision only rises along a run, whatever the weights, so after interpolation the whole run has that of its end.
    """

    lanes: int
    counted_image: Ints
    """The image of each prediction that AP counts, in class order."""
    excused_image: Ints
    """Curve by curve, the image of each of those that took an ignored object."""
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
    excused_ends: Ints
    excused_starts: Ints

    @classmethod
    def of(cls, ranking: Ranking) -> "WeightedAP":
        contenders, is_coco = Lanes.of(ranking), ranking.matching.options.protocol == "coco"
        lanes = STEPS if is_coco else 1
        counted = (ranking.class_flags & (1 | OVER_CAP * is_coco)) == 1
        counted_image, before = ranking.image.take(ranking.by_class[counted]).astype(np.intp), running_count(counted)
        bits = np.left_shift(1, np.arange(lanes)).astype(np.uint64)[:, None]
        eligible = counted.take(contenders.position)

        # A cell is a counted prediction in a lane, numbered lane by lane.
        side = len(counted_image) + 1
        cell = np.arange(lanes)[:, None] * side + before.take(contenders.position)
        hit = cell[((contenders.found & bits) != 0) & eligible]
        excused = cell[((contenders.took & ~contenders.found & bits) != 0) & eligible]
        curve_start = (np.arange(lanes)[:, None] * side + before.take(ranking.class_edges[:-1])).ravel()

        # This stays the same from one true positive to the next unless a false positive or a new curve comes between.
        gaps = hit - np.arange(len(hit)) - np.searchsorted(excused, hit) + np.searchsorted(curve_start, hit, "right")
        run_edges = np.append(np.flatnonzero(starts_run(gaps)), len(hit))
        last = hit.take(run_edges[1:] - 1)
        return cls(
            lanes=lanes,
            counted_image=counted_image,
            excused_image=counted_image.take(excused % side),
            hit_image=counted_image.take(hit % side),
            run_edges=run_edges,
            curve_edges=np.append(np.searchsorted(last, curve_start), len(last)),
            counted_ends=last % side + 1,
            counted_starts=curve_start % side,
            excused_ends=np.searchsorted(excused, last),
            excused_starts=np.searchsorted(excused, curve_start),
        )

    def per_class(self, weights: Ints, steps: RecallSteps) -> Floats:
        """`weights` is per image, and `steps` is for the objects under those weights."""
        counted, excused, hits = (
            offsets(weights.take(image)) for image in (self.counted_image, self.excused_image, self.hit_image)
        )
        runs, hits = np.diff(self.curve_edges), hits.take(self.run_edges)
        tp = hits[1:] - np.repeat(hits.take(self.curve_edges[:-1]), runs)
        kept = counted.take(self.counted_ends) - excused.take(self.excused_ends)
        kept -= np.repeat(counted.take(self.counted_starts) - excused.take(self.excused_starts), runs)
        precision = np.repeat(tp / np.maximum(kept, 1), np.diff(hits))
        per_curve = np.diff(hits.take(self.curve_edges)).reshape(self.lanes, -1)
        ap: Floats = steps.average_precision(per_curve, precision).mean(axis=0)
        return ap
