"""What to expect at the chosen operating point, and whether it meets the user's floors and requirements."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, defined_mean
from detect_eval.messages import Note, info, mention, messages, warning, warnings_first
from detect_eval.metrics.average_precision import AveragePrecision
from detect_eval.metrics.counts import ClassCounts, Ranking, Scores
from detect_eval.metrics.curves import Calibration, calibration
from detect_eval.metrics.image_level import Counting, ImageLevel, counting, image_level
from detect_eval.options.threshold import ThresholdOptions
from detect_eval.plain import plain, records
from detect_eval.statistics.groups import Groups
from detect_eval.statistics.intervals import GroupCounts, Interval, Intervals, ScoreIntervals
from detect_eval.statistics.sample import (
    LIST_THE_IMAGES,
    LOWER_THE_MINIMUM_SCORE,
    Measured,
    Sample,
    minimum_score,
    why_too_few,
)
from detect_eval.thresholds.choice import Choice
from detect_eval.thresholds.conditions import conditions
from detect_eval.thresholds.drift_reference import ScoreReference, summarise_scores
from detect_eval.thresholds.floors import Shortfall
from detect_eval.thresholds.gate import StoredScore, check_floors
from detect_eval.thresholds.objectives import FBeta, best_number_kept, objective_of
from detect_eval.thresholds.per_class import PerClassVerdict
from detect_eval.thresholds.requirements import Check, Measures
from detect_eval.thresholds.shortfalls import shortfall_sentences
from detect_eval.thresholds.stored import ModelLabels, Thresholds
from detect_eval.thresholds.uncertainty import Band, Resampled, Uncertainty, f1_band, near_best

# With objects in fewer images than this, a note calls the intervals rough.
_FEW_IMAGES = 30
# A threshold that keeps these shares of all TPs and of all predictions is as good as no threshold.
_NEARLY_ALL_TP, _NEARLY_ALL_PREDICTIONS = 0.99, 0.9


@dataclass(frozen=True, kw_only=True)
class Scene:
    """The scores where a given share of the images is empty: `empty_share` if that is set, else the data's share."""

    empty_share: float
    """The share of images without objects. NaN if not all images are known."""
    false_alarms_per_image: float
    """Over all classes. NaN if not all images are known."""
    mean: Scores
    """Precision, recall and F1, averaged over the classes."""
    micro: Scores
    """The same from the counts of all classes added up."""
    precision: Interval
    """The 95% interval of mean precision, or of micro precision with `average="micro"`."""
    f1: Interval
    """The same for F1."""


