"""Which images are evaluated, and which of them each predicted image is: by ids, names and numbers alone."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import dirname

import numpy as np

from detect_eval.arrays import Bools, Ints, natural_order
from detect_eval.data.contents import sorted_images, take_images
from detect_eval.data.inputs import GroundTruth, ImageTable, Input, Key, Predictions, number_or_text
from detect_eval.formats.source import IMAGE_SUFFIXES, VALIDATION, list_files
from detect_eval.joining.frames import FIRST_FRAMES, Frames
from detect_eval.joining.images import find_images, match_ids, match_names, spelt_loosely
from detect_eval.messages import InputError, Note, counted, examples
from detect_eval.options.reading import ImageList, ReadingOptions

LEFT_OUT = -1
_SPLITS = frozenset(("train", *VALIDATION, "test"))


class UnknownImagesError(InputError):
    """The predictions are for images that the ground truth lacks."""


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
    flags: str = ""
    """The options that state the claim."""
    shift: int = 0
    """What was added to the predictions' frame numbers."""
    notes: tuple[Note, ...] = ()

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
    if how == "id" and (theirs.known_by == "position" or ours.known_by != "id"):
        side = predictions if theirs.known_by == "position" else truth
        raise InputError(f"{side.origin.name}: there are no image ids to join by. Leave out --join-by id.")
    if how == "position" or (not how and listed and not both_named):
        return _by_position(truth, predictions, shift)
    by_id = how == "id" or (not how and _have_ids(truth, predictions) and not both_named)
    if shift is not None:
        if found := _by_frame(truth, predictions, shift, by_id=by_id):
            return found
        raise InputError(
            f"{predictions.origin.name}: with --frame-shift {shift}, none of the images ({examples(theirs.labels)}) is "
            f"a numbered frame of the ground truth ({examples(ours.labels)}). Correct it, or leave it out."
        )
    if not by_id:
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


def _paired(truth: GroundTruth, place: Ints, by: str, claim: str = "", flags: str = "", shift: int = 0) -> Pairing:
    return Pairing(truth.images, np.arange(len(truth.images)), place, by, claim, flags, shift)


def _have_ids(truth: GroundTruth, predictions: Predictions) -> bool:
    return truth.images.known_by != "name" and predictions.images.known_by == "id"


def by_name(truth: GroundTruth, predictions: Predictions) -> list[Pairing]:
    """By file name or, where no name is shared, as frames that two tools named."""
    ours, theirs, source = truth.images, predictions.images, predictions.origin.name
    place = match_names(theirs.labels, ours.labels, source)
    # Label Studio's images have two names: the stored one, and the one before the upload.
    two_names = [table.known_by == "name" and table.names is not None for table in (theirs, ours)]
    if (place < 0).any() and any(two_names):
        wanted, among = (t.ids if two else t.labels for t, two in zip((theirs, ours), two_names, strict=True))
        place = np.where(place < 0, match_names(wanted, among, source), place)
    if (place < 0).all() or ((place < 0).any() and _is_video(truth)):
        frames = _by_frame(truth, predictions, None)
        if frames and ((place < 0).all() or frames[0].shift):
            return frames
    first: dict[int, str] = {}
    for row in np.flatnonzero(np.append(np.bincount(place[place >= 0]), 0)[place] > 1).tolist():
        name, other = theirs.labels[row], first.setdefault(place[row], theirs.labels[row])
        if spelt_loosely(other) != spelt_loosely(name):
            raise InputError(
                f"{source}: the ground truth's image {ours.labels[place[row]]!r} is ambiguous: it could "
                f"be {other!r} or {name!r}. Name a folder that holds one run's predictions, or make the names agree."
            )
    if _have_ids(truth, predictions) and np.array_equal(place, match_ids(theirs, ours)):
        return [_paired(truth, place, "id")]
    if _have_ids(truth, predictions) and theirs.names is None and theirs.numbers is not None:
        claim = "the predictions' image ids are the stems of the file names"
        return [_paired(truth, place, "name", claim, "--join-by name")]
    return [_paired(truth, place, "name")]


