"""From resampled differences to an interval and a verdict."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.matching.result import Matching

# On fewer images with objects, resampling cannot tell how much other images would differ.
FEWEST_IMAGES = 10
# Sums in another order differ by about this much.
_ROUNDING = 1e-12
# A class whose objects are in m images adds too little variance to a resampled mean, since a resample can only keep
# or drop what it has. With S ~ Poisson(m) draws and p = P(S > 0), the share is 1/p - 1 + (m - 1) E[1/S; S > 0] / p**2.
_SHARE_OF_VARIANCE = np.array([0.58, 0.82, 0.96, 1.0])

Verdict = Literal["better", "worse", "within noise", "no difference", "not tested"]


@dataclass(frozen=True)
class Gain:
    """One model's score minus another's, with its 95% interval. The ends are NaN if it was not tested."""

    value: float
    low: float
    high: float
    verdict: Verdict


@dataclass(frozen=True)
class Evidence:
    """How much the ground truth can say about noise."""

    images: int
    """Those that have objects."""
    variance_seen: float = 1.0
    """The share of a mean's variance that resampling shows; less than 1 where classes are rare."""

    @classmethod
    def of(cls, matching: Matching) -> "Evidence":
        label, image = (column[matching.object_counts] for column in (matching.object_label, matching.object_image))
        if len(image) == 0:
            return cls(0)
        seen = np.unique(label.astype(np.int64) * matching.image_count + image) // matching.image_count
        images_of_class = np.unique(seen, return_counts=True)[1]
        shares = _SHARE_OF_VARIANCE.take(images_of_class - 1, mode="clip")
        return cls(len(np.unique(image)), float(np.average(shares, weights=1 / images_of_class)))

    def gain(self, value: float, resampled: Floats) -> Gain:
        """From the difference on the data, and on each resample of it."""
        defined = resampled[~np.isnan(resampled)]
        if len(defined) and np.abs(np.append(defined, value)).max() < _ROUNDING:
            return Gain(0.0, 0.0, 0.0, "no difference")
        if len(defined) < 2 or self.images < FEWEST_IMAGES:
            return Gain(value, math.nan, math.nan, "not tested")
        # A few hundred resamples settle a standard error, but not the tails that a percentile interval reads.
        variance = defined.var(ddof=1) / self.variance_seen * self.images / (self.images - 1)
        margin = _students_t(min(self.images, len(defined)) - 1) * math.sqrt(variance)
        low, high = max(value - margin, -1.0), min(value + margin, 1.0)
        return Gain(value, low, high, "better" if low > 0 else "worse" if high < 0 else "within noise")


def _students_t(freedom: int) -> float:
    """The 97.5% point, by Fisher's expansion: right to two decimals from nine degrees of freedom up."""
    z = NormalDist().inv_cdf(0.975)
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
