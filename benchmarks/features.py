"""Time the command's features on a small and a large input, and the commonest input formats."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks import readers
from benchmarks.synthetic import WORKLOADS, generate
from benchmarks.timing import COMMAND, ROOT, Table, run_process, shown
from benchmarks.workloads import cached
from detect_eval.data.dataset import Dataset

FORMATS = ["parquet", "coco results", "csv", "yolo", "voc", "cvat", "label-studio"]


def features(workload: str, paths: tuple[Path, Path], scratch: Path) -> Iterator[Table]:
    sample = [ROOT / "sample_data" / f"{name}.json" for name in ("ground_truth", "predictions")]
    columns = [_time_features(*sample, scratch / "sample"), _time_features(*paths, scratch / "large")]
    rows = [[f"`{name}`", *(shown(column[name]) for column in columns)] for name in columns[0]]
    yield Table("features", ["Command", "The sample", workload], rows)


def _time_features(truth: Path, predictions: Path, folder: Path) -> dict[str, float]:
    folder.mkdir()
    run, thresholds = ["run", truth, predictions], folder / "out" / "thresholds.json"
    commands = {
        "run --json --resamples 0": [*run, "--json", "--resamples", "0"],
        "run": run,
        "run --min-precision 0.5": [*run, "--min-precision", "0.5"],
        "run --explain": [*run, "--explain"],
        "run -o DIR": [*run, "-o", thresholds.parent],
        "apply": ["apply", thresholds, predictions, "-o", folder / "kept.json"],
        "drift": ["drift", thresholds, predictions],
        "compare": ["compare", truth, f"a={predictions}", f"b={predictions}"],
    }
    return {name: run_process([*COMMAND, *arguments]).seconds for name, arguments in commands.items()}


@cache
def _dataset() -> Dataset:
    dataset = generate(WORKLOADS["coco"])
    return replace(dataset, classes=tuple(name.replace(" ", "-") for name in dataset.classes))


def formats(data: Path) -> Iterator[Table]:
    """Time the whole command on the "coco" workload, with the predictions in each format."""
    rows = []
    for name in FORMATS:

        def write(folder: Path, name: str = name) -> None:
            dataset, (write_truth, write_predictions) = _dataset(), readers.PAIRS[name]
            truth = write_truth(dataset, dataset.objects, folder / "truth")
            predictions = write_predictions(dataset, dataset.predictions, folder / "predictions")
            (folder / "paths.json").write_text(json.dumps([str(p.relative_to(folder)) for p in (truth, predictions)]))

        folder = cached(data / f"format-{name.replace(' ', '-')}", write)
        paths = [folder / path for path in json.loads((folder / "paths.json").read_text())]
        run = run_process([*COMMAND, "run", *paths, "--json", "--resamples", "0"])
        if (count := json.loads(run.output)["predictions"]) != 500_000:
            raise SystemExit(f"{name}: {count:,} of 500,000 predictions were read.")
        rows.append([name, shown(run.seconds)])
    yield Table("formats", ["Predictions as", "Seconds"], rows)
