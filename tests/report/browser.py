"""Headless Chromium and Firefox, for the tests and for the README's screenshot."""

import shutil
import socket
import time
from contextlib import contextmanager

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FIREFOX = next(filter(None, map(shutil.which, ("firefox-esr", "firefox"))), None)
TIMEOUT_SECONDS = 60


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@contextmanager
def firefox(folder):
    """Playwright cannot drive a stock Firefox, so this uses Mozilla's Marionette. Downloads go into `folder`."""
    from marionette_driver.marionette import Marionette

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        free_port = probe.getsockname()[1]
    preferences = {
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        "browser.download.folderList": 2,
        "browser.download.dir": str(folder),
        "browser.download.alwaysOpenPanel": False,
    }
    client = Marionette(
        bin=FIREFOX, port=free_port, headless=True, prefs=preferences, workspace=str(folder), gecko_log=str(folder)
    )
    try:
        client.start_session({"unhandledPromptBehavior": "ignore"})
        yield client
    finally:
        client.cleanup()


def write_files(files, folder):
    """Write a report's files, and return the page's address."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return (folder / "report.html").as_uri()


def open_page(page, address):
    """Load a report in a Playwright page, and wait until it is drawn."""
    page.goto(address)
    ChromiumTab(page).wait_until_drawn()


def table(page, rows):
    return page.eval_on_selector_all(rows, "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


def listed_files(page, gallery="cell"):
    """The image of every card, once all are shown."""
    return page.evaluate(
        """name => {
            const byId = id => document.getElementById(`${name}-${id}`);
            while (!byId("paging").hidden) byId("more").click();
            return [...byId("cards").querySelectorAll(".file")].map(file => file.title);
        }""",
        gallery,
    )


def captions(page, gallery="cell"):
    """The lines of each caption."""
    return page.eval_on_selector_all(
        f"#{gallery}-cards .caption",
        "all => all.map(caption => [...caption.children].map(line => line.textContent.replaceAll('\\xa0', ' ')))",
    )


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


class Tab:
    """What a reader does in one tab, in either browser. Clicks and keys are real input events."""

    def wait_for(self, expression):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not self.value(f"Boolean({expression})"):
            assert time.monotonic() < deadline, expression
            time.sleep(0.02)

    def wait_until_drawn(self):
        self.wait_for("document.querySelector('body.ready')")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({selector!r})].map(one => one.value || one.textContent)")

    def text(self, selector):
        return self.texts(selector)[0]

    def open(self, address):
        self.navigate("about:blank")
        self.navigate(address)
        self.wait_until_drawn()

    def reload(self):
        self.refresh()
        self.wait_until_drawn()

    def address(self, **choices):
        """The address, once it holds these choices."""
        for name, value in choices.items():
            self.wait_for(f"new URLSearchParams(location.hash.slice(1)).get({name!r}) === {value!r}")
        return self.value("location.href")

    def close_viewer(self):
        self.press("Escape")
        self.wait_for("!document.getElementById('viewer').open")


class ChromiumTab(Tab):
    def __init__(self, page):
        self.page = page
        self.navigate, self.refresh, self.value = page.goto, page.reload, page.evaluate
        self.click, self.press, self.type = page.click, page.keyboard.press, page.keyboard.type
        self.close, self.back = page.close, page.go_back

    def new_tab(self):
        return ChromiumTab(self.page.context.new_page())

    def click_and_answer(self, selector, *, accept):
        self.page.once("dialog", lambda dialog: dialog.accept() if accept else dialog.dismiss())
        self.click(selector)

    def download(self, selector):
        with self.page.expect_download() as download:
            self.click(selector)
        return download.value.path().read_text("utf-8-sig")


class FirefoxTab(Tab):
    def __init__(self, client, downloads):
        self._client, self.downloads = client, downloads
        self.handle = client.open(type="tab", focus=True)["handle"]

    @property
    def client(self):
        if self._client.window != self.handle:
            self._client.switch_to_window(self.handle)
        return self._client

    def new_tab(self):
        self._client.switch_to_window(self.handle)
        return FirefoxTab(self._client, self.downloads)

    def close(self):
        self._client.switch_to_window(self.client.close()[0])

    def navigate(self, address):
        self.client.navigate(address)

    def back(self):
        self.client.go_back()

    def refresh(self):
        self.client.refresh()

    def value(self, expression):
        return self.client.execute_script(f"return ({expression})", sandbox=None)

    def click(self, selector):
        # Marionette would scroll the element to the edge, where the sticky slider may cover it.
        self.value(f"document.querySelector({selector!r}).scrollIntoView({{block: 'center'}})")
        self.client.find_element("css selector", selector).click()

    def press(self, key):
        from marionette_driver.keys import Keys

        named = {"Escape": Keys.ESCAPE, "Enter": Keys.ENTER, "Tab": Keys.TAB, "Backspace": Keys.BACK_SPACE}
        named |= {"ArrowRight": Keys.ARROW_RIGHT, "ArrowDown": Keys.ARROW_DOWN}
        self.type(named.get(key, key))

    def type(self, text):
        self.client.actions.sequence("key", "keyboard").send_keys(text).perform()

    def click_and_answer(self, selector, *, accept):
        from marionette_driver import Wait, errors

        self.click(selector)
        alert = Wait(self.client, TIMEOUT_SECONDS, ignored_exceptions=errors.NoAlertPresentException).until(
            lambda client: client.switch_to_alert()
        )
        alert.accept() if accept else alert.dismiss()

    def download(self, selector):
        from marionette_driver import Wait

        file = self.downloads / "marks.csv"
        file.unlink(missing_ok=True)
        self.click(selector)
        Wait(self.client, TIMEOUT_SECONDS).until(lambda _: file.exists() and file.read_bytes().endswith(b"\n"))
        return file.read_text("utf-8-sig")
