"""The figures show the result's own numbers, and say what they leave out."""

import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.legend import Legend

import detect_eval as de
from detect_eval import plots
from detect_eval.evaluation import evaluate_dataset
from detect_eval.messages import counted
from detect_eval.options.output import FigureOptions, LookOptions
from detect_eval.options.run import Options
from detect_eval.plots.catalogue import drawers
from detect_eval.plots.lines import thinned
from detect_eval.plots.style import COLOURS, Style, in_two_lines, line_look, shortened
from tests.command import refused
from tests.plots.legibility import faults, words
from tests.plots.results import dataset, figures, legend, names, result
from tests.scenes import box, coco_pair, evaluate

DEFAULT = [
    *("confusion_matrix", "confusion_matrix_normalised", "f1_curve", "precision_curve", "recall_curve"),
    "precision_recall_curve",
]


def table(ax):
    """The cells' texts by the labels of their row and column."""
    rows = dict(zip(ax.get_yticks(), (" ".join(t.get_text().split()) for t in ax.get_yticklabels()), strict=True))
    columns = dict(zip(ax.get_xticks(), (" ".join(t.get_text().split()) for t in ax.get_xticklabels()), strict=True))
    cells = [text for text in ax.texts if text.get_gid() != "conditions"]
    return {(rows[text.get_position()[1]], columns[text.get_position()[0]]): text.get_text() for text in cells}


def test_the_matrix_shows_each_count_in_its_cell():
    ax = plots.confusion_matrix(result(4))
    cells = result(4).confusion_matrix().cells()
    assert table(ax) == {
        (c.predicted or "background (missed)", c.truth or "background (false alarm)"): str(c.boxes) for c in cells
    }
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("Predicted", "Ground truth")
    shaded = [path.get_extents() for path in ax.collections[0].get_paths()[3:]]
    assert all(cell.contains(*text.get_position()) for cell, text in zip(shaded, ax.texts[:-1], strict=True))


@pytest.mark.parametrize("classes", [80, 1203])
def test_merging_keeps_the_totals_and_the_largest_confusion(classes):
    matrix = result(classes).confusion_matrix()
    ax = plots.confusion_matrix(result(classes))
    cells = {cell: int(text) for cell, text in table(ax).items()}
    shown = {label.get_text() for label in ax.get_yticklabels()} & set(matrix.classes)
    assert sum(cells.values()) == matrix.total
    for name in shown:
        label = matrix.classes.index(name)
        assert sum(count for (_, column), count in cells.items() if column == name) == matrix.counts[:, label].sum()
        assert sum(count for (row, _), count in cells.items() if row == name) == matrix.counts[label].sum()
    largest = matrix.largest_confusions(1)[0]
    assert cells[largest.predicted, largest.truth] == largest.boxes
    hidden = sum(cell.boxes for cell in matrix.largest_confusions() if not {cell.predicted, cell.truth} & shown)
    assert f"{len(shown)} most confused of {classes:,} classes" in words(ax)
    assert f"{counted(hidden, 'confusion')} in the rest." in plots.caption(ax)


def test_a_classifiers_matrix_normalises_either_way():
    matrix = de.ConfusionMatrix.from_counts([[999, 30], [1, 10]], ["a", "b"])
    by_column, by_row = (plots.confusion_matrix(matrix, normalise=by) for by in ("column", "row"))
    assert table(by_column) == {("a", "a"): ">99%", ("b", "a"): "<1%", ("a", "b"): "75%", ("b", "b"): "25%"}
    assert table(by_row) == {("a", "a"): "97%", ("a", "b"): "3%", ("b", "a"): "9%", ("b", "b"): "91%"}
    assert "Ground truth (% of column)" in words(by_column)
    assert "Predicted (% of row)" in words(by_row)
    assert "missed" not in words(by_row)
    assert faults(by_row) == []


def test_the_matrix_at_another_threshold():
    ax = plots.confusion_matrix(result(4), threshold=0.9)
    assert table(ax)["person", "person"] == str(result(4).confusion_matrix(0.9).counts[0, 0])
    assert "Threshold 0.9, IoU 0.5, COCO protocol." in words(ax)


