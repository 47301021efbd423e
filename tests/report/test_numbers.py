"""The page's numbers and lists, against those that Python gives."""

import re
import subprocess
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from benchmarks.synthetic import WORKLOADS, Workload, generate
from detect_eval.evaluation import evaluate_dataset
from detect_eval.matching.second_pass import assign
from detect_eval.options.run import Options
from detect_eval.report import columns
from detect_eval.report.columns import RunColumns
from detect_eval.report.document import report_html
from detect_eval.report.slider import Slider, round_thresholds
from detect_eval.text.words import decimal
from tests.explain.test_boxes import RUNS, results
from tests.real_data import needs_real_data
from tests.report.browser import listed_files, loaded_pictures, reloaded, table
from tests.report.runs import SAMPLE, photos, sample
from tests.scenes import box, coco_pair, evaluate, random_scene

EVERY_POSITION = """() => {
    const texts = rows => [...document.querySelectorAll(rows)].map(row => [...row.cells].map(cell => cell.textContent));
    const slider = document.getElementById("slider");
    return Array.from({length: +slider.max + 1}, (_, position) => {
        slider.value = position;
        slider.dispatchEvent(new Event("input"));
        const threshold = document.getElementById("threshold").textContent;
        return [threshold, texts("#matrix tbody tr"), texts("#class-table tbody tr"), texts("#class-table tfoot tr")];
    });
}"""

CARDS_IN_EVERY_CELL = """() => [...document.querySelectorAll("#matrix button")].map(({dataset}) => {
    document.querySelector(`#matrix [data-key="${dataset.key}"]`).click();
    const paging = document.getElementById("cell-paging");
    return +paging.textContent.match(/of ([\\d,]+)/)[1].replace(",", "");
})"""
IMAGES_BY_ERROR_TYPE = """() => [0, 1, 2, 3, 4, 5].map(type => {
    const menu = document.querySelector('[name="error"]');
    menu.value = type;
    menu.dispatchEvent(new Event("input"));
    while (!document.getElementById("worst-paging").hidden) document.getElementById("worst-more").click();
    const cards = [...document.querySelectorAll("#worst-cards .words")];
    return Object.fromEntries(cards.map(card => [card.lastChild.textContent, parseInt(card.textContent)]));
})"""


def counts_in(rows):
    return [[int(cell.replace(",", "") or 0) for cell in row[1:]] for row in rows]


def matrix_counts(page):
    return counts_in(table(page, "#matrix tbody tr"))


def assert_right_at_every_position(page, result):
    for threshold, matrix_rows, class_rows, averages in page.evaluate(EVERY_POSITION):
        matrix = result.confusion_matrix(None if threshold in ("per class", "none") else float(threshold))
        counts = matrix.per_class
        assert counts_in(matrix_rows) == matrix.counts.tolist()
        expected = [
            *([f"{count:,}" for count in column] for column in (counts.objects, counts.tp, counts.fp, counts.fn)),
            *(map(decimal, column) for column in (counts.precision, counts.recall, counts.f1)),
        ]
        assert [row[-8:-1] for row in class_rows] == [list(row) for row in zip(*expected, strict=True)]
        assert [[row[0], *row[-4:-1]] for row in averages] == [
            [name, *map(decimal, (scores.precision, scores.recall, scores.f1))]
            for name, scores in (("mean", counts.mean), ("pooled", counts.micro))
        ]


@pytest.mark.parametrize("options", RUNS, ids=str)
def test_the_pairs_at_each_position_are_the_matchers(options):
    for result in results(options, seeds=12):
        slider = Slider.of(result)
        run = RunColumns.of(result, slider.thresholds)
        for position in {*range(0, len(slider.values), 7), slider.own, len(slider.values) - 1}:
            fates = assign(result.details.matching, np.broadcast_to(slider.thresholds[position], len(result.classes)))
            here = (run.first <= position) & (position <= run.last) & np.isin(run.pairs.prediction, fates.kept)
            expected = [
                pair
                for pairs in (fates.true_positives, fates.confusions, fates.absorbed)
                for pair in zip(pairs.prediction, pairs.object, strict=True)
                if pair[1] >= 0
            ]
            assert sorted(zip(run.pairs.prediction[here], run.pairs.object[here], strict=True)) == sorted(expected)


