"""Time detect-eval beside its peers, after checking that the answers agree, and print Markdown tables."""

import argparse
import compileall
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

from benchmarks import awkward, cluster, features, peers, readers
from benchmarks.timing import ROOT, Table, machine
from benchmarks.workloads import PAIRS, paths_of
from tests.real_data import REAL


def _every_reader(folder: Path) -> Iterator[Table]:
    readers.readers(folder)  # It prints its own table.
    yield from ()


def sections(asked: argparse.Namespace, scratch: Path) -> dict[str, Callable[[], Iterator[Table]]]:
    pairs = {name: paths_of(name, asked.data) for name in asked.workloads}
    # The sections that use a single large workload take a real detector's if they can.
    typical = next((name for name in ("detectron2", "coco") if name in pairs), asked.workloads[0])
    whole_job = [name for name in ("small", typical) if name in pairs]
    return {
        "peers": lambda: peers.rust_evaluators(pairs),
        "slower": lambda: peers.other_evaluators(typical, pairs[typical]),
        "whole-job": lambda: peers.whole_job({name: pairs[name] for name in whole_job}, asked.frameworks_python),
        "features": lambda: features.features(typical, pairs[typical], scratch),
        "formats": lambda: features.formats(asked.data),
        "awkward": lambda: awkward.awkward(asked.data),
        "readers": lambda: _every_reader(scratch),
        "cluster": lambda: cluster.cluster(scratch),
    }


DEFAULT_SECTIONS = ["peers", "slower", "whole-job", "features", "formats", "awkward"]


def publish(name: str, text: str, page: Path | None) -> None:
    """Print a table, and put it between its `<!-- name -->` and `<!-- end -->` marks in the page."""
    print(f"\n### {name}\n\n{text}", flush=True)
    if page:
        marks = re.compile(rf"(<!-- {name} -->).*?(<!-- end -->)", re.DOTALL)
        page.write_text(marks.sub(lambda found: f"{found[1]}\n\n{text}\n\n{found[2]}", page.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    available = [name for name, pair in PAIRS.items() if REAL.is_dir() or not pair.needs_real_data]
    every_section = [*DEFAULT_SECTIONS, "readers", "cluster"]
    parser.add_argument("--sections", nargs="+", choices=every_section, default=DEFAULT_SECTIONS)
    parser.add_argument("--workloads", nargs="+", choices=available, default=available, help="default: all")
    parser.add_argument("--data", type=Path, help="a folder that keeps the workloads' files (3 GB) between runs")
    parser.add_argument("--frameworks-python", default=sys.executable, help="a Python with Ultralytics and supervision")
    parser.add_argument("--page", type=Path, help="a Markdown file whose tables are to be replaced")
    asked = parser.parse_args()
    if len(available) < len(PAIRS):
        print("DETECT_EVAL_REAL_DATA is not set to the public pairs, so the tiled workloads are left out.")
    # pip compiled the peers when it installed them; a checkout may not be compiled.
    for package in ("detect_eval", "benchmarks"):
        compileall.compile_dir(ROOT / package, quiet=1)
    packages = ", ".join(f"{name} {version(name)}" for name in ["numpy", *peers.RUST_PEERS, *peers.OTHER_PEERS])
    publish("machine", f"Measured on {machine()}, with {packages}.", asked.page)
    with tempfile.TemporaryDirectory() as scratch:
        asked.data = asked.data or Path(scratch)
        run = sections(asked, Path(scratch))
        for section in asked.sections:
            start = time.perf_counter()
            for table in run[section]():
                publish(table.name, table.markdown(), asked.page)
            print(f"{section} took {time.perf_counter() - start:.0f} s.", file=sys.stderr)


if __name__ == "__main__":
    main()
