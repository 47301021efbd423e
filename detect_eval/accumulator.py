"""Evaluate batch by batch, and across processes."""

import copy
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from detect_eval.data.inputs import Key, plain_key
from detect_eval.evaluation import evaluate_sources
from detect_eval.formats import load_ground_truth
from detect_eval.formats.cells import to_array
from detect_eval.formats.image_records import ImageRecord, snapshot
from detect_eval.messages import InputError, Option, mention, warning
from detect_eval.options.declare import takes_options
from detect_eval.options.run import Keywords, Options
from detect_eval.result import Result, with_notes
from detect_eval.thresholds.conditions import with_stored_options

# The options that are valid with only one geometry.
_GEOMETRY_OPTIONS = {"keypoints": "keypoint_sigmas", "centre": "max_distance"}
_MERGED_WITHOUT_IDS = warning(
    "merged-without-ids",
    "Accumulators were merged without image ids, so an image that a distributed sampler repeated counts twice. "
    "Put `image_id` in the targets, or pass `image_ids` to update().",
)


class _Image(NamedTuple):
    targets: ImageRecord
    predictions: ImageRecord


class Accumulator:
    """Collect batches, and compute the result that `evaluate` gives for all of them at once.

    An image whose id was seen before counts once. An accumulator can be pickled, so processes can `merge` theirs.

    Parameters
    ----------
    truth : optional
        The whole ground truth, in any form that `evaluate` takes, such as a pycocotools `COCO`. Batches then need no
        targets, and only the images that were added are evaluated.
    geometries : list of str, optional
        Several geometries to collect for, such as `["box", "mask"]`. `compute` then takes the one to evaluate.

    Examples
    --------
    >>> accumulator = Accumulator(classes=["cat", "dog"])
    >>> targets = [{"boxes": [[10, 10, 50, 50]], "labels": [1]}]
    >>> accumulator.update([{"boxes": [[10, 10, 50, 50]], "labels": [1], "scores": [0.9]}], targets)
    >>> accumulator.compute().map
    1.0
    """

    @takes_options(Options)
    def __init__(self, truth: Any = None, *, geometries: Sequence[str] = (), **options: Unpack[Keywords]) -> None:
        if isinstance(geometries, str) or (geometries and options.get("geometry")):
            raise InputError(
                "Give either one ", Option("geometry"), " or a list of `geometries`.", code="conflicting-options"
            )
        self._by_geometry = {name: _options_for(name, geometries, options) for name in geometries}
        self._options = next(iter(self._by_geometry.values()), None) or Options.of(with_stored_options(options))
        # Masks and polygons are read if any of the geometries needs them.
        self._reading_options = next(
            (each for each in self._by_geometry.values() if each.needs_segments), self._options
        )
        self._truth = None if truth is None else load_ground_truth(truth, self._reading_options)
        self.reset()

    @property
    def image_count(self) -> int:
        """The number of distinct images added so far."""
        return len(self._by_id) + len(self._without_id)

    def reset(self) -> None:
        """Forget all images, as for a new epoch."""
        self._by_id: dict[Key, _Image] = {}
        self._without_id: list[_Image] = []
        self._merged_without_ids = False
        # The ids, or else the fingerprints, of the images in the last result.
        self._computed: set[Key | bytes] = set()

    def update(self, predictions: Any, targets: Any = None, *, image_ids: Any = None) -> None:
        """Add a batch. The numbers are copied, so the tensors may be reused.

        Parameters
        ----------
        predictions : list or dict
            An entry for each image, in any per-image form that `evaluate` takes. A dict is keyed by image id.
        targets : list or dict, optional
            The ground truth of the same images. Leave it out if the accumulator has a `truth`.
        image_ids : list of int or str, optional
            The id of each image, in place of an "image_id" in each target.
        """
        if self._truth is not None and targets is not None:
            raise _invalid_batch("This accumulator has its ground truth. Give update() only the predictions.")
        predicted = self._records(predictions, is_truth=False)
        true = self._records(targets if self._truth is None else [{}] * len(predicted), is_truth=True)
        images = _paired(true, predicted, image_ids)
        if self._truth is not None and any(image.targets.image_id is None for image in images):
            raise InputError(
                "The ground truth's images are looked up by id. Give a dict by image id, or `image_ids`.",
                code="missing-image-id",
            )
        if self._computed:
            self._refuse_new_epoch(images)
        self._add(images)

    def merge(self, *others: "Accumulator") -> Self:
        """Add the images of other accumulators, which must have the same options, and return this one."""
        for other in others:
            if not isinstance(other, Accumulator):
                raise InputError(
                    f"merge() takes accumulators, not a {type(other).__name__}. For a list, call merge(*accumulators).",
                    code="cannot-merge",
                )
            if (other._options, other._by_geometry) != (self._options, self._by_geometry):
                raise InputError(
                    "These accumulators have different options. Create them all with the same ones.",
                    code="cannot-merge",
                )
        for other in others:
            if other is not self:
                both_lack_ids = bool(self._without_id and other._without_id)
                self._add([*other._by_id.values(), *other._without_id])
                self._merged_without_ids |= other._merged_without_ids or both_lack_ids
        return self

    def gathered(self) -> Self:
        """Return a copy with the images of all ranks of `torch.distributed`, if it is in use. Call it on every rank."""
        this_rank = copy.copy(self)
        this_rank._truth = None  # Every rank has it already.
        ranks = [this_rank] * rank_count()
        if len(ranks) > 1:
            sys.modules["torch.distributed"].all_gather_object(ranks, this_rank)
        merged = copy.copy(self)
        merged.reset()
        return merged.merge(*ranks)

    def compute(self, geometry: str | None = None) -> Result:
        """Evaluate all images added so far. More can be added afterwards.

        Parameters
        ----------
        geometry : str, optional
            One of `geometries`. By default the first.

        Returns
        -------
        Result
        """
        images = [*self._by_id.values(), *self._without_id]
        if not images:
            raise InputError("The accumulator has no images. Call update() before compute().", code="no-images")
        if geometry not in (None, self._options.geometry, *self._by_geometry):
            raise InputError(
                "This accumulator does not collect for ",
                mention("geometry", geometry),
                ". List it among its `geometries`.",
                code="invalid-option",
            )
        options = self._by_geometry.get(str(geometry), self._options)
        if self._truth is not None and options.image_list is None:
            options = replace(options, image_list=tuple(self._by_id))
        self._computed = {*self._by_id, *_fingerprints(self._without_id)}
        truth = [image.targets for image in images] if self._truth is None else self._truth
        result = evaluate_sources(truth, [image.predictions for image in images], options, never_stop=True)
        return with_notes(result, [_MERGED_WITHOUT_IDS]) if self._merged_without_ids else result

    def _records(self, batch: Any, *, is_truth: bool) -> list[ImageRecord]:
        if not isinstance(batch, Iterable) or (isinstance(batch, Mapping) and "boxes" in batch):
            raise _invalid_batch("update() takes two lists with an entry for each image. Put a single image in a list.")
        keep_masks = self._reading_options.needs_segments
        return snapshot(batch, is_truth=is_truth, keep_masks=keep_masks, fields=self._options.fields)

    def _refuse_new_epoch(self, images: list[_Image]) -> None:
        """Refuse images that were evaluated before, which would be dropped as repeats or counted twice."""
        for targets, predictions in images:
            image_id = targets.image_id
            if image_id in self._computed and not _same_boxes(self._by_id[image_id].predictions, predictions):
                raise InputError(
                    f"Image {image_id!r} was already evaluated, with other predictions. "
                    "Call reset() before a new epoch.",
                    code="missing-reset",
                )
        fingerprints = _fingerprints(images)
        if fingerprints and fingerprints <= self._computed:
            raise InputError(
                "These targets were already evaluated. Call reset() before a new epoch. If they are other images with "
                "the same objects, give each image an image_id.",
                code="missing-reset",
            )

    def _add(self, images: list[_Image]) -> None:
        """Add all of the images or, if one is refused, none."""
        new: dict[Key, _Image] = {}
        for image in images:
            if (image_id := image.targets.image_id) is not None:
                first = self._by_id.get(image_id) or new.setdefault(image_id, image)
                if first is not image and not _same_boxes(first.targets, image.targets):
                    raise InputError(
                        f"Image id {image_id!r} was given twice with different targets. Give each image an id that "
                        "is unique in the whole data set, not its index in a batch.",
                        code="duplicate-image",
                    )
        without_id = [image for image in images if image.targets.image_id is None]
        if (self._by_id or new) and (self._without_id or without_id):
            raise InputError(
                "Some images have an image_id and some have none. Give one to all, or to none.", code="missing-image-id"
            )
        self._by_id |= new
        self._without_id += without_id


