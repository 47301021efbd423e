"""A stand-in for pycocotools' `COCOeval`, on the one matcher.

from detect_eval.coco import COCOeval  # in place of: from pycocotools.cocoeval import COCOeval
"""

import copy
import pickle
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import compress, pairwise, product, repeat
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools.cocoeval import COCOeval as _Original
from pycocotools.cocoeval import Params

from detect_eval.arrays import Floats, Ints, offsets, packed, packed_rows, stable_order
from detect_eval.data.dataset import Dataset, Detections, Images, Objects
from detect_eval.data.inputs import distinct_names
from detect_eval.evaluation import evaluate_dataset
from detect_eval.geometry import geometry_of
from detect_eval.geometry.shapes import candidate_pairs
from detect_eval.matching.first_pass import match
from detect_eval.messages import InputError
from detect_eval.metrics.average_precision import LaneRanking
from detect_eval.metrics.counts import Ranking
from detect_eval.metrics.interpolation import Integral
from detect_eval.options.run import Options
from detect_eval.parallel import thread_map
from detect_eval.protocols import COCO, Protocol
from detect_eval.result import Result

__all__ = ["COCOeval", "Params"]

_GEOMETRIES = {"bbox": "box", "segm": "mask", "keypoints": "keypoints"}
_LEAST_OVERLAP = 1e-12
# Each column is a pass over the dicts, so they are taken as many at a time as stay in the cache.
_RECORDS_AT_ONCE = 2048
_BAD_IDS = (
    "cocoGt has an annotation with id 0, or two with one id. pycocotools miscounts those and detect_eval does not, so "
    "their numbers differ. Number the annotations from 1 to make them agree."
)

Annotation = dict[str, Any]


class COCOeval:
    """Takes pycocotools' `COCO` objects and `params`, and gives its `stats`, its summary and its `eval` arrays.

    It keeps no records for single images (`evalImgs`), and leaves the annotations as they were.

    Args:
        cocoGt: The ground truth.
        cocoDt: The predictions, as from `cocoGt.loadRes`.
        iouType: "bbox", "segm" or "keypoints".
    """

    def __init__(self, cocoGt: Any = None, cocoDt: Any = None, iouType: Any = "segm") -> None:
        if iouType not in _GEOMETRIES:
            raise InputError(f"iouType is one of {', '.join(_GEOMETRIES)}, not {iouType!r}.")
        self.cocoGt, self.cocoDt = cocoGt, cocoDt
        self.params: Any = Params(iouType)
        """pycocotools' own `Params`."""
        self.eval: dict[str, Any] = {}
        """After `accumulate()`: the arrays "precision", "recall" and "scores", with pycocotools' axes."""
        self.stats: Any = []
        """After `summarize()`: the twelve numbers, or the ten for keypoints. -1 stands for undefined."""
        self._run: _Run | None = None
        if cocoGt is not None:
            self.params.imgIds, self.params.catIds = sorted(cocoGt.getImgIds()), sorted(cocoGt.getCatIds())

    def evaluate(self) -> None:
        """Match the predictions with the objects."""
        params = self.params
        if self.cocoGt is None or self.cocoDt is None:
            raise InputError("COCOeval needs both cocoGt and cocoDt before evaluate().")
        if params.useSegm is not None:
            params.iouType = "segm" if params.useSegm == 1 else "bbox"
        params.imgIds, params.maxDets = np.unique(params.imgIds).tolist(), sorted(params.maxDets)
        if params.useCats:
            params.catIds = np.unique(params.catIds).tolist()
        self._run, self.eval = _Run(self.cocoGt, self.cocoDt, copy.deepcopy(params)), {}
        self._evaluated_with = pickle.dumps(vars(params))

    def accumulate(self, p: Any = None) -> None:
        """Fill `eval`. If the params have changed since `evaluate()`, or others are given, it matches again."""
        self._evaluated()
        self.params = self.params if p is None else p
        if pickle.dumps(vars(self.params)) != self._evaluated_with:
            self.evaluate()
        precision, recall, scores = self._evaluated().tables()
        arrays = {"precision": precision, "recall": recall, "scores": scores}
        self.eval = {"params": self.params, "counts": list(precision.shape), **arrays}

    def summarize(self) -> None:
        """Print the summary and fill `stats`, both by pycocotools' own code."""
        if not self.eval:
            raise InputError("Call accumulate() before summarize().")
        _Original.summarize(self)  # type: ignore[arg-type]

    @property
    def result(self) -> Result:
        """The full result for the same boxes, IoUs and caps: matrix, curves, threshold, figures and report."""
        return self._evaluated().result

    @property
    def ious(self) -> dict[tuple[Any, Any], Any]:
        """By image id and category id: the overlaps of the capped predictions, by falling score, with the objects."""
        return self._evaluated().overlaps

    def _evaluated(self) -> "_Run":
        if self._run is None:
            raise InputError("Call evaluate() first.")
        return self._run

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"detect_eval's COCOeval has no {name!r}: it keeps no records for single images, and has none of the steps "
            "that make them. To evaluate batch by batch or across processes, use detect_eval.Accumulator. "
            "In Detectron2, pass use_fast_impl=False."
        )


