"""Evaluate batch by batch, and across processes."""

import copy
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, Unpack

import numpy as np

from detect_eval.data.inputs import Key, plain_key
from detect_eval.evaluation import evaluate_sources
from detect_eval.formats import load_ground_truth
from detect_eval.formats.cells import to_array
from detect_eval.formats.image_records import ImageRecord, snapshot
from detect_eval.messages import InputError
from detect_eval.options.declare import takes_options
from detect_eval.options.run import Keywords, Options
from detect_eval.result import Result

# The targets and the predictions of one image.
_Image = tuple[ImageRecord, ImageRecord]
_OWN_OPTIONS = {"keypoints": "keypoint_sigmas", "centre": "max_distance"}
_NO_IDS = (
    "Images were merged from several accumulators without an image_id, so one that a distributed sampler repeated "
    "cannot be recognised. Put `image_id` in the targets, or pass `image_ids` to update()."
)


class Accumulator:
    """Collects batches, and computes the result that `evaluate` gives for all of them at once.

    It pickles, so ranks can gather and `merge` it. An image whose id was seen before counts once.

        accumulator = Accumulator(classes=["cat", "dog"])
        for images, targets in loader:
            accumulator.update(model(images), targets)
        result = accumulator.compute()

    With a `truth`, such as a pycocotools `COCO`, batches need no targets, and the images that arrived are evaluated.
    With `geometries`, such as `["box", "mask"]`, it keeps what each needs, and `compute` takes the one to evaluate.
    """

    @takes_options(Options)
    def __init__(self, truth: Any = None, *, geometries: Sequence[str] = (), **options: Unpack[Keywords]) -> None:
        if isinstance(geometries, str) or (geometries and options.get("geometry")):
            raise InputError("Give either one `geometry`, or a list of `geometries`.")
        self._by_geometry = {name: _options_for(name, geometries, options) for name in geometries}
        self._options = next(iter(self._by_geometry.values()), None) or Options.of(options)
        # Segments are kept if any of the geometries needs them.
        self._neediest = max([self._options, *self._by_geometry.values()], key=lambda each: each.needs_segments)
        self._truth = None if truth is None else load_ground_truth(truth, self._neediest)
        self.reset()

    def reset(self) -> None:
        """Forget all images, as for a new epoch."""
        self._by_id: dict[Key, _Image] = {}
        self._in_turn: list[_Image] = []
        self._merged_without_ids = False
        # The ids, or without ids the targets, of the images that are in a result.
        self._computed: set[Key | bytes] = set()

    def update(self, predictions: Any, targets: Any = None, *, image_ids: Any = None) -> None:
        """Add a batch: two lists with an entry for each image, in any per-image form that `evaluate` takes.

        The numbers are copied, so the tensors may be reused. `image_ids` stands in for an "image_id" in each target.
        With a `truth`, give the predictions alone, as a dict by image id or with `image_ids`.
        """
        if self._truth is not None and targets is not None:
            raise InputError("This accumulator has its ground truth. Give update() the predictions alone.")
        keep_masks = self._neediest.needs_segments
        found = self._records(predictions, False, keep_masks)
        true = self._records([{}] * len(found) if self._truth is not None else targets, True, keep_masks)
        images = _paired(true, found, image_ids)
        if self._truth is not None and any(target.image_id is None for target in true):
            raise InputError("The ground truth's images are found by id. Give a dict by image id, or `image_ids`.")
        if self._computed:
            self._refuse_new_epoch(images)
        self._add(images)

    def merge(self, *others: "Accumulator") -> Self:
        """Add other accumulators' images to this one, and return it."""
        for other in others:
            if not isinstance(other, Accumulator):
                raise InputError(f"merge() takes accumulators, not a {type(other).__name__}. For a list: merge(*list).")
            if (other._options, other._by_geometry) != (self._options, self._by_geometry):
                raise InputError("These accumulators have different options. Create them all with the same ones.")
        for other in others:
            if other is not self:
                had_images = bool(self._in_turn)
                self._add([*other._by_id.values(), *other._in_turn])
                self._merged_without_ids |= other._merged_without_ids or (had_images and bool(other._in_turn))
        return self

    def gathered(self) -> Self:
        """With the images of all ranks of `torch.distributed`, on each of which it must be called; else a copy."""
        own = copy.copy(self)
        own._truth, ranks = None, [own]
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            ranks *= distributed.get_world_size()
            distributed.all_gather_object(ranks, own)
        everywhere = copy.copy(self)
        everywhere.reset()
        return everywhere.merge(*ranks)

    def compute(self, geometry: str | None = None) -> Result:
        """The result for all images so far, by one of the `geometries` or the first. More can be added afterwards."""
        images = [*self._by_id.values(), *self._in_turn]
        if not images:
            raise InputError("The accumulator has no images. Call update() before compute().")
        if geometry not in (None, self._options.geometry, *self._by_geometry):
            raise InputError(f"This accumulator does not collect {geometry!r}. List it among its `geometries`.")
        options = self._by_geometry.get(str(geometry), self._options)
        if self._truth is not None and options.image_list is None:
            options = replace(options, image_list=tuple(self._by_id))
        self._computed = {*self._by_id, *_fingerprints(self._in_turn)}
        truth = [true for true, _ in images] if self._truth is None else self._truth
        result = evaluate_sources(truth, [found for _, found in images], options, never_stop=True)
        return result._with_notes([_NO_IDS]) if self._merged_without_ids else result

    def _records(self, side: Any, is_truth: bool, keep_masks: bool) -> list[ImageRecord]:
        if not isinstance(side, Iterable) or (isinstance(side, Mapping) and "boxes" in side):
            raise InputError("update() takes two lists with an entry for each image. Put a single image in a list.")
        return snapshot(side, is_truth=is_truth, keep_masks=keep_masks, fields=self._options.fields)

    def _refuse_new_epoch(self, images: list[_Image]) -> None:
        for target, prediction in images:
            if target.image_id in self._computed and not _same_boxes(self._by_id[target.image_id][1], prediction):
                raise InputError(
                    f"Image {target.image_id!r} is in a result already, with other predictions. "
                    "Call reset() before a new epoch."
                )
        if (targets := _fingerprints(images)) and targets <= self._computed:
            raise InputError(
                "These targets are in a result already. Call reset() before a new epoch; or if they are other images "
                "with the same objects, give each image an image_id."
            )

    def _add(self, images: list[_Image]) -> None:
        """All of the images or, if one is refused, none."""
        new: dict[Key, _Image] = {}
        for image in images:
            if (image_id := image[0].image_id) is not None:
                first = self._by_id.get(image_id) or new.setdefault(image_id, image)
                if first is not image and not _same_boxes(first[0], image[0]):
                    raise InputError(
                        f"Image id {image_id!r} was given twice with different targets. Give each image an id that "
                        "is its own in the whole data set, not its place in a batch."
                    )
        unnamed = [image for image in images if image[0].image_id is None]
        if (self._by_id or new) and (self._in_turn or unnamed):
            raise InputError("Some images have an image_id and some have none. Give one to all, or to none.")
        self._by_id |= new
        self._in_turn += unnamed


