"""One matching under pycocotools' parameters, and the arrays that `COCOeval` derives from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any

import numpy as np

from detect_eval.arrays import Floats, offsets, stable_order
from detect_eval.coco.original import Unsupported
from detect_eval.coco.selection import Malformed, Selection
from detect_eval.geometry import geometry_of
from detect_eval.geometry.shapes import Geometry, candidate_pairs
from detect_eval.matching.first_pass import match
from detect_eval.messages import InputError
from detect_eval.metrics.average_precision import LaneRanking
from detect_eval.metrics.counts import Ranking
from detect_eval.metrics.interpolation import Integral
from detect_eval.options.matching import MatchingOptions
from detect_eval.parallel import thread_map
from detect_eval.protocols import COCO

if TYPE_CHECKING:
    from detect_eval.result import Result

_GEOMETRIES = {"bbox": "box", "segm": "mask", "keypoints": "keypoints"}
_SMALLEST_IOU = 1e-12


@dataclass(frozen=True, eq=False)
class Matched:
    """The selected annotations, matched when first needed. Its methods raise `Unsupported`."""

    selection: Selection
    params: Any

    def check_agreement(self) -> None:
        """Raise `Unsupported` for parameters or ids with which the matcher would not give pycocotools' numbers."""
        params = self.params
        if name := self.selection.miscounted_ids:
            raise Malformed(
                f"{name} has an annotation id below 1, or two annotations with one id, which pycocotools can miscount. "
                "Number the annotations from 1."
            )
        if params.iouType == "keypoints" and not params.useCats:
            raise Malformed("With useCats=0, pycocotools matches no keypoints at all.")
        ious, recall_levels, max_detections = map(np.asarray, (params.iouThrs, params.recThrs, params.maxDets))
        is_usual = (
            all(values.ndim == 1 and values.size for values in (ious, recall_levels, max_detections))
            and (ious > 0).all()
            and (np.diff(recall_levels) >= 0).all()
            and max_detections.dtype.kind in "iu"
            and (max_detections > 0).all()
            and np.shape(params.areaRng)[1:] == (2,)
            and params.useCats in (0, 1)
            and len(set(params.catIds)) == len(params.catIds)
        )
        if not is_usual:
            raise Unsupported

    def tables(self) -> tuple[Floats, Floats, Floats]:
        """Return precision, recall and scores, with pycocotools' axes and its -1 for a class without objects."""
        ranking, protocol = self._ranking, self._ranking.matching.protocol
        shape = len(protocol.size_ranges), len(protocol.max_detections), len(protocol.ious), len(ranking.classes)
        precision, scores = np.full((2, *shape, len(self.params.recThrs)), -1.0)
        recall = np.full(shape, -1.0)
        unlimited, score = LaneRanking.of(ranking), ranking.score.take(ranking.by_class)
        rank = ranking.matching.rank.take(ranking.row).take(ranking.by_class)
        by_limit = [unlimited.only(rank < limit) for limit in protocol.max_detections]
        # Recall 0 is reached at a class's first prediction, whether or not that is a TP.
        top_score = np.append(score, 0).take(np.where(np.diff(unlimited.edges) > 0, unlimited.edges[:-1], -1))

        def fill(size_range: int) -> None:
            objects = unlimited.objects(size_range)
            if not objects.any():
                return
            integral = Integral.of(objects, protocol)
            for limit, ranked in enumerate(by_limit):
                first_iou = 0
                # Each step yields the curves of a few IoU thresholds.
                for curves, (is_tp, position) in ranked.curves(size_range):
                    cells = size_range, limit, slice(first_iou, first_iou + len(is_tp))
                    first_iou += len(is_tp)
                    tp_scores = np.broadcast_to(score.take(position), is_tp.shape)[is_tp]
                    precision[cells] = integral.precision_at_levels(curves)
                    scores[cells] = integral.values_at_levels(curves.true_positives, tp_scores)
                    recall[cells] = curves.true_positives / objects.clip(1)
            scores[size_range, ..., : np.count_nonzero(np.asarray(self.params.recThrs) <= 0)] = top_score[:, None]
            for table in (precision, scores, recall):
                table[size_range, :, :, objects == 0] = -1

        thread_map(fill, range(shape[0]), len(ranking))
        return precision.transpose(2, 4, 3, 0, 1), recall.transpose(2, 3, 0, 1), scores.transpose(2, 4, 3, 0, 1)

    def ious(self) -> dict[tuple[Any, Any], Any]:
        """Return a (predictions, objects) matrix for each image id and category id, or `[]` where it has no cells."""
        params, dataset, matching = self.params, self.selection.dataset, self._ranking.matching
        keys = list(product(params.imgIds, params.catIds if params.useCats else [-1]))
        prediction_key, object_key = (
            rows.image.astype(np.int64) * len(dataset.classes) + rows.label
            for rows in (dataset.predictions, dataset.objects)
        )
        heights = np.bincount(prediction_key, minlength=len(keys)).clip(0, params.maxDets[-1])
        widths = np.bincount(object_key, minlength=len(keys))
        column, by_key = np.empty(len(object_key), np.int64), stable_order(object_key)
        column[by_key] = np.arange(len(object_key)) - offsets(widths).take(object_key.take(by_key))

        # All matrices are views of one flat array.
        pairs = candidate_pairs(self._geometry, prediction_key, object_key, _SMALLEST_IOU)
        pairs = pairs.take(matching.rank.take(pairs.prediction) < params.maxDets[-1])
        pair_key, edges = prediction_key.take(pairs.prediction), offsets(heights * widths)
        cell = matching.rank.take(pairs.prediction) * widths.take(pair_key) + column.take(pairs.object)
        flat = np.zeros(edges[-1])
        flat[edges.take(pair_key) + cell] = pairs.iou
        spans = zip(keys, pairwise(edges.tolist()), widths.tolist(), strict=True)
        return {key: flat[start:end].reshape(-1, width) if end > start else [] for key, (start, end), width in spans}

    @cached_property
    def result(self) -> "Result":
        """The full evaluation of the same annotations. Raises `InputError` as `evaluate` does."""
        # The layers above matching take longer to import than a small evaluation takes to run.
        from detect_eval.evaluation import evaluate_dataset
        from detect_eval.options.run import Options

        params, dataset = self.params, self.selection.dataset
        max_detections = params.maxDets[-1] if params.iouType == "keypoints" else params.maxDets
        ious = None if np.array_equal(params.iouThrs, COCO.ious) else params.iouThrs
        options = Options.of(self._keywords | {"max_detections": max_detections, "ap_ious": ious})
        if params.iouType == "segm":
            masks = geometry_of(dataset, options)
            dataset = replace(
                dataset,
                objects=replace(dataset.objects, box=masks.objects.box),
                predictions=replace(dataset.predictions, box=masks.predictions.box),
            )
        return evaluate_dataset(dataset, options)

    @property
    def _keywords(self) -> dict[str, Any]:
        sigmas = self.params.kpt_oks_sigmas if self.params.iouType == "keypoints" else None
        return {"geometry": _GEOMETRIES[self.params.iouType], "keypoint_sigmas": sigmas}

    @cached_property
    def _geometry(self) -> Geometry:
        try:
            return geometry_of(self.selection.dataset, MatchingOptions.of(self._keywords))
        except InputError:
            raise Unsupported from None

    @cached_property
    def _ranking(self) -> Ranking:
        params, selection, geometry = self.params, self.selection, self._geometry
        protocol = replace(
            COCO,
            ious=tuple(np.asarray(params.iouThrs).tolist()),
            recall_levels=tuple(np.asarray(params.recThrs).tolist()),
            max_detections=tuple(map(int, params.maxDets)),
            size_ranges=tuple((float(low), float(high)) for low, high in params.areaRng),
        )
        options = MatchingOptions.of(self._keywords)
        return Ranking.of(match(selection.dataset, geometry, options, protocol, selection.prediction_area))
