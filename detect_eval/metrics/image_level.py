"""Metrics of whole images, wherever their boxes lie: "is there a person in this image?" and "how many?"."""

from dataclasses import dataclass, replace

import numpy as np

from detect_eval.arrays import (
    Bools,
    Floats,
    Ints,
    concatenated_ranges,
    ratio,
    running_count,
    sort_with_rows,
    starts_run,
)
from detect_eval.data.inputs import find_integers
from detect_eval.frozen import Frozen
from detect_eval.matching.lanes import TP
from detect_eval.metrics.counts import Ranking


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

    # The rest works in class order, where each class's scores descend.
    score, image = ranking.score.take(ranking.by_class), ranking.image.take(ranking.by_class)
    kept = score >= ranking.per_prediction(np.broadcast_to(threshold, classes))
    cells, top = _top_predictions(ranking, image)
    positive, negative = _among(top, cells, positive_cells), np.zeros(len(score), np.bool_)
    negative[top] = True
    negative[_among(top, cells, labelled_cells)] = False
    positive.sort()
    label = np.searchsorted(ranking.class_edges, positive, side="right") - 1
    negatives_before = running_count(negative)
    at_start = negatives_before.take(ranking.class_edges)

    # AUC is the share of (positive, negative) pairs in which the positive scores higher. A tie counts as half.
    starts_tie = np.append(starts_run(score), True)
    starts_tie[ranking.class_edges] = True
    tie_edges = np.flatnonzero(starts_tie)
    tie = np.searchsorted(tie_edges, positive, side="right")
    above, through = (negatives_before.take(tie_edges.take(edge)) for edge in (tie - 1, tie))
    lost = above / 2 + through / 2 - at_start.take(label)
    wins = np.bincount(label, negatives.take(label) - lost, classes)
    unscored_pairs = (positives - np.bincount(label, minlength=classes)) * (negatives - np.diff(at_start))

    kept_indices = np.flatnonzero(kept)
    kept_end = ranking.class_edges[:-1] + np.diff(np.searchsorted(kept_indices, ranking.class_edges))
    keeps_any = np.bincount(image.take(kept_indices), minlength=matching.image_count) > 0
    true_negatives = negatives - (negatives_before.take(kept_end) - at_start[:-1])
    known_negatives = np.zeros_like(negatives) if empty is None else negatives
    return ImageLevel(
        positives=positives,
        negatives=negatives,
        true_positives=np.bincount(label[kept.take(positive)], minlength=classes),
        true_negatives=true_negatives,
        specificity=ratio(true_negatives, known_negatives),
        auc=ratio(wins + unscored_pairs / 2, positives * known_negatives),
        empty_images=None if empty is None else int(np.count_nonzero(empty)),
        left_empty=None if empty is None else int(np.count_nonzero(empty & ~keeps_any)),
    )


def _distinct(values: Ints) -> Ints:
    ordered = np.sort(values)
    return ordered[starts_run(ordered)]


def _top_predictions(ranking: Ranking, image: Ints) -> tuple[Ints, Ints]:
    """Return the cells that have predictions, ascending, and the index in class order of each one's top prediction."""
    ordered_image, order = sort_with_rows(image)
    classes = len(ranking.classes)
    label = ranking.per_prediction(np.arange(classes, dtype=np.min_scalar_type(classes))).take(order)
    first = np.flatnonzero(starts_run(ordered_image) | starts_run(label))
    return ordered_image.take(first) * np.int64(classes) + label.take(first), order.take(first)


def _among(top: Ints, cells: Ints, wanted: Ints) -> Ints:
    """Return the top prediction of each wanted cell that has one."""
    found = find_integers(wanted, cells)
    return top.take(found[found >= 0])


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
