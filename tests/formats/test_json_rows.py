"""Rows inside a record for each image, and folders with a table for each, as the tools write them."""

import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from detect_eval.data.boxes import to_xywh
from detect_eval.data.dataset import ANY_CLASS
from detect_eval.formats.json_schemas import read_document
from detect_eval.formats.registry import filtered_files
from tests.command import refused
from tests.formats import writers
from tests.formats.scenes import CLASSES, assert_same, coco_truth, joined, listed, note_codes, result, save, scene
from tests.formats.test_fuzz import assert_read_or_refused, damage_repeatedly
from tests.real_data import ROOT

SIZE = np.array([640, 480])


def with_quiet_images(data):
    """The first and the sixth image have no predictions."""
    rows = data.predictions
    return replace(data, predictions=rows.take(~np.isin(rows.image, [0, 5])))


DATA = with_quiet_images(scene())


def images_of(data):
    """Each image's name, and its predictions as class number, class name, score, top left and size."""
    rows = data.predictions
    edges = np.searchsorted(rows.image, np.arange(len(data.images) + 1))
    for name, start, stop in zip(data.images.names, edges, edges[1:], strict=False):
        own = zip(rows.label[start:stop].tolist(), rows.score[start:stop].tolist(), rows.box[start:stop], strict=True)
        yield name, [(label, data.classes[label], score, box[:2], box[2:]) for label, score, box in own]


def named(keys, *points):
    return dict(zip(keys.split(), np.concatenate(points).tolist(), strict=True))


def numbers(*points):
    return np.concatenate(points).tolist()


def megadetector(data):
    def row(label, _, score, at, size):
        return {"category": str(label + 1), "conf": score, "bbox": numbers(at / SIZE, size / SIZE)}

    images = [{"file": f"site\\{name}", "detections": [row(*box) for box in boxes]} for name, boxes in images_of(data)]
    return {"images": images, "detection_categories": dict(enumerate(data.classes, 1)), "info": {"detector": "v5"}}


def pytorch_wildlife(data):
    def row(_, name, score, at, size):
        return {"category": name, "confidence": score, "bbox": numbers(at, at + size)}

    return [{"file": name, "detections": [row(*box) for box in boxes]} for name, boxes in images_of(data)]


def pytorch_wildlife_lists(data):
    def image(name, boxes):
        corners = [numbers(at, at + size) for *_, at, size in boxes]
        return {
            "img_id": f"site/{name}",
            "bbox": corners,
            "category": [box[0] for box in boxes],
            "confidence": [box[2] for box in boxes],
        }

    return {"annotations": [image(*entry) for entry in images_of(data)], "categories": dict(enumerate(data.classes))}


def darknet(data):
    def row(label, name, score, at, size):
        box = named("center_x center_y width height", (at + size / 2) / SIZE, size / SIZE)
        return {"class_id": label, "name": name, "relative_coordinates": box, "confidence": score}

    images = enumerate(list(images_of(data))[::-1], 1)
    return [{"frame_id": n, "filename": name, "objects": [row(*box) for box in boxes]} for n, (name, boxes) in images]


def bdd100k(data):
    def row(_, name, score, at, size):
        return {"id": "7", "category": name, "score": score, "box2d": named("x1 y1 x2 y2", at, at + size - 1)}

    lane = {"id": "8", "category": "lane", "poly2d": [{"vertices": [[0, 0], [5, 5]], "types": "LL"}]}
    return [
        {
            "name": name,
            "videoName": "v",
            "frameIndex": 0,
            "labels": [lane, *(row(*box) for box in boxes)] if boxes else None,
        }
        for name, boxes in images_of(data)
    ]


def scalabel(data):
    return {"frames": bdd100k(data), "config": {"categories": [{"name": name} for name in data.classes]}}


def hugging_face(data):
    def objects(boxes):
        lists = {"bbox": [numbers(*box[3:]) for box in boxes], "categories": [box[1] for box in boxes]}
        return lists | {"score": [box[2] for box in boxes]}

    return "".join(json.dumps({"file_name": name, "objects": objects(own)}) + "\n" for name, own in images_of(data))


def by_image_name(data):
    return {name: ultralytics(boxes) for name, boxes in images_of(data)}


def mmdetection(boxes):
    corners = [numbers(at, at + size) for *_, at, size in boxes]
    return {"labels": [box[0] for box in boxes], "scores": [box[2] for box in boxes], "bboxes": corners}


