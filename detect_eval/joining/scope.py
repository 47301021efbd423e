"""What counts: some of the classes, all as one, and only what is large enough or lies in a region."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.dataset import ANY_CLASS, Detections, Images, Objects, Rows
from detect_eval.data.inputs import ClassTable, GroundTruth, number_or_text
from detect_eval.geometry.shapes import BOX, Geometry, Shapes, candidate_pairs
from detect_eval.joining.classes import DROPPED, JoinedClasses, loosely
from detect_eval.joining.metadata import read_metadata
from detect_eval.messages import InputError, counted, did_you_mean, examples
from detect_eval.options.reading import Regions, ScopeOptions, polygons_by_camera

_ROWS_TO_JUDGE = 2000
_MOST_PAIRS = 200_000
_CAMERA = re.compile("cam|video|seq|location|site", re.IGNORECASE)


def counted_classes(joined: JoinedClasses, truth: ClassTable, options: ScopeOptions) -> JoinedClasses:
    """After --only-classes and --class-agnostic."""
    kept = list(range(len(joined.names)))
    if options.only_classes:
        kept = sorted({_place_of(name, joined, truth) for name in options.only_classes})
    elif not options.class_agnostic:
        return joined
    # The two extra entries are those that negative places index.
    lookup = np.full(len(joined.names) + 2, DROPPED)
    lookup[kept] = 0 if options.class_agnostic else np.arange(len(kept))
    names = tuple(joined.names[place] for place in kept)
    names = ("object",) if options.class_agnostic else names
    return JoinedClasses(names, lookup[joined.of_truth], lookup[joined.of_predictions])


def _place_of(name: str, joined: JoinedClasses, truth: ClassTable) -> int:
    """By the name that it is evaluated under, or else by the ground truth's id."""
    if name in joined.names:
        return joined.names.index(name)
    indices = [place for place, other in enumerate(joined.names) if loosely(other) == loosely(name)]
    indices = indices or [int(joined.of_truth[row]) for row, id_ in enumerate(truth.ids or ()) if str(id_) == name]
    if len(indices) != 1 or indices[0] < 0:
        hint = did_you_mean(name, joined.names) or f"The classes are {examples(joined.names, 5)}."
        raise InputError(f"--only-classes names {name!r}, which is not an evaluated class. {hint}")
    return indices[0]


def with_joined_names(
    own_fields: Mapping[str, Sequence[Any]], truth: GroundTruth, classes: JoinedClasses
) -> tuple[Mapping[str, Sequence[Any]], Mapping[str, Any]]:
    """The images' lists of classes and the classes' frequencies, with the names under which they are evaluated."""
    lists = [name for name in own_fields if name.endswith("_category_ids")]
    if not lists and "class_frequency" not in truth.facts:
        return own_fields, truth.facts
    indices = zip(truth.classes.labels, classes.of_truth.tolist(), strict=True)
    new = {old: classes.names[place] for old, place in indices if place >= 0}
    if list(new.items()) == list(zip(truth.classes.labels, truth.classes.labels, strict=True)):
        return own_fields, truth.facts
    parts: dict[str, set[str]] = {}
    for old, name in new.items():
        parts.setdefault(name, set()).add(old)

    def renamed(names: Sequence[str] | None, *, absent: bool) -> list[str] | None:
        """A merged class is known to be absent only if all its parts are."""
        found = dict.fromkeys(new[name] for name in names or () if name in new)
        return None if names is None else [name for name in found if not absent or parts[name] <= set(names)]

    columns = {name: [renamed(each, absent=name.startswith("neg")) for each in own_fields[name]] for name in lists}
    facts = dict(truth.facts)
    if "class_frequency" in facts:
        # A merged class is as frequent as its most frequent part.
        by_frequency = sorted(facts["class_frequency"].items(), key=lambda entry: "rcf".find(entry[1]))
        facts["class_frequency"] = {new[old]: frequency for old, frequency in by_frequency if old in new}
    return {**own_fields, **columns}, facts


