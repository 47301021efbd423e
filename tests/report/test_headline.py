"""The top of a run's page, the threshold, and finding a class."""

import re

import pytest

from benchmarks.synthetic import Workload, generate
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from detect_eval.text.words import decimal
from tests.report.browser import captions, listed_files, table
from tests.report.runs import SAMPLE, sample
from tests.scenes import box, evaluate

pytestmark = pytest.mark.slow


def test_per_class_thresholds_under_a_floor_are_on_the_first_screen(show):
    result = sample(per_class=True, min_precision=0.95, resamples=200)
    page, thresholds = show(result), result.details.class_thresholds.tolist()
    chips = page.locator("#class-thresholds li")
    assert chips.all_inner_texts() == [f"{name} {own}" for name, own in zip(result.classes, thresholds, strict=True)]
    assert chips.last.bounding_box()["y"] < 450
    assert [float(row[1]) for row in table(page, "#class-table tbody tr")] == thresholds


def test_under_a_floor_no_range_is_offered_that_breaks_it(show):
    assert "within 1%" in show(sample(resamples=200)).text_content("header")
    assert "within 1%" not in show(sample(min_precision=0.9, resamples=200)).text_content("header")


def test_any_of_many_classes_is_found_however_it_is_typed(show):
    result = evaluate_dataset(generate(Workload(300, 1_203, 12, 40)), Options(resamples=0))
    page, matrix = show(result), result.confusion_matrix()
    assert page.locator("#matrix tbody tr").count() < 20
    assert sum(int(text.replace(",", "")) for text in page.locator("#matrix button").all_inner_texts()) == matrix.total
    rare = max((cell.truth for cell in matrix.largest_confusions()), key=result.classes.index)
    page.fill("#find", f" {rare.upper().replace(' ', '')}")
    page.press("#find", "Enter")
    assert page.inner_text("#found-class h3") == f"Errors of {rare}"
    own = [cell.boxes for cell in matrix.cells() if (cell.predicted == rare) != (cell.truth == rare)]
    assert sorted(map(int, page.locator("#found-class b").all_inner_texts())) == sorted(own)
    assert rare in page.inner_text("#cell-title")
    assert sum(int(text.replace(",", "")) for text in page.locator("#matrix button").all_inner_texts()) == matrix.total
    for control, answer in (("#find", "#found-class"), ("#filter", "#class-count")):
        page.fill(control, "zebra")
        assert page.inner_text(answer).endswith("is named like “zebra”.")


def test_the_first_screen_has_one_f1_the_warnings_and_the_matrix(show):
    result = evaluate([box("cat", 0, 0, 9, 9)], [box("cat", 0, 0, 9, 9, 0.9)], images=SAMPLE)
    page = show(result)
    for note in result.diagnostics:
        assert page.locator(f'[data-code="{note.code}"]').first.is_visible() == (note.level == "warning")
    assert page.locator('[data-code="no-picture"]').is_hidden()
    page.click("#details summary")
    assert page.locator('[data-code="no-picture"]').is_visible()
    assert show(evaluate([box("cat", 0, 0, 9, 9)], [])).locator('[data-code="no-images-folder"]').is_visible()

    result = sample(resamples=200)
    page = show(result)
    above_matrix = page.inner_text("header") + page.inner_text("#threshold-controls")
    assert above_matrix.count(decimal(result.mean.f1)) == 1
    assert page.locator("#confusion-matrix").bounding_box()["y"] < 280


def test_a_run_with_a_gate_leads_with_pass_or_fail(show):
    for target, word in ((0.5, "PASS"), (0.99, "FAIL")):
        page = show(sample(require=f"f1 >= {target}", resamples=200))
        assert page.inner_text("h1").startswith(word)
        assert page.inner_text("#headline").startswith("Threshold 0.45")
    assert show(sample()).inner_text("h1").startswith("Threshold 0.45")


@pytest.mark.parametrize("average", ["mean", "micro"])
def test_when_the_slider_moves_nothing_stale_looks_current(show, average):
    result = sample(resamples=200, average=average)
    page = show(result)
    assert page.locator(".fixed-point:visible").count() == 0
    page.fill("#threshold", "0.8")
    page.press("#threshold", "Enter")
    scores = getattr(result.confusion_matrix(0.8).per_class, average)
    expected = [decimal(value) for value in (scores.f1, scores.precision, scores.recall)]
    assert page.locator(".tiles b").all_inner_texts() == [*expected, decimal(result.map)]
    assert page.locator(".readout b").all_text_contents() == expected
    assert re.fullmatch(rf"Threshold 0.8 The run chose threshold {result.threshold} .*", page.inner_text("h1"))
    assert "95%" not in page.inner_text("header")
    for section in ("mistakes", "types", "rules", "slices"):
        assert f"At threshold {result.threshold}, not the slider's" in page.inner_text(f"#{section} h2")
    page.click("#reset")
    assert "95%" in page.inner_text("header") and page.locator(".fixed-point:visible").count() == 0
    page.click('nav a[href$="worst"]')
    page.wait_for_selector(".readout", state="visible")


