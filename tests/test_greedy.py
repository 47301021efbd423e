"""The greedy matcher alone, and the shapes of data on which each match waits for the one before."""

import tracemalloc

import numpy as np
import pytest

from benchmarks import awkward
from detect_eval.evaluation import evaluate_dataset
from detect_eval.geometry import shapes
from detect_eval.matching import greedy
from detect_eval.options.run import Options


@pytest.mark.parametrize("objects", [5, 300, 5000])
def test_rounds_give_what_going_one_by_one_gives(objects):
    rng = np.random.default_rng(objects)
    prediction, target = np.sort(rng.integers(1000, size=3000)), rng.integers(objects, size=3000)
    lanes, free = (rng.integers(2**64, size=size, dtype=np.uint64) for size in (3000, objects))
    reusable, expected, left, used = rng.random(objects) < 0.1, [], free.tolist(), [0] * 1000
    for source, wanted, allowed in zip(prediction.tolist(), target.tolist(), lanes.tolist(), strict=True):
        expected.append(allowed & left[wanted] & ~used[source])
        used[source] |= expected[-1]
        left[wanted] &= -1 if reusable[wanted] else ~expected[-1]
    assert greedy.match_in_order(prediction, target, lanes, free, reusable).tolist() == expected
    assert free.tolist() == left


@pytest.mark.parametrize("label", [0, 1])
def test_a_chain_takes_a_few_rounds_and_not_one_for_each_box(label, monkeypatch):
    rounds, starts_run = [], greedy.starts_run
    monkeypatch.setattr(greedy, "starts_run", lambda rows: rounds.append(len(rows)) or starts_run(rows))
    matrix = evaluate_dataset(awkward.chain(5000, label), Options(threshold=0.0)).confusion_matrix()
    assert matrix.counts[label, 0] == 5000
    assert 0 < sum(rounds) < 100 * 5000


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"protocol": "voc"}], ids=str)
def test_piled_boxes_take_little_more_memory_than_their_pairs(options, monkeypatch):
    # Blocks and data are both scaled down, since tracing makes the matcher's plain loop slow.
    monkeypatch.setattr(greedy, "_CANDIDATES_AT_ONCE", 1 << 13)
    monkeypatch.setattr(shapes, "_PAIRS_AT_ONCE", 1 << 13)
    dataset = awkward.stacked(250, 250)
    evaluate_dataset(awkward.stacked(20, 20), Options(threshold=0.0, **options))  # Imports are not to be traced.
    tracemalloc.start()
    try:
        evaluate_dataset(dataset, Options(threshold=0.0, **options))
        assert tracemalloc.get_traced_memory()[1] < 120 * 250 * 250
    finally:
        tracemalloc.stop()
