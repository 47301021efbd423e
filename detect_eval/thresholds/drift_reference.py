"""The summary of the validation scores that thresholds.json keeps, for later predictions to be compared with.

It is a histogram for all classes together, and one for each frequent class. It holds no file names.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.frozen import Frozen
from detect_eval.messages import InputError, Option
from detect_eval.statistics.binomial import small_sample_factor
from detect_eval.statistics.intervals import RUNS

BANDS = ("dropped", "kept", "confident")
"""The score ranges that are compared: under the threshold, at or above it, and the upper half of the latter."""
MIN_KEPT_PER_CLASS = 30
MAX_CLASSES = 20
"""Keeps the file small. The other classes count only in the histogram of all classes."""

# The number of histogram bins for the scores below the threshold, and for those that reach it.
_DROPPED_BINS, _KEPT_BINS = 8, 16
_EDGE_FORMAT = ".7g"
_MAX_SAMPLE = 100_000
_PROBED_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
# Rounding a score distorts the histogram until the score is about this many rounding steps in size.
_ROUNDING_STEPS = 10
# Scores with fewer than two decimals are not merely rounded: they have collapsed to a few values.
_LARGEST_ROUNDING_STEP = 0.01
# Box fusion and soft NMS give scores a little above 1. Percentages and logits go far higher.
_HIGHEST_ON_UNIT_SCALE = 2.0


@dataclass(frozen=True, repr=False)
class ScoreHistogram(Frozen):
    """The validation scores of one class, or of all. Its lists are text, so that each takes one line of the file."""

    threshold: float
    """The threshold that divides the bins. It is one of the edges."""
    kept: int
    """How many predictions the stored thresholds keep."""
    edges: str
    """The lower edge of each bin, rising. The last bin has no upper edge."""
    predictions: str
    """The number of predictions in each bin."""
    true_positives: str
    """How many of those are true positives."""
    design_effects: str
    """For each of `BANDS`, the factor by which dependent predictions inflate the sampling variance."""

    def __post_init__(self) -> None:
        try:
            edges, total, true = self.bins
            effects = self.band_design_effects.values()
            is_valid = np.isfinite(self.bins).all() and (np.diff(edges) > 0).all() and self.threshold in edges
            is_valid = is_valid and (true >= 0).all() and (total >= true).all() and min(effects) >= 1
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("the score histogram is damaged")

    @cached_property
    def bins(self) -> Floats:
        """(3, bins): the lower edges, the predictions and the true positives."""
        return np.array([text.split() for text in (self.edges, self.predictions, self.true_positives)], np.float64)

    @cached_property
    def band_design_effects(self) -> dict[str, float]:
        """`design_effects` by band."""
        return dict(zip(BANDS, map(float, self.design_effects.split()), strict=True))


@dataclass(frozen=True, repr=False)
class ScoreReference(Frozen):
    """The validation scores, as `check_drift` needs them."""

    images: int
    """The number of validation images."""
    predictions: int
    """The number of predictions in them."""
    lowest: float
    """The lowest score."""
    highest: float
    """The highest score."""
    rounding_step: float
    """Such as 0.001 for scores with three decimals."""
    overall: ScoreHistogram
    """All classes together."""
    classes: dict[str, ScoreHistogram]
    """The most frequent classes, if they have enough kept predictions. Empty if only one class was predicted."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.images < 1:
            raise ValueError("the number of images is not positive")


def summarise_scores(
    score: Floats,
    label: Ints,
    image: Ints,
    is_tp: Bools,
    *,
    group_of_image: Ints,
    classes: Sequence[str],
    threshold: float | None,
    class_thresholds: Floats | None,
) -> ScoreReference | None:
    """Summarise an evaluation's predictions. Return None if it has none, or no threshold.

    The first four arrays are per prediction, by descending score. `group_of_image` numbers each image's video or other
    group, and `class_thresholds` is None where all classes share `threshold`.
    """
    if threshold is None or not len(score):
        return None
    threshold_of_class = np.full(len(classes), threshold) if class_thresholds is None else class_thresholds
    kept = np.bincount(label[score >= threshold_of_class.take(label)], minlength=len(classes))
    frequent = [index for index in np.argsort(-kept, kind="stable")[:MAX_CLASSES] if kept[index] >= MIN_KEPT_PER_CLASS]
    step = rounding_step(score)

    def histogram(rows: Ints | slice, threshold: float, kept: int) -> ScoreHistogram:
        lowest = lowest_comparable(score[-1], step, threshold)
        return _histogram(score[rows], image[rows], is_tp[rows], group_of_image, lowest, float(threshold), int(kept))

    by_class = {
        classes[index]: histogram(np.flatnonzero(label == index), threshold_of_class[index], kept[index])
        for index in (sorted(frequent) if label.min() < label.max() else ())
    }
    overall = histogram(slice(None), threshold, kept.sum())
    return ScoreReference(len(group_of_image), len(score), float(score[-1]), float(score[0]), step, overall, by_class)


