"""GeoJSON, as QuPath and remote-sensing tools write it: a file of polygon features for each image."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import shapely

from detect_eval.arrays import Anything, Bools, Floats, Ints, offsets
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import ImageTable, Origin, Predictions, classes_from, factorise
from detect_eval.formats.attributes import labels_from
from detect_eval.formats.cells import Cells, Columns, columns_of, flattened
from detect_eval.formats.columns import find_roles
from detect_eval.formats.drawn_shapes import skipped_shapes
from detect_eval.formats.format import Copies, Format, Preview, all_but, dropped_by_file
from detect_eval.formats.json_files import read_records
from detect_eval.formats.json_filter import JsonText
from detect_eval.formats.source import Source, read_head
from detect_eval.formats.tables import RowImages, files_as_images, images_of, rows_of
from detect_eval.messages import InputError, info
from detect_eval.options.reading import PIXEL_XYXY

_POLYGONS = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)
# QuPath's own properties, which are never a class.
_BOOKKEEPING = ("objectType", "object_type", "isLocked", "color")
# Objects smaller than this, within the range of longitude and latitude, are measured in degrees and not in pixels.
_MAX_SIDE_IN_DEGREES = 0.5
# No image is this large, but coordinates in metres often are.
_MAX_PIXEL_COORDINATE = 1e6


class _Feature(msgspec.Struct, gc=False):
    """A feature, or a collection of them."""

    type: str
    geometry: msgspec.Raw = msgspec.Raw(b"null")
    properties: dict[str, Any] | None = None
    features: "list[_Feature] | None" = None
    crs: Any = None


def is_geojson(preview: Preview) -> bool:
    return preview.suffix == ".geojson" or bool(re.search(rb'"type"\s*:\s*"Feature(Collection)?"', preview.head))


def read_geojson(source: Source) -> Contents:
    files = source.files(".geojson") if ".geojson" in source.by_suffix else source.files(".json")
    if not files:
        raise InputError(f"{source.path}: the folder has no .geojson files. Check the path.", code="no-files")
    paths = list(map(source.path_of, files))
    if source.is_truth and (empty := [path for path in paths if not read_head(path)]):
        problem = "the file is empty. Write it again; an image without objects has a collection without features."
        raise InputError(f"{empty[0]}: {problem}", code="empty-file")
    collections = list(map(_read_collection, paths))
    features = [feature for collection in collections for feature in collection.features or ()]
    counts = np.array([len(collection.features or ()) for collection in collections])
    origin = Origin(str(source.path), "feature", paths, offsets(counts)[:-1].tolist())
    shapes, skipped = _polygons(features, origin)
    kept = np.flatnonzero(~shapely.is_missing(shapes))
    origin, _ = rows_of(origin, {}, kept)
    shapes, file = shapes[kept], np.repeat(np.arange(len(files)), counts)[kept]

    properties = _properties([features[row].properties or {} for row in kept.tolist()])
    # xView's geometry is in degrees, but its detectors and its benchmark use the box in pixels from this property.
    pixel_boxes = properties.pop("bounds_imcoords", None)
    class_key = "type_id" if pixel_boxes else "classification"
    labels = labels_from(properties, origin, len(kept), source, class_key if class_key in properties else None)
    label, classes = classes_from(*factorise(labels.classes))
    image, images = _images(Cells(properties, origin), files, file, source)
    if pixel_boxes:
        box, segments, units = Cells({"bounds_imcoords": pixel_boxes}, origin).lists(0), None, None
    else:
        box = shapely.bounds(shapes).reshape(-1, 4)
        segments, units = _segments(shapes), _map_units(box, collections)
    facts = dict(labels.facts) if len(kept) else {}
    notes = [*labels.notes, *skipped_shapes(source, skipped, kept=len(kept))]
    if units:
        facts["map_units"] = units
        text = f"The coordinates in {source.path.name} are in {units}, not pixels, so there are no size ranges."
        notes.append(info("map-units", text))
    return Contents(
        origin=origin,
        images=images,
        classes=classes,
        image=image,
        label=label,
        box=box,
        score=labels.scores,
        segments=segments,
        layout=PIXEL_XYXY,
        layout_is="certain",
        facts=facts,
        notes=tuple(notes),
    )


def _read_collection(path: str) -> _Feature:
    """Return a file's features as a collection. They may also be a plain list, one on each line, or just one."""
    document: Any = read_records(path, list[_Feature] | _Feature, "GeoJSON")  # type: ignore[arg-type]
    if isinstance(document, _Feature) and document.features is not None:
        collection = document
    else:
        collection = _Feature("FeatureCollection", features=document if isinstance(document, list) else [document])
    for number, feature in enumerate(collection.features or (), 1):
        if feature.type.casefold() != "feature":
            problem = f'its type is {feature.type!r:.60}, not "Feature". Export the shapes as a FeatureCollection.'
            raise InputError(f"{path}, feature {number}: {problem}", code="invalid-record")
    return collection


