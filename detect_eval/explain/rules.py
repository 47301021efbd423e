"""Plain rules for where errors gather: proposed by a tree on half of the images, confirmed on the other half."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, ratio
from detect_eval.data.dataset import Dataset, Rows
from detect_eval.explain.tree import UNKNOWN, Branch, Feature, Limits, grow, information_gain, number_text
from detect_eval.geometry.shapes import overlapping_boxes
from detect_eval.joining.metadata import Column

_LEAST_OVERLAP = 0.2
_IDIOMS = {
    "in images with under 1 objects": "in images with no objects",
    "in images with at least 1 objects": "in images with objects",
}


@dataclass(frozen=True, eq=False)
class Trait:
    """A feature of each box, and how a rule says it."""

    feature: Feature
    phrase: str
    """With {} for the value or the range."""
    number: Callable[[float], str] = number_text
    of_image: bool = False
    """All the boxes of an image share it."""

    def says(self, value: str) -> str:
        sentence = self.phrase.format(value)
        return _IDIOMS.get(sentence, sentence)


def _per_cent(share: float) -> str:
    return number_text(round(100 * share, 10)) + "%"


def box_traits(dataset: Dataset, boxes: Rows, area: Floats) -> list[Trait]:
    """Class, size, aspect, position, and how many objects the image has."""
    left, top, width, height = boxes.box.T
    traits = [Trait(Feature("class", boxes.label, dataset.classes), "of class {}")]

    def add(name: str, column: Floats, phrase: str, number: Callable[[float], str] = number_text) -> None:
        traits.append(Trait(Feature.of_numbers(name, column), phrase, number))

    if dataset.in_pixels:
        add("size", np.sqrt(area), "{} px")
    else:
        add("size", np.sqrt(area), "{} of the image in size", _per_cent)
    add("aspect", ratio(width, height), "{} times as wide as tall")
    if dataset.in_pixels and np.isnan(dataset.images.sizes).all():
        add("x", left + width / 2, "centred {} px from the left")
        add("y", top + height / 2, "centred {} px from the top")
    else:
        across, down = dataset.images.sizes.take(boxes.image, axis=0).T if dataset.in_pixels else (1.0, 1.0)
        add("x", (left + width / 2) / across, "centred {} of the way across", _per_cent)
        add("y", (top + height / 2) / down, "centred {} of the way down", _per_cent)
        gap = np.minimum(np.minimum(left, across - left - width) / across, np.minimum(top, down - top - height) / down)
        add("edge", gap.clip(0), "{} of the image from its edge", _per_cent)

    objects = np.bincount(dataset.objects.image, ~dataset.objects.ignored, len(dataset.images)).astype(np.float64)
    return [*traits, _of_image(Feature.of_numbers("crowding", objects), "in images with {} objects", boxes.image)]


def overlap_trait(objects: Rows) -> Trait:
    """Each object's highest box IoU with another."""
    pairs = overlapping_boxes(objects, objects, _LEAST_OVERLAP)
    overlap = np.zeros(len(objects))
    np.maximum.at(overlap, pairs.object, pairs.iou * (pairs.prediction != pairs.object))
    # Slighter overlaps were not looked for, so no cut may lie among them.
    feature = Feature.of_numbers("overlap", np.maximum(overlap, _LEAST_OVERLAP))
    return Trait(feature, "with IoU {} to another object")


def metadata_traits(columns: Sequence[Column], image: Ints) -> list[Trait]:
    traits = []
    for column in columns:
        if column.numbers is None or len(column.values) <= 2:
            feature = Feature(column.name, column.code, column.values)
        elif _is_serial_number(column.numbers, len(column.values)):
            continue
        else:
            feature = Feature.of_numbers(column.name, column.numbers)
        name = column.name.replace("{", "{{").replace("}", "}}")
        traits.append(_of_image(feature, f"where {name} is {{}}", image))
    return traits


def _is_serial_number(numbers: Floats, distinct: int) -> bool:
    """A whole number that no two images share names the image, and says nothing about the next one."""
    known = numbers[~np.isnan(numbers)]
    return distinct == len(known) and bool((known == np.rint(known)).all())


def _of_image(per_image: Feature, phrase: str, image: Ints) -> Trait:
    return Trait(replace(per_image, code=per_image.code.take(image)), phrase, of_image=True)


MOST_RULES = 4
_MOST_CANDIDATES = 16
_LIMITS = Limits(depth=4, min_rows=10, beat_chance=True)
_MIN_GROUPS = 5
# The chance of confirming any rule where errors are random, shared among the candidates.
_FALSE_RULE_RISK = 0.005
# In standard errors: how clearly each condition must matter, given the others.
_NEEDED_WHEN_GROWN, _NEEDED_WHEN_HELD_OUT = 2.5, 1.64
# On much data even a slight excess is certain. A rule worth reading raises the odds and the rate by these factors.
_MIN_ODDS_RATIO, _MIN_RATE_RATIO = 2.0, 1.25

