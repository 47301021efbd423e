import codecs
import csv
import io

import numpy as np
import pytest

from detect_eval.arrays import Categorical
from detect_eval.text.spreadsheet import csv_bytes


def read(content, **dialect):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""), **dialect))


def test_floats_read_back_exactly_over_many_blocks():
    values = np.random.default_rng(0).integers(0, 2**64, 30_000, np.uint64).view(np.float64)
    values = values[np.isfinite(values)]
    header, *rows = read(csv_bytes({"row": np.arange(len(values)), "value": values}))
    assert header == ["row", "value"]
    assert [(int(row), float(value)) for row, value in rows] == list(enumerate(values.tolist()))


def test_what_is_undefined_is_an_empty_cell():
    columns = {
        "float": np.array([np.nan, 0.5]),
        "masked": np.ma.masked_less([-1, 3], 0),
        "coded": Categorical(["null", "b"], np.array([-1, 0])),
        "mixed": [None, np.int64(7)],
        "listed": [float("nan"), "nan"],
    }
    assert read(csv_bytes(columns))[1:] == [[""] * 5, ["0.5", "3", "null", "7", "nan"]]


def test_text_reads_back_as_it_was():
    names = ["a,b", 'say "hi"', "two\nlines", " padded ", "[1]", "back\\slash", "猫", "ÿ,ÿ,", "", "t-shirt", "o'clock"]
    content = csv_bytes({"list": names, "array": np.array(names), "coded": Categorical(names, np.arange(len(names)))})
    assert read(content)[1:] == [[name] * 3 for name in names]


@pytest.mark.parametrize(
    "name", ["=1+1", "+1", "-a", "@SUM(A1)", " =1", "\t=1", "\r=1", "＝1", "a;=1+1", 'a;"=1', "a\n=1"]
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_text_is_never_a_formula(name, delimiter):
    content = csv_bytes({"n": np.arange(1), name: [name], "coded": Categorical([name], np.array([0]))})
    cells = [cell.strip() for row in read(content, delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@＝"))]


def test_escaping_keeps_names_distinct():
    assert read(csv_bytes({"name": ["=a", "'=a"]}))[1:] == [["'=a"], ["''=a"]]


def test_only_a_file_beyond_ascii_has_a_byte_order_mark():
    assert csv_bytes({"name": ["кот"]}).startswith(codecs.BOM_UTF8)
    assert csv_bytes({"name": ["cat"]}) == b"name\ncat\n"


def test_no_rows_leave_the_header():
    assert csv_bytes({"a": np.zeros(0), "b": [], "c": Categorical([], np.zeros(0, int))}) == b"a,b,c\n"


def test_columns_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="one length"):
        csv_bytes({"a": [1], "b": [1, 2]})
