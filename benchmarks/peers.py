"""Time detect-eval beside other evaluators. A time counts only if the evaluator's numbers agree with ours."""

import json
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.timing import (
    COMMAND,
    REPEATS,
    SLOW_SECONDS,
    Run,
    Table,
    peak_with_children,
    run_once,
    run_process,
    shown,
)
from benchmarks.tools import GEOMETRIES
from benchmarks.workloads import PAIRS

RUST_PEERS = ["ultrafast-pycocotools", "hotcoco"]
OTHER_PEERS = ["vernier", "faster-coco-eval", "pycocotools"]
_WITH_SCRIPT = ("coco", "dense", "detectron2", "ultralytics", "coco-masks")
_WITH_MEMORY = ("dense", "detectron2", "detectron2-x10", "coco-masks")
# Ultralytics and supervision compute in float32, which moves a few matches.
_FLOAT32_TOLERANCE = 2e-3

Paths = tuple[Path, Path]


@dataclass(frozen=True)
class Timing:
    in_memory: float
    process: Run


@dataclass(frozen=True)
class Comparison:
    """All times on one workload."""

    ours: Timing
    peers: dict[str, Timing]
    script: Run | None
    """The peers' script, with `detect_eval.coco`'s classes in place of theirs."""
    peak_bytes: int | None

    @property
    def fastest_process(self) -> float:
        return min(peer.process.seconds for peer in self.peers.values())

    @property
    def in_memory_ratio(self) -> float:
        return min(peer.in_memory for peer in self.peers.values()) / self.ours.in_memory

    @property
    def process_ratio(self) -> float:
        return self.fastest_process / self.ours.process.seconds


def _tool(name: str, workload: str, paths: Paths, repeats: int = 1, python: str = sys.executable) -> list:
    pair = PAIRS[workload]
    return [python, "-m", "benchmarks.tools", name, pair.kind, *paths, pair.max_detections, repeats]


def _our_command(workload: str, paths: Paths) -> list:
    return [*COMMAND, "run", *paths, "--json", "--resamples", "0", "--geometry", GEOMETRIES[PAIRS[workload].kind]]


def _answer(run: Run) -> dict:
    return json.loads(run.output.splitlines()[-1])


def check_agreement(name: str, workload: str, theirs: dict, ours: dict) -> None:
    """Stop unless the peer's numbers equal ours to 1e-9."""
    pair, values = PAIRS[workload], [np.nan if value < 0 else value for value in theirs["coco"]]
    if pair.max_detections > 100:
        # Some tools then give their first number at 100 detections, and some at the higher limit. AR100 is eighth.
        nearest = min(ours["coco"][0], ours["uncapped"], key=lambda own: abs(own - values[0]))
        values, expected = [values[0], values[7]], [nearest, ours["coco"][8]]
    else:
        # The tools order LVIS's later numbers differently. For masks with boxes, their size ranges use the boxes.
        compared = {"lvis": range(6), "segm": [0, 1, 2, *range(6, 12)]}.get(pair.kind, range(len(values)))
        values, expected = np.take(values, compared), np.take(ours["coco"], compared)
    if not np.allclose(values, expected, rtol=0, atol=1e-9, equal_nan=True):
        raise SystemExit(f"{name} disagrees on {workload}.\nIts answer: {theirs}\nOurs: {ours}")


def _compare(workload: str, paths: Paths) -> Comparison:
    ours = _answer(run_once(_tool("detect-eval", workload, paths, REPEATS)))
    process = run_process(_our_command(workload, paths))
    if abs(json.loads(process.output)["map"] - ours["coco"][0]) > 1e-9:
        raise SystemExit(f"The command and `evaluate` disagree on {workload}.")
    peers = {}
    for name in ["hotcoco"] if PAIRS[workload].kind == "obb" else RUST_PEERS:
        run = run_process(_tool(name, workload, paths))
        answer = _answer(run if run.seconds > SLOW_SECONDS else run_once(_tool(name, workload, paths, REPEATS)))
        check_agreement(name, workload, answer, ours)
        peers[name] = Timing(statistics.median(answer["seconds"]), run)
    script = peak = None
    if workload in _WITH_SCRIPT:
        script = run_process(_tool("detect-eval-coco", workload, paths))
        if PAIRS[workload].max_detections == 100:  # Above that, pycocotools' first number is -1, and so is the class's.
            check_agreement("detect_eval.coco", workload, _answer(script), ours)
    if workload in _WITH_MEMORY:
        peak = max(process.peak_bytes, peak_with_children(_our_command(workload, paths)))
    return Comparison(Timing(statistics.median(ours["seconds"]), process), peers, script, peak)


def _ratio(value: float) -> str:
    return f"**{value:.2f}x**"


