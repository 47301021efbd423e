"""Seeded synthetic COCO pairs with continuous coordinates, for tools that break ties at random or use float32."""

import contextlib
import copy
import io

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

SIDE = 320


def random_pair(seed, *, kind="bbox", images=8, classes=4, most=25, crowds=0.1, decimals=None, skill=0.75):
    """A ground truth and results. Objects stand close together, and `skill` is the share of predictions near one."""
    rng = np.random.default_rng(seed)
    annotations, results = [], []

    def shape(box, points=None):
        x, y, w, h = box.tolist()
        outline = [x, y + h / 3, x + w / 2, y, x + w, y + h / 2, x + w, y + h, x, y + h]
        more = {"segm": {"segmentation": [outline]}, "keypoints": {"keypoints": np.ravel(points).tolist()}}
        return {"bbox": [x, y, w, h]} | more.get(kind, {})

    def anywhere():
        box = np.append(rng.uniform(0, 150, 2), rng.uniform(8, 130) * rng.uniform(0.8, 1.25, 2))
        points = np.column_stack([box[:2] + rng.random((17, 2)) * box[2:], rng.integers(3, size=17)])
        return box, points, int(rng.integers(classes)) + 1

    def near(box, points, label, spread):
        moved = np.append(box[:2] + rng.normal(0, spread, 2) * box[2:], box[2:] * np.exp(rng.normal(0, spread, 2)))
        points = points + np.append(box[2:], 0) * rng.normal(0, spread, (17, 3))
        return moved.clip(0), points, label if rng.random() < 0.85 else int(rng.integers(classes)) + 1

    for image in range(1, images + 1):
        objects = [anywhere() for _ in range(rng.choice([0, 2, 6]))]
        objects += [near(*item, 0.1) for item in objects[:2]]
        for box, points, label in objects:
            points = points * (points[:, 2:] > 0) * (rng.random() > 0.1)
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image, "category_id": label, **shape(box, points)}
                | {"area": float(0.7 * box[2] * box[3]), "iscrowd": int(rng.random() < crowds)}
                | {"num_keypoints": int(np.count_nonzero(points[:, 2]))}
            )
        for _ in range(rng.choice([0, 5, most, most])):
            aimed = objects and rng.random() < skill
            box, points, label = (
                near(*objects[rng.integers(len(objects))], rng.choice([0.02, 0.1])) if aimed else anywhere()
            )
            score = rng.random() if decimals is None else round(rng.random(), decimals)
            results.append({"image_id": image, "category_id": label, "score": score, **shape(box, points)})
    if kind == "segm":
        for result in results:
            code = coco_mask.frPyObjects(result["segmentation"], SIDE, SIDE)[0]
            result["segmentation"] = {"size": code["size"], "counts": code["counts"].decode()}
    rng.shuffle(results)
    truth = {
        "info": {},
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": SIDE, "height": SIDE} for n in range(1, images + 1)],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, classes + 1)],
        "annotations": annotations,
    }
    return truth, results


def with_lvis_lists(truth, seed):
    rng, truth = np.random.default_rng(seed), copy.deepcopy(truth)
    for category in truth["categories"]:
        category["frequency"] = "rcf"[category["id"] % 3]
    for image in truth["images"]:
        present = {item["category_id"] for item in truth["annotations"] if item["image_id"] == image["id"]}
        absent = {category["id"] for category in truth["categories"]} - present
        image["neg_category_ids"] = [label for label in sorted(absent) if rng.random() < 0.5]
        image["not_exhaustive_category_ids"] = [label for label in sorted(present) if rng.random() < 0.3]
    return truth


def coco_objects(truth, results):
    with contextlib.redirect_stdout(io.StringIO()):
        objects = COCO()
        objects.dataset = copy.deepcopy(truth)
        objects.createIndex()
        return objects, objects.loadRes(copy.deepcopy(results))


def summarised(evaluator_type, truth, results, kind="bbox", **params):
    """The evaluator after its three steps, and what the last one printed."""
    evaluator = evaluator_type(*coco_objects(truth, results), kind)
    vars(evaluator.params).update(copy.deepcopy(params))
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator.evaluate()
        evaluator.accumulate()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        evaluator.summarize()
    return evaluator, printed.getvalue()


def defined(values):
    """With NaN for -1."""
    return np.where(np.asarray(values) < 0, np.nan, values)


def assert_close(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)