Conjunction = tuple[Branch, ...]


@dataclass(frozen=True)
class Condition:
    """A feature's `value`, or one bound on it."""

    feature: str
    """Such as "size", or a column of the image metadata."""
    text: str
    """The condition in words."""
    value: str | None = None
    """For a category."""
    at_least: float | None = None
    """For a lower bound on a number."""
    under: float | None = None
    """For an upper bound."""


@dataclass(frozen=True)
class Rule:
    """Where one kind of failure is frequent. `str(rule)` is the sentence."""

    failure: str
    """Either "missed" or "false alarms"."""
    subject: str
    """Either "objects" or "predictions"."""
    conditions: tuple[Condition, ...]
    """All of them hold."""
    boxes: int
    """How many meet the conditions, in all images."""
    failures: int
    """How many of those fail."""
    rate: float
    """Their share."""
    rate_elsewhere: float
    """The share that fails of the other boxes."""
    held_out_boxes: int
    """How many meet the conditions in the images that the tree never saw."""
    held_out_rate: float
    """The share of those that fails."""

    @property
    def scope(self) -> str:
        """The boxes that it speaks of, in words."""
        return f"{self.subject} {', '.join(condition.text for condition in self.conditions)}"

    def __str__(self) -> str:
        support = f"{self.rate:.0%} {self.failure}, {self.boxes:,} {self.subject}"
        return f"{self.scope}: {support}; {self.rate_elsewhere:.0%} elsewhere"


@dataclass(frozen=True, eq=False)
class _Cases:
    """Per box: whether it failed, and its group of images."""

    failed: Bools
    group: Ints
    has_sequences: bool
    """Some groups have several images, in which one object may fail again and again."""

    def excess(self, inside: Bools, among: Bools) -> float:
        """In standard errors, how much more often boxes fail inside than outside; 0 if the excess is slight.

        The boxes of a group tend to fail together, and the variance allows for that.
        """
        rows = np.flatnonzero(among)
        within, failed, group = inside.take(rows), self.failed.take(rows), self.group.take(rows)
        (good_out, bad_out), (good_in, bad_in) = np.bincount(2 * within + failed, minlength=4).reshape(2, 2).tolist()
        boxes_in, boxes_out = good_in + bad_in, good_out + bad_out
        if bad_in * good_out <= _MIN_ODDS_RATIO * good_in * bad_out:
            return 0.0
        rate_in, rate_out = bad_in / boxes_in, bad_out / boxes_out
        boxes, boxes_within = np.bincount(group), np.bincount(group, within)
        sides = boxes_within, boxes - boxes_within
        if rate_in < _MIN_RATE_RATIO * rate_out or min(map(np.count_nonzero, sides)) < _MIN_GROUPS:
            return 0.0
        share, rate = boxes_in / len(rows), (bad_in + bad_out) / len(rows)
        residual: Floats = failed - np.where(within, rate_in, rate_out)
        excess = bad_in - boxes_in * rate
        by_box, by_group = boxes_in * (1 - share), float(np.square(boxes_within - share * boxes).sum())
        variance = rate * (1 - rate) * max(by_box, by_box + _correlation_within(group, residual) * (by_group - by_box))
        z = excess / math.sqrt(variance)
        if self.has_sequences:
            # No model of the dependence will do, so the groups' own spread decides, by Student's t.
            freedom = max(min(side.sum() ** 2 / np.square(side).sum() for side in sides) - 1, 0.1)
            spread = np.square(np.bincount(group, (within - share) * residual)).sum() * (freedom + 1) / freedom
            z = min(z, math.sqrt(freedom * math.log1p(excess**2 / max(spread, 1e-12) / freedom)))
        return float(z)

    def needs(self, rule: Conjunction, among: Bools) -> list[float]:
        """Per condition, its `excess` among the boxes that meet the others."""
        holds = [branch.holds() for branch in rule]
        return [
            self.excess(own, np.logical_and.reduce([among, *holds[:place], *holds[place + 1 :]]))
            for place, own in enumerate(holds)
        ]

    def gain(self, inside: Bools, among: Bools) -> float:
        tally = np.bincount((2 * inside + self.failed)[among], minlength=4).reshape(2, 2)
        return float(information_gain(tally[:, 1], tally.sum(axis=1)))


def _correlation_within(group: Ints, residual: Floats) -> float:
    """How alike two boxes of one group are, from 0 to 1; 1 where that cannot be told."""
    sizes, squares = np.bincount(group), np.square(residual).sum()
    products = np.square(np.bincount(group, residual)).sum() - squares
    correlation = ratio(products * len(group), squares * (sizes * (sizes - 1)).sum())
    return float(np.nan_to_num(correlation, nan=1).clip(0, 1))


