"""Check, without labels, whether new predictions still have the scores that a threshold was chosen on.

The statistic is the two-sample Kolmogorov-Smirnov distance, at effective sample sizes. Two things keep it from reacting
to the number of objects in the scene. It is taken within bands of scores, on either side of the threshold. And the
validation set's true positives are reweighted to the new number of kept predictions, as in Forman's mixture model
("Counting positives accurately despite inaccurate classification", 2005).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Floats, Ints
from detect_eval.data.inputs import factorise
from detect_eval.frozen import Frozen
from detect_eval.messages import InputError, Note, counted, examples, info, mention, messages, warning, warnings_first
from detect_eval.plain import note_records, plain
from detect_eval.thresholds.drift_reference import (
    BANDS,
    ScoreHistogram,
    ScoreReference,
    band_bins,
    bin_counts,
    design_effect,
    lowest_comparable,
    rounding_step,
    scale_change,
)
from detect_eval.thresholds.stored import Names, Thresholds, read_thresholds

LARGE_DISTANCE = 0.1
"""A smaller Kolmogorov-Smirnov distance is no drift, however much data shows it."""
# Significance levels, each shared equally among its tests (Bonferroni).
_OVERALL_LEVEL, _CLASS_LEVEL = 0.05, 0.01
_MIN_SCORES = 10
_WEIGHTS_TRIED = 9
_MIN_OBJECT_WEIGHT = 0.01
_MANY_UNDER_MINIMUM = 1 / 3
# A change in kept predictions per image is pointed out from this factor on.
_NOTABLE_RATE_FACTOR = 1.5
_BAND_WORDS = {
    "dropped": "scores under the threshold",
    "kept": "kept scores",
    "confident": "highest scores",
}


@dataclass(frozen=True)
class ScoreShift:
    """How far the scores of one class, or of all, have moved. Of the bands of scores, it is the one that moved most."""

    band: str
    """"dropped" (under the threshold), "kept", or "confident" (above the median kept validation score)."""
    direction: str
    """"lower" or "higher": the new scores against the validation scores."""
    distance: float
    """The Kolmogorov-Smirnov distance: the largest difference in the share of the band's scores under any value."""
    limit: float
    """The distance that counts as drift: the test's critical value, and at least 0.1."""
    score: float
    """The value at which the shares differ most."""
    stored_share: float
    """The share of the band's validation scores under `score`."""
    share: float
    """The same for the new scores."""

    @property
    def drifted(self) -> bool:
        """Whether the shift is both beyond noise and large."""
        return self.distance > self.limit

    def __str__(self) -> str:
        side, share, stored_share = "under", self.share, self.stored_share
        if self.direction == "higher":
            side, share, stored_share = "at or above", 1 - share, 1 - stored_share
        return (
            f"{_BAND_WORDS[self.band]} are {self.direction}: {share:.0%} of them lie {side} {self.score:.3g}, "
            f"against {stored_share:.0%} in validation"
        )


@dataclass(frozen=True)
class ClassDrift:
    """The comparison for one class, or for all classes together."""

    threshold: float
    """The class's threshold, or the single one."""
    kept_per_image: float
    """Kept predictions per image in the new data."""
    stored_kept_per_image: float
    """The same in the validation set."""
    shift: ScoreShift | None
    """None if there are too few scores to compare."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Drift(Frozen):
    """Whether new predictions still score like the validation set's. `check_drift` returns it."""

    reasons: tuple[str, ...]
    """A sentence for each thing that moved. Empty if there is no drift."""
    overall: ClassDrift
    """All evaluated classes together."""
    classes: dict[str, ClassDrift]
    """By name, the classes that had enough validation predictions."""
    images: int
    """The number of new images."""
    predictions: int
    """The number of new predictions that were compared."""
    diagnostics: tuple[Note, ...]
    """Changes that are no drift, such as fewer objects or another minimum score."""

    @property
    def drifted(self) -> bool:
        """Whether the scores have moved, so that the threshold should be chosen again."""
        return bool(self.reasons)

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of each of `diagnostics`."""
        return messages(self.diagnostics)

    def to_dict(self) -> dict[str, Any]:
        """Return what `detect-eval drift --json` prints."""
        names = ("drifted", "reasons", "images", "predictions", "overall", "classes")
        return {name: plain(getattr(self, name)) for name in names} | note_records(self.diagnostics)


@dataclass(frozen=True, eq=False, kw_only=True)
class NewScores:
    """The predictions to check. The first three arrays are per prediction."""

    score: Floats
    image: Ints
    """Images are numbered in the order in which they were taken, as far as that is known."""
    label: Ints
    """An index into `classes`."""
    classes: Sequence[str | None] | None
    """The names under which the thresholds list them; None for one that they do not list, or if none is known."""
    group_of_image: Ints
    """Each image's video or other group. Its length is the number of images."""

    def of_classes(self, names: Sequence[str]) -> "NewScores":
        """Return only the predictions of these classes, or all if their classes are unknown."""
        if self.classes is None:
            return self
        wanted = set(names)
        rows = np.array([name in wanted for name in self.classes], np.bool_).take(self.label)
        return replace(self, score=self.score[rows], image=self.image[rows], label=self.label[rows])