class _Run:
    """One matching under one set of params."""

    def __init__(self, truth: Any, found: Any, params: Any) -> None:
        protocol, self.params = _protocol(params), params
        sigmas = params.kpt_oks_sigmas if params.iouType == "keypoints" else None
        self.keywords = {"geometry": _GEOMETRIES[params.iouType], "keypoint_sigmas": sigmas}
        options = Options.of(self.keywords)
        self.dataset, area = _dataset(truth, found, params)
        self.geometry = geometry_of(self.dataset, options)
        self.ranking = Ranking.of(match(self.dataset, self.geometry, options, protocol, area))

    def tables(self) -> tuple[Floats, Floats, Floats]:
        """Precision, recall and scores, with pycocotools' axes and its -1."""
        ranking, protocol = self.ranking, self.ranking.matching.protocol
        shape = len(protocol.size_ranges), len(protocol.max_detections), len(protocol.ious), len(ranking.classes)
        precision, scores = np.full((2, *shape, len(self.params.recThrs)), -1.0)
        recall = np.full(shape, -1.0)
        every, score = LaneRanking.of(ranking), ranking.score.take(ranking.by_class)
        rank = ranking.matching.rank.take(ranking.row).take(ranking.by_class)
        capped = [every.only(rank < cap) for cap in protocol.max_detections]
        # Recall 0 is reached at a class's first prediction, whatever became of that one.
        best = np.append(score, 0).take(np.where(np.diff(every.edges) > 0, every.edges[:-1], -1))

        def fill(size: int) -> None:
            objects = every.objects(size)
            integral, has_objects = Integral.of(objects, protocol), objects > 0
            for cap, ranked in enumerate(capped if objects.any() else []):
                first = 0
                for curves, (is_hit, position) in ranked.curves(size):
                    cells, first = (size, cap, slice(first, first + len(is_hit))), first + len(is_hit)
                    at_hits = np.broadcast_to(score.take(position), is_hit.shape)[is_hit]
                    precision[cells] = integral.precision_at_levels(curves)
                    scores[cells] = integral.values_at_levels(curves.true_positives, at_hits)
                    recall[cells] = curves.true_positives / objects.clip(1)
            scores[size, ..., : np.count_nonzero(np.asarray(self.params.recThrs) <= 0)] = best[:, None]
            for table in (precision, scores, recall):
                table[size, :, :, ~has_objects] = -1

        thread_map(fill, range(shape[0]), len(ranking))
        return precision.transpose(2, 4, 3, 0, 1), recall.transpose(2, 3, 0, 1), scores.transpose(2, 4, 3, 0, 1)

    @cached_property
    def result(self) -> Result:
        params, dataset = self.params, self.dataset
        max_detections = params.maxDets if params.iouType != "keypoints" else params.maxDets[-1]
        ious = None if np.array_equal(params.iouThrs, COCO.ious) else params.iouThrs
        options = Options.of(self.keywords | {"max_detections": max_detections, "ap_ious": ious})
        if params.iouType == "segm":
            dataset = replace(
                dataset,
                objects=replace(dataset.objects, box=self.geometry.objects.box),
                predictions=replace(dataset.predictions, box=self.geometry.predictions.box),
            )
        return evaluate_dataset(dataset, options)

    @cached_property
    def overlaps(self) -> dict[tuple[Any, Any], Any]:
        params, matching = self.params, self.ranking.matching
        keys = list(product(params.imgIds, params.catIds if params.useCats else [-1]))
        ours, theirs = (
            rows.image.astype(np.int64) * len(matching.classes) + rows.label
            for rows in (self.dataset.predictions, self.dataset.objects)
        )
        rows, columns = (
            np.bincount(ours, minlength=len(keys)).clip(0, params.maxDets[-1]),
            np.bincount(theirs, minlength=len(keys)),
        )
        column, by_group = np.empty(len(theirs), np.int64), stable_order(theirs)
        column[by_group] = np.arange(len(theirs)) - offsets(columns).take(theirs.take(by_group))
        pairs = candidate_pairs(self.geometry, ours, theirs, _LEAST_OVERLAP)
        pairs = pairs.take(matching.rank.take(pairs.prediction) < params.maxDets[-1])
        group, edges = ours.take(pairs.prediction), offsets(rows * columns)
        flat = np.zeros(edges[-1])
        cell = matching.rank.take(pairs.prediction) * columns.take(group) + column.take(pairs.object)
        flat[edges.take(group) + cell] = pairs.iou
        spans = zip(keys, pairwise(edges.tolist()), columns.tolist(), strict=True)
        return {key: flat[start:end].reshape(-1, width) if end > start else [] for key, (start, end), width in spans}


