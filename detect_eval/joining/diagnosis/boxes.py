"""Diagnose predictions that do not overlap the objects: other images, another split or layout, or a bad model."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
from msgspec.structs import replace

from detect_eval.arrays import Floats
from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.formats import load_ground_truth
from detect_eval.joining.alignment import Alignment
from detect_eval.joining.classes import ClassJoiner, JoinedClasses
from detect_eval.joining.diagnosis.fit import (
    FAR_BETTER_RATIO,
    GOOD_SCORE,
    MIN_BOXES,
    MIN_GAIN,
    Alternative,
    Interpretation,
    Suggestion,
    suggest_alternative,
)
from detect_eval.joining.diagnosis.image_orders import measure_for_pairings
from detect_eval.joining.diagnosis.sample import FAIR_IOU, Sample, confident_predictions
from detect_eval.joining.frames import neighbouring_frames
from detect_eval.joining.layout import PossibleLayouts, layout_option
from detect_eval.joining.pairing import (
    LEFT_OUT,
    by_position,
    image_numbers,
    possible_pairings,
    shifts_into_range,
)
from detect_eval.messages import InputError, Option, counted, info, warning
from detect_eval.options.reading import ReadingOptions

# Above this kappa, only a neighbouring frame could fit much better. Another layout could not.
_FAIR_KAPPA = 0.55
# Even if the images are shuffled, up to this many may stay in place. A fit is poor if they could explain its kappa.
_UNMOVED_IMAGES = 4
# The kappa below which a fit is poor is clipped to this range.
_POOR_KAPPA_LIMITS = (0.15, 0.45)
# Predictions miss the objects if their mean IoU is at most this.
_MISSING_IOU = 0.2
# If they miss, this many predictions are enough to call the fit poor. Otherwise it takes `MIN_BOXES`.
_MIN_BOXES_THAT_MISS = 3
_MIN_RESIZE = 0.05


def check_structure(layouts: PossibleLayouts, alignment: Alignment) -> Suggestion | None:
    """Check that most of an input's boxes lie within their images."""
    source = layouts.source
    if layouts.stated.order or source.facts.get("map_units") or not layouts.is_mostly_outside:
        return None
    fitting = layouts.replacements()
    iou = Sample.of(alignment).mean_iou
    if isinstance(source, Predictions) and iou >= FAIR_IOU:
        # Large boxes that are merely displaced stick out too, which is the model's fault and not the file's.
        fitting = [each for each in fitting if Sample.of(alignment.with_layout(source, each)).mean_iou > iou + MIN_GAIN]
    problem = (
        f"In the {source.role}, {layouts.share_outside(layouts.current):.0%} of the boxes reach outside their image"
    )
    if not fitting:
        causes = ". They may be for resized images, or the images' sizes may be wrong."
        level = info if iou >= GOOD_SCORE else warning
        return Suggestion(level("boxes-outside-images", problem, causes))
    advice = (
        "If so, pass ",
        layout_option(source, fitting[0]),
        "; if not, ",
        layout_option(source, layouts.current),
        ".",
    )
    note = warning("box-layout", problem, f", and hardly any if they are {fitting[0].order}. ", advice)
    return Suggestion(note, source.origin.name)


def check_sizes(alignment: Alignment) -> Suggestion | None:
    """Check that the two inputs declare the same size for each image."""
    if not alignment.sizes.conflict:
        return None
    problem = f"The ground truth and the predictions give {alignment.sizes.conflict}. If the boxes fit anyway, pass "
    note = warning("sizes-differ", problem, Option("image_sizes"), "; if not, predict on the labelled images.")
    return Suggestion(note, alignment.predictions.origin.name)


