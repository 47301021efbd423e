"""Labels with one class in use are ordinary: they are neither refused nor scored under a wrong numbering."""

import json
from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from detect_eval.joining.numbering import COCO_IDS
from tests.formats.scenes import joined, note_codes, save
from tests.joining import weak_models as made
from tests.joining.advice import advice, note, refusal, warnings
from tests.real_data import REAL, needs_real_data
from tests.test_real_data import PAIRS as LISTED_REAL_PAIRS

PARENT = {"id": 0, "name": "things", "supercategory": "none"}
# The ground truth's categories, and the id of the one in use.
CATEGORIES = {
    "alone": ([{"id": 1, "name": "it"}], 1),
    "alone from 0": ([{"id": 0, "name": "it"}], 0),
    "under a parent": ([PARENT, {"id": 1, "name": "it", "supercategory": "things"}], 1),
    "first of several": ([{"id": n, "name": name} for n, name in enumerate(["it", "b", "c"], 1)], 1),
    "amid several": ([{"id": n, "name": name} for n, name in enumerate(["a", "it", "c", "d"], 1)], 2),
}
MODEL_NAMES = ["person", "bicycle", "car", *(f"other {number}" for number in range(77))]


def coco_pair(true, found, categories, class_id, number, *, by_stem=False, file_names=False):
    truth = made.coco_truth(replace(true, label=np.full(len(true.label), class_id - 1))) | {"categories": categories}
    truth["images"] = [
        {"id": image + 1, "file_name": f"im{image:03}.jpg"}
        for image in range(max(true.image.max(), found.image.max()) + 1)
    ]
    records = made.coco_results(replace(found, label=np.broadcast_to(number, len(found.label)) - 1))
    for record in records if by_stem else ():
        record["image_id"] = f"im{record['image_id'] - 1:03}"
        if file_names:
            record["file_name"] = record["image_id"] + ".jpg"
    return truth, records


def predicted_names(data):
    return {data.classes[label] for label in data.predictions.label.tolist()}


def check_every_numbering(true, found, folder):
    """Where results have no rule for their numbers, the right one is found. Where they break one, the fix is named."""
    for categories, class_id in CATEGORIES.values():
        index = [each["name"] for each in categories if each is not PARENT].index("it")
        for number in {class_id, index, index + 1}:
            for by_stem, file_names in ((False, False), (True, False), (True, True)):
                truth, records = coco_pair(
                    true, found, categories, class_id, number, by_stem=by_stem, file_names=file_names
                )
                pair, options = (truth, save(folder / "found.json", records)), {}
                if not by_stem and number != class_id:
                    with pytest.raises(de.InputError) as raised:
                        joined(*pair)
                    options = advice(raised.value)
                    assert list(options) == ["class_numbering"]
                data = joined(*pair, **options)
                assert predicted_names(data) == {"it"}, (categories, number, by_stem, file_names)
                assert not [code for code in warnings(data) if "class" in code]


def scene(model, seed=0):
    rng = np.random.default_rng(seed)
    true = made.objects("scattered", rng, 12)
    return true, made.predictions(model, true, rng)


@pytest.mark.parametrize("model", ["good", "shifted"])
def test_every_numbering_of_one_class(model, tmp_path):
    check_every_numbering(*scene(model), tmp_path)


def real_pair(name):
    truth, predictions, *flags = json.loads((REAL / "expected.json").read_text())[name]["args"]
    options = {flag[2:].replace("-", "_"): REAL / path for flag, path in zip(flags[::2], flags[1::2], strict=True)}
    return joined(REAL / truth, REAL / predictions, **options)


OTHER_REAL_PAIRS = {
    "kaist-video": ("truth.json", "mbnet.json"),
    "kitti-kittibox": ("val_gt", "val_pred"),
    "dota-task1": ("row_DOTA_labels", "result_classname"),
    "padilla-voc100": ("gts/coco_format_v1/instances_default.json", "dets/coco_format/coco_dets.json"),
}