def _histogram(
    score: Floats, image: Ints, is_tp: Bools, group_of_image: Ints, lowest: float, threshold: float, kept: int
) -> ScoreHistogram:
    """Bin descending scores from `lowest` on at their quantiles, on either side of the threshold."""
    usable = score[score >= lowest]
    quantiles = [
        *_quantile_edges(usable[usable < threshold], _DROPPED_BINS),
        *_quantile_edges(usable[usable >= threshold], _KEPT_BINS)[1:],
    ]
    edges = np.unique([*(float(format(edge, _EDGE_FORMAT)) for edge in quantiles), threshold])
    counts = bin_counts(score, edges)
    reaching = np.append(np.cumsum(counts[::-1])[::-1], 0)  # Per edge, the number of scores at or above it.
    effects = []
    for band in band_bins(edges, counts, threshold).values():
        inside = slice(reaching[band.stop], reaching[band.start])
        effects.append(design_effect(score[inside], image[inside], group_of_image))
    return ScoreHistogram(
        threshold=threshold,
        kept=kept,
        edges=" ".join(map(repr, edges.tolist())),
        predictions=" ".join(map(str, counts)),
        true_positives=" ".join(map(str, bin_counts(score[is_tp], edges))),
        design_effects=" ".join(f"{effect:.2f}" for effect in effects),
    )


def _quantile_edges(descending: Floats, bins: int) -> Floats:
    """Return the lower edges of bins that hold about equally many of the scores."""
    if not len(descending):
        return descending
    return descending[::-1][np.arange(bins) * len(descending) // bins]


def bin_counts(score: Floats, edges: Floats) -> Ints:
    """Count the scores in each bin. Those under the first edge are in none."""
    return np.diff(np.searchsorted(np.sort(score), edges), append=len(score))


def band_bins(edges: Floats, counts: Floats | Ints, threshold: float) -> dict[str, range]:
    """Return the bins of each of `BANDS`, given the validation counts."""
    first_kept = int(np.searchsorted(edges, threshold))
    kept_below = np.cumsum(counts[first_kept:]) - counts[first_kept:]
    first_confident = first_kept + int(np.abs(kept_below - counts[first_kept:].sum() / 2).argmin())
    ranges = range(first_kept), range(first_kept, len(edges)), range(first_confident, len(edges))
    return dict(zip(BANDS, ranges, strict=True))


def rounding_step(score: Floats) -> float:
    """Estimate how coarsely scores are rounded, by the smallest gap between two of them."""
    return float(f"{np.diff(np.unique(_sampled(score))).min(initial=_LARGEST_ROUNDING_STEP):.3g}")


def lowest_comparable(lowest: float, step: float, threshold: float) -> float:
    """Return the score under which a file says nothing: its lowest, or a higher one if it rounds scores by `step`."""
    return lowest if lowest < 0 else max(lowest, min(_ROUNDING_STEPS * step, threshold))


def design_effect(score: Floats, image: Ints, group_of_image: Ints) -> float:
    """Return by how much dependence inflates the variance of the scores' empirical distribution function.

    This is Kish's design effect, averaged over five quantiles and raised where the clusters are few. The clusters are
    single images, runs of consecutive images or the given groups, whichever gives the most.
    """
    if len(score) < 2 or image.min() == image.max():
        return max(len(score), 1)  # One image counts as one observation.
    probes = np.quantile(_sampled(score), _PROBED_QUANTILES)
    images, cells = len(group_of_image), len(probes) + 1
    cell = image.astype(np.int64) * cells + np.searchsorted(probes, score)
    at_most = np.bincount(cell, minlength=images * cells).reshape(images, cells).cumsum(axis=1)
    in_image, share = at_most[:, -1], at_most[:, :-1].sum(axis=0) / len(score)
    residuals = at_most[:, :-1] - in_image[:, None] * share  # (images, quantiles)
    independent = len(score) * np.sum(share * (1 - share))
    effect = 1.0
    for cluster in (np.arange(images), np.arange(images) * RUNS // images, group_of_image):
        count = np.count_nonzero(np.bincount(cluster, in_image))
        if count > 1 and independent > 0:
            clustered = sum(np.square(np.bincount(cluster, column)).sum() for column in residuals.T)
            effect = max(effect, clustered * count / (count - 1) * small_sample_factor(count - 1) / independent)
    return float(effect)


def _sampled(score: Floats) -> Floats:
    return score[:: len(score) // _MAX_SAMPLE + 1]


def scale_change(highest: float, threshold: float, reference: ScoreReference | None) -> str | None:
    """Say in words that scores up to `highest` are on another scale than the validation scores, or return None.

    Files without a reference show their scale only by the threshold.
    """
    was_unit_scale = reference.highest <= 1 if reference else 0 <= threshold <= 1
    if was_unit_scale and highest > _HIGHEST_ON_UNIT_SCALE:
        return f"the scores reach {highest:.4g}, but the threshold {threshold:g} was chosen on a scale of 0 to 1"
    if threshold > _HIGHEST_ON_UNIT_SCALE and highest <= 1:
        return f"no score is above 1, but the threshold {threshold:g} was chosen on a larger scale"
    return None


def refuse_other_scale(highest: float, threshold: float, reference: ScoreReference | None, source: str) -> None:
    """Raise InputError if the scores of `source` are on another scale than the validation scores."""
    if change := scale_change(highest, threshold, reference):
        raise InputError(
            f"{source}: {change}. Rescale the scores, or choose the threshold again. If the scale is right, pass ",
            Option("check_scale", False),
            ".",
            code="other-score-scale",
        )
