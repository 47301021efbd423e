"""Find the class and the score among attributes that users name freely, as in VIA and GeoJSON."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from detect_eval.arrays import Floats
from detect_eval.data.inputs import Origin, plain_key
from detect_eval.formats.cells import Cells, Columns
from detect_eval.formats.columns import find_roles
from detect_eval.formats.source import Source
from detect_eval.formats.tables import ONLY_CLASS, without_classes
from detect_eval.messages import InputError, Note, Option, counted, warning

UNCLASSIFIED = "Unclassified"


class Labels(NamedTuple):
    classes: Sequence[int | str]
    """The class of each shape."""
    scores: Floats | None
    facts: Mapping[str, Any]
    notes: tuple[Note, ...]


def labels_from(attributes: Columns, origin: Origin, count: int, source: Source, default_key: str | None) -> Labels:
    """Return the classes and scores of `count` shapes, given a column for each attribute.

    The class is the attribute that `fields` names; else `default_key`; else one with a name such as "label". An
    attribute called "name" may only identify an object, so it is not taken for the class without being asked.
    """
    keys = list(attributes)
    roles = find_roles(keys, source.options.fields, named_elsewhere=True)
    scores = None if roles.score is None else Cells(attributes, origin).numbers(roles.score)
    facts: dict[str, Any] = {"fields": tuple(role for role in roles.stated if role in ("class", "score", "image"))}
    recognised = [keys[index] for index in roles.classes]
    if "class" not in roles.stated:
        recognised = [default_key] if default_key else [key for key in recognised if key.casefold() != "name"]
    if not recognised:
        spare = [key for index, key in enumerate(keys) if index not in roles.used or index in roles.classes]
        return Labels([ONLY_CLASS] * count, scores, facts | without_classes(spare), ())
    classes = [_class_in(cell, origin, row) for row, cell in enumerate(attributes[recognised[0]])]
    notes: tuple[Note, ...] = ()
    if missing := classes.count(""):
        text = f"{source.path.name} has {counted(missing, 'shape')} without a class, now called {UNCLASSIFIED}. "
        notes = (warning("unclassified", text, "To drop them, pass ", Option("class_map", f"{UNCLASSIFIED}="), "."),)
    return Labels([UNCLASSIFIED if name == "" else name for name in classes], scores, facts, notes)


def _class_in(cell: Any, origin: Origin, row: int) -> int | str:
    """Return the class in a cell, or "" if there is none. A list of choices must have only one."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, dict):  # VIA's checkboxes, such as {"cat": true}.
        cell = [name for name, is_ticked in cell.items() if is_ticked]
    if not isinstance(cell, list):
        return plain_key(cell)
    if len(cell) > 1:
        problem = f"it has several classes ({', '.join(map(str, cell)):.100}). Give it one."
        raise InputError(f"{origin.locate(row)}: {problem}", code="several-classes")
    return plain_key(cell[0]) if cell else ""
