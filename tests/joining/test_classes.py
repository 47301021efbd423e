from dataclasses import replace

import numpy as np
import pytest

from detect_eval.joining.numbering import COCO_IDS
from tests.command import refused
from tests.formats import writers
from tests.formats.scenes import (
    CLASSES,
    assert_same,
    coco_truth,
    folder_of,
    joined,
    note_codes,
    result,
    save,
    scene,
)
from tests.joining.advice import advice, note, refusal, warnings

# Nothing has the first or the last class, so a shift by one stays within the list.
INNER = scene()
DATA = replace(
    INNER,
    classes=("first", *CLASSES, "last"),
    objects=replace(INNER.objects, label=INNER.objects.label + 1),
    predictions=replace(INNER.predictions, label=INNER.predictions.label + 1),
)
COCO_SIZED = scene(images=60, classes=[f"c{number}" for number in range(80)])


def results(data, numbers, folder, by_stem=True):
    """A results list with the given class numbers."""
    ids = [name[:-4] for name in data.images.names] if by_stem else data.images.ids
    renamed = replace(data, images=replace(data.images, ids=ids))
    return writers.coco_results(renamed, replace(data.predictions, label=numbers - 1), folder)


def against_yolo(data, numbers, folder, **options):
    truth = writers.yolo(data, data.objects, folder / "labels")
    return joined(
        truth, results(data, numbers, folder), **{"classes": data.classes, "image_sizes": "640x480", **options}
    )


@pytest.mark.parametrize("shift", [0, 1])
def test_an_open_numbering_is_settled_by_overlapping_boxes(shift, tmp_path):
    found = against_yolo(DATA, DATA.predictions.label + shift, tmp_path)
    assert_same(found, DATA)
    assert note(found, "class-numbering").level == "info"
    unnamed = against_yolo(DATA, DATA.predictions.label + shift, tmp_path, classes=None)
    assert unnamed.classes == ("1", "2", "3", "4")


@pytest.mark.parametrize("numbers", [np.arange(80), np.arange(80) + 1, COCO_IDS], ids=["index", "index+1", "coco91"])
def test_cocos_classes_in_each_of_ultralytics_numberings(numbers, tmp_path):
    assert_same(against_yolo(COCO_SIZED, numbers[COCO_SIZED.predictions.label], tmp_path), COCO_SIZED)


def test_an_open_numbering_without_evidence_gets_a_warning_that_names_the_other(tmp_path):
    far = replace(DATA, predictions=replace(DATA.predictions, box=DATA.predictions.box + np.array([900, 0, 0, 0])))
    fix = advice(note(against_yolo(far, far.predictions.label + 1, tmp_path), "class-numbering"))
    assert_same(against_yolo(far, far.predictions.label + 1, tmp_path, **fix), far)


@pytest.mark.parametrize("data", [DATA, INNER], ids=["in range", "out of range"])
@pytest.mark.parametrize("shift", [-1, 1])
def test_a_shifted_coco_pair_is_refused_with_the_fix(data, shift, tmp_path):
    pair = (
        writers.coco(data, data.objects, tmp_path),
        results(data, data.predictions.label + 1 + shift, tmp_path, by_stem=False),
    )
    error = refusal("unknown-class-number" if data is INNER else "class-numbering", joined, *pair)
    assert_same(joined(*pair, **advice(error)), data)


@pytest.mark.parametrize(("numbers", "fix"), [(np.arange(80), "index"), (np.arange(80) + 1, "index+1")])
def test_80_numbers_against_91_ids_are_refused_with_the_fix(numbers, fix, tmp_path):
    data = COCO_SIZED
    truth = coco_truth(images=[{"id": id_} for id_ in data.images.ids])
    truth["categories"] = [{"id": id_, "name": name} for id_, name in zip(COCO_IDS, data.classes, strict=True)]
    rows = zip(data.objects.image + 1, COCO_IDS[data.objects.label], data.objects.box, strict=True)
    truth["annotations"] = [{"image_id": image, "category_id": label, "bbox": box} for image, label, box in rows]
    predictions = results(data, numbers[data.predictions.label], tmp_path, by_stem=False)
    assert advice(refusal("unknown-class-number", joined, truth, predictions)) == {"class_numbering": fix}
    assert_same(joined(truth, predictions, class_numbering=fix), data)


def test_shifted_yolo_text_is_refused(tmp_path):
    shifted = replace(DATA.predictions, label=DATA.predictions.label + 1)
    pair = writers.yolo(DATA, DATA.objects, tmp_path / "a"), writers.yolo(DATA, shifted, tmp_path / "b")
    assert advice(refusal("class-numbering", joined, *pair)) == {"class_numbering": "index+1"}


