"""Wrapping, notes and colour for text that is printed."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import click

from detect_eval.messages import Note, Text, counted, mention, with_flags, with_keywords
from detect_eval.text.words import printable

WIDTH = 110


@dataclass(frozen=True)
class Console:
    """Where a summary is shown, which decides how it names options and whether it has colour."""

    is_command: bool = False
    """Name options as flags, and not as Python keywords."""
    has_colour: bool = False

    def text(self, message: Text) -> str:
        """Return a message as one string that is safe to print."""
        return printable(with_flags(message) if self.is_command else with_keywords(message))

    def wrapped(self, messages: Iterable[Text], indent: str = "") -> list[str]:
        """Return each message wrapped, with its later lines indented further than its first."""
        wrapper = textwrap.TextWrapper(WIDTH, indent, indent + "  ", break_on_hyphens=False, break_long_words=False)
        return [wrapper.fill(self.text(message)) for message in messages]

    def bold(self, text: str, colour: Literal["red", "green"] | None = None) -> str:
        return click.style(text, fg=colour, bold=True) if self.has_colour else text

    def verdict(self, lines: Sequence[Text], *, passed: bool) -> list[str]:
        """Return a gate's PASS or FAIL line in colour, followed by its details."""
        headline = [self.bold(line, "green" if passed else "red") for line in self.wrapped(lines[:1])]
        return headline + self.wrapped(lines[1:], "  ")

    def warnings(self, notes: Iterable[Note]) -> list[str]:
        lines = self.wrapped(("Warning: ", note.parts) for note in notes if note.level == "warning")
        return [click.style(line, fg="yellow") for line in lines] if self.has_colour else lines

    def infos(self, notes: Iterable[Note]) -> list[str]:
        return self.wrapped(("Note: ", note.parts) for note in notes if note.level == "info")

    def verbose_hint(self, notes: Iterable[Note], *others: str) -> list[str]:
        """Return a line that says what a short summary leaves out: `others`, and the notes at level "info"."""
        hidden = sum(note.level == "info" for note in notes)
        left_out = [*others, counted(hidden, "note")] if hidden else others
        return [self.text((mention("verbose", True), f" shows {' and '.join(left_out)}."))] if left_out else []


def paragraphs(sections: Iterable[Sequence[str]]) -> str:
    """Join the sections that have any lines, with a blank line between them."""
    return "\n\n".join("\n".join(lines) for lines in sections if lines)
