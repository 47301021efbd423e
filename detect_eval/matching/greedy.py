"""Greedy matching: in descending order of score, each prediction takes its best candidate that is still unmatched."""

from collections.abc import Iterator

import numpy as np

from detect_eval.arrays import Bits, Bools, Ints, blocks, descending_order, offsets, stable_order, starts_run
from detect_eval.geometry.shapes import Pairs

_CANDIDATES_AT_ONCE = 1 << 17
# Per candidate, a vectorised round costs a tenth of the plain loop, plus an overhead that equals 100 candidates.
_MIN_SHARE_DECIDED = 0.1
_FEW_CANDIDATES = 100


def by_preference(candidates: Pairs, turn: Ints, *, first_of_equals: bool = False) -> Iterator[Pairs]:
    """Sort pairs, which are given in order of object, into the order in which they are tried.

    That is by the prediction's `turn`, then by descending IoU, then the later object first (or the earlier one, with
    `first_of_equals`). They are yielded in blocks of whole predictions, to limit memory where boxes are piled up.
    """

    def ordered(pairs: Pairs) -> Pairs:
        step = 1 if first_of_equals else -1
        order, _ = descending_order(pairs.iou[::step], turn.take(pairs.prediction)[::step])
        return pairs.take(order if first_of_equals else len(pairs) - 1 - order)

    if len(candidates) <= _CANDIDATES_AT_ONCE:
        yield ordered(candidates)
        return
    edges = offsets(np.bincount(turn.take(candidates.prediction)))
    by_turn = stable_order(turn.take(candidates.prediction))
    for indices in blocks(edges, _CANDIDATES_AT_ONCE):
        yield ordered(candidates.take(by_turn[edges[indices.start] : edges[indices.stop]]))


def match_in_order(prediction: Ints, target: Ints, lanes: Bits, free: Bits, reusable: Bools) -> Bits:
    """Match greedily in up to 64 lanes at once, and return the lanes in which each candidate matches.

    A candidate is a prediction, an object (`target`), and the `lanes` in which they may match. Candidates are tried in
    order, and a prediction's are adjacent. Each matches in the lanes where its prediction and its object are both still
    unmatched. `free` holds each object's unmatched lanes, and is updated; a `reusable` object can match many times.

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
    max_open = len(lanes)
    while True:
        lanes = lanes & source_free.take(source) & free.take(target)
        still_open = np.flatnonzero(lanes != 0)
        candidate, source, target, lanes = (
            candidate.take(still_open),
            source.take(still_open),
            target.take(still_open),
            lanes.take(still_open),
        )
        if not _FEW_CANDIDATES < len(still_open) <= max_open:
            break
        max_open = int(len(still_open) * (1 - _MIN_SHARE_DECIDED))

        # A round decides every candidate that is the first undecided one of both its prediction and its object.
        np.minimum.at(first_for_target, target, candidate)
        shared = reusable.take(target)
        decided = np.flatnonzero(starts_run(source) & (shared | (first_for_target.take(target) == candidate)))
        first_for_target[target] = len(matched)
        won = lanes.take(decided)
        matched[candidate.take(decided)] = won
        source_free[source.take(decided)] ^= won
        free[target.take(decided)] ^= won * ~shared.take(decided)

    # In a chain or a pile each match waits for the one before it, so rounds would take quadratic time.
    matched[candidate] = _one_by_one(source, target, lanes, free, reusable)
    return matched


def _one_by_one(prediction: Ints, target: Ints, lanes: Bits, free: Bits, reusable: Bools) -> list[int]:
    """Do what `match_in_order` does, in a plain loop."""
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
