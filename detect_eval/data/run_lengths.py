"""Read COCO `segmentation` values, which are polygons or run-length encodings (RLE), and encode masks as RLE."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Anything, Floats, Ints, packed_rows
from detect_eval.data.boxes import envelope
from detect_eval.data.masks import Masks, compressed
from detect_eval.messages import InputError
from detect_eval.parallel import thread_map

MAX_MASK_PIXELS = 2**28
"""The limit for a mask that has to be expanded on reading."""
BAD_SEGMENT = (
    "the segmentation is damaged: it is neither a list of polygons, nor an RLE whose `counts` fit its `size`. "
    "Correct it, or encode the mask again with pycocotools."
)
NO_SHAPE = "there is no bbox, and no polygon or mask to take it from. Add one: left, top, width and height."
_MASKS_AT_ONCE = 1024
_PARSING_ERRORS = (msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError)


class RunLengths(msgspec.Struct, gc=False):
    """An RLE as a file has it: the image's height and width, and a list of runs or their compressed text."""

    size: tuple[int, int]
    counts: Any


_DECODER = msgspec.json.Decoder(list[RunLengths | list[Any] | None], strict=False)


class Segments(NamedTuple):
    """A `segments` column, separated into polygons and masks."""

    outlines: dict[int, Any]
    """The polygons by row. Each is a list of rings, or its JSON text: see `decoded`."""
    rows: Ints
    """The rows that are masks."""
    masks: Masks

    @classmethod
    def of(cls, column: Anything | Masks | None, error: Callable[[int], Exception]) -> "Segments":
        """Raises `error(row)` for the first row that is damaged."""
        if isinstance(column, Masks):
            return cls({}, np.arange(len(column)), column)
        values = [] if column is None else column.tolist()

        def parse(start: int) -> Segments:
            batch = values[start : start + _MASKS_AT_ONCE]
            if (parsed := _parsed(batch, start)) is None:
                raise error(start + [_parsed([value], 0) is None for value in batch].index(True))
            return parsed

        parts = thread_map(parse, range(0, len(values), _MASKS_AT_ONCE))
        return cls(
            {row: outline for part in parts for row, outline in part.outlines.items()},
            np.concatenate([np.zeros(0, np.int64), *(part.rows for part in parts)]),
            Masks.concatenate([part.masks for part in parts]),
        )


def _parsed(values: list[Any], first_row: int) -> Segments | None:
    """Return None if any of the values is damaged."""
    try:
        # Polygons stay JSON until they are used, since their numbers take far more memory than their text.
        is_json_mask = [type(value) is msgspec.Raw and memoryview(value)[0] != ord("[") for value in values]
        shapes = dict(enumerate(map(_normalised, _decoded_where(is_json_mask, values)), first_row))
        masks = {row: shape for row, shape in shapes.items() if type(shape) is RunLengths}
        outlines = {row: shape for row, shape in shapes.items() if shape is not None and row not in masks}
        return Segments(outlines, np.array(list(masks), np.int64), masks_of(list(masks.values())))
    except _PARSING_ERRORS:
        return None


def _normalised(value: Any) -> Any:
    """Return a `RunLengths`, polygons as they were given, or None for an empty value."""
    if value is None or type(value) is RunLengths:
        return value
    if not len(value):
        return None
    if isinstance(value, dict):
        return msgspec.convert(value | {"size": np.ravel(value.get("size", ())).tolist()}, RunLengths, strict=False)
    if isinstance(value, bytes):
        raise ValueError("an RLE needs its size")
    return value


def masks_of(encodings: Sequence[RunLengths]) -> Masks:
    """Check and measure RLEs. Raises ValueError if one is damaged."""
    codes = list(map(_code_of, encodings))
    size = packed_rows([rle.size for rle in encodings]).reshape(-1, 2)
    return Masks.from_codes(codes, size.clip(0, 2**32).astype(np.int64))


def _code_of(rle: RunLengths) -> bytes:
    if isinstance(rle.counts, str):
        return rle.counts.encode()
    return rle.counts if isinstance(rle.counts, bytes) else compressed(np.fromiter(rle.counts, np.int64))


def decoded(outlines: Iterable[Any]) -> list[Any]:
    """Return the polygons, with those that are still JSON as lists. Raises ValueError for a number out of range."""
    given = list(outlines)
    try:
        return _decoded_where([type(outline) is msgspec.Raw for outline in given], given)
    except (msgspec.MsgspecError, RecursionError):
        raise ValueError("the polygon cannot be decoded") from None


def _decoded_where(is_json: list[bool], values: list[Any]) -> list[Any]:
    """Decode the marked values in one call, and leave the others as they are."""
    parsed = iter(_DECODER.decode(b"[%b]" % b",".join(compress(values, is_json))))
    return [next(parsed) if marked else value for value, marked in zip(values, is_json, strict=True)]


def boxes_of_segmentations(segments: Sequence[Any] | Anything, locate: Callable[[int], str]) -> Floats:
    """Return the xywh box around each COCO `segmentation`. `locate(row)` names a row in a message."""

    def damaged(row: int) -> InputError:
        return InputError(f"{locate(row)}: {BAD_SEGMENT}", code="bad-segmentation")

    found = Segments.of(np.fromiter(segments, object, len(segments)), damaged)
    box = np.full((len(segments), 4), np.nan)
    box[found.rows] = found.masks.box
    for row in np.flatnonzero(np.isnan(box[:, 0])).tolist():
        try:
            [rings] = decoded([found.outlines.get(row, ())])
        except ValueError:
            raise damaged(row) from None
        try:
            box[row] = envelope(np.concatenate(list(map(np.ravel, rings)), dtype=np.float64).reshape(1, -1, 2))
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{locate(row)}: {NO_SHAPE}", code="no-shape") from None
    return box


def encode_masks(masks: NDArray[Any]) -> list[Any]:
    """Return an RLE dict for each of (N, height, width) masks, or of torchvision's (N, 1, height, width) scores."""
    from pycocotools import mask as coco_mask

    planes = masks[:, 0] if masks.ndim == 4 else masks
    return [coco_mask.encode(np.asfortranarray(plane > 0.5, np.uint8)) for plane in planes]


def run_lengths_of_patch(runs: Ints, patch: tuple[int, int, int, int], size: tuple[int, int]) -> dict[str, Any]:
    """Convert runs that go row by row over a patch (xywh) of an image (width, height) to an uncompressed RLE dict."""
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
