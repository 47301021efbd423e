"""Formats with a prediction on each line: text files and CSV. Kept lines are copied byte for byte."""

import codecs
import csv
from itertools import compress

import numpy as np

from detect_eval.arrays import Bools
from detect_eval.data.inputs import Origin
from detect_eval.filtering.records import Copies, all_but, dropped_by_file
from detect_eval.formats.csv_table import heading_of
from detect_eval.formats.files import read_bytes


def filter_text(origin: Origin, keep: Bools) -> Copies:
    """A file that keeps nothing is still written, since it says that the image was seen."""
    for path, dropped in dropped_by_file(origin, keep).items() if origin.parts else ():
        mark, data = _without_mark(read_bytes(path))
        lines = data.decode().splitlines(keepends=True)
        yield path, mark + "".join(compress(lines, all_but(dropped, len(lines)).tolist())).encode()


def filter_csv(origin: Origin, keep: Bools) -> Copies:
    for path, last_lines in dropped_by_file(origin, keep).items():
        mark, data = _without_mark(read_bytes(path))
        lines, heading = data.splitlines(keepends=True), heading_of(data.decode())
        keep_line = all_but(last_lines, len(lines))
        if heading and b'"' in data:
            # A quoted cell may hold line breaks. Each line then follows the last line of its row.
            body = heading.line + 1
            reader = csv.reader(map(bytes.decode, lines[body:]), delimiter=heading.separator, skipinitialspace=True)
            row_ends = np.array([body + reader.line_num for _ in reader], np.int64)
            keep_line[body:] = np.repeat(keep_line.take(row_ends - 1), np.diff(row_ends, prepend=body))
        yield path, mark + b"".join(compress(lines, keep_line.tolist()))


def _without_mark(data: bytes) -> tuple[bytes, bytes]:
    """The byte order mark, if any, belongs to the file and not to its first line."""
    return codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8), data.removeprefix(codecs.BOM_UTF8)
