"""Boxes for shapes that come without one, and run-length codes for masks held in arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints
from detect_eval.data.boxes import envelope
from detect_eval.data.run_lengths import BAD_CODE, Codes, RunLengths, decoded
from detect_eval.errors import InputError

MAX_MASK_PIXELS = 2**28


def boxes_of_segmentations(segmentations: Sequence[Any], locate: Callable[[int], str]) -> Floats:
    """Left, top, width and height of each COCO `segmentation`. `locate` says where one of them is from."""
    box = np.empty((len(segmentations), 4))
    masks: dict[int, RunLengths] = {}
    for row, segmentation in enumerate(segmentations):
        try:
            shape = decoded(segmentation)
            if isinstance(shape, RunLengths):
                masks[row] = shape
            else:
                points = np.concatenate([np.ravel(ring) for ring in shape], dtype=np.float64)
                box[row] = envelope(points.reshape(1, -1, 2))
        except (ValueError, TypeError, OverflowError, msgspec.MsgspecError):
            problem = "there is no bbox, and no polygon or mask to take it from"
            raise InputError(f"{locate(row)}: {problem}. Add one: left, top, width and height.") from None
    if rows := list(masks):
        box[rows] = Codes.checked(
            list(masks.values()), lambda at: InputError(f"{locate(rows[at])}: {BAD_CODE}")
        ).boxes()
    return box


def encode_masks(masks: NDArray[Any]) -> list[Any]:
    """Run-length codes for (N, height, width) masks, or for torchvision's (N, 1, height, width) probabilities."""
    from pycocotools import mask as coco_mask

    planes = masks[:, 0] if masks.ndim == 4 else masks
    return [coco_mask.encode(np.asfortranarray(plane > 0.5, np.uint8)) for plane in planes]


def run_lengths_of_patch(runs: Ints, patch: tuple[int, int, int, int], size: tuple[int, int]) -> dict[str, Any]:
    """COCO's code, column by column over the image, from runs that go row by row over a patch of it."""
    left, top, columns, rows = patch
    width, height = size
    inside = 0 <= left < left + columns <= width and 0 <= top < top + rows <= height
    if width * height > MAX_MASK_PIXELS:
        raise ValueError(f"masks are read in images of up to {MAX_MASK_PIXELS:,} pixels. Export polygons or boxes.")
    if not inside or not 0 <= runs.min() <= runs.max() <= runs.sum() == rows * columns:
        raise ValueError("the mask's run lengths do not fill its box, or the box is not in the image. Export it again.")
    mask = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(rows, columns)
    x, y = np.nonzero(np.diff(mask.T, axis=1, prepend=False, append=False))
    changes = (x + left) * height + y + top
    return {"size": [height, width], "counts": np.diff(changes, prepend=0, append=width * height).tolist()}
