"""The report's pictures: links to the image files, and small copies of some for readers who lack those files."""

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

from detect_eval.arrays import Floats, Ints, common_prefix_length, stable_order
from detect_eval.data.dataset import Images
from detect_eval.explain.photos import Unusable, ignored_orientation, locate, read_image
from detect_eval.messages import Note, Option, Text, counted, info, warning
from detect_eval.parallel import thread_map
from detect_eval.report.columns import packed
from detect_eval.text.words import printable

COPIES_FOLDER = "pictures"

_MEGABYTE = 1_000_000
_DEFAULT_BUDGET = 3 * _MEGABYTE
# An image that browsers cannot show is visible only as a copy, so such images get a larger budget.
_DEFAULT_BUDGET_WITH_UNLINKED = 40 * _MEGABYTE
# Large photos shrink a hundredfold, and decoding enough of them to fill the budget would take minutes.
_MAX_BYTES_READ_PER_BYTE_OF_BUDGET = 40
_BATCH_SIZE = 8

# The longer side of a copy, in pixels. For unlinked images it is as large as the budget allows, within this range.
_COPY_SIDE = 640
_UNLINKED_SIDE_RANGE = (400, 1280)
_JPEG_BYTES_PER_SIDE_SQUARED = 0.12
_JPEG_QUALITY = 70

# A small error also gets a crop, if that is at least this many times as sharp as the copy of the whole image.
_MIN_CROP_GAIN = 1.5
_CROP_SIDE = 160
_MAX_CROPS_PER_IMAGE = 6
# A crop covers this multiple of its box's longer side, and at least this many pixels: the same as a card in scene.js.
_CROP_CONTEXT, _MIN_CROP_PIXELS = 1.8, 48

# The first bytes of JPEG, PNG, GIF, BMP, WebP and AVIF. 16-bit PNG is left out: a thermal image would look black.
_BROWSER_FORMATS = re.compile(rb"\xff\xd8\xff|\x89PNG.{20}[^\x10]|GIF8|BM|RIFF....WEBP|....ftypavif", re.DOTALL)
_HEADER_BYTES = 512
_MAX_STEM_LENGTH = 40

_NO_ROOM = ("browsers cannot show its format, and there is no room for a copy (", Option("embed_pictures"), ")")

_Problems = defaultdict[Text, list[int]]
"""By cause, the indices of the images that have no picture."""


@dataclass(frozen=True, eq=False)
class PriorityBoxes:
    """The errors that a reader is likely to look at, the likeliest first. Their images are copied first."""

    images: Images
    """All images of the page."""
    in_pixels: bool
    image: Ints
    """The index of each error's image."""
    box: Floats
    """Shape (errors, 4): left, top, width and height."""


@dataclass(frozen=True, eq=False)
class Pictures:
    data: dict[str, Any]
    """What scene.js reads."""
    files: dict[str, bytes]
    """The copies that are not embedded, by their path in the output folder."""
    notes: list[Note]


@dataclass(frozen=True, eq=False)
class _ImageFile:
    image: int
    path: Path
    link: str
    """Its URL relative to the images folder. Empty if browsers cannot show its format."""
    ignored_orientation: int | None
    """An EXIF orientation that browsers apply and the labelling tool did not."""


@dataclass(frozen=True, eq=False)
class _Patch:
    jpeg: bytes
    region: list[float]
    """Left, top, width and height, in per cent of the image."""


@dataclass(frozen=True, eq=False)
class _Copy:
    size: Floats
    """The image's width and height in the coordinates of its boxes."""
    patches: list[_Patch]
    """The whole image, and then sharper crops around small errors."""


