"""A geometry gives areas, the pairs worth trying and their similarity. Nothing here knows of scores or matching."""

import numpy as np

from detect_eval.data.dataset import Dataset
from detect_eval.data.inputs import Input
from detect_eval.geometry.shapes import BOX, Geometry, Shapes
from detect_eval.messages import InputError
from detect_eval.options.matching import MatchingOptions


def geometry_of(dataset: Dataset, options: MatchingOptions) -> Geometry:
    """The geometry that the options name; by default rotated where both sides are, else box."""
    both_rotated = dataset.objects.corners is not None and dataset.predictions.corners is not None
    name = options.geometry or ("rotated" if both_rotated else "box")
    as_ultralytics = options.rules.ultralytics_shapes
    if name != "box" and options.pixel_ends == "inclusive":
        raise InputError(f"Only upright boxes have inclusive ends, not the {name} geometry. Leave out --pixel-ends.")
    if name in ("mask", "keypoints", "centre") and not dataset.in_pixels:
        raise InputError(
            f"--geometry {name} needs pixels, and both inputs are normalised. Give --images or --image-sizes."
        )
    # Each loads its own libraries, so only the one in use is imported.
    if name == "mask":
        from detect_eval.geometry.masks import mask_geometry

        return mask_geometry(dataset)
    if name == "polygon":
        from detect_eval.geometry.polygons import polygon_geometry

        return polygon_geometry(dataset)
    if name == "rotated":
        from detect_eval.geometry.rotated import gaussian_geometry, rotated_geometry

        return gaussian_geometry(dataset) if as_ultralytics else rotated_geometry(dataset)
    if name in ("keypoints", "centre"):
        from detect_eval.geometry.points import centre_geometry, keypoint_geometry

        if options.max_distance is not None:
            return centre_geometry(dataset, options.max_distance)
        return keypoint_geometry(dataset, options.keypoint_sigmas, as_ultralytics=as_ultralytics)
    return _box_geometry(dataset, options)


def shape_notes(truth: Input, predictions: Input, options: MatchingOptions) -> list[str]:
    """Notes on what both sides hold and the default geometry does not compare. Refuses points that it cannot."""
    for side in (truth, predictions):
        if side.facts.get("points") and options.geometry != "centre":
            raise InputError(
                f"{side.origin.name}: these are points, which overlap nothing. Match them by distance, with "
                "--geometry centre and --max-distance."
            )
    held = {
        ("masks or polygons", "mask"): truth.has_segments and predictions.has_segments,
        ("keypoints", "keypoints"): truth.rows.keypoints is not None and predictions.rows.keypoints is not None,
    }
    return [
        f"Both inputs have {shapes}, which were not used. To compare those, pass --geometry {name}."
        for (shapes, name), both in held.items()
        if both and options.geometry is None
    ]


def _box_geometry(dataset: Dataset, options: MatchingOptions) -> Geometry:
    boxes = [dataset.predictions.box, dataset.objects.box]
    if options.inclusive_ends:
        if not dataset.in_pixels:
            raise InputError(
                "Inclusive pixel ends (the default under VOC and DOTA) need pixels, and both inputs are normalised. "
                "Give the sizes with --images or --image-sizes, or pass --pixel-ends exclusive."
            )
        boxes = [box + np.array([0, 0, 1, 1]) for box in boxes]
    return Geometry(BOX, Shapes.of_boxes(boxes[0]), Shapes.of_boxes(boxes[1]), dataset.objects.crowd)
