"""thresholds.json: the thresholds that go from a validation set to a test set, or to production."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Bools, Floats
from detect_eval.data.inputs import factorise, number_or_text
from detect_eval.formats.json_files import DECODING_ERRORS, decode, explain
from detect_eval.formats.source import read_bytes
from detect_eval.frozen import Frozen
from detect_eval.messages import InputError, Note, examples, warning
from detect_eval.options.declare import expanded
from detect_eval.options.run import Options
from detect_eval.options.threshold import FLOORS
from detect_eval.plain import json_bytes, plain
from detect_eval.thresholds.drift_reference import ScoreReference, refuse_other_scale
from detect_eval.thresholds.floors import MICRO, Floors
from detect_eval.version import __version__

FORMAT = "detect-eval thresholds"
# Stored files must open in every later release: add optional keys freely, but change no meaning without a new version.
FORMAT_VERSION = 1
CONDITIONS = (
    "empty_share",
    "only_classes",
    "class_agnostic",
    "ignore_regions",
    "min_size",
    "region",
    "max_distance",
    "keypoint_sigmas",
    "pixel_ends",
)
"""The options that are stored under "conditions" if they were set."""
_MAX_BYTES = 256 * 2**20

Names: TypeAlias = Sequence[str] | Mapping[int, str]
"""A model's class names: a list, or a dict by number."""
# How "objective" states a floor before 0.3: "recall >= 0.8" or "recall >= (0.8 for cat, 0.6 for the rest)".
_NUMBER = r"\d[\d.]*(?:e[-+]\d+)?"
_STATED_FLOOR = re.compile(
    rf"(precision|recall|false alarms per image) [<>]= (?:({_NUMBER})|\((.*?)\)(?= and | in each class))", re.DOTALL
)
_STATED_CLASS_LIMIT = re.compile(rf"({_NUMBER}) for (.*?)(?:, (?={_NUMBER} for )|$)", re.DOTALL)


