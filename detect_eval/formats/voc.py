"""Pascal VOC XML, one file for each image."""

import math
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from detect_eval.arrays import Bools
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import Origin
from detect_eval.formats.drawn_shapes import DrawnShapes, box_about, number, optional_number, read_xml
from detect_eval.formats.filters import Copies, check_count
from detect_eval.formats.source import Source, image_name
from detect_eval.messages import InputError
from detect_eval.options.reading import ReadingOptions


def read_voc(source: Source) -> Contents:
    shapes = DrawnShapes(source, "object")
    for file in source.files(".xml"):
        path = source.path_of(file)
        root = read_xml(path)
        if root.tag.lower() != "annotation":
            raise InputError(f"{path}: this is not Pascal VOC XML, which starts with <annotation>. Move the file away.")
        width, height = (optional_number(root.findtext(f"size/{side}")) for side in ("width", "height"))
        shapes.start_image(image_name(file, root.findtext("filename")), width, height, path)
        # Only direct children: a person's parts have boxes too.
        for element in root.findall("object"):
            try:
                _add_object(element, shapes)
            except InputError:
                raise
            except ValueError as error:
                raise shapes.refuse(str(error)) from None
    return shapes.contents(complete=False)


def _add_object(element: Element, shapes: DrawnShapes) -> None:
    name, written_score = element.findtext("name"), element.findtext("score") or element.findtext("confidence")
    score = number(written_score, "the score") if written_score else None
    if (turned := element.find("robndbox")) is not None:
        x, y, width, height, radians = (number(turned.findtext(tag), tag) for tag in ("cx", "cy", "w", "h", "angle"))
        shapes.add_box(name, box_about(x, y, width, height), score)
        shapes.turn_last(math.degrees(radians), (x, y))
    elif (box := element.find("bndbox")) is not None:
        corners = [number(box.findtext(tag), tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
        shapes.add_box(name, corners, score)
    else:
        raise ValueError("there is no <bndbox>. Add one, or remove the object.")
    if (element.findtext("difficult") or "").strip().lower() in ("1", "1.0", "2", "true", "yes"):
        shapes.mark_last_difficult()


def filter_voc(origin: Origin, keep: Bools) -> Copies:
    source, row = Source(Path(origin.name), False, ReadingOptions()), 0
    for path in map(Path, map(source.path_of, source.files(".xml"))):
        root = read_xml(path)
        objects = root.findall("object")
        for element, kept in zip(objects, keep[row:], strict=False):
            if not kept:
                root.remove(element)
        row += len(objects)
        yield path, ElementTree.tostring(root, "utf-8") + b"\n"
    check_count(row, keep, origin.name)
