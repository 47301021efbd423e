"""The one error type for bad input, and the phrases that messages and notes share."""

import re
from collections.abc import Iterable, Sequence

# The words that are an option's value, and no English, when they follow a flag.
_VALUES = (
    "box|rotated|polygon|mask|class-blind|inclusive|exclusive|estimate|coco|voc|yolo|xyxy|xywh|cxcywh|yxyx|normalised"
    "|pixels|score-second|score-last|index|id|name|train|val|valid|test|column|page|slide"
    "|keypoints|centre|lvis|open-images|ultralytics|blocks|folder|none|position|bound"
)
_FLAG = re.compile(
    rf"""(?<!\S)'[^']*'                                  # the user's own text
    | (?<![^\s(]) --(?P<flag>[a-z]+(-[a-z]+)*) (?![\w/]|\.\w)
      (\ (?P<literal>'[^']*' | -?\d+(\.\d+)?(?!\w|,\d))
      |\ (?P<word>({_VALUES}|\d)\d*([,+x-]\w+)*) (?!\w))?""",
    re.VERBOSE,
)


class InputError(ValueError):
    """A file, array or option cannot be used. The message names the file, the record, the cause and the fix."""

    @property
    def with_flags(self) -> str:
        """The message as it was written, for the command."""
        return super().__str__()

    def __str__(self) -> str:
        return in_keywords(self.with_flags)

    def __repr__(self) -> str:
        return f"InputError({str(self)!r})"


class Aside(str):
    """A note that cannot change the conclusion, in a line or two. The summary prints these last."""


def in_keywords(text: str) -> str:
    """A message with Python's keywords in place of the command's flags. Other quoted text is the user's, and stays.

    >>> print(in_keywords("Pass --geometry mask, --iou 0.7 or --images to read 'a --b.json'."))
    Pass `geometry="mask"`, `iou=0.7` or `images` to read 'a --b.json'.
    """

    def keyword(found: re.Match[str]) -> str:
        if not found["flag"]:
            return found[0]
        name, value = found["flag"].replace("-", "_"), found["literal"] or (found["word"] and f'"{found["word"]}"')
        return f"`{name}={value}`" if value else f"`{name}`"

    return _FLAG.sub(keyword, text)


def counted(count: int, noun: str) -> str:
    """ "1 box", "1,200 boxes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('x', 's')) else 's'}"


def examples(items: Sequence[object], most: int = 3) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(f"{item!r:.100}" for item in items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """ "Did you mean 'cat'?" for "Cats"; empty if no known name is close."""
    from difflib import get_close_matches

    spellings = {other.casefold(): other for other in known}
    close = get_close_matches(name.strip().casefold(), spellings, n=1)
    return f"Did you mean {spellings[close[0]]!r}?" if close else ""
