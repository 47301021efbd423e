"""The errors at the operating point: which boxes they are, of what type, and where they are frequent."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.dataset import Dataset
from detect_eval.explain import slices
from detect_eval.explain.boxes import BoxTable, WorstImages, confident_score, label_mistakes
from detect_eval.explain.error_types import ErrorType, PredictionErrors, error_types
from detect_eval.explain.features import box_features, metadata_features, overlap_feature
from detect_eval.explain.rules import Rule, find_rules
from detect_eval.frozen import read_only
from detect_eval.geometry.shapes import Geometry
from detect_eval.joining.metadata import Metadata
from detect_eval.matching.first_pass import object_areas
from detect_eval.matching.second_pass import Assignment
from detect_eval.messages import InputError, Note, Option, examples, mention, messages, warnings_first
from detect_eval.metrics.counts import Ranking
from detect_eval.options.run import Options
from detect_eval.options.threshold import COUNT_METRICS, SCORES
from detect_eval.parallel import thread_map
from detect_eval.plain import note_records, plain
from detect_eval.statistics.groups import named_column
from detect_eval.statistics.resampling import FEWEST_GROUPS
from detect_eval.statistics.sample import Measured, Sample

_MAX_LISTED = 20


@dataclass(frozen=True, eq=False)
class Explanation:
    """The errors of a result: the boxes behind each cell, error types, slices and failure rules.

    Get it from `Result.explanation`. It uses the same matching and threshold as the confusion matrix. Each part is
    computed when it is first used.
    """

    _dataset: Dataset
    _ranking: Ranking
    _assignment: Assignment
    _options: Options
    _sample: Sample

    def __repr__(self) -> str:
        return f"<Explanation of {len(self._assignment.kept):,} kept predictions>"

    def check_inputs(self) -> None:
        """Read the image metadata now, and raise InputError if it or the size ranges cannot be used."""
        if any(column.name == slices.OBJECT_SIZE for column in self._metadata.columns):
            raise InputError(
                f"{self._options.image_metadata}: the column name {slices.OBJECT_SIZE!r} is reserved. Rename it.",
                code="reserved-column-name",
            )
        if self._options.size_ranges and not self._dataset.in_pixels:
            raise InputError(
                mention("size_ranges"),
                " needs pixels, but both inputs are normalised. Pass ",
                Option("images"),
                " or ",
                Option("image_sizes"),
                ".",
                code="needs-image-sizes",
            )

    @cached_property
    def boxes(self) -> BoxTable:
        """Every object and every kept prediction, ordered by image."""
        return BoxTable.of(self._dataset, self._prediction_errors, self._assignment)

    def cell(self, predicted: str | None, truth: str | None) -> BoxTable:
        """Return the boxes behind one cell of the confusion matrix, by descending score.

        Parameters
        ----------
        predicted, truth : str or None
            The cell's predicted and true class. None is the background, so `cell(None, "cat")` is the missed cats.

        Returns
        -------
        BoxTable
            One row for each count in the cell.
        """
        return self.boxes.cell(predicted, truth)

    @cached_property
    def worst_images(self) -> WorstImages:
        """The images that have errors, worst first."""
        return WorstImages.of(self.boxes)

    @cached_property
    def confident_score(self) -> float:
        """The lower quartile of the true positives' scores."""
        return confident_score(self.boxes)

    @cached_property
    def label_mistakes(self) -> BoxTable:
        """Errors that reach `confident_score` and suggest a wrong class (confusions) or a missing label."""
        return label_mistakes(self.boxes, self.confident_score)

    @property
    def error_types(self) -> dict[str, ErrorType]:
        """TIDE's six error types, by name."""
        return {kind.name: kind for kind in self._ap_and_error_types[1]}

    @property
    def ap(self) -> float:
        """Mean AP at the run's IoU over all predictions: the baseline of each error type's `ap_gain`."""
        return self._ap_and_error_types[0]

    @cached_property
    def slices(self) -> dict[str, slices.Slices]:
        """The results sliced by "object size", by each column of the image metadata, and by the groups of images."""
        self.check_inputs()
        sample, columns = self._sample, {column.name: column for column in self._metadata.columns}
        if sample.groups.by != "none":
            columns.setdefault(sample.groups.by, sample.groups.as_column())
        divisions = [slices.by_column(self.boxes, sample, column) for column in columns.values()]
        if self._dataset.in_pixels:
            sides = self._options.size_ranges or slices.COCO_SIDES
            divisions.insert(0, slices.by_size(self.boxes, sample, *self._areas, sides))
        return read_only({division.by: division for division in divisions})

    @cached_property
    def rules(self) -> tuple[Rule, ...]:
        """Conditions under which misses, and then false alarms, are frequent. All are confirmed on held-out images."""
        _ = self._rule_groups, self._areas  # Computed once, before both threads need them.
        rule_lists = thread_map(lambda find: find(), (self._rules_for_misses, self._rules_for_false_alarms))
        return tuple(rule for rules in rule_lists for rule in rules)

    @property
    def diagnostics(self) -> tuple[Note, ...]:
        """What the user should know about the image metadata."""
        return warnings_first(self._metadata.notes)

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of each of `diagnostics`."""
        return messages(self.diagnostics)

    @property
    def details(self) -> "ExplanationDetails":
        """Internal: what requirements and the report need, for the package's own use."""
        return ExplanationDetails(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of errors.json. It lists only the first 20 worst images and label mistakes."""
        return {
            "ap": plain(self.ap),
            "types": plain(self.error_types.values()),
            "slices": {name: division.records() for name, division in self.slices.items()},
            "rules": [{"text": str(rule), **plain(rule)} for rule in self.rules],
            "images_with_errors": len(self.worst_images),
            "worst_images": self.worst_images.records(_MAX_LISTED),
            "confident_score": plain(self.confident_score),
            "label_mistake_count": len(self.label_mistakes),
            "label_mistakes": self.label_mistakes.records(_MAX_LISTED),
            **note_records(self.diagnostics),
        }

    @cached_property
    def _prediction_errors(self) -> PredictionErrors:
        return PredictionErrors.of(self._ranking)

    @cached_property
    def _ap_and_error_types(self) -> tuple[float, tuple[ErrorType, ...]]:
        return error_types(self._prediction_errors, self._assignment)

    @property
    def _metadata(self) -> Metadata:
        return self._sample.metadata

    def _measured(self, by: str, metric: str) -> Measured:
        by_name = {name.casefold(): division for name, division in self.slices.items()}
        division = by_name.get(by.casefold()) or by_name.get(f"object {by.casefold()}")
        if division is None and (column := named_column(by, self._dataset.images, ())):
            division = slices.by_column(self.boxes, self._sample, column)
        if division is None:
            known = examples([*self.slices, *self._dataset.images.fields], 10) or "nothing"
            raise InputError(
                mention("require"),
                f": there are no slices by {by!r}, only by {known}. Add that column with ",
                Option("image_metadata"),
                ".",
                code="unknown-slice",
            )
        names = [value or "(not given)" for value in division.values]
        if metric == "ap" and self._options.require_by == "estimate":
            return Measured(names, division.ap, np.full((len(names), 2), np.nan), division.counts.objects)
        if metric not in (*SCORES, *COUNT_METRICS):
            lacking = "confidence bound for ap" if metric == "ap" else metric
            raise InputError(
                mention("require"),
                f": a slice has no {lacking}. Use one of {', '.join((*SCORES, *COUNT_METRICS))}.",
                code="unknown-metric",
            )
        details = division.details
        return self._sample.measured(metric, names, details.counts_by_group, part_of_image=details.of_image)

    @cached_property
    def _rule_groups(self) -> Ints:
        """Each image's group. Similarity that a metadata column explains, such as night, is not dependence."""
        groups = self._sample.groups
        strata = [column.code + 1 for column in self._metadata.columns if len(column.values) < FEWEST_GROUPS]
        return (self._sample.groups_within(strata) if groups.by == "blocks" and strata else groups).of_image

    @cached_property
    def _areas(self) -> tuple[Floats, Floats]:
        """The areas of the predictions, and those of the objects."""
        geometry = self._ranking.matching.overlaps
        assert isinstance(geometry, Geometry)
        return geometry.predictions.area, object_areas(self._dataset, geometry)

    def _rules_for_misses(self) -> list[Rule]:
        rows = np.flatnonzero(~self._dataset.objects.ignored)
        objects = self._dataset.objects.take(rows)
        features = [
            *box_features(self._dataset, objects, self._areas[1].take(rows)),
            overlap_feature(objects),
            *metadata_features(self._metadata.columns, objects.image),
        ]
        missed = np.isin(rows, self._assignment.missed)
        return find_rules(features, missed, objects.image, self._rule_groups, failure="missed", subject="objects")

    def _rules_for_false_alarms(self) -> list[Rule]:
        rows = np.setdiff1d(self._assignment.kept, self._assignment.absorbed.prediction, assume_unique=True)
        predictions = self._dataset.predictions.take(rows)
        features = [
            *box_features(self._dataset, predictions, self._areas[0].take(rows)),
            *metadata_features(self._metadata.columns, predictions.image),
        ]
        is_false_alarm = np.isin(rows, self._assignment.false_alarms)
        return find_rules(
            features,
            is_false_alarm,
            predictions.image,
            self._rule_groups,
            failure="false alarms",
            subject="predictions",
        )


@dataclass(frozen=True, eq=False)
class ExplanationDetails:
    """What the layers above may use of an `Explanation` beyond its documented attributes."""

    explanation: Explanation

    @property
    def prediction_errors(self) -> PredictionErrors:
        """The error type of every prediction, kept or not."""
        return self.explanation._prediction_errors

    def measured(self, by: str, metric: str) -> Measured:
        """Return a metric of each slice, for a requirement. `by` may also name a field of the ground truth's images."""
        return self.explanation._measured(by, metric)