def _polygons(features: Sequence[_Feature], origin: Origin) -> tuple[Anything, Counter[str]]:
    """Return each feature's polygon or multipolygon, or None if it has another shape; and those shapes' counts."""
    texts = np.array([bytes(feature.geometry) for feature in features], object)
    shapes = np.asarray(shapely.from_geojson(texts, on_invalid="ignore"), object)
    problem = "the geometry is not valid. Each ring needs four or more points of finite numbers, and ends at its first."
    origin.refuse(shapely.is_missing(shapes) & (texts != b"null"), problem, code="bad-segmentation")
    kinds = shapely.get_type_id(shapes)
    for row in np.flatnonzero(kinds == shapely.GeometryType.GEOMETRYCOLLECTION).tolist():
        parts = shapely.get_parts(shapely.get_parts(shapes[row]))
        if polygons := [part for part in parts if isinstance(part, shapely.Polygon)]:
            shapes[row], kinds[row] = shapely.MultiPolygon(polygons), shapely.GeometryType.MULTIPOLYGON
    is_other = ~np.isin(kinds, _POLYGONS) | shapely.is_empty(shapes)
    skipped = Counter("empty" if shape is None or shape.is_empty else shape.geom_type for shape in shapes[is_other])
    shapes[is_other] = None
    return shapes, skipped


def _properties(rows: list[dict[str, Any]]) -> Columns:
    """Return a column for each property, with QuPath's classification and measurements made plain."""
    columns = {key: cells for key, cells in columns_of(rows).items() if key not in _BOOKKEEPING}
    classifications, measurements = columns.pop("classification", None), columns.pop("measurements", None)
    plain: Columns = {}
    if classifications:
        plain["classification"] = list(map(_class_name, classifications))
        if any(probabilities := [isinstance(cell, dict) and cell.get("probability") for cell in classifications]):
            plain["probability"] = [None if value is False else value for value in probabilities]
    if measurements:
        columns["measurements"] = list(map(_measurements_by_name, measurements))
    return plain | flattened(columns)


def _class_name(classification: Any) -> Any:
    """QuPath writes a derived class, such as "Tumor: Positive", as a list of names."""
    if not isinstance(classification, dict):
        return classification
    names = classification.get("names")
    return ": ".join(map(str, names)) if isinstance(names, list) else classification.get("name")


def _measurements_by_name(measurements: Any) -> Any:
    """Before version 0.4, QuPath wrote a list of names and values."""
    if not isinstance(measurements, list):
        return measurements
    return {str(entry.get("name")): entry.get("value") for entry in measurements if isinstance(entry, dict)}


