"""Hold the reading of images and boxes against chance, and against the readings that could explain a poor fit."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from detect_eval.data.inputs import GroundTruth
from detect_eval.formats import load_ground_truth
from detect_eval.joining.chance import FEW_BOXES, Doubt, Judge, either_way, flags_of
from detect_eval.joining.classes import JoinedClasses
from detect_eval.joining.frames import Frames, neighbours
from detect_eval.joining.layout import layout_doubts, resizing_doubts
from detect_eval.joining.pairing import LEFT_OUT, by_name
from detect_eval.joining.sample import Sample, Trial
from detect_eval.messages import InputError
from detect_eval.options.reading import ReadingOptions

# The lifts above which no rival is tried. A neighbouring frame can fit well, and a wrong layout or split cannot.
_CLOSE, _FAIR = 0.85, 0.55


def question(trial: Trial, options: ReadingOptions, judge: Judge, attempt: Callable[..., Trial]) -> bool:
    """Whether another reading was named. `attempt(truth, pairing=None)` tries another ground truth or pairing."""
    fit = trial.fit
    if not fit.count or (fit.above_chance and fit.lift >= _CLOSE):
        return False
    doubts = chain(_name_doubts(trial, options, attempt), _shift_doubts(trial, options))
    if not fit.above_chance or fit.lift < _FAIR:
        # The training split can be large, so it is read only where nothing else has worked.
        splits = split_doubts(trial.truth, options, attempt, with_train=not fit.above_chance)
        doubts = chain(doubts, splits, layout_doubts(trial, options), resizing_doubts(trial))
    return judge.uphold(fit, doubts)


def chance_notes(trial: Trial, classes: JoinedClasses) -> Iterator[str]:
    fit, truth, predictions = trial.fit, trial.truth, trial.predictions
    # A few boxes that do lie on objects say nothing against the files, and nor do many in a scene that stands still.
    if fit.count < (FEW_BOXES if fit.found > 0.2 else 3) or _is_sound(trial.sample) or truth.rows.crowd.all():
        return
    if fit.found > 0.6 and trial.sample.is_static:
        return
    # The most confident boxes may be of classes, or in images, that nobody labelled.
    own_class = np.isin(classes.of_predictions, classes.of_truth[truth.rows.label]) & (classes.of_predictions >= 0)
    own_image = np.append(trial.pairing.with_boxes_of(truth), False)[trial.pairing.of_predictions]
    if not (own_class.all() and own_image.all()):
        rows = predictions.rows.take(own_class[predictions.rows.label] & own_image[predictions.rows.image])
        if _is_sound(replace(trial, predictions=replace(predictions, rows=rows)).sample):
            return
    yield (
        f"The predictions overlap the objects little more than by chance: the mean IoU of {fit.count:,} confident "
        f"boxes is {fit.found:.2f} on their own images and {fit.chance:.2f} on others. Either the model has not "
        "learnt where objects are, or the predictions are for another split, for images in another order "
        "(--join-by) or for resized images, or are written in another layout (--predictions-layout)."
    )


def _is_sound(sample: Sample) -> bool:
    """Above chance by more than the few images that a shuffle leaves in their places."""
    fit = sample.fit
    return fit.above_chance and fit.lift >= min(max(4 / sample.images + 2 * fit.error, 0.15), 0.45)


def _name_doubts(trial: Trial, options: ReadingOptions, attempt: Callable[..., Trial]) -> Iterator[Doubt]:
    """Numbers that are all ids may yet be the stems of file names."""
    truth, predictions = trial.truth, trial.predictions
    if trial.pairing.by != "id" or options.join_by or options.frame_shift is not None or predictions.images.names:
        return
    some = slice(None, None, len(truth.images) // 8 + 1)
    stems = truth.images.names and Frames.of(truth.images.labels[some])
    if stems and stems.style and stems.numbers != list(truth.images.ids[some]):
        with suppress(InputError):
            for pairing in by_name(truth, predictions):
                advice = either_way({"join_by": "name", **pairing.options}, {"join_by": "id"})
                yield Doubt(pairing.claim, attempt(truth, pairing).fit, advice)


def _shift_doubts(trial: Trial, options: ReadingOptions) -> Iterator[Doubt]:
    """Images joined by a format's rule stay so, since a model may lag. A base that was inferred may be wrong."""
    pairing = trial.pairing
    if options.frame_shift is not None or pairing.by == "position":
        return
    for shift in (-1, 1):
        moved = neighbours(trial.predictions.images, trial.confident.image, shift)
        if 2 * np.count_nonzero(moved < 0) > len(moved):
            return
        sample = trial.sample_on(np.append(pairing.of_predictions, LEFT_OUT)[moved])
        if trial.fit.found > max(0.6, 4 * sample.found):
            return  # Neighbours are unlike each other, so this is no video.
        if sample.found > trial.fit.found:
            stated = {"frame_shift": 0, **pairing.options}
            shifted = {**stated, "frame_shift": stated["frame_shift"] + shift}
            claim = f"the predictions are one frame {'late' if shift < 0 else 'early'}, or numbered so"
            if pairing.by == "frame":
                yield Doubt(claim, sample.fit, either_way(shifted, stated))
            else:
                yield Doubt(claim, sample.fit, f"If the numbers are off, pass {flags_of(shifted)}.", stops="never")


def split_doubts(
    truth: GroundTruth, options: ReadingOptions, attempt: Callable[..., Trial], *, with_train: bool = True
) -> Iterator[Doubt]:
    """The other splits of a data.yaml that have the predictions' images."""
    if options.split or truth.format != "yolo" or Path(truth.origin.name).suffix.lower() not in (".yaml", ".yml"):
        return
    for split in ("test", "minival", *["train"] * with_train):
        with suppress(InputError):
            other = load_ground_truth(truth.origin.name, replace(options, split=split))
            advice = either_way({"split": split}, {"split": "val"})
            yield Doubt(f"the predictions are for the split {split!r}", attempt(other).fit, advice)
