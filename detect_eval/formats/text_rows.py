"""Text files whose rows are words and numbers, as YOLO, KITTI, DOTA, MOT and VOC's results have them."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints, concatenated_ranges, offsets, packed
from detect_eval.data.contents import SWAPPED
from detect_eval.data.inputs import ImageTable, Key, Origin, Predictions, factorise, joined_keys
from detect_eval.formats.delimited import BYTE_ORDER_MARK, may_mark_thousands
from detect_eval.formats.format import Copies, Preview, dropped_by_file, without_lines
from detect_eval.formats.source import Source, as_text, map_files, read_bytes, read_head, refuse_binary
from detect_eval.messages import InputError

# Text is parsed in pieces of this size, so that a piece and its numbers fit the processor's cache.
_PIECE_BYTES = 2**18
# Lines to skip: comments (but not spreadsheet errors such as #N/A), Excel's `sep=` line, and DOTA's headers.
_HEADERS = re.compile(r"^[ \t]*(#(?!N/A|[A-Z/0]+[!?])|sep=.$|(?i:imagesource|gsd|acquisition dates):).*", re.MULTILINE)
_EMPTY_CELL = re.compile(r"(?<=[,;])(?=[,;]+[^\s,;])")
# Files that tools keep beside the labels.
_COMPANIONS = re.compile(
    r"(.*/)?((readme|licen[cs]e)[^/]*|_?(classes|labels?|labelmap|names|notes|train|val|valid|test|trainval))\.txt",
    re.IGNORECASE,
)
_WRONG_LENGTH = "wrong-column-count"
_SAMPLED_FILES = _SAMPLED_ROWS = 20
_NUMBERS = msgspec.json.Decoder(list[float])


class Form(msgspec.Struct, frozen=True, eq=False):
    """The form of a row: `before` numbers, then a name that may contain spaces, then `after` numbers."""

    expected: str
    """The row as a message shows it."""
    before: int = 0
    after: int = 0
    mark: str = ""
    """A word that may end a row."""


class TextRows(msgspec.Struct, frozen=True, eq=False):
    """The parsed rows of some text files."""

    origin: Origin
    file: Ints
    """Each row's index among the files."""
    numbers: Floats
    """The numbers of all rows, concatenated."""
    count: Ints
    """How many words each row has."""
    name: Ints
    """Each row's index into `names`. Only rows that were read by a `Form` have this and `marked`."""
    names: list[Key]
    marked: Bools

    def table(self, least: int, expected: str) -> Floats:
        """Return the first `least` columns. All rows of a file must have the same length, as `expected` shows it."""
        self.origin.refuse(
            self.count < least, f"the row has too few columns. Write it as `{expected}`.", code=_WRONG_LENGTH
        )
        first_of_file = np.array(self.origin.starts, np.int64)[self.file]
        problem = "the row has more or fewer columns than the file's first. Correct one of the two."
        self.origin.refuse(self.count != self.count[first_of_file], problem, code=_WRONG_LENGTH)
        return columns(self.numbers, offsets(self.count)[:-1], least)


