"""Awkward shapes of data: right answers in bounded memory, or a refusal."""

import tracemalloc

import pytest

from benchmarks import awkward
from detect_eval.evaluation import evaluate_dataset
from detect_eval.geometry import shapes
from detect_eval.options.run import Options
from tests.command import refused


def with_peak_megabytes(dataset):
    tracemalloc.start()
    try:
        result = evaluate_dataset(dataset, Options(resamples=20))
        result.to_dict()
        return result, tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_one_crowded_image_needs_no_table_of_all_pairs():
    result, peak = with_peak_megabytes(awkward.one_crowded_image())
    assert result.mean.f1 > 0.8 and peak < 100


@pytest.mark.slow
def test_many_classes_need_no_dense_matrix():
    result, peak = with_peak_megabytes(awkward.many_classes(images=300))
    assert len(result.classes) == 13_000 and peak < 100


def test_a_stack_of_predictions_finds_one_object_once():
    counts = evaluate_dataset(awkward.stacked(3000, 1), Options(threshold=0.0)).per_class
    assert (counts.tp.tolist(), counts.fp.tolist()) == ([1], [2999])


def test_stacks_on_both_sides_pair_off():
    counts = evaluate_dataset(awkward.stacked(300, 200), Options(threshold=0.0)).per_class
    assert (counts.tp.tolist(), counts.fp.tolist()) == ([200], [100])


@pytest.mark.slow
def test_piled_boxes_take_little_memory_for_each_pair():
    result, peak = with_peak_megabytes(awkward.stacked(20_000, 100))
    assert result.per_class.tp.tolist() == [100] and peak < 150


@pytest.mark.parametrize("limit", ["MAX_PAIRS_TRIED", "MAX_PAIRS_KEPT"])
def test_too_many_pairs_are_refused(limit, monkeypatch):
    monkeypatch.setattr(shapes, limit, 59_999)
    with refused("59,999", code="too-dense"):
        evaluate_dataset(awkward.stacked(300, 200), Options())
