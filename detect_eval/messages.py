"""Notes and errors as data, worded once for the command and for Python.

A message is a sequence of parts: text, and the options that it names. An option is shown as a flag on the command line
and in output files, and as a keyword in Python.

>>> note = warning("masks-not-used", "Both files have masks. To compare them, pass ", Option("geometry", "mask"), ".")
>>> print(note.with_flags)
Both files have masks. To compare them, pass --geometry mask.
>>> print(note)
Both files have masks. To compare them, pass `geometry="mask"`.
"""

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Literal, TypeAlias


@dataclass(frozen=True)
class Option:
    """An option that a note or an error names.

    Attributes
    ----------
    name : str
        The Python keyword, such as "class_map". The flag is the same with hyphens: --class-map.
    value : str, number, bool or None
        The value to pass. None if the user has to choose it.
    suggested : bool
        False if the message only mentions the option, and does not advise passing it.
    """

    name: str
    value: str | float | bool | None = None
    suggested: bool = field(default=True, kw_only=True)

    @property
    def flag(self) -> str:
        """The option as typed on the command line, such as `--iou 0.75`."""
        name = self.name.replace("_", "-")
        if self.value is False:
            return f"--no-{name}"
        if self.value is None or self.value is True:
            return f"--{name}"
        return f"--{name} {shlex.quote(str(self.value))}"

    @property
    def keyword(self) -> str:
        """The option as typed in Python, such as `iou=0.75`."""
        if self.value is None:
            return self.name
        value = json.dumps(self.value, ensure_ascii=False) if isinstance(self.value, str) else self.value
        return f"{self.name}={value}"


Text: TypeAlias = "str | Option | Sequence[Text]"
"""A message or a part of one. Sequences may be nested, so that a message can be built from shared phrases."""


def mention(name: str, value: str | float | bool | None = None) -> Option:
    """Return an option that a message names without advising it, such as one that the user has passed."""
    return Option(name, value, suggested=False)


def _flattened(text: Text) -> Iterator[str | Option]:
    if isinstance(text, str | Option):
        yield text
    else:
        for part in text:
            yield from _flattened(part)


def with_flags(text: Text) -> str:
    """Return a message as the command prints it."""
    return "".join(part if isinstance(part, str) else part.flag for part in _flattened(text))


def with_keywords(text: Text) -> str:
    """Return a message as Python shows it."""
    return "".join(part if isinstance(part, str) else f"`{part.keyword}`" for part in _flattened(text))


def separated(items: Iterable[Text], separator: str = ", ") -> Text:
    """Return the items with a separator between them: `str.join` for messages."""
    return tuple(part for item in items for part in (separator, item))[1:]


class _Message:
    """What notes and errors share."""

    code: str
    parts: tuple[str | Option, ...]

    @property
    def options(self) -> tuple[Option, ...]:
        """The options that the message suggests, in its order."""
        return tuple(dict.fromkeys(part for part in self.parts if isinstance(part, Option) and part.suggested))

    @property
    def message(self) -> str:
        """The text, with options as Python keywords."""
        return with_keywords(self.parts)

    @property
    def with_flags(self) -> str:
        """The text, with options as the command's flags."""
        return with_flags(self.parts)

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Note(_Message):
    """Something that the user should know about a run.

    Attributes
    ----------
    code : str
        Identifies the kind of note, such as "no-predictions". Programs should test this, since the text may change.
    level : {"warning", "info"}
        "warning" if the user should act on it.
    parts : tuple of str and Option
        The pieces that `message`, `with_flags` and `options` are made of.
    """

    code: str
    level: Literal["warning", "info"]
    parts: tuple[str | Option, ...]

    def prefixed(self, *prefix: Text) -> "Note":
        """Return the same note with text in front, such as the name of the model that it is about."""
        return replace(self, parts=(*_flattened(prefix), *self.parts))

    def to_dict(self) -> dict[str, Any]:
        """Return the note as an entry of "diagnostics" in metrics.json."""
        options = [{"name": option.name, "value": option.value} for option in self.options]
        return {"code": self.code, "level": self.level, "message": self.with_flags, "options": options}


def warning(code: str, *parts: Text) -> Note:
    """Return a note that the user should act on. The summary always shows it, so keep it to two lines."""
    return Note(code, "warning", tuple(_flattened(parts)))


def info(code: str, *parts: Text) -> Note:
    """Return a note that needs no action, such as what was assumed. The summary shows it only with --verbose."""
    return Note(code, "info", tuple(_flattened(parts)))


def warnings_first(notes: Iterable[Note]) -> tuple[Note, ...]:
    """Return the distinct notes, warnings first and otherwise in their order."""
    return tuple(sorted(dict.fromkeys(notes), key=lambda note: note.level != "warning"))


def messages(notes: Iterable[Note]) -> tuple[str, ...]:
    """Return the text of each note, as Python shows it."""
    return tuple(map(str, notes))


class InputError(_Message, ValueError):
    """A file, array or option cannot be used. The message names the file, the record, the cause and the fix.

    Attributes
    ----------
    code : str
        Identifies the kind of error, such as "unknown-option". Programs should test this, since the text may change.
    """

    def __init__(self, *parts: Text, code: str = "invalid-input") -> None:
        self.code, self.parts = code, tuple(_flattened(parts))
        super().__init__(self.message)

    def prefixed(self, *prefix: Text) -> "InputError":
        """Return the same error with text in front, such as the name of the file that it is about."""
        return InputError(prefix, self.parts, code=self.code)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun: "1 box", "1,200 boxes"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith(('x', 's')) else 's'}"


def examples(items: Sequence[object], most: int = 3) -> str:
    """Return the first few items, and how many more there are."""
    shown = ", ".join(f"{item!r:.100}" for item in items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return "Did you mean 'cat'?" for "Cats", or an empty string if no known name is close."""
    spellings = {other.casefold(): other for other in known}
    close = get_close_matches(name.strip().casefold(), spellings, n=1)
    return f"Did you mean {spellings[close[0]]!r}?" if close else ""
