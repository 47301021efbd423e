"""Which classes to name when there are too many to name them all."""

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.wording import counted

# With fewer objects a class is best or worst by luck, and a long tail has hundreds that score 0 or 1.
_ENOUGH_OBJECTS = 10


def worst_first(value: Floats, objects: Ints, wanted: int = 8) -> tuple[Ints, str]:
    """Classes with objects by rising value, the larger first among equals; and the words for any that were passed over.

    Rare classes are passed over as long as `wanted` others remain. An undefined value counts as 0.
    """
    common, present = objects >= _ENOUGH_OBJECTS, objects > 0
    passes_over = wanted <= common.sum() < present.sum() - 1
    order = np.lexsort((-objects, np.nan_to_num(value)))
    eligible = common if passes_over else present
    return order[eligible[order]], f" with {_ENOUGH_OBJECTS} or more objects" * bool(passes_over)


def class_rows(value: Floats, objects: Ints, most: int, top_share: float) -> tuple[list[Ints], str]:
    """The classes of each of at most `most` rows by falling value, then a row of them all; and a sentence on pooling.

    If they are too many, `top_share` of the rows go to the highest, one to the others, and the rest to the lowest.
    """
    present = np.flatnonzero(objects)
    if len(present) <= 1:
        return [present], ""
    if len(present) <= most:
        return [*present[np.argsort(-value[present], kind="stable"), None], present], ""
    order, among = worst_first(value, objects)
    shown = min(most - 1, len(order))
    high = order[::-1][: max(int(shown * top_share), 1)]
    low = order[: shown - len(high)][::-1]
    others = np.setdiff1d(present, np.append(high, low))
    which = f"Of {len(present):,} classes, the {len(high)} highest and {len(low)} lowest{among}, and the others' mean."
    return [*high[:, None], others, *low[:, None], present], which


def without_objects(objects: Ints) -> str:
    """The sentence for classes that have no recall, and so no place in a figure of classes."""
    count = np.count_nonzero(objects == 0)
    return f"Left out: {counted(int(count), 'class')} with no objects." * bool(count)