@dataclass(frozen=True, eq=False)
class Scope:
    """What is left out is never a miss or a false alarm. Such a prediction may still find an object that counts."""

    class_agnostic: bool
    ignore_regions: bool
    min_size: float | None
    polygons: Sequence[Floats]
    polygon_of_image: Ints
    """-1 where the whole image counts."""
    scale: Floats
    """Per image, what divides its coordinates to give those of its polygon."""

    @classmethod
    def of(cls, images: Images, options: ScopeOptions, metadata: Path | None, *, in_pixels: bool) -> Self:
        polygons = {} if options.region is None else region_polygons(options.region)
        of_image = _polygon_of_image(list(polygons), images, metadata) if polygons else np.zeros(0, np.int64)
        normalised = np.array([np.abs(polygon).max() <= 1 for polygon in polygons.values()] + [False])[of_image]
        scale = np.where(normalised[:, None] & in_pixels, images.sizes[: len(of_image)], 1.0)
        needs_pixels = options.min_size or not normalised[of_image >= 0].all()
        if np.isnan(scale).any() or (needs_pixels and not in_pixels):
            raise InputError(
                f"{'--min-size' if options.min_size and not in_pixels else '--region'} needs the images' sizes, to "
                "relate pixels and normalised coordinates. Give them with --images or --image-sizes."
            )
        switches = bool(options.class_agnostic), bool(options.ignore_regions)
        return cls(*switches, options.min_size, list(polygons.values()), of_image, scale)

    def _leaves_out(self, rows: Rows) -> Bools | None:
        """A box's size is the root of its area, as in COCO's ranges, and it lies where its centre does."""
        if not (self.min_size or self.polygons):
            return None
        out: Bools = rows.box[:, 2] * rows.box[:, 3] < (self.min_size or 0) ** 2
        if self.polygons:
            import shapely

            number = self.polygon_of_image[rows.image]
            bounded = np.flatnonzero(number >= 0)
            centre = (rows.box[bounded, :2] + rows.box[bounded, 2:] / 2) / self.scale[rows.image[bounded]]
            shapes = shapely.make_valid([shapely.Polygon(polygon) for polygon in self.polygons])
            shapely.prepare(shapes)
            out[bounded] |= ~shapely.intersects_xy(shapes[number[bounded]], *centre.T)
        return out

    def of_objects(self, objects: Objects) -> Objects:
        out = self._leaves_out(objects)
        return objects if out is None else replace(objects, ignored=objects.ignored | out, left_out=out)

    def of_predictions(self, predictions: Detections) -> Detections:
        out = self._leaves_out(predictions)
        return predictions if out is None else replace(predictions, optional=out)

    def notes(self, objects: Objects, predictions: Detections) -> Iterator[str]:
        """Takes the objects as they were before `of_objects`."""
        if (out := self._leaves_out(objects)) is not None:
            why = [f"smaller than {self.min_size:g} pixels"] if self.min_size else []
            why += ["outside the region"] * bool(self.polygons)
            out = out[~objects.ignored]
            yield (
                f"Objects {' or '.join(why)} count nowhere: {np.count_nonzero(out):,} of {len(out):,}. Nor do such "
                "predictions, unless they find another object."
            )
        if whole := int(np.count_nonzero(self.polygon_of_image < 0)):
            yield f"--region has no polygon for {counted(whole, 'image')}, where everything counts."
        if self.ignore_regions and not objects.ignored.any():
            yield "--ignore-regions changes nothing here, since the ground truth marks no object as ignored or a crowd."
        if not self.ignore_regions and (objects.ignored != objects.crowd).any():
            yield from _forgivable_notes(objects, predictions)


