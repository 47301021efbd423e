"""Decode JSON with msgspec, say where it is broken, and copy it without some of its records."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Raw

from detect_eval.arrays import Bools
from detect_eval.formats.source import not_utf8, read_bytes, suffix_of
from detect_eval.messages import InputError

Value = TypeVar("Value")

# A cut that falls inside a record gives a piece that does not decode: it is never misread.
BETWEEN_RECORDS = re.compile(rb"\}(\s*,\s*)\{")
_NOT_A_NUMBER = re.compile(rb"(?<=[\[,:\s])(NaN|-?Infinity)(?=\s*[,\]}])")
_QUOTED = {b"NaN": b'"nan"', b"Infinity": b'"inf"', b"-Infinity": b'"-inf"'}
DECODING_ERRORS = (msgspec.DecodeError, msgspec.ValidationError, UnicodeDecodeError, RecursionError)


def decode(data: bytes, shape: type[Value]) -> Value:
    """Numbers may be quoted, and may be Python's NaN and Infinity: the checks that follow can name their record."""
    try:
        return msgspec.json.decode(data, type=shape, strict=False)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        quoted, count = _NOT_A_NUMBER.subn(lambda word: _QUOTED[word[0]], data)
        if not count:
            raise
        return msgspec.json.decode(quoted, type=shape, strict=False)


def read_json(path: str | Path, shape: type[Value], what: str) -> Value:
    """The whole file. `what` names the expected format in messages."""
    return decode_or_explain(read_bytes(path).removeprefix(BOM_UTF8), shape, str(path), what)


def read_records(path: str | Path, shape: type[Value], what: str) -> Value:
    """As `read_json`, but JSON Lines are a list too."""
    data = read_bytes(path).removeprefix(BOM_UTF8)
    return decode_or_explain(as_list(data) if is_lines(data, path) else data, shape, str(path), what)


def is_lines(head: bytes, path: str | Path) -> bool:
    """Whether the file is empty, or starts with an object and either is called so or has another on the next line."""
    start = rb"\{" if suffix_of(str(path)) in (".jsonl", ".ndjson") else rb"\{[^\n]*\}[ \t\r]*\n\s*\{"
    return bool(re.match(rb"\s*(\Z|%s)" % start, head))


def decode_or_explain(data: bytes, shape: type[Value], name: str, what: str) -> Value:
    try:
        try:
            return decode(data, shape)
        except msgspec.ValidationError:
            decode(data, Raw)  # A stray quote also gives a value of the wrong type, so broken JSON is named first.
            raise
    except DECODING_ERRORS as error:
        raise explain(error, name, what, data) from None


def explain(error: Exception, name: str, what: str, data: bytes = b"", *, records: int = 0) -> InputError:
    """Our message for one of msgspec's, given how many records came before the data."""
    if isinstance(error, RecursionError):
        return InputError(f"{name}: the data is nested too deeply to be {what}. Check that it is the right file.")
    if isinstance(error, msgspec.ValidationError):
        cause, _, path = str(error).partition(" - at `$")
        place = _place_in_words(path.rstrip("`"), records)
        return InputError(f"{name}{place}: {cause[0].lower()}{cause[1:]}. Correct it, or check that this is {what}.")
    position = re.search(r"\(byte (\d+)\)", str(error))
    offset = int(position[1]) if position else len(data)
    if isinstance(error, UnicodeDecodeError):
        offset = max(data.find(error.object), 0)
    line = data.count(b"\n", 0, offset) + 1
    if isinstance(error, UnicodeDecodeError) or b"\0" in data[:4]:
        return not_utf8(name, line)
    if not position:
        return InputError(f"{name}, line {line}: the JSON ends too early. The file was cut short: write it again.")
    cause = str(error).removeprefix("JSON is malformed: ").partition(" (byte")[0]
    near = data[max(offset - 30, 0) : offset + 15].decode(errors="replace")
    return InputError(f"{name}, line {line}: this is not valid JSON ({cause}, near {near!r}). Correct it there.")


def _place_in_words(path: str, records_before: int) -> str:
    """`.annotations[3].bbox` becomes ", annotations, record 4, bbox"."""
    if found := re.fullmatch(r"([^\[]*)\[(\d+)\](.*)", path):
        steps = [found[1], f"record {records_before + int(found[2]) + 1}", found[3]]
    else:
        steps = [path]
    return "".join(f", {step.lstrip('.')}" for step in steps if step)


def as_list(data: bytes) -> bytes:
    """JSON Lines as a JSON list, with the same line breaks."""
    lines = data.removeprefix(BOM_UTF8).splitlines(keepends=True)
    filled = [row for row, line in enumerate(lines) if line.strip()]
    for row in filled[1:]:
        lines[row] = b"," + lines[row]
    return b"[%b]" % b"".join(lines)


def converted(value: Any, shape: type[Value], name: str, what: str, *, records: int = 0) -> Value:
    """Python lists and dicts, which may hold NumPy numbers and tensors, checked as JSON would be."""
    try:
        try:
            return msgspec.convert(value, shape, strict=False)
        except msgspec.ValidationError:
            plain = msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_to_list)
            return msgspec.convert(plain, shape, strict=False)
    except DECODING_ERRORS as error:
        raise explain(error, name, what, records=records) from None
    except TypeError as error:
        raise InputError(f"{name}: this cannot be read as {what} ({error}). Use plain lists and dicts.") from None


def _to_list(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


class JsonDocument:
    """A JSON file, decoded from a copy of equal length in which Python's NaN and Infinity are valid numbers."""

    def __init__(self, path: Path) -> None:
        self.data = read_bytes(path)
        valid = self.data.replace(b"NaN", b"0e0").replace(b"Infinity", b"0e000000")
        self.valid = valid.replace(BOM_UTF8, b"   ", valid.startswith(BOM_UTF8))

    def start_of(self, value: Raw) -> int:
        """A Raw is a view of the bytes that it was decoded from."""
        inner, outer = (np.frombuffer(buffer, np.uint8).ctypes.data for buffer in (memoryview(value), self.valid))
        return inner - outer

    def without(self, lists: Iterable[list[Raw]], keep: Bools) -> bytes:
        """The file without some records of these lists, which `keep` goes through end to end."""
        pieces, done, row = [], 0, 0
        for records in filter(None, lists):
            first, last = self.start_of(records[0]), self.start_of(records[-1]) + len(records[-1])
            separator = self.data[first + len(records[0]) : self.start_of(records[1])] if len(records) > 1 else b""
            kept = list(compress(records, keep[row : row + len(records)].tolist()))
            pieces += [self.data[done:first], separator.join(map(self._as_written, kept))]
            done, row = last, row + len(records)
        content = b"".join([*pieces, self.data[done:]])
        # JSON Lines that keep nothing have no line at all.
        return content if content.removeprefix(BOM_UTF8).strip() else b""

    def _as_written(self, record: Raw) -> bytes:
        text = bytes(record)
        if b"0e0" not in text:
            return text
        start = self.start_of(record)
        return self.data[start : start + len(text)]

    def records(self) -> list[Raw]:
        """Those of a list or of JSON Lines; a lone object is one."""
        if self.valid.lstrip().startswith(b"["):
            return msgspec.json.decode(self.valid, type=list[Raw])
        return msgspec.json.Decoder(Raw).decode_lines(self.valid)
