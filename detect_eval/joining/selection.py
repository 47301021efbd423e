"""Select the evaluated images: the labelled ones, those known to be empty, or those that the user lists."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from posixpath import dirname

import numpy as np
from msgspec.structs import replace

from detect_eval.arrays import Ints
from detect_eval.data.contents import sorted_images, take_images
from detect_eval.data.inputs import GroundTruth, ImageTable, Key, Predictions, number_or_text
from detect_eval.formats.image_files import read_image_list
from detect_eval.formats.source import IMAGE_SUFFIXES, VALIDATION, list_files
from detect_eval.joining.images import find_images, match_names, without_suffix
from detect_eval.joining.pairing import LEFT_OUT, Pairing, image_numbers
from detect_eval.messages import InputError, Option, Text, counted, examples, info, warning
from detect_eval.options.reading import ImageList, ReadingOptions

_SPLITS = frozenset(("train", *VALIDATION, "test"))
# Data sets rarely have a larger share of empty images, so more suggests that labels are missing.
_USUAL_EMPTY_SHARE = 0.25


def select_images(pairing: Pairing, truth: GroundTruth, predictions: Predictions, options: ReadingOptions) -> Pairing:
    """Turn a pairing with the images of the ground truth file into one with the evaluated images.

    Raises an InputError with the code "unknown-images" if predictions are for images that the ground truth lacks.
    """
    if options.images not in (None, pairing.images.folder):
        if not Path(str(options.images)).is_dir():
            problem = f"{options.images}: there is no such folder. Give "
            raise InputError(problem, Option("images"), " the folder that holds the image files.", code="no-such-file")
        pairing = replace(pairing, images=dataclasses.replace(pairing.images, folder=options.images))
    if not truth.images.complete and pairing.by != "position":
        pairing = _with_empty_images(pairing, truth, predictions)
    if options.image_list is not None:
        return _only_listed(pairing, options.image_list)
    if len(unpaired := np.flatnonzero(pairing.unpaired(predictions))):
        if pairing.by != "frame" and options.frame_shift is None:
            raise unknown_images_error(unpaired, truth, predictions)
        frames = [predictions.images.labels[row] for row in unpaired.tolist()]
        text = (
            f"Predictions are left out for {counted(len(frames), 'frame')} that nobody labelled ({examples(frames)})."
        )
        pairing = replace(pairing, notes=(*pairing.notes, info("unlabelled-frames", text)))
    if not options.split:
        _refuse_unpredicted_splits(pairing, truth, predictions)
    return pairing


def unknown_images_error(unpaired: Ints, truth: GroundTruth, predictions: Predictions) -> InputError:
    """Return the error for predicted images, given by index, that the ground truth lacks."""
    predicted = predictions.images
    rows = np.isin(predictions.rows.image, unpaired)
    where = predictions.origin.locate(int(rows.argmax())) if rows.any() else predictions.origin.name
    names = [(predicted.names or predicted.ids)[image] for image in unpaired.tolist()]
    known = truth.images.ids if predicted.labels[0].isdecimal() else truth.images.labels
    hint: Text = ""
    numbers = image_numbers(predicted)
    if numbers is not None and 0 <= numbers.min() <= numbers.max() <= len(truth.images):
        hint = (" If the numbers count the images, pass ", Option("join_by", "position"), ".")
    elif len(names) == 1 < len(predicted) and any(map(str.isdecimal, str(names[0]))):
        hint = (" If one input counts frames from 1 and the other from 0, pass ", Option("frame_shift"), " -1 or 1.")
    return InputError(
        f"{where}: the ground truth lacks {counted(len(names), 'image')} of the {len(predicted):,} in the predictions "
        f"({examples(names)}); {truth.origin.name} has {examples(known) or 'no images'}. Check that both are for the "
        "same split, or choose the images to evaluate with ",
        Option("image_list"),
        ".",
        hint,
        code="unknown-images",
    )


def _with_empty_images(pairing: Pairing, truth: GroundTruth, predictions: Predictions) -> Pairing:
    """Add the images without labels: those in the image folder, or else those that only the predictions have."""
    images, predicted, indices = pairing.images, predictions.images, pairing.of_predictions.copy()
    unpaired = np.flatnonzero(indices < 0)
    empty: Sequence[Key] | None = _unlabelled_files(images, truth.origin.name)
    if empty is not None:
        empty_index = match_names([predicted.labels[row] for row in unpaired.tolist()], empty, predictions.origin.name)
        indices[unpaired] = np.where(empty_index < 0, LEFT_OUT, empty_index + len(images))
        pairing = replace(pairing, images=dataclasses.replace(images, complete=True))
    elif len(images) and (len(unpaired) == len(indices) or _numbers_against_names(pairing, predicted)):
        return pairing  # These are not empty images, but images that are called something else.
    else:
        keys = predicted.ids if pairing.by == "id" else predicted.names or predicted.ids
        # Without the shift, the name could be that of another frame.
        empty = [f"{keys[row]} {pairing.shift:+}" if pairing.shift else keys[row] for row in unpaired.tolist()]
        indices[unpaired] = np.arange(len(unpaired)) + len(images)
    if not empty:
        return pairing
    text = f"The ground truth has no labels for {counted(len(empty), 'image')} ({examples(empty, 2)}), taken as empty."
    note = info("unlabelled-images", text)
    if len(empty) > _USUAL_EMPTY_SHARE * (len(images) + len(empty)):
        note = warning("unlabelled-images", text, " To leave them out, pass ", Option("image_list"), ".")
    return _with_more_images(replace(pairing, of_predictions=indices, notes=(note,)), empty)


def _unlabelled_files(images: ImageTable, source: str) -> list[str] | None:
    """Return the split's image files that have no labels. None unless the folder holds every labelled image."""
    files = list_files(images.folder, IMAGE_SUFFIXES) if images.folder and images.known_by == "name" else []
    if not files or not len(images):
        return None
    labelled = match_names(images.labels, files, source)
    if (labelled < 0).any():
        return None
    splits = {None, *(_split_folder(files[index]) for index in labelled.tolist())}
    others = [files[index] for index in np.setdiff1d(np.arange(len(files)), labelled).tolist()]
    return [file for file in others if _split_folder(file) in splits]