def _forgivable_notes(objects: Objects, predictions: Detections) -> Iterator[str]:
    """Among the confident predictions of the first images: those that match nothing, yet lie inside ignored objects."""
    last = objects.image[min(len(objects), _ROWS_TO_JUDGE) - 1]
    objects = objects.take(slice(np.searchsorted(objects.image, last, "right")))
    most = min(2 * len(objects), _MOST_PAIRS // np.bincount(objects.image).max())
    score = predictions.score[: np.searchsorted(predictions.image, last, "right")]
    predictions = predictions.take(np.sort(np.argsort(-score, kind="stable")[:most]))
    shapes = Shapes.of_boxes(predictions.box), Shapes.of_boxes(objects.box)
    near, inside = (
        candidate_pairs(Geometry(BOX, *shapes, crowd), predictions.image, objects.image, 0.5)
        for crowd in (objects.crowd, objects.ignored)
    )
    true = objects.label[near.object]
    own_class = (true == ANY_CLASS) | (true == predictions.label[near.prediction])
    stray = np.ones(len(predictions), np.bool_)
    stray[near.prediction[own_class]] = False
    forgivable = np.count_nonzero(stray[np.unique(inside.prediction[objects.ignored[inside.object]])])
    if forgivable >= max(5, 0.2 * np.count_nonzero(stray)):
        yield (
            f"Of {np.count_nonzero(stray):,} sampled false alarms, {forgivable:,} lie inside objects that are marked "
            "as ignored. If those mark regions, as in pedestrian data sets, pass --ignore-regions."
        )


def region_polygons(given: Regions) -> dict[str | None, Floats]:
    """By camera; None stands for all."""
    points = _read_points(given) if isinstance(given, Path) else given
    try:
        return {camera: np.array(polygon) for camera, polygon in polygons_by_camera(points).items()}
    except (TypeError, ValueError):
        raise InputError(
            f"{given}: a polygon has fewer than three points, or a point that is not two numbers. Write it "
            "as [[x, y], [x, y], [x, y]], or such a list "
            'for each camera, as {"gate": [[x, y], ...]}.'
        ) from None


def _read_points(path: Path) -> Any:
    from detect_eval.formats.class_names import read_yaml
    from detect_eval.formats.columns import plain_name
    from detect_eval.formats.delimited import read_table
    from detect_eval.formats.json_files import read_json

    if path.suffix.lower() not in (".csv", ".tsv"):
        return read_json(path, object, "a polygon") if path.suffix.lower() == ".json" else read_yaml(path)
    table = read_table(path, lambda header: {"x", "y"} <= set(map(plain_name, header)), "x and y, and maybe camera")
    names = list(map(plain_name, table.header))
    points = np.column_stack([table.numbers(names.index(axis)) for axis in "xy"])
    if "camera" not in names:
        return points
    cameras = table.columns[names.index("camera")]
    keys = np.array(list(map(loosely, cameras)))
    return {cameras[first]: points[keys == key] for key, first in zip(*np.unique(keys, return_index=True), strict=True)}


def _polygon_of_image(cameras: list[str | None], images: Images, metadata: Path | None) -> Ints:
    """The cameras are the values of a column or a field, folders, or the starts of names: whichever has most."""
    if cameras == [None]:
        return np.zeros(len(images), np.int64)
    number = {loosely(str(number_or_text(str(camera)))): place for place, camera in enumerate(cameras)}

    def indices(values: Sequence[Any]) -> Ints:
        distinct = {text: number.get(loosely(str(number_or_text(text))), -1) for text in set(map(str, values))}
        return np.array([distinct[str(value)] for value in values], np.int64)

    table = () if metadata is None else read_metadata(metadata, images).columns
    named = {
        **images.fields,
        **{each.name: [(*each.values, "")[code] for code in each.code.tolist()] for each in table},
    }
    paths = [name.replace("\\", "/").split("/") for name in images.names]
    columns = [column for name, column in named.items() if _CAMERA.search(name)]
    columns += [[path[-depth] if len(path) >= depth else "" for path in paths] for depth in (2, 3, 4)]
    columns.append([_leading(path[-1], cameras) for path in paths])
    found = max(map(indices, columns), key=lambda place: len(set(place.tolist()) - {-1}))
    if len(images) and (found < 0).all():
        raise InputError(
            f"--region names the cameras {examples(cameras)}, and no image belongs to one. A camera is the image's "
            f"folder, the start of its name (these are {examples(images.names)}), or its camera, video_id, seq_id "
            "or location, in its record or in --image-metadata."
        )
    return found


def _leading(name: str, cameras: Sequence[str | None]) -> str:
    """The longest camera that a file's name starts with. cam1 does not start cam12_0.jpg."""
    starts = [camera for camera in cameras if camera and name.casefold().startswith(camera.casefold())]
    whole = [camera for camera in starts if not (camera[-1] + name[len(camera) :][:1]).isdecimal()]
    return max(whole, key=len, default="")
