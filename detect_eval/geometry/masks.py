"""Masks, compared run by run. Polygons are drawn as pycocotools draws them, by pycocotools."""

from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from detect_eval.arrays import Anything, Floats, Ints, blocks, offsets, starts_run
from detect_eval.data.dataset import Dataset
from detect_eval.data.run_lengths import MAX_PIXELS, Runs, Segments, measured, measures
from detect_eval.geometry.segments import Rings, Side, corners_of
from detect_eval.geometry.shapes import Geometry, Measure, Regions, Shapes
from detect_eval.messages import Aside
from detect_eval.parallel import process_map

_LETTERS_AT_ONCE = 1 << 18
_DRAWN_AT_ONCE, _DRAWN_ALONE = 512, 2000
_NO_SIZE = "a mask needs its image's size, under 2^32 pixels. Give --images or --image-sizes, or use polygon geometry."
_OWN_AREAS = (
    "The predictions have boxes of their own beside their masks. Size ranges follow the masks; pycocotools differs "
    "here, and takes the boxes' areas for APs, APm and APl."
)


def mask_geometry(dataset: Dataset) -> Geometry:
    # Per image, height and width: as known, else as its masks say, else 0.
    sizes = np.nan_to_num(dataset.images.sizes[:, ::-1]).astype(np.int64)
    sides = Side.both(dataset)[::-1]
    given = [_given(side, sizes) for side in sides]
    notes: list[str] = []
    objects, predictions = (_shapes(side, own, sizes, notes) for side, own in zip(sides, given, strict=True))
    measure = Measure("mask", "mask IoU", stated_areas=True)
    return _Masks(measure, predictions, objects, dataset.objects.crowd, tuple(notes))


def _given(side: Side, sizes: Ints) -> Segments:
    """Fills in `sizes`, with which every mask must agree."""
    given = side.segments()
    image, size = side.rows.image.take(given.rows), given.measures["size"]
    unknown = sizes[:, 0].take(image) == 0
    sizes[image[unknown]] = size[unknown]
    for wrong in np.flatnonzero(sizes.take(image, axis=0) != size)[:1] // 2:
        (height, width), (image_height, image_width) = size[wrong], sizes[image[wrong]]
        cause = f"its mask is {width}x{height} but the image is {image_width}x{image_height}."
        raise side.error(int(given.rows[wrong]), f"{cause} Scale the masks back to the original image before saving.")
    return given


def _shapes(side: Side, given: Segments, sizes: Ints, notes: list[str]) -> Shapes:
    rows, masks, table = side.rows, given.masks, given.measures
    if len(masks) < len(rows):
        to_draw = np.delete(np.arange(len(rows)), given.rows)
        outlines = {row: given.outlines.get(row) for row in to_draw.tolist()}
        if plain := [row for row, outline in outlines.items() if outline is None]:
            outlines |= zip(plain, corners_of(rows)[plain].reshape(-1, 1, 8).tolist(), strict=True)
            if rows.corners is None:
                notes.append(f"{len(plain):,} of {len(rows):,} {side.noun}s have no mask, so their boxes stand in.")
        masks = np.empty(len(rows), object)
        masks[given.rows], masks[to_draw] = given.masks, _drawn(side, outlines, to_draw, sizes)
        table = measures(masks)

    box, area = table["box"].astype(np.float64), table["area"].astype(np.float64)
    if empty := np.count_nonzero(area == 0):
        notes.append(f"Masks with no pixels, which match nothing: {empty:,} among the {side.noun}s.")
    if side.rows is side.dataset.predictions and np.abs(box - rows.box).max(initial=0) > 1:
        notes.append(Aside(_OWN_AREAS))
    return Shapes(box, area, masks)


def _drawn(side: Side, outlines: dict[int, Any], rows: Ints, sizes: Ints) -> Anything:
    """The measured masks of some rows."""
    size = sizes.take(side.rows.image.take(rows), axis=0)
    pixels = size.prod(axis=1, dtype=np.float64)
    for row in rows[(pixels == 0) | (pixels > MAX_PIXELS)][:1]:
        raise side.error(int(row), _NO_SIZE)

    def draw(first: int) -> list[bytes]:
        some, own_size = rows[first : first + _DRAWN_AT_ONCE], size[first : first + _DRAWN_AT_ONCE]
        rings = Rings.of({row: outlines[row] for row in some.tolist()}, side)
        flat, edges = rings.points.ravel(), [*np.searchsorted(rings.row, some).tolist(), len(rings.row)]
        numbers = [flat[start:stop] for start, stop in pairwise((2 * rings.edges).tolist())]
        codes: list[bytes] = []
        for (height, width), alike in groupby(own_size.tolist()):
            codes += _codes(numbers, edges[len(codes) : len(codes) + len(list(alike)) + 1], height, width)
        return measured(codes, own_size)

    # pycocotools holds the GIL.
    drawn = (process_map if len(rows) > _DRAWN_ALONE else map)(draw, range(0, len(rows), _DRAWN_AT_ONCE))
    return np.fromiter(chain.from_iterable(drawn), object, len(rows))


def _codes(rings: list[Any], edges: list[int], height: int, width: int) -> list[Any]:
    """For images of one size, the code of each shape, given where its rings start."""
    # The ring at the end stands for a shape that has none.
    parts: Any = coco_mask.frPyObjects([*rings[edges[0] : edges[-1]], [0] * 6], height, width)
    shapes = (parts[start - edges[0] : stop - edges[0]] or parts[-1:] for start, stop in pairwise(edges))
    return [(own[0] if len(own) == 1 else coco_mask.merge(own))["counts"] for own in shapes]


class _Masks(Regions):
    def intersection(self, needed: Floats) -> Floats:
        predictions, objects = self.predictions.detail, self.objects.detail
        if len(needed) == 0:
            return needed
        letters = offsets(np.fromiter(map(len, predictions), np.int64, len(needed)))
        return np.concatenate(
            [_shared(predictions[pairs], objects[pairs]) for pairs in blocks(letters, _LETTERS_AT_ONCE)]
        )


def _shared(predictions: Anything, objects: Anything) -> Floats:
    """The pixels that each pair shares. Pairs with the same object mostly stand together."""
    another = starts_run(objects)
    true, predicted = Runs.of(objects[another]), Runs.of(predictions)
    # With the objects' images end to end, this is how many of their pixels lie before each place where a run ends.
    indices = offsets(np.column_stack([true.off, true.on]).ravel())
    covered = np.repeat(offsets(true.on), 2)[:-1]
    image_start = indices.take(2 * true.edges.take(np.cumsum(another) - 1)).astype(np.float64)
    ends = np.empty((len(predicted.on), 2))
    np.add(predicted.ends(), np.repeat(image_start, np.diff(predicted.edges)), out=ends[:, 1])
    np.subtract(ends[:, 1], predicted.on, out=ends[:, 0])
    before = np.interp(ends, indices, covered)
    return predicted.total(before[:, 1] - before[:, 0])
