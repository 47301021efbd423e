"""The sums behind a confidence interval at many thresholds at once, from running sums over the ranked predictions."""

import numpy as np

from detect_eval.arrays import Floats, Ints, sort_with_rows, starts_run
from detect_eval.metrics.counts import OperatingPoints
from detect_eval.options.threshold import RATE
from detect_eval.statistics.intervals import RatioSums


def sums_at(points: OperatingPoints, metric: str, group: Ints, weight: Floats) -> RatioSums:
    """Return, for each operating point, the sums that `GroupCounts` would give there.

    `group` and `weight` are per image. An image that the ranking leaves out has weight 0.
    """
    ranking, group_count = points.ranking, np.int64(group.max(initial=0) + 1)
    classes = np.arange(len(ranking.objects))
    # Arrays over predictions are in class order. A cell is one class in one group.
    prediction_group = group.take(ranking.image.take(ranking.by_class))
    cell = ranking.per_prediction(classes * group_count) + prediction_group
    tp, fp = (outcome.astype(np.float64) for outcome in ranking.class_outcomes)
    # What keeping a prediction adds to its cell's y and x.
    nothing = np.zeros(len(cell))
    dy, dx = {"precision": (tp, tp + fp), "recall": (tp, nothing), "f1": (tp, fp), RATE: (fp, nothing)}[metric]

    # The part of x that no threshold changes: in each prediction's cell, and summed for each class.
    if metric == RATE:
        images = np.bincount(group, weight).astype(np.float64)
        fixed = images.take(prediction_group)
        fixed_x, fixed_xx = np.full(len(classes), images.sum()), np.full(len(classes), np.square(images).sum())
    elif metric == "precision":
        fixed, fixed_x, fixed_xx = nothing, np.zeros(len(classes)), np.zeros(len(classes))
    else:
        object_cell = np.sort(ranking.object_label * group_count + group.take(ranking.object_image))
        fixed = _occurrences(cell, object_cell)
        fixed_x = ranking.objects.astype(np.float64)
        fixed_xx = np.bincount(object_cell // group_count, _occurrences(object_cell, object_cell), len(classes))

    y, x = _earlier_in_cell(cell, dy, dx)
    x += fixed
    # A prediction changes its cell's y * x to (y + dy) * (x + dx), and the squares likewise.
    return RatioSums(
        y=points.total(dy),
        x=points.total(dx) + fixed_x.take(points.label),
        yy=points.total(dy * (2 * y + dy)),
        xy=points.total(dy * x + dx * y + dy * dx),
        xx=points.total(dx * (2 * x + dx)) + fixed_xx.take(points.label),
    )


def _occurrences(values: Ints, ordered: Ints) -> Floats:
    """Return how often each value occurs in a sorted array."""
    return (np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values)).astype(np.float64)


def _earlier_in_cell(cell: Ints, *columns: Floats) -> list[Floats]:
    """For each column, return each prediction's sum over the predictions that come before it in its cell."""
    ordered, order = sort_with_rows(cell)
    first = np.flatnonzero(starts_run(ordered))
    sizes = np.diff(first, append=len(cell))
    earlier = [np.empty(len(cell)) for _ in columns]
    for column, sums in zip(columns, earlier, strict=True):
        values = column.take(order)
        before = np.cumsum(values) - values
        sums[order] = before - np.repeat(before.take(first), sizes)
    return earlier
