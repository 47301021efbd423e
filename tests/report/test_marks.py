"""A reviewer's marks are never lost, in Chromium and in Firefox."""

import csv
import io

import pytest

from tests.report.runs import SAMPLE, sample, sample_comparison
from tests.scenes import box, evaluate

pytestmark = pytest.mark.slow

BOX_COLUMNS = ("left", "top", "width", "height")


def card(gallery, number, part):
    return f"#{gallery}-cards li:nth-child({number}) .{part}"


def saved_marks(tab):
    tab.click("#open-marks")
    rows = list(csv.DictReader(io.StringIO(tab.download("#save-marks"))))
    tab.click("#marks-close")
    return rows


def test_two_tabs_keep_and_show_each_others_marks(reader, publish):
    address = publish(sample())
    reader.open(address)
    other = reader.new_tab()
    other.open(address)
    reader.click(card("cell", 1, "mark"))
    other.click(card("cell", 2, "mark"))
    reader.click(card("cell", 3, "mark"))
    other.wait_for("document.getElementById('open-marks').textContent === 'Marks (3)'")
    assert other.texts("#cell-cards .mark")[:4] == ["Marked", "Marked", "Marked", "Mark"]
    other.click(card("cell", 1, "mark"))
    reader.wait_for("document.getElementById('open-marks').textContent === 'Marks (2)'")
    other.close()
    reader.reload()
    assert reader.texts("#cell-cards .mark")[:4] == ["Mark", "Marked", "Marked", "Mark"]


def test_a_note_is_one_key_away_and_survives_mark_escape_and_a_reload(reader, publish):
    reader.open(publish(sample()))
    reader.click(card("cell", 1, "open"))
    reader.press("n")
    reader.type("mind 0")
    reader.press("Escape")
    assert reader.value("[document.getElementById('viewer').open, document.activeElement.className]") == [True, "mark"]
    reader.click("#marking .mark")
    reader.press("m")
    reader.reload()
    assert (reader.text("#marking input"), reader.text("#marking .mark")) == ("mind 0", "Noted")
    reader.close_viewer()

    reader.click(card("cell", 1, "mark"))
    assert reader.text("#marking input") == "mind 0", "on a card, the button opens the note"
    reader.click("#marking input")
    for _ in "mind 0":
        reader.press("Backspace")
    reader.click("#marking .mark")
    assert reader.text("#marking .mark") == "Mark"
    assert reader.value("document.getElementById('open-marks').hidden")


def test_marks_outlast_a_run_with_other_options_or_another_model(reader, publish):
    reader.open(publish(sample()))
    reader.click(card("cell", 1, "mark"))
    reader.click(card("worst", 1, "mark"))
    before = saved_marks(reader)
    reader.open(publish(sample(image_metadata=SAMPLE / "image_metadata.csv")))
    assert (reader.text(card("cell", 1, "mark")), reader.text(card("worst", 1, "mark"))) == ("Marked", "Marked")
    reader.open(publish(sample_comparison()))
    assert saved_marks(reader) == before
    reader.open(publish(evaluate([box("cat", 0, 0, 9, 9)], [])))
    assert reader.value("document.getElementById('open-marks').hidden"), "another data set has its own marks"


def test_a_mark_stays_with_its_box_at_every_threshold(reader, publish):
    predictions = [box("dog", 0, 0, 20, 20, 0.6), box("cat", 0, 0, 20, 19, 0.3), box("fox", 90, 90, 99, 99, 0.9)]
    address = publish(evaluate([box("cat", 0, 0, 20, 20)], predictions, threshold=0.8))
    reader.open(f"{address}#cell=3_0")
    reader.click(card("cell", 1, "mark"))
    for view, title in {"threshold=0.5&cell=1_0": "cat called dog", "threshold=0.3&cell=0_0": "cat: correct"}.items():
        reader.open(f"{address}#{view}")
        assert (reader.text("#cell-title"), reader.texts("#cell-cards .mark")) == (title, ["Marked"])

    reader.click(card("cell", 1, "mark"))
    reader.open(f"{address}#threshold=0.3&cell=1_3")
    reader.click(card("cell", 1, "mark"))
    reader.open(f"{address}#threshold=0.5&cell=1_0")
    assert reader.texts("#cell-cards .mark") == ["Marked"], "the false alarm is a confusion here"


def test_the_csv_has_the_labels_box_and_class_beside_the_predictions(reader, publish):
    objects = [box("cat", 0, 0, 20, 20), box("fox", 100, 0, 140, 40), box("dog", 200, 0, 210, 10)]
    predictions = [box("dog", 1, 0, 20, 20, 0.9), box("fox", 100, 0, 140, 10, 0.8)]
    address = publish(evaluate(objects, predictions, threshold=0.5))
    for cell in ("2_3", "3_1", "1_0"):
        reader.open(f"{address}#cell={cell}")
        reader.click(card("cell", 1, "mark"))
    reader.click(card("worst", 1, "mark"))
    reader.click(card("cell", 1, "open"))
    reader.press("n")
    reader.type('=1+1, a "cat"')
    reader.click("#viewer-close")
    reader.wait_for("!document.getElementById('viewer').open")

    def summary(row):
        boxes = (" ".join(row[prefix + name] for name in BOX_COLUMNS).strip() for prefix in ("", "truth_"))
        return row["image"], row["outcome"], row["predicted"], row["score"], row["truth"], *boxes, row["note"]

    assert sorted(map(summary, saved_marks(reader))) == [
        ("1.jpg", "", "", "", "", "", "", ""),
        ("1.jpg", "confused", "dog", "0.9", "cat", "1 0 19 20", "0 0 20 20", '\'=1+1, a "cat"'),
        ("1.jpg", "false alarm", "fox", "0.8", "fox", "100 0 40 10", "100 0 40 40", ""),
        ("1.jpg", "missed", "", "", "dog", "200 0 10 10", "200 0 10 10", ""),
    ]


def test_the_list_opens_removes_and_clears_marks(reader, publish):
    reader.open(publish(sample()))
    for number in (1, 2, 3):
        reader.click(card("cell", number, "mark"))
    names = reader.texts("#cell-cards .file")[:3]
    reader.click("#open-marks")
    assert reader.texts("#mark-list .link") == sorted(names)
    reader.click("#mark-list .link")
    assert (reader.text("#viewer-name"), reader.text("#marking .mark")) == (min(names), "Marked")
    assert reader.texts("#viewer-boxes .selected .outcome") == ["missed"]
    reader.close_viewer()
    reader.click("#mark-list .link + button")
    reader.click_and_answer("#clear-marks", accept=False)
    assert reader.text("#marks-title") == "2 marks"
    reader.click_and_answer("#clear-marks", accept=True)
    reader.wait_for("document.getElementById('marks-title').textContent === '0 marks'")
    reader.reload()
    assert set(reader.texts("#cell-cards .mark")) == {"Mark"}


def test_where_the_browser_refuses_to_store_marks_the_page_says_so(reader, publish):
    reader.open(publish(sample()))
    reader.value("void (Storage.prototype.setItem = () => { throw new Error('full'); })")
    reader.click(card("cell", 1, "mark"))
    assert reader.text("#open-marks") == "Marks (1), not stored"
    assert len(saved_marks(reader)) == 1
