"""Convert one image of a batch in Ultralytics' validator to records."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.boxes import envelope, rotated_corners, to_xywh
from detect_eval.data.run_lengths import encode_masks
from detect_eval.formats.cells import to_array
from detect_eval.formats.image_records import ImageRecord, keypoint_array
from detect_eval.options.reading import PIXEL_XYWH
from detect_eval.options.run import Options

# Full-size masks are made a few at a time, since each takes four bytes for every pixel of the image.
_MASKS_PER_STEP = 16


@dataclass(frozen=True, eq=False)
class ValidatedImage:
    """One image, with its predictions in the pixels of the model's input, which is resized and padded."""

    validator: Any
    batch: dict[str, Any]
    index: int
    predictions: dict[str, Any]
    label: dict[str, Any]
    """The image's labels as the data set read them, normalised to the original image."""
    mask_inputs: tuple[Any, Any] | None
    """The prototype masks and each prediction's coefficients, if the validator's own masks are of reduced size."""

    def records(self, options: Options) -> tuple[ImageRecord, ImageRecord]:
        """Return the predictions and the targets."""
        with_masks = options.needs_segments and "masks" in self.predictions
        if options.rules.ultralytics_shapes:
            predicted, true = self._as_the_validator_sees_them(options.geometry, with_masks=with_masks)
        else:
            predicted, true = self._as_predict_gives_them(with_masks=with_masks), self._labels_as_read()
        if options.geometry == "keypoints" and self.validator.args.task == "pose":
            true.facts = {"keypoint_sigmas": tuple(self.validator.sigma.tolist())}
        return predicted, true

    def _as_the_validator_sees_them(self, geometry: str | None, *, with_masks: bool) -> tuple[ImageRecord, ImageRecord]:
        """Return both inputs with the overlaps that the validator measures: unclipped, and masks at its own size."""
        targets = self.validator._prepare_batch(self.index, self.batch)
        gain, padding = self._gain_and_padding()
        if with_masks:
            # Resampling would change the overlaps, so everything stays on the grid of the validator's masks.
            height, width = self.predictions["masks"].shape[1:]
            gain, padding = np.divide(targets["imgsz"], (height, width))[::-1], np.zeros(2)
        elif geometry == "keypoints" or self.validator.args.task == "obb":
            gain = np.full(2, gain.mean())  # Rounding makes the two gains differ, which would distort OKS and ProbIoU.
        predicted, true = (self._record(tensors, gain, padding) for tensors in (self.predictions, targets))
        if with_masks:
            predicted.segments = encode_masks(to_array(self.predictions["masks"]))
            true.segments = encode_masks(to_array(targets["masks"])) if len(true.boxes) else []
            predicted.size = true.size = (width, height)
            true.facts = {"ultralytics_mask_size": True}
        return predicted, true

    def _as_predict_gives_them(self, *, with_masks: bool) -> ImageRecord:
        """Return the predictions in the original image, clipped to it."""
        record = self._record(self.predictions, *self._gain_and_padding())
        if record.corners is None:
            record.boxes = record.boxes.clip(0, np.tile(self._size, 2))
        if record.keypoints is not None:
            record.keypoints[..., :2] = record.keypoints[..., :2].clip(0, self._size)
        if with_masks:
            record.segments = self._full_size_masks()
        return record

    def _full_size_masks(self) -> list[Any]:
        from ultralytics.utils import ops

        boxes, input_shape = self.predictions["bboxes"], self.batch["img"].shape[2:]
        shape, ratio_pad = self.batch["ori_shape"][self.index], self.batch["ratio_pad"][self.index]
        encoded: list[Any] = []
        for start in range(0, len(boxes), _MASKS_PER_STEP):
            rows = slice(start, start + _MASKS_PER_STEP)
            masks = self.predictions["masks"][rows]
            if self.mask_inputs:
                prototypes, coefficients = self.mask_inputs
                masks = ops.process_mask_native(prototypes, coefficients[rows], boxes[rows], input_shape)
            encoded += encode_masks(to_array(ops.scale_masks(masks[None], shape, ratio_pad=ratio_pad)[0] > 0.5))
        return encoded

    def _labels_as_read(self) -> ImageRecord:
        label, size, task = self.label, np.array(self._size, np.float64), self.validator.args.task
        boxes = to_xywh(label["bboxes"] * np.tile(size, 2), "cxcywh")
        boxes[:, 2:] += boxes[:, :2]
        outlines = [ring * size for ring in label["segments"]]
        return replace(
            self._new_record(boxes, label["cls"]),
            corners=np.reshape(outlines, (-1, 4, 2)) if task == "obb" else None,
            segments=[[ring.ravel().tolist()] for ring in outlines] if outlines and task == "segment" else None,
            keypoints=None if label["keypoints"] is None else label["keypoints"] * np.append(size, 1),
        )

    def _record(self, tensors: dict[str, Any], gain: Floats, padding: Floats) -> ImageRecord:
        """Return the validator's predictions or targets, with their resizing and padding undone."""
        boxes = to_array(tensors["bboxes"], np.float64)
        record = self._new_record(boxes, tensors["cls"])
        if self.validator.args.task == "obb":
            boxes = boxes.reshape(-1, 5)  # Centre, size and angle.
            centre, size = (boxes[:, :2] - padding) / gain, boxes[:, 2:4] / gain
            record.corners = rotated_corners(np.hstack([centre - size / 2, size]), boxes[:, 4], centre)
            record.boxes, record.layout = envelope(record.corners), PIXEL_XYWH
        else:
            record.boxes = (boxes.reshape(-1, 4) - np.tile(padding, 2)) / np.tile(gain, 2)
        if "conf" in tensors:
            record.scores = to_array(tensors["conf"], np.float64)
        record.keypoints = keypoint_array(tensors.get("keypoints"), len(boxes))
        if record.keypoints is not None:
            record.keypoints[..., :2] = (record.keypoints[..., :2] - padding) / gain
        return record

    def _new_record(self, boxes: Floats, classes: Any) -> ImageRecord:
        return ImageRecord(
            boxes,
            to_array(classes).ravel().astype(np.int64),
            file_name=self.label["im_file"],
            size=self._size,
            class_names=self.validator.names,
            layout_is_certain=True,
        )

    def _gain_and_padding(self) -> tuple[Floats, Floats]:
        """Return them for x and y: a point in the model's input is the original times the gain, plus the padding."""
        gain, padding = self.batch["ratio_pad"][self.index]
        if np.ndim(gain) == 0:  # RT-DETR stretches the image, and gives only the two gains.
            gain, padding = (gain, padding), (0, 0)
        return np.array(gain[::-1], np.float64), np.array(padding, np.float64)

    @property
    def _size(self) -> tuple[int, int]:
        height, width = self.batch["ori_shape"][self.index]
        return width, height
