"""The counting rules as plain loops: the specification that the engine is tested against."""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction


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
    hits = [
        partner[p] is not None
        for p in by_score(predictions)
        if p.label == label and not (partner[p] and partner[p].ignored)
    ]
    points = [(sum(hits[:kept]) / total, sum(hits[:kept]) / kept) for kept in range(1, len(hits) + 1)]
    levels = [found / total for found in range(1, total + 1)] if levels is None else levels
    return sum(max((p for r, p in points if r >= level), default=0) for level in levels) / len(levels)