def collect_pictures(priority: PriorityBoxes, page_folder: Path, embed_megabytes: float | None) -> Pictures:
    """Link to the images from `page_folder`, and copy the most useful ones.

    The copies are files if `embed_megabytes` is None. Otherwise they go into the page, up to that size.
    """
    images, problems = priority.images, _Problems(list)
    names, image_files = _without_common_folder(images.names), _readable_files(images, problems)
    if embed_megabytes is None:
        copies = _copy_images(image_files, priority, _DEFAULT_BUDGET, _DEFAULT_BUDGET_WITH_UNLINKED, problems)
    else:
        budget = embed_megabytes * _MEGABYTE * 3 / 4  # Base64 takes four characters for three bytes.
        copies = _copy_images(image_files, priority, budget, budget, problems)

    unusable = set(chain.from_iterable(problems.values()))
    image_files = [file for file in image_files if file.image not in unusable]
    links = {file.image: file.link for file in image_files if file.link}
    if invisible := [file.image for file in image_files if not file.link and file.image not in copies]:
        problems[_NO_ROOM] = invisible

    sizes, files, patches = np.nan_to_num(images.sizes), {}, defaultdict(list)
    for image, copy in copies.items():
        sizes[image] = copy.size
        for number, patch in enumerate(copy.patches):
            if embed_megabytes is None:
                source = _copy_path(image, names[image], number)
                files[source] = patch.jpeg
            else:
                source = "data:image/jpeg;base64," + base64.b64encode(patch.jpeg).decode()
            patches[image].append({"source": source, "region": patch.region})
    data = {
        "names": names,
        "widths": packed(sizes[:, 0], unit=1),
        "heights": packed(sizes[:, 1], unit=1),
        "folders": _relative_urls(page_folder, images.folder) if images.folder and links else [],
        # Only the links that differ from the image's name.
        "links": {image: link for image, name in enumerate(names) if links and (link := links.get(image, "")) != name},
        # The page loads the first, middle and last image to find out whether the folder is still there.
        "probes": list(links)[:: max(len(links) // 2, 1)][:3],
        "ignoredOrientations": {
            file.image: file.ignored_orientation for file in image_files if file.ignored_orientation
        },
        "copies": dict(patches),
    }
    return Pictures(data, files, _notes(images, names, problems))


def _notes(images: Images, names: list[str], problems: _Problems) -> list[Note]:
    if images.folder is None:
        return [warning("no-images-folder", "To see pictures here, give the images' folder: ", Option("images"), ".")]
    return [
        info("no-picture", f"No picture for {counted(len(group), 'image')}, such as {names[min(group)]!r}: ", why, ".")
        for why, group in problems.items()
    ]


def _copy_path(image: int, name: str, patch: int) -> str:
    """Return a path that is unique, recognisable, and safe in a URL and on every file system.

    >>> _copy_path(7, "val/my cat.png", 0), _copy_path(7, "val/my cat.png", 2)
    ('pictures/7-my_cat.jpg', 'pictures/7-my_cat-crop2.jpg')
    """
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", PurePath(name).stem)[:_MAX_STEM_LENGTH]
    suffix = f"-crop{patch}" if patch else ""
    return f"{COPIES_FOLDER}/{image}-{stem}{suffix}.jpg"


def _without_common_folder(names: Sequence[str]) -> list[str]:
    """Shorten absolute paths, which would reveal the layout of the user's machine."""
    paths = {name: name.replace("\\", "/") for name in names if re.match(r"[/\\]|[A-Za-z]:[/\\]", name)}
    start = min(paths.values(), default="").rfind("/", 0, common_prefix_length(paths.values())) + 1
    return [printable(paths[name][start:] if name in paths else name) for name in names]


def _readable_files(images: Images, problems: _Problems) -> list[_ImageFile]:
    """Return the image files that can be opened, and add the others to `problems`."""
    if images.folder is None:
        return []
    files, folder = [], os.path.realpath(images.folder)
    for image, path in enumerate(locate(images, list(range(len(images))))):
        try:
            if isinstance(path, Unusable):
                raise path
            with path.open("rb") as file:
                header = file.read(_HEADER_BYTES)
            orientation = ignored_orientation(path, images.sizes[image]) if b"Exif" in header else None
            link = _url(str(path).removeprefix(folder).lstrip(os.sep)) if _BROWSER_FORMATS.match(header) else ""
            files.append(_ImageFile(image, path, link, orientation))
        except Unusable as problem:
            problems[str(problem)].append(image)
        except OSError:
            problems["the file cannot be read"].append(image)
    return files


def _url(path: str) -> str:
    return quote(os.fsencode(path.replace(os.sep, "/")))


def _relative_urls(page_folder: Path, image_folder: Path) -> list[str]:
    """Return the URLs from the page to the images: two if the page can also be opened through a symbolic link."""
    urls = []
    for resolve in (os.path.realpath, os.path.abspath):
        start, end = resolve(page_folder), resolve(image_folder)
        if PurePath(start).drive == PurePath(end).drive:
            urls.append(f"./{_url(os.path.relpath(end, start))}/")
    return list(dict.fromkeys(urls))


def _copy_images(
    files: list[_ImageFile], priority: PriorityBoxes, budget: float, unlinked_budget: float, problems: _Problems
) -> dict[int, _Copy]:
    """Return copies by image index, and add the files that cannot be decoded to `problems`.

    Files without a link are copied first, until the total reaches `unlinked_budget` bytes. The others follow, until it
    reaches `budget`.
    """
    if unlinked_budget == 0:
        return {}
    by_image = stable_order(priority.image)
    edges = np.searchsorted(priority.image.take(by_image), np.arange(len(priority.images) + 1))
    # An image ranks as its first error does, and last if it has none.
    rank = np.where(np.diff(edges) > 0, np.append(by_image, 0).take(edges[:-1]), len(by_image))
    files = sorted(files, key=lambda file: (bool(file.link), rank[file.image]))
    bytes_per_unlinked = unlinked_budget / max(sum(not file.link for file in files), 1)
    unlinked_side = int(np.clip(np.sqrt(bytes_per_unlinked / _JPEG_BYTES_PER_SIDE_SQUARED), *_UNLINKED_SIDE_RANGE))

    def try_copy(file: _ImageFile) -> _Copy | Unusable:
        boxes = priority.box[by_image[edges[file.image] : edges[file.image + 1]]]
        try:
            return _copy_image(file, _COPY_SIDE if file.link else unlinked_side, boxes, priority)
        except Unusable as problem:
            return problem

    batches = (thread_map(try_copy, files[start : start + _BATCH_SIZE]) for start in range(0, len(files), _BATCH_SIZE))
    copies: dict[int, _Copy] = {}
    bytes_written = bytes_read = 0
    for file, copy in zip(files, chain.from_iterable(batches), strict=True):
        limit = budget if file.link else unlinked_budget
        if isinstance(copy, _Copy):
            bytes_written += sum(len(patch.jpeg) for patch in copy.patches)
        if bytes_written > limit or bytes_read > _MAX_BYTES_READ_PER_BYTE_OF_BUDGET * limit:
            break
        bytes_read += file.path.stat().st_size
        if isinstance(copy, _Copy):
            copies[file.image] = copy
        else:
            problems[str(copy)].append(file.image)
    return copies


def _copy_image(file: _ImageFile, side: int, boxes: Floats, priority: PriorityBoxes) -> _Copy:
    stated_size = priority.images.sizes[file.image]
    photo = read_image(file.path, stated_size, 2 * side)
    size = np.where(np.isnan(stated_size), photo.size, stated_size)
    patches = [_patch(photo, np.array([0, 0, *photo.size]), side)]
    reduction = max(photo.size) / side
    if reduction > _MIN_CROP_GAIN:
        boxes = boxes * np.tile(photo.size / size if priority.in_pixels else photo.size, 2)
        extent = np.maximum(_CROP_CONTEXT * boxes[:, 2:].max(axis=1, keepdims=True), _MIN_CROP_PIXELS)
        extent = np.minimum(extent, photo.size)
        corner = (boxes[:, :2] + (boxes[:, 2:] - extent) / 2).clip(0, photo.size - extent)
        is_sharper = extent.max(axis=1) < _CROP_SIDE * reduction / _MIN_CROP_GAIN
        crops = np.hstack([corner, corner + extent])[is_sharper][:_MAX_CROPS_PER_IMAGE]
        patches += [_patch(photo, crop.astype(np.int64), _CROP_SIDE) for crop in crops]
    return _Copy(size, patches)


def _patch(photo: Image.Image, corners: Ints, side: int) -> _Patch:
    """Return a part of the photo, shrunk to fit `side`. Only its pixels are kept: no EXIF data and no comments."""
    extent = corners[2:] - corners[:2]
    width, height = np.rint(extent * min(side / extent.max(), 1)).clip(1).astype(int).tolist()
    small = photo.resize((width, height), Image.Resampling.BILINEAR, tuple(corners.tolist()), reducing_gap=1.0)
    small.info.clear()
    file = io.BytesIO()
    small.save(file, "JPEG", quality=_JPEG_QUALITY, optimize=True)
    region = 100 * np.append(corners[:2], extent) / np.tile(photo.size, 2)
    return _Patch(file.getvalue(), region.round(4).tolist())
