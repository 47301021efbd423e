"""Class names as people spell them, and the class map."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from unicodedata import normalize

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ClassTable
from detect_eval.joining.numbering import Numbering
from detect_eval.messages import InputError, Note, examples, info, mention, warning

DROPPED = -2
"""The index of a class that is not evaluated."""
ABSENT = -3
"""The index of a predicted class that the ground truth lacks."""

_SEPARATORS = re.compile(r"(?<=[^\W\d])[\s_-]+(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d])|\.$")
_LONGEST_EXACT_NAME = 2
_TYPO_SIMILARITY = 0.8
_MAX_RULES_CHECKED_FOR_TYPOS = 20


def loosely(name: str) -> str:
    """Return a name without case, spaces, hyphens, underscores or a full stop. Short names such as "A-" keep them."""
    name = normalize("NFC", name)
    if len(name) <= _LONGEST_EXACT_NAME:
        return name
    return _SEPARATORS.sub("", normalize("NFKC", name).strip()).casefold()


class TrueClasses:
    """The ground truth's classes, after merging different spellings and applying the class map."""

    def __init__(self, table: ClassTable, rules: Mapping[str, str | None], object_labels: Ints) -> None:
        self.table, self.rules = table, rules
        is_typed_per_box = not table.declared and table.ids is None
        self._usual_spelling = _usual_spellings(table.labels, object_labels, rules) if is_typed_per_box else {}
        self.index_of: dict[str, int] = {}
        """The index of each evaluated class, by name."""
        names = map(self._renamed, table.labels)
        self.of_table = np.array(
            [DROPPED if name is None else self.index_of.setdefault(name, len(self.index_of)) for name in names],
            np.int64,
        )
        """The evaluated class of each class in `table`, or `DROPPED`."""

    def _renamed(self, name: str) -> str | None:
        """Apply the class map. `*=new` merges every class that no other rule names; `*=` drops no labelled class."""
        name = self._usual_spelling.get(name, name)
        if name in self.rules:
            return self.rules[name]
        return name if name in self.rules.values() else self.rules.get("*") or name

    def notes(self) -> Iterator[Note]:
        if self._usual_spelling:
            merged = ", ".join(f"{rare!r} as {usual!r}" for rare, usual in list(self._usual_spelling.items())[:3])
            text = f"The ground truth spells some classes in several ways, which were merged ({merged}). A rule of "
            yield info("class-spellings", text, mention("class_map"), " for a spelling keeps it apart.")

    @cached_property
    def _by_loose_name(self) -> dict[str, str | None]:
        """The evaluated name for each loosely spelt name, unless that stands for several classes."""
        outcomes: dict[str, set[str | None]] = {}
        for name in (*self.table.labels, *self.index_of):
            outcomes.setdefault(loosely(name), set()).add(self._renamed(name))
        return {name: targets.pop() for name, targets in outcomes.items() if len(targets) == 1}

    def evaluated_name(self, predicted: str) -> str | None:
        """Return a predicted name after the class map, in the ground truth's spelling. None if it is dropped."""
        if predicted not in self.rules and normalize("NFC", predicted) in self.rules:
            predicted = normalize("NFC", predicted)
        name = self.rules.get(predicted, self.table.aliases.get(predicted, predicted))
        if name is None or name in self.index_of:
            return name
        unmatched = name if predicted in self.rules else self.rules.get("*", name)
        return self._by_loose_name.get(loosely(name), unmatched)

    def index_of_predicted(self, predicted: str) -> int:
        """Return the evaluated class that a predicted name stands for, or `ABSENT` if it is no labelled class."""
        return self.index_of.get(self.evaluated_name(predicted) or "", ABSENT)

    def of_numbers(self, numbering: Numbering) -> Ints:
        """Return the evaluated class of each predicted class number; negative if the ground truth lacks that class."""
        of_table = self.of_table
        if numbering.table is not self.table:
            of_table = np.array(list(map(self.index_of_predicted, numbering.table.labels)), np.int64)
        return np.append(of_table, ABSENT)[numbering.indices]


def _usual_spellings(names: Sequence[str], object_labels: Ints, rules: Mapping[str, str | None]) -> dict[str, str]:
    """Return the most frequent spelling for each rarer spelling of a class, except those that a rule names."""
    loose = list(map(loosely, names))
    if len(set(loose)) == len(names):
        return {}
    counts = np.bincount(object_labels[object_labels >= 0], minlength=len(names))
    usual: dict[str, str] = {}
    for index in np.argsort(-counts, kind="stable").tolist():
        usual.setdefault(loose[index], names[index])
    return {
        name: usual[key] for name, key in zip(names, loose, strict=True) if name != usual[key] and name not in rules
    }


def check_rules(rules: Mapping[str, str | None], known: set[str]) -> Iterator[Note]:
    """Refuse a misspelt class in the class map. Other unknown classes get a warning, as one map may serve many runs."""
    known = known | {normalize("NFC", name) for name in known}
    unknown = [name for name in rules if name != "*" and name not in known]
    if not unknown:
        return
    unmapped = {name.casefold(): name for name in known - rules.keys() - set(rules.values())}
    # Names with digits, such as "size 12" and "size 13", are alike without being typos.
    for name in [name for name in unknown if not re.search(r"\d", name)][:_MAX_RULES_CHECKED_FOR_TYPOS]:
        if close := get_close_matches(name.casefold(), unmapped, n=1, cutoff=_TYPO_SIMILARITY):
            problem = f" names the class {name!r}, which neither input has. Did you mean {unmapped[close[0]]!r}?"
            raise InputError(mention("class_map"), problem, code="unknown-class")
    yield warning(
        "option-without-effect",
        mention("class_map"),
        f" names {examples(unknown)}, which neither input has. Check the spelling, or remove the rule.",
    )
