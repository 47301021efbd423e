"""Other ways in which the predictions' images could pair with the ground truth's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from detect_eval.joining.alignment import Alignment
from detect_eval.joining.diagnosis.fit import Alternative, Fit, Interpretation
from detect_eval.joining.frames import parse_frame
from detect_eval.joining.pairing import Pairing, by_name, by_position, possible_pairings, shifts_into_range
from detect_eval.messages import InputError, Option

_NAMES_TO_CHECK = 8


def image_alternatives(
    alignment: Alignment, pairings: Iterable[Pairing], fit_of: Callable[[Alignment], Fit]
) -> Iterator[Alternative]:
    """Yield an alternative for each of the pairings that has all the predictions' images."""
    confirmation = alignment.pairing.options[0] if alignment.pairing.by == "position" else Option("join_by", "id")
    for pairing in pairings:
        with suppress(InputError):
            fit = fit_of(alignment.with_pairing(pairing))
            yield Alternative("image-order", Interpretation(pairing.assumption, fit, pairing.options), confirmation)


def _joins_by_id_unasked(alignment: Alignment) -> bool:
    options = alignment.options
    is_stated = options.join_by or options.frame_shift is not None
    return alignment.pairing.by == "id" and not is_stated and not alignment.predictions.images.names


def ids_as_stems(alignment: Alignment) -> Iterator[Pairing]:
    """The predictions' image ids may be the numbers in the file names, as Ultralytics writes them."""
    images = alignment.truth.images
    if not _joins_by_id_unasked(alignment):
        return
    some = slice(None, None, len(images) // _NAMES_TO_CHECK + 1)
    frames = map(parse_frame, images.labels[some])
    numbers = [frame.number if frame and frame.style != "other" else None for frame in frames]
    if None not in numbers and numbers != list(images.ids[some]):
        with suppress(InputError):
            yield from by_name(alignment.truth, alignment.predictions)


def ids_as_positions(alignment: Alignment) -> Iterator[Pairing]:
    """The predictions' image ids may count the images in the order of the ground truth's list, as SAHI's do."""
    truth, numbers = alignment.truth, alignment.predictions.images.numbers
    if not _joins_by_id_unasked(alignment) or numbers is None or not shifts_into_range(numbers, len(truth.images)):
        return
    listed = truth.images.given_order
    if listed is not None and (np.diff(listed) < 0).any():
        for pairing in by_position(truth, alignment.predictions, "list-order", None):
            yield replace(pairing, assumption="the predictions' image ids count the images in the ground truth's list")


def other_orders(alignment: Alignment) -> Iterator[Pairing]:
    """If the images were paired by position, yield the orders that were not chosen."""
    if alignment.pairing.by == "position":
        for pairing in possible_pairings(alignment.truth, alignment.predictions, alignment.options):
            if pairing.options[0] != alignment.pairing.options[0]:
                yield pairing
