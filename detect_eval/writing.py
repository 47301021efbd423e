"""Write files whole or not at all, and never over someone else's."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from detect_eval.messages import InputError

MANIFEST = ".detect-eval"
_HEADER = "# The files that `detect-eval {}` wrote here. Its next run replaces or removes these and no others."


def write_folder(folder: Path, files: Mapping[str, bytes], command: str = "run") -> list[Path]:
    """Make `files` the folder's results: those of an earlier run go, and everything else stays as it is."""
    with staging(folder) as scratch:
        earlier = _earlier_files(folder, command)
        ours = dict(files)
        for name in files:
            path = folder / name
            if name not in earlier and path.is_file() and path.read_bytes() == files[name]:
                del ours[name]  # Such as a thresholds.json that the user copied here: it stays theirs.
            elif os.path.lexists(path) and (name not in earlier or path.is_dir()):
                raise InputError(
                    f"{path} exists and detect-eval did not write it, so nothing was written. "
                    "Choose another output folder, or move that file away."
                )
        for name, content in ours.items():
            (scratch / name).write_bytes(content)
        # Until the end the list names old and new files alike, so a run that is cut short can be repeated.
        write_file(folder / MANIFEST, _manifest(earlier | ours.keys(), command))
        for name in ours:
            (scratch / name).replace(folder / name)
        for name in earlier - files.keys():
            if not (folder / name).is_dir():
                (folder / name).unlink(missing_ok=True)
        write_file(folder / MANIFEST, _manifest(ours, command))
    return [folder / name for name in files]


def write_file(path: Path, content: bytes) -> None:
    """Replace one file atomically."""
    with staging(path.parent) as scratch:
        (scratch / path.name).write_bytes(content)
        (scratch / path.name).replace(path)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder on the same file system, from which a rename is atomic."""
    from tempfile import TemporaryDirectory  # It loads three compressors, which a run without -o can do without.

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=f"{MANIFEST}-", dir=folder) as scratch:
            yield Path(scratch)
    except OSError as error:
        cause = "it is a file, not a folder" if folder.is_file() else error.strerror
        raise InputError(f"Cannot write into {folder}: {cause}. Choose another place for the output.") from None


def _earlier_files(folder: Path, command: str) -> set[str]:
    manifest = folder / MANIFEST
    lines = manifest.read_text("utf-8", "replace").splitlines() if manifest.is_file() else []
    # Only what is really in this folder: a line of the list can never name a path elsewhere.
    earlier = set(lines[1:]) & {path.name for path in folder.iterdir()}
    if earlier and f"`detect-eval {command}`" not in lines[0]:
        raise InputError(
            f"{folder} holds the results of another detect-eval command, which `{command}` would replace, so nothing "
            "was written. Choose another output folder, such as one inside it."
        )
    return earlier


def _manifest(names: Iterable[str], command: str) -> bytes:
    return "\n".join([_HEADER.format(command), *sorted(names), ""]).encode()
