"""Decode JSON with msgspec, and say where a faulty file is wrong."""

import re
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from detect_eval.formats.source import not_utf8, read_bytes, suffix_of
from detect_eval.messages import InputError

Value = TypeVar("Value")

# Where a large list may be split. A match inside a record gives a piece that fails to decode, never a wrong one.
BETWEEN_RECORDS = re.compile(rb"\}(\s*,\s*)\{")
# The first alternative passes over strings, which may hold these words too, and over all other text.
_TEXT_OR_NON_FINITE = re.compile(rb"""(?:"(?:[^"\\]++|\\.)*+"?|[^"NI-]++|-(?!I))++|(NaN|-?Infinity)""")
_NEXT_OBJECT = re.compile(rb"\s*\{")
_QUOTED = {b"NaN": b'"nan"', b"Infinity": b'"inf"', b"-Infinity": b'"-inf"'}
DECODING_ERRORS = (msgspec.DecodeError, msgspec.ValidationError, UnicodeDecodeError, RecursionError)


def decode(data: bytes, shape: type[Value]) -> Value:
    """Decode JSON as the type `shape`. Numbers may be quoted, and may be NaN or Infinity as Python writes them.

    Numbers that are not finite are accepted so that a later check can name their record.
    """
    try:
        return msgspec.json.decode(data, type=shape, strict=False)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        if b"NaN" not in data and b"Infinity" not in data:
            raise
        quoted = _TEXT_OR_NON_FINITE.sub(lambda found: _QUOTED[found[1]] if found[1] else found[0], data)
        return msgspec.json.decode(quoted, type=shape, strict=False)


def read_json(path: str | Path, shape: type[Value], what: str) -> Value:
    """Decode a whole file. `what` names the expected format in messages."""
    return decode_or_explain(read_bytes(path).removeprefix(BOM_UTF8), shape, str(path), what)


def read_records(path: str | Path, shape: type[Value], what: str) -> Value:
    """Decode a whole file as `read_json` does, but read JSON Lines as a list."""
    return decode_or_explain(json_text(path), shape, str(path), what)


def json_text(path: str | Path) -> bytes:
    """Return the content of a file as one JSON value: JSON Lines become a list."""
    data = read_bytes(path).removeprefix(BOM_UTF8)
    return as_list(data) if is_lines(data, path) else data


def is_lines(head: bytes, path: str | Path) -> bool:
    """Return whether a file is JSON Lines: it is empty, has such a suffix, or starts with two lines of objects."""
    first = re.match(rb"\s*(\{|\Z)", head)
    if not first or not first[1] or suffix_of(str(path)) in (".jsonl", ".ndjson"):
        return bool(first)
    line_end = head.find(b"\n", first.end())
    return line_end > 0 and head[:line_end].rstrip().endswith(b"}") and bool(_NEXT_OBJECT.match(head, line_end))


def decode_or_explain(data: bytes, shape: type[Value], name: str, what: str) -> Value:
    """Decode JSON, or raise an InputError that says where in the file called `name` it is wrong."""
    try:
        try:
            return decode(data, shape)
        except msgspec.ValidationError:
            decode(data, Raw)  # A stray quote can look like a wrong type, so report a syntax error first.
            raise
    except DECODING_ERRORS as error:
        raise explain(error, name, what, data) from None


def explain(error: Exception, name: str, what: str, data: bytes = b"", *, records: int = 0) -> InputError:
    """Return an InputError for one of msgspec's errors. `records` is the number of records before the data."""
    if isinstance(error, RecursionError):
        return InputError(
            f"{name}: the data is nested too deeply to be {what}. Check that it is the right file.", code="too-deep"
        )
    if isinstance(error, msgspec.ValidationError):
        cause, _, path = str(error).partition(" - at `$")
        location = _location_in_words(path.rstrip("`"), records)
        return InputError(
            f"{name}{location}: {cause[0].lower()}{cause[1:]}. Correct it, or check that this is {what}.",
            code="invalid-record",
        )
    position = re.search(r"\(byte (\d+)\)", str(error))
    offset = int(position[1]) if position else len(data)
    if isinstance(error, UnicodeDecodeError):
        offset = max(data.find(error.object), 0)
    line = data.count(b"\n", 0, offset) + 1
    if isinstance(error, UnicodeDecodeError) or b"\0" in data[:4]:
        return not_utf8(name, line)
    if not position:
        return InputError(
            f"{name}, line {line}: the JSON ends too early. The file is incomplete: write it again.",
            code="invalid-json",
        )
    cause = str(error).removeprefix("JSON is malformed: ").partition(" (byte")[0]
    near = data[max(offset - 30, 0) : offset + 15].decode(errors="replace")
    return InputError(
        f"{name}, line {line}: this is not valid JSON ({cause}, near {near!r}). Correct it there.", code="invalid-json"
    )


def _location_in_words(path: str, records_before: int) -> str:
    """Turn `.annotations[3].bbox` into ", annotations, record 4, bbox"."""
    if found := re.fullmatch(r"([^\[]*)\[(\d+)\](.*)", path):
        steps = [found[1], f"record {records_before + int(found[2]) + 1}", found[3]]
    else:
        steps = [path]
    return "".join(f", {step.lstrip('.')}" for step in steps if step)


def as_list(data: bytes) -> bytes:
    """Return JSON Lines as a JSON list, with the same line numbers."""
    lines = data.removeprefix(BOM_UTF8).splitlines(keepends=True)
    filled = [row for row, line in enumerate(lines) if line.strip()]
    for row in filled[1:]:
        lines[row] = b"," + lines[row]
    return b"[%b]" % b"".join(lines)


def converted(value: Any, shape: type[Value], name: str, what: str, *, records: int = 0) -> Value:
    """Convert Python lists and dicts, which may hold NumPy numbers and tensors, with the same checks as JSON."""
    try:
        try:
            return msgspec.convert(value, shape, strict=False)
        except (msgspec.ValidationError, AttributeError):  # Older msgspec takes an array for a mapping.
            plain = msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_to_list)
            return msgspec.convert(plain, shape, strict=False)
    except DECODING_ERRORS as error:
        raise explain(error, name, what, records=records) from None
    except TypeError as error:
        raise InputError(
            f"{name}: this cannot be read as {what} ({error}). Use plain lists and dicts.", code="invalid-record"
        ) from None


def _to_list(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
