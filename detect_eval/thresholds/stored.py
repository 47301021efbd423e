"""Thresholds to carry from a validation set to a test set or to production: the content of thresholds.json."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
from detect_eval.messages import InputError, examples
from detect_eval.options.declare import expanded
from detect_eval.plain import json_bytes, plain
from detect_eval.thresholds.floors import FLOORS, POOLED, Floors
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
_MOST_BYTES = 256 * 2**20

Names: TypeAlias = Sequence[str] | Mapping[int, str]
"""A model's class names: a list, or a dict by number."""
# Files without "floors" state theirs only in words.
_STATED_FLOOR = re.compile(r"(?:with|and) (precision|recall|false alarms per image) [<>]= (\d[\d.]*(?:e[-+]\d+)?)")


@dataclass(frozen=True, repr=False, kw_only=True)
class ModelLabels(Frozen):
    """How the validation predictions wrote their classes."""

    format: str
    """The file format of those predictions."""
    numbering: str
    """How their class numbers were read."""
    classes: dict[str, str | None]
    """For each number or name in that file, the class that it was evaluated as; None if it was dropped."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Thresholds(Frozen):
    """A confidence threshold for each class, and how they came about. A prediction is kept if `score >= threshold`."""

    threshold: float | None
    """The single threshold, which also serves any class that is not listed. None if there was none to choose."""
    per_class: bool
    """The classes' thresholds may differ."""
    thresholds: dict[str, float | None]
    """By class name. Unless `per_class` is set, each equals `threshold`."""
    objective: str
    """What they were chosen for, in words."""
    iou: float
    """The option of the run that chose them, as are the next three."""
    matching: str
    """Class-aware or class-blind."""
    geometry: str
    """The kind of shape that was compared."""
    protocol: str
    """The rules of matching."""
    expected: dict[str, Any] = field(default_factory=dict)
    """The performance on the images that they were chosen on, and what to expect on new ones."""
    unmet: tuple[str, ...] = ()
    """The floors that those images could not show."""
    floors: Floors | None = None
    """The floors that they did show, by option name: the limit for each class, or under "" for the pooled counts."""
    conditions: dict[str, Any] = field(default_factory=dict)
    """The further options of their run that bear on what they give, such as "empty_share" or "min_size"."""
    model_labels: ModelLabels | None = None
    """How the predictions that they were chosen on wrote their classes."""

    def keep(self, scores: ArrayLike, classes: ArrayLike | None = None, *, names: Names | None = None) -> Bools:
        """Which predictions to keep, in the shape of `scores`.

        `classes` holds each prediction's class name, or its number in `names`, such as a model's own list. It is not
        needed for a single threshold. Numbers need no `names` if the thresholds were chosen from arrays or tensors
        that were numbered the same way.

            boxes = boxes[thresholds.keep(scores, labels, names=model.names)]
        """
        try:
            score, label = np.asarray(scores, np.float64), None if classes is None else np.asarray(classes)
        except (TypeError, ValueError) as error:
            raise InputError(f"The scores or classes cannot be read ({error}). Pass arrays, on the CPU.") from None
        if label is not None and label.shape != score.shape:
            raise InputError(f"The scores have shape {score.shape} and the classes {label.shape}. Give one each.")
        if not self.per_class:
            return score >= self.single
        if label is None:
            raise InputError("These thresholds differ by class. Pass each prediction's class beside its score.")
        place, keys = factorise(label.ravel())
        return score >= self.by_name(self._named(keys, names)).take(place).reshape(score.shape)

    @property
    def single(self) -> float:
        """`threshold`; raises InputError if there is none."""
        if self.threshold is None:
            raise InputError("There is no threshold: its run had no predictions or no objects. Run on other data.")
        return self.threshold

    @property
    def options(self) -> dict[str, Any]:
        """The options that the thresholds were chosen under, as keywords: `iou`, `protocol`, `conditions` and so on."""
        rules = {"iou": self.iou, "matching": self.matching, "geometry": self.geometry, "protocol": self.protocol}
        return rules | {name: value for name, value in self.conditions.items() if name in CONDITIONS}

    def for_classes(self, names: Names) -> Floats:
        """The thresholds of a model's classes, by rising class number."""
        return self.by_name(list(self._by_number(names).values()))

    def by_name(self, names: Sequence[str | None]) -> Floats:
        """The threshold for each name; the single one for a class that is not listed."""
        listed = (self.thresholds.get(known) if (known := self.listed_as(name)) else None for name in names)
        return np.array([self.single if threshold is None else threshold for threshold in listed], np.float64)

    def listed_as(self, name: str | None) -> str | None:
        """The listed class behind a name, which may be the model's own or differ in letter case."""
        if name is None or name in self.thresholds:
            return name
        return self._model_names.get(name) or self._caseless_names.get(name.casefold())

    def unlisted_notes(self, names: Sequence[str], owner: str) -> list[str]:
        """A note if some of these classes have no threshold of their own. If none has, the names must be wrong."""
        unlisted = [name for name in names if self.listed_as(name) is None]
        if not self.per_class or not unlisted:
            return []
        if len(unlisted) == len(names):
            raise InputError(
                f"The thresholds are for the classes {examples(list(self.thresholds))}, and those of {owner} are "
                f"{examples(unlisted)}. Give the classes the names that they had when the thresholds were chosen."
            )
        return [f"The thresholds do not list {examples(unlisted)}, so the single one, {self.single}, is used there."]

    def names_of_numbers(self, numbers: Sequence[int], format_name: str, numbering: str) -> list[str | None] | None:
        """The classes behind bare numbers from a source of this format; None if that cannot be told.

        They mean what they meant in the validation predictions, if those had the same format.
        """
        labels, keys = self.model_labels, list(map(str, numbers))
        if labels is None or (labels.format, labels.numbering) != (format_name, numbering):
            # Classes may be named by their numbers, but names such as "7" may also stand for other numbers.
            renumbered = labels is not None and any(name not in (key, None) for key, name in labels.classes.items())
            return list(keys) if set(keys) <= self.thresholds.keys() and not renumbered else None
        # A number that was never predicted there is one of the classes that never were: no matter which, if they agree.
        never_predicted = self.thresholds.keys() - set(labels.classes.values())
        unseen = set(keys) - labels.classes.keys()
        if unseen and (
            len(unseen) > len(never_predicted) or {self.thresholds[n] for n in never_predicted} != {self.single}
        ):
            return None
        return [labels.classes.get(key) for key in keys]

    def floors_for(self, classes: Sequence[str]) -> Floors:
        """The floors, under the names of these classes."""
        floors = self.floors
        if floors is None:
            names = list(self.thresholds) if "in each class" in self.objective else [POOLED]
            stated = [] if self.unmet else _STATED_FLOOR.findall(self.objective)
            option = {floor.metric: name for name, floor in FLOORS.items()}
            floors = {option[metric]: dict.fromkeys(names, float(limit)) for metric, limit in stated}
        listed = {POOLED: POOLED} | {name: self.listed_as(name) for name in classes}
        return {
            option: {name: limits[known] for name, known in listed.items() if known is not None and known in limits}
            for option, limits in floors.items()
        }

    def to_json(self) -> bytes:
        """The content of thresholds.json."""
        head = {"format": FORMAT, "format_version": FORMAT_VERSION, "detect_eval_version": __version__}
        return json_bytes(head | plain(self))

    def _named(self, keys: list[int | str], names: Names | None) -> list[str | None]:
        if "" in keys:
            raise InputError("A prediction has no class. Give each a name or a number.")
        # Text such as "7" is a class number, unless a class has that name.
        keys = [key if key in self.thresholds else number_or_text(key) for key in keys]
        numbers = [key for key in keys if isinstance(key, int)]
        known: Mapping[int, str | None]
        if names is None:
            known = dict(zip(numbers, self.names_of_numbers(numbers, "memory", "id") or (), strict=False))
        else:
            known = self._by_number(names)
        if unknown := [number for number in numbers if number not in known]:
            raise InputError(
                f"The thresholds go by class name, and there is none for class {examples(unknown)}. "
                "Pass the model's names, as a list or a dict by number: keep(scores, classes, names=...)."
            )
        return [known[key] if isinstance(key, int) else key for key in keys]

    def _by_number(self, names: Names) -> dict[int, str]:
        try:
            pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
            known = dict(sorted((int(number), str(name)) for number, name in pairs))
        except (TypeError, ValueError):
            known = {}
        if not known or isinstance(names, str):
            raise InputError(f"`names` is a list of class names, or a dict of them by number, not {names!r:.80}.")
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


