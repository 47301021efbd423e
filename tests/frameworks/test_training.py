"""The guide to evaluating while training, run with the real frameworks and untrained models."""

import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import detect_eval as de
from tests.command import SAMPLE, SAMPLE_PAIR
from tests.real_data import ROOT
from tests.text.test_docs import blocks

torch = pytest.importorskip("torch")
PYTORCH, TORCHVISION, LIGHTNING, TRAINER, ULTRALYTICS = blocks("training.md", "python")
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


def test_lightning_syncs_two_processes_and_counts_a_repeated_image_once(tmp_path):
    pytest.importorskip("lightning")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    code = "from tests.frameworks.test_training import *; validate_with_lightning(TRUTH['images'][:41])"
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", code],
            env=os.environ | loopback | {"LOCAL_RANK": rank, "PYTHONPATH": str(ROOT)},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    try:
        printed = [json.loads(rank.communicate(timeout=300)[0].splitlines()[-1]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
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
    with pytest.raises(de.InputError, match="preprocess_logits_for_metrics"):
        scope["trainer"].evaluate()


def lively_yolo(task):
    """Untrained, with weights that make its boxes and scores differ from place to place."""
    ultralytics = pytest.importorskip("ultralytics")
    torch.manual_seed(0)
    model = ultralytics.YOLO(f"yolo11n{task}.yaml")
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    photos = np.stack([np.asarray(photo(image)) for image in TRUTH["images"][:8]])
    with torch.no_grad():
        model.model.train()(torch.tensor(photos).permute(0, 3, 1, 2) / 255)
        for branch in model.model.model[-1].cv3:
            branch[-1].bias[:], branch[-1].bias[:2] = -30, -2
        for branch in model.model.model[-1].cv2:
            branch[-1].bias[:] = -0.5 * torch.arange(16).repeat(4)
    return model


@pytest.mark.parametrize(
    ("task", "geometry"), [("", "box"), ("-obb", "rotated"), ("-seg", "mask"), ("-pose", "keypoints")]
)
def test_ultralytics_gives_one_result_from_the_callback_its_json_and_its_text(task, geometry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, images, labels = lively_yolo(task), tmp_path / "images", tmp_path / "labels"
    images.mkdir(), labels.mkdir()
    for image in TRUTH["images"][:6]:
        shutil.copy(photo(image).filename, images)
    pose = {"kpt_shape": [17, 3]} if task == "-pose" else {}
    names = list(model.names.values())
    (tmp_path / "data.yaml").write_text(
        json.dumps(
            {"path": str(tmp_path), "train": "images", "val": "images", "names": [f"c{n}" for n in names], **pose}
        )
    )
    model.model.names = {number: f"c{name}" for number, name in enumerate(names)}
    settings = {"imgsz": 256, "max_det": 20, "plots": False, "save_json": True, "save_txt": True, "save_conf": True}
    settings |= {"project": tmp_path, "name": "val", "exist_ok": True, "verbose": False}

    # Model-labelled: every third of its own predictions.
    model.val(data="data.yaml", **settings)
    for path in (tmp_path / "val" / "labels").iterdir():
        rows = np.array([line.split() for line in path.read_text().splitlines()[::3]], object).tolist()
        rows = [[row[0], *(f"{min(max(float(x), 0), 1):.6f}" for x in row[1:-1])] for row in rows if len(row) > 5]
        (labels / path.name).write_text("".join(" ".join(row) + "\n" for row in rows))

    scope = {"model": model, "settings": settings}
    exec(ULTRALYTICS.replace("Callback()", f"Callback(geometry={geometry!r})"), scope)
    ours = scope["callback"].result
    assert ours.geometry == geometry and ours.map > 0.05
    for saved in ("predictions.json", "labels"):
        if (geometry, saved) != ("mask", "labels"):  # Text holds only a mask's outline.
            theirs = de.evaluate("data.yaml", tmp_path / "val" / saved, geometry=geometry)
            assert theirs.scalars() == pytest.approx(ours.scalars(), abs=2e-3)
            assert theirs.confusion_matrix().cells() == ours.confusion_matrix().cells()


def test_the_ultralytics_callback_follows_the_epochs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, callback, results = lively_yolo(""), de.UltralyticsCallback(), []
    (tmp_path / "images").mkdir(), (tmp_path / "labels").mkdir()
    for number, image in enumerate(TRUTH["images"][:4]):
        shutil.copy(photo(image).filename, tmp_path / "images" / f"{number}.jpg")
        (tmp_path / "labels" / f"{number}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    (tmp_path / "data.yaml").write_text(f"path: {tmp_path}\ntrain: images\nval: images\nnames: [coin]\n")
    model.add_callback("on_val_start", callback)
    model.add_callback("on_fit_epoch_end", lambda _: results.append(callback.result))
    model.train(data="data.yaml", epochs=2, imgsz=64, batch=4, plots=False, project=tmp_path, pretrained=False)
    assert len(set(map(id, results))) >= 2
    assert {(result.classes, result.to_dict()["objects"]) for result in results} == {(("coin",), 4)}
