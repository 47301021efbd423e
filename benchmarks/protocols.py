"""Keypoints, LVIS and the COCOeval class beside the peers, with the data in memory."""

import contextlib
import io
import json
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

import detect_eval as de
from benchmarks import files
from benchmarks.peers import US
from benchmarks.synthetic import WORKLOADS, Workload, generate
from benchmarks.timing import REPEATS, print_table, seconds_of, shown

# Each one's module, and the name of its evaluator there.
PEERS = {
    "ultrafast-pycocotools": ("ultrafast_pycocotools", "COCOeval"),
    "hotcoco": ("hotcoco", "COCOeval"),
    "faster-coco-eval": ("faster_coco_eval", "COCOeval_faster"),
}
# As COCO's val2017: few people an image, and 20 predictions.
POSES = Workload(5_000, 1, 2.2, 20, object_side=110, side_spread=0.6)

Job = Callable[[], list[float]]
Pair = tuple[str, str]


def write_poses(folder: Path) -> Pair:
    """Every person strikes the same pose, stretched to its box, with noise on each point."""
    dataset, rng = generate(POSES), np.random.default_rng(0)
    pose = rng.random((17, 2))

    def keypoints(box: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        points = box[:, None, :2] + box[:, None, 2:] * (pose + rng.normal(0, 0.02, (len(box), 17, 2)))
        return (np.dstack([points.round(2), np.full(labelled.shape, 2)]) * labelled[:, :, None]).reshape(len(box), -1)

    objects, found = dataset.objects, dataset.predictions
    labelled = (rng.random((len(objects), 17)) < 0.7) & (rng.random((len(objects), 1)) < 0.9)
    truth = files.coco_truth(dataset, keypoints=keypoints(objects.box, labelled), num_keypoints=labelled.sum(axis=1))
    predicted = keypoints(found.box, np.ones((len(found), 17)))
    return _written(folder, truth, files.coco_records(found, score=found.score, keypoints=predicted))


def write_lvis(folder: Path) -> Pair:
    """Each image has ten classes that are verified as absent; a tenth of those present are not labelled in full."""
    dataset, rng = generate(replace(WORKLOADS["long-tail"], predictions_per_image=300)), np.random.default_rng(0)
    truth, objects = files.coco_truth(dataset), dataset.objects
    for number, category in enumerate(truth["categories"]):
        category["frequency"] = "fcr"[3 * number // len(dataset.classes)]
    labels = np.split(objects.label + 1, np.searchsorted(objects.image, np.arange(1, len(dataset.images))))
    for image, present in zip(truth["images"], map(np.unique, labels), strict=True):
        image["neg_category_ids"] = np.setdiff1d(rng.integers(len(dataset.classes), size=10) + 1, present).tolist()
        image["not_exhaustive_category_ids"] = present[rng.random(len(present)) < 0.1].tolist()
    return _written(folder, truth, files.coco_records(dataset.predictions, score=dataset.predictions.score))


def _written(folder: Path, *sides: object) -> Pair:
    paths = folder / "truth.json", folder / "results.json"
    for path, side in zip(paths, sides, strict=True):
        path.write_text(json.dumps(side))
    return str(paths[0]), str(paths[1])


def _ours(pair: Pair, **options: str) -> Job:
    inputs = de.read_ground_truth(pair[0]), de.read_predictions(pair[1])
    return lambda: list(de.evaluate(*inputs, **options).benchmark.values())


def _evaluator(name: str, pair: Pair, kind: str, *, from_list: bool = False, **settings: bool) -> Job:
    """Each on its own COCO objects, and ours on pycocotools'. `from_list` adds `loadRes` to the job."""
    module, evaluator_name = ("detect_eval.coco", "COCOeval") if name == US else PEERS[name]
    evaluator_type = getattr(import_module(module), evaluator_name)
    truth = import_module("pycocotools.coco" if name == US else module).COCO(pair[0])
    results = json.loads(Path(pair[1]).read_text()) if from_list else truth.loadRes(pair[1])

    def job() -> list[float]:
        evaluator = evaluator_type(truth, truth.loadRes(results) if from_list else results, kind, **settings)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
        return list(evaluator.stats)

    return job


def _row(title: str, make: Callable[[str], Job], names: list[str], agreeing: slice = slice(None)) -> list[str]:
    seconds, answers = {}, {}
    for name in (US, *names):
        with contextlib.redirect_stdout(io.StringIO()):
            job = make(name)
            seconds[name] = seconds_of(lambda job=job, name=name: answers.update({name: job()}), REPEATS)
        if not np.allclose(answers[name][agreeing], answers[US][agreeing], rtol=0, atol=1e-9):
            raise SystemExit(f"{name} disagrees on {title}.\nIts answer: {answers[name]}\nOurs: {answers[US]}")
    cells = [shown(seconds[name]) if name in seconds else "-" for name in (US, *PEERS)]
    return [title, *cells, f"**{min(seconds[name] for name in names) / seconds[US]:.2f}x**"]


def protocols(folder: Path) -> None:
    everyone, pair = list(PEERS), write_poses(folder)

    def poses(name: str) -> Job:
        return _ours(pair, geometry="keypoints") if name == US else _evaluator(name, pair, "keypoints")

    def lvis(name: str) -> Job:
        return _ours(pair) if name == US else _evaluator(name, pair, "bbox", lvis_style=True)

    rows = [_row("keypoints, 100,000 predictions", poses, everyone)]
    pair = write_lvis(folder)
    # The tools list the other numbers in different orders. faster-coco-eval has no cap per image.
    rows.append(_row("LVIS, 1,500,000 predictions", lvis, everyone[:2], agreeing=slice(6)))
    pair = tuple(map(str, files.write_coco(generate(WORKLOADS["coco"]), folder, polygons=False)))
    for title, from_list in (("COCOeval, 500,000 boxes", False), ("the same with loadRes", True)):
        rows.append(_row(title, lambda name, more=from_list: _evaluator(name, pair, "bbox", from_list=more), everyone))
    print_table("Other protocols, data in memory, seconds", ["", US, *PEERS, "fastest peer / detect-eval"], rows)
