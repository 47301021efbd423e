"""The page in headless Chromium, against the numbers that Python gives."""

import pytest

import detect_eval as de
from benchmarks.synthetic import Workload, generate
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from detect_eval.report.document import report_html
from detect_eval.text.words import decimal
from tests.real_data import ROOT
from tests.report.browser import CHROMIUM, chromium
from tests.scenes import box, coco_pair, evaluate

pytest.importorskip("playwright", reason="the report's browser tests need playwright")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="the report's browser tests need chromium on the PATH")
SAMPLE = ROOT / "sample_data"


def sample(**options):
    return de.evaluate(SAMPLE / "ground_truth.json", SAMPLE / "predictions.json", **options)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's page. The test fails on any script error, refusal by the page's policy, or request."""
    page, faults, path = browser.new_page(offline=True), [], tmp_path / "report.html"
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(("data:", path.as_uri())) or faults.append(request.url))

    def open_page(result, width=1280):
        path.write_text(report_html(result), "utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert faults == []


def table(page, rows):
    return page.eval_on_selector_all(rows, "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


def matrix_counts(page):
    return [[int(cell.replace(",", "") or 0) for cell in row[1:]] for row in table(page, "#matrix tbody tr")]


def assert_shows(page, matrix):
    counts = matrix.per_class
    assert matrix_counts(page) == matrix.counts.tolist()
    assert [page.inner_text(f"#mean-{name}") for name in vars(counts.mean)] == [
        decimal(value) for value in vars(counts.mean).values()
    ]
    columns = [
        *([f"{count:,}" for count in column] for column in (counts.objects, counts.tp, counts.fp, counts.fn)),
        *(map(decimal, column) for column in (counts.precision, counts.recall, counts.f1)),
    ]
    shown = [row[-8:-1] for row in table(page, "#class-table tbody tr")]
    assert shown == [list(row) for row in zip(*columns, strict=True)]


def listed_files(page):
    while page.is_visible("#cell-more"):
        page.click("#cell-more")
    return sorted(page.locator("#cell-boxes .file").all_text_contents())


@pytest.mark.parametrize("options", [{}, {"matching": "class-blind", "protocol": "voc"}], ids=str)
def test_the_slider_and_the_cells_give_pythons_numbers_and_boxes(show, options):
    result = sample(**options)
    page = show(result)
    assert str(result.threshold) in page.inner_text("h1")
    assert_shows(page, result.confusion_matrix())
    markers = []
    for stop in (8, 37, 80):
        page.fill("#slider", str(stop))
        moved = sample(threshold=float(page.inner_text("#threshold")), resamples=0, **options)
        assert_shows(page, moved.confusion_matrix())
        markers.append(float(page.get_attribute("#marker", "x1")))
        for key, cell in {"1/3": ("nickel", "quarter"), "4/2": (None, "dime"), "0/4": ("penny", None)}.items():
            page.click(f'#matrix [data-key="{key}"]')
            assert listed_files(page) == sorted(moved.explanation.cell(*cell).columns()["image"])
            assert page.locator("#cell-boxes image").count() == len(moved.explanation.cell(*cell))
    assert markers[0] < markers[1] < markers[2]
    page.click("#reset")
    assert page.inner_text("#threshold") == str(result.threshold)
    assert_shows(page, result.confusion_matrix())


def test_per_class_thresholds_are_a_stop_of_their_own(show):
    result = sample(per_class=True)
    page = show(result)
    assert page.inner_text("#threshold") == "per class"
    assert_shows(page, result.confusion_matrix())
    assert [float(row[1]) for row in table(page, "#class-table tbody tr")] == result._choice.per_class.tolist()
    page.press("#slider", "ArrowRight")
    assert_shows(page, result.confusion_matrix(float(page.inner_text("#threshold"))))


def test_the_keyboard_reaches_a_cell_and_its_picture_at_phone_width(show):
    page = show(sample(image_metadata=SAMPLE / "image_metadata.csv"), width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert "lighting is dim" in page.inner_text("#rules")
    page.focus('#matrix [tabindex="0"]')
    for key in ("ArrowUp",) * 5 + ("ArrowLeft",) * 5 + ("ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert page.inner_text("#cell-title") == "penny called dime"
    page.locator("#cell-boxes button").first.press("Enter")
    assert page.locator("#zoom .truth, #zoom .predicted").count() == 2
    page.keyboard.press("Escape")
    assert not page.is_visible("#zoom")


def test_many_classes_are_pooled_and_any_can_be_brought_into_view(show):
    result = evaluate_dataset(generate(Workload(300, 1_203, 12, 40)), Options(resamples=0))
    page, matrix = show(result), result.confusion_matrix()
    assert len(matrix_counts(page)) < 20
    assert sum(map(sum, matrix_counts(page))) == matrix.total
    rare = int(result.per_class.fn.nonzero()[0][-1])
    page.fill("#filter", result.classes[rare])
    page.click(f'#class-table tbody [data-key="{rare}"]')
    page.click(f'#matrix [data-key="1203/{rare}"]')
    assert listed_files(page) == sorted(result.explanation.cell(None, result.classes[rare]).columns()["image"])
    assert sum(map(sum, matrix_counts(page))) == matrix.total


def test_a_cell_says_so_when_the_page_holds_only_some_of_its_boxes(show):
    result = evaluate_dataset(generate(Workload(400, 1, 6, 20)), Options(resamples=0))
    page = show(result)
    page.click('#matrix [data-key="0/0"]')
    held = len(listed_files(page))
    assert held < result.per_class.tp[0]
    assert page.inner_text("#cell-count").startswith(f"{result.per_class.tp[0]:,} boxes at threshold")
    assert f"holds {held:,} of them" in page.inner_text("#cell-count")


@pytest.mark.parametrize("objects", [[], [box("cat", 0, 0, 9, 9)]])
def test_a_run_without_predictions_has_a_page(show, objects):
    result = evaluate(objects, [])
    page = show(result)
    assert page.inner_text("#threshold") == "none"
    assert_shows(page, result.confusion_matrix())


def test_names_and_metadata_stay_text(show, tmp_path):
    name = """</script><!-- <b id="marked">{{ 1 }} & 'x'"""
    truth, predictions = coco_pair([box("cat", 0, 0, 9, 9)], [box("dog", 0, 0, 9, 9, 0.9)])
    truth["categories"][0]["name"] = truth["images"][0]["file_name"] = name
    quoted = '"' + name.replace('"', '""') + '"'
    (tmp_path / "facts.csv").write_text(f"image_id,{quoted}\n1,{quoted}\n")
    page = show(de.evaluate(truth, predictions, image_metadata=tmp_path / "facts.csv"))
    assert page.inner_text("#cell-title") == f"{name} called dog"
    assert listed_files(page) == [name]
    assert page.inner_text("#slices").count(name) == 2
    assert page.locator("#marked").count() == 0


@pytest.mark.parametrize("geometry", ["polygon", "mask"])
def test_outlines_are_drawn_in_place_of_boxes(show, geometry):
    truth, predictions = coco_pair([box("cat", 10, 10, 50, 50)], [box("dog", 10, 10, 50, 50, 0.9)])
    truth["annotations"][0]["segmentation"] = [[10, 10, 50, 10, 10, 50]]
    predictions[0]["segmentation"] = [[10, 10, 50, 10, 35, 35, 10, 50]]
    page = show(de.evaluate(truth, predictions, geometry=geometry))
    assert page.get_attribute("#cell-boxes path.truth", "d") == "M10 10 50 10 10 50Z"
    assert page.get_attribute("#cell-boxes path.predicted", "d") == "M10 10 50 10 35 35 10 50Z"


def test_rotated_boxes_are_drawn_turned(show, tmp_path):
    corners = "30 10 50 30 30 50 10 30"
    for name, line in {"labels/P1.txt": f"{corners} ship 0", "found/Task1_ship.txt": f"P1 0.9 {corners}"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(line)
    page = show(de.evaluate(tmp_path / "labels", tmp_path / "found"))
    assert page.get_attribute("#cell-boxes path.predicted", "d") == f"M{corners}Z"
