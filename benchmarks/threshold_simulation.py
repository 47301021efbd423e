"""Do the chosen thresholds keep their promises on fresh images?

    python -m benchmarks.threshold_simulation [floors] [intervals] [per-class] [--trials N]

Each trial draws a new sample from a known population, runs the evaluator on it, and looks up what the threshold really
gives. Prints Markdown tables, and exits with status 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Iterator
from functools import cache

import numpy as np

from benchmarks.threshold_population import Population, Truth
from detect_eval.evaluation import evaluate_dataset
from detect_eval.geometry import geometry_of
from detect_eval.matching.first_pass import match
from detect_eval.metrics.counts import Ranking
from detect_eval.options.run import Options
from detect_eval.thresholds.choice import choose

SEED = 2026
SIZES = (100, 300, 1000)
POPULATIONS = {"independent": Population(), "clustered": Population(clustered=True)}
MANY_CLASSES = Population(classes=80, objects_per_image=7)
# Both populations have a ceiling of 0.94 on precision.
FLOORS = [
    *(("min_precision", floor) for floor in (0.8, 0.92, 0.942)),
    ("min_recall", 0.7),
    ("max_false_alarms_per_image", 0.75),
]
WELL_UNDER_THE_CEILING = ("min_precision", 0.8)

MOST_BROKEN = 0.05
MOST_RECALL_LOST = 0.05
LEAST_COVERAGE = 0.90
MOST_F1_LOST = 0.005
CLEAR_F1_GAIN = 0.01

Row = tuple[dict[str, object], bool]
truth_of = cache(Truth)


def ranked_samples(population: Population, images: int, trials: int) -> Iterator[Ranking]:
    for trial in range(trials):
        dataset = population.dataset(images, [SEED, images, trial])
        yield Ranking.of(match(dataset, geometry_of(dataset, Options()), Options()))


def floor_trial(ranking: Ranking, truth: Truth, option: str, limit: float, by: str) -> tuple[bool, bool, float]:
    """Whether the floor was claimed, whether it was claimed and is broken, and the true recall."""
    choice = choose(ranking, Options(**{option: limit}, floor_by=by))
    pooled = truth.at(choice.threshold).pooled
    holds = {
        "min_precision": pooled.precision >= limit,
        "min_recall": pooled.recall >= limit,
        "max_false_alarms_per_image": pooled.fp / truth.images <= limit,
    }[option]
    return not choice.shortfalls, not choice.shortfalls and not holds, float(pooled.recall)


def floors(trials: int) -> Iterator[Row]:
    for name, population in POPULATIONS.items():
        for images in SIZES:
            outcomes = [
                [
                    [floor_trial(ranking, truth_of(population), *floor, by) for by in ("bound", "estimate")]
                    for floor in FLOORS
                ]
                for ranking in ranked_samples(population, images, trials)
            ]
            for floor, (ours, naive) in zip(FLOORS, np.mean(outcomes, axis=0), strict=True):
                (claimed, broken, recall), (_, naively_broken, naive_recall) = ours, naive
                row = {
                    "Errors": name,
                    "Images": images,
                    "Floor": f"{floor[0].replace('_', '-')} {floor[1]}",
                    "Claimed": f"{claimed:.1%}",
                    "Broken": f"{broken:.1%}",
                    "Broken by the estimate": f"{naively_broken:.1%}",
                    "Recall against the estimate": f"{recall - naive_recall:+.3f}" if claimed > 0.9 else "-",
                }
                too_dear = (images, floor) == (300, WELL_UNDER_THE_CEILING) and naive_recall - recall > MOST_RECALL_LOST
                yield row, broken <= MOST_BROKEN and not too_dear


def intervals(trials: int) -> Iterator[Row]:
    for name, population in (POPULATIONS | {"80 classes": MANY_CLASSES}).items():
        truth = truth_of(population)
        best = max(np.arange(0.2, 0.8, 0.002), key=lambda threshold: truth.at(threshold).mean.f1)
        for images in SIZES:
            covered, errors = [], []
            for trial in range(trials):
                result = evaluate_dataset(population.dataset(images, [SEED, images, trial]), Options())
                found, true = result.deployment.uncertainty, truth.at(result.threshold).mean
                pairs = (found.f1, true.f1), (found.precision, true.precision), (found.recall, true.recall)
                covered.append([span.low <= value <= span.high for span, value in (*pairs, (found.threshold, best))])
                errors.append(
                    [found.f1.high - found.f1.low, result.mean.f1 - true.f1, found.cross_validated_f1 - true.f1]
                )
            coverage, (width, apparent, validated) = np.mean(covered, axis=0), np.mean(errors, axis=0)
            row = {
                "Population": name,
                "Images": images,
                **{
                    key: f"{share:.1%}"
                    for key, share in zip(("F1", "Precision", "Recall", "Threshold"), coverage, strict=True)
                },
                "F1 width": f"{width:.3f}",
                "Bias of F1": f"{apparent:+.3f}",
                "Bias of cross-validated F1": f"{validated:+.3f}",
            }
            yield row, coverage[0] >= LEAST_COVERAGE


def per_class(trials: int) -> Iterator[Row]:
    for classes, objects_per_image in ((5, 4.0), (80, 7.0)):
        for name, spread in (("alike", 0.0), ("differ", 1.0)):
            population = Population(classes=classes, objects_per_image=objects_per_image, class_spread=spread)
            truth = truth_of(population)
            for images in SIZES:
                outcomes = []
                for trial in range(max(trials // 5, 1)):
                    dataset = population.dataset(images, [SEED, images, trial])
                    result = evaluate_dataset(dataset, Options(per_class=True, resamples=0))
                    peaks = np.nan_to_num(result.class_optima.threshold, nan=result.threshold)
                    scores = [truth.at(point).mean.f1 for point in (result.threshold, result._choice.per_class, peaks)]
                    outcomes.append([*scores, result.deployment.per_class_verdict.deploy == "per-class"])
                single, ours, naive, advised = np.mean(outcomes, axis=0)
                row = {
                    "Classes": f"{classes}, {name}",
                    "Images": images,
                    "F1 of one threshold": f"{single:.3f}",
                    "`--per-class`": f"{ours - single:+.4f}",
                    "Each class's own peak": f"{naive - single:+.4f}",
                    "Per-class advised": f"{advised:.0%}",
                }
                yield row, ours - single >= (CLEAR_F1_GAIN if spread else -MOST_F1_LOST)


def main() -> None:
    studies = {"floors": floors, "intervals": intervals, "per-class": per_class}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"any of {', '.join(studies)}; default: all")
    parser.add_argument("--trials", type=int, default=500, help="per row; per-class takes a fifth as many")
    arguments = parser.parse_args()
    missed = 0
    for study in arguments.studies or studies:
        for number, (row, met) in enumerate(studies[study](arguments.trials)):
            if number == 0:
                print(f"\n| {' | '.join(row)} |\n|{'---|' * len(row)}")
            print(f"| {' | '.join(map(str, row.values()))} |{'' if met else ' MISSED'}", flush=True)
            missed += not met
    sys.exit(f"\n{missed} rows missed their target." if missed else 0)


if __name__ == "__main__":
    main()
