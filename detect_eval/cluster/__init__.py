"""Run the tasks on a Dask cluster. Every task can be repeated from the files, so a lost worker costs only time."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from operator import getitem
from pathlib import Path
from typing import Any

from detect_eval.data.dataset import Images
from detect_eval.matching.lanes import Matching
from detect_eval.messages import InputError, Option, info, mention
from detect_eval.options.declare import expanded
from detect_eval.options.run import Options
from detect_eval.result import Result, build_result, with_notes

# Dask serves HTTP even without a dashboard, so that address is set too.
ON_LOOPBACK: dict[str, Any] = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": logging.CRITICAL,
}
_ROWS_AT_ONCE = 1_000_000
_SAMPLE_ROWS = 500_000
_SECONDS_TO_CONNECT = 10
_NO_BOXES = (
    "On a cluster the boxes stay with the workers, so there is no table of boxes, error analysis or report page."
)


def evaluate_on_cluster(
    truth: Any, predictions: Any, options: Options, announce: Callable[[str], None]
) -> Result | None:
    """Evaluate Parquet predictions on the cluster. Return None if they are empty, and so need no cluster."""
    try:
        import distributed

        from detect_eval.cluster.tasks import pieces_of
    except ImportError:
        reason = ' needs Dask and pyarrow. Run `pip install "dask[distributed]" pyarrow`.'
        raise InputError(mention("scheduler"), reason, code="missing-package") from None
    if not isinstance(predictions, str | os.PathLike):
        problem = "With a scheduler, the predictions must be the path of a Parquet file or of a folder of them."
        raise InputError(problem, code="not-on-cluster")
    if options.wants_explanation:
        fix = " Leave out ", mention("explain"), " and the slicing options, or ", mention("scheduler"), "."
        raise InputError(_NO_BOXES, fix, code="not-on-cluster")
    if options.geometry in ("polygon", "mask"):
        problem = "Parquet tables hold only upright or rotated boxes. Leave out "
        raise InputError(problem, mention("geometry", options.geometry), ".", code="not-on-cluster")
    pieces = pieces_of(_absolute(predictions), options, _ROWS_AT_ONCE)
    if not pieces:
        return None

    announce("Connecting to the cluster")
    with _connected(distributed, str(options.scheduler)) as client:
        try:
            matched, images = _match_all(client, _absolute(truth), pieces, str(predictions), options, announce)
        except distributed.KilledWorker as error:
            raise InputError(
                f"Workers kept dying on the task {error.task}, most likely out of memory. Give them more, or write "
                f"the Parquet files in row groups of at most {_ROWS_AT_ONCE:,} rows.",
                code="cluster-failed",
            ) from None
    announce("Merging")
    result = build_result(Matching.concatenate(matched), options, None, images)
    return with_notes(result, [info("no-boxes-on-cluster", _NO_BOXES)])


def _match_all(
    client: Any, truth: Any, pieces: list[Any], name: str, options: Options, announce: Callable[[str], None]
) -> tuple[list[Matching], Images]:
    from detect_eval.cluster import tasks

    def submit(function: Callable[..., Any], *arguments: Any) -> Any:
        # Not pure: the files may have changed since another run with the same arguments.
        return client.submit(function, *arguments, pure=False)

    announce("Surveying the predictions")
    options = replace(
        options, **{name: _absolute(value) for name, value in vars(options).items() if isinstance(value, Path)}
    )
    surveys = [submit(tasks.survey, piece, options, _SAMPLE_ROWS // len(pieces)) for piece in pieces]
    planned = submit(tasks.plan, truth, surveys, name, options, _ROWS_AT_ONCE)
    join_plan, dataset = submit(getitem, planned, 0), submit(getitem, planned, 1)
    partitioning = submit(getitem, planned, 2).result()
    edges, partitions_of_piece = partitioning.edges, partitioning.partitions_of_piece

    announce("Matching on the workers")
    parts: list[list[Any]] = [[] for _ in edges[1:]]
    for piece, partitions in zip(pieces, partitions_of_piece, strict=True):
        rows = submit(tasks.split, piece, join_plan, edges, partitions, options)
        for index, partition in enumerate(partitions):
            parts[partition].append(submit(getitem, rows, index))
    matched = [
        submit(tasks.match_partition, dataset, partition_rows, range(*edges[index : index + 2]), options)
        for index, partition_rows in enumerate(parts)
    ]
    del parts, rows, planned, surveys  # Workers keep whatever the client still refers to.
    return [future.result() for future in matched], submit(getattr, dataset, "images").result()


@contextmanager
def _connected(distributed: Any, scheduler: str) -> Iterator[Any]:
    if scheduler.lower() == "local":
        local = {**ON_LOOPBACK, "threads_per_worker": 1}
        with distributed.LocalCluster(**local) as cluster, cluster.get_client() as client:
            yield client
        return
    try:
        client = distributed.Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Check the address, or pass ",
            Option("scheduler", "local"),
            ".",
            code="cluster-failed",
        ) from None
    with client:
        yield client


def _absolute(source: Any) -> Any:
    """Make a path absolute, since workers have another working directory."""
    return expanded(source).absolute() if isinstance(source, str | os.PathLike) else source
