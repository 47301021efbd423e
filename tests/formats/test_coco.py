import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import detect_eval as de
from detect_eval.data.dataset import IGNORED_POINT
from detect_eval.data.masks import Masks
from tests.command import codes, refused
from tests.formats.scenes import coco_truth, joined, note_codes, result, save
from tests.protocols.scenes import random_pair
from tests.scenes import pycocotools_eval


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("detect_eval.formats.source.PIECE_BYTES", 200)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("extra", [{}, {"note": "}, {"}, {"parts": [{"a": 1}, {"b": 2}]}, {"area": float("nan")}])
def test_a_list_read_in_pieces_equals_the_standard_parser(indent, extra, small_pieces, tmp_path):
    rng = np.random.default_rng(0)
    ids = [7, 2**40, 2**60 + 1, "a", 3.0]
    records = [
        result(
            image_id=ids[row // 20],
            category_id=row % 3,
            bbox=rng.random(4).tolist(),
            score=rng.random(),
            **(extra if row % 7 else {}),
        )
        for row in range(100)
    ]
    read = de.read_predictions(save(tmp_path / "results.json", json.dumps(records, indent=indent)))
    assert [read.images.ids[image] for image in read.rows.image] == [record["image_id"] for record in records]
    assert [read.classes.ids[label] for label in read.rows.label] == [record["category_id"] for record in records]
    assert read.rows.box.tolist() == [record["bbox"] for record in records]
    assert read.rows.score.tolist() == [record["score"] for record in records]


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"bbox": [1, 2, 3]}, "invalid-box"),
        ({"bbox": None}, "no-shape"),
        ({"score": "high"}, "invalid-record"),
        ({"score": None}, "not-finite"),
    ],
)
def test_a_faulty_record_is_named_in_any_piece(fault, code, lines, small_pieces, tmp_path):
    records = [result()] * 41 + [result(**fault)] + [result()] * 9
    path = save(tmp_path / "results.json", "\n".join(map(json.dumps, records)) if lines else records)
    with refused("results.json, record 42", code=code):
        de.read_predictions(path)


def test_broken_json_is_refused_with_its_line(small_pieces, tmp_path):
    lines = [json.dumps(result())] * 30
    with refused("line 30", code="invalid-json"):
        de.read_predictions(save(tmp_path / "a.json", "[" + ",\n".join(lines)))
    lines[20] = lines[20].replace('"score"', "score")
    for text in ("[" + ",\n".join(lines) + "]", "\n".join(lines)):
        with refused("line 21", code="invalid-json"):
            de.read_predictions(save(tmp_path / "a.json", text))


@pytest.mark.parametrize(
    ("true_id", "predicted_id"), [(1.0, 1), (1, 1.0), (2**40, 2**40), ("a", "a"), ("000042", 42), (42, "42")]
)
def test_ids_in_loose_forms_are_read(true_id, predicted_id, tmp_path):
    truth = coco_truth({"image_id": true_id, "category_id": 1.0}, images=[{"id": true_id}, {"id": 5}])
    data = joined(
        save(tmp_path / "a.json", truth), save(tmp_path / "b.json", [result(image_id=predicted_id, category_id="1")])
    )
    assert data.objects.image.tolist() == data.predictions.image.tolist()
    assert data.objects.label.tolist() == data.predictions.label.tolist() == [0]


def test_categories_without_names_or_with_text_ids():
    truth = {**coco_truth({"category_id": 7}), "categories": [{"id": 7}, {"id": 3}]}
    assert joined(truth, [result(category_id=7)]).classes == ("3", "7")
    truth = {**coco_truth({"category_id": "n01"}), "categories": [{"id": "n01", "name": "cat"}]}
    assert joined(truth, [result(category_id="n01")]).classes == ("cat",)


def test_images_and_classes_are_in_order_of_id_and_rows_keep_their_order():
    truth = coco_truth({"image_id": 9}, {"image_id": 2}, images=[{"id": 9}, {"id": 10}, {"id": 2}])
    truth["categories"].reverse()
    data = joined(truth, [result(image_id=9, score=0.1), result(image_id=2), result(image_id=9, score=0.2)])
    assert (list(data.images.ids), data.classes) == ([2, 9, 10], ("cat", "dog"))
    assert data.predictions.score.tolist() == [0.9, 0.1, 0.2]