@pytest.mark.parametrize("scores", [[0.05, 0.99], [0, 1], [0.5], [0.0], [-8.3, 11], [3, 97], [1e-7, 3e-7], [1e15]])
def test_the_slider_spans_any_scores_in_about_a_hundred_positions(scores):
    thresholds = round_thresholds(min(scores), max(scores))
    assert 2 <= len(thresholds) <= 103
    assert (np.diff(thresholds) > 0).all()
    assert thresholds[0] == min(scores) and thresholds[-1] > max(scores)


@pytest.mark.parametrize("options", [{}, {"matching": "class-blind", "protocol": "voc"}, {"per_class": True}], ids=str)
def test_every_position_has_pythons_numbers(show, options):
    result = sample(**options)
    assert_right_at_every_position(show(result), result)


@needs_real_data
def test_so_it_has_for_a_real_detector(show):
    result = photos()
    assert_right_at_every_position(show(result), result)


@pytest.mark.parametrize("objects", [[], [box("cat", 0, 0, 9, 9)]])
def test_a_run_without_predictions_has_a_page(show, objects):
    result = evaluate(objects, [])
    page = show(result)
    assert page.inner_text("#threshold") == "none"
    assert_right_at_every_position(page, result)


def test_the_lists_at_another_threshold_are_those_of_a_run_there(show):
    page = show(sample())
    for position in (8, 70):
        page.fill("#slider", str(position))
        moved = sample(threshold=float(page.inner_text("#threshold"))).explanation
        for key, cell in {"1/3": ("nickel", "quarter"), "4/2": (None, "dime"), "0/4": ("penny", None)}.items():
            page.click(f'#matrix [data-key="{key}"]')
            assert listed_files(page) == moved.cell(*cell).columns()["image"].tolist()
        assert listed_files(page, "worst") == moved.worst_images.columns()["image"].tolist()
    page.click("#reset")
    assert page.inner_text("#threshold") == "0.45"


@pytest.mark.parametrize("options", RUNS, ids=str)
def test_under_every_protocol_the_cells_and_error_types_are_pythons(show, options):
    scenes = [random_scene(seed) for seed in range(12)]
    sides = (
        [replace(item, image=4 * number + item.image) for number, scene in enumerate(scenes) for item in scene[side]]
        for side in (0, 1)
    )
    result = evaluate(*sides, resamples=0, **options)
    page, rows = show(result), result.explanation.boxes.records()
    assert matrix_counts(page) == result.confusion_matrix().counts.tolist()
    assert page.evaluate(CARDS_IN_EVERY_CELL) == result.confusion_matrix().counts.ravel()[:-1].tolist()
    for name, shown in zip(result.explanation.error_types, page.evaluate(IMAGES_BY_ERROR_TYPE), strict=True):
        assert shown == Counter(row["image"] for row in rows if row["error"] == name and row["outcome"] != "ignored")


def test_images_are_found_by_name_class_size_and_slice(show):
    result = sample(image_metadata=SAMPLE / "image_metadata.csv")
    page = show(result)
    errors = [row for row in result.explanation.boxes.records() if row["outcome"] != "correct"]
    page.select_option('[name="class"]', label="dime")
    errors = [row for row in errors if "dime" in (row["predicted"], row["truth"])]
    assert set(listed_files(page, "worst")) == {row["image"] for row in errors}
    page.select_option('[name="slice"]', label="lighting: dim")
    dim = {line.split(",")[0] for line in (SAMPLE / "image_metadata.csv").read_text().splitlines() if ",dim" in line}
    assert set(listed_files(page, "worst")) == {row["image"] for row in errors} & dim != set()
    assert set(listed_files(page, "mistake")) <= dim
    page.select_option('[name="size"]', label="large, at least 96 px")
    assert page.inner_text("#worst-count").startswith("0 images fit")
    for name in ("class", "slice", "size"):
        page.select_option(f'[name="{name}"]', "")
    flawless = min(set(result.details.dataset.images.names) - set(result.explanation.worst_images.columns()["image"]))
    page.fill("#filters input", flawless.upper().replace("_", " "))
    assert listed_files(page, "worst") == [flawless]


