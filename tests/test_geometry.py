"""Rotated boxes, polygons and masks: known overlaps, and agreement with boxes, shapely and pycocotools."""

import math
from dataclasses import replace

import numpy as np
import pytest
import shapely
from pycocotools import mask as coco_mask

import detect_eval as de
from detect_eval.data.dataset import Dataset, Detections, Images, Objects
from detect_eval.data.masks import Masks, compressed, shared_pixels
from detect_eval.data.run_lengths import Segments
from detect_eval.evaluation import evaluate_dataset
from detect_eval.geometry import geometry_of
from detect_eval.geometry.drawing import drawing
from detect_eval.geometry.segments import corners_of, traced
from detect_eval.geometry.shapes import candidate_pairs
from detect_eval.options.run import Options
from tests.command import codes, refused
from tests.scenes import box, cells, coco_pair, evaluate, pycocotools_eval, random_scene


def suggested(result, code):
    """The flags that the result's note with this code suggests."""
    [note] = [note for note in result.diagnostics if note.code == code]
    return [option.flag for option in note.options]


def turned(x, y, width, height, degrees):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [width / 2, height / 2]
    return half @ [[cos, sin], [-sin, cos]] + [x, y]


def quadrilaterals(predicted, true, crowd=False):
    def columns(corners):
        corners = np.array(corners, np.float64)
        low, zeros = corners.min(axis=1), np.zeros(len(corners), np.int32)
        return {"image": zeros, "label": zeros, "box": np.hstack([low, corners.max(axis=1) - low]), "corners": corners}

    flags = np.full(len(true), crowd)
    return Dataset(
        classes=("ship",),
        images=Images(ids=[1], names=["1.jpg"], sizes=np.full((1, 2), np.nan)),
        objects=Objects(**columns(true), crowd=flags, ignored=flags),
        predictions=Detections(**columns(predicted), score=np.linspace(0.9, 0.1, len(predicted))),
    )


def overlaps(dataset, min_iou=1e-6, **options):
    geometry = geometry_of(dataset, Options.of(options))
    pairs = candidate_pairs(geometry, dataset.predictions.image, dataset.objects.image, min_iou)
    table = np.zeros((len(dataset.predictions), len(dataset.objects)))
    table[pairs.prediction, pairs.object] = pairs.iou
    return table


def test_a_square_and_its_45_degree_turn():
    assert overlaps(quadrilaterals([turned(50, 50, 10, 10, 0)], [turned(50, 50, 10, 10, 45)])) == pytest.approx(
        0.5**0.5
    )


def test_swapping_sides_and_turning_a_right_angle_gives_the_same_box():
    assert overlaps(quadrilaterals([turned(50, 50, 30, 8, 20)], [turned(50, 50, 8, 30, 110)])) == pytest.approx(1)


@pytest.mark.parametrize("height", [40, 1, 1e-3])
def test_any_rotated_box_matches_itself_at_iou_1(height):
    boxes = [turned(3000 + 700 * n, 2000, 500, height, 7.3 * n) for n in range(50)]
    result = evaluate_dataset(quadrilaterals(boxes, boxes), Options(iou=1.0))
    assert (result.geometry, result.per_class.tp[0], result.coco["AP"]) == ("rotated", 50, 1)
    np.testing.assert_allclose(result.details.assignment.true_positives.iou, 1, atol=1e-10, rtol=0)


@pytest.mark.parametrize("crowd", [False, True])
@pytest.mark.parametrize("min_iou", [0.05, 0.5])
@pytest.mark.parametrize("kind", ["rectangles", "skewed", "on a grid", "anything"])
def test_quadrilateral_overlaps_equal_shapely_on_every_pair(kind, min_iou, crowd):
    rng = np.random.default_rng(1)

    def some():
        if kind == "anything":
            return rng.uniform(0, 30, (60, 4, 2))
        corners = np.array(
            [turned(*rng.uniform(20, 32, 2), *rng.uniform(3, 25, 2), rng.uniform(0, 360)) for _ in range(60)]
        )
        if kind == "on a grid":
            return (corners / 6).round() * 6
        return corners + rng.normal(0, 1.5, corners.shape) * (kind == "skewed")

    predicted, true = some(), some()
    first, second = (
        shapely.make_valid(shapely.polygons(c), method="structure", keep_collapsed=False) for c in (predicted, true)
    )
    shared, own = shapely.area(shapely.intersection(first[:, None], second)), shapely.area(first)[:, None]
    expected = shared / np.maximum(own if crowd else own + shapely.area(second) - shared, 1e-300)
    found = overlaps(quadrilaterals(predicted, true, crowd), min_iou)
    clear = np.abs(expected - min_iou) > 1e-9
    np.testing.assert_allclose(found[clear], (expected * (expected >= min_iou))[clear], atol=1e-9)
    assert np.count_nonzero(found) >= 5


