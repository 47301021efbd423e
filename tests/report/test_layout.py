"""Long lists, narrow screens, the keyboard and paper."""

import re
import shutil
import subprocess

import pytest

from tests.real_data import needs_real_data
from tests.report.browser import listed_files
from tests.report.runs import SAMPLE, photo_comparison, photos, sample, sample_comparison

pytestmark = pytest.mark.slow


def overflowing(page, selector):
    return page.eval_on_selector_all(selector, "all => all.filter(one => one.scrollWidth > one.clientWidth).length")


@pytest.mark.parametrize("kind", ["one threshold", "per class", "comparison"])
def test_at_middling_widths_the_cards_are_even_and_every_column_is_in_view(show, kind):
    if kind == "comparison":
        page = show(sample_comparison())
    else:
        page = show(sample(resamples=20, per_class=kind == "per class"))
    for width in (900, 1000, 1100, 1200, 1210, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert len({number.bounding_box()["y"] for number in page.locator(".tiles b").all()}) == 1
        lines = page.eval_on_selector_all(".tiles dd > span", "all => all.map(one => one.offsetHeight)")
        assert max(lines) < 20
        assert overflowing(page, "html, #classes .scroll, #scores .scroll") == 0


def test_the_keyboard_reaches_every_cell(show):
    page = show(sample())
    page.focus('#matrix [tabindex="0"]')
    for key in ("ArrowUp",) * 5 + ("ArrowLeft",) * 5 + ("ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert page.inner_text("#cell-title") == "penny called dime"


def test_a_long_review_gets_the_whole_page_and_loads_only_what_is_near(show, generated):
    page = show(generated)
    assert listed_files(page) == [f"frame {number:04}#.png" for number in range(634)]
    assert page.eval_on_selector_all("#cell img", "images => images.filter(image => image.naturalWidth).length") < 634
    page.locator("#cell-cards li").last.scroll_into_view_if_needed()
    page.wait_for_function("() => [...document.querySelectorAll('#cell img')].at(-1).naturalWidth === 96")
    page.evaluate("document.querySelector('#cell-cards li:nth-child(300)').scrollIntoView()")
    tops = page.eval_on_selector_all("#cell-cards li", "all => all.map(card => card.getBoundingClientRect().top)")
    assert sum(50 < top < 700 for top in tops) >= 24
    assert page.locator("#cell").bounding_box()["height"] > max(tops) - min(tops), "it is the page that scrolls"


BROKEN_WORDS = """selector => [...document.querySelectorAll(selector)].flatMap(element => {
    const [walker, broken] = [document.createTreeWalker(element, NodeFilter.SHOW_TEXT), []];
    while (walker.nextNode()) {
        for (const word of walker.currentNode.data.matchAll(/\\p{L}+/gu)) {
            const range = new Range();
            range.setStart(walker.currentNode, word.index);
            range.setEnd(walker.currentNode, word.index + word[0].length);
            if (new Set([...range.getClientRects()].map(part => part.top)).size > 1) broken.push(word[0]);
        }
    }
    return broken;
})"""


# The smallest gap, in pixels, between the texts of two neighbouring cells on one line.
SMALLEST_GAP = """() => Math.min(...[...document.querySelectorAll(".numbers td + td")].map(cell => {
    const [left, right] = [cell.previousElementSibling, cell].map(one => {
        const range = new Range();
        range.selectNodeContents(one);
        return range.getBoundingClientRect();
    });
    return left.width && right.width && right.top < left.bottom - 2 ? right.left - left.right : Infinity;
}))"""


def assert_fits_a_phone(page):
    assert page.evaluate(SMALLEST_GAP) >= 4
    assert overflowing(page, "html, .scroll") == 0
    cells = page.eval_on_selector_all(
        ".numbers td:visible, #matrix td:last-child", "all => all.map(cell => cell.getBoundingClientRect().toJSON())"
    )
    assert cells and all(cell["width"] > 20 and cell["right"] <= 390 for cell in cells)
    assert page.evaluate(BROKEN_WORDS, "header, .numbers, #matrix, .chips, h2, .caption") == []


def test_at_390_pixels_every_number_is_on_screen_and_no_word_is_broken(show, generated):
    assert_fits_a_phone(show(generated, width=390))
    assert_fits_a_phone(show(sample_comparison(), width=390))
    assert_fits_a_phone(show(sample(image_metadata=SAMPLE / "image_metadata.csv", per_class=True, resamples=20), 390))


@needs_real_data
def test_so_it_is_with_real_photos(show):
    assert_fits_a_phone(show(photos(), width=390))
    assert_fits_a_phone(show(photo_comparison(), width=390))


def test_on_a_phone_a_cell_shows_its_pictures_and_a_linked_cell_is_in_the_matrix(show, generated):
    page = show(sample(), width=360)
    page.click('#matrix [data-key="1/3"]')
    card = page.locator("#cell-cards li").first.bounding_box()
    assert 0 < card["y"] < 800 - card["height"]
    page.click("#cell-cards .open")
    assert page.locator("#stage").bounding_box()["height"] > 300

    page = show(generated, width=360)
    page.evaluate("location.hash = 'cell=30_30'")
    page.wait_for_selector('#matrix [data-key="30/30"][aria-pressed="true"]')
    assert len(listed_files(page)) == generated.per_class.tp[30]


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="reading the PDF needs poppler")
def test_paper_keeps_the_lists_names_the_filters_and_repeats_table_headers(show, generated, tmp_path):
    page = show(generated)
    page.fill("#threshold", "0.4")
    page.press("#threshold", "Enter")
    page.click("#cell-more")
    page.select_option('[name="error"]', label="missed")
    page.fill("#filters input", "frame 01")
    page.click("#worst-more")
    listed = page.locator(".cards .file").all_text_contents()
    page.pdf(path=tmp_path / "page.pdf", format="A5")
    assert page.locator(".cards .file").all_text_contents() == listed

    def poppler(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path).stdout

    text = poppler("pdftotext", "-layout", "page.pdf", "-")
    assert sorted(re.findall(r"(?<!')frame \d+#.png", text)) == sorted(listed) and len(listed) == 36 + 24
    assert len(poppler("pdfimages", "-list", "page.pdf").splitlines()) - 2 >= len(listed)
    assert "Filtered by image name: “frame 01”; error: missed." in text
    assert "Threshold 0.4 " in text and "At threshold 0.3, not the slider's" in text
    assert re.search(r"0\.4 +0\.6 +0\.8 +1\n", text), "the curve's axis is whole"
    class_row = r"Road Sign.* \d\.\d{3} +\d\.\d{3}\n"
    assert len(re.findall(class_row, text)) == len(generated.classes)
    sheets = [sheet for sheet in text.split("\f") if re.search(class_row, sheet)]
    assert len(sheets) > 1 and all(re.search(r"Class +Objects +TP +FP", sheet) for sheet in sheets)
