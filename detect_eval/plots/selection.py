"""Which classes to name when there are too many to name them all."""

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.report.text import counted

# With fewer objects a class is best or worst by luck, and a long tail has hundreds that score 0 or 1.
_ENOUGH_OBJECTS = 10


def worst_first(value: Floats, objects: Ints, wanted: int) -> tuple[Ints, str]:
    """Classes with objects by rising value, the larger first among equals; and the words for any that were passed over.

    Rare classes are passed over as long as `wanted` others remain. An undefined value counts as 0.
    """
    common, present = objects >= _ENOUGH_OBJECTS, objects > 0
    passes_over = wanted <= common.sum() < present.sum()
    order = np.lexsort((-objects, np.nan_to_num(value)))
    eligible = common if passes_over else present
    return order[eligible[order]], f" with {_ENOUGH_OBJECTS} or more objects" * bool(passes_over)


def without_objects(objects: Ints) -> str:
    """The sentence for classes that have no recall, and so no place in a figure of classes."""
    count = np.count_nonzero(objects == 0)
    return f"Left out: {counted(int(count), 'class', 'classes')} with no objects." * bool(count)
