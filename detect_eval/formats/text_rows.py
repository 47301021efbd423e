"""Rows of words and numbers in text files, as YOLO, KITTI, DOTA and VOC's results have them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, islice

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets
from detect_eval.data.contents import SWAPPED
from detect_eval.data.inputs import ImageTable, Key, KeyColumn, Origin, Predictions
from detect_eval.formats.delimited import may_mark_thousands
from detect_eval.formats.record import Copies, Sample, all_but, dropped_by_file, split_mark
from detect_eval.formats.source import Source, read_bytes, read_head, read_text, refuse_binary
from detect_eval.messages import InputError

_BATCH_LINES = 20_000
_HEADERS = ("#", "imagesource:", "gsd:", "acquisition dates:")
# Files that tools keep beside the labels.
_COMPANIONS = re.compile(
    r"(readme|licen[cs]e).*|_?(classes|labels?|labelmap|names|notes|train|val|valid|test|trainval)"
)


def is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def trailing_numbers(words: Sequence[str]) -> int:
    """How many numbers end a row, not counting its first word."""
    return next((count for count, word in enumerate(reversed(words[1:])) if not is_number(word)), len(words) - 1)


def _lines_of(text: str) -> tuple[Sequence[str], Sequence[int]]:
    """The lines that hold something, with spaces between their words; and their numbers."""
    if "," in text or ";" in text:
        text = _with_spaces(text)
    # The garbage collector walks a tuple of strings once, and a list again and again.
    lines = tuple(text.splitlines())
    if all(map(str.strip, lines)) and "#" not in text and ":" not in text:
        return lines, range(1, len(lines) + 1)
    numbers = [n for n, line in enumerate(lines, 1) if line.strip() and not line.lstrip().lower().startswith(_HEADERS)]
    return tuple(lines[number - 1] for number in numbers), numbers


def _with_spaces(text: str) -> str:
    """Commas are decimal commas where something else separates the words."""
    spaced = text.replace(";", " ")
    words = next((line.split() for line in spaced.splitlines() if "," in line and not line.startswith("#")), [])
    if len(words) < 5 or any(word.endswith(",") for word in words):
        return spaced.replace(",", " ")
    # Left as they are, doubtful numbers are refused with their line.
    doubtful = may_mark_thousands([word for word in spaced.split() if "," in word])
    return spaced if doubtful else re.sub(r"(?<=\d),(?=\d)", ".", spaced)


@dataclass(frozen=True, eq=False)
class Batch:
    """Some lines, and where they are from."""

    lines: Sequence[str]
    origin: Origin

    def refuse(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.origin.locate(row)}: {problem}")

    def floats(self, rows: Sequence[Sequence[str]]) -> Floats:
        """The words of all rows, end to end."""
        try:
            return np.fromiter(map(float, chain.from_iterable(rows)), np.float64)
        except ValueError:
            row, word = next((row, word) for row, words in enumerate(rows) for word in words if not is_number(word))
            raise self.refuse(row, f"{word!r:.60} is not a plain number. Correct the line, or remove it.") from None

    def ragged(self) -> tuple[Floats, Ints]:
        """For rows of numbers only: all numbers end to end, and how many each row has."""
        try:
            table = np.loadtxt(self.lines, np.float64, comments=None, ndmin=2)
            return table.ravel(), np.full(len(table), table.shape[1])
        except ValueError:
            rows = [line.split() for line in self.lines]
            return self.floats(rows), np.array(list(map(len, rows)))

    def named(self, count: int, expected: str) -> tuple[list[str], Floats]:
        """For rows of a name, which may hold spaces, and then `count` numbers."""
        rows = [line.rsplit(None, count) for line in self.lines]
        names = [words.pop(0).strip().strip('"') for words in rows]
        odd = _odd_names(set(names))
        if odd or set(map(len, rows)) != {count}:
            row = next(row for row, words in enumerate(rows) if len(words) != count or names[row] in odd)
            raise self.refuse(row, f"the row has {len(self.lines[row].split())} columns. Write it as `{expected}`.")
        return names, self.floats(rows).reshape(-1, count)


def _odd_names(names: set[str]) -> set[str]:
    """Those that are empty or end in a stray column. "limit 30" is a name if "limit" is none, and others are plain."""
    split = {name: words for name in names if len(words := name.rsplit(None, 1)) == 2 and is_number(words[1])}
    if len(split) == len(names):
        return names
    return {name for name, (first, last) in split.items() if first in names or not last.isdecimal()} | (names & {""})


class TextFiles:
    """The rows of many files as one run of lines. `origin` and `file_of_row` hold once `batches` has been read."""

    def __init__(self, name: str, paths: Sequence[str], stems: Sequence[str]) -> None:
        self.name, self.paths, self.stems = name, paths, stems
        self._counts: list[int] = []
        self._line_numbers: list[Ints] = []

    @classmethod
    def of(cls, source: Source) -> "TextFiles":
        files = label_files(source)
        return cls(
            str(source.path), list(map(source.path_of, files)), [name.rpartition(".")[0] or name for name in files]
        )

    def sample(self) -> list[list[str]]:
        """The words of some rows, from several files."""
        step = len(self.paths) // 20 + 1
        spread = chain.from_iterable(self.paths[start::step] for start in range(step))
        filled = filter(None, (_first_lines(path) for path in spread))
        return [line.split() for lines in islice(filled, 20) for line in lines]

    def batches(self) -> Iterator[Batch]:
        lines: list[Sequence[str]] = []
        numbers: list[Sequence[int]] = []
        first = waiting = 0
        for file, path in enumerate(self.paths):
            found, found_numbers = _lines_of(read_text(path))
            self._counts.append(len(found))
            waiting += len(found)
            lines.append(found)
            numbers.append(found_numbers)
            if waiting >= _BATCH_LINES or file == len(self.paths) - 1:
                yield from self._cut(tuple(chain.from_iterable(lines)), numbers, first)
                lines, numbers, first, waiting = [], [], file + 1, 0

    def _cut(self, lines: Sequence[str], numbers: list[Sequence[int]], first_file: int) -> Iterator[Batch]:
        starts = offsets(np.array(self._counts[first_file:]))[:-1]
        if all(isinstance(run, range) for run in numbers):
            line_numbers = (np.arange(1, len(lines) + 1) - np.repeat(starts, self._counts[first_file:])).astype(
                np.int32
            )
        else:
            line_numbers = np.fromiter(chain.from_iterable(numbers), np.int32, len(lines))
        self._line_numbers.append(line_numbers)
        paths = self.paths[first_file : first_file + len(starts)]
        for row in range(0, len(lines), 2 * _BATCH_LINES):
            rows = slice(row, row + 2 * _BATCH_LINES)
            yield Batch(lines[rows], Origin(self.name, "line", paths, (starts - row).tolist(), line_numbers[rows]))

    @property
    def origin(self) -> Origin:
        starts = offsets(np.array(self._counts, np.int64))[:-1].tolist()
        return Origin(
            self.name, "line", self.paths, starts, np.concatenate([np.zeros(0, np.int32), *self._line_numbers])
        )

    @property
    def file_of_row(self) -> Ints:
        return np.repeat(np.arange(len(self._counts), dtype=np.int32), self._counts)

    def images(self, source: Source) -> ImageTable:
        """Where there is one file for each image."""
        return ImageTable(ids=self.stems, known_by="name", folder=source.images_beside(self.stems))


def named_rows(batches: Iterable[Batch], count: int, expected: str) -> tuple[Ints, list[Key], Floats]:
    """For `Batch.named` rows: each row's place among the distinct names, those names, and the numbers."""
    names, numbers = KeyColumn(), bytearray()
    for batch in batches:
        found, table = batch.named(count, expected)
        names.extend(found)
        numbers += table.data
    return *names.factorised(), np.frombuffer(numbers).reshape(-1, count)