def rank_count() -> int:
    """Return the number of processes of `torch.distributed`, or 1 if it is not in use."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_world_size())
    return 1


def _invalid_batch(message: str) -> InputError:
    return InputError(message, code="invalid-batch")


def _options_for(geometry: str, geometries: Sequence[str], options: Mapping[str, Any]) -> Options:
    """Return the options for one geometry, without those that belong to the others."""
    of_others = {_GEOMETRY_OPTIONS.get(other) for other in geometries if other != geometry}
    applicable = {name: value for name, value in options.items() if name not in of_others}
    return Options.of(with_stored_options(applicable | {"geometry": geometry}))


def _paired(true: list[ImageRecord], predicted: list[ImageRecord], image_ids: Any) -> list[_Image]:
    """Check a batch, and give each image's targets and predictions the same id."""
    if len(predicted) != len(true):
        raise _invalid_batch(
            f"The batch has predictions for {len(predicted)} images and targets for {len(true)}. Give both for each."
        )
    if any(record.scores is None and len(record.boxes) for record in predicted):
        raise InputError(
            "The predictions have no scores. update() takes the predictions first, then the targets.", code="no-scores"
        )
    columns = [column for record in (*predicted, *true) for column in (record.boxes, record.scores)]
    numbers = [column.ravel() for column in columns if column is not None]
    if numbers and not np.isfinite(np.concatenate(numbers)).all():
        raise InputError(
            "A box or a score in the batch is NaN or infinite. Check whether training has diverged.", code="not-finite"
        )

    given_ids = [None] * len(true) if image_ids is None else _plain_ids(image_ids)
    if len(given_ids) != len(true):
        raise _invalid_batch(f"There are {len(given_ids)} image_ids for {len(true)} images. Give one for each.")
    images = list(map(_Image, true, predicted))
    for image_id, (targets, predictions) in zip(given_ids, images, strict=True):
        stated_ids = [key for key in (targets.image_id, predictions.image_id) if key is not None]
        if image_id is None and len(set(stated_ids)) > 1:
            raise _invalid_batch(
                f"The targets of image {stated_ids[0]!r} are paired with the predictions for image {stated_ids[1]!r}. "
                "List both in the same order."
            )
        targets.image_id = predictions.image_id = next(iter(stated_ids), None) if image_id is None else image_id
    return images


def _plain_ids(image_ids: Any) -> list[Key | None]:
    try:
        return [
            None if key is None else plain_key(key if isinstance(key, str | int) else to_array(key).item())
            for key in image_ids
        ]
    except (TypeError, ValueError):
        raise _invalid_batch("image_ids must be a list with one number or name for each image.") from None


def _fingerprints(images: list[_Image]) -> set[bytes]:
    """Identify images that have no id by their true boxes. Images without objects cannot be told apart."""
    return {targets.boxes.tobytes() for targets, _ in images if targets.image_id is None and len(targets.boxes)}


def _same_boxes(first: ImageRecord, second: ImageRecord) -> bool:
    return all(np.array_equal(getattr(first, name), getattr(second, name)) for name in ("labels", "boxes", "scores"))
