"""Decide which images are evaluated, and which of them each side's images are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data.contents import sorted_images, take_images
from detect_eval.data.inputs import GroundTruth, ImageTable, Input, Key, Predictions
from detect_eval.formats.source import IMAGE_SUFFIXES, VALIDATION, list_files
from detect_eval.joining.images import find_images, match_ids, match_names, spelt_loosely
from detect_eval.messages import InputError, counted, examples
from detect_eval.options.reading import ImageList, ReadingOptions

LEFT_OUT = -1


@dataclass(frozen=True, eq=False)
class Pairing:
    images: ImageTable
    """The evaluated images, sorted."""
    of_truth: Ints
    """For each of the ground truth's images, its place among them, or `LEFT_OUT`."""
    of_predictions: Ints
    by_id: bool
    """The predictions use the ground truth's own image ids."""
    notes: tuple[str, ...] = ()


def has_boxes(images: ImageTable) -> Bools:
    return np.ones(len(images), np.bool_) if images.has_boxes is None else images.has_boxes


def pair_images(truth: GroundTruth, predictions: Predictions, options: ReadingOptions) -> list[Pairing]:
    """The ways in which the images can be paired: the usual one first, then any that overlaps may favour."""
    found = _readings(truth, predictions)
    lacking = [int(np.count_nonzero((place < 0) & has_boxes(predictions.images))) for place, _ in found]
    # Stems must account for every image to stand in for ids; one wrong id is then still reported as that.
    allowed = 0 if truth.images.complete and options.image_list is None else min(lacking)
    best = [reading for reading, count in zip(found, lacking, strict=True) if count == allowed] or found[:1]
    return [_completed(truth, predictions, options, *reading) for reading in best]


def _readings(truth: GroundTruth, predictions: Predictions) -> list[tuple[Ints, bool]]:
    """Each predicted image's place in the ground truth, and whether that is by id."""
    ours, theirs = truth.images, predictions.images
    both_named = all(table.names is not None or table.known_by == "name" for table in (ours, theirs))
    if not both_named and (theirs.known_by == "position" or (ours.known_by == "position" and theirs.complete)):
        return [(order, True) for order in _by_position(truth, predictions)]
    if ours.known_by == "name" or theirs.known_by != "id":
        return [(_by_name(ours, predictions), False)]
    by_id = match_ids(theirs, ours)
    if not both_named:
        may_be_stems = (ours.names is not None or ours.numbers is None) and (
            (by_id < 0).any() or _has_other_stems(ours)
        )
        return [(by_id, True), *([(_by_name(ours, predictions), False)] if may_be_stems else [])]
    if (by_id >= 0).all() and [ours.labels[place] for place in by_id.tolist()] == theirs.labels:
        return [(by_id, True)]
    by_name = _by_name(ours, predictions)
    return [(by_name, bool(np.array_equal(by_name, by_id)))]