@needs_real_data
@pytest.mark.slow
@pytest.mark.parametrize("name", [*LISTED_REAL_PAIRS, *OTHER_REAL_PAIRS])
def test_each_real_pair_cut_down_to_its_largest_class(name, tmp_path):
    data = (
        real_pair(name)
        if name in LISTED_REAL_PAIRS
        else joined(*(REAL / name / path for path in OTHER_REAL_PAIRS[name]))
    )
    label = np.bincount(data.objects.label[~data.objects.ignored]).argmax()
    last_image = data.objects.image[data.objects.label == label][:200].max()
    true, found = (
        rows.take((rows.label == label) & (rows.image <= last_image)) for rows in (data.objects, data.predictions)
    )
    found = found.take(np.sort(np.argsort(-found.score)[:500]))
    check_every_numbering(
        made.Boxes(true.image, true.label, true.box),
        made.Boxes(found.image, found.label, found.box, found.score),
        tmp_path,
    )


def test_an_untrained_model_on_one_class_gets_its_numbers(tmp_path):
    for categories, class_id in CATEGORIES.values():
        for by_stem in (False, True):
            truth, records = coco_pair(*scene("untrained"), categories, class_id, class_id, by_stem=by_stem)
            data = joined(truth, save(tmp_path / "found.json", records))
            assert (predicted_names(data), warnings(data)[0]) == ({"it"}, "poor-fit")


def test_a_comparison_never_prefers_one_of_two_identical_models():
    truth, right = coco_pair(*scene("good"), *CATEGORIES["under a parent"], 1)
    shifted = [record | {"category_id": 0} for record in right]
    error = refusal("class-numbering", de.compare, truth, {"right": right, "shifted": shifted})
    assert "'shifted'" in error.message


def with_80_classes(label):
    """Labels of one of COCO's classes, and a model that also finds twice as many objects of other classes."""
    (true, found), other = scene("good"), scene("untrained", 1)[1]
    others = np.delete(np.arange(80), label)[-np.arange(72) - 1]
    found = made.Boxes(
        np.append(found.image, other.image[:72]),
        np.append(np.full(len(found.label), label), others),
        np.vstack([found.box, other.box[:72]]),
        np.append(found.score, other.score[:72]),
    )
    return true, found


@pytest.mark.parametrize("numbers", [np.arange(80), np.arange(80) + 1, COCO_IDS], ids=["index", "index+1", "coco91"])
@pytest.mark.parametrize("label", [0, 2])
@pytest.mark.parametrize("by_stem", [False, True])
def test_an_80_class_model_on_one_class_labels(numbers, label, by_stem, tmp_path):
    true, found = with_80_classes(label)
    name = MODEL_NAMES[label]
    truth, records = coco_pair(true, found, [{"id": 1, "name": name}], 1, numbers[found.label], by_stem=by_stem)
    pair = truth, save(tmp_path / "found.json", records)
    fix = advice(refusal("unknown-class-number", joined, *pair))
    for options in (fix, {"predictions_classes": MODEL_NAMES, "class_map": "*="}):
        data = joined(*pair, **options)
        assert data.classes == (name,)
        assert sorted(data.predictions.box.tolist()) == sorted(found.box[found.label == label].tolist())
        assert not warnings(data)
    assert warnings(joined(*pair, predictions_classes=MODEL_NAMES)) == ["unlabelled-classes"]


def entries(boxes, labels):
    columns = {"boxes": made.corners(boxes.box), "labels": labels, "scores": boxes.score}
    return [
        {name: column[boxes.image == image] for name, column in columns.items() if column is not None}
        for image in range(12)
    ]


@pytest.mark.parametrize("model", ["good", "untrained", "collapsed"])
@pytest.mark.parametrize("shift", [0, 1])
def test_a_stated_mapping_is_final_even_where_another_numbering_fits(model, shift):
    true, found = scene(model)
    id2label = dict(enumerate(["N/A", *made.CLASSES, "bus"]))
    data = joined(made.coco_truth(true), entries(found, found.label + 1 + shift), predictions_classes=id2label)
    assert [data.classes[label] for label in data.predictions.label] == [id2label[n] for n in found.label + 1 + shift]
    assert "class-numbering" not in note_codes(data)
    if model == "good":
        assert bool(warnings(data)) == bool(shift)


