"""A decision tree for a yes-or-no target, grown by entropy and information gain."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Bools, Floats, Ints, offsets, stable_order
from detect_eval.thresholds.objectives import decimal_between

UNKNOWN = -1
_PERCENTILES = 100
_NO_GAIN = 1e-12


def round_cuts(numbers: Floats, parts: int) -> Floats:
    """The roundest number between each two neighbouring quantiles. Whole numbers get whole cuts."""
    known = np.sort(numbers[~np.isnan(numbers)])
    if len(known) == 0:
        return known
    edges = np.unique(known.take(np.linspace(0, len(known) - 1, parts + 1).round().astype(np.int64)))
    cuts = np.array([decimal_between(low, high) for low, high in pairwise(edges.tolist())])
    return np.ceil(cuts) if (known == np.rint(known)).all() else cuts


def number_text(value: float) -> str:
    return f"{value:.15g}"


@dataclass(frozen=True, eq=False)
class Feature:
    """A column to split on, as small integers."""

    name: str
    code: Ints
    """Per row: its place in `values`, or how many of `cuts` it reaches; or `UNKNOWN`."""
    values: Sequence[str] = ()
    cuts: Floats | None = None
    dispersion: float = 1.0
    """How many times more than for independent rows its gain varies by chance."""

    @classmethod
    def of_numbers(cls, name: str, column: Floats) -> "Feature":
        cuts = round_cuts(column, _PERCENTILES)
        return cls(name, np.where(np.isnan(column), UNKNOWN, np.searchsorted(cuts, column, side="right")), cuts=cuts)

    @property
    def code_count(self) -> int:
        return len(self.values) if self.cuts is None else len(self.cuts) + 1


@dataclass(frozen=True)
class Branch:
    """The rows whose code is from `first` to `last`."""

    feature: Feature
    first: int
    last: int

    def holds(self) -> Bools:
        return (self.feature.code >= self.first) & (self.feature.code <= self.last)


@dataclass(frozen=True)
class Node:
    rows: int
    positives: int
    feature: Feature | None = None
    """What the node splits on; None for a leaf."""
    gain: float = 0.0
    """The information that the split gains, in bits."""
    children: tuple[tuple[Branch, "Node"], ...] = ()

    def paths(self, above: tuple[Branch, ...] = ()) -> Iterator[tuple[tuple[Branch, ...], "Node"]]:
        """Every node below this one, with the branches that lead to it."""
        for branch, child in self.children:
            yield (*above, branch), child
            yield from child.paths((*above, branch))


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The defaults give the textbook tree, which grows until its leaves are pure."""

    depth: int = 64
    min_rows: int = 1
    """Rarer categories are set aside together, and no cut leaves fewer on a side."""
    beat_chance: bool = False
    """Judge a split by its gain less what chance would give it, which is more the more branches it has."""


def entropy(positives: ArrayLike, rows: ArrayLike) -> Floats:
    """In bits, of `rows` answers of which `positives` are yes.

    >>> entropy([1, 4], [2, 4]).tolist()
    [1.0, 0.0]
    """
    share = np.divide(positives, np.maximum(rows, 1))
    both = np.stack([share, 1 - share])
    bits: Floats = (both * np.log2(1 / np.where(both > 0, both, 1))).sum(axis=0)
    return bits


def information_gain(positives: Ints, rows: Ints) -> Floats:
    """The entropy before a split less the mean entropy after it. Branches are along the first axis."""
    total = rows.sum(axis=0)
    after = (entropy(positives, rows) * rows).sum(axis=0) / np.maximum(total, 1)
    gain: Floats = entropy(positives.sum(axis=0), total) - after
    return gain


@dataclass(frozen=True)
class Split:
    gain: float
    merit: float
    branches: tuple[Branch, ...]


def best_split(feature: Feature, rows: Ints, target: Bools, limits: Limits) -> Split | None:
    """A branch for each category, or two at the best cut. `target` is given for `rows` only."""
    tally = np.bincount((feature.code.take(rows) + 1) * 2 + target, minlength=2 * feature.code_count + 2)
    # Place 0 holds the rows of unknown value, which go down no branch.
    positives, counts = tally[1::2], tally[::2] + tally[1::2]
    if feature.cuts is None:
        common = np.flatnonzero(counts[1:] >= limits.min_rows)
        parts = [
            np.append(column[common + 1], column.sum() - column[common + 1].sum()) for column in (positives, counts)
        ]
        gain, freedom = float(information_gain(*parts)), int(np.count_nonzero(parts[1])) - 1
        branches = tuple(Branch(feature, code, code) for code in common.tolist())
    else:
        parts = [_either_side(column[1:]) for column in (positives, counts)]
        allowed = parts[1].min(axis=0) >= limits.min_rows
        if not allowed.any():
            return None
        gains = information_gain(*parts) * (1 - counts[0] / len(rows))
        cut = int(np.argmax(np.where(allowed, gains, -1)))
        # The best of many cuts gains by chance about what a split into three does.
        gain, freedom = float(gains[cut]), 2
        branches = (Branch(feature, 0, cut), Branch(feature, cut + 1, len(feature.cuts)))
    merit = gain - limits.beat_chance * feature.dispersion * _chance_gain(freedom, len(rows))
    return Split(gain, merit, branches) if merit > _NO_GAIN else None


def _either_side(per_code: Ints) -> Ints:
    """(2, cuts): the totals below and above each cut."""
    below = np.cumsum(per_code)[:-1]
    return np.stack([below, per_code.sum() - below])


def _chance_gain(freedom: int, rows: int) -> float:
    """With no real effect, 2 ln 2 x rows x gain follows chi-squared: this is its mean plus two deviations."""
    return (freedom + 2 * math.sqrt(2 * freedom)) / (2 * math.log(2) * rows)


def grow(features: Sequence[Feature], target: Bools, rows: Ints, limits: Limits, depth: int = 0) -> Node:
    """The tree for the given rows. Among equally good features, the first wins."""
    answers = target.take(rows)
    leaf = Node(len(rows), int(np.count_nonzero(answers)))
    if depth == limits.depth or leaf.positives in (0, leaf.rows) or leaf.rows < 2 * limits.min_rows:
        return leaf
    splits = [split for feature in features if (split := best_split(feature, rows, answers, limits))]
    if not splits:
        return leaf
    best = max(splits, key=lambda split: split.merit)
    feature = best.branches[0].feature
    place = feature.code.take(rows) + 1
    by_code, edges = rows.take(stable_order(place)), offsets(np.bincount(place, minlength=feature.code_count + 1))
    children = tuple(
        (branch, grow(features, target, by_code[edges[branch.first + 1] : edges[branch.last + 2]], limits, depth + 1))
        for branch in best.branches
    )
    return Node(leaf.rows, leaf.positives, feature, best.gain, children)
