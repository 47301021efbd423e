"""Open, list and read input files, with clear errors and size limits."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from io import FileIO
from itertools import chain
from mmap import ACCESS_READ, mmap
from os.path import exists, getsize, isfile, lexists
from pathlib import Path
from typing import TypeVar

from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.messages import InputError, Note, Option, Text, info
from detect_eval.options.reading import Layout, ReadingOptions
from detect_eval.parallel import process_map
from detect_eval.writing import MANIFEST

Value = TypeVar("Value")

Span = tuple[int, int]
"""The start and stop offsets of some bytes in a file."""

# Large files are parsed in pieces of this size, so that a piece and its values fit in the processor's cache.
PIECE_BYTES = 2**19
# How far to search for a boundary between two pieces.
_BOUNDARY_SEARCH_BYTES = 4096
# Smaller inputs are parsed in this process, since starting and ending a process pool takes about 20 ms.
BYTES_FOR_A_PROCESS = 4_000_000
# A file that can be split into spans is parsed this many times as fast as other input.
_SPEED_OF_SPANS = 3
# Opening a file takes as long as parsing this many bytes.
_OPENING_COST_BYTES = 2000
# Many small files are read in about this many batches, of a limited size.
_BATCHES, _MAX_FILES_PER_BATCH = 64, 500
_IMAGES_TO_LOOK_FOR = 100
_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)
LINE_BREAK = re.compile(rb"\n()")
MAX_FILE_BYTES = 8 * 2**30
MAX_FOLDER_DEPTH = 32
MAX_FRAMES = 2_000_000
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
VALIDATION = ("val", "valid", "validation")
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".dng", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpeg", ".jpg", ".mpo", ".pfm", ".pgm"}
    | {".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Binary files that are sometimes given by mistake, by their first bytes.
_OTHER_FILES = {
    (b"PK\x03\x04",): "a ZIP archive (as spreadsheets and .pt and .npz files are)",
    (b"\x1f\x8b", b"\xfd7zXZ", b"(\xb5/\xfd", b"7z\xbc\xaf", b"Rar!\x1a"): "a compressed file",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a Python pickle",
    (b"\x93NUMPY",): "a NumPy array",
    (b"MATLAB 5", b"MATLAB 7", b"\x89HDF"): "a MATLAB or HDF5 file",
    (b"\xff\xd8\xff", b"\x89PNG"): "an image",
}
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")


@contextmanager
def opening(path: str | Path) -> Iterator[None]:
    """Turn an OSError about this path into an InputError."""
    if "\0" in str(path):
        raise InputError(
            f"{str(path)!r:.200}: a path cannot hold a null character. Check the path.", code="cannot-read"
        )
    try:
        yield
    except FileNotFoundError:
        if link := broken_link(str(path)):
            raise InputError(
                f"{link}: this is a link to {Path(link).readlink()}, which does not exist. Repair or remove it.",
                code="no-such-file",
            ) from None
        raise InputError(f"{path}: there is no such file or folder. Check the path.", code="no-such-file") from None
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror or error}). Check the path.", code="cannot-read"
        ) from None


def broken_link(path: str) -> str | None:
    """Return the path, or a folder above it, if that is a symbolic link whose target does not exist."""
    while path and not lexists(path):
        path = path.rpartition(os.sep)[0]
    return path if path and not exists(path) else None  # noqa: PTH110


def check_size(path: str | Path, size: int, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        raise InputError(
            f"{path}: {size:,} bytes is over the limit of {limit // 2**20:,} MiB for such a file. "
            "Check that it is the right one; very large data sets can be read from Parquet.",
            code="too-large",
        )


def read_bytes(path: str | Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        # A file object would cost 5 microseconds more, a fifth of the time for a folder of small label files.
        file = os.open(path, _READ_BYTES)
        try:
            check_size(path, size := os.fstat(file).st_size, limit)
            data = os.read(file, size + 1)
            return data if len(data) == size else data + FileIO(file, closefd=False).readall()
        finally:
            os.close(file)
    except (OSError, ValueError):
        with opening(path):
            raise


def read_text(path: str | Path, limit: int = MAX_FILE_BYTES) -> str:
    return as_text(read_bytes(path, limit), path)


def as_text(data: bytes, path: str | Path) -> str:
    refuse_binary(path, data)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(path, data.count(b"\n", 0, error.start) + 1) from None


def refuse_binary(path: str | Path, data: bytes) -> None:
    """Raise if the data is a known binary file or has null bytes, as UTF-16 does."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) and (suffix := suffix_of(str(path))) in SPREADSHEETS:
        raise InputError(
            f"{path}: this is a spreadsheet, and {suffix} files are not read. Save the sheet as CSV.",
            code="binary-file",
        )
    for starts, what in _OTHER_FILES.items():
        if data.startswith(starts):
            raise InputError(
                f"{path}: this is {what}, which is not read. Unpack it, or save it as JSON or CSV.", code="binary-file"
            )
    if b"\0" in data:
        raise not_utf8(path, data.count(b"\n", 0, data.index(b"\0")) + 1)


