"""What to expect at the chosen operating point."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detect_eval.arrays import defined_mean
from detect_eval.metrics.average_precision import AveragePrecision
from detect_eval.metrics.counts import ClassCounts, Ranking
from detect_eval.metrics.curves import Calibration, calibration
from detect_eval.metrics.image_level import ImageLevel, image_level
from detect_eval.options.threshold import ThresholdOptions
from detect_eval.plain import plain, records
from detect_eval.statistics.resampling import Resampler
from detect_eval.thresholds.choice import Choice, shortfall_sentences
from detect_eval.thresholds.objectives import LeastCost
from detect_eval.thresholds.per_class import PerClassVerdict, per_class_verdict
from detect_eval.thresholds.requirements import Check, Measures
from detect_eval.thresholds.stored import ModelLabels, Thresholds
from detect_eval.thresholds.uncertainty import Uncertainty, uncertainty

_FEW_IMAGES = 30


@dataclass(frozen=True, eq=False, repr=False)
class Deployment:
    """Each part is computed when first used."""

    _ranking: Ranking
    _choice: Choice
    _counts: ClassCounts
    _ap: AveragePrecision
    _options: ThresholdOptions

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        """None with `resamples=0`, and without predictions, objects or a second image."""
        if not self._is_resampled:
            return None
        return uncertainty(self._ranking, self._choice, self.per_class_verdict, self._resampler, self._options)

    @cached_property
    def per_class_verdict(self) -> PerClassVerdict | None:
        """Whether to deploy per-class thresholds. None unless this run chose some, on two images or more."""
        if not self._options.per_class or self._choice.threshold is None or self._images < 2:
            return None
        return per_class_verdict(self._ranking, self._choice.threshold, self._resampler, self._options)

    @cached_property
    def calibration(self) -> Calibration:
        return calibration(self._ranking)

    @cached_property
    def image_level(self) -> ImageLevel:
        return image_level(self._ranking, self._choice.applied)

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """The outcome of each `require`."""
        if not self._options.require:
            return ()
        measures = Measures(self._ranking.classes, self._counts, self._ap, self._images, self.calibration.error)
        return tuple(map(measures.check, self._options.require))

    @property
    def cost(self) -> float | None:
        """Of all misses and false alarms, if prices were given."""
        prices = self._options.prices
        return None if prices is None else LeastCost(*prices).of(self._counts)

    @property
    def failures(self) -> tuple[str, ...]:
        """A sentence for each floor and requirement of the user's that is not met."""
        return (*self._unmet_floors, *(check.outcome for check in self.checks if not check.met))

    @property
    def notes(self) -> tuple[str, ...]:
        if self._is_resampled and self._images < _FEW_IMAGES:
            return (*self._choice.notes, f"With only {self._images} images, the 95% intervals are likely too narrow.")
        return self._choice.notes

    @cached_property
    def thresholds(self) -> Thresholds:
        """The content of thresholds.json. If the run was given such a file, that one."""
        choice, matching = self._choice, self._ranking.matching
        if choice.source:
            return choice.source.thresholds
        values = [choice.threshold] * len(matching.classes) if choice.per_class is None else choice.per_class.tolist()
        expected = {
            "images": self._images,
            "objects": self._ranking.objects.sum(),
            "mean": self._counts.mean,
            "micro": self._counts.micro,
            "false_alarms_per_image": self._counts.fp.sum() / max(self._images, 1),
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
            protocol=matching.options.protocol,
            expected=plain(expected),
            unmet=tuple(self._unmet_floors),
            model_labels=self._model_labels,
        )

    def image_level_columns(self) -> dict[str, Any]:
        """The per-class part of `image_level`, as a table."""
        names = ("positives", "negatives", "true_positives", "true_negatives", "sensitivity", "specificity", "auc")
        return {name: getattr(self.image_level, name) for name in names}

    def to_dict(self) -> dict[str, Any]:
        """Top-level keys of metrics.json."""
        by_image = self.image_level
        head = {
            "objective": self._choice.reason,
            "cost": self.cost,
            "uncertainty": self.uncertainty,
            "per_class_verdict": self.per_class_verdict,
            "unmet_floors": self._choice.shortfalls,
            "requirements": self.checks,
            "failures": self.failures,
            "calibration": self.calibration,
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
        return (
            f"Deployment(threshold={self._choice.threshold}, reason={self._choice.reason!r}, failures={self.failures})"
        )

    @property
    def _images(self) -> int:
        return self._ranking.matching.image_count

    @property
    def _is_resampled(self) -> bool:
        return bool(
            self._options.resamples and self._images > 1 and len(self._ranking) and np.any(self._ranking.objects)
        )

    @cached_property
    def _resampler(self) -> Resampler:
        return Resampler.of(np.arange(self._images), self._options.seed)

    @property
    def _unmet_floors(self) -> list[str]:
        return shortfall_sentences(self._choice.shortfalls, self._images)

    @property
    def _model_labels(self) -> ModelLabels | None:
        model, names = self._ranking.matching.model_classes, self._ranking.classes
        if model is None:
            return None
        pairs = zip(model.keys, model.places.tolist(), strict=True)
        classes = {str(key): names[place] if place >= 0 else None for key, place in pairs}
        return ModelLabels(format=model.format, numbering=model.numbering, classes=classes)
