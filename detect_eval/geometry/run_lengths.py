"""The runs inside COCO's compressed codes. pycocotools does not expose them, and hangs on a code that is cut short."""

from collections.abc import Sequence

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets

_FIRST_LETTER, _MORE, _SIGN, _MOST_LETTERS = 48, 32, 16, 7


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
    longer = np.arange(len(last))[letters.take(last - 1) >= _MORE]
    for back in range(1, _MOST_LETTERS):
        numbers[longer] = numbers.take(longer) << 5 | letters.take(last.take(longer) - back) & (_MORE - 1)
        longer = longer[letters.take(last.take(longer) - back - 1, mode="wrap") >= _MORE]
    if len(longer):
        raise ValueError

    # From a code's fourth run on, the number is the difference from the run two before.
    edges = np.searchsorted(last, code_edges)
    restarts = np.minimum(edges[:-1, None] + np.arange(3), edges[1:, None] - 1).ravel()
    for parity in (0, 1):
        chain = numbers[parity::2]
        start = np.unique(restarts[restarts % 2 == parity] // 2)
        if len(start):
            chain[start[1:]] -= np.add.reduceat(chain, start)[:-1]
            np.cumsum(chain, out=chain)
    return numbers, edges


def fill_their_images(codes: Sequence[bytes], pixels: Ints) -> Bools:
    """Per code: it is well formed, and its runs add up to its image's pixels."""
    try:
        runs, edges = decode_runs(codes)
    except ValueError:
        if len(codes) == 1:
            return np.zeros(1, np.bool_)
        return np.concatenate([fill_their_images([code], pixels[i : i + 1]) for i, code in enumerate(codes)])
    whole: Bools = (np.add.reduceat(runs, edges[:-1]) == pixels) & (np.minimum.reduceat(runs, edges[:-1]) >= 0)
    return whole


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
