"""Links, reloads and the Back button, in Chromium and in Firefox."""

import pytest

from tests.report.runs import sample, sample_comparison
from tests.scenes import box, evaluate

pytestmark = pytest.mark.slow

VIEWER_IS_OPEN = "document.getElementById('viewer').open"


def in_viewer(tab):
    return [tab.texts(part) for part in ("#viewer-name", "#viewer-position", "#viewer-boxes .selected")]


def top_of(tab, selector):
    return tab.value(f"document.querySelector({selector!r}).getBoundingClientRect().top")


def test_a_link_opens_the_same_image_and_box_for_a_colleague_who_lacks_photos(reader, publish):
    result = sample()
    worst = result.explanation.worst_images.columns()["image"].tolist()
    reader.open(publish(result, embed=0.05))
    reader.click("#worst-more")
    reader.click("#worst-cards li:nth-child(20) .open")
    reader.press("ArrowDown")
    reader.wait_for("location.hash.includes('box=')")
    link, seen = reader.address(view="worst", image=worst[19]).partition("#")[2], in_viewer(reader)
    assert len(seen[2]) == 1

    reader.open(f"{publish(result, embed=0.05, sent=True)}#{link}")
    assert in_viewer(reader) == seen
    reader.close_viewer()
    listed = reader.texts("#worst-cards .file")
    assert listed == worst[: len(listed)], "the ranking does not depend on which photos are there"
    copied = reader.value("Object.keys(JSON.parse(document.getElementById('data').textContent).images.copies).length")
    assert 0 < copied < len(worst)
    assert f"at hand for {copied} of {len(worst)} images" in reader.text("#worst-photos")


def test_a_link_finds_its_box_where_the_list_is_another(reader, publish):
    result = sample()
    reader.open(publish(result))
    reader.click("#cell-cards li:nth-child(5) .open")
    link, name = reader.address(view="cell").partition("#")[2], reader.text("#viewer-name")
    box_key = reader.value("new URLSearchParams(location.hash.slice(1)).get('box')")
    for other in (sample(threshold=0.8), sample_comparison()):
        reader.open(f"{publish(other)}#{link}")
        assert reader.text("#viewer-name") == name
        assert box_key in reader.value("document.querySelector('#marking .mark').dataset.marks")

    reader.open(f"{publish(result)}#view=cell&image={name}&box=label+cat+at+1+2+3+4")
    assert reader.text("#viewer-name") == f"{name} (this run has no label cat at 1 2 3 4)"
    reader.open(f"{publish(result)}#view=worst&image=absent.jpg&threshold=7&cell=9_x&sort=no&slice=4&centre=length")
    assert not reader.value(VIEWER_IS_OPEN)
    assert not reader.value("document.getElementById('broken-link').hidden")
    assert (reader.text("#threshold"), reader.text("#cell-title")) == ("0.45", "penny: missed")


def test_identical_labels_have_a_link_each(reader, publish):
    reader.open(publish(evaluate([box("cat", 0, 0, 9, 9)] * 3, [])))
    reader.click("#cell-cards .open")
    reader.press("ArrowRight")
    reader.address(box="label cat at 0 0 9 9 (2)")
    reader.reload()
    reader.press("ArrowRight")
    assert reader.text("#viewer-position") == "3 of 3"


def test_a_section_link_moves_the_focus_and_can_be_shared(reader, publish):
    reader.open(publish(sample()))
    reader.click('nav a[href$="mistakes"]')
    assert reader.value("document.activeElement.id") == "mistakes"
    link = reader.address(section="mistakes")
    reader.press("Tab")
    assert reader.value("document.activeElement.closest('section').id") == "mistakes"
    reader.open(link)
    assert 0 <= top_of(reader, "#mistakes") < 100
    reader.value("document.getElementById('worst').scrollIntoView()")
    reader.address(section="worst")


def test_a_reload_stays_where_it_was(reader, publish):
    reader.open(f"{publish(sample())}#threshold=0.7&cell=4_2&sort=Recall&class=2")
    reader.click("#details summary")
    reader.click("#cell-more")
    reader.click("#worst-more")
    reader.value("scrollBy(0, 37)")
    reader.wait_for("history.state?.scrollY === scrollY")
    position, text = top_of(reader, "#worst"), reader.value("document.body.innerText")
    reader.reload()
    assert top_of(reader, "#worst") == pytest.approx(position, abs=1)
    assert reader.value("document.body.innerText") == text
    assert (reader.text("#threshold"), reader.text("#cell-title")) == ("0.7", "dime: missed")


def test_back_closes_the_viewer_and_does_not_step_through_closed_pictures(reader, publish):
    reader.open(publish(sample()))
    for number in (1, 2):
        reader.click(f"#cell-cards li:nth-child({number}) .open")
        reader.press("ArrowRight")
        reader.close_viewer()
    reader.click("#cell-cards .open")
    reader.value("history.back()")
    reader.wait_for(f"!{VIEWER_IS_OPEN}")
    assert reader.value("!history.state.isVisit && !location.hash.includes('image')")
    reader.back()
    assert reader.value("location.href") == "about:blank"
    reader.open(publish(sample()))


def test_closing_the_viewer_returns_to_the_card_last_seen(reader, publish):
    reader.open(publish(sample()))
    reader.click("#cell-cards li:nth-child(12) .open")
    for _ in range(9):
        reader.press("ArrowRight")
    reader.close_viewer()
    last_seen = "#cell-cards li:nth-child(21) .open"
    assert reader.value(f"document.activeElement.matches({last_seen!r})")
    assert 50 < top_of(reader, last_seen) < reader.value("innerHeight") - 100
