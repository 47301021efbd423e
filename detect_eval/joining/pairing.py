"""Pair the predictions' images with the ground truth's: by id, name, frame number or position. Boxes play no part."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Bools, Ints, natural_order
from detect_eval.data.inputs import GroundTruth, ImageTable, Input, Predictions, number_or_text
from detect_eval.joining.frames import FIRST_FRAMES, Frames
from detect_eval.joining.images import match_ids, match_names, spelt_loosely
from detect_eval.messages import InputError, Note, Option, counted, examples, mention
from detect_eval.options.reading import ReadingOptions

LEFT_OUT = -1
"""The index of an image that is not evaluated."""

_ORDERS = {"id-order": "image id", "list-order": "the ground truth's list", "name-order": "file name"}


class Pairing(Struct, frozen=True, kw_only=True):
    """Which evaluated image each image of the two inputs is."""

    images: ImageTable
    """The evaluated images, sorted by id."""
    of_truth: Ints
    """For each of the ground truth's images, its index in `images`, or `LEFT_OUT`."""
    of_predictions: Ints
    """The same for each of the predictions' images."""
    by: Literal["id", "name", "frame", "position"]
    assumption: str = ""
    """A clause that says what was assumed. Empty if a format's rule or an option prescribes the pairing."""
    options: tuple[Option, ...] = ()
    """The options that select this pairing."""
    shift: int = 0
    """What was added to the predictions' frame numbers."""
    notes: tuple[Note, ...] = ()

    def indices_of(self, source: Input) -> Ints:
        """Return `of_truth` or `of_predictions`, whichever is for this input."""
        return self.of_truth if isinstance(source, GroundTruth) else self.of_predictions

    def has_boxes_of(self, source: Input) -> Bools:
        """Return, for each evaluated image, whether this input has a box in it."""
        flags = np.zeros(len(self.images) + 1, np.bool_)  # The extra entry is for LEFT_OUT.
        flags[self.indices_of(source)[has_boxes(source.images)]] = True
        return flags[:-1]

    def unpaired(self, predictions: Predictions) -> Bools:
        """Return, for each of the predictions' images, whether it has boxes and is not among the evaluated images."""
        return (self.of_predictions < 0) & has_boxes(predictions.images)


def has_boxes(images: ImageTable) -> Bools:
    """Return whether each image has a box. If the table does not say, all have."""
    return np.ones(len(images), np.bool_) if images.has_boxes is None else images.has_boxes


def possible_pairings(truth: GroundTruth, predictions: Predictions, options: ReadingOptions) -> list[Pairing]:
    """Return the pairing that the formats and options prescribe, or else all that the ids allow, the default first."""
    labelled, predicted, join_by = truth.images, predictions.images, options.join_by
    both_named = all(table.names is not None or table.known_by == "name" for table in (labelled, predicted))
    is_list = predicted.known_by == "position" or (labelled.known_by == "position" and predicted.complete)
    if join_by == "id" and (predicted.known_by == "position" or labelled.known_by != "id"):
        source = predictions if predicted.known_by == "position" else truth
        problem = f"{source.origin.name}: there are no image ids to join by. Leave out "
        raise InputError(problem, mention("join_by", "id"), ".", code="no-image-ids")
    if join_by in ("position", *_ORDERS) or (not join_by and is_list and not both_named):
        return by_position(truth, predictions, join_by or "position", options.frame_shift)

    use_ids = join_by == "id" or (not join_by and _both_have_ids(truth, predictions) and not both_named)
    if options.frame_shift is not None:
        if pairings := _by_frame(truth, predictions, options.frame_shift, use_ids=use_ids):
            return pairings
        raise InputError(
            f"{predictions.origin.name}: with ",
            mention("frame_shift", options.frame_shift),
            f", none of the images ({examples(predicted.labels)}) is a numbered frame of the ground truth "
            f"({examples(labelled.labels)}). Correct it, or leave it out.",
            code="unknown-images",
        )
    return _by_id(truth, predictions, options) if use_ids else by_name(truth, predictions)


def _pairing(
    truth: GroundTruth,
    indices: Ints,
    by: Literal["id", "name", "frame", "position"],
    assumption: str = "",
    options: tuple[Option, ...] = (),
    shift: int = 0,
) -> Pairing:
    return Pairing(
        images=truth.images,
        of_truth=np.arange(len(truth.images)),
        of_predictions=indices,
        by=by,
        assumption=assumption,
        options=options,
        shift=shift,
    )


def _both_have_ids(truth: GroundTruth, predictions: Predictions) -> bool:
    return truth.images.known_by != "name" and predictions.images.known_by == "id"


