"""The table of formats."""

from detect_eval.data.contents import Contents
from detect_eval.formats.coco import read_coco
from detect_eval.formats.source import Source


def read_path(source: Source) -> tuple[Contents, str]:
    return read_coco(source), "coco"
