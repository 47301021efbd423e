"""Rules for where errors are frequent: proposed by a decision tree on half of the images, and tested on the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, ratio
from detect_eval.explain.features import DescribedFeature
from detect_eval.explain.tree import UNKNOWN, Branch, Feature, Limits, grow, information_gain

_MAX_RULES = 4
_MAX_CANDIDATES = 16
_LIMITS = Limits(depth=4, min_rows=10, penalise_chance=True)
_MIN_GROUPS = 5
# The chance of confirming any rule if errors are random. It is divided among the candidates (Bonferroni).
_SIGNIFICANCE_LEVEL = 0.005
# The z-score that each condition of a rule must reach, given the rule's other conditions.
_MIN_TRAINING_Z, _MIN_HELD_OUT_Z = 2.5, 1.64
# With much data even a tiny effect is significant, so a rule must also raise the odds and the rate by these factors.
_MIN_ODDS_RATIO, _MIN_RATE_RATIO = 2.0, 1.25

Conjunction = tuple[Branch, ...]


@dataclass(frozen=True)
class Condition:
    """One condition of a `Rule`: a feature equals a value, or is above or below a bound."""

    feature: str
    """The feature's name, such as "size" or a column of the image metadata."""
    text: str
    """The condition in words."""
    value: str | None = None
    """The category, if the feature is categorical."""
    at_least: float | None = None
    """The inclusive lower bound, if the condition is one."""
    under: float | None = None
    """The exclusive upper bound, if the condition is one."""


@dataclass(frozen=True)
class Rule:
    """Conditions under which misses or false alarms are frequent. `str(rule)` states it as a sentence."""

    failure: str
    """Either "missed" or "false alarms"."""
    subject: str
    """Either "objects" or "predictions"."""
    conditions: tuple[Condition, ...]
    """The rule applies to the boxes that meet all of these."""
    boxes: int
    """The number of such boxes, in all images."""
    failures: int
    """The number of them that are missed, or are false alarms."""
    rate: float
    """`failures` divided by `boxes`."""
    rate_elsewhere: float
    """The failure rate of all other boxes."""
    held_out_boxes: int
    """The number of such boxes in the held-out images, which were not used to find the rule."""
    held_out_rate: float
    """Their failure rate."""

    @property
    def scope(self) -> str:
        """The boxes that the rule applies to, in words, such as "objects under 20 px"."""
        return f"{self.subject} {', '.join(condition.text for condition in self.conditions)}"

    def __str__(self) -> str:
        support = f"{self.rate:.0%} {self.failure}, {self.boxes:,} {self.subject}"
        return f"{self.scope}: {support}; {self.rate_elsewhere:.0%} elsewhere"


