"""Which images depend on each other, as the frames of a video do. A group of them is the unit of evidence."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, Ints, natural_order, ratio
from detect_eval.data.dataset import Images
from detect_eval.frozen import Frozen
from detect_eval.joining.metadata import NOT_GIVEN, Column
from detect_eval.messages import InputError, counted, examples
from detect_eval.metrics.counts import Ranking

_DECLARING = ("video_id", "seq_id", "sequence_id", "clip_id")
_VIDEOS = ("mp4", "mov", "avi", "mkv", "webm")
# Each captures what the images of one group share: clip_mp4-12, clip.mp4#t=3, clip_frame_12, clip/frame12.
_FRAME = re.compile(rf"(.*[._](?:{'|'.join(_VIDEOS)})(?=[-_#/])|.+(?=[-_./ ]frame[-_ ]?\d))", re.IGNORECASE)
_COPY = re.compile(r"(?:.*/)?(.+)\.rf\.[0-9a-f]{16}")
_BEFORE_LAST_NUMBER = re.compile(r"(.*?)\d+(?:_[a-z]+\.rf\..*|\D*|\.\w+)$")
_NOUNS = {"none": "independent image", "frames": "video", "copies": "source image", "folder": "folder"}


@dataclass(frozen=True, eq=False, repr=False)
class Groups(Frozen):
    """The groups of images that were taken to be independent of each other. `str(groups)` says it in words."""

    by: str
    """A column or field such as "video_id"; "folder"; "frames", "copies" or "names", told from the file names;
    "blocks" of neighbouring images; or "none", where each image stands alone."""
    count: int
    """How many there are."""
    _of_image: Ints
    _names: tuple[str, ...] = ()
    """Of the first groups. The others are images that stand alone."""

    @classmethod
    def single_images(cls, count: int) -> "Groups":
        """So many independent images."""
        return cls("none", count, np.arange(count))

    @property
    def of_image(self) -> Ints:
        """The group of each image, numbered from 0."""
        return self._of_image

    def to_dict(self) -> dict[str, Any]:
        """Return the entry "groups" of metrics.json."""
        return self._summary

    def as_column(self) -> Column:
        """Return the groups as a column of image metadata."""
        return self._as_column()

    def extended(self, indices: Ints, image_count: int) -> "Groups":
        """Return the groups for a larger set of images, in which these have `indices`. Each other image is a group."""
        of_image, others = np.full(image_count, -1), image_count - len(indices)
        of_image[indices] = self._of_image
        of_image[of_image < 0] = self.count + np.arange(others)
        return replace(self, count=self.count + others, _of_image=of_image)

    @property
    def _summary(self) -> dict[str, Any]:
        """As the JSON files have it."""
        return {"by": self.by, "count": self.count}

    def _as_column(self) -> Column:
        return Column(
            self.by, self._names, np.where(self._of_image < len(self._names), self._of_image, NOT_GIVEN), None
        )

    def __str__(self) -> str:
        if self.by == "blocks":
            return f"{counted(self.count, 'block')} of neighbouring images, whose results go together"
        if self.by in _NOUNS:
            return counted(self.count, _NOUNS[self.by]) + ", by the file names" * (self.by in ("frames", "copies"))
        return f"{counted(self.count, 'group')} by {'file name' if self.by == 'names' else self.by}"


def find_groups(
    by: str, images: Images, columns: Sequence[Column], errors: Callable[[], Floats], strata: Sequence[Ints] = ()
) -> Groups:
    """`by` is the option, `columns` are the image metadata, and `errors` gives rows as `image_errors` does.

    What the images of a stratum have in common is not taken for dependence. Each of `strata` is a number per image.
    """
    by = by.lower() if by.lower() in ("auto", "none", "folder", "blocks") else by
    if by == "none":
        return Groups.single_images(len(images))
    if by == "folder":
        groups = _grouped(_column(by, [name.replace("\\", "/").rpartition("/")[0] or "." for name in images.names]))
        if groups.count == 1:
            raise InputError("--groups folder: the ground truth's image names are all in one folder. Leave it out.")
    elif by in ("auto", "blocks"):
        declared = _declared(images, columns) if by == "auto" else ()
        groups = next((each for each in declared if 1 < each.count < len(images)), Groups.single_images(len(images)))
    elif (column := named_column(by, images, columns)) is None:
        known = [*(each.name for each in columns), *images.fields]
        raise InputError(
            f"--groups takes auto, none, folder, blocks, a column of --image-metadata or a field of the ground truth's "
            f"images, and there is no {by!r}." + f" There are {examples(known, 10)}." * bool(known)
        )
    else:
        groups = _grouped(column)
    if groups.count == 1:
        groups = Groups.single_images(len(images))
    # Copies may be of a video's frames, and so may the images that a declaration leaves alone.
    is_settled = groups.by != "copies" and groups.count < 2 * len(groups._names)
    return groups if is_settled else _measured(groups, images.names, errors(), strata)


def named_column(name: str, images: Images, columns: Sequence[Column]) -> Column | None:
    """The column of the image metadata, or the field of the images, that has this name in any letter case."""
    for column in columns:
        if column.name.casefold() == name.casefold():
            return column
    return next(
        (_column(key, values) for key, values in images.fields.items() if key.casefold() == name.casefold()), None
    )


def _column(name: str, values: Sequence[Any]) -> Column:
    texts = [None if value is None else str(value) for value in values]
    distinct = tuple(text for text in dict.fromkeys(texts) if text is not None)
    code: dict[str | None, int] = {text: place for place, text in enumerate(distinct)}
    return Column(name, distinct, np.array([code.get(text, NOT_GIVEN) for text in texts], np.int64), None)


def _grouped(column: Column) -> Groups:
    """An image without a value stands alone."""
    alone = column.code == NOT_GIVEN
    group = np.where(alone, len(column.values) + np.cumsum(alone) - 1, column.code)
    return Groups(column.name, len(column.values) + int(np.count_nonzero(alone)), group, column.values)


def _by_pattern(by: str, pattern: re.Pattern[str], names: Sequence[str]) -> Groups:
    return _grouped(_column(by, [found[1] if (found := pattern.match(name)) else None for name in names]))


def _declared(images: Images, columns: Sequence[Column]) -> Iterator[Groups]:
    """What the files say, the most trusted first."""
    yield from map(_grouped, filter(None, (named_column(name, images, columns) for name in _DECLARING)))
    text = "".join(images.names).lower()
    if any(word in text for word in ("frame", *_VIDEOS)):
        yield _by_pattern("frames", _FRAME, images.names)
    if ".rf." in text:
        yield _by_pattern("copies", _COPY, images.names)


def image_errors(ranking: Ranking) -> Floats:
    """(3, images): each image's objects; then its hits and its false alarms, less what is usual for them.

    The cut keeps as many predictions as there are objects, so that no option bears on the groups.
    """
    images, classes, objects = ranking.matching.image_count, len(ranking.objects), len(ranking.object_image)
    top = ranking.top(ranking.number_kept(ranking.score[:objects][-1]) if objects and len(ranking) else 0)
    rows = [np.bincount(ranking.object_image, minlength=images)]
    for value in (top.is_tp, top.counted & ~top.is_tp):
        # Files are often sorted by class, and that some classes are harder does not make their images dependent.
        usual = np.bincount(top.label, value, classes) / np.maximum(ranking.objects, 1)
        expected = np.bincount(ranking.object_image, usual.take(ranking.object_label), images)
        rows.append(np.bincount(top.image, value, images) - expected)
    return np.array(rows, np.float64)


# In standard errors. Independent images reach the first in about three runs in a hundred, and the second never.
_DEPENDENT, _PLAINLY_DEPENDENT, _STILL_DEPENDENT = 2.7, 4.5, 1.0
_BLOCK_PER_REACH = 4
_LONG_BLOCKS = 12
# Two blocks are of one scene if the squared distance between their means is under this share of their squared sizes.
_ONE_SCENE = 0.3


def _measured(units: Groups, names: Sequence[str], errors: Floats, strata: Sequence[Ints]) -> Groups:
    """The units themselves or, if neighbours among them are alike, longer runs of them."""
    if units.count < 2 * _LONG_BLOCKS:
        return units
    first = np.unique(units._of_image, return_index=True)[1]
    unit_names = [names[image] for image in first.tolist()]
    order = natural_order(unit_names)
    sums = np.array([np.bincount(units._of_image, row) for row in errors], np.float64).take(order, axis=1)
    # Images without objects are often listed together, whatever they show.
    series = _standardised(sums, [(sums[0] > 0) * 1, *(stratum.take(first.take(order)) for stratum in strata)])
    if (dependence := _dependence(series)) <= _DEPENDENT:
        return units
    if units.by != "names":
        clips = _by_pattern("names", _BEFORE_LAST_NUMBER, unit_names)
        if _LONG_BLOCKS <= clips.count <= units.count / 2:
            return _measured(replace(clips, _of_image=clips._of_image.take(units._of_image)), names, errors, strata)
    starts = _block_starts(series, by_scene=dependence > _PLAINLY_DEPENDENT)
    block = np.searchsorted(starts, np.argsort(order), "right") - 1
    labels = tuple(f"from {unit_names[unit]}" for unit in order.take(starts).tolist())
    return Groups("blocks", len(starts), block.take(units._of_image), labels)


def _standardised(series: Floats, strata: Sequence[Ints]) -> Floats:
    """Each row with mean 0 in each stratum and variance 1, after a root that tames its extremes; or 0 throughout."""
    tamed = np.sign(series) * np.sqrt(np.abs(series.round(6)))
    for stratum in strata:
        tamed -= np.array([ratio(np.bincount(stratum, row), np.bincount(stratum)).take(stratum) for row in tamed])
    return np.nan_to_num(ratio(tamed, tamed.std(axis=1, keepdims=True).round(9)))


def _window_sums(series: Floats) -> Callable[[int], Floats]:
    """A function from a width to the sums of so many entries from each one on, going round at the end."""
    count, before = series.shape[1], np.cumsum(np.hstack([np.zeros((len(series), 1)), series, series]), axis=1)
    return lambda width: before[:, width : width + count] - before[:, :count]


def _dependence(series: Floats) -> float:
    """By how many standard errors sums over neighbours vary more than by chance, at the most telling length of run."""
    count, most, sums_of = series.shape[1], -np.inf, _window_sums(series)
    for width in (2**power for power in range(1, (count // _LONG_BLOCKS).bit_length())):
        excess = np.square(sums_of(width)).mean(axis=1).max() / width * (count - 1) / (count - width)
        # For independent entries its cube root is close to normal, with this variance.
        variance = 2 * (2 * width - 1) * (width - 1) / (27 * width * count)
        most = max(most, (np.cbrt(excess) - 1 + variance) / np.sqrt(variance))
    return float(most)


def _block_starts(series: Floats, *, by_scene: bool) -> Ints:
    """Of blocks that are several times as long as the dependence reaches, if there is room for enough of those."""
    count, reach, sums_of = series.shape[1], 1, _window_sums(series)
    while (blocks := count // (_BLOCK_PER_REACH * reach)) > _LONG_BLOCKS:
        sums = sums_of(reach)
        correlation = (sums * np.roll(sums, reach, axis=1)).sum(axis=1) / np.maximum(np.square(sums).sum(axis=1), 1e-9)
        if correlation.max() * np.sqrt(count / reach) <= _STILL_DEPENDENT:
            break
        reach *= 2
    if blocks > _LONG_BLOCKS or not by_scene:
        return np.linspace(0, count, max(blocks, _LONG_BLOCKS), endpoint=False).astype(np.int64)

    # Blocks may now be hardly longer than scenes, so each starts at the sharpest change near its place.
    length = count // _LONG_BLOCKS
    width = max(length // 4, 1)
    after = sums_of(width)
    change = np.square(after - np.roll(after, width, axis=1)).sum(axis=0)
    near = np.arange(1, _LONG_BLOCKS)[:, None] * count // _LONG_BLOCKS + np.arange(-(length // 3), length // 3 + 1)
    starts = np.append(0, near[np.arange(len(near)), change.take(near).argmax(axis=1)])
    means = np.add.reduceat(series[1:], starts, axis=1) / np.diff(starts, append=count)
    size = np.square(means).sum(axis=0)
    new_scene = np.square(np.diff(means)).sum(axis=0) >= _ONE_SCENE * (size[1:] + size[:-1])
    return np.compress(np.append(True, new_scene), starts)
