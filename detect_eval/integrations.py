"""Thin shells over `Accumulator` for training frameworks. None imports its framework before it is used."""

from types import SimpleNamespace
from typing import Any, Unpack

import numpy as np

from detect_eval.accumulator import Accumulator
from detect_eval.data.boxes import to_xywh
from detect_eval.formats.image_records import ImageRecord
from detect_eval.messages import InputError
from detect_eval.options.declare import takes_options
from detect_eval.options.run import Keywords, Options
from detect_eval.result import Result


class Metric:
    """For Lightning, or any loop in PyTorch: `update` with each batch, and `compute` on every rank at the end."""

    @takes_options(Options)
    def __init__(self, **options: Unpack[Keywords]) -> None:
        self._accumulator = Accumulator(**options)
        self._result: Result | None = None

    def update(self, predictions: Any, targets: Any, *, image_ids: Any = None) -> None:
        """Add a batch, as `Accumulator.update` does."""
        self._accumulator.update(predictions, targets, image_ids=image_ids)

    def compute(self, prefix: str = "") -> dict[str, float]:
        """End the epoch: the `scalars` of all ranks' images, which are then forgotten."""
        everywhere = self._accumulator.gathered()
        self.reset()
        self._result = everywhere.compute()
        return self._result.scalars(prefix)

    def reset(self) -> None:
        """Forget the images of an epoch that was cut short."""
        self._accumulator.reset()

    @property
    def result(self) -> Result:
        """The last epoch's full result."""
        if self._result is None:
            raise InputError("There is no result yet. Run a validation first.")
        return self._result


class TrainerMetrics(Metric):
    """For transformers' Trainer: its `compute_metrics`, with `batch` as its `preprocess_logits_for_metrics`."""

    @takes_options(Options)
    def __init__(self, image_processor: Any, **options: Unpack[Keywords]) -> None:
        super().__init__(**options)
        self._processor = image_processor
        self._has_batches = False

    # The labels that compute_metrics gets will not do: in a short last batch the Trainer cuts each image's objects
    # down to the number of images.
    def batch(self, outputs: Any, labels: Any) -> Any:
        """Add one batch of the model's outputs. Gives the Trainer next to nothing to store."""
        logits, boxes, *_ = (output for output in outputs if getattr(output, "ndim", 0) == 3)
        found = self._processor.post_process_object_detection(
            SimpleNamespace(logits=logits.float(), pred_boxes=boxes.float()),
            threshold=0.0,
            target_sizes=[tuple(label["orig_size"].tolist()) for label in labels],
        )
        self.update(found, labels)
        self._has_batches = True
        return logits.new_zeros(len(logits))

    def __call__(self, evaluation: Any, compute_result: bool = True) -> dict[str, float]:
        if not self._has_batches:
            raise InputError("No batch has arrived. Give the Trainer `preprocess_logits_for_metrics=metrics.batch`.")
        return self.compute() if compute_result else {}


class UltralyticsCallback(Metric):
    """For Ultralytics: `model.add_callback("on_val_start", callback)`. Each validation then leaves its `result`."""

    def __call__(self, validator: Any) -> None:
        self.reset()
        dataset, own = validator.dataloader.dataset, type(validator)
        labels = {label["im_file"]: label for label in dataset.labels}

        # No callback is given the predictions, and the last is called on the first rank only. These two methods are.
        def update_metrics(predictions: Any, batch: Any) -> None:
            images = list(zip(batch["im_file"], batch["ori_shape"], strict=True))
            frames = [
                {"imgsz": batch["img"].shape[2:], "ori_shape": shape, "ratio_pad": padding}
                for shape, padding in zip(batch["ori_shape"], batch["ratio_pad"], strict=True)
            ]
            own.update_metrics(validator, predictions, batch)
            self.update(
                [_results(validator, *each) for each in zip(predictions, frames, batch["im_file"], strict=True)],
                [_targets(validator, labels[path], shape) for path, shape in images],
                image_ids=batch["im_file"],
            )

        def gather_stats() -> None:
            own.gather_stats(validator)
            self.compute()

        vars(validator).update(update_metrics=update_metrics, gather_stats=gather_stats)


def _results(validator: Any, found: dict[str, Any], frame: dict[str, Any], path: str) -> Any:
    """One image's predictions as `predict` would give them, in the image's own pixels."""
    import torch
    from ultralytics.engine.results import Results

    found = validator.scale_preds(found, frame) if len(found["cls"]) else found
    rows = torch.cat([found["bboxes"], found["conf"][:, None], found["cls"][:, None]], dim=1)
    shapes = {"obb" if validator.args.task == "obb" else "boxes": rows}
    shapes |= {name: found[name] for name in ("masks", "keypoints") if name in found and len(rows)}
    return Results(np.empty((*frame["ori_shape"], 0), np.uint8), path, validator.names, **shapes)


def _targets(validator: Any, label: dict[str, Any], shape: tuple[int, int]) -> ImageRecord:
    """One image's labels as they were read, before any resizing."""
    size = np.array(shape[::-1], np.float64)
    boxes = to_xywh(label["bboxes"] * np.tile(size, 2), "cxcywh")
    boxes[:, 2:] += boxes[:, :2]
    outlines, keypoints = [ring * size for ring in label["segments"]], label["keypoints"]
    task = validator.args.task
    return ImageRecord(
        boxes,
        label["cls"].ravel().astype(np.int64),
        corners=np.reshape(outlines, (-1, 4, 2)) if task == "obb" else None,
        segments=[[ring.ravel().tolist()] for ring in outlines] if outlines and task == "segment" else None,
        keypoints=None if keypoints is None else keypoints * np.append(size, 1),
        file_name=label["im_file"],
        size=(shape[1], shape[0]),
        class_names=validator.names,
    )
