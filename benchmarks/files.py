"""A synthetic data set as the files that detectors and labelling tools write."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from detect_eval.data.dataset import Dataset, Rows

_ROWS_AT_ONCE = 200_000


def coco_records(rows: Rows, **columns: np.ndarray | list) -> list[dict]:
    columns = {"image_id": rows.image + 1, "category_id": rows.label + 1, "bbox": rows.box, **columns}
    values = (column if isinstance(column, list) else column.tolist() for column in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def ellipses(box: np.ndarray, points: int = 24) -> np.ndarray:
    """(N, 1, 2 * points): a COCO polygon inside each box. COCO's own have about as many points."""
    angle = np.linspace(0, 2 * np.pi, points, endpoint=False)
    unit = (1 + np.stack([np.cos(angle), np.sin(angle)], axis=1)) / 2
    return (box[:, None, :2] + box[:, None, 2:] * unit).round(2).reshape(len(box), 1, -1)


def coco_truth(dataset: Dataset, **columns: np.ndarray | list) -> dict:
    objects, images = dataset.objects, dataset.images
    listed = zip(images.ids, images.names, images.sizes.astype(int).tolist(), strict=True)
    usual = {
        "id": np.arange(1, len(objects) + 1),
        "area": objects.box[:, 2] * objects.box[:, 3],
        "iscrowd": objects.crowd.astype(int),
    }
    return {
        "info": {"description": "synthetic"},
        "images": [{"id": id_, "file_name": name, "width": size[0], "height": size[1]} for id_, name, size in listed],
        "categories": [{"id": number, "name": name} for number, name in enumerate(dataset.classes, 1)],
        "annotations": coco_records(objects, **usual | columns),
    }


def write_coco(dataset: Dataset, folder: Path, *, polygons: bool) -> tuple[Path, Path]:
    extra = {"segmentation": ellipses(dataset.objects.box)} if polygons else {}
    starts = range(0, len(dataset.predictions), _ROWS_AT_ONCE)
    parts = (dataset.predictions.take(slice(start, start + _ROWS_AT_ONCE)) for start in starts)
    return write_pair(folder, coco_truth(dataset, **extra), (coco_records(rows, score=rows.score) for rows in parts))


def write_pair(folder: Path, truth: dict, results: Iterable[list[dict]]) -> tuple[Path, Path]:
    """Write truth.json and results.json. The results come in parts, so that they need not all be in memory."""
    paths = folder / "truth.json", folder / "results.json"
    paths[0].write_bytes(_as_python_writes(truth))
    with paths[1].open("wb") as file:
        for index, part in enumerate(results):
            file.write((b", " if index else b"[") + _as_python_writes(part)[1:-1])
        file.write(b"]")
    return paths


def _as_python_writes(data: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(data), indent=0)


def arrow_table(rows: Rows, first_image: int = 1, **columns: np.ndarray):
    import pyarrow as pa

    box = dict(zip(["x", "y", "w", "h"], rows.box.T, strict=True))
    return pa.table({"image_id": rows.image + first_image, "category_id": rows.label + 1, **box, **columns})


def per_image(dataset: Dataset) -> tuple[list[dict], list[dict]]:
    """Targets and predictions as a training loop has them: a dict of arrays for each image."""

    def dicts(rows: Rows, **columns: np.ndarray) -> list[dict]:
        corners = np.hstack([rows.box[:, :2], rows.box[:, :2] + rows.box[:, 2:]])
        starts = np.searchsorted(rows.image, np.arange(1, len(dataset.images)))
        split = {
            name: np.split(column, starts)
            for name, column in {"boxes": corners, "labels": rows.label, **columns}.items()
        }
        return [
            {"image_id": id_, **{name: split[name][n] for name in split}} for n, id_ in enumerate(dataset.images.ids)
        ]

    return dicts(dataset.objects, iscrowd=dataset.objects.crowd), dicts(
        dataset.predictions, scores=dataset.predictions.score
    )


def write_masks(dataset: Dataset, folder: Path) -> tuple[Path, Path]:
    """Ellipses: polygons in the truth, and run-length codes with no boxes in the results."""
    from pycocotools import mask

    width, height = dataset.images.sizes[0].astype(int).tolist()
    objects, predictions = dataset.objects, dataset.predictions
    codes = mask.frPyObjects(ellipses(predictions.box)[:, 0].tolist(), height, width)
    segments = [{"size": code["size"], "counts": code["counts"].decode()} for code in codes]
    results = coco_records(predictions, score=predictions.score, segmentation=segments)
    for record in results:
        del record["bbox"]
    area = objects.box[:, 2] * objects.box[:, 3] * np.pi / 4
    return write_pair(folder, coco_truth(dataset, segmentation=ellipses(objects.box), area=area), [results])


def write_rotated(dataset: Dataset, folder: Path) -> tuple[Path, Path]:
    """Each image turned by its own angle, and each box by a little more. hotcoco reads `obb` and we read `rbox`."""
    rng = np.random.default_rng(0)
    image_angle = rng.uniform(-np.pi / 2, np.pi / 2, len(dataset.images))

    def turned(rows: Rows) -> dict[str, np.ndarray]:
        centre = (rows.box[:, :2] + rows.box[:, 2:] / 2) @ [1, 1j] * np.exp(1j * image_angle[rows.image]) + 800 + 800j
        angle = image_angle[rows.image] + rng.normal(0, 0.05, len(rows))
        box = np.column_stack([centre.real, centre.imag, rows.box[:, 2:], angle]).round(3)
        return {"obb": box, "rbox": box}

    results = coco_records(dataset.predictions, score=dataset.predictions.score, **turned(dataset.predictions))
    return write_pair(folder, coco_truth(dataset, **turned(dataset.objects)), [results])


def write_poses(dataset: Dataset, folder: Path) -> tuple[Path, Path]:
    """Every person has the same pose, stretched to its box, with noise on each point."""
    rng = np.random.default_rng(0)
    pose = rng.random((17, 2))

    def keypoints(box: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        points = box[:, None, :2] + box[:, None, 2:] * (pose + rng.normal(0, 0.02, (len(box), 17, 2)))
        return (np.dstack([points.round(2), np.full(labelled.shape, 2)]) * labelled[:, :, None]).reshape(len(box), -1)

    objects, found = dataset.objects, dataset.predictions
    labelled = (rng.random((len(objects), 17)) < 0.7) & (rng.random((len(objects), 1)) < 0.9)
    truth = coco_truth(dataset, keypoints=keypoints(objects.box, labelled), num_keypoints=labelled.sum(axis=1))
    predicted = keypoints(found.box, np.ones((len(found), 17)))
    return write_pair(folder, truth, [coco_records(found, score=found.score, keypoints=predicted)])


def write_lvis(dataset: Dataset, folder: Path) -> tuple[Path, Path]:
    """Each image has ten classes that are verified as absent; a tenth of those present are not labelled in full."""
    truth, objects, rng = coco_truth(dataset), dataset.objects, np.random.default_rng(0)
    for number, category in enumerate(truth["categories"]):
        category["frequency"] = "fcr"[3 * number // len(dataset.classes)]
    labels = np.split(objects.label + 1, np.searchsorted(objects.image, np.arange(1, len(dataset.images))))
    for image, present in zip(truth["images"], map(np.unique, labels), strict=True):
        image["neg_category_ids"] = np.setdiff1d(rng.integers(len(dataset.classes), size=10) + 1, present).tolist()
        image["not_exhaustive_category_ids"] = present[rng.random(len(present)) < 0.1].tolist()
    return write_pair(folder, truth, [coco_records(dataset.predictions, score=dataset.predictions.score)])
