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


def round_split_points(numbers: Floats, parts: int) -> Floats:
    """Return the shortest decimal between each two neighbouring quantiles, or integers if all numbers are."""
    known = np.sort(numbers[~np.isnan(numbers)])
    if len(known) == 0:
        return known
    edges = np.unique(known.take(np.linspace(0, len(known) - 1, parts + 1).round().astype(np.int64)))
    split_points = np.array([decimal_between(low, high) for low, high in pairwise(edges.tolist())])
    return np.ceil(split_points) if (known == np.rint(known)).all() else split_points


def number_text(value: float) -> str:
    return f"{value:.15g}"


@dataclass(frozen=True, eq=False)
class Feature:
    """A categorical or numeric column to split on, encoded as small integers."""

    name: str
    code: Ints
    """For each row: its index in `values`, or the number of `split_points` that it reaches, or `UNKNOWN`."""
    values: Sequence[str] = ()
    """The categories of a categorical feature."""
    split_points: Floats | None = None
    """The ascending candidate splits of a numeric feature."""
    design_effect: float = 1.0
    """The factor by which dependence between rows inflates the gain that chance alone would give."""

    @classmethod
    def of_numbers(cls, name: str, column: Floats) -> "Feature":
        split_points = round_split_points(column, _PERCENTILES)
        return cls(
            name,
            np.where(np.isnan(column), UNKNOWN, np.searchsorted(split_points, column, side="right")),
            split_points=split_points,
        )

    @property
    def code_count(self) -> int:
        return len(self.values) if self.split_points is None else len(self.split_points) + 1


@dataclass(frozen=True)
class Branch:
    """The condition that a feature's code is from `first` to `last`, inclusive."""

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
        """Yield every node below this one, with the branches that lead to it."""
        for branch, child in self.children:
            yield (*above, branch), child
            yield from child.paths((*above, branch))


@dataclass(frozen=True, kw_only=True)
class Limits:
    """When a tree stops growing. With the defaults it grows until its leaves are pure."""

    depth: int = 64
    min_rows: int = 1
    """The fewest rows in a branch. Categories with fewer are merged, and get no branch."""
    penalise_chance: bool = False
    """Subtract from a split's gain what chance alone would give it, which grows with the number of branches."""


def entropy(positives: ArrayLike, rows: ArrayLike) -> Floats:
    """Return the entropy, in bits, of `rows` binary values of which `positives` are true.

    >>> entropy([1, 4], [2, 4]).tolist()
    [1.0, 0.0]
    """
    share = np.divide(positives, np.maximum(rows, 1))
    both = np.stack([share, 1 - share])
    bits: Floats = (both * np.log2(1 / np.where(both > 0, both, 1))).sum(axis=0)
    return bits


def information_gain(positives: Ints, rows: Ints) -> Floats:
    """Return the entropy before a split minus the mean entropy after it. Branches are along the first axis."""
    total = rows.sum(axis=0)
    after = (entropy(positives, rows) * rows).sum(axis=0) / np.maximum(total, 1)
    gain: Floats = entropy(positives.sum(axis=0), total) - after
    return gain


@dataclass(frozen=True)
class Split:
    gain: float
    merit: float
    """The gain after any penalty for chance."""
    branches: tuple[Branch, ...]


def best_split(feature: Feature, rows: Ints, target: Bools, limits: Limits) -> Split | None:
    """Return a branch for each category, or two at the best split point. `target` covers only `rows`."""
    histogram = np.bincount((feature.code.take(rows) + 1) * 2 + target, minlength=2 * feature.code_count + 2)
    # Index 0 holds the rows of unknown value, which go down no branch.
    positives, counts = histogram[1::2], histogram[::2] + histogram[1::2]
    if feature.split_points is None:
        common = np.flatnonzero(counts[1:] >= limits.min_rows)
        parts = [
            np.append(column[common + 1], column.sum() - column[common + 1].sum()) for column in (positives, counts)
        ]
        gain, degrees_of_freedom = float(information_gain(*parts)), int(np.count_nonzero(parts[1])) - 1
        branches = tuple(Branch(feature, code, code) for code in common.tolist())
    else:
        parts = [_either_side(column[1:]) for column in (positives, counts)]
        allowed = parts[1].min(axis=0) >= limits.min_rows
        if not allowed.any():
            return None
        gains = information_gain(*parts) * (1 - counts[0] / len(rows))
        best = int(np.argmax(np.where(allowed, gains, -1)))
        # By chance, the best of many split points gains about as much as a three-way split.
        gain, degrees_of_freedom = float(gains[best]), 2
        branches = (Branch(feature, 0, best), Branch(feature, best + 1, len(feature.split_points)))
    merit = gain
    if limits.penalise_chance:
        merit -= feature.design_effect * _chance_gain(degrees_of_freedom, len(rows))
    return Split(gain, merit, branches) if merit > _NO_GAIN else None


def _either_side(per_code: Ints) -> Ints:
    """Return the totals below and above each split point, with shape (2, split points)."""
    below = np.cumsum(per_code)[:-1]
    return np.stack([below, per_code.sum() - below])


def _chance_gain(degrees_of_freedom: int, rows: int) -> float:
    """Return a gain that chance rarely exceeds.

    Without a real effect, the G statistic (2 ln 2 x rows x gain) is chi-squared. This is its mean plus two standard
    deviations.
    """
    return (degrees_of_freedom + 2 * math.sqrt(2 * degrees_of_freedom)) / (2 * math.log(2) * rows)


def grow(features: Sequence[Feature], target: Bools, rows: Ints, limits: Limits, depth: int = 0) -> Node:
    """Grow a tree on the given rows. Among equally good features, the first wins."""
    row_target = target.take(rows)
    leaf = Node(len(rows), int(np.count_nonzero(row_target)))
    if depth == limits.depth or leaf.positives in (0, leaf.rows) or leaf.rows < 2 * limits.min_rows:
        return leaf
    splits = [split for feature in features if (split := best_split(feature, rows, row_target, limits))]
    if not splits:
        return leaf
    best = max(splits, key=lambda split: split.merit)
    feature = best.branches[0].feature
    shifted_code = feature.code.take(rows) + 1
    by_code = rows.take(stable_order(shifted_code))
    edges = offsets(np.bincount(shifted_code, minlength=feature.code_count + 1))
    children = tuple(
        (branch, grow(features, target, by_code[edges[branch.first + 1] : edges[branch.last + 2]], limits, depth + 1))
        for branch in best.branches
    )
    return Node(leaf.rows, leaf.positives, feature, best.gain, children)
