"""Each image as a whole, wherever its boxes lie: "is there a person in this picture?", and "how many?"."""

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
    """Arrays are per class, and count images. An image says yes if it keeps a prediction of the class, anywhere.

    An image whose only objects of a class are ignored ones is neither a positive nor a negative for that class.
    """

    positives: Ints
    """The images that have an object of the class."""
    negatives: Ints
    """The images that have none."""
    true_positives: Ints
    """The positives that say yes."""
    true_negatives: Ints
    """The negatives that say no."""
    specificity: Floats
    """Their share of the negatives."""
    auc: Floats
    """The area under the ROC curve of each image's top score. An image with no prediction ranks last."""
    empty_images: int | None
    """Images with no object of any class, not even an ignored one. If nothing lists the images, and some are known
    only from their predictions, this and `left_empty` are None, and `specificity` and `auc` are NaN."""
    left_empty: int | None
    """Those of them that keep no prediction."""

    @property
    def sensitivity(self) -> Floats:
        """The share of the positives that say yes."""
        return ratio(self.true_positives, self.positives)


def image_level(ranking: Ranking, applied: float | Floats, empty: Bools | None) -> ImageLevel:
    """`empty` flags the images without objects, if all of those are known."""
    matching, classes = ranking.matching, len(ranking.classes)
    named = matching.object_label >= 0
    object_cell = matching.object_image.astype(np.int64) * classes + matching.object_label
    positive_cells, labelled_cells = (_distinct(object_cell[rows]) for rows in (matching.object_counts, named))
    positives = np.bincount(positive_cells % classes, minlength=classes)
    negatives = matching.image_count - np.bincount(labelled_cells % classes, minlength=classes)

    # The rest works in class order, where each class's scores fall.
    score, image = ranking.score.take(ranking.by_class), ranking.image.take(ranking.by_class)
    kept = score >= ranking.per_prediction(np.broadcast_to(applied, classes))
    cells, top = _top_predictions(ranking, image)
    positive, negative = _among(top, cells, positive_cells), np.zeros(len(score), np.bool_)
    negative[top] = True
    negative[_among(top, cells, labelled_cells)] = False
    positive.sort()
    label = np.searchsorted(ranking.class_edges, positive, side="right") - 1
    negatives_before = running_count(negative)
    at_start = negatives_before.take(ranking.class_edges)

    # A positive wins against each negative below its tie, and half against each within it.
    starts_tie = np.append(starts_run(score), True)
    starts_tie[ranking.class_edges] = True
    tie_edges = np.flatnonzero(starts_tie)
    tie = np.searchsorted(tie_edges, positive, side="right")
    above, through = (negatives_before.take(tie_edges.take(edge)) for edge in (tie - 1, tie))
    lost = above / 2 + through / 2 - at_start.take(label)
    wins = np.bincount(label, negatives.take(label) - lost, classes)
    silent_ties = (positives - np.bincount(label, minlength=classes)) * (negatives - np.diff(at_start))

    kept_places = np.flatnonzero(kept)
    kept_end = ranking.class_edges[:-1] + np.diff(np.searchsorted(kept_places, ranking.class_edges))
    alarmed = np.bincount(image.take(kept_places), minlength=matching.image_count) > 0
    true_negatives = negatives - (negatives_before.take(kept_end) - at_start[:-1])
    known_negatives = negatives * (empty is not None)
    return ImageLevel(
        positives=positives,
        negatives=negatives,
        true_positives=np.bincount(label[kept.take(positive)], minlength=classes),
        true_negatives=true_negatives,
        specificity=ratio(true_negatives, known_negatives),
        auc=ratio(wins + silent_ties / 2, positives * known_negatives),
        empty_images=None if empty is None else int(np.count_nonzero(empty)),
        left_empty=None if empty is None else int(np.count_nonzero(empty & ~alarmed)),
    )


def _distinct(values: Ints) -> Ints:
    ordered = np.sort(values)
    return ordered[starts_run(ordered)]


def _top_predictions(ranking: Ranking, image: Ints) -> tuple[Ints, Ints]:
    """Each cell (an image and a class) that has predictions, rising; and where its best stands in class order."""
    ordered_image, order = sort_with_rows(image)
    classes = len(ranking.classes)
    label = ranking.per_prediction(np.arange(classes, dtype=np.min_scalar_type(classes))).take(order)
    first = np.flatnonzero(starts_run(ordered_image) | starts_run(label))
    return ordered_image.take(first) * np.int64(classes) + label.take(first), order.take(first)


def _among(top: Ints, cells: Ints, wanted: Ints) -> Ints:
    """The best predictions of those wanted cells that have any."""
    found = find_integers(wanted, cells)
    return top.take(found[found >= 0])


@dataclass(frozen=True, eq=False, repr=False)
class Counting(Frozen):
    """Per class, how far the number of kept predictions in an image is from the number of objects, over the images."""

    error: Floats
    """The mean of the absolute difference."""
    bias: Floats
    """The mean of the difference: above 0 if the model counts too many."""


def counting(ranking: Ranking, applied: float | Floats, images: float) -> Counting:
    counts = by_count(ranking.top(ranking.number_kept(np.min(applied, initial=np.inf)))).counts_at(applied)
    return Counting((counts.fp + counts.fn) / images, (counts.fp - counts.fn) / images)


def by_count(ranking: Ranking) -> Ranking:
    """With a prediction as a hit as long as its image has more objects of its class than predictions before it.

    The misses and false alarms at any cut then add up to the counting error.
    """
    classes, place = np.int64(len(ranking.objects)), np.flatnonzero(ranking.counted)
    cell, order = sort_with_rows(ranking.image.take(place) * classes + ranking.label.take(place))
    first = np.flatnonzero(starts_run(cell))
    object_cell, sizes = (
        np.sort(ranking.object_image * classes + ranking.object_label),
        np.diff(first, append=len(cell)),
    )
    objects = np.searchsorted(object_cell, cell.take(first), "right") - np.searchsorted(object_cell, cell.take(first))
    flags = ranking.flags & ~ranking.flags.dtype.type(TP)
    flags[place.take(order.take(concatenated_ranges(first, np.minimum(objects, sizes))))] |= TP
    return replace(ranking, flags=flags)