@dataclass(frozen=True, repr=False, kw_only=True)
class ModelLabels(Frozen):
    """How the validation predictions named or numbered their classes."""

    format: str
    """The file format of those predictions."""
    numbering: str
    """How their class numbers were read."""
    classes: dict[str, str | None]
    """For each number or name in that file, the class that it was evaluated as; None if it was dropped."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Thresholds(Frozen):
    """A confidence threshold for each class, and how they were chosen: the content of thresholds.json.

    A prediction is kept if `score >= threshold`.
    """

    threshold: float | None
    """The single threshold, which also serves any class that is not listed. None if there was none to choose."""
    per_class: bool
    """Whether the classes' thresholds may differ."""
    thresholds: dict[str, float | None]
    """The threshold of each class, by name. Unless `per_class` is set, each equals `threshold`."""
    objective: str
    """What they were chosen for, in words."""
    iou: float
    """The IoU at which boxes matched in the run that chose them."""
    matching: str
    """That run's matching: "class-aware" or "class-blind"."""
    geometry: str
    """The kind of shape that it compared."""
    protocol: str
    """Its protocol."""
    expected: dict[str, Any] = field(default_factory=dict)
    """Its scores, with their intervals."""
    unmet: tuple[str, ...] = ()
    """A sentence for each floor that it did not meet."""
    floors: Floors | None = None
    """The floors that were asked for, by option name: the limit for each class, or under "" for the micro counts."""
    unmet_floors: Floors | None = None
    """Those of `floors` that were not met. A later run fails until its data show them."""
    conditions: dict[str, Any] = field(default_factory=dict)
    """The other options of that run that affect the scores, such as "empty_share" or "min_size"."""
    model_labels: ModelLabels | None = None
    """How its predictions named or numbered their classes."""
    scores: ScoreReference | None = None
    """A histogram of its scores, which `check_drift` compares new predictions with."""

    def keep(
        self,
        scores: ArrayLike,
        classes: ArrayLike | None = None,
        *,
        names: Names | None = None,
        check_scale: bool = True,
    ) -> Bools:
        """Return which predictions reach their threshold.

        Parameters
        ----------
        scores : array-like of any shape
            The predictions' scores: an array, a list or a tensor on the CPU.
        classes : array-like of the same shape, optional
            Each prediction's class name, or its number in `names`. Not needed for a single threshold.
        names : list of str or dict of int to str, optional
            The model's class names, such as `model.names`. Not needed if the thresholds were chosen from arrays or
            tensors with the same class numbers.
        check_scale : bool, default True
            Raise InputError for scores far above 1 if the thresholds were chosen on a scale of 0 to 1.

        Returns
        -------
        ndarray of bool, in the shape of `scores`

        Examples
        --------
        >>> rules = {"iou": 0.5, "matching": "class-aware", "geometry": "box", "protocol": "coco", "objective": ""}
        >>> stored = Thresholds(threshold=0.5, per_class=True, thresholds={"cat": 0.3, "dog": 0.6}, **rules)
        >>> stored.keep([0.4, 0.4], [0, 1], names=["cat", "dog"]).tolist()
        [True, False]
        """
        try:
            score, label = np.asarray(scores, np.float64), None if classes is None else np.asarray(classes)
        except (TypeError, ValueError) as error:
            text = f"The scores or classes cannot be read ({error}). Pass arrays, on the CPU."
            raise InputError(text, code="invalid-array") from None
        if label is not None and label.shape != score.shape:
            text = f"The scores have shape {score.shape} and the classes {label.shape}. Give one class for each score."
            raise InputError(text, code="invalid-array")
        # One frame may have only low scores, so only high ones are evidence of another scale.
        if check_scale and (highest := score.max(initial=0)) > 1:
            refuse_other_scale(highest, self.single, self.scores, "keep")
        if not self.per_class:
            return score >= self.single
        if label is None:
            text = "These thresholds differ by class. Pass each prediction's class beside its score."
            raise InputError(text, code="missing-class")
        index, keys = factorise(label.ravel())
        return score >= self.by_name(self.names_of(keys, names)).take(index).reshape(score.shape)

    @property
    def single(self) -> float:
        """The same as `threshold`, but raises InputError if there is none."""
        if self.threshold is None:
            text = "There is no threshold: its run had no predictions or no objects. Run on other data."
            raise InputError(text, code="no-threshold")
        return self.threshold

    @property
    def options(self) -> dict[str, Any]:
        """The options that the thresholds were chosen under, as keywords: `iou`, `protocol`, `conditions` and so on."""
        rules = {"iou": self.iou, "matching": self.matching, "geometry": self.geometry, "protocol": self.protocol}
        return rules | {name: value for name, value in self.conditions.items() if name in CONDITIONS}

    @property
    def inheritable_options(self) -> dict[str, Any]:
        """The same without a `region` that was stored only as true, as it was before 0.3."""
        return {name: value for name, value in self.options.items() if name != "region" or value is not True}

    def for_classes(self, names: Names) -> Floats:
        """Return the thresholds of a model's classes, in its own class order.

        Parameters
        ----------
        names : list of str or dict of int to str
            The model's class names.

        Returns
        -------
        ndarray of shape (len(names),)
        """
        return self.by_name(list(self._names_by_number(names).values()))

    def floors_for(self, classes: Sequence[str], *, unmet: bool = False) -> Floors:
        """Return the floors under these class names, without those of other classes.

        Parameters
        ----------
        classes : list of str
            Class names, which may be the model's own or differ in letter case.
        unmet : bool, default False
            Return only `unmet_floors`.

        Returns
        -------
        dict
            In the form of `floors`.
        """
        listed = {MICRO: MICRO} | {name: self.listed_as(name) for name in classes}
        return {
            option: {name: limits[known] for name, known in listed.items() if known is not None and known in limits}
            for option, limits in ((self.unmet_floors if unmet else self.floors) or {}).items()
        }

    def by_name(self, names: Sequence[str | None]) -> Floats:
        """Return the threshold of each class name. A class that is not listed gets the single threshold."""
        listed = (self.thresholds.get(known) if (known := self.listed_as(name)) else None for name in names)
        return np.array([self.single if threshold is None else threshold for threshold in listed], np.float64)

    def listed_as(self, name: str | None) -> str | None:
        """Return the key of `thresholds` for a name, which may be the model's own or differ in letter case, or None."""
        if name is None or name in self.thresholds:
            return name
        return self._model_names.get(name) or self._caseless_names.get(name.casefold())

    def unlisted_notes(self, names: Sequence[str], owner: str) -> list[Note]:
        """Return a warning if some of `owner`'s classes have no threshold. Raise InputError if none has."""
        unlisted = [name for name in names if self.listed_as(name) is None]
        if not self.per_class or not unlisted:
            return []
        if len(unlisted) == len(names):
            raise InputError(
                f"The thresholds are for the classes {examples(list(self.thresholds))}, and those of {owner} are "
                f"{examples(unlisted)}. Give the classes the names that they had when the thresholds were chosen.",
                code="unknown-class",
            )
        text = (
            f"The thresholds do not list {examples(unlisted)}, so the single threshold, {self.single}, is used there."
        )
        return [warning("class-without-threshold", text)]

    def names_of_numbers(self, numbers: Sequence[int], format_name: str, numbering: str) -> list[str | None] | None:
        """Return the class name of each class number in predictions of this format, or None if that is ambiguous.

        A number means what it meant in the validation predictions, if those had the same format.
        """
        labels, keys = self.model_labels, list(map(str, numbers))
        if labels is None or (labels.format, labels.numbering) != (format_name, numbering):
            # Classes may be named by their numbers, but a name such as "7" may also stand for another number.
            renumbered = labels is not None and any(name not in (key, None) for key, name in labels.classes.items())
            return list(keys) if set(keys) <= self.thresholds.keys() and not renumbered else None
        # A new number is one of the classes that were never predicted. Any will do if they share one threshold.
        never_predicted = self.thresholds.keys() - set(labels.classes.values())
        new = set(keys) - labels.classes.keys()
        if new and (len(new) > len(never_predicted) or {self.thresholds[n] for n in never_predicted} != {self.single}):
            return None
        return [labels.classes.get(key) for key in keys]

    def to_json(self) -> bytes:
        """Return the content of thresholds.json."""
        head = {"format": FORMAT, "format_version": FORMAT_VERSION, "detect_eval_version": __version__}
        return json_bytes(head | plain(self))

    def names_of(self, keys: list[int | str], names: Names | None) -> list[str | None]:
        """Return the class name behind each of a model's class numbers or names. See `keep` for `names`."""
        if "" in keys:
            raise InputError("A prediction has no class. Give each a name or a number.", code="missing-class")
        # Text such as "7" is a class number, unless a class has that name.
        keys = [key if key in self.thresholds else number_or_text(key) for key in keys]
        numbers = [key for key in keys if isinstance(key, int)]
        known: Mapping[int, str | None]
        if names is None:
            known = dict(zip(numbers, self.names_of_numbers(numbers, "memory", "id") or (), strict=False))
        else:
            known = self._names_by_number(names)
        if unknown := [number for number in numbers if number not in known]:
            raise InputError(
                f"The thresholds go by class name, and there is none for class {examples(unknown)}. "
                "Pass the model's class names as `names`: a list, or a dict by number.",
                code="unknown-class",
            )
        return [known[key] if isinstance(key, int) else key for key in keys]

    def _names_by_number(self, names: Names) -> dict[int, str]:
        try:
            pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
            known = dict(sorted((int(number), str(name)) for number, name in pairs))
        except (TypeError, ValueError):
            known = {}
        if not known or isinstance(names, str):
            text = f"`names` is a list of class names, or a dict of them by number, not {names!r:.80}."
            raise InputError(text, code="invalid-option")
        self.unlisted_notes(list(known.values()), "`names`")
        return known

    @cached_property
    def _model_names(self) -> dict[str, str | None]:
        classes = self.model_labels.classes if self.model_labels else {}
        return {key: name for key, name in classes.items() if isinstance(number_or_text(key), str)}

    @cached_property
    def _caseless_names(self) -> dict[str, str]:
        counts = Counter(map(str.casefold, self.thresholds))
        return {name.casefold(): name for name in self.thresholds if counts[name.casefold()] == 1}


