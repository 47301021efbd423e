"""Masks, as pycocotools' run-length codes. No mask is ever expanded to an image."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from detect_eval.arrays import Floats, Ints, starts_run
from detect_eval.data.dataset import Dataset
from detect_eval.data.run_lengths import MAX_PIXELS, Codes
from detect_eval.geometry.segments import Rings, Side, corners_of
from detect_eval.geometry.shapes import Geometry, Measure, Regions, Shapes
from detect_eval.messages import InputError

_MASK = np.dtype([("counts", object), ("size", np.int64, 2)])
_NO_SIZE = "a mask needs its image's size, under 2^32 pixels. Give --images or --image-sizes, or use polygon geometry."
_OWN_AREAS = (
    "The predictions have boxes of their own beside their masks. Size ranges follow the masks; pycocotools differs "
    "here, and takes the boxes' areas for APs, APm and APl."
)


def mask_geometry(dataset: Dataset) -> Geometry:
    if not dataset.in_pixels:
        raise InputError("Masks need pixels, and both inputs are normalised. Give --images or --image-sizes.")
    # Per image, height and width: as known, else as its masks say, else 0.
    sizes = np.nan_to_num(dataset.images.sizes[:, ::-1]).astype(np.int64)
    sides = Side.both(dataset)[::-1]
    given = [_given_masks(side, sizes) for side in sides]
    notes: list[str] = []
    objects, predictions = (_shapes(side, *own, sizes, notes) for side, own in zip(sides, given, strict=True))
    measure = Measure("mask", "mask IoU", stated_areas=True)
    return _Masks(measure, predictions, objects, dataset.objects.crowd, tuple(notes))


def _given_masks(side: Side, sizes: Ints) -> tuple[np.ndarray[Any, Any], dict[int, Any]]:
    """Each row's code, or None; and the outlines by row. Fills in `sizes`, with which every mask must agree."""
    outlines, coded = side.segments()
    codes, rows = side.checked(coded), np.array(list(coded), np.int64)
    image = side.rows.image.take(rows)
    unknown = sizes[image, 0] == 0
    sizes[image[unknown]] = codes.size[unknown]
    for wrong in np.flatnonzero((sizes[image] != codes.size).any(axis=1))[:1]:
        (height, width), (image_height, image_width) = codes.size[wrong], sizes[image[wrong]]
        cause = f"its mask is {width}x{height} but the image is {image_width}x{image_height}."
        raise side.error(int(rows[wrong]), f"{cause} Scale the masks back to the original image before saving.")
    masks = np.empty(len(side.rows), _MASK)
    masks["counts"][rows] = np.fromiter(codes.counts, object, len(rows))
    return masks, outlines


def _shapes(side: Side, masks: np.ndarray[Any, Any], outlines: dict[int, Any], sizes: Ints, notes: list[str]) -> Shapes:
    rows = side.rows
    masks["size"] = sizes.take(rows.image, axis=0)
    to_draw = np.flatnonzero(~masks["counts"].astype(np.bool_)).tolist()
    if plain := [row for row in to_draw if row not in outlines]:
        outlines |= zip(plain, corners_of(rows)[plain].reshape(-1, 1, 8), strict=True)
        if rows.corners is None:
            notes.append(f"{len(plain):,} of {len(rows):,} {side.noun}s have no mask, so their boxes stand in.")

    rings = Rings.of(outlines, side)
    rings_of_row: defaultdict[int, Any] = defaultdict(list)
    for row, ring in zip(rings.row.tolist(), rings.split(), strict=True):
        rings_of_row[row].append(ring.ravel())
    for row, (height, width) in zip(to_draw, masks["size"][to_draw].tolist(), strict=True):
        if not 0 < height * width <= MAX_PIXELS:
            raise side.error(row, _NO_SIZE)
        parts = coco_mask.frPyObjects(rings_of_row.get(row, [np.zeros(6)]), height, width)
        masks["counts"][row] = (parts[0] if len(parts) == 1 else coco_mask.merge(parts))["counts"]

    codes = _codes(masks)
    area = codes.areas()
    if empty := np.count_nonzero(area == 0):
        notes.append(f"Masks with no pixels, which match nothing: {empty:,} among the {side.noun}s.")
    box = codes.boxes()
    if side.rows is side.dataset.predictions and not np.allclose(box, rows.box, atol=1):
        notes.append(_OWN_AREAS)
    return Shapes(box, area, masks)


def _codes(masks: Any) -> Codes:
    return Codes(masks["counts"].tolist(), masks["size"])


class _Masks(Regions):
    def intersection(self, needed: Floats) -> Floats:
        """One call to pycocotools for each run of pairs that share their object."""
        predictions, objects = _codes(self.predictions.detail), _codes(self.objects.detail)
        another = starts_run(np.fromiter(objects.counts, object, len(needed))) | starts_run(objects.size[:, 0])
        covered = np.empty((len(needed), 1))
        for start, stop in pairwise([*np.flatnonzero(another).tolist(), len(needed)]):
            target = objects.for_pycocotools(start, start + 1)
            covered[start:stop] = coco_mask.iou(predictions.for_pycocotools(start, stop), target, [True])
        return np.rint(covered.ravel() * self.predictions.area)