def test_all_label_mistakes_can_be_reached(show, generated):
    mistakes = generated.explanation.label_mistakes
    assert len(mistakes) > 24
    assert listed_files(show(generated), "mistake") == mistakes.columns()["image"].tolist()


def test_the_address_holds_the_view(show):
    page = show(sample())
    page.fill("#slider", "70")
    page.click('#matrix [data-key="4/2"]')
    page.click('#class-table [data-key="Recall"]')
    page.select_option('[name="class"]', label="dime")
    page.locator("#cell-cards .open").nth(2).click()
    before = page.inner_text("body")
    reloaded(page, "view=cell-3")
    assert page.inner_text("#cell-title") == "dime: missed"
    assert page.inner_text("#viewer-place").startswith("3 of")
    assert page.inner_text("body") == before

    page.evaluate("location.hash = 'threshold=7&cell=9_x&view=cell-999&sort=no&slice=4&centre=length'")
    page.wait_for_selector("#viewer", state="hidden")
    assert (page.inner_text("#threshold"), page.inner_text("#cell-title")) == ("0.45", "penny: missed")


def test_per_class_thresholds_under_a_floor_are_on_the_first_screen(show):
    result = sample(per_class=True, min_precision=0.95, resamples=200)
    page, thresholds = show(result), result.details.class_thresholds.tolist()
    chips = page.locator("#class-thresholds li")
    assert chips.all_inner_texts() == [f"{name} {own}" for name, own in zip(result.classes, thresholds, strict=True)]
    assert chips.last.bounding_box()["y"] < 300
    assert [float(row[1]) for row in table(page, "#class-table tbody tr")] == thresholds


def test_under_a_floor_no_range_is_offered_that_breaks_it(show):
    assert "within 1%" in show(sample(resamples=200)).inner_text("header")
    assert "within 1%" not in show(sample(min_precision=0.9, resamples=200)).inner_text("header")


def test_the_slider_starts_where_the_file_was_cut(show):
    cut = [box("cat", 0, 0, 9, 9, 0.25), box("cat", 20, 0, 29, 9, 0.8)]
    page = show(evaluate([box("cat", 20, 0, 29, 9)], cut))
    page.press("#slider", "Home")
    assert page.inner_text("#threshold") == "0.25"
    assert "start at 0.25" in page.inner_text("#lowest-score")


def test_the_background_says_what_it_holds(show):
    page = show(sample())
    assert table(page, "#matrix thead tr")[0][-1] == "background(false alarm)"
    assert table(page, "#matrix tbody tr")[-1][0] == "background(missed)"


def test_any_of_many_classes_is_found_however_it_is_typed(show):
    result = evaluate_dataset(generate(Workload(300, 1_203, 12, 40)), Options(resamples=0))
    page, matrix = show(result), result.confusion_matrix()
    assert len(matrix_counts(page)) < 20
    assert sum(map(sum, matrix_counts(page))) == matrix.total
    rare = max((cell.truth for cell in matrix.largest_confusions()), key=result.classes.index)
    page.fill("#find", f" {rare.upper().replace(' ', '')}")
    page.press("#find", "Enter")
    assert page.inner_text("#largest-title") == f"Errors of {rare}"
    own = [cell.boxes for cell in matrix.cells() if (cell.predicted == rare) != (cell.truth == rare)]
    assert sorted(map(int, page.locator("#largest b").all_inner_texts())) == sorted(own)
    assert rare in page.inner_text("#cell-title")
    assert sum(map(sum, matrix_counts(page))) == matrix.total
    for control, answer in (("#find", "#largest"), ("#filter", "#class-count")):
        page.fill(control, "zebra")
        assert page.inner_text(answer) == "No class is named like “zebra”."


def test_long_names_differ_and_sort_alphabetically(show, generated):
    page = show(generated)
    names = [row[0] for row in table(page, "#matrix tbody tr")]
    assert len(set(names)) == len(names) and max(map(len, names)) < 20
    page.click('#class-table [data-key="Class"]')
    assert [row[0].split()[-1] for row in table(page, "#class-table tbody tr")] == [str(n) for n in range(1, 16)]


