"""Decide how two inputs are read: images, then layouts, then classes, each tried on the boxes as they lie so far."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.formats import load_ground_truth
from detect_eval.formats.source import IMAGE_SUFFIXES, list_files
from detect_eval.joining.chance import FEW_BOXES, Judge, Question, Reading
from detect_eval.joining.classes import JoinedClasses, join_classes
from detect_eval.joining.coordinates import image_sizes, stated_layout
from detect_eval.joining.frames import Frames, neighbouring_frames
from detect_eval.joining.layout import check_units, other_layouts, settle_layouts
from detect_eval.joining.pairing import LEFT_OUT, Pairing, UnknownImagesError, by_name, completed, pairings
from detect_eval.joining.trial import SampledBoxes, Trial
from detect_eval.messages import Aside, InputError
from detect_eval.options.reading import ReadingOptions

# The lifts above which no rival is tried. A neighbouring frame can fit well, and a wrong layout or split cannot.
_CLOSE, _FAIR = 0.85, 0.55
_OPTIONS = {entry.name for entry in fields(ReadingOptions)}


def decide(
    truth: GroundTruth, predictions: Predictions, options: ReadingOptions, judge: Judge, max_distance: float | None
) -> tuple[Trial, JoinedClasses]:
    options = _with_earlier_options(options, truth.options, predictions.options)
    judge.notes += check_units(truth, predictions, options)
    first, *others = pairings(truth, predictions, options)
    layouts = stated_layout(truth, options), stated_layout(predictions, options)
    trial = Trial(truth, predictions, options, first, np.zeros((0, 2)), False, *layouts, 2 * (max_distance or 0))
    try:
        trial = _paired(trial, first, judge)
    except UnknownImagesError as error:
        for split in sorted(_other_splits(trial), key=lambda split: -split.fit.found):
            raise InputError(f"{error.with_flags} It seems that {split.claim}: pass {split.flags}.") from None
        raise
    trials = [trial := settle_layouts(trial, judge)]
    for pairing in others:
        with suppress(InputError):
            trials.append(_paired(trial, pairing))
    trial = trials[judge.choose([Reading(each.pairing.claim, each.fit, each.pairing.flags) for each in trials])]
    is_explained = judge.uphold(trial.fit, _rivals(trial))
    classes = join_classes(trial, judge)
    if not is_explained and _is_at_chance(trial, classes):
        judge.warnings.insert(
            0,
            f"The predictions overlap the objects little more than by chance: the mean IoU of {trial.fit.count:,} "
            f"confident boxes is {trial.fit.found:.2f} on their own images and {trial.fit.chance:.2f} on others. "
            "Either the model has not learnt where objects are, or the predictions are for another split, for images "
            "in another order (--join-by) or for resized images, or are in another layout (--predictions-layout).",
        )
    return trial, classes


def _with_earlier_options(now: ReadingOptions, truth: ReadingOptions, predictions: ReadingOptions) -> ReadingOptions:
    """Options given when reading still hold, unless they are given again."""
    given = [item for each in (predictions, truth, now) for item in vars(each).items() if item[1] is not None]
    values = {name: value for name, value in given if name in _OPTIONS}
    if predictions.classes not in (None, values.get("classes")):
        values.setdefault("predictions_classes", predictions.classes)
    return ReadingOptions(**values)


def _paired(trial: Trial, pairing: Pairing, judge: Judge | None = None) -> Trial:
    """With the evaluated images and the sizes that follow from a pairing. A rival's notes go to no judge."""
    inputs = trial.truth, trial.predictions
    pairing = completed(pairing, *inputs, trial.options)
    sizes, in_pixels = image_sizes(*inputs, pairing, trial.options, judge or Judge("", never_stop=True))
    return replace(trial, pairing=pairing, known_sizes=sizes, in_pixels=in_pixels)


def _rivals(trial: Trial) -> Iterator[Reading]:
    """The readings that could explain a poor fit."""
    fit = trial.fit
    if fit.count and not (fit.above_chance and fit.lift >= _CLOSE):
        yield from chain(_ids_as_stems(trial), _shifted(trial))
    if fit.count and not (fit.above_chance and fit.lift >= _FAIR):
        # The training split can be large, so it is read only where nothing else has worked.
        yield from chain(_other_splits(trial, with_train=not fit.above_chance), other_layouts(trial), _resized(trial))


