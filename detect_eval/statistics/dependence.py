"""Whether the errors of neighbouring images go together, and how long a block of them must be to count as independent.

A *series* has a row for each kind of error and a column for each image, in the order of the images' names.
"""

from collections.abc import Sequence

import numpy as np

from detect_eval.arrays import Floats, Ints, ratio
from detect_eval.metrics.counts import Ranking
from detect_eval.statistics.resampling import FEWEST_GROUPS

MIN_WINDOWS = 12
"""The test uses windows of which the series holds at least this many."""
# Independent images reach this z-score in about 3% of runs, since several window lengths are tried.
_CRITICAL_Z = 2.7
# A block is this many times as long as the autocorrelation reaches.
_BLOCK_LENGTH_PER_RANGE = 8


def image_errors(ranking: Ranking) -> Floats:
    """Return each image's number of objects, and its TP and FP less those expected for its objects. Shape (3, images).

    The threshold is the one that keeps as many predictions as there are objects, so that it depends on no objective.
    """
    images, classes, objects = ranking.matching.image_count, len(ranking.classes), len(ranking.object_image)
    top = ranking.top(ranking.number_kept(ranking.score[:objects][-1]) if objects and len(ranking) else 0)
    rows = [np.bincount(ranking.object_image, minlength=images)]
    for outcome in (top.is_tp, top.counted & ~top.is_tp):
        # Files are often sorted by class, and that some classes are harder does not make their images dependent.
        per_object = np.bincount(top.label, outcome, classes) / np.maximum(ranking.objects, 1)
        expected = np.bincount(ranking.object_image, per_object.take(ranking.object_label), images)
        rows.append(np.bincount(top.image, outcome, images) - expected)
    return np.array(rows, np.float64)


def error_series(errors: Floats, strata: Sequence[Ints]) -> Floats:
    """Return rows as from `image_errors` as a series with variance 1, or 0 where nothing varies.

    The first row, the number of objects, is no evidence of dependence and is regressed out of the others. So is
    whatever the images of one stratum share. Each of `strata` is a number per image.
    """
    centred = errors.copy()
    # Images without objects are often listed together, whatever they show.
    for stratum in ((errors[0] > 0).astype(np.int64), *strata):
        centred -= np.array([ratio(np.bincount(stratum, row), np.bincount(stratum)).take(stratum) for row in centred])
    objects, rows = centred[0], centred[1:]
    residuals = rows - np.nan_to_num(ratio(rows @ objects, objects @ objects))[:, None] * objects
    return np.nan_to_num(ratio(residuals, residuals.std(axis=1, keepdims=True).round(9)))


def correlated_window(series: Floats) -> int | None:
    """Return the least of 2, 4, 8, ... neighbours whose sums vary more than those of independent images, or None.

    This is the variance ratio test (Lo and MacKinlay, 1988).
    """
    count = series.shape[1]
    for width in (2**power for power in range(1, (count // MIN_WINDOWS).bit_length())):
        variance_ratio = _long_run_variance(series, width).max()
        # For independent images its cube root is close to normal, with this variance (Wilson and Hilferty).
        variance = 2 * (2 * width - 1) * (width - 1) / (27 * width * count)
        if np.cbrt(variance_ratio) - 1 + variance > _CRITICAL_Z * np.sqrt(variance):
            return int(width)
    return None


def block_count(series: Floats, window: int) -> int:
    """Return into how many equal blocks to split an autocorrelated series, as in the method of batch means.

    `window` is from `correlated_window`. It is doubled until the correlation between its two halves is within one
    standard error of 0.
    """
    count, width = int(series.shape[1]), window // 2
    while (blocks := count // (_BLOCK_LENGTH_PER_RANGE * width)) > FEWEST_GROUPS:
        sums = _window_sums(series, width)
        correlation = ratio((sums * np.roll(sums, width, axis=1)).sum(axis=1), np.square(sums).sum(axis=1))
        if not (correlation > np.sqrt(width / count)).any():
            return blocks
        width *= 2
    return FEWEST_GROUPS


def variance_inflation(series: Floats, blocks: int) -> float:
    """Return the factor by which the variance between equal blocks is too low, since neighbours are correlated.

    This is the lugsail correction to batch means (Vats and Flegal, arXiv:1809.04541): twice the variance at the blocks'
    length, less that at a third of it. The factor is about 1 if the autocorrelation dies out sooner, and at most 2.
    """
    length = series.shape[1] // blocks
    short, full = (_long_run_variance(series, width) for width in (max(length // 3, 1), length))
    return float(np.fmax.reduce(2 - ratio(short, full), initial=1))


def _long_run_variance(series: Floats, width: int) -> Floats:
    """Return each row's variance per entry, estimated from overlapping windows. It is 1 for independent entries."""
    count = series.shape[1]
    variance: Floats = np.square(_window_sums(series, width)).mean(axis=1) / width * (count - 1) / (count - width)
    return variance


def _window_sums(series: Floats, width: int) -> Floats:
    """Return the sum of `width` entries from each one on, wrapping round at the end."""
    before = np.cumsum(np.hstack([np.zeros((len(series), 1)), series, series[:, : width - 1]]), axis=1)
    sums: Floats = before[:, width:] - before[:, :-width]
    return sums
