"""Find the size of each evaluated image: from an option, from its file, or from what the inputs declare."""

from pathlib import Path

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.boxes import to_xywh
from detect_eval.data.inputs import GroundTruth, ImageTable, Key, Predictions
from detect_eval.formats.image_files import read_image_sizes, size_of_image
from detect_eval.formats.source import IMAGE_SUFFIXES, list_files
from detect_eval.joining.coordinates import has_map_units, initial_layout
from detect_eval.joining.images import match_ids, match_names
from detect_eval.joining.pairing import Pairing
from detect_eval.messages import InputError, Note, Option, Text, counted, examples, warning
from detect_eval.options.reading import ImageSizes, ReadingOptions

_TOLERANCE_IN_PIXELS = 1
# The files are thumbnails if, in this share of the images, a label reaches past this multiple of the file's size.
_THUMBNAIL_SHARE, _THUMBNAIL_REACH = 0.25, 1.05


class Sizes(Struct, frozen=True):
    """The sizes of the evaluated images."""

    known: Floats
    """(images, 2): width and height; NaN where unknown."""
    in_pixels: bool
    """Whether every box can be expressed in pixels."""
    conflict: str = ""
    """If both inputs are in pixels and declare different sizes, a phrase that gives an example."""
    notes: tuple[Note, ...] = ()


def image_sizes(truth: GroundTruth, predictions: Predictions, pairing: Pairing, options: ReadingOptions) -> Sizes:
    """Find the sizes. Raises InputError if normalised boxes must be converted to pixels, and a size is missing."""
    images = pairing.images
    sources = [source for source in (truth, predictions) if len(source)]
    normalised = [source for source in sources if initial_layout(source, options).normalised]
    needed = np.zeros(len(images), np.bool_)
    for source in normalised:
        needed |= pairing.has_boxes_of(source)

    declared = np.full((len(images), 2), np.nan) if images.sizes is None else images.sizes
    sizes, not_stated = declared, np.ones(len(images), np.bool_)
    if options.image_sizes is not None:
        stated = _stated_sizes(options.image_sizes, images)
        sizes, not_stated = _first_known(stated, declared), np.isnan(stated[:, 0])

    conflict = ""
    if predictions.images.sizes is not None:
        predicted = np.full((len(images) + 1, 2), np.nan)  # The extra row is for images that are left out.
        predicted[pairing.of_predictions] = predictions.images.sizes
        differing = np.flatnonzero(not_stated & _differ(declared, predicted[:-1]))
        if len(differing) and predictions not in normalised:
            conflict = _describe_difference(images, differing, declared, predicted)
        sizes = _first_known(sizes, predicted[:-1])

    # Normalised predictions were made from the image file, whatever size the annotations declare.
    from_file = needed & (not_stated if normalised == [predictions] else np.isnan(sizes[:, 0]))
    notes: tuple[Note, ...] = ()
    if images.folder and from_file.any():
        of_files = _sizes_of_files(images, images.folder, np.flatnonzero(from_file))
        of_files, notes = _reconciled(of_files, declared, truth, pairing)
        sizes = _first_known(of_files, sizes)

    missing = needed & np.isnan(sizes[:, 0])
    if missing.any() and (len(normalised) < len(sources) or options.image_sizes or options.images):
        names = [images.labels[image] for image in np.flatnonzero(missing).tolist()]
        raise InputError(
            f"{normalised[0].origin.name}: the boxes are normalised, and no size is known for "
            f"{counted(len(names), 'image')} ({examples(names)}). Give the folder of the images with ",
            Option("images"),
            ", or their sizes with ",
            Option("image_sizes"),
            " (a CSV file of file_name, width and height, or one size such as 640x480).",
            code="needs-image-sizes",
        )
    return Sizes(sizes, not missing.any() and not has_map_units(truth, predictions), conflict, notes)


def _first_known(first: Floats, second: Floats) -> Floats:
    return np.where(np.isnan(first), second, first)


