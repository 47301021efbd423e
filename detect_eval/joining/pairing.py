"""Which of the ground truth's images each predicted image is, by ids, names, frame numbers or positions alone."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data.inputs import GroundTruth, ImageTable, Input, Predictions, number_or_text
from detect_eval.joining.frames import FIRST_FRAMES, Frames
from detect_eval.joining.images import match_ids, match_names, spelt_loosely
from detect_eval.messages import InputError, counted, examples
from detect_eval.options.reading import ReadingOptions

LEFT_OUT = -1


@dataclass(frozen=True, eq=False)
class Pairing:
    images: ImageTable
    """The evaluated images, sorted."""
    of_truth: Ints
    """For each of the ground truth's images, its place among them, or `LEFT_OUT`."""
    of_predictions: Ints
    by: str
    """id, name, frame or position."""
    claim: str = ""
    """What was taken to be so, where no format's rule says it."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The options that state the claim."""
    notes: tuple[str, ...] = ()

    def with_boxes_of(self, side: Input) -> Bools:
        """For each evaluated image, whether this side has a box in it."""
        lookup = self.of_truth if isinstance(side, GroundTruth) else self.of_predictions
        flags = np.zeros(len(self.images) + 1, np.bool_)
        flags[lookup[has_boxes(side.images)]] = True
        return flags[:-1]

    def unknown(self, predictions: Predictions) -> Bools:
        """For each predicted image, whether it has boxes and no place."""
        return (self.of_predictions < 0) & has_boxes(predictions.images)


def has_boxes(images: ImageTable) -> Bools:
    return np.ones(len(images), np.bool_) if images.has_boxes is None else images.has_boxes


def pairings(truth: GroundTruth, predictions: Predictions, options: ReadingOptions) -> list[Pairing]:
    """The one pairing that the formats prescribe, or else all that the numbers allow, the default first."""
    ours, theirs, how, shift = truth.images, predictions.images, options.join_by, options.frame_shift
    both_named = all(table.names is not None or table.known_by == "name" for table in (ours, theirs))
    listed = theirs.known_by == "position" or (ours.known_by == "position" and theirs.complete)
    have_ids = ours.known_by != "name" and theirs.known_by == "id"
    if how == "id" and (theirs.known_by == "position" or ours.known_by != "id"):
        side = predictions if theirs.known_by == "position" else truth
        raise InputError(f"{side.origin.name}: there are no image ids to join by. Leave out --join-by id.")
    if how == "position" or (not how and listed and not both_named):
        return _by_position(truth, predictions, shift)
    by_id = how == "id" or (not how and have_ids and not both_named)
    if shift is not None:
        return _by_frame(truth, predictions, shift, by_id=by_id)
    if not by_id:
        if not how and have_ids and _ids_and_names_agree(ours, theirs):
            return [_paired(truth, match_ids(theirs, ours), "id")]
        return by_name(truth, predictions)

    usual = _paired(truth, match_ids(theirs, ours), "id")
    lacking = np.count_nonzero(usual.unknown(predictions))
    if how or not lacking or (ours.names is None and ours.numbers is not None):
        return [usual]
    if (usual.of_predictions < 0).all():
        return by_name(truth, predictions)
    # Stems must account for every image to stand in for ids, so that one wrong id is still reported as that.
    allowed = 0 if ours.complete and options.image_list is None else lacking - 1
    with suppress(InputError):
        if np.count_nonzero((named := by_name(truth, predictions))[0].unknown(predictions)) <= allowed:
            return named
    return [usual]


def _paired(truth: GroundTruth, place: Ints, by: str, claim: str = "", **options: Any) -> Pairing:
    return Pairing(truth.images, np.arange(len(truth.images)), place, by, claim, options)


def _ids_and_names_agree(ours: ImageTable, theirs: ImageTable) -> bool:
    place = match_ids(theirs, ours)
    return bool((place >= 0).all()) and [ours.labels[image] for image in place.tolist()] == theirs.labels


def by_name(truth: GroundTruth, predictions: Predictions) -> list[Pairing]:
    """By file name or, where no name is shared, as frames that two tools named."""
    ours, theirs, source = truth.images, predictions.images, predictions.origin.name
    place = match_names(theirs.labels, ours.labels, source)
    # Label Studio's images have two names: the stored one, and the one before the upload.
    two_names = [table.known_by == "name" and table.names is not None for table in (theirs, ours)]
    if (place < 0).any() and any(two_names):
        wanted, among = (t.ids if two else t.labels for t, two in zip((theirs, ours), two_names, strict=True))
        place = np.where(place < 0, match_names(wanted, among, source), place)
    lacking = np.count_nonzero(place < 0)
    if lacking == len(place) or (lacking and _is_video(truth, predictions)):
        frames = _by_frame(truth, predictions)
        renumbered = (
            frames and frames[0].options["frame_shift"] and np.count_nonzero(frames[0].of_predictions < 0) <= lacking
        )
        if renumbered or (frames and lacking == len(place)):
            return frames
    first: dict[int, str] = {}
    for row in np.flatnonzero(np.append(np.bincount(place[place >= 0]), 0)[place] > 1).tolist():
        name, other = theirs.labels[row], first.setdefault(place[row], theirs.labels[row])
        if spelt_loosely(other) != spelt_loosely(name):
            raise InputError(
                f"{source}: the ground truth's image {ours.labels[place[row]]!r} is ambiguous: it could "
                f"be {other!r} or {name!r}. Name a folder that holds one run's predictions, or make the names agree."
            )
    have_ids = ours.known_by != "name" and theirs.known_by == "id"
    if have_ids and np.array_equal(place, match_ids(theirs, ours)):
        return [_paired(truth, place, "id")]
    if have_ids and theirs.names is None and theirs.numbers is not None:
        return [
            _paired(truth, place, "name", "the predictions' image ids are the stems of the file names", join_by="name")
        ]
    return [_paired(truth, place, "name")]


