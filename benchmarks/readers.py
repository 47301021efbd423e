"""Time each reader on synthetic data: `python -m benchmarks.readers [--images 5000 50000] [FORMAT ...]`.

Each image has 100 predictions. Every format holds the same predictions, and is read and then joined to COCO ground
truth; YOLO's predictions are joined to YOLO labels.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import detect_eval as de
from benchmarks.synthetic import WORKLOADS, generate
from detect_eval.data.dataset import Dataset
from detect_eval.joining import join
from detect_eval.options.reading import ReadingOptions
from tests.formats.writers import PREDICTION_WRITERS, TRUTH_WRITERS


def time_format(name: str, data: Dataset, repeats: int) -> tuple[float, float]:
    """The least processor seconds that reading both sides took, and that joining them took."""
    options = ReadingOptions.of({"classes": data.classes, "image_sizes": "640x480"} if name == "yolo" else {})
    reading, joining = [], []
    with tempfile.TemporaryDirectory() as folder:
        truth_path = TRUTH_WRITERS["yolo" if name == "yolo" else "coco"](data, data.objects, Path(folder, "truth"))
        predictions_path = PREDICTION_WRITERS[name](data, data.predictions, Path(folder, "predictions"))
        for _ in range(repeats):
            start = time.process_time()
            truth, predictions = de.read_ground_truth(truth_path), de.read_predictions(predictions_path)
            read = time.process_time()
            joined = join(truth, predictions, options)
            reading.append(read - start)
            joining.append(time.process_time() - read)
    if len(joined.predictions) != len(data.predictions):
        raise SystemExit(f"{name}: {len(joined.predictions):,} of {len(data.predictions):,} predictions were read")
    return min(reading), min(joining)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(PREDICTION_WRITERS))
    parser.add_argument("--images", nargs="+", type=int, default=[5_000, 50_000])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{'format':<24}{'images':>8}{'read, s':>10}{'join, s':>10}")
    for images in arguments.images:
        data = generate(replace(WORKLOADS["coco"], images=images))
        data = replace(data, classes=tuple(name.replace(" ", "-") for name in data.classes))
        for name in arguments.formats or PREDICTION_WRITERS:
            reading, joining = time_format(name, data, arguments.repeats)
            print(f"{name:<24}{images:>8,}{reading:>10.2f}{joining:>10.3f}", flush=True)


if __name__ == "__main__":
    main()