def test_detrs_ids_without_names_are_refused_with_coco91():
    true, found = scene("good")
    index = np.array([0, 15, 56])
    pair = entries(true, index[true.label]), entries(found, COCO_IDS[index][found.label])
    fix = advice(refusal("class-numbering", joined, *pair))
    assert fix == {"class_numbering": "coco91"}
    assert predicted_names(joined(*pair, **fix)) == {"0", "15", "56"}


@pytest.mark.parametrize(("numbers", "may_drop"), [([1, 2, 3], True), ([6, 1, 32], False)])
def test_dropping_unknown_numbers_is_advised_only_if_the_known_ones_are_right(numbers, may_drop):
    true, found = scene("good")
    true = replace(true, label=np.minimum(np.arange(len(true.label)), 2))
    written = np.array(numbers)[true.label]
    written[-1] = 60
    error = refusal("unknown-class-number", joined, made.coco_truth(true), entries(found, written))
    assert advice(error) == {"predictions_classes": None}
    assert ("class_map" in advice(error, 3)) == may_drop


def table(path, boxes, label=None, **more):
    columns = {"image": [f"im{image:03}.jpg" for image in boxes.image]}
    columns |= dict(zip(("xmin", "ymin", "xmax", "ymax"), made.corners(boxes.box).T, strict=True))
    columns |= {name: column for name, column in (("class", label), ("score", boxes.score)) if column is not None}
    columns |= {name: [value] * len(boxes.image) for name, value in more.items()}
    return save(path, "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)]))


@pytest.mark.parametrize(
    ("written", "options", "name"),
    [
        ("wheat", {}, "wheat"),
        (7, {}, "object"),
        (0, {"classes": ["wheat"]}, "wheat"),
        (1, {"classes": ["wheat"]}, "wheat"),
    ],
)
def test_ground_truth_without_a_class_column_takes_the_predicted_class(written, options, name, tmp_path):
    true, found = scene("good")
    data = joined(
        table(tmp_path / "a.csv", true), table(tmp_path / "b.csv", found, [written] * len(found.box)), **options
    )
    assert (data.classes, warnings(data)) == ((name,), [])


def test_two_spellings_of_the_only_predicted_class_are_one_class(tmp_path):
    true, found = scene("good")
    spellings = np.resize(["wheat", "Wheat"], len(found.box))
    assert len(joined(table(tmp_path / "a.csv", true), table(tmp_path / "b.csv", found, spellings)).classes) == 1


@pytest.mark.parametrize("form", CATEGORIES)
def test_predictions_without_a_class_column_take_the_class_in_use(form, tmp_path):
    true, found = scene("good")
    data = joined(coco_pair(true, found, *CATEGORIES[form], 1)[0], table(tmp_path / "b.csv", found))
    assert (predicted_names(data), warnings(data)) == ({"it"}, [])


@pytest.mark.parametrize("lacking", [0, 1])
def test_no_class_column_against_several_classes_is_refused_with_options_that_work(lacking, tmp_path):
    pair = [
        table(tmp_path / f"{n}.csv", boxes, None if n == lacking else np.array(made.CLASSES)[boxes.label])
        for n, boxes in enumerate(scene("good"))
    ]
    agnostic, mapped = refusal("no-class-column", joined, *pair).options
    assert joined(*pair, **{agnostic.name: agnostic.value}).classes == ("object",)
    data = joined(*pair, **{mapped.name: mapped.value})
    assert predicted_names(data) == {"cat" if lacking else "object"}


def test_a_spare_column_may_be_the_class(tmp_path):
    true, found = scene("good")
    pair = table(tmp_path / "a.csv", true, sort="ant"), table(tmp_path / "b.csv", found, sort="ant")
    assert joined(*pair, **advice(note(joined(*pair), "no-class-column"))).classes == ("ant",)
