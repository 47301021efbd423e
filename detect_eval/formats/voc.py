"""Pascal VOC XML, one file for each image."""

import math
from xml.etree.ElementTree import Element

from detect_eval.data.contents import Contents
from detect_eval.errors import InputError
from detect_eval.formats.drawn_shapes import DrawnShapes, box_about
from detect_eval.formats.files import image_name
from detect_eval.formats.source import Source
from detect_eval.formats.xml_files import number, optional_number, read_xml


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
