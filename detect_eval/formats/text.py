"""Plain text, one file for each image: `name [score] x1 y1 x2 y2`, or another order of the numbers."""

from dataclasses import replace

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.boxes import class_is_at_other_end, guess_layout, split_score, thinned
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import classes_from
from detect_eval.formats.record import Format, Sample
from detect_eval.formats.source import Source
from detect_eval.formats.text_rows import (
    Form,
    TextFiles,
    TextRows,
    filter_text,
    is_number,
    no_scores,
    scores_in_truth,
    trailing_numbers,
)
from detect_eval.messages import InputError

_LABEL = Form("name x1 y1 x2 y2", after=4, mark="difficult")
_PREDICTION = Form("name score x1 y1 x2 y2", after=5)


def is_text(sample: Sample) -> bool:
    def fits(words: list[str]) -> bool:
        count = trailing_numbers(words[:-1] if words[-1] == _LABEL.mark and len(words) > 1 else words)
        # A name may end in a number, as "limit 30" does.
        return count in (4, 5) or (count == 6 and not is_number(words[0]))

    return sample.most_rows(fits)


def read_text_boxes(source: Source) -> Contents:
    files = TextFiles.of(source)
    form = _LABEL if source.is_truth else _PREDICTION
    _check_length(files, source.is_truth)
    rows = files.read(form)
    numbers = rows.numbers.reshape(-1, form.after)
    layout = guess_layout(numbers, source.stated_layout, usual_score="score-second")
    if layout.order != "xyxy" and not source.stated_layout.order and _ends_with_class(rows, numbers):
        raise InputError(
            f"{files.name}: the rows seem to have their class last. Write them as `{form.expected}`; or if it is "
            f"first, state how the boxes are written with {source.layout_option}."
        )
    label, classes = classes_from(rows.name, rows.names)
    box, score = split_score(numbers, layout.score)
    return Contents(
        origin=rows.origin,
        images=files.images(source),
        classes=replace(classes, numbering="index"),
        image=rows.file,
        label=label,
        box=box,
        score=score,
        ignored=rows.marked if source.is_truth else None,
        layout=layout,
        layout_is="guessed",
    )


def _check_length(files: TextFiles, is_truth: bool) -> None:
    """Refuse rows that are all those of the other side."""
    sample = files.sample()
    found = set(map(trailing_numbers, sample))
    if found == {4} and not is_truth:
        raise no_scores(files.name)
    if found == {5} and is_truth:
        ends = np.array([(row[-5], row[-1]) for row in sample], np.float64)
        if ((ends.min(axis=0) >= 0) & (ends.max(axis=0) <= 1) & (ends % 1).any(axis=0)).any():
            raise scores_in_truth(files.name)


def _ends_with_class(rows: TextRows, numbers: Floats) -> bool:
    if not all(is_number(str(name)) for name in rows.names):
        return False
    table = np.column_stack([np.array(rows.names, np.float64)[thinned(rows.name)], thinned(numbers)])
    return class_is_at_other_end(table[:, 0], table[:, -1], table[:, :4])


TEXT = Format(recognise=is_text, read=read_text_boxes, filter=filter_text)
