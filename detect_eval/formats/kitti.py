"""KITTI: one file for each image. The 2D box is read, and DontCare is a region for every class."""

import numpy as np

from detect_eval.data.contents import Contents
from detect_eval.data.dataset import ANY_CLASS
from detect_eval.data.inputs import classes_from, renumbered
from detect_eval.formats.record import Format, Sample
from detect_eval.formats.source import Source
from detect_eval.formats.text_rows import Form, TextFiles, filter_text, trailing_numbers
from detect_eval.options.reading import PIXEL_XYXY

_ROW = "type truncated occluded alpha left top right bottom h w l x y z rotation_y"


def is_kitti(sample: Sample) -> bool:
    return sample.most_rows(lambda words: trailing_numbers(words) in (14, 15))


def read_kitti(source: Source) -> Contents:
    files = TextFiles.of(source)
    scored = any(trailing_numbers(words) == 15 for words in files.sample()[:1])
    rows = files.read(Form(_ROW + " score" * scored, after=14 + scored))
    label, keys, numbers = rows.name, rows.names, rows.numbers.reshape(-1, 14 + scored)
    is_region = np.array([str(key).casefold() == "dontcare" and source.is_truth for key in keys], np.bool_)
    kept = [key for key, region in zip(keys, is_region, strict=True) if not region]
    lookup = np.full(len(keys), ANY_CLASS)
    lookup[~is_region], classes = classes_from(np.arange(len(kept)), kept)
    box, notes = numbers[:, 3:7], []
    inverted = (box[:, 2:] < box[:, :2]).any(axis=1)
    # Detectors that clip only the far edge to the image write a few of these, and KITTI's own evaluation takes them.
    if scored and 0 < inverted.sum() <= 0.01 * len(box):
        box[:, 2:] = np.maximum(box[:, 2:], box[:, :2])
        first = rows.origin.locate(int(inverted.argmax()))
        notes.append(f"Predicted boxes that end before they start ({inverted.sum():,}; first {first}) have no area.")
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


KITTI = Format(recognise=is_kitti, read=read_kitti, filter=filter_text)
