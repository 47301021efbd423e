"""Diagnose image ids that mean something else: the stems of file names, or positions in a list."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from detect_eval.joining.alignment import Alignment
from detect_eval.joining.diagnosis.fit import Alternative, Fit, Interpretation, Suggestion, suggest_alternative
from detect_eval.joining.diagnosis.sample import Sample
from detect_eval.joining.frames import parse_frame
from detect_eval.joining.pairing import Pairing, by_name, by_position, shifts_into_range
from detect_eval.messages import InputError, Option

_NAMES_TO_CHECK = 8


def measure_for_pairings(sample: Sample) -> Callable[[Sample], Fit]:
    """Return the fit by which to compare other pairings with that of this sample.

    With a fixed camera, as over a car park, the boxes fit any image, and only their classes show a wrong pairing.
    """
    if not sample.best_class_fit.is_good and sample.fits_static_scene:
        return attrgetter("best_class_fit")
    return attrgetter("fit")


def diagnose_image_ids(alignment: Alignment, sample: Sample) -> Suggestion | None:
    """Check whether the predictions' image ids fit better as the stems of file names, or as positions."""
    measure = measure_for_pairings(sample)
    fit = measure(sample)
    if not fit.count or fit.is_good or not _joins_by_id_unasked(alignment):
        return None
    alternatives = []
    for pairing in chain(_ids_as_stems(alignment), _ids_as_positions(alignment)):
        with suppress(InputError):
            other = measure(Sample.of(alignment.with_pairing(pairing)))
            interpretation = Interpretation(pairing.assumption, other, pairing.options)
            alternatives.append(Alternative("image-order", interpretation, Option("join_by", "id")))
    return suggest_alternative(fit, alternatives, alignment.predictions.origin.name)


def _joins_by_id_unasked(alignment: Alignment) -> bool:
    options = alignment.options
    is_stated = options.join_by or options.frame_shift is not None
    return alignment.pairing.by == "id" and not is_stated and not alignment.predictions.images.names


def _ids_as_stems(alignment: Alignment) -> Iterator[Pairing]:
    """The predictions' image ids may be the numbers in the file names, as Ultralytics writes them."""
    images = alignment.truth.images
    some = slice(None, None, len(images) // _NAMES_TO_CHECK + 1)
    frames = map(parse_frame, images.labels[some])
    numbers = [frame.number if frame and frame.style != "other" else None for frame in frames]
    if None not in numbers and numbers != list(images.ids[some]):
        with suppress(InputError):
            yield from by_name(alignment.truth, alignment.predictions)


def _ids_as_positions(alignment: Alignment) -> Iterator[Pairing]:
    """The predictions' image ids may count the images in the order of the ground truth's list, as SAHI's do."""
    truth, numbers = alignment.truth, alignment.predictions.images.numbers
    if numbers is None or not shifts_into_range(numbers, len(truth.images)):
        return
    listed = truth.images.given_order
    if listed is not None and (np.diff(listed) < 0).any():
        for pairing in by_position(truth, alignment.predictions, "list-order", None):
            yield replace(pairing, assumption="the predictions' image ids count the images in the ground truth's list")
