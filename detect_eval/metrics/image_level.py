"""Metrics of whole images, wherever their boxes lie: "is there a person in this image?" and "how many?"."""

from dataclasses import dataclass, replace

import numpy as np

from detect_eval.arrays import (
    Bools,
    Floats,
    Ints,
    concatenated_ranges,
    descending_order,
    offsets,
    ratio,
    running_count,
    sort_with_rows,
    starts_run,
)
from detect_eval.data.inputs import find_integers
from detect_eval.frozen import Frozen
from detect_eval.matching.lanes import TP, Matching
from detect_eval.metrics.counts import Ranking

_PREDICTIONS_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImageLevel(Frozen):
    """Image classification metrics: does an image contain each class?

    An image is predicted positive for a class if it keeps any prediction of that class. An image whose only objects of
    a class are ignored is left out for that class. The arrays have shape (classes,) and count images.
    """

    positives: Ints
    """The images that have an object of the class."""
    negatives: Ints
    """The images that have none."""
    true_positives: Ints
    """The positives that keep a prediction of the class."""
    true_negatives: Ints
    """The negatives that keep none."""
    specificity: Floats
    """True negatives over negatives."""
    auc: Floats
    """The area under the ROC curve of each image's top score. An image with no prediction ranks last."""
    empty_images: int | None
    """Images with no object of any class, not even an ignored one. If nothing lists the images, and some are known
    only from their predictions, this and `left_empty` are None, and `specificity` and `auc` are NaN."""
    left_empty: int | None
    """The empty images that keep no prediction."""

    @property
    def sensitivity(self) -> Floats:
        """True positives over positives."""
        return ratio(self.true_positives, self.positives)


def image_level(ranking: Ranking, threshold: float | Floats, empty: Bools | None) -> ImageLevel:
    """Return the metrics at one threshold, or one for each class. `empty` marks the empty images, if all are known."""
    matching, classes = ranking.matching, len(ranking.classes)
    # A cell is one class in one image.
    named = matching.object_label >= 0
    object_cell = matching.object_image.astype(np.int64) * classes + matching.object_label
    positive_cells, labelled_cells = (_distinct(object_cell[rows]) for rows in (matching.object_counts, named))
    positives = np.bincount(positive_cells % classes, minlength=classes)
    negatives = matching.image_count - np.bincount(labelled_cells % classes, minlength=classes)

    # The rest works on the cells that have predictions, by class and then by their top score, descending.
    cells, score = _top_scores(matching)
    is_positive, is_negative = _among(cells, positive_cells), ~_among(cells, labelled_cells)
    image, label = np.divmod(cells, classes)
    kept = score >= np.broadcast_to(threshold, classes).take(label)
    keeps_any = np.bincount(image[kept], minlength=matching.image_count) > 0
    true_positives, false_positives = (
        np.bincount(label[kept & kind], minlength=classes) for kind in (is_positive, is_negative)
    )
    order, score = descending_order(score, label)
    class_edges = offsets(np.bincount(label, minlength=classes))
    positive = np.flatnonzero(is_positive.take(order))
    label = label.take(order.take(positive))
    negatives_before = running_count(is_negative.take(order))
    at_start = negatives_before.take(class_edges)

    # AUC is the share of (positive, negative) pairs in which the positive scores higher. A tie counts as half.
    starts_tie = np.append(starts_run(score), True)
    starts_tie[class_edges] = True
    tie_edges = np.flatnonzero(starts_tie)
    tie = np.searchsorted(tie_edges, positive, side="right")
    above, through = (negatives_before.take(tie_edges.take(edge)) for edge in (tie - 1, tie))
    lost = above / 2 + through / 2 - at_start.take(label)
    wins = np.bincount(label, negatives.take(label) - lost, classes)
    unscored_pairs = (positives - np.bincount(label, minlength=classes)) * (negatives - np.diff(at_start))

    true_negatives = negatives - false_positives
    known_negatives = np.zeros_like(negatives) if empty is None else negatives
    return ImageLevel(
        positives=positives,
        negatives=negatives,
        true_positives=true_positives,
        true_negatives=true_negatives,
        specificity=ratio(true_negatives, known_negatives),
        auc=ratio(wins + unscored_pairs / 2, positives * known_negatives),
        empty_images=None if empty is None else int(np.count_nonzero(empty)),
        left_empty=None if empty is None else int(np.count_nonzero(empty & ~keeps_any)),
    )


def _distinct(values: Ints) -> Ints:
    ordered = np.sort(values)
    return ordered[starts_run(ordered)]


def _top_scores(matching: Matching) -> tuple[Ints, Floats]:
    """Return the cells that have predictions, ascending, and the highest score in each."""

    def of_block(start: int) -> tuple[Ints, Floats]:
        rows = slice(start, start + _PREDICTIONS_AT_ONCE)
        cell = matching.image[rows] * np.int64(len(matching.classes)) + matching.label[rows]
        return _maximum_by_key(cell, matching.score[rows])

    cells, scores = zip(*map(of_block, range(0, len(matching.score) + 1, _PREDICTIONS_AT_ONCE)), strict=True)
    return _maximum_by_key(np.concatenate(cells), np.concatenate(scores))


def _maximum_by_key(key: Ints, value: Floats) -> tuple[Ints, Floats]:
    key, order = sort_with_rows(key)
    first = np.flatnonzero(starts_run(key))
    return key.take(first).astype(np.int64), np.maximum.reduceat(value.take(order), first)


def _among(cells: Ints, wanted: Ints) -> Bools:
    """Return whether each of the cells is wanted."""
    index, is_wanted = find_integers(wanted, cells), np.zeros(len(cells), np.bool_)
    is_wanted[index[index >= 0]] = True
    return is_wanted


@dataclass(frozen=True, eq=False, repr=False)
class Counting(Frozen):
    """The difference between the numbers of kept predictions and of objects in an image. Arrays are per class."""

    error: Floats
    """The mean absolute difference."""
    bias: Floats
    """The mean difference: above 0 if the model counts too many."""


def counting(ranking: Ranking, threshold: float | Floats, images: float) -> Counting:
    """Return the counting errors at one threshold, or one for each class, averaged over this many images."""
    counts = by_count(ranking.top(ranking.number_kept(np.min(threshold, initial=np.inf)))).counts_at(threshold)
    return Counting((counts.fp + counts.fn) / images, (counts.fp - counts.fn) / images)


def by_count(ranking: Ranking) -> Ranking:
    """Return the ranking matched by count: if an image has n objects of a class, its top n predictions of it are TPs.

    FN + FP at any threshold is then the counting error.
    """
    classes, counted = np.int64(len(ranking.objects)), np.flatnonzero(ranking.counted)
    cell, order = sort_with_rows(ranking.image.take(counted) * classes + ranking.label.take(counted))
    first = np.flatnonzero(starts_run(cell))
    sizes = np.diff(first, append=len(cell))
    object_cell = np.sort(ranking.object_image * classes + ranking.object_label)
    objects = np.searchsorted(object_cell, cell.take(first), "right") - np.searchsorted(object_cell, cell.take(first))
    flags = ranking.flags & ~ranking.flags.dtype.type(TP)
    flags[counted.take(order.take(concatenated_ranges(first, np.minimum(objects, sizes))))] |= TP
    return replace(ranking, flags=flags)