def explain_unknown_images(
    truth: GroundTruth, predictions: Predictions, options: ReadingOptions, max_distance: float | None
) -> Suggestion | None:
    """For predictions of images that the ground truth lacks, look for a split or an image order that has them all."""
    source, count = predictions.origin.name, counted(len(predictions.images), "image")
    splits = list(_other_splits(truth, predictions, options, max_distance))
    if splits:
        best = max(splits, key=lambda split: split.fit.score)
        return Suggestion(
            warning("wrong-split", f"It seems that {best.assumption}. Pass ", best.options_text, "."), source
        )

    numbers = image_numbers(predictions.images)
    if options.join_by or numbers is None or not shifts_into_range(numbers, len(truth.images)):
        return None
    orders = []
    with suppress(InputError):
        for pairing in by_position(truth, predictions, "position", None):
            sample = Sample.of(Alignment.of(truth, predictions, options, pairing, max_distance))
            if sample.fit.count >= MIN_BOXES and sample.overlaps_objects:
                orders.append((pairing, sample))
    if not orders:
        return None
    measure = measure_for_pairings(orders[0][1])
    pairing, sample = max(orders, key=lambda order: measure(order[1]).score)
    best = Interpretation(pairing.assumption, sample.fit, pairing.options)
    problem = f"The ground truth does not have these image ids. They seem to count its {count} instead"
    evidence = f" ({best.fit.measure} {best.fit.score:.2f}). If so, pass "
    return Suggestion(warning("image-order", problem, evidence, best.options_text, "."), source)


def diagnose_boxes(alignment: Alignment, sample: Sample) -> Suggestion | None:
    """Look for a frame shift, layout, scale or split under which the predictions fit better."""
    fit = sample.fit
    if not fit.count or fit.is_good:
        return None
    alternatives = [_shifted_frames(alignment)]
    if not fit.is_convincing or fit.kappa < _FAIR_KAPPA:
        alternatives += [_other_layouts(alignment, sample), _resized(alignment, sample)]
    if _is_poor(sample):  # Another split has to be read from disk.
        alternatives.append(_same_names_in_other_splits(alignment))
    return suggest_alternative(fit, chain.from_iterable(alternatives), alignment.predictions.origin.name)


def _shifted_frames(alignment: Alignment) -> Iterator[Alternative]:
    """The frames may be numbered from another start. This never stops a run, since a model may really lag."""
    pairing = alignment.pairing
    if alignment.options.frame_shift is not None or pairing.by == "position":
        return
    rows = confident_predictions(alignment)
    for shift, timing in ((-1, "late"), (1, "early")):
        neighbour = neighbouring_frames(alignment.predictions.images, rows.image, shift)
        if 2 * np.count_nonzero(neighbour >= 0) < len(rows):
            return
        sample = Sample.in_images(alignment, rows, np.append(pairing.of_predictions, LEFT_OUT)[neighbour])
        join_by = [option for option in pairing.options if option.name == "join_by"]
        options = Option("frame_shift", pairing.shift + shift), *join_by
        yield Alternative("frame-shift", Interpretation(f"the predictions are one frame {timing}", sample.fit, options))


def _other_splits(
    truth: GroundTruth,
    predictions: Predictions,
    options: ReadingOptions,
    max_distance: float | None,
    *,
    skip_training: bool = False,
) -> Iterator[Interpretation]:
    """Yield the other splits of the ground truth's data set that have the predictions' images."""
    if options.split or "split" not in truth.facts:
        return
    for split in truth.facts.get("splits", ()):
        if split == truth.facts["split"] or (skip_training and split.casefold().startswith("train")):
            continue
        with suppress(InputError):
            with_split = dataclasses.replace(options, split=split)
            other = load_ground_truth(truth.origin.name, with_split)
            pairing = possible_pairings(other, predictions, with_split)[0]
            fit = Sample.of(Alignment.of(other, predictions, with_split, pairing, max_distance)).fit
            yield Interpretation(f"the predictions are for the split {split!r}", fit, (Option("split", split),))


def _same_names_in_other_splits(alignment: Alignment) -> Iterator[Alternative]:
    """Splits may reuse file names. The training split is too large to read for every untrained model."""
    inputs = alignment.truth, alignment.predictions
    for split in _other_splits(*inputs, alignment.options, alignment.max_distance, skip_training=True):
        yield Alternative("wrong-split", split, Option("split", alignment.truth.facts["split"]))


