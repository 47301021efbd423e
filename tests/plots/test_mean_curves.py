"""The mean curves that the figures and the report draw."""

import numpy as np
import pytest

import detect_eval as de
from detect_eval.metrics.curves import mean_precision_end, precision_recall
from tests.plots.results import result


@pytest.mark.parametrize("protocol", ["coco", "voc", "voc07", "ultralytics", "ultralytics-8.3"])
def test_the_area_under_the_mean_precision_recall_curve_is_map50(protocol):
    found = result(30, images=20, protocol=protocol)
    curves = precision_recall(found.details.ranking)
    assert curves.mean_ap == pytest.approx(np.nanmean(found.ap.per_class_50), abs=1e-12)
    tolerance = 1e-3 if protocol == "voc" else 1e-12  # Its whole curve is drawn at 1,001 levels.
    assert np.trapezoid(curves.mean_precision, curves.recall) == pytest.approx(curves.mean_ap, abs=tolerance)
    assert (np.diff(curves.mean_precision) <= 1e-12).all()


@pytest.mark.parametrize(
    ("options", "name"), [({"iou": 0.33}, "AP33"), ({"matching": "class-blind"}, "class-blind AP")]
)
def test_without_such_an_ap_the_runs_own_matches_are_interpolated(options, name):
    found = result(4, **options)
    curves, own = precision_recall(found.details.ranking), found.curves.per_class["car"]
    expected = [own.precision[own.recall >= level].max(initial=0) for level in np.linspace(0, 1, 101)]
    assert curves.name == name
    np.testing.assert_allclose(curves.precision[1, 1:-1], expected)


@pytest.mark.parametrize(
    ("classes", "threshold", "end"),
    [(19, 0.05, 0.1), (20, 0.05, 0.11), (40, 0.05, 0.12), (20, 0.125, 0.14), (3, 0.9, 0.12)],
)
def test_the_mean_precision_ends_when_over_a_twentieth_of_the_classes_run_out(classes, threshold, end):
    boxes, labels = [[20 * n, 0, 20 * n + 10, 10] for n in range(classes)], list(range(classes))
    scores = [0.1 + n / 100 for n in labels]
    found = de.evaluate([{"boxes": boxes, "labels": labels}], [{"boxes": boxes, "labels": labels, "scores": scores}])
    assert mean_precision_end(found.details.ranking, threshold) == pytest.approx(end)
