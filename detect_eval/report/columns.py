"""Every box of a run as compressed columns for the report's script, at about ten bytes a prediction."""

import base64
import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Bools, Floats, Ints, offsets
from detect_eval.data.dataset import Dataset, Rows
from detect_eval.explain.slices import OBJECT_SIZE
from detect_eval.geometry.drawing import drawings
from detect_eval.geometry.shapes import Pairs
from detect_eval.matching.second_pass import confusions_at
from detect_eval.result import Result

# Past this number, the predictions with the lowest scores are drawn as boxes.
MAX_OUTLINED = 100_000
# The difference of two such numbers still fits in 32 bits after zigzag encoding.
_MAX_MAGNITUDE = 2**29
_SCORE_DIGITS = 3
# The most that JavaScript's toFixed allows.
_MAX_DECIMALS = 100
# The precision with which the page stores IoUs, pixel coordinates and normalised coordinates.
_IOU_UNIT, _PIXEL_UNIT, _NORMALISED_UNIT = 0.01, 0.25, 0.0001


def dataset_of(result: Result) -> Dataset:
    """Return a result's boxes. A report is only made of results that have them."""
    assert result.details.dataset is not None
    return result.details.dataset


@dataclass(frozen=True)
class Packed:
    """A column of numbers, which data.js unpacks."""

    packed: str
    """Deflated, and then Base64-encoded."""
    length: int | None = None
    """None for plain bytes."""
    lag: int = 0
    unit: float | None = None


