"""Join ground truth and predictions, whatever their formats: the same images, classes and coordinates."""

from dataclasses import dataclass, fields, replace

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.dataset import Dataset, Images
from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.formats.source import IMAGE_SUFFIXES, suffix_of
from detect_eval.joining.classes import join_classes
from detect_eval.joining.coordinates import known_sizes, sizes_lacking
from detect_eval.joining.layout import Reading, Readings, check_units, settle_layouts
from detect_eval.joining.pairing import Pairing, has_boxes, pair_images, refuse_unpredicted_split
from detect_eval.joining.plan import JoinPlan, Lookup, SidePlan
from detect_eval.joining.sample import Sample, draw_sample, images_with_boxes
from detect_eval.messages import counted, examples
from detect_eval.options.reading import ReadingOptions

__all__ = ["JoinPlan", "join", "plan_join"]


def join(
    truth: GroundTruth, predictions: Predictions, options: ReadingOptions, *, keep_segments: bool = False
) -> Dataset:
    """Polygons and masks are left out unless `keep_segments` is set."""
    return plan_join(truth, predictions, options).apply(truth, predictions, keep_segments=keep_segments)


# Predictions to sample: enough to see a plain mistake, and enough to settle an open question.
_TO_CHECK, _TO_SETTLE = 3_000, 30_000


@dataclass(frozen=True, eq=False)
class _Trial:
    """One pairing of the images, with the sizes and the sample that follow from it."""

    pairing: Pairing
    sizes: Floats
    readings: Readings


def plan_join(truth: GroundTruth, predictions: Predictions, options: ReadingOptions) -> JoinPlan:
    """The inputs need all their images and classes, but may hold the rows of only some images."""
    options = _with_earlier_options(options, truth.options, predictions.options)
    sides = Reading.of(truth, options.truth_layout), Reading.of(predictions, options.predictions_layout)
    unit_notes = check_units(*sides)
    trials = [_try(pairing, truth, predictions, sides, options) for pairing in pair_images(truth, predictions, options)]
    trial = trials[0]
    for rival in trials[1:]:
        if rival.readings.sample.fits_better_than(trial.readings.sample):
            trial = rival
    pairing, images = trial.pairing, trial.pairing.images
    if options.image_list is None and not truth.images.complete:
        refuse_unpredicted_split(images, images_with_boxes(predictions, pairing), truth.origin.name)
    readings, layout_notes = settle_layouts(trial.readings)
    classes = join_classes(truth, predictions, options, readings.sample, pairing.by_id)
    notes = [
        *_overlap_notes(readings.sample),
        *truth.notes,
        *predictions.notes,
        *pairing.notes,
        *_image_notes(truth, predictions, trial),
        *unit_notes,
        *layout_notes,
        *classes.notes,
        *_number_notes(readings),
    ]
    return JoinPlan(
        classes=classes.names,
        images=Images(
            ids=images.ids,
            names=images.labels,
            sizes=trial.sizes,
            folder=images.folder,
            fields=images.fields,
            complete=images.complete or not has_boxes(images).all(),
        ),
        facts=truth.facts,
        in_pixels=readings.sizes is not None,
        truth=SidePlan(
            Lookup(truth.images.ids, pairing.of_truth),
            Lookup(truth.classes.keys, classes.of_truth),
            readings.truth.layout,
        ),
        predictions=SidePlan(
            Lookup(predictions.images.ids, pairing.of_predictions),
            Lookup(predictions.classes.keys, classes.of_predictions),
            readings.predictions.layout,
        ),
        notes=tuple(notes),
    )


def _with_earlier_options(now: ReadingOptions, truth: ReadingOptions, predictions: ReadingOptions) -> ReadingOptions:
    """Options given when reading still hold, unless they are given again."""
    values = {}
    for entry in fields(ReadingOptions):
        given = (getattr(options, entry.name) for options in (now, truth, predictions))
        values[entry.name] = next((value for value in given if value is not None), None)
    options = ReadingOptions(**values)
    if options.predictions_classes is None and predictions.classes not in (None, options.classes):
        return replace(options, predictions_classes=predictions.classes)
    return options


