"""Write one data set in each format, for the tests and the readers' benchmark.

Every writer takes a `Dataset` and a folder, and returns the path to read.
"""

import csv as csv_module
import io
import json
from functools import partial

import numpy as np

from tests.formats import table_writers


def _by_image(data, rows):
    """For each image: its file name, its size, and its rows as (class number, left, top, width, height, score)."""
    edges = np.searchsorted(rows.image, np.arange(len(data.images) + 1))
    score = getattr(rows, "score", None)
    for image, name in enumerate(data.images.names):
        own = slice(edges[image], edges[image + 1])
        scores = [None] * (own.stop - own.start) if score is None else score[own].tolist()
        boxes = zip(rows.label[own].tolist(), *rows.box[own].T.tolist(), scores, strict=True)
        yield name, tuple(map(int, data.images.sizes[image])), list(boxes)


def _stem(name):
    return name.rpartition(".")[0]


def _join(*cells, separator=" "):
    return separator.join(f"{cell:.8g}" if isinstance(cell, float) else str(cell) for cell in cells if cell is not None)


def _write(path, parts):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(parts)
    return path


def _listed(records):
    yield "["
    for number, record in enumerate(records):
        yield f", {json.dumps(record)}" if number else json.dumps(record)
    yield "]"


def _records(data, rows):
    for image_id, (_, _, boxes) in zip(data.images.ids, _by_image(data, rows), strict=True):
        for label, *box, score in boxes:
            yield {"image_id": image_id, "category_id": label + 1, "bbox": box} | (
                {} if score is None else {"score": score}
            )


def coco(data, rows, folder):
    sizes = data.images.sizes.tolist()
    images = [
        {"id": id_, "file_name": name, "width": width, "height": height}
        for id_, name, (width, height) in zip(data.images.ids, data.images.names, sizes, strict=True)
    ]
    categories = [{"id": number, "name": name} for number, name in enumerate(data.classes, 1)]
    start = f'{{"images": {json.dumps(images)}, "categories": {json.dumps(categories)}, "annotations": '
    annotations = ({"id": number, **record} for number, record in enumerate(_records(data, rows), 1))
    return _write(folder / "coco.json", [start, *_listed(annotations), "}"])


def coco_results(data, rows, folder):
    return _write(folder / "results.json", _listed(_records(data, rows)))


def json_lines(data, rows, folder):
    return _write(folder / "results.jsonl", (json.dumps(record) + "\n" for record in _records(data, rows)))


def ultralytics_json(data, rows, folder):
    records = (
        {"image_id": _stem(name), "file_name": name, "category_id": label + 1, "bbox": box, "score": score}
        for name, _, boxes in _by_image(data, rows)
        for label, *box, score in boxes
    )
    return _write(folder / "predictions.json", _listed(records))


def _text_files(row_of, data, rows, folder):
    for name, size, boxes in _by_image(data, rows):
        _write(folder / f"{_stem(name)}.txt", (_join(*row_of(data.classes, size, *box)) + "\n" for box in boxes))
    return folder


def _yolo_row(classes, size, label, x, y, w, h, score):
    return label, (x + w / 2) / size[0], (y + h / 2) / size[1], w / size[0], h / size[1], score


def _text_row(classes, size, label, x, y, w, h, score):
    return classes[label], score, x, y, x + w, y + h


def _kitti_row(classes, size, label, x, y, w, h, score):
    return classes[label], 0, 0, -10, x, y, x + w, y + h, -1, -1, -1, -1000, -1000, -1000, -10, score


def _corners(x, y, w, h):
    return x, y, x + w, y, x + w, y + h, x, y + h


def _dota_row(classes, size, label, x, y, w, h, score):
    return *_corners(x, y, w, h), classes[label], 0


yolo, text, kitti, dota = (partial(_text_files, row) for row in (_yolo_row, _text_row, _kitti_row, _dota_row))


def _class_files(prefix, shape_of, data, rows, folder):
    lines = {name: [] for name in data.classes}
    for name, _, boxes in _by_image(data, rows):
        for label, *box, score in boxes:
            lines[data.classes[label]].append(_join(_stem(name), score, *shape_of(*box)) + "\n")
    for name, own in lines.items():
        _write(folder / f"{prefix}{name}.txt", own)
    return folder


voc_results = partial(_class_files, "comp4_det_test_", lambda x, y, w, h: (x, y, x + w, y + h))
dota_results = partial(_class_files, "Task1_", _corners)


def voc(data, rows, folder):
    for name, (width, height), boxes in _by_image(data, rows):
        objects = "".join(
            f"<object><name>{data.classes[label]}</name>{'' if score is None else f'<score>{score}</score>'}<bndbox>"
            f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
            for label, x, y, w, h, score in boxes
        )
        head = f"<filename>{name}</filename><size><width>{width}</width><height>{height}</height></size>\n"
        _write(folder / f"{_stem(name)}.xml", [f"<annotation>{head}{objects}</annotation>"])
    return folder


