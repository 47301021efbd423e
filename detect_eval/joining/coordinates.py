"""Each image's size, and one side's boxes, corners and outlines in the common coordinates."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.data.boxes import move_score, to_xywh
from detect_eval.data.dataset import Detections, Objects, Rows
from detect_eval.data.inputs import ImageTable, Input, Key, Predictions
from detect_eval.formats.source import IMAGE_SUFFIXES, list_files
from detect_eval.joining.images import match_ids, match_names
from detect_eval.joining.pairing import Pairing
from detect_eval.messages import InputError, counted, examples
from detect_eval.options.reading import ImageSizes, Layout

AnyRows = TypeVar("AnyRows", bound=Rows)


def with_score_placed(rows: AnyRows, read_as: Layout, layout: Layout) -> AnyRows:
    """Rows of text that were read with the score in one place, with it in the layout's."""
    if not isinstance(rows, Detections) or read_as.score in (None, layout.score):
        return rows
    box, score = move_score(rows.box, rows.score, read_as.score, layout.score)
    changes: dict[str, Any] = {"box": box, "score": score}
    return replace(rows, **changes)


def in_common_coordinates(rows: AnyRows, layout: Layout, sizes: Floats | None) -> AnyRows:
    """Boxes as left, top, width and height; in pixels if there are sizes, which `rows.image` indexes."""
    box = to_xywh(rows.box, layout.order)
    if not layout.normalised or (sizes is None and rows.segments is None):
        return replace(rows, box=box)
    scale = np.ones_like(box) if sizes is None else np.tile(sizes, 2).take(rows.image, axis=0)
    changes: dict[str, Any] = {}
    if rows.corners is not None:
        changes["corners"] = rows.corners * scale[:, None, :2]
    if rows.keypoints is not None:
        changes["keypoints"] = rows.keypoints * np.insert(scale[:, None, :2], 2, 1, axis=2)
    if rows.segments is not None:
        changes["segments"] = np.fromiter(map(_scaled_outline, rows.segments, scale[:, :2]), object, len(rows))
    if isinstance(rows, Objects) and rows.area is not None:
        changes["area"] = np.where(rows.area <= 1, rows.area * scale[:, 0] * scale[:, 1], rows.area)
    return replace(rows, box=np.multiply(box, scale, out=scale), **changes)


def _scaled_outline(segment: Any, size: Floats) -> Any:
    """Run-length codes are in pixels already. A broken outline is left for the geometry to refuse."""
    try:
        rings = msgspec.json.decode(segment) if isinstance(segment, msgspec.Raw) else segment
        if not isinstance(rings, list):
            return segment
        return [(np.asarray(ring, np.float64).reshape(-1, 2) * size).ravel().tolist() for ring in rings]
    except (ValueError, TypeError, msgspec.MsgspecError):
        return segment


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
