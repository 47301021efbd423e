"""`apply`: copy predictions without those that their thresholds drop, and never over an input."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detect_eval.arrays import Bools
from detect_eval.data.boxes import move_score, share_that_fits, thinned
from detect_eval.data.inputs import ClassTable, Predictions, named_classes
from detect_eval.formats import load_predictions
from detect_eval.formats.class_names import class_names
from detect_eval.formats.format import Copies
from detect_eval.formats.source import list_files, opening, read_bytes
from detect_eval.joining.numbering import MEANINGS, Numbering
from detect_eval.messages import InputError, Note, examples
from detect_eval.options.reading import ORDERS, Layout
from detect_eval.thresholds.stored import Thresholds
from detect_eval.writing import staging, write_file

_ROWS_TO_JUDGE = 10


@dataclass(frozen=True, eq=False)
class Selection:
    keep: Bools
    """Per prediction, in file order."""
    notes: tuple[Note, ...]


def select(predictions: Predictions, thresholds: Thresholds) -> Selection:
    _check_score_column(predictions)
    rows, notes = predictions.rows, [f"The run that chose the thresholds fell short. {s}" for s in thresholds.unmet]
    if not thresholds.per_class or len(rows) == 0:
        return Selection(rows.score >= thresholds.single, tuple(notes))
    names = _class_names(predictions, thresholds)
    used = [names[label] for label in np.flatnonzero(np.bincount(rows.label))]
    notes += thresholds.unlisted_notes([name for name in used if name is not None], predictions.origin.name)
    return Selection(rows.score >= thresholds.by_name(names).take(rows.label), tuple(notes))


def _class_names(predictions: Predictions, thresholds: Thresholds) -> list[str | None]:
    """For each of the file's classes; None for one that the single threshold serves."""
    theirs, options = predictions.classes, predictions.options
    if theirs.ids is not None and options.classes is not None:
        model = class_names(options.classes)
        listed = [model[number] for number in _places_in_list(predictions, named_classes(model))]
        _check_not_renamed(listed, set(model.values()), thresholds)
        return list(listed)
    if theirs.names is not None or theirs.ids is None:
        return list(theirs.labels)
    if options.class_numbering:
        raise InputError("--class-numbering says how the numbers go with a list of names. Give that with --classes.")
    names = thresholds.names_of_numbers(theirs.ids, predictions.format, theirs.numbering)
    if names is None:
        raise InputError(
            f"{predictions.origin.name}: the classes are bare numbers ({examples(theirs.ids)}), and the thresholds, "
            "which go by name, were not chosen on a file numbered like this one. Name the numbers with --classes: a "
            "data.yaml, a COCO file or one name a line."
        )
    return names


def _places_in_list(predictions: Predictions, model: ClassTable) -> list[int]:
    """The list's own numbers for the classes, under the one numbering that fits, of those that the format allows."""
    theirs, stated = predictions.classes, predictions.options.class_numbering
    has_own_ids = list(model.keys) != list(range(len(model)))
    if stated:
        allowed = [stated]
    elif theirs.numbering == "index":
        allowed = ["index", "id"]
    elif has_own_ids and theirs.numbering == "id":
        allowed = ["id"]
    else:
        allowed = ["index", "index+1", "id", *["coco91"] * (len(model) == 80)]
    numberings = [Numbering.of(name, np.array(theirs.ids, np.int64), model, model) for name in allowed]
    outcomes = {
        tuple(numbering.ids.tolist()): numbering.name for numbering in reversed(numberings) if numbering.valid.all()
    }
    if len(outcomes) == 1:
        return list(*outcomes)
    if outcomes:
        choices = " or ".join(f"{name} ({MEANINGS[name]})" for name in reversed(outcomes.values()))
        raise InputError(
            f"{predictions.origin.name}: the class numbers fit the names of --classes in more than one way. "
            f"Pass --class-numbering {choices}."
        )
    unknown = [number for number, valid in zip(theirs.keys, numberings[0].valid, strict=True) if not valid]
    raise InputError(
        f"{predictions.origin.name}: --classes has no name for class {examples(unknown)}, read as "
        f"{MEANINGS[allowed[0]]}. Give the model's full list, or say how it counts with --class-numbering."
    )


