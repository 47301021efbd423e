"""Small synthetic data for the tests of reading and joining."""

import json

import numpy as np

import detect_eval as de
from detect_eval.data.dataset import Dataset, Detections, Images, Objects
from detect_eval.joining import join
from detect_eval.options.reading import ReadingOptions

CLASSES = ("ant", "bee", "cat", "dog")


def scene(images=12, classes=CLASSES, seed=0):
    """Three objects an image, each found closely with its own class; and one stray prediction an image."""
    rng = np.random.default_rng(seed)
    image = np.repeat(np.arange(images, dtype=np.int32), 4)
    label = rng.permutation(np.arange(len(image)) % len(classes)).astype(np.int32)
    size = rng.integers(40, 200, (len(image), 2))
    box = np.hstack([2 + rng.integers(0, (636, 476) - size), size]).astype(float)
    real = np.arange(len(image)) % 4 < 3
    none = np.zeros(real.sum(), bool)
    return Dataset(
        classes=tuple(classes),
        images=Images(
            ids=list(range(1, images + 1)),
            names=[f"img_{number:03}.jpg" for number in range(1, images + 1)],
            sizes=np.tile([640.0, 480.0], (images, 1)),
        ),
        objects=Objects(image=image[real], label=label[real], box=box[real], crowd=none, ignored=none),
        predictions=Detections(
            image=image,
            label=label,
            box=box + rng.integers(-2, 3, box.shape) / 2,
            score=((rng.permutation(len(image)) + 1) / (len(image) + 1)).round(5),
        ),
    )


def joined(truth, predictions, keep_segments=False, **options):
    inputs = de.read_ground_truth(truth, **options), de.read_predictions(predictions, **options)
    return join(*inputs, ReadingOptions.of(options), keep_segments=keep_segments)


def listed(data, rows):
    """Each row as (image, class name, box, score), in an order that does not depend on the file."""
    score = getattr(rows, "score", np.zeros(len(rows)))
    names = [data.classes[label] for label in rows.label]
    return sorted(zip(rows.image.tolist(), names, rows.box.round(3).tolist(), score.tolist(), strict=True))


def assert_same(found, expected):
    assert len(found.images) == len(expected.images)
    assert listed(found, found.objects) == listed(expected, expected.objects)
    assert listed(found, found.predictions) == listed(expected, expected.predictions)


def save(path, content):
    """Text as it is, and anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def folder_of(path, **files):
    for stem, text in files.items():
        save(path / f"{stem}.txt", text)
    return path


def coco_truth(*annotations, images=({"id": 1},), categories=("cat", "dog")):
    usual = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 10, 10]}
    return {
        "images": list(images),
        "categories": [{"id": number, "name": name} for number, name in enumerate(categories, 1)],
        "annotations": [{"id": number, **usual, **own} for number, own in enumerate(annotations, 1)],
    }


def result(**fields):
    return {"image_id": 1, "category_id": 1, "bbox": [0, 0, 10, 10], "score": 0.9, **fields}


def note_codes(data):
    """The codes of the notes of a joined data set."""
    return [note.code for note in data.notes]
