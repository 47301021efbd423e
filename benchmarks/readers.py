"""Time each reader at two sizes, to show how its time grows."""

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
from tests.formats.table_writers import SELF_PAIRED_WRITERS
from tests.formats.writers import BENCHMARK_WRITERS, PREDICTION_WRITERS, TRUTH_WRITERS

Writer = Callable[[Dataset, Any, Path], Path]


def tool_writer(tool: Any) -> Writer:
    return lambda data, _, folder: tools.written(tool, data, folder)


# The writers of each pair. Predictions join COCO ground truth, unless they cannot.
PAIRS: dict[str, tuple[Writer, Writer]] = {
    **{
        name: (TRUTH_WRITERS["yolo" if name == "yolo" else "coco"], write) for name, write in PREDICTION_WRITERS.items()
    },
    **{name: (write, write) for name, write in (BENCHMARK_WRITERS | SELF_PAIRED_WRITERS).items()},
    # This format holds only labels, so it is given the predictions' boxes, to have as many rows as the others.
    "ultralytics-ndjson (as labels)": (
        lambda data, _, folder: TRUTH_WRITERS["ultralytics-ndjson"](data, data.predictions, folder),
        PREDICTION_WRITERS["coco from Ultralytics"],
    ),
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


def readers(folder: Path, sizes: tuple[int, int] = (50_000, 500_000)) -> None:
    """Time reading and joining a pair in each format. `sizes` are the two numbers of predictions."""
    seconds, workload = [], WORKLOADS["coco"]
    for size in sizes:
        data = generate(replace(workload, images=size // workload.predictions_per_image))
        data = replace(data, classes=tuple(name.replace(" ", "-") for name in data.classes))
        seconds.append([time_format(name, data, folder) for name in PAIRS])
    timed = sorted(zip(*seconds, PAIRS, strict=True), key=lambda row: row[1])
    rows = [[name, shown(small), shown(large), f"{large / small:.1f}x"] for small, large, name in timed]
    header = ["predictions as", *(f"{size:,}" for size in sizes), "growth"]
    print_table("Reading and joining a pair, seconds", header, rows)