@pytest.mark.parametrize(
    "options", [{}, {"threshold": 0.8}, {"threshold": 1.5}, {"min_precision": 0.9}, {"beta": 2}, {"per_class": True}]
)
def test_the_legend_is_true_however_the_threshold_was_chosen(options):
    evaluated = result(4, **options)
    f1 = evaluated.confusion_matrix(evaluated.threshold).per_class.mean.f1
    ax = plots.f1_curve(evaluated)
    assert legend(ax)[0] == f"mean {f1:.2f} at {evaluated.threshold}"
    assert (f"mean {evaluated.mean.f1:.2f} at per-class thresholds" in legend(ax)) == ("per_class" in options)
    assert faults(ax) == []


def test_the_bold_line_is_the_average_that_chose_the_threshold():
    evaluated = result(80, average="micro")
    assert legend(plots.f1_curve(evaluated))[0] == f"micro {evaluated.micro.f1:.2f} at {evaluated.threshold}"


def test_the_f1_figure_marks_the_uncertainty_on_request():
    uncertainty = result(4).deployment.uncertainty
    shown = words(plots.f1_curve(result(4), uncertainty_marks=True))
    for interval in (uncertainty.f1, uncertainty.threshold, uncertainty.near_best):
        assert f"{interval.low:.2f}–{interval.high:.2f}" in shown
    assert f"cross-validated {uncertainty.cross_validated_f1:.2f}" in shown
    assert len(legend(plots.f1_curve(result(4, resamples=0), uncertainty_marks=True))) == 1


def test_the_plain_f1_figure_has_the_mean_with_its_band_and_the_optimum():
    ax, band = plots.f1_curve(result(4)), result(4).deployment.f1_band
    assert legend(ax) == [f"mean {result(4).mean.f1:.2f} at {result(4).threshold}", "95% band"]
    (outline,) = ax.collections[0].get_paths()
    assert {*outline.vertices[:, 1]} == {*band.low, *band.high}


@pytest.mark.slow
def test_ultralytics_own_matrix_is_drawn_too():
    evaluated = result(4, protocol="ultralytics")
    ax = figures(evaluated)["benchmark_matrix"]
    assert list(table(ax).values()) == [str(cell.boxes) for cell in evaluated.benchmark_matrix.cells()]
    assert f"Threshold {evaluated.benchmark_matrix.threshold}," in words(ax)


def test_the_drawn_steps_agree_with_the_matrix_for_scores_outside_0_to_1():
    data = dataset(4, images=20)
    data = replace(data, predictions=replace(data.predictions, score=np.round(data.predictions.score * 30 - 12)))
    evaluated = evaluate_dataset(data, Options(resamples=0))
    ax = plots.f1_curve(evaluated)
    assert ax.get_xlim() == (-20, 20)
    x, y = ax.lines[0].get_path().vertices.T
    level = x[:-1] > x[1:]
    assert level.sum() > 20
    for threshold, drawn in zip(((x[:-1] + x[1:]) / 2)[level], y[1:][level], strict=True):
        assert drawn == pytest.approx(evaluated.confusion_matrix(threshold).per_class.mean.f1)


def faint_lines(ax):
    return [
        path
        for lines in ax.collections
        if type(lines) is LineCollection and lines.get_alpha()
        for path in lines.get_segments()
    ]


def all_legends(ax):
    return [text.get_text() for found in ax.findobj(Legend) for text in found.get_texts()]


@pytest.mark.parametrize("measure", ["f1", "precision", "recall"])
def test_every_class_has_a_faint_line_through_its_true_values(measure):
    evaluated = result(20)
    ax = getattr(plots, f"{measure}_curve")(evaluated)
    lines = faint_lines(ax)
    assert len(lines) == np.count_nonzero(evaluated.per_class.objects) == 20
    assert "20 classes" in all_legends(ax)
    for label in (0, 7, 19):
        for threshold, drawn in lines[label][::9]:
            assert drawn == pytest.approx(getattr(evaluated.confusion_matrix(threshold).per_class, measure)[label])


