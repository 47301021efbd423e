"""Write files completely or not at all, and never over files that detect-eval did not write."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from detect_eval.messages import InputError

MANIFEST = ".detect-eval"
"""The file in an output folder that lists what detect-eval wrote there."""
PICTURES = "pictures"
"""The only subfolder of an output folder. It holds copies of the user's images."""
_HEADER = "# The files that `detect-eval {}` wrote here. Its next run replaces or removes these and no others."


def write_folder(folder: Path, files: Mapping[str, bytes], command: str = "run") -> list[Path]:
    """Replace the results of an earlier run in `folder` with `files`, and return their paths. Other files stay."""
    with staging(folder) as scratch:
        earlier = _earlier_files(folder, command)
        names = _names_to_write(folder, files, earlier)
        for name in names:
            (scratch / name).parent.mkdir(exist_ok=True)
            (scratch / name).write_bytes(files[name])

        def commit() -> None:
            # The manifest lists both old and new files meanwhile, so that a run that is killed can be repeated.
            write_file(folder / MANIFEST, _manifest({*earlier, *names}, command))
            _move(names, scratch, folder)
            _remove(earlier - files.keys(), folder)
            write_file(folder / MANIFEST, _manifest(names, command))

        try:
            commit()
        except KeyboardInterrupt:
            commit()  # Stopping here would leave a mix of two runs.
            raise
    return [folder / name for name in files]


def write_file(path: Path, content: bytes) -> None:
    """Replace one file atomically."""
    with staging(path.parent) as scratch:
        (scratch / path.name).write_bytes(content)
        (scratch / path.name).replace(path)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder inside `folder`, from which a rename is atomic."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=f"{MANIFEST}-", dir=folder) as scratch:
            yield Path(scratch)
    except OSError as error:
        cause = "it is a file, not a folder" if folder.is_file() else error.strerror
        message = f"Cannot write into {folder}: {cause}. Choose another location for the output."
        raise InputError(message, code="cannot-write") from None


def _earlier_files(folder: Path, command: str) -> set[str]:
    """Return the files that the manifest lists and that still exist."""
    manifest = folder / MANIFEST
    lines = manifest.read_text("utf-8", "replace").splitlines() if manifest.is_file() else []
    # Listing the folder ensures that an edited manifest cannot name a path outside it.
    present = {path.name for path in folder.iterdir()}
    if _is_real_folder(folder / PICTURES):
        present |= {f"{PICTURES}/{path.name}" for path in (folder / PICTURES).iterdir()}
    earlier = set(lines[1:]) & present
    if earlier and f"`detect-eval {command}`" not in lines[0]:
        raise InputError(
            f"{folder} holds the results of another detect-eval command, which `{command}` would replace, so nothing "
            "was written. Choose another output folder, such as one inside it.",
            code="output-exists",
        )
    return earlier


def _names_to_write(folder: Path, files: Mapping[str, bytes], earlier: Collection[str]) -> list[str]:
    """Return the names that need writing. Raise if a file that detect-eval did not write is in the way."""
    names = []
    for name, content in files.items():
        path = folder / name
        if name not in earlier and path.is_file() and path.read_bytes() == content:
            continue  # Such as a thresholds.json that the user copied here: it stays out of the manifest.
        if path.parent != folder and os.path.lexists(path.parent) and not _is_real_folder(path.parent):
            raise _in_the_way(path.parent)
        if os.path.lexists(path) and (name not in earlier or path.is_dir()):
            raise _in_the_way(path)
        names.append(name)
    return names


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path} exists and detect-eval did not write it, so nothing was written. "
        "Choose another output folder, or move that file away.",
        code="output-exists",
    )


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _move(names: Collection[str], source: Path, destination: Path) -> None:
    """Move those of the files that have not been moved yet."""
    for name in names:
        if (source / name).exists():
            (destination / name).parent.mkdir(exist_ok=True)
            (source / name).replace(destination / name)


def _remove(names: Collection[str], folder: Path) -> None:
    """Remove files, and the pictures folder if that empties it."""
    for name in names:
        if not (folder / name).is_dir():
            (folder / name).unlink(missing_ok=True)
    if any(name.startswith(f"{PICTURES}/") for name in names):
        with suppress(OSError):
            (folder / PICTURES).rmdir()


def _manifest(names: Collection[str], command: str) -> bytes:
    return "\n".join([_HEADER.format(command), *sorted(names), ""]).encode()
