"""A file or folder that is about to be read: opening and listing, with messages and limits."""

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
from detect_eval.messages import InputError, Option
from detect_eval.options.reading import Layout, ReadingOptions
from detect_eval.parallel import process_map
from detect_eval.writing import MANIFEST

Value = TypeVar("Value")

Span = tuple[int, int]
"""Where some bytes of a file start and stop."""

# A piece and the values made from it stay in the processor's cache.
PIECE_BYTES = 2**19
# Starting a process takes as long as parsing a megabyte or two, and opening a file as long as parsing two kilobytes.
BYTES_FOR_A_PROCESS, _BYTES_LIKE_AN_OPENING = 4_000_000, 2000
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
# By their first bytes: files that people take for labels or predictions, and that are not read.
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
    """Turn the system's complaints about a path into ours."""
    if "\0" in str(path):
        raise InputError(f"{str(path)!r:.200}: a path cannot hold a null character. Check the path.")
    try:
        yield
    except FileNotFoundError:
        if link := broken_link(str(path)):
            raise InputError(
                f"{link}: this is a link to {Path(link).readlink()}, which does not exist. Mend the link, or remove it."
            ) from None
        raise InputError(f"{path}: there is no such file or folder. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}). Check the path.") from None


def broken_link(path: str) -> str | None:
    """The path, or the folder above it, that is a link to nothing."""
    while path and not lexists(path):
        path = path.rpartition(os.sep)[0]
    return path if path and not exists(path) else None  # noqa: PTH110