class ThresholdsFile(msgspec.Struct, frozen=True):
    """A thresholds.json as it was read. Its bytes are kept so that it can be passed on unchanged."""

    content: bytes
    thresholds: Thresholds

    @classmethod
    def read(cls, path: Path) -> "ThresholdsFile":
        content = read_bytes(path, _MAX_BYTES)
        data = content.removeprefix(b"\xef\xbb\xbf")
        try:
            _check_format(decode(data, object), path)
            thresholds = _with_asked_floors(decode(data, Thresholds))
        except DECODING_ERRORS as error:
            raise explain(error, str(path), "a thresholds.json", data) from None
        _check_values(thresholds, path)
        return cls(content, thresholds)


def read_thresholds(path: str | PathLike[str]) -> Thresholds:
    """Read the thresholds.json that `detect-eval run -o` or `Result.save` wrote.

    Parameters
    ----------
    path : str or path-like
        The file. Those of all earlier releases can be read.

    Returns
    -------
    Thresholds

    Raises
    ------
    InputError
        If the file is missing, is not a thresholds.json, or holds no threshold.
    """
    return ThresholdsFile.read(expanded(path)).thresholds


def _with_asked_floors(stored: Thresholds) -> Thresholds:
    """Fill in `floors` and `unmet_floors` for a file from before 0.3.

    Such a file holds a weaker limit, or none, for a floor that was not met. Only its "objective" says what was asked.
    """
    if stored.unmet_floors is not None:
        return stored
    if stored.floors is not None and not stored.unmet:
        return replace(stored, unmet_floors={})
    options = {floor.name: option for option, floor in FLOORS.items()}
    names = list(stored.thresholds) if "in each class" in stored.objective else [MICRO]
    asked: Floors = {}
    for metric, limit, by_class in _STATED_FLOOR.findall(stored.objective):
        limits = {name: number for number, name in _STATED_CLASS_LIMIT.findall(by_class)} or {"the rest": limit}
        limit_of_class = {name: limits.get(name, limits.get("the rest")) for name in names}
        asked[options[metric]] = {name: float(number) for name, number in limit_of_class.items() if number}
    held = (stored.floors or {}) if stored.unmet else asked
    unmet = {
        option: missed
        for option, limits in asked.items()
        if (missed := {name: limit for name, limit in limits.items() if held.get(option, {}).get(name) != limit})
    }
    return replace(stored, floors=asked, unmet_floors=unmet)


