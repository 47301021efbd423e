"""Evaluation in the `Trainer` of transformers."""

from types import SimpleNamespace
from typing import Any, Unpack

import numpy as np

from detect_eval.accumulator import rank_count
from detect_eval.integrations.metric import EpochMetric
from detect_eval.messages import InputError
from detect_eval.options.declare import takes_options
from detect_eval.options.run import Keywords, Options


class TrainerMetrics(EpochMetric):
    """The `compute_metrics` of a transformers `Trainer`. Give its `batch` as `preprocess_logits_for_metrics`.

    Parameters
    ----------
    image_processor
        The image processor that made the labels. It decodes the model's outputs, and tells how images were padded.
    """

    @takes_options(Options)
    def __init__(self, image_processor: Any, **options: Unpack[Keywords]) -> None:
        super().__init__(**options)
        self._processor = image_processor
        self._has_batches = False
        self._resized: dict[tuple[int, ...], tuple[int, ...]] = {}

    # The labels that `compute_metrics` gets cannot be used: in a short last batch, the Trainer truncates each image's
    # objects to the number of images.
    def batch(self, outputs: Any, labels: Any) -> Any:
        """Add one batch of the model's outputs, and return a placeholder for the Trainer to store.

        Without labels, as in `trainer.predict`, return the outputs unchanged.
        """
        if labels is None:
            return outputs
        logits, boxes, *_ = (output for output in outputs if getattr(output, "ndim", 0) == 3)
        targets, extents = zip(*map(self._target_and_extent, labels), strict=True)
        predictions = self._processor.post_process_object_detection(
            SimpleNamespace(logits=logits.float(), pred_boxes=boxes.float()), threshold=0.0, target_sizes=list(extents)
        )
        self.update(predictions, targets)
        self._has_batches = True
        placeholder = logits.new_zeros(len(logits))
        if rank_count() > 1:
            # Next the Trainer gathers this list from all ranks, and crashes if their images differ in object counts.
            labels[:] = [placeholder]
        return placeholder

    def __call__(self, evaluation: Any, compute_result: bool = True) -> dict[str, float]:
        if not self._has_batches:
            raise InputError(
                "No batch has arrived. Give the Trainer `preprocess_logits_for_metrics=metrics.batch`.",
                code="no-images",
            )
        return self.compute() if compute_result else {}

    def _target_and_extent(self, label: Any) -> tuple[dict[str, Any], tuple[float, ...]]:
        """Return an image's target, and the height and width in original pixels that its normalised boxes refer to.

        Labels are normalised to the padded image, so a model that is trained on them predicts in that frame too.
        """
        target, original = dict(label), tuple(label["orig_size"].tolist())
        if "size" not in label:
            return target, original
        size = np.array(label["size"].tolist())
        unpadded = np.array(self._resized_size(original)) if getattr(self._processor, "do_pad", False) else size
        if (unpadded > size).any():  # The labels were made with settings other than those of this processor.
            return target, original
        # Only the extent of the ones is read.
        target["pixel_mask"] = np.broadcast_to(True, unpadded)
        return target, tuple((size / unpadded * original).tolist())

    def _resized_size(self, original: tuple[int, ...]) -> tuple[int, ...]:
        """Return the height and width to which the processor resizes an image, before it pads it."""
        if original not in self._resized:
            blank = np.zeros((*original, 3), np.uint8)
            steps = {"do_pad": False, "do_rescale": False, "do_normalize": False}
            resized = self._processor(images=blank, input_data_format="channels_last", return_tensors="pt", **steps)
            self._resized[original] = tuple(resized["pixel_values"].shape[-2:])
        return self._resized[original]
