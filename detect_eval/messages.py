"""The one error type for bad input, and the phrases that messages and notes share."""

from collections.abc import Sequence


class InputError(ValueError):
    """A file, array or option cannot be used. The message names the file, the record, the cause and the fix."""


def counted(count: int, noun: str) -> str:
    """ "1 box", "1,200 boxes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('x', 's')) else 's'}"


def examples(items: Sequence[object], most: int = 3) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(f"{item!r:.100}" for item in items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown
