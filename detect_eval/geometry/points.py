"""Geometries that compare points: keypoints by object keypoint similarity (OKS), and centres by their distance."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.data.dataset import Dataset, Objects
from detect_eval.geometry.segments import MAX_COORDINATE, Side
from detect_eval.geometry.shapes import Geometry, Measure, Shapes
from detect_eval.messages import InputError, counted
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
    sides, objects, box = Side.both(dataset), dataset.objects, dataset.predictions.box
    count = next((s.rows.keypoints.shape[1] for s in sides[::-1] if s.rows.keypoints is not None), len(COCO_SIGMAS))
    predicted, true = (_keypoints(side, count) for side in sides)
    area, notes = _areas(objects, as_ultralytics)

    # Each true point is a rectangle, mostly of no size. With none labelled, COCO takes thrice the box for each.
    labelled = ~(true[:, :, 2] <= 0)
    bare = ~np.any(labelled, axis=1)
    # The first labelled point stands in for the others, which may be anywhere and must not widen the envelope.
    low = np.where(labelled[:, :, None], true, true[np.arange(len(true)), labelled.argmax(axis=1), None])[:, :, :2]
    high, corner, size = low.copy(), objects.box[bare, None, :2], objects.box[bare, None, 2:]
    low[bare], high[bare], labelled[bare] = corner - size, corner + 2 * size, not as_ultralytics

    around = _envelopes(sides[0], predicted), _envelopes(sides[1], np.concatenate([low, high[:, :1]], axis=1))
    if len(predicted) and predicted.shape[1] != count:
        raise InputError(f"Predictions have {predicted.shape[1]} keypoints and objects {count}. Save the same on both.")
    return _Keypoints(
        measure=Measure("keypoints", "OKS", "OKS", draws="keypoints", skeleton=_skeleton(dataset, count)),
        predictions=Shapes(around[0], box[:, 2] * box[:, 3], np.arange(len(box))),
        objects=Shapes(around[1], area, np.arange(len(objects))),
        crowd=objects.crowd,
        notes=notes,
        ignored=None if as_ultralytics else bare,
        predicted=predicted,
        low=low.transpose(0, 2, 1).copy(),
        high=high.transpose(0, 2, 1).copy(),
        labelled=labelled,
        spread=8 * _sigmas(dataset, sigmas, count, as_ultralytics) ** 2,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Keypoints(Geometry):
    """A shape's `detail` is its row in these arrays, so that only the pairs within reach gather their points."""

    predicted: Floats
    low: Floats
    high: Floats
    """Both (objects, 2, K): NumPy is slow on an inner axis of two."""
    labelled: Bools
    spread: Floats
    """Per keypoint, 8 sigma squared: it scores exp(-distance ** 2 / spread / the object's area)."""

    def _radius(self, least: float) -> Floats:
        """Per object: some point must be this near, if the mean of all is to reach `least`."""
        radius: Floats = np.sqrt(-np.log(least) * self.spread.max() * self.objects.area) + 1e-6
        return radius

    def reach(self, axis: int, least: float) -> Floats:
        return self._touching(axis) + self._radius(least)

    def similarity(self, least: float) -> Floats:
        first, second = self.predictions.box, self.objects.box
        gaps = [
            a[:, axis] - b[:, axis] - b[:, axis + 2] for a, b in ((first, second), (second, first)) for axis in (0, 1)
        ]
        hopeful = np.flatnonzero(np.maximum.reduce(gaps) <= self._radius(least))
        oks = np.zeros(len(first))
        for pairs in np.array_split(hopeful, len(hopeful) * len(self.spread) // _POINTS_AT_ONCE + 1):
            prediction, target = self.predictions.detail.take(pairs), self.objects.detail.take(pairs)
            points = self.predicted.take(prediction, axis=0).transpose(0, 2, 1)[:, :2].copy()
            points -= np.minimum(np.maximum(points, self.low.take(target, axis=0)), self.high.take(target, axis=0))
            points *= points
            error = (points[:, 0] + points[:, 1]) / self.spread / (self.objects.area.take(pairs)[:, None] + 2.0**-52)
            labelled = self.labelled.take(target, axis=0).astype(np.float64)
            # Far under 1e-16 a score is nothing, and slow to compute.
            score = np.exp(-np.minimum(error, 50, out=error))
            oks[pairs] = np.einsum("ij,ij->i", score, labelled) / np.einsum("ij->i", labelled).clip(1)
        return oks


def _keypoints(side: Side, count: int) -> Floats:
    if side.rows.keypoints is None and len(side.rows):
        raise InputError(f"The {side.noun}s have no keypoints. Save them with keypoints, or leave out --geometry.")
    return np.zeros((0, count, 3)) if side.rows.keypoints is None else side.rows.keypoints


def _areas(objects: Objects, as_ultralytics: bool) -> tuple[Floats, tuple[str, ...]]:
    """With a note, if some had to be estimated."""
    estimate = _SHARE_OF_BOX * objects.box[:, 2] * objects.box[:, 3]
    if as_ultralytics:
        return estimate, ()
    stated = np.full(len(objects), np.nan) if objects.area is None else objects.area
    lacking = int(np.isnan(stated).sum())
    note = f"OKS takes {_SHARE_OF_BOX} of the box as the area of {counted(lacking, 'object')} with none stated."
    return np.where(np.isnan(stated), estimate, stated), (note,) * bool(lacking)


def _envelopes(side: Side, points: Floats) -> Floats:
    """Around each row's points, from as many rows at a time as fit the cache. Refuses those that are not finite."""

    def around(some: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            by_point = np.ascontiguousarray(some.transpose(1, 2, 0)[:, :2])
            low = by_point.min(axis=0)
            return np.column_stack([*low, *(by_point.max(axis=0) - low)])

    box = np.concatenate(
        thread_map(around, np.array_split(points, points.size // _POINTS_AT_ONCE // 3 + 1), len(points))
    )
    for row in np.flatnonzero(~(np.abs(box) < MAX_COORDINATE))[:1] // 4:
        raise side.error(int(row), "its keypoints are not finite numbers in threes: x, y and a flag. Correct them.")
    return box


def _sigmas(dataset: Dataset, given: tuple[float, ...] | None, count: int, as_ultralytics: bool) -> Floats:
    usual = COCO_SIGMAS if count == len(COCO_SIGMAS) else [1 / count] if as_ultralytics else None
    sigmas = given or dataset.facts.get("keypoint_sigmas", usual)
    if sigmas is None:
        raise InputError(
            f"OKS needs a sigma for each of the {count} keypoints, and only those of COCO's 17 are known. Give them, "
            "or one for all, with --keypoint-sigmas. COCO's run from 0.025 to 0.107; Ultralytics would take "
            f"{1 / count:.4g}."
        )
    if len(sigmas) not in (1, count):
        raise InputError(f"There are {len(sigmas)} sigmas for {count} keypoints. Give --keypoint-sigmas one for each.")
    return np.broadcast_to(np.asarray(sigmas, np.float64), count)


def _skeleton(dataset: Dataset, count: int) -> tuple[tuple[int, int], ...]:
    """Pairs of keypoints, counted from 0. COCO's files count from 1, though some exporters forget to."""
    try:
        pairs = np.array(dataset.facts.get("skeleton", ()), np.int64).reshape(-1, 2)
    except (TypeError, ValueError, OverflowError):
        return ()
    pairs -= pairs.min(initial=1) > 0
    stated = tuple((a, b) for a, b in pairs.tolist() if 0 <= min(a, b) <= max(a, b) < count)
    return stated or _COCO_SKELETON * (count == len(COCO_SIGMAS))


class _Distance(Measure):
    """Closeness is 1 at no distance and 0.5 at `radius`, so that it can stand in for an IoU."""

    def value(self, least: float) -> str:
        return f"{2 * self.radius * (1 - least):g} px"

    def reaching(self, least: float, *, strictly: bool = False) -> str:
        return f"a {self.words} {'under' if strictly else 'of at most'} {self.value(least)}"


def centre_geometry(dataset: Dataset, max_distance: float) -> Geometry:
    measure = _Distance("centre", "centre distance", "closeness", True, "centres", radius=max_distance)
    shapes = Shapes.of_boxes(dataset.predictions.box), Shapes.of_boxes(dataset.objects.box)
    return _Centres(measure, *shapes, dataset.objects.crowd)


class _Centres(Geometry):
    """A crowd takes the centres that lie in its box."""

    def reach(self, axis: int, least: float) -> Floats:
        return np.where(self.crowd, self.objects.box[:, axis + 2] / 2, 2 * self.measure.radius * (1 - least))

    def similarity(self, least: float) -> Floats:
        first, second = self.predictions.box, self.objects.box
        off = np.abs(first[:, :2] - second[:, :2] + (first[:, 2:] - second[:, 2:]) / 2)
        closeness = 1 - np.hypot(off[:, 0], off[:, 1]) / (2 * self.measure.radius)
        return np.where(self.crowd, (2 * off <= second[:, 2:]).all(axis=1), closeness.clip(0))
