"""Parquet predictions in pieces that a worker can hold."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from detect_eval.arrays import blocks, offsets
from detect_eval.data.contents import Contents
from detect_eval.errors import InputError
from detect_eval.formats.files import suffix_of
from detect_eval.formats.parquet import SUFFIXES, arrow_contents, reading_parquet
from detect_eval.formats.source import Source
from detect_eval.options.reading import ReadingOptions


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one file."""

    path: str
    row_groups: range
    first_in_file: int
    first_row: int
    """Among the rows of all files."""

    def read(self) -> Contents:
        # Messages count rows from the piece's start, so they say where that is.
        name = f"{self.path} (after its first {self.first_in_file:,} rows)" if self.first_in_file else self.path
        with reading_parquet(self.path), pyarrow.OSFile(self.path) as stream:
            table = pyarrow.parquet.ParquetFile(stream).read_row_groups(self.row_groups, use_threads=False)
        return arrow_contents(table, name)


def pieces_of(path: Path, options: ReadingOptions, rows_per_piece: int) -> list[Piece]:
    source = Source(path, False, options)
    if not source.is_folder and suffix_of(path.name) not in SUFFIXES and source.stated_format != "parquet":
        raise InputError(f"{path}: --scheduler takes a Parquet file, or a folder of them. Convert it, or run without.")
    pieces, first_row = [], 0
    for name in map(source.path_of, source.files(*SUFFIXES)):
        with reading_parquet(name), pyarrow.OSFile(name) as stream:
            footer = pyarrow.parquet.read_metadata(stream)
        edges = offsets(np.array([footer.row_group(n).num_rows for n in range(footer.num_row_groups)], np.int64))
        for groups in blocks(edges, rows_per_piece):
            start = int(edges[groups.start])
            if edges[groups.stop] > start:
                pieces.append(Piece(name, range(groups.start, groups.stop), start, first_row + start))
        first_row += footer.num_rows
    return pieces
