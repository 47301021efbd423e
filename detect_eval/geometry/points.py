"""Geometries that compare points: keypoints by object keypoint similarity (OKS), and centres by their distance."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.data.dataset import IGNORED_POINT, Dataset, Objects
from detect_eval.geometry.segments import MAX_COORDINATE, NamedRows
from detect_eval.geometry.shapes import Geometry, Measure, Shapes
from detect_eval.messages import InputError, Note, Option, counted, info, mention, warning
from detect_eval.parallel import thread_map

# The nose; then eyes, ears, shoulders, elbows, wrists, hips, knees and ankles, left before right.
COCO_SIGMAS = np.repeat([0.26, 0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], [1, *[2] * 8]) / 10
_COCO_SKELETON = (
    *((0, 1), (0, 2), (1, 2), (1, 3), (2, 4), (3, 5), (4, 6), (5, 6), (5, 7), (7, 9), (6, 8), (8, 10)),
    *((5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16)),
)
# The share of its box that a person covers, which CrowdPose and Ultralytics take where no area is stated.
_SHARE_OF_BOX = 0.53
_POINTS_AT_ONCE = 1 << 15


def keypoint_geometry(dataset: Dataset, sigmas: tuple[float, ...] | None, *, as_ultralytics: bool) -> Geometry:
    sources, objects, box = NamedRows.both(dataset), dataset.objects, dataset.predictions.box
    count = next((s.rows.keypoints.shape[1] for s in sources[::-1] if s.rows.keypoints is not None), len(COCO_SIGMAS))
    predicted, true = (_keypoints(source, count) for source in sources)
    area, notes = _areas(objects, as_ultralytics)

    if dataset.facts.get("whole_body"):
        text = (
            "The ground truth is COCO-WholeBody, but only its `keypoints` (the body) were compared. To score the feet, "
            "face and hands too, append them to `keypoints` in both inputs, and pass "
        )
        notes += (warning("whole-body", text, Option("keypoint_sigmas"), "."),)

    # Each true point is held as a rectangle from `low` to `high`, usually of no size. For an object with no labelled
    # point, COCO measures the distance to a rectangle of three times the box's width and height.
    ignored_points = true[:, :, 2] == IGNORED_POINT
    labelled = ~(true[:, :, 2] <= 0) | ignored_points
    unlabelled = ~np.any(labelled, axis=1)
    # The first labelled point stands in for the others, which may be anywhere and must not widen the envelope.
    low = np.where(labelled[:, :, None], true, true[np.arange(len(true)), labelled.argmax(axis=1), None])[:, :, :2]
    high, corner, size = low.copy(), objects.box[unlabelled, None, :2], objects.box[unlabelled, None, 2:]
    low[unlabelled], high[unlabelled], labelled[unlabelled] = corner - size, corner + 2 * size, not as_ultralytics

    around = _envelopes(sources[0], predicted), _envelopes(sources[1], np.concatenate([low, high[:, :1]], axis=1))
    if len(predicted) and predicted.shape[1] != count:
        problem = f"The predictions have {predicted.shape[1]} keypoints each, and the objects have {count}."
        raise InputError(f"{problem} Save the same keypoints in both.", code="keypoint-counts-differ")
    return _Keypoints(
        measure=Measure("keypoints", "OKS", "OKS", draws="keypoints", skeleton=_skeleton(dataset, count)),
        predictions=Shapes(around[0], box[:, 2] * box[:, 3], np.arange(len(box))),
        objects=Shapes(around[1], area, np.arange(len(objects))),
        crowd=objects.crowd,
        notes=notes,
        ignored=None if as_ultralytics else unlabelled | ignored_points.any(axis=1),
        predicted=predicted,
        low=low.transpose(0, 2, 1).copy(),
        high=high.transpose(0, 2, 1).copy(),
        labelled=labelled,
        spread=8 * _sigmas(dataset, sigmas, count, as_ultralytics) ** 2,
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Keypoints(Geometry):
    """Compares poses by OKS. A shape's `detail` is its row in these arrays, so only near pairs copy points."""

    predicted: Floats
    low: Floats
    high: Floats
    """Both (objects, 2, K): NumPy is slow on an inner axis of two."""
    labelled: Bools
    spread: Floats
    """Per keypoint, 8 sigma squared: it scores exp(-distance ** 2 / spread / the object's area)."""

    def _radius(self, minimum: float) -> Floats:
        """Return, per object, how near at least one predicted point must be for the OKS to reach `minimum`."""
        radius: Floats = np.sqrt(-np.log(minimum) * self.spread.max() * self.objects.area) + 1e-6
        return radius

    def reach(self, axis: int, minimum: float) -> Floats:
        return self._touching(axis) + self._radius(minimum)

    def similarity(self, minimum: float) -> Floats:
        first, second = self.predictions.box, self.objects.box
        gaps = [
            a[:, axis] - b[:, axis] - b[:, axis + 2] for a, b in ((first, second), (second, first)) for axis in (0, 1)
        ]
        possible = np.flatnonzero(np.maximum.reduce(gaps) <= self._radius(minimum))
        oks = np.zeros(len(first))
        for pairs in np.array_split(possible, len(possible) * len(self.spread) // _POINTS_AT_ONCE + 1):
            prediction, target = self.predictions.detail.take(pairs), self.objects.detail.take(pairs)
            points = self.predicted.take(prediction, axis=0).transpose(0, 2, 1)[:, :2].copy()
            points -= np.minimum(np.maximum(points, self.low.take(target, axis=0)), self.high.take(target, axis=0))
            points *= points
            error = (points[:, 0] + points[:, 1]) / self.spread / (self.objects.area.take(pairs)[:, None] + 2.0**-52)
            labelled = self.labelled.take(target, axis=0).astype(np.float64)
            # exp(-50) is negligible, and smaller values are slow to compute.
            score = np.exp(-np.minimum(error, 50, out=error))
            oks[pairs] = np.einsum("ij,ij->i", score, labelled) / np.einsum("ij->i", labelled).clip(1)
        return oks


def _keypoints(source: NamedRows, count: int) -> Floats:
    if source.rows.keypoints is None and len(source.rows):
        problem = f"The {source.noun}s have no keypoints. Save them with keypoints, or leave out "
        raise InputError(problem, mention("geometry"), ".", code="no-keypoints")
    return np.zeros((0, count, 3)) if source.rows.keypoints is None else source.rows.keypoints


def _areas(objects: Objects, as_ultralytics: bool) -> tuple[Floats, tuple[Note, ...]]:
    """Return the area that scales each object's OKS, and a note if any had to be estimated."""
    estimate = _SHARE_OF_BOX * objects.box[:, 2] * objects.box[:, 3]
    if as_ultralytics:
        return estimate, ()
    stated = np.full(len(objects), np.nan) if objects.area is None else objects.area
    lacking = int(np.isnan(stated).sum())
    if not lacking:
        return stated, ()
    text = f"No area is stated for {counted(lacking, 'object')}, so OKS uses {_SHARE_OF_BOX} of the box's area."
    return np.where(np.isnan(stated), estimate, stated), (info("keypoint-area-estimated", text),)


def _envelopes(source: NamedRows, points: Floats) -> Floats:
    """Return the box around each row's points. Raises `InputError` for points that are not finite."""

    def around(some: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            by_point = np.ascontiguousarray(some.transpose(1, 2, 0)[:, :2])
            low = by_point.min(axis=0)
            return np.column_stack([*low, *(by_point.max(axis=0) - low)])

    box = np.concatenate(
        thread_map(around, np.array_split(points, points.size // _POINTS_AT_ONCE // 3 + 1), len(points))
    )
    if (faulty := ~(np.abs(box) < MAX_COORDINATE)).any():
        problem = "its keypoints are not finite numbers in threes: x, y and a flag. Correct them."
        raise source.error(int(faulty.any(axis=1).argmax()), problem, code="invalid-keypoints")
    return box


def _sigmas(dataset: Dataset, given: tuple[float, ...] | None, count: int, as_ultralytics: bool) -> Floats:
    usual = COCO_SIGMAS if count == len(COCO_SIGMAS) else [1 / count] if as_ultralytics else None
    sigmas = given or dataset.facts.get("keypoint_sigmas", usual)
    if sigmas is None:
        raise InputError(
            f"OKS needs a sigma for each of the {count} keypoints, and only those of COCO's 17 are known. Give them, "
            "or one for all, with ",
            Option("keypoint_sigmas"),
            f". COCO's range from 0.025 to 0.107; Ultralytics would use {1 / count:.4g}.",
            code="needs-keypoint-sigmas",
        )
    if len(sigmas) not in (1, count):
        problem = f"There are {len(sigmas)} sigmas for {count} keypoints. Give one for each, or one for all, with "
        raise InputError(problem, Option("keypoint_sigmas"), ".", code="needs-keypoint-sigmas")
    return np.broadcast_to(np.asarray(sigmas, np.float64), count)


def _skeleton(dataset: Dataset, count: int) -> tuple[tuple[int, int], ...]:
    """Return the pairs of keypoints to join, counted from 0. COCO counts from 1, but some exporters do not."""
    try:
        pairs = np.array(dataset.facts.get("skeleton", ()), np.int64).reshape(-1, 2)
    except (TypeError, ValueError, OverflowError):
        return ()
    pairs -= pairs.min(initial=1) > 0
    stated = tuple((a, b) for a, b in pairs.tolist() if 0 <= min(a, b) <= max(a, b) < count)
    return _COCO_SKELETON if not stated and count == len(COCO_SIGMAS) else stated


class _Distance(Measure, frozen=True):
    """The similarity of two centres is their *closeness*: 1 at no distance and 0.5 at `radius`, like an IoU."""

    def value(self, minimum: float) -> str:
        return f"{2 * self.radius * (1 - minimum):g} px"

    def reaching(self, minimum: float, *, strictly: bool = False) -> str:
        return f"a {self.words} {'under' if strictly else 'of at most'} {self.value(minimum)}"


def centre_geometry(dataset: Dataset, max_distance: float) -> Geometry:
    measure = _Distance("centre", "centre distance", "closeness", True, "centres", radius=max_distance)
    shapes = Shapes.of_boxes(dataset.predictions.box), Shapes.of_boxes(dataset.objects.box)
    return _Centres(measure, *shapes, dataset.objects.crowd)


class _Centres(Geometry):
    """Compares the centres of boxes by their distance. A crowd matches the centres that lie in its box."""

    def reach(self, axis: int, minimum: float) -> Floats:
        return np.where(self.crowd, self.objects.box[:, axis + 2] / 2, 2 * self.measure.radius * (1 - minimum))

    def similarity(self, minimum: float) -> Floats:
        first, second = self.predictions.box, self.objects.box
        offset = np.abs(first[:, :2] - second[:, :2] + (first[:, 2:] - second[:, 2:]) / 2)
        closeness = 1 - np.hypot(offset[:, 0], offset[:, 1]) / (2 * self.measure.radius)
        return np.where(self.crowd, (2 * offset <= second[:, 2:]).all(axis=1), closeness.clip(0))