def rust_evaluators(pairs: dict[str, Paths]) -> Iterator[Table]:
    results = {workload: _compare(workload, paths) for workload, paths in pairs.items()}

    def times(seconds_of, ratio_of) -> list[list[str]]:
        return [
            [
                workload,
                shown(seconds_of(result.ours)),
                *(shown(seconds_of(result.peers[name])) if name in result.peers else "-" for name in RUST_PEERS),
                _ratio(ratio_of(result)),
            ]
            for workload, result in results.items()
        ]

    header = ["Workload", "detect-eval", *RUST_PEERS, "Ratio"]
    yield Table("in-memory", header, times(lambda timing: timing.in_memory, lambda result: result.in_memory_ratio))
    yield Table("process", header, times(lambda timing: timing.process.seconds, lambda result: result.process_ratio))
    scripts = {
        workload: (result.script.seconds, result.fastest_process)
        for workload, result in results.items()
        if result.script
    }
    rows = [[workload, shown(own), shown(peer), _ratio(peer / own)] for workload, (own, peer) in scripts.items()]
    yield Table("script", ["Workload", "detect_eval.coco", "Fastest peer", "Ratio"], rows)
    rows = [
        [workload, *(f"{peak / 1e9:.2f}" for peak in (result.peak_bytes, *peer_peaks))]
        for workload, result in results.items()
        if result.peak_bytes and (peer_peaks := [peer.process.peak_bytes for peer in result.peers.values()])
    ]
    yield Table("memory", header[:-1], rows)
    yield _summary(results, [peer / own for own, peer in scripts.values()])


def _summary(results: dict[str, Comparison], script_ratios: list[float]) -> Table:
    def span(ratios: list[float]) -> str:
        return " to ".join(dict.fromkeys(f"{ratio:.1f}x" for ratio in (min(ratios), max(ratios)))) if ratios else "-"

    boxes = [name for name in results if PAIRS[name].kind == "bbox"]
    groups = {
        "Boxes, 50,000 predictions": [name for name in boxes if name == "small"],
        "Boxes, 0.5 to 1 million": [name for name in boxes if name != "small" and not name.endswith("x10")],
        "Boxes, 5 million": [name for name in boxes if name.endswith("x10")],
        "Masks, 100,000": [name for name in results if PAIRS[name].kind == "segm"],
        "Rotated boxes, keypoints, LVIS": [name for name in results if PAIRS[name].kind not in ("bbox", "segm")],
    }
    rows = [
        [title, span([results[n].in_memory_ratio for n in names]), span([results[n].process_ratio for n in names])]
        for title, names in groups.items()
    ]
    rows.append(["A `COCO`, `loadRes`, `COCOeval` script", "-", span(script_ratios)])
    return Table("summary", ["Fastest Rust evaluator's time / ours", "In memory", "Whole process"], rows)


def other_evaluators(workload: str, paths: Paths) -> Iterator[Table]:
    ours = _answer(run_once(_tool("detect-eval", workload, paths)))
    own_seconds = run_process(_our_command(workload, paths)).seconds
    rows = [["detect-eval", shown(own_seconds), ""]]
    for name in OTHER_PEERS:
        if run := run_once(_tool(name, workload, paths)):
            check_agreement(name, workload, _answer(run), ours)
        rows.append([name, shown(run and run.seconds), _ratio(run.seconds / own_seconds) if run else ""])
    yield Table("slower", [f"Whole process on {workload}", "Seconds", "Ratio"], rows)


def whole_job(pairs: dict[str, Paths], python: str) -> Iterator[Table]:
    """Time the matrix, the curves, the best threshold and mAP, from an array for each image."""
    tools = {"ultralytics": "ultralytics_map", "supervision": "map"}
    rows = []
    for workload, paths in pairs.items():
        ours = _answer(run_once(_tool("detect-eval-arrays", workload, paths, REPEATS)))
        own_seconds = statistics.median(ours["seconds"])
        rows.append([workload, shown(own_seconds)])
        for name, key in tools.items():
            if name == "supervision" and workload != "small":  # It would take most of the benchmark's time.
                rows[-1].append("-")
            elif (run := run_once(_tool(name, workload, paths, python=python))) is None:
                rows[-1].append(shown(None))
            else:
                theirs = _answer(run)
                if abs(theirs[key] - ours[key]) > _FLOAT32_TOLERANCE:
                    raise SystemExit(f"{name} disagrees on {workload}.\nIts answer: {theirs}\nOurs: {ours}")
                rows[-1].append(f"{shown(theirs['seconds'][0])} ({_ratio(theirs['seconds'][0] / own_seconds)})")
    version = "import importlib.metadata, sys; print(sys.argv[1], importlib.metadata.version(sys.argv[1]))"
    names = [run_once([python, "-c", version, name]).output.strip() for name in tools]
    yield Table("whole-job", ["Workload", "detect-eval", *names], rows)
