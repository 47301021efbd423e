"""LabelMe, one JSON file for each image."""

import math
from typing import Any

import msgspec

from detect_eval.data.contents import Contents
from detect_eval.formats.drawn_shapes import DrawnShapes, Point, box_around
from detect_eval.formats.format import Format
from detect_eval.formats.json_files import read_json
from detect_eval.formats.source import Source, image_name

_WITHOUT_AREA = ("point", "points", "line", "linestrip", "cuboid")


class _Shape(msgspec.Struct, gc=False):
    label: str | int | None
    points: list[Point]
    shape_type: str | None = None
    group_id: int | str | None = None
    score: float | None = None
    difficult: bool | None = None
    flags: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.shape_type = (self.shape_type or "polygon").strip().lower()


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def read_labelme(source: Source) -> Contents:
    return DrawnShapes.of_files(source, source.files(".json"), "shape", _add_file).contents(source, complete=False)


def _add_file(shapes: DrawnShapes, file: str, path: str) -> None:
    document = read_json(path, _Document, "a LabelMe file")
    name = image_name(file, document.image_path)
    shapes.start_image(name, document.image_width, document.image_height, path)
    # Polygons with the same label and group are the parts of one object.
    parts: dict[object, list[_Shape]] = {}
    for number, shape in enumerate(document.shapes):
        grouped = shape.group_id is not None and shape.shape_type == "polygon"
        parts.setdefault((shape.label, shape.group_id) if grouped else number, []).append(shape)
    for group in parts.values():
        if (kind := str(group[0].shape_type)) in _WITHOUT_AREA:
            shapes.skip(kind)
        else:
            _add_object(kind, group, shapes)


def _add_object(kind: str, parts: list[_Shape], shapes: DrawnShapes) -> None:
    shape, points = parts[0], parts[0].points
    if kind in ("polygon", "quadrilateral"):
        shapes.add_polygon(shape.label, [part.points for part in parts], shape.score)
    elif kind in ("rectangle", "mask") and len(points) in (2, 4):
        # The corners are in the order they were dragged.
        shapes.add_box(shape.label, box_around(points), shape.score)
    elif kind in ("oriented_rectangle", "rotation") and len(points) == 4:
        shapes.add_corners(shape.label, points, shape.score)
    elif kind == "circle" and len(points) == 2:
        radius = math.dist(*points)
        shapes.add_ellipse(shape.label, points[0], (radius, radius), 0, shape.score)
    elif kind in ("rectangle", "mask", "oriented_rectangle", "rotation", "circle"):
        raise shapes.error(f"a {kind} cannot have {len(points)} points. Draw it again, or remove it.")
    else:
        raise shapes.unknown_type(kind, "rectangle, oriented_rectangle, polygon, circle and mask")
    if shape.difficult or (shape.flags and shape.flags.get("difficult")):
        shapes.mark_difficult()


LABELME = Format(recognise=lambda preview: bool(preview.keys & {"shapes", "imageData"}), read=read_labelme)
