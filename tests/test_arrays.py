"""The packed sorts against NumPy's slow, exact ones."""

import numpy as np
import pytest

from detect_eval.arrays import descending_order, natural_order, stable_order

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "value",
    [
        RNG.random(3000),
        RNG.integers(5, size=3000) / 4,
        np.append(0.5 + RNG.integers(40, size=2999) * 2.0**-53, 1000),
        np.exp(RNG.uniform(-700, 0, 3000)),
        RNG.choice([-1.7e308, 1.7e308, 0.0, -0.0, 1], 3000),
        np.full(3000, 0.3),
    ],
    ids=["uniform", "tied", "one bit apart", "tiny", "huge", "equal"],
)
@pytest.mark.parametrize("groups", [1, 7, 2**45, 2**60])
def test_falling_order_is_exact_and_stable(value, groups):
    group = RNG.choice(RNG.integers(groups, size=5), len(value))
    order, ordered = descending_order(value, group)
    assert np.array_equal(order, np.lexsort((-value, group)))
    assert np.array_equal(ordered, value[order])


@pytest.mark.parametrize("top", [1, 2**19, 2**20, 2**51, 2**62])
def test_stable_order_at_every_key_width(top):
    key = RNG.choice([0, top // 2, top - 1, top], 3000)
    assert np.array_equal(stable_order(key), np.argsort(key, kind="stable"))


def test_names_are_ordered_by_their_numbers():
    ordered = ["", "a\0b", *(f"clip {clip}/frame{frame}.jpg" for clip in range(50) for frame in range(100))]
    shuffle = np.random.default_rng(0).permutation(len(ordered))
    assert shuffle[natural_order([ordered[row] for row in shuffle])].tolist() == list(range(len(ordered)))
    assert natural_order([]).tolist() == []
