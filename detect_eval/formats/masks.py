"""Boxes for shapes that come without one, and run-length codes for masks held in arrays."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Ints
from detect_eval.data.boxes import envelope
from detect_eval.errors import InputError

MAX_MASK_PIXELS = 2**28


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: Any


def box_of_segmentation(segmentation: Any, place: str) -> tuple[float, ...]:
    """Left, top, width and height of a COCO `segmentation`."""
    try:
        shape = msgspec.json.decode(segmentation) if isinstance(segmentation, msgspec.Raw) else segmentation
        if isinstance(shape, dict):
            return _box_of_run_lengths(msgspec.convert(shape, _RunLengths))
        points = np.concatenate([np.ravel(ring) for ring in shape], dtype=np.float64).reshape(1, -1, 2)
        return tuple(envelope(points)[0].tolist())
    except (ValueError, TypeError, OverflowError, msgspec.MsgspecError):
        problem = "there is no bbox, and the segmentation is neither polygons nor a run-length code"
        raise InputError(f"{place}: {problem}. Correct it, or add a bbox.") from None


def _box_of_run_lengths(mask: _RunLengths) -> tuple[float, ...]:
    from pycocotools import mask as coco_mask

    height, width = mask.size
    # pycocotools divides by the height, and counts pixels in 32 bits.
    if min(height, width) < 1 or height * width >= 2**32:
        raise ValueError(mask.size)
    code: Any = {"size": [height, width], "counts": mask.counts}
    if isinstance(mask.counts, list):
        code = coco_mask.frPyObjects(code, height, width)
    elif not _is_whole_code(mask.counts.encode() if isinstance(mask.counts, str) else mask.counts):
        raise ValueError(mask.counts)
    return tuple(coco_mask.toBbox(code).tolist())


def _is_whole_code(counts: Any) -> bool:
    """pycocotools reads past the end of a code whose last letter promises another."""
    return (
        isinstance(counts, bytes) and b"0" <= counts[-1:] < b"P" and not counts.translate(None, bytes(range(48, 112)))
    )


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
