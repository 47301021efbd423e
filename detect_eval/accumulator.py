"""Evaluate batch by batch, and across processes."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from detect_eval.data.inputs import Key
from detect_eval.data.keys import plain_key
from detect_eval.errors import InputError
from detect_eval.evaluation import evaluate_sources
from detect_eval.formats.per_image import ImageRecord, snapshot
from detect_eval.matching.result import Matching
from detect_eval.options.declare import takes_options
from detect_eval.options.run import Options
from detect_eval.result import Result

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
    """

    @takes_options(Options)
    def __init__(self, **options: Any) -> None:
        self._options = Options.of(options)
        self.reset()

    def reset(self) -> None:
        """Forget all images, as for a new epoch."""
        # The truth and the predictions of each image by its id, or of each in turn where there are no ids.
        self._by_id: dict[Key, tuple[ImageRecord, ImageRecord]] = {}
        self._in_turn: list[tuple[ImageRecord, ImageRecord]] = []
        self._merged_without_ids = False
        # Runs of images that a cluster's workers have matched already, by their first image.
        self._matched: dict[int, Matching] = {}

    @classmethod
    def of_matched(cls, first_image: int, matching: Matching, options: Options) -> Self:
        """What a cluster's worker returns: no boxes, only their matching. It merges with others of its run."""
        accumulator = cls()
        accumulator._options, accumulator._matched = options, {first_image: matching}
        return accumulator

    def update(self, predictions: Any, targets: Any, *, image_ids: Any = None) -> None:
        """Add a batch: two lists with an entry for each image, in any per-image form that `evaluate` takes.

        The numbers are copied, so the tensors may be reused. `image_ids` stands in for an "image_id" in each target.
        """
        keep_masks = self._options.needs_segments
        found = snapshot(predictions, is_truth=False, keep_masks=keep_masks)
        true = snapshot(targets, is_truth=True, keep_masks=keep_masks)
        if len(found) != len(true):
            raise InputError(
                f"The batch has predictions for {len(found)} images and targets for {len(true)}. Give both for each."
            )
        ids = _batch_ids(true, found, image_ids)
        for image_id, target, prediction in zip(ids, true, found, strict=True):
            target.image_id = prediction.image_id = image_id
            if prediction.scores is None and len(prediction.boxes):
                raise InputError(
                    "The predictions have no scores. update() takes the predictions first, then the targets."
                )
        self._add(list(zip(true, found, strict=True)))

    def merge(self, *others: "Accumulator") -> Self:
        """Add other accumulators' images to this one, and return it."""
        for other in others:
            if not isinstance(other, Accumulator):
                raise InputError(f"merge() takes accumulators, not a {type(other).__name__}. For a list: merge(*list).")
            if other._options != self._options:
                raise InputError("These accumulators have different options. Create them all with the same ones.")
        for other in others:
            if other is not self:
                had_images = bool(self._in_turn)
                self._add([*other._by_id.values(), *other._in_turn])
                self._merged_without_ids |= other._merged_without_ids or (had_images and bool(other._in_turn))
                self._matched |= other._matched
        return self

    def compute(self) -> Result:
        """The result for all images so far. More can be added afterwards."""
        if self._matched:
            parts = [matching for _, matching in sorted(self._matched.items())]
            return Result.of(Matching.concatenate(parts), self._options, None)
        images = [*self._by_id.values(), *self._in_turn]
        if not images:
            raise InputError("The accumulator has no images. Call update() before compute().")
        result = evaluate_sources([true for true, _ in images], [found for _, found in images], self._options)
        return replace(result, added_notes=(_NO_IDS,)) if self._merged_without_ids else result

    def _add(self, images: list[tuple[ImageRecord, ImageRecord]]) -> None:
        """All of the images or, if one is refused, none."""
        new: dict[Key, tuple[ImageRecord, ImageRecord]] = {}
        for image in images:
            if (image_id := image[0].image_id) is not None:
                first = self._by_id.get(image_id) or new.setdefault(image_id, image)
                if first is not image and not _same_objects(first[0], image[0]):
                    raise InputError(
                        f"Image id {image_id!r} was given twice with different targets. Give each image an id that "
                        "is its own in the whole data set, not its place in a batch."
                    )
        unnamed = [image for image in images if image[0].image_id is None]
        if (self._by_id or new) and (self._in_turn or unnamed):
            raise InputError("Some images have an image_id and some have none. Give one to all, or to none.")
        self._by_id |= new
        self._in_turn += unnamed


def _batch_ids(true: list[ImageRecord], found: list[ImageRecord], given: Any) -> list[Key | None]:
    if given is not None:
        ids = [plain_key(key.item() if hasattr(key, "item") else key) for key in given]
        if len(ids) != len(true):
            raise InputError(f"There are {len(ids)} image_ids for {len(true)} images. Give one for each.")
        return list(ids)
    pairs = [(target.image_id, prediction.image_id) for target, prediction in zip(true, found, strict=True)]
    for ours, theirs in pairs:
        if ours is not None and theirs is not None and ours != theirs:
            raise InputError(
                f"The targets of image {ours!r} stand beside predictions for {theirs!r}. List both in one order."
            )
    return [theirs if ours is None else ours for ours, theirs in pairs]


def _same_objects(first: ImageRecord, second: ImageRecord) -> bool:
    return np.array_equal(first.labels, second.labels) and np.array_equal(first.boxes, second.boxes, equal_nan=True)
