"""The image files behind the boxes: found without leaving their folder, and decoded the way up that the boxes are."""

import math
import os
from pathlib import Path
from stat import S_ISREG

import numpy as np
from PIL import ExifTags, Image, ImageOps

from detect_eval.arrays import Floats
from detect_eval.data.dataset import Images
from detect_eval.formats.image_files import opened_image
from detect_eval.formats.source import IMAGE_SUFFIXES, list_files
from detect_eval.joining.images import match_names
from detect_eval.messages import InputError

MOST_PIXELS = 64_000_000
_DAMAGED = "the file is damaged, or is not an image"


class Unusable(Exception):
    """An image gives no picture. The message is the cause."""


def locate(images: Images, wanted: list[int]) -> list[Path | Unusable]:
    """The file of each wanted image: the one with its name, or else the one that the readers would take for it."""
    assert images.folder is not None
    folder = Path(os.path.realpath(images.folder))
    paths = [_inside(folder, images.names[place]) for place in wanted]
    if all(isinstance(path, Path) for path in paths):
        return paths
    try:
        files = list_files(folder, IMAGE_SUFFIXES)
        # All the names take part, so that a/1.jpg is not shown for an absent b/1.jpg.
        found = match_names(images.names, files, folder.name).take(wanted).tolist() if files else [-1] * len(wanted)
    except InputError:
        return paths
    return [
        path if isinstance(path, Path) or file < 0 else _inside(folder, files[file])
        for path, file in zip(paths, found, strict=True)
    ]


def _inside(folder: Path, name: str) -> Path | Unusable:
    absent = Unusable("no such file is in the images folder")
    try:
        # Most names are of plain files in the folder itself, and resolving a path is slow.
        if (plain := folder / name).name == name and S_ISREG(plain.lstat().st_mode):
            return plain
        path = Path(os.path.realpath(folder / name))
        if not path.is_relative_to(folder):
            return Unusable("the name or its link leads outside the images folder")
        return path if path.is_file() else absent
    except (OSError, ValueError):
        return absent


def read_image(path: Path, stated_size: Floats, side: int) -> Image.Image:
    """In RGB, and the way up that its boxes are. If its size is stated, it may be shrunk to no less than `side`."""
    try:
        with opened_image(path) as image:
            if not np.isnan(stated_size).any():
                # A JPEG decodes several times quicker at a half, a quarter or an eighth of its size.
                shrink = side / max(image.size)
                image.draft("RGB", (math.ceil(image.width * shrink), math.ceil(image.height * shrink)))
            if image.width * image.height <= MOST_PIXELS:
                image.load()
                return _in_rgb(image if _unheeded_turn(image, stated_size) else ImageOps.exif_transpose(image))
    except Exception:  # Pillow's decoders raise errors of many kinds on a damaged file.
        raise Unusable(_DAMAGED) from None
    raise Unusable(f"the image has over {MOST_PIXELS // 10**6} million pixels")


def unheeded_turn(path: Path, stated_size: Floats) -> int | None:
    """The EXIF orientation, if it is a quarter turn and the stated size shows that the labelling tool ignored it."""
    try:
        with opened_image(path) as image:
            return _unheeded_turn(image, stated_size)
    except Exception:  # As in `read_image`.
        raise Unusable(_DAMAGED) from None


def _unheeded_turn(image: Image.Image, stated_size: Floats) -> int | None:
    if not (image.width - image.height) * (stated_size[0] - stated_size[1]) > 0:
        return None
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in (5, 6, 7, 8) else None


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Thermal and X-ray images have more than 8 bits, which would all be clipped to white.
        levels = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
        image = Image.fromarray(((levels - levels.min()) * (255 / (np.ptp(levels) or 1))).astype(np.uint8))
    return image.convert("RGB")
