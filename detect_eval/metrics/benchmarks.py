"""What benchmarks report beside AP: the log-average miss rate, optimal LRP, and Ultralytics' P, R and matrix."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detect_eval.arrays import (
    Floats,
    Ints,
    concatenated_ranges,
    defined_mean,
    descending_order,
    ratio,
    running_count,
    starts_run,
)
from detect_eval.data.dataset import Dataset
from detect_eval.frozen import Frozen, read_only
from detect_eval.geometry import geometry_of
from detect_eval.geometry.shapes import Pairs
from detect_eval.matching.lanes import Matching
from detect_eval.matching.preparation import match_under_protocol
from detect_eval.matching.second_pass import Assignment, match_by_score, pairs_within_images
from detect_eval.messages import Aside
from detect_eval.metrics.average_precision import AveragePrecision, LaneRanking, within_max_detections
from detect_eval.metrics.counts import OperatingPoints, Ranking
from detect_eval.metrics.matrix import ConfusionMatrix, detection_matrix
from detect_eval.options.matching import MatchingOptions
from detect_eval.parallel import thread_map
from detect_eval.protocols import ALL, ULTRALYTICS, ULTRALYTICS_8_3, Protocol

# The false alarms per image at which the miss rate is read.
RATES = 10 ** np.linspace(-2, 0, 9)
# Ultralytics' grid, and how many of its points it averages.
_CONFIDENCES = np.linspace(0, 1, 1000)
_SMOOTHED_OVER = 101


def benchmark_numbers(ranking: Ranking, ap: AveragePrecision, miss_rate: "MissRate") -> dict[str, float]:
    """The protocol's numbers under its own tool's names, and AP at each IoU that the user named."""
    matching = ranking.matching
    return {
        **(_smoothed_point(ranking) if matching.protocol.has_smoothed_point else {}),
        **ap.numbers,
        **({"MR": miss_rate.log_average} if matching.protocol.has_miss_rate else {}),
        **{f"AP{100 * iou:g}": value for iou, value in ap.by_iou.items() if matching.options.ap_ious},
    }


@dataclass(frozen=True, eq=False, repr=False)
class MissRate(Frozen):
    """The share of objects missed, at the run's IoU, as the threshold falls (Dollár et al., 2012).

    Where nothing lists the images without boxes, false alarms per image are unknown, and so NaN.
    """

    _ranking: Ranking

    def __repr__(self) -> str:
        return f"<MissRate: log-average {self.log_average:.3f}>"

    @cached_property
    def log_average(self) -> float:
        """The geometric mean of the miss rate at nine rates from 0.01 to 1 false alarm per image; classes pooled."""
        return _log_average(self._pooled).item()

    @cached_property
    def per_class(self) -> Floats:
        """The same for each class alone."""
        return read_only(_log_average(_miss_rates(self._ranking)))

    @cached_property
    def threshold(self) -> Floats:
        """The points of the pooled curve: every distinct score, falling."""
        return read_only(self._ranking.score.take(self._ranking.cuts - 1))

    @cached_property
    def false_alarms_per_image(self) -> Floats:
        """At each threshold."""
        ranking = self._ranking
        false_alarms = running_count(ranking.counted & ~ranking.is_tp).take(ranking.cuts)
        return read_only(ratio(false_alarms, ranking.matching.image_count * ranking.matching.images_complete))

    @cached_property
    def miss_rate(self) -> Floats:
        """At each threshold: 1 minus the pooled recall."""
        ranking = self._ranking
        return read_only(1 - ratio(running_count(ranking.is_tp).take(ranking.cuts), ranking.objects.sum()))

    @cached_property
    def _pooled(self) -> Floats:
        return _miss_rates(self._ranking.pooled())

    @property
    def _notes(self) -> list[str]:
        missed = self._pooled.ravel()
        if not missed[0] > missed[-1] == 0:
            return []
        return [
            Aside(
                f"The log-average miss rate is 0 only because nothing is missed at {RATES[missed.argmin()]:.2g} false "
                f"alarms per image; at 0.01, {missed[0]:.1%} are. It cannot tell such models apart."
            )
        ]


def _log_average(missed: Floats) -> Floats:
    return np.asarray(missed.prod(axis=0) ** (1 / len(RATES)))


def _miss_rates(ranking: Ranking) -> Floats:
    """(rates, classes)."""
    matching, classes = ranking.matching, np.arange(len(ranking.objects))
    if not matching.images_complete or matching.image_count == 0:
        return np.full((len(RATES), len(classes)), math.nan)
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
    cut[exists] = place if reaches else ranking.number_kept(np.nextafter(ranking.score.take(place), np.inf))
    return 1 - OperatingPoints.of(ranking, np.broadcast_to(classes, cut.shape), cut).counts().recall


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OptimalLRP(Frozen):
    """One error for poor boxes, false alarms and misses (Oksuz et al., 2018). Lower is better.

    Each array is by class, at the run's IoU and within the protocol's cap. Undefined values are NaN.
    """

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
    matching, objects, counted = ranking.matching, ranking.objects, within_max_detections(ranking)
    is_hit, is_false = (outcome & counted for outcome in ranking.class_outcomes)
    position = np.flatnonzero(is_hit)
    edges = np.searchsorted(position, ranking.class_edges)
    true_positives, row = np.diff(edges), ranking.row.take(ranking.by_class.take(position))
    label = matching.label.take(row)

    iou = np.empty(len(ranking))
    iou[matching.matches.prediction] = matching.matches.iou
    loss, false_before = np.append(0, np.cumsum(1 - iou.take(row))), running_count(is_false)
    loss = loss[1:] - loss.take(edges.take(label))
    tp = concatenated_ranges(np.ones_like(true_positives), true_positives)
    fp, fn = false_before.take(position) - false_before.take(ranking.class_edges.take(label)), objects.take(label) - tp
    error = (loss / (1 - min(matching.options.iou, 1 - 1e-10)) + fp + fn) / (tp + fp + fn)

    found = true_positives > 0
    least = np.flatnonzero(error == np.repeat(np.minimum.reduceat(error, edges[:-1][found]), true_positives[found]))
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


def _smoothed_point(ranking: Ranking) -> dict[str, float]:
    """Ultralytics' P and R: the classes' means, on a grid of confidences, where their smoothed mean F1 peaks."""
    is_tp, counted = LaneRanking.within_max_detections(ranking).outcomes(0)
    score, labels = ranking.score.take(ranking.by_class), np.flatnonzero(ranking.objects)
    if len(labels) == 0:
        return {"P": np.nan, "R": np.nan}
    precision, recall = np.zeros((2, len(labels), len(_CONFIDENCES)))
    for row, label in enumerate(labels):
        own = slice(*ranking.class_edges[label : label + 2])
        tp, rising = np.cumsum(is_tp[own][counted[own]]), -score[own][counted[own]]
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
    order = len(pairs) - 1 - descending_order(pairs.iou[::-1], side[::-1])[0]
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

    (now, geometry), (before, _) = thread_map(printed, (ULTRALYTICS, ULTRALYTICS_8_3), len(dataset.predictions))
    shapes = {"rotated": "scores rotated boxes by ProbIoU, not IoU, and ", "keypoints": "has its own OKS and "}
    ours = f"{ap.coco['AP50']:.3f} and {ap.mean:.3f}"
    if now == before == ours:
        return (Aside("By Ultralytics' rules, mAP50 and mAP50-95 are the same as AP50 and AP here."),)
    found = (
        f"the same as here, but {before} in version 8.3"
        if now == ours
        else f"{now} (version 8.3: {before}), not {ours}"
    )
    why = f"it {shapes.get(geometry, '')}integrates the curve another way"
    return (Aside(f"By Ultralytics' rules, mAP50 and mAP50-95 are {found}: {why}. See --protocol ultralytics."),)