@pytest.mark.parametrize(
    ("annotations", "note"),
    [
        ([{"id": 0}], "annotation-id-0"),
        ([{"id": 5}, {"id": 5}], "repeated-annotation-ids"),
        ([{"ignore": 1}], "ignore-flag"),
    ],
)
def test_quirks_of_the_ground_truth_are_noted(annotations, note):
    data = joined(coco_truth(*annotations), [result()])
    assert len(data.objects) == len(annotations)
    assert note in note_codes(data)


def test_a_plain_pair_has_no_notes_and_odd_scores_or_empty_boxes_have_one():
    assert joined(coco_truth({}), [result()]).notes == ()
    assert len(joined(coco_truth({}), [result(score=87)]).notes) == 1
    assert len(joined(coco_truth({}, {"bbox": [1, 1, 0, 5]}), [result()]).notes) == 1


def test_lvis_names_its_images_by_their_address():
    truth = coco_truth({}, images=[{"id": 1, "coco_url": "val2017/01.jpg", "neg_category_ids": []}])
    data = joined(truth, [result()])
    assert data.images.names == ["01.jpg"]


def test_flags_and_areas():
    data = joined(coco_truth({"iscrowd": 1, "area": 7}, {"iscrowd": False}, {"ignore": True}, {"iscrowd": "0"}), [])
    assert data.objects.crowd.tolist() == [True, False, False, False]
    assert data.objects.ignored.tolist() == [True, False, True, False]
    np.testing.assert_array_equal(data.objects.area, [7, np.nan, np.nan, np.nan])


def test_a_bare_list_of_annotations_keeps_its_flags(tmp_path):
    annotations = coco_truth({"iscrowd": 1, "area": 7})["annotations"]
    for source in (annotations, save(tmp_path / "a.json", annotations), save(tmp_path / "a.jsonl", annotations[0])):
        rows = de.read_ground_truth(source).rows
        assert (rows.crowd.tolist(), rows.area.tolist()) == ([True], [7])


def test_roboflows_parent_is_no_class_and_other_repeated_names_are_told_apart():
    truth = coco_truth({})
    truth["categories"] = [
        {"id": 0, "name": "cat", "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": "cat"},
    ]
    assert joined(truth, [result()]).classes == ("cat",)
    assert joined(truth, [result(), result(category_id=0)]).classes == ("cat", "cat (0)")
    assert joined(coco_truth({}, categories=["crane", "crane"]), []).classes == ("crane (1)", "crane (2)")


@pytest.mark.parametrize(
    ("truth", "record", "code"),
    [
        (coco_truth({}, {"image_id": 2}), "annotation 2: image_id 2", "unlisted-id"),
        (coco_truth({"category_id": 3}), "annotation 1: category_id 3", "unlisted-id"),
        (coco_truth({"area": -1}), "annotation 1", "invalid-area"),
        (coco_truth(images=[{"id": 1, "file_name": "a"}, {"id": 1, "file_name": "b"}]), "image 1", "duplicate-image"),
    ],
)
def test_inconsistent_ground_truth_is_refused(truth, record, code):
    with refused(record, code=code):
        de.read_ground_truth(truth)


def test_results_without_a_box_take_it_from_their_shape(tmp_path):
    mask = np.zeros((20, 30), np.uint8, order="F")
    mask[5:9, 10:22] = 1
    code = {"size": [20, 30], "counts": coco_mask.encode(mask)["counts"].decode()}
    shapes = [code, {"size": [4, 4], "counts": [5, 2, 9]}, [[1, 2, 8, 2, 4, 9]]]
    read = de.read_predictions(save(tmp_path / "a.json", [result(bbox=[], segmentation=shape) for shape in shapes]))
    assert read.rows.box.tolist() == [[10, 5, 12, 4], [1, 1, 1, 2], [1, 2, 7, 7]]
    with refused("record 1", code="bad-segmentation"):
        de.read_predictions([result(bbox=None, segmentation={"size": [0, 0], "counts": "o"})])


