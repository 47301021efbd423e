"""Geometries: each supplies areas, candidate pairs and their similarity. Nothing here depends on scores or matching."""

import numpy as np

from detect_eval.data.dataset import Dataset
from detect_eval.data.inputs import Input
from detect_eval.geometry.shapes import BOX, Geometry, Shapes
from detect_eval.messages import InputError, Note, Option, Text, mention, warning
from detect_eval.options.matching import MatchingOptions


def geometry_of(dataset: Dataset, options: MatchingOptions) -> Geometry:
    """Return the geometry that the options name. The default is "rotated" if both inputs are rotated, else "box"."""
    both_rotated = dataset.objects.corners is not None and dataset.predictions.corners is not None
    name = options.geometry or ("rotated" if both_rotated else "box")
    as_ultralytics = options.rules.ultralytics_shapes
    if name != "box" and options.pixel_ends == "inclusive":
        problem = f"Only axis-aligned boxes have inclusive ends, not the {name} geometry. Leave out "
        raise InputError(problem, mention("pixel_ends"), ".", code="conflicting-options")
    if name in ("mask", "keypoints", "centre") and not dataset.in_pixels:
        raise _needs_pixels(
            dataset, mention("geometry", name), Option("geometry", "polygon" if name == "mask" else "box")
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


def shape_notes(truth: Input, predictions: Input, options: MatchingOptions) -> list[Note]:
    """Warn of shapes that both inputs have and the default geometry does not compare. Refuse points for an IoU."""
    for source in (truth, predictions):
        if source.facts.get("points") and options.geometry != "centre":
            problem = f"{source.origin.name}: these are points, which overlap nothing. Match them by distance, with "
            fix = Option("geometry", "centre"), " and ", Option("max_distance"), "."
            raise InputError(problem, fix, code="points-need-distance")
    if options.geometry is not None:
        return []
    notes = []
    if truth.has_segments and predictions.has_segments:
        text = "Both inputs have masks or polygons, but boxes were compared. To compare the masks, pass "
        notes.append(warning("masks-not-used", text, Option("geometry", "mask"), "."))
    if truth.rows.keypoints is not None and predictions.rows.keypoints is not None:
        text = "Both inputs have keypoints, but boxes were compared. To compare the keypoints, pass "
        notes.append(warning("keypoints-not-used", text, Option("geometry", "keypoints"), "."))
    return notes


def _needs_pixels(dataset: Dataset, what: Text, alternative: Option) -> InputError:
    if dataset.facts.get("map_units"):
        fix: Text = "the inputs are in map coordinates. Pass ", alternative, "."
    else:
        sizes = Option("images"), " or ", Option("image_sizes")
        fix = "both inputs are normalised. Give the image sizes with ", sizes, ", or pass ", alternative, "."
    return InputError(what, " needs pixels, but ", fix, code="needs-image-sizes")


def _box_geometry(dataset: Dataset, options: MatchingOptions) -> Geometry:
    boxes = [dataset.predictions.box, dataset.objects.box]
    if options.inclusive_ends:
        if not dataset.in_pixels:
            what = "Counting both ends of a box, as VOC and DOTA do,"
            raise _needs_pixels(dataset, what, Option("pixel_ends", "exclusive"))
        boxes = [box + np.array([0, 0, 1, 1]) for box in boxes]
    return Geometry(BOX, Shapes.of_boxes(boxes[0]), Shapes.of_boxes(boxes[1]), dataset.objects.crowd)
