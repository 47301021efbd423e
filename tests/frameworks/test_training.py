"""The guide to evaluating while training, run with the real frameworks and untrained models."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import detect_eval as de
from tests.command import SAMPLE, SAMPLE_PAIR, codes, refused
from tests.real_data import ROOT
from tests.text.test_docs import blocks

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow
PYTORCH, TORCHVISION, LIGHTNING, TRAINER = blocks("training.md", "python")[:4]
TRUTH = json.loads(SAMPLE_PAIR[0].read_text())
NAMES = {category["id"]: category["name"] for category in TRUTH["categories"]}


def photo(image):
    return Image.open(SAMPLE / "images" / os.path.basename(image["file_name"]))  # noqa: PTH119


def of_image(records, image):
    return [record for record in records if record["image_id"] == image["id"]]


def as_tensors(records, image):
    boxes = torch.tensor([record["bbox"] for record in records], dtype=torch.float64).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    labels = torch.tensor([record["category_id"] for record in records], dtype=torch.int64)
    return {"boxes": boxes, "labels": labels, "image_id": image["id"]}


def test_torchvisions_loops_score_an_untrained_mask_rcnn():
    torchvision = pytest.importorskip("torchvision")
    torch.manual_seed(0)
    small = {"min_size": 64, "rpn_post_nms_top_n_test": 20, "box_detections_per_img": 8}
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(weights_backbone=None, num_classes=5, **small)
    images = TRUTH["images"][1:4]
    targets = [as_tensors(of_image(TRUTH["annotations"], image), image) for image in images]
    loader = [([torchvision.transforms.functional.to_tensor(photo(image)) for image in images], targets)]
    scope = {"model": model, "loader": loader, "coco": COCO(SAMPLE_PAIR[0])}
    exec(PYTORCH + TORCHVISION, scope)
    for result in (scope["result"], scope["boxes"], scope["masks"]):
        assert [result.to_dict()[key] for key in ("images", "objects", "predictions")] == [3, 18, 24]
    assert scope["scalars"]["val/map"] == scope["boxes"].map < 0.1
    assert scope["masks"].geometry == "mask"


def validate_with_lightning(images):
    """One rank of two. Its model looks up the sample's predictions."""
    scope, found = {}, json.loads(SAMPLE_PAIR[1].read_text())
    exec(LIGHTNING, scope)

    def model(batch):
        own = [(of_image(found, image), image) for image in batch]
        return [as_tensors(*each) | {"scores": [record["score"] for record in each[0]]} for each in own]

    def collate(batch):
        return batch, [as_tensors(of_image(TRUTH["annotations"], image), image) for image in batch]

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = scope["lightning"].Trainer(accelerator="cpu", devices=2, strategy="ddp", **quiet)
    detector, loader = scope["Detector"](model), torch.utils.data.DataLoader(images, 8, collate_fn=collate)
    for _ in range(2):
        [logged] = trainer.validate(detector, loader, verbose=False)
    print(json.dumps([logged, detector.metric.result.to_dict()["matrix"]]))


def on_two_ranks(call, folder):
    """Run a function of this module in two processes, and return the JSON that each printed last."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    shared = os.environ | loopback | {"PYTHONPATH": str(ROOT), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", f"from tests.frameworks.test_training import *; {call}"],
            env=shared | {"LOCAL_RANK": rank, "RANK": rank},
            cwd=folder,
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    try:
        return [json.loads(rank.communicate(timeout=300)[0].splitlines()[-1]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


def test_lightning_syncs_two_processes_and_counts_a_repeated_image_once(tmp_path):
    pytest.importorskip("lightning")
    printed = on_two_ranks("validate_with_lightning(TRUTH['images'][:41])", tmp_path)
    expected = de.evaluate(*SAMPLE_PAIR, image_list=[image["id"] for image in TRUTH["images"][:41]])
    for logged, matrix in printed:
        assert [cell["count"] for cell in matrix] == [cell["count"] for cell in expected.to_dict()["matrix"]]
        for name in ("map", "f1", "threshold"):
            assert logged[f"val/{name}"] == pytest.approx(expected.scalars()[name], abs=1e-6)


def test_the_trainer_counts_every_object_of_a_short_last_batch(tmp_path):
    transformers = pytest.importorskip("transformers")
    size = {"shortest_edge": 144, "longest_edge": 192}
    processor = transformers.AutoImageProcessor.from_pretrained("facebook/detr-resnet-50", size=size)
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    images, validation, annotations, results = TRUTH["images"][1:7], [], [], []
    for image in images:
        with torch.no_grad():
            outputs = model(**processor(images=photo(image), return_tensors="pt"))
        [found] = processor.post_process_object_detection(outputs, 0.0, [(image["height"], image["width"])])
        results.append(found | {"image_id": image["id"]})
        # Model-labelled, since this model knows no coins: its own most confident boxes, a little narrower.
        best = found["scores"].argsort(descending=True)[:5]
        own = [
            {"image_id": image["id"], "category_id": label, "bbox": [x0, y0, (x1 - x0) * 0.87, y1 - y0], "iscrowd": 0}
            for label, (x0, y0, x1, y1) in zip(
                found["labels"][best].tolist(), found["boxes"][best].clip(0, 191).tolist(), strict=True
            )
        ]
        own = [
            record | {"area": record["bbox"][2] * record["bbox"][3]} for record in own if min(record["bbox"][2:]) > 0
        ]
        annotations += own
        encoded = processor(photo(image), {"image_id": image["id"], "annotations": own}, return_tensors="pt")
        validation.append({"pixel_values": encoded["pixel_values"][0], "labels": encoded["labels"][0]})

    def collate(batch):
        pixels = torch.stack([entry["pixel_values"] for entry in batch])
        return {"pixel_values": pixels, "labels": [entry["labels"] for entry in batch]}

    arguments = transformers.TrainingArguments(tmp_path, per_device_eval_batch_size=4, report_to=[], use_cpu=True)
    scope = {"model": model, "image_processor": processor, "arguments": arguments}
    exec(TRAINER, scope := scope | {"collate": collate, "validation": validation})
    targets = [as_tensors(of_image(annotations, image), image) for image in images]
    expected = de.evaluate(targets, results).scalars("eval_")
    assert scope["metrics"].result.per_class.objects.sum() == len(annotations) > 20
    assert 0.2 < expected["eval_map"] < 1
    assert {name: scope["scalars"][name] for name in expected} == pytest.approx(expected, abs=1e-3)

    scope["trainer"].preprocess_logits_for_metrics, scope["trainer"].compute_metrics = (
        None,
        de.TrainerMetrics(processor),
    )
    with refused("preprocess_logits_for_metrics", code="no-images"):
        scope["trainer"].evaluate()


class Echo(torch.nn.Module):
    """A perfect DETR: it predicts each image's labels, which its pixels hold, in their own normalised frame."""

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, pixel_values, labels=None):
        logits = 9.0 * torch.nn.functional.one_hot(pixel_values[..., 4].long(), 6)
        outputs = {"logits": logits, "pred_boxes": pixel_values[..., :4]}
        return outputs if labels is None else {"loss": self.unused.sum(), **outputs}


