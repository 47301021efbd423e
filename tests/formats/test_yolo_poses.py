"""YOLO's poses, whose rows are as long as polygons."""

import numpy as np
import pytest

import detect_eval as de
from detect_eval.data.boxes import rotated_corners
from tests.command import refused
from tests.formats.scenes import folder_of, save


def read(rows, folder):
    np.savetxt(folder / "a.txt", np.column_stack([np.zeros(len(rows)), rows]), fmt="%.6g")
    return de.read_ground_truth(folder).rows


@pytest.mark.parametrize("keypoints", [1, 2])
def test_short_poses_are_boxes(keypoints, tmp_path):
    rng = np.random.default_rng(0)
    centre, size = rng.uniform(0.2, 0.8, (12, 2)), rng.uniform(0.05, 0.3, (12, 2))
    points = [centre + size * rng.uniform(-0.5, 0.5, (12, 2)) for _ in range(keypoints)]
    rows = read(np.hstack([centre, size, *points]), tmp_path)
    assert rows.corners is None and rows.segments is None
    np.testing.assert_allclose(rows.box[:, 2:], size, atol=1e-6)


@pytest.mark.parametrize("largest", [0.05, 0.2, 0.5])
def test_rotated_boxes_are_not_taken_for_poses(largest, tmp_path):
    rng = np.random.default_rng(0)
    for count in [1, 3, 6, 12, 50] * 4:
        centre, size = rng.uniform(0.36, 0.64, (count, 2)), rng.uniform(0.01, largest, (count, 2))
        corners = rotated_corners(np.hstack([centre - size / 2, size]), rng.uniform(0, 7, count), centre)
        assert read(corners.reshape(-1, 8), tmp_path).corners is not None


def poses(count, width, folder, *ending, spread=0.5):
    """Subjects that fill the frame, so that even the size, read as a point, lies in the box."""
    rng = np.random.default_rng(count)
    centre, size = rng.uniform(0.45, 0.55, (8, 2)), rng.uniform(0.5, 0.7, (8, 2))
    points = (centre[:, None] + size[:, None] * rng.uniform(-spread, spread, (8, count, 2))).round(5)
    third = rng.uniform(0, 1, (8, count)) if ending else np.full((8, count), 2)
    rows = np.hstack([np.zeros((8, 1)), centre, size, np.dstack([points, third])[..., :width].reshape(8, -1)])
    folder_of(folder, **{f"{n}": " ".join(f"{x:g}" for x in (*row, *ending)) for n, row in enumerate(rows)})
    return points


@pytest.mark.parametrize("ending", [(0.9,), (0.9, 1), (0.9, 4)])
@pytest.mark.parametrize(("count", "width"), [(1, 3), (2, 2), (3, 2), (4, 3), (17, 3), (17, 2), (24, 3), (24, 2)])
def test_kpt_shape_says_how_both_inputs_are_read(count, width, ending, tmp_path):
    points = poses(count, width, tmp_path / "labels")
    poses(count, width, tmp_path / "found", *ending)
    settings = save(tmp_path / "data.yaml", f"val: images\nnames: [dog]\nkpt_shape: [{count}, {width}]")
    for truth in (settings, tmp_path / "labels"):
        data = de.evaluate(truth, tmp_path / "found", image_sizes="100x100").details.dataset
        np.testing.assert_allclose(data.predictions.box, data.objects.box)
        assert data.predictions.score.tolist() == [0.9] * 8
        for rows in (data.objects, data.predictions):
            np.testing.assert_allclose(rows.keypoints[..., :2], points * 100)


@pytest.mark.parametrize("spread", [0.02, 0.5, 1.5])
@pytest.mark.parametrize(("count", "width"), [(17, 3), (17, 2), (24, 3)])
def test_poses_are_told_from_their_own_rows_however_wrong_they_are(count, width, spread, tmp_path):
    points = poses(count, width, tmp_path, 0.9, spread=spread)
    np.testing.assert_allclose(de.read_predictions(tmp_path).rows.keypoints[..., :2], points)


@pytest.mark.parametrize("corners", [5, 8, 17, 38])
def test_outlines_with_equally_many_corners_stay_outlines(corners, tmp_path):
    angle = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    rows = [(0.5 + radius * np.column_stack([np.cos(angle), np.sin(angle)])).ravel() for radius in (0.05, 0.1, 0.3)]
    assert read(np.array(rows), tmp_path).segments is not None


def test_a_data_yaml_gives_the_sigmas_and_unlabelled_points(tmp_path):
    folder_of(tmp_path / "labels", a="0 0.5 0.5 0.2 0.2 0.5 0.4 -1 -1\n0 0.5 0.5 0.2 0.2")
    head = "val: images\nnames: [dog]\nkpt_shape: "
    truth = de.read_ground_truth(save(tmp_path / "data.yaml", head + "[2, 2]\nkpt_oks_sigmas: [0.1, 0.2]"))
    assert truth.facts["keypoint_sigmas"] == (0.1, 0.2)
    assert truth.rows.keypoints[..., 2].tolist() == [[1, 0], [0, 0]]
    with refused("a.txt, line 1.*kpt_shape", code="invalid-record"):
        de.read_ground_truth(save(tmp_path / "data.yaml", head + "[3, 2]"))
    for faulty in ("17", "[2, 4]", "[2, 2]\nkpt_oks_sigmas: [0.1]", "[2, 2]\nkpt_oks_sigmas: [0.1, 0]"):
        with refused("data.yaml.*kpt_shape", code="invalid-data-yaml"):
            de.read_ground_truth(save(tmp_path / "data.yaml", head + faulty))


def test_poses_without_scores_are_refused(tmp_path):
    poses(17, 3, tmp_path)
    with refused("save_conf", code="no-scores"):
        de.read_predictions(tmp_path)
