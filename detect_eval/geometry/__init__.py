"""A geometry gives areas, the pairs worth trying and their similarity. Nothing here knows of scores or matching."""

import numpy as np

from detect_eval.data.dataset import Dataset
from detect_eval.geometry.shapes import BOX, Geometry, Shapes
from detect_eval.messages import InputError
from detect_eval.options.matching import MatchingOptions


def geometry_of(dataset: Dataset, options: MatchingOptions) -> Geometry:
    """The geometry that the options name; by default rotated where both sides are, else box."""
    both_rotated = dataset.objects.corners is not None and dataset.predictions.corners is not None
    name = options.geometry or ("rotated" if both_rotated else "box")
    if name != "box" and options.pixel_ends == "inclusive":
        raise InputError(f"Only upright boxes have inclusive ends, not the {name} geometry. Leave out --pixel-ends.")
    # Each loads its own libraries, so only the one in use is imported.
    if name == "mask":
        from detect_eval.geometry.masks import mask_geometry

        return mask_geometry(dataset)
    if name in ("rotated", "polygon"):
        from detect_eval.geometry.polygons import polygon_geometry, rotated_geometry

        return rotated_geometry(dataset) if name == "rotated" else polygon_geometry(dataset)
    return _box_geometry(dataset, options)


def _box_geometry(dataset: Dataset, options: MatchingOptions) -> Geometry:
    boxes = [dataset.predictions.box, dataset.objects.box]
    if options.inclusive_ends:
        if not dataset.in_pixels:
            raise InputError(
                "Inclusive pixel ends (the VOC protocol's default) need pixels, and both inputs are normalised. "
                "Give the sizes with --images or --image-sizes, or pass --pixel-ends exclusive."
            )
        boxes = [box + np.array([0, 0, 1, 1]) for box in boxes]
    return Geometry(BOX, Shapes.of_boxes(boxes[0]), Shapes.of_boxes(boxes[1]), dataset.objects.crowd)