def roboflow(boxes):
    rows = [
        {**named("x y width height", at + size / 2, size), "confidence": score, "class": name, "class_id": label}
        for label, name, score, at, size in boxes
    ]
    return {"inference_id": "f3", "time": 0.1, "image": {"width": 640, "height": 480}, "predictions": rows}


def ultralytics(boxes):
    return [
        {"name": name, "class": label, "confidence": score, "box": named("x1 y1 x2 y2", at, at + size)}
        for label, name, score, at, size in boxes
    ]


def ultralytics_csv(boxes):
    rows = ['{name},{class},{confidence},"{box}"\n'.format(**row) for row in ultralytics(boxes)]
    return "name,class,confidence,box\n" + "".join(rows) if rows else "\n"


def yolov5_csv(boxes):
    rows = [[n, *numbers(at, at + size), score, label, name] for n, (label, name, score, at, size) in enumerate(boxes)]
    return ",xmin,ymin,xmax,ymax,confidence,class,name\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


WHOLE = [
    megadetector,
    pytorch_wildlife,
    pytorch_wildlife_lists,
    darknet,
    bdd100k,
    scalabel,
    hugging_face,
    by_image_name,
]
PER_IMAGE = [mmdetection, roboflow, ultralytics, ultralytics_csv, yolov5_csv]


def written(tool, data, folder, indent=None):
    def text(content):
        return content if isinstance(content, str) else json.dumps(content, indent=indent)

    if tool in WHOLE:
        return save(folder / ("metadata.jsonl" if tool is hugging_face else "found.json"), text(tool(data)))
    for name, boxes in images_of(data):
        save(folder / name.replace("jpg", "csv" if "csv" in tool.__name__ else "json"), text(tool(boxes)))
    return folder


@pytest.fixture
def truth(tmp_path):
    return writers.coco(DATA, DATA.objects, tmp_path / "truth")


@pytest.mark.parametrize("tool", WHOLE + PER_IMAGE)
def test_each_tool_gives_the_same_boxes(tool, truth, tmp_path):
    path = written(tool, DATA, tmp_path / "found")
    assert_same(joined(truth, path), DATA)
    assert len(de.read_predictions(path).images) == len(DATA.images)


@pytest.mark.parametrize("tool", [megadetector, darknet, bdd100k, scalabel, by_image_name])
def test_a_loaded_file_reads_as_the_file(tool, truth):
    assert_same(joined(truth, json.loads(json.dumps(tool(DATA)))), DATA)


@pytest.mark.parametrize("tool", PER_IMAGE[1:])
def test_a_list_of_each_images_content_reads_as_the_folder(tool, truth):
    assert_same(joined(truth, [tool(boxes) for _, boxes in images_of(DATA)]), DATA)


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("minimum", [0, 0.5, 0.9])
@pytest.mark.parametrize("tool", WHOLE + PER_IMAGE)
def test_filtering_keeps_the_form_and_the_right_rows(tool, minimum, indent, truth, tmp_path):
    path = written(tool, DATA, tmp_path / "found", indent)
    predictions = de.read_predictions(path)
    copies = dict(filtered_files(predictions, predictions.rows.score >= minimum))
    assert len(copies) == (len(DATA.images) if path.is_dir() else 1)
    for file, content in copies.items():
        assert minimum or content == file.read_bytes()
        file.write_bytes(content)
    data = joined(truth, path)
    assert listed(data, data.predictions) == listed(DATA, DATA.predictions.take(DATA.predictions.score >= minimum))


@pytest.mark.parametrize("tool", WHOLE + PER_IMAGE)
def test_damaged_files_are_read_or_refused(tool, truth, tmp_path):
    path, truth = written(tool, scene(images=3), tmp_path / "found"), de.read_ground_truth(truth)
    for _ in damage_repeatedly(path, tool.__name__):
        assert_read_or_refused(truth, path)


@pytest.mark.parametrize("tool", WHOLE + PER_IMAGE)
def test_a_detector_may_find_nothing(tool, truth, tmp_path):
    path = written(tool, replace(DATA, predictions=DATA.predictions.take(slice(0))), tmp_path / "found")
    assert de.evaluate(truth, path).coco["AP"] == 0


def test_keys_in_any_order_give_the_same_boxes(truth, tmp_path):
    rng = random.Random(0)
    for tool in (megadetector, darknet, scalabel):
        shuffled = json.loads(
            json.dumps(tool(DATA)), object_pairs_hook=lambda pairs: dict(rng.sample(pairs, len(pairs)))
        )
        assert_same(joined(truth, save(tmp_path / "a.json", shuffled)), DATA)


