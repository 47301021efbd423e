"""Write a data set as Kaggle's tables, WIDER FACE, rotated rows, a table without classes, or torchmetrics' dicts.

Every writer takes a `Dataset`, its objects or its predictions, and a folder. It returns the path to read.
"""

import json

import numpy as np


def _by_image(data, rows):
    """Yield each image's file name, and its rows as (class name, left, top, width, height, score or None)."""
    edges = np.searchsorted(rows.image, np.arange(len(data.images) + 1)).tolist()
    scores = rows.score.tolist() if hasattr(rows, "score") else [None] * len(rows)
    boxes = list(zip(np.take(data.classes, rows.label).tolist(), *rows.box.T.tolist(), scores, strict=True))
    for image, name in enumerate(data.images.names):
        yield name, boxes[edges[image] : edges[image + 1]]


def _words(*cells, separator=" "):
    return separator.join(f"{cell:.8g}" if isinstance(cell, float) else str(cell) for cell in cells if cell is not None)


def _write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def _stem(name):
    return name.rpartition(".")[0]


def kaggle(data, rows, folder):
    """`class score xmin ymin xmax ymax`, as VinBigData asks. Without scores it is ImageNet's solution file."""
    lines = (
        f"{_stem(name)}," + " ".join(_words(label, score, x, y, x + w, y + h) for label, x, y, w, h, score in boxes)
        for name, boxes in _by_image(data, rows)
    )
    return _write(folder / "submission.csv", ["image_id,PredictionString", *lines])


def kaggle_one_class(data, rows, folder):
    """`score x y w h`, as Global Wheat Detection asks."""
    lines = (
        f"{_stem(name)}," + " ".join(_words(score, *box) for _, *box, score in boxes)
        for name, boxes in _by_image(data, rows)
    )
    return _write(folder / "submission.csv", ["image_id,PredictionString", *lines])


def csv_one_class(data, rows, folder):
    header = "image,xmin,ymin,xmax,ymax,score" if hasattr(rows, "score") else "image,xmin,ymin,xmax,ymax"
    lines = (
        _words(name, x, y, x + w, y + h, score, separator=",")
        for name, boxes in _by_image(data, rows)
        for _, x, y, w, h, score in boxes
    )
    return _write(folder / "boxes.csv", [header, *lines])


def wheat(data, rows, folder):
    """Each box is a list in one cell, as in the labels of Global Wheat Detection."""
    header = "image_id,bbox,score" if hasattr(rows, "score") else "image_id,bbox"
    lines = (
        _words(_stem(name), f'"{box}"', score, separator=",")
        for name, boxes in _by_image(data, rows)
        for _, *box, score in boxes
    )
    return _write(folder / "train.csv", [header, *lines])


def torchmetrics_json(data, rows, folder):
    """A dict of lists for each image, which has no name."""
    edges = np.searchsorted(rows.image, np.arange(1, len(data.images)))
    columns = {"boxes": np.hstack([rows.box[:, :2], rows.box[:, :2] + rows.box[:, 2:]]), "labels": rows.label}
    if hasattr(rows, "score"):
        columns["scores"] = rows.score
    images = zip(*(np.split(column, edges) for column in columns.values()), strict=True)
    records = [{key: part.tolist() for key, part in zip(columns, parts, strict=True)} for parts in images]
    return _write(folder / "boxes.json", [json.dumps(records)])


def wider_face(data, rows, folder):
    if hasattr(rows, "score"):
        for name, boxes in _by_image(data, rows):
            lines = [_stem(name), len(boxes), *(_words(*box[1:]) for box in boxes)]
            _write(folder / "0--Parade" / f"{_stem(name)}.txt", lines)
        return folder
    lines = []
    for name, boxes in _by_image(data, rows):
        faces = [f"{_words(*box[1:])} 0 0 0 0 0 0 " for box in boxes]
        lines += [f"0--Parade/{name}", len(boxes), *(faces or ["0 0 0 0 0 0 0 0 0 0 "])]
    return _write(folder / "wider_face_val_bbx_gt.txt", lines)


def xywhr(data, rows, folder):
    """Each box lies on its side and is turned by 90 degrees, which gives the upright box again."""
    for name, boxes in _by_image(data, rows):
        lines = (_words(label, x + w / 2, y + h / 2, h, w, 90, score) for label, x, y, w, h, score in boxes)
        _write(folder / f"{_stem(name)}.txt", lines)
    return folder


# These keep the classes, and are recognised without an option. The first word of a name is the format.
TRUTH_WRITERS = {"kaggle": kaggle}
PREDICTION_WRITERS = {"kaggle": kaggle, "xywhr": xywhr}
# These lose the classes or their names, so each is paired with itself.
SELF_PAIRED_WRITERS = {
    "wider-face": wider_face,
    "csv without classes": csv_one_class,
    "csv with bbox lists": wheat,
    "torchmetrics json": torchmetrics_json,
}
