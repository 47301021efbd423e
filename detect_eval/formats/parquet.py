"""Parquet files and folders of them, and Arrow tables. pyarrow is optional, and is imported only here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import Keys, Origin, Predictions, factorise, factorise_integers, renumbered
from detect_eval.formats.cells import Cells
from detect_eval.formats.columns import Fields, find_roles
from detect_eval.formats.format import Copies, Format, all_but, dropped_by_file
from detect_eval.formats.source import Source
from detect_eval.formats.tables import label_files, read_columns, with_units
from detect_eval.messages import InputError, Option

SUFFIXES = (".parquet", ".parq", ".pq")
# Parquet compresses equal rows so well that a file's size does not bound the memory that it needs.
MAX_ROWS = 200_000_000


class _ArrowColumns:
    """A `Table` of Arrow columns, fetched one at a time. It avoids Arrow's `to_numpy`, which imports pandas."""

    def __init__(self, names: Sequence[str], fetch: Callable[[str], Any], origin: Origin) -> None:
        self.header, self._fetch, self.origin = names, fetch, origin

    def _slowly(self, values: Any, column: int) -> Cells:
        """Return a column as Python values, which handles empty cells and unusual types."""
        return Cells({self.header[column]: values.to_pylist()}, self.origin)

    def numbers(self, column: int) -> Floats:
        values = self._fetch(self.header[column])
        numbers = _plain_numbers(values.chunks)
        return self._slowly(values, column).numbers(0) if numbers is None else numbers.astype(np.float64, copy=False)

    def lists(self, column: int) -> Floats:
        values = self._fetch(self.header[column])
        if not values.null_count and all(map(_holds_fours, values.chunks)):
            numbers = _plain_numbers([chunk.flatten() for chunk in values.chunks])
            if numbers is not None:
                return numbers.astype(np.float64, copy=False).reshape(-1, 4)
        return self._slowly(values, column).lists(0)

    def keys(self, column: int) -> Keys:
        values = self._fetch(self.header[column])
        if (numbers := _plain_numbers(values.chunks)) is not None:
            return factorise(numbers)
        if not len(values) or values.null_count or values.type.num_fields:
            return self._slowly(values, column).keys(0)
        encoded = values.dictionary_encode().unify_dictionaries()
        used, rows = factorise_integers(np.concatenate([np.from_dlpack(chunk.indices) for chunk in encoded.chunks]))
        known = encoded.chunk(0).dictionary.to_pylist()
        index, keys = factorise([known[row] for row in rows.tolist()])
        return renumbered(used, index), keys


def _plain_numbers(chunks: Sequence[Any]) -> NDArray[Any] | None:
    """Return the chunks as one array, or None unless they hold integers or floats with no empty cell."""
    from pyarrow import types

    if not chunks or any(
        chunk.null_count or not (types.is_integer(chunk.type) or types.is_floating(chunk.type)) for chunk in chunks
    ):
        return None
    return np.concatenate([np.from_dlpack(chunk) for chunk in chunks])


def _holds_fours(chunk: Any) -> bool:
    if hasattr(chunk, "offsets"):
        return bool(np.all(np.diff(np.from_dlpack(chunk.offsets)) == 4))
    return getattr(chunk.type, "list_size", None) == 4


def arrow_contents(table: Any, name: str, fields: Fields = None) -> Contents:
    """Read the boxes of a pyarrow Table or RecordBatch."""
    import pyarrow

    whole = pyarrow.Table.from_batches([table]) if isinstance(table, pyarrow.RecordBatch) else table
    with reading_parquet(name):
        flat = whole.flatten()
        columns = _ArrowColumns(flat.column_names, flat.column, Origin(name, "row"))
        return with_units(read_columns(columns, find_roles(columns.header, fields)))


@contextmanager
def reading_parquet(name: str) -> Iterator[None]:
    """Turn pyarrow's errors, and its absence, into an InputError about the file `name`."""
    try:
        import pyarrow
    except ImportError:
        raise InputError(
            f"{name}: reading Parquet needs pyarrow. Run `pip install pyarrow`.", code="missing-package"
        ) from None
    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"{name}: this cannot be read as Parquet ({cause:.200}). Write the file again.", code="invalid-parquet"
        ) from None


def read_parquet(source: Source) -> Contents:
    """Read a file, or all files of a folder as one table: an image or a video may span several."""
    paths, name = list(map(source.path_of, label_files(source, *SUFFIXES))), str(source.path)
    headers, counts = zip(*map(_header_and_length, paths), strict=True)
    if sum(counts) > MAX_ROWS:
        raise InputError(
            f"{name}: more than {MAX_ROWS:,} rows do not fit in one process. To split the work, pass ",
            Option("scheduler", "local"),
            ", or the address of a Dask scheduler.",
            code="too-large",
        )
    roles = [find_roles(header, source.options.fields) for header in headers]
    used = [[header[column] for column in file_roles.used] for header, file_roles in zip(headers, roles, strict=True)]
    if others := [path for path, file_columns in zip(paths, used, strict=True) if file_columns != used[0]]:
        raise InputError(
            f"{others[0]}: the columns differ from those of {paths[0]}. Make them agree.", code="columns-differ"
        )
    origin = Origin(name, "row", paths, [0, *accumulate(counts[:-1])])
    with reading_parquet(name):
        import pyarrow

        def fetch(column: str) -> Any:
            parts = [_column_of(path, column) for path in paths]
            return pyarrow.concat_tables(parts, promote_options="permissive").column(0)

        contents = read_columns(_ArrowColumns(headers[0], fetch, origin), roles[0])
        # pyarrow would keep its buffers for later use, but the evaluation needs that memory.
        pyarrow.default_memory_pool().release_unused()
    return with_units(contents)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    with reading_parquet(path):
        import pyarrow.parquet

        # Opened here, so that pyarrow never takes a path for the address of a remote store.
        with pyarrow.OSFile(path) as stream:
            yield pyarrow.parquet.ParquetFile(stream)


def _header_and_length(path: str) -> tuple[list[str], int]:
    with _opened(path) as file:
        return [inner.name for field in file.schema_arrow for inner in field.flatten()], file.metadata.num_rows


def _column_of(path: str, name: str) -> Any:
    with _opened(path) as file:
        return file.read([name]).flatten().select([name])


def filter_parquet(predictions: Predictions, keep: Bools) -> Copies:
    for path, dropped in dropped_by_file(predictions.origin, keep).items():
        with _opened(str(path)) as file:
            import pyarrow.parquet

            sink, keep_row = pyarrow.BufferOutputStream(), all_but(dropped, file.metadata.num_rows)
            codec = file.metadata.row_group(0).column(0).compression if file.num_row_groups else "SNAPPY"
            compression = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}.get(codec, codec)
            with pyarrow.parquet.ParquetWriter(sink, file.schema_arrow, compression=compression) as writer:
                for group in map(file.read_row_group, range(file.num_row_groups)):
                    writer.write_table(group.filter(keep_row[: len(group)]))
                    keep_row = keep_row[len(group) :]
        yield path, sink.getvalue().to_pybytes()


PARQUET = Format(recognise=lambda preview: True, read=read_parquet, filter=filter_parquet)
