"""Predictions that count their images, or name them by stem, in scenes where that is easy and hard to see."""

from dataclasses import replace

import numpy as np
import pytest

from tests.formats.scenes import joined, save
from tests.joining import weak_models as made
from tests.joining.advice import advice, refusal, warnings

IMAGES = 24


def scene(kind, model="good"):
    """`fixed` is a car park: the boxes never move, and only their classes change."""
    rng = np.random.default_rng(0)
    true = made.objects("scattered" if kind == "fixed" else kind, rng, IMAGES)
    if kind == "fixed":
        true = replace(true, box=np.tile(true.box[:3], (IMAGES, 1)))
    return true, made.predictions(model, true, rng)


def with_images(true, ids, names):
    """COCO ground truth that lists its images in order, under these ids and names."""
    truth = made.coco_truth(true)
    truth["images"] = [{"id": int(id_), "file_name": name} for id_, name in zip(ids, names, strict=True)]
    for annotation in truth["annotations"]:
        annotation["image_id"] = int(ids[annotation["image_id"] - 1])
    return truth


def numbered(found, numbers):
    return [record | {"image_id": int(numbers[record["image_id"] - 1])} for record in made.coco_results(found)]


def is_paired_rightly(data):
    """Each object has one prediction, of its class and in the same order."""
    return np.array_equal(data.objects.label, data.predictions.label) and np.allclose(
        data.objects.box, data.predictions.box, atol=60
    )


@pytest.mark.parametrize("kind", ["scattered", "centred", "fixed"])
@pytest.mark.parametrize("order", ["list-order", "id-order", "name-order", "name-order as text"])
@pytest.mark.parametrize("first", [0, 1])
def test_each_order_is_found_or_named_and_can_be_stated(kind, order, first, tmp_path):
    true, found = scene(kind)
    rng = np.random.default_rng(1)
    ids, stems = 100 + 3 * rng.permutation(IMAGES), rng.permutation(IMAGES)
    names = [f"shot{stem}.jpg" for stem in stems]
    key = {"list-order": np.arange(IMAGES), "id-order": ids, "name-order": stems, "name-order as text": names}[order]
    pair = (
        save(tmp_path / "truth.json", with_images(true, ids, names)),
        numbered(found, np.argsort(np.argsort(key)) + first),
    )
    assert is_paired_rightly(joined(*pair, join_by=order.split()[0]))
    for options in (advice(refusal("image-order", joined, *pair)), {"join_by": "position"}):
        data = joined(*pair, **options)
        assert is_paired_rightly(data)
        assert not warnings(data)


@pytest.mark.parametrize("kind", ["scattered", "centred", "fixed"])
@pytest.mark.parametrize("join_by", ["name", "list-order"])
def test_numbers_that_are_a_permutation_of_the_ids_stop_the_run(kind, join_by):
    true, found = scene(kind)
    numbers, shuffled = np.arange(IMAGES) + 1, np.random.default_rng(1).permutation(IMAGES) + 1
    ids = numbers if join_by == "name" else shuffled
    truth = with_images(true, ids, [f"{stem}.jpg" if join_by == "name" else f"x{stem}.jpg" for stem in shuffled])
    assert not joined(truth, numbered(found, ids)).notes
    records = numbered(found, shuffled if join_by == "name" else numbers)
    assert advice(refusal("image-order", joined, truth, records)) == {"join_by": join_by}
    assert is_paired_rightly(joined(truth, records, join_by=join_by))
    assert warnings(joined(truth, records, join_by="id"))


def test_an_untrained_model_is_paired_by_the_default_order():
    true, found = scene("scattered", "untrained")
    truth = with_images(true, np.arange(IMAGES)[::-1], [f"x{n}.jpg" for n in range(IMAGES)])
    data = joined(truth, made.coco_results(found), join_by="position")
    assert (data.predictions.box.tolist(), warnings(data)[0]) == (found.box.tolist(), "poor-fit")


@pytest.mark.parametrize("model", ["good", "untrained"])
def test_one_label_file_with_a_numeric_name_does_not_hide_that_the_predictions_count(model, tmp_path):
    true, found = scene("scattered", model)
    labels = made.text_folder(tmp_path, true, [true.label + 1, *made.corners(true.box).T])
    (labels / "im000.txt").rename(labels / "1.txt")
    error = refusal("image-order" if model == "good" else "unknown-images", joined, labels, made.coco_results(found))
    assert "join_by" in advice(error, 2)


@pytest.mark.parametrize("noise", [0.01, 0.06])
@pytest.mark.parametrize("images", [5, 40])
def test_a_camera_that_moved_once_gets_no_warning(noise, images):
    rng = np.random.default_rng(0)
    grid = np.array([[150.0 * (n % 4), 150 * (n // 4), 100, 100] for n in range(12)])
    image = np.repeat(np.arange(images), 12)
    true = made.Boxes(
        image, np.arange(len(image)) % 3, np.tile(grid, (images, 1)) + (image == 0)[:, None] * [44, 44, 0, 0]
    )
    found = replace(true, box=true.box + rng.normal(0, 100 * noise, true.box.shape), score=rng.random(len(image)))
    assert not warnings(joined(made.coco_truth(true), made.coco_results(found)))