def find_rules(
    traits: Sequence[Trait], failed: Bools, image: Ints, group: Ints, *, failure: str, subject: str
) -> list[Rule]:
    """The few confirmed rules, the most informative first. `group` is per image, and the other arrays are per box."""
    cases = _Cases(failed, group.take(image), has_sequences=group.max(initial=0) + 1 < len(group))
    held_out = _held_out(cases.group)
    by_feature = {_for_growing(trait, cases, ~held_out): trait for trait in traits}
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
    """Per box: it is in a fixed, random half of the groups."""
    of_group: Bools = np.random.default_rng(0).permutation(int(group.max(initial=0)) + 1) % 2 == 1
    return of_group.take(group)


def _for_growing(trait: Trait, cases: _Cases, growing: Bools) -> Feature:
    """The feature without the categories that few groups have: an id-like column has no others."""
    feature, group = trait.feature, cases.group[growing]
    if feature.cuts is None:
        span = feature.code_count + 1
        seen = np.unique(group.astype(np.int64) * span + feature.code[growing] + 1)
        common = np.bincount(seen % span, minlength=span) >= _MIN_GROUPS
        feature = replace(feature, code=np.where(common.take(feature.code + 1), feature.code, UNKNOWN))
    if trait.of_image and len(group):
        residual = cases.failed[growing] - cases.failed[growing].mean()
        dispersion = ratio(np.square(np.bincount(group, residual)).sum(), np.square(residual).sum())
        feature = replace(feature, dispersion=float(np.fmax(dispersion, 1)))
    return feature


def _candidates(features: list[Feature], cases: _Cases, growing: Bools) -> list[Conjunction]:
    """The tree's nodes that fail most tellingly, each without the conditions that it does not need."""
    root = grow(features, cases.failed, np.flatnonzero(growing), _LIMITS)
    worse = [(path, node) for path, node in root.paths() if node.positives * root.rows > root.positives * node.rows]
    positives, rows = np.array([(node.positives, node.rows) for _, node in worse], np.int64).reshape(-1, 2).T
    gains = information_gain(np.stack([positives, root.positives - positives]), np.stack([rows, root.rows - rows]))
    best = np.argsort(-gains, kind="stable")[:_MOST_CANDIDATES].tolist()
    rules = dict.fromkeys(_pruned(_merged(worse[place][0], features), cases, growing) for place in best)
    return sorted(filter(None, rules), key=lambda rule: -cases.gain(_meets(rule), growing))


def _merged(path: Conjunction, features: list[Feature]) -> Conjunction:
    """In the order of the features, with only the tightest bound on each side of a number."""
    bounds = {(features.index(branch.feature), branch.first == 0): branch for branch in path}
    return tuple(bounds[key] for key in sorted(bounds))


def _pruned(rule: Conjunction, cases: _Cases, growing: Bools) -> Conjunction:
    while rule and min(needs := cases.needs(rule, growing)) < _NEEDED_WHEN_GROWN:
        weakest = rule[needs.index(min(needs))]
        rule = tuple(branch for branch in rule if branch is not weakest)
    return rule


def _confirmed(candidates: list[Conjunction], cases: _Cases, held_out: Bools) -> list[Conjunction]:
    """Those that hold on unseen images, and say something that the earlier ones do not."""
    needed = NormalDist().inv_cdf(1 - _FALSE_RULE_RISK / max(len(candidates), 1))
    chosen: list[Conjunction] = []
    unexplained = held_out.copy()
    for rule in candidates:
        inside, earlier = _meets(rule), list(map(_gist, chosen))
        if len(chosen) == MOST_RULES or _gist(rule) in earlier or cases.excess(inside, held_out) < needed:
            continue
        weakest = min(cases.needs(rule, held_out))
        narrows = weakest >= needed and any(gist < _gist(rule) for gist in earlier)
        if weakest >= _NEEDED_WHEN_HELD_OUT and (narrows or cases.excess(inside, unexplained) >= needed):
            chosen.append(rule)
            unexplained &= ~inside
    return chosen


def _gist(rule: Conjunction) -> set[tuple[Feature, int]]:
    """What a rule says apart from where its cuts lie: each category, and each number's direction."""
    return {(branch.feature, branch.first if branch.feature.cuts is None else branch.first > 0) for branch in rule}


def _meets(rule: Conjunction) -> Bools:
    inside: Bools = np.logical_and.reduce([branch.holds() for branch in rule])
    return inside


def _condition(branch: Branch, trait: Trait) -> Condition:
    feature = branch.feature
    if feature.cuts is None:
        value = feature.values[branch.first]
        return Condition(feature.name, trait.says(value), value=value)
    if branch.first == 0:
        cut = float(feature.cuts[branch.last])
        return Condition(feature.name, trait.says(f"under {trait.number(cut)}"), under=cut)
    cut = float(feature.cuts[branch.first - 1])
    return Condition(feature.name, trait.says(f"at least {trait.number(cut)}"), at_least=cut)
