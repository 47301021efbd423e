"""The figures that take one model or several: AP's own curve, false alarms per image, and error types."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import detect_eval as de
from detect_eval import plots
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from tests.command import refused
from tests.plots.legibility import faults, words
from tests.plots.results import dataset, figures, legend, result
from tests.real_data import ROOT
from tests.scenes import box, evaluate

SAMPLE = ROOT / "sample_data"
DRAWERS = (plots.ap_curve, plots.froc, plots.miss_rate, plots.error_types)


def area(line):
    return np.trapezoid(line.get_ydata(), line.get_xdata())


@pytest.mark.parametrize(
    ("options", "name", "error"),
    [
        ({}, "AP50", 1e-12),
        ({"iou": 0.75}, "AP75", 1e-12),
        ({"protocol": "voc07"}, "AP", 1e-12),
        ({"protocol": "voc"}, "AP", 1e-3),
        ({"protocol": "ultralytics"}, "AP50", 1e-9),
    ],
)
def test_the_area_under_the_curve_is_the_ap_in_the_legend(options, name, error):
    evaluated = result(4, **options)
    ap = evaluated.ap.by_iou[evaluated.iou]
    ax = plots.ap_curve(evaluated)
    assert legend(ax) == [f"m{name} {ap:.3f}"]
    assert area(ax.lines[0]) == pytest.approx(ap, abs=error)
    assert np.mean([area(line) for line in ax.lines[1:]]) == pytest.approx(ap, abs=error)


def test_the_curve_of_one_class():
    evaluated = result(20)
    ax, ap = plots.ap_curve(evaluated, ap_class="dog"), evaluated.ap.per_class_50[evaluated.classes.index("dog")]
    assert legend(ax) == [f"AP50 {ap:.3f}"]
    assert [area(line) for line in ax.lines] == pytest.approx([ap])
    with refused("--ap-class", code="invalid-option"):
        plots.ap_curve(evaluated, ap_class="dog,car")


def test_froc_passes_through_the_matrixs_counts():
    evaluated = result(4, images=20)
    recall, missed = plots.froc(evaluated), plots.miss_rate(evaluated)
    assert recall.get_xscale() == "log"
    x, y = recall.lines[0].get_data()
    assert x[0] < x[1] and y[0] > 0
    for threshold in (0.6, 0.5, 0.2):
        counts = evaluated.confusion_matrix(threshold).per_class
        at_that_rate = y[np.isclose(x, counts.fp.sum() / 20)]
        assert at_that_rate.min() - 1e-9 <= counts.micro.recall <= at_that_rate.max() + 1e-9
    np.testing.assert_allclose(missed.lines[0].get_ydata(), 1 - y, atol=1e-12)
    assert recall.lines[1].get_xydata()[0] == pytest.approx([evaluated.per_class.fp.sum() / 20, evaluated.micro.recall])
    assert legend(missed) == [f"log-average miss rate {evaluated.miss_rate.log_average:.3f}"]


def test_froc_says_what_it_lacks_where_empty_images_are_unknown():
    data = dataset(4)
    # The first image is known only because something was predicted on it.
    objects = data.objects.take(np.flatnonzero(data.objects.image))
    data = replace(data, objects=objects, images=replace(data.images, complete=False))
    ax = plots.froc(evaluate_dataset(data, Options(resamples=0)))
    assert "--image-list" in words(ax)
    assert not ax.lines


def test_error_types_show_each_gain_in_points():
    ax, kinds = plots.error_types(result(4)), result(4).explanation.error_types
    assert [label.get_text() for label in ax.get_yticklabels()] == list(kinds)
    assert ax.get_xlabel().startswith("mAP50 gained")
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([100 * kind.ap_gain for kind in kinds.values()])


@pytest.mark.parametrize("draw", DRAWERS)
def test_they_are_legible_also_with_nothing_to_show(draw):
    sources = [result(80, "long"), evaluate([box("cat", 0, 0, 9, 9)], []), evaluate([], [box("cat", 0, 0, 9, 9, 0.5)])]
    assert [fault for source in sources for fault in faults(draw(source))] == []
    assert faults(draw(result(4, "markup"), figure_width=2)) == []
    with refused(code="wrong-type"):
        draw("metrics.json")


@cache
def seeds():
    runs = {name: sorted(SAMPLE.glob(f"runs/{name}/*/predictions.json")) for name in ("base", "ours")}
    truth = SAMPLE / "ground_truth.json"
    return de.compare(truth, {name: [de.evaluate(truth, path) for path in paths] for name, paths in runs.items()})


@pytest.mark.slow
def test_seeds_give_a_mean_curve_with_a_band_of_one_deviation():
    ax, runs = plots.f1_curves(seeds()), seeds().runs["ours"]
    x, y = ax.lines[1].get_data()
    outline = ax.collections[1].get_paths()[0].vertices
    for index in range(10, len(x), 97):
        f1 = [run.confusion_matrix(x[index]).per_class.mean.f1 for run in runs]
        # The drawn curves are thinned, and so may be off by a step.
        assert y[index] == pytest.approx(np.mean(f1), abs=0.004)
        assert np.ptp(outline[outline[:, 0] == x[index], 1]) == pytest.approx(2 * np.std(f1, ddof=1), abs=0.008)
    best = [run.mean.f1 for run in runs]
    assert legend(ax)[1] == f"ours {np.mean(best):.3f} ± {np.std(best, ddof=1):.3f}"
    assert "of 3 seeds" in plots.caption(ax)


def test_the_area_under_the_seeds_mean_is_their_mean_ap():
    ax = plots.ap_curve(seeds(), ap_class="dime")
    expected = [np.mean([run.ap.per_class_50[2] for run in runs]) for runs in seeds().runs.values()]
    assert [area(line) for line in ax.lines] == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
def test_every_figure_of_seeds_is_legible():
    drawn = figures(seeds(), figures="all")
    assert len(drawn) == 10
    assert {name: found for name, ax in drawn.items() if (found := faults(ax))} == {}
