"""Beside the other evaluators: boxes on five workloads, then masks and rotated boxes."""

import json
import statistics
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import files
from benchmarks.synthetic import WORKLOADS, generate
from benchmarks.timing import (
    COMMAND,
    REPEATS,
    SLOW_SECONDS,
    Run,
    print_table,
    run_once,
    run_process,
    shown,
    with_children,
)

US = "detect-eval"
FAST_PEERS = ["ultrafast-pycocotools", "hotcoco", "vernier"]
SLOW_PEERS = ["faster-coco-eval", "pycocotools", "supervision"]
JSON_ONLY = ["--json", "--resamples", "0"]


@dataclass(frozen=True)
class Timing:
    in_memory: float | None = None
    process: Run | None = None
    answer: dict | None = None


def time_tool(name: str, kind: str, pair: tuple[Path, Path], cap: int) -> Timing:
    command = [sys.executable, "-m", "benchmarks.tools", name, kind, *pair, cap]
    run = run_once([*command, 1]) if name in (US, "supervision") else run_process([*command, 1])
    if run is None:
        return Timing()
    answer = json.loads(run.output.splitlines()[-1])
    # The slow peers change their input as they go, so a second call would have less to do.
    if name not in SLOW_PEERS and answer["seconds"][0] < SLOW_SECONDS:
        answer = json.loads(run_once([*command, REPEATS]).output.splitlines()[-1])
    return Timing(statistics.median(answer["seconds"]), run, answer)


def check_agreement(name: str, theirs: dict, ours: dict, cap: int) -> None:
    """Stop unless the peer's answer is ours."""
    pairs = [(theirs["f1"], ours["f1"])] if "f1" in theirs else []
    if "coco" in theirs and cap == 100:
        pairs += [
            (np.nan if value < 0 else value, own) for value, own in zip(theirs["coco"], ours["coco"], strict=True)
        ]
    elif "coco" in theirs:
        # With a higher cap, some tools give their first number at 100 and some at the cap. AR100 is in eighth place.
        nearest = min(ours["coco"][0], ours["uncapped"], key=lambda own: abs(own - theirs["coco"][0]))
        pairs += [(theirs["coco"][0], nearest), (theirs["coco"][7], ours["coco"][8])]
    # supervision pairs boxes by IoU and not by score, so its diagonal is close but not equal.
    close_diagonal = abs(theirs.get("hits", ours["hits"]) / ours["hits"] - 1) < 0.02
    if not close_diagonal or not all(np.isclose(*pair, rtol=0, atol=1e-9, equal_nan=True) for pair in pairs):
        raise SystemExit(f"{name} disagrees.\nIts answer: {theirs}\nOurs: {ours}")


def side_by_side(names: list[str], kind: str, pair: tuple[Path, Path], cap: int, *flags: str) -> dict[str, Timing]:
    command = [*COMMAND, "run", *pair, *JSON_ONLY, *flags]
    timings = {US: replace(time_tool(US, kind, pair, cap), process=with_children(run_process(command), command))}
    for name in names:
        timings[name] = time_tool(name, kind, pair, cap)
        if timings[name].answer:
            check_agreement(name, timings[name].answer, timings[US].answer, cap)
    return timings


def boxes(folder: Path, workloads: list[str], peers: list[str]) -> None:
    timings, from_parquet = {}, []
    for name in workloads:
        workload = WORKLOADS[name]
        dataset = generate(workload)
        pair = files.write_coco(dataset, folder, polygons=name != "dense")
        tables = files.write_parquet(dataset, folder)
        del dataset
        timings[name] = side_by_side(peers, "bbox", pair, workload.predictions_per_image if name == "dense" else 100)
        run = run_process([*COMMAND, "run", *tables, *JSON_ONLY])
        if abs(json.loads(run.output)["mean"]["f1"] - timings[name][US].answer["f1"]) > 1e-9:
            raise SystemExit("Parquet and JSON disagree.")
        from_parquet.append(run)

    def rows(tools: list[str], value) -> dict[str, list[float | None]]:
        return {
            tool: [timings[name][tool].process and value(timings[name][tool]) for name in workloads] for tool in tools
        }

    evaluators = [US, *(name for name in peers if name != "supervision")]
    in_memory = rows([US, *peers], lambda timing: timing.in_memory)
    _print("Data in memory, seconds", workloads, in_memory, {"fastest evaluator / detect-eval": US})
    parquet = f"{US} from Parquet"
    whole = rows(evaluators, lambda timing: timing.process.seconds) | {parquet: [run.seconds for run in from_parquet]}
    ratios = {"fastest peer / detect-eval": US, "fastest peer / detect-eval from Parquet": parquet}
    _print("Whole process from JSON, seconds", workloads, whole, ratios)
    if {"coco", "coco-x10"} <= timings.keys():
        once, tenfold = timings["coco"][US], timings["coco-x10"][US]
        print(f"\nTen times the size takes {tenfold.in_memory / once.in_memory:.1f}x in memory", end="")
        print(f" and {tenfold.process.seconds / once.process.seconds:.1f}x as a process.")
    peak = rows(evaluators, lambda timing: timing.process.peak_bytes / 1e9)
    _print("Peak memory from JSON, GB", workloads, peak, {"leanest peer / detect-eval": US}, missing="-")


def _print(title: str, columns: list[str], rows: dict, ratios: dict[str, str], missing: str = shown(None)) -> None:
    rivals = [values for name, values in rows.items() if not name.startswith((US, "supervision"))]
    best = [min(filter(None, column)) for column in zip(*rivals, strict=True)]
    lines = [[name, *(missing if value is None else shown(value) for value in values)] for name, values in rows.items()]
    for label, ours in ratios.items():
        lines.append([f"**{label}**", *(f"**{peer / own:.2f}x**" for peer, own in zip(best, rows[ours], strict=True))])
    print_table(title, ["", *columns], lines)


def shapes(folder: Path) -> None:
    dataset = generate(replace(WORKLOADS["coco"], images=1_000))
    lines = []
    for geometry, kind, write, peers in [
        ("mask", "segm", files.write_masks, ["hotcoco", "ultrafast-pycocotools", "pycocotools"]),
        ("rotated", "obb", files.write_rotated, ["hotcoco"]),
    ]:
        timings = side_by_side(peers, kind, write(dataset, folder), 100, "--geometry", geometry)
        ours = timings[US]
        for name, timing in timings.items():
            pairs = (timing.in_memory, ours.in_memory), (timing.process.seconds, ours.process.seconds)
            lines.append(
                [f"{geometry}: {name}", *(cell for its, own in pairs for cell in (shown(its), f"{its / own:.2f}x"))]
            )
    header = ["", "in memory, s", "its time / ours", "whole process, s", "its time / ours"]
    print_table(f"Masks and rotated boxes, {len(dataset.predictions):,} predictions", header, lines)
