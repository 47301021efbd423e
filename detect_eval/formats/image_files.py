"""Read image sizes from image files or a table, and lists of images."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.formats.columns import IMAGE_IDS, IMAGE_NAMES, find_columns, plain_name
from detect_eval.formats.delimited import read_table
from detect_eval.formats.source import read_text
from detect_eval.messages import InputError, Option
from detect_eval.options.reading import LARGEST_SIDE

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

IMAGE_COLUMNS = (*IMAGE_NAMES, *IMAGE_IDS)
_SIZE_COLUMNS = (
    (*IMAGE_COLUMNS, "name", "stem", "id"),
    *((side, f"image{side}", f"img{side}", f"{side}px", side[0]) for side in ("width", "height")),
)
_EXIF_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)
# Raster formats only: for some others Pillow would start another program.
_RASTER_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_HEIF_SUFFIXES = (".heic", ".heif")


@contextmanager
def opened_image(path: Path) -> Iterator["ImageFile"]:
    """Open an image of any size, reading only its header. Raise OSError if the file is not an image.

    `Image.open` refuses huge images, such as aerial scenes, unless its limit is lifted for the whole process. This
    function has no limit, so check the size before decoding the pixels.
    """
    with path.open("rb") as file:
        factory = _factory_for(path, file.read(16))
        file.seek(0)
        with factory(file, str(path)) as image:
            yield image


def _factory_for(path: Path, start: bytes) -> Callable[[IO[bytes], str], "ImageFile"]:
    from PIL import Image

    if path.suffix.lower() in _HEIF_SUFFIXES and start[4:8] == b"ftyp":
        return import_module("pi_heif").HeifImageFile  # type: ignore[no-any-return]
    # Loading all of Pillow's plugins takes as long as reading a thousand headers.
    for load_plugins in (Image.preinit, Image.init):
        load_plugins()
        for factory, accepts in (Image.OPEN[name] for name in _RASTER_FORMATS if name in Image.OPEN):
            if accepts and accepts(start) is True:
                return factory
    raise OSError(f"{path} is not an image that can be read")


def size_of_image(path: Path) -> tuple[int, int]:
    """Return the width and height of an image as it is displayed, after its EXIF rotation."""
    try:
        with opened_image(path) as image:
            width, height = image.size
            # Without the first test, a TIFF would be rotated twice, and a PNG decoded in search of EXIF data.
            is_rotated = "exif" in image.info and image.getexif().get(_EXIF_ORIENTATION) in _QUARTER_TURNS
    except ImportError:
        raise InputError(
            f"{path}: to read HEIF images, run `pip install pi-heif`, or pass ",
            Option("image_sizes"),
            ".",
            code="missing-package",
        ) from None
    except Exception:  # Pillow's plugins raise errors of many kinds on a damaged file.
        raise InputError(
            f"{path}: the image's size cannot be read. Replace the file, or pass ",
            Option("image_sizes"),
            ".",
            code="unreadable-image",
        ) from None
    return (height, width) if is_rotated else (width, height)


def read_image_sizes(path: Path) -> tuple[list[str], Floats]:
    """Return the distinct image names in a CSV file, and their widths and heights."""
    table = read_table(path, lambda cells: len(find_columns(cells, _SIZE_COLUMNS)) == 3, "file_name, width and height")
    name, *sides = find_columns(table.header, _SIZE_COLUMNS)
    sizes = np.column_stack([table.numbers(side) for side in sides])
    possible = (sizes > 1) & (sizes <= LARGEST_SIDE) & (sizes == np.rint(sizes))
    table.origin.refuse(~possible.all(axis=1), "the size is not a whole number of pixels. Write it like 1920.")
    last = {image: row for row, image in enumerate(table.columns[name])}
    repeated = sizes[[last[image] for image in table.columns[name]]]
    table.origin.refuse((repeated != sizes).any(axis=1), "a later row gives this image another size. Remove one.")
    return list(last), sizes[list(last.values())]


def read_image_list(path: Path) -> list[str]:
    """Return the images listed in a text file, which has one name, path or id on each line."""
    lines = [line.strip().strip('"') for line in read_text(path).splitlines()]
    names = [line for line in lines if line and not line.startswith("# ")]
    return names[1:] if names and plain_name(names[0]) in IMAGE_COLUMNS else names
