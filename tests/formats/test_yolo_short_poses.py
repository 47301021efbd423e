"""A row with one or two keypoints has as many numbers as a triangle or a rotated box."""

import numpy as np
import pytest

import detect_eval as de
from detect_eval.data.boxes import turned_corners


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
        corners = turned_corners(np.hstack([centre - size / 2, size]), rng.uniform(0, 7, count), centre)
        assert read(corners.reshape(-1, 8), tmp_path).corners is not None