@dataclass(frozen=True, eq=False)
class ThresholdsFile:
    """A thresholds.json as it was read. Its bytes are kept so that it can be passed on unchanged."""

    content: bytes
    thresholds: Thresholds

    @classmethod
    def read(cls, path: Path) -> "ThresholdsFile":
        content = read_bytes(path, _MOST_BYTES)
        data = content.removeprefix(b"\xef\xbb\xbf")
        try:
            _check_head(decode(data, object), path)
            thresholds = decode(data, Thresholds)
        except DECODING_ERRORS as error:
            raise explain(error, str(path), "a thresholds.json", data) from None
        _check_values(thresholds, path)
        return cls(content, thresholds)


def read_thresholds(path: str | PathLike[str]) -> Thresholds:
    """Read the thresholds.json that `detect-eval run -o` or `Result.save` wrote."""
    return ThresholdsFile.read(expanded(path)).thresholds


def _check_head(document: object, path: Path) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(
            f'{path} is not a thresholds file: it lacks "format": "{FORMAT}". Give the thresholds.json that '
            "`detect-eval run -o` writes."
        )
    if (version := msgspec.convert(document, _Head, strict=False).format_version) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and detect-eval {__version__} reads up to version {FORMAT_VERSION}. "
            "Upgrade detect-eval."
        )


class _Head(msgspec.Struct):
    format_version: int


def _check_values(stored: Thresholds, path: Path) -> None:
    if stored.threshold is None:
        raise InputError(f"{path} holds no threshold: its run had no predictions or no objects. Run on other data.")
    for option, limits in (stored.floors or {}).items():
        if option not in FLOORS or not np.isfinite(list(limits.values())).all():
            raise InputError(f'{path}: "floors" takes numbers under {", ".join(FLOORS)}. Correct {option!r}.')
    for name, value in [("threshold", stored.threshold), *stored.thresholds.items()]:
        if value is None or not np.isfinite(value):
            raise InputError(f"{path}: the value for {name!r} is not a finite number. Correct it.")
        if not stored.per_class and value != stored.threshold:
            raise InputError(
                f'{path}: "threshold" is {stored.threshold} but {name!r} has {value}. Make them agree, empty '
                '"thresholds" to use the single one, or set "per_class" to true.'
            )
