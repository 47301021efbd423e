"""Parse XML without entities, and read numbers from it."""

from pathlib import Path
from xml.etree import ElementTree

from detect_eval.errors import InputError
from detect_eval.formats.files import read_bytes

MAX_XML_BYTES = 2**30


def read_xml(path: str | Path) -> ElementTree.Element:
    data = read_bytes(path, MAX_XML_BYTES).lstrip()
    try:
        if b"<!DOCTYPE" not in data and b"\0" not in data:
            # Without a DOCTYPE there are no entities, and the standard parser is several times faster.
            return ElementTree.fromstring(data)
        from defusedxml import ElementTree as guarded

        return guarded.fromstring(data)
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: this is not valid XML ({error}). Correct it there, and save it as UTF-8.") from None
    except (ValueError, LookupError):
        raise InputError(
            f"{path}: the XML declares entities, or an encoding that cannot be read. Remove its DOCTYPE, and save it "
            "as UTF-8."
        ) from None


def number(text: str | None, name: str) -> float:
    """ValueError, with words for a message, if it is absent or no number."""
    try:
        return float(text or "")
    except ValueError:
        problem = f"is {text!r:.60}, which is not a plain number" if text else "is missing"
        raise ValueError(f"{name} {problem}. Write it like 1234.5.") from None


def optional_number(text: str | None) -> float | None:
    """For sizes, which tools leave empty or call Unknown."""
    try:
        return float(text or "")
    except ValueError:
        return None
