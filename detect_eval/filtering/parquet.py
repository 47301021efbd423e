"""Parquet, a row group at a time, with its schema and its compression."""

from detect_eval.arrays import Bools
from detect_eval.data.inputs import Origin
from detect_eval.filtering.records import Copies, all_but, dropped_by_file
from detect_eval.formats.parquet import reading_parquet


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