def _has_other_stems(images: ImageTable) -> bool:
    """Whether, in a sample, a file's stem is a number other than its image's id."""
    sample = range(0, len(images), len(images) // 16 + 1)
    stems = [(spelt_loosely(images.labels[row]).rpartition("/")[2], str(images.ids[row])) for row in sample]
    return any(stem.isdecimal() and stem != id_ for stem, id_ in stems)


def _by_position(truth: GroundTruth, predictions: Predictions) -> list[Ints]:
    """A list follows another list. Against a file it follows the ids, or the names as a program may sort them."""
    if len(truth.images) != len(predictions.images):
        raise InputError(
            f"The ground truth has {counted(len(truth.images), 'image')} and the predictions have "
            f"{len(predictions.images):,}. Without ids they pair by position: give an entry for every image, even an "
            "empty one, or give each an image_id."
        )
    given, names = truth.images.given_order, truth.images.labels
    if given is not None and truth.format == "memory":
        return [given]
    rows = range(len(names))
    by_name = (tuple(sorted(rows, key=keys.__getitem__)) for keys in (names, list(map(_with_padded_numbers, names))))
    return [np.array(order, np.int64) for order in dict.fromkeys((tuple(rows), *by_name))]


def _with_padded_numbers(name: str) -> str:
    """So that 2 sorts before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _by_name(ours: ImageTable, predictions: Predictions) -> Ints:
    names = predictions.images.labels
    place = match_names(names, ours.labels, predictions.origin.name)
    if (place < 0).any() and any(map(_has_second_names, (ours, predictions.images))):
        wanted, among = (t.ids if _has_second_names(t) else t.labels for t in (predictions.images, ours))
        place = np.where(place < 0, match_names(wanted, among, predictions.origin.name), place)
    first: dict[int, str] = {}
    for name, found in zip(names, place.tolist(), strict=True):
        other = first.setdefault(found, name)
        if found >= 0 and other != name and spelt_loosely(other) != spelt_loosely(name):
            raise InputError(
                f"{predictions.origin.name}: the ground truth's image {ours.labels[found]!r} is ambiguous: it could "
                f"be {other!r} or {name!r}. Name a folder that holds one run's predictions, or make the names agree."
            )
    return place


def _has_second_names(images: ImageTable) -> bool:
    """As Label Studio's images have: the stored name, and the one before the upload."""
    return images.known_by == "name" and images.names is not None


def _completed(
    truth: GroundTruth, predictions: Predictions, options: ReadingOptions, place: Ints, by_id: bool
) -> Pairing:
    images = _with_folder(truth.images, options.images)
    pairing = Pairing(images, np.arange(len(images)), place, by_id)
    if predictions.images.known_by == "position" and by_id and truth.format != "memory":
        order = "image id" if np.array_equal(place, pairing.of_truth) else "file name, as overlapping boxes show"
        pairing = _noted(pairing, f"The predictions have no image ids, so they were taken to be in order of {order}.")
    if not images.complete:
        pairing = _with_negatives(pairing, truth, predictions)
    if options.image_list is not None:
        return _restricted(pairing, options.image_list)
    unknown = (pairing.of_predictions < 0) & has_boxes(predictions.images)
    if unknown.any():
        raise _unknown_images(unknown, truth, predictions)
    return pairing


def _with_folder(images: ImageTable, folder: Path | None) -> ImageTable:
    if folder is None or folder == images.folder:
        return images
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder. Give --images the folder that holds the image files.")
    return replace(images, folder=folder)


def _noted(pairing: Pairing, note: str) -> Pairing:
    return replace(pairing, notes=(*pairing.notes, note))


def _unknown_images(unknown: Bools, truth: GroundTruth, predictions: Predictions) -> InputError:
    rows = unknown[predictions.rows.image]
    place = predictions.origin.locate(int(rows.argmax())) if rows.any() else predictions.origin.name
    theirs = [_shown(predictions, image) for image in np.flatnonzero(unknown).tolist()]
    shown = truth.images.ids if predictions.images.labels[0].isdecimal() else truth.images.labels
    return InputError(
        f"{place}: the ground truth lacks {counted(len(theirs), 'image')} of the {len(unknown):,} in the predictions "
        f"({examples(theirs)}); {truth.origin.name} has {examples(shown) or 'no images'}. Check that both are for the "
        "same split, or choose the images to evaluate with --image-list."
    )


def _shown(side: Input, image: int) -> Key:
    return side.images.ids[image] if side.images.names is None else side.images.names[image]


def _with_negatives(pairing: Pairing, truth: GroundTruth, predictions: Predictions) -> Pairing:
    """Add the images that have no labels: those in the image folder, or else those that only the predictions have."""
    images, place = pairing.images, pairing.of_predictions.copy()
    unknown = np.flatnonzero(place < 0)
    files = list_files(images.folder, IMAGE_SUFFIXES) if images.folder and images.known_by == "name" else []
    labelled = match_names(images.labels, files, truth.origin.name) if files else np.zeros(0, np.int64)
    extra: list[Key]
    if len(labelled) and (labelled >= 0).all():
        unlabelled = [files[row] for row in np.setdiff1d(np.arange(len(files)), labelled).tolist()]
        extra = [*without_other_splits(unlabelled, [files[row] for row in labelled.tolist()])]
        names = [predictions.images.labels[row] for row in unknown.tolist()]
        found = match_names(names, extra, predictions.origin.name)
        place[unknown] = np.where(found < 0, LEFT_OUT, found + len(images))
        images = replace(images, complete=True)
    elif len(unknown) == len(place) and len(images):
        return pairing
    else:
        extra = [predictions.images.ids[row] if pairing.by_id else _shown(predictions, row) for row in unknown.tolist()]
        place[unknown] = np.arange(len(unknown)) + len(images)
    if not extra:
        return replace(pairing, images=images)
    fields = {name: [*column, *[None] * len(extra)] for name, column in images.fields.items()}
    sizes = None if images.sizes is None else np.concatenate([images.sizes, np.full((len(extra), 2), np.nan)])
    names_now = None if images.names is None else [*images.names, *map(str, extra)]
    grown, moved = sorted_images(
        replace(images, ids=[*images.ids, *extra], names=names_now, sizes=sizes, fields=fields, has_boxes=None)
    )
    note = f"The ground truth has no labels for {counted(len(extra), 'image')} ({examples(extra)}), taken to be empty."
    return _noted(_moved(pairing, grown, moved, place), note)


def _moved(pairing: Pairing, images: ImageTable, new_place: Ints, of_predictions: Ints) -> Pairing:
    lookup = np.append(new_place, LEFT_OUT)
    return replace(pairing, images=images, of_truth=lookup[pairing.of_truth], of_predictions=lookup[of_predictions])


def _restricted(pairing: Pairing, given: ImageList) -> Pairing:
    from detect_eval.formats.image_files import read_image_list

    images = pairing.images
    source, wanted = (str(given), read_image_list(given)) if isinstance(given, Path) else ("--image-list", given)
    found = find_images(wanted, images.ids, images.labels, source)
    absent = [wanted[row] for row in np.flatnonzero(found < 0).tolist()]
    # Where images without labels are not listed, a listed image that neither side has is an empty one.
    if len(absent) == len(wanted) or (absent and images.complete):
        problem = f"the ground truth lacks {examples(absent)}" if absent else "the list is empty"
        raise InputError(f"{source}: {problem}. List images such as {examples(images.labels)}, one a line.")
    kept = np.unique(found[found >= 0])
    new_place = np.full(len(images), LEFT_OUT)
    new_place[kept] = np.arange(len(kept))
    listed = replace(take_images(images, kept), complete=True)
    restricted = _moved(replace(pairing, notes=()), listed, new_place, pairing.of_predictions)
    neither = f" Neither side has the list's {examples(absent)}." if absent else ""
    return _noted(restricted, f"Only the listed images are evaluated: {len(kept):,} of {len(images):,}.{neither}")


_SPLITS = frozenset(("train", *VALIDATION, "test"))


def split_of(path: str) -> str | None:
    """The folder on an image's path that is called after a split, such as `val` or `train2017`."""
    return next((name for name in path.split("/")[:-1] if name.rstrip("0123456789") in _SPLITS), None)


def without_other_splits(files: Sequence[str], labelled: Sequence[str]) -> list[str]:
    """The image files, less those in a split that has no labelled image."""
    splits = {None, *map(split_of, labelled)}
    return [file for file in files if split_of(file) in splits]


def refuse_unpredicted_split(images: ImageTable, predicted: Bools, source: str) -> None:
    """All the objects of such a split would count as missed."""
    if predicted.all() or not predicted.any():
        return
    splits = list(map(split_of, images.labels))
    seen = {split for split, has_predictions in zip(splits, predicted.tolist(), strict=True) if has_predictions}
    if None not in seen and (unseen := sorted(filter(None, set(splits) - seen))):
        raise InputError(
            f"{source}: this holds several splits, and there are no predictions for {examples(unseen)}. Choose one "
            f"with --split {min(filter(None, seen))}, or the images with --image-list."
        )
