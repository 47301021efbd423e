"""One Chromium and one Firefox for all the report's tests. The tests wait for conditions, never for a fixed time."""

import json
import random

import pytest
from PIL import Image

import detect_eval as de
from detect_eval.report.document import comparison_report_files, report_files
from tests.report.browser import (
    CHROMIUM,
    FIREFOX,
    TIMEOUT_SECONDS,
    ChromiumTab,
    FirefoxTab,
    chromium,
    firefox,
    open_page,
    write_files,
)


@pytest.fixture(scope="package")
def tab():
    pytest.importorskip("playwright", reason="the report's browser tests need playwright")
    if CHROMIUM is None:
        pytest.skip("the report's browser tests need chromium on the PATH")
    with chromium() as browser:
        context = browser.new_context(offline=True)
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        yield context.new_page()


@pytest.fixture(scope="package")
def firefox_tab(tmp_path_factory):
    pytest.importorskip("marionette_driver", reason="the report's Firefox tests need marionette-driver")
    if FIREFOX is None:
        pytest.skip("the report's Firefox tests need firefox on the PATH")
    folder = tmp_path_factory.mktemp("firefox")
    with firefox(folder) as client:
        client.set_window_rect(width=1280, height=900)
        yield FirefoxTab(client, folder)


@pytest.fixture(scope="package")
def built_reports():
    """By result and `embed`. All tests' folders are siblings, so the same relative links work in each."""
    return {}


@pytest.fixture
def publish(tmp_path, built_reports):
    """Writes a result's report and returns its address. If `sent`, it goes where its links to the images fail."""

    def write(result, *, embed=0, sent=False):
        folder = tmp_path / "results"
        if (result, embed) not in built_reports:
            build = comparison_report_files if isinstance(result, de.Comparison) else report_files
            built_reports[result, embed] = build(result, folder, embed)
            if len(built_reports) > 8:
                del built_reports[next(iter(built_reports))]
        return write_files(built_reports[result, embed], folder / "sent" / "on" if sent else folder)

    return write


@pytest.fixture
def page(tab):
    """Chromium's tab. The test fails on any script error, refusal by the page's policy, or network request."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: "ERR_FILE_NOT_FOUND" in message.text or faults.append(message.text),
        "request": lambda request: request.url.startswith(("data:", "file:", "blob:")) or faults.append(request),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 800})
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


@pytest.fixture
def show(page, publish):
    """Opens a result's report in Chromium."""

    def open_report(result, width=1280, **how):
        page.set_viewport_size({"width": width, "height": 800})
        open_page(page, publish(result, **how))
        return page

    return open_report


@pytest.fixture(params=["chromium", "firefox"])
def reader(request):
    """A `Tab` in each browser. Marks that the test leaves behind are removed."""
    is_chromium = request.param == "chromium"
    tab = ChromiumTab(request.getfixturevalue("page")) if is_chromium else request.getfixturevalue("firefox_tab")
    yield tab
    if is_chromium:  # Firefox keeps separate storage for each file.
        tab.value("localStorage.clear()")


@pytest.fixture(scope="package")
def generated(tmp_path_factory):
    """2,000 synthetic images beside their labels, with 38 classes. The model misses 634 objects of the first class."""
    folder, rng = tmp_path_factory.mktemp("generated"), random.Random(0)
    images, objects, predictions = [], [], []
    for number in range(2_000):
        name, label = f"frame {number:04}#.png", 0 if number < 700 else 1 + number % 37
        box = [rng.randrange(80), rng.randrange(60), 12, 10]
        photo = Image.new("L", (96, 72), 60)
        photo.paste(255, (box[0], box[1], box[0] + 12, box[1] + 10))
        photo.save(folder / name)
        images.append({"id": number, "file_name": name, "width": 96, "height": 72})
        objects.append({"id": number, "image_id": number, "category_id": label, "bbox": box})
        if number >= 634:
            said = label if number % 9 or label == 0 else 1 + label % 37
            predictions.append({"image_id": number, "category_id": said, "bbox": box, "score": rng.uniform(0.3, 1)})
    names = [f"Road Sign of the European kind {number}" for number in range(38, 0, -1)]
    categories = [{"id": label, "name": name} for label, name in enumerate(names)]
    (folder / "truth.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return de.evaluate(folder / "truth.json", predictions, threshold=0.3, resamples=0)
