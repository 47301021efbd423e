"""Time detect-eval beside its peers, after checking that the answers agree. Prints Markdown."""

import argparse
import compileall
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import awkward, cluster, features, peers, protocols, readers
from benchmarks.synthetic import WORKLOADS
from benchmarks.timing import ROOT, machine

PEERS = peers.FAST_PEERS + peers.SLOW_PEERS
SECTIONS = {
    "boxes": lambda folder, asked: peers.boxes(folder, asked.workloads, asked.peers),
    "shapes": lambda folder, asked: peers.shapes(folder),
    "protocols": lambda folder, asked: protocols.protocols(folder),
    "startup": lambda folder, asked: features.startup(),
    "features": lambda folder, asked: features.features(folder),
    "cores": lambda folder, asked: features.cores(folder),
    "loop": lambda folder, asked: features.training_loop(),
    "awkward": lambda folder, asked: awkward.awkward(folder),
    "readers": lambda folder, asked: readers.readers(folder),
    "cluster": lambda folder, asked: cluster.cluster(folder),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    for name, choices in {"sections": SECTIONS, "workloads": WORKLOADS, "peers": PEERS}.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=list(choices), help="default: all")
    asked = parser.parse_args()
    # pip compiled the peers when it installed them; a checkout may not be compiled.
    for package in ("detect_eval", "benchmarks"):
        compileall.compile_dir(ROOT / package, quiet=1)
    print(machine())
    print(", ".join(f"{name} {version(name)}" for name in ["detect-eval", "numpy", *asked.peers]))
    with tempfile.TemporaryDirectory() as folder:
        for section in asked.sections:
            SECTIONS[section](Path(folder), asked)


if __name__ == "__main__":
    main()
