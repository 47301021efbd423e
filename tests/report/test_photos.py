"""Photos in the browser: linked, copied, embedded or missing."""

import io
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import detect_eval as de
from detect_eval.report.document import report_files
from tests.command import run
from tests.real_data import needs_real_data
from tests.report.browser import listed_files, loaded_pictures, open_page, write_files
from tests.report.runs import SAMPLE, photos, sample
from tests.scenes import box, coco_pair

pytestmark = pytest.mark.slow


@needs_real_data
def test_every_miss_in_real_photos_has_its_picture(show):
    result = photos(threshold=0.9)
    page = show(result)
    misses = result.confusion_matrix().counts[-1].max()
    assert len(listed_files(page)) == loaded_pictures(page, "#cell") == misses > 50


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


@pytest.mark.parametrize(
    "case", ["plain", "resized", "no size", "normalised", "tiff", "turned", *(f"unheeded {n}" for n in (5, 6, 7, 8))]
)
def test_the_box_lies_on_its_object(show, tmp_path, case):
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
    result = de.evaluate(truth, predictions, images=tmp_path / "images", threshold=0.5, resamples=0)
    for sent in (False, True):
        page = show(result, embed=None, sent=sent)
        assert page.get_attribute("#cell img", "src").startswith("pictures/") == (sent or case == "tiff")
        assert offset_of_the_label(page) <= 3


def test_embedded_pictures_go_to_the_top_of_each_list(show, generated):
    page = show(generated, embed=0.1, sent=True)
    assert page.is_visible("#away")
    assert loaded_pictures(page, "#cell") == 12
    assert 12 < len(listed_files(page)) - page.locator("#cell .plain").count() < 634


def test_photos_beside_the_labels_show_though_the_first_is_absent(show, tmp_path):
    truth, _ = coco_pair([box("cat", 0, 0, 9, 9, image=image) for image in range(4)], [])
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    for number in (2, 3, 4):
        Image.new("L", (400, 400)).save(tmp_path / f"{number}.jpg")
    page = show(de.evaluate(tmp_path / "truth.json", []))
    assert listed_files(page) == ["1.jpg", "2.jpg", "3.jpg", "4.jpg"]
    assert loaded_pictures(page, "#cell") == 3
    assert "3 of 4 images" in page.inner_text("#cell-photos")
    assert "'1.jpg'" in page.text_content('#details [data-code="no-picture"]')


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
    assert run(command, *files, *options).status == 0
    assert not (tmp_path / "out" / "pictures").exists()
    assert "data:image" not in (tmp_path / "out" / "report.html").read_text("utf-8")
    open_page(tab, (tmp_path / "out" / "report.html").as_uri())
    assert loaded_pictures(tab, ".cards") == tab.locator(".cards .scene").count() > 30


def test_a_copied_folder_shows_its_pictures_until_they_are_deleted(page, tmp_path):
    files = report_files(sample(), tmp_path / "results", None)
    assert b"data:image/jpeg" not in files["report.html"]
    copy = tmp_path / "some" / "where" / "else"
    open_page(page, write_files(files, copy))
    assert page.get_attribute("#cell img", "src").startswith("pictures/")
    assert loaded_pictures(page, ".cards") == page.locator(".cards .scene").count()
    shutil.rmtree(copy / "pictures")
    open_page(page, write_files({"report.html": files["report.html"]}, copy / "alone"))
    assert page.locator(".cards img").count() == 0 < page.locator(".cards .plain").count()
    assert page.inner_text("#away").startswith("Neither")


def test_photos_that_vanish_after_the_run_are_counted(page, tmp_path):
    truth, _ = coco_pair([box("cat", 0, 0, 9, 9, image=image) for image in range(4)], [])
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    for number in range(1, 5):
        Image.new("L", (400, 400)).save(tmp_path / f"{number}.jpg")
    address = write_files(report_files(de.evaluate(tmp_path / "truth.json", []), tmp_path, 0), tmp_path)
    (tmp_path / "2.jpg").unlink()
    page.goto(address)
    page.wait_for_selector("#cell-photos:has-text('at most 3 of 4 images')")
