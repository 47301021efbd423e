"""Apply the options that say what counts: some classes, all as one, ignore regions, a minimum size and a region."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.dataset import ANY_CLASS, Detections, Images, Objects, Rows
from detect_eval.data.inputs import ClassTable, GroundTruth
from detect_eval.geometry.shapes import BOX, Geometry, Shapes, candidate_pairs
from detect_eval.joining.class_names import DROPPED, loosely
from detect_eval.joining.classes import JoinedClasses
from detect_eval.joining.regions import camera_of_each_image, region_polygons
from detect_eval.messages import InputError, Note, Option, counted, did_you_mean, examples, info, mention, warning
from detect_eval.options.reading import ScopeOptions

# LVIS's classes are rare, common or frequent.
_FREQUENCIES = "rcf"
# FPs inside ignored objects are counted in a sample: the first images, up to about this many objects.
_SAMPLE_OBJECTS = 2000
# The sample has few enough predictions to make at most this many pairs with objects.
_SAMPLE_PAIRS = 200_000
# The overlap at which a sampled prediction matches an object, or is inside an ignored one.
_SAMPLE_IOU = 0.5
# `ignore_regions` is suggested if it would ignore at least this number, and this share, of the sampled FPs.
_MIN_INSIDE_IGNORED, _MIN_SHARE_INSIDE_IGNORED = 5, 0.2


def counted_classes(joined: JoinedClasses, truth: ClassTable, options: ScopeOptions) -> JoinedClasses:
    """Apply `only_classes` and `class_agnostic`."""
    kept = list(range(len(joined.names)))
    if options.only_classes:
        kept = sorted({_index_of_class(name, joined, truth) for name in options.only_classes})
    elif not options.class_agnostic:
        return joined
    lookup = np.full(len(joined.names) + 2, DROPPED)  # The extra entries are for DROPPED, which is -2.
    lookup[kept] = 0 if options.class_agnostic else np.arange(len(kept))
    names = ("object",) if options.class_agnostic else tuple(joined.names[index] for index in kept)
    return JoinedClasses(names, lookup[joined.of_truth], lookup[joined.of_predictions])


def _index_of_class(name: str, joined: JoinedClasses, truth: ClassTable) -> int:
    """Find a class by its evaluated name, or else by its id in the ground truth."""
    if name in joined.names:
        return joined.names.index(name)
    indices = [index for index, other in enumerate(joined.names) if loosely(other) == loosely(name)]
    indices = indices or [int(joined.of_truth[label]) for label, id_ in enumerate(truth.ids or ()) if str(id_) == name]
    if len(indices) != 1 or indices[0] < 0:
        hint = did_you_mean(name, joined.names) or f"The classes are {examples(joined.names, 5)}."
        problem = f" names {name!r}, which is not an evaluated class. {hint}"
        raise InputError(mention("only_classes"), problem, code="unknown-class")
    return indices[0]


def with_joined_names(
    image_fields: Mapping[str, Sequence[Any]], truth: GroundTruth, classes: JoinedClasses
) -> tuple[Mapping[str, Sequence[Any]], Mapping[str, Any]]:
    """Return the images' fields and the ground truth's facts, with the evaluated names in LVIS's lists of classes."""
    class_lists = [name for name in image_fields if name.endswith("_category_ids")]
    if not class_lists and "class_frequency" not in truth.facts:
        return image_fields, truth.facts
    indices = zip(truth.classes.labels, classes.of_truth.tolist(), strict=True)
    new_name = {old: classes.names[index] for old, index in indices if index >= 0}
    if list(new_name.items()) == [(name, name) for name in truth.classes.labels]:
        return image_fields, truth.facts
    merged_from: dict[str, set[str]] = {}
    for old, new in new_name.items():
        merged_from.setdefault(new, set()).add(old)

    def renamed(names: Sequence[str] | None, *, are_absent: bool) -> list[str] | None:
        """A merged class is known to be absent from an image only if all its parts are."""
        if names is None:
            return None
        evaluated = dict.fromkeys(new_name[name] for name in names if name in new_name)
        return [name for name in evaluated if not are_absent or merged_from[name] <= set(names)]

    columns = {
        field: [renamed(names, are_absent=field.startswith("neg")) for names in image_fields[field]]
        for field in class_lists
    }
    facts = dict(truth.facts)
    if "class_frequency" in facts:
        # A merged class is as frequent as its most frequent part, which comes last.
        rarest_first = sorted(facts["class_frequency"].items(), key=lambda entry: _FREQUENCIES.find(entry[1]))
        facts["class_frequency"] = {new_name[old]: frequency for old, frequency in rarest_first if old in new_name}
    return {**image_fields, **columns}, facts


