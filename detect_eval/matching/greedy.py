"""Greedy one-to-one matching, in every lane at once."""

import numpy as np

from detect_eval.arrays import Bits, Bools, Ints, starts_run

_OFFERS_AT_ONCE = 1 << 16


def accept_offers(prediction: Ints, target: Ints, lanes: Bits, reusable: Bools) -> Bits:
    """Per offer, the lanes in which it is accepted.

    An offer joins a prediction to an object (`target`) in some lanes. The result is that of going through the offers
    in order and accepting each in the lanes where both its ends are still free. A prediction's offers are adjacent.
    Objects flagged in `reusable` stay free.
    """
    accepted = np.zeros_like(lanes)
    if len(lanes) == 0:
        return accepted
    contender = np.cumsum(starts_run(prediction)) - 1
    every_lane = np.iinfo(lanes.dtype).max
    contender_free = np.full(contender[-1] + 1, every_lane, lanes.dtype)
    target_free = np.full(len(reusable), every_lane, lanes.dtype)
    first_offer = np.full(len(reusable), len(lanes))

    # No offer depends on a later one. Taking them a stretch at a time keeps each round small, however many it takes.
    for start in range(0, len(lanes), _OFFERS_AT_ONCE):
        stretch = slice(start, start + _OFFERS_AT_ONCE)
        source, wanted, open_lanes = contender[stretch], target[stretch], lanes[stretch]
        offer = np.arange(start, start + len(source))
        while True:
            open_lanes = open_lanes & contender_free.take(source) & target_free.take(wanted)
            live = np.flatnonzero(open_lanes != 0)
            if len(live) == 0:
                break
            offer, source, wanted = offer.take(live), source.take(live), wanted.take(live)
            open_lanes = open_lanes.take(live)

            # A round settles every offer that is the first still open at both its ends.
            np.minimum.at(first_offer, wanted, offer)
            shared = reusable.take(wanted)
            settled = np.flatnonzero(starts_run(source) & (shared | (first_offer.take(wanted) == offer)))
            first_offer[wanted] = len(lanes)
            won = open_lanes.take(settled)
            accepted[offer.take(settled)] = won
            contender_free[source.take(settled)] ^= won
            target_free[wanted.take(settled)] ^= won * ~shared.take(settled)
    return accepted
