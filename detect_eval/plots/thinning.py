"""Fewer points for drawing. The numbers are never thinned."""

import numpy as np

from detect_eval.arrays import Floats, Ints, starts_run

# Finer than a printed line is wide, at any of the named widths.
_STRIPS = 600


def thinned(x: Floats, y: Floats) -> Ints:
    """The points to draw of a curve whose `x` never turns back. Undefined points are left out.

    Each narrow strip of x keeps its first, last, lowest and highest point, so every peak survives, the optimum too.
    """
    defined = np.flatnonzero(~np.isnan(x + y))
    if len(defined) <= _STRIPS:
        return defined
    x, y = x.take(defined), y.take(defined)
    span = x[-1] - x[0]
    start = np.flatnonzero(starts_run(((x - x[0]) / (span or 1) * _STRIPS).astype(np.int32)))
    length = np.diff(start, append=len(x))
    kept = [start, start + length - 1]
    for extreme in (np.minimum, np.maximum):
        at_extreme = np.flatnonzero(y == np.repeat(extreme.reduceat(y, start), length))
        kept.append(at_extreme[np.searchsorted(at_extreme, start)])
    return defined.take(np.unique(np.concatenate(kept)))
