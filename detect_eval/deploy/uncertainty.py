"""How far the threshold and its scores would move on other images of the same kind."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    """Both ends are NaN if the value is undefined."""

    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Uncertainty:
    """95% intervals from resampling the images, and what to expect on new ones."""

    average: str
    """Whether F1, precision and recall are "mean" or "micro"."""
    threshold: Interval
    """Where the objective puts one threshold for all classes. If the user gave the threshold: where the best F1 is."""
    f1: Interval
    """At the operating point, as are `precision` and `recall`: at per-class thresholds if the run uses those."""
    precision: Interval
    recall: Interval
    near_best: Interval
    """The unbroken range of thresholds whose F1 (F-beta, with `beta`) is within 1% of the best."""
    cross_validated_f1: float
    """F1 on images that took no part in choosing the operating point."""
    resamples: int