class Scope(Struct, frozen=True, kw_only=True):
    """Which boxes count. A box out of scope is never an FN or an FP, but such a prediction can still be a TP."""

    class_agnostic: bool
    ignore_regions: bool
    min_size: float | None
    polygons: Sequence[Floats]
    polygon_of_image: Ints
    """Per image, its index in `polygons`; -1 where the whole image counts. Empty without a region."""
    scale: Floats
    """Per image, the width and height that divide its coordinates to give those of its polygon."""

    @classmethod
    def of(cls, images: Images, options: ScopeOptions, metadata: Path | None, *, in_pixels: bool) -> Self:
        polygons = {} if options.region is None else region_polygons(options.region)
        of_image = camera_of_each_image(list(polygons), images, metadata) if polygons else np.zeros(0, np.int64)
        is_normalised = np.array([*(np.abs(polygon).max() <= 1 for polygon in polygons.values()), False])[of_image]
        scale = np.where(is_normalised[:, None] & in_pixels, images.sizes[: len(of_image)], 1.0)
        needs_pixels = options.min_size or not is_normalised[of_image >= 0].all()
        if np.isnan(scale).any() or (needs_pixels and not in_pixels):
            raise InputError(
                mention("min_size" if options.min_size and not in_pixels else "region"),
                " needs the images' sizes, to relate pixels and normalised coordinates. Give them with ",
                Option("images"),
                " or ",
                Option("image_sizes"),
                ".",
                code="needs-image-sizes",
            )
        return cls(
            class_agnostic=bool(options.class_agnostic),
            ignore_regions=bool(options.ignore_regions),
            min_size=options.min_size,
            polygons=list(polygons.values()),
            polygon_of_image=of_image,
            scale=scale,
        )

    def _out_of_scope(self, rows: Rows) -> Bools | None:
        """A box's size is the square root of its area, as in COCO's size ranges. Its position is its centre."""
        if not (self.min_size or self.polygons):
            return None
        out: Bools = rows.box[:, 2] * rows.box[:, 3] < (self.min_size or 0) ** 2
        if self.polygons:
            import shapely

            polygon = self.polygon_of_image[rows.image]
            bounded = np.flatnonzero(polygon >= 0)
            centre = (rows.box[bounded, :2] + rows.box[bounded, 2:] / 2) / self.scale[rows.image[bounded]]
            shapes = shapely.make_valid([shapely.Polygon(points) for points in self.polygons])
            shapely.prepare(shapes)
            out[bounded] |= ~shapely.intersects_xy(shapes[polygon[bounded]], *centre.T)
        return out

    def of_objects(self, objects: Objects) -> Objects:
        """Mark the objects that are out of scope as ignored."""
        out = self._out_of_scope(objects)
        return objects if out is None else replace(objects, ignored=objects.ignored | out, left_out=out)

    def of_predictions(self, predictions: Detections) -> Detections:
        """Mark the predictions that are out of scope as optional."""
        out = self._out_of_scope(predictions)
        return predictions if out is None else replace(predictions, optional=out)

    def notes(self, objects: Objects, predictions: Detections) -> Iterator[Note]:
        """Yield notes on what is out of scope. `objects` must not have passed through `of_objects` yet."""
        if (out := self._out_of_scope(objects)) is not None:
            reasons = [f"smaller than {self.min_size:g} pixels"] if self.min_size else []
            if self.polygons:
                reasons.append("outside the region")
            out = out[~objects.ignored]
            yield info(
                "out-of-scope",
                f"Objects {' or '.join(reasons)} are ignored: {np.count_nonzero(out):,} of {len(out):,}. So are such "
                "predictions, unless they match another object.",
            )
        if unbounded := int(np.count_nonzero(self.polygon_of_image < 0)):
            problem = f" has no polygon for {counted(unbounded, 'image')}, where everything counts."
            yield warning("images-without-region", mention("region"), problem)
        if self.ignore_regions and not objects.ignored.any():
            reason = " has no effect, since the ground truth marks no object as ignored or as a crowd."
            yield warning("option-without-effect", mention("ignore_regions"), reason)
        if not self.ignore_regions and (objects.ignored != objects.crowd).any():
            yield from _suggest_ignore_regions(objects, predictions)


def _suggest_ignore_regions(objects: Objects, predictions: Detections) -> Iterator[Note]:
    """Warn if many confident false positives in the first images lie inside ignored objects."""
    last_image = objects.image[min(len(objects), _SAMPLE_OBJECTS) - 1]
    objects = objects.take(slice(np.searchsorted(objects.image, last_image, "right")))
    confident = min(2 * len(objects), _SAMPLE_PAIRS // np.bincount(objects.image).max())
    score = predictions.score[: np.searchsorted(predictions.image, last_image, "right")]
    predictions = predictions.take(np.sort(np.argsort(-score, kind="stable")[:confident]))
    shapes = Shapes.of_boxes(predictions.box), Shapes.of_boxes(objects.box)
    matching, inside = (
        candidate_pairs(Geometry(BOX, *shapes, is_region), predictions.image, objects.image, _SAMPLE_IOU)
        for is_region in (objects.crowd, objects.ignored)
    )
    true_label = objects.label[matching.object]
    has_right_class = (true_label == ANY_CLASS) | (true_label == predictions.label[matching.prediction])
    is_fp = np.ones(len(predictions), np.bool_)
    is_fp[matching.prediction[has_right_class]] = False
    inside_ignored = np.count_nonzero(is_fp[np.unique(inside.prediction[objects.ignored[inside.object]])])
    if inside_ignored >= max(_MIN_INSIDE_IGNORED, _MIN_SHARE_INSIDE_IGNORED * np.count_nonzero(is_fp)):
        yield warning(
            "predictions-in-ignored-objects",
            f"Of {np.count_nonzero(is_fp):,} sampled false positives, {inside_ignored:,} lie inside objects marked as "
            "ignored. If those mark regions, as in pedestrian data sets, pass ",
            Option("ignore_regions", True),
            ".",
        )
