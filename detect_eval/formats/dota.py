"""DOTA: labels in a file for each image, `x1 y1 ... x4 y4 class [difficult]`, and results in one for each class."""

from collections.abc import Sequence

import numpy as np

from detect_eval.data.boxes import envelope
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import classes_from
from detect_eval.formats.record import Format, Sample
from detect_eval.formats.source import Source
from detect_eval.formats.text_rows import Form, TextFiles, filter_text, is_number, trailing_numbers
from detect_eval.formats.voc import read_class_results

_LABEL = Form("x1 y1 x2 y2 x3 y3 x4 y4 class difficult", before=8)


def is_dota(sample: Sample) -> bool:
    # Ten numbers are MOT's and VisDrone's row too, but their second is a whole number and not a score.
    is_task = "task1_" in sample.path.lower()

    def is_result(words: list[str]) -> bool:
        return trailing_numbers(words) == 9 and (is_task or not is_number(words[0]) or float(words[1]) % 1 != 0)

    return sample.most_rows(lambda words: _is_label(words) or is_result(words))


def _is_label(words: Sequence[str]) -> bool:
    return len(words) > 8 and all(map(is_number, words[:8])) and not is_number(words[8])


def read_dota(source: Source) -> Contents:
    files = TextFiles.of(source)
    first = files.sample()[:1]
    if not any(map(_is_label, first)) and (not source.is_truth or 9 in map(trailing_numbers, first)):
        return read_class_results(source)
    rows = files.read(_LABEL)
    names, difficult = [], []
    for words in (str(text).split() for text in rows.names):
        difficult.append(len(words) > 1 and is_number(words[-1]) and float(words.pop()) != 0)
        names.append(" ".join(words))
    label, classes = classes_from(rows.name, names)
    corners = rows.numbers.reshape(-1, 4, 2)
    return Contents(
        origin=rows.origin,
        images=files.images(source),
        classes=classes,
        image=rows.file,
        label=label,
        box=envelope(corners),
        corners=corners,
        ignored=np.array(difficult, np.bool_)[rows.name],
    )


DOTA = Format(recognise=is_dota, read=read_dota, filter=filter_text)
