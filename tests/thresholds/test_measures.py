"""Per-image measures and calibration, against scikit-learn."""

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

from detect_eval.text.tables import deployment_files
from tests.scenes import box, evaluate, random_scene
from tests.thresholds.samples import DIFFERENT, evaluated


def check_image_level(result):
    found, objects, rows = (
        result.deployment.image_level,
        result.details.dataset.objects,
        result.details.dataset.predictions,
    )
    images = np.arange(result.details.image_count)
    applied = np.broadcast_to(-0.5 if result.threshold is None else result.details.operating_point, len(result.classes))
    for label in range(len(result.classes)):
        present = np.isin(images, objects.image[(objects.label == label) & ~objects.ignored])
        counted = present | ~np.isin(images, objects.image[objects.label == label])
        top = np.full(len(images), -1.0)
        np.maximum.at(top, rows.image[rows.label == label], rows.score[rows.label == label])
        present, top = present[counted], top[counted]
        said = top >= applied[label]
        counts = found.positives, found.negatives, found.true_positives, found.true_negatives
        assert [c[label] for c in counts] == [sum(f) for f in (present, ~present, present & said, ~present & ~said)]
        auc = roc_auc_score(present, top) if 0 < present.sum() < len(present) else np.nan
        assert found.auc[label] == pytest.approx(auc, abs=1e-12, nan_ok=True)
    empty = np.setdiff1d(images, objects.image)
    left_empty = np.setdiff1d(empty, rows.image[rows.score >= applied[rows.label]])
    assert (found.empty_images, found.left_empty) == (len(empty), len(left_empty))


@pytest.mark.slow
def test_image_level_with_ties_and_ignored_objects():
    for seed in range(150):
        check_image_level(evaluate(*random_scene(seed)))


def test_image_level_at_per_class_thresholds():
    check_image_level(evaluated(DIFFERENT, 500, per_class=True))


def test_a_misplaced_box_still_says_yes():
    objects = [box("cat", 0, 0, 9, 9), box("dog", 0, 0, 9, 9, image=2)]
    result = evaluate(objects, [box("cat", 50, 50, 59, 59, 0.9), box("cat", 0, 0, 9, 9, 0.6, image=1)], threshold=0.5)
    assert deployment_files(result)["image_level.csv"].splitlines()[1].startswith(b"cat,0.5,1,2,1,1,1.0,0.5,1.0,")
    assert (result.deployment.image_level.left_empty, result.deployment.image_level.empty_images) == (0, 1)


def test_calibration_equals_scikit_learn():
    result = evaluated(DIFFERENT, 300)
    found, ranking = result.deployment.calibration, result.details.ranking
    precision, mean_score = calibration_curve(ranking.is_tp, ranking.score, n_bins=10)
    assert found.precision == pytest.approx(precision) and found.mean_score == pytest.approx(mean_score)
    count = np.histogram(ranking.score, found.edges)[0]
    assert found.error == pytest.approx(np.average(np.abs(precision - mean_score), weights=count))


def test_calibration_counts_the_ends_and_leaves_out_crowds():
    objects = [box("cat", 0, 0, 9, 9), box("cat", 100, 100, 200, 200, crowd=True)]
    predictions = [box("cat", 0, 0, 9, 9, 1.0), box("cat", 110, 110, 120, 120, 0.5)]
    predictions += [box("cat", 30, 30, 39, 39, score) for score in (0.3, 0.0)]
    found = evaluate(objects, predictions).deployment.calibration
    assert found.count.tolist() == [1, 0, 0, 1, 0, 0, 0, 0, 0, 1]
    assert found.error == pytest.approx(0.1)


def test_scores_that_are_no_probabilities_have_no_calibration():
    result = evaluate([box("cat", 0, 0, 9, 9)], [box("cat", 0, 0, 9, 9, 87)])
    assert result.to_dict()["calibration"]["error"] is None
