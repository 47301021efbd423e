"""Run one evaluator by its own fastest route, in a process of its own that imports no other:

python -m benchmarks.tools NAME KIND TRUTH RESULTS MAX_DETECTIONS REPEATS

It loads the files, does the job REPEATS times, and prints the answer and the times as JSON. GEOMETRIES lists the KINDs.
"""

import contextlib
import json
import os
import sys
import time

GEOMETRIES = {"bbox": "box", "segm": "mask", "obb": "rotated", "keypoints": "keypoints", "lvis": "box"}


def detect_eval(kind, truth, results, max_detections):
    import detect_eval as de

    inputs = de.read_ground_truth(truth), de.read_predictions(results)

    def job():
        result = de.evaluate(*inputs, geometry=GEOMETRIES[kind])
        return {
            "coco": list(result.benchmark.values()),
            "uncapped": result.ap.uncapped,
            "threshold": result.threshold,
            "f1": result.mean.f1,
            "tp": int(result.confusion_matrix().counts.trace()),
        }

    return job


def _coco_api(dataset_type, evaluator_type, kind, truth, results, max_detections):
    objects = dataset_type(truth)
    predictions = objects.loadRes(results)

    def job():
        if kind == "lvis":
            evaluator = evaluator_type(objects, predictions, "bbox", lvis_style=True)
        else:
            evaluator = evaluator_type(objects, predictions, kind)
        if max_detections > 100:
            settings = evaluator.params
            settings.maxDets = [1, 100, max_detections]
            evaluator.params = settings
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
        return {"coco": list(map(float, evaluator.stats))[:12]}

    return job


def detect_eval_coco(*task):
    from detect_eval.coco import COCO, COCOeval

    return _coco_api(COCO, COCOeval, *task)


def ultrafast_pycocotools(*task):
    from ultrafast_pycocotools import COCO, COCOeval

    return _coco_api(COCO, COCOeval, *task)


def hotcoco(*task):
    from hotcoco import COCO, COCOeval

    return _coco_api(COCO, COCOeval, *task)


def faster_coco_eval(*task):
    from faster_coco_eval import COCO, COCOeval_faster

    return _coco_api(COCO, COCOeval_faster, *task)


def pycocotools(*task):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    return _coco_api(COCO, COCOeval, *task)


def vernier(kind, truth, results, max_detections):
    from pathlib import Path

    from vernier.instance import Bbox, CocoDataset, Evaluator

    objects, predictions = CocoDataset.from_json(Path(truth).read_bytes()), Path(results).read_bytes()
    evaluator = Evaluator(
        iou=Bbox(), parity_mode="strict", max_dets=(1, 100, max_detections) if max_detections > 100 else None
    )
    return lambda: {"coco": list(evaluator.evaluate(objects, predictions, num_threads=os.cpu_count()).stats)}


def _arrays(truth, results):
    """Return the class names, and per image the objects (xyxy, class) and the predictions (xyxy, score, class)."""
    import numpy as np

    import detect_eval as de

    dataset = de.evaluate(truth, results, resamples=0).details.dataset

    def per_image(rows, *more):
        table = np.column_stack([rows.box[:, :2], rows.box[:, :2] + rows.box[:, 2:], *more, rows.label])
        return np.split(table.astype(np.float32), np.searchsorted(rows.image, np.arange(1, len(dataset.images))))

    objects, predictions = dataset.objects.take(~dataset.objects.crowd), dataset.predictions
    return dataset.classes, per_image(objects), per_image(predictions, predictions.score)


def detect_eval_arrays(kind, truth, results, max_detections):
    """The whole job from per-image arrays: the matrix, all curves, the best threshold and mAP."""
    import detect_eval as de

    _, targets, predictions = _arrays(truth, results)
    as_ultralytics = de.evaluate(targets, predictions, protocol="ultralytics").map

    def job():
        result = de.evaluate(targets, predictions)
        _ = result.confusion_matrix().counts, result.curves.mean.f1, [c.f1 for c in result.curves.per_class.values()]
        return {"map": result.map, "ultralytics_map": as_ultralytics, "threshold": result.threshold}

    return job


def ultralytics(kind, truth, results, max_detections):
    """What its validator does with a model's output. `DetMetrics.process` computes the curves and the best F1."""
    os.environ["YOLO_OFFLINE"] = "true"
    import numpy as np
    import torch
    from ultralytics.models.yolo.detect import DetectionValidator
    from ultralytics.utils.metrics import ConfusionMatrix, DetMetrics, box_iou

    classes, *inputs = _arrays(truth, results)
    names, images = dict(enumerate(classes)), []
    for true, found in zip(*(map(torch.from_numpy, arrays) for arrays in inputs), strict=True):
        found = found[found[:, 4].argsort(descending=True, stable=True)]  # As they come from its NMS.
        labels = {"bboxes": true[:, :4], "cls": true[:, 4]}
        images.append((labels, {"bboxes": found[:, :4], "conf": found[:, 4], "cls": found[:, 5]}))
    validator = DetectionValidator.__new__(DetectionValidator)  # Its constructor would make a folder for the run.
    validator.iouv = torch.linspace(0.5, 0.95, 10)

    def job():
        metrics, matrix = DetMetrics(names), ConfusionMatrix(names)
        for index, (true, found) in enumerate(images):
            tp = validator.match_predictions(found["cls"], true["cls"], box_iou(true["bboxes"], found["bboxes"]))
            labels = true["cls"].numpy()
            columns = {"tp": tp.numpy(), "conf": found["conf"].numpy(), "pred_cls": found["cls"].numpy()}
            metrics.update_stats(columns | {"target_cls": labels, "target_img": np.unique(labels), "im_name": index})
            matrix.process_batch(found, true, conf=0.25)
        metrics.process()
        return {"ultralytics_map": float(metrics.box.map)}

    return job


def supervision(kind, truth, results, max_detections):
    """The matrix and mAP. It has no curves over the score and no best threshold, so it is given a threshold."""
    import supervision as sv
    from supervision.metrics import MeanAveragePrecision

    classes, objects, found = _arrays(truth, results)
    targets = [sv.Detections(rows[:, :4], class_id=rows[:, 4].astype(int)) for rows in objects]
    predictions = [sv.Detections(rows[:, :4], confidence=rows[:, 4], class_id=rows[:, 5].astype(int)) for rows in found]

    def job():
        sv.ConfusionMatrix.from_detections(predictions, targets, list(classes), conf_threshold=0.25)
        return {"map": float(MeanAveragePrecision().update(predictions, targets).compute().map50_95)}

    return job


def main(name, kind, truth, results, max_detections, repeats):
    seconds = []
    with contextlib.redirect_stdout(sys.stderr):
        job = globals()[name.replace("-", "_")](kind, truth, results, int(max_detections))
        for _ in range(int(repeats)):
            start = time.perf_counter()
            answer = job()
            seconds.append(time.perf_counter() - start)
    print("\n" + json.dumps({**answer, "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
