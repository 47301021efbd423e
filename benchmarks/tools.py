"""Each evaluator by its own fastest route. Run in a process of its own, which imports no other:

python -m benchmarks.tools NAME KIND TRUTH RESULTS CAP REPEATS

It loads the files, does the job REPEATS times, and prints the answer and the times as JSON. KIND is bbox, segm or obb;
CAP is how many predictions an image and class the peers must count for their curves to match ours.
"""

import contextlib
import json
import os
import sys
import time


def detect_eval(kind, truth, results, cap):
    import detect_eval as de

    inputs = de.read_ground_truth(truth), de.read_predictions(results)
    geometry = {"bbox": "box", "segm": "mask", "obb": "rotated"}[kind]

    def job():
        result = de.evaluate(*inputs, geometry=geometry)
        return {
            "coco": list(result.coco.values()),
            "uncapped": result.ap.uncapped,
            "threshold": result.threshold,
            "f1": result.mean.f1,
            "hits": int(result.confusion_matrix().counts.trace()),
        }

    return job


def _coco_api(dataset_type, evaluator_type, kind, truth, results, cap, more=lambda evaluator: {}):
    objects = dataset_type(truth)
    predictions = objects.loadRes(results)

    def job():
        evaluator = evaluator_type(objects, predictions, kind)
        if cap > 100:
            settings = evaluator.params
            settings.maxDets = [1, 100, cap]
            evaluator.params = settings
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
        return {"coco": list(map(float, evaluator.stats))[:12], **more(evaluator)}

    return job


def ultrafast_pycocotools(*task):
    from ultrafast_pycocotools import COCO, COCOeval

    def best_f1(evaluator):
        return {"f1": float(evaluator.detection_metrics(score_thr="best_f1")["macro"]["f1"])}

    return _coco_api(COCO, COCOeval, *task, best_f1)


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


def vernier(kind, truth, results, cap):
    from pathlib import Path

    from vernier.instance import Bbox, CocoDataset, Evaluator

    objects, predictions = CocoDataset.from_json(Path(truth).read_bytes()), Path(results).read_bytes()
    if int(sys.argv[-1]) > 1:
        predictions = _results_array(predictions)  # Its fastest form in memory; from a file, the bytes are.
    evaluator = Evaluator(iou=Bbox(), parity_mode="strict", max_dets=(1, 100, cap) if cap > 100 else None)
    return lambda: {"coco": list(evaluator.evaluate(objects, predictions, num_threads=os.cpu_count()).stats)}


def _results_array(text):
    import numpy as np

    return np.array([[row["image_id"], *row["bbox"], row["score"], row["category_id"]] for row in json.loads(text)])


def supervision(kind, truth, results, cap):
    """The matrix alone, at the threshold that we chose."""
    import numpy as np
    import supervision as sv

    import detect_eval as de

    result = de.evaluate(truth, results)
    dataset = result.details.dataset

    def per_image(rows, *more):
        table = np.column_stack([rows.box[:, :2], rows.box[:, :2] + rows.box[:, 2:], rows.label, *more])
        return np.split(table, np.searchsorted(rows.image, np.arange(1, len(dataset.images))))

    targets = per_image(dataset.objects.take(~dataset.objects.crowd))
    predictions = per_image(dataset.predictions, dataset.predictions.score)

    def job():
        matrix = sv.ConfusionMatrix.from_tensors(predictions, targets, list(dataset.classes), result.threshold, 0.5)
        return {"hits": int(matrix.matrix.trace())}

    return job


def main(name, kind, truth, results, cap, repeats):
    seconds = []
    with contextlib.redirect_stdout(sys.stderr):
        job = globals()[name.replace("-", "_")](kind, truth, results, int(cap))
        for _ in range(int(repeats)):
            start = time.perf_counter()
            answer = job()
            seconds.append(time.perf_counter() - start)
    print("\n" + json.dumps({**answer, "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
