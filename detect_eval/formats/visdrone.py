"""VisDrone: `left, top, width, height, score, class, truncation, occlusion`, in a file for each image.

For video there is a file for each sequence, and the rows start with the frame and an id.
"""

from dataclasses import replace

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets
from detect_eval.data.contents import SWAPPED, Contents
from detect_eval.data.dataset import ANY_CLASS
from detect_eval.data.inputs import ClassTable, factorise_integers, named_classes
from detect_eval.formats.mot import flagged_zero, frames_of, video_of
from detect_eval.formats.record import Format, Sample
from detect_eval.formats.source import Source
from detect_eval.formats.text_rows import TextFiles, TextRows, filter_text, is_number, label_files
from detect_eval.messages import Aside, InputError

_ROW = "left,top,width,height,score,class,truncation,occlusion"
_CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
_REGION, _OTHERS = 0, 11


def is_visdrone(sample: Sample) -> bool:
    def fits(words: list[str]) -> bool:
        if len(words) not in (8, 10) or not all(map(is_number, words)):
            return False
        score, number, *levels = map(float, words[-4:])
        # MOT's ground truth may end with a class and -1, -1.
        least = 0 if sample.source.is_truth and len(words) == 10 and score in (0, 1) else -1
        return score <= 1 and number in range(_OTHERS + 1) and all(level in range(least, 3) for level in levels)

    is_mots = sample.path.lower().rpartition("/")[2] in ("gt.txt", "det.txt")
    return not is_mots and sample.most_rows(fits)


def read_visdrone(source: Source) -> Contents:
    files = TextFiles.of(source)
    rows = files.read()
    if len(rows.count) and rows.count[0] == 10:
        table = rows.table(10, f"frame,id,{_ROW}")
        videos = [video_of(source, name) for name in label_files(source)]
        image, images = frames_of(rows, table[:, 0], videos, source, digits=7)
        table = table[:, 2:]
    else:
        table, image, images = rows.table(8, _ROW), rows.file, files.images(source)
    rows.origin.refuse(rows.count != rows.count[:1], "some files are for images and some for video. Keep them apart.")
    score, number = table[:, 4], table[:, 5]
    known = np.isin(number, range(_OTHERS + 1))
    rows.origin.refuse(~known, f"the class is not one of VisDrone's, 0 to {_OTHERS}. Correct it.")
    label, ids = factorise_integers(number.astype(np.int64))
    classes = ClassTable(ids=ids.tolist())
    contents = Contents(origin=rows.origin, images=images, classes=classes, image=image, label=label, box=table[:, :4])
    if source.is_truth:
        return _as_truth(contents, score, number.astype(np.int32), rows)
    if len(score) and np.isin(score, (0, 1)).all() and (table[:, 6:] >= 0).all():
        raise InputError(f"{files.name}: the rows have flags in place of scores, as ground truth has. {SWAPPED}")
    return replace(contents, score=score)


def _as_truth(contents: Contents, flag: Floats, number: Ints, rows: TextRows) -> Contents:
    is_region = number == _REGION
    crowd = flagged_zero(flag, rows) | is_region | (number == _OTHERS)
    covered = _mostly_inside(contents.box, contents.image, is_region) & ~crowd
    names = (*_CLASSES, "others") if (number == _OTHERS).any() else _CLASSES
    note = Aside(
        f"As in VisDrone's toolkit, objects that lie half inside an ignored region ({covered.sum():,}) are ignored."
    )
    return replace(
        contents,
        classes=named_classes(dict(enumerate(names, 1))),
        label=np.where(is_region, ANY_CLASS, number - 1),
        crowd=crowd,
        ignored=covered,
        notes=(note,) if covered.any() else (),
    )


def _mostly_inside(box: Floats, image: Ints, is_region: Bools) -> Bools:
    """Whether at least half of each box lies in one of its image's regions."""
    regions = np.flatnonzero(is_region)[np.argsort(image[is_region], kind="stable")]
    count = np.bincount(image[regions], minlength=image.max(initial=0) + 1)
    first, count = offsets(count)[image], count[image]
    inside = np.zeros(len(box), np.bool_)
    # One pass for each image's first region, one for its second, and so on: no list of all pairs is made.
    rows = np.arange(len(box))
    for rank in range(count.max(initial=0)):
        rows = rows[count[rows] > rank]
        own, region = box[rows], box[regions[first[rows] + rank]]
        sides = np.minimum(own[:, :2] + own[:, 2:], region[:, :2] + region[:, 2:]) - np.maximum(
            own[:, :2], region[:, :2]
        )
        inside[rows] |= (sides > 0).all(axis=1) & (2 * sides.prod(axis=1) >= own[:, 2:].prod(axis=1))
    return inside


VISDRONE = Format(recognise=is_visdrone, read=read_visdrone, filter=filter_text)