def test_classes_can_be_picked_out():
    evaluated = result(20)
    ax = plots.f1_curve(evaluated, highlight="Dog, car")
    f1 = dict(zip(evaluated.classes, evaluated.per_class.f1, strict=True))
    assert {f"dog ({f1['dog']:.2f})", f"car ({f1['car']:.2f})", "18 other classes"} <= set(all_legends(ax))
    assert len(faint_lines(ax)) == 18
    with_comma = result(4, "long")
    assert "3 other classes" in all_legends(plots.f1_curve(with_comma, highlight=with_comma.classes[0]))


def test_a_class_without_a_line_is_not_in_the_legend():
    objects = [box("cat", 0, 0, 9, 9), box("cat", 20, 20, 29, 29), box("dog", 40, 40, 49, 49)]
    ax = plots.precision_curve(evaluate(objects, [box("cat", 0, 0, 9, 9, 0.9), box("cat", 20, 20, 29, 29, 0.6)]))
    assert [text[:3] for text in all_legends(ax) if text[:3] in ("cat", "dog")] == ["cat"]
    assert "Too few points for a line: 1 class." in plots.caption(ax)


def test_predictions_of_one_score_still_have_their_operating_point():
    evaluated = evaluate([box("cat", 0, 0, 9, 9)], [box("cat", 0, 0, 9, 9, 1.0), box("cat", 20, 20, 29, 29, 1.0)])
    assert legend(plots.precision_curve(evaluated))[0] == f"mean 0.50 at {evaluated.threshold}"


def test_the_precision_figure_shows_the_micro_curve_too():
    evaluated = result(80)
    ax = plots.precision_curve(evaluated)
    scores = {"mean": evaluated.mean, "micro": evaluated.micro}
    assert legend(ax)[:2] == [
        f"{name} {value.precision:.2f} at {evaluated.threshold}" for name, value in scores.items()
    ]
    ends = [line.get_ydata()[-1] for line in ax.lines if line.get_drawstyle() == "steps-post"]
    assert ends == [evaluated.curves.mean.precision[-1], evaluated.curves.micro.precision[-1]]


@pytest.mark.parametrize("classes", [4, 20])
def test_curves_start_at_the_lowest_score_and_say_so(classes):
    data = dataset(classes)
    data = replace(data, predictions=data.predictions.take(data.predictions.score >= 0.25))
    evaluated = evaluate_dataset(data, Options(resamples=0))
    lowest = evaluated.details.lowest_score
    for draw in (plots.f1_curve, plots.precision_curve, plots.recall_curve):
        ax = draw(evaluated)
        starts = [line.get_xdata().min() for line in ax.lines if line.get_drawstyle() == "steps-post"]
        assert {*starts, *(path[:, 0].min() for path in faint_lines(ax))} == {lowest}
        assert ax.get_xlabel() == f"Confidence threshold (lowest score {lowest:.3g})"


@pytest.mark.slow
def test_the_whole_matrix_on_request():
    matrix = result(80).confusion_matrix()
    ax = plots.confusion_matrix(result(80), matrix_classes="all")
    assert table(ax) == {
        (c.predicted or "background (missed)", c.truth or "background (false alarm)"): str(c.boxes)
        for c in matrix.cells()
    }
    assert faults(ax) == []


@pytest.mark.slow
def test_a_whole_matrix_without_room_for_numbers_has_a_key():
    ax = plots.confusion_matrix(result(100), matrix_classes="all", normalise="column", figure_width="page")
    assert ax.figure.get_figwidth() == 6.75
    assert len(ax.get_xticks()) == 101
    assert legend(ax)[:4] == ["1", "10", "30", "100"]
    assert [fault for fault in faults(ax) if not fault.endswith(" pt")] == []


