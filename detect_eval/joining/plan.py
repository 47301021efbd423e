"""A decided join, as lookup tables that can be applied to all the rows or to any part of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Ints, stable_order
from detect_eval.data.contents import count_flat_boxes
from detect_eval.data.dataset import ANY_CLASS, Dataset, Detections, Images, ModelClasses, Objects
from detect_eval.data.inputs import GroundTruth, Input, Key, Predictions, find_keys, renumbered
from detect_eval.joining.class_names import DROPPED
from detect_eval.joining.coordinates import AnyRows, in_common_coordinates, with_score_column
from detect_eval.joining.deciding import Decision
from detect_eval.joining.notes import class_notes, image_notes, number_notes, option_notes
from detect_eval.joining.pairing import LEFT_OUT, has_boxes
from detect_eval.joining.scope import Scope, counted_classes, with_joined_names
from detect_eval.messages import InputError, Note
from detect_eval.options.reading import Layout

# More than the number of rows in any input.
_ROWS_PER_CLASS = 2**40


class Lookup(Struct, frozen=True):
    """The index in the joined data of each image or class of one input."""

    keys: Sequence[Key]
    indices: Ints

    def for_keys(self, keys: Sequence[Key], source: Input) -> Ints:
        """Return the indices for the keys of the input that was planned for, or of any part of it."""
        if keys is self.keys:
            return self.indices
        positions = find_keys(keys, self.keys)
        if (positions < 0).any():
            problem = f"{keys[int(np.argmin(positions))]!r} was not there when the data was first read. Run again."
            raise InputError(f"{source.origin.name}: {problem}", code="input-changed")
        return self.indices[positions]


class InputPlan(Struct, frozen=True):
    """How to convert the rows of one input."""

    images: Lookup
    classes: Lookup
    layout: Layout


class JoinPlan(Struct, frozen=True, kw_only=True):
    """How to convert the rows of both inputs. It holds no rows, so it is cheap to send to a cluster's workers."""

    classes: tuple[str, ...]
    images: Images
    facts: Mapping[str, Any]
    in_pixels: bool
    truth: InputPlan
    predictions: InputPlan
    scope: Scope
    notes: tuple[Note, ...]

    @classmethod
    def of(cls, decision: Decision, metadata: Path | None = None) -> Self:
        """Turn a decision into a plan. `metadata` is the table of images, which may name the cameras of a region."""
        alignment = decision.alignment
        truth, predictions, pairing = alignment.truth, alignment.predictions, alignment.pairing
        classes = counted_classes(decision.classes, truth.classes, alignment.options)
        fields, facts = with_joined_names(pairing.images.fields, truth, classes)
        images = Images(
            ids=pairing.images.ids,
            names=pairing.images.labels,
            sizes=alignment.sizes.known,
            folder=pairing.images.folder,
            fields=fields,
            complete=pairing.images.complete or not has_boxes(pairing.images).all(),
        )
        diagnosed = [suggestion.note for suggestion in decision.suggestions]
        return cls(
            classes=classes.names,
            images=images,
            facts={name: fact for name, fact in facts.items() if name != "image_sets"},
            in_pixels=alignment.sizes.in_pixels,
            truth=InputPlan(
                images=Lookup(truth.images.ids, pairing.of_truth),
                classes=Lookup(truth.classes.keys, classes.of_truth),
                layout=alignment.truth_layout,
            ),
            predictions=InputPlan(
                images=Lookup(predictions.images.ids, pairing.of_predictions),
                classes=Lookup(predictions.classes.keys, classes.of_predictions),
                layout=alignment.predictions_layout,
            ),
            scope=Scope.of(images, alignment.options, metadata, in_pixels=alignment.sizes.in_pixels),
            notes=(
                *diagnosed,
                *class_notes(alignment, classes, diagnosed),
                *truth.diagnostics,
                *predictions.diagnostics,
                *pairing.notes,
                *alignment.sizes.notes,
                *image_notes(alignment),
                *decision.notes,
                *number_notes(alignment),
                *option_notes(alignment),
            ),
        )

    def apply(self, truth: GroundTruth, predictions: Predictions, *, keep_segments: bool = False) -> Dataset:
        """Return the joined data. Polygons and masks are left out unless `keep_segments` is set."""
        objects = self._joined_rows(truth.rows, truth, self.truth, keep_segments)
        detections = self.detections(predictions, keep_segments=keep_segments)
        return Dataset(
            classes=self.classes,
            images=self.images,
            objects=self.scope.of_objects(objects),
            predictions=detections,
            in_pixels=self.in_pixels,
            facts=self.facts,
            notes=(*self.notes, *self.scope.notes(objects, detections)),
            model_classes=ModelClasses(
                format=predictions.format,
                numbering=predictions.classes.numbering,
                keys=self.predictions.classes.keys,
                indices=self.predictions.classes.indices,
            ),
        )

    def detections(self, predictions: Predictions, *, keep_segments: bool = False) -> Detections:
        """Return the joined rows of the predictions, or of a part of them."""
        rows = self._joined_rows(predictions.rows, predictions, self.predictions, keep_segments)
        return self.scope.of_predictions(rows)

    def _joined_rows(self, rows: AnyRows, source: Input, plan: InputPlan, keep_segments: bool) -> AnyRows:
        rows = with_score_column(rows, source.layout, plan.layout)
        if plan.layout != source.layout:
            count_flat_boxes(
                rows.box, plan.layout.order, source.origin, source.layout_option
            )  # Refuses negative sizes.
        if self.scope.class_agnostic:
            rows = _sorted_by_class(rows, source, plan)
        images = plan.images.for_keys(source.images.ids, source)
        classes = plan.classes.for_keys(source.classes.keys, source)
        # The extra entry is the one that the label ANY_CLASS selects.
        label = renumbered(rows.label, np.append(classes, ANY_CLASS) if isinstance(rows, Objects) else classes)
        changes: dict[str, Any] = {"image": renumbered(rows.image, images), "label": label}
        if isinstance(rows, Objects) and self.scope.ignore_regions:
            changes |= {"crowd": rows.ignored, "label": np.where(rows.ignored, ANY_CLASS, label)}
        rows = replace(rows, segments=rows.segments if keep_segments else None, **changes)
        if LEFT_OUT in images or DROPPED in classes:
            kept = (rows.image != LEFT_OUT) & (rows.label != DROPPED)
            rows = rows if kept.all() else rows.take(kept)
        return in_common_coordinates(rows.sorted_by_image(), plan.layout, self.images.sizes if self.in_pixels else None)


def _sorted_by_class(rows: AnyRows, source: Input, plan: InputPlan) -> AnyRows:
    """Sort rows by their class in the input. pycocotools breaks ties in score this way when it ignores classes."""
    rows = rows.take(stable_order(rows.label + 1))
    if not isinstance(rows, Detections) or rows.file_row is None:
        return rows
    # On a cluster, the parts of a file are merged by this column, so it has to sort by class first too.
    rank = find_keys(source.classes.keys, plan.classes.keys)[rows.label]
    changes: dict[str, Any] = {"file_row": rows.file_row + rank * _ROWS_PER_CLASS}
    return replace(rows, **changes)