def _is_video(truth: GroundTruth) -> bool:
    return "video_id" in truth.images.fields or truth.format in FIRST_FRAMES


def _by_frame(truth: GroundTruth, predictions: Predictions, shift: int | None, *, by_id: bool = False) -> list[Pairing]:
    """Without a `shift`, there are none unless the names are those that tools give to frames."""
    ours, theirs = (Frames.of(side.images.ids if by_id else side.images.labels) for side in (truth, predictions))
    if ours is None or theirs is None:
        return []
    shifts = [] if shift is None else [shift]
    if shift is None and (
        ours.may_be_renamed_as(theirs) or (ours.style == theirs.style == "bare" and _is_video(truth))
    ):
        own, other = (
            ours.possible_first_numbers(truth.format, complete=truth.images.complete),
            theirs.possible_first_numbers(predictions.format),
        )
        shifts = list(dict.fromkeys(first - second for first in own for second in other))
        if ("bare", 2) in ((ours.style, len(own)), (theirs.style, len(other))):
            shifts.sort(key=abs)
    found = []
    for by in shifts:
        place = theirs.indices_among(ours, by)
        if np.count_nonzero(place >= 0) >= (1 if shift is not None else min(len(place), len(truth.images)) / 2):
            row = int(np.argmax(place >= 0))
            claim = f"the predictions' frame {predictions.images.labels[row]!r} is {truth.images.labels[place[row]]!r}"
            flags = f"--frame-shift {by}" + " --join-by name" * (_have_ids(truth, predictions) and not by_id)
            found.append(_paired(truth, place, "id" if by_id else "frame", claim, flags, by))
    whole = [pairing for pairing in found if not pairing.unknown(predictions).any()]
    return whole if whole and truth.images.complete else found


def _by_position(truth: GroundTruth, predictions: Predictions, shift: int | None) -> list[Pairing]:
    """A list follows another list. Against a file it follows the ids, or the names as a program may sort them."""
    ours, count = truth.images, len(truth.images)
    orders = {"the ground truth's list": np.arange(count) if ours.given_order is None else ours.given_order}
    if truth.format != "memory":
        by_name = {"file name": np.argsort(ours.labels), "the numbers in their file names": natural_order(ours.labels)}
        orders = {"image id": np.arange(count), **by_name, **orders}
    found: dict[bytes, Pairing] = {}
    for words, order in orders.items():
        for flags, position in _positions(truth, predictions, shift).items():
            place = np.append(order, LEFT_OUT)[np.where((position >= 0) & (position < count), position, -1)]
            counting = f", counted from {-int(flags.split()[1])}" if flags else ""
            claim = f"the predictions' images come in order of {words}{counting}"
            is_plain = len(orders) == 1 and not flags
            found.setdefault(place.tobytes(), _paired(truth, place, "position", "" if is_plain else claim, flags))
    return list(found.values())


def _positions(truth: GroundTruth, predictions: Predictions, shift: int | None) -> dict[str, Ints]:
    """Each predicted image's position from 0, for each base that the numbers allow, under the flags that state it."""
    theirs, count = predictions.images, len(truth.images)
    numbers = None if theirs.known_by == "position" else _numbers(theirs)
    if numbers is not None and (truth.images.known_by != "position" or len(theirs) != count):
        fitting = [by for by in (0, -1) if numbers.min(initial=1) + by >= 0 and numbers.max(initial=0) + by < count]
        return {f"--frame-shift {by}": numbers + by for by in ([shift] if shift is not None else fitting or [0])}
    if count != len(theirs):
        raise InputError(
            f"The ground truth has {counted(count, 'image')} and the predictions have "
            f"{len(theirs):,}. Without ids they pair by position: give an entry for every image, even an "
            "empty one, or give each an image_id."
        )
    in_turn = theirs.known_by == "position" or (theirs.complete and predictions.format == "memory")
    return {"": (np.arange(count) if in_turn else np.argsort(natural_order(theirs.labels))) + (shift or 0)}


