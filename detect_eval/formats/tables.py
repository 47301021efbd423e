"""Turn a table with a row for each box into `Contents`, whether it is text, JSON, Parquet or a data frame."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.boxes import envelope, looks_normalised
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import (
    ClassTable,
    ImageTable,
    Key,
    Keys,
    Origin,
    classes_from,
    distinct_names,
    factorise,
    factorise_integers,
    number_or_text,
    renumbered,
)
from detect_eval.data.masks import Masks
from detect_eval.formats.columns import EXPECTED, FRAME_NUMBERS, IMAGE_NAMES, OR_FIELDS, Roles, plain_name
from detect_eval.formats.source import Source
from detect_eval.messages import InputError, Option, examples
from detect_eval.options.reading import Layout

ONLY_CLASS = "object"
"""The class of every box in a source that names none. Joining replaces it by the other input's class."""
_NO = frozenset(("", "0", "-1", "false", "no", "n", "f"))
_YES = frozenset(("1", "2", "true", "yes", "y", "t", "x"))
# Columns with these names may hold either file names or image ids.
_NAMES_OR_IDS = ("image", "images", "frame")

RowImages = tuple[Ints, ImageTable]
"""Each row's index into the table of images, and that table."""


class Table(Protocol):
    """Named columns, each of which can be parsed in one of three ways."""

    @property
    def header(self) -> Sequence[str]: ...

    @property
    def origin(self) -> Origin: ...

    def numbers(self, column: int) -> Floats:
        """Return a column of numbers, with NaN for empty cells."""

    def lists(self, column: int) -> Floats:
        """Return a column whose cells each hold four numbers, in the shape (rows, 4)."""

    def keys(self, column: int) -> Keys:
        """Return a column of names or ids, with empty text for empty cells."""


def read_columns(
    table: Table, roles: Roles, images: RowImages | None = None, shapes: Mapping[str, NDArray[Any]] | None = None
) -> Contents:
    """Read the boxes of a table.

    Pass `images` if the table has no image column, and in `shapes` any further columns of `Contents`. The layout says
    pixels: call `with_units` once all tables of a source have been read.
    """
    check_roles(table.header, roles, table.origin.name, needs_images=images is None)
    image, image_table = images or images_of(table, roles)
    labels = [table.keys(column) for column in roles.classes] or [(np.zeros(len(image), np.int32), [ONLY_CLASS])]
    columns: dict[str, Any] = {
        "image": image,
        "box": table.lists(roles.box[0]) if len(roles.box) == 1 else _stacked(table, roles.box),
        "score": None if roles.score is None else table.numbers(roles.score),
        "area": None if roles.area is None else table.numbers(roles.area),
        "crowd": None if roles.crowd is None else _flags(table, roles.crowd),
        "ignored": None if roles.ignored is None else _flags(table, roles.ignored),
        **(shapes or {}),
    }
    origin = table.origin
    if (empty := _stand_for_empty_images(columns, labels[0], origin)).any():
        kept = np.flatnonzero(~empty)
        origin, columns = rows_of(origin, columns, kept)
        labels = [keys_of(column, kept) for column in labels]
    label, classes = _classes(labels)
    facts: dict[str, Any] = {"fields": roles.stated} if roles.stated else {}
    if not roles.classes:
        used = roles.used
        facts |= without_classes(name for column, name in enumerate(table.header) if name and column not in used)
    if len(roles.box) == 8:
        corners = columns["box"].reshape(-1, 4, 2)
        columns |= {"corners": corners, "box": envelope(corners)}
    elif len(roles.box) == 2:
        columns["box"], facts["points"] = np.pad(columns["box"], ((0, 0), (0, 2))), True
    return Contents(
        origin=origin,
        images=image_table,
        classes=classes,
        label=label,
        layout=Layout(roles.order, "pixels"),
        layout_is=roles.certainty,
        facts=facts,
        **columns,
    )


def without_classes(spare_columns: Iterable[str] = ()) -> dict[str, Any]:
    """Return the facts of a source that names no class. One of its unused columns might hold the class."""
    return {"no_class_column": tuple(spare_columns)}


def with_units(contents: Contents) -> Contents:
    """Mark the boxes as normalised if their numbers are, since no header says so."""
    if not looks_normalised(contents.box):
        return contents
    return replace(contents, layout=replace(contents.layout, units="normalised"))