def cvat(data, rows, folder):
    parts = ["<annotations><version>1.1</version>\n"]
    for name, (width, height), boxes in _by_image(data, rows):
        shapes = "".join(
            f'<box label="{data.classes[label]}" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"'
            + ("/>\n" if score is None else f' score="{score}"/>\n')
            for label, x, y, w, h, score in boxes
        )
        parts.append(f'<image name="{name}" width="{width}" height="{height}">\n{shapes}</image>\n')
    return _write(folder / "annotations.xml", [*parts, "</annotations>"])


def labelme(data, rows, folder):
    for name, (width, height), boxes in _by_image(data, rows):
        shapes = [
            {
                "label": data.classes[label],
                "points": [[x, y], [x + w, y + h]],
                "shape_type": "rectangle",
                "score": score,
            }
            for label, x, y, w, h, score in boxes
        ]
        document = {"shapes": shapes, "imagePath": name, "imageWidth": width, "imageHeight": height}
        _write(folder / f"{_stem(name)}.json", [json.dumps(document)])
    return folder


def label_studio(data, rows, folder):
    def region(width, height, label, x, y, w, h, score):
        value = {"x": 100 * x / width, "y": 100 * y / height, "width": 100 * w / width, "height": 100 * h / height}
        value["rectanglelabels"] = [data.classes[label]]
        return {
            "type": "rectanglelabels",
            "original_width": width,
            "original_height": height,
            "value": value,
            "score": score,
        }

    key = "predictions" if hasattr(rows, "score") else "annotations"
    tasks = (
        {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{name}"},
            key: [{"result": [region(*size, *box) for box in boxes]}],
        }
        for name, size, boxes in _by_image(data, rows)
    )
    return _write(folder / "export.json", _listed(tasks))


def createml(data, rows, folder):
    def annotation(label, x, y, w, h, score):
        coordinates = {"x": x + w / 2, "y": y + h / 2, "width": w, "height": h}
        return {"label": data.classes[label], "coordinates": coordinates, "confidence": score}

    images = (
        {"image": name, "annotations": [annotation(*box) for box in boxes]} for name, _, boxes in _by_image(data, rows)
    )
    return _write(folder / "createml.json", _listed(images))


def _via_images(data, rows):
    def region(label, x, y, w, h, score):
        attributes = {"label": data.classes[label]} | ({} if score is None else {"score": str(score)})
        return {
            "shape_attributes": {"name": "rect", "x": x, "y": y, "width": w, "height": h},
            "region_attributes": attributes,
        }

    return {
        f"{name}1234": {
            "filename": name,
            "size": 1234,
            "regions": [region(*box) for box in boxes],
            "file_attributes": {},
        }
        for name, _, boxes in _by_image(data, rows)
    }


def via(data, rows, folder):
    return _write(folder / "via_export_json.json", [json.dumps(_via_images(data, rows))])


def via_project(data, rows, folder):
    project = {"_via_settings": {}, "_via_img_metadata": _via_images(data, rows)}
    return _write(folder / "via_project.json", [json.dumps(project)])


def via_csv_text(images):
    """VIA's CSV export, from the images of its JSON export."""
    text = io.StringIO()
    text.write("filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes\n")
    table = csv_module.writer(text, lineterminator="\n")
    for image in images.values():
        for number, region in enumerate(image["regions"] or [{"shape_attributes": {}, "region_attributes": {}}]):
            cells = map(json.dumps, region.values())
            table.writerow([image["filename"], image["size"], "{}", len(image["regions"]), number, *cells])
    return text.getvalue()


def via_csv(data, rows, folder):
    return _write(folder / "via_export_csv.csv", [via_csv_text(_via_images(data, rows))])


def geojson(data, rows, folder):
    def feature(label, x, y, w, h, score):
        properties = {"objectType": "annotation", "classification": {"name": data.classes[label], "color": [200, 0, 0]}}
        properties |= {} if score is None else {"measurements": {"Probability": score}}
        ring = [[x, y], [x + w, y], [x + w, y + h], [x, y + h], [x, y]]
        return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties}

    for name, _, boxes in _by_image(data, rows):
        collection = {"type": "FeatureCollection", "features": [feature(*box) for box in boxes]}
        _write(folder / f"{_stem(name)}.geojson", [json.dumps(collection)])
    return folder