def check_drift(
    thresholds: Thresholds | str | PathLike[str],
    scores: ArrayLike,
    images: ArrayLike,
    classes: ArrayLike | None = None,
    *,
    names: Names | None = None,
    image_count: int | None = None,
) -> Drift:
    """Check whether unlabelled predictions still score like those that the thresholds were chosen on.

    It sees only scores. Objects that the model misses without any prediction leave no trace in them.

    Parameters
    ----------
    thresholds : Thresholds or path
        From `read_thresholds` or `Deployment.thresholds`, or the path of a thresholds.json.
    scores : array-like of shape (n_predictions,)
        The scores before the threshold is applied. The lower their minimum, the more can be seen.
    images : array-like of shape (n_predictions,)
        Each prediction's image, as a number or a name. Give the frames of a video in order.
    classes : array-like of shape (n_predictions,), optional
        Each prediction's class name, or its number in `names`. Without them, only all classes together are compared.
    names : list or dict, optional
        The model's class names.
    image_count : int, optional
        The number of images, if some have no prediction.

    Returns
    -------
    Drift
        Its `drifted` is the verdict, and its `reasons` say what moved.
    """
    stored = thresholds if isinstance(thresholds, Thresholds) else read_thresholds(thresholds)
    try:
        score, image_keys = np.asarray(scores, np.float64), np.asarray(images)
        class_keys = None if classes is None else np.asarray(classes)
    except (TypeError, ValueError, RuntimeError) as error:
        problem = f"The scores, images or classes cannot be read ({error})"
        raise InputError(f"{problem}. Pass flat arrays, on the CPU.", code="invalid-array") from None
    shapes = [array.shape for array in (score, image_keys, class_keys) if array is not None]
    if score.ndim != 1 or len(set(shapes)) > 1:
        problem = f"The arrays have the shapes {', '.join(map(str, shapes))}"
        raise InputError(f"{problem}. Pass flat arrays with one entry for each prediction.", code="invalid-array")
    if not np.isfinite(score).all():
        raise InputError("A score is NaN or infinite. Remove that prediction.", code="not-finite")
    image, distinct_images = factorise(image_keys)
    label, listed = np.zeros(len(score), np.int32), None
    if class_keys is not None:
        label, keys = factorise(class_keys)
        listed = [stored.listed_as(name) for name in stored.names_of(keys, names)]
    groups = with_empty_images(np.arange(len(distinct_images)), image_count)
    return compare_scores(
        stored, NewScores(score=score, image=image, label=label, classes=listed, group_of_image=groups)
    )


def with_empty_images(group_of_image: Ints, image_count: int | None) -> Ints:
    """Return the images' groups, extended to `image_count` images."""
    if image_count is None:
        return group_of_image
    if image_count < len(group_of_image):
        raise InputError(
            f"The predictions name {counted(len(group_of_image), 'image')}, which is more than ",
            mention("image_count", image_count),
            ". Correct the count, or leave it out.",
            code="invalid-option",
        )
    return np.pad(group_of_image, (0, image_count - len(group_of_image)))


def reference_of(thresholds: Thresholds, source: str = "The thresholds") -> ScoreReference:
    """Return the stored validation scores, or raise InputError if the thresholds have none."""
    if thresholds.scores is None:
        raise InputError(
            f"{source}: there are no validation scores to compare with, as releases before 0.3 stored none. Run the "
            "evaluation again with `detect-eval run -o`, and use the new thresholds.json.",
            code="no-stored-scores",
        )
    return thresholds.scores


