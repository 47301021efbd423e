"""DOTA: labels in a file for each image, `x1 y1 ... x4 y4 class [difficult]`, and results in one for each class."""

from collections.abc import Sequence

import numpy as np

from detect_eval.data.boxes import envelope
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import KeyColumn, classes_from
from detect_eval.formats.record import Format, Sample
from detect_eval.formats.source import Source
from detect_eval.formats.text_rows import TextFiles, filter_text, is_number, trailing_numbers
from detect_eval.formats.voc import read_class_results


def is_dota(sample: Sample) -> bool:
    return sample.most_rows(lambda words: _is_label(words) or trailing_numbers(words) == 9)


def _is_label(words: Sequence[str]) -> bool:
    return len(words) > 8 and all(map(is_number, words[:8])) and not is_number(words[8])


def read_dota(source: Source) -> Contents:
    files = TextFiles.of(source)
    first = files.sample()[:1]
    if not any(map(_is_label, first)) and (not source.is_truth or 9 in map(trailing_numbers, first)):
        return read_class_results(source)
    names, numbers, difficult = KeyColumn(), bytearray(), bytearray()
    for batch in files.batches():
        rows = [line.split() for line in batch.lines]
        short = np.array([len(words) < 9 for words in rows])
        batch.origin.refuse(short, "the row has too few columns. Write `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`.")
        flags = [words.pop() if len(words) > 9 and is_number(words[-1]) else "0" for words in rows]
        numbers += batch.floats([words[:8] for words in rows]).data
        names.extend([" ".join(words[8:]) for words in rows])
        difficult += bytes(float(flag) != 0 for flag in flags)
    label, classes = classes_from(*names.factorised())
    corners = np.frombuffer(numbers).reshape(-1, 4, 2)
    return Contents(
        origin=files.origin,
        images=files.images(source),
        classes=classes,
        image=files.file_of_row,
        label=label,
        box=envelope(corners),
        corners=corners,
        ignored=np.frombuffer(difficult, np.bool_),
    )


DOTA = Format(recognise=is_dota, read=read_dota, filter=filter_text)
