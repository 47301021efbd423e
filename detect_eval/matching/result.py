"""What the first pass leaves: enough for every number, with no boxes."""

from dataclasses import dataclass

from detect_eval.arrays import Bits, Bools, Floats, Ints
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


@dataclass(frozen=True, kw_only=True, eq=False)
class Matching:
    """The first pass over a data set. Rows are those of the data set, so they are sorted by image."""

    options: MatchingOptions
    classes: tuple[str, ...]
    image_count: int
    geometry: str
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
