"""Find images by id, file name or stem."""

from collections.abc import Callable, Iterable, Sequence
from unicodedata import normalize

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ImageTable, Key, find_integers, find_keys, number_or_text
from detect_eval.formats.source import IMAGE_SUFFIXES
from detect_eval.messages import InputError

_AMBIGUOUS = -2


def _as_path(name: Key) -> str:
    return normalize("NFC", str(name).strip()).replace("\\", "/").removeprefix("./")


def _without_suffix(name: Key) -> str:
    path = _as_path(name)
    stem, dot, suffix = path.rpartition(".")
    return stem if dot + suffix.lower() in IMAGE_SUFFIXES else path


def spelt_loosely(name: Key) -> str:
    """Without letter case, and without the leading zeros that are lost when a stem is read as a number."""
    folder, slash, stem = _without_suffix(name).casefold().rpartition("/")
    return f"{folder}{slash}{number_or_text(stem)}"


def _endings(path: str) -> list[str]:
    """`a/b/c` gives itself, `b/c` and `c`."""
    endings = [path]
    while "/" in endings[-1]:
        endings.append(endings[-1].partition("/")[2])
    return endings


def _places(keys: Iterable[tuple[str, int]]) -> dict[str, int]:
    places: dict[str, int] = {}
    for key, place in keys:
        if places.setdefault(key, place) != place:
            places[key] = _AMBIGUOUS
    return places


def _by_ending(wanted: Sequence[Key], among: Sequence[Key], spell: Callable[[Key], str]) -> list[int]:
    """By the longest ending that two paths share. Ultralytics also joins folders to the stem with underscores."""
    spelt = list(map(spell, among))
    endings = _places((ending, place) for place, path in enumerate(spelt) for ending in _endings(path))
    joined = _places((ending.replace("/", "_"), place) for ending, place in endings.items() if "/" in ending)
    places = joined | endings | _places(zip(spelt, range(len(spelt)), strict=True))
    return [next((places[end] for end in _endings(spell(name)) if end in places), -1) for name in wanted]


def match_names(wanted: Sequence[Key], among: Sequence[Key], source: str) -> Ints:
    """The place of each wanted image among file names; -1 where it is absent.

    Names match whatever their folder, suffix, letter case and leading zeros, and the closest spelling wins.
    One that fits two images equally is refused; `source` says where the wanted names are from.
    """
    found = find_keys(wanted, among) if len(set(among)) == len(among) else np.full(len(wanted), -1)
    for spell in (_as_path, _without_suffix, spelt_loosely):
        if len(rest := np.flatnonzero(found == -1)):
            found[rest] = _by_ending([wanted[row] for row in rest.tolist()], among, spell)
    if (found == _AMBIGUOUS).any():
        name = wanted[int(np.argmax(found == _AMBIGUOUS))]
        stem = _endings(spelt_loosely(name))[-1]
        fits = [repr(other) for other in among if _endings(spelt_loosely(other))[-1] == stem]
        raise InputError(
            f"{source}: the image {name!r} is ambiguous: it could be {' or '.join(fits[:3] or ['several images'])}. "
            "Write its folder and suffix too, or give the images different names."
        )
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
        places = _places((str(number_or_text(key)), place) for place, key in enumerate(among.ids))
        loosely = [max(places.get(str(number_or_text(key)), -1), -1) for key in wanted.ids]
        found = np.where(found < 0, loosely, found)
    return found


def find_images(wanted: Sequence[Key], ids: Sequence[Key], names: Sequence[str], source: str) -> Ints:
    """The place of each entry of a user's list of images; -1 where it is absent.

    The whole list is read as ids or as names, whichever finds more: a stem is never taken for another image's id.
    """
    by_id = match_ids(ImageTable(ids=wanted), ImageTable(ids=ids))
    if (by_id >= 0).all() and all(isinstance(key, int) for key in wanted):
        return by_id
    by_name = match_names(wanted, names, source)
    return by_name if np.count_nonzero(by_name >= 0) >= np.count_nonzero(by_id >= 0) else by_id
