"""Fifty million predictions on a local Dask cluster whose workers are capped at 4 GB."""

import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from benchmarks.files import arrow_table
from benchmarks.synthetic import WORKLOADS, generate
from benchmarks.timing import COMMAND, Table, run_once, shown

SHARDS, FILES_A_SHARD = 10, 5


def write_data_set(folder: Path) -> tuple[Path, Path]:
    """Ten times "coco-x10". Each image's rows are scattered over five files."""
    import pyarrow.parquet as pq

    truth, results = folder / "cluster_truth", folder / "cluster_results"
    truth.mkdir(), results.mkdir()
    for shard in range(SHARDS):
        dataset = generate(WORKLOADS["coco-x10"], seed=shard)
        first_image = 1 + shard * len(dataset.images)
        pq.write_table(
            arrow_table(dataset.objects, first_image, iscrowd=dataset.objects.crowd), truth / f"{shard}.parquet"
        )
        for part in range(FILES_A_SHARD):
            rows = dataset.predictions.take(np.arange(part, len(dataset.predictions), FILES_A_SHARD))
            pq.write_table(arrow_table(rows, first_image, score=rows.score), results / f"{shard}-{part}.parquet")
    return truth, results


def cluster(folder: Path) -> Iterator[Table]:
    from distributed import LocalCluster

    from detect_eval.cluster import ON_LOOPBACK

    command = [*COMMAND, "run", *write_data_set(folder), "--json"]
    workers, done, peak = os.cpu_count(), threading.Event(), [0]
    with LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit="4GB", **ON_LOOPBACK) as local:
        processes = [psutil.Process(nanny.pid) for nanny in local.workers.values()]

        def watch() -> None:
            while not done.wait(0.05):
                peak[0] = max(peak[0], *(process.memory_info().rss for process in processes))

        threading.Thread(target=watch, daemon=True).start()
        shared = run_once([*command, "--scheduler", local.scheduler_address], limit=900)
        done.set()
    alone = run_once(command, limit=900)
    answers = [json.loads(run.output) | {"notes": None, "diagnostics": None} for run in (shared, alone)]
    if answers[0] != answers[1]:
        raise SystemExit("The cluster disagrees with one process.")
    rows = [
        [f"{workers} workers", shown(shared.seconds), f"{shared.peak_bytes / 1e9:.1f}", f"{peak[0] / 1e9:.1f}"],
        ["one process", shown(alone.seconds), f"{alone.peak_bytes / 1e9:.1f}", "-"],
    ]
    yield Table("cluster", ["", "Seconds", "Peak of the command, GB", "Peak of a worker, GB"], rows)
