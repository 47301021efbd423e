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
    _need_pixels(dataset, "OKS needs")
    given = dataset.predictions.keypoints
    around = np.zeros((0, 4)) if given is None or given.size == 0 else _envelope(given)
    _refuse_unsound(Side.both(dataset)[0], np.abs(around) < 2 * MAX_COORDINATE)
    predicted, true = _checked_keypoints(dataset, len(sigmas or ()))
    objects, notes = dataset.objects, []
    area = _SHARE_OF_BOX * objects.box[:, 2] * objects.box[:, 3]
    if not as_ultralytics:
        stated = np.full(len(objects), np.nan) if objects.area is None else objects.area
        if lacking := int(np.isnan(stated).sum()):
            notes.append(
                f"OKS takes {_SHARE_OF_BOX} of the box as the area of {counted(lacking, 'object')} with none stated."
            )
        area = np.where(np.isnan(stated), area, stated)

    # Each true point is a rectangle, mostly of no size. With none labelled, COCO takes thrice the box for each.
    labelled = true[:, :, 2] > 0
    bare = ~np.any(labelled, axis=1)
    low = np.where(labelled[:, :, None], true[:, :, :2], np.nan)
    high, corner, size = low.copy(), objects.box[bare, None, :2], objects.box[bare, None, 2:]
    low[bare], high[bare] = corner - size, corner + 2 * size
    labelled[bare] = not as_ultralytics
    first, last = np.fmin.reduce(low, axis=1), np.fmax.reduce(high, axis=1)

    count, box = true.shape[1], dataset.predictions.box
    return _Keypoints(
        measure=Measure("keypoints", "OKS", "OKS", draws="keypoints", skeleton=_skeleton(dataset, count)),
        predictions=Shapes(around, box[:, 2] * box[:, 3], np.arange(len(box))),
        objects=Shapes(np.hstack([first, last - first]), area, np.arange(len(objects))),
        crowd=objects.crowd,
        notes=tuple(notes),
        ignored=None if as_ultralytics else bare,
        predicted=predicted,
        low=np.where(np.isnan(low), 0, low).transpose(0, 2, 1).copy(),
        high=np.where(np.isnan(high), 0, high).transpose(0, 2, 1).copy(),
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


def _checked_keypoints(dataset: Dataset, sigma_count: int) -> tuple[Floats, Floats]:
    """The predicted and the true points, with as many on both sides."""
    given = [_keypoints(side) for side in Side.both(dataset)]
    counts = [points.shape[1] for points in given if points is not None]
    if len(set(counts)) > 1:
        raise InputError(
            f"Predictions have {counts[0]} keypoints and objects {counts[1]}. Save the same on both sides."
        )
    none = np.zeros((0, next(iter(counts), sigma_count or len(COCO_SIGMAS)), 3))
    predicted, true = (none if points is None else points for points in given)
    return predicted, true


def _keypoints(side: Side) -> Floats | None:
    """None for a side without rows."""
    if len(side.rows) == 0:
        return None
    if (points := side.rows.keypoints) is None:
        raise InputError(f"The {side.noun}s have no keypoints. Save them with keypoints, or leave out --geometry.")
    if isinstance(side.rows, Objects):  # A point that is not labelled may be anywhere, or NaN.
        x, y, flag = np.moveaxis(points, 2, 0)
        _refuse_unsound(side, (np.maximum(np.abs(x), np.abs(y)) < MAX_COORDINATE) | (flag <= 0))
    return points


def _refuse_unsound(side: Side, sound: Bools) -> None:
    if not sound.all():
        row = int(sound.all(axis=1).argmin())
        raise side.error(row, "its keypoints are not finite numbers in threes: x, y and a flag. Correct them.")


def _envelope(points: Floats) -> Floats:
    """The upright box around each row's points, from as many rows at a time as fit the cache."""

    def around(some: Floats) -> Floats:
        by_point = some.reshape(len(some), 3 * points.shape[1]).T.copy().reshape(points.shape[1], 3, len(some))[:, :2]
        low = by_point.min(axis=0)
        with np.errstate(invalid="ignore"):
            return np.vstack([low, by_point.max(axis=0) - low]).T

    parts = np.array_split(points, points.size // (3 * _POINTS_AT_ONCE) + 1)
    return np.ascontiguousarray(np.concatenate(thread_map(around, parts, len(points))))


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


@dataclass(frozen=True)
class _Distance(Measure):
    """Closeness is 1 at no distance and 0.5 at `radius`, so that COCO's ten IoUs are ten even steps of distance."""

    def value(self, least: float) -> str:
        return f"{2 * self.radius * (1 - least):g} px"

    def reaching(self, least: float, *, strictly: bool = False) -> str:
        return f"a {self.words} {'under' if strictly else 'of at most'} {self.value(least)}"


def centre_geometry(dataset: Dataset, max_distance: float) -> Geometry:
    _need_pixels(dataset, "Distances need")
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


def _need_pixels(dataset: Dataset, who: str) -> None:
    if not dataset.in_pixels:
        raise InputError(f"{who} pixels, and both inputs are normalised. Give --images or --image-sizes.")
