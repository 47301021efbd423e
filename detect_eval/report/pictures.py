"""The page's pictures: links to the image files, and small copies of some for readers who lack the files."""

import base64
import io
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import numpy as np
from PIL import Image

from detect_eval.arrays import Floats, Ints, stable_order
from detect_eval.data.dataset import Images
from detect_eval.explain.photos import Unusable, locate, read_image, unheeded_turn
from detect_eval.messages import Aside, counted
from detect_eval.parallel import thread_map
from detect_eval.report.columns import packed
from detect_eval.text.words import printable

MEGABYTE = 1_000_000
# With its script and its tables, the page then stays under ten.
_PAGE_BYTES = 9.6 * MEGABYTE
_USUAL_BYTES = (1 * MEGABYTE, 5 * MEGABYTE)
_BYTES_WHERE_NEEDED = 50 * MEGABYTE
# Large photos shrink a hundredfold, and decoding enough of them to fill the budget would take minutes.
_MOST_READ_PER_BYTE = 30
_AT_ONCE = 8

_SIDE, _CROP_SIDE = 640, 160
# Copies that stand in for links are as large as the budget allows. A JPEG takes about this much of its side squared.
_SIDES_WHERE_NEEDED, _BYTES_PER_SQUARE = (400, 1280), 0.15
_MOST_CROPS = 6
_CONTEXT, _LEAST_CONTEXT = 1.8, 48
_QUALITY = 70

# The first bytes of JPEG, PNG, GIF, BMP, WebP and AVIF. A PNG of 16 bits would look black, if it is a thermal image.
_BROWSERS_SHOW = re.compile(rb"\xff\xd8\xff|\x89PNG.{20}[^\x10]|GIF8|BM|RIFF....WEBP|....ftypavif", re.DOTALL)
_START_BYTES = 512


@dataclass(frozen=True, eq=False)
class Wanted:
    """A page's images, and the errors in them that a reader is likely to look at, the likeliest first."""

    images: Images
    in_pixels: bool
    image: Ints
    box: Floats


@dataclass(frozen=True, eq=False)
class _File:
    image: int
    path: Path
    link: str
    """Its address within the images folder; empty if browsers cannot show it."""
    turn: int | None
    """An EXIF orientation that a browser applies, and that the labels did not."""


@dataclass(frozen=True, eq=False)
class _Copy:
    size: Floats
    """Of the image, as its boxes measure it."""
    patches: list[dict[str, Any]]
    """All of it, and then sharper crops around errors that this shows too small."""


