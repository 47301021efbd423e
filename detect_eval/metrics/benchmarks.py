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
from detect_eval.messages import Note, Option, info
from detect_eval.metrics.average_precision import AveragePrecision, LaneRanking, within_max_detections
from detect_eval.metrics.counts import OperatingPoints, Ranking
from detect_eval.metrics.matrix import ConfusionMatrix, detection_matrix
from detect_eval.options.matching import MatchingOptions
from detect_eval.parallel import thread_map
from detect_eval.protocols import ALL, ULTRALYTICS, ULTRALYTICS_8_3, Protocol

# The numbers of false positives per image at which the miss rate is read.
RATES = 10 ** np.linspace(-2, 0, 9)
# Ultralytics' grid of confidences, and the width of the moving average that smooths its F1 curve.
_CONFIDENCES = np.linspace(0, 1, 1000)
_SMOOTHED_OVER = 101


def benchmark_numbers(ranking: Ranking, ap: AveragePrecision, miss_rate: "MissRate") -> dict[str, float]:
    """Return the protocol's numbers under its own tool's names, and AP at each IoU that the user named."""
    matching = ranking.matching
    return {
        **(_smoothed_point(ranking) if matching.protocol.has_smoothed_point else {}),
        **ap.numbers,
        **({"MR": miss_rate.log_average} if matching.protocol.has_miss_rate else {}),
        **{f"AP{100 * iou:g}": value for iou, value in ap.by_iou.items() if matching.options.ap_ious},
    }


@dataclass(frozen=True, eq=False, repr=False)
class MissRate(Frozen):
    """The miss rate against false positives per image, at the run's IoU (Dollár et al., 2012).

    It is `result.miss_rate`. If the ground truth does not list its images without boxes, rates per image are NaN.
    """

    _ranking: Ranking

    def __repr__(self) -> str:
        return f"<MissRate: log-average {self.log_average:.3f}>"

    @cached_property
    def log_average(self) -> float:
        """The geometric mean of the miss rate at nine points from 0.01 to 1 FP per image, over all classes."""
        return _log_average(self._micro).item()

    @cached_property
    def per_class(self) -> Floats:
        """The same for each class alone."""
        return read_only(_log_average(_miss_rates(self._ranking)))

    @cached_property
    def threshold(self) -> Floats:
        """The thresholds of the curve over all classes: every distinct score, in descending order."""
        return read_only(self._ranking.score.take(self._ranking.numbers_kept - 1))

    @cached_property
    def false_alarms_per_image(self) -> Floats:
        """The number of false positives per image at each threshold."""
        ranking = self._ranking
        false_positives = running_count(ranking.counted & ~ranking.is_tp).take(ranking.numbers_kept)
        return read_only(ratio(false_positives, ranking.matching.image_count * ranking.matching.images_complete))

    @cached_property
    def miss_rate(self) -> Floats:
        """1 minus the micro recall, at each threshold."""
        ranking = self._ranking
        return read_only(1 - ratio(running_count(ranking.is_tp).take(ranking.numbers_kept), ranking.objects.sum()))

    @cached_property
    def _micro(self) -> Floats:
        # The rates end at one FP per image, so the predictions after the next FP play no part.
        ranking = self._ranking
        last = np.flatnonzero(ranking.counted & ~ranking.is_tp)[ranking.matching.image_count :][:1]
        return _miss_rates((ranking.top(int(ranking.end_of_tie(last)[0])) if len(last) else ranking).as_one_class())

    @property
    def diagnostics(self) -> tuple[Note, ...]:
        """A note if the log-average is 0 although objects are missed at the lowest rates."""
        missed = self._micro.ravel()
        if not missed[0] > missed[-1] == 0:
            return ()
        text = (
            f"The log-average miss rate is 0 only because nothing is missed at {RATES[missed.argmin()]:.2g} false "
            f"positives per image; at 0.01, {missed[0]:.1%} of objects are. It cannot tell such models apart."
        )
        return (info("miss-rate-zero", text),)

    _notes = diagnostics


def _log_average(missed: Floats) -> Floats:
    return np.asarray(missed.prod(axis=0) ** (1 / len(RATES)))


def _miss_rates(ranking: Ranking) -> Floats:
    """Return each class's miss rate at each of `RATES`, as (rates, classes)."""
    matching, classes = ranking.matching, np.arange(len(ranking.objects))
    if not matching.images_complete or matching.image_count == 0:
        return np.full((len(RATES), len(classes)), math.nan)
    # Each rate is read just before the first FP that exceeds it, or under CrowdHuman's rule, that reaches it.
    reaches = matching.protocol.has_miss_rate
    per_image = np.arange(1, matching.image_count + 1) / matching.image_count
    nth = np.searchsorted(per_image, RATES.round(4)) if reaches else np.searchsorted(per_image, RATES + 1e-12)
    false = np.flatnonzero(ranking.class_outcomes[1])
    edges = np.searchsorted(false, ranking.class_edges)
    index = edges[:-1] + nth[:, None]
    exists = index < edges[1:]
    index_in_ranking = ranking.by_class.take(false.take(index[exists]))
    number_kept = np.full(index.shape, len(ranking))
    number_kept[exists] = (
        index_in_ranking if reaches else ranking.number_kept(np.nextafter(ranking.score.take(index_in_ranking), np.inf))
    )
    return 1 - OperatingPoints.of(ranking, np.broadcast_to(classes, number_kept.shape), number_kept).counts().recall


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OptimalLRP(Frozen):
    """The optimal Localisation Recall Precision (LRP) error of each class (Oksuz et al., 2018).

    It combines poor boxes, false positives and false negatives in one number, and lower is better. Each array has one
    value per class, at the run's IoU and within the protocol's max detections. Undefined values are NaN.
    """

    error: Floats
    """The lowest LRP error at any threshold: 0 for a perfect class, and 1 for one that is never found."""
    localisation: Floats
    """The true positives' mean of 1 - IoU, at the best threshold."""
    false_positive: Floats
    """1 - precision at the best threshold."""
    false_negative: Floats
    """1 - recall at the best threshold."""
    threshold: Floats
    """The best threshold: the lowest score that is kept."""

    @property
    def mean(self) -> dict[str, float]:
        """The error and its three parts, each averaged over the classes where it is defined."""
        parts = "error", "localisation", "false_positive", "false_negative"
        return {name: defined_mean(getattr(self, name)) for name in parts}


