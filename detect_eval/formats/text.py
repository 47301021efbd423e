"""Plain text, one file for each image: `name [score] x1 y1 x2 y2`, or another order of the numbers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.boxes import class_is_at_other_end, guess_layout, split_score, thinned
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import Key, classes_from
from detect_eval.formats.record import Format
from detect_eval.formats.source import Source
from detect_eval.formats.text_rows import (
    Batch,
    TextFiles,
    filter_text,
    is_number,
    named_rows,
    no_scores,
    scores_in_truth,
    trailing_numbers,
)
from detect_eval.messages import InputError


def read_text_boxes(source: Source) -> Contents:
    files = TextFiles.of(source)
    count = 4 if source.is_truth else 5
    found = set(map(trailing_numbers, files.sample()))
    if found == {5} and source.is_truth:
        raise scores_in_truth(files.name)
    if found == {4} and not source.is_truth:
        raise no_scores(files.name)
    difficult = bytearray()
    batches = (_without_marks(batch, difficult) for batch in files.batches()) if source.is_truth else files.batches()
    expected = "name x1 y1 x2 y2" if source.is_truth else "name score x1 y1 x2 y2"
    label, keys, numbers = named_rows(batches, count, expected)
    layout = guess_layout(numbers, source.stated_layout, usual_score="score-second")
    if layout.order != "xyxy" and not source.stated_layout.order and _ends_with_class(label, keys, numbers):
        raise InputError(
            f"{files.name}: the rows seem to have their class last. Write them as `{expected}`; or if it is first, "
            f"state how the boxes are written with {source.layout_option}."
        )
    label, classes = classes_from(label, keys)
    box, score = split_score(numbers, layout.score)
    return Contents(
        origin=files.origin,
        images=files.images(source),
        classes=replace(classes, numbering="index"),
        image=files.file_of_row,
        label=label,
        box=box,
        score=score,
        ignored=np.frombuffer(difficult, np.bool_) if source.is_truth else None,
        layout=layout,
        layout_is="guessed",
    )


def _ends_with_class(label: Ints, keys: Sequence[Key], numbers: Floats) -> bool:
    if not all(is_number(str(key)) for key in keys):
        return False
    rows = np.column_stack([np.array(keys, np.float64)[thinned(label)], thinned(numbers)])
    return class_is_at_other_end(rows[:, 0], rows[:, -1], rows[:, :4])


def _without_marks(batch: Batch, difficult: bytearray) -> Batch:
    """Take off the word `difficult` that may end a row, and record which rows had it."""
    marked = [line.rstrip().endswith((" difficult", "\tdifficult")) for line in batch.lines]
    difficult += bytes(marked)
    return (
        replace(batch, lines=[line.rstrip().removesuffix("difficult") for line in batch.lines])
        if any(marked)
        else batch
    )


def _is_text_row(words: list[str]) -> bool:
    return trailing_numbers(words[:-1] if words[-1] == "difficult" and len(words) > 1 else words) >= 4


TEXT = Format(recognise=lambda sample: sample.most_rows(_is_text_row), read=read_text_boxes, filter=filter_text)