def picture_data(
    wanted: Wanted, page_folder: Path | None, megabytes: float | None, other_bytes: int
) -> tuple[dict[str, Any], list[str]]:
    """What scene.js needs, and notes. `other_bytes` is the size of the page without it."""
    images, faults = wanted.images, defaultdict[str, list[int]](list)
    names, files = _without_common_folder(images.names), _usable_files(images, faults)
    links = {file.image: file.link for file in files if file.link}
    usual = float(np.clip(_PAGE_BYTES - other_bytes - sum(map(len, [*names, *links.values()])), *_USUAL_BYTES))
    budgets = (_BYTES_WHERE_NEEDED, usual) if megabytes is None else (megabytes * MEGABYTE,) * 2
    copies = _copies_within(budgets, files, wanted, faults)

    lacking = {image for group in faults.values() for image in group}
    links = {image: link for image, link in links.items() if image not in lacking}
    if left := [file.image for file in files if not (file.link or file.image in copies or file.image in lacking)]:
        faults["browsers cannot show its format, and --embed-pictures leaves no room for a copy"] = left
    notes: list[str] = [
        Aside(f"No picture for {counted(len(group), 'image')}, such as {names[min(group)]!r}: {cause}.")
        for cause, group in faults.items()
    ]
    if images.folder is None:
        notes.append("To see pictures here, give the images' folder with --images.")
    sizes = np.nan_to_num(images.sizes)
    for image, copy in copies.items():
        sizes[image] = copy.size
    data = {
        "names": names,
        "widths": packed(sizes[:, 0], unit=1),
        "heights": packed(sizes[:, 1], unit=1),
        "folders": _ways(page_folder, images.folder) if page_folder and images.folder and links else [],
        "files": {image: link for image, name in enumerate(names) if links and (link := links.get(image, "")) != name},
        "probes": list(links)[:: max(len(links) // 2, 1)][:3],
        "turned": {file.image: file.turn for file in files if file.turn},
        "embedded": {image: copy.patches for image, copy in copies.items()},
    }
    return data, notes


def _without_common_folder(names: Sequence[str]) -> list[str]:
    """Absolute paths say more of the machine than a page should."""
    paths = {name: name.replace("\\", "/") for name in names if re.match(r"[/\\]|[A-Za-z]:[/\\]", name)}
    start = os.path.commonprefix(list(paths.values())).rfind("/") + 1  # noqa: RUF071 - they may be another system's
    return [printable(paths[name][start:] if name in paths else name) for name in names]


def _usable_files(images: Images, faults: dict[str, list[int]]) -> list[_File]:
    files, folder = [], os.path.realpath(images.folder or "")
    for image, path in enumerate(locate(images, list(range(len(images)))) if images.folder else ()):
        try:
            if isinstance(path, Unusable):
                raise path
            with path.open("rb") as file:
                start = file.read(_START_BYTES)
            turn = unheeded_turn(path, images.sizes[image]) if b"Exif" in start else None
            link = _address(str(path).removeprefix(folder).lstrip(os.sep)) if _BROWSERS_SHOW.match(start) else ""
            files.append(_File(image, path, link, turn))
        except (Unusable, OSError) as fault:
            faults[str(fault) if isinstance(fault, Unusable) else "the file cannot be read"].append(image)
    return files


def _address(path: str) -> str:
    return quote(os.fsencode(path.replace(os.sep, "/")))


def _ways(page_folder: Path, image_folder: Path) -> list[str]:
    """From the page to the images. Behind a symbolic link, the way depends on the path that the page is opened by."""
    ways = []
    for resolve in (os.path.realpath, os.path.abspath):
        start, end = resolve(page_folder), resolve(image_folder)
        if PurePath(start).drive == PurePath(end).drive:
            ways.append(f"./{_address(os.path.relpath(end, start))}/")
    return list(dict.fromkeys(ways))


def _copies_within(
    budgets: tuple[float, ...], files: list[_File], wanted: Wanted, faults: dict[str, list[int]]
) -> dict[int, _Copy]:
    """By image. Files that have no link come first, within the first budget; then the others, within the second."""
    by_image = stable_order(wanted.image)
    edges = np.searchsorted(wanted.image.take(by_image), np.arange(len(wanted.images) + 1))
    urgency = np.where(np.diff(edges) > 0, np.append(by_image, 0).take(edges[:-1]), len(by_image))
    unlinked = sum(not file.link for file in files)
    side_where_needed = int(np.clip(np.sqrt(budgets[0] / max(unlinked, 1) / _BYTES_PER_SQUARE), *_SIDES_WHERE_NEEDED))

    def copy(file: _File) -> _Copy | Unusable:
        boxes = wanted.box[by_image[edges[file.image] : edges[file.image + 1]]]
        try:
            return _copy(file, _SIDE if file.link else side_where_needed, boxes, wanted)
        except Unusable as fault:
            return fault

    files = sorted(files, key=lambda file: (bool(file.link), urgency[file.image])) if budgets[0] else []
    batches = (thread_map(copy, files[start : start + _AT_ONCE]) for start in range(0, len(files), _AT_ONCE))
    copies: dict[int, _Copy] = {}
    written = read = 0
    for file, made in zip(files, chain.from_iterable(batches), strict=True):
        budget = budgets[bool(file.link)]
        written += 0 if isinstance(made, Unusable) else sum(len(patch["source"]) for patch in made.patches)
        if written > budget or read > _MOST_READ_PER_BYTE * budget:
            break
        read += file.path.stat().st_size
        if isinstance(made, Unusable):
            faults[str(made)].append(file.image)
        else:
            copies[file.image] = made
    return copies


def _copy(file: _File, side: int, boxes: Floats, wanted: Wanted) -> _Copy:
    stated_size = wanted.images.sizes[file.image]
    photo = read_image(file.path, stated_size, 2 * side)
    size = np.where(np.isnan(stated_size), photo.size, stated_size)
    patches = [_patch(photo, np.array([0, 0, *photo.size]), side)]
    if (shrink := max(photo.size) / side) > 1.5:
        boxes = boxes * np.tile(photo.size / size if wanted.in_pixels else photo.size, 2)
        around = np.maximum(_CONTEXT * boxes[:, 2:].max(axis=1, keepdims=True), _LEAST_CONTEXT)
        around = np.minimum(around, photo.size)
        corner = (boxes[:, :2] + (boxes[:, 2:] - around) / 2).clip(0, photo.size - around)
        windows = np.hstack([corner, corner + around])[around.max(axis=1) < _CROP_SIDE * shrink / 1.5]
        patches += [_patch(photo, window.astype(np.int64), _CROP_SIDE) for window in windows[:_MOST_CROPS]]
    return _Copy(size, patches)


def _patch(photo: Image.Image, corners: Ints, side: int) -> dict[str, Any]:
    """Only pixels are kept: no EXIF data, no comments. `part` is left, top, width and height in per cent."""
    extent = corners[2:] - corners[:2]
    width, height = np.rint(extent * min(side / extent.max(), 1)).clip(1).astype(int).tolist()
    small = photo.resize((width, height), Image.Resampling.BILINEAR, tuple(corners.tolist()), reducing_gap=1.0)
    small.info.clear()
    file = io.BytesIO()
    small.save(file, "JPEG", quality=_QUALITY, optimize=True)
    return {
        "source": "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode(),
        "part": (100 * np.append(corners[:2], extent) / np.tile(photo.size, 2)).round(4).tolist(),
    }