def label_files(source: Source) -> list[str]:
    """The .txt files, without those that tools keep beside the labels."""
    return [name for name in source.files(".txt") if not (source.is_folder and _is_companion(source.path_of(name)))]


def with_rows(sample: Sample) -> Sample:
    if sample.source.is_folder and sample.suffix != ".txt":
        return sample
    return replace(sample, rows=TextFiles.of(sample.source).sample())


def _first_lines(path: str) -> Sequence[str]:
    head = read_head(path)
    refuse_binary(path, head)
    lines = _lines_of(head.decode(errors="replace"))[0]
    # The head may end inside a line.
    return lines[: min(20, max(len(lines) - 1, 1))]


def _is_companion(path: str) -> bool:
    if not _COMPANIONS.fullmatch(path.rpartition("/")[2][:-4].lower()):
        return False
    return not any(sum(map(is_number, line.split())) >= 4 for line in _first_lines(path)[:1])


def filter_text(predictions: Predictions, keep: Bools) -> Copies:
    """A file that keeps nothing is still written, since it says that the image was seen."""
    for path, dropped in dropped_by_file(predictions.origin, keep).items() if predictions.origin.parts else ():
        mark, data = split_mark(read_bytes(path))
        lines = data.decode().splitlines(keepends=True)
        yield path, mark + "".join(compress(lines, all_but(dropped, len(lines)).tolist())).encode()


def no_scores(place: str) -> InputError:
    return InputError(
        f"{place}: the rows have a class and a shape, but no score. Save the predictions again with their scores "
        f"(in Ultralytics, `save_conf=True`). Or is this the ground truth? {SWAPPED}"
    )


def scores_in_truth(place: str) -> InputError:
    return InputError(
        f"{place}: the rows have one number more than a box, as predictions have their score. {SWAPPED} "
        "If not, remove the extra column."
    )
