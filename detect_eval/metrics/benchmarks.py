"""What a benchmark's own tool prints beside AP; and why Ultralytics' mAP is not COCO's."""

from dataclasses import replace

import numpy as np

from detect_eval.arrays import Ints, falling_order, starts_run
from detect_eval.data.dataset import Dataset
from detect_eval.geometry import geometry_of
from detect_eval.geometry.shapes import Pairs
from detect_eval.matching.lanes import Matching
from detect_eval.matching.preparation import match_under_protocol
from detect_eval.matching.second_pass import Assignment, match_by_score, pairs_within_images
from detect_eval.messages import Aside
from detect_eval.metrics.average_precision import AveragePrecision, LaneRanking
from detect_eval.metrics.counts import Ranking
from detect_eval.metrics.matrix import ConfusionMatrix, detection_matrix
from detect_eval.metrics.miss_rate import MissRate
from detect_eval.options.matching import MatchingOptions
from detect_eval.protocols import ALL, ULTRALYTICS, ULTRALYTICS_8_3, Protocol

_CONFIDENCES = np.linspace(0, 1, 1000)
_SMOOTHED_OVER = 101


def benchmark_numbers(ranking: Ranking, ap: AveragePrecision, miss_rate: MissRate) -> dict[str, float]:
    """The protocol's numbers under its own tool's names, and AP at each IoU that the user named."""
    matching = ranking.matching
    return {
        **(_smoothed_point(ranking) if matching.protocol.has_smoothed_point else {}),
        **ap.numbers,
        **({"MR": miss_rate.log_average} if matching.protocol.has_miss_rate else {}),
        **{f"AP{100 * iou:g}": value for iou, value in ap.by_iou.items() if matching.options.ap_ious},
    }


def _smoothed_point(ranking: Ranking) -> dict[str, float]:
    """Ultralytics' P and R: the classes' means, on a grid of confidences, where their smoothed mean F1 peaks."""
    hit, counted = LaneRanking.within_cap(ranking).outcomes(0)
    score, labels = ranking.score.take(ranking.by_class), np.flatnonzero(ranking.objects)
    if len(labels) == 0:
        return {"P": np.nan, "R": np.nan}
    precision, recall = np.zeros((2, len(labels), len(_CONFIDENCES)))
    for row, label in enumerate(labels):
        own = slice(*ranking.class_edges[label : label + 2])
        tp, rising = np.cumsum(hit[own][counted[own]]), -score[own][counted[own]]
        if len(tp):
            precision[row] = np.interp(-_CONFIDENCES, rising, tp / np.arange(1, len(tp) + 1), left=1)
            recall[row] = np.interp(-_CONFIDENCES, rising, tp / ranking.objects[label], left=0)
    f1 = np.pad((2 * precision * recall / (precision + recall + 1e-16)).mean(axis=0), _SMOOTHED_OVER // 2, "edge")
    peak = np.convolve(f1, np.full(_SMOOTHED_OVER, 1 / _SMOOTHED_OVER), "valid").argmax()
    return {"P": float(precision[:, peak].mean()), "R": float(recall[:, peak].mean())}


def benchmark_matrix(dataset: Dataset, matching: Matching, threshold: float | None) -> ConfusionMatrix | None:
    """The matrix that the protocol's tool draws, if it has its own; by default at that tool's threshold."""
    if (rule := matching.protocol.own_matrix) is None:
        return None
    threshold = rule.threshold if threshold is None else threshold
    if matching.geometry not in ("box", "rotated"):  # Also for masks and poses, it compares boxes.
        matching = replace(matching, overlaps=geometry_of(dataset, MatchingOptions(geometry="box")))
    kept, free = matching.score > threshold, matching.object_counts
    pairs = pairs_within_images(matching, np.flatnonzero(kept), np.flatnonzero(free), float(np.nextafter(rule.iou, 1)))
    if rule.by_overlap:
        pairs = _highest(pairs, pairs.prediction)
        pairs = pairs.take(np.lexsort((pairs.prediction, -matching.score.take(pairs.prediction))))
        pairs = _highest(pairs, pairs.object)
    else:
        pairs, _ = match_by_score(matching, pairs, kept.view(np.uint8), free.astype(np.uint8), first_of_equals=True)
    rows, none = np.flatnonzero(kept), Pairs.concatenate([])
    kept[pairs.prediction] = free[pairs.object] = False
    assignment = Assignment(rows, pairs, none, none, np.flatnonzero(kept), np.flatnonzero(free))
    return replace(detection_matrix(matching, assignment, threshold), iou=rule.iou)


def _highest(pairs: Pairs, side: Ints) -> Pairs:
    """For each row on one side, its pair with the highest IoU; the last among equals."""
    order = len(pairs) - 1 - falling_order(pairs.iou[::-1], side[::-1])[0]
    return pairs.take(order[starts_run(side.take(order))])


def ultralytics_note(dataset: Dataset, options: MatchingOptions, ap: AveragePrecision) -> tuple[str, ...]:
    """For Ultralytics' files under the default protocol: the mAP that it prints, and why that is another."""
    usual = not (options.protocol or options.ap_ious or options.geometry in ("polygon", "mask", "centre"))
    if not (usual and "yolo" in dataset.facts.get("formats", ()) and ap.coco["AP"] > 0):
        return ()

    def printed(protocol: Protocol) -> tuple[str, str]:
        own = MatchingOptions(
            protocol=protocol.name, geometry=options.geometry, keypoint_sigmas=options.keypoint_sigmas
        )
        matching = match_under_protocol(dataset, own)[1]
        by_iou = np.nanmean(LaneRanking.of(Ranking.of(matching)).measure(ALL)[0], axis=1)
        return f"{by_iou[0]:.3f} and {by_iou.mean():.3f}", matching.geometry

    (now, geometry), (before, _) = printed(ULTRALYTICS), printed(ULTRALYTICS_8_3)
    shapes = {"rotated": "scores rotated boxes by ProbIoU, not IoU, and ", "keypoints": "has its own OKS and "}
    return (
        Aside(
            f"By Ultralytics' rules, mAP50 and mAP50-95 are {now} (version 8.3: {before}), not {ap.coco['AP50']:.3f} "
            f"and {ap.mean:.3f}: it {shapes.get(geometry, '')}integrates the curve another way. "
            "See --protocol ultralytics."
        ),
    )