def test_segments_are_kept_only_on_request_and_empty_ones_are_none(tmp_path):
    empty = save(tmp_path / "a.json", coco_truth({"segmentation": []}, {"segmentation": [[]]}, {"segmentation": None}))
    assert not de.read_ground_truth(empty).has_segments
    outlined = save(tmp_path / "b.json", coco_truth({"segmentation": [[0, 0, 9, 0, 9, 9]]}, {}))
    assert joined(outlined, []).objects.segments is None
    first, second = joined(outlined, [], keep_segments=True).objects.segments
    assert (json.loads(bytes(first)), second) == ([[0, 0, 9, 0, 9, 9]], None)


def test_rotated_results_prefer_their_corners():
    turned = result(bbox=None, rbox=[50, 50, 40, 20, np.pi / 2])
    read = de.read_predictions([turned, {**turned, "poly": [0, 0, 4, 0, 4, 2, 0, 2]}, result()])
    np.testing.assert_allclose(read.rows.box, [[40, 30, 20, 40], [0, 0, 4, 2], [0, 0, 10, 10]])
    np.testing.assert_allclose(read.rows.corners[0, 0], [60, 30])
    assert read.rows.corners[2].tolist() == [[0, 0], [10, 0], [10, 10], [0, 10]]


def test_other_keys_of_images_are_kept_and_lvis_lists_hold_names():
    images = [{"id": 2, "video_id": "b", "neg_category_ids": [2]}, {"id": 1, "light": "dim", "neg_category_ids": []}]
    truth = coco_truth({}, images=images)
    truth["categories"][1]["frequency"] = "r"
    read = de.read_ground_truth(truth)
    assert read.images.fields == {"video_id": [None, "b"], "light": ["dim", None], "neg_category_ids": [[], ["dog"]]}
    assert read.facts == {"class_frequency": {"dog": "r"}}


def test_keypoints_are_filled_up_and_give_the_box_of_a_result_without_one():
    points = [4, 6, 2, 9, 8, 1]
    truth = coco_truth({"keypoints": points}, {"keypoints": points, "num_keypoints": 0}, {"keypoints": points[:3]}, {})
    assert de.read_ground_truth(truth).rows.keypoints[..., 2].tolist() == [[2, 1], [IGNORED_POINT] * 2, [2, 0], [0, 0]]
    rows = de.read_predictions([result(bbox=None, keypoints=np.array(points))]).rows
    assert (rows.box.tolist(), rows.keypoints.tolist()) == ([[4, 6, 5, 2]], [[[4, 6, 2], [9, 8, 1]]])
    assert np.isnan(de.read_predictions([result(keypoints=[1, 2])]).rows.keypoints).all()


def test_an_empty_bbox_stands_for_an_empty_image_and_one_of_zeros_stays():
    images = [{"id": 1}, {"id": 2}]
    read = de.read_ground_truth(coco_truth({"bbox": [0, 0, 0, 0]}, {"image_id": 2, "bbox": []}, images=images))
    assert (len(read), len(read.images)) == (1, 2)
    for faulty in ({"bbox": []}, {"image_id": 2, "bbox": None}):
        with refused("annotation 2", code="no-shape"):
            de.read_ground_truth(coco_truth({}, faulty, images=images))


def test_names_in_results_are_kept_only_if_each_id_has_one():
    records = [result(category_name="cat"), result(category_id=2, category_name="dog")]
    assert de.read_predictions(records).facts == {"category_names": {1: "cat", 2: "dog"}}
    assert de.read_predictions([*records, result(category_name="dog")]).facts == {}


def test_five_numbers_are_a_box_turned_counter_clockwise():
    read = de.read_predictions([result(bbox=[50, 50, 40, 20, 90]), result()])
    np.testing.assert_allclose(read.rows.box, [[40, 30, 20, 40], [0, 0, 10, 10]])
    np.testing.assert_allclose(read.rows.corners[0, 0], [40, 70])
    assert read.notes == () and codes(de.read_predictions([result(bbox=[50, 50, 40, 20, 1.2])])) == ["angle-unit"]
    with refused("record 1", code="invalid-box"):
        de.read_predictions([result(bbox=[0, 0, 9, 9, 0.9], score=0.9)])


