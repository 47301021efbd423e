"""A file or folder that is about to be read: opening and listing, with messages and limits."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from os.path import isdir, isfile
from pathlib import Path

from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.messages import InputError
from detect_eval.options.reading import Layout, ReadingOptions

MAX_FILE_BYTES = 8 * 2**30
MAX_FOLDER_DEPTH = 32
VALIDATION = ("val", "valid", "validation")
IMAGE_SUFFIXES = frozenset(
    (".avif", ".bmp", ".dng", ".gif", ".heic", ".jfif", ".jp2", ".jpeg", ".jpg", ".mpo", ".pfm", ".pgm", ".png")
) | {".ppm", ".tif", ".tiff", ".webp"}


@contextmanager
def opening(path: str | Path) -> Iterator[None]:
    """Turn the system's complaints about a path into ours."""
    if "\0" in str(path):
        raise InputError(f"{str(path)!r:.200}: a path cannot hold a null character. Check the path.")
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file or folder. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}). Check the path.") from None


def check_size(path: str | Path, size: int, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        raise InputError(
            f"{path}: {size:,} bytes is over the limit of {limit // 2**20:,} MiB for such a file. "
            "Check that it is the right one; very large data sets can be read from Parquet."
        )


def read_bytes(path: str | Path, limit: int = MAX_FILE_BYTES) -> bytes:
    with opening(path), open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path for each label file is slow
        check_size(path, os.fstat(file.fileno()).st_size, limit)
        return file.readall()


def read_text(path: str | Path, limit: int = MAX_FILE_BYTES) -> str:
    data = read_bytes(path, limit)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(path, data.count(b"\n", 0, error.start) + 1) from None
    refuse_binary(path, data)
    return text


def refuse_binary(path: str | Path, data: bytes) -> None:
    """UTF-16 and binary files hold null bytes, which no text does."""
    if b"\0" in data:
        raise not_utf8(path, data.count(b"\n", 0, data.index(b"\0")) + 1)


def not_utf8(path: str | Path, line: int) -> InputError:
    return InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file again with the UTF-8 encoding.")


def read_head(path: str | Path, size: int = 2**16) -> bytes:
    """The start of a file, without a byte-order mark or leading space."""
    with opening(path), Path(path).open("rb") as file:
        return file.read(size).removeprefix(b"\xef\xbb\xbf").lstrip()


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def list_files(folder: Path, suffixes: Collection[str] | None = None) -> list[str]:
    """The files under a folder, as sorted relative paths with forward slashes. Hidden ones are left out."""
    found: list[str] = []
    waiting, seen = [""], set()
    while waiting:
        prefix = waiting.pop()
        if prefix.count("/") > MAX_FOLDER_DEPTH:
            raise InputError(f"{folder}: folders are nested more than {MAX_FOLDER_DEPTH} deep. Name one further in.")
        if (real := os.path.realpath(folder / prefix)) in seen:
            continue
        seen.add(real)
        with opening(folder / prefix), os.scandir(real) as entries:
            for entry in entries:
                if entry.name.startswith((".", "__MACOSX")):
                    continue
                if entry.is_dir():
                    waiting.append(f"{prefix}{entry.name}/")
                elif (suffixes is None or suffix_of(entry.name) in suffixes) and (
                    entry.is_file() or entry.is_symlink()
                ):
                    found.append(prefix + entry.name)
    return sorted(found)


def image_name(label_file: str, stated: str | None) -> str:
    """A label file's own name, with the suffix of the image name in it: that name goes stale when files are renamed."""
    stem = label_file.rpartition(".")[0] or label_file
    suffix = (stated or "").strip().rpartition(".")[2]
    own = (stated or "").strip().replace("\\", "/").rpartition("/")[2] == f"{stem.rpartition('/')[2]}.{suffix}"
    return f"{stem}.{suffix}" if own and f".{suffix.lower()}" in IMAGE_SUFFIXES else stem


@dataclass(frozen=True)
class Source:
    path: Path
    is_truth: bool
    options: ReadingOptions

    @property
    def format_option(self) -> str:
        return "--truth-format" if self.is_truth else "--predictions-format"

    @property
    def layout_option(self) -> str:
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

    def files(self, *suffixes: str) -> list[str]:
        """The folder's files of one kind, or the one file whatever its name; relative to `folder`."""
        files = [name for name in self.listing if not self.is_folder or suffix_of(name) in suffixes]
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

    def only_file(self, suffixes: Sequence[str] = (".json", ".jsonl", ".ndjson")) -> Path:
        """For formats that keep everything in one file, which a folder may hold."""
        files = self.files(*suffixes)
        if len(files) != 1:
            found = f"{len(files)} such files ({', '.join(files[:3])})" if files else "none"
            raise InputError(f"{self.path}: one {suffixes[0]} file is needed, and this folder has {found}. Name one.")
        return self.folder / files[0]

    def images_beside(self, names: Sequence[str] | None) -> Path | None:
        """The nearby folder that holds the first of the images, given their names or stems."""
        if not names or not self.is_truth:
            return None
        here = self.folder.absolute()
        split = self.path.stem.rpartition("_")[2]
        siblings = (here.parent / name for name in ("images", "JPEGImages", "image_2", split))
        suffixes = ["", *IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES)]
        # Unlike Path's methods, these take a name that no file could have for one that is absent.
        for folder in filter(isdir, [twin_path(here, "labels", "images"), here, here / "images", *siblings]):
            if any(map(isfile, (f"{folder}/{names[0]}{suffix}" for suffix in suffixes))):
                return folder
        return None


def twin_path(path: Path, old: str, new: str) -> Path:
    """The path with its last folder called `old` renamed, as YOLO goes between images and labels."""
    parts = list(path.parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)
