"""The size of each evaluated image."""

from pathlib import Path

import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.data.inputs import ImageTable, Input, Key, Predictions
from detect_eval.errors import InputError
from detect_eval.formats.files import IMAGE_SUFFIXES, list_files
from detect_eval.joining.images import match_ids, match_names
from detect_eval.joining.pairing import Pairing
from detect_eval.options.reading import ImageSizes
from detect_eval.wording import counted, examples


def known_sizes(pairing: Pairing, predictions: Predictions, given: ImageSizes | None, needed: Bools) -> Floats:
    """From --image-sizes, else the annotations, else the predictions; and for those still needed, the image files."""
    images = pairing.images
    sizes = np.full((len(images), 2), np.nan) if images.sizes is None else images.sizes
    if given is not None:
        stated = _stated_sizes(given, images)
        sizes = np.where(np.isnan(stated), sizes, stated)
    if predictions.images.sizes is not None:
        theirs = np.full((len(images) + 1, 2), np.nan)
        theirs[pairing.of_predictions] = predictions.images.sizes
        sizes = np.where(np.isnan(sizes), theirs[:-1], sizes)
    lacking = np.flatnonzero(needed & np.isnan(sizes[:, 0])).tolist()
    if lacking and images.folder:
        from detect_eval.formats.image_files import size_of_image

        files = list_files(images.folder, IMAGE_SUFFIXES)
        found = match_names([images.labels[image] for image in lacking], files, str(images.folder))
        sizes = sizes.copy()
        for image, file in zip(lacking, found.tolist(), strict=True):
            if file >= 0:
                sizes[image] = size_of_image(images.folder / files[file])
    return sizes


def _stated_sizes(given: ImageSizes, images: ImageTable) -> Floats:
    if isinstance(given, tuple):
        return np.tile(given, (len(images), 1))
    if isinstance(given, list):
        if len(given) != len(images):
            raise InputError(
                f"--image-sizes has {counted(len(given), 'size')} for {counted(len(images), 'image')}. Give one each."
            )
        sizes = np.empty((len(images), 2))
        sizes[slice(None) if images.given_order is None else images.given_order] = np.reshape(given, (-1, 2))
        return sizes
    keys: list[Key]
    if isinstance(given, Path):
        from detect_eval.formats.image_files import read_image_sizes

        names, sizes = read_image_sizes(given)
        keys = list(names)
    else:
        keys, sizes = list(given), np.reshape(list(given.values()), (-1, 2))
    by_id = match_ids(images, ImageTable(ids=keys))
    by_name = match_names(images.labels, keys, str(given) if isinstance(given, Path) else "--image-sizes")
    found = by_name if np.count_nonzero(by_name >= 0) > np.count_nonzero(by_id >= 0) else by_id
    return np.concatenate([sizes, [[np.nan, np.nan]]])[found]


def sizes_lacking(images: ImageTable, lacking: Bools, normalised: Input) -> InputError:
    names = [images.labels[image] for image in np.flatnonzero(lacking).tolist()]
    return InputError(
        f"{normalised.origin.name}: the boxes are normalised, and no size is known for {counted(len(names), 'image')} "
        f"({examples(names)}). Give the folder of the images with --images, or their sizes with --image-sizes "
        "(a CSV file of file_name, width and height, or one size such as 640x480)."
    )
