"""How often a comparison calls a difference real: between equally good detectors, and where one is better.

python -m benchmarks.paired_bootstrap images|video|seeds [TRIALS [FIRST_SEED]]
"""

import sys
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.synthetic import Workload, generate
from benchmarks.threshold_population import of_units
from detect_eval.comparison import compare_runs
from detect_eval.data.dataset import Dataset
from detect_eval.options.compare import ComparisonOptions

LOSSES = {"baseline": 0.15, "equal": 0.15, "better": 0.08}
# A fifth of the default, for time. The degrees of freedom allow for it.
RESAMPLES = 40


def compared(models: dict, **options):
    """Compare models, given a data set for each, or a list of them for its seeds."""
    runs = {name: own if isinstance(own, list) else [own] for name, own in models.items()}
    named = {name: {f"seed{n}": run for n, run in enumerate(own)} for name, own in runs.items()}
    return compare_runs(named, ComparisonOptions.of(options))


def variant(dataset: Dataset, seed, loss: float = 0.15, clip: np.ndarray | None = None) -> Dataset:
    """Another detector: it loses this share of the predictions on average, more in some images, and scores anew.

    Given each image's `clip`, it is whole clips in which it loses more or less.
    """
    rng, predictions = np.random.default_rng([*np.atleast_1d(seed), 1]), dataset.predictions
    loss_in_image = rng.beta(2 * loss, 2 * (1 - loss), len(dataset.images))[slice(None) if clip is None else clip]
    odds = predictions.score / (1 - predictions.score) * np.exp(rng.normal(0, 0.7, len(predictions)))
    kept = rng.random(len(predictions)) >= loss_in_image[predictions.image]
    return replace(dataset, predictions=replace(predictions, score=odds / (1 + odds)).take(kept))


def copied(dataset: Dataset, times: np.ndarray) -> Dataset:
    """Repeat each image so many times, under consecutive numbers."""
    return of_units(dataset, np.repeat(np.arange(len(times)), times)[:, None])


def on_images(images: int, classes: int, seed: int) -> dict:
    dataset = generate(Workload(images, classes, 7.3, 20), seed)
    return {name: variant(dataset, 3 * seed + n, loss) for n, (name, loss) in enumerate(LOSSES.items())}


def on_video(clips: int, lengths: str, scenes: str, groups: str, seed: int) -> dict:
    """Clips of about 10 frames. A still one repeats its scene; a moving one shares only how well each model does."""
    rng = np.random.default_rng([seed, 2])
    frames = np.full(clips, 10) if lengths == "equal" else np.ceil(rng.lognormal(1.75, 1, clips)).astype(int)
    clip = np.repeat(np.arange(clips), frames)
    dataset = generate(Workload(clips if scenes == "still" else len(clip), 4, 5, 12), seed)
    dataset = copied(dataset, frames) if scenes == "still" else dataset
    if groups == "declared":
        dataset = replace(dataset, images=replace(dataset.images, fields={"video_id": clip.tolist()}))
    return {name: variant(dataset, 3 * seed + n, clip=clip) for n, name in enumerate(("baseline", "equal"))}


def with_seeds(images: int, classes: int, runs: int, seed_spread: float, seed: int) -> dict:
    """A model's runs share its hard images. Each loses a further share, 6% give or take `seed_spread`."""
    rng = np.random.default_rng([seed, 3])
    return {
        name: [variant(model, [seed, n, run], np.clip(rng.normal(0.06, seed_spread), 0.001, 1)) for run in range(runs)]
        for n, (name, model) in enumerate(on_images(images, classes, seed).items())
    }


def verdicts(make, seed: int) -> list[bool]:
    """Whether there was no test; then for F1 and mAP, whether equals were called different and a better one better."""
    equal, *better = compared(make(seed), seed=seed, resamples=RESAMPLES).against_baseline
    return [
        equal.f1.verdict == "not tested",
        *(gain.verdict in ("better", "worse") for gain in (equal.f1, equal.map)),
        *(gain.verdict == "better" for pair in better for gain in (pair.f1, pair.map)),
    ]


TABLES = {
    "images": (on_images, ["Images", "Classes"], [(10, 4), (20, 4), (100, 4), (100, 80), (500, 80), (300, 1_203)]),
    "video": (
        on_video,
        ["Clips", "Lengths", "Scenes", "Groups"],
        [
            (clips, lengths, scenes, groups)
            for groups, scenes in (("declared", "still"), ("undeclared", "still"), ("undeclared", "moving"))
            for clips in (10, 20, 30)
            for lengths in ("equal", "unequal")
        ],
    ),
    "seeds": (
        with_seeds,
        ["Images", "Classes", "Seeds", "Their spread"],
        [
            *((100, 4, runs, spread) for runs, spread in ((3, 0), (2, 0.03), (3, 0.03), (5, 0.03))),
            *((images, classes, 3, 0.03) for images, classes in ((500, 80), (300, 1_203))),
        ],
    ),
}


def main(table: str, trials: str = "300", first_seed: str = "1000") -> None:
    make, columns, settings = TABLES[table]
    columns = [*columns, "Not tested", "Equals called different: F1", "mAP"]
    if table != "video":
        columns += ["Better one called better: F1", "mAP"]
    print(f"| {' | '.join(columns)} |\n|{'--:|' * len(columns)}")
    for setting in settings:
        seeds = range(int(first_seed), int(first_seed) + int(trials))
        shares = np.mean([verdicts(partial(make, *setting), seed) for seed in seeds], axis=0)
        print(f"| {' | '.join([*map(str, setting), *(f'{share:.1%}' for share in shares)])} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