class TextFiles(msgspec.Struct, frozen=True, eq=False):
    """The text files of a source."""

    name: str
    """What a message calls them all."""
    paths: Sequence[str]
    stems: Sequence[str]

    @classmethod
    def of(cls, source: Source, files: Sequence[str] | None = None) -> Self:
        files = label_files(source) if files is None else files
        stems = [name.rpartition(".")[0] or name for name in files]
        return cls(str(source.path), list(map(source.path_of, files)), stems)

    def sample(self) -> list[list[str]]:
        """Return the words of the first rows of several files, spread over the folder."""
        step = len(self.paths) // _SAMPLED_FILES + 1
        apart = chain.from_iterable(self.paths[start::step] for start in range(step))
        return list(chain.from_iterable(islice(filter(None, map(_first_rows, apart)), _SAMPLED_FILES)))

    def images(self, source: Source) -> ImageTable:
        """Return an image for each file, named after it."""
        return ImageTable(ids=self.stems, known_by="name", folder=source.images_beside(self.stems))

    def read(self, form: Form | None = None, load: Callable[[str], bytes] = read_bytes) -> TextRows:
        """Parse all the files. Without a `form`, a row holds only numbers, and any count of them."""
        pieces = [_NO_ROWS, *chain.from_iterable(map_files(partial(_read_share, form, load), self.paths))]
        texts, indices, *others = zip(*pieces, strict=True)
        numbers, file, line, count, marked = map(np.concatenate, others)
        name, names = joined_keys(list(zip(indices, texts, strict=True)))
        origin = Origin(self.name, "line", self.paths, np.searchsorted(file, range(len(self.paths))).tolist(), line)
        rows = TextRows(origin, file, numbers, count, name, names, marked)
        if form and form.after and (odd := _odd_names(set(map(str, names)))):
            _refuse_length(np.array([name in odd for name in names])[rows.name], count, origin, form)
        return rows


class _Piece(NamedTuple):
    """The fields of `TextRows` for some of the rows."""

    names: list[str]
    name: Ints
    numbers: Floats
    file: Ints
    line: Ints
    words: Ints
    marked: Bools


_NONE = np.zeros(0, np.int32)
_NO_ROWS = _Piece([], _NONE, np.zeros(0), _NONE, _NONE, _NONE, np.zeros(0, np.bool_))

_Lines = tuple[bytes, str, int, int]
"""Whole lines of one file with their line breaks, the file's path, its index, and the number of the first line."""


def _read_share(form: Form | None, load: Callable[[str], bytes], paths: Sequence[str], first: int) -> list[_Piece]:
    """Parse the files from index `first` on: small ones several at a time, and large ones in pieces."""
    pieces, waiting, size = [], [], 0
    for file, path in enumerate(paths, first):
        text = _plain(load(path), path)
        for lines in _split_lines(text, path, file) if len(text) > _PIECE_BYTES else [(text, path, file, 1)]:
            waiting.append(lines)
            if (size := size + len(lines[0])) >= _PIECE_BYTES:
                pieces.append(_parse(waiting, form))
                waiting, size = [], 0
    return [*pieces, _parse(waiting, form)] if waiting else pieces


def _split_lines(text: bytes, path: str, file: int) -> Iterator[_Lines]:
    """Split a large file into pieces, at line breaks."""
    start, first = 0, 1
    while stop := text.find(b"\n", start + _PIECE_BYTES, -1) + 1:
        yield text[start:stop], path, file, first
        start, first = stop, first + text.count(b"\n", start, stop)
    yield text[start:], path, file, first


def _plain(data: bytes, path: str) -> bytes:
    """Return a file with only spaces between its words. Headers and comments become empty lines."""
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not data.isascii() or any(map(data.__contains__, b"\0,;#:")):
        text = as_text(data, path).replace("\xa0", " ").replace(BYTE_ORDER_MARK, "")
        data = _with_spaces(_HEADERS.sub("", text) if any(map(text.__contains__, "#:=")) else text).encode()
    return data if data.endswith(b"\n") else data + b"\n"


def _with_spaces(text: str) -> str:
    """Replace separators by spaces. If something else separates the words, commas become decimal points."""
    if ",," in text or ";;" in text:
        text = _EMPTY_CELL.sub("nan", text)  # So that the cells after it keep their columns.
    spaced = text.replace(";", " ").replace('"', "")
    if (comma := spaced.find(",")) < 0:
        return spaced
    words = spaced[spaced.rfind("\n", 0, comma) + 1 : comma + 1000].partition("\n")[0].split()
    if len(words) < 5 or any(word.endswith(",") for word in words):
        return spaced.replace(",", " ")
    # Ambiguous numbers such as 1,234 stay as they are, so that the parser refuses them and names their line.
    ambiguous = may_mark_thousands([word for word in spaced.split() if "," in word])
    return spaced if ambiguous else re.sub(r"(?<=\d),(?=\d)", ".", spaced)