def _numbers_against_names(pairing: Pairing, predicted: ImageTable) -> bool:
    """Return whether the predicted images are numbers and most labelled ones are not, so any match is an accident."""
    are_numbers = predicted.names is None and image_numbers(predicted) is not None
    if pairing.by != "name" or not are_numbers or (pairing.of_predictions >= 0).all():
        return False
    stems = [without_suffix(name).rpartition("/")[2] for name in pairing.images.labels]
    return 2 * sum(isinstance(number_or_text(stem), int) for stem in stems) < len(stems)


def _with_more_images(pairing: Pairing, extra: Sequence[Key]) -> Pairing:
    """Add images that have no objects."""
    images = pairing.images
    fields = {name: [*column, *[None] * len(extra)] for name, column in images.fields.items()}
    if "video_id" in fields:
        # A new frame belongs to the video whose frames share its folder, if there is only one such video.
        videos = set(zip(map(dirname, images.labels), images.fields["video_id"], strict=True))
        videos_per_folder = Counter(folder for folder, _ in videos)
        video_of = {folder: video for folder, video in videos if videos_per_folder[folder] == 1}
        folders = [dirname(str(name)) for name in extra]
        fields["video_id"][len(images) :] = [video_of.get(folder, folder or None) for folder in folders]
    extended = dataclasses.replace(
        images,
        ids=[*images.ids, *extra],
        names=None if images.names is None else [*images.names, *map(str, extra)],
        sizes=None if images.sizes is None else np.concatenate([images.sizes, np.full((len(extra), 2), np.nan)]),
        fields=fields,
        has_boxes=None,
        given_order=None,
    )
    return _reindexed(pairing, *sorted_images(extended))


def _reindexed(pairing: Pairing, images: ImageTable, new_index: Ints) -> Pairing:
    lookup = np.append(new_index, LEFT_OUT)
    return replace(
        pairing, images=images, of_truth=lookup[pairing.of_truth], of_predictions=lookup[pairing.of_predictions]
    )


def _only_listed(pairing: Pairing, image_list: ImageList) -> Pairing:
    images = pairing.images
    source: Text = str(image_list) if isinstance(image_list, Path) else Option("image_list")
    wanted = read_image_list(image_list) if isinstance(image_list, Path) else image_list
    indices = find_images(wanted, images.ids, images.labels, source)
    absent = list(dict.fromkeys(wanted[row] for row in np.flatnonzero(indices < 0).tolist()))
    if (indices < 0).all() or (absent and images.complete):
        problem = f"the ground truth lacks {examples(absent)}" if absent else "the list is empty"
        fix = f"List images such as {examples(images.labels)}, one per line."
        raise InputError(source, f": {problem}. {fix}", code="unknown-listed-images")
    kept = np.unique(indices[indices >= 0])
    new_index = np.full(len(images), LEFT_OUT)
    new_index[kept] = np.arange(len(kept))
    listed = _reindexed(pairing, dataclasses.replace(take_images(images, kept), complete=True), new_index)
    text = f"Only the listed images are evaluated: {len(kept) + len(absent):,} of {len(images) + len(absent):,}."
    if absent:
        listed = _with_more_images(listed, absent)
        text += f" Neither input has {examples(absent)}, taken as empty."
    return replace(listed, notes=(info("listed-images", text),))


def _split_folder(path: str) -> str | None:
    """Return the folder on an image's path that is named after a split, such as `val` or `train2017`."""
    return next((name for name in path.split("/")[:-1] if name.rstrip("0123456789") in _SPLITS), None)


def _refuse_unpredicted_splits(pairing: Pairing, truth: GroundTruth, predictions: Predictions) -> None:
    """Refuse ground truth that holds several splits, if some have no predictions: their objects would be missed."""
    image_sets = truth.facts.get("image_sets")
    if truth.images.complete and not image_sets:
        return
    is_predicted = pairing.has_boxes_of(predictions)
    if is_predicted.all() or not is_predicted.any():
        return
    names = pairing.images.labels
    if image_sets:  # VOC lists the images of each split, and one split may contain another.
        stems = [without_suffix(name) for name in names]
        predicted = {stems[image] for image in np.flatnonzero(is_predicted).tolist()}
        containing = [split for split, listed in image_sets.items() if predicted <= listed and set(stems) - listed]
        split = min(containing, key=lambda split: len(image_sets[split]), default=None)
    else:
        folders = list(map(_split_folder, names))
        seen = {folders[image] for image in np.flatnonzero(is_predicted).tolist()}
        split = min(filter(None, seen)) if None not in seen and set(folders) - seen - {None} else None
    if split:
        raise InputError(
            f"{truth.origin.name}: this holds several splits, and only some have predictions. Pass ",
            Option("split", split),
            ", or choose the images with ",
            Option("image_list"),
            ".",
            code="wrong-split",
        )
