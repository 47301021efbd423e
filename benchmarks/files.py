"""A synthetic data set as the files that detectors and labelling tools write."""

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
    truth, results = folder / "truth.json", folder / "results.json"
    extra = {"segmentation": ellipses(dataset.objects.box)} if polygons else {}
    truth.write_bytes(_as_python_writes(coco_truth(dataset, **extra)))
    with results.open("wb") as file:
        for start in range(0, len(dataset.predictions), _ROWS_AT_ONCE):
            rows = dataset.predictions.take(slice(start, start + _ROWS_AT_ONCE))
            file.write((b", " if start else b"[") + _as_python_writes(coco_records(rows, score=rows.score))[1:-1])
        file.write(b"]")
    return truth, results


def _as_python_writes(data: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(data), indent=0)


def arrow_table(rows: Rows, first_image: int = 1, **columns: np.ndarray):
    import pyarrow as pa

    box = dict(zip(["x", "y", "w", "h"], rows.box.T, strict=True))
    return pa.table({"image_id": rows.image + first_image, "category_id": rows.label + 1, **box, **columns})


def write_parquet(dataset: Dataset, folder: Path) -> tuple[Path, Path]:
    import pyarrow.parquet as pq

    truth, results = folder / "truth.parquet", folder / "results.parquet"
    pq.write_table(arrow_table(dataset.objects, iscrowd=dataset.objects.crowd), truth)
    pq.write_table(arrow_table(dataset.predictions, score=dataset.predictions.score), results)
    return truth, results


def per_image(dataset: Dataset) -> tuple[list[dict], list[dict]]:
    """Targets and predictions as a training loop has them: a dict of arrays for each image."""

    def dicts(rows: Rows, **columns: np.ndarray) -> list[dict]:
        corners = np.hstack([rows.box[:, :2], rows.box[:, :2] + rows.box[:, 2:]])
        cuts = np.searchsorted(rows.image, np.arange(1, len(dataset.images)))
        split = {
            name: np.split(column, cuts) for name, column in {"boxes": corners, "labels": rows.label, **columns}.items()
        }
        return [
            {"image_id": id_, **{name: split[name][n] for name in split}} for n, id_ in enumerate(dataset.images.ids)
        ]

    return dicts(dataset.objects, iscrowd=dataset.objects.crowd), dicts(
        dataset.predictions, scores=dataset.predictions.score
    )
