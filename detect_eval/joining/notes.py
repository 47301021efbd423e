"""Notes on two inputs that do join: what is missing from them, what is odd in them, and options without effect."""

from collections.abc import Iterator, Sequence

import numpy as np

from detect_eval.data.boxes import to_xywh
from detect_eval.data.inputs import Input
from detect_eval.formats.source import IMAGE_SUFFIXES, list_files
from detect_eval.joining.alignment import Alignment
from detect_eval.joining.classes import JoinedClasses, classes_in_use
from detect_eval.joining.coordinates import has_map_units, stated_layout
from detect_eval.joining.diagnosis.fit import MIN_BOXES
from detect_eval.joining.pairing import LEFT_OUT
from detect_eval.messages import InputError, Note, Option, counted, examples, info, mention, warning

# Something that affects a smaller share of the images or boxes is only information.
_NOTABLE_SHARE = 0.05
# With a minimum score, a model may predict nothing in up to this share of the images.
_MANY_EMPTY_SHARE = 0.25
# A model that predicts this many boxes per image hardly ever leaves an image empty.
_MANY_PREDICTIONS_PER_IMAGE = 10
# Any model may fail to predict rare classes, so they deserve a warning only if they hold this share of the objects.
_NEVER_PREDICTED_SHARE = 0.1
# The plausible range of an object's stated area, as a share of the area of its box.
_MIN_AREA_SHARE, _MAX_AREA_SHARE = 0.005, 1.5
# Stated areas are checked on a sample of at most this many objects.
_AREAS_TO_CHECK = 200
# With fewer objects than this, they are not checked.
_MIN_AREAS_TO_CHECK = 3
# A box of at most this many square pixels may state any area.
_MIN_BOX_AREA_TO_CHECK = 4
# These say why classes are missing from one input, and what to do.
_CLASS_DIAGNOSES = ("class-names-differ", "class-numbering", "class-order", "unknown-class-number")


def image_notes(alignment: Alignment) -> Iterator[Note]:
    """Yield notes on images without predictions, and on unknown image sizes."""
    pairing, predictions = alignment.pairing, alignment.predictions
    is_predicted = pairing.has_boxes_of(predictions)
    if predictions.images.complete:
        is_predicted[pairing.of_predictions[pairing.of_predictions != LEFT_OUT]] = True
    if (len(predictions) or predictions.images.complete) and not is_predicted.all():
        is_labelled = pairing.has_boxes_of(alignment.truth)
        share = float(np.mean(~is_predicted[is_labelled])) if is_labelled.any() else 0.0
        is_dense = len(predictions) >= _MANY_PREDICTIONS_PER_IMAGE * np.count_nonzero(is_predicted)
        level = warning if share > (_NOTABLE_SHARE if is_dense else _MANY_EMPTY_SHARE) else info
        example = pairing.images.labels[int(np.argmin(is_predicted))]
        yield level(
            "images-without-predictions",
            f"There are no predictions for {np.count_nonzero(~is_predicted):,} of {counted(len(is_predicted), 'image')}"
            f", such as {example!r}, so their objects count as missed. If the model did not see them, pass ",
            Option("image_list"),
            ".",
        )
    if not alignment.sizes.in_pixels and not has_map_units(alignment.truth, predictions):
        yield info(
            "no-image-sizes",
            "The boxes are normalised and the images' sizes are unknown, so there are no results for small, medium "
            "and large objects. To get them, pass ",
            Option("images"),
            " or ",
            Option("image_sizes"),
            ".",
        )


def class_notes(alignment: Alignment, classes: JoinedClasses, diagnosed: Sequence[Note]) -> Iterator[Note]:
    """Yield notes on classes that only one input has, unless a `diagnosed` warning explains them."""
    if any(note.level == "warning" and note.code in _CLASS_DIAGNOSES for note in diagnosed):
        return
    truth, predictions = alignment.truth, alignment.predictions
    predicted = {index for index in classes.of_predictions[classes_in_use(predictions)].tolist() if index >= 0}
    unknown = [classes.names[index] for index in sorted(predicted.difference(classes.of_truth.tolist()))]
    if unknown and len(truth.classes) and (truth.classes.names is not None or alignment.options.classes):
        yield warning(
            "unlabelled-classes",
            f"The ground truth has no class {examples(unknown)}, so those predictions are false positives. Drop them "
            "with ",
            Option("class_map", "*="),
            ", or rename them as OLD=NEW.",
        )
    if len(predictions) >= MIN_BOXES and not predicted.issuperset(range(len(classes.names))):
        yield from _never_predicted_notes(alignment, classes, predicted)


