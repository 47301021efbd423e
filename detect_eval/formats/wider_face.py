"""WIDER FACE: for each image a line with its name, a line with the number of faces, and a row for each face.

The labels are one file with all images. The results are a file for each image, in a folder for each event.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, offsets
from detect_eval.data.contents import SWAPPED, Contents
from detect_eval.data.inputs import ClassTable, ImageTable, Predictions, factorise
from detect_eval.formats.format import Copies, Format, Preview, all_but, dropped_by_file
from detect_eval.formats.source import Source, as_text, read_bytes
from detect_eval.formats.tables import ONLY_CLASS, without_classes
from detect_eval.formats.text_rows import TextFiles, TextRows, no_scores
from detect_eval.messages import InputError, counted, examples, info

_LABEL_ROW = "x y w h blur expression illumination invalid occlusion pose"
_RESULT_ROW = "x y w h score"
_LABEL_LENGTH = len(_LABEL_ROW.split())
_INVALID_COLUMN = _LABEL_ROW.split().index("invalid")
_PADDING = b' \t\r\n,;"'
_NUMBER, _GAP = rb"-?[\d.]+(?:e[-+]?\d+)?", rb'[ \t,;"]+'
_ROW = re.compile(rb'[ \t"]*(?:%b%b){3}%b' % (_NUMBER, _GAP, _NUMBER))
_NO_SUBSETS = info(
    "wider-face-subsets",
    "All faces count, except those marked invalid. WIDER FACE's easy, medium and hard sets are defined in its .mat "
    "files, which are not read, so these numbers differ from the official ones.",
)


class _Block(NamedTuple):
    """One image in a file. Lines are counted from 0."""

    name: str
    count_line: int
    rows: Sequence[int]
    """The line of each face."""


def is_wider_face(preview: Preview) -> bool:
    lines = [*filter(None, (line.strip(_PADDING) for line in preview.head[:4096].splitlines())), b"", b"", b""]
    name, count, first_row = lines[:3]
    return not _ROW.match(name) and count.isdigit() and (count == b"0" or bool(_ROW.match(first_row)))


def _blocks(lines: Sequence[bytes], path: str) -> Iterator[_Block]:
    filled = [number for number, line in enumerate(lines) if line.strip(_PADDING)]
    start = 0
    while start < len(filled):
        name, count = (*(lines[number].strip(_PADDING) for number in filled[start : start + 2]), b"")[:2]
        where = f"{path}, line {filled[start] + 1}"
        if _ROW.match(name) or not (count.isdigit() and len(count) < 10):
            raise InputError(
                f"{where}: an image's name is expected here, and its number of faces on the next line. Check these, "
                "and the number of faces of the image before.",
                code="wrong-box-count",
            )
        rows = filled[start + 2 : start + 2 + int(count)]
        if len(rows) < int(count) or (rows and not _ROW.match(lines[rows[-1]])):
            raise InputError(
                f"{where}: this image should have {counted(int(count), 'row')} of numbers, and has fewer. Correct the "
                "rows or their count.",
                code="wrong-box-count",
            )
        yield _Block(name.decode(), filled[start + 1], rows)
        start += 2 + len(rows)
        # In the labels, an image without faces has one row of zeros.
        if not rows and start < len(filled) and _is_zeros(lines[filled[start]]):
            start += 1


def _is_zeros(line: bytes) -> bool:
    return bool(_ROW.match(line)) and not line.strip(_PADDING + b"0.")


def _only_rows(lines: Sequence[bytes], blocks: Sequence[_Block]) -> bytes:
    """Return a file with every line emptied that is not a face, so that the faces keep their line numbers."""
    kept = [b""] * len(lines)
    for block in blocks:
        for number in block.rows:
            kept[number] = lines[number]
    return b"\n".join(kept)


def read_wider_face(source: Source) -> Contents:
    files, texts = TextFiles.of(source), {}
    names: list[str] = []
    counts: list[int] = []
    for path, stem in zip(files.paths, files.stems, strict=True):
        lines = as_text(read_bytes(path), path).encode().splitlines()
        blocks = list(_blocks(lines, path))
        if len(blocks) > 1 and len(files.paths) > 1:
            raise InputError(
                f"{source.path}: this folder has {len(files.paths):,} files ({examples(files.stems, 2)}), which are "
                "not one for each image. Name the one to read.",
                code="several-files",
            )
        texts[path] = _only_rows(lines, blocks)
        # The benchmark finds an image's results by the name of their file.
        names += [stem] if source.is_folder and len(blocks) < 2 else [block.name for block in blocks]
        counts += [len(block.rows) for block in blocks] or ([0] if source.is_folder else [])
    rows = files.read(load=texts.__getitem__)
    image_of_block, ids = factorise(names)
    shared: dict[str, Any] = {
        "origin": rows.origin,
        "images": ImageTable(ids=ids, known_by="name", complete=True, folder=source.images_beside(names)),
        "image": np.repeat(image_of_block, counts),
        "label": np.zeros(len(rows.count), np.int32),
    }
    if source.is_truth:
        box, invalid = _labels(rows)
        return Contents(**shared, classes=ClassTable(names=["face"]), box=box, ignored=invalid, notes=(_NO_SUBSETS,))
    if len(rows.count) and np.isin(rows.count, (4, _LABEL_LENGTH)).all():
        raise no_scores(files.name)
    table = rows.table(5, _RESULT_ROW)
    classes = ClassTable(names=[ONLY_CLASS])
    return Contents(**shared, classes=classes, box=table[:, :4], score=table[:, 4], facts=without_classes())


def _labels(rows: TextRows) -> tuple[Floats, Bools]:
    """Return the boxes, and which are marked invalid. Some copies of the labels have only the four numbers of a box."""
    if len(rows.count) and (rows.count == 5).all():
        raise InputError(f"{rows.origin.name}: the rows are `{_RESULT_ROW}`. {SWAPPED}", code="swapped-inputs")
    problem = f"the row has the wrong number of columns. Write it as `{_LABEL_ROW}`."
    rows.origin.refuse(~np.isin(rows.count, (4, _LABEL_LENGTH)), problem, code="wrong-column-count")
    flag = rows.numbers.take(offsets(rows.count)[:-1] + _INVALID_COLUMN, mode="clip")
    return rows.table(4, _LABEL_ROW), (rows.count == _LABEL_LENGTH) & (flag != 0)


def filter_wider_face(predictions: Predictions, keep: Bools) -> Copies:
    """Copy each file without its dropped rows, and correct its counts."""
    for path, dropped in dropped_by_file(predictions.origin, keep).items() if predictions.origin.parts else ():
        data = read_bytes(path)
        lines = data.removeprefix(BOM_UTF8).splitlines(keepends=True)
        keep_line = all_but(dropped, len(lines))
        for block in list(_blocks(lines, str(path))):
            count = b"%d" % np.count_nonzero(keep_line[list(block.rows)])
            lines[block.count_line] = re.sub(rb"\d+", count, lines[block.count_line])
        mark = BOM_UTF8 if data.startswith(BOM_UTF8) else b""
        yield path, mark + b"".join(line for line, kept in zip(lines, keep_line, strict=True) if kept)


WIDER_FACE = Format(recognise=is_wider_face, read=read_wider_face, filter=filter_wider_face)
