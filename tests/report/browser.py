"""Headless Chromium, for the tests and for the README's screenshot."""

import shutil
from contextlib import contextmanager

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


def table(page, rows):
    return page.eval_on_selector_all(rows, "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


def listed_files(page, gallery="cell"):
    """The image of every card, once all are shown."""
    while page.is_visible(f"#{gallery}-more"):
        page.dispatch_event(f"#{gallery}-more", "click")
    return page.locator(f"#{gallery}-cards .file").all_text_contents()


def loaded_pictures(page, within):
    """How many pictures there are, once each has been brought into view and has loaded."""
    return page.eval_on_selector_all(
        f"{within} img",
        """async images => {
            const decoded = image => image.decode().then(() => 1, () => 0);
            for (const image of images) image.loading = "eager";
            let count = 0;
            for (const image of images) count += await decoded(image);
            return count;
        }""",
    )


def reloaded(page, choice):
    """A new visit to the page's address, once that holds the last choice."""
    page.wait_for_url(lambda url: choice in url)
    page.reload()
    page.wait_for_selector("body.ready")
