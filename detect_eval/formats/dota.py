"""DOTA labels, one file for each image: `x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]`."""

from collections.abc import Sequence

import numpy as np

from detect_eval.data.boxes import envelope
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import KeyColumn, classes_from
from detect_eval.formats.source import Source
from detect_eval.formats.text_rows import TextFiles, is_number, read_class_results


def is_dota_row(words: Sequence[str]) -> bool:
    return len(words) > 8 and all(map(is_number, words[:8])) and not is_number(words[8])


def read_dota(source: Source) -> Contents:
    files = TextFiles.of(source)
    if not source.is_truth and not any(map(is_dota_row, files.sample()[:1])):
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
