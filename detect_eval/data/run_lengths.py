"""Masks, as COCO's run-length codes: checked and measured in one pass, and never expanded to images."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, compress, pairwise, repeat
from operator import add, is_
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Anything, Floats, Ints, offsets, packed_rows, starts_run
from detect_eval.data.boxes import envelope
from detect_eval.messages import InputError
from detect_eval.parallel import thread_map

# pycocotools counts pixels in 32 bits.
MAX_PIXELS = 2**32 - 1
MAX_MASK_PIXELS = 2**28
"""For a mask that has to be expanded on reading."""
BAD_SEGMENT = (
    "the segmentation is damaged: neither polygons, nor a run-length code in `counts` that fits its `size`. "
    "Correct it, or encode the mask again with pycocotools."
)
NO_SHAPE = "there is no bbox, and no polygon or mask to take it from. Add one: left, top, width and height."
_MASKS_AT_ONCE = 2048
_FIRST_LETTER, _MORE, _SIGN, _MOST_LETTERS = 48, 32, 16, 7

# A *measured* mask is one bytes object: these numbers, then its sound, compressed code. Unlike an object with fields,
# it costs next to nothing to pickle, and NumPy reads the numbers of a whole column in one call.
_MEASURES = np.dtype([("mark", "S4"), ("size", np.uint32, 2), ("area", np.uint32), ("box", np.uint32, 4)])
_MARK, _BRACKET = b"\0RLE", ord("[")


class RunLengths(msgspec.Struct, gc=False):
    """A mask as a file has it: height and width, and a list of runs or their compressed text."""

    size: tuple[int, int]
    counts: Any


_DECODER = msgspec.json.Decoder(list[RunLengths | list[Any] | None], strict=False)


@dataclass(frozen=True, eq=False)
class Segments:
    """A `segments` column, sorted into its kinds."""

    outlines: dict[int, Any]
    """By row, a list of rings, for `decoded`."""
    rows: Ints
    """The rows that are masks."""
    masks: Anything
    """Those masks, measured."""
    measures: NDArray[np.void]

    @classmethod
    def of(cls, column: Anything | None, error: Callable[[int], Exception]) -> "Segments":
        """Raises `error(row)` for the first that is damaged."""
        column = np.zeros(0, object) if column is None else column
        with suppress(ValueError):
            if len(column) and type(column[0]) is bytes and ((table := measures(column))["mark"] == _MARK).all():
                return cls({}, np.arange(len(column)), column, table)

        def parse(start: int) -> list[Any]:
            some = column[start : start + _MASKS_AT_ONCE].tolist()
            if (shapes := _parsed(some)) is None:
                raise error(start + [_parsed([one]) is None for one in some].index(True))
            return shapes

        shapes = list(chain.from_iterable(thread_map(parse, range(0, len(column), _MASKS_AT_ONCE))))
        is_mask = np.fromiter(map(is_, map(type, shapes), repeat(bytes)), np.bool_, len(shapes))
        others = np.flatnonzero(~is_mask).tolist()
        outlines = {row: shapes[row] for row in others if shapes[row] is not None and len(shapes[row])}
        masks = np.fromiter(shapes, object, len(shapes))[is_mask]
        return cls(outlines, np.flatnonzero(is_mask), masks, measures(masks))


def measures(masks: Anything) -> NDArray[np.void]:
    """Of measured masks: "size" as height and width, "area", and "box" as left, top, width and height."""
    return masks.astype(f"S{_MEASURES.itemsize}").view(_MEASURES)


def _parsed(segments: list[Any]) -> list[Any] | None:
    """Each as a measured mask, as rings or as None. None if one is damaged."""
    try:
        kinds, shapes = set(map(type, segments)), segments
        if msgspec.Raw in kinds:
            # Outlines wait until they are used, as their numbers take far more room than their text.
            are_due = [type(one) is msgspec.Raw and memoryview(one)[0] != _BRACKET for one in segments]
            shapes = _decoded_where(are_due, segments)
        if not kinds <= {msgspec.Raw, RunLengths}:
            shapes = list(map(_shape, shapes))
        coded = [shape for shape in shapes if type(shape) is RunLengths]
        if not coded:
            return shapes
        size = packed_rows([mask.size for mask in coded]).reshape(-1, 2)
        if size.min() <= 0 or size.prod(axis=1).max() > MAX_PIXELS:
            return None
        codes = [mask.counts.encode() if type(mask.counts) is str else _compressed(mask) for mask in coded]
        masks = measured(codes, size.astype(np.int64))
    except (msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError):
        return None
    each = iter(masks)
    return masks if len(masks) == len(shapes) else [next(each) if type(one) is RunLengths else one for one in shapes]


def decoded(outlines: Iterable[Any]) -> list[Any]:
    """With lists in place of those that are still JSON. Raises ValueError for a number out of range."""
    given = list(outlines)
    try:
        return _decoded_where([type(one) is msgspec.Raw for one in given], given)
    except (msgspec.MsgspecError, RecursionError):
        raise ValueError from None


def _decoded_where(chosen: list[bool], segments: list[Any]) -> list[Any]:
    """The chosen ones are JSON, and are decoded in one call."""
    values = iter(_DECODER.decode(b"[%b]" % b",".join(compress(segments, chosen))))
    return [next(values) if is_chosen else segment for segment, is_chosen in zip(segments, chosen, strict=True)]


def _shape(segment: Any) -> Any:
    if segment is None or type(segment) is RunLengths:
        return segment
    if not len(segment):
        return None
    if isinstance(segment, dict):
        return msgspec.convert(segment | {"size": np.ravel(segment.get("size", ())).tolist()}, RunLengths, strict=False)
    if isinstance(segment, bytes) and not segment.startswith(_MARK):
        raise ValueError(segment)
    return segment


def measured(codes: Sequence[bytes], size: Ints) -> list[bytes]:
    """From compressed codes, with each image's height and width. Raises ValueError unless their runs fill it."""
    runs = Runs.decode(codes)
    end = runs.ends()
    start = end - runs.on
    # A negative run is a huge one in 32 bits, and makes a sum wrap around.
    if (start < runs.off).any() or (end < start).any() or (end.take(runs.edges[1:] - 1) != size.prod(axis=1)).any():
        raise ValueError
    table = np.empty(len(codes), _MEASURES)
    table["mark"], table["size"], table["area"] = _MARK, size, runs.total(runs.on)
    table["box"] = _boxes(start, end, runs.edges, size[:, 0])
    return list(map(add, table.view(f"V{_MEASURES.itemsize}").tolist(), codes))