def echo_trainer(folder, settings, **arguments):
    """A Trainer for seven images with different numbers of objects."""
    transformers = pytest.importorskip("transformers")
    processor, validation = transformers.DetrImageProcessor(**settings), []
    for image in TRUTH["images"][1:8]:
        annotations = {"image_id": image["id"], "annotations": of_image(TRUTH["annotations"], image)}
        [label] = processor(photo(image), annotations, return_tensors="pt")["labels"]
        rows = torch.tensor([[0.5, 0.5, 0.1, 0.1, 5]]).repeat(20, 1)
        rows[: len(label["boxes"])] = torch.column_stack([label["boxes"], label["class_labels"]])
        validation.append({"pixel_values": rows, "labels": label})

    def collate(batch):
        labels = {"labels": [entry["labels"] for entry in batch]} if "labels" in batch[0] else {}
        return {"pixel_values": torch.stack([entry["pixel_values"] for entry in batch]), **labels}

    metrics = de.TrainerMetrics(processor)
    arguments = transformers.TrainingArguments(
        folder, per_device_eval_batch_size=2, report_to=[], use_cpu=True, disable_tqdm=True, **arguments
    )
    return transformers.Trainer(
        Echo(),
        arguments,
        collate,
        None,
        validation,
        compute_metrics=metrics,
        preprocess_logits_for_metrics=metrics.batch,
    )


ECHOED = [record for record in TRUTH["annotations"] if 2 <= record["image_id"] <= 8]
PADDED = {"size": {"max_height": 128, "max_width": 128}, "pad_size": {"height": 160, "width": 144}}


@pytest.mark.parametrize("settings", [PADDED, {"size": {"height": 128, "width": 128}}], ids=["padded", "stretched"])
def test_the_trainers_boxes_are_in_the_pixels_of_the_original_image(settings, tmp_path):
    trainer = echo_trainer(tmp_path, settings)
    assert trainer.evaluate()["eval_map"] == 1
    result = trainer.compute_metrics.result
    objects = result.details.dataset.objects
    np.testing.assert_allclose(objects.box, [record["bbox"] for record in ECHOED], atol=1e-3)
    np.testing.assert_allclose(objects.area, [record["area"] for record in ECHOED], rtol=1e-5)
    assert "padded-targets" not in codes(result)


def test_the_trainer_predicts_without_labels(tmp_path):
    trainer = echo_trainer(tmp_path, PADDED)
    logits, boxes = trainer.predict(
        [{"pixel_values": entry["pixel_values"]} for entry in trainer.eval_dataset]
    ).predictions
    assert (logits.shape, boxes.shape) == ((7, 20, 6), (7, 20, 4))


def evaluate_with_the_trainer():
    outcomes = []
    for arguments in ({}, {"eval_use_gather_object": True}):
        trainer = echo_trainer("output", PADDED, **arguments)
        for _ in range(2):
            outcomes.append([trainer.evaluate()["eval_map"], trainer.compute_metrics.result.to_dict()["objects"]])
    print(json.dumps(outcomes))


def test_the_trainer_in_two_processes(tmp_path):
    pytest.importorskip("transformers")
    assert on_two_ranks("evaluate_with_the_trainer()", tmp_path) == [[[1, len(ECHOED)]] * 4] * 2