def _is_video(*sides: Input) -> bool:
    return any("video_id" in side.images.fields or side.format in FIRST_FRAMES for side in sides)


def _by_frame(
    truth: GroundTruth, predictions: Predictions, shift: int | None = None, *, by_id: bool = False
) -> list[Pairing]:
    """Without a `shift`, there are none unless the names are those that tools give to frames."""
    ours, theirs = (Frames.of(side.images.ids if by_id else side.images.labels) for side in (truth, predictions))
    if ours is None or theirs is None:
        if shift is None:
            return []
        side = truth if ours is None else predictions
        raise InputError(
            f"{side.origin.name}: --frame-shift needs images whose names or ids all end in a number, and these are "
            f"{examples(side.images.labels) or 'none'}. Leave it out."
        )
    shifts = [] if shift is None else [shift]
    is_video = _is_video(truth, predictions)
    if shift is None and (ours.may_rename(theirs) or (is_video and ours.style == theirs.style == "bare")):
        own, other = ours.bases(truth.format, complete=truth.images.complete), theirs.bases(predictions.format)
        shifts = list(dict.fromkeys(first - second for first in own for second in other))
        if "bare" in (ours.style, theirs.style):
            shifts.sort(key=abs)
    have_ids = truth.images.known_by != "name" and predictions.images.known_by == "id" and not by_id
    found = []
    for by in shifts:
        place = theirs.places_among(ours, by)
        if shift is not None or 2 * np.count_nonzero(place >= 0) >= min(len(place), len(truth.images)):
            row = int(np.argmax(place >= 0))
            claim = f"the predictions' frame {predictions.images.labels[row]!r} is {truth.images.labels[place[row]]!r}"
            stated = {"frame_shift": by, **({"join_by": "name"} if have_ids else {})}
            found.append(_paired(truth, place, "id" if by_id else "frame", claim, **stated))
    whole = [pairing for pairing in found if not pairing.unknown(predictions).any()]
    return whole if whole and truth.images.complete else found


def _by_position(truth: GroundTruth, predictions: Predictions, shift: int | None) -> list[Pairing]:
    """A list follows another list. Against a file it follows the ids, or the names as a program may sort them."""
    ours, count = truth.images, len(truth.images)
    orders = {"their list": ours.given_order} if ours.given_order is not None and truth.format == "memory" else {}
    if not orders:
        orders = {"image id": np.arange(count), "file name": np.argsort(ours.labels, kind="stable")}
        orders["the numbers in their file names"] = _natural_order(ours.labels)
        if ours.given_order is not None:
            orders["the ground truth's list"] = ours.given_order
    found: dict[bytes, Pairing] = {}
    for words, order in orders.items():
        for by, position in _positions(truth, predictions, shift).items():
            place = np.append(order, LEFT_OUT)[np.where((position >= 0) & (position < count), position, -1)]
            counting = "" if by is None else f", counted from {-by}"
            claim = f"the predictions' images come in order of {words}{counting}"
            stated = {} if by is None else {"frame_shift": by}
            plain = words == "their list" and by is None
            found.setdefault(place.tobytes(), _paired(truth, place, "position", "" if plain else claim, **stated))
    return list(found.values())


def _positions(truth: GroundTruth, predictions: Predictions, shift: int | None) -> dict[int | None, Ints]:
    """Each predicted image's position from 0, under each shift that its number allows; None if it has no number."""
    theirs, count = predictions.images, len(truth.images)
    if theirs.known_by != "position":
        numbers = ImageTable(ids=list(map(number_or_text, theirs.ids))).numbers
        if numbers is not None:
            fitting = [by for by in (0, -1) if numbers.min(initial=1) + by >= 0 and numbers.max(initial=0) + by < count]
            if shift is not None or (fitting and truth.images.known_by != "position") or len(theirs) != count:
                return {by: numbers + by for by in ([shift] if shift is not None else fitting or [0])}
    if count != len(theirs):
        raise InputError(
            f"The ground truth has {counted(count, 'image')} and the predictions have "
            f"{len(theirs):,}. Without ids they pair by position: give an entry for every image, even an "
            "empty one, or give each an image_id."
        )
    in_turn = theirs.known_by == "position" or (theirs.complete and predictions.format == "memory")
    return {None: (np.arange(count) if in_turn else np.argsort(_natural_order(theirs.labels))) + (shift or 0)}


def _natural_order(names: Sequence[str]) -> Ints:
    """In which 2 comes before 10."""
    return np.argsort([re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in names], kind="stable")