def packed(values: ArrayLike, *, unit: float | None = None, lag: int = 0) -> Packed:
    """Compress integers, or numbers rounded to multiples of `unit`. With a `lag`, store `x[i] - x[i - lag]`.

    The bytes are shuffled as in HDF5: every number's lowest byte comes first, then every second byte, and so on.
    """
    flat = np.ravel(values)
    whole = (flat if unit is None else np.rint(flat / unit).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)).astype("<i4")
    if lag:
        whole[lag:] = whole[lag:] - whole[:-lag]
    # Zigzag encoding: with the sign in the lowest bit, the high bytes of small negative numbers are zero too.
    whole = ((whole << 1) ^ (whole >> 31)).astype("<u4", copy=False)
    planes = whole.view(np.uint8).reshape(-1, 4).T[: (int(whole.max(initial=0)).bit_length() + 7) // 8]
    return Packed(_deflated(planes.tobytes()), len(whole), lag, unit)


def _deflated(content: bytes) -> str:
    # Run-length encoding is several times as fast as the default strategy, and this data has few other repeats.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    return base64.b64encode(compressor.compress(content) + compressor.flush()).decode()


@dataclass(frozen=True, eq=False)
class RunColumns:
    """The boxes and matches of one run. The page orders predictions by descending score."""

    result: Result
    thresholds: Floats
    """Shape (slider positions, 1), or (slider positions, classes) for per-class thresholds."""
    rows: Ints
    """The data set's indices of the predictions that the page holds, in the page's order."""
    pairs: Pairs
    """Every match and confusion that occurs at any slider position."""
    first: Ints
    last: Ints
    """For each pair, the first and the last slider position at which it applies, if its prediction is kept."""

    @classmethod
    def of(cls, result: Result, thresholds: Floats, max_predictions: int) -> "RunColumns":
        """Hold the `max_predictions` highest-scored predictions, and any others that are kept or in a pair."""
        ranking, matched = result.details.ranking, result.details.matching.matches
        confusions, holds = confusions_at(result.details.matching, thresholds)
        pair, first, last = _spans(holds)
        pairs = Pairs.concatenate([matched, confusions.take(pair)])
        first = np.concatenate([np.zeros(len(matched), np.int64), first])
        last = np.concatenate([np.full(len(matched), len(thresholds) - 1), last])
        held = np.zeros(len(ranking), np.bool_)
        held[ranking.row[:max_predictions]] = True
        held[result.details.assignment.kept] = held[pairs.prediction] = True
        return cls(result, thresholds, ranking.row[held.take(ranking.row)], pairs, first, last)

    def indices(self, rows: Ints) -> Ints:
        """Return the page's indices for the data set's indices of some predictions."""
        index = np.full(len(self.result.details.ranking), -1)
        index[self.rows] = np.arange(len(self.rows))
        return index.take(rows)

    def data(self, image_indices: Ints, image_count: int) -> dict[str, Any]:
        """Return what outcomes.js and shapes.js read. `image_indices` maps the data set's images to page indices."""
        explanation, ranking = self.result.explanation, self.result.details.ranking
        dataset, errors, rows = dataset_of(self.result), explanation.details.prediction_errors, self.rows
        predictions, by_size = dataset.predictions.take(rows), explanation.slices.get(OBJECT_SIZE)
        prediction_size = None if by_size is None else by_size.details.of_prediction
        object_size = None if by_size is None else by_size.details.of_object
        ignored = np.empty(len(ranking), np.bool_)
        ignored[ranking.row] = ~ranking.counted
        number_kept = np.searchsorted(-predictions.score, -self.thresholds, side="right")
        digits = _SCORE_DIGITS - math.ceil(math.log10(np.abs(predictions.score).max(initial=0) or 1))
        in_data_set, in_page = (
            np.bincount(image_indices.take(part.image), minlength=image_count)
            for part in (dataset.predictions, predictions)
        )
        return {
            "numberKept": [int(kept[0]) if (kept == kept[0]).all() else kept.tolist() for kept in number_kept],
            "omittedByImage": packed(in_data_set - in_page),
            "scoreDigits": min(max(digits, 0), _MAX_DECIMALS),
            "predictions": {
                **self._shapes(predictions, image_indices, MAX_OUTLINED),
                "score": _rounded_down(predictions.score, 10.0**-digits, lag=1),
                "ignored": packed(ignored.take(rows)),
                "size": None if prediction_size is None else packed(prediction_size.take(rows)),
                "error": packed(errors.error.take(rows)),
                "nearest": packed(errors.nearest.take(rows)),
                "nearestIou": _rounded_down(errors.nearest_iou.take(rows), _IOU_UNIT),
            },
            "objects": {
                **self._shapes(dataset.objects, image_indices, len(dataset.objects)),
                "ignored": packed(~ranking.matching.object_counts),
                "size": None if object_size is None else packed(object_size),
            },
            "pairs": {
                "prediction": packed(self.indices(self.pairs.prediction)),
                "object": packed(self.pairs.object, lag=1),
                "iou": _rounded_down(self.pairs.iou, _IOU_UNIT),
                "first": packed(self.first),
                "last": packed(self.last),
            },
        }

    def _shapes(self, rows: Rows, image_indices: Ints, max_outlined: int) -> dict[str, Any]:
        """Return each row's image, class and shape. Ring, mask or pose `i` is `numbers[edges[i]:edges[i + 1]]`."""
        measure = self.result.details.measure
        unit = _PIXEL_UNIT if dataset_of(self.result).in_pixels else _NORMALISED_UNIT
        columns: dict[str, Any] = {
            "image": packed(image_indices.take(rows.image)),
            "label": packed(rows.label),
            "box": [packed(column, unit=unit) for column in rows.box.T],
        }
        if measure.draws == "boxes":
            return columns

        def lists(row: Ints, edges: Ints, numbers: Packed) -> dict[str, Packed]:
            return {"row": packed(row, lag=1), "edges": packed(edges, lag=1), "numbers": numbers}

        drawn = drawings(measure, rows.take(slice(max_outlined)))
        rings, (count, points, _) = drawn.rings, drawn.points.shape
        columns["outlined"] = max_outlined
        columns["rings"] = lists(rings.row, 2 * rings.edges, packed(rings.points, unit=unit, lag=2))
        if len(drawn.masks):
            # COCO's compressed RLE is already compact, and the page decodes only the masks that it draws.
            codes = drawn.masks.codes()
            edges, letters = offsets(np.array(list(map(len, codes)))), Packed(_deflated(b"".join(codes)))
            columns["masks"] = lists(drawn.coded, edges, letters) | {"height": packed(drawn.masks.size[:, 0])}
        if points:
            shown = ~np.isnan(drawn.points[:, :, :1])
            numbers = packed(np.dstack([np.nan_to_num(drawn.points), shown]), unit=unit, lag=3)
            columns["points"] = lists(np.arange(count), 3 * points * np.arange(count + 1), numbers)
        return columns


def _spans(holds: Bools) -> tuple[Ints, Ints, Ints]:
    """Return the row, the first column and the last column of each run of True in a table.

    >>> [part.tolist() for part in _spans(np.array([[True, True, False, True]]))]
    [[0, 0], [0, 3], [1, 3]]
    """
    row, edge = np.nonzero(np.diff(holds, axis=1, prepend=False, append=False))
    return row[::2], edge[::2], edge[1::2] - 1


def _rounded_down(values: Floats, unit: float, lag: int = 0) -> Packed:
    """Round down, so that a score or an IoU just under its threshold does not appear to reach it."""
    return packed(np.floor(np.nan_to_num(values) / unit + 1e-9) * unit, unit=unit, lag=lag)