def _try(
    pairing: Pairing,
    truth: GroundTruth,
    predictions: Predictions,
    sides: tuple[Reading, Reading],
    options: ReadingOptions,
) -> _Trial:
    filled = [(side, reading) for side, reading in zip((truth, predictions), sides, strict=True) if len(side)]
    normalised = [side for side, reading in filled if reading.layout.normalised]
    needed = np.zeros(len(pairing.images), np.bool_)
    for side in normalised:
        needed |= images_with_boxes(side, pairing)
    sizes = known_sizes(pairing, predictions, options.image_sizes, needed)
    lacking = needed & np.isnan(sizes[:, 0])
    sizes_were_given = options.image_sizes is not None or options.images is not None
    if lacking.any() and (len(normalised) < len(filled) or sizes_were_given):
        raise sizes_lacking(pairing.images, lacking, normalised[0])
    prescribed = pairing.by_id and "guessed" not in (truth.layout_is, predictions.layout_is)
    sample = draw_sample(truth, predictions, pairing, _TO_CHECK if prescribed else _TO_SETTLE)
    return _Trial(pairing, sizes, Readings(*sides, sample, None if lacking.any() else sizes))


def _overlap_notes(sample: Sample) -> list[str]:
    if sample.size < 3 or (share := sample.confident_share_on_objects()) > 0.1:
        return []
    # Boxes that are only loose are a weak detector's, not another split's.
    if sample.confident_share_on_objects(min_iou=0.25) > 0.35:
        return []
    return [
        f"Almost nothing overlaps: in a sample, {share:.0%} of the most confident predictions lie on an object of any "
        "class. The predictions may be for another split whose image ids happen to be the same, for resized images, "
        "or written in another layout (--predictions-layout)."
    ]


def _image_notes(truth: GroundTruth, predictions: Predictions, trial: _Trial) -> list[str]:
    pairing, notes = trial.pairing, []
    theirs = predictions.images
    numbers_for_ids = theirs.known_by == truth.images.known_by == "id" and theirs.names is None
    if numbers_for_ids and not pairing.by_id and not IMAGE_SUFFIXES.intersection(map(suffix_of, theirs.labels[:1])):
        notes.append("The predictions' image ids were matched to the stems of the file names, not to the images' ids.")
    without = np.flatnonzero(~images_with_boxes(predictions, pairing))
    if len(without) and len(predictions) and theirs.known_by != "position":
        names = [pairing.images.labels[image] for image in without[:3].tolist()]
        notes.append(
            f"There are no predictions for {len(without):,} of {counted(len(pairing.images), 'image')} "
            f"({examples(names)}{' and others' * (len(without) > 3)}), so any objects there count as missed. If the "
            "detector did not see them, choose the images with --image-list."
        )
    if trial.readings.sizes is None:
        notes.append(
            "The boxes are normalised and the images' sizes are unknown, so there are no results for small, medium "
            "and large objects. --images or --image-sizes gives the sizes."
        )
    return notes


def _number_notes(readings: Readings) -> list[str]:
    notes = [
        f"Boxes of zero area overlap nothing; there are {reading.side.flat_boxes:,} in the {reading.side.role}."
        for reading in (readings.truth, readings.predictions)
        if reading.side.flat_boxes and reading.layout == reading.side.layout
    ]
    predictions = readings.predictions.side
    if isinstance(predictions, Predictions) and readings.predictions.layout.score == predictions.layout.score:
        low, high = predictions.score_range
        if low < 0 or high > 1:
            notes.append(f"Scores run from {low:g} to {high:g}, not within 0..1. Thresholds are on that same scale.")
    return notes