def not_utf8(path: str | Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: this is not UTF-8 text. Save the file again with the UTF-8 encoding.", code="not-utf8"
    )


def read_head(path: str | Path, size: int = 2**16) -> bytes:
    """Return the start of a file, without a byte order mark or leading white space."""
    with opening(path), Path(path).open("rb") as file:
        return file.read(size).removeprefix(BOM_UTF8).lstrip()


def suffix_of(name: str) -> str:
    _, dot, suffix = name.rpartition(".")
    return dot and dot + suffix.lower()


def list_files(folder: Path, suffixes: Collection[str] | None = None) -> list[str]:
    """Return the files under a folder, as sorted relative paths with forward slashes.

    Hidden files are left out, and so are the outputs that an earlier run wrote there.
    """
    found: list[str] = []
    waiting, seen = [""], set()
    while waiting:
        prefix = waiting.pop()
        if prefix.count("/") > MAX_FOLDER_DEPTH:
            raise InputError(
                f"{folder}: folders are nested more than {MAX_FOLDER_DEPTH} deep. Give a subfolder.", code="too-deep"
            )
        if (real := os.path.realpath(folder / prefix)) in seen:
            continue
        seen.add(real)
        manifest = Path(real, MANIFEST)
        outputs = set(read_bytes(manifest).decode(errors="replace").splitlines() if isfile(manifest) else ())  # noqa: PTH113
        with opening(folder / prefix), os.scandir(real) as entries:
            for entry in entries:
                if entry.name.startswith((".", "__MACOSX")) or entry.name in outputs:
                    continue
                if entry.is_dir():
                    waiting.append(f"{prefix}{entry.name}/")
                elif (suffixes is None or suffix_of(entry.name) in suffixes) and (
                    entry.is_file() or entry.is_symlink()
                ):
                    found.append(prefix + entry.name)
    return sorted(found)


