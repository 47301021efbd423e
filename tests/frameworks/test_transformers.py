"""DETR's pipeline, and the targets that its image processor makes for the Trainer."""

import pytest
from PIL import Image

import detect_eval as de
from tests.command import codes, refused
from tests.frameworks.sample import FOUND, about, of_image, path_of, truth_of

pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
TRUTH = truth_of(20)
PHOTOS = [Image.open(path_of(image)).convert("RGB") for image in TRUTH["images"]]


@pytest.fixture(scope="module")
def detr():
    detector = transformers.pipeline("object-detection", model="facebook/detr-resnet-50", device="cpu")
    detector.image_processor.size = {"shortest_edge": 240, "longest_edge": 800}
    return detector


@pytest.mark.slow
def test_a_pipelines_output_equals_its_boxes_written_as_coco(detr):
    outputs = detr(PHOTOS[:3], threshold=0.05)
    names = sorted({row["label"] for rows in outputs for row in rows})
    assert names
    coins = dict.fromkeys(names, "penny")
    records = [
        {"image_id": number, "category_id": 1, "score": row["score"], "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for number, rows in enumerate(outputs, 1)
        for row in rows
        for x1, y1, x2, y2 in [row["box"].values()]
    ]
    expected = de.evaluate(truth_of(3), records).coco
    assert de.evaluate(truth_of(3), outputs, class_map=coins).coco == about(expected)
    assert expected["AP"] > 0
    one = max(outputs, key=len)
    assert (len(de.read_predictions(one)), len(de.read_predictions(one).images)) == (len(one), 1)


@pytest.mark.parametrize("convert", [True, False])
@pytest.mark.parametrize("size", [{"shortest_edge": 480, "longest_edge": 800}, {"height": 96, "width": 320}])
def test_the_trainers_targets_give_the_numbers_of_the_coco_file(size, convert):
    processor = transformers.DetrImageProcessor(size=size, do_convert_annotations=convert)
    annotations = [
        {"image_id": image["id"], "annotations": of_image(TRUTH["annotations"], image)} for image in TRUTH["images"]
    ]
    targets = processor(images=PHOTOS, annotations=annotations, return_tensors="pt")["labels"]
    found = [record for record in FOUND if record["image_id"] <= 20]
    expected = de.evaluate(TRUTH, found).coco
    assert expected["APm"] != expected["APs"]
    assert de.evaluate(targets, found).coco == about(expected, abs=1e-6)
    assert "padded-targets" not in codes(de.read_ground_truth(targets))
    renamed = [{"labels" if key == "class_labels" else key: value for key, value in own.items()} for own in targets]
    assert not convert or de.evaluate(renamed, found).coco == about(expected, abs=1e-6)


def test_targets_without_their_size_are_refused():
    with refused("orig_size", code="invalid-record"):
        de.read_ground_truth([{"class_labels": [1], "boxes": [[0.5, 0.5, 0.1, 0.1]]}])


@pytest.mark.parametrize("convert", [True, False])
def test_padded_targets_need_their_pixel_mask(convert):
    settings = {"size": {"max_height": 512, "max_width": 512}, "pad_size": {"height": 512, "width": 512}}
    processor = transformers.DetrImageProcessor(**settings, do_convert_annotations=convert)
    annotations = [
        {"image_id": image["id"], "annotations": of_image(TRUTH["annotations"], image)} for image in TRUTH["images"]
    ]
    encoded = processor(images=PHOTOS, annotations=annotations, return_tensors="pt")
    assert codes(de.read_ground_truth(encoded["labels"]), "warning") == ["padded-targets"]
    targets = [
        {**label, "pixel_mask": mask} for label, mask in zip(encoded["labels"], encoded["pixel_mask"], strict=True)
    ]
    found = [record for record in FOUND if record["image_id"] <= 20]
    result = de.evaluate(targets, found)
    assert result.coco == about(de.evaluate(TRUTH, found).coco, abs=1e-6)
    assert "padded-targets" not in codes(result)
