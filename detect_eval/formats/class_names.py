"""Read class names and class maps from files."""

import csv
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from detect_eval.data.inputs import find_keys, number_or_text
from detect_eval.formats.columns import find_columns
from detect_eval.formats.delimited import find_heading, table_blocks
from detect_eval.formats.json_files import read_json
from detect_eval.formats.source import read_text
from detect_eval.messages import InputError
from detect_eval.options.reading import ClassMap, ClassNames

MAX_SETTINGS_BYTES = 4 * 2**20
MAX_CLASSES = 1_000_000
MAX_YAML_DEPTH = 50
_TABLE_COLUMNS = (
    ("id", "index", "number", "classid", "categoryid", "labelid", "classindex"),
    ("name", "classname", "categoryname", "labelname", "class", "category", "label"),
)
_NUMBERED_LINES = (
    re.compile(r"(?P<number>[0-9]{1,9})(?P<gap>[:,;\s]+)(?P<name>.+)"),
    re.compile(r"(?P<name>.+)(?P<gap>[:,;\t]) *(?P<number>[0-9]{1,9})"),
)


def read_yaml(path: Path) -> Any:
    """Return a YAML file as lists, dicts and strings only. Nothing is run, and a class `no` or `010` keeps its name."""
    import yaml

    text = read_text(path, MAX_SETTINGS_BYTES)
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        depth = 0
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_DEPTH:
                raise InputError(
                    f"{path}: the YAML is nested more than {MAX_YAML_DEPTH} deep. Check the file.", code="too-deep"
                )
        return yaml.load(text, loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", "unreadable")
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(
            f"{path}{line}: this is not valid YAML ({cause}). Correct it there.", code="invalid-yaml"
        ) from None


def class_names(given: ClassNames) -> dict[int, str]:
    """Return the names by class number, given a value of the `classes` option."""
    if isinstance(given, tuple):
        return dict(enumerate(given))
    if not isinstance(given, Path):
        return given
    suffix = given.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return names_in(read_yaml(given), given)
    if suffix == ".json":
        return names_in(read_json(given, object, "a list of class names"), given)
    return names_in(_named_in_table(given) or _named_in_lines(given), given)


def _named_in_table(path: Path) -> dict[str, str] | None:
    """Return the names by number, if the file is a table with a header that has a column for each."""
    text = read_text(path, MAX_SETTINGS_BYTES)
    heading = find_heading(text, lambda cells: len(find_columns(cells, _TABLE_COLUMNS)) == 2)
    if not heading or heading.separator == " ":
        return None
    table = next(table_blocks(path, text, heading, rows=None))
    numbers, names = (table.columns[column] for column in find_columns(table.header, _TABLE_COLUMNS))
    repeated = find_keys(numbers, numbers) != np.arange(len(numbers))
    table.origin.refuse(
        repeated, "a later row has the same number. Give each class its own.", code="invalid-class-names"
    )
    return dict(zip(numbers, names, strict=True))


def _named_in_lines(path: Path) -> dict[str, str] | list[str]:
    # LabelMe's list starts with a class that it numbers -1.
    lines = [line for line in map(str.strip, _lines(path)) if line not in ("", "__ignore__")]
    numbered = _numbered(lines)
    is_table = path.suffix.lower() in (".csv", ".tsv") and any(re.search(r"[,;\t]", line) for line in lines)
    if not numbered and (is_table or any(line.endswith("{") for line in lines)):
        raise InputError(
            f"{path}: this is not a plain list. Write one name per line, or a table headed `id,name`.",
            code="invalid-class-names",
        )
    return numbered or lines


def _lines(path: Path) -> list[str]:
    """Return the lines of a file, without empty lines and comments."""
    lines = read_text(path, MAX_SETTINGS_BYTES).splitlines()
    return [line for line in lines if line.strip(" \t,;") and not line.startswith("# ")]


def _numbered(lines: list[str]) -> dict[str, str] | None:
    """Return the names by number, if all lines look like `0: cat` or `cat,0` and count upwards from 0 or 1."""
    for pattern in _NUMBERED_LINES:
        rows = [match for line in lines if (match := pattern.fullmatch(line))]
        if len(rows) < max(len(lines), 2):
            continue
        numbers = [int(row["number"]) for row in rows]
        steps = {after - before for before, after in pairwise(numbers)}
        # With only a space after the number, skipped numbers mean that they are part of names: "1 cent", "5 cent".
        gaps_allowed = any(row["gap"] != " " for row in rows)
        if numbers[0] <= 1 and (steps == {1} or (gaps_allowed and min(steps) > 0)):
            return {row["number"]: row["name"].strip('" ') for row in rows}
    return None


def names_in(document: Any, path: Path) -> dict[int, str]:
    """Return the names in a data.yaml, a model's config, a COCO file, a plain list or a map from numbers."""
    names, count = document, None
    if isinstance(document, dict):
        count = number_or_text(document["nc"]) if isinstance(document.get("nc"), str | int) else None
        names = next(
            (document[key] for key in ("names", "categories", "id2label", "classes") if key in document), names
        )
        if names is document and isinstance(count, int) and count <= MAX_CLASSES:
            names = [f"class_{number}" for number in range(count)]
    if isinstance(names, list):
        listed = [
            (entry.get("id"), entry.get("name")) if isinstance(entry, dict) else (n, entry)
            for n, entry in enumerate(names)
        ]
    else:
        listed = list(names.items()) if isinstance(names, dict) else []
    numbered = {
        number: str(name).strip()
        for key, name in listed
        if isinstance(name, str | int) and name != "" and isinstance(number := number_or_text(str(key)), int)
    }
    if not numbered or len(numbered) < len(listed):
        raise InputError(
            f"{path}: no list of class names was found. Write one name per line, or `names: [cat, dog]`.",
            code="invalid-class-names",
        )
    if isinstance(count, int) and count != len(numbered):
        raise InputError(
            f"{path}: nc is {count}, but there are {len(numbered)} names. Correct one of the two.",
            code="invalid-class-names",
        )
    return numbered


def class_map(given: ClassMap) -> dict[str, str | None]:
    """Return each class's new name, or None to drop it, given a value of the `class_map` option."""
    if not isinstance(given, Path):
        return given
    if given.suffix.lower() in (".yaml", ".yml", ".json"):
        rules = read_yaml(given)
    else:
        lines = _lines(given)
        rules = next(filter(None, (_pairs(lines, separator) for separator in "=\t;,:")), None)
    if not isinstance(rules, dict) or not all(isinstance(new, str) for new in rules.values()):
        raise InputError(
            f"{given}: this is not a class map. Write one rule a line: `truck=car`, or `kite=` to drop.",
            code="invalid-class-map",
        )
    return {old: None if new in ("", "null", "~") else new for old, new in rules.items()}


def _pairs(lines: list[str], separator: str) -> dict[str, str] | None:
    try:
        return {old.strip(): new.strip() for old, new in csv.reader(lines, delimiter=separator, skipinitialspace=True)}
    except (ValueError, csv.Error):
        return None
