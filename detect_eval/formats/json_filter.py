"""Copy a JSON file without some of its records, and leave all other bytes as they were written."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path

import msgspec
from msgspec import Raw

from detect_eval.arrays import Bools
from detect_eval.formats.source import Span, read_bytes
from detect_eval.messages import InputError

_KEY = re.compile(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*"\s*:\s*')
_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_LIST = msgspec.json.Decoder(list[Raw])
_LINES = msgspec.json.Decoder(Raw)


class JsonText:
    """The text of a valid JSON or JSON Lines file. A value in it is identified by its span of bytes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._original = read_bytes(path)
        # msgspec refuses Python's NaN and Infinity, and a byte order mark. Replacements of equal length keep the spans.
        self._text = self._original.replace(b"NaN", b"0e0").replace(b"Infinity", b"0e000000")
        if self._text.startswith(BOM_UTF8):
            self._text = self._text.replace(BOM_UTF8, b"   ", 1)

    def records(self) -> list[Span]:
        """Return the items of the top-level list, or the lines of JSON Lines. A single object is one record."""
        if opening := re.match(rb"\s*\[", self._text):
            return self._spans(_LIST.decode(self._text), opening.end())
        return self._spans(_LINES.decode_lines(self._text), 0)

    def items(self, value: Span | None) -> list[Span]:
        """Return the items of a list. An absent or null value has none, and any other value is its own only item."""
        if value is None or self._text.startswith(b"null", value[0]):
            return []
        start, stop = value
        if not self._text.startswith(b"[", start):
            return [value]
        return self._spans(_LIST.decode(self._text[start:stop]), start + 1)

    def entries(self, value: Span) -> dict[str, Span]:
        """Return the values of an object, by key."""
        offset, stop = value
        spans = {}
        for key, entry in _OBJECT.decode(self._text[offset:stop]).items():
            written_key = _KEY.match(self._text, offset)
            if not written_key or not self._text.startswith(memoryview(entry), written_key.end()):
                raise InputError(
                    f"{self._path}: an object has the same key twice, at or before {key!r:.60}. Remove one.",
                    code="invalid-json",
                )
            offset = written_key.end() + len(entry)
            spans[key] = written_key.end(), offset
        return spans

    def without(self, lists: Iterable[Sequence[Span]], keep: Bools) -> bytes:
        """Return the file without some items of these lists. `keep` has a flag for each item, in file order."""
        pieces, copied, row = [], 0, 0
        for items in filter(None, lists):
            separator = self._original[items[0][1] : items[1][0]] if len(items) > 1 else b""
            kept = compress(items, keep[row : row + len(items)].tolist())
            pieces.append(self._original[copied : items[0][0]])
            pieces.append(separator.join([self._original[start:stop] for start, stop in kept]))
            copied, row = items[-1][1], row + len(items)
        content = b"".join([*pieces, self._original[copied:]])
        # JSON Lines without records is an empty file.
        return content if content.removeprefix(BOM_UTF8).strip() else b""

    def _spans(self, values: Iterable[Raw], offset: int) -> list[Span]:
        """Return the spans of consecutive values, with only commas and white space between them."""
        spans = []
        for value in values:
            start = self._text.index(memoryview(value)[0], offset)
            offset = start + len(value)
            spans.append((start, offset))
        return spans