def _images(properties: Cells, files: Sequence[str], file: Ints, source: Source) -> RowImages:
    """Each file is an image, except that a single file may name its images in a property."""
    roles = find_roles(properties.header, source.options.fields, named_elsewhere=True)
    if roles.images and (len(files) == 1 or "image" in roles.stated):
        image, images = images_of(properties, msgspec.structs.replace(roles, size=[], box=[]))
        # Predictions for one image also pair with a file that does not name it.
        images = replace(images, complete=len(images) == 1 and not source.is_truth)
    elif source.is_folder:
        image, images = files_as_images(files, file)
    else:
        # The file is more likely called after its role, as truth.geojson is, than after its image.
        return file, ImageTable(ids=range(1), known_by="position", complete=True)
    return image, replace(images, folder=source.images_beside(images.labels))


def _map_units(box: Floats, collections: Sequence[_Feature]) -> str | None:
    """Return what the coordinates are in, such as "degrees" or "EPSG:32633", or None for pixels."""
    if not len(box):
        return None
    systems = {
        match[1] for collection in collections if (match := re.search(r"EPSG:(?:[\d.]*:)?(\d+)", str(collection.crs)))
    }
    # By the standard, coordinates without a `crs` are degrees. In practice many are pixels.
    is_on_globe = (np.abs(box) <= (180, 90, 180, 90)).all()
    says_degrees = "4326" in systems or any("CRS84" in str(collection.crs) for collection in collections)
    if is_on_globe and (says_degrees or np.median(box[:, 2:] - box[:, :2]) < _MAX_SIDE_IN_DEGREES):
        return "degrees"
    if projected := sorted(systems - {"4326"}):
        return ", ".join(f"EPSG:{number}" for number in projected)
    return "map units" if np.abs(box).max() > _MAX_PIXEL_COORDINATE else None


def _segments(shapes: Anything) -> Anything | None:
    """Return each shape as COCO's list of rings, with a ring for each part."""
    if not len(shapes):
        return None
    parts, shape_of_part = shapely.get_parts(shapes, return_index=True)
    outlines = shapely.get_exterior_ring(parts)
    points, edges = shapely.get_coordinates(outlines), offsets(shapely.get_num_coordinates(outlines))
    # A ring repeats its first point at the end, which COCO's do not.
    rings = [points[start : stop - 1].ravel() for start, stop in pairwise(edges.tolist())]
    for part in np.flatnonzero(shapely.get_num_interior_rings(parts)).tolist():
        rings[part] = _keyhole_ring(parts[part]).ravel()
    first_part = offsets(np.bincount(shape_of_part, minlength=len(shapes))).tolist()
    return np.fromiter((rings[start:stop] for start, stop in pairwise(first_part)), object, len(shapes))


def _keyhole_ring(polygon: shapely.Polygon) -> Floats:
    """Return a polygon with holes as one ring, since COCO's polygons have no holes.

    From the outline's nearest point, the ring goes to each hole, around it the other way, and back along the same line.
    """
    outline, *holes = (shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.orient_polygons(polygon)))
    detours: dict[int, list[Floats]] = {}
    for hole in filter(len, holes):
        nearest = int(np.linalg.norm(outline[:-1] - hole[0], axis=1).argmin())
        detours.setdefault(nearest, []).extend([hole, outline[nearest : nearest + 1]])
    pieces = [
        piece for index in range(len(outline) - 1) for piece in (outline[index : index + 1], *detours.get(index, ()))
    ]
    return np.concatenate(pieces)


def filter_geojson(predictions: Predictions, keep: Bools) -> Copies:
    for path, dropped in dropped_by_file(predictions.origin, keep).items():
        text = JsonText(path)
        features = text.records()
        if len(features) == 1 and "features" in (entries := text.entries(features[0])):
            features = text.items(entries["features"])
        content = text.without([features], all_but(dropped, len(features)))
        # The file held a single feature.
        yield path, content or b'{"type": "FeatureCollection", "features": []}\n'


GEOJSON = Format(recognise=is_geojson, read=read_geojson, filter=filter_geojson)
