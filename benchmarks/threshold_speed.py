"""What choosing a threshold, and saying how far to trust it, costs.

    python -m benchmarks.threshold_speed [WORKLOAD ...]

First the default uncertainty against a whole run from JSON files, then each part in memory. Exits with status 1 if the
uncertainty adds half of the run's time or more.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.files import write_coco
from benchmarks.synthetic import WORKLOADS, generate
from benchmarks.timing import machine, print_table, run_process, seconds_of, shown
from detect_eval.deploy.choice import choose
from detect_eval.deploy.deployment import Deployment
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from detect_eval.result import Result

MOST_ADDED = 0.5


def parts(result: Result) -> dict[str, Callable[[], object]]:
    def deployment(**options: object) -> Deployment:
        return Deployment(result.ranking, result.choice, result.per_class, result.ap, Options(**options))

    return {
        "Uncertainty": lambda: deployment().uncertainty,
        "Per image, calibration": lambda: deployment(resamples=0).to_dict(),
        "`--min-precision`": partial(choose, result.ranking, Options(min_precision=0.8)),
        "`--per-class`": partial(choose, result.ranking, Options(per_class=True)),
        "Its cross-validation": lambda: deployment(per_class=True).per_class_verdict,
    }


def main() -> None:
    with TemporaryDirectory() as folder:
        pair = write_coco(generate(WORKLOADS["coco"]), Path(folder), polygons=False)
        command = [sys.executable, "-m", "detect_eval", "run", *pair, "--json"]
        without, default = (run_process([*command, *flags]).seconds for flags in (["--resamples", 0], []))
    added = default / without - 1
    print(machine())
    print(f"500,000 predictions: {without:.2f} s with --resamples 0, {default:.2f} s by default ({added:+.0%})")

    rows = []
    for name in sys.argv[1:] or ("small", "coco", "dense", "long-tail"):
        result = evaluate_dataset(generate(WORKLOADS[name]), Options())
        times = {part: shown(seconds_of(work)) for part, work in parts(result).items()}
        rows.append([f"{len(result.ranking):,}", f"{len(result.classes):,}", *times.values()])
    print_table("Seconds, in memory", ["Predictions", "Classes", *times], rows)
    sys.exit(int(added >= MOST_ADDED))


if __name__ == "__main__":
    main()