def _never_predicted_notes(alignment: Alignment, classes: JoinedClasses, predicted: set[int]) -> Iterator[Note]:
    rows = alignment.truth.rows
    is_counted = ~rows.ignored & (alignment.pairing.of_truth != LEFT_OUT).take(rows.image)
    label = classes.of_truth[rows.label[is_counted]]
    objects = np.bincount(label[label >= 0], minlength=len(classes.names))
    labelled = np.flatnonzero(objects).tolist()
    never = [index for index in labelled if index not in predicted]
    if not never:
        return
    if len(predicted) == 1 < len(labelled):
        yield warning(
            "one-class-predicted",
            f"The model predicts only {classes.names[min(predicted)]!r}, and {len(labelled):,} classes are labelled. "
            "To evaluate that class alone, pass ",
            Option("only_classes"),
            "; to take all as one, ",
            Option("class_agnostic", True),
            ".",
        )
        return
    level = warning if objects[never].sum() > _NEVER_PREDICTED_SHARE * objects.sum() else info
    yield level(
        "classes-never-predicted",
        f"The model never predicts {len(never):,} of {counted(len(labelled), 'labelled class')} "
        f"({examples([classes.names[index] for index in never])}). If it has other names for them, pass ",
        Option("class_map"),
        "; if it lacks them, ",
        Option("only_classes"),
        ".",
    )


def number_notes(alignment: Alignment) -> Iterator[Note]:
    """Yield notes on boxes without area, scores outside 0..1, and areas that do not belong to their boxes."""
    truth, predictions = alignment.truth, alignment.predictions
    for source in (truth, predictions):
        if source.flat_boxes and not alignment.max_distance and alignment.layout_of(source) == source.layout:
            level = warning if source.flat_boxes > _NOTABLE_SHARE * len(source) else info
            text = f"Boxes of zero area overlap nothing; there are {source.flat_boxes:,} in the {source.role}."
            yield level("zero-area-boxes", text)
    low, high = predictions.score_range
    if alignment.predictions_layout.score == predictions.layout.score and (low < 0 or high > 1):
        text = f"Scores run from {low:g} to {high:g}, not within 0..1. Thresholds are on the same scale."
        yield info("score-range", text)

    if truth.rows.area is None or len(truth) < _MIN_AREAS_TO_CHECK or alignment.truth_layout.normalised:
        return
    some = slice(None, None, len(truth) // _AREAS_TO_CHECK + 1)
    area, box = truth.rows.area[some], to_xywh(truth.rows.box[some], alignment.truth_layout.order)
    box_area = box[:, 2] * box[:, 3]
    is_implausible = (area <= np.maximum(1, _MIN_AREA_SHARE * box_area)) | (area > _MAX_AREA_SHARE * box_area)
    is_odd = is_implausible & (box_area > _MIN_BOX_AREA_TO_CHECK)
    if 2 * np.count_nonzero(is_odd) > len(is_odd):
        row = int(is_odd.argmax())
        yield warning(
            "implausible-areas",
            f"Most objects state an implausible area, such as {area[row]:g} for a box of area {box_area[row]:g}. The "
            "area decides which objects are small, medium and large, so correct it or leave it out.",
        )


def option_notes(alignment: Alignment) -> Iterator[Note]:
    """Yield a note for each option that has no effect, and refuse one that would mislead."""
    _refuse_misplaced_options(alignment)
    options, code = alignment.options, "option-without-effect"
    sources: tuple[Input, Input] = alignment.truth, alignment.predictions
    for source, keyword in zip(sources, ("truth_format", "predictions_format"), strict=True):
        if getattr(options, keyword) not in (None, source.format):
            yield warning(code, mention(keyword), f" has no effect, since no file is read for the {source.role}.")
        stated, used = stated_layout(source, options), alignment.layout_of(source)
        parts = zip((stated.order, stated.units, stated.score), (used.order, used.units, used.score), strict=True)
        is_overridden = any(wanted not in (None, part) for wanted, part in parts)
        if len(source) and (is_overridden or (stated.angle and source.rows.corners is None)):
            option = mention(source.layout_option.name, str(stated))
            yield warning(code, option, " has no effect, since the format itself says which number is which.")
    if options.class_agnostic and len({key for source in sources for key in source.classes.keys}) == 1:
        yield info(code, mention("class_agnostic"), " has no effect, since there is only one class.")
    if options.image_sizes is not None and _sizes_are_declared(alignment):
        yield info(code, mention("image_sizes"), " has no effect, since the ground truth states the same sizes.")
    if options.images and not list_files(options.images, IMAGE_SUFFIXES):
        yield warning(code, mention("images"), f" has no effect, since {options.images} holds no image files.")


def _sizes_are_declared(alignment: Alignment) -> bool:
    declared = alignment.pairing.images.sizes
    if alignment.truth_layout.normalised or alignment.predictions_layout.normalised or declared is None:
        return False
    return alignment.predictions.images.sizes is None and np.array_equal(alignment.sizes.known, declared)


def _refuse_misplaced_options(alignment: Alignment) -> None:
    options, truth, code = alignment.options, alignment.truth, "option-without-effect"
    if options.split and truth.format == "memory":
        reason = " chooses within a data.yaml or a folder, and this ground truth is in memory."
        raise InputError(mention("split"), reason, code=code)
    for keyword in ("split", "image_labels", "class_hierarchy"):
        if getattr(options, keyword) != getattr(truth.options, keyword):
            reason = " acts while the ground truth is read. Give it to read_ground_truth."
            raise InputError(mention(keyword), reason, code=code)
    for role, column in (options.fields or {}).items():
        if not any(role in source.facts.get("fields", ()) for source in (truth, alignment.predictions)):
            reason = f" names the column {column!r}, which neither input has. Check its spelling."
            raise InputError(mention("fields"), reason, code=code)
