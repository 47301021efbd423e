import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import detect_eval as de
from detect_eval import plots
from tests.command import refused
from tests.comparison.test_compare import NEW, OLD, TRUTH
from tests.comparison.test_output import comparison_of
from tests.plots.legibility import faults, words
from tests.plots.results import figures as all_figures
from tests.text.markup import AWKWARD

DRAWERS = (plots.f1_curves, plots.precision_recall_curves, plots.gains, plots.class_gains, plots.matrix_difference)
LONG = [f"yolo11x_imgsz1280_lr0.0{number}_mosaic_$copy$_paste_finetuned" for number in range(8)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "classes", "width"),
    [
        ("ab", ["one"], None),
        (["_a", "$b$", "кот"], AWKWARD[:4], "slide"),
        (LONG, [f"a rather long name for class number {number}" for number in range(80)], "column"),
        ("abc", [f"c{number}" for number in range(1_203)], "page"),
    ],
)
def test_no_text_overlaps_or_is_cut(names, classes, width):
    comparison = comparison_of(names, classes, images=80)
    assert [fault for draw in DRAWERS for fault in faults(draw(comparison, figure_width=width))] == []


@pytest.mark.parametrize("draw", DRAWERS)
def test_a_figure_draws_on_the_given_axes_and_states_its_rules(draw):
    ax, settings = Figure((6, 5)).add_subplot(), dict(matplotlib.rcParams)
    assert draw(comparison_of("ab"), ax=ax) is ax
    assert "IoU 0.5, COCO protocol" in words(ax)
    assert dict(matplotlib.rcParams) == settings
    with refused(code="wrong-type"):
        draw("metrics.json")


@pytest.mark.slow
def test_the_figures_show_the_comparisons_numbers():
    comparison = de.compare(TRUTH, {"old": OLD, "new": NEW})
    pair = comparison.difference()

    ax = plots.f1_curves(comparison)
    peaks = [np.nanmax(line.get_ydata()) for line in ax.lines if line.get_drawstyle() == "steps-post"]
    assert peaks == pytest.approx([result.mean.f1 for result in comparison.results.values()])

    curves = [line.get_data() for line in plots.precision_recall_curves(comparison).lines[:2]]
    assert [np.trapezoid(y, x) for x, y in curves] == pytest.approx(
        [r.coco["AP50"] for r in comparison.results.values()]
    )

    intervals = [lines.get_segments()[0][:, 0].tolist() for lines in plots.gains(comparison).collections]
    assert intervals == [[gain.low, gain.high] for gain in (pair.f1, pair.map)]

    bars = [bar.get_width() for bar in plots.class_gains(comparison).patches]
    assert bars == pytest.approx([*sorted(pair.class_f1, reverse=True), pair.f1.value])

    ax = plots.matrix_difference(comparison)
    cells = [int(text.get_text().replace("−", "-")) for text in ax.texts if text.get_text()[:1] in ("+", "−")]
    assert cells == pair.matrix.values.tolist()


def test_captions_say_when_classes_are_merged():
    comparison = comparison_of("ab", [f"c{number}" for number in range(80)], images=200)
    assert "Best and worst of " in plots.caption(plots.class_gains(comparison))
    assert "of 80 classes" in plots.caption(plots.matrix_difference(comparison))


@pytest.mark.slow
def test_a_model_against_itself_has_nothing_to_shade():
    figures = all_figures(de.compare(TRUTH, [NEW, NEW]))
    assert "The two matrices are the same." in words(figures["matrix_difference"])
    assert [fault for ax in figures.values() for fault in faults(ax)] == []


def test_of_several_models_each_gets_its_own_figures():
    figures = all_figures(comparison_of(["first", "second", "third"]))
    assert plots.caption(figures["class_gains_2"]).count("second (at 0.") == 1
    assert plots.caption(figures["matrix_difference_3"]).count("third (at 0.") == 1
