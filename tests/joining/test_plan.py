import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa

import detect_eval as de
from detect_eval.formats import load_predictions
from detect_eval.joining import join, plan_join
from detect_eval.options.reading import ReadingOptions
from tests.formats import writers
from tests.formats.scenes import coco_truth, joined, result, scene

DATA = scene()


def test_a_plan_pickles_and_applies_to_any_part_of_the_rows(tmp_path):
    options, table = ReadingOptions(), pa.table(writers.columns(DATA, DATA.predictions))
    truth = de.read_ground_truth(writers.coco(DATA, DATA.objects, tmp_path))
    plan = pickle.loads(pickle.dumps(plan_join(truth, load_predictions(table, options), options)))
    parts = [plan.detections(load_predictions(table.slice(start, 3), options)) for start in range(0, 48, 3)]
    for column in ("image", "label", "box", "score"):
        assert np.array_equal(
            np.concatenate([getattr(part, column) for part in parts]), getattr(DATA.predictions, column)
        )


def test_the_data_set_records_what_the_models_class_numbers_became():
    model = joined(coco_truth({}), [result(category_id=2), result()], class_map="cat=").model_classes
    assert (model.format, list(model.keys), model.indices[1]) == ("memory", [1, 2], 0)
    assert model.indices[0] < 0


def test_a_coco_pair_in_order_is_joined_without_copying_its_boxes(tmp_path):
    predictions = de.read_predictions(writers.coco_results(DATA, DATA.predictions, tmp_path))
    data = joined(writers.coco(DATA, DATA.objects, tmp_path), predictions)
    assert data.predictions.box is predictions.rows.box
    assert data.predictions.image is predictions.rows.image
    assert (data.predictions.image.dtype, data.objects.label.dtype) == (np.int32, np.int32)


def _yolo(folder, rows):
    folder.mkdir()
    for name, text in rows.items():
        (folder / f"{name}.txt").write_text(text)
    return folder


def test_keypoints_fields_and_facts_reach_the_data_set(tmp_path):
    truth = de.read_ground_truth(_yolo(tmp_path / "labels", {"b": "0 .5 .5 .2 .2"}))
    truth = replace(
        truth,
        rows=replace(truth.rows, keypoints=np.array([[[0.5, 0.25, 2]]])),
        images=replace(truth.images, fields={"video_id": [7], "camera": ["x"]}),
        facts={"keypoint_sigmas": [0.1]},
    )
    found = de.read_predictions(_yolo(tmp_path / "found", dict.fromkeys("ab", "0 .5 .5 .2 .2 .9")))
    data = join(truth, found, ReadingOptions(image_sizes=(200, 100)))
    assert data.objects.keypoints.tolist() == [[[100, 25, 2]]]
    assert (data.images.fields, data.facts) == ({"video_id": [7, 7], "camera": [None, "x"]}, truth.facts)


def test_the_images_are_complete_where_something_lists_the_quiet_ones(tmp_path):
    labels = _yolo(tmp_path / "labels", {"a": "0 .5 .5 .2 .2"})
    found = _yolo(tmp_path / "found", {"a": "0 .5 .5 .2 .2 .9"})
    assert not joined(labels, found).images.complete
    assert joined(labels, found, image_list=["a"]).images.complete
    (labels / "b.txt").touch()
    assert joined(labels, found).images.complete
    (found / "c.txt").write_text("0 .5 .5 .2 .2 .9")
    assert not joined(labels, found).images.complete
