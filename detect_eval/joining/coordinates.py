"""Each image's size, and one side's boxes, corners, keypoints and outlines in the common coordinates."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.boxes import move_score, to_xywh
from detect_eval.data.dataset import Detections, Objects, Rows
from detect_eval.data.inputs import GroundTruth, ImageTable, Input, Key, Predictions
from detect_eval.formats.source import IMAGE_SUFFIXES, list_files
from detect_eval.joining.chance import Judge
from detect_eval.joining.images import match_ids, match_names
from detect_eval.joining.pairing import Pairing
from detect_eval.messages import InputError, counted, examples
from detect_eval.options.reading import ImageSizes, Layout, ReadingOptions

AnyRows = TypeVar("AnyRows", bound=Rows)


def given_layout(side: Input, options: ReadingOptions) -> Layout:
    """What the user states of a side's layout."""
    return (options.truth_layout if isinstance(side, GroundTruth) else options.predictions_layout) or Layout()


def stated_layout(side: Input, options: ReadingOptions) -> Layout:
    """The layout as it was read, apart from what the user states and the format leaves room for."""
    given = given_layout(side, options)
    order = None if side.layout_is == "certain" else given.order
    return Layout(order, given.units, side.layout.score and given.score).over(side.layout)


def with_score_placed(rows: AnyRows, read_as: Layout, layout: Layout) -> AnyRows:
    """Rows of text that were read with the score in one place, with it in the layout's."""
    if not isinstance(rows, Detections) or read_as.score in (None, layout.score):
        return rows
    box, score = move_score(rows.box, rows.score, read_as.score, layout.score)
    changes: dict[str, Any] = {"box": box, "score": score}
    return replace(rows, **changes)


def common_boxes(box: Floats, image: Ints, layout: Layout, sizes: Floats | None) -> Floats:
    """Left, top, width and height; in pixels if there are sizes, which `image` indexes."""
    box = to_xywh(box, layout.order)
    if not layout.normalised or sizes is None:
        return box
    scale = sizes.take(image, axis=0).take([0, 1, 0, 1], axis=1)
    return np.multiply(box, scale, out=scale)


def in_common_coordinates(rows: AnyRows, layout: Layout, sizes: Floats | None) -> AnyRows:
    changes: dict[str, Any] = {"box": common_boxes(rows.box, rows.image, layout, sizes)}
    area = rows.area if isinstance(rows, Objects) else None
    if not layout.normalised or all(column is None for column in (rows.corners, rows.keypoints, rows.segments, area)):
        return replace(rows, **changes)
    scale = np.ones((len(rows), 2)) if sizes is None else sizes.take(rows.image, axis=0)
    if rows.corners is not None:
        changes["corners"] = rows.corners * scale[:, None]
    if rows.keypoints is not None:
        changes["keypoints"] = rows.keypoints * np.insert(scale, 2, 1, axis=1)[:, None]
    if rows.segments is not None:
        changes["segments"] = np.fromiter(map(_scaled_outline, rows.segments, scale), object, len(rows))
    if area is not None:
        changes["area"] = np.where(area <= 1, area * scale[:, 0] * scale[:, 1], area)
    return replace(rows, **changes)


def _scaled_outline(segment: Any, size: Floats) -> Any:
    """Run-length codes are in pixels already. A broken outline is left for the geometry to refuse."""
    try:
        rings = msgspec.json.decode(segment) if isinstance(segment, msgspec.Raw) else segment
        if not isinstance(rings, list):
            return segment
        return [(np.asarray(ring, np.float64).reshape(-1, 2) * size).ravel().tolist() for ring in rings]
    except (ValueError, TypeError, msgspec.MsgspecError):
        return segment


