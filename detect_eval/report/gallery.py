"""The boxes that the page can show: some behind each cell, the likely label mistakes, and the worst images' errors."""

import math
import time
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Floats, Ints, falling_order, spread, stable_order, starts_run
from detect_eval.explain.boxes import CORRECT, IGNORED, NO_ROW, BoxTable, looked_up
from detect_eval.explain.error_types import ERROR_TYPES
from detect_eval.explain.explanation import Explanation
from detect_eval.geometry.drawing import drawing
from detect_eval.geometry.shapes import Pairs
from detect_eval.report.pictures import Pictures
from detect_eval.report.slider import Stops
from detect_eval.text.words import printable

MOST_BOXES = 16_000
_MOST_IN_A_CELL = 300
_MOST_MISTAKES = 24
_MOST_IMAGES = 8
_MOST_IN_AN_IMAGE = 60
# A correct box waits this many times longer for a place, as does one that is in its cell only at other thresholds.
_LATER = 3
_MOST_OUTLINED = 2_000
_MOST_SECONDS_OUTLINING = 1.0
_MOST_RINGS = 8
_MOST_POINTS = 80


@dataclass(frozen=True)
class Gallery:
    data: dict[str, Any]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, explanation: Explanation, stops: Stops, most_bytes: int) -> "Gallery":
        """The page numbers its boxes through: the label mistakes, the worst images' errors, and those of the cells."""
        mistakes = explanation.label_mistakes.take(slice(_MOST_MISTAKES))
        worst = explanation.worst_images.image[:_MOST_IMAGES]
        in_worst = _errors_in(explanation.boxes, worst)
        parts = [Pairs(part.prediction, part.object, part.iou) for part in (mistakes, in_worst)]
        entries = Pairs.concatenate([*parts, _fair_share(explanation.boxes, stops)])
        boxes, cells_start = _as_table(entries, explanation.boxes), len(mistakes) + len(in_worst)
        # The label mistakes take turns with the cells, so that a short budget leaves pictures for both.
        turn = np.concatenate([_LATER * np.arange(len(mistakes)), np.arange(len(boxes) - cells_start)])
        wanted = np.r_[: len(mistakes), cells_start : len(boxes)].take(stable_order(turn))

        dataset, geometry = explanation._dataset, stops.matching.geometry
        images, image = np.unique(boxes.image, return_inverse=True)
        digits = 1 if dataset.in_pixels else 4
        names = [printable(dataset.images.names[place]) for place in images.tolist()]
        traced = np.insert(wanted, min(len(wanted), _MOST_MISTAKES * _LATER), np.arange(len(mistakes), cells_start))
        columns = {
            "image": image.tolist(),
            "stops": [row.tobytes().hex() for row in np.packbits(stops.counted(entries, range(len(stops))).T, axis=1)],
            **_facts(boxes, digits),
            "outlines": None if geometry == "box" else _outlines(boxes, traced, geometry, digits),
        }
        room = most_bytes - len(msgspec.json.encode([names, columns]))
        pictures = Pictures.of(dataset, boxes.image, _surroundings(boxes), wanted, worst, room)
        worst_images = [
            {
                **{name: row[name] for name in ("errors", "missed", "false_alarms", "confused", "correct")},
                "image": printable(row["image"]),
                "picture": pictures.of_image.get(place, NO_ROW),
                "boxes": (len(mistakes) + np.flatnonzero(in_worst.image == place)).tolist(),
            }
            for place, row in zip(worst.tolist(), explanation.worst_images.records(_MOST_IMAGES), strict=True)
        ]
        data = {
            "inPixels": dataset.in_pixels,
            "errorTypes": ERROR_TYPES,
            "imageNames": names,
            "pictures": pictures.pictures,
            "boxes": {**columns, "picture": pictures.of_box.tolist()},
            "mistakesEnd": len(mistakes),
            "cellsStart": cells_start,
            "worstImages": worst_images,
        }
        return cls(data, pictures.notes)


def _as_table(entries: Pairs, like: BoxTable) -> BoxTable:
    """Without the error types of misses, which change with the threshold."""
    error = looked_up(like._diagnosis.error, entries.prediction, NO_ROW)
    return BoxTable(like._dataset, like._diagnosis, entries.prediction, entries.object, entries.iou, error)


def _errors_in(boxes: BoxTable, images: Ints) -> BoxTable:
    errors = boxes.take(np.isin(boxes.image, images))
    errors = errors.take(~np.isin(errors.outcome, (CORRECT, IGNORED)))
    return errors.take(_ranks(errors.image) < _MOST_IN_AN_IMAGE)


def _ranks(ordered_group: Ints) -> Ints:
    """Each row's place within its group."""
    sizes = np.diff(np.flatnonzero(starts_run(ordered_group)), append=len(ordered_group))
    return spread(np.zeros_like(sizes), sizes)