def _numbers(images: ImageTable) -> Ints | None:
    return ImageTable(ids=list(map(number_or_text, images.ids))).numbers


def completed(pairing: Pairing, truth: GroundTruth, predictions: Predictions, options: ReadingOptions) -> Pairing:
    """From a pairing with the ground truth's own images to one with the evaluated images."""
    if options.images not in (None, pairing.images.folder):
        if not Path(str(options.images)).is_dir():
            raise InputError(
                f"{options.images}: there is no such folder. Give --images the folder that holds the image files."
            )
        pairing = replace(pairing, images=replace(pairing.images, folder=options.images))
    if not truth.images.complete and pairing.by != "position":
        pairing = _with_negatives(pairing, truth, predictions)
    if options.image_list is not None:
        return _restricted(pairing, options.image_list)
    if (unknown := pairing.unknown(predictions)).any():
        if pairing.by != "frame" and options.frame_shift is None:
            raise _unknown_images(unknown, truth, predictions, options)
        frames = [predictions.images.labels[row] for row in np.flatnonzero(unknown).tolist()]
        note = (
            f"Predictions are left out for {counted(len(frames), 'frame')} that nobody labelled ({examples(frames)})."
        )
        pairing = replace(pairing, notes=(*pairing.notes, note))
    if not truth.images.complete:
        _refuse_unpredicted_split(pairing.images, pairing.with_boxes_of(predictions), truth.origin.name)
    return pairing


def _unknown_images(
    unknown: Bools, truth: GroundTruth, predictions: Predictions, options: ReadingOptions
) -> InputError:
    rows, theirs = unknown[predictions.rows.image], predictions.images
    place = predictions.origin.locate(int(rows.argmax())) if rows.any() else predictions.origin.name
    names = [(theirs.names or theirs.ids)[image] for image in np.flatnonzero(unknown).tolist()]
    shown = truth.images.ids if theirs.labels[0].isdecimal() else truth.images.labels
    numbers, hint = _numbers(theirs), ""
    if not options.join_by and numbers is not None and 0 <= numbers.min() <= numbers.max() <= len(truth.images):
        hint = " If the numbers are places in the list of images, pass --join-by position."
    elif len(names) == 1 < len(unknown) and any(map(str.isdecimal, str(names[0]))):
        hint = " If frames are counted from 1 on one side and from 0 on the other, pass --frame-shift -1 or 1."
    return UnknownImagesError(
        f"{place}: the ground truth lacks {counted(len(names), 'image')} of the {len(unknown):,} in the predictions "
        f"({examples(names)}); {truth.origin.name} has {examples(shown) or 'no images'}. Check that both are for the "
        f"same split, or choose the images to evaluate with --image-list.{hint}"
    )


def _with_negatives(pairing: Pairing, truth: GroundTruth, predictions: Predictions) -> Pairing:
    """Add the images that have no labels: those in the image folder, or else those that only the predictions have."""
    images, theirs, place = pairing.images, predictions.images, pairing.of_predictions.copy()
    unknown = np.flatnonzero(place < 0)
    files = list_files(images.folder, IMAGE_SUFFIXES) if images.folder and images.known_by == "name" else []
    labelled = match_names(images.labels, files, truth.origin.name) if files else np.zeros(0, np.int64)
    extra: list[Key]
    if len(labelled) and (labelled >= 0).all():
        splits = {None, *(_split_of(files[row]) for row in labelled.tolist())}
        unlabelled = [files[row] for row in np.setdiff1d(np.arange(len(files)), labelled).tolist()]
        extra = [file for file in unlabelled if _split_of(file) in splits]
        found = match_names([theirs.labels[row] for row in unknown.tolist()], extra, predictions.origin.name)
        place[unknown] = np.where(found < 0, LEFT_OUT, found + len(images))
        pairing = replace(pairing, images=replace(images, complete=True))
    elif len(unknown) == len(place) and len(images):
        return pairing
    else:
        extra = [(theirs.ids if pairing.by == "id" else theirs.names or theirs.ids)[row] for row in unknown.tolist()]
        if pairing.shift:
            extra = [f"{name} {pairing.shift:+}" for name in extra]  # As it stands, the name may be another frame's.
        place[unknown] = np.arange(len(unknown)) + len(images)
    if not extra:
        return pairing
    note = f"The ground truth has no labels for {counted(len(extra), 'image')} ({examples(extra)}), taken to be empty."
    return _grown(replace(pairing, of_predictions=place, notes=(note,)), extra)


