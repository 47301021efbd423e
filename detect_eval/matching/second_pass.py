"""The second pass: at one threshold, unmatched predictions match unmatched objects of other classes."""

from dataclasses import dataclass, replace

import numpy as np

from detect_eval.arrays import Bits, Bools, Floats, Ints, blocks, descending_order
from detect_eval.geometry.shapes import Pairs, candidate_pairs
from detect_eval.matching.greedy import by_preference, match_in_order
from detect_eval.matching.lanes import ABSORBED, TP, Matching, minimum_iou
from detect_eval.messages import InputError, mention
from detect_eval.parallel import thread_map

_PREDICTIONS_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Assignment:
    """The outcome of every box at one threshold. Predictions and objects are given as rows of the data set."""

    kept: Ints
    """Every prediction at or above the threshold."""
    true_positives: Pairs
    confusions: Pairs
    absorbed: Pairs
    """Ignored predictions, with the ignored object that each matched: -1 for an unmatched `optional` prediction."""
    false_alarms: Ints
    missed: Ints


def assign(matching: Matching, threshold: float | Floats) -> Assignment:
    """Return the outcome of every box at a threshold, or at one threshold per class."""
    if np.ndim(threshold) and matching.options.class_blind and len(np.unique(threshold)) > 1:
        raise InputError(
            "Per-class thresholds cannot be used with ",
            mention("matching", "class-blind"),
            ", where dropping one class's prediction changes another class's matches. "
            "Use the default matching, or one threshold.",
            code="conflicting-options",
        )
    is_kept = matching.score >= (np.take(threshold, matching.label) if np.ndim(threshold) else threshold)
    kept = np.flatnonzero(is_kept)
    matches = matching.matches.take(is_kept.take(matching.matches.prediction))
    outcome = matching.flags.take(matches.prediction) & (TP | ABSORBED)

    unmatched, free = is_kept, matching.object_counts
    unmatched[matches.prediction] = False
    free[matches.object] = False
    optional = np.flatnonzero(unmatched & ((matching.flags & ABSORBED) != 0))
    unmatched[optional] = False
    candidates = confusable_pairs(matching, unmatched, free)
    confusions, _ = match_by_score(matching, candidates, unmatched.view(np.uint8), free.astype(np.uint8))
    unmatched[confusions.prediction] = False
    free[confusions.object] = False
    return Assignment(
        kept=kept,
        true_positives=matches.take(outcome == TP),
        # Under class-blind matching it is the first pass that finds the confusions.
        confusions=Pairs.concatenate([matches.take(outcome == 0), confusions]),
        absorbed=Pairs.concatenate(
            [
                matches.take(outcome == ABSORBED),
                Pairs(optional, np.full(len(optional), -1), np.full(len(optional), np.nan)),
            ]
        ),
        false_alarms=np.flatnonzero(unmatched),
        missed=np.flatnonzero(free),
    )


def confusions_at(matching: Matching, thresholds: Floats) -> tuple[Pairs, Bools]:
    """Run the second pass for each row of a (T, 1) or (T, classes) table of thresholds, with one lane for each.

    Returns pairs, which may repeat, and a (pairs, T) table of the thresholds at which each is a confusion.
    """
    candidates, matches = with_stored_overlaps(matching).overlaps, matching.matches
    assert isinstance(candidates, Pairs)
    involved = np.zeros(len(matching.score), np.bool_)
    involved[candidates.prediction] = involved[matches.prediction] = True
    rows = np.flatnonzero(involved)
    score, label = matching.score.take(rows), matching.label.take(rows)
    found, is_confusion = [], []
    for first in range(0, len(thresholds), 64):
        kept, bits = np.zeros(len(involved), np.uint64), np.zeros(len(rows), np.uint64)
        for lane, point in enumerate(thresholds[first : first + 64]):
            bits |= (score >= (point.take(label) if len(point) > 1 else point)) * np.uint64(1 << lane)
        kept[rows] = bits
        free = np.full(len(matching.object_label), ~np.uint64(0))
        np.bitwise_and.at(free, matches.object, ~kept.take(matches.prediction))  # A group has several matches.
        pairs, lanes = match_by_score(matching, candidates, kept, free)
        table = np.unpackbits(lanes.astype("<u8").view(np.uint8), bitorder="little").reshape(-1, 64)
        found.append(pairs)
        is_confusion.append(np.pad(table, ((0, 0), (first, len(thresholds))))[:, : len(thresholds)] != 0)
    return Pairs.concatenate(found), np.concatenate(is_confusion)