def ultralytics_ndjson(data, rows, folder):
    lines = [{"type": "dataset", "task": "detect", "class_names": dict(enumerate(data.classes))}]
    for name, size, boxes in _by_image(data, rows):
        annotations = {"boxes": [_yolo_row(data.classes, size, *box)[:5] for box in boxes]}
        image = {"type": "image", "file": name, "width": size[0], "height": size[1], "split": "val"}
        lines.append(image | {"annotations": annotations})
    return _write(folder / "data.ndjson", (json.dumps(line) + "\n" for line in lines))


def csv(data, rows, folder):
    header = "filename,width,height,class,xmin,ymin,xmax,ymax" + (",score" if hasattr(rows, "score") else "")
    lines = (
        _join(name, *size, data.classes[label], x, y, x + w, y + h, score, separator=",") + "\n"
        for name, size, boxes in _by_image(data, rows)
        for label, x, y, w, h, score in boxes
    )
    return _write(folder / "boxes.csv", [header + "\n", *lines])


def open_images(data, rows, folder):
    lines = (
        _join(
            _stem(name),
            data.classes[label],
            score or 1,
            x / width,
            (x + w) / width,
            y / height,
            (y + h) / height,
            0,
            separator=",",
        )
        + "\n"
        for name, (width, height), boxes in _by_image(data, rows)
        for label, x, y, w, h, score in boxes
    )
    return _write(folder / "boxes.csv", ["ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n", *lines])


def columns(data, rows):
    table = {"image_id": np.array(data.images.ids)[rows.image], "category_id": rows.label + 1}
    table |= dict(zip(("x", "y", "width", "height"), rows.box.T.copy(), strict=True))
    return table | ({"score": rows.score} if hasattr(rows, "score") else {})


def parquet(data, rows, folder):
    import pyarrow.parquet

    folder.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns(data, rows)), folder / "boxes.parquet")
    return folder / "boxes.parquet"


def _sequence_files(file_name, ending_of, data, rows, folder, length=5):
    """Each run of `length` images is a sequence."""
    lines = {}
    for image, (_, _, boxes) in enumerate(_by_image(data, rows)):
        lines.setdefault(file_name.format(f"clip{image // length:04}"), []).extend(
            _join(image % length + 1, -1 if score is not None else track, *box, *ending_of(label, score), separator=",")
            + "\n"
            for track, (label, *box, score) in enumerate(boxes, 1)
        )
    for name, own in lines.items():
        _write(folder / name, own)
    return folder


def _visdrone_ending(label, score):
    return (1, label % 10 + 1, 0, 0) if score is None else (score, label % 10 + 1, -1, -1)


def mot(data, rows, folder, **options):
    if hasattr(rows, "score"):
        return _sequence_files("{}.txt", lambda _, score: (score, -1, -1, -1), data, rows, folder, **options)
    return _sequence_files("{}/gt/gt.txt", lambda *_: (1, 1, 0.8), data, rows, folder, **options)


visdrone_video = partial(_sequence_files, "{}.txt", _visdrone_ending)
visdrone = partial(
    _text_files, lambda _, size, label, *row: [_join(*row[:4], *_visdrone_ending(label, row[4]), separator=",")]
)


def crowdhuman(data, rows, folder):
    def record(name, size, boxes):
        if hasattr(rows, "score"):
            found = [{"box": box, "score": score, "tag": 1} for _, *box, score in boxes]
            return {"ID": _stem(name), "width": size[0], "height": size[1], "dtboxes": found}
        return {"ID": _stem(name), "gtboxes": [{"tag": "person", "fbox": box, "extra": {}} for _, *box, _ in boxes]}

    return _write(folder / "boxes.odgt", (json.dumps(record(*image)) + "\n" for image in _by_image(data, rows)))


# These formats have their own classes, or their own names for images, so each is paired with itself.
BENCHMARK_WRITERS = {"mot": mot, "visdrone": visdrone, "visdrone video": visdrone_video, "crowdhuman": crowdhuman}
_EITHER_INPUT = {
    "coco": coco,
    "yolo": yolo,
    "text": text,
    "kitti": kitti,
    "voc": voc,
    "cvat": cvat,
    "labelme": labelme,
    "label-studio": label_studio,
    "createml": createml,
    "via": via,
    "via project": via_project,
    "via csv": via_csv,
    "geojson": geojson,
    "csv": csv,
    "open-images": open_images,
    "parquet": parquet,
}
TRUTH_WRITERS = {**_EITHER_INPUT, "dota": dota, "ultralytics-ndjson": ultralytics_ndjson, **table_writers.TRUTH_WRITERS}
PREDICTION_WRITERS = {
    "coco results": coco_results,
    "coco lines": json_lines,
    "coco from Ultralytics": ultralytics_json,
    **_EITHER_INPUT,
    "voc-results": voc_results,
    "dota": dota_results,
    **table_writers.PREDICTION_WRITERS,
}