def _by_id(truth: GroundTruth, predictions: Predictions, options: ReadingOptions) -> list[Pairing]:
    """Pair by id, unless some predicted ids are unknown and all are the stems of file names."""
    images = truth.images
    by_id = _pairing(truth, match_ids(predictions.images, images), "id")
    unknown = np.count_nonzero(by_id.unpaired(predictions))
    if options.join_by or not unknown or (images.names is None and images.numbers is not None):
        return [by_id]
    if (by_id.of_predictions < 0).all():
        return by_name(truth, predictions)
    # Stems replace ids only if they account for every image, so that a single wrong id is still reported as such.
    allowed = 0 if images.complete and options.image_list is None else unknown - 1
    with suppress(InputError):
        by_stem = by_name(truth, predictions)
        if np.count_nonzero(by_stem[0].unpaired(predictions)) <= allowed:
            return by_stem
    return [by_id]


def by_name(truth: GroundTruth, predictions: Predictions) -> list[Pairing]:
    """Pair by file name or, if the names differ, as video frames that two tools named differently."""
    labelled, predicted = truth.images, predictions.images
    indices = match_names(predicted.labels, labelled.labels, predictions.origin.name)
    if (indices < 0).any() and (_has_two_names(predicted) or _has_two_names(labelled)):
        wanted, among = (table.ids if _has_two_names(table) else table.labels for table in (predicted, labelled))
        indices = np.where(indices < 0, match_names(wanted, among, predictions.origin.name), indices)
    if (indices < 0).all() or ((indices < 0).any() and _is_video(truth)):
        frames = _by_frame(truth, predictions, None)
        if frames and ((indices < 0).all() or frames[0].shift):
            return frames
    _refuse_shared_images(indices, truth, predictions)
    if _both_have_ids(truth, predictions):
        if np.array_equal(indices, match_ids(predicted, labelled)):
            return [_pairing(truth, indices, "id")]
        if predicted.names is None and predicted.numbers is not None:
            assumption = "the predictions' image ids are the stems of the file names"
            return [_pairing(truth, indices, "name", assumption, (Option("join_by", "name"),))]
    return [_pairing(truth, indices, "name")]


def _has_two_names(images: ImageTable) -> bool:
    """Return whether each image has a stored name and its name before the upload, as in Label Studio."""
    return images.known_by == "name" and images.names is not None


def _refuse_shared_images(indices: Ints, truth: GroundTruth, predictions: Predictions) -> None:
    """Refuse two predicted images with different names that match the same labelled image."""
    matches_per_image = np.append(np.bincount(indices[indices >= 0]), 0)
    first_name: dict[int, str] = {}
    for row in np.flatnonzero(matches_per_image[indices] > 1).tolist():
        name = predictions.images.labels[row]
        other = first_name.setdefault(indices[row], name)
        if spelt_loosely(other) != spelt_loosely(name):
            raise InputError(
                f"{predictions.origin.name}: the ground truth's image {truth.images.labels[indices[row]]!r} is "
                f"ambiguous: it could be {other!r} or {name!r}. Name a folder that holds one run's predictions, or "
                "make the names agree.",
                code="ambiguous-image",
            )


def _is_video(truth: GroundTruth) -> bool:
    return "video_id" in truth.images.fields or truth.format in FIRST_FRAMES


def _by_frame(
    truth: GroundTruth, predictions: Predictions, stated_shift: int | None, *, use_ids: bool = False
) -> list[Pairing]:
    """Pair by frame number, for the stated shift or for each possible one. Empty if the images are not frames."""
    labelled, predicted = (
        Frames.of(source.images.ids if use_ids else source.images.labels) for source in (truth, predictions)
    )
    if labelled is None or predicted is None:
        return []
    if stated_shift is None:
        shifts = _possible_shifts(truth, labelled, predictions, predicted)
        min_shared = min(len(predictions.images), len(truth.images)) / 2
    else:
        shifts, min_shared = [stated_shift], 1

    pairings = []
    for shift in shifts:
        indices = predicted.indices_among(labelled, shift)
        if np.count_nonzero(indices >= 0) < min_shared:
            continue
        row = int(np.argmax(indices >= 0))
        example = f"the predictions' frame {predictions.images.labels[row]!r} is {truth.images.labels[indices[row]]!r}"
        options: tuple[Option, ...] = (Option("frame_shift", shift),)
        if _both_have_ids(truth, predictions) and not use_ids:
            options += (Option("join_by", "name"),)
        pairings.append(_pairing(truth, indices, "id" if use_ids else "frame", example, options, shift))
    all_paired = [pairing for pairing in pairings if not pairing.unpaired(predictions).any()]
    return all_paired if all_paired and truth.images.complete else pairings