def with_stored_overlaps(matching: Matching) -> Matching:
    """Return the matching with its shapes replaced by every pair that a second pass could use."""
    unmatched = (matching.flags & ABSORBED) == 0
    unmatched[matching.matches.prediction] = False
    return replace(matching, overlaps=confusable_pairs(matching, unmatched, matching.object_counts))


def confusable_pairs(matching: Matching, unmatched: Bools, free: Bools) -> Pairs:
    """Return the overlapping pairs of an `unmatched` prediction and a `free` object of another class, by object."""
    overlaps = matching.overlaps
    if isinstance(overlaps, Pairs):
        return overlaps.take(unmatched.take(overlaps.prediction) & free.take(overlaps.object))
    if len(matching.classes) < 2:
        return Pairs.concatenate([])
    pairs = pairs_within_images(
        matching, np.flatnonzero(unmatched), np.flatnonzero(free), minimum_iou(matching.options)
    )
    return pairs.take(matching.label.take(pairs.prediction) != matching.object_label.take(pairs.object))


def pairs_within_images(matching: Matching, predictions: Ints, objects: Ints, min_iou: float) -> Pairs:
    """Return the pairs of any classes that reach `min_iou`, among the given sorted rows. This needs the shapes."""
    geometry = matching.overlaps
    assert not isinstance(geometry, Pairs)
    image, object_image = matching.image.take(predictions), matching.object_image.take(objects)
    every_image = np.arange(matching.image_count + 1, dtype=image.dtype)
    edges, object_edges = np.searchsorted(image, every_image), np.searchsorted(object_image, every_image)

    def search(images: slice) -> Pairs:
        prediction_rows, object_rows = (slice(e[images.start], e[images.stop]) for e in (edges, object_edges))
        shapes = geometry.take(predictions[prediction_rows], objects[object_rows])
        found = candidate_pairs(
            shapes, image[prediction_rows] - images.start, object_image[object_rows] - images.start, min_iou
        )
        return Pairs(
            predictions[prediction_rows].take(found.prediction), objects[object_rows].take(found.object), found.iou
        )

    return Pairs.concatenate(thread_map(search, blocks(edges, _PREDICTIONS_AT_ONCE)))


def match_by_score(
    matching: Matching, candidates: Pairs, kept: Bits, free: Bits, *, first_of_equals: bool = False
) -> tuple[Pairs, Bits]:
    """Match candidates one to one by descending score. Return those that match, and in which lanes.

    `kept` holds the lanes in which each prediction takes part, and `free` those of each object.
    """
    turn = np.zeros(len(matching.score), np.int32)
    turn[candidates.prediction] = 1
    rows = np.flatnonzero(turn != 0)
    turn[rows.take(descending_order(matching.score.take(rows))[0])] = np.arange(len(rows))
    found, lanes, reusable = [], [], np.zeros(len(free), np.bool_)
    for pairs in by_preference(candidates, turn, first_of_equals=first_of_equals):
        matched = match_in_order(pairs.prediction, pairs.object, kept.take(pairs.prediction), free, reusable)
        found.append(pairs.take(matched != 0))
        lanes.append(matched[matched != 0])
    return Pairs.concatenate(found), np.concatenate(lanes)