def test_the_mean_precision_line_ends_where_a_class_runs_out_and_the_micro_line_goes_on(show):
    objects = [box("cat", 0, 0, 9, 9), box("dog", 20, 0, 29, 9)]
    predictions = [box("cat", 0, 0, 9, 9, 0.9), box("dog", 20, 0, 29, 9, 0.5), box("dog", 50, 0, 59, 9, 0.1)]
    page = show(evaluate(objects, predictions))
    mean, micro = (
        page.eval_on_selector(f"#curve polyline.{name}", "line => line.getBBox().width")
        for name in ("precision", "micro")
    )
    assert mean / micro == pytest.approx((0.5 - 0.1) / (0.9 - 0.1), abs=0.01)
    assert page.is_visible("#precision-end")


def test_a_typed_threshold_goes_to_the_nearest_step_and_says_so(show):
    page = show(sample())
    for typed, shown, hint in (("0,70", "0.7", ""), ("0.437", "0.44", "nearest"), ("high", "0.44", "not a number")):
        page.fill("#threshold", typed)
        page.press("#threshold", "Enter")
        assert page.input_value("#threshold") == shown
        assert f"threshold {shown}." in page.inner_text("#cell-count")
        assert hint in page.text_content("#threshold-hint") and bool(hint) == bool(page.text_content("#threshold-hint"))


def test_classes_without_objects_or_kept_predictions_are_left_out(show):
    predictions = [box("cat", 0, 0, 9, 9, 0.9), box("fox", 20, 0, 29, 9, 0.2)]
    page = show(evaluate([box("cat", 0, 0, 9, 9)], predictions, threshold=0.5))

    def listed():
        return [[row[0] for row in table(page, f"{part} tbody tr")] for part in ("#matrix", "#class-table")]

    assert listed() == [["cat", "background(missed)"], ["cat"]]
    assert "2 classes" in page.inner_text("#class-count")
    page.press("#slider", "Home")
    assert listed() == [["cat", "fox", "background(missed)"], ["cat", "fox"]]


def test_a_classes_fp_and_fn_open_all_its_errors(show):
    result = sample()
    page, rows = show(result), result.explanation.boxes.records()
    for column, key, counts in (("FP", "predicted", result.per_class.fp), ("FN", "truth", result.per_class.fn)):
        page.click(f'#class-table [data-key="{column}/1"]')
        errors = [row for row in rows if row[key] == "nickel" and row["outcome"] != "correct"]
        assert "confused" in {row["outcome"] for row in errors} and len(errors) == counts[1]
        assert sorted(listed_files(page)) == sorted(row["image"] for row in errors)
        assert sum(map(int, page.locator('#matrix [aria-pressed="true"]').all_inner_texts())) == counts[1]


def test_find_a_class_answers_beside_the_box_and_highlights_the_row_and_column(show):
    page = show(sample())
    page.fill("#find", "DIM")
    search, answer = (page.locator(part).bounding_box() for part in ("#find", "#found-class"))
    assert 0 <= answer["y"] - search["y"] - search["height"] < 20
    assert page.locator("#matrix th.found").all_inner_texts() == ["dime", "dime"]
    cells = page.eval_on_selector_all("#matrix td.found button", "all => all.map(cell => cell.dataset.key)")
    assert set(cells) == {key for other in range(5) for key in (f"2/{other}", f"{other}/2")}
    page.fill("#find", "")
    assert page.locator("#matrix .found, #found-class:visible").count() == 0


def test_label_mistakes_say_what_to_suspect(show):
    objects = [box("cat", 0, 0, 9, 9), box("cat", 20, 0, 29, 9), box("dog", 40, 0, 49, 9)]
    predictions = [box("cat", 0, 0, 9, 9, 0.6), box("dog", 20, 0, 29, 9, 0.9), box("cat", 80, 0, 89, 9, 0.8)]
    lines = captions(show(evaluate(objects, predictions, threshold=0.5)), "mistakes")
    assert [caption[:3] for caption in lines] == [
        ["Wrong class?", "dog 0.900", "on cat, IoU 1.00"],
        ["Missing label?", "cat 0.800", "no label here"],
    ]


def test_error_types_tell_low_scores_and_confusions_apart(show):
    objects = [box("cat", 0, 0, 10, 10), box("dog", 5, 0, 15, 10), box("fox", 50, 0, 60, 10), box("fox", 80, 0, 90, 10)]
    predictions = [box("dog", 5, 0, 15, 10, 0.9), box("dog", 0, 0, 10, 9, 0.8), box("fox", 50, 0, 60, 10, 0.2)]
    page = show(evaluate(objects, predictions, threshold=0.5))
    wrong_class, localisation, *_, missed = table(page, "#types tbody tr")
    assert (wrong_class[1:3], localisation[1:3], missed[1:3]) == (["1", "1"], ["0", "0"], ["0", "2"])
    assert missed[0].endswith("a lower threshold would find 1")
    page.select_option('[name="error"]', label="wrong class")
    assert captions(page, "worst")[0][1] == "1 confused"
