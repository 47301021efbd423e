"""The slider's stops: the matrix at a ladder of thresholds, and the numbers that follow it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets
from detect_eval.explain.boxes import NO_ROW, looked_up
from detect_eval.explain.error_types import finders
from detect_eval.geometry.shapes import Pairs
from detect_eval.matching.lanes import ABSORBED, HIT, Matching
from detect_eval.matching.second_pass import assign, with_stored_overlaps
from detect_eval.metrics.counts import ClassCounts
from detect_eval.result import Result
from detect_eval.text.tables import background_name
from detect_eval.text.words import decimal, printable

_MOST_STEPS, _FEWEST_STEPS = 100, 5
# The second pass goes through the confusable pairs at every stop. Where they are very many, the stops are fewer.
_MOST_PAIRS_IN_ALL = 5_000_000


def round_thresholds(score: Floats, steps: int = _MOST_STEPS) -> Floats:
    """Evenly spaced round numbers that span the scores in about `steps` steps or fewer."""
    low, high = (float(score.min()), float(score.max())) if len(score) else (0.0, 1.0)
    least_step = max(high - low, 1e-9 * abs(high), 1e-12) / steps if high > low else max(abs(high), 1) / steps
    digits = -math.floor(math.log10(least_step))
    step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10.0**-digits) >= least_step * (1 - 1e-9))
    return np.array([round(n * step, digits) for n in range(math.floor(low / step), math.floor(high / step) + 2)])


def _mislabelled(matching: Matching) -> Bools:
    """Per match of the first pass: it joins two classes, as only class-blind matching allows."""
    mislabelled: Bools = (matching.flags.take(matching.taken.prediction) & (HIT | ABSORBED)) == 0
    return mislabelled


@dataclass(frozen=True, eq=False)
class Stops:
    """A *stop* is one operating point. Thresholds rise along the stops, and the run's own point is among them."""

    matching: Matching
    """With stored overlaps."""
    thresholds: Floats
    """Per stop. Where the run has a threshold per class, its stop's number only places it among the others."""
    own_stop: int
    own_point: float | Floats

    @classmethod
    def of(cls, matching: Matching, threshold: float | None, per_class: Floats | None) -> "Stops":
        matching = with_stored_overlaps(matching)
        assert isinstance(matching.overlaps, Pairs)
        confusable = len(matching.overlaps) + np.count_nonzero(_mislabelled(matching))
        steps = max(min(_MOST_PAIRS_IN_ALL // max(int(confusable), 1), _MOST_STEPS), _FEWEST_STEPS)
        ladder = round_thresholds(matching.score, steps)
        own = -math.inf if threshold is None else threshold
        ladder = ladder[(ladder != own) | (per_class is not None)]
        stop = int(np.searchsorted(ladder, own))
        return cls(matching, np.insert(ladder, stop, own), stop, own if per_class is None else per_class)

    def __len__(self) -> int:
        return len(self.thresholds)

    def point(self, stop: int) -> float | Floats:
        return self.own_point if stop == self.own_stop else float(self.thresholds[stop])

    @cached_property
    def counts(self) -> ClassCounts:
        """As (stops, classes)."""
        matching, stops, classes = self.matching, len(self), len(self.matching.classes)
        reached = np.searchsorted(self.thresholds, matching.score, side="right") * classes + matching.label
        kept_here = matching.score >= np.broadcast_to(self.own_point, classes).take(matching.label)

        def tally(flagged: Bools) -> Ints:
            newly = np.bincount(reached[flagged], minlength=(stops + 1) * classes).reshape(stops + 1, classes)
            counts = np.cumsum(newly[:0:-1], axis=0)[::-1]
            counts[self.own_stop] = np.bincount(matching.label[flagged & kept_here], minlength=classes)
            return counts

        tp, fp = tally((matching.flags & HIT) != 0), tally((matching.flags & (HIT | ABSORBED)) == 0)
        return ClassCounts(tp, fp, np.bincount(matching.object_label[matching.object_counts], minlength=classes) - tp)

    @cached_property
    def confusions(self) -> list[Pairs]:
        """Per stop. The second pass runs at each, on the few predictions that can bear on it."""
        stored = self.matching
        pairs, taken = stored.overlaps, stored.taken
        assert isinstance(pairs, Pairs)
        taken = taken.take(np.isin(taken.object, pairs.object) | _mislabelled(stored))
        rows = np.union1d(pairs.prediction, taken.prediction)
        few = replace(
            stored,
            **{name: getattr(stored, name).take(rows) for name in ("image", "label", "score", "flags")},
            taken=replace(taken, prediction=np.searchsorted(rows, taken.prediction)),
            overlaps=replace(pairs, prediction=np.searchsorted(rows, pairs.prediction)),
        )
        found = (assign(few, self.point(stop)).confusions for stop in range(len(self)))
        return [replace(confused, prediction=rows.take(confused.prediction)) for confused in found]

    def cells(self) -> tuple[Ints, Ints, Ints]:
        """The cells that hold a box at some stop: their rows, their columns, and their counts as (cells, stops)."""
        matching, counts, background = self.matching, self.counts, len(self.matching.classes)
        confused = Pairs.concatenate(self.confusions)
        stop = np.repeat(np.arange(len(self)), list(map(len, self.confusions)))
        row, column = matching.label.take(confused.prediction), matching.object_label.take(confused.object)
        cell, number = np.unique(row.astype(np.int64) * background + column, return_inverse=True)

        def tally(group: Ints, groups: int) -> Ints:
            return np.bincount(group * len(self) + stop, minlength=groups * len(self)).reshape(groups, len(self))

        every_class, last = np.arange(background), np.full(background, background)
        rows = np.concatenate([every_class, every_class, last, cell // max(background, 1)])
        columns = np.concatenate([every_class, last, every_class, cell % max(background, 1)])
        alarms, misses = counts.fp.T - tally(row, background), counts.fn.T - tally(column, background)
        values = np.concatenate([counts.tp.T, alarms, misses, tally(number, len(cell))])
        used = values.any(axis=1)
        return rows[used], columns[used], values[used]

    def entries(self) -> Pairs:
        """All that a cell may count at some stop: pairs, and predictions or objects alone (the other is `NO_ROW`)."""
        matching = self.matching
        hits = matching.taken.take((matching.flags.take(matching.taken.prediction) & HIT) != 0)
        alarms = np.flatnonzero((matching.flags & (HIT | ABSORBED)) == 0)
        misses = np.flatnonzero(matching.object_counts)
        return Pairs.concatenate(
            [
                hits,
                self._distinct_confusions(),
                Pairs(alarms, np.full(len(alarms), NO_ROW), np.full(len(alarms), np.nan)),
                Pairs(np.full(len(misses), NO_ROW), misses, np.full(len(misses), np.nan)),
            ]
        )

    def counted(self, entries: Pairs, stops: range) -> Bools:
        """As (stops, entries): the matrix counts this entry at this stop."""
        matching, prediction, target = self.matching, entries.prediction, entries.object
        finder = looked_up(finders(matching), target, NO_ROW)
        is_miss, is_alarm = prediction < 0, target < 0
        is_hit = ~is_miss & (finder == prediction)
        deciding = np.where(is_miss, finder, prediction)
        score, label = looked_up(matching.score, deciding, np.nan), looked_up(matching.label, deciding, 0)
        counted = np.empty((len(stops), len(entries)), np.bool_)
        for at_stop, stop in zip(counted, stops, strict=True):
            point, confused = self.point(stop), self.confusions[stop]
            kept = score >= (np.take(point, label) if np.ndim(point) else point)
            # One place more than there are objects, so that `NO_ROW` finds no partner.
            partner = np.full(len(matching.object_label) + 1, NO_ROW, np.int32)
            partner[confused.object] = confused.prediction
            is_taken = np.zeros(len(matching.score) + 1, np.bool_)
            is_taken[confused.prediction] = True
            as_paired = partner.take(target) == prediction
            at_stop[:] = np.select(
                [is_hit, is_alarm, is_miss], [kept, kept & ~is_taken.take(prediction), ~kept & as_paired], as_paired
            )
        return counted

    def _distinct_confusions(self) -> Pairs:
        # Most pairs last from one stop to the next. Leaving those out first makes the sort short.
        partner, fresh = np.full(len(self.matching.object_label), NO_ROW), []
        for confused in self.confusions:
            fresh.append(confused.take(partner.take(confused.object) != confused.prediction))
            partner[confused.object] = confused.prediction
        pairs = Pairs.concatenate(fresh)
        return pairs.take(np.unique(pairs.prediction * len(partner) + pairs.object, return_index=True)[1])


_CURVE_POINTS = 500
_RATIOS = ("precision", "recall", "f1")


def slider_data(result: Result, stops: Stops) -> dict[str, Any]:
    counts, per_class = stops.counts, result._choice.per_class
    rows, columns, values = stops.cells()
    return {
        "classes": list(map(printable, result.classes)),
        "background": background_name(result.classes),
        "ownStop": stops.own_stop,
        "stops": [_stop(result, stops, stop) for stop in range(len(stops))],
        "objects": result._ranking.objects.tolist(),
        "ap": list(map(decimal, result.ap.per_class.tolist())),
        "meanAp": decimal(result.map),
        "classThresholds": None if per_class is None else list(map(str, per_class.tolist())),
        "perClass": {
            **{name: _changes(getattr(counts, name).T) for name in ("tp", "fp", "fn")},
            **{name: _changes(_thousandths(getattr(counts, name)).T) for name in _RATIOS},
        },
        "cells": {"row": rows.tolist(), "column": columns.tolist(), "count": _changes(values)},
        "curve": _curve(result, stops),
    }


def _stop(result: Result, stops: Stops, stop: int) -> dict[str, Any]:
    counts = ClassCounts(stops.counts.tp[stop], stops.counts.fp[stop], stops.counts.fn[stop])
    threshold = float(stops.thresholds[stop])
    label = "per class" if np.ndim(stops.point(stop)) else str(threshold) if math.isfinite(threshold) else "none"
    return {
        "label": label,
        "threshold": threshold,
        "mean": {name: decimal(value) for name, value in vars(counts.mean).items()},
        "micro": {name: decimal(value) for name, value in vars(counts.micro).items()},
        **{name: int(total) for name, total in vars(counts.pooled).items()},
    }


def _changes(table: Ints) -> list[list[int]]:
    """Each row of a table whose columns are the stops, as `[stop, value, stop, value, ...]` where the value changes."""
    row, stop = np.nonzero(np.diff(table, axis=1, prepend=0))
    flat = np.column_stack([stop, table[row, stop]]).ravel().tolist()
    edges = 2 * offsets(np.bincount(row, minlength=len(table)))
    return [flat[start:end] for start, end in pairwise(edges.tolist())]


def _thousandths(ratios: Floats) -> Ints:
    """Rounded as the printed table is, which JavaScript would do otherwise at ties; -1 where undefined."""
    distinct, place = np.unique(np.nan_to_num(ratios, nan=-0.001), return_inverse=True)
    rounded = np.array([int(decimal(value).replace(".", "")) for value in distinct.tolist()], np.int64)
    return rounded.take(place).reshape(ratios.shape)


def _curve(result: Result, stops: Stops) -> dict[str, Any]:
    """The exact mean curves, read off at the stops and between them."""
    finite = stops.thresholds[np.isfinite(stops.thresholds)]
    thresholds = np.union1d(finite, np.linspace(finite[0], finite[-1], _CURVE_POINTS))
    curve = result.curves.mean
    points_kept = len(curve) - np.searchsorted(curve.threshold[::-1], thresholds)
    with_none_kept = 0.0 if result._ranking.objects.any() else np.nan
    return {
        "threshold": thresholds.tolist(),
        **{
            name: np.append(start, getattr(curve, name)).take(points_kept).round(4).tolist()
            for name, start in zip(_RATIOS, (np.nan, with_none_kept, with_none_kept), strict=True)
        },
    }