def test_bdd100k_has_crowds_ignored_classes_and_videos(tmp_path):
    def label(name, **attributes):
        return {"category": name, "attributes": attributes, "box2d": {"x1": 1, "y1": 2, "x2": 10, "y2": 21}}

    labels = [label("car", crowd=False), label("car", crowd=True), label("other person"), label("bus", ignored=True)]
    for video in "ab":
        frames = [{"name": f"{video}-{n}.jpg", "videoName": video, "frameIndex": n, "labels": labels} for n in (0, 1)]
        save(tmp_path / f"{video}.json", frames)
    read = de.read_ground_truth(tmp_path)
    assert [read.classes.labels[label] for label in read.rows.label[:4]] == ["car", "car", "pedestrian", "bus"]
    assert read.rows.crowd[:4].tolist() == [False, True, True, True]
    assert read.images.fields == {"video_id": ["a", "a", "b", "b"]}
    assert joined(tmp_path, []).objects.box[0].tolist() == [1, 2, 10, 20]


def test_megadetector_against_camera_traps(tmp_path):
    images = [{"id": key, "file_name": f"{key}.jpg", "width": 100, "height": 50, "seq_id": 1} for key in "abcd"]
    annotations = [
        {"id": "1", "image_id": "a", "category_id": 1, "bbox": [10, 10, 20, 20]},
        {"id": "2", "image_id": "b", "category_id": 0},
        {"id": "3", "image_id": "c", "category_id": 1},
    ]
    categories = [{"id": 0, "name": "empty"}, {"id": 1, "name": "animal"}]
    truth = save(tmp_path / "truth.json", {"images": images, "categories": categories, "annotations": annotations})
    found = [{"category": "1", "conf": 0.9, "bbox": [0.1, 0.2, 0.2, 0.4]}]
    images = [{"file": f"{key}.jpg", "detections": found} for key in "abc"]
    images.append({"file": "d.jpg", "failure": "image access failure", "detections": None})
    path = save(tmp_path / "md.json", {"images": images, "detection_categories": {"1": "animal", "2": "person"}})
    data = joined(truth, path)
    assert (data.classes, data.objects.label.tolist()) == (("animal",), [0, ANY_CLASS])
    assert "failed-images" in note_codes(data)
    # A TP in a, an FP in the empty b, and nothing in c, where the animal was not drawn.
    assert de.evaluate(truth, path).to_dict()["mean"]["precision"] == 0.5


def test_outlines_and_keypoints_of_rows(tmp_path):
    row = {"name": "cat", "class": 0, "confidence": 0.5, "box": {"x1": 0, "y1": 0, "x2": 9, "y2": 9}}
    shapes = {"segments": {"x": [0, 9, 9], "y": [1, 1, 8]}, "keypoints": {"x": [3], "y": [4], "visible": [0.5]}}
    rows = de.read_predictions(save(tmp_path / "u" / "a.json", [row | shapes]).parent).rows
    assert (rows.segments[0], rows.keypoints.tolist()) == ([[0, 1, 9, 1, 9, 8]], [[[3, 4, 0.5]]])
    response = roboflow([(0, "cat", 0.5, np.zeros(2), np.ones(2) * 9)])
    response["predictions"][0]["points"] = [{"x": 0, "y": 1}, {"x": 9, "y": 1}, {"x": 9, "y": 8}]
    assert de.read_predictions([response]).rows.segments[0] == [[0, 1, 9, 1, 9, 8]]
    code = {"size": [4, 4], "counts": "529"}
    content = {"labels": [0], "scores": [0.5], "bboxes": [[1, 1, 2, 3]], "masks": [code]}
    assert de.read_predictions(save(tmp_path / "m" / "a.json", content).parent).rows.segments[0] == code


def test_fields_name_the_keys_of_an_unknown_file(truth, tmp_path):
    def row(_, name, score, at, size):
        return {"kind": name, "p": score, "score": 1, "where": named("l t r b", at, at + size)}

    shots = [{"shot": name, "hits": [row(*box) for box in boxes]} for name, boxes in images_of(DATA)]
    path = save(tmp_path / "a.json", {"name": "run 7", "shots": shots})
    with refused("a.json.*'shots'.*--fields", code="missing-column"):
        de.read_predictions(path)
    fields = "image=shot,class=kind,score=p,x1=l,y1=t,x2=where.r,y2=b"
    assert_same(joined(truth, path, fields=fields), DATA)


