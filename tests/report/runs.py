"""The runs that the report's tests look at. Each is evaluated once."""

import json
from functools import cache

import detect_eval as de
from tests.real_data import REAL, ROOT

SAMPLE = ROOT / "sample_data"
PHOTOS = REAL / "d2-medwaste"
PHOTO_LABELS = PHOTOS / "data/test/_annotations.coco.json"
PHOTO_PREDICTIONS = PHOTOS / "output/coco_instances_results.json"


@cache
def sample(**options):
    return de.evaluate(SAMPLE / "ground_truth.json", SAMPLE / "predictions.json", **{"resamples": 0} | options)


@cache
def sample_comparison(*models, **options):
    """By default "old" against "new"."""
    paths = {"old": SAMPLE / "predictions_baseline.json", "new": SAMPLE / "predictions.json"}
    chosen = {name: paths[name] for name in models or paths}
    return de.compare(SAMPLE / "ground_truth.json", chosen, **{"resamples": 50} | options)


@cache
def photos(**options):
    return de.evaluate(PHOTO_LABELS, PHOTO_PREDICTIONS, resamples=0, **options)


@cache
def photo_comparison():
    """The real detector against itself with every third prediction removed."""
    predictions = json.loads(PHOTO_PREDICTIONS.read_text())
    models = {"all": predictions, "fewer": [one for index, one in enumerate(predictions) if index % 3]}
    return de.compare(PHOTO_LABELS, models, resamples=20)
