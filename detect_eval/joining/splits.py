"""Keep apart the splits of a data set that was given as one folder."""

from collections.abc import Sequence

from detect_eval.arrays import Bools
from detect_eval.data.inputs import ImageTable
from detect_eval.errors import InputError
from detect_eval.formats.source import VALIDATION
from detect_eval.wording import examples

_SPLITS = frozenset(("train", *VALIDATION, "test"))


def split_of(path: str) -> str | None:
    """The folder on an image's path that is called after a split, such as `val` or `train2017`."""
    return next((name for name in path.split("/")[:-1] if name.rstrip("0123456789") in _SPLITS), None)


def without_other_splits(files: Sequence[str], labelled: Sequence[str]) -> list[str]:
    """The image files, less those in a split that has no labelled image."""
    splits = {None, *map(split_of, labelled)}
    return [file for file in files if split_of(file) in splits]


def refuse_unpredicted_split(images: ImageTable, predicted: Bools, source: str) -> None:
    """All the objects of such a split would count as missed."""
    if predicted.all() or not predicted.any():
        return
    splits = list(map(split_of, images.labels))
    seen = {split for split, has_predictions in zip(splits, predicted.tolist(), strict=True) if has_predictions}
    if None not in seen and (unseen := sorted(filter(None, set(splits) - seen))):
        raise InputError(
            f"{source}: this holds several splits, and there are no predictions for {examples(unseen)}. Choose one "
            f"with --split {min(filter(None, seen))}, or the images with --image-list."
        )