ROW = {"label": "cat", "bbox": [1, 2, 3, 4], "score": 0.5}


@pytest.mark.parametrize(
    ("content", "named", "code"),
    [
        ({"images": [{"id": 1}], "categories": []}, "'images'", "missing-column"),
        ({"annotations": [{"name": "cat", "polygon": {"path": []}}]}, "'polygon'", "missing-column"),
        ([1, 2], "", "unknown-format"),
        (None, "null", "empty-file"),
        ([{"file": "a", "cars": [ROW], "people": [ROW]}], "'cars', 'people'", "several-lists"),
        ([{"file": "a", "hits": [{"tag": "cat", "bbox": [1, 2, 3, 4]}]}], "'hits', 'tag', 'bbox'", "missing-column"),
        ([{"file": "a", "label": "cat", "hits": [{"bbox": [1, 2, 3, 4]}]}], "'label'", "missing-column"),
        ([{"shot": "a", "boxes": [[1, 2, 3, 4]], "labels": [1], "scores": [1]}], "--fields", "missing-column"),
        (ultralytics([(0, "cat", 0.5, np.zeros(2), np.ones(2))]), "the image", "missing-column"),
        ([ROW], "the image", "missing-column"),
        ([{"file": "a", "objects": [ROW]}, {"file": "b", "objects": [ROW, ROW | {"score": "x"}]}], "'b', box 2", None),
        ([{"file": "a", "boxes": [[1, 2, 3, 4]], "labels": [1, 2]}], "record 1", "lengths-differ"),
    ],
)
def test_a_file_that_cannot_be_read_is_not_called_coco(content, named, code, tmp_path):
    with refused(f"a.json.*{named}", code=code) as raised:
        de.read_predictions(save(tmp_path / "a.json", content))
    assert "COCO" not in str(raised.value) and "swapped" not in str(raised.value)


@pytest.mark.parametrize(
    "image",
    [
        {"objects": [{"bbox": [1, 2, 3, 4], "score": 0.5}]},
        {"bbox": [[1, 2, 3, 4]], "score": [0.5]},
        {"x": [1], "y": [2], "w": [3], "h": [4], "score": [0.5]},
        {"bbox": [1, 2, 3, 4], "score": 0.5},
    ],
)
def test_rows_without_a_class_are_of_one_class(image, tmp_path):
    read = de.read_predictions(save(tmp_path / "a.json", [{"file": "a.jpg", **image}]))
    assert (read.rows.box.tolist(), len(read.classes), "no_class_column" in read.facts) == ([[1, 2, 3, 4]], 1, True)


def torchmetrics(data, rows):
    images = []
    for image in range(len(data.images)):
        own = rows.take(rows.image == image)
        corners = np.hstack([own.box[:, :2], own.box[:, :2] + own.box[:, 2:]])
        scores = {"scores": own.score.tolist()} if hasattr(own, "score") else {"iscrowd": [0] * len(own)}
        images.append({"boxes": corners.tolist(), "labels": own.label.tolist(), **scores})
    return images


def test_torchmetrics_lists_saved_as_json_are_joined_by_position(tmp_path):
    target, preds = torchmetrics(DATA, DATA.objects), torchmetrics(DATA, DATA.predictions)
    both = save(tmp_path / "both.json", {"preds": preds, "target": target})
    for pair in ((save(tmp_path / "target.json", target), save(tmp_path / "preds.json", preds)), (both, both)):
        assert_same(joined(*pair, classes=CLASSES), DATA)
    read = de.read_predictions(both)
    [(_, content)] = filtered_files(read, read.rows.score > 0.5)
    kept = torchmetrics(DATA, DATA.predictions.take(DATA.predictions.score > 0.5))
    assert json.loads(content) == {"preds": kept, "target": target}


def test_torchvision_targets_have_their_image_id_in_a_list(tmp_path):
    target = [image | {"image_id": [10 + n]} for n, image in enumerate(torchmetrics(DATA, DATA.objects))]
    assert list(de.read_ground_truth(save(tmp_path / "a.json", target)).images.ids) == list(range(10, 22))


