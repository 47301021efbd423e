"""Join ground truth and predictions, whatever their formats: the same images, classes and coordinates.

Structure decides how the files are read. Overlap between the sides is only ever measured against chance (`chance.py`),
so that a weak model is neither flattered nor refused.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from detect_eval.data.dataset import Dataset, Images
from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.joining.chance import Judge, Reading, flags_of
from detect_eval.joining.classes import JoinedClasses, join_classes
from detect_eval.joining.coordinates import image_sizes, stated_layout
from detect_eval.joining.coverage import UnknownImagesError, completed
from detect_eval.joining.doubts import chance_notes, question, split_doubts
from detect_eval.joining.layout import check_units, settle_layouts
from detect_eval.joining.notes import class_notes, image_notes, number_notes, option_notes
from detect_eval.joining.pairing import Pairing, has_boxes, pairings
from detect_eval.joining.plan import JoinPlan, Lookup, SidePlan
from detect_eval.joining.sample import Trial
from detect_eval.joining.scope import Scope, counted_classes
from detect_eval.messages import Aside, InputError
from detect_eval.options.reading import ReadingOptions

__all__ = ["JoinPlan", "join", "plan_join", "read_alike"]

_OPTIONS = [entry.name for entry in fields(ReadingOptions)]


def join(
    truth: GroundTruth,
    predictions: Predictions,
    options: ReadingOptions,
    *,
    keep_segments: bool = False,
    never_stop: bool = False,
) -> Dataset:
    """Polygons and masks are left out unless `keep_segments` is set. With `never_stop`, doubts are only notes."""
    plan = plan_join(truth, predictions, options, never_stop=never_stop)
    return plan.apply(truth, predictions, keep_segments=keep_segments)


def plan_join(
    truth: GroundTruth, predictions: Predictions, options: ReadingOptions, *, never_stop: bool = False
) -> JoinPlan:
    """The inputs need all their images and classes, but may hold the rows of only some images."""
    # These two belong to groups that only some callers have.
    metadata, distance = (getattr(options, name, None) for name in ("image_metadata", "max_distance"))
    options = _with_earlier_options(options, truth.options, predictions.options)
    judge = Judge(predictions.origin.name, never_stop=never_stop)
    trial, classes = _decide(truth, predictions, options, judge, 2 * (distance or 0))
    classes = counted_classes(classes, truth.classes, options)
    pairing, table = trial.pairing, trial.pairing.images
    own_fields, facts = _with_joined_names(table.fields, truth, classes)
    images = Images(
        ids=table.ids,
        names=table.labels,
        sizes=trial.known_sizes,
        folder=table.folder,
        fields=own_fields,
        complete=table.complete or not has_boxes(table).all(),
    )
    return JoinPlan(
        classes=classes.names,
        images=images,
        facts=facts,
        in_pixels=trial.in_pixels,
        truth=SidePlan(
            Lookup(truth.images.ids, pairing.of_truth), Lookup(truth.classes.keys, classes.of_truth), trial.truth_layout
        ),
        predictions=SidePlan(
            Lookup(predictions.images.ids, pairing.of_predictions),
            Lookup(predictions.classes.keys, classes.of_predictions),
            trial.predictions_layout,
        ),
        scope=Scope.of(images, options, metadata, in_pixels=trial.in_pixels),
        notes=(
            *judge.warnings,
            *class_notes(trial, classes),
            *truth.notes,
            *predictions.notes,
            *pairing.notes,
            *image_notes(trial),
            *judge.notes,
            *number_notes(trial),
            *option_notes(trial, options),
        ),
    )


def _with_earlier_options(now: ReadingOptions, truth: ReadingOptions, predictions: ReadingOptions) -> ReadingOptions:
    """Options given when reading still hold, unless they are given again."""
    given = [item for each in (predictions, truth, now) for item in vars(each).items() if item[1] is not None]
    values = {name: value for name, value in given if name in _OPTIONS}
    if predictions.classes not in (None, values.get("classes")):
        values.setdefault("predictions_classes", predictions.classes)
    return ReadingOptions(**values)


def _decide(
    truth: GroundTruth, predictions: Predictions, options: ReadingOptions, judge: Judge, least_side: float = 0
) -> tuple[Trial, JoinedClasses]:
    """Images, then layouts, then classes: each is tried on the boxes as those before it place them."""
    judge.notes += check_units(truth, predictions, options)
    truth_layout, layout = stated_layout(truth, options), stated_layout(predictions, options)

    def attempt(truth: GroundTruth, pairing: Pairing | None = None, judge: Judge | None = None) -> Trial:
        pairing = completed(pairing or pairings(truth, predictions, options)[0], truth, predictions, options)
        sizes = image_sizes(truth, predictions, pairing, options, judge or Judge("", never_stop=True))
        return Trial(truth, predictions, pairing, *sizes, truth_layout, layout, least_side)

    first, *others = pairings(truth, predictions, options)
    try:
        trial = attempt(truth, first, judge)
    except UnknownImagesError as error:
        for doubt in sorted(split_doubts(truth, options, attempt), key=lambda doubt: -doubt.fit.found):
            raise InputError(f"{error.with_flags} It seems that {doubt.claim}. {doubt.advice}") from None
        raise
    trial = settle_layouts(trial, options, judge)
    layout = trial.predictions_layout
    if others:
        trials = [trial]
        for pairing in others:
            with suppress(InputError):
                trials.append(attempt(truth, pairing))
        readings = [Reading(each, each.fit, each.pairing.claim, each.pairing.options) for each in trials]
        fix = "" if first.by == "frame" else "Give each image of the predictions its id or its file name."
        trial = judge.choose(readings, has_default=True, fix=fix)
    if (claim := trial.pairing.claim) and not any(claim in note for note in judge.notes):
        judge.notes.append(Aside(f"It was taken that {claim}."))
    is_explained = question(trial, options, judge, attempt)
    classes = join_classes(trial, options, judge)
    if not is_explained:
        judge.warnings[:0] = chance_notes(trial, classes)
    return trial, classes


def _with_joined_names(
    own_fields: Mapping[str, Sequence[Any]], truth: GroundTruth, classes: JoinedClasses
) -> tuple[Mapping[str, Sequence[Any]], Mapping[str, Any]]:
    """The images' lists of classes and the classes' frequencies, with the names under which they are evaluated."""
    lists = [name for name in own_fields if name.endswith("_category_ids")]
    if not lists and "class_frequency" not in truth.facts:
        return own_fields, truth.facts
    places = zip(truth.classes.labels, classes.of_truth.tolist(), strict=True)
    new = {old: classes.names[place] for old, place in places if place >= 0}
    if list(new.items()) == list(zip(truth.classes.labels, truth.classes.labels, strict=True)):
        return own_fields, truth.facts
    parts: dict[str, set[str]] = {}
    for old, name in new.items():
        parts.setdefault(name, set()).add(old)

    def renamed(names: Sequence[str] | None, *, absent: bool) -> list[str] | None:
        """A merged class is known to be absent only if all its parts are."""
        found = dict.fromkeys(new[name] for name in names or () if name in new)
        return None if names is None else [name for name in found if not absent or parts[name] <= set(names)]

    columns = {name: [renamed(each, absent=name.startswith("neg")) for each in own_fields[name]] for name in lists}
    facts = dict(truth.facts)
    if "class_frequency" in facts:
        # A merged class is as frequent as its most frequent part.
        by_frequency = sorted(facts["class_frequency"].items(), key=lambda entry: "rcf".find(entry[1]))
        facts["class_frequency"] = {new[old]: frequency for old, frequency in by_frequency if old in new}
    return {**own_fields, **columns}, facts


def read_alike(truth: GroundTruth, models: Sequence[Predictions], options: ReadingOptions) -> list[Predictions]:
    """The models, with what one of them settles about their common format stated for those that leave it open."""
    questions = []
    for model in models:
        judge = Judge(model.origin.name, never_stop=True)
        # What is refused here is refused again, with the model's name, when it is joined.
        with suppress(InputError):
            _decide(truth, model, _with_earlier_options(options, truth.options, model.options), judge)
        kind = model.format, model.layout, model.classes.numbering
        questions.append([(kind, *asked) for asked in judge.questions if asked[0][0]])

    def stated(model: Predictions, own: list[Any]) -> Predictions:
        for kind, readings, answer in own:
            peers = [peer for asked in questions for peer in asked if peer[0] == kind and peer[2] in readings]
            answers = {flags_of(peer[2]): peer[2] for peer in peers if not answer or peer[1] == readings}
            if len(answers) > 1 and answer:
                raise InputError(
                    f"The models' files are in one format, yet some fit with {' and some with '.join(answers)}. "
                    "Pass the option that is right for all, or write the files in one way."
                )
            if len(answers) == 1 and not answer:
                [(flags, taken)] = answers.items()
                note = Aside(f"The predictions were read with {flags}, as another model's in this format show.")
                model = replace(model, options=replace(model.options, **taken), notes=(*model.notes, note))
        return model

    return list(map(stated, models, questions))