def _protocol(params: Any) -> Protocol:
    ious, levels, max_detections = (np.asarray(values) for values in (params.iouThrs, params.recThrs, params.maxDets))
    needs = {
        "iouThrs must be one or more IoUs above 0": ious.size and (ious > 0).all(),
        "recThrs must be one or more rising recall levels": levels.size and (np.diff(levels) >= 0).all(),
        "maxDets must be one or more whole numbers from 1": max_detections.size
        and max_detections.dtype.kind in "iu"
        and (max_detections > 0).all(),
        "areaRng must be one or more pairs of areas": np.shape(params.areaRng)[1:] == (2,),
        f"iouType must be one of {', '.join(_GEOMETRIES)}": params.iouType in _GEOMETRIES,
    }
    for need in [need for need, met in needs.items() if not met][:1]:
        raise InputError(f"In COCOeval's params, {need}.")
    return replace(
        COCO,
        ious=tuple(ious.tolist()),
        recall_levels=tuple(levels.tolist()),
        max_detections=tuple(max_detections.tolist()),
        size_ranges=tuple((float(low), float(high)) for low, high in params.areaRng),
    )


def _dataset(truth: Any, found: Any, params: Any) -> tuple[Dataset, Floats]:
    """The boxes that the params choose, as pycocotools reads them; and the area that each prediction states."""
    true, predicted = _columns(truth, "cocoGt", params), _columns(found, "cocoDt", params)
    ids, area = true.pop("id").tolist(), predicted.pop("area")
    if 0 in ids or len(set(ids)) < len(ids):
        warnings.warn(_BAD_IDS, stacklevel=4)
    images = [truth.imgs.get(key, {}) for key in params.imgIds]
    names = [str(truth.cats.get(key, {}).get("name", key)) for key in params.catIds] if params.useCats else ["object"]
    dataset = Dataset(
        classes=tuple(distinct_names(names, params.catIds)),
        images=Images(
            ids=params.imgIds,
            names=[str(image.get("file_name", key)) for key, image in zip(params.imgIds, images, strict=True)],
            sizes=np.array([(image.get("width"), image.get("height")) for image in images], np.float64).reshape(-1, 2),
        ),
        objects=Objects(**true),
        predictions=Detections(**predicted),
    )
    return dataset, area