@dataclass(frozen=True, eq=False)
class _Cases:
    """For each box: whether it failed, and the index of its group of images."""

    failed: Bools
    group: Ints
    has_sequences: bool
    """Some groups have several images, in which one object may fail again and again."""

    def z_score(self, inside: Bools, among: Bools) -> float:
        """Test whether boxes `inside` fail more often than the others `among`. Return 0 if the effect is small.

        This is a two-proportion z-test, with the variance inflated by the intraclass correlation of the groups.
        """
        rows = np.flatnonzero(among)
        within, failed, group = inside.take(rows), self.failed.take(rows), self.group.take(rows)
        (passed_out, failed_out), (passed_in, failed_in) = (
            np.bincount(2 * within + failed, minlength=4).reshape(2, 2).tolist()
        )
        boxes_in, boxes_out = passed_in + failed_in, passed_out + failed_out
        if failed_in * passed_out <= _MIN_ODDS_RATIO * passed_in * failed_out:
            return 0.0
        rate_in, rate_out = failed_in / boxes_in, failed_out / boxes_out
        boxes, boxes_within = np.bincount(group), np.bincount(group, within)
        group_sizes = boxes_within, boxes - boxes_within
        if rate_in < _MIN_RATE_RATIO * rate_out or min(map(np.count_nonzero, group_sizes)) < _MIN_GROUPS:
            return 0.0
        share, rate = boxes_in / len(rows), (failed_in + failed_out) / len(rows)
        residual: Floats = failed - np.where(within, rate_in, rate_out)
        excess = failed_in - boxes_in * rate
        # The variance of `excess` lies between that for independent boxes and that for groups that fail as one.
        independent, clustered = boxes_in * (1 - share), float(np.square(boxes_within - share * boxes).sum())
        inflation = max(0, _intraclass_correlation(group, residual) * (clustered - independent))
        variance = rate * (1 - rate) * (independent + inflation)
        z = excess / math.sqrt(variance)
        if self.has_sequences:
            # In video, one correlation does not describe the dependence. Use the cluster-robust variance too, and
            # convert its t statistic to a z-score (Wallace, 1959).
            dof = max(min(sizes.sum() ** 2 / np.square(sizes).sum() for sizes in group_sizes) - 1, 0.1)
            robust_variance = np.square(np.bincount(group, (within - share) * residual)).sum() * (dof + 1) / dof
            z = min(z, math.sqrt(dof * math.log1p(excess**2 / max(robust_variance, 1e-12) / dof)))
        return float(z)

    def condition_z_scores(self, rule: Conjunction, among: Bools) -> list[float]:
        """Return each condition's z-score among the boxes that meet the rule's other conditions."""
        holds = [branch.holds() for branch in rule]
        return [
            self.z_score(inside, np.logical_and.reduce([among, *holds[:index], *holds[index + 1 :]]))
            for index, inside in enumerate(holds)
        ]

    def gain(self, inside: Bools, among: Bools) -> float:
        table = np.bincount((2 * inside + self.failed)[among], minlength=4).reshape(2, 2)
        return float(information_gain(table[:, 1], table.sum(axis=1)))


def _intraclass_correlation(group: Ints, residual: Floats) -> float:
    """Return the correlation between two boxes of one group, from 0 to 1. It is 1 if it cannot be estimated."""
    sizes, squares = np.bincount(group), np.square(residual).sum()
    products = np.square(np.bincount(group, residual)).sum() - squares
    correlation = ratio(products * len(group), squares * (sizes * (sizes - 1)).sum())
    return float(np.nan_to_num(correlation, nan=1).clip(0, 1))


def find_rules(
    features: Sequence[DescribedFeature], failed: Bools, image: Ints, group: Ints, *, failure: str, subject: str
) -> list[Rule]:
    """Return the confirmed rules, the most informative first. `group` is per image; other arrays are per box."""
    cases = _Cases(failed, group.take(image), has_sequences=group.max(initial=0) + 1 < len(group))
    held_out = _held_out(cases.group)
    by_feature = {_for_training(described, cases, ~held_out): described for described in features}
    candidates = _candidates(list(by_feature), cases, ~held_out)
    rules = []
    for conjunction in _confirmed(candidates, cases, held_out):
        inside = _meets(conjunction)
        boxes, failures = int(inside.sum()), int((inside & failed).sum())
        rules.append(
            Rule(
                failure=failure,
                subject=subject,
                conditions=tuple(_condition(branch, by_feature[branch.feature]) for branch in conjunction),
                boxes=boxes,
                failures=failures,
                rate=failures / boxes,
                rate_elsewhere=float(failed[~inside].mean()),
                held_out_boxes=int((inside & held_out).sum()),
                held_out_rate=float(failed[inside & held_out].mean()),
            )
        )
    return rules


def _held_out(group: Ints) -> Bools:
    """Return for each box whether it is in a random half of the groups, which is the same in every run."""
    of_group: Bools = np.random.default_rng(0).permutation(int(group.max(initial=0)) + 1) % 2 == 1
    return of_group.take(group)