def _compressed(mask: RunLengths) -> bytes:
    from pycocotools.mask import frPyObjects

    if isinstance(mask.counts, bytes):
        return mask.counts
    runs: Any = {"size": mask.size, "counts": [int(run) for run in mask.counts]}
    code: Any = frPyObjects(runs, *mask.size)
    return bytes(code["counts"])


@dataclass(frozen=True, eq=False)
class Runs:
    """Masks end to end. Down the columns of an image, each is so many pixels `off`, then so many `on`, and so forth.

    >>> runs = Runs.decode([b"123", b"06"])
    >>> runs.off.tolist(), runs.on.tolist(), runs.edges.tolist()
    ([1, 3, 0, 0], [2, 0, 6, 0], [0, 2, 4])
    """

    off: NDArray[np.uint32]
    on: NDArray[np.uint32]
    edges: Ints
    """Where each mask starts. Its last `on` is always 0."""

    @classmethod
    def of(cls, masks: Anything) -> "Runs":
        """From one or more measured masks."""
        return cls.decode([mask[_MEASURES.itemsize :] for mask in masks.tolist()])

    @classmethod
    def decode(cls, codes: Sequence[bytes]) -> "Runs":
        """Raises ValueError on text that is no compressed code."""
        numbers, edges, is_even = _numbers(codes)
        off, on, first, last = numbers[0::2], numbers[1::2], edges[:-1], edges[1:] - 1
        # From a code's fourth number on, each is the difference from the one two before.
        off[first + (first < last)] -= off[first] * (first < last)
        off, on = _running_sums(off, first), _running_sums(on, first)
        on[last], off[last[is_even]] = 0, 0
        return cls(off, on, edges)

    def total(self, per_run: NDArray[Any]) -> NDArray[Any]:
        """Per mask."""
        return np.add.reduceat(per_run, self.edges[:-1], dtype=per_run.dtype)

    def ends(self) -> NDArray[np.uint32]:
        """Where in its image each run of `on` ends."""
        return _running_sums(self.off + self.on, self.edges[:-1])


