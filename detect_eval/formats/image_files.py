"""Sizes and lists of images, from image files and from tables."""

import warnings
from pathlib import Path

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.formats.delimited import IMAGE_IDS, IMAGE_NAMES, plain_name, read_table
from detect_eval.formats.source import read_text
from detect_eval.messages import InputError
from detect_eval.options.reading import LARGEST_SIDE

IMAGE_COLUMNS = (*IMAGE_NAMES, *IMAGE_IDS)
_EXIF_ORIENTATION = 0x0112


def size_of_image(path: Path) -> tuple[int, int]:
    """Width and height as the image is shown. Only its header is read."""
    from PIL import Image

    # The limit guards against decoding huge images; aerial scenes pass it, and none is decoded here.
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            width, height = image.size
            # Pillow turns a TIFF's size itself, and would decode a PNG to look for late EXIF data.
            turned = "exif" in image.info and image.getexif().get(_EXIF_ORIENTATION) in (5, 6, 7, 8)
    except (OSError, ValueError, SyntaxError):
        raise InputError(f"{path}: the image's size cannot be read. Replace the file, or give --image-sizes.") from None
    finally:
        Image.MAX_IMAGE_PIXELS = limit
    return (height, width) if turned else (width, height)


def _size_columns(header: list[str]) -> list[int]:
    """Where the name, the width and the height are; fewer than three if one is absent."""
    names = list(map(plain_name, header))
    wanted = [
        (*IMAGE_COLUMNS, "name", "stem", "id"),
        *((side, f"image{side}", f"img{side}", f"{side}px", side[0]) for side in ("width", "height")),
    ]
    found = [next((names.index(name) for name in choices if name in names), None) for choices in wanted]
    return [column for column in found if column is not None]


def read_image_sizes(path: Path) -> tuple[list[str], Floats]:
    """The distinct names in a CSV file, and their widths and heights."""
    table = read_table(path, lambda header: len(_size_columns(header)) == 3, "file_name, width and height")
    name, *sides = _size_columns(table.header)
    sizes = np.column_stack([table.numbers(side) for side in sides])
    possible = (sizes > 1) & (sizes <= LARGEST_SIDE) & (sizes == np.rint(sizes))
    table.origin.refuse(~possible.all(axis=1), "the size is not a whole number of pixels. Write it like 1920.")
    last = {image: row for row, image in enumerate(table.columns[name])}
    repeated = sizes[[last[image] for image in table.columns[name]]]
    table.origin.refuse((repeated != sizes).any(axis=1), "a later row gives this image another size. Remove one.")
    return list(last), sizes[list(last.values())]


def read_image_list(path: Path) -> list[str]:
    """One name, path or id a line."""
    lines = [line.strip().strip('"') for line in read_text(path).splitlines()]
    names = [line for line in lines if line and not line.startswith("# ")]
    return names[1:] if names and plain_name(names[0]) in IMAGE_COLUMNS else names
