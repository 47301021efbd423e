"""Find images by id, or by file name as any tool spells it."""

import re
from collections.abc import Callable, Iterable, Sequence
from unicodedata import normalize
from urllib.parse import unquote

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ImageTable, Key, find_integers, find_keys, number_or_text
from detect_eval.formats.source import IMAGE_SUFFIXES
from detect_eval.messages import InputError, Text

_ABSENT, _AMBIGUOUS = -1, -2
_LABEL_STUDIO_HASH = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")
_ROBOFLOW_HASH = re.compile(rf"(_({'|'.join(suffix[1:] for suffix in IMAGE_SUFFIXES)}))?\.rf\.\w+$", re.IGNORECASE)
_BETWEEN_NUMBERS = re.compile(r"(?<=\d)[\W_]+(?=\d)")
_PUNCTUATION = re.compile(r"[^\w\0]|_")


def _as_path(name: Key) -> str:
    """Return the name with forward slashes, and without MOT's folder `img1`, which its labels do not mention."""
    return normalize("NFC", str(name).strip()).replace("\\", "/").removeprefix("./").replace("/img1/", "/")


def without_suffix(name: Key) -> str:
    """Return the name as a path with forward slashes, and without an image file's suffix."""
    path = _as_path(name)
    stem, dot, suffix = path.rpartition(".")
    return stem if dot + suffix.lower() in IMAGE_SUFFIXES else path


def spelt_loosely(name: Key) -> str:
    """Return the name without suffix and letter case, and without the leading zeros of a stem that is a number."""
    folder, slash, stem = without_suffix(name).casefold().rpartition("/")
    return f"{folder}{slash}{number_or_text(stem)}"


def _without_punctuation(name: Key) -> str:
    """Remove the percent-encoding, spaces and punctuation that uploads rewrite. 1_11 and 11_1 stay different."""
    parts = without_suffix(unquote(str(name))).casefold().split("/")
    words = (_PUNCTUATION.sub("", _BETWEEN_NUMBERS.sub("\0", part)) for part in parts)
    return "/".join(str(number_or_text(word)) or part for word, part in zip(words, parts, strict=True))


def _without_roboflow_hash(name: Key) -> str:
    return _without_punctuation(_ROBOFLOW_HASH.sub("", without_suffix(name)))


def _without_hashes(name: Key) -> str:
    return _without_roboflow_hash(_LABEL_STUDIO_HASH.sub("", _as_path(name)))