def compare_scores(thresholds: Thresholds, new: NewScores, notes: Sequence[Note] = ()) -> Drift:
    """Compare new predictions with the validation scores, overall and class by class."""
    reference = reference_of(thresholds)
    new = of_evaluated_classes(new, thresholds)
    images = len(new.group_of_image)
    step = max(rounding_step(new.score), reference.rounding_step)

    def compare(stored: ScoreHistogram, subset: NewScores, level: float) -> ClassDrift:
        threshold = (
            thresholds.single if subset.classes is None else thresholds.by_name(subset.classes).take(subset.label)
        )
        lowest = lowest_comparable(new.score.min(initial=math.inf), step, stored.threshold)
        kept = subset.score >= threshold
        if len(kept) and kept.all():
            # The file may have been filtered by per-class thresholds, each of which is then a minimum score.
            lowest = max(lowest, float(np.max(threshold)))
        shifts = _shifts(stored, subset, lowest, step, images / reference.images, level / len(BANDS))
        return ClassDrift(
            threshold=stored.threshold,
            kept_per_image=int(np.count_nonzero(kept)) / max(images, 1),
            stored_kept_per_image=stored.kept / reference.images,
            shift=max(shifts, key=lambda shift: shift.distance / shift.limit, default=None),
        )

    overall = compare(reference.overall, new, _OVERALL_LEVEL)
    tested = {} if new.classes is None else reference.classes
    classes = {name: compare(tested[name], new.of_classes([name]), _CLASS_LEVEL / len(tested)) for name in tested}
    reasons = tuple(_reasons(new.score, images, reference, overall, classes))
    if not reasons:
        notes = [*notes, *_harmless_changes(new.score, reference, overall, classes)]
    return Drift(
        reasons=reasons,
        overall=overall,
        classes=classes,
        images=images,
        predictions=len(new.score),
        diagnostics=warnings_first(notes),
    )


def of_evaluated_classes(new: NewScores, thresholds: Thresholds) -> NewScores:
    """Leave out the classes that the validation run did not evaluate, since its scores lack them too."""
    evaluated = new.of_classes(list(thresholds.thresholds))
    if len(new.score) and not len(evaluated.score):
        raise InputError(
            f"No prediction has one of the thresholds' classes ({examples(list(thresholds.thresholds))}). Give the "
            "classes the names that they had when the thresholds were chosen.",
            code="unknown-class",
        )
    return evaluated


def _shifts(
    stored: ScoreHistogram, new: NewScores, lowest: float, step: float, image_ratio: float, level: float
) -> Iterator[ScoreShift]:
    """Yield the test of each band that has enough validation scores and new scores.

    Bins under `lowest` are left out. `step` is the scores' rounding, and `image_ratio` is new over validation images.
    """
    edges, total, true = stored.bins
    counts, new_bin = bin_counts(new.score, edges), np.searchsorted(edges, new.score, "right") - 1
    first = int(np.searchsorted(edges, lowest))
    bands = {
        name: slice(max(bins.start, first), bins.stop)
        for name, bins in band_bins(edges, total, stored.threshold).items()
    }
    kept = bands["kept"]
    weights = _object_weights(counts[kept].sum(), total[kept].sum() * image_ratio, true[kept].sum() * image_ratio)
    expected = total + (weights[:, None] - 1) * true  # (weights, bins)
    for name, bins in bands.items():
        old_count, new_count = total[bins].sum(), counts[bins].sum()
        if min(old_count, new_count) < _MIN_SCORES or len(edges[bins]) < 2:
            continue
        old_shares, new_shares = _shares_below(expected[:, bins]), _shares_below(counts[bins])
        gaps = np.maximum(np.abs(old_shares - new_shares) - _rounding_error(edges[bins], total[bins], step), 0)
        closest = gaps.max(axis=1).argmin()
        edge = gaps[closest].argmax()
        inside = (new_bin >= bins.start) & (new_bin < bins.stop)
        new_effect = design_effect(new.score[inside], new.image[inside], new.group_of_image)
        variance = stored.band_design_effects[name] / old_count + new_effect / new_count
        critical = math.sqrt(-math.log(level / 2) / 2 * variance)  # Smirnov's asymptotic value.
        if critical >= 1:  # No distance could exceed it: the scores come from too few images or groups.
            continue
        yield ScoreShift(
            band=name,
            direction="lower" if new_shares[edge] > old_shares[closest, edge] else "higher",
            distance=float(gaps[closest, edge]),
            limit=max(critical, LARGE_DISTANCE),
            score=float(edges[bins][edge + 1]),
            stored_share=float(old_shares[closest, edge]),
            share=float(new_shares[edge]),
        )


def _object_weights(kept: float, expected_kept: float, expected_true: float) -> Floats:
    """Return factors by which the number of objects may have changed, given the number of kept predictions.

    At one end false positives change along with the objects, and at the other they stay as frequent as they were.
    """
    if not expected_true:
        return np.ones(1)
    return np.geomspace(1, max(1 + (kept - expected_kept) / expected_true, _MIN_OBJECT_WEIGHT), _WEIGHTS_TRIED)


