"""The counts at the operating point, divided by object size or by a fact about the images."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, take_or_fill
from detect_eval.explain.boxes import CONFUSED, CORRECT, FALSE_ALARM, MISS, BoxTable
from detect_eval.explain.tree import number_text, round_cuts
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
_MOST_NUMBERS = 31
_RANGES = 5


@dataclass(frozen=True, eq=False, repr=False)
class Slices(Frozen):
    """One way to divide the results. Classes are pooled, and the counts add up to the run's TP, FP and FN."""

    by: str
    """What divides them: "object size", a column of the image metadata, or the groups."""
    values: tuple[str | None, ...]
    """What each slice holds. None stands for the images that have no value."""
    images: Ints
    """Per slice, how many images have a part in it."""
    counts: Counts
    """Per slice."""
    intervals: Intervals
    """Of each slice's precision, recall and F1."""
    ap: Floats
    """Each slice's mean AP under the run's protocol, over all scores."""
    _by_group: GroupCounts
    _of_image: Ints | None = None
    """Each image's slice, where it is images that are divided."""
    _of_boxes: tuple[Ints, Ints] | None = None
    """Otherwise the slice of each of the data set's predictions, and of each of its objects."""

    def columns(self) -> dict[str, NDArray[Any]]:
        """An array for each field of a slice."""
        measures = ("objects", "tp", "fp", "fn", "precision", "recall", "f1")
        return {
            "value": np.array(self.values, object),
            "images": self.images,
            **{name: getattr(self.counts, name) for name in measures},
            "ap": self.ap,
            **self.intervals.columns(),
        }

    def records(self) -> list[dict[str, Any]]:
        """A plain dict per slice."""
        return records(**self.columns())

    def most_telling(self, most: int) -> list[dict[str, Any]]:
        """All records in order; or if there are more than `most`, those with the most errors."""
        many = len(self.values) > most
        rows = np.argsort(-self.counts.fp - self.counts.fn, kind="stable")[:most] if many else slice(None)
        return records(**{name: column[rows] for name, column in self.columns().items()})


def by_size(
    boxes: BoxTable, sample: Sample, prediction_area: Floats, object_area: Floats, sides: tuple[float, ...]
) -> Slices:
    """A hit or a miss counts by its object's size, and a false positive by its own."""
    values = [f"{text} px" for text in _range_names(sides)]
    if sides == COCO_SIDES:
        values = [f"{name}, {value}" for name, value in zip(_COCO_NAMES, values, strict=True)]
    own, labelled = (np.searchsorted(np.square(sides), area, side="right") for area in (prediction_area, object_area))
    of_prediction, of_object = take_or_fill(own, boxes.prediction, 0), take_or_fill(labelled, boxes.object, 0)
    outcome, image = boxes.outcome, boxes.image
    present = np.zeros((len(values), len(boxes._dataset.images)), np.bool_)
    for part, outcomes in ((of_object, (CORRECT, CONFUSED, MISS)), (of_prediction, (CONFUSED, FALSE_ALARM))):
        rows = np.isin(outcome, outcomes)
        present[part[rows], image[rows]] = True
    counts, intervals, by_group = _tally(boxes, sample, of_prediction, of_object, len(values))
    ap = ap_by_size(sample.ranking, len(values))
    return Slices(
        OBJECT_SIZE, tuple(values), present.sum(axis=1), counts, intervals, ap, by_group, None, (own, labelled)
    )


def by_column(boxes: BoxTable, sample: Sample, column: Column) -> Slices:
    values: tuple[str | None, ...] = column.values
    code = column.code
    if column.numbers is not None and len(values) > _MOST_NUMBERS:
        cuts = _even_cuts(column.numbers)
        values = tuple(_range_names(cuts))
        code = np.where(code < 0, code, np.searchsorted(cuts, column.numbers, side="right"))
    if (code < 0).any():
        values, code = (*values, None), np.where(code < 0, len(values), code)
    part = code.take(boxes.image)
    counts, intervals, by_group = _tally(boxes, sample, part, part, len(values))
    images, ap = np.bincount(code, minlength=len(values)), ap_by_part(sample.ranking, code, len(values))
    return Slices(column.name, values, images, counts, intervals, ap, by_group, code)


def _even_cuts(numbers: Floats) -> tuple[float, ...]:
    """Round numbers that divide the images about evenly."""
    cuts = round_cuts(numbers, 10 * _RANGES)
    ordered = np.sort(numbers[~np.isnan(numbers)])
    share_below = np.searchsorted(ordered, cuts) / len(ordered)
    closest = np.abs(share_below - np.arange(1, _RANGES)[:, None] / _RANGES).argmin(axis=1)
    return tuple(cuts.take(np.unique(closest)).tolist())


def _range_names(cuts: tuple[float, ...]) -> list[str]:
    texts = list(map(number_text, cuts))
    return [f"under {texts[0]}", *(f"{low} to {high}" for low, high in pairwise(texts)), f"at least {texts[-1]}"]


def _tally(
    boxes: BoxTable, sample: Sample, of_prediction: Ints, of_object: Ints, count: int
) -> tuple[Counts, Intervals, GroupCounts]:
    """Given the slice of each row's prediction, and of its object."""
    outcome, group = boxes.outcome, sample.groups._of_image.take(boxes.image)
    kinds = {TP: (CORRECT,), FP: (CONFUSED, FALSE_ALARM), OBJECT: (CORRECT, CONFUSED, MISS)}
    kind, row = np.nonzero([np.isin(outcome, kinds[kind]) for kind in sorted(kinds)])
    part = np.where(kind == FP, of_prediction.take(row), of_object.take(row))
    by_group = GroupCounts.of(count, part, group.take(row), kind)
    counts = Counts(*(column.astype(np.int64) for column in vars(by_group.totals()).values()))
    return counts, sample.intervals(by_group) if sample.options.resamples else Intervals.undefined(count), by_group
