"""pycocotools' own classes, which do whatever the stand-ins' fast paths cannot."""

from contextlib import AbstractContextManager, redirect_stdout
from io import StringIO
from typing import Any

from pycocotools import _mask, coco, cocoeval  # type: ignore[attr-defined]

# Bound now, since a program may go on to put the stand-ins in their place.
OriginalCOCO: Any = coco.COCO
OriginalCOCOeval: Any = cocoeval.COCOeval

_SOURCE_FILES = {OriginalCOCO.__init__.__code__.co_filename, OriginalCOCOeval.__init__.__code__.co_filename}


class Unsupported(Exception):
    """The fast path might not give pycocotools' result for this input."""


def overrides(instance: object, *methods: str) -> bool:
    """Return whether a subclass, an assignment or a patch has replaced one of these methods of pycocotools."""
    codes = (getattr(getattr(instance, name, None), "__code__", None) for name in methods)
    return any(code is None or code.co_filename not in _SOURCE_FILES for code in codes)


def iou_is_patched() -> bool:
    """Return whether the function that `computeIoU` calls has been replaced, as is done for rotated boxes."""
    return vars(cocoeval)["maskUtils"].iou is not _mask.iou


def quietly() -> AbstractContextManager[StringIO]:
    """Hide pycocotools' progress lines, for work that runs later than the call at which a program expects them."""
    return redirect_stdout(StringIO())
