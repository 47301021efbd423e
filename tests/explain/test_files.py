"""The explanation in the summary, in metrics.json and in the output folder."""

import csv
import io
import json
from collections import Counter

import pytest

from detect_eval.text.error_files import box_csv, explanation_files
from tests.scenes import box, cells, evaluate, random_scene

CAT, FOUND = box("cat", 0, 0, 10, 10), box("cat", 0, 0, 10, 10, 0.9)


def rows(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


@pytest.mark.parametrize("options", [{}, {"per_class": True}], ids=str)
@pytest.mark.parametrize("scene", [([CAT], []), ([], [FOUND]), ([], []), ([CAT], [FOUND]), random_scene(5)])
def test_the_files_hold_the_matrix_and_state_the_conditions(scene, options):
    result = evaluate(*scene, explain=True, **options)
    files = explanation_files(result)
    boxes = [row for row in rows(box_csv(result.explanation.boxes, result)) if row["outcome"] != "ignored"]
    in_cells = Counter((row["predicted"] or None, row["truth"] or None) for row in boxes)
    assert in_cells == cells(result.confusion_matrix())
    thresholds = {row["name"]: row["threshold"] for row in result.to_dict()["per_class"]}
    for row in boxes:
        assert (row["iou_threshold"], row["protocol"]) == ("0.5", "coco")
        assert json.loads(row["threshold"] or "null") == thresholds[row["predicted"] or row["truth"]]
    errors = json.loads(files["errors.json"])
    assert errors["threshold"] == result.threshold
    assert result.to_dict()["errors"].items() <= errors.items()
    assert len(rows(files["worst_images.csv"])) == errors["images_with_errors"]
    assert len(rows(files["label_mistakes.csv"])) == errors["label_mistake_count"]
    assert sum(int(row["fn"]) for row in rows(files["slices.csv"])) == result.per_class.pooled.fn
    assert "poor localisation" in str(result)


def test_nothing_is_explained_unless_asked():
    result = evaluate([CAT], [FOUND])
    assert "errors" not in result.to_dict()
    assert "Error type" not in str(result)
    assert "explanation" not in vars(result)
