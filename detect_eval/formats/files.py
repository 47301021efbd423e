"""Open files and list folders, with messages and limits."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from detect_eval.errors import InputError

MAX_FILE_BYTES = 8 * 2**30
MAX_FOLDER_DEPTH = 32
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
