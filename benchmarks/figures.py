"""Time the nine figures in PDF, SVG and PNG, each case in a fresh process: `python -m benchmarks.figures`."""

import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import detect_eval as de
from benchmarks.synthetic import WORKLOADS, generate
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.figures import FigureOptions
from detect_eval.options.run import Options

SAMPLE = Path(__file__).parent.parent / "sample_data"
CASES = ("sample", "coco", "long-tail", "long-tail-cjk")


def result_of(case: str) -> de.Result:
    if case == "sample":
        return de.evaluate(SAMPLE / "ground_truth.json", SAMPLE / "predictions.json")
    dataset = generate(WORKLOADS[case.removesuffix("-cjk")])
    if case.endswith("-cjk"):
        names = (
            "".join(chr(0x4E00 + 3 * label + place) for place in range(3)) for label in range(len(dataset.classes))
        )
        dataset = replace(dataset, classes=tuple(names))
    return evaluate_dataset(dataset, Options())


def measure(case: str) -> None:
    """From before matplotlib's import to the last byte. The numbers that the tables need too are computed first."""
    result = result_of(case)
    result.to_dict()
    wall, cpu = time.perf_counter(), time.process_time()
    from detect_eval.plots.files import figure_files

    files = figure_files(result, FigureOptions())
    print(
        f"{case:<14} {len(result.classes):>5,} classes {len(result.ranking):>9,} predictions  {len(files)} files, "
        f"{sum(map(len, files.values())) / 1e6:.1f} MB  {time.perf_counter() - wall:.2f} s, "
        f"{time.process_time() - cpu:.2f} s of CPU"
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1])
    else:
        for name in CASES:
            subprocess.run([sys.executable, "-m", "benchmarks.figures", name], check=True)
