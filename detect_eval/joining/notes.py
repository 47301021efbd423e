"""What a user should know of two inputs that do join: what is missing from them, odd in them, or had no effect."""

from collections.abc import Iterator

import numpy as np

from detect_eval.data.boxes import to_xywh
from detect_eval.data.inputs import Input
from detect_eval.formats.source import IMAGE_SUFFIXES, list_files
from detect_eval.joining.chance import FEW_BOXES
from detect_eval.joining.classes import JoinedClasses
from detect_eval.joining.coordinates import given_layout
from detect_eval.joining.pairing import LEFT_OUT
from detect_eval.joining.trial import Trial
from detect_eval.messages import Aside, InputError, counted, examples
from detect_eval.options.declare import flag_name


def image_notes(trial: Trial) -> Iterator[str]:
    pairing, predictions = trial.pairing, trial.predictions
    seen = pairing.with_boxes_of(predictions)
    if predictions.images.complete:
        seen[pairing.of_predictions[pairing.of_predictions != LEFT_OUT]] = True
    if (len(predictions) or predictions.images.complete) and len(without := np.flatnonzero(~seen)):
        names = [pairing.images.labels[image] for image in without[:3].tolist()]
        note = (
            f"There are no predictions for {len(without):,} of {counted(len(seen), 'image')} "
            f"({examples(names)}{' and others' * (len(without) > 3)}), so any objects there count as missed. If the "
            "detector did not see them, choose the images with --image-list."
        )
        labelled = pairing.with_boxes_of(trial.truth)
        yield note if 20 * np.count_nonzero(labelled & ~seen) > np.count_nonzero(labelled) else Aside(note)
    if trial.sizes is None:
        yield Aside(
            "The boxes are normalised and the images' sizes are unknown, so there are no results for small, medium "
            "and large objects. --images or --image-sizes gives the sizes."
        )


def class_notes(trial: Trial, classes: JoinedClasses) -> Iterator[str]:
    """On labelled classes that the model never predicts."""
    used, of_truth = trial.predictions.classes.has_boxes, classes.of_truth
    predicted = set((classes.of_predictions if used is None else classes.of_predictions[used]).tolist())
    if len(trial.predictions) < FEW_BOXES or predicted.issuperset(range(len(classes.names))):
        return
    rows = trial.truth.rows
    counts = ~rows.ignored & (trial.pairing.of_truth != LEFT_OUT).take(rows.image)
    objects = np.bincount(rows.label[counts], minlength=len(of_truth))
    labelled = sorted(set(of_truth[(objects > 0) & (of_truth >= 0)].tolist()))
    never = [place for place in labelled if place not in predicted]
    if not never or len(labelled) == 1:
        return
    if len(predicted) == 1 and min(predicted) >= 0 and len(labelled) > 1:
        yield (
            f"The model predicts only one class, {classes.names[min(predicted)]!r}, of the {len(labelled):,} labelled, "
            "so it tells them apart no better than chance. --only-classes evaluates that class alone, and "
            "--class-agnostic takes all as one."
        )
        return
    note = (
        f"The model never predicts {len(never):,} of the {len(labelled):,} labelled classes "
        f"({examples([classes.names[place] for place in never])}), so their objects are all missed. "
        "--only-classes evaluates the others alone."
    )
    yield note if 20 * len(never) > len(labelled) else Aside(note)


def number_notes(trial: Trial) -> Iterator[str]:
    truth, predictions = trial.truth, trial.predictions
    for side, layout in ((truth, trial.truth_layout), (predictions, trial.predictions_layout)):
        if side.flat_boxes and not trial.point_side and layout == side.layout:
            note = f"Boxes of zero area overlap nothing; there are {side.flat_boxes:,} in the {side.role}."
            yield note if 20 * side.flat_boxes > len(side) else Aside(note)
    low, high = predictions.score_range
    if trial.predictions_layout.score == predictions.layout.score and (low < 0 or high > 1):
        yield Aside(f"Scores run from {low:g} to {high:g}, not within 0..1. Thresholds are on that same scale.")
    if truth.rows.area is not None and len(truth) >= 3 and not trial.truth_layout.normalised:
        some = slice(None, None, len(truth) // 200 + 1)
        area, box = truth.rows.area[some], to_xywh(truth.rows.box[some], trial.truth_layout.order)
        own = box[:, 2] * box[:, 3]
        # A mask's area may be far under its box's, but not this far, and never over it.
        odd = (own > 4) & ((area <= np.maximum(1, own / 200)) | (area > 1.5 * own))
        if 2 * np.count_nonzero(odd) > len(odd):
            row = int(odd.argmax())
            yield (
                f"Most objects state an area that is not their box's, such as {area[row]:g} for a box of {own[row]:g}. "
                "As in COCO, the stated area decides which are small, medium and large. Correct it, or leave it out."
            )


def option_notes(trial: Trial) -> Iterator[str]:
    """No option passes without effect. One that would mislead is refused."""
    options = trial.options
    sides: tuple[Input, Input] = trial.truth, trial.predictions
    if options.split and trial.truth.format == "memory":
        raise InputError("--split chooses within a data.yaml or a folder, and this ground truth is in memory.")
    for keyword in ("split", "image_labels", "class_hierarchy"):
        if getattr(options, keyword) != getattr(trial.truth.options, keyword):
            raise InputError(f"{flag_name(keyword)} acts as the ground truth is read. Give it to read_ground_truth.")
    for role, column in (options.fields or {}).items():
        if not any(role in side.facts.get("fields", ()) for side in sides):
            raise InputError(f"--fields names the column {column!r}, which neither side has. Check its spelling.")
    layouts = trial.truth_layout, trial.predictions_layout
    for side, layout, keyword in zip(sides, layouts, ("truth_format", "predictions_format"), strict=True):
        if getattr(options, keyword) not in (None, side.format):
            yield f"{flag_name(keyword)} changes nothing here, since no file is read for the {side.role}."
        given = given_layout(side, options)
        if len(side) and given.over(layout) != layout:
            yield f"{side.layout_option} {given} is not followed, since the format itself says which number is which."
    if options.class_agnostic and len({key for side in sides for key in side.classes.keys}) == 1:
        yield Aside("--class-agnostic changes no number here, since there is only one class.")
    declared, in_pixels = trial.pairing.images.sizes, not any(layout.normalised for layout in layouts)
    is_settled = declared is not None and in_pixels and trial.predictions.images.sizes is None
    if options.image_sizes is not None and is_settled and np.array_equal(trial.known_sizes, np.asarray(declared)):
        yield Aside("--image-sizes changes nothing here, since the ground truth states the same sizes.")
    if options.images and not list_files(options.images, IMAGE_SUFFIXES):
        yield f"--images changes nothing here, since {options.images} holds no image files."
