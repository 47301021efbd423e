"""Each image as a yes or no: "is there a person in this picture?". Here true negatives exist."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, Ints, ratio, running_count, sort_with_rows, starts_run
from detect_eval.data.inputs import find_integers
from detect_eval.frozen import Frozen
from detect_eval.metrics.counts import Ranking


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ImageLevel(Frozen):
    """Arrays are per class, and count images. An image says yes if it keeps a prediction of the class, anywhere.

    An image whose only objects of a class are ignored ones is neither a positive nor a negative for that class.
    """

    positives: Ints
    negatives: Ints
    true_positives: Ints
    true_negatives: Ints
    auc: Floats
    """The area under the ROC curve of each image's top score. An image with no prediction ranks last."""
    empty_images: int
    """Images with no object of any class, not even an ignored one."""
    left_empty: int
    """Those of them that keep no prediction."""

    @property
    def sensitivity(self) -> Floats:
        return ratio(self.true_positives, self.positives)

    @property
    def specificity(self) -> Floats:
        return ratio(self.true_negatives, self.negatives)


def image_level(ranking: Ranking, applied: float | Floats | None) -> ImageLevel:
    """With no threshold, every prediction is kept."""
    matching, classes = ranking.matching, len(ranking.classes)
    named = matching.object_label >= 0
    object_cell = matching.object_image.astype(np.int64) * classes + matching.object_label
    positive_cells, labelled_cells = (_distinct(object_cell[rows]) for rows in (matching.object_counts, named))
    positives = np.bincount(positive_cells % classes, minlength=classes)
    negatives = matching.image_count - np.bincount(labelled_cells % classes, minlength=classes)

    # The rest works in class order, where each class's scores fall.
    score, image = ranking.score.take(ranking.by_class), ranking.image.take(ranking.by_class)
    kept = score >= ranking.per_prediction(np.broadcast_to(-np.inf if applied is None else applied, classes))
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

    empty = np.bincount(matching.object_image, minlength=matching.image_count) == 0
    kept_places = np.flatnonzero(kept)
    kept_end = ranking.class_edges[:-1] + np.diff(np.searchsorted(kept_places, ranking.class_edges))
    alarmed = np.bincount(image.take(kept_places), minlength=matching.image_count) > 0
    return ImageLevel(
        positives=positives,
        negatives=negatives,
        true_positives=np.bincount(label[kept.take(positive)], minlength=classes),
        true_negatives=negatives - (negatives_before.take(kept_end) - at_start[:-1]),
        auc=ratio(wins + silent_ties / 2, positives * negatives),
        empty_images=int(np.count_nonzero(empty)),
        left_empty=int(np.count_nonzero(empty & ~alarmed)),
    )


def _distinct(values: Ints) -> Ints:
    ordered = np.sort(values)
    return ordered[starts_run(ordered)]


def _top_predictions(ranking: Ranking, image: Ints) -> tuple[Ints, Ints]:
    """Each cell (an image and a class) that has predictions, rising; and where its best stands in class order."""
    ordered_image, order = sort_with_rows(image)
    cell = np.multiply(ordered_image, len(ranking.classes), dtype=np.int64)
    cell += ranking.per_prediction(np.arange(len(ranking.classes), dtype=np.int32)).take(order)
    first = np.flatnonzero(starts_run(cell))
    return cell.take(first), order.take(first)


def _among(top: Ints, cells: Ints, wanted: Ints) -> Ints:
    """The best predictions of those wanted cells that have any."""
    found = find_integers(wanted, cells)
    return top.take(found[found >= 0])
