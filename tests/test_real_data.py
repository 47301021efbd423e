"""Public ground truth and detector output, through the command, against independently computed numbers."""

import json

import pytest

from tests.command import run
from tests.real_data import REAL, needs_real_data

pytestmark = needs_real_data
PAIRS = [
    "d2-medwaste",
    "d2-braintumor-segm",
    "cocoapi-fake100",
    "ultra-surveillance",
    "ultra-deeplabscan",
    "yolov3-mask",
]


@pytest.fixture
def metrics(monkeypatch):
    monkeypatch.chdir(REAL)
    return lambda *arguments: run("run", *arguments, "--json", "--resamples", 0).json()


@pytest.mark.parametrize("name", PAIRS)
def test_threshold_matrix_and_coco_numbers(name, metrics):
    expected = json.loads((REAL / "expected.json").read_text())[name]
    found = metrics(*expected["args"])
    assert found["mean"]["f1"] == pytest.approx(expected["mean_f1"], abs=1e-9)
    assert expected["highest_dropped"] < found["threshold"] < expected["lowest_kept"]
    assert sorted(found["matrix"], key=str) == sorted(expected["matrix"], key=str)
    assert found["coco"] == pytest.approx(expected["coco"], abs=1e-9)


def test_all_twelve_mask_numbers(metrics):
    files = "cocoapi-fake100/instances_val2014_100.json", "cocoapi-fake100/instances_val2014_fakesegm100_results.json"
    expected = (
        "0.319545 0.562288 0.298927 0.387374 0.310183 0.326934 0.268230 0.415449 0.416839 0.469450 0.376759 0.381472"
    )
    assert [f"{value:.6f}" for value in metrics(*files, "--geometry", "mask")["coco"].values()] == expected.split()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            "d2-braintumor-segm/valid/_annotations.coco.json "
            "d2-braintumor-segm/coco_eval/coco_instances_results.json --geometry mask",
            0.474521,
        ),
        ("padilla-7img/groundtruths padilla-7img/detections --iou 0.3 --protocol voc", 0.245687),
        ("padilla-7img/groundtruths padilla-7img/detections --iou 0.3 --protocol voc07", 0.268398),
        ("padilla-voc100/gts/pascalvoc_format padilla-voc100/dets/coco_format/coco_dets.json --protocol voc", 0.613875),
        (
            "padilla-voc100/gts/pascalvoc_format padilla-voc100/dets/coco_format/coco_dets.json --protocol voc07",
            0.607511,
        ),
        ("dota-task1/row_DOTA_labels dota-task1/result_classname --protocol dota", 0.714577),
    ],
)
def test_map_under_other_geometries_and_protocols(arguments, expected, metrics):
    assert metrics(*arguments.split())["map"] == pytest.approx(expected, abs=5e-7)
