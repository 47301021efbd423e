"""How an option is declared: once, for the command line, the TOML file and Python's keywords.

Each group has a TypedDict with the types of its keywords, for editors and type checkers.
"""

import inspect
import math
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from detect_eval.messages import InputError, Text, did_you_mean, mention, with_keywords

Function = TypeVar("Function", bound=Callable[..., Any])
AnyPath: TypeAlias = str | os.PathLike[str]

# What Ultralytics, torchmetrics, supervision and pycocotools call our options. Spelling alone would mislead.
_OTHER_TOOLS_NAMES = {
    name: options
    for options, names in {
        ("iou",): "iou_threshold iou_thresh iou_thres iou_thr min_iou",
        ("ap_ious",): "iou_thresholds iou_thrs iouthrs",
        ("threshold",): "conf confidence conf_thres conf_thresh conf_threshold confidence_threshold score_threshold",
        ("predictions_layout", "truth_layout"): "box_format bbox_format box_fmt box_mode bbox_mode",
        ("geometry",): "iou_type ioutype task",
        ("max_detections",): "max_det max_dets maxdets max_detection_thresholds",
        ("classes",): "names class_names",
        ("predictions_classes",): "id2label",
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Kind:
    """The kind of value that an option takes, and how to convert it."""

    metavar: str
    """Shown in --help; empty for an on/off flag."""
    expected: str
    """What is accepted, for the error message: "a number of at least 0"."""
    convert: Callable[[Any, Path], Any]
    """Converts a flag's text, a TOML value, a Python value or an already converted value. The second argument is the
    folder that paths are relative to. Raises ValueError or TypeError for an invalid value."""
    repeatable: bool = False


def option(default: Any, kind: Kind, description: Text, *, short: str | None = None) -> Any:
    """Declare an option as a field of an option group."""
    return field(default=default, metadata={"kind": kind, "description": description, "short": short})


def description(entry: Field[Any]) -> Text:
    """Return what an option does, and its default."""
    text: Text = entry.metadata["description"]
    default = entry.default
    if default in (None, ()) or default is False:
        return text
    return text, f" Default: {','.join(map(str, default)) if isinstance(default, tuple) else default}."


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OptionGroup:
    """Checked, immutable options. Build one with `of`. Options that conflict raise `InputError`."""

    def __post_init__(self) -> None:
        """Check the options against each other. A group that overrides this calls `super()`."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, entry.name) for entry in fields(self))

    def __repr__(self) -> str:
        given = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}
        return f"{type(self).__name__}({', '.join(f'{name}={reprlib.repr(value)}' for name, value in given.items())})"

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Return the options for these keywords. None stands for the default."""
        return cls(**cls.converted(values, Path()))

    @classmethod
    def converted(cls, values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        """Check and convert each value. Paths are relative to `folder`."""
        declared = {entry.name: entry for entry in fields(cls)}
        if unknown := [name for name in values if name not in declared]:
            raise InputError(f"There is no option {unknown[0]!r}. ", _hint(unknown[0], declared), code="unknown-option")
        return {name: _convert(declared[name], value, folder) for name, value in values.items() if value is not None}


def _hint(name: str, declared: Collection[str]) -> str:
    """Return advice on which option an unknown name was meant to be."""
    if meant := [option for option in _OTHER_TOOLS_NAMES.get(name.lower(), ()) if option in declared]:
        return f"Did you mean {' or '.join(map(repr, meant))}?"
    return did_you_mean(name, declared) or "The reference in the manual lists them."


def _convert(entry: Field[Any], value: Any, folder: Path) -> Any:
    kind: Kind = entry.metadata["kind"]
    try:
        return kind.convert(value, folder)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError):
        typed = value[0] if kind.repeatable and isinstance(value, tuple) and len(value) == 1 else value
        raise InputError(
            mention(entry.name), f" takes {kind.expected}, not {typed!r:.80}.", code="invalid-option"
        ) from None


def takes_options(group: type[OptionGroup]) -> Callable[[Function], Function]:
    """Decorate a function so that `help()` and notebooks list the group's options instead of `**options`."""

    def describe(function: Function) -> Function:
        signature = inspect.signature(function)
        explicit = [entry for entry in signature.parameters.values() if entry.kind is not entry.VAR_KEYWORD]
        added = [inspect.Parameter(f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default) for f in fields(group)]
        vars(function).update(__signature__=signature.replace(parameters=explicit + added), option_group=group)
        lines = [f"{f.name}\n    {with_keywords(description(f))}" for f in fields(group)]
        function.__doc__ = "\n".join(
            [inspect.cleandoc(function.__doc__ or ""), "", "Other Parameters\n----------------", *lines]
        ).lstrip()
        return function

    return describe


def number(low: float = -math.inf, high: float = math.inf, *, above_low: bool = False) -> Kind:
    """Return the kind for a finite number from `low` to `high`. With `above_low`, `low` itself is excluded."""

    def convert(value: Any, _: Path) -> float:
        result = float(value)
        within = low <= result <= high and not (above_low and result == low)
        if isinstance(value, bool) or not math.isfinite(result) or not within:
            raise ValueError(value)
        return result

    lower = [f"{'above' if above_low else 'of at least'} {low:g}"] if math.isfinite(low) else []
    upper = [f"at most {high:g}"] if math.isfinite(high) else []
    return Kind("NUMBER", f"a number {' and '.join(lower + upper)}".strip(), convert)


def whole_number(low: int, high: int) -> Kind:
    def convert(value: Any, folder: Path) -> int:
        result = number(low, high).convert(value, folder)
        if not result.is_integer():
            raise ValueError(value)
        return int(result)

    return Kind("N", f"a whole number from {low} to {high:,}", convert)


def choice(*words: str) -> Kind:
    """Return the kind for one of the words, in any letter case."""

    def convert(value: Any, _: Path) -> str:
        return words[words.index(str(value).strip().lower().replace("_", "-"))]

    return Kind("|".join(words), f"one of {', '.join(words)}", convert)


def several(each: Kind, expected: str, arrange: Callable[[list[Any]], Iterable[Any]] = tuple) -> Kind:
    """Return the kind for a list or comma-separated text. `arrange` may sort the values, or raise ValueError."""

    def convert(value: Any, folder: Path) -> tuple[Any, ...]:
        given = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
        if not (items := [each.convert(item, folder) for item in given]):
            raise ValueError(value)
        return tuple(arrange(items))

    return Kind("A,B", f"{expected}, with commas between", convert)


def _flag(value: Any, _: Path) -> bool:
    if value not in (True, False):
        raise ValueError(value)
    return bool(value)


def _text(value: Any, _: Path) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _texts(value: Any, folder: Path) -> tuple[str, ...]:
    return tuple(_text(item, folder) for item in ([value] if isinstance(value, str) else value))


def expanded(path: str | os.PathLike[str]) -> Path:
    """Return the path with `~` expanded to the home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's method raises for a name such as "~results"


def _path(value: Any, folder: Path) -> Path:
    if value == "":
        raise ValueError(value)
    return folder / expanded(value)


FLAG = Kind("", "true or false", _flag)
TEXT = Kind("TEXT", "text", _text)
TEXTS = Kind("TEXT", "text, or a list of texts", _texts, repeatable=True)
PATH = Kind("PATH", "a path", _path)
