"""What counts."""

from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from tests.command import refused
from tests.formats import scenes
from tests.formats.scenes import joined, result, save
from tests.joining.advice import advice, note, warnings
from tests.joining.weak_models import CLASSES, Boxes, coco_results, coco_truth, corners, pycocotools

LEFT_HALF = [[0, 0], [50, 0], [50, 100], [0, 100]]


def crowded(seed):
    """Boxes on a coarse grid with few distinct scores, so that overlaps and scores tie."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        box = np.hstack([rng.integers(0, 3, (count, 2)), rng.integers(2, 6, (count, 2))]) * 12.0
        return Boxes(rng.integers(0, 6, count), rng.integers(0, 3, count), box, rng.integers(1, 5, count) / 5)

    true = boxes(60)
    truth = coco_truth(replace(true, image=np.arange(60) % 6))
    for annotation in truth["annotations"][::11]:
        annotation["iscrowd"] = 1
    return truth, coco_results(boxes(150))


def counts(truth, found, **options):
    """TP, FP and FN, with every prediction kept."""
    classes = de.evaluate(truth, found, threshold=0, resamples=0, **options).to_dict()["per_class"]
    return tuple(sum(each[count] for each in classes) for count in ("tp", "fp", "fn"))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("options", "params"),
    [
        ({"only_classes": "cat,fox"}, {"catIds": [1, 3]}),
        ({"only_classes": [2]}, {"catIds": [2]}),
        ({"class_agnostic": True}, {"useCats": 0}),
        ({"class_agnostic": True, "only_classes": ["Dog", "fox"]}, {"useCats": 0, "catIds": [2, 3]}),
    ],
)
def test_some_classes_and_all_as_one_equal_pycocotools(seed, options, params):
    truth, found = crowded(seed)
    ours = np.nan_to_num(list(de.evaluate(truth, found, resamples=0, **options).coco.values()), nan=-1)
    assert ours == pytest.approx(pycocotools(truth, found, **params), abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_a_minimum_size_is_pycocotools_range_of_areas(seed):
    truth, found = crowded(seed)
    expected = pycocotools(truth, found, areaRng=[[40**2, 1e10]] * 4)
    assert de.evaluate(truth, found, min_size=40, resamples=0).coco["AP"] == pytest.approx(expected[0], abs=1e-9)


def test_a_wildcard_merges_the_classes_that_no_rule_names():
    truth, found = crowded(0)
    assert joined(truth, [{**record, "category_id": 0} for record in found], class_map="*=item").classes == ("item",)
    assert joined(truth, found, class_map=["fox=dog", "*=other"]).classes == ("other", "dog")


def test_an_unknown_class_is_refused_with_the_nearest():
    with refused("'fox'", code="unknown-class"):
        joined(*crowded(0), only_classes="foxes")


def test_ignored_objects_absorb_what_lies_inside_them_on_request():
    truth = scenes.coco_truth({}, {"bbox": [20, 0, 200, 50], "ignore": 1, "category_id": 2})
    found = [result(), *(result(bbox=[20 + 30 * n, 0, 20, 20], score=0.95) for n in range(6))]
    truth["annotations"] += [{**truth["annotations"][0], "id": 9 + n, "bbox": [20 * n, 90, 9, 9]} for n in range(3)]
    assert counts(truth, found) == (1, 6, 3)
    assert advice(note(joined(truth, found), "predictions-in-ignored-objects")) == {"ignore_regions": True}
    assert counts(truth, found, ignore_regions=True) == (1, 0, 3)
    assert counts(truth, found, ignore_regions=True, only_classes="cat") == (1, 0, 3)


def test_what_is_too_small_counts_nowhere_but_may_find_a_larger_object():
    truth = scenes.coco_truth({"bbox": [0, 0, 21, 21]}, {"bbox": [50, 0, 19, 19]}, {"bbox": [90, 0, 5, 5]})
    found = [result(bbox=box) for box in ([0, 0, 19, 19], [50, 0, 21, 21], [0, 50, 5, 5], [50, 50, 30, 30])]
    assert counts(truth, found) == (2, 2, 1)
    assert counts(truth, found, min_size=20) == (1, 1, 0)


def two_cameras(names=("gate/1.jpg", "yard/1.jpg"), **fields):
    """In each image an FN and an FP on the left, and a TP and two FPs on the right."""
    images = [{"id": n, "file_name": name, "width": 100, "height": 100} for n, name in enumerate(names)]
    images = [{**image, **{key: values[n] for key, values in fields.items()}} for n, image in enumerate(images)]
    truth = scenes.coco_truth(
        *({"image_id": n, "bbox": [x, 0, 10, 10]} for n in (0, 1) for x in (0, 80)), images=images
    )
    boxes = [[0, 50, 10, 10], [80, 0, 10, 10], [80, 30, 10, 10], [80, 60, 10, 10]]
    return truth, [result(image_id=n, bbox=box) for n in (0, 1) for box in boxes]


def test_a_region_in_every_form(tmp_path):
    forms = [
        LEFT_HALF,
        np.array(LEFT_HALF) / 100,
        save(tmp_path / "a.json", LEFT_HALF),
        save(tmp_path / "a.yaml", "".join(f"- {point}\n" for point in LEFT_HALF)),
        save(tmp_path / "a.csv", "X;Y\n" + "".join(f"{x};{y}\n" for x, y in LEFT_HALF)),
    ]
    for region in forms:
        assert counts(*two_cameras(), region=region) == (0, 2, 2)
    with refused("b.json", code="invalid-region"):
        joined(*two_cameras(), region=save(tmp_path / "b.json", LEFT_HALF[:2]))


def test_a_region_for_each_camera(tmp_path):
    region = {"gate": LEFT_HALF, "yard": (np.array(LEFT_HALF) + np.array([50, 0])).tolist()}
    plain = ("a.jpg", "b.jpg")
    table = save(tmp_path / "cameras.csv", "file_name,camera\na.jpg,Gate\nb.jpg,yard\n")
    assert counts(*two_cameras(), region=region) == (1, 3, 1)
    assert counts(*two_cameras(("gate_7.jpg", "yard_7.jpg")), region=region) == (1, 3, 1)
    assert counts(*two_cameras(plain, location=list(region)), region=region) == (1, 3, 1)
    assert counts(*two_cameras(plain), region=region, image_metadata=table) == (1, 3, 1)
    assert "images-without-region" in warnings(joined(*two_cameras(), region={"gate": LEFT_HALF}))


def test_pixels_and_normalised_boxes_need_sizes(tmp_path):
    pair = scenes.folder_of(tmp_path / "a", x="0 .2 .5 .2 .2"), scenes.folder_of(tmp_path / "b", x="0 .8 .5 .2 .2 .9")
    for options in ({"min_size": 9}, {"region": LEFT_HALF}):
        with refused(code="needs-image-sizes"):
            joined(*pair, **options)
    assert counts(*pair, region=np.array(LEFT_HALF) / 100) == (0, 0, 1)


ALL = {"only_classes": "cat,dog", "class_agnostic": True, "ignore_regions": True, "min_size": 30, "region": LEFT_HALF}


def test_the_accumulator_and_a_comparison_count_the_same():
    truth, found = crowded(0)
    expected = de.evaluate(truth, found, **ALL).coco["AP"]
    assert expected != de.evaluate(truth, found).coco["AP"]
    assert de.compare(truth, {"a": found, "b": found[::2]}, **ALL).results["a"].coco["AP"] == expected

    def entry(records, image, **columns):
        own = [record for record in records if record["image_id"] == image]
        boxes = corners(np.array([record["bbox"] for record in own]))
        return {"boxes": boxes, **{name: np.array([record[key] for record in own]) for name, key in columns.items()}}

    accumulator = de.Accumulator(classes=dict(enumerate(CLASSES, 1)), **ALL)
    for image in range(1, 7):
        targets = entry(truth["annotations"], image, labels="category_id", iscrowd="iscrowd")
        accumulator.update([entry(found, image, labels="category_id", scores="score")], [targets])
    assert accumulator.compute().coco["AP"] == pytest.approx(expected)


def test_lists_of_absent_classes_follow_the_class_map():
    images = [{"id": 1, "neg_category_ids": [2, 3]}, {"id": 2, "neg_category_ids": [1, 2]}]
    truth = scenes.coco_truth({}, images=images, categories=CLASSES)
    data = joined(truth, [], class_map=["dog=canine", "fox=canine"])
    assert data.images.fields["neg_category_ids"] == [["canine"], ["cat"]]