def _parse(parts: Sequence[_Lines], form: Form | None) -> _Piece:
    """Parse lines without a loop over their words: find the words, take out the names, and read the rest as numbers."""
    texts, paths, files, firsts = zip(*parts, strict=True)
    data = np.frombuffer(bytearray().join(texts), np.uint8)
    blank = data <= ord(" ")
    ends = np.flatnonzero(blank[1:] > blank[:-1]) + 1  # For each word, the byte offset of the blank after it.
    breaks = np.flatnonzero(data == ord("\n"))
    words_so_far = np.searchsorted(ends, breaks, side="right")
    count = np.diff(words_so_far, prepend=0)
    line = np.flatnonzero(count)
    count, stop = count[line], words_so_far[line]

    # Each non-empty line is a row. Find its file, and its line number there.
    first_line = np.searchsorted(breaks, offsets(np.array(list(map(len, texts)))))
    first_row = np.searchsorted(line, first_line)
    file = np.repeat(np.array(files, np.int32), np.diff(first_row))
    line = (line + np.repeat(firsts - first_line[:-1], np.diff(first_row))).astype(np.int32)
    origin = Origin("", "line", paths, first_row[:-1].tolist(), line)
    if form is None:
        return _NO_ROWS._replace(
            numbers=_numbers(data, ends, count, origin), file=file, line=line, words=count.astype(np.int32)
        )

    start, marked = stop - count, np.zeros(len(count), np.bool_)
    is_number = np.ones(len(ends), np.bool_)
    if form.mark and any(form.mark.encode() in text for text in texts):
        last = _cut_out(data.copy(), ends, stop - 1, stop)
        marked = np.array([word.strip() == form.mark for word in last])
        _cut_out(data, ends, stop[marked] - 1, stop[marked])
        is_number[stop[marked] - 1] = False
    _refuse_length(count - marked <= form.before + form.after, count, origin, form)
    start, stop = start + form.before, stop - marked - form.after
    name, names = factorise(_cut_out(data, ends, start, stop))
    is_number[concatenated_ranges(start, stop - start)] = False
    numbers = _numbers(data, ends[is_number], np.full(len(count), form.before + form.after), origin)
    cleaned = [str(text).strip().strip('"') for text in names]
    return _Piece(cleaned, name, numbers, file, line, count.astype(np.int32), marked)


def _cut_out(data: NDArray[np.uint8], ends: Ints, start: Ints, stop: Ints) -> list[str]:
    """Return the text of the words from each `start` to its `stop`, and overwrite them in `data` with spaces."""
    first, last = np.where(start > 0, ends[start - 1] + 1, 0), ends[stop - 1]
    indices = concatenated_ranges(first, last + 1 - first)
    data[last] = 0
    texts = data.take(indices).tobytes().decode().split("\0")[:-1]
    data[indices] = ord(" ")
    return texts


def _numbers(data: NDArray[np.uint8], ends: Ints, count: Ints, origin: Origin) -> Floats:
    """Parse the words of `data` as numbers. `ends` is per word, and `count` is the number of words in each row."""
    # With a comma after each word the text is a JSON list, which msgspec reads faster than `float` or NumPy can.
    listed = np.concatenate([np.frombuffer(b"[", np.uint8), data])
    listed[1:][ends] = ord(",")
    listed[1:][ends[-1:]] = ord("]")
    numbers: Sequence[float] = ()
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        numbers = _NUMBERS.decode(listed.data)
    if len(numbers) != len(ends):
        # Such as .5, 007 and nan, which JSON does not allow.
        words = np.maximum(data, ord(" ")).tobytes().split()
        try:
            numbers = list(map(float, words))
        except ValueError:
            index = next(index for index, word in enumerate(words) if not is_number(word))
            row = int(np.searchsorted(np.cumsum(count), index, side="right"))
            problem = f"{words[index].decode()!r:.60} is not a plain number. Correct the line, or remove it."
            raise InputError(f"{origin.locate(row)}: {problem}", code="not-a-number") from None
    return packed(numbers)