@pytest.mark.parametrize(
    "tool", [megadetector, pytorch_wildlife, darknet, bdd100k, scalabel, by_image_name, *PER_IMAGE[1:3]]
)
def test_a_key_that_no_schema_has_changes_nothing(tool, truth, tmp_path):
    path = written(tool, DATA, tmp_path / "found")
    file = path / "img_002.json" if path.is_dir() else path
    assert re.search(r"_[A-Z]\w+\(", repr(read_document(str(file))))
    file.write_text(re.sub(r'"(score|conf|confidence)"', r'"extra": 1, "\1"', file.read_text(), count=1))
    assert not re.search(r"_[A-Z]\w+\(", repr(read_document(str(file))))
    assert_same(joined(truth, path), DATA)


def test_filtering_edits_only_the_rows_though_other_values_look_the_same(tmp_path):
    text = '[{"file": "NaN.jpg", "meta": {"labels": [1], "mean": NaN}, "labels": [%s], "scores": [%s], "boxes": [%s]}]'
    read = de.read_predictions(save(tmp_path / "a.json", text % (1, 1, [1, 1, 2, 2])))
    assert [content.decode() for _, content in filtered_files(read, np.zeros(1, bool))] == [text % ("", "", "")]


CLOUD_EXPORTS = {
    "SageMaker": (
        {
            "source-ref": "s3://bucket/a.jpg",
            "job": {
                "image_size": [{"width": 640, "height": 480, "depth": 3}],
                "annotations": [{"class_id": 0, "left": 64, "top": 48, "width": 256, "height": 192}],
            },
            "job-metadata": {"objects": [{"confidence": 0.9}], "class-map": {"0": "cat"}, "human-annotated": "yes"},
        },
        "image=source-ref",
    ),
    "Vertex": (
        {
            "imageGcsUri": "gs://bucket/a.jpg",
            "boundingBoxAnnotations": [{"displayName": "cat", "xMin": 0.1, "yMin": 0.1, "xMax": 0.5, "yMax": 0.5}],
            "dataItemResourceLabels": {"aiplatform.googleapis.com/ml_use": "test"},
        },
        "image=imageGcsUri,class=displayName",
    ),
    "Azure": (
        {
            "image_url": "azureml://datastores/d/paths/a.jpg",
            "image_details": {"format": "jpg", "width": "640px", "height": "480px"},
            "label": [{"label": "cat", "topX": 0.1, "topY": 0.1, "bottomX": 0.5, "bottomY": 0.5, "isCrowd": "false"}],
        },
        "image=image_url,x1=topX,y1=topY,x2=bottomX,y2=bottomY",
    ),
    "Labelbox": (
        {
            "data_row": {"id": "c1", "external_id": "a.jpg", "row_data": "https://example.com/1"},
            "media_attributes": {"height": 480, "width": 640},
            "projects": {
                "p1": {
                    "name": "pets",
                    "labels": [
                        {
                            "annotations": {
                                "objects": [
                                    {
                                        "feature_id": "f1",
                                        "name": "cat",
                                        "bounding_box": {"top": 48, "left": 64, "height": 192, "width": 256},
                                    }
                                ],
                                "classifications": [],
                            }
                        }
                    ],
                }
            },
        },
        "image=external_id",
    ),
}


@pytest.mark.parametrize("name", CLOUD_EXPORTS)
def test_the_refusal_of_a_cloud_export_leads_to_the_fields_that_read_it(name, tmp_path):
    record, fields = CLOUD_EXPORTS[name]
    line = json.dumps(record) + "\n"
    path = save(
        tmp_path / ("output.manifest" if name == "SageMaker" else "a.jsonl"), line + line.replace("a.jpg", "b.jpg")
    )
    with refused(code="missing-column") as raised:
        de.read_ground_truth(path)
    assert [option.name for option in raised.value.options] == ["fields"]
    assert all(rule.partition("=")[2] in str(raised.value) for rule in fields.split(","))
    data = joined(path, [], fields=fields, image_sizes="640x480")
    np.testing.assert_allclose(data.objects.box, [[64, 48, 256, 192]] * 2)
    assert data.objects.image.tolist() == [0, 1]


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_tables_of_two_splits_are_not_mixed(suffix, tmp_path):
    for split in ("train", "val"):
        rows = [{"file": f"{split}{n}.jpg", "class": "cat", "x": 1, "y": 2, "w": 3, "h": 4} for n in (0, 1)]
        text = "\n".join(",".join(map(str, row)) for row in [rows[0], *(row.values() for row in rows)])
        save(tmp_path / f"{split}.{suffix}", rows if suffix == "json" else text)
    with refused(f"train.{suffix}", code="several-files"):
        de.read_ground_truth(tmp_path)


