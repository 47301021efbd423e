"""torchvision's own data set and tensors, against the COCO files that they came from."""

import numpy as np
import pytest

import detect_eval as de
from tests.command import SAMPLE, codes
from tests.formats.scenes import save
from tests.frameworks.sample import FOUND, about, corners_of, of_image, truth_of

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
TRUTH = truth_of(12)
TRUTH["annotations"] = [record for record in TRUTH["annotations"] if record["image_id"] != 2]
EXPECTED = de.evaluate(TRUTH, [record for record in FOUND if record["image_id"] <= 12]).coco


def outputs(dtype=torch.float64):
    return [
        {
            "boxes": torch.tensor(corners_of(found), dtype=dtype, requires_grad=True),
            "scores": torch.tensor([record["score"] for record in found], dtype=dtype),
            "labels": torch.tensor([record["category_id"] for record in found]),
        }
        for found in (of_image(FOUND, image) for image in TRUTH["images"])
    ]


@pytest.mark.parametrize("layout", ["XYXY", "XYWH", "CXCYWH"])
def test_targets_of_its_coco_data_set_in_each_format(layout, tmp_path):
    from torchvision.transforms import v2

    data = torchvision.datasets.CocoDetection(SAMPLE / "images", save(tmp_path / "truth.json", TRUTH))
    wrapped = torchvision.datasets.wrap_dataset_for_transforms_v2(
        data, target_keys=["image_id", "boxes", "labels", "area"]
    )
    targets = [target for _, target in map(wrapped.__getitem__, range(len(data)))]
    assert targets[1] == {"image_id": 2}
    targets = [v2.ConvertBoundingBoxFormat(layout)(target) for target in targets]
    accumulator = de.Accumulator()
    accumulator.update(outputs(), targets)
    for result in (de.evaluate(targets, outputs()), accumulator.compute()):
        assert result.coco == about(EXPECTED, abs=1e-6)


@pytest.mark.parametrize("layout", ["CXCYWHR", "XYWHR", "XYXYXYXY"])
def test_rotated_boxes_have_torchvisions_corners(layout):
    from torchvision.transforms.v2.functional import convert_bounding_box_format as convert

    boxes = torchvision.tv_tensors.BoundingBoxes([[50.0, 60, 40, 20, 30]], format="CXCYWHR", canvas_size=(200, 200))
    read = de.read_ground_truth([{"boxes": convert(boxes, new_format=layout), "labels": [1]}, {"image_id": None}])
    np.testing.assert_allclose(read.rows.corners.reshape(1, 8), convert(boxes, new_format="XYXYXYXY"), atol=1e-4)


def test_one_slightly_inverted_box_does_not_end_a_validation():
    found = outputs()
    found[0] = {"boxes": torch.tensor([[30.0, 30, 29.99, 60]]), "scores": torch.ones(1), "labels": torch.ones(1)}
    accumulator = de.Accumulator()
    accumulator.update(found[:1], [{"boxes": torch.tensor([[30, 30, 60, 60]]), "labels": torch.ones(1)}])
    result = accumulator.compute()
    assert result.to_dict()["predictions"] == 1 and "negative-size" in codes(result)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_low_precision(dtype):
    assert de.evaluate(TRUTH, outputs(dtype)).coco["AP50"] == about(EXPECTED["AP50"], abs=0.03)


def test_keypoints_of_an_untrained_model_and_of_a_target():
    torch.manual_seed(0)
    small = {"min_size": 64, "rpn_post_nms_top_n_test": 5, "box_detections_per_img": 2}
    model = torchvision.models.detection.keypointrcnn_resnet50_fpn(weights_backbone=None, **small).eval()
    with torch.no_grad():
        [output] = model([torch.rand(3, 48, 64)])
    assert de.read_predictions([output]).rows.keypoints.tolist() == output["keypoints"].tolist() != []
    points = torchvision.tv_tensors.KeyPoints([[[1, 2], [5, 6]]], canvas_size=(48, 64))
    assert de.read_ground_truth([{"labels": [1], "keypoints": points}]).rows.keypoints.tolist() == [
        [[1, 2, 1], [5, 6, 1]]
    ]
