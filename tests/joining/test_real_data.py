"""Files that real tools wrote give known numbers, and the same numbers from each format."""

import json

import pytest

import detect_eval as de
from tests.command import codes, refused
from tests.joining.advice import advice, note, refusal
from tests.real_data import REAL, needs_real_data

pytestmark = [needs_real_data, pytest.mark.slow]
VOC100 = REAL / "padilla-voc100"
MASK = REAL / "yolov3-mask"
JOIN_WARNINGS = {"poor-fit", "box-layout", "image-order", "class-numbering", "class-order", "classes-at-chance"}


def cells(matrix):
    return {(cell["predicted"], cell["truth"]): cell["count"] for cell in matrix}


def summary(truth, predictions, **options):
    metrics = de.evaluate(truth, predictions, **options).to_dict()
    return metrics["coco"], cells(metrics["matrix"])


@pytest.mark.parametrize(
    "name",
    ["d2-medwaste", "d2-braintumor-segm", "cocoapi-fake100", "ultra-surveillance", "ultra-deeplabscan", "yolov3-mask"],
)
def test_pairs_give_the_listed_numbers(name):
    expected = json.loads((REAL / "expected.json").read_text())[name]
    truth, predictions, *flags = expected["args"]
    options = {flag[2:].replace("-", "_"): REAL / path for flag, path in zip(flags[::2], flags[1::2], strict=True)}
    metrics = de.evaluate(REAL / truth, REAL / predictions, **options).to_dict()
    assert metrics["mean"]["f1"] == pytest.approx(expected["mean_f1"], abs=1e-9)
    assert expected["highest_dropped"] < metrics["threshold"] < expected["lowest_kept"]
    assert {key: metrics["coco"][key] for key in expected["coco"]} == pytest.approx(expected["coco"], abs=1e-9)
    assert cells(metrics["matrix"]) == cells(expected["matrix"])
    assert not JOIN_WARNINGS.intersection(codes(metrics, "warning"))


@pytest.fixture(scope="module")
def voc100():
    return summary(VOC100 / "gts/coco_format_v1/instances_default.json", VOC100 / "dets/coco_format/coco_dets.json")


@pytest.mark.parametrize(
    ("truth", "tolerance"),
    [
        ("coco_format_v2/instances_v2.json", 1e-9),
        ("cvat_format/annotations.xml", 1e-9),
        ("imagenet_format", 1e-9),
        # These two are normalised and rounded, which moves an IoU that lies exactly on a threshold.
        ("yolo_format/obj_train_data", 0.005),
        ("openimages_format/all_bounding_boxes.csv", 0.005),
    ],
)
def test_each_format_of_one_ground_truth_gives_the_same(truth, tolerance, voc100):
    coco, matrix = summary(
        VOC100 / "gts" / truth, VOC100 / "dets/coco_format/coco_dets.json", image_sizes=VOC100 / "image_sizes.csv"
    )
    assert coco["AP"] == pytest.approx(voc100[0]["AP"], abs=tolerance)
    assert matrix == voc100[1]


def test_voc_xml_differs_only_by_its_difficult_flags():
    voc, plain = (de.read_ground_truth(VOC100 / "gts" / name) for name in ("pascalvoc_format", "imagenet_format"))
    assert voc.rows.ignored.sum() == 38
    assert voc.images.ids == plain.images.ids
    assert sorted(voc.rows.box.tolist()) == sorted(plain.rows.box.tolist())


def test_labelme_files_hold_the_same_boxes_as_their_images_in_cvat():
    labelme = de.read_ground_truth(VOC100 / "gts/labelme_format")
    predictions = VOC100 / "dets/coco_format/coco_dets.json"
    listed = list(labelme.images.ids)
    assert summary(labelme, predictions, image_list=listed) == summary(
        VOC100 / "gts/cvat_format", predictions, image_list=listed
    )


@pytest.mark.parametrize(("encoding", "tolerance"), [("abs_xywh", 1e-9), ("abs_xyx2y2", 1e-9), ("rel_xywh", 0.005)])
def test_each_encoding_of_the_predictions_gives_the_same(encoding, tolerance, voc100):
    truth = VOC100 / "gts/coco_format_v1/instances_default.json"
    coco, matrix = summary(truth, VOC100 / "dets" / encoding, classes=VOC100 / "voc.names")
    assert coco["AP"] == pytest.approx(voc100[0]["AP"], abs=tolerance)
    assert matrix == voc100[1]


