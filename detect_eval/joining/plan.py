"""What joining has decided, and its application to rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detect_eval.arrays import Ints, stable_order
from detect_eval.data.contents import count_flat_boxes
from detect_eval.data.dataset import ANY_CLASS, Dataset, Detections, Images, ModelClasses, Objects
from detect_eval.data.inputs import GroundTruth, Input, Key, Predictions, find_keys, renumbered
from detect_eval.joining.classes import DROPPED
from detect_eval.joining.coordinates import AnyRows, in_common_coordinates, with_score_placed
from detect_eval.joining.pairing import LEFT_OUT
from detect_eval.joining.scope import Scope
from detect_eval.messages import InputError
from detect_eval.options.reading import Layout


@dataclass(frozen=True, eq=False)
class Lookup:
    """From one side's own keys to places in the joined data."""

    keys: Sequence[Key]
    places: Ints

    def for_keys(self, keys: Sequence[Key], side: Input) -> Ints:
        """The places for the side that was planned for, or for any part of it."""
        if keys is self.keys:
            return self.places
        found = find_keys(keys, self.keys)
        if (found < 0).any():
            key = keys[int(np.argmin(found))]
            raise InputError(f"{side.origin.name}: {key!r} was not there when the data was first read. Run again.")
        return self.places[found]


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
    notes: tuple[str, ...]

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
                places=self.predictions.classes.places,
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
