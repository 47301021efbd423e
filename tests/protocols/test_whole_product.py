"""Every protocol has the matrix, the curves, the threshold, the files, the comparison and the accumulator."""

import copy
import json

import numpy as np
import pytest

import detect_eval as de
from detect_eval.metrics.average_precision import interpolated_curves
from detect_eval.protocols import PROTOCOLS
from detect_eval.statistics.resampling import Resampler
from detect_eval.statistics.weighted_ap import resampled_ap
from tests.command import run
from tests.protocols.scenes import assert_close, random_pair, with_lvis_lists

NEW = [name for name in PROTOCOLS if name not in ("coco", "voc", "voc07", "dota")]
SETTINGS = [{"protocol": name} for name in PROTOCOLS] + [
    {"fixed_ap": True},
    {"protocol": "lvis", "max_detections": 6, "matching": "class-blind"},
    {"protocol": "open-images", "matching": "class-blind", "ap_ious": "0.3,0.5,0.7"},
    {"protocol": "coco", "max_detections": 2, "min_size": 40},
]


def pair(seed, **sizes):
    truth, results = random_pair(seed, crowds=0.2, **sizes)
    return with_lvis_lists(truth, seed), results


@pytest.mark.parametrize("options", SETTINGS, ids=str)
def test_the_matrix_agrees_with_the_curves_and_with_a_file_filtered_at_the_threshold(options):
    for seed in range(4):
        truth, results = pair(seed, decimals=1)
        result = de.evaluate(truth, results, resamples=0, **options)
        counts = result.curves.micro.counts
        for point, threshold in enumerate(result.curves.micro.threshold):
            micro = result.confusion_matrix(threshold).per_class.pooled
            assert (micro.tp, micro.fp, micro.fn) == (counts.tp[point], counts.fp[point], counts.fn[point])
        kept = [each for each in results if each["score"] >= result.threshold]
        filtered = de.evaluate(truth, kept, threshold=-1, resamples=0, **options)
        assert filtered.confusion_matrix().cells() == result.confusion_matrix().cells()


@pytest.mark.parametrize("options", SETTINGS, ids=str)
def test_weighted_ap_equals_that_of_copied_images(options):
    resampler = Resampler.of(np.arange(8), 0)
    for seed, weights in enumerate(resampler.bootstrap(4)):
        truth, results = pair(seed)
        copies = [
            (image, 10 * image + n) for image, times in enumerate(weights[resampler.bundle], 1) for n in range(times)
        ]

        def copied(records, key, copies=copies):
            return [record | {key: new} for old, new in copies for record in records if record[key] == old]

        images = [image | {"file_name": f"{image['id']}.jpg"} for image in copied(truth["images"], "id")]
        objects = [record | {"id": n} for n, record in enumerate(copied(truth["annotations"], "image_id"), 1)]
        again = de.evaluate(truth | {"images": images, "annotations": objects}, copied(results, "image_id"), **options)
        ranking = de.evaluate(truth, results, **options).details.ranking
        assert_close(resampled_ap(ranking, resampler, weights[None])[0], again.ap.per_class)
        assert_close(resampled_ap(ranking, resampler, weights[None], 0.5)[0], again.ap.per_class_50)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_interpolated_curves_enclose_the_ap(protocol):
    result = de.evaluate(*pair(0, images=60), protocol=protocol)
    curves = interpolated_curves(result.details.ranking)
    assert_close(curves.ap, result.ap.per_class_50)
    area = np.trapezoid(curves.precision, curves.recall) if "ultra" in protocol else curves.precision.mean(axis=1)
    # CrowdHuman's curve has no envelope, and the all-point ones are drawn at 1,001 levels.
    assert_close(area, curves.ap, {"crowdhuman": 0.08, "voc": 2e-3, "open-images": 2e-3}.get(protocol, 1e-12))


@pytest.mark.slow
@pytest.mark.parametrize("protocol", NEW)
def test_the_command_the_comparison_and_the_accumulator_agree(protocol, tmp_path):
    truth, results = pair(1, images=20)
    files = tmp_path / "truth.json", tmp_path / "results.json"
    for file, content in zip(files, (truth, results), strict=True):
        file.write_text(json.dumps(content))
    flags = "--protocol", protocol, "--resamples", 20, "--figure-formats", "svg", "--explain"
    outcome = run("run", *files, *flags, "-o", tmp_path / "out")
    assert (outcome.status, PROTOCOLS[protocol].title in outcome.out) == (0, True)
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert PROTOCOLS[protocol].title in (tmp_path / "out" / "report.html").read_text()
    assert de.read_thresholds(tmp_path / "out" / "thresholds.json").protocol == metrics["protocol"] == protocol

    comparison = de.compare(truth, {"a": results, "b": results[::2]}, protocol=protocol, resamples=20)
    accumulator = de.Accumulator(copy.deepcopy(truth), protocol=protocol)
    for image in range(1, 21):
        own = [each for each in results if each["image_id"] == image]
        box = np.array([each["bbox"] for each in own]).reshape(-1, 4)
        columns = {"labels": [each["category_id"] for each in own], "scores": [each["score"] for each in own]}
        accumulator.update({image: {"boxes": np.hstack([box[:, :2], box[:, :2] + box[:, 2:]]), **columns}})
    for result in (comparison.baseline, accumulator.compute()):
        found = result.to_dict()
        assert (found["threshold"], found["matrix"]) == (metrics["threshold"], metrics["matrix"])
        assert found["benchmark"] == pytest.approx(metrics["benchmark"], abs=1e-12)
    assert comparison.to_dict()["protocol"] == protocol


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("empty", ["objects", "predictions", "both"])
def test_an_empty_input(protocol, empty):
    truth, results = pair(0)
    truth["annotations"] *= empty == "predictions"
    result = de.evaluate(truth, results * (empty == "objects"), protocol=protocol, explain=True)
    assert result.to_dict()["map"] == (0 if empty == "predictions" else None)
    assert interpolated_curves(result.details.ranking).precision.shape[0] == len(result.classes)
    assert PROTOCOLS[protocol].title in str(result)