def check_roles(header: Sequence[str], roles: Roles, name: str, *, needs_images: bool = True) -> None:
    """Raise InputError if a necessary column is missing, or if a column that is used appears twice."""
    present = {"the image": roles.images or not needs_images, "the box": roles.box}
    if lacking := [role for role, columns in present.items() if not columns]:
        column_list = ", ".join(map(repr, header[:20]))
        raise InputError(
            f"{name}: among the columns ({column_list:.300}), none is recognised as {' or '.join(lacking)}. "
            f"Name {EXPECTED}; ",
            OR_FIELDS,
            ".",
            code="missing-column",
        )
    names = list(map(plain_name, header))
    for column in roles.used:
        if names.count(names[column]) > 1:
            raise InputError(f"{name}: two columns are called {header[column]!r}. Remove one.", code="repeated-column")


def rows_of(origin: Origin, columns: Mapping[str, Any], kept: Ints) -> tuple[Origin, dict[str, Any]]:
    """Select rows of some columns. The returned origin still gives each row's line or record number in its file."""
    starts = np.array(origin.starts or [0])
    first_in_part = starts[np.searchsorted(starts, kept, "right") - 1]
    numbers = kept - first_in_part + 1 if origin.numbers is None else origin.numbers[kept]
    origin = replace(origin, numbers=numbers, starts=np.searchsorted(kept, origin.starts).tolist())
    return origin, {name: None if column is None else column[kept] for name, column in columns.items()}


def take_rows(contents: Contents, rows: Ints) -> Contents:
    """Select rows of every column, as `rows_of` does."""
    columns = {name: column for name, column in vars(contents).items() if isinstance(column, np.ndarray | Masks)}
    origin, taken = rows_of(contents.origin, columns, rows)
    return replace(contents, origin=origin, **taken)


def keys_of(column: Keys, kept: Ints) -> Keys:
    """Select rows of a column of keys, and drop the keys that are then unused."""
    index, used = factorise_integers(column[0][kept])
    return index, [column[1][row] for row in used.tolist()]


def _stand_for_empty_images(columns: Mapping[str, Any], labels: Keys, origin: Origin) -> Bools:
    """Return which rows only list an image without boxes.

    Their box is empty or all zeros. They also have no class, or else have no score and no other box in their image.
    """
    box, image, score = columns["box"], columns["image"], columns["score"]
    unlabelled: Bools = labels[0] == (labels[1].index("") if "" in labels[1] else -1)
    boxless: Bools = ~(np.abs(box[:, -1]) > 0)
    rows = box[boxless]
    boxless[boxless] = np.isnan(rows).all(axis=1) | ((rows == 0).all(axis=1) & (box.shape[1] > 2))
    origin.refuse(unlabelled & ~boxless, "the box has no class. Give it one, or remove the row.")
    if boxless.any():
        boxless &= ~np.isin(image, image[~boxless]) & (True if score is None else ~(score > 0))
    return unlabelled | boxless


def _stacked(table: Table, columns: list[int]) -> Floats:
    """Return columns of numbers side by side. They are copied one at a time, to bound the memory."""
    first = table.numbers(columns[0])
    stacked = np.empty((len(first), len(columns)))
    for index, column in enumerate(columns):
        stacked[:, index] = table.numbers(column) if index else first
    return stacked


def _flags(table: Table, column: int) -> Bools:
    index, keys = table.keys(column)
    words = [str(number_or_text(key)).casefold() for key in keys]
    unknown = np.array([word not in _YES and word not in _NO for word in words], np.bool_)
    table.origin.refuse(unknown[index], f"{table.header[column]} is neither true nor false. Write 1 or 0.")
    return np.array([word in _YES for word in words], np.bool_)[index]


def _one_for_each(group: Ints, count: int, values: Ints) -> Ints | None:
    """Return the value that each of `count` groups has, or None if some group has several."""
    chosen = np.zeros(count, values.dtype)
    chosen[group] = values
    return chosen if np.array_equal(chosen[group], values) else None


def _classes(columns: list[Keys]) -> tuple[Ints, ClassTable]:
    """Return each row's label, and the classes. They get both numbers and names if two columns agree on them."""
    candidates = [classes_from(*column) for column in columns]
    named = next((entry for entry in candidates if entry[1].names is not None and "" not in entry[1].names), None)
    numbered = next((entry for entry in candidates if entry[1].ids is not None), None)
    if named is None or numbered is None:
        return candidates[0]
    label, table = numbered
    chosen = _one_for_each(label, len(table), named[0])
    if chosen is None:
        return candidates[0]
    names = distinct_names([named[1].labels[row] for row in chosen.tolist()], table.keys)
    return label, replace(table, names=names)


