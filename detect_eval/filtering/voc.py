"""Pascal VOC XML with scores."""

from pathlib import Path
from xml.etree import ElementTree

from detect_eval.arrays import Bools
from detect_eval.data.inputs import Origin
from detect_eval.filtering.records import Copies, check_count
from detect_eval.formats.source import Source
from detect_eval.formats.xml_files import read_xml
from detect_eval.options.reading import ReadingOptions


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