def test_chosen_classes_keep_their_order_and_the_totals():
    ax = plots.confusion_matrix(result(20), matrix_classes=["dog", "person"])
    assert [label.get_text() for label in ax.get_yticklabels()][:3] == ["dog", "person", "18 others"]
    assert sum(map(int, table(ax).values())) == result(20).confusion_matrix().total


def test_empty_classes_are_left_out_unless_all_are_asked_for():
    evaluated = evaluate([box("dog", 0, 0, 9, 9)], [box("dog", 0, 0, 9, 9, 0.9)])
    ax, whole = plots.confusion_matrix(evaluated), plots.confusion_matrix(evaluated, matrix_classes="all")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["dog", "background\n(missed)"]
    assert table(ax) == table(whole) == {("dog", "dog"): "1"}
    assert "Left out: 2 empty classes." in plots.caption(ax)
    assert len(whole.get_yticks()) == 4


def test_the_order_by_confusion_puts_each_family_together():
    rng = np.random.default_rng(0)
    family = rng.permutation(np.arange(18) // 3)
    counts = (
        (family[:, None] == family) * rng.integers(10, 20, (18, 18)) + rng.integers(0, 2, (18, 18)) + 90 * np.eye(18)
    )
    ax = plots.confusion_matrix(de.ConfusionMatrix.from_counts(counts), matrix_order="confusion", matrix_classes="all")
    order = [int(label.get_text()) for label in ax.get_yticklabels()]
    assert np.count_nonzero(np.diff(family[order])) == 5
    assert table(ax) == {(str(row), str(column)): f"{counts[row, column]:.0f}" for row, column in np.argwhere(counts)}


@pytest.mark.slow
def test_without_the_grey_line_the_caption_still_has_the_conditions():
    shown, hidden = figures(result(4)), figures(result(4), conditions=False)
    for name, ax in hidden.items():
        assert "COCO protocol" not in words(ax)
        assert "IoU 0.5, COCO protocol." in plots.caption(ax)
        assert plots.caption(ax) == plots.caption(shown[name])
        assert ax.figure.get_figheight() < shown[name].figure.get_figheight()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"figures": "Per-Class, f1_curve"}, ["f1_curve", "per_class"]),
        ({"figures": ["none"]}, []),
        ({"figures": "default,error_types"}, [*DEFAULT, "error_types"]),
        ({"example_count": 2, "highlight": "dog"}, [*DEFAULT, "examples"]),
    ],
)
def test_figures_can_be_chosen(options, expected):
    assert list(drawers(result(4), FigureOptions.of(options))) == expected


def test_many_classes_name_the_worst_and_count_the_rest():
    evaluated = result(1203)
    counts = evaluated.per_class
    worst = evaluated.classes[np.where(counts.objects >= 10, counts.f1, 2).argmin()]
    ax = plots.per_class(evaluated)
    shown = plots.caption(ax)
    assert worst in words(ax)
    assert f"Best and worst of {np.count_nonzero(counts.objects):,} classes (10+ objects)." in shown
    *rows, mean = (label.get_text() for label in ax.get_yticklabels())
    assert mean == "mean"
    classes = [int(row.split()[0]) if re.fullmatch(r"\d+ others", row) else 1 for row in rows]
    assert sum(classes) == np.count_nonzero(counts.objects)


def test_bars_and_points_are_the_results_numbers():
    evaluated = result(4)
    confusions = evaluated.confusion_matrix().largest_confusions()
    ax = plots.top_confusions(evaluated)
    assert [bar.get_width() for bar in ax.patches] == [cell.boxes for cell in confusions]
    assert [t.get_text() for t in ax.get_yticklabels()] == [f"{c.truth} → {c.predicted}" for c in confusions]
    widths = [bar.get_width() for bar in plots.per_class(evaluated).patches]
    assert widths == pytest.approx([*sorted(evaluated.per_class.f1, reverse=True), evaluated.mean.f1])
    bins = evaluated.deployment.calibration
    np.testing.assert_allclose(plots.reliability(evaluated).lines[0].get_data(), [bins.mean_score, bins.precision])


