"""Formats whose rows are a name and numbers: plain text, rotated rows, KITTI, DOTA, and the results of VOC and DOTA.

The results of VOC and DOTA have a file for each class. The other formats have a file for each image.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.boxes import (
    LARGEST_NORMALISED,
    class_is_at_other_end,
    envelope,
    guess_layout,
    rotated_corners,
    share_normalised,
    split_score,
    thinned,
    to_xywh,
)
from detect_eval.data.contents import Contents
from detect_eval.data.dataset import ANY_CLASS
from detect_eval.data.inputs import ImageTable, classes_from, factorise, renumbered
from detect_eval.formats.format import Format, Preview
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
from detect_eval.messages import InputError, counted, info
from detect_eval.options.reading import PIXEL_XYWH, PIXEL_XYXY, Layout

_LABEL = Form("name x1 y1 x2 y2", after=4, mark="difficult")
_PREDICTION = Form("name score x1 y1 x2 y2", after=5)
_KITTI_ROW = "type truncated occluded alpha left top right bottom h w l x y z rotation_y"
_DOTA_LABEL = Form("x1 y1 x2 y2 x3 y3 x4 y4 class difficult", before=8)
_UPRIGHT_RESULT = Form("image score x1 y1 x2 y2", after=5)
_ROTATED_RESULT = Form("image score x1 y1 x2 y2 x3 y3 x4 y4", after=9)
_XYWHR_LABEL = Form("class cx cy w h angle", after=5)
_XYWHR_PREDICTION = Form("class cx cy w h angle score", after=6)
# In radians, with some room for rounding.
_FULL_TURN, _HALF_TURN = 2 * np.pi + 0.01, np.pi + 0.01
# VOC's comp4_det_test_, with the salt that py-faster-rcnn adds, and DOTA's Task1_.
_CLASS_PREFIX = re.compile(r"(comp\d(_[0-9a-f-]{36})?_)?det_[a-z0-9]+_|task[12]_", re.IGNORECASE)
# A larger share of inverted boxes means a wrong layout, and is refused.
_MAX_INVERTED_SHARE = 0.01


def is_text(preview: Preview) -> bool:
    def fits(words: list[str]) -> bool:
        count = trailing_numbers(words[:-1] if words[-1] == _LABEL.mark and len(words) > 1 else words)
        # A name may end in a number, as "limit 30" does.
        return count in (4, 5) or (count == 6 and not is_number(words[0]))

    return preview.most_rows(fits)


def read_text_boxes(source: Source) -> Contents:
    files = TextFiles.of(source)
    form = _LABEL if source.is_truth else _PREDICTION
    _check_length(files, source.is_truth)
    rows = files.read(form)
    numbers = rows.numbers.reshape(-1, form.after)
    layout = guess_layout(numbers, source.stated_layout, usual_score="score-second")
    may_be_reordered = layout.order != "xyxy" and not source.stated_layout.order
    if may_be_reordered and _class_follows_box(rows, numbers, -1):
        raise InputError(
            f"{files.name}: the rows seem to have their class last. Write them as `{form.expected}`; or if it is "
            "first, state how the boxes are written with ",
            source.layout_option,
            ".",
            code="class-column-last",
        )
    notes = []
    if may_be_reordered and layout.score == "score-last" and _class_follows_box(rows, numbers, -2):
        rows.origin.refuse(~np.isfinite(numbers[:, 3]), "the class is not a number. Correct it.")
        label, classes = classes_from(*factorise(numbers[:, 3]))
        numbers = np.column_stack([np.array(rows.names, np.float64)[rows.name], numbers[:, [0, 1, 2, 4]]])
        layout = replace(layout, order="xyxy")
        notes.append(info("assumed-layout", f"Read the rows of {files.name} as xView's `x1 y1 x2 y2 class score`."))
    else:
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
        notes=tuple(notes),
    )


def _check_length(files: TextFiles, is_truth: bool) -> None:
    """Refuse predictions that have no score, and ground truth that has one."""
    sample = files.sample()
    number_counts = set(map(trailing_numbers, sample))
    if number_counts == {4} and not is_truth:
        raise no_scores(files.name)
    if number_counts == {5} and is_truth:
        ends = np.array([(row[-5], row[-1]) for row in sample], np.float64)
        if ((ends.min(axis=0) >= 0) & (ends.max(axis=0) <= 1) & (ends % 1).any(axis=0)).any():
            raise scores_in_truth(files.name)


def _class_follows_box(rows: TextRows, numbers: Floats, column: int) -> bool:
    """Return whether the rows seem to start with two corners, and to have their class in `column`."""
    if not all(is_number(str(name)) for name in rows.names):
        return False
    table = np.column_stack([np.array(rows.names, np.float64)[thinned(rows.name)], thinned(numbers)])
    return class_is_at_other_end(table[:, 0], table[:, column], table[:, :4])


def is_kitti(preview: Preview) -> bool:
    return preview.most_rows(lambda words: trailing_numbers(words) in (14, 15))


def read_kitti(source: Source) -> Contents:
    """Read the 2D boxes. A DontCare box is an ignore region for every class."""
    files = TextFiles.of(source)
    scored = any(trailing_numbers(words) == 15 for words in files.sample()[:1])
    form = Form(f"{_KITTI_ROW} score", after=15) if scored else Form(_KITTI_ROW, after=14)
    rows = files.read(form)
    label, keys, numbers = rows.name, rows.names, rows.numbers.reshape(-1, form.after)
    is_region = np.array([str(key).casefold() == "dontcare" and source.is_truth for key in keys], np.bool_)
    kept = [key for key, region in zip(keys, is_region, strict=True) if not region]
    lookup = np.full(len(keys), ANY_CLASS)
    lookup[~is_region], classes = classes_from(np.arange(len(kept)), kept)
    box, notes = numbers[:, 3:7], []
    inverted = (box[:, 2:] < box[:, :2]).any(axis=1)
    # Detectors that clip only the far edge to the image write a few of these, and KITTI's own evaluation takes them.
    if scored and 0 < inverted.sum() <= _MAX_INVERTED_SHARE * len(box):
        box[:, 2:] = np.maximum(box[:, 2:], box[:, :2])
        first = rows.origin.locate(int(inverted.argmax()))
        count = counted(int(inverted.sum()), "predicted box")
        notes.append(info("negative-size", f"Set the negative width or height of {count} to 0 (first: {first})."))
    return Contents(
        origin=rows.origin,
        images=files.images(source),
        classes=classes,
        image=rows.file,
        label=renumbered(label, lookup),
        box=box,
        score=numbers[:, 14] if scored else None,
        crowd=is_region[label],
        layout=PIXEL_XYXY,
        layout_is="certain",
        notes=tuple(notes),
    )


def is_dota(preview: Preview) -> bool:
    # MOT and VisDrone also have rows of ten numbers, but their second number is an id and not a score.
    is_task = "task1_" in preview.path.lower()

    def is_result(words: list[str]) -> bool:
        return trailing_numbers(words) == 9 and (is_task or not is_number(words[0]) or float(words[-9]) % 1 != 0)

    return preview.most_rows(lambda words: _is_dota_label(words) or is_result(words))


def _is_dota_label(words: Sequence[str]) -> bool:
    return len(words) > 8 and all(map(is_number, words[:8])) and not is_number(words[8])


def read_dota(source: Source) -> Contents:
    files = TextFiles.of(source)
    first = files.sample()[:1]
    if not any(map(_is_dota_label, first)) and (not source.is_truth or 9 in map(trailing_numbers, first)):
        return read_class_results(source)
    rows = files.read(_DOTA_LABEL)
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


def are_class_results(preview: Preview) -> bool:
    """Recognise a file for each class: by its prefix, or because its rows start with digits and its name has none."""
    if not preview.most_rows(lambda words: len(words) == 6 and trailing_numbers(words) >= 4):
        return False
    stems = [stem.rpartition("/")[2] for stem in TextFiles.of(preview.source).stems]
    start_with_images = all(re.search(r"\d", words[0]) and len(words[0]) > 3 for words in preview.rows)
    return all(map(_CLASS_PREFIX.match, stems)) or (start_with_images and not re.search(r"\d", "".join(stems)))


def read_class_results(source: Source) -> Contents:
    files = TextFiles.of(source)
    rotated = any(trailing_numbers(words) == 9 for words in files.sample()[:1])
    form = _ROTATED_RESULT if rotated else _UPRIGHT_RESULT
    rows = files.read(form)
    numbers = rows.numbers.reshape(-1, form.after)
    stems = [stem.rpartition("/")[2] for stem in files.stems]
    label, classes = classes_from(
        rows.file, [stem[match.end() :] if (match := _CLASS_PREFIX.match(stem)) else stem for stem in stems]
    )
    corners = np.ascontiguousarray(numbers[:, 1:]).reshape(-1, 4, 2) if rotated else None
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


def is_xywhr(preview: Preview) -> bool:
    """Recognise rows with a score. Without one they look like upright predictions, so the user must name the unit."""
    if preview.source.stated_layout.angle:
        return True
    if not preview.most_rows(lambda words: trailing_numbers(words) == _XYWHR_PREDICTION.after):
        return False
    rows = [words for words in preview.rows if trailing_numbers(words) == _XYWHR_PREDICTION.after]
    numbers = np.array([words[-6:] for words in rows], np.float64)
    if preview.source.is_truth and np.median(numbers.max(axis=1)) <= LARGEST_NORMALISED:
        return False  # YOLO's triangles, or its poses with one keypoint.
    x, _, width, height, angle, score = numbers.T
    # YOLO's tracker ends its rows with a whole number. A class such as "limit 30" also adds a number to plain text.
    has_scores = np.mean((score > 0) & (score < 1)) > 0.5
    if not has_scores or 2 * len(rows) <= len(preview.rows) or min(np.median(width), np.median(height)) <= 0:
        return False
    # MOT's rows have a frame and an id where these have the class and cx, and a height where these have the angle.
    is_like_mot = all(is_number(words[0]) for words in rows) and np.mean(x % 1 == 0) > 0.5
    return bool(not is_like_mot or np.median(angle) <= _FULL_TURN or (b"," not in preview.head and angle.min() <= 0))


def read_xywhr(source: Source) -> Contents:
    """Read rotated rows. The angle turns a box clockwise about its centre, as in Ultralytics, MMRotate and OpenCV."""
    files, stated = TextFiles.of(source), source.stated_layout
    form, other = (_XYWHR_LABEL, _XYWHR_PREDICTION) if source.is_truth else (_XYWHR_PREDICTION, _XYWHR_LABEL)
    if set(map(trailing_numbers, files.sample())) == {other.after}:
        raise scores_in_truth(files.name) if source.is_truth else no_scores(files.name)
    rows = files.read(form)
    numbers, score = rows.numbers.reshape(-1, form.after), None
    if not source.is_truth:
        is_second = stated.score == "score-second"
        score, numbers = (numbers[:, 0], numbers[:, 1:]) if is_second else (numbers[:, -1], numbers[:, :-1])
    box, angle = to_xywh(numbers[:, :4], stated.order or "cxcywh"), numbers[:, 4]
    problem = "the box has a negative width or height. Correct it, or give the rows' layout with "
    rows.origin.refuse((box[:, 2:] < 0).any(axis=1), problem, source.layout_option, ".", code="negative-size")
    unit = stated.angle or _angle_unit(angle, source)
    corners = rotated_corners(box, np.radians(angle) if unit == "degrees" else angle, box[:, :2] + box[:, 2:] / 2)
    units = stated.units or ("normalised" if share_normalised(thinned(numbers[:, :4])) > 0.5 else "pixels")
    label, classes = classes_from(rows.name, rows.names)
    assumed = f"Read the rows of {files.name} as `{form.expected}`, with the angle clockwise in {unit}."
    return Contents(
        origin=rows.origin,
        images=files.images(source),
        classes=replace(classes, numbering="index"),
        image=rows.file,
        label=label,
        box=envelope(corners),
        corners=corners,
        score=score,
        layout=Layout("xywh", units, angle=unit),
        notes=() if stated.angle else (info("assumed-layout", assumed),),
    )


def _angle_unit(angle: Floats, source: Source) -> str:
    """Return the unit that the angles show. Small ones could be slight tilts in degrees, so the user must say."""
    largest = np.abs(angle[np.isfinite(angle)]).max(initial=0)
    if largest > _FULL_TURN:
        return "degrees"
    # Every usual convention in radians passes 1, and stays within half a turn.
    if largest == 0 or 1 < largest <= _HALF_TURN:
        return "radians"
    raise InputError(
        f"{source.path}: the rows seem to be `{_XYWHR_PREDICTION.expected}`, but no angle is over {largest:.3g}, "
        "so its unit is ambiguous. Pass ",
        replace(source.layout_option, value="radians"),
        " or ",
        replace(source.layout_option, value="degrees"),
        ". If the rows are something else, remove that column, or save them with scores (`save_conf=True`).",
        code="ambiguous-layout",
    )


TEXT = Format(recognise=is_text, read=read_text_boxes, filter=filter_text)
KITTI = Format(recognise=is_kitti, read=read_kitti, filter=filter_text)
DOTA = Format(recognise=is_dota, read=read_dota, filter=filter_text)
VOC_RESULTS = Format(recognise=are_class_results, read=read_class_results, filter=filter_text)
XYWHR = Format(recognise=is_xywhr, read=read_xywhr, filter=filter_text)
