"""The errors at the operating point: which boxes, of what kind, and where they gather."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.dataset import Dataset
from detect_eval.explain import slices
from detect_eval.explain.boxes import BoxTable, WorstImages, confident_score, label_mistakes
from detect_eval.explain.error_types import Diagnosis, ErrorType, error_types
from detect_eval.explain.rules import Rule, box_traits, find_rules, metadata_traits, overlap_trait
from detect_eval.frozen import read_only
from detect_eval.geometry.shapes import Geometry
from detect_eval.joining.metadata import Metadata
from detect_eval.matching.first_pass import object_areas
from detect_eval.matching.second_pass import Assignment
from detect_eval.messages import InputError, Note, examples, messages, warnings_first
from detect_eval.metrics.counts import Ranking
from detect_eval.options.run import Options
from detect_eval.options.threshold import SCORES, TALLIES
from detect_eval.parallel import thread_map
from detect_eval.plain import note_records, plain
from detect_eval.statistics.groups import named_column
from detect_eval.statistics.resampling import FEWEST_GROUPS
from detect_eval.statistics.sample import Measured, Sample

_MOST_LISTED = 20


@dataclass(frozen=True, eq=False)
class Explanation:
    """Each part comes from the matching behind the matrix, and is computed when first used."""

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
            raise InputError(f"{self._options.image_metadata}: the name {slices.OBJECT_SIZE!r} is taken. Rename it.")
        if self._options.size_ranges and not self._dataset.in_pixels:
            raise InputError(
                "--size-ranges needs pixels, and both inputs are normalised. Give --images or --image-sizes."
            )

    @cached_property
    def boxes(self) -> BoxTable:
        """Every object and every kept prediction, by image."""
        return BoxTable.of(self._dataset, self._diagnosis, self._assignment)

    def cell(self, predicted: str | None, truth: str | None) -> BoxTable:
        """The boxes behind a cell of the matrix. None is the background: `cell(None, "cat")` is the missed cats."""
        return self.boxes.cell(predicted, truth)

    @cached_property
    def worst_images(self) -> WorstImages:
        """The images with errors, the most first."""
        return WorstImages.of(self.boxes)

    @cached_property
    def confident_score(self) -> float:
        """The lower quartile of the correct predictions' scores."""
        return confident_score(self.boxes)

    @cached_property
    def label_mistakes(self) -> BoxTable:
        """Confusions, and false alarms on no object, that reach `confident_score`: the label may be at fault."""
        return label_mistakes(self.boxes, self.confident_score)

    @property
    def error_types(self) -> dict[str, ErrorType]:
        """TIDE's six types by name."""
        return {kind.name: kind for kind in self._ap_and_error_types[1]}

    @property
    def ap(self) -> float:
        """What the error types' gains add to: mean AP at the run's IoU, over every prediction."""
        return self._ap_and_error_types[0]

    @cached_property
    def slices(self) -> dict[str, slices.Slices]:
        """The counts by "object size", by each column of the image metadata, and by the groups of images."""
        self.check_inputs()
        sample, columns = self._sample, {column.name: column for column in self._metadata.columns}
        if sample.groups.by != "none":
            columns.setdefault(sample.groups.by, sample.groups._as_column())
        found = [slices.by_column(self.boxes, sample, column) for column in columns.values()]
        if self._dataset.in_pixels:
            sides = self._options.size_ranges or slices.COCO_SIDES
            found.insert(0, slices.by_size(self.boxes, sample, *self._areas, sides))
        return read_only({division.by: division for division in found})

    @cached_property
    def rules(self) -> tuple[Rule, ...]:
        """Where misses gather, and then false alarms; only what holds on images that the search never saw."""
        _ = self._rule_groups, self._areas
        misses, alarms = thread_map(lambda find: find(), (self._rules_for_misses, self._rules_for_false_alarms))
        return (*misses, *alarms)

    @property
    def diagnostics(self) -> tuple[Note, ...]:
        """What the user should know about the image metadata."""
        return warnings_first(self._metadata.notes)

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of each of `diagnostics`."""
        return messages(self.diagnostics)

    def to_dict(self) -> dict[str, Any]:
        """The content of errors.json. The two lists of things to review are cut short; the CSV files have all."""
        return {
            "ap": plain(self.ap),
            "types": plain(self.error_types.values()),
            "slices": {name: division.records() for name, division in self.slices.items()},
            "rules": [{"text": str(rule), **plain(rule)} for rule in self.rules],
            "images_with_errors": len(self.worst_images),
            "worst_images": self.worst_images.records(_MOST_LISTED),
            "confident_score": plain(self.confident_score),
            "label_mistake_count": len(self.label_mistakes),
            "label_mistakes": self.label_mistakes.records(_MOST_LISTED),
            **note_records(self.diagnostics),
        }

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        return Diagnosis.of(self._ranking)

    @cached_property
    def _ap_and_error_types(self) -> tuple[float, tuple[ErrorType, ...]]:
        return error_types(self._diagnosis, self._assignment)

    @property
    def _metadata(self) -> Metadata:
        return self._sample.metadata

    def _measured(self, by: str, metric: str) -> Measured:
        """For a requirement. Any field of the ground truth's images may divide them, too."""
        found = {name.casefold(): division for name, division in self.slices.items()}
        division = found.get(by.casefold()) or found.get(f"object {by.casefold()}")
        if division is None and (column := named_column(by, self._dataset.images, ())):
            division = slices.by_column(self.boxes, self._sample, column)
        if division is None:
            known = examples([*self.slices, *self._dataset.images.fields], 10) or "nothing"
            raise InputError(f"--require: there are no slices by {by!r}, only by {known}. Give it in --image-metadata.")
        names = [value or "(not given)" for value in division.values]
        if metric == "ap" and self._options.require_by == "estimate":
            return Measured(names, division.ap, np.full((len(names), 2), np.nan), division.counts.objects)
        if metric not in (*SCORES, *TALLIES):
            raise InputError(
                f"--require: a slice has no {metric}, or no bound of it. Use {', '.join((*SCORES, *TALLIES))}."
            )
        return self._sample.measured(metric, names, division._by_group, part_of_image=division._of_image)

    @cached_property
    def _rule_groups(self) -> Ints:
        """Per image. Neighbours that are alike only as the metadata says, such as all by night, are independent."""
        groups = self._sample.groups
        strata = [column.code + 1 for column in self._metadata.columns if len(column.values) < FEWEST_GROUPS]
        return (self._sample.groups_within(strata) if groups.by == "blocks" and strata else groups)._of_image

    @cached_property
    def _areas(self) -> tuple[Floats, Floats]:
        """Of the predictions, and of the objects."""
        geometry = self._ranking.matching.overlaps
        assert isinstance(geometry, Geometry)
        return geometry.predictions.area, object_areas(self._dataset, geometry)

    def _rules_for_misses(self) -> list[Rule]:
        rows = np.flatnonzero(~self._dataset.objects.ignored)
        objects = self._dataset.objects.take(rows)
        traits = [
            *box_traits(self._dataset, objects, self._areas[1].take(rows)),
            overlap_trait(objects),
            *metadata_traits(self._metadata.columns, objects.image),
        ]
        missed = np.isin(rows, self._assignment.missed)
        return find_rules(traits, missed, objects.image, self._rule_groups, failure="missed", subject="objects")

    def _rules_for_false_alarms(self) -> list[Rule]:
        rows = np.setdiff1d(self._assignment.kept, self._assignment.absorbed.prediction, assume_unique=True)
        predictions = self._dataset.predictions.take(rows)
        traits = [
            *box_traits(self._dataset, predictions, self._areas[0].take(rows)),
            *metadata_traits(self._metadata.columns, predictions.image),
        ]
        false = np.isin(rows, self._assignment.false_alarms)
        return find_rules(
            traits, false, predictions.image, self._rule_groups, failure="false alarms", subject="predictions"
        )