@pytest.mark.parametrize("geometry", ["rotated", "polygon", "mask"])
def test_upright_shapes_give_what_plain_boxes_give(geometry):
    for seed in range(40):
        scene = random_scene(seed)
        if any(value % 1 for item in scene[0] + scene[1] for value in item.xywh):
            continue
        plain = evaluate(*scene)
        sides = {name: getattr(plain.details.dataset, name) for name in ("objects", "predictions")}
        dataset = replace(
            plain.details.dataset, **{name: replace(rows, corners=corners_of(rows)) for name, rows in sides.items()}
        )
        shaped = evaluate_dataset(dataset, Options(geometry=geometry))
        assert (shaped.threshold, cells(shaped.confusion_matrix())) == (
            plain.threshold,
            cells(plain.confusion_matrix()),
        )
        np.testing.assert_allclose(list(shaped.coco.values()), list(plain.coco.values()), atol=1e-12)


def with_segments(predicted, true, crowd=False):
    truth, results = coco_pair([box("cat", 0, 0, 20, 20, crowd=crowd)], [box("cat", 0, 0, 20, 20, 0.9)])
    truth["annotations"][0]["segmentation"], results[0]["segmentation"] = true, predicted
    return truth, results


SQUARE = [[0, 0, 20, 0, 20, 20, 0, 20]]


def encoded(rings, side=400):
    code = coco_mask.merge(coco_mask.frPyObjects(rings, side, side))
    return {"size": code["size"], "counts": code["counts"].decode()}


def test_a_self_crossing_outline_is_both_its_lobes_and_is_noted():
    result = de.evaluate(*with_segments([[0, 0, 20, 20, 20, 0, 0, 20]], SQUARE), geometry="polygon")
    assert result.details.assignment.true_positives.iou.tolist() == [0.5]
    assert "polygons-repaired" in codes(result, "info")


@pytest.mark.parametrize("geometry", ["polygon", "mask"])
@pytest.mark.parametrize("flat", [[[0, 5, 10, 5, 20, 5]], [[0, 0, 20, 20]]])
def test_a_degenerate_outline_matches_nothing_and_is_noted(flat, geometry):
    result = de.evaluate(*with_segments(flat, SQUARE), geometry=geometry, iou=0.01)
    assert result.per_class.tp.sum() == 0
    assert "empty-shapes" in codes(result, "warning")


def test_parts_of_a_polygon_that_overlap_count_once():
    parts = [[0, 0, 12, 0, 12, 20, 0, 20], [8, 0, 20, 0, 20, 20, 8, 20]]
    assert de.evaluate(
        *with_segments(parts, SQUARE), geometry="polygon"
    ).details.assignment.true_positives.iou.tolist() == [1]


@pytest.mark.parametrize("geometry", ["polygon", "mask"])
@pytest.mark.parametrize("form", [(8,), (4, 2), (1, 4, 2)])
def test_a_ring_is_read_however_it_is_nested(form, geometry):
    result = de.evaluate(*with_segments(np.reshape(SQUARE, form).tolist(), SQUARE), geometry=geometry)
    assert result.details.assignment.true_positives.iou.tolist() == [1]


def test_a_mask_with_another_box_than_its_own_is_noted():
    def is_noted(predicted):
        return "mask-areas" in codes(de.evaluate(*with_segments(encoded(predicted), SQUARE), geometry="mask"))

    assert is_noted([[0, 0, 15, 0, 15, 20, 0, 20]]) and not is_noted(SQUARE)


def test_inclusive_ends_are_refused_for_other_shapes():
    with refused("--pixel-ends", code="conflicting-options"):
        de.evaluate(*with_segments(SQUARE, SQUARE), geometry="polygon", pixel_ends="inclusive")


def test_a_crowd_stored_as_a_mask_absorbs_a_polygon():
    result = de.evaluate(*with_segments([[2, 2, 9, 2, 9, 9]], encoded(SQUARE), crowd=True), geometry="polygon")
    assert result.details.assignment.absorbed.iou.tolist() == [1]


