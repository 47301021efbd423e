"""Find image files without leaving their folder, and decode them in the orientation that their labels assume."""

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

MAX_PIXELS = 64_000_000
# The EXIF orientations that swap width and height.
_QUARTER_TURNS = (5, 6, 7, 8)
_DAMAGED = "the file is damaged, or is not an image"


class Unusable(Exception):
    """An image cannot be shown. The message gives the cause."""


def locate(images: Images, wanted: list[int]) -> list[Path | Unusable]:
    """Return the file for each image index in `wanted`: by exact name, or else by the rules that join images."""
    assert images.folder is not None
    folder = Path(os.path.realpath(images.folder))
    paths = [_file_inside(folder, images.names[index]) for index in wanted]
    if all(isinstance(path, Path) for path in paths):
        return paths
    try:
        files = list_files(folder, IMAGE_SUFFIXES)
        # Match all names, not just the wanted ones, so that a/1.jpg is not shown in place of an absent b/1.jpg.
        file_indices = (
            match_names(images.names, files, folder.name).take(wanted).tolist() if files else [-1] * len(wanted)
        )
    except InputError:
        return paths
    return [
        path if isinstance(path, Path) or file < 0 else _file_inside(folder, files[file])
        for path, file in zip(paths, file_indices, strict=True)
    ]


def _file_inside(folder: Path, name: str) -> Path | Unusable:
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
    """Decode an image as RGB, oriented as its labels are. If its size is stated, it may shrink, down to `side`."""
    try:
        with opened_image(path) as image:
            if not np.isnan(stated_size).any():
                # A JPEG decodes several times quicker at a half, a quarter or an eighth of its size.
                shrink = side / max(image.size)
                image.draft("RGB", (math.ceil(image.width * shrink), math.ceil(image.height * shrink)))
            if image.width * image.height <= MAX_PIXELS:
                image.load()
                return _in_rgb(image if _ignored_orientation(image, stated_size) else ImageOps.exif_transpose(image))
    except Exception:  # Pillow's decoders raise errors of many kinds on a damaged file.
        raise Unusable(_DAMAGED) from None
    raise Unusable(f"the image has over {MAX_PIXELS // 10**6} million pixels")


def ignored_orientation(path: Path, stated_size: Floats) -> int | None:
    """Return the EXIF orientation if it is a quarter turn that the labelling tool ignored, as the stated size shows."""
    try:
        with opened_image(path) as image:
            return _ignored_orientation(image, stated_size)
    except Exception:  # As in `read_image`.
        raise Unusable(_DAMAGED) from None


def _ignored_orientation(image: Image.Image, stated_size: Floats) -> int | None:
    # True if the stored pixels and the stated size are both landscape, or both portrait.
    is_as_stored = (image.width - image.height) * (stated_size[0] - stated_size[1]) > 0
    if not is_as_stored:
        return None
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in _QUARTER_TURNS else None


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Thermal and X-ray images have more than 8 bits, which would all be clipped to white.
        levels = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
        image = Image.fromarray(((levels - levels.min()) * (255 / (np.ptp(levels) or 1))).astype(np.uint8))
    return image.convert("RGB")
