"""Which images are evaluated: the ground truth's, with the unlabelled ones that are known, or those of a list."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from posixpath import dirname

import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data.contents import sorted_images, take_images
from detect_eval.data.inputs import GroundTruth, ImageTable, Key, Predictions, number_or_text
from detect_eval.formats.source import IMAGE_SUFFIXES, VALIDATION, list_files
from detect_eval.joining.images import find_images, match_names
from detect_eval.joining.pairing import LEFT_OUT, Pairing
from detect_eval.messages import InputError, counted, examples
from detect_eval.options.reading import ImageList, ReadingOptions

_SPLITS = frozenset(("train", *VALIDATION, "test"))


class UnknownImagesError(InputError):
    """The predictions are for images that the ground truth lacks."""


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
        shifted = pairing.by == "frame" or options.frame_shift is not None
        if not shifted or (pairing.of_predictions < 0).all():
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
    numbers = ImageTable(ids=list(map(number_or_text, theirs.ids))).numbers
    hint = ""
    if options.frame_shift:
        hint = f" The numbers were moved by --frame-shift {options.frame_shift}."
    elif not options.join_by and numbers is not None and 0 <= numbers.min() <= numbers.max() <= len(truth.images):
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
        if shift := pairing.options.get("frame_shift"):
            extra = [f"{name} {shift:+}" for name in extra]  # As it stands, the name may be another frame's.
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
