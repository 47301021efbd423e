"""Results with one file for each class, as VOC and DOTA take them: `image score` and a box or four corners."""

import re

import numpy as np

from detect_eval.data.boxes import envelope
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import ImageTable
from detect_eval.data.keys import classes_from
from detect_eval.formats.source import Source
from detect_eval.formats.text_rows import TextFiles, named_rows, trailing_numbers
from detect_eval.options.layout import PIXEL_XYWH, PIXEL_XYXY

# VOC's comp4_det_test_, with the salt that py-faster-rcnn adds, and DOTA's Task1_.
CLASS_PREFIX = re.compile(r"(comp\d(_[0-9a-f-]{36})?_)?det_[a-z0-9]+_|task[12]_", re.IGNORECASE)


def read_class_results(source: Source) -> Contents:
    files = TextFiles.of(source)
    turned = any(trailing_numbers(words) == 9 for words in files.sample()[:1])
    expected = "image score x1 y1 x2 y2" + " x3 y3 x4 y4" * turned
    image, names, numbers = named_rows(files.batches(), 9 if turned else 5, expected)
    stems = [stem.rpartition("/")[2] for stem in files.stems]
    label, classes = classes_from(
        files.file_of_row, [stem[found.end() :] if (found := CLASS_PREFIX.match(stem)) else stem for stem in stems]
    )
    corners = np.ascontiguousarray(numbers[:, 1:]).reshape(-1, 4, 2) if turned else None
    return Contents(
        origin=files.origin,
        images=ImageTable(ids=names, known_by="name"),
        classes=classes,
        image=image,
        label=label,
        box=numbers[:, 1:] if corners is None else envelope(corners),
        corners=corners,
        score=numbers[:, 0],
        layout=PIXEL_XYXY if corners is None else PIXEL_XYWH,
        only_predictions=True,
    )
