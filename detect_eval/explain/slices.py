"""The results at the operating point, sliced by object size or by a column of image metadata."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, take_or_fill
from detect_eval.explain.boxes import CONFUSED, CORRECT, FALSE_ALARM, MISS, BoxTable
from detect_eval.explain.tree import number_text, round_split_points
from detect_eval.frozen import Frozen
from detect_eval.joining.metadata import Column
from detect_eval.metrics.average_precision import ap_by_part, ap_by_size
from detect_eval.metrics.counts import Counts
from detect_eval.plain import records
from detect_eval.statistics.intervals import FP, OBJECT, TP, GroupCounts, Intervals
from detect_eval.statistics.sample import Sample

OBJECT_SIZE = "object size"
COCO_SIDES = (32.0, 96.0)
_COCO_NAMES = ("small", "medium", "large")
# Enough for the hours of a day or the days of a month. A column with more numbers is divided into ranges.
_MAX_DISTINCT_NUMBERS = 31
_RANGE_COUNT = 5
_CANDIDATE_EDGES = 50


@dataclass(frozen=True, eq=False, repr=False)
class SliceDetails:
    """What requirements and the report need beyond a slice's documented attributes."""

    counts_by_group: GroupCounts
    of_image: Ints | None = None
    """Each image's slice index. None when slicing by object size."""
    of_prediction: Ints | None = None
    """Each prediction's slice index. Only when slicing by object size, like `of_object`."""
    of_object: Ints | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Slices(Frozen):
    """The results divided into slices by one property, such as object size or camera.

    Scores are micro-averaged over the classes, and the counts add up to the run's TP, FP and FN. Arrays have shape
    (slices,).
    """

    by: str
    """The property: "object size", a column of the image metadata, or what the images are grouped by."""
    values: tuple[str | None, ...]
    """Each slice's value. None is the slice of the images that have no value."""
    images: Ints
    """The number of images that contribute to each slice."""
    counts: Counts
    """TP, FP and FN of each slice, with precision, recall and F1."""
    intervals: Intervals
    """The 95% intervals of each slice's precision, recall and F1."""
    ap: Floats
    """Each slice's mean AP under the run's protocol, over all scores."""
    details: SliceDetails
    """Internal: the slice of each image or box, for the package's own use."""

    def columns(self) -> dict[str, NDArray[Any]]:
        """Return the columns of slices.csv by name."""
        measures = ("objects", "tp", "fp", "fn", "precision", "recall", "f1")
        return {
            "value": np.array(self.values, object),
            "images": self.images,
            **{name: getattr(self.counts, name) for name in measures},
            "ap": self.ap,
            **self.intervals.columns(),
        }

    def records(self) -> list[dict[str, Any]]:
        """Return a dict for each slice."""
        return records(**self.columns())

    def most_telling(self, most: int) -> list[dict[str, Any]]:
        """Return all `records`, or if there are more than `most`, that many with the most errors."""
        many = len(self.values) > most
        rows = np.argsort(-self.counts.fp - self.counts.fn, kind="stable")[:most] if many else slice(None)
        return records(**{name: column[rows] for name, column in self.columns().items()})


def by_size(
    boxes: BoxTable, sample: Sample, prediction_area: Floats, object_area: Floats, sides: tuple[float, ...]
) -> Slices:
    """Slice at the given square roots of area. A TP or FN is sized by its object, and an FP by its prediction."""
    values = [f"{text} px" for text in _range_names(sides)]
    if sides == COCO_SIDES:
        values = [f"{name}, {value}" for name, value in zip(_COCO_NAMES, values, strict=True)]
    prediction_slice, object_slice = (
        np.searchsorted(np.square(sides), area, side="right") for area in (prediction_area, object_area)
    )
    of_prediction = take_or_fill(prediction_slice, boxes.prediction, 0)
    of_object = take_or_fill(object_slice, boxes.object, 0)
    outcome, image = boxes.outcome, boxes.image
    present = np.zeros((len(values), sample.ranking.matching.image_count), np.bool_)
    for part, outcomes in ((of_object, (CORRECT, CONFUSED, MISS)), (of_prediction, (CONFUSED, FALSE_ALARM))):
        rows = np.isin(outcome, outcomes)
        present[part[rows], image[rows]] = True
    counts, intervals, by_group = _count(boxes, sample, of_prediction, of_object, len(values))
    ap = ap_by_size(sample.ranking, len(values))
    details = SliceDetails(by_group, of_prediction=prediction_slice, of_object=object_slice)
    return Slices(OBJECT_SIZE, tuple(values), present.sum(axis=1), counts, intervals, ap, details)


def by_column(boxes: BoxTable, sample: Sample, column: Column) -> Slices:
    """Slice the images by the values of a column, or by ranges if it holds many distinct numbers."""
    values: tuple[str | None, ...] = column.values
    code = column.code
    if column.numbers is not None and len(values) > _MAX_DISTINCT_NUMBERS:
        edges = _even_edges(column.numbers)
        values = tuple(_range_names(edges))
        code = np.where(code < 0, code, np.searchsorted(edges, column.numbers, side="right"))
    if (code < 0).any():
        values, code = (*values, None), np.where(code < 0, len(values), code)
    part = code.take(boxes.image)
    counts, intervals, by_group = _count(boxes, sample, part, part, len(values))
    images, ap = np.bincount(code, minlength=len(values)), ap_by_part(sample.ranking, code, len(values))
    return Slices(column.name, values, images, counts, intervals, ap, SliceDetails(by_group, of_image=code))


def _even_edges(numbers: Floats) -> tuple[float, ...]:
    """Return round numbers that divide the images into ranges of about equal size."""
    edges = round_split_points(numbers, _CANDIDATE_EDGES)
    ordered = np.sort(numbers[~np.isnan(numbers)])
    share_below = np.searchsorted(ordered, edges) / len(ordered)
    closest = np.abs(share_below - np.arange(1, _RANGE_COUNT)[:, None] / _RANGE_COUNT).argmin(axis=1)
    return tuple(edges.take(np.unique(closest)).tolist())


def _range_names(edges: tuple[float, ...]) -> list[str]:
    texts = list(map(number_text, edges))
    return [f"under {texts[0]}", *(f"{low} to {high}" for low, high in pairwise(texts)), f"at least {texts[-1]}"]


def _count(
    boxes: BoxTable, sample: Sample, of_prediction: Ints, of_object: Ints, count: int
) -> tuple[Counts, Intervals, GroupCounts]:
    """Count TP, FP and FN by slice, given the slice index of each row's prediction and of its object."""
    outcome, group = boxes.outcome, sample.groups.of_image.take(boxes.image)
    kinds = {TP: (CORRECT,), FP: (CONFUSED, FALSE_ALARM), OBJECT: (CORRECT, CONFUSED, MISS)}
    kind, row = np.nonzero([np.isin(outcome, kinds[kind]) for kind in sorted(kinds)])
    part = np.where(kind == FP, of_prediction.take(row), of_object.take(row))
    by_group = GroupCounts.of(count, part, group.take(row), kind)
    counts = Counts(*(column.astype(np.int64) for column in vars(by_group.totals()).values()))
    return counts, sample.intervals(by_group) if sample.options.resamples else Intervals.undefined(count), by_group
