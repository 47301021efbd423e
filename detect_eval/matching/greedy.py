"""Greedy matching: predictions go by falling score, and each matches the best of its candidates that is still free."""

from collections.abc import Iterator

import numpy as np

from detect_eval.arrays import Bits, Bools, Ints, blocks, descending_order, offsets, stable_order, starts_run
from detect_eval.geometry.shapes import Pairs

_CANDIDATES_AT_ONCE = 1 << 17
# A round over arrays costs a tenth of the plain loop for each candidate, and as much as 100 candidates to start.
_LEAST_SHARE_SETTLED = 0.1
_FEW_CANDIDATES = 100


def by_preference(candidates: Pairs, place: Ints, *, first_of_equals: bool = False) -> Iterator[Pairs]:
    """Pairs that come in order of object: by their prediction's `place`, then by falling IoU, the later object first.

    They come in stretches of whole predictions, so that memory stays small where boxes are piled up.
    """

    def ordered(pairs: Pairs) -> Pairs:
        way = 1 if first_of_equals else -1
        order, _ = descending_order(pairs.iou[::way], place.take(pairs.prediction)[::way])
        return pairs.take(order if first_of_equals else len(pairs) - 1 - order)

    if len(candidates) <= _CANDIDATES_AT_ONCE:
        yield ordered(candidates)
        return
    edges = offsets(np.bincount(place.take(candidates.prediction)))
    by_place = stable_order(place.take(candidates.prediction))
    for indices in blocks(edges, _CANDIDATES_AT_ONCE):
        yield ordered(candidates.take(by_place[edges[indices.start] : edges[indices.stop]]))


def match_in_order(prediction: Ints, target: Ints, lanes: Bits, free: Bits, reusable: Bools) -> Bits:
    """Per candidate, the lanes in which it matches, all within one word.

    A candidate joins a prediction to an object (`target`) in some `lanes`. In order, each matches in those lanes where
    both its ends are still free. A prediction's candidates are adjacent. `free` holds each object's free lanes, and is
    updated; an object that is `reusable` stays free.

    Prediction 0 reaches object 0 in the low lane only, which leaves that object to prediction 1 in the high lane:

    >>> lanes, free = np.array([0b01, 0b11, 0b11], np.uint8), np.array([0b11, 0b11], np.uint8)
    >>> match_in_order(np.array([0, 1, 1]), np.array([0, 0, 1]), lanes, free, np.array([False, False])).tolist()
    [1, 2, 1]
    """
    matched = np.zeros_like(lanes)
    source = np.cumsum(starts_run(prediction)) - 1
    candidate: Ints = np.arange(len(lanes))
    source_free = np.full(len(lanes), np.iinfo(lanes.dtype).max, lanes.dtype)
    first_for_target = np.full(len(free), len(matched))
    most = len(lanes)
    while True:
        lanes = lanes & source_free.take(source) & free.take(target)
        live = np.flatnonzero(lanes != 0)
        candidate, source, target, lanes = candidate.take(live), source.take(live), target.take(live), lanes.take(live)
        if not _FEW_CANDIDATES < len(live) <= most:
            break
        most = int(len(live) * (1 - _LEAST_SHARE_SETTLED))

        # A round settles every candidate that is the first still open at both its ends.
        np.minimum.at(first_for_target, target, candidate)
        shared = reusable.take(target)
        settled = np.flatnonzero(starts_run(source) & (shared | (first_for_target.take(target) == candidate)))
        first_for_target[target] = len(matched)
        won = lanes.take(settled)
        matched[candidate.take(settled)] = won
        source_free[source.take(settled)] ^= won
        free[target.take(settled)] ^= won * ~shared.take(settled)

    # In a chain or a pile each match waits for the one before it, so rounds would take quadratic time.
    matched[candidate] = _one_by_one(source, target, lanes, free, reusable)
    return matched


def _one_by_one(prediction: Ints, target: Ints, lanes: Bits, free: Bits, reusable: Bools) -> list[int]:
    objects, target = np.unique(target, return_inverse=True)
    still_free, shared = free.take(objects).tolist(), reusable.take(objects).tolist()
    matched, unmatched = [], 0
    for first, index, wanted in zip(starts_run(prediction).tolist(), target.tolist(), lanes.tolist(), strict=True):
        if first:
            unmatched = -1
        if won := wanted & unmatched & still_free[index]:
            unmatched ^= won
            still_free[index] ^= 0 if shared[index] else won
        matched.append(won)
    free[objects] = still_free
    return matched