def check_size(path: str | Path, size: int, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        raise InputError(
            f"{path}: {size:,} bytes is over the limit of {limit // 2**20:,} MiB for such a file. "
            "Check that it is the right one; very large data sets can be read from Parquet."
        )


def read_bytes(path: str | Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        # No file object: making one shows in a folder of many small files.
        file = os.open(path, _READ_BYTES)
        try:
            check_size(path, size := os.fstat(file).st_size, limit)
            data = os.read(file, size + 1)
            return data if len(data) == size else data + FileIO(file, closefd=False).readall()
        finally:
            os.close(file)
    except (OSError, ValueError):
        # Only now, since `opening` takes a fifth as long as reading a small file.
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
    """UTF-16 and binary files hold null bytes, which no text does."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) and (suffix := suffix_of(str(path))) in SPREADSHEETS:
        raise InputError(f"{path}: this is a spreadsheet, and {suffix} files are not read. Save the sheet as CSV.")
    for starts, what in _OTHER_FILES.items():
        if data.startswith(starts):
            raise InputError(f"{path}: this is {what}, which is not read. Unpack it, or save it as JSON or CSV.")
    if b"\0" in data:
        raise not_utf8(path, data.count(b"\n", 0, data.index(b"\0")) + 1)


def not_utf8(path: str | Path, line: int) -> InputError:
    return InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file again with the UTF-8 encoding.")


def read_head(path: str | Path, size: int = 2**16) -> bytes:
    """The start of a file, without a byte-order mark or leading space."""
    with opening(path), Path(path).open("rb") as file:
        return file.read(size).removeprefix(BOM_UTF8).lstrip()


def suffix_of(name: str) -> str:
    _, dot, suffix = name.rpartition(".")
    return dot and dot + suffix.lower()


def list_files(folder: Path, suffixes: Collection[str] | None = None) -> list[str]:
    """The files under a folder, as sorted relative paths with forward slashes.

    Hidden ones are left out, and so are the results that an earlier run wrote there.
    """
    found: list[str] = []
    waiting, seen = [""], set()
    while waiting:
        prefix = waiting.pop()
        if prefix.count("/") > MAX_FOLDER_DEPTH:
            raise InputError(f"{folder}: folders are nested more than {MAX_FOLDER_DEPTH} deep. Name one further in.")
        if (real := os.path.realpath(folder / prefix)) in seen:
            continue
        seen.add(real)
        manifest = Path(real, MANIFEST)
        ours = set(read_bytes(manifest).decode(errors="replace").splitlines() if isfile(manifest) else ())  # noqa: PTH113
        with opening(folder / prefix), os.scandir(real) as entries:
            for entry in entries:
                if entry.name.startswith((".", "__MACOSX")) or entry.name in ours:
                    continue
                if entry.is_dir():
                    waiting.append(f"{prefix}{entry.name}/")
                elif (suffixes is None or suffix_of(entry.name) in suffixes) and (
                    entry.is_file() or entry.is_symlink()
                ):
                    found.append(prefix + entry.name)
    return sorted(found)


def map_files(read: Callable[[Sequence[str], int], Value], paths: Sequence[str]) -> Iterable[Value]:
    """`read(some paths, the place of the first)` for all the paths in turn; on several cores if that pays."""
    step = min(len(paths) // 64 + 1, 500)
    firsts = range(0, len(paths), step)
    size = step * sum(getsize(paths[first]) for first in firsts if exists(paths[first]))  # noqa: PTH110, PTH202
    is_large = pays_to_share(size + _BYTES_LIKE_AN_OPENING * len(paths))
    return (process_map if is_large else map)(lambda first: read(paths[first : first + step], first), firsts)


def spans_of(path: Path, between: re.Pattern[bytes], start: int = 0) -> list[Span]:
    """A file from `start` on, in pieces. They are cut at the pattern's group, which belongs to neither side."""
    with opening(path), FileIO(path) as file:
        check_size(path, end := path.stat().st_size)
        ends = [start]
        for offset in range(start + PIECE_BYTES, end, PIECE_BYTES):
            file.seek(offset)
            if cut := between.search(file.read(min(PIECE_BYTES, 4096))):
                ends += [offset + place for place in cut.span(1)]
    return list(zip(ends[::2], [*ends[1::2], end], strict=True))


def read_span(path: Path, span: Span) -> bytes:
    with opening(path), path.open("rb") as file:
        file.seek(span[0])
        return file.read(span[1] - span[0])


@contextmanager
def mapped(path: str | Path) -> Iterator[mmap]:
    """A file that is not empty, to be searched without reading it all."""
    with opening(path), FileIO(path) as file, mmap(file.fileno(), 0, access=ACCESS_READ) as data:
        yield data


def pays_to_share(size: int) -> bool:
    """Whether so many bytes are parsed sooner with the help of other processes."""
    return size > BYTES_FOR_A_PROCESS


def map_spans(read: Callable[[Span], Value], spans: Sequence[Span]) -> Iterator[Value]:
    """`read` of each in turn. If that pays, other cores start on them at once."""
    return (process_map if spans and pays_to_share(spans[-1][1] - spans[0][0]) else map)(read, spans)


def image_name(label_file: str, stated: str | None) -> str:
    """A label file's own name, with the suffix of the image name in it: that name goes stale when files are renamed."""
    stem = label_file.rpartition(".")[0] or label_file
    suffix = (stated or "").strip().rpartition(".")[2]
    own = (stated or "").strip().replace("\\", "/").rpartition("/")[2] == f"{stem.rpartition('/')[2]}.{suffix}"
    return f"{stem}.{suffix}" if own and f".{suffix.lower()}" in IMAGE_SUFFIXES else stem


@dataclass(frozen=True, eq=False)
class Source:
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
        """The folder's files of one kind, or the one file whatever its name; relative to `folder`."""
        files = (
            sorted(chain(*(self.by_suffix.get(suffix, ()) for suffix in suffixes))) if self.is_folder else self.listing
        )
        if not files and (self.is_truth or self.listing):
            raise InputError(
                f"{self.path}: the folder has no {suffixes[0]} files. Check the path and {self.format_option}."
            )
        return files

    def path_of(self, name: str) -> str:
        """As text, since making a Path for each of many small files takes as long as reading it."""
        return self._prefix + name

    @cached_property
    def _prefix(self) -> str:
        return "" if self.folder == Path() else f"{self.folder}/"

    def only_file(self, suffixes: Sequence[str] = JSON_SUFFIXES) -> Path:
        """For formats that keep everything in one file, which a folder may hold."""
        files = self.files(*suffixes)
        if len(files) != 1:
            found = f"{len(files)} such files ({', '.join(files[:3])})" if files else "none"
            raise InputError(f"{self.path}: one {suffixes[0]} file is needed, and this folder has {found}. Name one.")
        return self.folder / files[0]

    def images_beside(self, names: Sequence[str] | None) -> Path | None:
        """The nearby folder that holds most of the images, given their names or stems."""
        if not names or not self.is_truth:
            return None
        here, some = self.folder.absolute(), names[:: len(names) // 100 + 1]
        split = self.path.stem.rpartition("_")[2]
        siblings = (here.parent / name for name in ("images", "JPEGImages", "image_2", "sequences", split))
        best, most = None, 0
        for folder in dict.fromkeys([twin_path(here, "labels", "images"), here, here / "images", *siblings]):
            if most < len(some) and (found := _count_images(folder, some)) > most:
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
    """The path with its last folder called `old` renamed, as YOLO goes between images and labels."""
    parts = list(path.parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)
