"""Find images by id, by file name as any tool spells it, or as the frames of a video."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self
from unicodedata import normalize
from urllib.parse import unquote

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ImageTable, Key, find_integers, find_keys, number_or_text
from detect_eval.formats.source import IMAGE_SUFFIXES
from detect_eval.messages import InputError

_AMBIGUOUS = -2
_LABEL_STUDIO_HASH = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")
_ROBOFLOW_HASH = re.compile(rf"(_({'|'.join(suffix[1:] for suffix in IMAGE_SUFFIXES)}))?\.rf\.\w+$", re.IGNORECASE)
_BETWEEN_NUMBERS = re.compile(r"(?<=\d)[\W_]+(?=\d)")
_PUNCTUATION = re.compile(r"[^\w\0]|_")
# The formats that number frames themselves: in which style, and from what, wherever in the video the labels start.
FIRST_FRAMES = {"cvat": ("frame", 0), "mot": ("bare", 1), "visdrone": ("bare", 1)}
_NUMBERED = re.compile(r"(?:(?P<folder>.*)/)?(?P<prefix>[^/]*?)(?<![0-9])(?P<digits>[0-9]{1,18})")
_LAST_NUMBER = re.compile(r"([0-9]{1,18})(\.\w{3,4})?$")
_FRAME = re.compile(r"(?P<video>.*?)[ _-]?frame[ _-]?")


def _as_path(name: Key) -> str:
    """MOT keeps the frames of each sequence in a folder `img1`, which its labels do not mention."""
    return normalize("NFC", str(name).strip()).replace("\\", "/").removeprefix("./").replace("/img1/", "/")


def _without_suffix(name: Key) -> str:
    path = _as_path(name)
    stem, dot, suffix = path.rpartition(".")
    return stem if dot + suffix.lower() in IMAGE_SUFFIXES else path


def spelt_loosely(name: Key) -> str:
    """Without letter case, and without the leading zeros that are lost when a stem is read as a number."""
    folder, slash, stem = _without_suffix(name).casefold().rpartition("/")
    return f"{folder}{slash}{number_or_text(stem)}"


def _plain(name: Key) -> str:
    """Without the percent-encoding, spaces and punctuation that uploads rewrite, except what parts two numbers."""
    parts = _without_suffix(unquote(str(name))).casefold().split("/")
    words = (_PUNCTUATION.sub("", _BETWEEN_NUMBERS.sub("\0", part)) for part in parts)
    return "/".join(str(number_or_text(word)) or part for word, part in zip(words, parts, strict=True))


def _without_export_hash(name: Key) -> str:
    return _plain(_ROBOFLOW_HASH.sub("", _without_suffix(name)))


def _unmarked(name: Key) -> str:
    return _without_export_hash(_LABEL_STUDIO_HASH.sub("", _as_path(name)))


def _endings(path: str) -> list[str]:
    """`a/b/c` gives itself, `b/c` and `c`."""
    endings = [path]
    while "/" in endings[-1]:
        endings.append(endings[-1].partition("/")[2])
    return endings


def _places(keys: Iterable[tuple[str, int]]) -> dict[str, int]:
    indices: dict[str, int] = {}
    for key, place in keys:
        if indices.setdefault(key, place) != place:
            indices[key] = _AMBIGUOUS
    return indices


def _folders(names: Sequence[Key]) -> set[str]:
    """The folders that directly hold the images."""
    paths = (_as_path(name) for name in names if isinstance(name, str) and ("/" in name or "\\" in name))
    return {path.split("/")[-2].casefold() for path in paths if "/" in path}


def _by_ending(wanted: Sequence[str], among: Sequence[str], *, folders_count: bool) -> list[int]:
    """By the longest ending that two paths share. Ultralytics also joins folders to the stem with underscores."""
    indices = _places(zip(among, range(len(among)), strict=True))
    in_folder = indices
    if any("/" in path for path in among):
        endings = _places((ending, place) for place, path in enumerate(among) for ending in _endings(path))
        longer = {ending: place for ending, place in endings.items() if "/" in ending}
        joined = _places((ending.replace("/", "_"), place) for ending, place in longer.items())
        in_folder = joined | (longer if folders_count else endings) | indices
        indices = joined | endings | indices
    return [
        next((in_folder[end] for end in _endings(name) if end in in_folder), -1)
        if "/" in name
        else indices.get(name, -1)
        for name in wanted
    ]


def match_names(wanted: Sequence[Key], among: Sequence[Key], source: str) -> Ints:
    """The place of each wanted image among file names; -1 where it is absent.

    Names match whatever their folder, suffix, letter case and leading zeros, also as labelling tools rewrite them.
    The closest spelling wins. One that fits two images equally is refused; `source` says where the names are from.
    """
    found = find_keys(wanted, among) if len(set(among)) == len(among) else np.full(len(wanted), -1)
    # Where the sides share a folder, folders tell images apart: frame 3 of one video is not frame 3 of another.
    folders_count = -1 in found and bool(known := _folders(among)) and not known.isdisjoint(_folders(wanted))

    def try_spelling(ours: Callable[[Key], str], theirs: Callable[[Key], str], *, free_only: bool = False) -> None:
        if not len(rest := np.flatnonzero(found == -1)):
            return
        free = np.setdiff1d(np.arange(len(among)), found).tolist() if free_only else range(len(among))
        names, others = [ours(wanted[row]) for row in rest.tolist()], [theirs(among[place]) for place in free]
        found[rest] = np.array([*free, _AMBIGUOUS, -1])[_by_ending(names, others, folders_count=folders_count)]
        if _AMBIGUOUS in found:
            name = wanted[int(np.argmax(found == _AMBIGUOUS))]
            stem = _endings(ours(name))[-1]
            fits = [repr(among[p]) for p, other in zip(free, others, strict=True) if _endings(other)[-1] == stem]
            raise InputError(
                f"{source}: the image {name!r} is ambiguous: it could be {' or '.join(fits[:3]) or 'several images'}. "
                "Write its folder and suffix too, or give the images different names."
            )

    for spell in (_as_path, _without_suffix, spelt_loosely):
        try_spelling(spell, spell)
    # A mark is taken off one side at a time: two different marks mean two images, and a date can pass for one.
    for ours, theirs in ((_plain, _plain), (_plain, _unmarked), (_unmarked, _plain)):
        try_spelling(ours, theirs, free_only=True)
    if (found < 0).all():
        try_spelling(_without_export_hash, _without_export_hash)
    return _closest_only(found, wanted, among)


def _closest_only(found: Ints, wanted: Sequence[Key], among: Sequence[Key]) -> Ints:
    """Where `a/1.jpg` and `b/1.jpg` both found `a/1.jpg`, the second is another image."""
    claims = np.bincount(found[found >= 0], minlength=len(among))
    shared = np.flatnonzero(np.append(claims, 0)[found] > 1).tolist()
    closeness = {row: _closeness(wanted[row], among[found[row]]) for row in shared}
    best: dict[int, tuple[int, bool]] = {}
    for row, value in closeness.items():
        best[found[row]] = max(value, best.get(found[row], value))
    found[[row for row, value in closeness.items() if value < best[found[row]]]] = -1
    return found


def _closeness(name: Key, other: Key) -> tuple[int, bool]:
    shared = set(_endings(spelt_loosely(name))) & set(_endings(spelt_loosely(other)))
    return len(shared), _endings(_without_suffix(name))[-1] == _endings(_without_suffix(other))[-1]


def match_ids(wanted: ImageTable, among: ImageTable) -> Ints:
    """The place of each image among others with the same id; "000042" is the id 42. -1 where it is absent."""
    if wanted.numbers is not None and among.numbers is not None:
        return find_integers(wanted.numbers, among.numbers)
    found = find_keys(wanted.ids, among.ids)
    if (found < 0).any():
        indices = _places((str(number_or_text(key)), place) for place, key in enumerate(among.ids))
        loosely = [max(indices.get(str(number_or_text(key)), -1), -1) for key in wanted.ids]
        found = np.where(found < 0, loosely, found)
    return found


def find_images(wanted: Sequence[Key], ids: Sequence[Key], names: Sequence[str], source: str) -> Ints:
    """The place of each entry of a user's list of images; -1 where it is absent.

    The whole list is read as ids or as names, whichever finds more: a stem is never taken for another image's id.
    """
    by_id = match_ids(ImageTable(ids=wanted), ImageTable(ids=ids))
    if (by_id >= 0).all() and all(isinstance(key, int) for key in wanted):
        return by_id
    try:
        by_name = match_names(wanted, names, source)
    except InputError:
        if (by_id < 0).any():
            raise
        return by_id
    return by_name if np.count_nonzero(by_name >= 0) >= np.count_nonzero(by_id >= 0) else by_id


@dataclass(frozen=True, eq=False)
class Frames:
    """One side's images, each as a video and a number."""

    videos: list[str]
    numbers: list[int]
    style: str | None
    """How all are named: "bare" (7), "frame" (frame_000007) or "clip" (Ultralytics' clip_8). None for any other way."""
    prefixes: set[str]

    @classmethod
    def of(cls, names: Sequence[Key]) -> Self | None:
        """None unless every name ends in a number."""
        videos, numbers, styles, prefixes = [], [], set(), set()
        for name in names:
            if not (parts := _NUMBERED.fullmatch(_without_suffix(name).casefold())):
                return None
            folder, prefix, digits = (parts["folder"] or "").rpartition("/")[2], parts["prefix"], parts["digits"]
            style: str | None
            if framed := _FRAME.fullmatch(prefix):
                style, video = "frame", framed["video"] or folder
            elif prefix:
                style, video = "clip" if prefix[-1] == "_" and digits == str(int(digits)) else None, prefix.rstrip("_-")
            else:
                style, video = "bare", folder
            videos.append(video)
            numbers.append(int(digits))
            styles.add(style)
            prefixes.add(prefix)
        return cls(videos, numbers, styles.pop() if len(styles) == 1 else None, prefixes) if numbers else None

    def bases(self, format_name: str, *, complete: bool = False) -> tuple[int, ...]:
        """What the first frame may be numbered, the likelier first."""
        if self.style == (rule := FIRST_FRAMES.get(format_name, ("", 0)))[0] and min(self.numbers) >= rule[1]:
            return (rule[1],)
        first = min(self.numbers)
        return (0,) if first == 0 else (1,) if complete and first == 1 else (1, 0) if self.style == "clip" else (0, 1)

    def may_rename(self, other: "Frames") -> bool:
        """Whether two tools could call the same frames so. val_1 and test_1 are different images."""
        styles = {self.style, other.style}
        return None not in styles and (len(styles) == 2 or (styles == {"frame"} and self.prefixes != other.prefixes))

    def places_among(self, other: "Frames", shift: int) -> Ints:
        """Where each frame is once `shift` is added to its number; -1 where it is absent."""
        one_video = len(set(self.videos)) == len(set(other.videos)) == 1
        wanted, among = (
            [
                f"{'' if one_video else video}/{number + by}"
                for video, number in zip(side.videos, side.numbers, strict=True)
            ]
            for side, by in ((self, shift), (other, 0))
        )
        return find_keys(wanted, among) if len(set(among)) == len(among) else np.full(len(wanted), -1)


def neighbours(images: ImageTable, wanted: Ints, shift: int) -> Ints:
    """The place of the image whose number is `shift` more than each wanted one's; -1 where there is none."""
    if images.numbers is not None:
        return find_integers(images.numbers[wanted] + shift, images.numbers)

    indices = dict(zip(images.ids, range(len(images)), strict=True))

    def neighbour(name: Key) -> int:
        if not (parts := _LAST_NUMBER.search(str(name))):
            return -1
        before, number, after = parts.string[: parts.start()], str(int(parts[1]) + shift), parts[2] or ""
        # With its leading zeros or without, as frame 9 may come before frame 10.
        return indices.get(before + number.zfill(len(parts[1])) + after, indices.get(before + number + after, -1))

    found = {row: neighbour(images.ids[row]) for row in set(wanted.tolist())}
    return np.array([found[row] for row in wanted.tolist()], np.int64)
