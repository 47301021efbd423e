"""Apply stored thresholds to a predictions file, without ground truth: for `apply` and `drift`."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Bools
from detect_eval.data.boxes import move_score, share_that_fits, thinned
from detect_eval.data.inputs import ClassTable, Predictions, factorise, named_classes
from detect_eval.formats.class_names import class_names
from detect_eval.joining.numbering import MEANINGS, Numbering
from detect_eval.messages import InputError, Note, Option, counted, examples, info, mention, separated, warning
from detect_eval.options.reading import ORDERS, Layout
from detect_eval.thresholds.drift import NewScores, with_empty_images
from detect_eval.thresholds.drift_reference import refuse_other_scale
from detect_eval.thresholds.stored import Thresholds

# With fewer rows than this, the score's column is not questioned.
_MIN_ROWS = 10
# The score could be in the other column if this share of the rows would then have a plausible box.
_PLAUSIBLE_SHARE = 0.9
_COCO_CLASS_COUNT = 80


@dataclass(frozen=True, eq=False)
class Selection:
    """The predictions that reach their thresholds."""

    keep: Bools
    """Per prediction, in file order."""
    notes: tuple[Note, ...]


def select(predictions: Predictions, thresholds: Thresholds, *, check_scale: bool = True) -> Selection:
    """Decide which predictions to keep. With `check_scale`, scores on another scale are refused."""
    _check_score_column(predictions)
    rows, source, highest = predictions.rows, predictions.origin.name, predictions.score_range[1]
    notes = unmet_floor_notes(thresholds)
    if len(rows) == 0:
        return Selection(np.zeros(0, np.bool_), (*notes, warning("nothing-kept", f"{source} has no predictions.")))
    if check_scale:
        refuse_other_scale(highest, thresholds.single, thresholds.scores, source)
    if thresholds.per_class:
        names = _class_names(predictions, thresholds)
        used = [names[label] for label in np.flatnonzero(np.bincount(rows.label))]
        notes += thresholds.unlisted_notes([name for name in used if name is not None], source)
        keep = rows.score >= thresholds.by_name(names).take(rows.label)
    else:
        keep = rows.score >= thresholds.single
    if not keep.any():
        problem = f"No prediction reaches its threshold: the highest score is {highest:g}"
        notes.append(warning("nothing-kept", f"{problem}. Check with `detect-eval drift` whether the scores moved."))
    return Selection(keep, tuple(notes))


def unmet_floor_notes(thresholds: Thresholds) -> list[Note]:
    """Return a warning for each floor that was not met when the thresholds were chosen."""
    start = "A floor was not met when these thresholds were chosen: "
    return [warning("floor-not-met", start, text) for text in thresholds.unmet]


def scores_to_check(
    predictions: Predictions, thresholds: Thresholds, image_count: int | None = None
) -> tuple[NewScores, list[Note]]:
    """Return a file's scores as the drift check needs them, and notes on what the file does not tell."""
    _check_score_column(predictions)
    rows, images, notes = predictions.rows, predictions.images, []
    classes = _listed_classes(predictions, thresholds)
    if classes is None and len(thresholds.thresholds) > 1 and len(rows):
        text = (
            "The predictions' classes do not match those in the thresholds file, so drift was not checked class by "
            "class. Give the model's class names with "
        )
        notes.append(warning("classes-not-compared", text, Option("classes"), "."))
    if image_count is None and len(rows) and not images.complete and np.all(images.has_boxes):
        text = (
            f"Rates per image count only the {counted(len(images), 'image')} with a prediction. If the model ran on "
            "more images, give the total with "
        )
        notes.append(info("image-count-unknown", text, Option("image_count"), "."))
    videos = images.fields.get("video_id")
    groups = with_empty_images(np.arange(len(images)) if videos is None else factorise(videos)[0], image_count)
    new = NewScores(score=rows.score, image=rows.image, label=rows.label, classes=classes, group_of_image=groups)
    return new, notes


def _listed_classes(predictions: Predictions, thresholds: Thresholds) -> list[str | None] | None:
    """Return, for each class in the predictions, its name in the thresholds file, or None if it is not listed there.

    A single threshold needs no class names. In that case, if no class can be matched, the result is None and not an
    error, unless the user gave an option about classes.
    """
    options = predictions.options
    are_needed = thresholds.per_class or options.classes is not None or options.class_numbering is not None
    try:
        listed = [thresholds.listed_as(name) for name in _class_names(predictions, thresholds)]
    except InputError:
        if are_needed:
            raise
        return None
    return listed if are_needed or any(listed) else None


