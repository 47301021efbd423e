"""Redraw docs/images/report.png from the sample. Needs playwright, and Chromium on the PATH.

python -m docs.report_screenshot
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import detect_eval as de
from detect_eval.report.document import report_files
from tests.report.browser import chromium, loaded_pictures, open_page, write_files

DOCS = Path(__file__).parent
SAMPLE = DOCS.parent / "sample_data"
WIDTH = 1280


def main() -> None:
    result = de.evaluate(SAMPLE / "ground_truth.json", SAMPLE / "predictions.json")
    with chromium() as browser, TemporaryDirectory() as folder:
        page = browser.new_page(viewport={"width": WIDTH, "height": 1200}, offline=True)
        open_page(page, write_files(report_files(result, Path(folder), 0), Path(folder)))
        page.get_by_role("button", name="quarter called nickel").first.click()
        page.mouse.move(0, 0)
        page.evaluate("scrollTo(0, 0)")
        loaded_pictures(page, "#cell")
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": page.locator("#worst").bounding_box()["y"] - 2}
        page.screenshot(path=DOCS / "images" / "report.png", clip=clip, full_page=True)


if __name__ == "__main__":
    main()
