"""Turn a table with a row for each box into columns, whether it is text, Parquet or a data frame."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.boxes import envelope, looks_normalised
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import (
    ClassTable,
    ImageTable,
    Key,
    Origin,
    classes_from,
    distinct_names,
    factorise,
    factorise_integers,
    number_or_text,
    renumbered,
)
from detect_eval.formats.delimited import EXPECTED, IMAGE_IDS, Roles, find_roles, plain_name
from detect_eval.messages import InputError
from detect_eval.options.reading import Layout

_NO = frozenset(("", "0", "-1", "false", "no", "n", "f"))
_YES = frozenset(("1", "2", "true", "yes", "y", "t", "x"))


class Table(Protocol):
    @property
    def header(self) -> Sequence[str]: ...

    @property
    def origin(self) -> Origin: ...

    def numbers(self, column: int) -> Floats:
        """NaN where a cell is empty."""

    def lists(self, column: int) -> Floats:
        """(rows, 4), from cells that each hold four numbers."""

    def keys(self, column: int) -> tuple[Ints, list[Key]]:
        """Each row's place among the distinct values, and those values; empty text where a cell is empty."""


def read_columns(table: Table) -> Contents:
    """Taken as pixels: `with_units` looks at a whole source, which may be many tables."""
    roles = _roles_of(table)
    image, images = _images(table, roles)
    box = table.lists(roles.box[0]) if len(roles.box) == 1 else _stacked(table, roles.box)
    labels = [table.keys(column) for column in roles.classes]
    columns: dict[str, Any] = {
        "score": None if roles.score is None else table.numbers(roles.score),
        "area": None if roles.area is None else table.numbers(roles.area),
        "crowd": None if roles.crowd is None else _flags(table, roles.crowd),
        "ignored": None if roles.ignored is None else _flags(table, roles.ignored),
    }
    origin = table.origin
    if "" in labels[0][1]:
        # A row with neither a class nor a box stands for an image without objects.
        unlabelled = labels[0][0] == labels[0][1].index("")
        origin.refuse(unlabelled & ~np.isnan(box).all(axis=1), "the box has no class. Give it one, or remove the row.")
        kept = np.flatnonzero(~unlabelled)
        origin = replace(origin, numbers=kept + 1 if origin.numbers is None else origin.numbers[kept])
        image, box, labels = image[kept], box[kept], [_used_keys(place[kept], keys) for place, keys in labels]
        columns = {name: None if column is None else column[kept] for name, column in columns.items()}
    label, classes = _classes(labels)
    corners = box.reshape(-1, 4, 2) if len(roles.box) == 8 else None
    return Contents(
        origin=origin,
        images=images,
        classes=classes,
        image=image,
        label=label,
        box=box if corners is None else envelope(corners),
        corners=corners,
        layout=Layout(roles.order, "pixels"),
        layout_is=roles.certainty,
        **columns,
    )


def with_units(contents: Contents) -> Contents:
    """A header does not say whether numbers are normalised, but the numbers do."""
    if not looks_normalised(contents.box):
        return contents
    return replace(contents, layout=replace(contents.layout, units="normalised"))


def _roles_of(table: Table) -> Roles:
    roles = find_roles(table.header)
    if roles is None:
        found = ", ".join(map(repr, table.header[:20]))
        raise InputError(f"{table.origin.name}: the columns ({found:.300}) are not recognised. Name {EXPECTED}.")
    names = list(map(plain_name, table.header))
    for column in roles.used:
        if names.count(names[column]) > 1:
            raise InputError(f"{table.origin.name}: two columns are called {table.header[column]!r}. Remove one.")
    return roles


def _stacked(table: Table, columns: list[int]) -> Floats:
    """A column at a time, so that only one is held twice."""
    first = table.numbers(columns[0])
    stacked = np.empty((len(first), len(columns)))
    for place, column in enumerate(columns):
        stacked[:, place] = table.numbers(column) if place else first
    return stacked


