"""A file or folder that is about to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import isdir, isfile
from pathlib import Path

from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.errors import InputError
from detect_eval.formats.files import IMAGE_SUFFIXES, list_files, suffix_of
from detect_eval.options.layout import Layout
from detect_eval.options.reading import ReadingOptions

VALIDATION = ("val", "valid", "validation")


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
