"""The first images of the coin sample, and its ground truth for them."""

import json

import numpy as np
import pytest

from tests.command import SAMPLE, SAMPLE_PAIR

WHOLE = json.loads(SAMPLE_PAIR[0].read_text())
FOUND = json.loads(SAMPLE_PAIR[1].read_text())
NAMES = {category["id"] - 1: category["name"] for category in WHOLE["categories"]}


def truth_of(count):
    annotations = [record for record in WHOLE["annotations"] if record["image_id"] <= count]
    return WHOLE | {"images": WHOLE["images"][:count], "annotations": annotations}


def path_of(image):
    return SAMPLE / "images" / image["file_name"]


def of_image(records, image):
    return [record for record in records if record["image_id"] == image["id"]]


def corners_of(records):
    boxes = np.array([record["bbox"] for record in records], float).reshape(-1, 4)
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def about(expected, abs=1e-9):
    """The sample has no large objects, so two of COCO's numbers are NaN."""
    return pytest.approx(expected, abs=abs, nan_ok=True)
