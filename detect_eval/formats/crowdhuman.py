"""CrowdHuman's .odgt: a line of JSON for each image, with its `gtboxes` or its `dtboxes`."""

from collections.abc import Sequence
from itertools import chain
from math import nan
from pathlib import Path

import msgspec
import numpy as np

from detect_eval.arrays import Bools, Ints, offsets
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import ClassTable, ImageTable, Origin, Predictions, classes_from, factorise
from detect_eval.formats.format import Copies, Format, Preview
from detect_eval.formats.json_files import as_list, decode_or_explain
from detect_eval.formats.json_filter import JsonText
from detect_eval.formats.source import Source, read_bytes
from detect_eval.messages import Note, examples, warning

_SUFFIXES = (".odgt", ".json", ".jsonl")
_NO_BOX = (nan,) * 4


class _Flags(msgspec.Struct, gc=False):
    ignore: bool | float | None = None


class _Box(msgspec.Struct, gc=False):
    tag: str | int = "person"
    fbox: tuple[float, float, float, float] = _NO_BOX
    """The full body, with its hidden parts."""
    vbox: tuple[float, float, float, float] = _NO_BOX
    """The visible part of the body."""
    hbox: tuple[float, float, float, float] = _NO_BOX
    """The head."""
    box: tuple[float, float, float, float] = _NO_BOX
    score: float = nan
    extra: _Flags | None = None
    head_attr: _Flags | None = None


class _Image(msgspec.Struct, gc=False):
    name: str | int = msgspec.field(name="ID")
    gtboxes: Sequence[_Box] | None = None
    dtboxes: Sequence[_Box] | None = None
    width: float | None = None
    height: float | None = None


def is_crowdhuman(preview: Preview) -> bool:
    return preview.suffix == ".odgt" or bool(preview.keys & {"gtboxes", "dtboxes"})


def read_crowdhuman(source: Source) -> Contents:
    path = source.only_file(_SUFFIXES)
    records = decode_or_explain(as_list(read_bytes(path)), list[_Image], str(path), "CrowdHuman's .odgt")
    # A file may have both `gtboxes` and `dtboxes`. If it lacks the list that this input needs, the other list is read,
    # so that a later check can report that ground truth and predictions were swapped.
    has_truth, has_results = (any(getattr(r, key) is not None for r in records) for key in ("gtboxes", "dtboxes"))
    are_results = has_results and not (source.is_truth and has_truth)
    lists = [(record.dtboxes if are_results else record.gtboxes) or () for record in records]
    boxes, count = tuple(chain.from_iterable(lists)), np.array(list(map(len, lists)), np.int64)
    image, names = factorise([str(record.name) for record in records])
    if source.is_truth and len(names) < len(records):
        problem = "a later record has the same ID. Remove one of them."
        Origin(str(path)).refuse(np.bincount(image)[image] > 1, problem, code="duplicate-image")
    sizes = np.empty((len(names), 2))
    sizes[image] = np.array([(record.width, record.height) for record in records], np.float64).reshape(-1, 2)
    chosen = (source.options.fields or {}).get("box")
    part = "box" if are_results else chosen if chosen in ("vbox", "hbox") else "fbox"
    label, classes = _classes(boxes if are_results else ())
    return Contents(
        origin=Origin(str(path), "box", [f"{path}, image {r.name!r}" for r in records], offsets(count)[:-1].tolist()),
        images=ImageTable(
            ids=names, known_by="name", sizes=sizes, complete=True, folder=source.images_beside(list(map(str, names)))
        ),
        classes=classes,
        image=np.repeat(image, count),
        label=np.zeros(len(boxes), np.int32) if label is None else label,
        box=np.fromiter(chain.from_iterable(getattr(box, part) for box in boxes), np.float64).reshape(-1, 4),
        score=np.array([box.score for box in boxes]) if are_results else None,
        crowd=None if are_results else np.array([_is_ignored(box, part) for box in boxes], np.bool_),
        facts={"fields": ("box",)} if part == chosen else {},
        only_predictions=are_results,
        notes=() if are_results else _unknown_tag_notes(boxes, path),
    )


def _unknown_tag_notes(labels: Sequence[_Box], path: Path) -> tuple[Note, ...]:
    """Warn of tags that CrowdHuman's ground truth does not use. Their boxes are ignored, like those tagged "mask"."""
    tags = [box.tag for box in labels if box.tag not in ("person", "mask")]
    if not tags:
        return ()
    text = (
        f"{path.name}: boxes with the tag {examples(list(dict.fromkeys(tags)))} ({len(tags):,} of {len(labels):,}) are "
        "ignored as crowds. If they are people, change their tag to 'person'."
    )
    return (warning("unknown-tags", text),)


def _is_ignored(box: _Box, part: str) -> bool:
    flags = (box.extra, box.head_attr) if part == "hbox" else (box.extra,)
    return box.tag != "person" or any(flag and flag.ignore for flag in flags)


def _classes(results: Sequence[_Box]) -> tuple[Ints | None, ClassTable]:
    """Return the labels and the classes. If all boxes have the same tag, such as 1, 0 or "person", they are people."""
    label, tags = factorise([box.tag for box in results])
    return classes_from(label, tags) if len(tags) > 1 else (None, ClassTable(names=["person"]))


def filter_crowdhuman(predictions: Predictions, keep: Bools) -> Copies:
    text = JsonText(path := Path(predictions.origin.name))
    yield path, text.without([text.items(text.entries(image).get("dtboxes")) for image in text.records()], keep)


CROWDHUMAN = Format(recognise=is_crowdhuman, read=read_crowdhuman, filter=filter_crowdhuman)
