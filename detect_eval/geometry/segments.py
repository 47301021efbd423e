"""Polygons as flat arrays of points, and messages about the shape in a row."""

from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints, offsets, packed_rows
from detect_eval.data.boxes import upright_corners
from detect_eval.data.dataset import Dataset, Rows
from detect_eval.data.masks import Masks, rectangles
from detect_eval.data.run_lengths import BAD_SEGMENT, Segments, decoded
from detect_eval.messages import InputError, Note, Text, warning

# No image is this large; pycocotools would try to draw the edge pixel by pixel.
MAX_COORDINATE = 10_000_000
_BAD_POLYGON = f"its polygon is not [[x1, y1, x2, y2, ...], ...] with numbers under {MAX_COORDINATE:,}. Correct it."


class NamedRows(NamedTuple):
    """The objects or the predictions of a data set, for messages that name a row."""

    dataset: Dataset
    rows: Rows
    noun: str

    @classmethod
    def both(cls, dataset: Dataset) -> tuple["NamedRows", "NamedRows"]:
        return cls(dataset, dataset.predictions, "prediction"), cls(dataset, dataset.objects, "object")

    def error(self, row: int, *problem: Text, code: str) -> InputError:
        image = int(self.rows.image[row])
        nth = row - int(np.searchsorted(self.rows.image, image)) + 1
        source = "The predictions" if self.noun == "prediction" else "The ground truth"
        where = f"{source}, image {self.dataset.images.names[image]!r}, {self.noun} {nth}: "
        return InputError(where, problem, code=code)

    def boxes_used(self, count: int, shape: str) -> Note:
        text = f"{count:,} of {len(self.rows):,} {self.noun}s have no {shape}, so their boxes were compared instead."
        return warning("shapes-missing", text)

    def segments(self) -> Segments:
        return Segments.of(self.rows.segments, lambda row: self.error(row, BAD_SEGMENT, code="bad-segmentation"))


def corners_of(rows: Rows) -> Floats:
    """Return the (N, 4, 2) corners of the rows' rotated boxes, or else of their axis-aligned ones."""
    return upright_corners(rows.box) if rows.corners is None else rows.corners


class Rings(NamedTuple):
    """Closed outlines, concatenated. Those with fewer than three points enclose nothing and are left out."""

    points: Floats
    edges: Ints
    """Where each ring starts in `points`."""
    row: Ints
    """The row that each ring belongs to."""

    @classmethod
    def of(cls, outlines: dict[int, Any], source: NamedRows) -> "Rings":
        """Parse polygons, given by row. Raises an `InputError` that names the first faulty one."""
        try:
            return cls.parse(outlines)
        except (TypeError, ValueError, LookupError):
            for row, outline in outlines.items():
                try:
                    cls.parse({row: outline})
                except (TypeError, ValueError, LookupError):
                    raise source.error(row, _BAD_POLYGON, code="bad-segmentation") from None
            raise

    @classmethod
    def parse(cls, outlines: dict[int, Any]) -> "Rings":
        nested = list(map(_flat_rings, decoded(outlines.values())))
        rings = list(chain.from_iterable(nested))
        numbers = np.fromiter(map(len, rings), np.int64, len(rings))
        flat = packed_rows(rings)
        if (numbers % 2).any() or not (np.abs(flat) < MAX_COORDINATE).all():
            raise ValueError
        row = np.repeat(np.array(list(outlines), np.int64), np.array([len(rings) for rings in nested], np.int64))
        sizes, usable = numbers // 2, numbers >= 6
        return cls(flat.reshape(-1, 2).compress(np.repeat(usable, sizes), axis=0), offsets(sizes[usable]), row[usable])

    def split(self) -> list[Floats]:
        return [self.points[start:stop] for start, stop in pairwise(self.edges.tolist())]


def _flat_rings(outline: Any) -> Any:
    """Return COCO's `[[x1, y1, x2, y2, ...], ...]`, also for a single ring and for rings written as pairs."""
    if type(outline[0]) is list and len(outline[0]) > 2 and type(outline[0][0]) is float:
        return outline
    if not hasattr(outline[0], "__len__"):
        return [outline]
    if len(outline[0]) and hasattr(outline[0][0], "__len__"):
        return [np.ravel(ring) for ring in outline]
    return [np.ravel(outline)] if all(len(point) == 2 for point in outline) else outline


def traced(masks: Masks, row: int) -> Any:
    """Return the shapely shape that covers exactly the pixels of one mask."""
    import shapely

    left, top, right, bottom = rectangles(masks[row : row + 1]).T
    return shapely.simplify(shapely.union_all(np.atleast_1d(shapely.box(left, top, right, bottom))), 0)