def _endings(path: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for `a/b/c`."""
    endings = [path]
    while "/" in endings[-1]:
        endings.append(endings[-1].partition("/")[2])
    return endings


def _index_by_key(entries: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Return the entries as a dict, in which a key with several indices has `_AMBIGUOUS`."""
    indices: dict[str, int] = {}
    for key, index in entries:
        if indices.setdefault(key, index) != index:
            indices[key] = _AMBIGUOUS
    return indices


def _parent_folders(names: Sequence[Key]) -> set[str]:
    paths = (_as_path(name) for name in names if isinstance(name, str) and ("/" in name or "\\" in name))
    return {path.split("/")[-2].casefold() for path in paths if "/" in path}


def _match_endings(wanted: Sequence[str], among: Sequence[str], *, folders_must_match: bool) -> list[int]:
    """Match paths by the longest ending that they share. `a_b` also matches `a/b`, as Ultralytics writes it."""
    for_stems = for_paths = _index_by_key(zip(among, range(len(among)), strict=True))
    if any("/" in path for path in among):
        whole = for_stems
        endings = _index_by_key((ending, index) for index, path in enumerate(among) for ending in _endings(path))
        with_folder = {ending: index for ending, index in endings.items() if "/" in ending}
        flattened = _index_by_key((ending.replace("/", "_"), index) for ending, index in with_folder.items())
        for_paths = flattened | (with_folder if folders_must_match else endings) | whole
        for_stems = flattened | endings | whole
    return [
        next((for_paths[ending] for ending in _endings(name) if ending in for_paths), _ABSENT)
        if "/" in name
        else for_stems.get(name, _ABSENT)
        for name in wanted
    ]


def match_names(wanted: Sequence[Key], among: Sequence[Key], source: Text) -> Ints:
    """Return the index of each wanted image among file names; -1 where it is absent.

    Names match whatever their folder, suffix, letter case and leading zeros, and also as labelling tools rewrite them.
    The closest spelling wins. A name that fits two images equally raises an InputError that starts with `source`.
    """
    indices = find_keys(wanted, among) if len(set(among)) == len(among) else np.full(len(wanted), _ABSENT)
    # If both lists use the same folders, these tell images apart: frame 3 of one video is not frame 3 of another.
    folders = _parent_folders(among) if _ABSENT in indices else set()
    folders_must_match = bool(folders) and not folders.isdisjoint(_parent_folders(wanted))

    def match_rest(
        spell_wanted: Callable[[Key], str], spell_among: Callable[[Key], str], *, unmatched_only: bool = False
    ) -> None:
        rest = np.flatnonzero(indices == _ABSENT)
        if not len(rest):
            return
        targets = np.setdiff1d(np.arange(len(among)), indices).tolist() if unmatched_only else range(len(among))
        names = [spell_wanted(wanted[row]) for row in rest.tolist()]
        others = [spell_among(among[index]) for index in targets]
        matches = _match_endings(names, others, folders_must_match=folders_must_match)
        # The two extra entries are those that the negative indices select.
        indices[rest] = np.array([*targets, _AMBIGUOUS, _ABSENT])[matches]
        if _AMBIGUOUS in indices:
            name = wanted[int(np.argmax(indices == _AMBIGUOUS))]
            stem = _endings(spell_wanted(name))[-1]
            fits = [repr(among[i]) for i, other in zip(targets, others, strict=True) if _endings(other)[-1] == stem]
            raise InputError(
                source,
                f": the image {name!r} is ambiguous: it could be {' or '.join(fits[:3]) or 'several images'}. "
                "Write its folder and suffix too, or give the images different names.",
                code="ambiguous-image",
            )

    for spell in (_as_path, without_suffix, spelt_loosely):
        match_rest(spell, spell)
    # Hashes are removed from one list at a time: different hashes mean different images, and a date looks like one.
    match_rest(_without_punctuation, _without_punctuation, unmatched_only=True)
    match_rest(_without_punctuation, _without_hashes, unmatched_only=True)
    match_rest(_without_hashes, _without_punctuation, unmatched_only=True)
    if (indices < 0).all():  # Two exports of one Roboflow project.
        match_rest(_without_roboflow_hash, _without_roboflow_hash)
    return _keep_closest(indices, wanted, among)


def _keep_closest(indices: Ints, wanted: Sequence[Key], among: Sequence[Key]) -> Ints:
    """Where several names matched one image, keep the closest. `b/1.jpg` loses `a/1.jpg` to `a/1.jpg`."""
    matches_per_image = np.bincount(indices[indices >= 0], minlength=len(among))
    competing = np.flatnonzero(np.append(matches_per_image, 0)[indices] > 1).tolist()
    closeness = {row: _closeness(wanted[row], among[indices[row]]) for row in competing}
    best: dict[int, tuple[int, bool]] = {}
    for row, value in closeness.items():
        best[indices[row]] = max(value, best.get(indices[row], value))
    indices[[row for row, value in closeness.items() if value < best[indices[row]]]] = _ABSENT
    return indices


def _closeness(name: Key, other: Key) -> tuple[int, bool]:
    """Return how many trailing parts two paths share, and whether their stems are spelt exactly alike."""
    shared = set(_endings(spelt_loosely(name))) & set(_endings(spelt_loosely(other)))
    return len(shared), _endings(without_suffix(name))[-1] == _endings(without_suffix(other))[-1]


def match_ids(wanted: ImageTable, among: ImageTable) -> Ints:
    """Return the index of the image with the same id as each wanted one; -1 where it is absent. "000042" equals 42."""
    if wanted.numbers is not None and among.numbers is not None:
        return find_integers(wanted.numbers, among.numbers)
    indices = find_keys(wanted.ids, among.ids)
    if (indices < 0).any():
        index_of = _index_by_key((str(number_or_text(key)), index) for index, key in enumerate(among.ids))
        as_numbers = [max(index_of.get(str(number_or_text(key)), _ABSENT), _ABSENT) for key in wanted.ids]
        indices = np.where(indices < 0, as_numbers, indices)
    return indices


def find_images(wanted: Sequence[Key], ids: Sequence[Key], names: Sequence[str], source: Text) -> Ints:
    """Return the index of each entry of a user's list of images; -1 where it is absent.

    The whole list is read as ids or as names, whichever finds more, so a stem is never taken for another image's id.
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