def images_of(table: Table, roles: Roles) -> RowImages:
    """Read the images of a table that has a row for each box, or for each image."""
    heading = table.header[roles.images[0]]
    image, keys = table.keys(roles.images[0])
    if "" in keys:
        table.origin.refuse(image == keys.index(""), f"the value of {heading} is empty. Name the image on each row.")
    index, ids = factorise([_number_unless_padded(key) if isinstance(key, str) else key for key in keys])
    by_name = plain_name(heading) in (*IMAGE_NAMES, "name") and plain_name(heading) not in _NAMES_OR_IDS
    image, images = renumbered(image, index), ImageTable(ids=ids, known_by="name" if by_name else "id")
    if roles.video is not None:
        image, images = _with_videos(image, images, table.keys(roles.video), plain_name(heading) in FRAME_NUMBERS)
    names = _file_names(table, roles, image, len(images)) if len(roles.images) == 2 else None
    return image, replace(images, names=names, sizes=image_sizes(table, roles, image, len(images)))


def _number_unless_padded(key: str) -> Key:
    return key if key[:1] == "0" and key[1:2].isdecimal() else number_or_text(key)


def _with_videos(image: Ints, images: ImageTable, videos: Keys, are_frames: bool) -> RowImages:
    """Add each image's video. If each video numbers its own frames, the images are renamed to `video/frame`."""
    video, names = videos
    chosen = _one_for_each(image, len(images), video)
    if chosen is None or (are_frames and len(names) > 1):
        image, pairs = factorise_integers(video.astype(np.int64) * len(images) + image)
        chosen, frames = np.divmod(pairs, len(images))
        ids = [f"{names[one]}/{images.ids[frame]}" for one, frame in zip(chosen.tolist(), frames.tolist(), strict=True)]
        images = ImageTable(ids=ids, known_by="name")
    column = [None if names[row] == "" else names[row] for row in chosen.tolist()]
    return image, replace(images, fields={"video_id": column})


def _file_names(table: Table, roles: Roles, image: Ints, count: int) -> list[str] | None:
    name_of_row, names = table.keys(roles.images[1])
    chosen = _one_for_each(image, count, name_of_row)
    if chosen is None:
        first, second = (table.header[column] for column in roles.images)
        raise InputError(
            f"{table.origin.name}: one {first} goes with several values of {second}. "
            "Correct that, or say which column names the image, as in ",
            Option("fields", f"image={second}"),
            ".",
            code="ambiguous-image",
        )
    return None if "" in names else [str(names[row]) for row in chosen.tolist()]


def image_sizes(table: Table, roles: Roles, image: Ints, count: int) -> Floats | None:
    """Return each image's width and height, or None if the table has none.

    Columns called `width` and `height` belong to the boxes if they vary within an image, or equal `xmax - xmin`.
    """
    if not roles.size:
        return None
    sizes = np.full((count, 2), np.nan)
    sizes[image] = written = _stacked(table, roles.size)
    if not np.array_equal(sizes.take(image, axis=0), written, equal_nan=True):
        return None
    if len(roles.box) == 4 and roles.order == "xyxy":
        widths = table.numbers(roles.box[2]) - table.numbers(roles.box[0])
        return None if np.all(np.abs(widths - written[:, 0]) <= 1e-3 + 1e-5 * written[:, 0]) else sizes
    return sizes


def label_files(source: Source, *suffixes: str) -> list[str]:
    if not (files := source.files(*suffixes)):
        raise InputError(f"{source.path}: the folder has no {suffixes[0]} files. Check the path.", code="no-files")
    return files


def has_file_per_image(source: Source, files: Sequence[str]) -> bool:
    """Return whether each file's name may stand for its image.

    Not so for a single file of ground truth, which more likely has an image column under an unknown name.
    """
    return source.is_folder and (len(files) > 1 or not source.is_truth)


def finished(contents: Contents, source: Source) -> Contents:
    """Add what depends on the whole source: the folder of its images, and the units of its boxes."""
    images = replace(contents.images, folder=source.images_beside(contents.images.labels))
    return with_units(replace(contents, images=images))


def files_as_images(files: Sequence[str], file: Ints) -> RowImages:
    """Name the images after their files. `file` is each row's index into `files`."""
    index, stems = factorise([name.rpartition(".")[0] for name in files])
    return index[file], ImageTable(ids=stems, known_by="name")


def check_one_image_a_file(images: RowImages, file: Ints, files: Sequence[str], folder: str) -> None:
    """Refuse a folder unless each file holds one image or video. Other tables are probably separate splits or runs."""
    image, table = images
    if len(files) < 2:
        return
    unit = factorise(table.fields["video_id"])[0][image] if "video_id" in table.fields else image
    if _one_for_each(file, len(files), unit) is None or _one_for_each(image, len(table), file) is None:
        raise InputError(
            f"{folder}: this folder has {len(files):,} tables ({examples(files, 2)}), which are not one for each "
            "image or video. Name the one to read.",
            code="several-files",
        )