def test_two_orders_of_classes_are_refused_until_both_are_named(voc100):
    pair = VOC100 / "gts/yolo_format/obj_train_data", VOC100 / "dets/rel_xywh"
    with refused(code="class-order"):
        de.evaluate(*pair)
    assert summary(*pair, predictions_classes=VOC100 / "voc.names")[1] == voc100[1]


@pytest.mark.parametrize("truth", ["VOCdevkit/labels/val", "VOCdevkit/VOC2007/Annotations", "data/mask.yaml"])
def test_text_and_json_predictions_give_the_same(truth):
    options = {"classes": MASK / "data/mask.yaml", "image_sizes": MASK / "image_sizes.csv"}
    from_json = summary(MASK / truth, MASK / "runs/val/exp/best_predictions.json", **options)
    from_text = summary(MASK / truth, MASK / "runs/val/exp/labels", **options)
    assert from_text[0] == pytest.approx(from_json[0], abs=1e-3)
    assert from_text[1] == from_json[1]


@pytest.mark.parametrize(
    ("path", "read", "format_name", "boxes"),
    [
        ("formats-only/createml/_annotations.createml.json", de.read_ground_truth, "createml", 112),
        ("formats-only/roboflow-tf-csv/_annotations.csv", de.read_ground_truth, "csv", 22),
        ("formats-only/tf-csv/test_annotations.csv", de.read_ground_truth, "csv", 17),
        ("formats-only/tf-csv/valid/annotations.csv", de.read_ground_truth, "csv", 149),
        ("formats-only/label-studio-json/label_studio_export.json", de.read_ground_truth, "label-studio", 121),
        ("formats-only/lvis-gt/lvis_val_100.json", de.read_ground_truth, "coco", 977),
        ("formats-only/ultra-obb-predictions/predictions.json", de.read_predictions, "coco", 537),
        ("formats-only/ultra-seg-predictions/predictions.json", de.read_predictions, "coco", 195),
        ("kitti-kittibox/val_gt", de.read_ground_truth, "kitti", 3432),
        ("kitti-kittibox/val_pred", de.read_predictions, "kitti", 1779),
        ("dota-task1/row_DOTA_labels", de.read_ground_truth, "dota", 429),
        ("dota-task1/result_classname", de.read_predictions, "dota", 470),
        ("padilla-7img/groundtruths", de.read_ground_truth, "text", 15),
        ("padilla-7img/detections_rel", de.read_predictions, "text", 24),
    ],
)
def test_samples_load(path, read, format_name, boxes):
    loaded = read(REAL / path)
    assert (loaded.format, len(loaded)) == (format_name, boxes)


def test_predictions_of_another_split_are_noticed():
    folder = REAL / "d2-braintumor-segm"
    result = de.evaluate(folder / "valid/_annotations.coco.json", folder / "output/coco_instances_results.json")
    assert codes(result)[0] == "poor-fit"


@pytest.mark.parametrize("name", ["person", "chair"])
def test_cocos_80_classes_against_labels_of_one(name):
    folder = REAL / "cocoapi-fake100"
    truth = json.loads((folder / "instances_val2014_100.json").read_text())
    predictions = folder / "instances_val2014_fakebbox100_results.json"
    expected = de.evaluate(truth, predictions, only_classes=name, resamples=0).map
    [class_id] = [category["id"] for category in truth["categories"] if category["name"] == name]
    objects = [each | {"category_id": 1} for each in truth["annotations"] if each["category_id"] == class_id]
    truth |= {"annotations": objects, "categories": [{"id": 1, "name": name}]}
    fix = advice(refusal("unknown-class-number", de.evaluate, truth, predictions))
    assert de.evaluate(truth, predictions, resamples=0, **fix).map == expected


def test_cocos_names_for_vocs_classes_get_the_class_map(voc100):
    in_coco = {"sofa": "couch", "aeroplane": "airplane", "motorbike": "motorcycle", "tvmonitor": "tv"}
    names = [in_coco.get(name, name) for name in (VOC100 / "voc.names").read_text().split()]
    pair = VOC100 / "gts/coco_format_v1/instances_default.json", VOC100 / "dets/abs_xywh"
    result = de.evaluate(*pair, predictions_classes=names, resamples=0)
    assert summary(*pair, predictions_classes=names, **advice(note(result, "class-names-differ")))[1] == voc100[1]