@dataclass(frozen=True, eq=False)
class Deployment:
    """What to expect at the operating point, and whether it meets the floors and requirements.

    This is `result.deployment`. Each attribute is computed when it is first used.
    """

    _ranking: Ranking
    _choice: Choice
    _counts: ClassCounts
    _ap: AveragePrecision
    _options: ThresholdOptions
    _by_slice: Callable[[str, str], Measured]
    _numbers: Callable[[], dict[str, float]]
    """Returns the result's other metrics that a requirement may name."""

    @property
    def groups(self) -> Groups:
        """The groups of dependent images that every interval, floor and fold is based on."""
        return self._sample.groups

    @cached_property
    def intervals(self) -> ScoreIntervals:
        """The 95% intervals of `result.mean`, or of `result.micro` with `average="micro"`. NaN if there are none."""
        return self._score_intervals(deployed=False)

    @cached_property
    def class_intervals(self) -> Intervals:
        """The 95% intervals of each class's precision, recall and F1."""
        if not self._options.resamples:
            return Intervals.undefined(len(self._ranking.classes))
        counts = GroupCounts.of_classes(self._ranking, self._choice.effective_threshold, self.groups.of_image)
        return self._sample.intervals(counts)

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        """`intervals`, that of the threshold, and cross-validated F1. None with `resamples=0` or too little data."""
        return self._resampled.uncertainty(self.intervals, self._near_best) if self._resampled else None

    @cached_property
    def f1_band(self) -> Band | None:
        """The 95% interval of F1 along the F1 curve. None if there is no `uncertainty`."""
        return f1_band(self._sample) if self._resampled else None

    @property
    def per_class_verdict(self) -> PerClassVerdict | None:
        """Whether per-class thresholds do better than one. None unless this run tried them."""
        return self._choice.verdict

    @cached_property
    def scene(self) -> Scene:
        """The scores for the share of empty images in deployment."""
        sample, share = self._sample, self._options.empty_share
        if share is None:
            counts, intervals = self._counts, self.intervals
            share = np.nan if sample.empty is None else int(np.count_nonzero(sample.empty)) / sample.known_images
        else:
            counts = sample.deployed.counts_at(self._choice.effective_threshold)
            intervals = self._score_intervals(deployed=True)
        return Scene(
            empty_share=share,
            false_alarms_per_image=float(counts.fp.sum()) / sample.known_images,
            mean=counts.mean,
            micro=counts.micro,
            precision=intervals.precision,
            f1=intervals.f1,
        )

    @cached_property
    def calibration(self) -> Calibration:
        """The calibration of all predictions in the file, most of which have low scores."""
        return calibration(self._ranking)

    @cached_property
    def kept_calibration(self) -> Calibration:
        """The calibration of the predictions that the operating point keeps."""
        return calibration(self._ranking, self._choice.effective_threshold)

    @cached_property
    def image_level(self) -> ImageLevel:
        """Sensitivity, specificity and ROC AUC of the question whether an image contains each class."""
        return image_level(self._ranking, self._choice.effective_threshold, self._sample.empty)

    @cached_property
    def counting(self) -> Counting:
        """The error in each class's number of objects in an image. NaN if not all images are known."""
        return counting(self._sample.deployed, self._choice.effective_threshold, self._sample.known_images)

    @property
    def cost(self) -> float | None:
        """The total cost of all misses and false alarms. None unless prices were given."""
        return objective_of(self._options, self._ranking.classes).of(self._counts) if self._options.prices else None

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """The outcome of each `require`."""
        if not self._options.require:
            return ()
        errors = {"calibration_error": self.calibration.error, "kept_calibration_error": self.kept_calibration.error}
        threshold, overall = self._choice.effective_threshold, errors | self._numbers()
        measures = Measures(self._sample, threshold, self._ap, overall, self._interval_bounds, self._by_slice)
        return tuple(map(measures.check, self._options.require))

    @cached_property
    def floors(self) -> tuple[Check, ...]:
        """The outcome of each floor at the operating point, whether it was set here or stored in `thresholds`."""
        choice = self._choice
        if choice.gate or not choice.floors:
            return choice.gate.floors if choice.gate else ()
        counts = self._sample.class_counts(choice.effective_threshold)
        return tuple(check for *_, check in check_floors(self._sample, counts, choice.floors, must_show=choice.floors))

    @property
    def unmet_floors(self) -> tuple[Shortfall, ...]:
        """The floors that no threshold meets, with how many more images each would need."""
        return self._choice.shortfalls

    @property
    def stored_scores(self) -> tuple[StoredScore, ...]:
        """With `thresholds`, this run's micro precision and recall beside those in the file."""
        return self._choice.gate.scores if self._choice.gate else ()

    @property
    def failures(self) -> tuple[str, ...]:
        """A sentence for each floor and requirement that is not met. If there is any, the command exits with 1."""
        stored = self._choice.gate.failures if self._choice.gate else ()
        requirements = [check.outcome for check in self.checks if not check.met]
        return (*shortfall_sentences(self.unmet_floors, self._sample), *stored, *requirements)

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of each of `diagnostics`."""
        return messages(self.diagnostics)

    @property
    def diagnostics(self) -> tuple[Note, ...]:
        """What the user should know about the threshold and its intervals."""
        return warnings_first([*self._choice.notes, *self._score_range_notes(), *self._sample_notes()])

    @cached_property
    def thresholds(self) -> Thresholds:
        """The content of thresholds.json. If the run was given such a file, that one."""
        choice, matching, scene = self._choice, self._ranking.matching, self.scene
        if choice.source:
            return choice.source.thresholds
        values = [choice.threshold] * len(matching.classes) if choice.per_class is None else choice.per_class.tolist()
        expected = {
            "images": matching.image_count,
            "objects": self._ranking.objects.sum(),
            "groups": self.groups.to_dict(),
            **{name: getattr(scene, name) for name in ("empty_share", "mean", "micro", "false_alarms_per_image")},
            "uncertainty": self.uncertainty,
            "per_class_verdict": self.per_class_verdict,
        }
        return Thresholds(
            threshold=choice.threshold,
            per_class=choice.per_class is not None,
            thresholds=dict(zip(matching.classes, values, strict=True)),
            objective=choice.reason,
            iou=matching.options.iou,
            matching=matching.options.matching,
            geometry=matching.geometry,
            protocol=matching.protocol.name,
            expected=plain(expected),
            unmet=tuple(shortfall_sentences(self.unmet_floors, self._sample)),
            floors=choice.floors,
            unmet_floors=choice.unmet_floors,
            conditions=conditions(self._sample.options),
            model_labels=self._model_labels,
            scores=self._score_reference,
        )

    def image_level_columns(self) -> dict[str, Any]:
        """Return the per-class arrays of `image_level` and `counting`, as table columns."""
        names = ("positives", "negatives", "true_positives", "true_negatives", "sensitivity", "specificity", "auc")
        columns = {name: getattr(self.image_level, name) for name in names}
        return columns | {"counting_error": self.counting.error, "counting_bias": self.counting.bias}

    def to_dict(self) -> dict[str, Any]:
        """Return this object's top-level keys of metrics.json."""
        by_image = self.image_level
        head = {
            "objective": self._choice.reason,
            "cost": self.cost,
            "groups": self.groups.to_dict(),
            "lowest_score": self._ranking.lowest_score,
            "uncertainty": self.uncertainty,
            "scene": self.scene,
            "per_class_verdict": self.per_class_verdict,
            "floors": self.floors,
            "unmet_floors": self.unmet_floors,
            "stored_scores": self.stored_scores,
            "requirements": self.checks,
            "failures": self.failures,
            "calibration": self.calibration,
            "kept_calibration": self.kept_calibration,
        }
        return {
            **plain(head),
            "image_level": {
                "empty_images": by_image.empty_images,
                "left_empty": by_image.left_empty,
                "mean_auc": plain(defined_mean(by_image.auc)),
                "per_class": records(name=self._ranking.classes, **self.image_level_columns()),
            },
        }

    def __repr__(self) -> str:
        choice = self._choice
        return f"Deployment(threshold={choice.threshold}, reason={choice.reason!r}, failures={len(self.failures)})"

    @property
    def _sample(self) -> Sample:
        return self._choice.sample

    @cached_property
    def _resampled(self) -> Resampled | None:
        is_possible = self._options.resamples and len(self._ranking) and self._sample.size.is_enough
        return Resampled(self._choice, self._best_number_kept) if is_possible else None

    def _interval_bounds(self, average: str, *, deployed: bool = True) -> Floats:
        return self._resampled.intervals(average, deployed=deployed) if self._resampled else np.full((3, 2), np.nan)

    def _score_intervals(self, *, deployed: bool) -> ScoreIntervals:
        bounds = self._interval_bounds(self._options.average, deployed=deployed)
        return ScoreIntervals(*(Interval(*pair) for pair in bounds.tolist()))

    @cached_property
    def _best_number_kept(self) -> int:
        if self._choice.tuned:
            return int(self._ranking.number_kept(self._choice.threshold or 0.0))
        return best_number_kept(self._sample.deployed, FBeta(1, self._options.average))

    @cached_property
    def _near_best(self) -> Interval:
        if self._choice.floors:
            return Interval(np.nan, np.nan)
        objective = FBeta(self._options.beta, self._options.average)
        return near_best(self._sample.deployed, objective, self._best_number_kept)

    def _sample_notes(self) -> Iterator[Note]:
        sample, options = self._sample, self._options
        needs_intervals = options.resamples or (self._choice.floors and options.floor_by == "bound")
        if needs_intervals and len(self._ranking) and self._ranking.objects.any():
            if not sample.size.is_enough:
                reason = why_too_few(sample.size, self.groups)
                yield warning("too-few-images", "There are no confidence intervals: ", reason)
            elif sample.size.images < _FEW_IMAGES:
                yield info("few-images", f"With objects in only {sample.size.images} images, the intervals are rough.")
            if self.groups.by == "blocks":
                text = f"The intervals treat the images as {self.groups}. If you know the videos, name them with "
                yield info("correlated-errors", text, mention("groups"), ".")
        if options.floor_by != "bound" and not self._choice.floors and not options.floors:
            text = " has no effect without a floor such as "
            yield warning("option-without-effect", mention("floor_by"), text, mention("min_precision"), ".")
        if sample.empty is None:
            text = "Images without any box are not listed, so rates per image are unknown. "
            yield info("images-not-listed", text, LIST_THE_IMAGES)

    def _score_range_notes(self) -> Iterator[Note]:
        """Yield a warning if the chosen threshold lies at either end of the scores."""
        choice, ranking = self._choice, self._ranking
        if not choice.tuned or choice.threshold is None:
            return
        if np.min(choice.effective_threshold) > ranking.score[0]:
            text = "The best threshold keeps no prediction at all: under this objective none is worth its false alarms."
            yield warning("threshold-keeps-nothing", text)
        elif self._sample.has_minimum_score and self._lower_scores_could_help():
            text = (
                f"The predictions stop at a score of {minimum_score(ranking):g}, and the best threshold may be lower. "
            )
            yield warning("best-threshold-at-lowest-score", text, LOWER_THE_MINIMUM_SCORE)

    def _lower_scores_could_help(self) -> bool:
        """Return whether objects remain to be found, and keeping every prediction is about as good as it gets."""
        ranking, options, kept = self._ranking, self._options, self._counts.pooled
        all_tp = np.count_nonzero(ranking.is_tp)
        if all_tp in (0, ranking.objects.sum()):
            return False
        if options.min_recall is not None:
            return any(shortfall.option == "min_recall" for shortfall in self.unmet_floors)
        if options.floors or options.prices or options.counting:
            keeps_tp = kept.tp >= _NEARLY_ALL_TP * all_tp
            return bool(keeps_tp and kept.tp + kept.fp >= _NEARLY_ALL_PREDICTIONS * len(ranking))
        return bool(self._near_best.low <= ranking.score[-1])

    @property
    def _model_labels(self) -> ModelLabels | None:
        model, names = self._ranking.matching.model_classes, self._ranking.classes
        if model is None:
            return None
        pairs = zip(model.keys, model.indices.tolist(), strict=True)
        classes = {str(key): names[index] if index >= 0 else None for key, index in pairs}
        return ModelLabels(format=model.format, numbering=model.numbering, classes=classes)

    @property
    def _score_reference(self) -> ScoreReference | None:
        ranking, choice = self._ranking, self._choice
        return summarise_scores(
            ranking.score,
            ranking.label,
            ranking.image,
            ranking.is_tp,
            group_of_image=self.groups.of_image,
            classes=ranking.classes,
            threshold=choice.threshold,
            class_thresholds=choice.per_class,
        )