def _grown(pairing: Pairing, extra: Sequence[Key]) -> Pairing:
    """With more images, which have no objects."""
    images = pairing.images
    fields = {name: [*column, *[None] * len(extra)] for name, column in images.fields.items()}
    if "video_id" in fields:
        # A frame belongs to the video whose frames share its folder, if that is only one.
        videos = set(zip(map(dirname, images.labels), images.fields["video_id"], strict=True))
        counts = Counter(folder for folder, _ in videos)
        of_folder = {folder: video for folder, video in videos if counts[folder] == 1}
        fields["video_id"][len(images) :] = [
            of_folder.get(folder, folder or None) for folder in map(dirname, map(str, extra))
        ]
    grown = replace(
        images,
        ids=[*images.ids, *extra],
        names=None if images.names is None else [*images.names, *map(str, extra)],
        sizes=None if images.sizes is None else np.concatenate([images.sizes, np.full((len(extra), 2), np.nan)]),
        fields=fields,
        has_boxes=None,
        given_order=None,
    )
    return _moved(pairing, *sorted_images(grown))


def _moved(pairing: Pairing, images: ImageTable, new_place: Ints) -> Pairing:
    lookup = np.append(new_place, LEFT_OUT)
    return replace(
        pairing, images=images, of_truth=lookup[pairing.of_truth], of_predictions=lookup[pairing.of_predictions]
    )


def _restricted(pairing: Pairing, given: ImageList) -> Pairing:
    from detect_eval.formats.image_files import read_image_list

    images = pairing.images
    source, wanted = (str(given), read_image_list(given)) if isinstance(given, Path) else ("--image-list", given)
    found = find_images(wanted, images.ids, images.labels, source)
    absent = list(dict.fromkeys(wanted[row] for row in np.flatnonzero(found < 0).tolist()))
    if (found < 0).all() or (absent and images.complete):
        problem = f"the ground truth lacks {examples(absent)}" if absent else "the list is empty"
        raise InputError(f"{source}: {problem}. List images such as {examples(images.labels)}, one a line.")
    kept = np.unique(found[found >= 0])
    new_place = np.full(len(images), LEFT_OUT)
    new_place[kept] = np.arange(len(kept))
    listed = _moved(pairing, replace(take_images(images, kept), complete=True), new_place)
    note = f"Only the listed images are evaluated: {len(kept) + len(absent):,} of {len(images) + len(absent):,}."
    if absent:
        listed, note = _grown(listed, absent), f"{note} Neither side has {examples(absent)}, taken to be empty."
    return replace(listed, notes=(note,))


def _split_of(path: str) -> str | None:
    """The folder on an image's path that is called after a split, such as `val` or `train2017`."""
    return next((name for name in path.split("/")[:-1] if name.rstrip("0123456789") in _SPLITS), None)


def _refuse_unpredicted_split(images: ImageTable, predicted: Bools, source: str) -> None:
    """All the objects of such a split would count as missed."""
    if predicted.all() or not predicted.any():
        return
    splits = list(map(_split_of, images.labels))
    seen = {split for split, has_predictions in zip(splits, predicted.tolist(), strict=True) if has_predictions}
    if None not in seen and (unseen := sorted(filter(None, set(splits) - seen))):
        raise InputError(
            f"{source}: this holds several splits, and there are no predictions for {examples(unseen)}. Choose one "
            f"with --split {min(filter(None, seen))}, or the images with --image-list."
        )
