"""The ground truth's classes after the class map, and the way to them from any spelling of a name."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from unicodedata import normalize

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ClassTable
from detect_eval.errors import InputError
from detect_eval.joining.numbering import Numbering
from detect_eval.wording import examples

DROPPED = -2
ABSENT = -3


def _loosely(name: str) -> str:
    """Without case, spaces, hyphens, underscores or a full stop. Short names such as "a", "A" and "A-" stay apart."""
    if len(name) <= 2:
        return name
    return re.sub(
        r"(?<=[^\W\d])[\s_-]+(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d])|\.$", "", normalize("NFKC", name).strip()
    ).casefold()


class TrueClasses:
    def __init__(self, table: ClassTable, rules: Mapping[str, str | None], labels: Ints) -> None:
        """`labels` is the class of each object."""
        self.table, self.rules = table, rules
        self.slips = {} if table.declared or table.ids is not None else _slips(table.labels, labels, rules)
        self.places: dict[str, int] = {}
        renamed = [rules.get(usual := self.slips.get(name, name), usual) for name in table.labels]
        self.lookup = np.array(
            [DROPPED if name is None else self.places.setdefault(name, len(self.places)) for name in renamed], np.int64
        )

    @property
    def notes(self) -> list[str]:
        if not self.slips:
            return []
        merged = ", ".join(f"{slip!r} as {usual!r}" for slip, usual in list(self.slips.items())[:3])
        return [
            f"The ground truth spells some classes in several ways, and each counts once ({merged}). "
            "A --class-map rule for a spelling keeps it apart."
        ]

    @cached_property
    def _by_loose_name(self) -> dict[str, str | None]:
        """The class that each name of the ground truth has become, where no other name is like it."""
        outcomes: dict[str, set[str | None]] = {}
        for name in (*self.table.labels, *self.places):
            usual = self.slips.get(name, name)
            outcomes.setdefault(_loosely(name), set()).add(self.rules.get(usual, usual))
        return {name: found.pop() for name, found in outcomes.items() if len(found) == 1}

    def respelt(self, name: str) -> str | None:
        """A predicted name after the class map, in the ground truth's spelling; None if it is dropped."""
        new = self.rules.get(name, self.table.aliases.get(name, name))
        if new is None or new in self.places:
            return new
        return self._by_loose_name.get(_loosely(new), new if name in self.rules else self.rules.get("*", new))

    def codes(self, numbering: Numbering) -> Ints:
        """The place of the class behind each number; negative if the ground truth lacks it."""
        lookup = self.lookup
        if numbering.table is not self.table:
            lookup = np.array([self.places.get(self.respelt(name) or "", ABSENT) for name in numbering.table.labels])
        return np.append(lookup, ABSENT)[numbering.place]


def _slips(names: Sequence[str], labels: Ints, rules: Mapping[str, str | None]) -> dict[str, str]:
    """Where names are typed for each box, the rarer spellings of a class and its usual one."""
    loose = list(map(_loosely, names))
    if len(set(loose)) == len(names):
        return {}
    usual: dict[str, str] = {}
    for row in np.argsort(-np.bincount(labels[labels >= 0], minlength=len(names)), kind="stable").tolist():
        usual.setdefault(loose[row], names[row])
    return {
        name: usual[key] for name, key in zip(names, loose, strict=True) if name != usual[key] and name not in rules
    }


def check_rules(rules: Mapping[str, str | None], known: set[str]) -> list[str]:
    """A rule for an absent class is harmless, since one map serves many runs, unless it is a slip of the pen."""
    unused = [name for name in rules if name != "*" and name not in known]
    if not unused:
        return []
    from difflib import get_close_matches

    unmapped = {name.casefold(): name for name in known - rules.keys() - set(rules.values())}
    for name in [name for name in unused if not re.search(r"\d", name)][:20]:
        if close := [unmapped[match] for match in get_close_matches(name.casefold(), unmapped, n=1, cutoff=0.8)]:
            raise InputError(
                f"--class-map names the class {name!r}, which neither side has. Did you mean {close[0]!r}?"
            )
    return [f"--class-map names {examples(unused)}, which neither side has."]