def _columns(side: Any, name: str, params: Any) -> dict[str, Any]:
    """Of the annotations that the params choose, by image. Without `useCats`, pycocotools orders them by class next."""
    records = list(side.dataset.get("annotations", []))
    indices = [{value: place for place, value in enumerate(ids)} for ids in (params.imgIds, params.catIds)]
    some = (records[start : start + _RECORDS_AT_ONCE] for start in range(0, len(records) or 1, _RECORDS_AT_ONCE))
    parts = [_Annotations(few, name, *indices).columns(params.iouType) for few in some]
    parts = [part for part in parts if len(part["image"])] or parts[:1]
    if len({part["keypoints"].shape[1] for part in parts if "keypoints" in part}) > 1:
        raise InputError(f"{name}: the annotations' 'keypoints' differ in length. Give all the same number.")
    columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    key = columns["image"].astype(np.int64) * len(params.catIds) + columns["label"] * (not params.useCats)
    columns["label"] *= bool(params.useCats)
    if (np.diff(key) < 0).any():
        order = stable_order(key)
        return {key: column.take(order, axis=0) for key, column in columns.items()}
    return columns


class _Annotations:
    """A few of one side, less those of other images and classes than the params'."""

    def __init__(self, records: list[Annotation], name: str, images: dict[Any, int], classes: dict[Any, int]) -> None:
        self.records, self.name = records, name
        image, label = self._places("image_id", images), self._places("category_id", classes)
        chosen = (image >= 0) & (label >= 0)
        self.image, self.label = image[chosen], label[chosen]
        if not chosen.all():
            self.records = list(compress(records, chosen.tolist()))

    def columns(self, kind: str) -> dict[str, Any]:
        count = len(self.records)
        columns: dict[str, Any] = {"image": self.image, "label": self.label, "area": self._numbers("area")}
        if kind == "segm":
            segments = self._column("segmentation", lambda values: np.fromiter(values, object, count))
            columns |= {"box": np.zeros((count, 4)), "segments": segments}
        else:
            columns["box"] = box = self._numbers("bbox", 4)
            self._refuse("bbox", np.minimum(box[:, 2], box[:, 3]) < 0, "has a negative width or height")
        if kind == "keypoints" and count:
            length = len(self.records[0].get("keypoints", ()))
            columns["keypoints"] = self._numbers("keypoints", length).reshape(count, -1, 3)
        if self.name == "cocoDt":
            return columns | {"score": self._numbers("score")}
        crowd = np.array([bool(record.get("iscrowd")) for record in self.records], np.bool_)
        ignored = crowd | (self._numbers("num_keypoints") == 0) if kind == "keypoints" else crowd
        ids = np.fromiter((record.get("id") for record in self.records), object, count)
        return columns | {"crowd": crowd, "ignored": ignored, "id": ids}

    def _numbers(self, key: str, width: int | None = None) -> Floats:
        """A number from each record, or a list of so many."""
        column = self._column(key, packed if width is None else packed_rows)
        if width is not None:
            if len(column) != width * len(self.records):
                self._refuse(key, [len(record[key]) != width for record in self.records], f"is not {width} numbers")
            column = column.reshape(-1, width)
        if not np.isfinite(column).all():
            self._refuse(key, ~np.isfinite(column.reshape(len(column), -1)).all(axis=1), "is NaN or infinite")
        return column

    def _places(self, key: str, place: dict[Any, int]) -> Ints:
        return self._column(key, lambda values: np.fromiter(map(place.get, values, repeat(-1)), np.int32, len(values)))

    def _column(self, key: str, gather: Callable[[list[Any]], NDArray[Any]]) -> NDArray[Any]:
        try:
            return gather([record[key] for record in self.records])
        except (KeyError, TypeError, ValueError) as error:
            self._refuse(key, [key not in record for record in self.records], "is missing")
            raise InputError(f"{self.name}: an annotation's {key!r} cannot be read ({error}). Correct it.") from None

    def _refuse(self, key: str, wrong: ArrayLike, problem: str) -> None:
        for record in map(self.records.__getitem__, np.flatnonzero(wrong)):
            where = f"annotation {record.get('id')} of image {record.get('image_id')}"
            raise InputError(f"{self.name}: the {key!r} of {where} {problem}. Correct it, or remove the annotation.")