def _boxes(start: NDArray[np.uint32], end: NDArray[np.uint32], edges: Ints, height: Ints) -> Ints:
    """Left, top, width and height, from where the runs of `on` start and end. All are 0 for an empty mask."""
    first, empty, top = edges[:-1], np.flatnonzero(start == end), np.empty_like(start)
    # NumPy divides by one number ten times as fast as by a column.
    alike = np.flatnonzero(np.append(starts_run(height), True))
    for (low, high), rows in zip(pairwise(edges.take(alike).tolist()), height.take(alike[:-1]).tolist(), strict=True):
        np.subtract(start[low:high], start[low:high] // rows * rows, out=top[low:high])
    bottom = top + (end - start)
    start[empty], top[empty], end[empty], bottom[empty] = MAX_PIXELS, MAX_PIXELS, 0, 0
    left, right = np.minimum.reduceat(start, first) // height, -(np.maximum.reduceat(end, first) // -height)
    top, bottom = np.minimum.reduceat(top, first), np.maximum.reduceat(bottom, first)
    # A run that goes on into the next column touches both the bottom and the top.
    top, bottom = top * (bottom <= height), np.minimum(bottom, height)
    box: Ints = np.column_stack([left, top, right - left, bottom - top]) * (right > 0)[:, None]
    return box


def _numbers(codes: Sequence[bytes]) -> tuple[NDArray[np.uint32], Ints, NDArray[np.bool_]]:
    """The numbers of all codes; where each code's pairs of them start; and which codes have whole pairs.

    A number is five bits a letter, lowest first. Its last letter lacks the "more" bit and holds the sign.
    """
    # Two more letters make each code whole pairs: two zeros or, with a "more" bit, one.
    letters = np.frombuffer(b"00".join([*codes, b""]), np.uint8) - np.uint8(_FIRST_LETTER)
    edges = offsets(np.fromiter(map(len, codes), np.int64, len(codes)) + 2)
    added, is_last = edges[1:] - 2, letters < _MORE
    if letters.max() >= 2 * _MORE or not is_last.take(added - 1).all():
        raise ValueError
    more = np.flatnonzero(~is_last)
    more_in_each = np.diff(np.searchsorted(more, edges))
    counts = np.diff(edges) - more_in_each
    is_even = counts % 2 == 0
    is_last[added[~is_even]] = False
    edges, dropped = offsets(counts // 2), np.repeat(offsets(~is_even * 1)[:-1], more_in_each)
    numbers = ((letters[is_last] ^ _SIGN).view(np.int8) - _SIGN).astype(np.int32).view(np.uint32)

    # Few numbers have several letters. Each round adds one more to those that have it, from the highest down.
    number = more - np.arange(len(more)) - dropped
    letter = np.flatnonzero(starts_run(number[::-1])[::-1])
    place, number = more.take(letter), number.take(letter)
    for _ in range(_MOST_LETTERS - 1):
        numbers[number] = numbers.take(number) << 5 | letters.take(place) & (_MORE - 1)
        longer = np.flatnonzero(letters.take(place - 1) >= _MORE)
        if not len(longer):
            return numbers, edges, is_even
        place, number = place.take(longer) - 1, number.take(longer)
    raise ValueError


def _running_sums(values: NDArray[np.uint32], first: Ints) -> NDArray[np.uint32]:
    """Starting afresh at each of `first`."""
    sums = np.cumsum(values, dtype=np.uint32)
    sums -= np.repeat(sums.take(first) - values[first], np.diff(first, append=len(sums)))
    return sums


def rectangles(mask: bytes) -> Floats:
    """(N, 4) left, top, right, bottom: rectangles that together cover exactly a measured mask."""
    one = np.array([mask], object)
    runs, height = Runs.of(one), int(measures(one)["size"][0, 0])
    end = runs.ends().astype(np.int64)
    (x0, y0), (x1, y1) = np.divmod(end - runs.on, height), np.divmod(end, height)
    # A long run is the end of a column, whole columns, and the start of another.
    top, bottom, wraps = np.zeros_like(x0), np.full_like(x0, height), x1 > x0
    pieces = np.hstack(
        [[x0, y0, x0 + 1, np.where(wraps, bottom, y1)], [x0 + 1, top, x1, bottom], [x1, top, x1 + 1, y1 * wraps]]
    ).T
    return np.asarray(pieces[(pieces[:, 2:] > pieces[:, :2]).all(axis=1)], np.float64)


def boxes_of_segmentations(segments: Sequence[Any] | Anything, locate: Callable[[int], str]) -> Floats:
    """Left, top, width and height of each COCO `segmentation`. `locate` says where one of them is from.

    In an array of segments, the masks are replaced by measured ones, so that they are decoded only once.
    """
    column = segments if isinstance(segments, np.ndarray) else np.fromiter(segments, object, len(segments))
    found = Segments.of(column, lambda row: InputError(f"{locate(row)}: {BAD_SEGMENT}"))
    box = np.full((len(segments), 4), np.nan)
    box[found.rows], column[found.rows] = found.measures["box"], found.masks
    for row in np.flatnonzero(np.isnan(box[:, 0])).tolist():
        try:
            [rings] = decoded([found.outlines.get(row, ())])
        except ValueError:
            raise InputError(f"{locate(row)}: {BAD_SEGMENT}") from None
        try:
            box[row] = envelope(np.concatenate(list(map(np.ravel, rings)), dtype=np.float64).reshape(1, -1, 2))
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{locate(row)}: {NO_SHAPE}") from None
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
