"""The box table, and all that is counted from it, against the matrix."""

from collections import Counter

import pytest

from tests.command import refused
from tests.scenes import box, cells, evaluate, random_scene

RUNS = [
    {},
    {"threshold": 0.3, "iou": 0.3},
    {"iou": 0.05},
    {"matching": "class-blind"},
    {"per_class": True},
    {"protocol": "voc"},
    {"protocol": "dota", "geometry": "rotated"},
    {"protocol": "lvis"},
    {"protocol": "open-images"},
    {"protocol": "crowdhuman"},
    {"protocol": "ultralytics"},
    {"min_size": 5, "ignore_regions": True},
    {"geometry": "centre", "max_distance": 4},
]


def results(options, seeds=25):
    return (evaluate(*random_scene(seed), resamples=0, **options) for seed in range(seeds))


@pytest.mark.slow
@pytest.mark.parametrize("options", RUNS, ids=str)
def test_every_count_agrees_with_the_matrix(options):
    for result in results(options):
        explanation, matrix, pooled = result.explanation, cells(result.confusion_matrix()), result.per_class.pooled
        rows = [row for row in explanation.boxes.records() if row["outcome"] != "ignored"]
        assert Counter((row["predicted"], row["truth"]) for row in rows) == matrix
        assert {cell: len(explanation.cell(*cell)) for cell in matrix} == matrix

        boxes = explanation.boxes
        assert sorted(boxes.prediction[boxes.prediction >= 0]) == result.details.assignment.kept.tolist()
        assert set(boxes.object.tolist()) - {-1} == set(range(len(result.details.dataset.objects)))

        kinds = explanation.error_types.values()
        assert sum(kind.false_positives for kind in kinds) == pooled.fp
        assert sum(kind.false_negatives for kind in kinds) == pooled.fn
        counts = explanation.slices["object size"].counts
        assert (counts.tp.sum(), counts.fp.sum(), counts.fn.sum()) == (pooled.tp, pooled.fp, pooled.fn)
        errors = Counter(row["image"] for row in rows if row["outcome"] != "correct")
        worst = explanation.worst_images.records()
        assert {row["image"]: row["errors"] for row in worst} == errors
        assert [row["errors"] for row in worst] == sorted(errors.values(), reverse=True)


def test_a_row_holds_both_partners():
    objects = [box("cat", 0, 0, 10, 10), box("fox", 50, 50, 60, 60)]
    predictions = [box("dog", 0, 0, 10, 8, 0.9), box("cat", 0, 0, 10, 10, 0.2), box("fox", 50, 50, 60, 53, 0.7)]
    explanation = evaluate(objects, predictions, threshold=0.5).explanation
    (confusion,) = explanation.cell("dog", "cat").records()
    assert confusion == {
        "image": "1.jpg",
        "image_id": 1,
        "outcome": "confused",
        "error": "wrong class",
        "predicted": "dog",
        "truth": "cat",
        "score": 0.9,
        "iou": 0.8,
        **{"predicted_left": 0, "predicted_top": 0, "predicted_width": 10, "predicted_height": 8},
        **{"truth_left": 0, "truth_top": 0, "truth_width": 10, "truth_height": 10},
        "nearest_truth": None,
        "nearest_iou": None,
        "found_at": 0.2,
    }
    (alarm,), (miss,) = explanation.cell("fox", None).records(), explanation.cell(None, "fox").records()
    assert (alarm["error"], alarm["nearest_truth"], alarm["nearest_iou"]) == ("poor localisation", "fox", 0.3)
    assert (miss["error"], miss["score"], miss["found_at"]) == ("poor localisation", None, None)
    assert len(explanation.cell("cat", "dog")) == len(explanation.cell(None, None)) == 0
    with refused("'background'", code="unknown-class"):
        explanation.cell("background", "cat")


def test_label_mistakes_are_confident_and_not_explained_by_an_object():
    objects = [box("cat", 20 * n, 0, 20 * n + 10, 10) for n in range(4)]
    others = [box("dog", 300, 300, 310, 310), box("fox", 300, 0, 310, 10)]
    predictions = [
        *(box("cat", 20 * n, 0, 20 * n + 10, 10, 0.8) for n in range(3)),
        box("dog", 60, 0, 70, 10, 0.85),
        box("fox", 0, 100, 10, 110, 0.95),
        box("fox", 0, 200, 10, 210, 0.5),
        box("cat", 0, 0, 10, 3, 0.99),
        box("cat", 20, 0, 30, 10, 0.8),
    ]
    mistakes = evaluate(objects + others, predictions, threshold=0.1).explanation.label_mistakes.records()
    assert [(row["predicted"], row["truth"], row["score"]) for row in mistakes] == [
        ("fox", None, 0.95),
        ("dog", "cat", 0.85),
    ]
    # Nobody labelled dogs or foxes here.
    assert len(evaluate(objects, predictions, threshold=0.1).explanation.label_mistakes) == 0


def test_records_can_be_cut_short_like_the_worst_images():
    boxes = evaluate([box("cat", 0, 0, 9, 9, image=image) for image in range(3)], []).explanation.boxes
    assert len(boxes.records()) == 3 and boxes.records(2) == boxes.records()[:2]