def _ids_as_stems(trial: Trial) -> Iterator[Reading]:
    images, options = trial.truth.images, trial.options
    if trial.pairing.by != "id" or options.join_by or options.frame_shift is not None or trial.predictions.images.names:
        return
    some = slice(None, None, len(images) // 8 + 1)
    stems = Frames.of(images.labels[some])
    if stems and stems.style != "other" and stems.numbers != list(images.ids[some]):
        with suppress(InputError):
            for pairing in by_name(trial.truth, trial.predictions):
                yield Reading(pairing.claim, _paired(trial, pairing).fit, pairing.flags, "--join-by id")


def _shifted(trial: Trial) -> Iterator[Reading]:
    """These never stop a run, since a model may lag."""
    pairing = trial.pairing
    if trial.options.frame_shift is not None or pairing.by == "position":
        return
    for shift in (-1, 1):
        moved = neighbouring_frames(trial.predictions.images, trial.confident.image, shift)
        sample = trial.sample_on(np.append(pairing.of_predictions, LEFT_OUT)[moved])
        if 2 * len(sample.box) < trial.fit.count or trial.fit.found > max(0.6, 4 * sample.found):
            return  # There are no neighbours, or they are unlike each other: this is no video.
        if sample.found > trial.fit.found:
            claim = f"the predictions are one frame {'late' if shift < 0 else 'early'}, or numbered so"
            flags = f"--frame-shift {pairing.shift + shift}" + " --join-by name" * ("--join-by" in pairing.flags)
            yield Reading(claim, sample.fit, flags)


def _other_splits(trial: Trial, *, with_train: bool = True) -> Iterator[Reading]:
    """Those of a data.yaml that have the predictions' images."""
    path, options = trial.truth.origin.name, trial.options
    if options.split or Path(path).suffix.lower() not in (".yaml", ".yml"):
        return
    for split in ("test", "minival", *["train"] * with_train):
        if not _may_hold(trial, split):
            continue
        with suppress(InputError):
            truth = load_ground_truth(path, replace(options, split=split))
            other = _paired(replace(trial, truth=truth), pairings(truth, trial.predictions, options)[0])
            yield Reading(f"the predictions are for the split {split!r}", other.fit, f"--split {split}", "--split val")


def _may_hold(trial: Trial, split: str) -> bool:
    """Spares the reading of a split whose folder, beside this one's, has none of the predictions' images."""
    twin, found = re.subn(r"(?<=[\\/])val(id(ation)?)?(?=\d*([\\/]images)?$)", split, str(trial.truth.images.folder))
    files = list_files(Path(twin), IMAGE_SUFFIXES) if found and Path(twin).is_dir() else []
    stems = {Path(name).stem for name in trial.predictions.images.labels[:20]}
    return not files or any(stem in file for file in files for stem in stems)


def _resized(trial: Trial) -> Iterator[Reading]:
    """Boxes in a model's input frame, stretched or padded, lie right once they have the objects' spread."""
    sample = trial.sample
    if min(len(sample.box), len(sample.object_box)) < FEW_BOXES or trial.predictions_layout.normalised:
        return
    ours, theirs = (np.concatenate([box[:, :2], box[:, :2] + box[:, 2:]]) for box in (sample.object_box, sample.box))
    scale: Floats = ours.std(axis=0) / theirs.std(axis=0).clip(1e-9)
    # A box that is only too tight or too loose keeps its centre.
    apart = np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) > 0.05 * np.abs(ours.mean(axis=0))
    if (apart & (np.abs(scale - 1) > 0.05)).any():
        box = sample.box * np.tile(scale, 2)
        box[:, :2] += ours.mean(axis=0) - theirs.mean(axis=0) * scale
        factors = f"{1 / scale[0]:.1f} across and {1 / scale[1]:.1f} down"
        claim = f"the predictions are displaced as if for resized images, by {factors}"
        yield Reading(claim, replace(sample, box=box).fit)


def _is_at_chance(trial: Trial, classes: JoinedClasses) -> bool:
    fit, truth, rows = trial.fit, trial.truth, trial.predictions.rows
    # A few boxes that do lie on objects say nothing against the files, and nor do many in a scene that stands still.
    if fit.count < (FEW_BOXES if fit.found > 0.2 else 3) or _is_sound(trial.sample) or truth.rows.crowd.all():
        return False
    if fit.found > 0.6 and trial.sample.is_static:
        return False
    # The most confident boxes may be of classes, or in images, that nobody labelled.
    own_class = np.isin(classes.of_predictions, classes.of_truth[truth.rows.label]) & (classes.of_predictions >= 0)
    own_image = np.append(trial.pairing.with_boxes_of(truth), False)[trial.pairing.of_predictions]
    if own_class.all() and own_image.all():
        return True
    labelled = replace(trial.predictions, rows=rows.take(own_class[rows.label] & own_image[rows.image]))
    return not _is_sound(replace(trial, predictions=labelled).sample)


def _is_sound(sample: SampledBoxes) -> bool:
    """Above chance by more than the few images that a shuffle leaves in their places."""
    fit = sample.fit
    return fit.above_chance and fit.lift >= min(max(4 / sample.images + 2 * fit.error, 0.15), 0.45)


def read_alike(
    truth: GroundTruth, models: Sequence[Predictions], options: ReadingOptions, max_distance: float | None = None
) -> list[Predictions]:
    """The models, with what one of them settles about their common format stated for those that leave it open."""
    judges = [Judge(model.origin.name, never_stop=True) for model in models]
    by_format: dict[object, list[Question]] = {}
    formats = [(model.format, model.layout, model.classes.numbering) for model in models]
    for model, judge, form in zip(models, judges, formats, strict=True):
        # What is refused here is refused again, with the model's name, when it is joined.
        with suppress(InputError):
            decide(truth, model, options, judge, max_distance)
        by_format.setdefault(form, []).extend(judge.questions)
    return [
        _following(model, judge.questions, by_format[form])
        for model, judge, form in zip(models, judges, formats, strict=True)
    ]


def _following(model: Predictions, own: Sequence[Question], of_format: Sequence[Question]) -> Predictions:
    """A model whose numbers leave other choices than another's has another structure, and keeps its own answer."""
    for question in own:
        peers = [peer for peer in of_format if question.answer is None or peer.choices == question.choices]
        answers = list(dict.fromkeys(peer.answer for peer in peers if peer.answer and peer.answer in question.choices))
        if question.answer and len(answers) > 1:
            raise InputError(
                f"The models' files are in one format, yet some fit with {' and some with '.join(answers)}. "
                "Pass the option that is right for all, or write the files in one way."
            )
        if question.answer is None and len(answers) == 1:
            words = answers[0].split()
            stated = {flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
            note = Aside(f"The predictions were read with {answers[0]}, as another model's in this format show.")
            options = replace(model.options, **ReadingOptions.converted(stated, Path()))
            model = replace(model, options=options, diagnostics=(*model.diagnostics, note))
    return model
