"""Pascal VOC XML, with one file for each image, and the splits in its ImageSets folder."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from detect_eval.arrays import Bools
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import Predictions
from detect_eval.formats.drawn_shapes import DrawnShapes, box_from_centre, number, optional_number
from detect_eval.formats.format import Copies, Format, check_count, files_of
from detect_eval.formats.source import (
    IMAGE_SUFFIXES,
    Source,
    find_split,
    image_name,
    read_head,
    read_text,
    suffix_of,
    unknown_split,
)
from detect_eval.formats.xml_files import read_xml
from detect_eval.messages import InputError, counted, examples, warning

_TRUE = ("1", "1.0", "2", "true", "yes")
# The lists for single classes, such as cat_test.txt, have a flag after each name.
_CLASS_LIST = re.compile(rb"\S+[ \t]+(-1|0|1)\s*(\n|\Z)")


def read_voc(source: Source) -> Contents:
    files = source.files(".xml")
    image_sets = _image_sets(source, files) if source.is_truth and source.is_folder else {}
    if source.split and (split := find_split(source.split, image_sets)):
        contents = _read_split(source, files, split, image_sets[split])
        return replace(contents, facts={"split": split, "splits": tuple(image_sets)})
    if source.split and not source.is_in_split_folder:
        raise unknown_split(source.path, source.split, image_sets)
    contents = DrawnShapes.of_files(source, files, "object", _add_file).contents(source, complete=False)
    # Joining stops if the predictions cover only one of these splits.
    return replace(contents, facts={"image_sets": image_sets, "splits": tuple(image_sets)} if image_sets else {})


def _image_sets(source: Source, files: Sequence[str]) -> dict[str, frozenset[str]]:
    """Return the images of each split, named as their XML files are in `files`, but without the suffix."""
    image_sets: dict[str, frozenset[str]] = {}
    # The source may be a folder such as VOCdevkit, with several years.
    prefixes = {"".join(name.rpartition("Annotations/")[:2]) for name in files}
    for prefix in sorted(prefixes):
        folder = (source.path / prefix).resolve().parent / "ImageSets"
        for path in sorted(folder.glob("Main/*.txt")) or sorted(folder.glob("*.txt")):
            if not path.name.startswith(".") and not _CLASS_LIST.match(read_head(path)):
                names = filter(None, map(str.strip, read_text(path).replace("\\", "/").splitlines()))
                stems = (name.rpartition(".")[0] if suffix_of(name) in IMAGE_SUFFIXES else name for name in names)
                image_sets[path.stem] = image_sets.get(path.stem, frozenset()) | {prefix + stem for stem in stems}
    return {split: stems for split, stems in image_sets.items() if stems}


def _read_split(source: Source, files: Sequence[str], split: str, stems: frozenset[str]) -> Contents:
    files = [name for name in files if name.rpartition(".")[0] in stems]
    unlabelled = sorted(stems - {name.rpartition(".")[0] for name in files})
    if not files:
        raise InputError(
            f"{source.path}: no image of the split {split!r} has an XML file ({examples(unlabelled)}). "
            "Check the split's list in ImageSets.",
            code="no-files",
        )
    shapes = DrawnShapes.of_files(source, files, "object", _add_file)
    for stem in unlabelled:
        shapes.start_image(stem, None, None, stem)
    note = warning(
        "unlabelled-images",
        f"The split {split!r} lists {counted(len(unlabelled), 'image')} without an XML file ({examples(unlabelled)}). "
        "They count as images without objects.",
    )
    return shapes.contents(source, complete=True, notes=[note] if unlabelled else [])


def _add_file(shapes: DrawnShapes, file: str, path: str) -> None:
    root = read_xml(path)
    if root.tag.lower() != "annotation":
        raise InputError(
            f"{path}: XML that starts with <{root.tag:.60}> is not Pascal VOC (<annotation>) or CVAT "
            "(<annotations>). Export the labels in one of these, or move the file away.",
            code="unknown-format",
        )
    size = root.find("size")
    width, height = (None if size is None else optional_number(size.findtext(side)) for side in ("width", "height"))
    shapes.start_image(image_name(file, root.findtext("filename")), width, height, path)
    # Only direct children are objects: the parts of a person have boxes too.
    objects = root.findall("object")
    if next(root.iter("robndbox"), None) is not None or not _try_adding_boxes(objects, shapes):
        with shapes.naming_errors():
            for element in objects:
                _add_object(element, shapes)
    for index, element in enumerate(objects, -len(objects)):
        if (difficult := element.findtext("difficult")) and difficult.strip().lower() in _TRUE:
            shapes.mark_difficult(index)


def _try_adding_boxes(objects: Sequence[Element], shapes: DrawnShapes) -> bool:
    numbers: list[str | None] = []
    for element in objects:
        if (box := element.find("bndbox")) is None:
            return False
        score = element.findtext("score") or element.findtext("confidence") or "nan"
        numbers += box.findtext("xmin"), box.findtext("ymin"), box.findtext("xmax"), box.findtext("ymax"), score
    return shapes.try_adding_boxes([element.findtext("name") for element in objects], numbers)


def _add_object(element: Element, shapes: DrawnShapes) -> None:
    name, written_score = element.findtext("name"), element.findtext("score") or element.findtext("confidence")
    score = number(written_score, "the score") if written_score else None
    if (rotated := element.find("robndbox")) is not None:
        x, y, width, height, radians = (number(rotated.findtext(tag), tag) for tag in ("cx", "cy", "w", "h", "angle"))
        shapes.add_box(name, box_from_centre(x, y, width, height), score)
        shapes.rotate_last(math.degrees(radians), (x, y))
    elif (box := element.find("bndbox")) is not None:
        left, top, right, bottom = (number(box.findtext(tag), tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
        shapes.add_box(name, (left, top, right, bottom), score)
    else:
        raise shapes.error("there is no <bndbox>. Add one, or remove the object.", "no-shape")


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


# Any XML that is not CVAT's is given to this reader, which refuses it if it is not VOC either.
VOC = Format(recognise=lambda _: True, read=read_voc, filter=filter_voc, lists_splits=True)
