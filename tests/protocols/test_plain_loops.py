"""The numbers for which no tool can be imported, against the plain-loop reference and published values."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from tests import reference
from tests.command import refused
from tests.protocols.scenes import assert_close
from tests.real_data import REAL, needs_real_data
from tests.scenes import box, coco_pair, evaluate, random_scene


def scenes(count, **kinds):
    for seed in range(count):
        objects, predictions = random_scene(seed, **kinds)
        if predictions and any(not item.ignored for item in objects):
            yield objects, predictions, [4, 10, 100][seed % 3]


@pytest.mark.slow
def test_log_average_miss_rate_follows_the_reference():
    for objects, predictions, images in scenes(60):
        result = de.evaluate(*coco_pair(objects, predictions, images), iou=0.3)
        found = result.miss_rate
        assert_close(found.log_average, reference.log_average_miss_rate(objects, predictions, images, 0.3))
        for label in {item.label for item in objects if not item.ignored}:
            own = ([item for item in rows if item.label == label] for rows in (objects, predictions))
            assert_close(found.per_class[label], reference.log_average_miss_rate(*own, images, 0.3))
        counts = result.curves.micro.counts
        assert_close([found.false_alarms_per_image, found.miss_rate], [counts.fp / images, 1 - counts.recall])


def test_a_log_average_of_0_that_is_not_flawless_gets_a_note():
    found = [box("cat", 50, 50, 60, 60, 0.9), box("cat", 0, 0, 10, 10, 0.8)]
    flawed, flawless = (de.evaluate(*coco_pair([box("cat", 0, 0, 10, 10)], found[n:], 4)).miss_rate for n in (0, 1))
    assert (flawed.log_average, flawless.log_average, flawless.diagnostics) == (0, 0, ())
    assert [note.code for note in flawed.diagnostics] == ["miss-rate-zero"] and "0.32" in flawed.diagnostics[0].message


def test_the_miss_rate_is_undefined_where_quiet_images_are_unknown(tmp_path):
    (tmp_path / "truth.csv").write_text("image,class,x1,y1,x2,y2\na.jpg,cat,0,0,20,20\n")
    (tmp_path / "found.csv").write_text(
        "image,class,x1,y1,x2,y2,score\na.jpg,cat,0,0,20,20,0.9\nb.jpg,cat,0,0,9,9,0.5\n"
    )
    result = de.evaluate(tmp_path / "truth.csv", tmp_path / "found.csv")
    assert result.to_dict()["log_average_miss_rate"] is None
    assert np.isnan(result.miss_rate.false_alarms_per_image).all()


@pytest.mark.slow
def test_crowdhuman_follows_the_reference_from_its_own_files(tmp_path):
    for objects, predictions, images in scenes(60):
        objects, predictions = (
            [replace(item, label=0, xywh=(item.xywh[0] - 2, *item.xywh[1:])) for item in rows]
            for rows in (objects, sorted(predictions, key=lambda item: item.image))
        )
        if not float(objects[0].xywh[1] + objects[0].xywh[2]).is_integer():
            continue
        truth, results = [], []
        for image in range(images):
            true = [
                {"tag": "mask" if item.crowd else "person", "fbox": item.xywh, "extra": {"ignore": int(item.ignored)}}
                for item in objects
                if item.image == image
            ]
            found = [{"box": item.xywh, "score": item.score} for item in predictions if item.image == image]
            truth.append({"ID": f"image{image}", "gtboxes": true})
            results.append({"ID": f"image{image}", "width": 180, "height": 180, "dtboxes": found})
        for name, records in (("truth", truth), ("results", results)):
            (tmp_path / f"{name}.odgt").write_text("\n".join(map(json.dumps, records)))
        result = de.evaluate(tmp_path / "truth.odgt", tmp_path / "results.odgt", protocol="crowdhuman")
        assert list(result.benchmark) == ["AP", "MR"]
        assert_close(list(result.benchmark.values()), reference.crowdhuman(objects, predictions, images, 180))


def test_crowdhuman_clips_to_the_image_and_so_needs_its_size():
    truth, results = coco_pair([box("cat", 350, 0, 500, 100)], [box("cat", 350, 0, 400, 100, 0.9)])
    assert [de.evaluate(truth, results, protocol=name).per_class.tp[0] for name in ("coco", "crowdhuman")] == [0, 1]
    truth["images"] = [{"id": 1}]
    with refused("--image-sizes", code="needs-image-sizes"):
        de.evaluate(truth, results, protocol="crowdhuman")


def test_ultralytics_8_3_follows_the_reference():
    for objects, predictions, _ in scenes(40, difficult=False):
        predictions = sorted(predictions, key=lambda item: item.image)
        result = evaluate(objects, predictions, protocol="ultralytics-8.3")
        distinct = {}
        for item in [item for item in objects if not item.crowd]:
            distinct.setdefault((item.image, item.label, item.xywh), item)
        for label in {label for _, label, _ in distinct}:
            ap = [reference.ultralytics_8_3_ap([*distinct.values()], predictions, label, n / 20) for n in range(10, 20)]
            assert_close([result.ap.per_class_50[label], result.ap.per_class[label]], [ap[0], np.mean(ap)])


@pytest.fixture
def surveillance(tmp_path):
    """The published run lacked the two images with the longest names."""
    folder = REAL / "ultra-surveillance"
    left_out = ("GFATF-LLL-", "silhouette-three-")
    shutil.copytree(
        folder / "test/labels",
        tmp_path / "labels",
        ignore=lambda _, names: [n for n in names if n.startswith(left_out)],
    )
    inputs = tmp_path / "labels", folder / "runs/detect/val/predictions.json"
    return lambda **options: de.evaluate(
        *inputs, classes=folder / "data.yaml", image_sizes=folder / "image_sizes.csv", **options
    )


@needs_real_data
def test_a_real_run_gives_what_ultralytics_8_3_printed(surveillance):
    result = surveillance(protocol="ultralytics-8.3")
    assert_close([result.benchmark[name] for name in ("P", "R", "mAP50")], [0.8082475, 0.7572640, 0.8004274], 2e-6)
    assert result.benchmark_matrix.counts.tolist() == [
        [19, 0, 1, 0, 0, 3],
        [0, 57, 0, 1, 3, 10],
        [0, 0, 58, 0, 0, 15],
        [0, 0, 1, 23, 0, 2],
        [0, 2, 0, 0, 17, 31],
        [2, 5, 11, 4, 25, 0],
    ]


@needs_real_data
def test_a_default_run_on_its_files_says_what_ultralytics_prints(surveillance):
    def line(**options):
        return "".join(note.message for note in surveillance(**options).diagnostics if note.code == "ultralytics-map")

    for protocol in ("ultralytics", "ultralytics-8.3"):
        assert "{mAP50:.3f} and {mAP50-95:.3f}".format_map(surveillance(protocol=protocol).benchmark) in line()
    assert line(protocol="coco") == ""