def _other_layouts(alignment: Alignment, sample: Sample) -> Iterator[Alternative]:
    """Either input may have another layout. One whose layout was guessed is the likelier, and comes first."""
    truth, predictions = PossibleLayouts(alignment.truth, alignment), PossibleLayouts(alignment.predictions, alignment)
    # If the predictions' layout is open, its alternatives have been weighed already.
    inputs = [truth] if predictions.is_open else [truth, predictions] if truth.is_open else [predictions, truth]
    for layouts in inputs:
        source = layouts.source
        for layout in layouts.alternatives():
            other = Sample.of(alignment.with_layout(source, layout))
            # Labels that obey their format's rule must not be blamed for predictions that are merely too tight.
            factor = FAR_BETTER_RATIO if layouts is truth and not truth.is_open else 1
            if other.mean_iou > factor * sample.mean_iou:
                interpretation = Interpretation(layouts.describe(layout), other.fit, (layout_option(source, layout),))
                confirmation = layout_option(source, layouts.current)
                yield Alternative("box-layout", interpretation, confirmation, must_double_score=not layouts.is_open)


def _resized(alignment: Alignment, sample: Sample) -> Iterator[Alternative]:
    """The boxes may be in the model's resized or padded input. If so, they fit once they have the objects' spread."""
    is_too_small = min(len(sample.box), len(sample.object_box)) < MIN_BOXES
    if is_too_small or sample.mean_iou >= FAIR_IOU or alignment.predictions_layout.normalised:
        return
    true, predicted = _corner_points(sample.object_box), _corner_points(sample.box)
    scale: Floats = true.std(axis=0) / predicted.std(axis=0).clip(1e-9)
    # Boxes that are only too tight or too loose keep their centres.
    is_displaced = np.abs(true.mean(axis=0) - predicted.mean(axis=0)) > _MIN_RESIZE * np.abs(true.mean(axis=0))
    if (is_displaced & (np.abs(scale - 1) > _MIN_RESIZE)).any():
        box = sample.box * np.tile(scale, 2)
        box[:, :2] += true.mean(axis=0) - predicted.mean(axis=0) * scale
        across, down = 1 / scale.clip(1e-9)
        assumption = f"the predictions are for images resized by {across:.1f} across and {down:.1f} down"
        yield Alternative("resized-images", Interpretation(assumption, replace(sample, box=box).fit))


def _corner_points(box: Floats) -> Floats:
    return np.concatenate([box[:, :2], box[:, :2] + box[:, 2:]])


def _is_poor(sample: Sample) -> bool:
    """Return whether the predictions overlap the objects about as well as they would in the wrong images."""
    fit = sample.fit
    if fit.is_good or fit.count < (MIN_BOXES if fit.score > _MISSING_IOU else _MIN_BOXES_THAT_MISS):
        return False
    by_chance = _UNMOVED_IMAGES / sample.image_count + 2 * fit.standard_error
    if fit.kappa >= np.clip(by_chance, *_POOR_KAPPA_LIMITS):
        return False
    return not sample.fits_static_scene


def diagnose_poor_fit(
    alignment: Alignment, sample: Sample, joiner: ClassJoiner, classes: JoinedClasses
) -> Suggestion | None:
    """Warn if the predictions are at chance, and give the likely causes."""
    truth, predictions, pairing = alignment.truth, alignment.predictions, alignment.pairing
    if not _is_poor(sample) or truth.rows.crowd.all():
        return None
    # The most confident boxes may be of classes, or in images, that nobody labelled.
    class_is_labelled = np.isin(classes.of_predictions, joiner.labelled)
    image_is_labelled = np.append(pairing.has_boxes_of(truth), False)[pairing.of_predictions]
    if not (class_is_labelled.all() and image_is_labelled.all()):
        rows = predictions.rows
        rows = rows.take(class_is_labelled[rows.label] & image_is_labelled[rows.image])
        labelled = Sample.of(replace(alignment, predictions=dataclasses.replace(predictions, rows=rows)))
        if labelled.fit.is_convincing and not _is_poor(labelled):
            return None
    note = warning(
        "poor-fit",
        f"The predictions overlap the objects little more than by chance (mean IoU {sample.mean_iou:.2f}). If the "
        "model is trained, check for another split, resized images, ",
        Option("join_by"),
        " or ",
        Option("predictions_layout"),
        ".",
    )
    return Suggestion(note)
