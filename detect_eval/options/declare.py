"""How an option is declared: once, for the command line, the TOML file and Python's keywords.

Beside each group stands a TypedDict with the types that its keywords take, for editors and type checkers.
"""

import inspect
import math
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from detect_eval.messages import InputError, Text, did_you_mean, with_keywords

Function = TypeVar("Function", bound=Callable[..., Any])
AnyPath: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Kind:
    """What an option takes."""

    metavar: str
    """Shown in --help; empty for an on/off flag."""
    expected: str
    """Ends the sentence "--name takes ..."."""
    convert: Callable[[Any, Path], Any]
    """From typed text, a TOML value, a Python value or its own result, given the folder that paths are relative to.
    Raises ValueError or TypeError for anything else."""
    repeatable: bool = False


def option(default: Any, kind: Kind, description: Text, *, short: str | None = None) -> Any:
    """A field of an option group."""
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


@dataclass(frozen=True, repr=False, kw_only=True)
class OptionGroup:
    """Checked, immutable options. Build one with `of`. A group refuses those that contradict each other."""

    def __post_init__(self) -> None:
        """Check the options against each other. A group that overrides this calls `super()`."""

    def __repr__(self) -> str:
        given = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}
        return f"{type(self).__name__}({', '.join(f'{name}={reprlib.repr(value)}' for name, value in given.items())})"

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From keywords; None stands for the default."""
        return cls(**cls.converted(values, Path()))

    @classmethod
    def converted(cls, values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        """Each value checked and in its own type, with paths taken as relative to `folder`."""
        declared = {entry.name: entry for entry in fields(cls)}
        for name in values.keys() - declared.keys():
            hint = did_you_mean(name, declared) or "The reference in the manual lists them."
            raise InputError(f"There is no option {name!r}. {hint}")
        return {name: _convert(declared[name], value, folder) for name, value in values.items() if value is not None}


def _convert(entry: Field[Any], value: Any, folder: Path) -> Any:
    kind: Kind = entry.metadata["kind"]
    try:
        return kind.convert(value, folder)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError):
        typed = value[0] if kind.repeatable and isinstance(value, tuple) and len(value) == 1 else value
        raise InputError(f"{flag_name(entry.name)} takes {kind.expected}, not {typed!r:.80}.") from None


def takes_options(group: type[OptionGroup]) -> Callable[[Function], Function]:
    """Show the group's options in place of `**options`, and describe each, for `help()` and notebooks."""

    def describe(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [entry for entry in signature.parameters.values() if entry.kind is not entry.VAR_KEYWORD]
        added = [inspect.Parameter(f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default) for f in fields(group)]
        vars(function).update(__signature__=signature.replace(parameters=own + added), option_group=group)
        lines = [f"    {f.name}: {with_keywords(description(f))}" for f in fields(group)]
        function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", "Keyword Args:", *lines]).lstrip()
        return function

    return describe


def number(low: float = -math.inf, high: float = math.inf, *, above_low: bool = False) -> Kind:
    """A finite number from `low` (or just above it) to `high`."""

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
    """One of the words, in any letter case."""

    def convert(value: Any, _: Path) -> str:
        return words[words.index(str(value).strip().lower().replace("_", "-"))]

    return Kind("|".join(words), f"one of {', '.join(words)}", convert)


def several(each: Kind, expected: str, arrange: Callable[[list[Any]], Iterable[Any]] = tuple) -> Kind:
    """One or more of a kind: a list, or text with commas between. `arrange` may sort them, or refuse them."""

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
    """With `~` as the home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's method raises for a name such as "~results"


def _path(value: Any, folder: Path) -> Path:
    if value == "":
        raise ValueError(value)
    return folder / expanded(value)


FLAG = Kind("", "true or false", _flag)
TEXT = Kind("TEXT", "text", _text)
TEXTS = Kind("TEXT", "text, or a list of texts", _texts, repeatable=True)
PATH = Kind("PATH", "a path", _path)
