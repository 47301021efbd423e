"""Which images depend on each other, as the frames of a video do. A group of them is the unit of evidence."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, natural_order, starts_run
from detect_eval.data.dataset import Images
from detect_eval.frozen import Frozen
from detect_eval.joining.frames import videos_of
from detect_eval.joining.metadata import NOT_GIVEN, Column
from detect_eval.messages import InputError, counted, examples, mention
from detect_eval.statistics.dependence import (
    MIN_WINDOWS,
    block_count,
    correlated_window,
    error_series,
    variance_inflation,
)
from detect_eval.statistics.dependence import image_errors as image_errors
from detect_eval.statistics.intervals import RUNS
from detect_eval.statistics.resampling import FEWEST_GROUPS

_GROUP_FIELDS = ("video_id", "seq_id", "sequence_id", "clip_id")
# Each captures what the images of one group share: photo_jpg.rf.HASH.jpg, and clip7_0012.jpg.
_COPY = re.compile(r"(?:.*/)?(.+)\.rf\.[0-9a-f]{16}")
_BEFORE_LAST_NUMBER = re.compile(r"(.*?)\d+(?:_[a-z]+\.rf\..*|\D*|\.\w+)$")
_NOUNS = {"none": "independent image", "frames": "video", "copies": "source image", "folder": "folder"}


@dataclass(frozen=True, eq=False, repr=False)
class Groups(Frozen):
    """The groups of images that were treated as independent of each other, such as videos.

    `str(groups)` describes them in words.
    """

    by: str
    """A column or field such as "video_id"; "folder"; "frames", "copies" or "names", found from the file names;
    "blocks" of consecutive images; or "none", where each image is a group."""
    count: int
    """The number of groups."""
    _of_image: Ints
    _names: tuple[str, ...] = ()
    """The names of the first groups. Each later group is a single image."""
    _runs: Ints | None = None
    _inflation: float = 1.0

    @classmethod
    def single_images(cls, count: int) -> "Groups":
        """Return the groups of `count` independent images."""
        return cls("none", count, np.arange(count))

    @property
    def of_image(self) -> Ints:
        """The group of each image, numbered from 0."""
        return self._of_image

    @property
    def run_of_group(self) -> Ints | None:
        """Where independence was assumed and not declared, each group's run of consecutive groups. Otherwise None."""
        return self._runs

    @property
    def variance_inflation(self) -> float:
        """The factor by which the variance between the groups is too low. It is 1 unless they are blocks."""
        return self._inflation

    @property
    def noun(self) -> str:
        """What one group is, such as "video"."""
        return _NOUNS.get("frames" if self.by in _GROUP_FIELDS else self.by, "group")

    def to_dict(self) -> dict[str, Any]:
        """Return the entry "groups" of metrics.json."""
        return {"by": self.by, "count": self.count}

    def as_column(self) -> Column:
        """Return the groups as a column of image metadata."""
        code = np.where(self._of_image < len(self._names), self._of_image, NOT_GIVEN)
        return Column(self.by, self._names, code, None)

    def extended(self, indices: Ints, image_count: int) -> "Groups":
        """Return the groups for a larger set of images, in which these have `indices`. Each other image is a group."""
        of_image, others = np.full(image_count, -1), image_count - len(indices)
        of_image[indices] = self._of_image
        of_image[of_image < 0] = self.count + np.arange(others)
        return replace(self, count=self.count + others, _of_image=of_image, _runs=None)

    def __str__(self) -> str:
        if self.by == "blocks":
            return f"{counted(self.count, 'block')} of consecutive images, whose errors are correlated"
        if self.by in ("frames", "copies"):
            return f"{counted(self.count, _NOUNS[self.by])}, by the file names"
        if self.by in _NOUNS:
            return counted(self.count, _NOUNS[self.by])
        return f"{counted(self.count, 'group')} by {'file name' if self.by == 'names' else self.by}"


def find_groups(
    by: str, images: Images, columns: Sequence[Column], errors: Callable[[], Floats], strata: Sequence[Ints] = ()
) -> Groups:
    """Return the groups that the option `groups` (here `by`) asks for.

    `columns` are the image metadata. `errors` returns rows as `image_errors` does, and is called only if the groups
    have to be found from them. Each of `strata` is a number per image; what a stratum shares is not seen as dependence.
    """
    single_images = Groups.single_images(len(images))
    match by.lower():
        case "none":
            return single_images
        case "blocks":
            groups = single_images
        case "auto":
            groups = next((each for each in _declared(images, columns) if 1 < each.count < len(images)), single_images)
        case "folder":
            groups = _by_folder(images)
        case _:
            groups = _by_name(by, images, columns)
    if groups.count == 1:
        groups = single_images
    # Copies may be copies of a video's frames, and images that a column has no value for may be frames too.
    if groups.by != "copies" and groups.count < 2 * len(groups._names):
        return groups
    return _merged_if_dependent(groups, images.names, errors(), strata)


