"""Redraw docs/images/report.png from the sample. Needs playwright, and Chromium on the PATH.

python -m docs.report_screenshot
"""

from pathlib import Path

import detect_eval as de
from detect_eval.report.document import report_html
from tests.report.browser import chromium

DOCS = Path(__file__).parent
SAMPLE = DOCS.parent / "sample_data"
WIDTH = 1280


def main() -> None:
    result = de.evaluate(SAMPLE / "ground_truth.json", SAMPLE / "predictions.json")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": WIDTH, "height": 1200}, offline=True)
        page.set_content(report_html(result))
        page.get_by_role("button", name="quarter called nickel").first.click()
        page.mouse.move(0, 0)
        explorer = page.locator("#explore").bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": explorer["y"] + explorer["height"] + 16}
        page.screenshot(path=DOCS / "images" / "report.png", clip=clip, full_page=True)


if __name__ == "__main__":
    main()
