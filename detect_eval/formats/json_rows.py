"""A table saved as a JSON list of rows, or as JSON Lines, as data frames write them."""

from typing import Any

from detect_eval.data.contents import Contents
from detect_eval.formats import json_files
from detect_eval.formats.delimited import is_header
from detect_eval.formats.memory import read_frame
from detect_eval.formats.record import Format
from detect_eval.formats.source import Source, read_bytes, read_head


def read_json_rows(source: Source) -> Contents:
    path, what = source.only_file(), "a list of boxes"
    if read_head(path).startswith(b"["):
        return read_frame(json_files.read_json(path, list[dict[str, Any]], what), str(path))
    data = json_files.as_list(read_bytes(path).splitlines(keepends=True))
    return read_frame(json_files.decode_or_explain(data, list[dict[str, Any]], str(path), what), str(path))


JSON_ROWS = Format(
    recognise=lambda sample: is_header(list(sample.keys)), read=read_json_rows, filter=json_files.filter_records
)