def image_sizes(
    truth: GroundTruth, predictions: Predictions, pairing: Pairing, options: ReadingOptions, judge: Judge
) -> tuple[Floats, bool]:
    """Each evaluated image's size, NaN where unknown; and whether every box can then be put in pixels."""
    images = pairing.images
    sides = [side for side in (truth, predictions) if len(side)]
    normalised = [side for side in sides if stated_layout(side, options).normalised]
    needed = np.zeros(len(images), np.bool_)
    for side in normalised:
        needed |= pairing.with_boxes_of(side)

    declared = np.full((len(images), 2), np.nan) if images.sizes is None else images.sizes
    given = None if options.image_sizes is None else _given_sizes(options.image_sizes, images)
    sizes = declared if given is None else _first_known(given, declared)
    left_open = np.ones(len(images), np.bool_) if given is None else np.isnan(given[:, 0])
    if predictions.images.sizes is not None:
        theirs = np.full((len(images) + 1, 2), np.nan)
        theirs[pairing.of_predictions] = predictions.images.sizes
        if predictions not in normalised and len(other := np.flatnonzero(left_open & _differ(declared, theirs[:-1]))):
            judge.stop(
                f"the ground truth and the predictions give {_contrast(images, other, declared, theirs)}. Predict on "
                "the images as they were labelled, or if the boxes fit as they are, state the sizes with --image-sizes."
            )
        sizes = _first_known(sizes, theirs[:-1])

    # Normalised predictions were made from the image file, whatever size the annotations state.
    from_file = needed & (left_open if normalised == [predictions] else np.isnan(sizes[:, 0]))
    if images.folder and from_file.any():
        of_files = _sizes_of_files(images, images.folder, np.flatnonzero(from_file))
        if len(other := np.flatnonzero(_differ(declared, of_files))):
            resized = _labelled_at_declared_size(truth, pairing, other, of_files)
            used = "annotations, as the labels do not fit the files" if resized else "files"
            judge.notes.append(
                f"The annotations and the image files give {_contrast(images, other, declared, of_files)}. The "
                f"predictions were scaled to those of the {used}. --image-sizes overrules that."
            )
            of_files[other] = declared[other] if resized else of_files[other]
        sizes = _first_known(of_files, sizes)

    lacking = needed & np.isnan(sizes[:, 0])
    if lacking.any() and (len(normalised) < len(sides) or options.image_sizes or options.images):
        names = [images.labels[image] for image in np.flatnonzero(lacking).tolist()]
        raise InputError(
            f"{normalised[0].origin.name}: the boxes are normalised, and no size is known for "
            f"{counted(len(names), 'image')} ({examples(names)}). Give the folder of the images with --images, or "
            "their sizes with --image-sizes (a CSV file of file_name, width and height, or one size such as 640x480)."
        )
    return sizes, not lacking.any()


def _first_known(first: Floats, second: Floats) -> Floats:
    return np.where(np.isnan(first), second, first)


def _differ(first: Floats, second: Floats) -> Bools:
    """False where either is unknown."""
    gap = np.abs(first - second)
    differ: Bools = (gap[:, 0] > 1) | (gap[:, 1] > 1)
    return differ


def _contrast(images: ImageTable, differing: Ints, first: Floats, second: Floats) -> str:
    one, other = ("{:g}x{:g}".format(*sizes[differing[0]]) for sizes in (first, second))
    name = images.labels[differing[0]]
    return f"different sizes for {counted(len(differing), 'image')}, such as {one} and {other} for {name!r}"


def _labelled_at_declared_size(truth: GroundTruth, pairing: Pairing, differing: Ints, of_files: Floats) -> bool:
    """Whether the files were shrunk after labelling: the labels of many of those images then reach outside them."""
    image = pairing.of_truth[truth.rows.image]
    rows = np.flatnonzero(np.isin(image, differing))
    box = to_xywh(truth.rows.box[rows], truth.layout.order)
    outside = (box[:, :2] + box[:, 2:] > 1.05 * of_files[image[rows]]).any(axis=1)
    return 4 * len(np.unique(image[rows][outside])) > len(differing)


def _sizes_of_files(images: ImageTable, folder: Path, wanted: Ints) -> Floats:
    from detect_eval.formats.image_files import size_of_image

    files, sizes = list_files(folder, IMAGE_SUFFIXES), np.full((len(images), 2), np.nan)
    found = match_names([images.labels[image] for image in wanted.tolist()], files, str(folder))
    for image, file in zip(wanted.tolist(), found.tolist(), strict=True):
        if file >= 0:
            sizes[image] = size_of_image(folder / files[file])
    return sizes


def _given_sizes(given: ImageSizes, images: ImageTable) -> Floats:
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
    source = str(given) if isinstance(given, Path) else "--image-sizes"
    found = match_names(images.labels, keys, source)
    if images.known_by != "name":
        found = max(match_ids(images, ImageTable(ids=keys)), found, key=lambda place: np.count_nonzero(place >= 0))
    if len(images) and (found < 0).all():
        raise InputError(
            f"{source}: no size is for an evaluated image. It names {examples(keys) or 'none'}, and the ground truth "
            f"has {examples(images.labels)}. Write the images' names or ids as the ground truth does."
        )
    return np.concatenate([sizes, [[np.nan, np.nan]]])[found]
