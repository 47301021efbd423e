"""Join ground truth and predictions, whatever their formats: the same images, classes and coordinates.

Structure decides how the files are read. Overlap between the sides is only ever measured against chance (`chance.py`),
so that a weak model is neither flattered nor refused.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from detect_eval.arrays import Ints, stable_order
from detect_eval.data.contents import count_flat_boxes
from detect_eval.data.dataset import ANY_CLASS, Dataset, Detections, Images, ModelClasses, Objects
from detect_eval.data.inputs import GroundTruth, Input, Key, Predictions, find_keys, renumbered
from detect_eval.joining.chance import Judge
from detect_eval.joining.classes import DROPPED
from detect_eval.joining.coordinates import AnyRows, in_common_coordinates, with_score_placed
from detect_eval.joining.deciding import decide, read_alike
from detect_eval.joining.notes import class_notes, image_notes, number_notes, option_notes
from detect_eval.joining.pairing import LEFT_OUT, has_boxes
from detect_eval.joining.scope import Scope, counted_classes, with_joined_names
from detect_eval.messages import InputError, Note
from detect_eval.options.reading import Layout, ReadingOptions

__all__ = ["JoinPlan", "join", "plan_join", "read_alike"]


def join(
    truth: GroundTruth,
    predictions: Predictions,
    options: ReadingOptions,
    *,
    keep_segments: bool = False,
    never_stop: bool = False,
) -> Dataset:
    """Polygons and masks are left out unless `keep_segments` is set."""
    return plan_join(truth, predictions, options, never_stop=never_stop).apply(
        truth, predictions, keep_segments=keep_segments
    )


def plan_join(
    truth: GroundTruth,
    predictions: Predictions,
    options: ReadingOptions,
    *,
    never_stop: bool = False,
    max_distance: float | None = None,
    metadata: Path | None = None,
) -> "JoinPlan":
    """The inputs need all their images and classes, but may hold the rows of only some images.

    With `never_stop`, doubts are only notes. `max_distance` is for points, and `metadata` may name a region's cameras.
    """
    judge = Judge(predictions.origin.name, never_stop=never_stop)
    trial, classes = decide(truth, predictions, options, judge, max_distance)
    classes = counted_classes(classes, truth.classes, trial.options)
    pairing, table = trial.pairing, trial.pairing.images
    own_fields, facts = with_joined_names(table.fields, truth, classes)
    images = Images(
        ids=table.ids,
        names=table.labels,
        sizes=trial.known_sizes,
        folder=table.folder,
        fields=own_fields,
        complete=table.complete or not has_boxes(table).all(),
    )
    return JoinPlan(
        classes=classes.names,
        images=images,
        facts=facts,
        in_pixels=trial.in_pixels,
        truth=SidePlan(
            Lookup(truth.images.ids, pairing.of_truth), Lookup(truth.classes.keys, classes.of_truth), trial.truth_layout
        ),
        predictions=SidePlan(
            Lookup(predictions.images.ids, pairing.of_predictions),
            Lookup(predictions.classes.keys, classes.of_predictions),
            trial.predictions_layout,
        ),
        scope=Scope.of(images, trial.options, metadata, in_pixels=trial.in_pixels),
        notes=(
            *judge.warnings,
            *class_notes(trial, classes),
            *truth.diagnostics,
            *predictions.diagnostics,
            *pairing.notes,
            *image_notes(trial),
            *judge.notes,
            *number_notes(trial),
            *option_notes(trial),
        ),
    )


@dataclass(frozen=True, eq=False)
class Lookup:
    """From one side's own keys to places in the joined data."""

    keys: Sequence[Key]
    indices: Ints

    def for_keys(self, keys: Sequence[Key], side: Input) -> Ints:
        """The places for the side that was planned for, or for any part of it."""
        if keys is self.keys:
            return self.indices
        found = find_keys(keys, self.keys)
        if (found < 0).any():
            key = keys[int(np.argmin(found))]
            raise InputError(f"{side.origin.name}: {key!r} was not there when the data was first read. Run again.")
        return self.indices[found]


@dataclass(frozen=True, eq=False)
class SidePlan:
    images: Lookup
    classes: Lookup
    layout: Layout


@dataclass(frozen=True, eq=False)
class JoinPlan:
    """Holds no rows and pickles, so it can be made once and applied to many parts of the data."""

    classes: tuple[str, ...]
    images: Images
    facts: Mapping[str, Any]
    in_pixels: bool
    truth: SidePlan
    predictions: SidePlan
    scope: Scope
    notes: tuple[Note, ...]

    def apply(self, truth: GroundTruth, predictions: Predictions, *, keep_segments: bool = False) -> Dataset:
        objects = self._joined(truth.rows, truth, self.truth, keep_segments)
        detections = self.detections(predictions, keep_segments=keep_segments)
        notes = self.scope.notes(objects, detections)
        return Dataset(
            classes=self.classes,
            images=self.images,
            objects=self.scope.of_objects(objects),
            predictions=detections,
            in_pixels=self.in_pixels,
            facts=self.facts,
            notes=(*self.notes, *notes),
            model_classes=ModelClasses(
                format=predictions.format,
                numbering=predictions.classes.numbering,
                keys=self.predictions.classes.keys,
                indices=self.predictions.classes.indices,
            ),
        )

    def detections(self, predictions: Predictions, *, keep_segments: bool = False) -> Detections:
        return self.scope.of_predictions(self._joined(predictions.rows, predictions, self.predictions, keep_segments))

    def _joined(self, rows: AnyRows, side: Input, plan: SidePlan, keep_segments: bool) -> AnyRows:
        rows = with_score_placed(rows, side.layout, plan.layout)
        if plan.layout != side.layout:
            count_flat_boxes(rows.box, plan.layout.order, side.origin, side.layout_option)
        if self.scope.class_agnostic:
            # pycocotools puts an image's classes end to end, and that order breaks ties.
            rows = rows.take(stable_order(rows.label + 1))
            if isinstance(rows, Detections) and rows.file_row is not None:
                # Parts of a file are put in the same order by this column.
                rank = find_keys(side.classes.keys, plan.classes.keys)[rows.label]
                rows = replace(rows, file_row=rows.file_row + (rank << 40))
        images, classes = plan.images.for_keys(side.images.ids, side), plan.classes.for_keys(side.classes.keys, side)
        # The extra entry is the one that the label ANY_CLASS indexes.
        label = renumbered(rows.label, np.append(classes, ANY_CLASS) if isinstance(rows, Objects) else classes)
        changes: dict[str, Any] = {"image": renumbered(rows.image, images), "label": label}
        if isinstance(rows, Objects) and self.scope.ignore_regions:
            changes |= {"crowd": rows.ignored, "label": np.where(rows.ignored, ANY_CLASS, label)}
        rows = replace(rows, segments=rows.segments if keep_segments else None, **changes)
        if LEFT_OUT in images or DROPPED in classes:
            kept = (rows.image != LEFT_OUT) & (rows.label != DROPPED)
            rows = rows if kept.all() else rows.take(kept)
        return in_common_coordinates(rows.sorted_by_image(), plan.layout, self.images.sizes if self.in_pixels else None)