def _used_keys(place: Ints, keys: list[Key]) -> tuple[Ints, list[Key]]:
    place, used = factorise_integers(place)
    return place, [keys[row] for row in used.tolist()]


def _flags(table: Table, column: int) -> Bools:
    place, keys = table.keys(column)
    words = [str(number_or_text(key)).casefold() for key in keys]
    unknown = np.array([word not in _YES and word not in _NO for word in words], np.bool_)
    table.origin.refuse(unknown[place], f"{table.header[column]} is neither true nor false. Write 1 or 0.")
    return np.array([word in _YES for word in words], np.bool_)[place]


def _one_for_each(group: Ints, count: int, values: Ints) -> Ints | None:
    """Each group's value; None if a group has several."""
    chosen = np.zeros(count, values.dtype)
    chosen[group] = values
    return chosen if np.array_equal(chosen[group], values) else None


def _images(table: Table, roles: Roles) -> tuple[Ints, ImageTable]:
    columns = roles.images
    image, keys = table.keys(columns[0])
    if "" in keys:
        table.origin.refuse(
            image == keys.index(""), f"{table.header[columns[0]]} is empty. Name the image on each row."
        )
    place, ids = factorise([_number_unless_padded(key) if isinstance(key, str) else key for key in keys])
    image = renumbered(image, place)
    names = None
    if len(columns) == 2:
        name_of_row, known = table.keys(columns[1])
        chosen = _one_for_each(image, len(ids), name_of_row)
        if chosen is None:
            raise InputError(
                f"{table.origin.name}: one {table.header[columns[0]]} goes with several values of "
                f"{table.header[columns[1]]}. Correct that, or remove the column that does not name the image."
            )
        names = None if "" in known else [str(known[row]) for row in chosen.tolist()]
    sizes = None
    if roles.size:
        sizes = np.full((len(ids), 2), np.nan)
        sizes[image] = written = _stacked(table, roles.size)
        # Where they vary within an image, the two columns are the sizes of the boxes.
        sizes = (
            sizes
            if np.array_equal(sizes[image], written, equal_nan=True) and _holds_boxes(table, roles, written)
            else None
        )
    fields = {}
    if roles.video is not None:
        video_of_row, videos = table.keys(roles.video)
        if (chosen := _one_for_each(image, len(ids), video_of_row)) is not None:
            fields["video_id"] = [None if videos[row] == "" else videos[row] for row in chosen.tolist()]
    by_name = plain_name(table.header[columns[0]]) not in (*IMAGE_IDS, "image", "images", "frame")
    return image, ImageTable(ids=ids, names=names, sizes=sizes, fields=fields, known_by="name" if by_name else "id")


def _holds_boxes(table: Table, roles: Roles, sizes: Floats) -> bool:
    """Whether `width` is more than another way of saying `xmax - xmin`."""
    if len(roles.box) != 4 or roles.order != "xyxy":
        return True
    return not np.allclose(table.numbers(roles.box[2]) - table.numbers(roles.box[0]), sizes[:, 0], atol=1e-3)


def _number_unless_padded(key: str) -> Key:
    return key if key[:1] == "0" and key[1:2].isdecimal() else number_or_text(key)


def _classes(columns: list[tuple[Ints, list[Key]]]) -> tuple[Ints, ClassTable]:
    """From the first column of names and the first of numbers, where the two tell the same classes apart."""
    found = [classes_from(*column) for column in columns]
    named = next((entry for entry in found if entry[1].names is not None and "" not in entry[1].names), None)
    numbered = next((entry for entry in found if entry[1].ids is not None), None)
    if named is None or numbered is None:
        return found[0]
    label, table = numbered
    chosen = _one_for_each(label, len(table), named[0])
    if chosen is None:
        return found[0]
    names = distinct_names([named[1].labels[row] for row in chosen.tolist()], table.keys)
    return label, replace(table, names=names)
