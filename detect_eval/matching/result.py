"""What the first pass leaves: enough for every number, with no boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detect_eval.arrays import Bits, Bools, Floats, Ints, offsets
from detect_eval.data.dataset import ModelClasses
from detect_eval.geometry.pairs import Pairs
from detect_eval.geometry.shapes import Geometry
from detect_eval.options.matching import MatchingOptions

# Bits of `Matching.flags`. The low four are the prediction's `size_bits`.
HIT = 1 << 4
ABSORBED = 1 << 5
CONTENDER = 1 << 6
OVER_CAP = 1 << 7


@dataclass(frozen=True, kw_only=True, eq=False)
class Contenders:
    """The predictions that took an object in some lane: about one in ten."""

    row: Ints
    took: Bits
    """The lanes in which it took an object, ignored or not."""
    found: Bits
    """The lanes in which that object counts."""
    rank: Ints
    """How many predictions of its image and class come before it."""

    @staticmethod
    def concatenate(parts: Sequence["Contenders"], first_rows: Sequence[int]) -> "Contenders":
        """Of consecutive runs of predictions, given where each run starts."""
        return Contenders(
            row=np.concatenate([part.row + first for part, first in zip(parts, first_rows, strict=True)]),
            took=np.concatenate([part.took for part in parts]),
            found=np.concatenate([part.found for part in parts]),
            rank=np.concatenate([part.rank for part in parts]),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Matching:
    """The first pass over a data set. Rows are those of the data set, so they are sorted by image."""

    options: MatchingOptions
    classes: tuple[str, ...]
    image_count: int
    geometry: str
    model_classes: ModelClasses | None
    notes: tuple[str, ...]

    # Per prediction.
    image: Ints
    label: Ints
    score: Floats
    flags: Bits
    tie_order: Ints | None
    """What orders equal scores in AP, if not the row: the protocols other than COCO's keep the file's order."""
    contenders: Contenders

    # Per object.
    object_image: Ints
    object_label: Ints
    object_sizes: Bits
    """The object's `size_bits`; 0 if it is ignored."""

    taken: Pairs
    """The operating lane's matches, with ignored objects too."""
    overlaps: Geometry | Pairs
    """For the second pass: the shapes, or every pair that it could use."""

    @property
    def object_counts(self) -> Bools:
        """Per object: it is not ignored."""
        counts: Bools = self.object_sizes != 0
        return counts

    @staticmethod
    def concatenate(parts: Sequence["Matching"]) -> "Matching":
        """Of consecutive runs of one data set's images, each with stored overlaps."""
        first_rows = offsets(np.array([len(part.score) for part in parts]))[:-1].tolist()
        first_objects = offsets(np.array([len(part.object_label) for part in parts]))[:-1].tolist()

        def pairs(name: str) -> Pairs:
            placed = zip(parts, first_rows, first_objects, strict=True)
            return Pairs.concatenate([getattr(part, name).shifted(*first) for part, *first in placed])

        names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
        columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return replace(
            parts[0],
            **columns,
            contenders=Contenders.concatenate([part.contenders for part in parts], first_rows),
            taken=pairs("taken"),
            overlaps=pairs("overlaps"),
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        )
