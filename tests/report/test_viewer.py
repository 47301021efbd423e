"""Looking at errors: cards, the viewer, marks, and the page for a comparison."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import detect_eval as de
from detect_eval.explain.boxes import Changes
from tests.real_data import REAL, needs_real_data
from tests.report.browser import listed_files, loaded_pictures, reloaded
from tests.report.runs import SAMPLE, photos, sample
from tests.scenes import box, coco_pair, evaluate, random_scene


def drawn(page, side, part="lines"):
    return page.get_attribute(f"#cell-cards .{side} .ink.{part}", "d")


def sheet_width(page):
    return page.locator("#stage .sheet").bounding_box()["width"]


def captions(page, gallery="cell"):
    return [
        text.replace("\xa0", " ").split("\n")[::2]
        for text in page.locator(f"#{gallery}-cards .caption").all_inner_texts()
    ]


@needs_real_data
def test_every_miss_in_real_photos_has_its_picture(show):
    result = photos(threshold=0.9)
    page = show(result)
    misses = result.confusion_matrix().counts[-1].max()
    assert len(listed_files(page)) == loaded_pictures(page, "#cell") == misses > 50


def test_a_cell_of_634_misses_shows_them_all_and_loads_only_what_is_near(show, generated):
    page = show(generated)
    assert listed_files(page) == [f"frame {number:04}#.png" for number in range(634)]
    assert page.eval_on_selector_all("#cell img", "images => images.filter(image => image.naturalWidth).length") < 300
    page.locator("#cell-cards li").last.scroll_into_view_if_needed()
    page.wait_for_function("() => [...document.querySelectorAll('#cell img')].at(-1).naturalWidth === 96")
    assert loaded_pictures(page, "#cell") == 634


@needs_real_data
def test_every_one_of_many_masks_has_its_outline(show):
    folder = REAL / "cocoapi-fake100"
    paths = folder / "instances_val2014_100.json", folder / "instances_val2014_fakesegm100_results.json"
    page = show(de.evaluate(*paths, geometry="mask", threshold=0.1, resamples=0))
    page.click('#matrix [data-key="0/0"]')
    outlines = len(listed_files(page)) * 2
    paths = page.eval_on_selector_all("#cell .ink", "paths => paths.map(path => path.getAttribute('d'))")
    assert len(paths) == outlines > 235
    assert not any("h" in path for path in paths), "as an envelope would have"


@pytest.mark.parametrize("seed", range(3))
def test_a_masks_outline_encloses_exactly_its_pixels(show, seed):
    pixels = np.random.default_rng(seed).random((9, 12)) < 0.55
    pixels[:, 2:6], pixels[:, 8] = True, False
    truth, predictions = coco_pair([], [box("dog", 0, 0, 12, 9, 0.9)])
    truth["images"][0] |= {"width": 12, "height": 9}
    predictions[0]["segmentation"] = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    page = show(de.evaluate(truth, predictions, geometry="mask"))
    inside = page.evaluate(
        """d => {
            const [context, path] = [new OffscreenCanvas(12, 9).getContext("2d"), new Path2D(d)];
            const isInside = (x, y) => context.isPointInPath(path, x + 0.5, y + 0.5, "evenodd");
            return Array.from({length: 9}, (_, y) => Array.from({length: 12}, (_, x) => isInside(x, y)));
        }""",
        drawn(page, "predicted"),
    )
    assert inside == pixels.tolist()


@pytest.mark.parametrize("geometry", ["polygon", "mask"])
def test_polygons_are_drawn_as_given(show, geometry):
    truth, predictions = coco_pair([box("cat", 10, 10, 50, 50)], [box("dog", 10, 10, 50, 50, 0.9)])
    truth["annotations"][0]["segmentation"] = [[10, 10, 50, 10, 10, 50]]
    predictions[0]["segmentation"] = [[10, 10, 50, 10, 35, 35, 10, 50]]
    page = show(de.evaluate(truth, predictions, geometry=geometry))
    assert (drawn(page, "truth"), drawn(page, "predicted")) == ("M10 10 50 10 10 50Z", "M10 10 50 10 35 35 10 50Z")


def test_rotated_boxes_are_drawn_turned(show, tmp_path):
    corners = "30 10 50 30 30 50 10 30"
    for name, line in {"labels/P1.txt": f"{corners} ship 0", "found/Task1_ship.txt": f"P1 0.9 {corners}"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(line)
    assert drawn(show(de.evaluate(tmp_path / "labels", tmp_path / "found")), "predicted") == f"M{corners}Z"


def test_keypoints_are_drawn_with_their_skeleton(show):
    truth, predictions = coco_pair([box("cat", 10, 10, 50, 50)], [box("cat", 10, 10, 50, 50, 0.9)])
    truth["categories"][0] |= {"keypoints": ["nose", "neck", "tail"], "skeleton": [[1, 2], [2, 3]]}
    truth["annotations"][0]["keypoints"] = [12, 12, 2, 20, 20, 2, 0, 0, 0]
    predictions[0]["keypoints"] = [13, 12, 1, 20, 21, 1, 40, 40, 1]
    page = show(de.evaluate(truth, predictions, geometry="keypoints", keypoint_sigmas=[0.1] * 3))
    assert (drawn(page, "truth", "dots"), drawn(page, "truth")) == ("M12 12h0M20 20h0", "M12 12L20 20")
    assert drawn(page, "predicted") == "M13 12L20 21M20 21L40 40"
    assert captions(page)[0][1].startswith("OKS 0.9")


def test_a_centre_is_drawn_with_its_reach(show):
    page = show(
        evaluate([box("cat", 10, 10, 30, 30)], [box("cat", 12, 10, 34, 30, 0.9)], geometry="centre", max_distance=5)
    )
    assert (drawn(page, "truth", "dots"), drawn(page, "predicted", "dots")) == ("M20 20h0", "M23 20h0")
    assert drawn(page, "truth").startswith("M25 20 ")
    assert captions(page)[0][1] == "distance 3 px"


def test_a_false_alarms_card_says_what_is_there(show):
    objects = [box("cat", 0, 0, 100, 100), box("cat", 300, 0, 304, 4)]
    places = [(10, 10, 20, 20), (0, 0, 100, 30), (200, 200, 220, 220), (280, 0, 380, 100)]
    predictions = [box("dog", *place, 0.9 - rank / 10) for rank, place in enumerate(places)]
    assert [lines[1] for lines in captions(show(evaluate(objects, predictions, threshold=0.1)))] == [
        "inside a label of cat",
        "wrong class and poor localisation: IoU 0.30 with cat",
        "no label here",
        "around a label of cat",
    ]


@needs_real_data
def test_a_worst_image_names_every_box_and_zooms(show):
    result = photos()
    page, worst = show(result), result.explanation.worst_images.records(1)[0]
    page.click("#worst-cards .open")
    rows = [row for row in result.explanation.boxes.records() if row["image"] == worst["image"]]

    def words(row):
        score = "" if row["score"] is None else f" {int(row['score'] * 1000) / 1000:.3f}"
        return f"{row['predicted'] or row['truth']}{score} · {row['outcome']}"

    tags = [text for text in page.locator("#stage .tag").all_text_contents() if "·" in text]
    assert sorted(tags) == sorted(map(words, rows))
    shown = page.eval_on_selector_all(
        "#stage .tag:visible", "tags => tags.map(tag => tag.getBoundingClientRect().toJSON())"
    )
    assert len(shown) > 15
    for a, b in combinations(shown, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
    assert page.locator("#viewer-boxes button").count() == len(rows)
    assert page.locator("#stage .tie").count() == worst["correct"] + worst["confused"]
    assert loaded_pictures(page, "#stage") == 1

    page.locator("#viewer-boxes .correct").first.hover()
    assert page.locator("#stage svg .lit :is(.truth, .predicted)").count() == 2
    page.uncheck('[name="correct"]')
    page.uncheck('[name="predicted"]')
    assert page.locator("#stage svg :is(.truth, .predicted):visible").count() == worst["missed"] + worst["confused"]

    whole = sheet_width(page)
    page.mouse.move(400, 400)
    page.mouse.wheel(0, -200)
    page.wait_for_function(f"() => document.querySelector('#stage .sheet').offsetWidth > {1.5 * whole}")
    before = page.locator("#stage .sheet").bounding_box()
    page.mouse.down()
    page.mouse.move(460, 370)
    page.mouse.up()
    after = page.locator("#stage .sheet").bounding_box()
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((60, -30), abs=1)


def test_a_small_object_opens_close_with_next_and_previous(show, generated):
    page = show(generated)
    page.locator("#cell-cards .open").nth(23).press("Enter")
    close = sheet_width(page)
    page.keyboard.press("0")
    assert close > 1.15 * sheet_width(page)
    for key, number in (("ArrowRight", 24), ("ArrowRight", 25), ("ArrowLeft", 24)):
        page.keyboard.press(key)
        assert page.inner_text("#viewer-name") == f"frame {number:04}#.png"
    assert page.inner_text("#viewer-place") == "25 of 634"
    page.keyboard.press("Escape")
    page.wait_for_selector("#viewer", state="hidden")
    page.locator("#cell-cards .open").first.click()
    page.go_back()
    page.wait_for_selector("#viewer", state="hidden")
    assert page.is_visible("#matrix")


def offset_of_the_label(page):
    """How many pixels the card's box is from the photo's white patch."""
    assert loaded_pictures(page, "#cell") >= 1
    frame, label = (page.locator(f"#cell-cards {part}").first for part in (".scene", ".truth .ink"))
    corners = label.evaluate(
        """path => {
            const [box, frame] = [path.getBoundingClientRect(), path.closest(".scene").getBoundingClientRect()];
            path.closest("svg").style.display = "none";
            return [box.left - frame.left, box.top - frame.top, box.right - frame.left, box.bottom - frame.top];
        }"""
    )
    white = Image.open(io.BytesIO(frame.screenshot())).convert("L").point(lambda level: level > 200)
    white = white.crop((6, 6, white.width - 6, white.height - 6))
    return np.abs(np.add(white.getbbox(), 6) - corners).max()


@pytest.mark.parametrize("sent", [False, True], ids=["linked", "sent"])
@pytest.mark.parametrize(
    "case", ["plain", "resized", "no size", "normalised", "tiff", "turned", *(f"unheeded {n}" for n in (5, 6, 7, 8))]
)
def test_the_box_lies_on_its_object(show, tmp_path, case, sent):
    photo, corners, exif = Image.new("L", (2400, 1600)), np.array([1500, 400, 1620, 480]), Image.Exif()
    photo.paste(255, corners.tolist())
    if case == "turned":
        photo, exif[0x0112] = photo.transpose(Image.Transpose.ROTATE_90), 6
    elif case.startswith("unheeded"):
        exif[0x0112] = int(case[-1])
    name = "a.tif" if case == "tiff" else "a.jpg"
    for folder in ("images", "labels", "found"):
        (tmp_path / folder).mkdir()
    photo.save(tmp_path / "images" / name, **({"exif": exif} if exif else {}))
    scale = 2 if case == "resized" else 1
    truth, predictions = coco_pair([box("cat", *(corners / scale).tolist())], [])
    sizes = {} if case == "no size" else {"width": 2400 // scale, "height": 1600 // scale}
    truth["images"] = [{"id": 1, "file_name": name, **sizes}]
    if case == "normalised":
        (tmp_path / "labels" / "a.txt").write_text("0 0.65 0.275 0.05 0.05")
        (tmp_path / "found" / "a.txt").write_text("0 0.1 0.1 0.05 0.05 0.2")
        truth, predictions = tmp_path / "labels", tmp_path / "found"
    page = show(de.evaluate(truth, predictions, images=tmp_path / "images", threshold=0.5), embed=None, sent=sent)
    assert page.get_attribute("#cell img", "src").startswith("data:") == (sent or case == "tiff")
    assert offset_of_the_label(page) <= 3


def test_a_page_that_was_sent_leads_with_its_pictures(show, generated):
    page = show(generated, embed=0.1, sent=True)
    assert page.is_visible("#away")
    assert loaded_pictures(page, "#cell") == 24
    assert 24 < len(listed_files(page)) - page.locator("#cell .plain").count() < 634


def test_photos_beside_the_labels_show_though_the_first_is_absent(show, tmp_path):
    truth, _ = coco_pair([box("cat", 0, 0, 9, 9, image=image) for image in range(4)], [])
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    for number in (2, 3, 4):
        Image.new("L", (400, 400)).save(tmp_path / f"{number}.jpg")
    page = show(de.evaluate(tmp_path / "truth.json", []))
    assert listed_files(page) == ["2.jpg", "3.jpg", "4.jpg", "1.jpg"]
    assert loaded_pictures(page, "#cell") == 3
    assert "No picture for 1 image, such as '1.jpg'" in page.inner_text("#notes")


def test_on_a_phone_a_cell_shows_its_pictures(show):
    page = show(sample(image_metadata=SAMPLE / "image_metadata.csv"), width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.click('#matrix [data-key="1/3"]')
    card = page.locator("#cell-cards li").first.bounding_box()
    assert 0 < card["y"] < 800 - card["height"]
    page.click("#cell-cards .open")
    assert page.locator("#stage").bounding_box()["height"] > 300


def overflowing(page, selector):
    return page.eval_on_selector_all(selector, "all => all.filter(one => one.scrollWidth > one.clientWidth).length")


@pytest.mark.parametrize("run", ["one threshold", "per class", "comparison"])
def test_at_middling_widths_the_cards_are_even_and_every_column_is_in_view(show, run):
    if run == "comparison":
        models = {"old": SAMPLE / "predictions_baseline.json", "new": SAMPLE / "predictions.json"}
        page = show(de.compare(SAMPLE / "ground_truth.json", models, resamples=0))
    else:
        page = show(sample(resamples=20, per_class=run == "per class"))
    for width in (900, 1000, 1100, 1200, 1210, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert len({number.bounding_box()["y"] for number in page.locator(".figures b").all()}) == 1
        lines = page.eval_on_selector_all(".figures dd > span", "all => all.map(one => one.offsetHeight)")
        assert max(lines) < 20
        assert overflowing(page, "html, #classes .scroll, #scores .scroll") == 0


def test_the_keyboard_reaches_every_cell(show):
    page = show(sample())
    page.focus('#matrix [tabindex="0"]')
    for key in ("ArrowUp",) * 5 + ("ArrowLeft",) * 5 + ("ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert page.inner_text("#cell-title") == "penny called dime"


def test_marks_survive_a_reload_and_are_saved_as_csv(show):
    result = sample()
    page, mistake = show(result), result.explanation.label_mistakes.records(1)[0]
    page.click("#worst-cards .mark")
    page.locator("#worst-cards .mark").nth(1).dblclick()
    page.click("#mistake-cards .open")
    page.keyboard.press("m")
    page.fill("#marking input", '=1+1, a "coin"')
    reloaded(page, "view=mistake-1")
    assert page.input_value("#marking input") == '=1+1, a "coin"'
    page.click("#viewer-close")
    page.evaluate("localStorage.clear()")
    with page.expect_download() as download:
        page.get_by_text("Save 2 marks as CSV").click()
    image, marked = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert (image["image"], image["outcome"]) == (result.explanation.worst_images.records(1)[0]["image"], "")
    assert [marked[name] for name in ("image", "predicted", "truth")] == [
        mistake[n] for n in ("image", "predicted", "truth")
    ]
    assert float(marked["left"]) == pytest.approx(mistake["predicted_left"], abs=0.125)
    assert marked["note"] == '\'=1+1, a "coin"'


@pytest.mark.parametrize("seed", range(15))
def test_what_was_fixed_and_broken_adds_up_to_the_matrices(seed):
    objects, predictions = random_scene(seed)
    old, new = (evaluate(objects, part, threshold=0.2, resamples=0) for part in (predictions[2:], predictions[:-3]))
    images = np.arange(9)
    changes = Changes.of(old.explanation.boxes, new.explanation.boxes, images, images)
    gained = new.confusion_matrix().counts - old.confusion_matrix().counts
    assert changes.found.shape[1] - changes.lost.shape[1] == gained.trace()
    assert len(changes.added) - len(changes.removed) == gained[:, -1].sum()
    same = Changes.of(old.explanation.boxes, old.explanation.boxes, images, images)
    assert not any(part.size for part in vars(same).values())


def test_a_comparison_shows_what_was_fixed_and_what_broke(show):
    objects = [box("cat", 0, 0, 20, 20, image=image) for image in range(3)]
    old = [box("cat", 0, 0, 20, 20, 0.9, image=n) for n in (0, 2)] + [
        box("cat", 50, 50, 70, 70, 0.95, image=n) for n in (0, 2)
    ]
    new = [box("cat", 0, 0, 20, 20, 0.4, image=n) for n in (1, 2)] + [
        box("cat", 52, 50, 72, 70, 0.5, image=n) for n in (1, 2)
    ]
    truth, _ = coco_pair(objects, [])
    models = {name: coco_pair([], boxes)[1] for name, boxes in {"old": old, "new": new, "same": old}.items()}
    page = show(de.compare(truth, models, resamples=0))
    lists = {kind: listed_files(page, kind) for kind in ("lost", "found", "removed", "added")}
    assert lists == {"lost": ["1.jpg"], "found": ["2.jpg"], "removed": ["1.jpg"], "added": ["2.jpg"]}
    assert [lines[0] for lines in captions(page, "found")] == ["cat, missed", "cat 0.400"]
    page.click("#found-cards .open")
    assert page.locator("#stage .scene").count() == page.locator("#viewer-boxes .selected").count() == 2
    assert [re.sub(r"[\d.]+", "", text) for text in page.locator("#viewer-boxes h3").all_inner_texts()] == [
        "old, at threshold ",
        "new, at threshold ",
    ]
    page.click("#viewer-close")
    page.select_option("#model", label="same")
    assert page.locator(".cards li").count() == 0


def test_a_comparison_has_pictures(show):
    models = [SAMPLE / "predictions_baseline.json", SAMPLE / "predictions.json"]
    page = show(de.compare(SAMPLE / "ground_truth.json", models, resamples=0))
    assert 2 * len(listed_files(page, "lost")) == loaded_pictures(page, "#lost") > 50


def test_a_file_name_that_is_not_utf8_has_its_picture(show, tmp_path):
    stem = os.fsdecode(b"caf\xe9 50%")
    for folder in ("images", "labels", "found"):
        (tmp_path / folder).mkdir()
    try:
        Image.new("L", (40, 40)).save(tmp_path / "images" / f"{stem}.png")
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    (tmp_path / "labels" / f"{stem}.txt").write_text("0 0.5 0.5 0.2 0.2")
    (tmp_path / "found" / f"{stem}.txt").write_text("0 0.5 0.5 0.2 0.2 0.9")
    assert loaded_pictures(show(de.evaluate(tmp_path / "labels", tmp_path / "found")), "#cell") == 1


@pytest.mark.parametrize("models", [["predictions.json"], ["predictions_baseline.json", "predictions.json"]])
def test_the_command_writes_a_page_that_finds_the_images(tab, tmp_path, models):
    command = "run" if len(models) == 1 else "compare"
    files = [SAMPLE / name for name in ("ground_truth.json", *models)]
    options = ["-o", tmp_path / "out", "--embed-pictures", "0", "--figure-formats", "none", "--resamples", "0"]
    subprocess.run([sys.executable, "-m", "detect_eval", command, *files, *options], check=True, capture_output=True)
    assert "data:image" not in (tmp_path / "out" / "report.html").read_text("utf-8")
    tab.goto((tmp_path / "out" / "report.html").as_uri())
    tab.wait_for_selector("body.ready")
    assert loaded_pictures(tab, ".cards") == tab.locator(".cards .scene").count() > 40


def test_models_may_predict_on_different_images_that_have_no_labels(show, tmp_path):
    files = {
        "labels/b.txt": "0 0.5 0.5 0.2 0.2",
        "old/a.txt": "0 0.5 0.5 0.2 0.2 0.9",
        "old/b.txt": "0 0.5 0.5 0.2 0.2 0.8",
        "new/b.txt": "0 0.5 0.5 0.2 0.2 0.8",
        "new/c.txt": "0 0.5 0.5 0.2 0.2 0.9",
    }
    for name, line in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(line)
    page = show(de.compare(tmp_path / "labels", [tmp_path / "old", tmp_path / "new"], resamples=0))
    lists = {kind: listed_files(page, kind) for kind in ("lost", "found", "removed", "added")}
    assert lists == {"lost": [], "found": [], "removed": ["a"], "added": ["c"]}
