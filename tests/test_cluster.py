"""A real Dask cluster on loopback gives the single-process result."""

import json
import os
import socket
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import LocalCluster, WorkerPlugin

import detect_eval as de
import detect_eval.cluster
from benchmarks.files import arrow_table, write_coco
from benchmarks.synthetic import Workload, generate
from tests.command import SAMPLE_PAIR, codes, refused, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **detect_eval.cluster.ON_LOOPBACK) as cluster,
        cluster.get_client() as client,
    ):
        yield client


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Rows shuffled over five files, so that every image spans them; tied scores; images with no predictions."""
    folder = tmp_path_factory.mktemp("cluster")
    dataset = generate(Workload(120, 6, 5, 30, crowd_share=0.05))
    rows = replace(dataset.predictions, score=dataset.predictions.score.round(2))
    rows = rows.take(np.random.default_rng(0).permutation(np.flatnonzero(rows.image % 40 > 2)))
    (folder / "parts").mkdir()
    for number, own in enumerate(np.split(np.arange(len(rows)), [1, 1, 900, 2500])):
        part = rows.take(own)
        pq.write_table(arrow_table(part, score=part.score), folder / "parts" / f"{number}.parquet", row_group_size=300)
    return write_coco(dataset, folder, polygons=False)[0], folder / "parts"


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(detect_eval.cluster, "_ROWS_AT_ONCE", 500)
    monkeypatch.setattr(detect_eval.cluster, "_SAMPLE_ROWS", 1000)


def assert_same(on_cluster, alone):
    assert on_cluster.details.dataset is None
    assert sorted(codes(on_cluster)) == sorted([*codes(alone), "no-boxes-on-cluster"])
    without_notes = {"notes": None, "diagnostics": None}
    assert on_cluster.to_dict() | without_notes == alone.to_dict() | without_notes
    assert on_cluster.confusion_matrix(0.02).cells() == alone.confusion_matrix(0.02).cells()


def test_groups_carry_through(client, files):
    truth = json.loads(files[0].read_text())
    truth["images"] = [image | {"video_id": number // 8} for number, image in enumerate(truth["images"])]
    on_cluster = de.evaluate(truth, files[1], scheduler=client.scheduler.address, min_recall=0.3)
    assert on_cluster.to_dict()["groups"] == {"by": "video_id", "count": 15}
    assert_same(on_cluster, de.evaluate(truth, files[1], min_recall=0.3))


def test_equal_frame_numbers_of_two_videos_are_never_merged(client, tmp_path):
    box = {"frame": [0], "x1": [0.0], "y1": [0.0], "x2": [9.0], "y2": [9.0], "label": ["cat"]}
    for video in "ab":
        pq.write_table(pa.table(box | {"video": [video], "score": [0.9]}), tmp_path / f"{video}.parquet")
    with refused("'a' and 'b'", code="not-on-cluster"):
        de.evaluate(pa.table(box), tmp_path, scheduler=client.scheduler.address)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"protocol": "voc", "iou": 0.3},
        {"matching": "class-blind"},
        {"per_class": True, "class_map": {"class 2": "class 1"}},
        {"only_classes": "class 1,class 3", "ignore_regions": True, "min_size": 30, "region": [[0, 0], [1, 0], [0, 1]]},
        {"class_agnostic": True},
    ],
)
def test_results_equal_those_of_one_process(client, files, options):
    assert_same(de.evaluate(*files, scheduler=client.scheduler.address, **options), de.evaluate(*files, **options))


def test_a_worker_lost_midway_changes_nothing(client, files, tmp_path):
    marker = tmp_path / "died"

    class DieOnce(WorkerPlugin):
        """Ends the first worker process to finish matching a partition, with all that it holds."""

        def transition(self, key, start, finish, **_):
            if finish == "memory" and str(key).startswith("match_partition") and not marker.exists():
                marker.touch()
                os._exit(1)

    client.register_plugin(DieOnce(), name="die-once")
    result = de.evaluate(*files, scheduler=client.scheduler.address)
    assert marker.exists()
    assert_same(result, de.evaluate(*files))


def test_the_command_starts_a_local_cluster_and_writes_the_folder(files, tmp_path):
    outcome = run("run", *files, "--scheduler", "local", "--json", "-o", tmp_path, "--figure-formats", "png")
    assert outcome.json()["matrix"] == de.evaluate(*files).to_dict()["matrix"]
    assert (tmp_path / "f1_curve.png").exists()


def test_a_bad_row_on_a_worker_is_a_message(client, files, tmp_path):
    rows = generate(Workload(120, 6, 5, 10)).predictions
    rows.score[700] = np.nan
    pq.write_table(arrow_table(rows, score=rows.score), tmp_path / "bad.parquet", row_group_size=300)
    with refused(r"bad.parquet \(after its first 600 rows\), row 101", code="not-finite"):
        de.evaluate(files[0], tmp_path / "bad.parquet", scheduler=client.scheduler.address)


def test_a_piece_whose_class_names_all_look_like_numbers(client, tmp_path):
    truth = pa.table(
        {"image": ["a", "b"], "class": ["50", "stop"], "xmin": [0, 0], "ymin": [0, 0], "xmax": [9, 9], "ymax": [9, 9]}
    )
    for row in range(2):
        pq.write_table(truth.slice(row, 1).append_column("score", [[0.9]]), tmp_path / f"{row}.parquet")
    assert_same(de.evaluate(truth, tmp_path, scheduler=client.scheduler.address), de.evaluate(truth, tmp_path))


def test_other_formats_are_refused():
    with refused("predictions.json", code="not-on-cluster"):
        de.evaluate(*SAMPLE_PAIR, scheduler="local")


def test_a_scheduler_that_does_not_answer_is_a_message(files, monkeypatch):
    monkeypatch.setattr(detect_eval.cluster, "_SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with refused("127.0.0.1", code="cluster-failed"):
            de.evaluate(*files, scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
