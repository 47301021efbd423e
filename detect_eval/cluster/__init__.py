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
from detect_eval.messages import Aside, InputError
from detect_eval.options.declare import expanded
from detect_eval.options.run import Options
from detect_eval.result import Result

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
    """None if the files hold no prediction, and so no work for a cluster."""
    try:
        import distributed

        from detect_eval.cluster.tasks import pieces_of
    except ImportError:
        raise InputError('--scheduler needs Dask and pyarrow. Run `pip install "dask[distributed]" pyarrow`.') from None
    if not isinstance(predictions, str | os.PathLike):
        raise InputError("With a scheduler, the predictions must be the path of a Parquet file or of a folder of them.")
    if options.wants_explanation:
        raise InputError(f"{_NO_BOXES} Leave out --explain and the slicing options, or run without --scheduler.")
    if options.geometry in ("polygon", "mask"):
        raise InputError(f"Parquet tables hold only upright or rotated boxes. Leave out --geometry {options.geometry}.")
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
                f"the Parquet files in row groups of at most {_ROWS_AT_ONCE:,} rows."
            ) from None
    announce("Merging")
    return replace(Result._of(Matching.concatenate(matched), options, None, images), _added_notes=(Aside(_NO_BOXES),))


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
    edges, runs_of_piece = partitioning.edges, partitioning.runs_of_piece

    announce("Matching on the workers")
    parts: list[list[Any]] = [[] for _ in edges[1:]]
    for piece, runs in zip(pieces, runs_of_piece, strict=True):
        rows = submit(tasks.split, piece, join_plan, edges, runs, options)
        for place, run in enumerate(runs):
            parts[run].append(submit(getitem, rows, place))
    matched = [
        submit(tasks.match_run, dataset, own, range(*edges[run : run + 2]), options) for run, own in enumerate(parts)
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
            f"No Dask scheduler answers at {scheduler} ({error}). Check the address, or use `local`."
        ) from None
    with client:
        yield client


def _absolute(source: Any) -> Any:
    """Workers have another working directory."""
    return expanded(source).absolute() if isinstance(source, str | os.PathLike) else source
