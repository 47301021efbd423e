"""The page's pictures: links to the image files, and small copies of some for readers who lack the files."""

import base64
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
_PAGE_BYTES = 9.8 * MEGABYTE
_USUAL_BYTES = 5 * MEGABYTE
_BYTES_WHERE_NEEDED = 50 * MEGABYTE
# Large photos shrink a hundredfold, and decoding enough of them to fill the budget would take minutes.
_MOST_READ_PER_BYTE = 30
_AT_ONCE = 8

_SIDE, _SIDE_WHERE_NEEDED, _CROP_SIDE = 640, 1280, 160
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
    is_linked: bool
    """A browser can show it."""
    turn: int | None
    """An EXIF orientation that a browser applies, and that the labels did not."""


def picture_data(
    wanted: Wanted, page_folder: Path | None, megabytes: float | None, other_bytes: int
) -> tuple[dict[str, Any], list[str]]:
    """What scene.js needs, and notes. `other_bytes` is the size of the page without it."""
    images = wanted.images
    names, sizes = _without_common_folder(images.names), images.sizes.copy()
    faults: dict[str, list[int]] = defaultdict(list)
    files = _usable_files(images, faults)
    root = Path(os.path.realpath(images.folder or ""))
    links = {file.image: _address(str(file.path)[len(str(root)) :].lstrip(os.sep)) for file in files if file.is_linked}
    folders = _ways(page_folder, images.folder) if page_folder and images.folder and links else []

    # Where there is no link, a copy is the only picture.
    urgency = np.full(len(images), len(wanted.image))
    np.minimum.at(urgency, wanted.image, np.arange(len(wanted.image)))
    files.sort(key=lambda file: (file.is_linked, urgency[file.image]))
    unlinked = [file.image for file in files if not file.is_linked]
    usual = min(_USUAL_BYTES, _PAGE_BYTES - other_bytes - sum(map(len, [*names, *links.values()])))
    room = megabytes * MEGABYTE if megabytes is not None else usual
    embedded: dict[int, Any] = {}
    used = read = 0
    for file, made in _copies(files if megabytes != 0 else [], wanted):
        limit = room if file.is_linked or megabytes is not None else _BYTES_WHERE_NEEDED
        read += file.path.stat().st_size
        if isinstance(made, Unusable):
            faults[str(made)].append(file.image)
            links.pop(file.image, None)
            continue
        size, patches = made
        used += sum(len(patch["source"]) for patch in patches)
        if used > limit or (embedded and read > _MOST_READ_PER_BYTE * limit):
            break
        embedded[file.image], sizes[file.image] = patches, size

    notes = [
        f"No picture for {counted(len(lacking), 'image')}, such as {names[min(lacking)]!r}: {cause}."
        for cause, lacking in faults.items()
    ]
    if left := set(unlinked).difference(embedded, *faults.values()):
        notes.append(
            f"No picture for {counted(len(left), 'image')} in a format that browsers cannot show. "
            "To make room for them, raise --embed-pictures."
        )
    if images.folder is None:
        notes.append("To see pictures here, give the images' folder with --images.")
    linked = list(links)
    data = {
        "names": names,
        "widths": packed(np.nan_to_num(sizes[:, 0]), unit=1),
        "heights": packed(np.nan_to_num(sizes[:, 1]), unit=1),
        "folders": folders,
        "files": {image: link for image, name in enumerate(names) if (link := links.get(image, "")) != name and links},
        "probes": linked[:: max(len(linked) // 2, 1)][:3],
        "turned": {file.image: file.turn for file in files if file.turn},
        "embedded": embedded,
    }
    return data, list(map(Aside, notes))


def _without_common_folder(names: Sequence[str]) -> list[str]:
    """Absolute paths say more of the machine than a page should."""
    paths = {name: name.replace("\\", "/") for name in names if re.match(r"[/\\]|[A-Za-z]:[/\\]", name)}
    start = os.path.commonprefix(list(paths.values())).rfind("/") + 1  # noqa: RUF071 - they may be another system's
    return [printable(paths[name][start:] if name in paths else name) for name in names]


def _usable_files(images: Images, faults: dict[str, list[int]]) -> list[_File]:
    files = []
    for image, path in enumerate(locate(images, list(range(len(images)))) if images.folder else ()):
        try:
            if isinstance(path, Unusable):
                raise path
            with path.open("rb") as file:
                start = file.read(_START_BYTES)
            turn = unheeded_turn(path, images.sizes[image]) if b"Exif" in start else None
            files.append(_File(image, path, bool(_BROWSERS_SHOW.match(start)), turn))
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


_Copy = tuple[Floats, list[dict[str, Any]]]


def _copies(files: list[_File], wanted: Wanted) -> Iterator[tuple[_File, _Copy | Unusable]]:
    """Made a few at a time, for as long as they are asked for."""
    by_image = stable_order(wanted.image)
    edges = np.searchsorted(wanted.image.take(by_image), np.arange(len(wanted.images) + 1))

    def copy(file: _File) -> _Copy | Unusable:
        boxes = wanted.box[by_image[edges[file.image] : edges[file.image + 1]]]
        try:
            return _copy(file, wanted.images.sizes[file.image], boxes, wanted.in_pixels)
        except Unusable as fault:
            return fault

    for start in range(0, len(files), _AT_ONCE):
        some = files[start : start + _AT_ONCE]
        yield from zip(some, thread_map(copy, some), strict=True)


def _copy(file: _File, stated_size: Floats, boxes: Floats, in_pixels: bool) -> _Copy:
    """The image's size, and its patches: all of it, and then sharper crops around errors that it shows too small."""
    side = _SIDE if file.is_linked else _SIDE_WHERE_NEEDED
    photo = read_image(file.path, stated_size, 2 * side)
    size = np.where(np.isnan(stated_size), photo.size, stated_size)
    patches = [_patch(photo, np.array([0, 0, *photo.size]), side)]
    if (shrink := max(photo.size) / side) > 1.5:
        boxes = boxes * np.tile(photo.size / size if in_pixels else photo.size, 2)
        around = np.maximum(_CONTEXT * boxes[:, 2:].max(axis=1, keepdims=True), _LEAST_CONTEXT)
        around = np.minimum(around, photo.size)
        corner = (boxes[:, :2] + (boxes[:, 2:] - around) / 2).clip(0, photo.size - around)
        windows = np.hstack([corner, corner + around])[around.max(axis=1) < _CROP_SIDE * shrink / 1.5]
        patches += [_patch(photo, window.astype(np.int64), _CROP_SIDE) for window in windows[:_MOST_CROPS]]
    return size, patches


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