def _rounding_error(edges: Floats, counts: Floats, step: float) -> Floats:
    """Return the share of a band's scores that rounding alone may move across each of its inner edges."""
    error: Floats = counts[:-1] / counts.sum() / np.diff(edges) * step
    return error


def _shares_below(counts: Floats | Ints) -> Floats:
    """Return the distribution function at the inner edges of the bins on the last axis."""
    shares: Floats = np.cumsum(counts, axis=-1)[..., :-1] / counts.sum(axis=-1, keepdims=True)
    return shares


def _reasons(
    score: Floats, images: int, reference: ScoreReference, overall: ClassDrift, classes: dict[str, ClassDrift]
) -> Iterator[str]:
    """Yield a sentence for each sign of drift: scores outside the validation range, then the bands that shifted."""
    if not len(score):
        return
    if change := scale_change(score.max(), overall.threshold, reference):
        yield change
        return
    if len(score) >= _MIN_SCORES and overall.shift is None and _lies_outside(score, reference):
        yield (
            f"the scores run from {score.min():.3g} to {score.max():.3g}, and in validation they ran from "
            f"{reference.lowest:.3g} to {reference.highest:.3g}"
        )
    elif len(score) >= _MIN_SCORES and _fell_under_minimum(score, images, reference):
        yield (
            f"the scores seem to have fallen: {np.mean(score < reference.lowest):.0%} lie under the validation minimum "
            f"of {reference.lowest:.3g}, and fewer per image lie above it than in validation"
        )
    if overall.shift and overall.shift.drifted:
        yield str(overall.shift)
    for name, class_drift in classes.items():
        if class_drift.shift and class_drift.shift.drifted:
            yield f"{name}: {class_drift.shift}"


def _lies_outside(score: Floats, reference: ScoreReference) -> bool:
    """Return whether the scores lie above all the validation scores, or under nearly all of them."""
    edges, total, _ = reference.overall.bins
    under_highest = total[edges <= score.max()][:-1].sum()
    return bool(under_highest <= LARGE_DISTANCE * total.sum() or np.median(score) > reference.highest)


def _fell_under_minimum(score: Floats, images: int, reference: ScoreReference) -> bool:
    """Return whether many scores lie under the validation minimum because they fell, and not because it was lowered.

    A lower minimum adds predictions, so that those above the old one stay as frequent as they were. If scores fall, it
    is all predictions together that stay as frequent. The nearer of the two, by ratio, is taken.
    """
    expected = reference.predictions * images / reference.images
    above = np.count_nonzero(score >= reference.lowest)
    return bool(above <= (1 - _MANY_UNDER_MINIMUM) * len(score) and above * len(score) < expected**2)


def _harmless_changes(
    score: Floats, reference: ScoreReference, overall: ClassDrift, classes: dict[str, ClassDrift]
) -> Iterator[Note]:
    """Yield notes on what could not be checked, and on what changed although the scores did not."""
    if len(score) and not overall.kept_per_image:
        yield warning("nothing-kept", "No prediction reaches its threshold. Check that these images have no objects.")
    if overall.shift is None:
        yield warning("too-few-scores", "There are too few comparable scores to detect drift. Check more images.")
        return
    named = {"all classes": overall, **classes}
    changed = [name for name, class_drift in named.items() if _has_other_rate(class_drift)]
    if changed:
        yield info(
            "kept-rate-changed",
            f"Kept predictions per image changed for {', '.join(changed)}. Their scores did not, so the scenes may "
            "hold more or fewer objects, or the model may miss some entirely.",
        )
    edges, total, _ = reference.overall.bins
    if total[edges < score.min()][:-1].sum() >= LARGE_DISTANCE * total.sum():
        yield info(
            "higher-minimum-score",
            f"The scores start at {score.min():.3g}, and in validation at {reference.lowest:.3g}. Only those above the "
            "higher minimum were compared, which hides some shifts.",
        )
    if np.mean(score < reference.lowest) >= LARGE_DISTANCE:
        yield info(
            "lower-minimum-score",
            f"{np.mean(score < reference.lowest):.0%} of the scores lie under the validation minimum of "
            f"{reference.lowest:.3g}, and were not compared. The file seems to have a lower minimum score.",
        )


def _has_other_rate(class_drift: ClassDrift) -> bool:
    low, high = sorted((class_drift.kept_per_image, class_drift.stored_kept_per_image))
    return high > _NOTABLE_RATE_FACTOR * low