def test_the_files_of_a_folder_may_differ_in_columns_that_have_no_role(tmp_path):
    save(tmp_path / "a.csv", "class,confidence,x1,y1,x2,y2\ncat,0.5,1,2,3,4")
    save(tmp_path / "b.csv", "track_id,class,x1,y1,x2,y2,confidence\n7,cat,1,2,3,4,0.25")
    assert de.read_predictions(tmp_path).rows.score.tolist() == [0.5, 0.25]
    save(tmp_path / "c.csv", "class,confidence,x,y,w,h\ncat,0.5,1,2,3,4")
    with refused("c.csv", code="columns-differ"):
        de.read_predictions(tmp_path)


def test_coco_results_in_a_file_for_each_image(tmp_path):
    for image in (1, 2):
        save(tmp_path / f"{image}.json", [result(image_id=image)])
    assert de.read_predictions(tmp_path).images.ids == [1, 2]


@pytest.mark.parametrize(
    "content",
    [
        {"model": "v1", "results": [result(image_id=7, category_id="cat", bbox=ROW["bbox"])]},
        {"7": [ROW], "8": []},
        {"7": {"bbox": [ROW["bbox"]], "label": ["cat"], "score": [0.5]}},
        [{"file": 7, "label": "day", "x": 50.1, "y": 8.6, "objects": [ROW]}],
        [{"file": 7, "truth": [{"label": "dog", "bbox": [0, 0, 1, 1]}], "found": [ROW]}],
    ],
)
def test_forms_that_people_make_up(content, tmp_path):
    read = de.read_predictions(save(tmp_path / "a.json", content))
    assert (read.images.ids[0], read.classes.names, read.rows.box.tolist()) == (7, ["cat"], [ROW["bbox"]])
    [(_, emptied)] = filtered_files(read, np.zeros(1, bool))
    assert b"cat" not in emptied and json.loads(emptied)


def test_mmdetection_counts_classes_from_zero(tmp_path):
    save(tmp_path / "a.json", {"labels": [1], "scores": [0.5], "bboxes": [[0, 0, 10, 10]]})
    data = joined(coco_truth({}, images=[{"id": 1, "file_name": "a.jpg"}], categories=CLASSES), tmp_path)
    assert data.classes[data.predictions.label[0]] == "bee"


PAGE = (ROOT / "docs" / "table-formats.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "text"), re.findall(r'```\w+ title="(.+?)"\n(.*?)```', PAGE, re.DOTALL))
def test_each_example_in_the_manual_is_the_same_cat(name, text, tmp_path):
    save(tmp_path / name, text)
    path, options = tmp_path / name.partition("/")[0], {"image_sizes": "640x480"}
    if name == "unusual.csv":
        options["fields"] = re.search(r"--fields (\S+=\S+)", PAGE)[1]
    if name.startswith("truth"):
        data = joined(path, [], classes=["cat"] if "categories" in text else None, **options)
    else:
        data = joined(coco_truth(images=[{"id": 1, "file_name": "a.jpg"}], categories=["cat"]), path, **options)
    assert data.classes == ("cat",)
    np.testing.assert_allclose(np.vstack([data.objects.box, data.predictions.box]), [[64, 48, 256, 192]])


@pytest.mark.parametrize(
    ("lists", "names_key", "box"),
    [
        (
            {"bbox": [[1, 2, 3, 4], [10, 20, 50, 80]], "det_category": [0, 1], "det_confidence": [0.2, 0.9]},
            "det_categories",
            [10, 20, 40, 60],
        ),
        ({"dot": [[2, 3], [30, 50]], "category": [0, 1], "confidence": [0.2, 0.9]}, "categories", [30, 50, 0, 0]),
    ],
    ids=["with a classifier", "dots"],
)
def test_pytorch_wildlifes_other_files_are_read_and_filtered(lists, names_key, box, tmp_path):
    images = [{"img_id": "a.jpg", **{key: [] for key in lists}}, {"img_id": "b.jpg", **lists, "clf_category": [7]}]
    document = {"annotations": images, names_key: {"0": "animal", "1": "person"}}
    found = de.read_predictions(save(tmp_path / "found.json", document))
    assert (found.images.ids, found.classes.names) == (["a.jpg", "b.jpg"], ["animal", "person"])
    assert to_xywh(found.rows.box, found.layout.order)[1].tolist() == box
    [(_, kept)] = filtered_files(found, found.rows.score > 0.5)
    assert json.loads(kept)["annotations"][1] == images[1] | {key: cells[1:] for key, cells in lists.items()}
