"""Parquet files and folders of them, and Arrow tables. pyarrow is optional, and is imported only here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.contents import Contents, concatenate
from detect_eval.data.inputs import Key, Origin, factorise, factorise_integers, renumbered
from detect_eval.formats.memory import FrameColumns
from detect_eval.formats.record import Copies, Format, all_but, dropped_by_file
from detect_eval.formats.source import Source
from detect_eval.formats.tables import read_columns, with_units
from detect_eval.messages import InputError

SUFFIXES = (".parquet", ".parq", ".pq")
# A small file can hold very many equal rows.
MAX_ROWS = 200_000_000


class _ArrowColumns:
    """Columns are fetched one at a time, and viewed without `to_numpy`, which imports pandas."""

    def __init__(self, names: Sequence[str], fetch: Callable[[str], Any], origin: Origin) -> None:
        self.header, self._fetch, self.origin = names, fetch, origin

    def _slowly(self, values: Any, column: int) -> FrameColumns:
        """For empty cells and unusual types."""
        return FrameColumns({self.header[column]: values.to_pylist()}, self.header, self.origin)

    def numbers(self, column: int) -> Floats:
        values = self._fetch(self.header[column])
        numbers = _plain_numbers(values.chunks)
        return (
            self._slowly(values, column).numbers(column) if numbers is None else numbers.astype(np.float64, copy=False)
        )

    def lists(self, column: int) -> Floats:
        values = self._fetch(self.header[column])
        if not values.null_count and all(map(_holds_fours, values.chunks)):
            numbers = _plain_numbers([chunk.flatten() for chunk in values.chunks])
            if numbers is not None:
                return numbers.astype(np.float64, copy=False).reshape(-1, 4)
        return self._slowly(values, column).lists(column)

    def keys(self, column: int) -> tuple[Ints, list[Key]]:
        values = self._fetch(self.header[column])
        if (numbers := _plain_numbers(values.chunks)) is not None:
            return factorise(numbers)
        if not len(values) or values.null_count or values.type.num_fields:
            return self._slowly(values, column).keys(column)
        encoded = values.dictionary_encode().unify_dictionaries()
        used, rows = factorise_integers(np.concatenate([np.from_dlpack(chunk.indices) for chunk in encoded.chunks]))
        known = encoded.chunk(0).dictionary.to_pylist()
        place, keys = factorise([known[row] for row in rows.tolist()])
        return renumbered(used, place), keys


def _plain_numbers(chunks: Sequence[Any]) -> NDArray[Any] | None:
    """None unless the chunks hold integers or floats, with no empty cell."""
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


def arrow_contents(table: Any, name: str) -> Contents:
    """From a pyarrow Table or RecordBatch."""
    import pyarrow

    whole = pyarrow.Table.from_batches([table]) if isinstance(table, pyarrow.RecordBatch) else table
    with reading_parquet(name):
        return with_units(read_columns(_ArrowColumns(whole.column_names, whole.column, Origin(name, "row"))))


@contextmanager
def reading_parquet(name: str) -> Iterator[None]:
    try:
        import pyarrow
    except ImportError:
        raise InputError(f"{name}: reading Parquet needs pyarrow. Run `pip install pyarrow`.") from None
    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{name}: this cannot be read as Parquet ({cause:.200}). Write the file again.") from None


def read_parquet(source: Source) -> Contents:
    paths = list(map(source.path_of, source.files(*SUFFIXES)))
    if not paths:
        raise InputError(f"{source.path}: the folder has no .parquet files. Check the path.")
    return with_units(concatenate(list(map(_read_file, paths)), str(source.path)))


def _read_file(path: str) -> Contents:
    with reading_parquet(path):
        import pyarrow.parquet

        # Opened here, so that pyarrow never takes a path for the address of a remote store.
        with pyarrow.OSFile(path) as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            if file.metadata.num_rows > MAX_ROWS:
                raise InputError(f"{path}: more than {MAX_ROWS:,} rows do not fit one process. Use --scheduler.")
            fetch = lambda name: file.read([name]).column(name)  # noqa: E731
            contents = read_columns(_ArrowColumns(file.schema_arrow.names, fetch, Origin(path, "row")))
        # pyarrow would keep its buffers for later use, while the evaluation needs the room.
        pyarrow.default_memory_pool().release_unused()
        return contents


def filter_parquet(origin: Origin, keep: Bools) -> Copies:
    for path, dropped in dropped_by_file(origin, keep).items():
        with reading_parquet(str(path)):
            import pyarrow.parquet

            with pyarrow.OSFile(str(path)) as stream:
                file, sink = pyarrow.parquet.ParquetFile(stream), pyarrow.BufferOutputStream()
                keep_row = all_but(dropped, file.metadata.num_rows)
                codec = file.metadata.row_group(0).column(0).compression if file.num_row_groups else "SNAPPY"
                compression = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}.get(codec, codec)
                with pyarrow.parquet.ParquetWriter(sink, file.schema_arrow, compression=compression) as writer:
                    for group in map(file.read_row_group, range(file.num_row_groups)):
                        writer.write_table(group.filter(keep_row[: len(group)]))
                        keep_row = keep_row[len(group) :]
        yield path, sink.getvalue().to_pybytes()


PARQUET = Format(
    recognise=lambda sample: True,
    read=read_parquet,
    filter=lambda predictions, keep: filter_parquet(predictions.origin, keep),
)
