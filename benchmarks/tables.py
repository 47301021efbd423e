"""Time the tables of the output folder, and a comparison of two models, at 500,000 predictions each.

python -m benchmarks.tables
"""

import time
from collections.abc import Callable
from dataclasses import replace

from benchmarks.paired_bootstrap import variant
from benchmarks.synthetic import WORKLOADS, generate
from detect_eval.comparison import compare_datasets
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.compare import ComparisonOptions
from detect_eval.options.run import Options
from detect_eval.report.tables import table_files


def cpu_seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def main() -> None:
    for classes in (80, 1_203, 13_000):
        dataset = generate(replace(WORKLOADS["coco"], classes=classes))
        tables = min(cpu_seconds(table_files, evaluate_dataset(dataset, Options())) for _ in range(3))
        models = {"first": dataset, "second": variant(dataset, 0, loss=0.001)}
        comparison = cpu_seconds(compare_datasets, models, ComparisonOptions())
        print(f"{classes:>6,} classes: tables {tables:.2f} s, comparison {comparison:.2f} s of CPU time", flush=True)


if __name__ == "__main__":
    main()