def test_rotated_geometry_fits_rectangles_to_outlines():
    diamond = [[10, 0, 20, 10, 10, 20, 5, 15, 0, 10]]
    result = de.evaluate(*with_segments(diamond, SQUARE), geometry="rotated", iou=0.4)
    assert result.details.assignment.true_positives.iou == pytest.approx([0.5])


def test_size_ranges_follow_the_shape_not_its_envelope():
    sliver = [turned(100, 100, 200, 4, 45)]
    coco = evaluate_dataset(quadrilaterals(sliver, sliver), Options()).coco
    assert coco["APs"] == 1 and math.isnan(coco["APl"])


def test_unused_masks_are_pointed_out():
    pair = with_segments(SQUARE, SQUARE)
    assert suggested(de.evaluate(*pair), "masks-not-used") == ["--geometry mask"]
    assert "masks-not-used" not in codes(de.evaluate(*pair, geometry="box"))


@pytest.mark.parametrize(
    ("segment", "geometry", "code"),
    [
        (encoded(SQUARE) | {"counts": encoded(SQUARE)["counts"][:-9] + "0"}, "mask", "bad-segmentation"),
        (encoded(SQUARE) | {"counts": "ÿÿ"}, "mask", "bad-segmentation"),
        (encoded(SQUARE) | {"counts": [5, 5]}, "mask", "bad-segmentation"),
        (encoded(SQUARE) | {"counts": [160005, -5]}, "mask", "bad-segmentation"),
        (encoded(SQUARE) | {"size": [2**40, 2**40]}, "mask", "bad-segmentation"),
        (7, "mask", "bad-segmentation"),
        ({"counts": "0"}, "mask", "bad-segmentation"),
        (encoded(SQUARE, 160), "mask", "mask-size"),
        (encoded(SQUARE), "polygon", "mask-not-polygon"),
        ([[0, 0, 5, 5, 9]], "polygon", "bad-segmentation"),
        ([[0, 0, 5, "five", 9, 0]], "mask", "bad-segmentation"),
        ([[0, 0, 5, 1e12, 9, 0]], "mask", "bad-segmentation"),
    ],
)
def test_bad_shapes_are_refused_by_image_and_number(segment, geometry, code):
    with refused("image '1.jpg', prediction 1", code=code):
        de.evaluate(*with_segments(segment, SQUARE), geometry=geometry)


def test_runs_and_traced_outlines_equal_the_pixels():
    rng = np.random.default_rng(0)
    pictures = [rng.random(rng.integers(1, 40, 2)) < rng.choice([0, 0.03, 0.5, 0.98, 1]) for _ in range(60)]
    encodings = [coco_mask.encode(np.asfortranarray(picture, np.uint8)) for picture in pictures]
    masks = Segments.of(np.array(encodings), ValueError).masks
    runs = masks.runs()
    lengths = np.split(np.column_stack([runs.off, runs.on]), runs.edges[1:-1])
    for row, (picture, own) in enumerate(zip(pictures, lengths, strict=True)):
        assert np.array_equal(np.repeat(np.arange(own.size) % 2, own.ravel()), picture.ravel("F"))
        y, x = np.indices(picture.shape) + 0.5
        assert np.array_equal(shapely.contains_xy(traced(masks, row), x, y), picture)
        assert compressed(np.trim_zeros(own.ravel().astype(np.int64), "b")) == encodings[row]["counts"]
    assert np.array_equal(masks.area, coco_mask.area(encodings))
    assert np.array_equal(masks.box, coco_mask.toBbox(encodings))
    rows = rng.integers(len(masks), size=40)
    assert Masks.concatenate([masks.take(rows), masks[5:9]]).tolist() == [encodings[row] for row in [*rows, 5, 6, 7, 8]]