def optimal_lrp(ranking: Ranking) -> OptimalLRP:
    # A false positive never lowers the error, so only the scores of true positives are tried as thresholds.
    matching, objects, counted = ranking.matching, ranking.objects, within_max_detections(ranking)
    is_tp, is_fp = (outcome & counted for outcome in ranking.class_outcomes)
    position = np.flatnonzero(is_tp)
    edges = np.searchsorted(position, ranking.class_edges)
    true_positives, row = np.diff(edges), ranking.row.take(ranking.by_class.take(position))
    label = matching.label.take(row)

    iou = np.empty(len(ranking))
    iou[matching.matches.prediction] = matching.matches.iou
    loss, fp_before = np.append(0, np.cumsum(1 - iou.take(row))), running_count(is_fp)
    loss = loss[1:] - loss.take(edges.take(label))
    tp = concatenated_ranges(np.ones_like(true_positives), true_positives)
    fp, fn = fp_before.take(position) - fp_before.take(ranking.class_edges.take(label)), objects.take(label) - tp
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
    """Return Ultralytics' P and R: the means over classes at the confidence where the smoothed mean F1 peaks."""
    is_tp, counted = LaneRanking.within_max_detections(ranking).outcomes(0)
    score, labels = ranking.score.take(ranking.by_class), np.flatnonzero(ranking.objects)
    if len(labels) == 0:
        return {"P": np.nan, "R": np.nan}
    precision, recall = np.zeros((2, len(labels), len(_CONFIDENCES)))
    for row, label in enumerate(labels):
        own = slice(*ranking.class_edges[label : label + 2])
        tp, negated_score = np.cumsum(is_tp[own][counted[own]]), -score[own][counted[own]]
        if len(tp):
            precision[row] = np.interp(-_CONFIDENCES, negated_score, tp / np.arange(1, len(tp) + 1), left=1)
            recall[row] = np.interp(-_CONFIDENCES, negated_score, tp / ranking.objects[label], left=0)
    f1 = np.pad((2 * precision * recall / (precision + recall + 1e-16)).mean(axis=0), _SMOOTHED_OVER // 2, "edge")
    peak = np.convolve(f1, np.full(_SMOOTHED_OVER, 1 / _SMOOTHED_OVER), "valid").argmax()
    return {"P": float(precision[:, peak].mean()), "R": float(recall[:, peak].mean())}


def benchmark_matrix(dataset: Dataset, matching: Matching, threshold: float | None) -> ConfusionMatrix | None:
    """Return the matrix that the protocol's tool draws, if it has its own; by default at that tool's threshold."""
    if (rule := matching.protocol.own_matrix) is None:
        return None
    threshold = rule.threshold if threshold is None else threshold
    if matching.geometry not in ("box", "rotated"):  # Ultralytics compares boxes even for masks and poses.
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


def _highest(pairs: Pairs, rows: Ints) -> Pairs:
    """Keep the pair with the highest IoU for each distinct value of `rows`, and the last among equals."""
    order = len(pairs) - 1 - descending_order(pairs.iou[::-1], rows[::-1])[0]
    return pairs.take(order[starts_run(rows.take(order))])


def ultralytics_note(dataset: Dataset, options: MatchingOptions, ap: AveragePrecision) -> tuple[Note, ...]:
    """For Ultralytics' files under the default protocol, return a note on the mAP that Ultralytics prints."""
    is_default = not (options.protocol or options.ap_ious or options.geometry in ("polygon", "mask", "centre"))
    if not (is_default and "yolo" in dataset.facts.get("formats", ()) and ap.coco["AP"] > 0):
        return ()

    def printed(protocol: Protocol) -> tuple[str, str]:
        own = MatchingOptions(
            protocol=protocol.name, geometry=options.geometry, keypoint_sigmas=options.keypoint_sigmas
        )
        matching = match_under_protocol(dataset, own)[1]
        by_iou = np.nanmean(LaneRanking.of(Ranking.of(matching)).measure(ALL)[0], axis=1)
        return f"{by_iou[0]:.3f} and {by_iou.mean():.3f}", matching.geometry

    (current, geometry), (older, _) = thread_map(printed, (ULTRALYTICS, ULTRALYTICS_8_3), len(dataset.predictions))
    ours = f"{ap.coco['AP50']:.3f} and {ap.mean:.3f}"
    opening = "By Ultralytics' rules, mAP50 and mAP50-95 are "
    clipping = "Its validator scores boxes before they are clipped to the image, so it may print less."
    if current == older == ours:
        return (info("ultralytics-map", opening, "the same as here. ", clipping),)
    if current == ours:
        values = f"the same as here, but about {older} in version 8.3"
    else:
        values = f"about {current} (version 8.3: {older}), not {ours}"
    shapes = {"rotated": "scores rotated boxes by ProbIoU, not IoU, and ", "keypoints": "has its own OKS and "}
    reason = f"it {shapes.get(geometry, '')}integrates the precision-recall curve differently"
    advice = " To follow its rules, pass ", Option("protocol", "ultralytics"), "."
    return (info("ultralytics-map", opening, f"{values}: {reason}. ", clipping, advice),)