def _class_names(predictions: Predictions, thresholds: Thresholds) -> list[str | None]:
    """Return the name of each class in the file. None stands for a class that has no threshold of its own."""
    file_classes, options = predictions.classes, predictions.options
    if file_classes.ids is not None and options.classes is not None:
        name_of_number = class_names(options.classes)
        listed = [name_of_number[number] for number in _numbers_in_list(predictions, named_classes(name_of_number))]
        check_not_renamed(listed, set(name_of_number.values()), thresholds)
        return list(listed)
    if file_classes.names is not None or file_classes.ids is None:
        return list(file_classes.labels)
    if options.class_numbering:
        raise InputError(
            mention("class_numbering"),
            " says how class numbers refer to a list of names. Give that list with ",
            Option("classes"),
            ".",
            code="option-without-effect",
        )
    names = thresholds.names_of_numbers(file_classes.ids, predictions.format, file_classes.numbering)
    if names is None:
        raise InputError(
            f"{predictions.origin.name}: the classes are only numbers ({examples(file_classes.ids)}), and the "
            "thresholds were chosen on a file that was numbered differently. Name the numbers with ",
            Option("classes"),
            ", which takes a data.yaml, a COCO file or a text file with one name per line.",
            code="needs-class-names",
        )
    return names


def _numbers_in_list(predictions: Predictions, class_list: ClassTable) -> list[int]:
    """Return the number that each class in the file has in the user's list. Exactly one numbering must fit."""
    file_classes, stated = predictions.classes, predictions.options.class_numbering
    list_states_ids = list(class_list.keys) != list(range(len(class_list)))
    if stated:
        allowed = [stated]
    elif file_classes.numbering == "index":
        allowed = ["index", "id"]
    elif list_states_ids and file_classes.numbering == "id":
        allowed = ["id"]
    elif len(class_list) == _COCO_CLASS_COUNT:
        allowed = ["index", "index+1", "id", "coco91"]
    else:
        allowed = ["index", "index+1", "id"]
    numberings = [Numbering.of(name, np.array(file_classes.ids, np.int64), class_list, class_list) for name in allowed]
    outcomes = {
        tuple(numbering.ids.tolist()): numbering.name for numbering in reversed(numberings) if numbering.valid.all()
    }
    if len(outcomes) == 1:
        return list(*outcomes)
    if outcomes:
        choices = [(Option("class_numbering", name), f" ({MEANINGS[name]})") for name in reversed(outcomes.values())]
        raise InputError(
            f"{predictions.origin.name}: the class numbers fit the list of names in more than one way. Pass ",
            separated(choices, " or "),
            ".",
            code="ambiguous-numbering",
        )
    unknown = [number for number, valid in zip(file_classes.keys, numberings[0].valid, strict=True) if not valid]
    raise InputError(
        f"{predictions.origin.name}: the class list has no name for the class number {examples(unknown)} (read as "
        f"{MEANINGS[allowed[0]]}). Give the model's full list with ",
        Option("classes"),
        ", or say how it is numbered with ",
        Option("class_numbering"),
        ".",
        code="unknown-class",
    )


def check_not_renamed(used: list[str], model_names: set[str], thresholds: Thresholds) -> None:
    """Refuse a name that has no threshold, if the validation run may have evaluated that class under another name."""
    unlisted = [name for name in used if thresholds.listed_as(name) is None]
    labels = thresholds.model_labels
    evaluated = [name for name in labels.classes.values() if name is not None] if labels else []
    if unlisted and (
        len(set(evaluated)) < len(evaluated) or set(evaluated) - set(map(thresholds.listed_as, model_names))
    ):
        raise InputError(
            f"The thresholds do not list {examples(unlisted)}, and the run that chose them renamed or merged classes. "
            "In ",
            Option("classes"),
            f", give each number the name that it was evaluated under: {examples(list(thresholds.thresholds))}.",
            code="renamed-classes",
        )


def _check_score_column(predictions: Predictions) -> None:
    """Refuse rows of text whose score could be in either of two columns. Only labels could settle which."""
    layout, stated = predictions.layout, predictions.options.predictions_layout or Layout()
    if not layout.score or stated.score or predictions.layout_is != "guessed" or len(predictions) < _MIN_ROWS:
        return
    other = "score-last" if layout.score == "score-second" else "score-second"
    box, score = move_score(thinned(predictions.rows.box), thinned(predictions.rows.score), layout.score, other)
    fits = max(share_that_fits(box, Layout(order, layout.units)) for order in ORDERS)
    if fits >= _PLAUSIBLE_SHARE and score.min() >= 0 and score.max() <= 1:
        raise InputError(
            f"{predictions.origin.name}: the score could be the second column or the last. Say which, with ",
            separated([Option("predictions_layout", word) for word in ("score-second", "score-last")], " or "),
            ".",
            code="ambiguous-layout",
        )