def _options_for(geometry: str, geometries: Sequence[str], options: Mapping[str, Any]) -> Options:
    """Without the options that belong to another of the geometries."""
    of_others = {_OWN_OPTIONS.get(other) for other in geometries if other != geometry}
    return Options.of(
        {name: value for name, value in options.items() if name not in of_others} | {"geometry": geometry}
    )


def _paired(true: list[ImageRecord], found: list[ImageRecord], image_ids: Any) -> list[_Image]:
    """Checked, and with one id on both sides."""
    if len(found) != len(true):
        raise InputError(f"The batch has predictions for {len(found)} images and targets for {len(true)}. Give both.")
    if any(record.scores is None and len(record.boxes) for record in found):
        raise InputError("The predictions have no scores. update() takes the predictions first, then the targets.")
    numbers = [
        column.ravel() for record in (*found, *true) for column in (record.boxes, record.scores) if column is not None
    ]
    if numbers and not np.isfinite(np.concatenate(numbers)).all():
        raise InputError("A box or a score in the batch is NaN or infinite. Check whether training has diverged.")

    given = [None] * len(true) if image_ids is None else _plain_ids(image_ids)
    if len(given) != len(true):
        raise InputError(f"There are {len(given)} image_ids for {len(true)} images. Give one for each.")
    for image_id, target, prediction in zip(given, true, found, strict=True):
        own = [key for key in (target.image_id, prediction.image_id) if key is not None]
        if image_id is None and len(set(own)) > 1:
            raise InputError(
                f"The targets of image {own[0]!r} stand beside predictions for {own[1]!r}. List both in one order."
            )
        target.image_id = prediction.image_id = next(iter(own), None) if image_id is None else image_id
    return list(zip(true, found, strict=True))


def _plain_ids(given: Any) -> list[Key | None]:
    try:
        return [
            None if key is None else plain_key(key if isinstance(key, str | int) else to_array(key).item())
            for key in given
        ]
    except (TypeError, ValueError):
        raise InputError("image_ids must be a list with one number or name for each image.") from None


def _fingerprints(images: list[_Image]) -> set[bytes]:
    """What tells images without ids apart. Those without objects all look alike, so they have none."""
    return {target.boxes.tobytes() for target, _ in images if target.image_id is None and len(target.boxes)}


def _same_boxes(first: ImageRecord, second: ImageRecord) -> bool:
    return all(np.array_equal(getattr(first, name), getattr(second, name)) for name in ("labels", "boxes", "scores"))
