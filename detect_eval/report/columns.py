"""Every box of a run as columns for the page, at about ten bytes a prediction."""

import base64
import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Bools, Floats, Ints, offsets
from detect_eval.data.dataset import Rows
from detect_eval.data.run_lengths import measures
from detect_eval.explain.slices import OBJECT_SIZE
from detect_eval.geometry.drawing import drawings
from detect_eval.geometry.shapes import Pairs
from detect_eval.matching.second_pass import confusions_at
from detect_eval.result import Result

# Past these numbers, the predictions with the lowest scores lose their outlines, and then their place in the page.
MOST_OUTLINED = 100_000
MOST_PREDICTIONS = 600_000
_LARGEST = 2**29


@dataclass(frozen=True)
class Packed:
    """A column of numbers, which data.js unpacks."""

    packed: str
    length: int | None = None
    """None for plain bytes."""
    lag: int = 0
    unit: float | None = None


def packed(values: ArrayLike, *, unit: float | None = None, lag: int = 0) -> Packed:
    """Whole numbers, or multiples of a `unit`. With a `lag`, each is stored as its change from so many before.

    The numbers' first bytes come first, then their second bytes, and so on: the later ones compress to very little.
    """
    flat = np.ravel(values)
    whole = (flat if unit is None else np.rint(flat / unit).clip(-_LARGEST, _LARGEST)).astype("<i4")
    if lag:
        whole[lag:] = whole[lag:] - whole[:-lag]
    # The sign goes to the lowest bit, so that small numbers have zeros above, whatever their sign.
    whole = ((whole << 1) ^ (whole >> 31)).astype("<u4", copy=False)
    planes = whole.view(np.uint8).reshape(-1, 4).T[: (int(whole.max(initial=0)).bit_length() + 7) // 8]
    return Packed(_deflated(planes.tobytes()), len(whole), lag, unit)


def _deflated(content: bytes) -> str:
    # Looking for runs alone is several times as quick as looking for repeats, of which there are few.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    return base64.b64encode(compressor.compress(content) + compressor.flush()).decode()


@dataclass(frozen=True, eq=False)
class RunColumns:
    """The page numbers a run's predictions by falling score, and its objects as the data set does."""

    result: Result
    thresholds: Floats
    """A row for each position of the slider, with one threshold or one for each class."""
    rows: Ints
    """The predictions that the page holds, in its order."""
    pairs: Pairs
    first: Ints
    last: Ints
    """Per pair, the positions from and to which it holds, if its prediction is kept."""

    @classmethod
    def of(cls, result: Result, thresholds: Floats, *, kept_only: bool = False) -> "RunColumns":
        ranking, matched = result.details.ranking, result.details.matching.matches
        confusions, holds = confusions_at(result.details.matching, thresholds)
        pair, first, last = _spans(holds)
        pairs = Pairs.concatenate([matched, confusions.take(pair)])
        first = np.concatenate([np.zeros(len(matched), np.int64), first])
        last = np.concatenate([np.full(len(matched), len(thresholds) - 1), last])
        held = np.zeros(len(ranking), np.bool_)
        held[ranking.row[: 0 if kept_only else MOST_PREDICTIONS]] = True
        held[result.details.assignment.kept] = held[pairs.prediction] = True
        return cls(result, thresholds, ranking.row[held.take(ranking.row)], pairs, first, last)

    def indices(self, rows: Ints) -> Ints:
        """The page's numbers for some of the predictions."""
        place = np.full(len(self.result.details.ranking), -1)
        place[self.rows] = np.arange(len(self.rows))
        return place.take(rows)

    def data(self, image_places: Ints) -> dict[str, Any]:
        """`image_places` gives the page's number for each of the data set's images."""
        explanation, ranking = self.result.explanation, self.result.details.ranking
        dataset, diagnosis, rows = explanation._dataset, explanation.prediction_errors, self.rows
        predictions, by_size = dataset.predictions.take(rows), explanation.slices.get(OBJECT_SIZE)
        sizes = by_size and (by_size.details.of_prediction, by_size.details.of_object)
        ignored = np.empty(len(ranking), np.bool_)
        ignored[ranking.row] = ~ranking.counted
        cuts = np.searchsorted(-predictions.score, -self.thresholds, side="right")
        digits = 3 - math.ceil(math.log10(np.abs(predictions.score).max(initial=0) or 1))
        return {
            "cuts": [int(cut[0]) if (cut == cut[0]).all() else cut.tolist() for cut in cuts],
            "scoreDigits": min(max(digits, 0), 100),
            "predictions": {
                **self._shapes(predictions, image_places, MOST_OUTLINED),
                "score": _rounded_down(predictions.score, 10.0**-digits, lag=1),
                "ignored": packed(ignored.take(rows)),
                "size": sizes and packed(sizes[0].take(rows)),
                "error": packed(diagnosis.error.take(rows)),
                "nearest": packed(diagnosis.nearest.take(rows)),
                "nearestIou": _rounded_down(diagnosis.nearest_iou.take(rows), 0.01),
            },
            "objects": {
                **self._shapes(dataset.objects, image_places, len(dataset.objects)),
                "ignored": packed(~ranking.matching.object_counts),
                "size": sizes and packed(sizes[1]),
            },
            "pairs": {
                "prediction": packed(self.indices(self.pairs.prediction)),
                "object": packed(self.pairs.object, lag=1),
                "iou": _rounded_down(self.pairs.iou, 0.01),
                "first": packed(self.first),
                "last": packed(self.last),
            },
        }

    def _shapes(self, rows: Rows, image_places: Ints, most_outlined: int) -> dict[str, Any]:
        """Rings, masks and points are each a list of numbers, within `edges`, that belongs to a `row`."""
        measure = self.result.details.measure
        unit = 1 / 4 if self.result.explanation._dataset.in_pixels else 1 / 10_000
        columns: dict[str, Any] = {
            "image": packed(image_places.take(rows.image)),
            "label": packed(rows.label),
            "box": [packed(column, unit=unit) for column in rows.box.T],
        }
        if measure.draws == "boxes":
            return columns

        def lists(row: Ints, edges: Ints, numbers: Packed) -> dict[str, Packed]:
            return {"row": packed(row, lag=1), "edges": packed(edges, lag=1), "numbers": numbers}

        drawn = drawings(measure, rows.take(slice(most_outlined)))
        rings, (count, points, _) = drawn.rings, drawn.points.shape
        columns["outlined"] = most_outlined
        columns["rings"] = lists(rings.row, 2 * rings.edges, packed(rings.points, unit=unit, lag=2))
        if len(drawn.masks):
            # COCO's own text is as short as anything, and only the masks that are looked at get decoded.
            table = measures(drawn.masks)
            codes = [mask[table.itemsize :] for mask in drawn.masks.tolist()]
            edges, letters = offsets(np.array(list(map(len, codes)))), Packed(_deflated(b"".join(codes)))
            columns["masks"] = lists(drawn.coded, edges, letters) | {"height": packed(table["size"][:, 0])}
        if points:
            shown = ~np.isnan(drawn.points[:, :, :1])
            numbers = packed(np.dstack([np.nan_to_num(drawn.points), shown]), unit=unit, lag=3)
            columns["points"] = lists(np.arange(count), 3 * points * np.arange(count + 1), numbers)
        return columns


def _spans(holds: Bools) -> tuple[Ints, Ints, Ints]:
    """Each stretch of True in a table: its row, and its first and last column.

    >>> [part.tolist() for part in _spans(np.array([[True, True, False, True]]))]
    [[0, 0], [0, 3], [1, 3]]
    """
    row, edge = np.nonzero(np.diff(holds, axis=1, prepend=False, append=False))
    return row[::2], edge[::2], edge[1::2] - 1


def _rounded_down(values: Floats, unit: float, lag: int = 0) -> Packed:
    """So that a score just under the threshold, or an overlap just short of the IoU, does not seem to reach it."""
    return packed(np.floor(np.nan_to_num(values) / unit + 1e-9) * unit, unit=unit, lag=lag)