class _Version(msgspec.Struct):
    format_version: int


def _check_format(document: object, path: Path) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(
            f'{path} is not a thresholds file: it lacks "format": "{FORMAT}". Give the thresholds.json that '
            "`detect-eval run -o` writes.",
            code="invalid-thresholds-file",
        )
    if (version := msgspec.convert(document, _Version, strict=False).format_version) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and detect-eval {__version__} reads up to version {FORMAT_VERSION}. "
            "Upgrade detect-eval.",
            code="newer-format-version",
        )


def _check_values(stored: Thresholds, path: Path) -> None:
    def invalid(problem: str) -> InputError:
        return InputError(f"{path}: {problem}", code="invalid-thresholds-file")

    if stored.threshold is None:
        text = f"{path} holds no threshold: its run had no predictions or no objects. Run on other data."
        raise InputError(text, code="no-threshold")
    for key, floors in (("floors", stored.floors), ("unmet_floors", stored.unmet_floors)):
        for option, limits in (floors or {}).items():
            if option not in FLOORS or not np.isfinite(list(limits.values())).all():
                raise invalid(f'"{key}" takes numbers under {", ".join(FLOORS)}. Correct {option!r}.')
    for name, value in [("threshold", stored.threshold), *stored.thresholds.items()]:
        if value is None or not np.isfinite(value):
            raise invalid(f"the value for {name!r} is not a finite number. Correct it.")
        if not stored.per_class and value != stored.threshold:
            raise invalid(
                f'"threshold" is {stored.threshold} but {name!r} has {value}. Make them agree, empty "thresholds" to '
                'use the single one, or set "per_class" to true.'
            )
    try:
        Options.converted(stored.inheritable_options, Path())
    except InputError as error:
        raise error.prefixed(f"{path}: the stored options are invalid. ") from None
