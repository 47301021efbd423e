"""Pascal VOC XML, one file for each image; and its results, one text file for each class."""

import math
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from detect_eval.arrays import Bools
from detect_eval.data.boxes import envelope
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import ImageTable, Predictions, classes_from
from detect_eval.formats.drawn_shapes import DrawnShapes, box_about, number, optional_number, read_xml
from detect_eval.formats.record import Copies, Format, Sample, check_count, files_of
from detect_eval.formats.source import Source, image_name
from detect_eval.formats.text_rows import Form, TextFiles, filter_text, trailing_numbers
from detect_eval.messages import InputError
from detect_eval.options.reading import PIXEL_XYWH, PIXEL_XYXY

# VOC's comp4_det_test_, with the salt that py-faster-rcnn adds, and DOTA's Task1_.
CLASS_PREFIX = re.compile(r"(comp\d(_[0-9a-f-]{36})?_)?det_[a-z0-9]+_|task[12]_", re.IGNORECASE)


def read_voc(source: Source) -> Contents:
    return DrawnShapes.of_files(source, ".xml", "object", _add_file).contents(source, complete=False)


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
    for element in root.findall("object"):
        try:
            _add_object(element, shapes)
        except InputError:
            raise
        except ValueError as error:
            raise shapes.refuse(str(error)) from None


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


def are_class_results(sample: Sample) -> bool:
    """Files named for classes hold rows that start with an image, whose name has digits where a class's has none."""
    if not sample.most_rows(lambda words: len(words) == 6 and trailing_numbers(words) >= 4):
        return False
    stems = [stem.rpartition("/")[2] for stem in TextFiles.of(sample.source).stems]
    start_with_images = all(re.search(r"\d", words[0]) and len(words[0]) > 3 for words in sample.rows)
    return all(map(CLASS_PREFIX.match, stems)) or (start_with_images and not re.search(r"\d", "".join(stems)))


def read_class_results(source: Source) -> Contents:
    files = TextFiles.of(source)
    turned = any(trailing_numbers(words) == 9 for words in files.sample()[:1])
    form = Form("image score x1 y1 x2 y2" + " x3 y3 x4 y4" * turned, after=9 if turned else 5)
    rows = files.read(form)
    numbers = rows.numbers.reshape(-1, form.after)
    stems = [stem.rpartition("/")[2] for stem in files.stems]
    label, classes = classes_from(
        rows.file, [stem[found.end() :] if (found := CLASS_PREFIX.match(stem)) else stem for stem in stems]
    )
    corners = np.ascontiguousarray(numbers[:, 1:]).reshape(-1, 4, 2) if turned else None
    return Contents(
        origin=rows.origin,
        images=ImageTable(ids=rows.names, known_by="name"),
        classes=classes,
        image=rows.name,
        label=label,
        box=numbers[:, 1:] if corners is None else envelope(corners),
        corners=corners,
        score=numbers[:, 0],
        layout=PIXEL_XYXY if corners is None else PIXEL_XYWH,
        only_predictions=True,
    )


# Any XML that is not CVAT's is read as VOC, whose reader says so if it is not.
VOC = Format(recognise=lambda _: True, read=read_voc, filter=filter_voc)
VOC_RESULTS = Format(recognise=are_class_results, read=read_class_results, filter=filter_text)
