"""The page's numbers and lists, against those that Python gives."""

from collections import Counter
from dataclasses import replace
from itertools import compress

import numpy as np
import pytest

import detect_eval as de
from benchmarks.synthetic import WORKLOADS, generate
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from detect_eval.report import document
from detect_eval.text.words import decimal
from tests.explain.test_boxes import RUNS
from tests.real_data import needs_real_data
from tests.report.browser import listed_files, loaded_pictures, table
from tests.report.runs import SAMPLE, photos, sample
from tests.scenes import box, coco_pair, evaluate, random_scene

pytestmark = pytest.mark.slow

EVERY_POSITION = """() => {
    const texts = rows => [...document.querySelectorAll(rows)].map(row => [...row.cells].map(cell => cell.textContent));
    const slider = document.getElementById("slider");
    document.body.hidden = true;  // Laying the page out a hundred times would be most of the cost.
    const numbers = Array.from({length: +slider.max + 1}, (_, position) => {
        slider.value = position;
        slider.dispatchEvent(new Event("input"));
        const threshold = document.getElementById("threshold").value;
        return [threshold, texts("#matrix tbody tr"), texts("#class-table tbody tr"), texts("#class-table tfoot tr")];
    });
    document.body.hidden = false;
    return numbers;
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
    return Object.fromEntries(cards.map(card => [card.lastChild.title, parseInt(card.textContent)]));
})"""


def counts_in(rows):
    return [[int(cell.replace(",", "") or 0) for cell in row[1:]] for row in rows]


def matrix_counts(page):
    return counts_in(table(page, "#matrix tbody tr"))


def in_use(matrix):
    """Which classes have objects or kept predictions, and the matrix's counts for them and the background."""
    used = matrix.per_class.objects + matrix.per_class.fp > 0
    lines = np.append(used, True)
    return used, matrix.counts[lines][:, lines]


def assert_right_at_every_position(page, result):
    for threshold, matrix_rows, class_rows, averages in page.evaluate(EVERY_POSITION):
        matrix = result.confusion_matrix(None if threshold in ("per class", "none") else float(threshold))
        counts = matrix.per_class
        used, cells = in_use(matrix)
        assert counts_in(matrix_rows) == cells.tolist()
        expected = [
            *([f"{count:,}" for count in column] for column in (counts.objects, counts.tp, counts.fp, counts.fn)),
            *(map(decimal, column) for column in (counts.precision, counts.recall, counts.f1)),
        ]
        assert [row[-8:-1] for row in class_rows] == [list(row) for row in compress(zip(*expected, strict=True), used)]
        assert [[row[0], *row[-4:-1]] for row in averages] == [
            [name, *map(decimal, (scores.precision, scores.recall, scores.f1))]
            for name, scores in (("mean", counts.mean), ("micro", counts.micro))
        ]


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
    assert page.input_value("#threshold") == "none"
    assert_right_at_every_position(page, result)


def test_the_lists_at_another_threshold_are_those_of_a_run_there(show):
    page = show(sample())
    for position in (8, 70):
        page.fill("#slider", str(position))
        moved = sample(threshold=float(page.input_value("#threshold"))).explanation
        for key, cell in {"1/3": ("nickel", "quarter"), "4/2": (None, "dime"), "0/4": ("penny", None)}.items():
            page.click(f'#matrix [data-key="{key}"]')
            assert listed_files(page) == moved.cell(*cell).columns()["image"].tolist()
        assert listed_files(page, "worst") == moved.worst_images.columns()["image"].tolist()
    page.click("#reset")
    assert page.input_value("#threshold") == "0.45"


@pytest.mark.parametrize("options", RUNS, ids=str)
def test_under_every_protocol_the_cells_and_error_types_are_pythons(show, options):
    scenes = [random_scene(seed) for seed in range(12)]
    objects, predictions = (
        [replace(item, image=4 * number + item.image) for number, scene in enumerate(scenes) for item in scene[part]]
        for part in (0, 1)
    )
    result = evaluate(objects, predictions, resamples=0, **options)
    page, rows = show(result), result.explanation.boxes.records()
    _, cells = in_use(result.confusion_matrix())
    assert matrix_counts(page) == cells.tolist()
    assert page.evaluate(CARDS_IN_EVERY_CELL) == cells.ravel()[:-1].tolist()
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
    assert set(listed_files(page, "mistakes")) <= dim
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
    assert listed_files(show(generated), "mistakes") == mistakes.columns()["image"].tolist()


def test_the_slider_starts_at_the_lowest_score(show):
    predictions = [box("cat", 0, 0, 9, 9, 0.25), box("cat", 20, 0, 29, 9, 0.8)]
    page = show(evaluate([box("cat", 20, 0, 29, 9)], predictions))
    page.press("#slider", "Home")
    assert page.input_value("#threshold") == "0.25"
    assert "start at 0.25" in page.inner_text("#lowest-score")


def test_the_background_says_what_it_holds(show):
    page = show(sample())
    assert table(page, "#matrix thead tr")[0][-1] == "background(false alarm)"
    assert table(page, "#matrix tbody tr")[-1][0] == "background(missed)"


def test_long_names_differ_and_sort_alphabetically(show, generated):
    page = show(generated)
    names = [row[0] for row in table(page, "#matrix tbody tr")]
    assert len(set(names)) == len(names) and max(map(len, names)) < 20
    page.click('#class-table [data-key="Class"]')
    assert [row[0].split()[-1] for row in table(page, "#class-table tbody tr")] == [str(n) for n in range(1, 16)]


def test_a_coco_sized_run_fits_in_eight_megabytes_with_every_error(show, tmp_path):
    result = evaluate_dataset(generate(WORKLOADS["coco"]), Options(resamples=0))
    page = show(result, embed=None)
    assert (tmp_path / "results" / "report.html").stat().st_size < 8_000_000
    page.press("#slider", "Home")
    page.click('#matrix [data-key="0/80"]')
    false_alarms = result.confusion_matrix(float(page.input_value("#threshold"))).counts[0, -1]
    assert false_alarms > 50_000
    assert page.inner_text("#cell-paging span") == f"12 of {false_alarms:,} are shown."


def test_a_larger_run_says_what_it_leaves_out(show, monkeypatch):
    monkeypatch.setattr(document, "MAX_PREDICTIONS", 700)
    result = sample(threshold=0.5)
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