def _possible_shifts(truth: GroundTruth, labelled: Frames, predictions: Predictions, predicted: Frames) -> list[int]:
    """Return the differences between the two inputs' first frame numbers, the likeliest first."""
    if not (
        labelled.may_be_renamed_as(predicted) or (labelled.style == predicted.style == "bare" and _is_video(truth))
    ):
        return []
    true_starts = labelled.possible_first_numbers(truth.format, complete=truth.images.complete)
    predicted_starts = predicted.possible_first_numbers(predictions.format)
    shifts = list(dict.fromkeys(first - second for first in true_starts for second in predicted_starts))
    # Bare numbers follow no tool's convention, so they most likely count as the other input does.
    for frames, starts in ((labelled, true_starts), (predicted, predicted_starts)):
        if frames.style == "bare" and len(starts) > 1:
            return sorted(shifts, key=abs)
    return shifts


def by_position(truth: GroundTruth, predictions: Predictions, join_by: str, stated_shift: int | None) -> list[Pairing]:
    """Pair the n-th predicted image with the n-th labelled one, for each possible order and first number."""
    positions = _positions(truth, predictions, stated_shift)
    orders = list(_orders(truth, join_by))
    pairings: dict[bytes, Pairing] = {}
    for name, order in orders:
        for shift, position in positions.items():
            in_range = (position >= 0) & (position < len(order))
            indices = np.append(order, LEFT_OUT)[np.where(in_range, position, LEFT_OUT)]
            assumption = f"the predictions' images are in order of {_ORDERS[name]}"
            options: tuple[Option, ...] = (Option("join_by", name),)
            if len(positions) > 1:
                assumption += f", counted from {-shift}"
                options += (Option("frame_shift", shift),)
            elif len(orders) == 1:
                assumption = ""
            pairings.setdefault(indices.tobytes(), _pairing(truth, indices, "position", assumption, options))
    return list(pairings.values())


def _orders(truth: GroundTruth, join_by: str) -> Iterator[tuple[str, Ints]]:
    """Yield each order that `join_by` allows: its name, and the ground truth's images in that order."""
    images = truth.images
    by_id = np.arange(len(images))
    # A Python list of targets has one obvious order. A COCO dict, which declares its classes, is like a file.
    if join_by == "position" and truth.format == "memory" and not truth.classes.declared:
        join_by = "list-order"
    if join_by in ("position", "id-order") and not (join_by == "position" and images.known_by == "name"):
        yield "id-order", by_id
    if join_by in ("position", "name-order"):
        # Programs sort names either as text or by the numbers in them.
        yield "name-order", np.argsort(images.labels)
        yield "name-order", natural_order(images.labels)
    if join_by in ("position", "list-order"):
        yield "list-order", by_id if images.given_order is None else images.given_order


def _positions(truth: GroundTruth, predictions: Predictions, stated_shift: int | None) -> dict[int, Ints]:
    """Return each predicted image's position from 0, for each possible shift: 0, or -1 if they count from 1."""
    predicted, count = predictions.images, len(truth.images)
    numbers = image_numbers(predicted)
    if numbers is not None and (truth.images.known_by != "position" or len(predicted) != count):
        shifts = [stated_shift] if stated_shift is not None else shifts_into_range(numbers, count) or [0]
        return {shift: numbers + shift for shift in shifts}
    if count != len(predicted):
        raise InputError(
            f"The ground truth has {counted(count, 'image')} and the predictions have {len(predicted):,}. Without ids "
            "they pair by position: give an entry for every image, even an empty one, or give each an image_id.",
            code="image-counts-differ",
        )
    is_list = predicted.known_by == "position" or (predicted.complete and predictions.format == "memory")
    position = np.arange(count) if is_list else np.argsort(natural_order(predicted.labels))
    return {stated_shift or 0: position + (stated_shift or 0)}


def image_numbers(images: ImageTable) -> Ints | None:
    """Return the images' ids or names as integers, or None unless all are numbers."""
    if images.known_by == "position":
        return None
    if images.numbers is not None:
        return images.numbers
    return ImageTable(ids=list(map(number_or_text, images.ids))).numbers


def shifts_into_range(numbers: Ints, count: int) -> list[int]:
    """Return those of the shifts 0 and -1 that turn all the numbers into indices of a list of `count` images."""
    lowest, highest = int(numbers.min(initial=1)), int(numbers.max(initial=0))
    return [shift for shift in (0, -1) if lowest + shift >= 0 and highest + shift < count]
