"""The runs that the page's tests look at."""

import detect_eval as de
from tests.real_data import REAL, ROOT

SAMPLE = ROOT / "sample_data"
PHOTOS = REAL / "d2-medwaste"


def sample(**options):
    return de.evaluate(SAMPLE / "ground_truth.json", SAMPLE / "predictions.json", **{"resamples": 0} | options)


def photos(**options):
    truth, predictions = PHOTOS / "data/test/_annotations.coco.json", PHOTOS / "output/coco_instances_results.json"
    return de.evaluate(truth, predictions, resamples=0, **options)
