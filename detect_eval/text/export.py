"""Stored thresholds as the configuration of the system that will apply them."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import yaml

from detect_eval.data.inputs import number_or_text
from detect_eval.filtering import check_not_renamed, unmet_floor_notes
from detect_eval.messages import InputError, Note, Option, examples, mention, warning
from detect_eval.text.words import printable
from detect_eval.thresholds.stored import Thresholds

# Frigate's detector process drops lower scores before any filter sees them (`detect` in its object_detection module).
_FRIGATE_MIN_SCORE = 0.4
_KEEP_FUNCTION = '''

def keep(scores, classes):
    """Return whether to keep each prediction of one image. Takes lists, arrays or tensors, as in boxes[keep(...)]."""
    scores, classes = (each.reshape(-1).tolist() if hasattr(each, "reshape") else each for each in (scores, classes))
    return [score >= THRESHOLDS.get(int(number), DEFAULT) for score, number in zip(scores, classes)]'''


@dataclass(frozen=True)
class Export:
    """A configuration, and what the user should know before using it."""

    text: str
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class _Class:
    number: int
    name: str
    threshold: float


def export(thresholds: Thresholds, system: str, names: Mapping[int, str] | None = None) -> Export:
    """Return the thresholds as configuration for "deepstream", "frigate" or "python".

    `names` holds the model's class names by class number.
    """
    notes = unmet_floor_notes(thresholds)
    if names is not None and thresholds.per_class:
        notes += thresholds.unlisted_notes(list(names.values()), "the model")
        check_not_renamed(list(names.values()), set(names.values()), thresholds)
    if system == "frigate":
        by_name = _by_name(thresholds, names)
        return Export(_frigate(by_name), (*notes, *_frigate_notes(by_name)))
    classes = _by_number(thresholds, names) if thresholds.per_class else []
    write = {"deepstream": _deepstream, "python": _python}[system]
    return Export(write(thresholds.single, classes), (*notes, *_numbering_notes(thresholds, names)))


def _by_number(thresholds: Thresholds, names: Mapping[int, str] | None) -> list[_Class]:
    """Return the model's classes in the order of their numbers."""
    names = _validated_names(thresholds) if names is None else names
    numbers = sorted(names)
    values = thresholds.by_name([names[number] for number in numbers]).tolist()
    return [_Class(number, names[number], value) for number, value in zip(numbers, values, strict=True)]


def _validated_names(thresholds: Thresholds) -> dict[int, str]:
    """Return the class names by the numbers in the validation predictions, if those are the model's own numbers."""
    labels = thresholds.model_labels
    # Tensors and class indices come straight from the model. The ids in a results file have often been translated.
    if labels and (labels.numbering == "index" or (labels.format, labels.numbering) == ("memory", "id")):
        numbers = [number for key in labels.classes if isinstance(number := number_or_text(key), int)]
        names = {number: name for number in numbers if (name := labels.classes[str(number)]) is not None}
        unnumbered = [name for name in thresholds.thresholds if name not in names.values()]
        if names and (thresholds.by_name(unnumbered) == thresholds.single).all():
            return names
    raise InputError(
        "The thresholds differ by class, and their file does not tell the model's own class numbers. Pass ",
        Option("classes"),
        " with the model's class list: a data.yaml, or a labels file with one name on each line.",
        code="needs-class-names",
    )


def _numbering_notes(thresholds: Thresholds, names: Mapping[int, str] | None) -> Iterator[Note]:
    if names is None:
        return
    if not thresholds.per_class:
        yield warning(
            "option-without-effect", "All classes share one threshold, so ", mention("classes"), " is unused."
        )
    elif 0 not in names:
        yield warning(
            "class-numbering",
            f"The class numbers start at {min(names)}, as in torchvision. If the model counts from 0, as in "
            "Ultralytics and DeepStream, give ",
            Option("classes"),
            " a file with one name on each line.",
        )


def _by_name(thresholds: Thresholds, names: Mapping[int, str] | None) -> dict[str, float]:
    """Return the threshold for each of the names that the model gives its classes."""
    labels = thresholds.model_labels
    if names is not None:
        listed = list(names.values())
    else:
        # The validation predictions may have had names of their own, which were mapped to those evaluated.
        evaluated_as = {key: name for key, name in (labels.classes if labels else {}).items() if _is_a_name(key)}
        listed = [*evaluated_as, *(name for name in thresholds.thresholds if name not in evaluated_as.values())]
        if not any(map(_is_a_name, listed)):
            raise InputError(
                "Frigate's filters go by class name, and the thresholds have none. Pass ",
                Option("classes"),
                " with the model's label map.",
                code="needs-class-names",
            )
    return dict(zip(listed, thresholds.by_name(listed).tolist(), strict=True))


def _is_a_name(key: str) -> bool:
    return isinstance(number_or_text(key), str)


def _refuse_other_scale(values: list[float], system: str) -> None:
    if outside := [value for value in values if not 0 <= value <= 1]:
        raise InputError(
            f"{system} takes scores from 0 to 1, and a threshold is {outside[0]}. Choose the thresholds again, on the "
            "scores that the deployed model gives.",
            code="other-score-scale",
        )


def _deepstream(default: float, classes: list[_Class]) -> str:
    _refuse_other_scale([default, *(each.threshold for each in classes)], "DeepStream")
    lines = [
        "# For nvinfer's configuration file. Remove any other pre-cluster-threshold or post-cluster-threshold there.",
        "[class-attrs-all]",
        f"pre-cluster-threshold={default!r}",
    ]
    for each in classes:
        # A comment must have a line of its own in this format.
        lines += ["", f"# {printable(each.name)}", f"[class-attrs-{each.number}]"]
        lines.append(f"pre-cluster-threshold={each.threshold!r}")
    return "\n".join(lines)


def _frigate(thresholds: dict[str, float]) -> str:
    _refuse_other_scale(list(thresholds.values()), "Frigate")
    lines = [
        "# For Frigate's config.yml. The names must be those of its label map, and be listed under objects: track.",
        "# min_score applies to each detection, and threshold to the median score of a track (default 0.7).",
        "objects:",
        "  filters:",
    ]
    for name, threshold in thresholds.items():
        # Always quoted, since YAML versions differ on which bare words are text.
        key = yaml.safe_dump(name, default_style='"', allow_unicode=True, width=sys.maxsize).strip()
        number = yaml.safe_dump(threshold).splitlines()[0]
        lines += [f"    {key}:", f"      min_score: {number}", f"      threshold: {number}"]
    return "\n".join(lines)


def _frigate_notes(thresholds: dict[str, float]) -> Iterator[Note]:
    if low := [name for name, threshold in thresholds.items() if threshold < _FRIGATE_MIN_SCORE]:
        yield warning(
            "below-frigate-minimum",
            f"Frigate drops scores under {_FRIGATE_MIN_SCORE} before any filter, so recall will be lower than measured "
            f"for {examples(low)}. To see by how much, evaluate with ",
            mention("threshold", _FRIGATE_MIN_SCORE),
            ".",
        )


def _python(default: float, classes: list[_Class]) -> str:
    lowest = min([default, *(each.threshold for each in classes)])
    entries = [f"    {each.number}: {each.threshold!r},  # {printable(each.name)}" for each in classes]
    lines = [
        f"LOWEST = {lowest!r}  # Give the model this as its own threshold, or it may drop predictions first.",
        f"DEFAULT = {default!r}",
        *(["THRESHOLDS = {", *entries, "}"] if entries else ["THRESHOLDS = {}"]),
    ]
    return "\n".join(lines) + "\n" + _KEEP_FUNCTION
