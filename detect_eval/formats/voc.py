"""Pascal VOC XML, one file for each image."""

import math
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from detect_eval.arrays import Bools
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import Predictions
from detect_eval.formats.drawn_shapes import DrawnShapes, box_about, number, optional_number, read_xml
from detect_eval.formats.format import Copies, Format, check_count, files_of
from detect_eval.formats.source import Source, image_name
from detect_eval.messages import InputError


def read_voc(source: Source) -> Contents:
    return DrawnShapes.read_files(source, ".xml", "object", _add_file)


def _add_file(shapes: DrawnShapes, file: str, path: str) -> None:
    root = read_xml(path)
    if root.tag.lower() != "annotation":
        raise InputError(
            f"{path}: XML that starts with <{root.tag:.60}> is not Pascal VOC (<annotation>) or CVAT "
            "(<annotations>). Export the labels in one of these, or move the file away."
        )
    width, height = (optional_number(root.findtext(f"size/{side}")) for side in ("width", "height"))
    shapes.start_image(image_name(file, root.findtext("filename")), width, height, path)
    # Only direct children: a person's parts have boxes too.
    with shapes.naming_faults():
        for element in root.findall("object"):
            _add_object(element, shapes)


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


def filter_voc(predictions: Predictions, keep: Bools) -> Copies:
    row = 0
    for path in files_of(predictions, ".xml"):
        root = read_xml(path)
        objects = root.findall("object")
        for element, kept in zip(objects, keep[row:], strict=False):
            if not kept:
                root.remove(element)
        row += len(objects)
        yield path, ElementTree.tostring(root, "utf-8") + b"\n"
    check_count(row, keep, predictions.origin.name)


# Any XML that is not CVAT's is read as VOC, whose reader says so if it is not.
VOC = Format(recognise=lambda _: True, read=read_voc, filter=filter_voc)