def _fair_share(like: BoxTable, stops: Stops) -> Pairs:
    """Boxes for every cell, the most wanted first. A cell's share grows with the square root of its count.

    Within a cell, those counted at the run's own threshold lead. Predictions go by falling score and misses from
    the least nearly found, as these stay in their cell over the widest range of thresholds.
    """
    entries = stops.entries()
    boxes = _as_table(entries, like)
    elsewhere = ~stops.counted(entries, range(stops.own_stop, stops.own_stop + 1))[0]
    predicted, truth = boxes.predicted.astype(np.int64), boxes.truth
    cell = (predicted + 1) * (len(like._dataset.classes) + 1) + truth + 1
    merit, misses = boxes.score, np.flatnonzero(entries.prediction < 0)
    lowest = float(stops.matching.score.min(initial=0)) - 1
    merit[misses] = -np.nan_to_num(boxes.take(misses).found_at, nan=lowest)
    by_merit = falling_order(merit)[0]
    group = (2 * cell + elsewhere).take(by_merit)
    by_group = stable_order(group)
    order, rank = by_merit.take(by_group), _ranks(group.take(by_group))
    _, cell_number = np.unique(cell.take(order)[rank == 0], return_inverse=True)
    cell_number = cell_number.take(np.cumsum(rank == 0) - 1)
    size = 1 + np.bincount(cell_number, ~elsewhere.take(order)).take(cell_number)
    order, rank, size = (column[rank < _MOST_IN_A_CELL] for column in (order, rank, size))

    elsewhere, correct = elsewhere.take(order), (predicted == truth).take(order)
    wait = (rank + 1) * np.where(elsewhere, _LATER, 1) * np.where(correct, _LATER, 1) / np.sqrt(size)
    # Even the smallest cell has a box to show, if not the first claim on a picture.
    chosen = np.argsort(np.where((rank == 0) & ~elsewhere, wait - wait.max(initial=0), wait), kind="stable")[
        :MOST_BOXES
    ]
    return entries.take(order.take(chosen.take(np.argsort(wait.take(chosen), kind="stable"))))


def _drawn_object(boxes: BoxTable) -> Ints:
    """The box's object, or for a false alarm the one that it comes close to."""
    objects: Ints = np.maximum(boxes.object, boxes.nearest)
    return objects


def _both_boxes(boxes: BoxTable) -> tuple[Floats, Floats]:
    predicted = looked_up(boxes._dataset.predictions.box, boxes.prediction, np.nan)
    return predicted, looked_up(boxes._dataset.objects.box, _drawn_object(boxes), np.nan)


def _surroundings(boxes: BoxTable) -> Floats:
    """(boxes, 4): left, top, right and bottom of all that is drawn."""
    first, second = _both_boxes(boxes)
    far = np.fmax(first[:, :2] + first[:, 2:], second[:, :2] + second[:, 2:])
    return np.hstack([np.fmin(first[:, :2], second[:, :2]), far])


def _facts(boxes: BoxTable, digits: int) -> dict[str, Any]:
    def listed(box: Floats) -> list[list[float] | None]:
        return [None if math.isnan(sides[0]) else sides for sides in box.round(digits).tolist()]

    predicted_box, truth_box = _both_boxes(boxes)
    return {
        "predicted": boxes.predicted.tolist(),
        "truth": boxes.truth.tolist(),
        "nearest": looked_up(boxes._dataset.objects.label, boxes.nearest, NO_ROW).tolist(),
        "error": boxes.error.tolist(),
        "score": boxes.score.round(6).tolist(),
        "foundAt": boxes.found_at.round(6).tolist(),
        # Rounded down, so that a box just short of the IoU does not seem to reach it.
        "iou": (np.floor(100 * np.fmax(boxes.iou, boxes.nearest_iou) + 1e-9) / 100).tolist(),
        "predictedBox": listed(predicted_box),
        "truthBox": listed(truth_box),
    }


def _outlines(boxes: BoxTable, wanted: Ints, geometry: str, digits: int) -> dict[int, dict[str, str]]:
    """For the first of the wanted boxes, each side's shape as an SVG path. Tracing a mask takes milliseconds."""
    sides = {
        "predicted": (boxes._dataset.predictions, boxes.prediction),
        "truth": (boxes._dataset.objects, _drawn_object(boxes)),
    }

    measure = boxes._diagnosis.ranking.matching.overlaps.measure  # type: ignore[union-attr]

    @cache
    def path(side: str, row: int) -> str:
        return _svg_path(drawing(measure, sides[side][0], row).rings, digits)

    deadline = time.monotonic() + _MOST_SECONDS_OUTLINING
    return {
        box: {side: path(side, int(rows[box])) for side, (_, rows) in sides.items() if rows[box] != NO_ROW}
        for box in takewhile(lambda _: time.monotonic() < deadline, wanted[:_MOST_OUTLINED].tolist())
    }


def _svg_path(rings: list[Floats], digits: int) -> str:
    """The longest rings, thinned evenly to about `_MOST_POINTS` in all."""
    rings = sorted(rings, key=len, reverse=True)[:_MOST_RINGS]
    step = -(-sum(map(len, rings)) // _MOST_POINTS)
    thinned = (ring[:: max(min(step, len(ring) // 4), 1)].round(digits).ravel().tolist() for ring in rings)
    return "".join(f"M{' '.join(f'{number:g}' for number in ring)}Z" for ring in thinned)
