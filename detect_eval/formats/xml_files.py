"""Parse XML without expanding entities or loading anything external."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from defusedxml import ElementTree as DefusedTree

from detect_eval.formats.source import read_bytes
from detect_eval.messages import InputError

MAX_XML_BYTES = 2**30


def read_xml(path: str | Path) -> Element:
    """Return the root element of a file."""
    data = _read(path)
    with _naming_errors(path, data):
        return DefusedTree.fromstring(data) if _may_have_entities(data) else ElementTree.fromstring(data)


def xml_elements(path: str | Path) -> Iterator[Element]:
    """Yield each element as soon as it is complete, and so the root last. Clearing large ones saves memory and time."""
    data = _read(path)
    with _naming_errors(path, data):
        file = io.BytesIO(data)
        for _, element in DefusedTree.iterparse(file) if _may_have_entities(data) else ElementTree.iterparse(file):
            yield element


def _read(path: str | Path) -> bytes:
    data = read_bytes(path, MAX_XML_BYTES).lstrip()
    if not data:
        raise InputError(f"{path}: the file is empty. Write it again, or remove it.", code="empty-file")
    return data


def _may_have_entities(data: bytes) -> bool:
    """Entities need a DOCTYPE, which UTF-16 could hide. Without one, the standard parser is safe and much faster."""
    return b"<!DOCTYPE" in data or b"\0" in data


@contextmanager
def _naming_errors(path: str | Path, data: bytes) -> Iterator[None]:
    try:
        yield
    except ElementTree.ParseError as error:
        problem = f"this is not valid XML ({error}). Correct it there, and save it as UTF-8."
        raise InputError(f"{path}: {problem}", code="invalid-xml") from None
    except (ValueError, LookupError):
        problem = "the XML declares entities, which are not read. Remove its DOCTYPE."
        declared = re.match(rb"[^>]*encoding\s*=\s*['\"]([\w.-]+)", data)
        if declared and b"<!ENTITY" not in data:
            problem = (
                f"the XML is declared as {declared[1].decode()}, an encoding that is not read. Save it as UTF-8, with "
                'encoding="UTF-8" in its first line.'
            )
        raise InputError(f"{path}: {problem}", code="invalid-xml") from None
