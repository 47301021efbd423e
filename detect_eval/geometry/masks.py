"""Mask IoU, computed from run lengths. Polygons are rasterised by pycocotools, so that the pixels are the same."""

from itertools import groupby, pairwise
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from detect_eval.arrays import Floats, Ints, blocks, offsets
from detect_eval.data.dataset import Dataset
from detect_eval.data.masks import MAX_PIXELS, Masks, shared_pixels
from detect_eval.data.run_lengths import Segments
from detect_eval.geometry.segments import NamedRows, Rings, corners_of
from detect_eval.geometry.shapes import Geometry, Measure, Regions, Shapes
from detect_eval.messages import Note, Option, info, warning
from detect_eval.parallel import process_map

_LETTERS_AT_ONCE = 1 << 18
_POLYGONS_AT_ONCE, _MIN_POLYGONS_FOR_PROCESSES = 256, 2000


def mask_geometry(dataset: Dataset) -> Geometry:
    # Per image, the height and width: as known, else as its masks say, else 0.
    sizes = np.nan_to_num(dataset.images.sizes[:, ::-1]).astype(np.int64)
    predictions, objects = NamedRows.both(dataset)
    true_segments, predicted_segments = _checked_segments(objects, sizes), _checked_segments(predictions, sizes)
    notes: list[Note] = []
    true = _shapes(objects, true_segments, sizes, notes)
    predicted = _shapes(predictions, predicted_segments, sizes, notes)
    if np.abs(predicted.box - dataset.predictions.box).max(initial=0) > 1:
        text = (
            "The predictions have their own boxes beside their masks. APs, APm and APl use the masks' areas here; "
            "pycocotools would use the boxes' areas."
        )
        notes.append(info("mask-areas", text))
    measure = Measure("mask", "mask IoU", stated_areas=True)
    return _MaskGeometry(measure, predicted, true, dataset.objects.crowd, tuple(notes))


def _checked_segments(source: NamedRows, sizes: Ints) -> Segments:
    """Return the segments, after checking that each mask has its image's size. Unknown `sizes` are filled in."""
    segments = source.segments()
    image, size = source.rows.image.take(segments.rows), segments.masks.size
    unknown = sizes[:, 0].take(image) == 0
    sizes[image[unknown]] = size[unknown]
    if (differs := sizes.take(image, axis=0) != size).any():
        wrong = differs.any(axis=1).argmax()
        (height, width), (image_height, image_width) = size[wrong], sizes[image[wrong]]
        raise source.error(
            int(segments.rows[wrong]),
            f"its mask is {width}x{height} but the image is {image_width}x{image_height}. "
            "Scale the masks back to the original image before saving.",
            code="mask-size",
        )
    return segments


def _shapes(source: NamedRows, segments: Segments, sizes: Ints, notes: list[Note]) -> Shapes:
    """Return a mask for every row: its own, else that of its polygons, else that of its box."""
    rows, masks = source.rows, segments.masks
    if len(masks) < len(rows):
        unmasked = np.delete(np.arange(len(rows)), segments.rows)
        outlines = {row: segments.outlines.get(row) for row in unmasked.tolist()}
        if only_box := [row for row, outline in outlines.items() if outline is None]:
            outlines |= zip(only_box, corners_of(rows)[only_box].reshape(-1, 1, 8).tolist(), strict=True)
            if rows.corners is None:
                notes.append(source.boxes_used(len(only_box), "mask"))
        masks = Masks.concatenate([masks, *_rasterised(source, outlines, unmasked, sizes)])
        masks = masks.take(np.argsort(np.concatenate([segments.rows, unmasked]), kind="stable"))
    if empty := np.count_nonzero(masks.area == 0):
        text = f"{empty:,} of {len(rows):,} {source.noun}s have a mask with no pixels, which matches nothing."
        notes.append(warning("empty-shapes", text))
    return Shapes(masks.box.astype(np.float64), masks.area.astype(np.float64), masks)


def _rasterised(source: NamedRows, outlines: dict[int, Any], rows: Ints, sizes: Ints) -> list[Masks]:
    """Return the masks of some rows' polygons, in batches."""
    size = sizes.take(source.rows.image.take(rows), axis=0)
    pixels = size.prod(axis=1, dtype=np.float64)
    if (impossible := (pixels == 0) | (pixels > MAX_PIXELS)).any():
        fix = "Pass ", Option("images"), " or ", Option("image_sizes"), ", or use ", Option("geometry", "polygon"), "."
        problem = "a mask needs its image's size, which must be under 2^32 pixels. "
        raise source.error(int(rows[impossible.argmax()]), problem, fix, code="needs-image-sizes")

    def rasterise(first: int) -> Masks:
        batch, batch_size = rows[first : first + _POLYGONS_AT_ONCE], size[first : first + _POLYGONS_AT_ONCE]
        rings = Rings.of({row: outlines[row] for row in batch.tolist()}, source)
        flat, edges = rings.points.ravel(), [*np.searchsorted(rings.row, batch).tolist(), len(rings.row)]
        numbers = [flat[start:stop] for start, stop in pairwise((2 * rings.edges).tolist())]
        codes: list[bytes] = []
        for (height, width), same_size in groupby(batch_size.tolist()):
            codes += _codes(numbers, edges[len(codes) : len(codes) + len(list(same_size)) + 1], height, width)
        return Masks.from_codes(codes, batch_size)

    # pycocotools holds the GIL, so threads would not help.
    each = process_map if len(rows) > _MIN_POLYGONS_FOR_PROCESSES else map
    return list(each(rasterise, range(0, len(rows), _POLYGONS_AT_ONCE)))


def _codes(rings: list[Any], edges: list[int], height: int, width: int) -> list[Any]:
    """Return the compressed RLE of each shape, given where its rings start. All are in images of one size."""
    # The empty ring at the end is the mask of a shape that has no rings.
    parts: Any = coco_mask.frPyObjects([*rings[edges[0] : edges[-1]], [0] * 6], height, width)
    shapes = (parts[start - edges[0] : stop - edges[0]] or parts[-1:] for start, stop in pairwise(edges))
    return [(own[0] if len(own) == 1 else coco_mask.merge(own))["counts"] for own in shapes]


class _MaskGeometry(Regions):
    def intersection(self, needed: Floats) -> Floats:
        if len(needed) == 0:
            return needed
        predictions, objects = self.predictions.detail, self.objects.detail
        letters = offsets(np.diff(predictions.span + objects.span).ravel())
        shared = [shared_pixels(predictions[pairs], objects[pairs]) for pairs in blocks(letters, _LETTERS_AT_ONCE)]
        return np.concatenate(shared, dtype=np.float64)
