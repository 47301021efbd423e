"""What to expect at the chosen operating point."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, defined_mean
from detect_eval.messages import Aside, Note, messages, warnings_first
from detect_eval.metrics.average_precision import AveragePrecision
from detect_eval.metrics.counts import ClassCounts, Ranking, Scores
from detect_eval.metrics.curves import Calibration, calibration
from detect_eval.metrics.image_level import Counting, ImageLevel, counting, image_level
from detect_eval.options.threshold import ThresholdOptions
from detect_eval.plain import plain, records
from detect_eval.statistics.groups import Groups
from detect_eval.statistics.intervals import GroupCounts, Interval, Intervals, ScoreIntervals
from detect_eval.statistics.sample import LIST_THE_IMAGES, LOWER_THE_MINIMUM_SCORE, Measured, Sample
from detect_eval.thresholds.choice import Choice, conditions
from detect_eval.thresholds.floors import shortfall_sentences
from detect_eval.thresholds.objectives import FBeta, best_cut, objective_of
from detect_eval.thresholds.per_class import PerClassVerdict
from detect_eval.thresholds.requirements import Check, Measures, floor_checks
from detect_eval.thresholds.stored import ModelLabels, Thresholds
from detect_eval.thresholds.uncertainty import Band, Resampled, Uncertainty, f1_band, near_best

_FEW_IMAGES = 30


@dataclass(frozen=True, kw_only=True)
class Scene:
    """The scores where a given share of the images is empty: `empty_share` if that was given, else that of the data."""

    empty_share: float
    """The share of images without objects. Like the rate, it is NaN if not all images are known."""
    false_alarms_per_image: float
    """Over all classes."""
    mean: Scores
    """Precision, recall and F1, averaged over the classes."""
    micro: Scores
    """The same from the pooled counts."""
    precision: Interval
    """The 95% interval of the mean, or under `average="micro"` of the pooled value."""
    f1: Interval
    """Likewise."""


@dataclass(frozen=True, eq=False)
class Deployment:
    """What to expect at the operating point, and whether it meets the user's floors and requirements."""

    _ranking: Ranking
    _choice: Choice
    _counts: ClassCounts
    _ap: AveragePrecision
    _options: ThresholdOptions
    _by_slice: Callable[[str, str], Measured]
    _numbers: Callable[[], dict[str, float]]
    """The result's other numbers that a requirement may name."""

    @property
    def groups(self) -> Groups:
        """The groups of dependent images, under every interval, floor and fold."""
        return self._sample.groups

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        """None with `resamples=0`, without predictions, and with objects in too few images or groups."""
        return self._resampled.uncertainty(self._near_best) if self._resampled else None

    @cached_property
    def intervals(self) -> ScoreIntervals:
        """The 95% intervals of `result.mean`, or of `result.micro` with `average="micro"`. NaN if there are none."""
        ends = np.full((3, 2), np.nan)
        if self._resampled:
            ends = self._resampled.intervals(self._options.average, deployed=False)
        return ScoreIntervals(*(Interval(*pair) for pair in ends.tolist()))

    @cached_property
    def f1_band(self) -> Band | None:
        """Around the F1 curve, if there is an `uncertainty`."""
        return f1_band(self._sample) if self._resampled else None

    @cached_property
    def class_intervals(self) -> Intervals:
        """Of each class's precision, recall and F1."""
        if not self._options.resamples:
            return Intervals.undefined(len(self._ranking.classes))
        return self._sample.intervals(
            GroupCounts.of_classes(self._ranking, self._choice.effective_threshold, self.groups._of_image)
        )

    @property
    def per_class_verdict(self) -> PerClassVerdict | None:
        """Whether per-class thresholds do better than one. None unless this run tried them."""
        return self._choice.verdict

    @cached_property
    def scene(self) -> Scene:
        """The scores for the share of empty images in deployment."""
        sample, options, found = self._sample, self._options, self.uncertainty
        counts = self._counts
        precision, f1 = (found.precision, found.f1) if found else [Interval(np.nan, np.nan)] * 2
        if options.empty_share is not None:
            counts = sample.deployed.counts_at(self._choice.effective_threshold)
            precision, _, f1 = (Interval(*ends) for ends in self._intervals(options.average).tolist())
        empty = np.nan if sample.empty is None else float(sample.weight[sample.empty].sum())
        return Scene(
            empty_share=options.empty_share or empty / sample.known_images,
            false_alarms_per_image=float(counts.fp.sum()) / sample.known_images,
            mean=counts.mean,
            micro=counts.micro,
            precision=precision,
            f1=f1,
        )

    @cached_property
    def calibration(self) -> Calibration:
        """Of every prediction in the file, where low-scoring clutter dominates."""
        return calibration(self._ranking)

    @cached_property
    def kept_calibration(self) -> Calibration:
        """Of the predictions that the operating point keeps."""
        return calibration(self._ranking, self._choice.effective_threshold)

    @cached_property
    def image_level(self) -> ImageLevel:
        """Each image as a yes or no for each class."""
        return image_level(self._ranking, self._choice.effective_threshold, self._sample.empty)

    @cached_property
    def counting(self) -> Counting:
        """The error in each class's number of objects in an image. NaN if not all images are known."""
        return counting(self._sample.deployed, self._choice.effective_threshold, self._sample.known_images)

    @property
    def cost(self) -> float | None:
        """Of all misses and false alarms, if prices were given."""
        return objective_of(self._options, self._ranking.classes).of(self._counts) if self._options.prices else None

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """The outcome of each `require`."""
        if not self._options.require:
            return ()
        errors = {"calibration_error": self.calibration.error, "kept_calibration_error": self.kept_calibration.error}
        measures = Measures(
            self._sample,
            self._choice.effective_threshold,
            self._ap,
            errors | self._numbers(),
            self._intervals,
            self._by_slice,
        )
        return tuple(map(measures.check, self._options.require))

    @cached_property
    def floors(self) -> tuple[Check, ...]:
        """The number under each floor that was shown here, or that came with stored thresholds and is tested here."""
        return tuple(floor_checks(self._sample, self._choice.effective_threshold, self._choice.floors))

    @property
    def failures(self) -> tuple[str, ...]:
        """A sentence for each floor and requirement that is not met."""
        broken = [f"the stored floor {check.outcome}" for check in self.floors if not (check.met or self._choice.tuned)]
        return (*self._unmet_floors, *broken, *(check.outcome for check in self.checks if not check.met))

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of each of `diagnostics`."""
        return messages(self.diagnostics)

    @property
    def diagnostics(self) -> tuple[Note, ...]:
        """What the user should know about the threshold and its intervals."""
        sample, notes = self._sample, [*self._choice.notes, *self._reach_notes()]
        if self._options.resamples and len(self._ranking) and self._ranking.objects.any():
            if not sample.size.is_enough:
                notes.append(f"There are no intervals, and no forecast for new images: {sample.why_too_few}")
            elif sample.size.images < _FEW_IMAGES:
                notes.append(Aside(f"With objects in only {sample.size.images} images, the intervals are rough."))
        if self._options.floor_by != "bound" and not self._options.floors:
            notes.append(Aside("--floor-by has no effect without a floor such as --min-precision."))
        if sample.empty is None:
            notes.append(
                Aside(f"Nothing lists the images without a box, so rates per image are unknown. {LIST_THE_IMAGES}")
            )
        return warnings_first(notes)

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
            "groups": self.groups._summary,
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
            unmet=tuple(self._unmet_floors),
            floors=choice.floors,
            conditions=conditions(self._sample.options),
            model_labels=self._model_labels,
        )

    def image_level_columns(self) -> dict[str, Any]:
        """The per-class parts of `image_level` and `counting`, as a table."""
        names = ("positives", "negatives", "true_positives", "true_negatives", "sensitivity", "specificity", "auc")
        columns = {name: getattr(self.image_level, name) for name in names}
        return columns | {"counting_error": self.counting.error, "counting_bias": self.counting.bias}

    def to_dict(self) -> dict[str, Any]:
        """Top-level keys of metrics.json."""
        by_image = self.image_level
        head = {
            "objective": self._choice.reason,
            "cost": self.cost,
            "groups": self.groups._summary,
            "lowest_score": self._ranking.score[-1] if len(self._ranking) else None,
            "uncertainty": self.uncertainty,
            "scene": self.scene,
            "per_class_verdict": self.per_class_verdict,
            "floors": self.floors,
            "unmet_floors": self._choice.shortfalls,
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
        return Resampled(self._choice, self._best_cut) if is_possible else None

    def _intervals(self, average: str) -> Floats:
        return self._resampled.intervals(average) if self._resampled else np.full((3, 2), np.nan)

    @cached_property
    def _best_cut(self) -> int:
        if self._choice.tuned:
            return int(self._ranking.number_kept(self._choice.threshold or 0.0))
        return best_cut(self._sample.deployed, FBeta(1, self._options.average))

    @cached_property
    def _near_best(self) -> Interval:
        if self._options.floors or self._choice.floors:
            return Interval(np.nan, np.nan)
        return near_best(self._sample.deployed, FBeta(self._options.beta, self._options.average), self._best_cut)

    def _reach_notes(self) -> list[str]:
        """A note if the threshold that was chosen lies at either end of the scores."""
        choice, ranking, sample = self._choice, self._ranking, self._sample
        if not choice.tuned or choice.threshold is None:
            return []
        if np.min(choice.effective_threshold) > ranking.score[0]:
            return [
                "The best threshold keeps no prediction at all: none is worth its false alarms under this objective."
            ]
        if not sample.has_minimum_score or not self._is_bounded_by_cut():
            return []
        return [
            f"The predictions are cut at {sample.lowest_score:g}, and the best threshold may lie under that: keeping "
            f"them all does about as well as any threshold. {LOWER_THE_MINIMUM_SCORE}"
        ]

    def _is_bounded_by_cut(self) -> bool:
        """A lower cut could find more objects, and the objective is at or near its best with all predictions kept."""
        ranking, options, kept = self._ranking, self._options, self._counts.pooled
        true_positives = np.count_nonzero(ranking.is_tp)
        if true_positives in (0, ranking.objects.sum()) or options.min_recall is not None:
            return False
        if options.floors or options.prices or options.counting:
            return bool(kept.tp >= 0.99 * true_positives and kept.tp + kept.fp >= 0.9 * len(ranking))
        return bool(self._near_best.low <= ranking.score[-1])

    @property
    def _unmet_floors(self) -> list[str]:
        return shortfall_sentences(self._choice.shortfalls, self._choice.floors, self._sample)

    @property
    def _model_labels(self) -> ModelLabels | None:
        model, names = self._ranking.matching.model_classes, self._ranking.classes
        if model is None:
            return None
        pairs = zip(model.keys, model.indices.tolist(), strict=True)
        classes = {str(key): names[place] if place >= 0 else None for key, place in pairs}
        return ModelLabels(format=model.format, numbering=model.numbering, classes=classes)