def test_the_mean_row_counts_a_class_that_keeps_nothing():
    objects = [box("cat", 0, 0, 9, 9), box("dog", 40, 40, 49, 49)]
    ax = plots.per_class(evaluate(objects, [box("cat", 0, 0, 9, 9, 0.9)]))
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), [1, np.nan, 0.5])
    assert "Left out: 1 class with no objects." in plots.caption(ax)


@pytest.mark.slow
def test_every_figure_states_its_conditions():
    evaluated = result(4, threshold=0.25, iou=0.6, protocol="voc", matching="class-blind")
    for ax in figures(evaluated, all_outputs=True).values():
        assert "Threshold 0.25 (as given), IoU 0.6, VOC protocol, class-blind matching." in plots.caption(ax)
        assert grey_line(ax) == "Threshold 0.25, IoU 0.6, VOC protocol, class-blind matching."


def grey_line(ax):
    (text,) = (text.get_text() for text in ax.texts if text.get_gid() == "conditions")
    return text


def test_the_grey_line_keeps_what_fits_on_one_line():
    evaluated = result(4, threshold=0.25, matching="class-blind", min_size=2)
    whole = "Threshold 0.25 (as given), IoU 0.5, COCO protocol, class-blind matching, nothing under 2 px."
    assert grey_line(plots.f1_curve(evaluated, figure_width="page")) == whole
    assert grey_line(plots.f1_curve(evaluated, figure_width=2)) == "Threshold 0.25, IoU 0.5, …"


@pytest.mark.parametrize("options", [{}, {"average": "micro"}, {"per_class": True}, {"protocol": "voc07"}])
def test_the_bold_precision_recall_curve_encloses_the_map_in_its_legend(options):
    evaluated = result(80, **options)
    ax, ap = plots.precision_recall_curve(evaluated), np.nanmean(evaluated.ap.per_class_50)
    recall, precision = ax.lines[0].get_data()
    assert np.trapezoid(precision, recall) == pytest.approx(ap)
    assert precision[0] > 0.8 and (np.diff(precision) <= 1e-12).all()
    assert legend(ax)[0].endswith(f" {ap:.3f}")
    scores = evaluated.micro if "average" in options else evaluated.mean
    assert ax.lines[-1].get_xydata().tolist() == [[scores.recall, scores.precision]]


def test_the_mean_precision_ends_where_classes_run_out_and_the_micro_average_goes_on():
    evaluated = result(80)
    mean, micro = (line for line in plots.precision_curve(evaluated).lines if line.get_drawstyle() == "steps-post")

    def classes_without_predictions(threshold):
        counts = evaluated.confusion_matrix(threshold).per_class
        return np.count_nonzero((counts.tp + counts.fp == 0) & (counts.objects > 0))

    end = mean.get_xdata().max()
    allowed = classes_without_predictions(evaluated.threshold) + np.count_nonzero(evaluated.per_class.objects) // 20
    assert classes_without_predictions(end) <= allowed < classes_without_predictions(np.nextafter(end, 1))
    assert mean.get_ydata()[0] == pytest.approx(evaluated.confusion_matrix(end).per_class.mean.precision)
    assert evaluated.curves.micro.threshold[0] in micro.get_xdata()


def test_a_single_class_in_use_is_drawn_once():
    evaluated = evaluate([box("cat", 0, 0, 9, 9)], [box("cat", 0, 0, 9, 9, 0.9), box("cat", 20, 20, 29, 29, 0.3)])
    assert len(evaluated.classes) > 1
    assert sum(line.get_drawstyle() == "steps-post" for line in plots.precision_curve(evaluated).lines) == 1


def test_thinning_keeps_the_ends_and_the_extremes():
    rng = np.random.default_rng(0)
    x, y = np.sort(rng.random(100_000))[::-1], rng.random(100_000)
    y[:5] = np.nan
    kept = thinned(x, y)
    assert len(kept) < 2500
    assert {5, np.nanargmax(y), np.nanargmin(y), len(x) - 1} <= set(kept)
    assert not np.isnan(y[kept]).any()