def named_column(name: str, images: Images, columns: Sequence[Column]) -> Column | None:
    """Return the column of the image metadata, or the field of the images, that has this name in any letter case."""
    for column in columns:
        if column.name.casefold() == name.casefold():
            return column
    return next(
        (_column(key, values) for key, values in images.fields.items() if key.casefold() == name.casefold()), None
    )


def _by_folder(images: Images) -> Groups:
    groups = _grouped(_column("folder", [name.replace("\\", "/").rpartition("/")[0] or "." for name in images.names]))
    if groups.count == 1:
        raise InputError(
            mention("groups", "folder"),
            " needs several folders, but the ground truth's images are all in one. Leave the option out.",
            code="invalid-groups",
        )
    return groups


def _by_name(name: str, images: Images, columns: Sequence[Column]) -> Groups:
    if (column := named_column(name, images, columns)) is not None:
        return _grouped(column)
    known = [*(each.name for each in columns), *images.fields]
    raise InputError(
        (mention("groups"), " takes auto, none, folder, blocks, a column of ", mention("image_metadata")),
        f" or a field of the ground truth's images, and there is no {name!r}.",
        f" There are {examples(known, 10)}." if known else "",
        code="invalid-groups",
    )


def _column(name: str, values: Sequence[Any]) -> Column:
    texts = [None if value is None else str(value) for value in values]
    distinct = tuple(text for text in dict.fromkeys(texts) if text is not None)
    code: dict[str | None, int] = {text: index for index, text in enumerate(distinct)}
    return Column(name, distinct, np.array([code.get(text, NOT_GIVEN) for text in texts], np.int64), None)


def _grouped(column: Column) -> Groups:
    """Return a group for each value of the column, and one for each image without a value."""
    alone = column.code == NOT_GIVEN
    group = np.where(alone, len(column.values) + np.cumsum(alone) - 1, column.code)
    return Groups(column.name, len(column.values) + int(np.count_nonzero(alone)), group, column.values)


def _by_pattern(by: str, pattern: re.Pattern[str], names: Sequence[str]) -> Groups:
    return _grouped(_column(by, [found[1] if (found := pattern.match(name)) else None for name in names]))


def _declared(images: Images, columns: Sequence[Column]) -> Iterator[Groups]:
    """Yield the groupings that the files declare, the most trusted first."""
    yield from map(_grouped, filter(None, (named_column(name, images, columns) for name in _GROUP_FIELDS)))
    yield _grouped(_column("frames", videos_of(images.names)))
    if ".rf." in "".join(images.names):
        yield _by_pattern("copies", _COPY, images.names)


def _merged_if_dependent(groups: Groups, image_names: Sequence[str], errors: Floats, strata: Sequence[Ints]) -> Groups:
    """Return the groups as they are or, if the errors of neighbouring groups are correlated, larger ones."""
    if groups.count < 2 * MIN_WINDOWS:
        return groups
    first_image = np.unique(groups.of_image, return_index=True)[1]
    names = [image_names[image] for image in first_image.tolist()]
    order = natural_order(names)
    rank = np.argsort(order)
    sums = np.array([np.bincount(groups.of_image, row) for row in errors], np.float64).take(order, axis=1)
    series = error_series(sums, [stratum.take(first_image.take(order)) for stratum in strata])
    if (window := correlated_window(series)) is None:
        return groups if groups.by == "names" else replace(groups, _runs=rank * RUNS // groups.count)

    if groups.by != "names":
        clips = _by_pattern("names", _BEFORE_LAST_NUMBER, names)
        if FEWEST_GROUPS <= clips.count <= groups.count / 2:
            clips = replace(clips, _of_image=clips.of_image.take(groups.of_image))
            return _merged_if_dependent(clips, image_names, errors, strata)
    block = _blocks(block_count(series, window), has_objects=sums[0] > 0)
    block_names = tuple(f"from {names[group]}" for group in order[starts_run(block)].tolist())
    of_image, inflation = block.take(rank).take(groups.of_image), variance_inflation(series, len(block_names))
    return Groups("blocks", len(block_names), of_image, block_names, _inflation=inflation)


def _blocks(count: int, has_objects: Bools) -> Ints:
    """Return the block of each of some consecutive groups, in `count` blocks of equal length."""
    block = np.arange(len(has_objects)) * count // len(has_objects)
    if len(np.unique(block[has_objects])) < FEWEST_GROUPS <= count <= np.count_nonzero(has_objects):
        # Long empty stretches would leave too few blocks with objects, so only the groups with objects are counted.
        block = np.maximum(np.cumsum(has_objects) - 1, 0) * count // np.count_nonzero(has_objects)
    return block
