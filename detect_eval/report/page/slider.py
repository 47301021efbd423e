"""The numbers that follow the slider, for each of its stops."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, Ints, offsets
from detect_eval.explain.stops import Stops
from detect_eval.metrics.counts import ClassCounts
from detect_eval.report.tables import background_name
from detect_eval.report.text import decimal, printable
from detect_eval.result import Result

_CURVE_POINTS = 500
_RATIOS = ("precision", "recall", "f1")


def slider_data(result: Result, stops: Stops) -> dict[str, Any]:
    counts, per_class = stops.counts, result.choice.per_class
    rows, columns, values = stops.cells()
    return {
        "classes": list(map(printable, result.classes)),
        "background": background_name(result.classes),
        "ownStop": stops.own_stop,
        "stops": [_stop(result, stops, stop) for stop in range(len(stops))],
        "objects": result.ranking.objects.tolist(),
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
    with_none_kept = 0.0 if result.ranking.objects.any() else np.nan
    return {
        "threshold": thresholds.tolist(),
        **{
            name: np.append(start, getattr(curve, name)).take(points_kept).round(4).tolist()
            for name, start in zip(_RATIOS, (np.nan, with_none_kept, with_none_kept), strict=True)
        },
    }
