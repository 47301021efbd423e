"""Each reader at 500,000 predictions and at ten times that."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import detect_eval as de
from benchmarks.synthetic import WORKLOADS, generate
from benchmarks.timing import print_table, seconds_of, shown
from detect_eval.data.dataset import Dataset
from detect_eval.joining import join
from detect_eval.options.reading import ReadingOptions
from tests.formats import test_json_rows as tools
from tests.formats.writers import BENCHMARK_WRITERS, PREDICTION_WRITERS, TRUTH_WRITERS

Writer = Callable[[Dataset, Any, Path], Path]


def tool_writer(tool: Any) -> Writer:
    return lambda data, _, folder: tools.written(tool, data, folder)


# The writers of each pair. Predictions join COCO ground truth, unless they cannot.
PAIRS: dict[str, tuple[Writer, Writer]] = {
    **{
        name: (TRUTH_WRITERS["yolo" if name == "yolo" else "coco"], write) for name, write in PREDICTION_WRITERS.items()
    },
    **{name: (write, write) for name, write in BENCHMARK_WRITERS.items()},
    **{tool.__name__: (TRUTH_WRITERS["coco"], tool_writer(tool)) for tool in (*tools.WHOLE, *tools.PER_IMAGE)},
}


def time_format(name: str, data: Dataset, parent: Path) -> float:
    write_truth, write_predictions = PAIRS[name]
    options = ReadingOptions.of({"classes": data.classes, "image_sizes": "640x480"} if name == "yolo" else {})
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        truth = write_truth(data, data.objects, Path(folder, "truth"))
        predictions = write_predictions(data, data.predictions, Path(folder, "predictions"))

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
        seconds.append([time_format(name, data, folder) for name in PAIRS])
    timed = sorted(zip(*seconds, PAIRS, strict=True))
    rows = [[name, shown(once), shown(tenfold), f"{tenfold / once:.1f}x"] for once, tenfold, name in timed]
    print_table("Reading and joining a pair, seconds", ["predictions as", "500,000", "5,000,000", "growth"], rows)
