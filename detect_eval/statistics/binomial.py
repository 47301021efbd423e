"""Confidence limits for independent trials and events, in closed form so that every threshold can have them."""

from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Floats

TAIL = 0.025
"""The probability beyond each end of a 95% interval."""
Z = -NormalDist().inv_cdf(TAIL)
_T_FREEDOM = np.array([np.inf, 20, 10, 7, 5, 4, 3, 2.5, 2, 1.5, 1.25, 1])
_T_QUANTILE = np.array([Z, 2.0860, 2.2281, 2.3646, 2.5706, 2.7764, 3.1824, 3.5747, 4.3027, 6.0167, 8.0114, 12.7062])


def students_t(freedom: ArrayLike) -> Any:
    """Return the 97.5% quantile of Student's t, interpolated from a table, for any degrees of freedom from 1 up.

    >>> students_t([1, 9, 119]).round(2).tolist()
    [12.71, 2.26, 1.98]
    """
    return np.exp(np.interp(1 / np.maximum(freedom, 1), 1 / _T_FREEDOM, np.log(_T_QUANTILE)))


def small_sample_factor(freedom: ArrayLike) -> Any:
    """Return Korn and Graubard's factor for a variance that was estimated with so few degrees of freedom."""
    return (students_t(freedom) / Z) ** 2


def clopper_pearson(proportion: Floats, trials: Floats, z: float = Z) -> Floats:
    """Return the Clopper-Pearson interval of each proportion, as rows of low and high. `trials` may be fractional.

    >>> clopper_pearson(np.array([1.0, 0.9]), np.array([2.0, 50.0])).round(2).tolist()
    [[0.16, 1.0], [0.78, 0.97]]
    """
    trials = np.maximum(trials, 1)
    return np.column_stack([_lower_limit(proportion, trials, z), 1 - _lower_limit(1 - proportion, trials, z)])


def _lower_limit(proportion: Floats, trials: Floats, z: float) -> Floats:
    """Return successes / (successes + (failures + 1) * F), where F is a quantile of the F distribution.

    F comes from Paulson's approximation (Abramowitz and Stegun, 26.6.15). Without failures the limit is exact.
    """
    successes, failures = np.maximum(proportion * trials, 1e-9), (1 - proportion) * trials
    a, b = 1 / (9 * successes), 1 / (9 * (failures + 1))
    denominator = (1 - a) ** 2 - a * z**2
    discriminant = (1 - a) ** 2 * b + (1 - b) ** 2 * a - a * b * z**2
    cube_root = ((1 - a) * (1 - b) + z * np.sqrt(np.abs(discriminant))) / np.maximum(denominator, 1e-9)
    # With less than about one success the approximation has no solution, and the limit is next to 0.
    limit = np.where((a >= 1) | (denominator <= 0), 0, successes / (successes + (failures + 1) * cube_root**3))
    return np.where(proportion == 1, NormalDist().cdf(-z) ** (1 / trials), limit)


def poisson_interval(count: Floats, z: float = Z) -> Floats:
    """Return the interval of each Poisson mean, as rows of low and high, by Byar's approximation to the exact one.

    >>> poisson_interval(np.array([0.0, 10.0])).round(1).tolist()
    [[0.0, 3.7], [4.8, 18.4]]
    """
    shape = np.column_stack([np.maximum(count, 1e-9), count + 1])
    limits: Floats = shape * np.maximum(1 - 1 / (9 * shape) + np.array([-z, z]) / (3 * np.sqrt(shape)), 0) ** 3
    return limits
