"""No text overlaps, is cut or is too small, whatever the classes, the names and the width."""

import pytest
from matplotlib.figure import Figure

from detect_eval import plots
from tests.plots.legibility import faults, words
from tests.plots.results import figures, result
from tests.scenes import box, evaluate


def all_faults(evaluated, **options):
    found = {name: faults(ax) for name, ax in figures(evaluated, all_outputs=True, **options).items()}
    return {name: listed for name, listed in found.items() if listed}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "names", "options"),
    [
        (1, "long", {}),
        (4, "words", {"figure_width": "column", "figure_title": "A title so long that it needs a second line, at $5"}),
        (4, "markup", {"figure_width": 2}),
        (8, "long", {"figure_width": "slide"}),
        (20, "scripts", {"figure_width": "page", "normalise": "row"}),
        (20, "markup", {"figure_width": "column", "font": "DejaVu Serif", "font_size": 11}),
        (80, "plain", {}),
        (1203, "long", {"figure_width": "column"}),
    ],
)
def test_every_figure_is_legible(classes, names, options):
    assert all_faults(result(classes, names), **options) == {}


CAT, FOUND = box("cat", 0, 0, 9, 9), box("cat", 0, 0, 9, 9, 0.8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objects", "predictions", "figure", "sentence"),
    [
        ([CAT], [], plots.f1_curve, "There are no predictions."),
        ([], [FOUND], plots.recall_curve, "There are no objects."),
        ([], [], plots.confusion_matrix, "No threshold"),
        ([CAT], [FOUND], plots.top_confusions, "No class was taken for another."),
        ([CAT], [box("cat", 0, 0, 9, 9, -3250.5), box("dog", 0, 0, 9, 9, 88)], plots.reliability, "outside 0 to 1"),
    ],
)
def test_an_empty_figure_says_why(objects, predictions, figure, sentence):
    evaluated = evaluate(objects, predictions)
    assert sentence in words(figure(evaluated))
    assert all_faults(evaluated) == {}


@pytest.mark.slow
@pytest.mark.parametrize("layout", [None, "constrained", "tight"])
def test_plots_share_the_users_figure(layout):
    figure = Figure(figsize=(8, 7), layout=layout)
    drawers = (plots.confusion_matrix, plots.f1_curve, plots.per_class, plots.top_confusions)
    for draw, ax in zip(drawers, figure.subplots(2, 2).flat, strict=True):
        assert draw(result(20, "markup"), ax=ax) is ax
    assert faults(figure) == []
    assert tuple(figure.get_size_inches()) == (8, 7)


@pytest.mark.parametrize("draw", [plots.f1_curve, plots.confusion_matrix, plots.per_class])
def test_a_title_collides_with_nothing_on_a_new_figure(draw):
    ax = draw(result(4), figure_title="Ours")
    ax.set_title("A title\nof two lines")
    assert faults(ax) == []
    assert all(text in words(ax) for text in ("Ours", "of two lines", "COCO protocol"))


@pytest.mark.slow
@pytest.mark.parametrize("layout", [None, "constrained"])
def test_a_title_collides_with_nothing_on_the_users_axes(layout):
    figure = Figure(figsize=(8, 4), layout=layout)
    before, after = figure.subplots(1, 2)
    before.set_title("Set before", loc="left")
    plots.f1_curve(result(4), before)
    plots.confusion_matrix(result(4), after).set_title("Set after")
    assert faults(figure) == []
    assert "Set before" in words(figure)


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda ax: ax.texts[0].set_position(ax.texts[1].get_position()), "overlaps"),
        (lambda ax: ax.set_ylabel("Predicted" * 12), "is cut"),
        (lambda ax: ax.texts[0].set_fontsize(6), "is 6 pt"),
        (lambda ax: ax.texts[0].set_text("123456789012"), "crosses the edge"),
    ],
)
def test_the_check_finds_each_kind_of_fault(spoil, fault):
    ax = plots.confusion_matrix(result(4))
    spoil(ax)
    assert any(fault in sentence for sentence in faults(ax))