def test_small_scenes_stand_as_written(tmp_path):
    assert joined(coco_truth({}), [result(category_id=2)]).predictions.label.tolist() == [1]
    assert joined([[[0, 0, 9, 9, 0]]], [[[0, 0, 9, 9, 0.5, 1]]]).classes == ("0", "1")
    truth = folder_of(tmp_path, a="0 0.5 0.5 1 1")
    for box in ([0, 0, 10, 10], [50, 50, 10, 10]):
        data = joined(truth, [result(image_id="a", bbox=box)], classes="cat,dog", image_sizes="10x10")
        assert data.predictions.label.tolist() == [1]


def test_an_unknown_class_number_is_named_with_its_record():
    with refused("record 2: .* 7", code="unknown-class-number"):
        joined(coco_truth({}), [result(), result(category_id=7)])


def test_numbers_against_names_need_a_list(tmp_path):
    names, numbers = (
        writers.voc(DATA, DATA.objects, tmp_path / "a"),
        writers.yolo(DATA, DATA.predictions, tmp_path / "b"),
    )
    with refused(code="no-class-names"):
        joined(names, numbers)
    with refused(code="no-class-names"):
        joined(writers.yolo(DATA, DATA.objects, tmp_path / "c"), writers.voc(DATA, DATA.predictions, tmp_path / "d"))
    with refused(r"line \d: class \d", code="no-class-names"):
        joined(tmp_path / "c", numbers, classes=["a", "b"])


@pytest.mark.parametrize("names", [("10", "20", "5", "50"), ("3", "2", "1", "0")])
@pytest.mark.parametrize(
    ("truth", "predictions"), [("coco", "csv"), ("voc", "coco"), ("voc", "yolo"), ("yolo", "voc"), ("voc", "csv")]
)
def test_classes_whose_names_are_numbers(names, truth, predictions, tmp_path):
    data = scene(classes=names)
    pair = (
        getattr(writers, truth)(data, data.objects, tmp_path / "a"),
        getattr(writers, predictions)(data, data.predictions, tmp_path / "b"),
    )
    assert_same(joined(*pair, classes=names if "yolo" in (truth, predictions) else None), data)


def test_a_list_in_the_wrong_order_is_refused(tmp_path):
    pair = writers.voc(INNER, INNER.objects, tmp_path / "a"), writers.yolo(INNER, INNER.predictions, tmp_path / "b")
    with refused(code="class-order"):
        joined(*pair, classes=CLASSES[::-1])


def named(*names, scored=False):
    return [
        {
            "boxes": [[20 * n, 0, 20 * n + 9, 9] for n in range(len(names))],
            "labels": list(names),
            "scores": [0.5] * len(names) if scored else None,
        }
    ]


def test_names_join_despite_case_and_spacing_and_an_extra_one_is_a_class():
    data = joined(named("UAV - Drone", "A+", "A-"), named("uav_drone", "A", "A-", scored=True))
    assert data.classes == ("A+", "A-", "UAV - Drone", "A")
    assert data.predictions.label.tolist() == [2, 3, 1]
    assert "'A'" in note(data, "unlabelled-classes").message


def test_spellings_of_one_class_count_once_but_letters_and_numbers_stay_apart():
    truth = named("cat", "Cat", "cat", "a", "A", "size 1-2", "size 12")
    data = joined(truth, named("cat", "CAT.", scored=True))
    assert data.classes == ("A", "cat", "a", "size 1-2", "size 12")
    assert data.predictions.label.tolist() == [1, 1]
    assert "class-spellings" in note_codes(data)
    assert "Cat" in joined(truth, [], class_map="Cat=Cat").classes


def test_no_name_in_common_is_refused_with_a_rule():
    pair = named(*["person"] * 12), named(*["pedestrian"] * 12, scored=True)
    fix = advice(refusal("class-names-differ", joined, *pair))
    assert fix == {"class_map": "pedestrian=person"}
    assert joined(*pair, **fix).classes == ("person",)


def test_classes_with_two_names_get_the_class_map_to_paste():
    truth = named(*["person", "sofa", "tvmonitor"] * 4)
    found = named(*["person", "couch", "tv"] * 4, "kite", scored=True)
    data = joined(truth, found)
    assert warnings(data) == ["class-names-differ"]
    fixed = joined(truth, found, **advice(note(data, "class-names-differ")))
    assert fixed.classes == ("person", "sofa", "tvmonitor", "kite")
    assert warnings(fixed) == ["unlabelled-classes"]
    # A class that the model does predict is no other name for anything.
    assert warnings(joined(truth, named(*["person", "couch", "tvmonitor"] * 4, "sofa", scored=True))) != warnings(data)