def map_files(read: Callable[[Sequence[str], int], Value], paths: Sequence[str]) -> Iterable[Value]:
    """Call `read(batch of paths, index of its first path)` for each batch, on several cores if they are large."""
    step = min(len(paths) // _BATCHES + 1, _MAX_FILES_PER_BATCH)
    firsts = range(0, len(paths), step)
    size = step * sum(getsize(paths[first]) for first in firsts if exists(paths[first]))  # noqa: PTH110, PTH202
    is_large = pays_to_share(size + _OPENING_COST_BYTES * len(paths))
    return (process_map if is_large else map)(lambda first: read(paths[first : first + step], first), firsts)


def spans_of(path: Path, between: re.Pattern[bytes], start: int = 0) -> list[Span]:
    """Split a file, from `start` on, into pieces. The pattern's group separates two pieces, and is in neither."""
    with opening(path), FileIO(path) as file:
        check_size(path, end := path.stat().st_size)
        ends = [start]
        for offset in range(start + PIECE_BYTES, end, PIECE_BYTES):
            file.seek(offset)
            if boundary := between.search(file.read(min(PIECE_BYTES, _BOUNDARY_SEARCH_BYTES))):
                ends += [offset + boundary.start(1), offset + boundary.end(1)]
    return list(zip(ends[::2], [*ends[1::2], end], strict=True))


def read_span(path: Path, span: Span) -> bytes:
    with opening(path), path.open("rb") as file:
        file.seek(span[0])
        return file.read(span[1] - span[0])


@contextmanager
def mapped(path: str | Path) -> Iterator[mmap]:
    """Map a non-empty file into memory, to search it without reading all of it."""
    with opening(path), FileIO(path) as file, mmap(file.fileno(), 0, access=ACCESS_READ) as data:
        yield data


def pays_to_share(size: int) -> bool:
    """Return whether this many bytes are parsed faster by several processes than by one."""
    return size > BYTES_FOR_A_PROCESS


def map_spans(read: Callable[[Span], Value], spans: Sequence[Span]) -> Iterator[Value]:
    """Return `map(read, spans)`. If the spans are large, other processes start on them at once."""
    size = spans[-1][1] - spans[0][0] if spans else 0
    return (process_map if pays_to_share(size // _SPEED_OF_SPANS) else map)(read, spans)


def image_name(label_file: str, stated: str | None) -> str:
    """Return the name of a label file's image: the file's stem, with the suffix of the image name stated inside it.

    The stated name goes stale when files are renamed, so its suffix is used only if the two stems agree.
    """
    stem = label_file.rpartition(".")[0] or label_file
    stated_stem, _, suffix = (stated or "").strip().replace("\\", "/").rpartition("/")[2].rpartition(".")
    agrees = stated_stem == stem.rpartition("/")[2] and f".{suffix.lower()}" in IMAGE_SUFFIXES
    return f"{stem}.{suffix}" if agrees else stem


def split_spellings(split: str) -> tuple[str, ...]:
    """Return the names that a split may have: "val", "valid" and "validation" are the same."""
    return (split, *VALIDATION) if split.casefold() in VALIDATION else (split,)


def find_split(split: str, available: Collection[str]) -> str | None:
    """Return the available split that a name stands for, in any spelling or letter case."""
    if split in available:
        return split
    by_lower_case = {name.casefold(): name for name in available}
    return next((by_lower_case[name] for name in split_spellings(split.casefold()) if name in by_lower_case), None)


def choose_split(path: Path, split: str | None, available: Collection[str]) -> tuple[str, tuple[Note, ...]]:
    """Return the split to read, and notes. By default it is the validation split, or else the only one."""
    if found := find_split(split or "val", available):
        return found, ()
    if split or len(available) != 1:
        raise unknown_split(path, split or "val", available)
    [only] = available
    return only, (info("only-split", f"Evaluated the split {only!r}, which is the only one in {path.name}."),)


def unknown_split(path: Path, split: str, available: Collection[str] = ()) -> InputError:
    advice: Text = ("Give the split's own file or folder, or choose its images with ", Option("image_list"), ".")
    if available:
        advice = ("Choose one with ", Option("split"), f": {', '.join(available):.300}.")
    return InputError(f"{path}: there is no split {split!r}. ", advice, code="unknown-split")


@dataclass(frozen=True, eq=False)
class Source:
    """A file or folder to read, and the options for reading it."""

    path: Path
    is_truth: bool
    options: ReadingOptions
    keypoints: int | None = None
    """For predictions, how many keypoints each object of the ground truth has."""

    @property
    def format_option(self) -> Option:
        return Option("truth_format" if self.is_truth else "predictions_format")

    @property
    def layout_option(self) -> Option:
        return (GroundTruth if self.is_truth else Predictions).layout_option

    @property
    def stated_format(self) -> str | None:
        return self.options.truth_format if self.is_truth else self.options.predictions_format

    @property
    def stated_layout(self) -> Layout:
        return (self.options.truth_layout if self.is_truth else self.options.predictions_layout) or Layout()

    @property
    def split(self) -> str | None:
        """The split that was asked for. It applies only to the ground truth."""
        return self.options.split if self.is_truth else None

    @property
    def is_in_split_folder(self) -> bool:
        """Whether the path, or one of the two folders above it, is named after `split`."""
        names = split_spellings(self.split) if self.split else ()
        return any(name in part for name in names for part in self.path.absolute().parts[-3:])

    @cached_property
    def is_folder(self) -> bool:
        return self.path.is_dir()

    @property
    def is_yaml(self) -> bool:
        return not self.is_folder and self.path.suffix.lower() in (".yaml", ".yml")

    @property
    def folder(self) -> Path:
        return self.path if self.is_folder else self.path.parent

    @cached_property
    def listing(self) -> list[str]:
        """Every file, relative to `folder`."""
        return list_files(self.path) if self.is_folder else [self.path.name]

    @cached_property
    def by_suffix(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.listing:
            found.setdefault(suffix_of(name), []).append(name)
        return found

    def files(self, *suffixes: str) -> list[str]:
        """Return the folder's files with these suffixes, or the source itself if it is a file; as in `listing`."""
        files = (
            sorted(chain(*(self.by_suffix.get(suffix, ()) for suffix in suffixes))) if self.is_folder else self.listing
        )
        if not files and (self.is_truth or self.listing):
            raise InputError(
                f"{self.path}: the folder has no {suffixes[0]} files. Check the path and ",
                self.format_option,
                ".",
                code="no-files",
            )
        return files

    def path_of(self, name: str) -> str:
        """Return the path of a file in `listing`, as a string: making a Path takes as long as reading a small file."""
        return self._prefix + name

    @cached_property
    def _prefix(self) -> str:
        return "" if self.folder == Path() else f"{self.folder}/"

    def only_file(self, suffixes: Sequence[str] = JSON_SUFFIXES) -> Path:
        """Return the source's single file, for formats that keep everything in one. It may be alone in a folder."""
        files = self.files(*suffixes)
        if len(files) != 1:
            found = f"{len(files)} such files ({', '.join(files[:3])})" if files else "none"
            raise InputError(
                f"{self.path}: one {suffixes[0]} file is needed, and this folder has {found}. Name one.",
                code="several-files" if files else "no-files",
            )
        return self.folder / files[0]

    def images_beside(self, names: Sequence[str] | None) -> Path | None:
        """Return the nearby folder that holds most of the images, given their names or stems."""
        if not names or not self.is_truth:
            return None
        here, sample = self.folder.absolute(), names[:: len(names) // _IMAGES_TO_LOOK_FOR + 1]
        split = self.path.stem.rpartition("_")[2]  # COCO keeps the images of instances_val2017.json in val2017.
        siblings = (here.parent / name for name in ("images", "JPEGImages", "image_2", "sequences", split))
        best, most = None, 0
        for folder in dict.fromkeys([twin_path(here, "labels", "images"), here, here / "images", *siblings]):
            if most < len(sample) and (found := _count_images(folder, sample)) > most:
                best, most = folder, found
        return best


def _count_images(folder: Path, names: Sequence[str]) -> int:
    @cache
    def listed(subfolder: str) -> set[str]:
        try:
            return set(os.listdir(f"{folder}/{subfolder}"))  # noqa: PTH208
        except (OSError, ValueError):
            return set()

    def is_there(name: str) -> bool:
        subfolder, _, stem = name.rpartition("/")
        present = listed(subfolder) and listed(subfolder) & {stem + suffix for suffix in suffixes}
        return any(isfile(f"{folder}/{subfolder}/{file}") for file in present)  # noqa: PTH113

    suffixes = ["", *IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES)]
    return sum(map(is_there, names))


def twin_path(path: Path, old: str, new: str) -> Path:
    """Return the path with its last folder called `old` renamed to `new`, as YOLO does for images and labels."""
    parts = list(path.parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)