@pytest.mark.parametrize("in_file", [False, True])
def test_cvats_rotation_turns_a_box_clockwise_about_its_centre(in_file, small_pieces, tmp_path):
    def annotation(rotation, **more):
        return {"bbox": [30, 40, 40, 20], "attributes": {"occluded": False, "rotation": rotation}, **more}

    unturned = [annotation(0.0), annotation("left"), annotation(90, segmentation=[[30, 40, 70, 40, 70, 60]])]
    truth = coco_truth(annotation(90.0, segmentation=[]), annotation("30"), *unturned, {"attributes": ["a"]})
    read = de.read_ground_truth(save(tmp_path / "a.json", truth) if in_file else truth)
    np.testing.assert_allclose(read.rows.box[0], [40, 30, 20, 40])
    np.testing.assert_allclose(read.rows.corners[1, 1] - read.rows.corners[1, 0], [20 * 3**0.5, 20])
    assert read.rows.box[2:5].tolist() == [[30, 40, 40, 20]] * 3 and codes(read) == ["cvat-rotation"]
    plain = de.read_ground_truth(coco_truth(*unturned))
    assert plain.rows.corners is None and codes(plain) == []


@pytest.mark.parametrize("size", [(-40, 50), (50, -1), (-120, -120), (0, -1)])
@pytest.mark.parametrize("faulty", ["object", "object and its area", "prediction"])
def test_a_rare_box_of_negative_size_counts_as_in_pycocotools(faulty, size):
    truth, results = random_pair(0, images=20, crowds=0)
    record = max(results, key=lambda each: each["score"]) if faulty == "prediction" else truth["annotations"][3]
    record["bbox"] = [*record["bbox"][:2], *size]
    if faulty == "object and its area":
        record["area"] = size[0] * size[1]
    found = de.evaluate(truth, results, explain=True, resamples=20)
    np.testing.assert_allclose(list(found.coco.values()), pycocotools_eval(truth, results)[0], atol=1e-12)
    assert "negative-size" in codes(found, "warning") and found.to_dict()


@pytest.mark.parametrize(
    ("negative", "boxes", "is_rare"), [(1, 20, True), (1, 19, False), (3, 300, True), (4, 300, False)]
)
def test_many_boxes_of_negative_size_mean_a_wrong_layout(negative, boxes, is_rare):
    truth = coco_truth(*[{}] * (boxes - negative), *[{"bbox": [9, 9, -5, 5]}] * negative)
    if is_rare:
        assert len(de.read_ground_truth(truth)) == boxes
    else:
        with refused(f"annotation {boxes - negative + 1}.*--truth-layout", code="negative-size"):
            de.read_ground_truth(truth)


@pytest.mark.parametrize("polygon_rows", [[], [17]])
def test_masks_of_a_results_file_are_flat_arrays_unless_polygons_are_among_them(polygon_rows, small_pieces, tmp_path):
    shapes = [coco_mask.frPyObjects({"size": [4, 5], "counts": [row % 9, 3, 17 - row % 9]}, 4, 5) for row in range(30)]
    written = [shape | {"counts": shape["counts"].decode()} for shape in shapes]
    for row in polygon_rows:
        written[row] = [[0, 0, 3, 0, 3, 3]]
    read = de.read_predictions(save(tmp_path / "a.json", [result(segmentation=shape) for shape in written]))
    assert isinstance(read.rows.segments, Masks) == (not polygon_rows)
    assert read.rows.take(np.array([29, 2])).segments.tolist() == [shapes[29], shapes[2]]


def test_relative_boxes_are_scaled():
    images, relative = [{"id": 1, "width": 200, "height": 100}], {"bbox": None, "bbox_relative": [0.1, 0.1, 0.5, 0.5]}
    assert joined(coco_truth(relative, images=images), []).objects.box.tolist() == [[20, 10, 100, 50]]
    with refused(code="mixed-box-units"):
        de.read_ground_truth(coco_truth(relative, {}, images=images))