def test_two_encodings_of_a_name_are_one_class():
    for composed, decomposed in (("caf\u00e9", "cafe\u0301"), ("\u00e9t", "e\u0301t")):
        assert len(joined(named("cat"), named(composed, decomposed, scored=True)).classes) == 2
        assert joined(named(decomposed), named(composed, scored=True)).classes == (decomposed,)


def test_a_class_map_renames_merges_and_drops_in_any_form(tmp_path):
    pair = named("car", "van", "person", "tree"), named("car", "truck", "person", "kite", scored=True)
    rules = {"van": "car", "truck": "car", "tree": None, "*": None}
    forms = [
        rules,
        ["van=car", "truck=car", "tree=", "*="],
        "van=car,truck=car,tree=,*=",
        save(tmp_path / "a.json", rules),
        save(tmp_path / "a.csv", "van,car\ntruck,car\ntree,\n*,\n"),
    ]
    for form in forms:
        data = joined(*pair, class_map=form)
        assert data.classes == ("car", "person")
        assert data.objects.label.tolist() == data.predictions.label.tolist() == [0, 0, 1]
    with refused("'truck'", code="unknown-class"):
        joined(*pair, class_map={"trucks": "car"})


def test_a_coco_model_on_a_small_data_set(tmp_path):
    model = [f"other{number}" for number in range(80)]
    model[2], model[15], model[16], model[40] = "insect", "bee", "cat", "dog"
    numbers = COCO_IDS[np.array([2, 15, 16, 40])][INNER.predictions.label]
    expected = replace(INNER, predictions=INNER.predictions.take(slice(1, None)))
    numbers[0] = 90
    pair = writers.coco(INNER, INNER.objects, tmp_path), results(INNER, numbers, tmp_path, by_stem=False)
    assert_same(joined(*pair, predictions_classes=model, class_map=["insect=ant", "*="]), expected)
    assert_same(joined(*pair, class_map={3: "ant", 17: "bee", 18: "cat", 46: "dog", "*": None}), expected)


def test_a_small_scene_in_which_no_class_agrees_says_so(tmp_path):
    small = scene(images=2)
    names = [*CLASSES[1:], CLASSES[0]]
    truth = writers.voc(small, small.objects, tmp_path / "truth")
    predictions = writers.PREDICTION_WRITERS["yolo"](small, small.predictions, tmp_path / "found")
    assert warnings(joined(truth, predictions, classes=names)) == ["classes-at-chance"]
    assert not joined(truth, predictions, classes=CLASSES).notes


@pytest.mark.parametrize("new", [None, 1])
def test_a_rule_for_the_number_of_a_named_class_is_refused(new):
    truth = coco_truth({}, {"category_id": 2, "bbox": [20, 0, 10, 10]})
    predictions = [result(), result(category_id=2, bbox=[20, 0, 10, 10])]
    with refused("dog=", code="class-map-number"):
        joined(truth, predictions, class_map={2: new})
    assert joined(truth, predictions, class_map={2: "dog"}).classes == ("cat", "dog")


def test_false_drops_a_class_and_a_list_is_no_name():
    assert joined(coco_truth({}), [], class_map={"dog": False}).classes == ("cat",)
    with refused("--class-map takes", code="invalid-option"):
        joined(coco_truth({}), [], class_map={"pet": ["cat", "dog"]})


def test_a_records_category_name_is_evidence_of_its_class():
    truth = coco_truth({}, {"category_id": 2, "bbox": [20, 0, 10, 10]})
    found = [result(category_id=2, category_name="Cat"), result(category_id=1, category_name="dog")]
    data = joined(truth, found)
    assert data.predictions.label.tolist() == [0, 1]
    assert "category-names" in note_codes(data)
    assert joined(truth, found, class_numbering="id").predictions.label.tolist() == [1, 0]
    assert joined(truth, [result(category_id=2, category_name="Hund")]).predictions.label.tolist() == [1]


def test_classes_that_are_never_predicted_are_named(tmp_path):
    truth = writers.coco(INNER, INNER.objects, tmp_path)
    some = results(INNER, INNER.predictions.label.clip(max=2) + 1, tmp_path, by_stem=False)
    assert "'dog'" in note(joined(truth, some), "classes-never-predicted").message
    assert not joined(truth, some, only_classes="ant,bee").notes
    one = results(INNER, INNER.predictions.label * 0 + 1, tmp_path, by_stem=False)
    assert warnings(joined(truth, one)) == ["one-class-predicted"]
    assert not joined(truth, one, class_agnostic=True).notes
