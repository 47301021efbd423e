"""How the files are read never depends on how good the model is."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import detect_eval as de
from tests.command import refused
from tests.formats.scenes import joined, save
from tests.joining import weak_models as made
from tests.joining.advice import advice, note, refusal, warnings
from tests.joining.weak_models import CLASSES, coco_results, coco_truth, evaluate_as, objects, predictions

SCENES = ["scattered", "large", "centred", "video"]
MODELS = ["good", "untrained", "anchors", "collapsed", "lagging", "shrunken", "shifted"]
FORMS = ["coco", "yolo", "text", "coco+text", "accumulator"]


def pair(scene, model, seed=0, images=24):
    rng = np.random.default_rng([seed, SCENES.index(scene), len(model)])
    true = objects(scene, rng, images)
    return true, predictions(model, true, rng)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("scene", SCENES)
def test_a_weak_model_gets_pycocotools_numbers_and_the_same_ground_truth(scene, model, tmp_path):
    for seed in range(2):
        true, found = pair(scene, model, seed)
        expected = made.pycocotools(coco_truth(true), coco_results(found))
        for form in FORMS:
            try:
                result = evaluate_as(form, true, found, tmp_path / f"{form}{seed}")
            except de.InputError as error:
                # Plain text has no rule, and large boxes that are too tight read well as sizes too.
                assert ("text" in form, scene, model) == (True, "large", "shrunken"), error.with_flags
                assert error.code == "box-layout"
                continue
            assert [result.coco[name] for name in ("AP", "AP50", "AR100")] == pytest.approx(expected[[0, 1, 8]]), form
            data = result.details.dataset
            assert data.objects.box == pytest.approx(true.box)
            assert [data.classes[label] for label in data.objects.label] == [CLASSES[label] for label in true.label]
            if model == "good":
                assert not warnings(data)


@pytest.mark.parametrize(("model", "seed", "images"), [("shifted", 5, 50), ("shifted", 3, 24), ("lagging", 3, 24)])
@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_large_boxes_that_stick_out_of_their_images_keep_their_layout(form, model, seed, images, tmp_path):
    true, found = pair("large", model, seed, images)
    expected = made.pycocotools(coco_truth(true), coco_results(found))[0]
    assert evaluate_as(form, true, found, tmp_path).map == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_coco_labels_are_not_blamed_for_boxes_that_are_too_tight(seed):
    true, found = pair("large", "shrunken", seed)
    assert "box-layout" not in warnings(joined(coco_truth(true), coco_results(found)))


def test_shifted_class_numbers_are_noticed_although_one_class_dominates():
    true, found = pair("scattered", "good")
    label = np.where(np.arange(len(true.label)) % 36, 0, 1)
    inputs = coco_truth(replace(true, label=label)), coco_results(replace(found, label=label + 1))
    assert advice(refusal("class-numbering", joined, *inputs)) == {"class_numbering": "id+1"}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("scene", SCENES)
def test_shuffled_images_and_another_split_are_called_out_first(scene, form, tmp_path):
    for seed in range(3):
        true, found = pair(scene, "shuffled", seed)
        assert warnings(evaluate_as(form, true, found, tmp_path / f"a{seed}"))[0] == "poor-fit"
        if scene != "video":
            other = pair(scene, "good", seed + 10)[1]
            assert warnings(evaluate_as(form, true, other, tmp_path / f"b{seed}"))[0] == "poor-fit"


def test_a_scene_that_stands_still_is_not_called_out():
    true = objects("video", np.random.default_rng(0))
    still = replace(true, box=np.tile(true.box[:2], (30, 1)))
    found = predictions("good", still, np.random.default_rng(0))
    assert not joined(coco_truth(still), coco_results(found)).notes


def test_confident_boxes_of_classes_that_nobody_labelled_are_no_sign_of_a_mix_up():
    (true, found), other = pair("scattered", "good"), pair("scattered", "untrained")[1]
    records = [*coco_results(found), *({**record, "category_id": 7, "score": 1} for record in coco_results(other))]
    assert not joined(coco_truth(true), records, class_map="*=").notes


def test_the_accumulator_notes_what_would_stop_a_run(tmp_path):
    true, found = pair("scattered", "good")
    found = replace(found, box=found.box[:, [1, 0, 3, 2]])
    with refused("yxyx", code="box-layout"):
        joined(
            coco_truth(true),
            [
                {
                    "boxes": made.corners(found.box[found.image == image]),
                    "labels": found.label[found.image == image] + 1,
                    "scores": found.score[found.image == image],
                }
                for image in range(24)
            ],
        )
    assert warnings(evaluate_as("accumulator", true, found, tmp_path))[0] == "box-layout"


def test_the_accumulator_takes_an_untrained_models_background_for_false_positives():
    accumulator = de.Accumulator(classes={1: "cat", 2: "dog"}, threshold=0)
    found = {"boxes": [[0, 0, 9, 9], [20, 0, 29, 9]], "labels": [1, 0], "scores": [0.5, 0.4]}
    accumulator.update([found], [{"boxes": [[0, 0, 9, 9]], "labels": [1]}])
    result = accumulator.compute()
    assert (result.classes, result.per_class.fp.tolist()) == (("cat", "dog", "0"), [0, 0, 1])
    assert warnings(result)[0] == "unknown-class-number"


def test_points_against_boxes_are_compared_by_their_centres():
    true, found = pair("scattered", "good")
    points = coco_truth(replace(true, box=np.hstack([true.box[:, :2] + true.box[:, 2:] / 2, true.box[:, 2:] * 0])))
    for boxes, is_noted in ((found, False), (replace(found, image=(found.image + 7) % 24), True)):
        result = de.evaluate(points, coco_results(boxes), geometry="centre", max_distance=15, resamples=0)
        assert ("poor-fit" in warnings(result)) == is_noted


def data_set(root, splits):
    for split, true in splits.items():
        made.yolo_folder(root / "labels" / split, true)
        (root / "images" / split).mkdir(parents=True)
        for image in np.unique(true.image):
            Image.new("1", (640, 480)).save(root / "images" / split / f"im{image:03}.png")
    return save(root / "data.yaml", "".join(f"{split}: images/{split}\n" for split in splits) + f"names: {CLASSES}")


@pytest.mark.parametrize("scene", ["scattered", "large", "centred"])
@pytest.mark.parametrize(("split", "images"), [("test", 24), ("train", 30)])
def test_the_split_that_the_predictions_belong_to_is_named(scene, split, images, tmp_path):
    true, found = pair(scene, "good", 1, images)
    truth = data_set(tmp_path, {"val": pair(scene, "good")[0], split: true})
    found = made.yolo_folder(tmp_path / "found", found)
    assert advice(refusal("wrong-split", joined, truth, found)) == {"split": split}
    assert not joined(truth, found, split=split).notes
    if split == "test":
        assert warnings(joined(truth, found, split="val"))[0] == "poor-fit"


def test_corners_in_a_coco_file_stop_the_run_whatever_the_model():
    for scene, model in [
        ("large", "good"),
        ("scattered", "good"),
        ("scattered", "collapsed"),
        ("scattered", "untrained"),
    ]:
        true, found = pair(scene, model)
        box = made.corners(found.box).clip(0, np.tile(made.SIZE, 2))
        error = refusal("box-layout", joined, coco_truth(true), coco_results(replace(found, box=box)))
        assert advice(error) == {"predictions_layout": "xyxy,pixels"}


@pytest.mark.parametrize("scale", [(1.0, 4 / 3), (0.5, 0.5), (1.3, 1.7)])
def test_boxes_for_resized_images_are_called_so(scale):
    true, found = pair("scattered", "good")
    found = replace(found, box=found.box * np.tile(scale, 2))
    assert f"{scale[0]:.1f}" in note(joined(coco_truth(true), coco_results(found)), "resized-images").message


def ultralytics_json(path, found, first):
    records = [
        {**r, "image_id": f"im{r['image_id'] - 1:03}", "category_id": r["category_id"] - 1 + first}
        for r in coco_results(found)
    ]
    return de.read_predictions(save(path, records))


@pytest.mark.parametrize("first", [0, 1])
def test_a_collapsed_model_is_never_renumbered_and_follows_the_others_of_its_format(first, tmp_path):
    true, good = pair("scattered", "good")
    # Most objects have the class that the other numbering would give to the collapsed model.
    true = replace(true, label=np.where(np.arange(len(true.label)) % 5, 2 * first, true.label))
    collapsed = replace(good, label=np.full(len(good.label), 1))
    truth = de.read_ground_truth(made.yolo_folder(tmp_path / "labels", true), classes=CLASSES, image_sizes="640x480")
    models = [
        ultralytics_json(tmp_path / f"{n}.json", found, first)
        for n, found in enumerate([collapsed, replace(good, label=true.label)])
    ]
    error = refusal("class-numbering", de.evaluate, truth, models[0])
    assert {option.value for option in error.options} == {"index", "index+1"}
    result = de.compare(truth, {"collapsed": models[0], "good": models[1]}, resamples=0).results["collapsed"]
    assert set(result.details.dataset.predictions.label.tolist()) == {1}
    assert note(result, "class-numbering").level == "info"


def test_models_of_one_format_that_fit_in_different_ways_are_refused(tmp_path):
    true, good = pair("scattered", "good")
    true = replace(true, label=1 + true.label % 2)
    names = ["first", *CLASSES, "last"]
    truth = de.read_ground_truth(made.yolo_folder(tmp_path / "labels", true), classes=names, image_sizes="640x480")
    models = [ultralytics_json(tmp_path / f"{n}.json", replace(good, label=true.label), n) for n in (0, 1)]
    error = refusal("models-read-differently", de.compare, truth, dict(zip("ab", models, strict=True)))
    assert [option.value for option in error.options] == ["index", "index+1"]
