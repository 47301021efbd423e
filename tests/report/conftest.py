"""One browser for all the page's tests. They wait for conditions, never for a time."""

import json
import random

import pytest
from PIL import Image

import detect_eval as de
from detect_eval.report.document import changes_html, report_html
from tests.report.browser import CHROMIUM, chromium

PATIENCE_MS = 120_000


@pytest.fixture(scope="package")
def tab():
    pytest.importorskip("playwright", reason="the report's browser tests need playwright")
    if CHROMIUM is None:
        pytest.skip("the report's browser tests need chromium on the PATH")
    with chromium() as browser:
        page = browser.new_page(offline=True)
        page.set_default_timeout(PATIENCE_MS)
        yield page


@pytest.fixture
def show(tab, tmp_path):
    """Opens a result's page. The test fails on any script error, refusal by the page's policy, or network request."""
    page, faults, folder = tab, [], tmp_path / "results"
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: "ERR_FILE_NOT_FOUND" in message.text or faults.append(message.text),
        "request": lambda request: request.url.startswith(("data:", "file:", "blob:")) or faults.append(request),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def open_page(result, width=1280, *, embed=0, sent=False):
        html = (changes_html if isinstance(result, de.Comparison) else report_html)(result, folder, embed)
        path = (folder / "sent" / "on" if sent else folder) / "report.html"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(html, "utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        page.wait_for_selector("body.ready")
        return page

    yield open_page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert faults == []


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
