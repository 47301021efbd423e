"""Cards and the viewer: the right shapes, with the right names."""

from itertools import combinations

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import detect_eval as de
from tests.real_data import REAL, needs_real_data
from tests.report.browser import captions, listed_files, loaded_pictures
from tests.report.runs import photos
from tests.scenes import box, coco_pair, evaluate

pytestmark = pytest.mark.slow


def drawn(page, kind, part="lines"):
    return page.get_attribute(f"#cell-cards .{kind} .ink.{part}", "d")


def sheet_width(page):
    return page.locator("#stage .sheet").bounding_box()["width"]


@needs_real_data
def test_every_one_of_many_masks_has_its_outline(show):
    folder = REAL / "cocoapi-fake100"
    paths = folder / "instances_val2014_100.json", folder / "instances_val2014_fakesegm100_results.json"
    page = show(de.evaluate(*paths, geometry="mask", threshold=0.1, resamples=0))
    page.click('#matrix [data-key="0/0"]')
    outlines = len(listed_files(page)) * 2
    paths = page.eval_on_selector_all("#cell .ink", "paths => paths.map(path => path.getAttribute('d'))")
    assert len(paths) == outlines > 235
    assert sum(path.count(" ") == 7 for path in paths) == 0, "a bounding box would have four corners"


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
    assert (drawn(page, "truth", "dots"), drawn(page, "truth")) == ("M12 12h0M20 20h0", "M12 12 20 20")
    assert drawn(page, "predicted") == "M13 12 20 21M20 21 40 40"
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
    corners = [(10, 10, 20, 20), (0, 0, 100, 30), (200, 200, 220, 220), (280, 0, 380, 100)]
    predictions = [box("dog", *own, 0.9 - rank / 10) for rank, own in enumerate(corners)]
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
    page.locator("#cell-cards .open").nth(11).press("Enter")
    close = sheet_width(page)
    page.keyboard.press("0")
    assert close > 1.15 * sheet_width(page)
    for key, number in (("ArrowRight", 12), ("ArrowRight", 13), ("ArrowLeft", 12)):
        page.keyboard.press(key)
        assert page.inner_text("#viewer-name") == f"frame {number:04}#.png"
    assert page.inner_text("#viewer-position") == "13 of 634"


def test_a_miss_is_drawn_with_the_prediction_that_its_caption_names_on_the_card_and_in_the_viewer(show):
    objects = [box("cat", 0, 0, 20, 20), box("cat", 100, 0, 120, 20), box("cat", 200, 0, 220, 20)]
    predictions = [box("cat", 0, 0, 20, 5, 0.9), box("cat", 0, 0, 20, 18, 0.229), box("cat", 100, 0, 120, 6, 0.8)]
    page = show(evaluate(objects, predictions, threshold=0.5))
    expected = {
        "would be found at 0.229": (["M0 0 20 0 20 18 0 18Z"], ["cat 0.229 · under the threshold"]),
        "poor localisation: IoU 0.30": (["M100 0 120 0 120 6 100 6Z"], ["cat 0.800 · false alarm"]),
        "no threshold finds it": ([], []),
    }
    assert [lines[1] for lines in captions(page)] == list(expected)

    def predicted_shapes(within):
        return page.eval_on_selector_all(f"{within} .predicted .ink", "all => all.map(path => path.getAttribute('d'))")

    page.click("#cell-cards .open")
    for number, (shapes, names) in enumerate(expected.values(), 1):
        assert predicted_shapes(f"#cell-cards li:nth-child({number})") == shapes == predicted_shapes("#stage .selected")
        assert page.locator("#stage .selected .tag.predicted:visible").all_inner_texts() == names
        page.keyboard.press("ArrowRight")


# For each visible name: its distance in pixels from its own shape, and how far it sticks out of the view.
NAME_PLACEMENT = """() => {
    const frame = document.querySelector("#stage .scene").getBoundingClientRect();
    const shapes = [...document.querySelectorAll("#stage svg :is(.truth, .predicted)")];
    return [...document.querySelectorAll("#stage .tag")].flatMap((tag, index) => {
        if (getComputedStyle(tag).visibility === "hidden") return [];
        const box = tag.getBoundingClientRect();
        let gap = Infinity;
        for (const path of shapes[index].querySelectorAll(".ink")) {
            for (let step = 0; step <= 1500; step++) {
                const point = path.getPointAtLength(path.getTotalLength() * step / 1500);
                const {x, y} = point.matrixTransform(path.getScreenCTM());
                gap = Math.min(gap, Math.max(box.left - x, x - box.right, box.top - y, y - box.bottom));
            }
        }
        const outside = Math.max(
            frame.left - box.left, box.right - frame.right, frame.top - box.top, box.bottom - frame.bottom
        );
        return [[gap, outside]];
    });
}"""


@pytest.mark.parametrize("geometry", ["box", "rotated", "mask", "keypoints"])
def test_a_name_touches_its_own_shape_and_stays_inside_the_view(show, geometry):
    # Slanted shapes, far from the left corners of their bounding boxes. The prediction is at the image's top right.
    truth, predictions = coco_pair([box("cat", 20, 200, 220, 400)], [box("dog", 200, 0, 400, 200, 0.9)])
    truth["categories"] = [kind | {"keypoints": list("abcd"), "skeleton": [[1, 2]]} for kind in truth["categories"]]
    for record, corners in (
        (truth["annotations"][0], [20, 210, 210, 400, 220, 390, 30, 200]),
        (predictions[0], [200, 190, 390, 0, 400, 10, 210, 200]),
    ):
        record["segmentation"] = [corners]
        record["keypoints"] = np.insert(np.reshape(corners, (4, 2)), 2, 2, axis=1).ravel().tolist()
    sigmas = {"keypoint_sigmas": [0.1] * 4} if geometry == "keypoints" else {}
    page = show(de.evaluate(truth, predictions, geometry=geometry, threshold=0.5, resamples=0, **sigmas), width=390)
    page.click("#worst-cards .open")
    for key in ("0", "+", "Shift+ArrowUp"):
        page.keyboard.press(key)
        placement = page.evaluate(NAME_PLACEMENT)
        assert len(placement) == 2
        assert all(gap < 2 and outside < 1 for gap, outside in placement), placement
