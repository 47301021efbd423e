"""The VGG Image Annotator (VIA), versions 1 and 2: its JSON export, its project file and its CSV export."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from detect_eval.data.contents import Contents
from detect_eval.data.inputs import classes_from, factorise
from detect_eval.formats.attributes import labels_from
from detect_eval.formats.cells import columns_of
from detect_eval.formats.columns import find_columns, find_roles
from detect_eval.formats.delimited import read_table
from detect_eval.formats.drawn_shapes import DrawnShapes
from detect_eval.formats.format import Format, Preview
from detect_eval.formats.json_files import DECODING_ERRORS, decode, decode_or_explain, json_text
from detect_eval.formats.source import Source, read_head
from detect_eval.formats.tables import ONLY_CLASS
from detect_eval.messages import InputError, Option, examples

_WHAT = "a VIA file"
_WITHOUT_AREA = ("point", "polyline")
_CSV_COLUMNS = (("filename",), ("regionshapeattributes",), ("regionattributes",))


class _Shape(msgspec.Struct, gc=False):
    name: str = ""
    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan
    cx: float = math.nan
    cy: float = math.nan
    r: float = math.nan
    rx: float = math.nan
    ry: float = math.nan
    theta: float = 0
    """An ellipse's rotation in radians, clockwise on screen."""
    all_points_x: tuple[float, ...] = ()
    all_points_y: tuple[float, ...] = ()


class _Region(msgspec.Struct, gc=False):
    shape_attributes: _Shape
    region_attributes: dict[str, Any] | None = None


class _Image(msgspec.Struct, gc=False):
    filename: str
    regions: list[_Region] | dict[str, _Region] | None = None
    """Version 1 writes an object, whose keys number the regions."""


class _Project(msgspec.Struct):
    images: dict[str, msgspec.Raw] = msgspec.field(name="_via_img_metadata")


def is_via(preview: Preview) -> bool:
    if not preview.head.startswith((b"{", b"[")):
        return b"regionshapeattributes" in re.sub(rb"[ _-]", b"", preview.head.lower())
    # The first images may have no regions.
    return bool(preview.keys & {"_via_settings", "shape_attributes"}) or preview.keys >= {"regions", "file_attributes"}


def read_via(source: Source) -> Contents:
    shapes = DrawnShapes("region")
    attributes = []
    path = source.only_file((".json", ".csv"))
    for image in _read_json(str(path)) if read_head(path).startswith((b"{", b"[")) else _read_csv(path):
        shapes.start_image(image.filename, None, None, f"{path}, image {image.filename!r}")
        for region in image.regions.values() if isinstance(image.regions, dict) else image.regions or ():
            if (kind := region.shape_attributes.name.strip().lower()) in _WITHOUT_AREA:
                shapes.skip(kind)
            else:
                _add_shape(kind, region.shape_attributes, shapes)
                attributes.append(region.region_attributes or {})
    return _with_labels(shapes.contents(source, complete=True), attributes, source)


def _read_json(path: str) -> list[_Image]:
    text = json_text(path)
    if text.lstrip().startswith(b"["):
        return decode_or_explain(text, list[_Image], path, _WHAT)
    if b'"_via_img_metadata"' in text:
        images = decode_or_explain(text, _Project, path, _WHAT).images
    else:
        images = decode_or_explain(text, dict[str, msgspec.Raw], path, _WHAT)
    # Each image is decoded apart, since msgspec's errors do not say which key of an object they are about.
    return [decode_or_explain(bytes(image), _Image, f"{path}, entry {key!r}", _WHAT) for key, image in images.items()]


def _read_csv(path: Path) -> list[_Image]:
    """There is a row for each region, and one with the shape `{}` for an image without regions."""
    expected = "filename, region_shape_attributes and region_attributes"
    table = read_table(path, lambda cells: len(find_columns(cells, _CSV_COLUMNS)) == len(_CSV_COLUMNS), expected)
    columns = [table.columns[index] for index in find_columns(table.header, _CSV_COLUMNS)]
    regions: dict[str, list[_Region]] = {}
    for row, (name, shape, attributes) in enumerate(zip(*columns, strict=True)):
        if not name or not shape:
            problem = "the filename or the shape is empty. Remove the row, or write the shape `{}` if there is none."
            raise InputError(f"{table.origin.locate(row)}: {problem}", code="invalid-record")
        try:
            region = _Region(decode(shape.encode(), _Shape), decode(attributes.encode() or b"{}", dict))
        except DECODING_ERRORS as error:
            problem = f"the region cannot be read ({error}). Export the annotations again."
            raise InputError(f"{table.origin.locate(row)}: {problem}", code="invalid-record") from None
        of_image = regions.setdefault(name, [])
        if shape.strip("{} "):
            of_image.append(region)
    return [_Image(name, of_image) for name, of_image in regions.items()]


def _add_shape(kind: str, shape: _Shape, shapes: DrawnShapes) -> None:
    """The class is set later, once all regions' attributes are known."""
    if kind == "rect":
        shapes.add_box(ONLY_CLASS, (shape.x, shape.y, shape.x + shape.width, shape.y + shape.height))
    elif kind == "circle":
        shapes.add_ellipse(ONLY_CLASS, (shape.cx, shape.cy), (shape.r, shape.r), 0)
    elif kind == "ellipse":
        shapes.add_ellipse(ONLY_CLASS, (shape.cx, shape.cy), (shape.rx, shape.ry), math.degrees(shape.theta))
    elif kind != "polygon":
        raise shapes.unknown_type(kind, "rect, circle, ellipse and polygon")
    elif len(shape.all_points_x) == len(shape.all_points_y):
        shapes.add_polygon(ONLY_CLASS, [list(zip(shape.all_points_x, shape.all_points_y, strict=True))])
    else:
        raise shapes.error("all_points_x and all_points_y differ in length. Draw it again, or remove it.")


def _with_labels(contents: Contents, attributes: list[dict[str, Any]], source: Source) -> Contents:
    if not attributes:
        return contents
    # VIA writes every attribute of the project for every region, even if nobody filled it in.
    columns = {
        key: cells for key, cells in columns_of(attributes).items() if any(c not in (None, "", {}) for c in cells)
    }
    score = find_roles(columns, source.options.fields).score
    others = [key for index, key in enumerate(columns) if index != score]
    labels = labels_from(columns, contents.origin, len(attributes), source, others[0] if len(others) == 1 else None)
    if others and "no_class_column" in labels.facts:
        raise InputError(
            f"{source.path}: say which attribute is the class with ",
            Option("fields"),
            f", as in class={others[0]}. The regions have {examples(others, 10)}.",
            code="missing-column",
        )
    label, classes = classes_from(*factorise(labels.classes))
    notes = (*contents.notes, *labels.notes)
    return replace(contents, label=label, classes=classes, score=labels.scores, facts=labels.facts, notes=notes)


VIA = Format(recognise=is_via, read=read_via)