@pytest.mark.parametrize("side", [3, 15, 200, 40_000])
def test_shared_pixels_equal_a_plain_loop_for_runs_of_any_length(side):
    """The largest images need numbers of seven letters, and positions of more than 32 bits."""
    rng = np.random.default_rng(side)

    def random_mask():
        changes = np.unique(rng.integers(side**2, size=rng.integers(9)))
        runs = np.diff(changes, prepend=0, append=side**2).tolist()
        return {"size": [side, side], "counts": runs}

    def pixels_on(mask):
        return np.cumsum(mask["counts"])[: len(mask["counts"]) // 2 * 2].reshape(-1, 2).tolist()

    first, second = [random_mask() for _ in range(30)], [random_mask() for _ in range(10)]
    other = np.arange(30) // 3
    expected = [
        sum(max(min(b, d) - max(a, c), 0) for a, b in pixels_on(mask) for c, d in pixels_on(second[index]))
        for mask, index in zip(first, other, strict=True)
    ]
    ours, theirs = (Segments.of(np.array(masks), ValueError).masks for masks in (first, second))
    assert shared_pixels(ours, theirs.take(other)).tolist() == expected


def test_outlines_for_drawing():
    triangle = [[0, 0, 20, 0, 20, 20]]
    dataset = de.evaluate(*with_segments(encoded(SQUARE), triangle), geometry="mask").details.dataset
    masks, boxes = (geometry_of(dataset, Options(geometry=name)).measure for name in ("mask", "box"))
    assert drawing(masks, dataset.objects, 0).rings[0].ravel().tolist() == triangle[0]
    assert drawing(boxes, dataset.objects, 0).rings[0].ravel().tolist() == SQUARE[0]
    assert shapely.Polygon(drawing(masks, dataset.predictions, 0).rings[0]).equals(shapely.box(0, 0, 20, 20))


def test_masks_equal_pycocotools_on_random_scenes():
    rng = np.random.default_rng(0)
    for seed in range(25):
        truth, results = coco_pair(*random_scene(seed, difficult=False))
        if not results:
            continue
        for record in truth["annotations"] + results:
            x, y, width, height = np.array(record["bbox"]) + 2
            ring = [x, y, x + width, y, x + width, y + height, x + rng.random() * width, y + height]
            is_coded = "score" in record or record["iscrowd"]
            record["segmentation"] = encoded([ring]) if is_coded else [[float(value) for value in ring]]
        expected, _ = pycocotools_eval(truth, [{k: v for k, v in r.items() if k != "bbox"} for r in results], "segm")
        np.testing.assert_allclose(
            list(de.evaluate(truth, results, geometry="mask").coco.values()), expected, atol=1e-9
        )


@pytest.mark.parametrize("seed", range(6))
def test_ragged_masks_overlap_as_in_pycocotools(seed):
    """In images of several sizes, with runs that cross columns and numbers of up to five letters."""
    rng, truth, results = np.random.default_rng(seed), coco_pair([], [])[0], []
    sizes = [(1, 9), (7, 1), (40, 33), (1500, 900)]
    truth["images"] = [{"id": n, "height": height, "width": width} for n, (height, width) in enumerate(sizes)]

    def record(image):
        picture = np.zeros(sizes[image], np.uint8, order="F")
        for _ in range(rng.integers(4)):
            rows, columns = (slice(*sorted(rng.integers(-n // 2, n + n // 2 + 1, 2).clip(0))) for n in picture.shape)
            picture[rows, columns] ^= 1
        code = coco_mask.encode(picture)
        return {"image_id": image, "category_id": 1, "segmentation": code | {"counts": code["counts"].decode()}}

    for image in range(len(sizes)):
        truth["annotations"] += [record(image) | {"iscrowd": int(n == 0)} for n in range(4)]
        results += [record(image) | {"score": 0.5} for _ in range(5)]
    found = overlaps(de.evaluate(truth, results, geometry="mask", resamples=0).details.dataset, 1e-9, geometry="mask")
    for image in range(len(sizes)):
        rows, columns = slice(5 * image, 5 * image + 5), slice(4 * image, 4 * image + 4)
        encodings = (
            [entry["segmentation"] for entry in side] for side in (results[rows], truth["annotations"][columns])
        )
        assert np.array_equal(found[rows, columns], coco_mask.iou(*encodings, [1, 0, 0, 0]))


def test_any_damage_to_a_code_is_refused_or_leaves_a_sound_mask():
    rng, code = np.random.default_rng(0), encoded([[3, 3, 300, 20, 150, 390]])
    refusals = 0
    for _ in range(300):
        text, index = code["counts"], rng.integers(len(code["counts"]))
        text = text[:index] + chr(rng.integers(40, 120)) * rng.choice([0, 1, 8]) + text[index + rng.integers(3) :]
        try:
            given = Segments.of(np.array([code | {"counts": text}]), ValueError)
        except ValueError:
            refusals += 1
        else:
            assert given.masks.area[0] == coco_mask.area(code | {"counts": text})
    assert refusals > 200