def _odd_names(names: set[str]) -> set[str]:
    """Return the names that are empty, or that end in a number because their row has a column too many.

    "limit 30" is a real name if there is no class "limit", and if some other name does not end in a number.
    """
    split = {name: words for name in names if len(words := name.rsplit(None, 1)) == 2 and is_number(words[1])}
    if len(split) == len(names):
        return names
    return {name for name, (first, last) in split.items() if first in names or not last.isdecimal()} | (names & {""})


def _refuse_length(faulty: Bools, count: Ints, origin: Origin, form: Form) -> None:
    if faulty.any():
        problem = f"the row has {count[faulty.argmax()]} columns. Write it as `{form.expected}`."
        origin.refuse(faulty, problem, code=_WRONG_LENGTH)


def columns(numbers: Floats, start: Ints, width: int) -> Floats:
    """Return `width` consecutive numbers from each index in `start`, in the shape (rows, width)."""
    if not len(start):
        return np.zeros((0, width))
    return np.lib.stride_tricks.sliding_window_view(numbers, width)[start]


def is_number(word: str | bytes) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def trailing_numbers(words: Sequence[str]) -> int:
    """Return how many numbers end a row, not counting its first word."""
    return next((count for count, word in enumerate(reversed(words[1:])) if not is_number(word)), len(words) - 1)


def label_files(source: Source, *, needed: bool = True) -> list[str]:
    """Return the .txt files of a source, without companions such as classes.txt."""
    files = source.files(".txt")
    suspects = filter(_COMPANIONS.fullmatch, files if source.is_folder else ())
    companions = {name for name in suspects if not any(map(_has_a_box, _first_rows(source.path_of(name))[:1]))}
    if needed and source.is_truth and len(companions) == len(files):
        raise InputError(
            f"{source.path}: the folder has no labels, only files such as {files[0]}. Check the path.",
            code="no-files",
        )
    return [name for name in files if name not in companions] if companions else files


def _has_a_box(words: list[str]) -> bool:
    return sum(map(is_number, words)) >= 4


def with_rows(preview: Preview) -> Preview:
    """Add a sample of rows to the preview of a text source."""
    if preview.source.is_folder and preview.suffix != ".txt":
        return preview
    return replace(preview, rows=TextFiles.of(preview.source).sample())


def _first_rows(path: str) -> list[list[str]]:
    head = read_head(path)
    refuse_binary(path, head)
    lines = _plain(b"\n".join(head.split(b"\n", 60)[:60]).decode(errors="replace").encode(), path).decode()
    rows = list(islice(filter(None, map(str.split, lines.split("\n"))), _SAMPLED_ROWS + 1))
    # The head may end inside a line.
    return rows[:-1] or rows


def filter_text(predictions: Predictions, keep: Bools) -> Copies:
    """Copy each file without its dropped lines. An emptied file is still written: it shows that the image was seen."""
    for path, dropped in dropped_by_file(predictions.origin, keep).items() if predictions.origin.parts else ():
        yield path, without_lines(read_bytes(path), dropped)


def no_scores(where: str) -> InputError:
    """Return the error for predictions without scores. `where` names the file or the line."""
    return InputError(
        f"{where}: the rows have a class and a shape, but no score. Save the predictions again with their scores "
        f"(in Ultralytics, `save_conf=True`). Or is this the ground truth? {SWAPPED}",
        code="no-scores",
    )


def scores_in_truth(where: str) -> InputError:
    """Return the error for ground truth whose rows have one number too many."""
    return InputError(
        f"{where}: the rows have one number more than a box, as predictions have their score. {SWAPPED} "
        "If not, remove the extra column.",
        code="swapped-inputs",
    )
