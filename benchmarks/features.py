"""Every feature, from the command line and from Python, on small and large inputs."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import detect_eval as de
from benchmarks import files, readers
from benchmarks.synthetic import WORKLOADS, generate
from benchmarks.timing import COMMAND, ROOT, print_table, run_process, seconds_of, shown
from detect_eval.options.output import FigureOptions
from detect_eval.plots.catalogue import figure_files
from detect_eval.report.document import report_files
from detect_eval.report.folder import explanation_files
from detect_eval.text.tables import table_files

MORE_FIGURES = "default,ap_curve,froc,miss_rate,error_types"
INPUTS = {
    "500,000, 80 classes": WORKLOADS["coco"],
    "500,000, 1,203 classes": replace(WORKLOADS["long-tail"], predictions_per_image=100),
}


def startup() -> None:
    commands = {
        "import numpy": [sys.executable, "-c", "import numpy"],
        "import detect_eval": [sys.executable, "-c", "import detect_eval"],
        "from detect_eval import evaluate": [sys.executable, "-c", "from detect_eval import evaluate"],
        "detect-eval --help": [*COMMAND, "--help"],
        "detect-eval run --help": [*COMMAND, "run", "--help"],
    }
    seconds = {name: run_process(command).seconds for name, command in commands.items()}
    rows = [[f"`{name}`", shown(own), f"{own - seconds['import numpy']:+.3f}"] for name, own in seconds.items()]
    print_table("Start-up", ["", "seconds", "over NumPy"], rows)


def features(folder: Path) -> None:
    sample = [ROOT / "sample_data" / f"{name}.json" for name in ("ground_truth", "predictions", "predictions_baseline")]
    columns = {"the sample": _time_features(*sample, folder)}
    for name, workload in INPUTS.items():
        dataset = generate(workload)
        (folder / "other").mkdir(exist_ok=True)
        other = replace(dataset, predictions=replace(dataset.predictions, box=dataset.predictions.box * 1.005))
        second = files.write_coco(other, folder / "other", polygons=False)[1]
        columns[name] = _time_features(*files.write_coco(dataset, folder, polygons=True), second, folder)
    rows = [[name, *(column.get(name, "-") for column in columns.values())] for name in columns["the sample"]]
    print_table("Features, seconds", ["", *columns], rows)


def _time_features(truth: Path, first: Path, second: Path, folder: Path) -> dict[str, str]:
    out = folder / "features"
    (folder / "seeds").mkdir(exist_ok=True)
    for name, path in {"a1": first, "a2": second, "b1": second, "b2": first}.items():
        shutil.copy(path, folder / "seeds" / f"{name}.json")
    commands = {
        "run --json --resamples 0": ["run", truth, first, "--json", "--resamples", "0"],
        "run --json": ["run", truth, first, "--json"],
        "run --min-precision 0.8": ["run", truth, first, "--min-precision", "0.8"],
        "run --per-class": ["run", truth, first, "--per-class"],
        "run --explain": ["run", truth, first, "--explain"],
        "run --empty-share 0.9": ["run", truth, first, "--empty-share", "0.9"],
        "run --counting": ["run", truth, first, "--counting"],
        "run --min-size 16": ["run", truth, first, "--min-size", "16"],
        "run --class-agnostic": ["run", truth, first, "--class-agnostic"],
        "run --protocol ultralytics": ["run", truth, first, "--protocol", "ultralytics"],
        "run --geometry centre": ["run", truth, first, "--geometry", "centre", "--max-distance", "10"],
        "run -o DIR, four more figures": ["run", truth, first, "-o", out, "--figures", MORE_FIGURES],
        "run -o DIR": ["run", truth, first, "-o", out],
        "apply": ["apply", out / "thresholds.json", first, "-o", folder / "kept.json"],
        "compare": ["compare", truth, first, second],
        "compare, two seeds each": ["compare", truth, *(f"{name}={folder}/seeds/{name}*.json" for name in "ab")],
        "compare -o DIR": ["compare", truth, first, second, "-o", folder / "compared"],
    }
    if not de.evaluate(truth, first).deployment.image_level.empty_images:
        del commands["run --empty-share 0.9"]
    seconds = {f"`{name}`": run_process([*COMMAND, *arguments]).seconds for name, arguments in commands.items()}

    inputs = de.read_ground_truth(truth), de.read_predictions(first)
    other = de.read_predictions(second)
    evaluation = seconds_of(lambda: de.evaluate(*inputs))
    seconds["Python: `evaluate`"] = evaluation
    added = {
        "uncertainty": lambda result: result.deployment.uncertainty,
        "all curves": lambda result: (result.curves.mean, result.curves.micro, result.curves.per_class),
        "tables": table_files,
        "figures": lambda result: figure_files(result, FigureOptions()),
        "explanation and report": lambda result: (explanation_files(result), report_files(result, Path(), 0)),
    }
    for name, feature in added.items():
        fresh = iter([de.evaluate(*inputs) for _ in range(3)])
        seconds[f"Python: {name}, added"] = seconds_of(lambda feature=feature, fresh=fresh: feature(next(fresh)), 3)
    seconds["Python: `compare`"] = seconds_of(lambda: de.compare(inputs[0], [inputs[1], other]).to_dict(), 3)
    megabytes = (out / "report.html").stat().st_size / 1e6
    return {name: shown(own) for name, own in seconds.items()} | {"report.html, MB": f"{megabytes:.1f}"}


def cores(folder: Path) -> None:
    """Each job on one core and on all. Needs Linux."""
    dataset, every = generate(WORKLOADS["coco"]), os.sched_getaffinity(0)
    pair = files.write_coco(dataset, folder, polygons=True)
    (folder / "masks").mkdir(exist_ok=True)
    masks = files.write_masks(generate(replace(WORKLOADS["coco"], images=1_000)), folder / "masks")

    def written(name: str) -> list[Path]:
        sides = zip(readers.PAIRS[name], ("objects", "predictions"), strict=True)
        return [write(dataset, getattr(dataset, side), folder / name / side) for write, side in sides]

    jobs = {
        "run, from JSON": ["run", *pair],
        **{f"run, from {name}": ["run", *written(name)] for name in ("csv", "yolo", "voc")},
        "run --geometry mask": ["run", *masks, "--geometry", "mask"],
        "run -o DIR": ["run", *pair, "-o", folder / "cores"],
        "compare": ["compare", *pair, pair[1]],
    }
    rows = []
    for name, arguments in jobs.items():
        os.sched_setaffinity(0, {min(every)})
        alone = run_process([*COMMAND, *arguments]).seconds
        os.sched_setaffinity(0, every)
        together = run_process([*COMMAND, *arguments]).seconds
        rows.append([f"`{name}`", shown(alone), shown(together), f"{alone / together:.2f}x"])
    print_table("Cores, seconds", ["", "one core", f"{len(every)} cores", "gain"], rows)


def training_loop() -> None:
    rows = []
    for name in ("small", "coco", "dense"):
        targets, predictions = files.per_image(generate(WORKLOADS[name]))

        def at_once(targets=targets, predictions=predictions) -> de.Result:
            return de.evaluate(targets, predictions)

        def in_batches(targets=targets, predictions=predictions) -> de.Result:
            accumulator = de.Accumulator()
            for start in range(0, len(targets), 16):
                accumulator.update(predictions[start : start + 16], targets[start : start + 16])
            return accumulator.compute()

        if at_once().to_dict() != in_batches().to_dict():
            raise SystemExit("The accumulator disagrees with evaluate.")
        whole, batched = seconds_of(at_once), seconds_of(in_batches)
        rows.append([name, shown(whole), shown(batched), f"{batched / whole:.2f}x"])
    print_table("A dict of arrays for each image, seconds", ["", "`evaluate`", "batches of 16", "ratio"], rows)
