"""The pairs of COCO files that are timed. Each is written once, into a folder of its own."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks import files, tiled
from benchmarks.synthetic import WORKLOADS, Workload, generate


@dataclass(frozen=True)
class FilePair:
    write: Callable[[Path], object]
    """Writes truth.json and results.json into a folder."""
    kind: str = "bbox"
    """bbox, segm, obb, keypoints or lvis."""
    max_detections: int = 100
    """How many predictions per image and class the peers are told to count."""
    needs_real_data: bool = False


def _synthetic(workload: Workload, write: Callable[..., object], **keywords: bool) -> Callable[[Path], object]:
    return lambda folder: write(generate(workload), folder, **keywords)


def _tiled(write: Callable[..., object], predictions: int, kind: str = "bbox") -> FilePair:
    return FilePair(partial(write, predictions=predictions), kind, needs_real_data=True)


_THOUSAND_IMAGES = replace(WORKLOADS["coco"], images=1_000)
# As COCO's val2017: few people per image, and 20 predictions.
_POSES = Workload(5_000, 1, 2.2, 20, object_side=110, side_spread=0.6)

PAIRS = {
    "small": FilePair(_synthetic(WORKLOADS["small"], files.write_coco, polygons=True)),
    "coco": FilePair(_synthetic(WORKLOADS["coco"], files.write_coco, polygons=True)),
    "dense": FilePair(_synthetic(WORKLOADS["dense"], files.write_coco, polygons=False), max_detections=300),
    "long-tail": FilePair(_synthetic(WORKLOADS["long-tail"], files.write_coco, polygons=True)),
    "coco-x10": FilePair(_synthetic(WORKLOADS["coco-x10"], files.write_coco, polygons=True)),
    "detectron2": _tiled(tiled.detectron2_boxes, 500_000),
    "ultralytics": _tiled(tiled.ultralytics_boxes, 1_000_000),
    "detectron2-x10": _tiled(tiled.detectron2_boxes, 5_000_000),
    "ellipse-masks": FilePair(_synthetic(_THOUSAND_IMAGES, files.write_masks), "segm"),
    "coco-masks": _tiled(tiled.coco_masks, 100_000, "segm"),
    "detectron2-masks": _tiled(tiled.detectron2_masks, 100_000, "segm"),
    "rotated": FilePair(_synthetic(_THOUSAND_IMAGES, files.write_rotated), "obb"),
    "keypoints": FilePair(_synthetic(_POSES, files.write_poses), "keypoints"),
    "lvis": FilePair(_synthetic(replace(WORKLOADS["long-tail"], predictions_per_image=300), files.write_lvis), "lvis"),
}


def cached(folder: Path, write: Callable[[Path], object]) -> Path:
    """Return the folder, after filling it if it does not exist. An interrupted write leaves no folder."""
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        write(unfinished)
        unfinished.rename(folder)
    return folder


def paths_of(name: str, data: Path) -> tuple[Path, Path]:
    """Return the ground truth and the results of a workload."""
    folder = cached(data / name, PAIRS[name].write)
    return folder / "truth.json", folder / "results.json"
