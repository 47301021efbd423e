"""The counting rules as plain loops: the specification that the engine is tested against."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise

import numpy as np


@dataclass(frozen=True, eq=False)
class Box:
    image: int
    label: int  # -1: a region for every class
    xywh: tuple
    score: float = None
    crowd: bool = False
    ignored: bool = False


def overlap(prediction, target):
    (ax, ay, aw, ah), (bx, by, bw, bh) = prediction.xywh, target.xywh
    width, height = min(ax + aw, bx + bw) - max(ax, bx), min(ay + ah, by + bh) - max(ay, by)
    if width <= 0 or height <= 0:
        return 0.0
    return width * height / (aw * ah if target.crowd else aw * ah + bw * bh - width * height)


def best_of(prediction, targets, iou):
    """The target with the highest overlap of at least `iou`; among equals, the later one."""
    best = None
    for target in targets:
        if target.image == prediction.image and overlap(prediction, target) >= iou:
            best, iou = target, overlap(prediction, target)
    return best


def by_score(predictions):
    return sorted(predictions, key=lambda box: -box.score)


def first_pass(objects, predictions, iou, *, blind=False, voc=False):
    """The object that each prediction takes, or None."""
    partner, used = {}, set()
    for prediction in by_score(predictions):
        allowed = [o for o in objects if o.label in (prediction.label, -1) or (blind and not o.ignored)]
        if voc:
            only = best_of(prediction, [o for o in reversed(allowed) if not o.crowd], iou)
            allowed = [o for o in allowed if o is only or o.crowd]
        free = [o for o in allowed if o not in used or o.crowd or (voc and o.ignored)]
        partner[prediction] = best_of(prediction, [o for o in free if not o.ignored], iou) or best_of(
            prediction, [o for o in free if o.ignored], iou
        )
        used.add(partner[prediction])
    return partner


def matrix(objects, predictions, threshold, iou=0.5, *, blind=False, voc=False):
    """A Counter of (predicted, true) labels, with None for the background."""
    kept = [box for box in predictions if box.score >= threshold]
    partner = first_pass(objects, kept, iou, blind=blind, voc=voc)
    free = [o for o in objects if not o.ignored and o not in partner.values()]
    cells = Counter()
    for prediction in by_score(kept):
        target = partner[prediction]
        if target is None:
            target = best_of(prediction, [o for o in free if o.label != prediction.label], iou)
            free = [o for o in free if o is not target]
        if target is None or not target.ignored:
            cells[prediction.label, target and target.label] += 1
    cells.update((None, o.label) for o in free)
    return cells


def mean_f1(cells):
    labels = {true for _, true in cells if true is not None}
    row, column = Counter(), Counter()
    for (predicted, true), count in cells.items():
        row[predicted] += count
        column[true] += count
    return sum(Fraction(2 * cells[label, label], row[label] + column[label]) for label in labels) / len(labels)


def lowest_kept_at_best(objects, predictions, iou=0.5, **rule):
    """The lowest score kept by the best threshold; among equals, the highest."""
    scores = {box.score for box in predictions}
    return max(scores, key=lambda score: (mean_f1(matrix(objects, predictions, score, iou, **rule)), score))


def voc_ap(objects, predictions, label, iou, levels=None):
    """All-point AP, or the mean of the best precision at each recall level."""
    total = sum(o.label == label and not o.ignored for o in objects)
    partner = first_pass(objects, predictions, iou, voc=True)
    is_tp = [
        partner[p] is not None
        for p in by_score(predictions)
        if p.label == label and not (partner[p] and partner[p].ignored)
    ]
    points = [(sum(is_tp[:kept]) / total, sum(is_tp[:kept]) / kept) for kept in range(1, len(is_tp) + 1)]
    levels = [found / total for found in range(1, total + 1)] if levels is None else levels
    return sum(max((p for r, p in points if r >= level), default=0) for level in levels) / len(levels)


def log_average_miss_rate(objects, predictions, images, iou=0.5):
    """Caltech's: at each of nine rates of false positives, the miss rate at the last threshold that stays within it."""
    partner, total = first_pass(objects, predictions, iou), sum(not o.ignored for o in objects)
    points = [(0, 1)]
    for threshold in sorted({p.score for p in predictions}, reverse=True):
        kept = [partner[p] for p in predictions if p.score >= threshold]
        points.append((kept.count(None) / images, 1 - sum(o is not None and not o.ignored for o in kept) / total))
    rates = [10 ** (quarter / 4) for quarter in range(-8, 1)]
    return math.prod([missed for fp_rate, missed in points if fp_rate <= rate][-1] for rate in rates) ** (1 / 9)


def crowdhuman(objects, predictions, images, side):
    """AP and MR of one class, in square images."""

    def clipped(box):
        x, y, w, h = box.xywh
        left, top = (min(max(start, 0), side - 1) for start in (x, y))
        right, bottom = (min(max(end, 0), side) for end in (x + w, y + h))
        return replace(box, xywh=(left, top, right - left, bottom - top), crowd=box.ignored)

    # Reversed, so that the first of equals wins.
    objects, predictions = [clipped(o) for o in reversed(objects)], by_score(map(clipped, predictions))
    partner, total = first_pass(objects, predictions, math.nextafter(0.5, 1)), sum(not o.ignored for o in objects)
    is_tp = [partner[p] is not None for p in predictions if not (partner[p] and partner[p].ignored)]
    curve = [
        (sum(is_tp[:n]) / total, sum(is_tp[:n]) / n, (n - sum(is_tp[:n])) / images) for n in range(1, len(is_tp) + 1)
    ]
    ap = sum((r2 - r1) * (p1 + p2) / 2 for (r1, p1, _), (r2, p2, _) in pairwise(curve))
    rates = [0.01, 0.0178, 0.0316, 0.0562, 0.1, 0.1778, 0.3162, 0.5623, 1]
    missed = [1 - next((r for r, _, fp_rate in curve if fp_rate >= rate), sum(is_tp) / total) for rate in rates]
    return ap, math.prod(missed) ** (1 / 9)


def ultralytics_8_3_ap(objects, predictions, label, iou):
    """VOC's matching, and trapezoids over 101 points of the envelope from (0, 1) to (1, 0)."""
    total, partner = sum(o.label == label for o in objects), first_pass(objects, predictions, iou, voc=True)
    found = np.cumsum([partner[p] is not None for p in by_score(predictions) if p.label == label])
    if len(found) == 0:
        return 0
    precision = [1, *(found / np.arange(1, len(found) + 1)), 0]
    levels, envelope = np.linspace(0, 1, 101), [max(precision[n:]) for n in range(len(precision))]
    return np.trapezoid(np.interp(levels, [0, *(found / total), 1], envelope), levels)
