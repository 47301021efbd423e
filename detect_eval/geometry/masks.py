"""Masks, as pycocotools' run-length codes. No mask is ever expanded to an image."""

from itertools import groupby, pairwise
from typing import Any

import msgspec
import numpy as np
from pycocotools import mask as coco_mask

from detect_eval.arrays import Floats, Ints, starts_run
from detect_eval.data.dataset import Dataset
from detect_eval.errors import InputError
from detect_eval.geometry.run_lengths import fill_their_images
from detect_eval.geometry.segments import Rings, Side, corners_of, decoded, is_outline
from detect_eval.geometry.shapes import Geometry, Shapes
from detect_eval.parallel import thread_map

# pycocotools counts pixels in 32 bits, and `area` fails on longer lists under NumPy 2.
_MAX_PIXELS = 2**32 - 1
_AREAS_AT_ONCE = 255
_CHECKS_AT_ONCE = 1024
_BAD_CODE = "its run-length code is damaged, or does not fit its `size`. Encode the mask again with pycocotools."
_NO_SIZE = "a mask needs its image's size, under 2^32 pixels. Give --images or --image-sizes, or use polygon geometry."

Code = dict[str, Any]


def mask_geometry(dataset: Dataset) -> Geometry:
    sides = Side.both(dataset)
    segments = [
        [None] * len(side.rows) if side.rows.segments is None else [decoded(segment) for segment in side.rows.segments]
        for side in sides
    ]
    coded = [
        checked_codes({row: segment for row, segment in enumerate(own) if isinstance(segment, dict)}, side)
        for side, own in zip(sides, segments, strict=True)
    ]
    sizes = _image_sizes(sides, coded)
    notes: list[str] = []
    predictions, objects = (_masks(*each, sizes, notes) for each in zip(sides, segments, coded, strict=True))
    return Geometry("mask", predictions, objects, dataset.objects.crowd, _overlap, tuple(notes))


def checked_codes(segments: dict[int, Any], side: Side) -> dict[int, Code]:
    """Run-length codes of either form, by row, as compressed codes that pycocotools can safely take."""
    codes = {}
    for row, segment in segments.items():
        try:
            codes[row] = compressed(segment)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise side.error(row, _BAD_CODE) from None
    rows, counts = list(codes), [code["counts"] for code in codes.values()]
    pixels = np.array([code["size"][0] * code["size"][1] for code in codes.values()], np.int64)

    def check(start: int) -> None:
        some = slice(start, start + _CHECKS_AT_ONCE)
        whole = fill_their_images(counts[some], pixels[some])
        if not whole.all():
            raise side.error(rows[start + int(whole.argmin())], _BAD_CODE)

    thread_map(check, range(0, len(rows), _CHECKS_AT_ONCE))
    return codes


def compressed(segment: dict[str, Any]) -> Code:
    (height, width), counts = map(int, segment["size"]), segment["counts"]
    if min(height, width) < 1 or height * width > _MAX_PIXELS:
        raise ValueError
    if not isinstance(counts, str | bytes):
        runs: Any = {
            "size": [height, width],
            "counts": msgspec.convert(list(map(float, counts)), list[int], strict=False),
        }
        if sum(runs["counts"]) != height * width:
            raise ValueError
        counts = coco_mask.frPyObjects(runs, height, width)["counts"]
    return {"size": [height, width], "counts": counts.encode() if isinstance(counts, str) else counts}


def _image_sizes(sides: tuple[Side, Side], coded: list[dict[int, Code]]) -> Ints:
    """Per image, height and width: as known, else as its masks say, else 0. All of an image's masks must agree."""
    dataset = sides[0].dataset
    if not dataset.in_pixels:
        raise InputError("Masks need pixels, and both inputs are normalised. Give --images or --image-sizes.")
    sizes = np.nan_to_num(dataset.images.sizes[:, ::-1]).astype(np.int64)
    for side, codes in reversed(list(zip(sides, coded, strict=True))):
        rows = np.array(list(codes), np.int64)
        image, own = side.rows.image.take(rows), np.array([code["size"] for code in codes.values()]).reshape(-1, 2)
        unknown = sizes[image, 0] == 0
        sizes[image[unknown]] = own[unknown]
        for wrong in np.flatnonzero((sizes[image] != own).any(axis=1))[:1]:
            (height, width), (image_height, image_width) = own[wrong], sizes[image[wrong]]
            cause = f"its mask is {width}x{height} but the image is {image_width}x{image_height}."
            raise side.error(int(rows[wrong]), f"{cause} Scale the masks back to the original image before saving.")
    return sizes


def _masks(side: Side, segments: list[Any], codes: dict[int, Code], sizes: Ints, notes: list[str]) -> Shapes:
    rows = side.rows
    outlines = {row: segment for row, segment in enumerate(segments) if is_outline(segment)}
    plain = [row for row in range(len(rows)) if row not in outlines and row not in codes]
    if plain:
        outlines |= zip(plain, corners_of(rows)[plain].reshape(-1, 1, 8), strict=True)
        if rows.corners is None:
            notes.append(f"{len(plain):,} of {len(rows):,} {side.noun}s have no mask, so their boxes stand in.")

    masks: list[Any] = [codes.get(row) for row in range(len(rows))]
    rings = Rings.of(outlines, side)
    by_row = {
        row: [ring for _, ring in own]
        for row, own in groupby(zip(rings.row.tolist(), rings.split(), strict=True), key=lambda entry: entry[0])
    }
    size_of_row = sizes.take(rows.image, axis=0).tolist()
    for row in outlines:
        height, width = size_of_row[row]
        if not 0 < height * width <= _MAX_PIXELS:
            raise side.error(
                row,
                _NO_SIZE,
            )
        drawn: Any = [ring.ravel() for ring in by_row.get(row, [np.zeros((3, 2))])]
        parts = coco_mask.frPyObjects(drawn, height, width)
        masks[row] = parts[0] if len(parts) == 1 else coco_mask.merge(parts)

    areas = [coco_mask.area(masks[start : start + _AREAS_AT_ONCE]) for start in range(0, len(masks), _AREAS_AT_ONCE)]
    area = np.concatenate([np.zeros(0), *areas])
    if empty := np.count_nonzero(area == 0):
        notes.append(f"Masks with no pixels, which match nothing: {empty:,} among the {side.noun}s.")
    box = np.asarray(coco_mask.toBbox(masks), np.float64) if masks else np.zeros((0, 4))
    return Shapes(box, area, np.fromiter(masks, object, len(masks)))


def _overlap(pairs: Geometry) -> Floats:
    """One call to pycocotools for each run of pairs that share their object."""
    assert pairs.predictions.detail is not None and pairs.objects.detail is not None
    predictions, objects, crowd = pairs.predictions.detail.tolist(), pairs.objects.detail.tolist(), pairs.crowd.tolist()
    identity = np.fromiter(map(id, objects), np.uint64, len(objects))
    edges = [*np.flatnonzero(starts_run(identity)).tolist(), len(objects)]
    overlap = np.empty((len(objects), 1))
    for start, stop in pairwise(edges):
        overlap[start:stop] = coco_mask.iou(predictions[start:stop], [objects[start]], [crowd[start]])
    return overlap.ravel()