@pytest.mark.parametrize("extra", [{}, {"attributes": [{"a": 1}, {"b": 2}]}, {"segmentation": [[0, 0, 4, 0, 4, 4]]}])
def test_annotations_read_in_pieces_equal_those_in_memory(extra, small_pieces, tmp_path):
    changes = [{"bbox": [row, 0, 5, 5], "iscrowd": row % 2, **extra} for row in range(40)]
    changes[20] |= {"ignore": 1, "area": 3, "category_id": "2"}
    truth = coco_truth(*changes)
    ours, expected = (de.read_ground_truth(source).rows for source in (save(tmp_path / "a.json", truth), truth))
    for column in ("box", "label", "crowd", "ignored", "area"):
        np.testing.assert_array_equal(getattr(ours, column), getattr(expected, column))
    truth["annotations"][30]["bbox"] = "wide"
    with refused("annotations, record 31, bbox"):
        de.read_ground_truth(save(tmp_path / "a.json", truth))


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("later", [{"annotations": []}, {"annotations": [result(id=9)]}, {"images": []}])
def test_the_last_of_repeated_keys_counts(count, later, small_pieces, tmp_path):
    truth = coco_truth(*[{}] * count, images=[{"id": 1}, {"id": 2}])
    first = {key: truth[key] for key in ("images", "categories", "annotations")}
    text = f"{json.dumps(first)[:-1]}, {json.dumps(later)[1:]}"
    read = de.read_ground_truth(save(tmp_path / "a.json", text))
    assert (len(read), len(read.images)) == (len((truth | later)["annotations"]), 1 if "images" in later else 2)


@pytest.mark.parametrize("count", [1, 40])
def test_the_box_of_a_pose_is_that_of_its_own_points(count, small_pieces, tmp_path):
    poses = [[4, 6, 2, 9, 8, 1], [4, 6, 2, 9, 8, 1, 5, 20, 2]] * count
    read = de.read_predictions(save(tmp_path / "a.json", [result(bbox=None, keypoints=pose) for pose in poses]))
    assert read.rows.box.tolist() == [[4, 6, 5, 2], [4, 6, 5, 14]] * count


def test_keypoints_that_hold_no_points_give_none(tmp_path):
    assert de.read_predictions([result(keypoints=[[]])]).rows.keypoints.shape == (1, 0, 3)
    assert np.isnan(de.read_predictions(save(tmp_path / "a.json", [result(keypoints="123")])).rows.keypoints).all()
    with refused("record 1", code="no-shape"):
        de.read_predictions([result(bbox=None, keypoints=[[]])])


@pytest.mark.parametrize("as_rings", [np.array, lambda rings: list(map(np.array, rings))])
def test_an_outline_may_be_an_array_or_hold_some(as_rings):
    truth = coco_truth({"bbox": None, "segmentation": as_rings([[1.0, 2, 8, 2, 4, 9]])})
    assert de.read_ground_truth(truth).rows.box.tolist() == [[1, 2, 7, 7]]
    found = [result(bbox=None, segmentation=as_rings([[1.0, 2, 8, 2, 4, 9]]))]
    assert de.evaluate(truth, found, geometry="polygon", resamples=0).map == pytest.approx(1)


def test_an_outline_with_a_number_out_of_range_is_called_damaged(tmp_path):
    text = json.dumps([result(), result(bbox=None, segmentation=[[1, 2, 8, 2, 4, 777]])]).replace("777", "1e999")
    with refused("record 2", code="bad-segmentation"):
        de.read_predictions(save(tmp_path / "a.json", text))


@pytest.mark.parametrize("other", [None, [[0, 0, 9, 0, 9, 9]], {"size": [20, 20], "counts": [5, 2, 393]}])
def test_a_faulty_outline_is_named_whatever_stands_beside_it(other, tmp_path):
    records = [result(segmentation=other), result(segmentation=[[1, 2, 8, 2, 4, 777]])]
    found = save(tmp_path / "a.json", json.dumps(records).replace("777", "1e999"))
    with refused("prediction 2", code="bad-segmentation"):
        de.evaluate(coco_truth({}, images=[{"id": 1, "width": 20, "height": 20}]), found, geometry="mask")


@pytest.mark.parametrize("content", [coco_truth({"bbox": [1, 2, 777, 4]}, {}), [result(bbox=[1, 2, 777, 4])]])
def test_a_stray_quote_is_called_broken_json(content, tmp_path):
    with refused("line 1", code="invalid-json"):
        de.read_predictions(save(tmp_path / "a.json", json.dumps(content).replace("777", '"777')))
