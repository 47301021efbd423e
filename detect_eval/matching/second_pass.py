"""The second pass: at one threshold, unmatched predictions match free objects of other classes."""

from dataclasses import dataclass, replace

import numpy as np

from detect_eval.arrays import Bits, Bools, Floats, Ints, blocks, descending_order
from detect_eval.geometry.shapes import Pairs, candidate_pairs
from detect_eval.matching.greedy import by_preference, match_in_order
from detect_eval.matching.lanes import ABSORBED, TP, Matching, minimum_iou
from detect_eval.messages import InputError
from detect_eval.parallel import thread_map

_PREDICTIONS_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False)
class Assignment:
    """What became of every box at one operating point. Prediction and object numbers are rows of the data set."""

    kept: Ints
    """Every prediction at or above the threshold."""
    true_positives: Pairs
    confusions: Pairs
    absorbed: Pairs
    """Predictions that count nowhere, with the ignored object that each matched. An optional one may have none: -1."""
    false_alarms: Ints
    missed: Ints


def assign(matching: Matching, threshold: float | Floats) -> Assignment:
    """Settle every box at a threshold, or at one threshold per class."""
    if np.ndim(threshold) and matching.options.class_blind and len(np.unique(threshold)) > 1:
        raise InputError(
            "Per-class thresholds do not go with --matching class-blind, where dropping one class's prediction "
            "changes another class's matches. Use the default matching, or one threshold."
        )
    is_kept = matching.score >= (np.take(threshold, matching.label) if np.ndim(threshold) else threshold)
    kept = np.flatnonzero(is_kept)
    matches = matching.matches.take(is_kept.take(matching.matches.prediction))
    outcome = matching.flags.take(matches.prediction) & (TP | ABSORBED)

    spare, free = is_kept, matching.object_counts
    spare[matches.prediction] = False
    free[matches.object] = False
    unjudged = np.flatnonzero(spare & ((matching.flags & ABSORBED) != 0))
    spare[unjudged] = False
    candidates = confusable_pairs(matching, spare, free)
    confusions, _ = match_by_score(matching, candidates, spare.view(np.uint8), free.astype(np.uint8))
    spare[confusions.prediction] = False
    free[confusions.object] = False
    return Assignment(
        kept=kept,
        true_positives=matches.take(outcome == TP),
        # Under class-blind matching it is the first pass that finds the confusions.
        confusions=Pairs.concatenate([matches.take(outcome == 0), confusions]),
        absorbed=Pairs.concatenate(
            [
                matches.take(outcome == ABSORBED),
                Pairs(unjudged, np.full(len(unjudged), -1), np.full(len(unjudged), np.nan)),
            ]
        ),
        false_alarms=np.flatnonzero(spare),
        missed=np.flatnonzero(free),
    )


def confusions_at(matching: Matching, thresholds: Floats) -> tuple[Pairs, Bools]:
    """The second pass at each row of a (T, 1) or (T, K) table of thresholds, one in each lane.

    Gives pairs, which may repeat, and as (pairs, T) where each is a confusion.
    """
    candidates, matches = with_stored_overlaps(matching).overlaps, matching.matches
    assert isinstance(candidates, Pairs)
    involved = np.zeros(len(matching.score), np.bool_)
    involved[candidates.prediction] = involved[matches.prediction] = True
    rows = np.flatnonzero(involved)
    score, label = matching.score.take(rows), matching.label.take(rows)
    found, holds = [], []
    for first in range(0, len(thresholds), 64):
        kept, bits = np.zeros(len(involved), np.uint64), np.zeros(len(rows), np.uint64)
        for lane, point in enumerate(thresholds[first : first + 64]):
            bits |= (score >= (point.take(label) if len(point) > 1 else point)) * np.uint64(1 << lane)
        kept[rows] = bits
        free = np.full(len(matching.object_label), ~np.uint64(0))
        np.bitwise_and.at(free, matches.object, ~kept.take(matches.prediction))  # A group has several.
        pairs, lanes = match_by_score(matching, candidates, kept, free)
        table = np.unpackbits(lanes.astype("<u8").view(np.uint8), bitorder="little").reshape(-1, 64)
        found.append(pairs)
        holds.append(np.pad(table, ((0, 0), (first, len(thresholds))))[:, : len(thresholds)] != 0)
    return Pairs.concatenate(found), np.concatenate(holds)


def with_stored_overlaps(matching: Matching) -> Matching:
    """The same matching with every pair that a second pass could use, in place of the shapes."""
    spare = (matching.flags & ABSORBED) == 0
    spare[matching.matches.prediction] = False
    return replace(matching, overlaps=confusable_pairs(matching, spare, matching.object_counts))


def confusable_pairs(matching: Matching, spare: Bools, free: Bools) -> Pairs:
    """Pairs of a spare prediction and a free object of another class that reach the IoU, in order of object."""
    overlaps = matching.overlaps
    if isinstance(overlaps, Pairs):
        return overlaps.take(spare.take(overlaps.prediction) & free.take(overlaps.object))
    if len(matching.classes) < 2:
        return Pairs.concatenate([])
    pairs = pairs_within_images(matching, np.flatnonzero(spare), np.flatnonzero(free), minimum_iou(matching.options))
    return pairs.take(matching.label.take(pairs.prediction) != matching.object_label.take(pairs.object))


def pairs_within_images(matching: Matching, predictions: Ints, objects: Ints, min_iou: float) -> Pairs:
    """Among the given rows (each rising), all pairs of any classes that reach `min_iou`. Needs the shapes."""
    geometry = matching.overlaps
    assert not isinstance(geometry, Pairs)
    image, object_image = matching.image.take(predictions), matching.object_image.take(objects)
    every_image = np.arange(matching.image_count + 1, dtype=image.dtype)
    edges, object_edges = np.searchsorted(image, every_image), np.searchsorted(object_image, every_image)

    def search(images: slice) -> Pairs:
        ours, theirs = (slice(e[images.start], e[images.stop]) for e in (edges, object_edges))
        shapes = geometry.take(predictions[ours], objects[theirs])
        found = candidate_pairs(shapes, image[ours] - images.start, object_image[theirs] - images.start, min_iou)
        return Pairs(predictions[ours].take(found.prediction), objects[theirs].take(found.object), found.iou)

    return Pairs.concatenate(thread_map(search, blocks(edges, _PREDICTIONS_AT_ONCE)))


def match_by_score(
    matching: Matching, candidates: Pairs, kept: Bits, free: Bits, *, first_of_equals: bool = False
) -> tuple[Pairs, Bits]:
    """The candidates that match one to one, and in which lanes. `kept` is per prediction, and `free` per object."""
    place = np.zeros(len(matching.score), np.int32)
    place[candidates.prediction] = 1
    rows = np.flatnonzero(place != 0)
    place[rows.take(descending_order(matching.score.take(rows))[0])] = np.arange(len(rows))
    found, lanes, reusable = [], [], np.zeros(len(free), np.bool_)
    for pairs in by_preference(candidates, place, first_of_equals=first_of_equals):
        matched = match_in_order(pairs.prediction, pairs.object, kept.take(pairs.prediction), free, reusable)
        found.append(pairs.take(matched != 0))
        lanes.append(matched[matched != 0])
    return Pairs.concatenate(found), np.concatenate(lanes)
