"""Each reader at 500,000 predictions and at ten times that."""

import tempfile
from dataclasses import replace
from pathlib import Path

import detect_eval as de
from benchmarks.synthetic import WORKLOADS, generate
from benchmarks.timing import print_table, seconds_of, shown
from detect_eval.data.dataset import Dataset
from detect_eval.joining import join
from detect_eval.options.reading import ReadingOptions
from tests.formats.writers import PREDICTION_WRITERS, TRUTH_WRITERS


def time_format(name: str, data: Dataset, parent: Path) -> float:
    """Read predictions in this format and join them to COCO ground truth; YOLO's to YOLO labels."""
    options = ReadingOptions.of({"classes": data.classes, "image_sizes": "640x480"} if name == "yolo" else {})
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        truth = TRUTH_WRITERS["yolo" if name == "yolo" else "coco"](data, data.objects, Path(folder, "truth"))
        predictions = PREDICTION_WRITERS[name](data, data.predictions, Path(folder, "predictions"))

        def read() -> None:
            joined = join(de.read_ground_truth(truth), de.read_predictions(predictions), options)
            if len(joined.predictions) != len(data.predictions):
                raise SystemExit(f"{name}: {len(joined.predictions):,} of {len(data.predictions):,} rows were read")

        return seconds_of(read, 3)


def readers(folder: Path) -> None:
    seconds = []
    for workload in ("coco", "coco-x10"):
        data = generate(WORKLOADS[workload])
        data = replace(data, classes=tuple(name.replace(" ", "-") for name in data.classes))
        seconds.append([time_format(name, data, folder) for name in PREDICTION_WRITERS])
    timed = sorted(zip(*seconds, PREDICTION_WRITERS, strict=True))
    rows = [[name, shown(once), shown(tenfold), f"{tenfold / once:.1f}x"] for once, tenfold, name in timed]
    print_table("Reading and joining a pair, seconds", ["predictions as", "500,000", "5,000,000", "growth"], rows)
