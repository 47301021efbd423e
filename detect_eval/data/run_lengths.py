"""COCO's run-length codes. They are checked before pycocotools sees them, since it hangs on one that is cut short."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, Ints, offsets, starts_run
from detect_eval.data.boxes import envelope
from detect_eval.messages import InputError
from detect_eval.parallel import thread_map

# pycocotools counts pixels in 32 bits, and its `area` fails on longer lists under NumPy 2.
MAX_PIXELS = 2**32 - 1
_MEASURED_AT_ONCE = 255
_CHECKED_AT_ONCE = 1024
_FIRST_LETTER, _MORE, _SIGN, _MOST_LETTERS = 48, 32, 16, 7
BAD_CODE = "the run-length code is damaged, or does not fit its `size`. Encode the mask again with pycocotools."


class RunLengths(msgspec.Struct, gc=False):
    """A mask as a file has it: height and width, and a list of runs or their compressed text."""

    size: tuple[int, int]
    counts: Any


_DECODER = msgspec.json.Decoder(RunLengths | list[Any] | None, strict=False)


def decoded(segment: Any) -> Any:
    """An entry of the `segments` column as `RunLengths`, as rings, or as None if it is empty. Raises MsgspecError."""
    if segment is None or not len(segment):
        return None
    if type(segment) is msgspec.Raw:
        return _DECODER.decode(segment) or None
    if isinstance(segment, dict):
        return msgspec.convert(segment | {"size": np.ravel(segment.get("size", ())).tolist()}, RunLengths, strict=False)
    return segment


@dataclass(frozen=True, eq=False)
class Codes:
    """Sound, compressed codes. Held as plain bytes, since a dict for each would keep the garbage collector busy."""

    counts: Sequence[bytes]
    size: Ints
    """(N, 2): height and width."""

    @classmethod
    def checked(cls, masks: Sequence[RunLengths], error: Callable[[int], Exception]) -> "Codes":
        """Raises `error(place)` for the first damaged mask."""

        def check(start: int) -> list[bytes]:
            some = masks[start : start + _CHECKED_AT_ONCE]
            if (counts := _sound_counts(some)) is None:
                raise error(start + [_sound_counts([mask]) for mask in some].index(None))
            return counts

        parts = thread_map(check, range(0, len(masks), _CHECKED_AT_ONCE))
        size = np.array([mask.size for mask in masks], np.int64).reshape(-1, 2)
        return cls([counts for part in parts for counts in part], size)

    def for_pycocotools(self, start: int, stop: int) -> list[Any]:
        pairs = zip(self.size[start:stop].tolist(), self.counts[start:stop], strict=True)
        return [{"size": size, "counts": counts} for size, counts in pairs]

    def boxes(self) -> Floats:
        """(N, 4): left, top, width and height."""
        return self._measured("toBbox").reshape(-1, 4)

    def areas(self) -> Floats:
        return self._measured("area")

    def _measured(self, function: str) -> Floats:
        from pycocotools import mask

        starts = range(0, len(self.counts), _MEASURED_AT_ONCE)
        parts = (getattr(mask, function)(self.for_pycocotools(at, at + _MEASURED_AT_ONCE)).ravel() for at in starts)
        return np.concatenate([np.zeros(0), *parts])


def _sound_counts(masks: Sequence[RunLengths]) -> list[bytes] | None:
    """The masks' compressed codes; None unless each one's runs add up to its image's pixels."""
    try:
        pixels = [height * width if height > 0 else 0 for height, width in (mask.size for mask in masks)]
        if not 0 < min(pixels) <= max(pixels) <= MAX_PIXELS:
            return None
        counts = [mask.counts.encode() if type(mask.counts) is str else _compressed(mask) for mask in masks]
        runs, edges = decode_runs(counts)
    except (TypeError, ValueError, OverflowError):
        return None
    return counts if runs.min() >= 0 and np.array_equal(np.add.reduceat(runs, edges[:-1]), pixels) else None


def _compressed(mask: RunLengths) -> bytes:
    from pycocotools.mask import frPyObjects

    if isinstance(mask.counts, bytes):
        return mask.counts
    runs: Any = {"size": mask.size, "counts": [int(run) for run in mask.counts]}
    code: Any = frPyObjects(runs, *mask.size)
    return bytes(code["counts"])


def decode_runs(codes: Sequence[bytes]) -> tuple[Ints, Ints]:
    """The run lengths of all codes end to end, and where each code's start. Raises ValueError on other text."""
    letters = np.frombuffer(b"".join(codes), np.uint8) - np.uint8(_FIRST_LETTER)
    lengths = np.fromiter(map(len, codes), np.int64, len(codes))
    code_edges = offsets(lengths)
    if not lengths.all() or letters.max() >= 2 * _MORE or (letters.take(code_edges[1:] - 1) >= _MORE).any():
        raise ValueError

    # A number is five bits a letter, lowest first. Its last letter lacks the "more" bit and holds the sign.
    last = np.flatnonzero(letters < _MORE)
    numbers = ((letters.take(last) ^ _SIGN).view(np.int8) - _SIGN).astype(np.int64)
    longer = np.flatnonzero(letters.take(last - 1) >= _MORE)
    for back in range(1, _MOST_LETTERS):
        numbers[longer] = numbers.take(longer) << 5 | letters.take(last.take(longer) - back) & (_MORE - 1)
        longer = longer[letters.take(last.take(longer) - back - 1, mode="wrap") >= _MORE]
    if len(longer):
        raise ValueError

    # From a code's fourth run on, the number is the difference from the run two before.
    edges = np.searchsorted(last, code_edges)
    restarts = np.minimum(edges[:-1, None] + np.arange(3), edges[1:, None] - 1).ravel()
    restarts = restarts[starts_run(restarts)]
    for parity in (0, 1):
        chain = numbers[parity::2]
        start = restarts[restarts % 2 == parity] // 2
        if len(start):
            chain[start[1:]] -= np.add.reduceat(chain, start)[:-1]
            np.cumsum(chain, out=chain)
    return numbers, edges


def rectangles(code: bytes, height: int) -> Floats:
    """(N, 4) left, top, right, bottom: rectangles that together cover exactly the mask."""
    ends = np.cumsum(decode_runs([code])[0])
    stop = ends[1::2]
    start = ends[0::2][: len(stop)]
    (x0, y0), (x1, y1) = np.divmod(start, height), np.divmod(stop, height)
    # Runs go down the columns. A long one is the end of a column, whole columns, and the start of another.
    top, bottom, wraps = np.zeros_like(x0), np.full_like(x0, height), x1 > x0
    pieces = np.hstack(
        [[x0, y0, x0 + 1, np.where(wraps, bottom, y1)], [x0 + 1, top, x1, bottom], [x1, top, x1 + 1, y1 * wraps]]
    ).T
    return np.asarray(pieces[(pieces[:, 2:] > pieces[:, :2]).all(axis=1)], np.float64)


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
