"""How often a comparison calls a difference real: between equally good detectors, and where one is better.

python -m benchmarks.paired_bootstrap [TRIALS]
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.synthetic import Workload, generate
from detect_eval.comparison import compare_datasets
from detect_eval.data.dataset import Dataset
from detect_eval.options.compare import ComparisonOptions

SETTINGS = [(10, 4), (20, 4), (100, 4), (100, 80), (500, 80), (300, 1_203)]
"""Images and classes."""
LOSSES = {"baseline": 0.15, "equal": 0.15, "better": 0.08}


def variant(dataset: Dataset, seed: int, loss: float = 0.15) -> Dataset:
    """Another detector: it loses this share of the predictions on average, more in some images, and scores anew."""
    rng, predictions = np.random.default_rng([seed, 1]), dataset.predictions
    loss_in_image = rng.beta(2 * loss, 2 * (1 - loss), len(dataset.images))
    odds = predictions.score / (1 - predictions.score) * np.exp(rng.normal(0, 0.7, len(predictions)))
    kept = rng.random(len(predictions)) >= loss_in_image[predictions.image]
    return replace(dataset, predictions=replace(predictions, score=odds / (1 + odds)).take(kept))


def trial(images: int, classes: int, seed: int) -> list[bool]:
    """For F1 and for mAP: whether equals were called different, and whether the better one was called better."""
    dataset = generate(Workload(images, classes, 7.3, 20), seed)
    models = {name: variant(dataset, 3 * seed + n, loss) for n, (name, loss) in enumerate(LOSSES.items())}
    equal, better = compare_datasets(models, ComparisonOptions(seed=seed)).against_baseline
    return [
        *(gain.verdict in ("better", "worse") for gain in (equal.f1, equal.map)),
        *(gain.verdict == "better" for gain in (better.f1, better.map)),
    ]


def main(trials: int = 200) -> None:
    print("images  classes   equals called different (F1, mAP)   better one called better (F1, mAP)")
    for images, classes in SETTINGS:
        shares = np.mean([trial(images, classes, seed) for seed in range(trials)], axis=0)
        print(f"{images:>6,}  {classes:>7,}" + "".join(f"{share:>18.1%}" for share in shares), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