def _check_not_renamed(used: list[str], model: set[str], thresholds: Thresholds) -> None:
    """A name without a threshold may be a class that the validation run knew by another, through its class map."""
    unlisted = [name for name in used if thresholds.listed_as(name) is None]
    labels = thresholds.model_labels
    evaluated = [name for name in labels.classes.values() if name is not None] if labels else []
    if unlisted and (len(set(evaluated)) < len(evaluated) or set(evaluated) - set(map(thresholds.listed_as, model))):
        raise InputError(
            f"The thresholds do not list {examples(unlisted)}, and the run that chose them renamed or merged classes. "
            f"In --classes, name each number as it was evaluated: {examples(list(thresholds.thresholds))}."
        )


def _check_score_column(predictions: Predictions) -> None:
    """An evaluation settles the score's place in a row of text by the overlaps. Here only the numbers can."""
    layout, stated = predictions.layout, predictions.options.predictions_layout or Layout()
    if not layout.score or stated.score or predictions.layout_is != "guessed" or len(predictions) < _ROWS_TO_JUDGE:
        return
    other = "score-last" if layout.score == "score-second" else "score-second"
    box, score = move_score(thinned(predictions.rows.box), thinned(predictions.rows.score), layout.score, other)
    fits = max(share_that_fits(box, Layout(order, layout.units)) for order in ORDERS)
    if fits >= 0.9 and score.min() >= 0 and score.max() <= 1:
        raise InputError(
            f"{predictions.origin.name}: the score could be the second column or the last. Say which, with "
            "--predictions-layout score-second or --predictions-layout score-last."
        )


_CLASS_LISTS = re.compile(r"(.*/)?(classes\.txt|[^/]*\.(names|labels|ya?ml))", re.IGNORECASE)
_FORMS = {".json": "JSON", ".jsonl": "JSON Lines", ".ndjson": "JSON Lines", ".csv": "CSV", ".parquet": "Parquet"}


def check_destination(source: Path, destination: Path, other_inputs: Iterable[Path]) -> None:
    with opening(source):
        source.stat()
    with opening(destination):
        target = destination.resolve()
        for path in (source, *other_inputs):
            if target.is_relative_to(path.resolve()) or (target.exists() and path.exists() and target.samefile(path)):
                raise InputError(f"-o {destination} would write over or into the input {path}. Choose another place.")
        if source.is_dir():
            if target.exists() and (not target.is_dir() or any(target.iterdir())):
                raise InputError(f"{destination} exists and is not an empty folder. Give -o a new or empty one.")
        elif target.exists() and not target.is_file():
            raise InputError(f"{destination} is not a file, and the predictions are one. Give -o a file's name.")
        elif len(forms := {_FORMS.get(path.suffix.lower()) for path in (source, destination)} - {None}) > 1:
            raise InputError(
                f"-o {destination}: the predictions keep their form, and are not converted between "
                f"{' and '.join(sorted(map(str, forms)))}. End the name with {source.suffix}."
            )


def check_replaceable(destination: Path, predictions: Predictions) -> None:
    """A file may be replaced only if it holds predictions of the same format, as an earlier output does."""
    if not destination.is_file() or destination.stat().st_size == 0:
        return
    with suppress(InputError):
        there = load_predictions(destination, predictions.options)
        # Some tools give their labels a score of 1; and labels without objects still list their images.
        looks_labelled = there.score_range == (1, 1) if len(there) else len(there.images) > 0
        if there.format == predictions.format and not looks_labelled:
            return
    raise InputError(
        f"{destination} exists and does not hold predictions like these, so nothing was written. Give -o another "
        "name, or pass --force to replace it."
    )


def write_filtered(source: Path, copies: Copies, destination: Path) -> None:
    """A folder keeps its layout and its lists of class names. Images are not copied."""
    target = destination.resolve()
    if not source.is_dir():
        [(_, content)] = copies
        write_file(target, content)
        return
    with staging(target.parent) as scratch:
        folder = scratch / "filtered"
        folder.mkdir()

        def write(name: str, content: bytes) -> None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

        for name in filter(_CLASS_LISTS.fullmatch, list_files(source)):
            write(name, read_bytes(source / name))
        for path, content in copies:
            write(path.relative_to(source).as_posix(), content)
        if target.exists():
            target.rmdir()
        folder.rename(target)