def _differ(first: Floats, second: Floats) -> Bools:
    """Return whether each image's two sizes differ. False where either is unknown."""
    gap = np.abs(first - second)
    differ: Bools = (gap[:, 0] > _TOLERANCE_IN_PIXELS) | (gap[:, 1] > _TOLERANCE_IN_PIXELS)
    return differ


def _describe_difference(images: ImageTable, differing: Ints, first: Floats, second: Floats) -> str:
    one, other = ("{:g}x{:g}".format(*sizes[differing[0]]) for sizes in (first, second))
    return f"different sizes for {counted(len(differing), 'image')} ({images.labels[differing[0]]!r}: {one}, {other})"


def _reconciled(
    of_files: Floats, declared: Floats, truth: GroundTruth, pairing: Pairing
) -> tuple[Floats, tuple[Note, ...]]:
    """Prefer the files' sizes to the declared ones, unless the files were shrunk after they were labelled."""
    differs = _differ(declared, of_files)
    if not differs.any():
        return of_files, ()
    image = pairing.of_truth[truth.rows.image]
    rows = np.flatnonzero(np.append(differs, False)[image])
    box = to_xywh(truth.rows.box[rows], truth.layout.order)
    outside = (box[:, :2] + box[:, 2:] > _THUMBNAIL_REACH * of_files[image[rows]]).any(axis=1)
    are_thumbnails = len(np.unique(image[rows][outside])) > _THUMBNAIL_SHARE * np.count_nonzero(differs)
    difference = _describe_difference(pairing.images, np.flatnonzero(differs), declared, of_files)
    note = warning(
        "sizes-differ",
        f"The annotations and image files have {difference}. Predictions were scaled to those of the "
        f"{'annotations' if are_thumbnails else 'files'}; ",
        Option("image_sizes"),
        " overrides that.",
    )
    return np.where(differs[:, None] & are_thumbnails, declared, of_files), (note,)


def _sizes_of_files(images: ImageTable, folder: Path, wanted: Ints) -> Floats:
    files, sizes = list_files(folder, IMAGE_SUFFIXES), np.full((len(images), 2), np.nan)
    file_indices = match_names([images.labels[image] for image in wanted.tolist()], files, str(folder))
    for image, file in zip(wanted.tolist(), file_indices.tolist(), strict=True):
        if file >= 0:
            sizes[image] = size_of_image(folder / files[file])
    return sizes


def _stated_sizes(stated: ImageSizes, images: ImageTable) -> Floats:
    """Return the option's size for each image; NaN where it has none."""
    if isinstance(stated, tuple):
        return np.tile(stated, (len(images), 1))
    if isinstance(stated, list):
        if len(stated) != len(images):
            problem = f" has {counted(len(stated), 'size')} for {counted(len(images), 'image')}. Give one each."
            raise InputError(Option("image_sizes"), problem, code="image-counts-differ")
        sizes = np.empty((len(images), 2))
        sizes[slice(None) if images.given_order is None else images.given_order] = np.reshape(stated, (-1, 2))
        return sizes

    keys: list[Key]
    source: Text
    if isinstance(stated, Path):
        names, sizes = read_image_sizes(stated)
        source, keys = str(stated), list(names)
    else:
        source, keys, sizes = Option("image_sizes"), list(stated), np.reshape(list(stated.values()), (-1, 2))
    size_index = match_names(images.labels, keys, source)
    if images.known_by != "name":
        size_index = max(
            match_ids(images, ImageTable(ids=keys)), size_index, key=lambda indices: np.count_nonzero(indices >= 0)
        )
    if len(images) and (size_index < 0).all():
        raise InputError(
            source,
            f": no size is for an evaluated image. It names {examples(keys) or 'none'}, and the ground truth has "
            f"{examples(images.labels)}. Write the images' names or ids as the ground truth does.",
            code="needs-image-sizes",
        )
    return np.concatenate([sizes, [[np.nan, np.nan]]])[size_index]