def test_paper_has_every_class_and_one_threshold(show, generated, tmp_path):
    page = show(generated)
    page.fill("#slider", "60")
    moved = page.inner_text("#threshold")
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    assert page.inner_text("#threshold") == moved

    def poppler(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path).stdout

    try:
        text = poppler("pdftotext", "-layout", "page.pdf", "-")
    except FileNotFoundError:
        pytest.skip("reading the PDF needs poppler")
    assert set(re.findall(r"[Tt]hreshold (\d\.\d+)", text)) == {"0.3"}
    for label, name in enumerate(generated.classes):
        last_columns = decimal(generated.per_class.f1[label]), decimal(generated.ap.per_class[label])
        assert re.search(rf"{name} .* {' +'.join(last_columns)}\n", text)
    assert re.search(r"0\.4 +0\.6 +0\.8 +1\n", text), "the curve's axis is whole"
    assert len(poppler("pdfimages", "-list", "page.pdf").splitlines()) - 2 >= page.locator(".cards li").count()


def test_a_coco_sized_run_fits_in_ten_megabytes_with_every_error(show, tmp_path):
    result = evaluate_dataset(generate(WORKLOADS["coco"]), Options(resamples=0))
    page = show(result, embed=None)
    assert (tmp_path / "results" / "report.html").stat().st_size < 8_000_000, "pictures need some of the ten"
    page.press("#slider", "Home")
    page.click('#matrix [data-key="0/80"]')
    alarms = result.confusion_matrix(float(page.inner_text("#threshold"))).counts[0, -1]
    assert alarms > 50_000
    assert page.inner_text("#cell-paging span") == f"24 of {alarms:,} are shown."


def test_a_larger_run_says_what_it_leaves_out(show, monkeypatch):
    monkeypatch.setattr(columns, "MOST_PREDICTIONS", 700)
    result = sample()
    page = show(result)
    assert_right_at_every_position(page, result)
    page.press("#slider", "Home")
    page.click('#matrix [data-key="0/4"]')
    assert f"This page holds the {len(listed_files(page))} with the highest" in page.inner_text("#cell-count")
    assert loaded_pictures(page, "#cell") == len(listed_files(page))


def test_names_and_metadata_stay_text(show, tmp_path):
    name = """x</script><!-- <b id="marked">{{ 1 }} & 'x'"""
    truth, predictions = coco_pair([box("cat", 0, 0, 9, 9)], [box("dog", 0, 0, 9, 9, 0.9)])
    truth["categories"][0]["name"] = truth["images"][0]["file_name"] = name
    quoted = '"' + name.replace('"', '""') + '"'
    (tmp_path / "facts.csv").write_text(f"image_id,{quoted}\n1,{quoted}\n")
    page = show(de.evaluate(truth, predictions, image_metadata=tmp_path / "facts.csv"))
    assert page.inner_text("#cell-title") == f"{name} called dog"
    assert listed_files(page) == [name]
    assert page.inner_text("#slices").count(name) == 2
    page.click("#cell-cards .open")
    assert page.inner_text("#viewer-name") == name
    assert page.locator("#marked").count() == 0


def test_the_page_holds_no_absolute_path(tmp_path):
    truth, predictions = coco_pair([box("cat", 0, 0, 9, 9, image=1)], [box("cat", 0, 0, 9, 9, 0.9)])
    for image, camera in zip(truth["images"], "ab", strict=True):
        image["file_name"] = f"{tmp_path}/my photos/{camera}/{camera}.jpg"
    facts = tmp_path / "my photos" / "facts.csv"
    facts.parent.mkdir()
    facts.write_text(f"image_id,site\n1,{tmp_path}/north\n7,south\n")
    html = report_html(de.evaluate(truth, predictions, images=facts.parent, image_metadata=facts), tmp_path / "out")
    assert '["a/a.jpg","b/b.jpg"]' in html and "facts.csv" in html
    assert tmp_path.name not in html