def _for_training(described: DescribedFeature, cases: _Cases, training: Bools) -> Feature:
    """Drop the categories that few groups have, so that an id column cannot win, and set the design effect."""
    feature, group = described.feature, cases.group[training]
    if feature.split_points is None:
        span = feature.code_count + 1
        seen = np.unique(group.astype(np.int64) * span + feature.code[training] + 1)
        common = np.bincount(seen % span, minlength=span) >= _MIN_GROUPS
        feature = replace(feature, code=np.where(common.take(feature.code + 1), feature.code, UNKNOWN))
    if described.is_per_image and len(group):
        residual = cases.failed[training] - cases.failed[training].mean()
        design_effect = ratio(np.square(np.bincount(group, residual)).sum(), np.square(residual).sum())
        feature = replace(feature, design_effect=float(np.fmax(design_effect, 1)))
    return feature


def _candidates(features: list[Feature], cases: _Cases, training: Bools) -> list[Conjunction]:
    """Return the paths to the most informative nodes with a raised failure rate, each without needless conditions."""
    root = grow(features, cases.failed, np.flatnonzero(training), _LIMITS)
    worse = [(path, node) for path, node in root.paths() if node.positives * root.rows > root.positives * node.rows]
    positives, rows = np.array([(node.positives, node.rows) for _, node in worse], np.int64).reshape(-1, 2).T
    gains = information_gain(np.stack([positives, root.positives - positives]), np.stack([rows, root.rows - rows]))
    best = np.argsort(-gains, kind="stable")[:_MAX_CANDIDATES].tolist()
    rules = dict.fromkeys(_pruned(_merged(worse[index][0], features), cases, training) for index in best)
    return sorted(filter(None, rules), key=lambda rule: -cases.gain(_meets(rule), training))


def _merged(path: Conjunction, features: list[Feature]) -> Conjunction:
    """Sort a path's conditions by feature, and keep only the tightest lower and upper bound of each."""
    bounds = {(features.index(branch.feature), branch.first == 0): branch for branch in path}
    return tuple(bounds[key] for key in sorted(bounds))


def _pruned(rule: Conjunction, cases: _Cases, training: Bools) -> Conjunction:
    while rule and min(z_scores := cases.condition_z_scores(rule, training)) < _MIN_TRAINING_Z:
        weakest = rule[z_scores.index(min(z_scores))]
        rule = tuple(branch for branch in rule if branch is not weakest)
    return rule


def _confirmed(candidates: list[Conjunction], cases: _Cases, held_out: Bools) -> list[Conjunction]:
    """Return the candidates that hold on the held-out images and add something to the earlier ones."""
    critical_z = NormalDist().inv_cdf(1 - _SIGNIFICANCE_LEVEL / max(len(candidates), 1))
    chosen: list[Conjunction] = []
    unexplained = held_out.copy()
    for rule in candidates:
        inside, earlier = _meets(rule), list(map(_signature, chosen))
        if len(chosen) == _MAX_RULES or _signature(rule) in earlier or cases.z_score(inside, held_out) < critical_z:
            continue
        weakest = min(cases.condition_z_scores(rule, held_out))
        narrows = weakest >= critical_z and any(signature < _signature(rule) for signature in earlier)
        if weakest >= _MIN_HELD_OUT_Z and (narrows or cases.z_score(inside, unexplained) >= critical_z):
            chosen.append(rule)
            unexplained &= ~inside
    return chosen


def _signature(rule: Conjunction) -> set[tuple[Feature, int]]:
    """Return a rule without its split points: each category, and the direction of each numeric bound."""
    return {
        (branch.feature, branch.first if branch.feature.split_points is None else branch.first > 0) for branch in rule
    }


def _meets(rule: Conjunction) -> Bools:
    inside: Bools = np.logical_and.reduce([branch.holds() for branch in rule])
    return inside


def _condition(branch: Branch, described: DescribedFeature) -> Condition:
    feature = branch.feature
    if feature.split_points is None:
        value = feature.values[branch.first]
        return Condition(feature.name, described.describe(value), value=value)
    if branch.first == 0:
        bound = float(feature.split_points[branch.last])
        return Condition(feature.name, described.describe(f"under {described.format_number(bound)}"), under=bound)
    bound = float(feature.split_points[branch.first - 1])
    return Condition(feature.name, described.describe(f"at least {described.format_number(bound)}"), at_least=bound)