@pytest.mark.parametrize("fit", [shortened, in_two_lines])
@pytest.mark.parametrize("kind", ["long", "scripts", "markup"])
def test_shortened_names_fit_and_stay_distinct(fit, kind):
    listed = [*names(kind, 30), *(f"{'x' * 30} {a} {'y' * 30} {b} {'z' * 30}" for a in "ab" for b in "cd")]
    style = Style.of(LookOptions(), listed)
    labels = fit(listed, 50, style)
    assert len(set(labels)) == len(listed)
    assert max(map(style.measure, labels)) <= 50


def test_lines_differ_in_greyscale():
    assert len({line_look(number)["linestyle"] for number in range(len(COLOURS))}) == len(COLOURS)


@pytest.mark.parametrize(
    ("call", "code", "named"),
    [
        (lambda: plots.f1_curve(result(4).confusion_matrix()), "wrong-type", "ConfusionMatrix"),
        (lambda: plots.confusion_matrix(np.eye(2)), "wrong-type", "ndarray"),
        (lambda: plots.confusion_matrix(result(4), normalise="true"), "invalid-option", "--normalise"),
        (lambda: plots.top_confusions(result(4).confusion_matrix(), threshold=0.5), "option-without-effect", "--thr"),
        (lambda: plots.f1_curve(result(4), figure_width="wide"), "invalid-option", "wide"),
        (lambda: plots.f1_curve(result(4), font_size=5), "invalid-option", "font.size"),
        (lambda: plots.f1_curve(result(4), font_size=20, figure_width="column"), "conflicting-options", "--font-size"),
        (lambda: plots.f1_curve(result(4), font="DejaVu Serf"), "unknown-font", "'DejaVu Serif'"),
        (lambda: plots.save(plots.reliability(result(4)), "figure.jpg"), "unknown-file-type", "figure.jpg"),
        (lambda: FigureOptions.of({"figure_formats": "pdf,jpg"}), "invalid-option", "jpg"),
        (lambda: plots.f1_curve(result(4), highlight="persn"), "unknown-class", "--highlight.*'person'"),
        (lambda: plots.f1_curve(result(20), highlight=result(20).classes[:9]), "too-many-classes", "--highlight"),
        (lambda: plots.confusion_matrix(result(1203), matrix_classes="all"), "too-many-classes", "--matrix-classes"),
        (lambda: plots.confusion_matrix(result(4), matrix_order="size"), "invalid-option", "size"),
        (lambda: plots.benchmark_matrix(result(4)), "needs-ultralytics-protocol", "--protocol ultralytics"),
        (lambda: figures(result(4), figures="f2_curve"), "unknown-figure", "f2_curve"),
        (lambda: figures(result(4), figures="gains"), "unknown-figure", "gains"),
        (lambda: figures(result(4), figures="per_class", highlight="dog"), "option-without-effect", "--highlight"),
        (lambda: plots.ap_curve(result(4), ap_class="dog", highlight="car"), "option-without-effect", "--highlight"),
    ],
)
def test_bad_input_is_refused(call, code, named):
    with refused(named, code=code):
        call()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "absent", "says"), [("lvis", [], True), ("lvis", [2], False), ("coco", [], False)]
)
def test_figures_that_count_errors_say_which_lvis_ignores(protocol, absent, says):
    truth, found = coco_pair(
        [box("cat", 0, 0, 50, 50)], [box("cat", 0, 0, 50, 50, 0.7), box("dog", 60, 0, 90, 50, 0.8)]
    )
    truth["images"][0] |= {"neg_category_ids": absent, "not_exhaustive_category_ids": []}
    run = de.evaluate(truth, found, protocol=protocol, resamples=0)
    compared = de.compare(truth, {"a": found[:1], "b": found}, protocol=protocol, resamples=0)
    drawn = [draw(run) for draw in (plots.confusion_matrix, plots.top_confusions, plots.reliability, plots.froc)]
    for ax in (*drawn, plots.matrix_difference(compared)):
        assert ("not fully checked for their class" in plots.caption(ax)) == says
        assert faults(ax) == []
