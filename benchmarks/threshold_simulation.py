"""Do the chosen thresholds keep their promises on fresh images?

    python -m benchmarks.threshold_simulation [STUDY ...] [--trials N]

Each trial draws a new sample from a known population, runs the evaluator on it, and looks up what the threshold really
gives. It prints Markdown tables, and exits with status 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.threshold_population import POOL_IMAGES, Population, Truth, Video, clip_lengths, of_units
from detect_eval.data.dataset import Dataset
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from detect_eval.result import Result
from detect_eval.thresholds.choice import Choice, choose
from detect_eval.thresholds.floors import MAX_GROWTH, Shortfall

SEED = 2026
SIZES = (100, 300, 1000)
POPULATIONS = {"independent": Population(), "clustered": Population(clustered=True)}
MANY_CLASSES = Population(classes=80, objects_per_image=7)
# Both populations have a ceiling of 0.94 on precision.
FLOORS = [
    *(("min_precision", floor) for floor in (0.8, 0.92, 0.942, 0.95)),
    ("min_recall", 0.7),
    ("max_false_alarms_per_image", 0.75),
]
WELL_UNDER_THE_CEILING = ("min_precision", 0.8)

MOST_BROKEN = {"declared": 0.05, "undeclared": 0.10}
MOST_RECALL_LOST = 0.05
LEAST_COVERAGE = 0.90
MOST_F1_LOST = 0.005
CLEAR_F1_GAIN = 0.01
MOST_WRONG = {"declared": 0.07, "undeclared": 0.10}
MOST_WIDTH_LOST = 0.05
LEAST_MET_WITH_MORE = 0.5

FRAMES = 600
VIDEOS = {"scenes change": Video(), "scenes last": Video(frames_per_scene=10_000)}
# The number of clips, and how unequal their lengths are.
CLIPS = [(60, 0), (30, 0), (60, 1), (30, 1), (20, 0), (20, 1), (10, 0), (10, 1)]
GROUP_FLOORS = [("min_precision", 0.75), ("min_recall", 0.65), ("max_false_alarms_per_image", 1.0)]
# Each with its number of clips, how unequal their lengths are, and its number of frames.
OTHER_VIDEOS = {
    "camera trap, bursts of 3": (Video(Population(3, 0.5, clustered=True), 3, 1.0, 0.2), 300, 0, 900),
    "20 classes, scenes of 8 frames": (Video(Population(20, 7, class_spread=0.5), 8, 0.5), 40, 0.7, 1500),
    "one class, crowded": (Video(Population(1, 20, misplaced=0.02), 25, 0.6, 0.8), 35, 1.2, 1000),
    "bad clips fail whole": (Video(Population(2, 2, misplaced=0.12, clustered=True), 10_000, 0.3), 50, 0.5, 800),
    "weak correlation": (Video(Population(8, 3), 1, 0.25), 30, 0.5, 600),
    "one long video": (Video(Population(4, 5), 5, 0.7, drift=0.95), 1, 0, 2000),
}

Row = tuple[dict[str, object], bool]
truth_of = cache(Truth)


def samples(population: Population, images: int, trials: int) -> Iterator[Result]:
    return (evaluate_dataset(population.dataset(images, [SEED, images, trial]), Options()) for trial in range(trials))


def choice_under(result: Result, **options: object) -> Choice:
    """Choose again under other options, without matching again."""
    return choose(result.details.ranking, replace(result.options, **options), result.details.dataset.images)


def floor_trial(result: Result, truth: Truth, option: str, limit: float, by: str = "bound") -> tuple[bool, bool, float]:
    """Return whether the floor was met, whether it was met and is false, and the true recall."""
    choice = choice_under(result, **{option: limit}, floor_by=by)
    micro = truth.at(choice.threshold).pooled
    holds = {
        "min_precision": micro.precision >= limit,
        "min_recall": micro.recall >= limit,
        "max_false_alarms_per_image": micro.fp / truth.images <= limit,
    }[option]
    return not choice.shortfalls, not choice.shortfalls and not holds, float(micro.recall)


def floors(trials: int) -> Iterator[Row]:
    for name, population in POPULATIONS.items():
        for images in SIZES:
            outcomes = [
                [
                    [floor_trial(result, truth_of(population), *floor, by) for by in ("bound", "estimate")]
                    for floor in FLOORS
                ]
                for result in samples(population, images, trials)
            ]
            for floor, (ours, naive) in zip(FLOORS, np.mean(outcomes, axis=0), strict=True):
                (met, broken, recall), (_, naively_broken, naive_recall) = ours, naive
                row = {
                    "Errors": name,
                    "Images": images,
                    "Floor": f"{floor[0].replace('_', '-')} {floor[1]}",
                    "Met": f"{met:.1%}",
                    "Broken": f"{broken:.1%}",
                    "Broken by the estimate": f"{naively_broken:.1%}",
                    "Recall against the estimate": f"{recall - naive_recall:+.3f}" if met > 0.9 else "-",
                }
                too_costly = (images, floor) == (
                    300,
                    WELL_UNDER_THE_CEILING,
                ) and naive_recall - recall > MOST_RECALL_LOST
                yield row, broken <= MOST_BROKEN["declared"] and not too_costly


def intervals(trials: int) -> Iterator[Row]:
    for name, population in (
        POPULATIONS | {"80 classes": MANY_CLASSES, "1 class, clustered": Population(1, clustered=True)}
    ).items():
        truth = truth_of(population)
        best = max(np.arange(0.2, 0.8, 0.002), key=lambda threshold: truth.at(threshold).mean.f1)
        for images in SIZES:
            covered, errors = [], []
            for result in samples(population, images, trials):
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
                    scores = [
                        truth.at(point).mean.f1 for point in (result.threshold, result.details.operating_point, peaks)
                    ]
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


def clip_words(clips: int, sigma: float) -> str:
    return f"{clips}, unequal" if sigma else str(clips)


def video_rows(name: str, video: Video, clips: int, sigma: float, frames: int, trials: int) -> Iterator[Row]:
    truth = truth_of(video)
    for kind in ("declared", "undeclared") if clips > 1 else ("undeclared",):
        outcomes, naive = [], []
        for trial in range(trials):
            seed = [SEED, clips, frames, trial]
            dataset = video.dataset(clip_lengths(clips, frames, sigma, seed), seed, declared=kind == "declared")
            result = evaluate_dataset(dataset, Options())
            found, true = result.deployment.uncertainty, truth.at(result.threshold).mean
            spans = [(getattr(found, key), getattr(true, key)) for key in ("f1", "precision", "recall") if found]
            missed = [not span.low <= value <= span.high for span, value in spans] or [False] * 3
            floors = [floor_trial(result, truth, *floor) for floor in GROUP_FLOORS]
            if kind == "undeclared" and trial % 5 == 0:
                alone = evaluate_dataset(dataset, Options(groups="none")).deployment.uncertainty.f1
                naive.append(not alone.low <= true.f1 <= alone.high)
            outcomes.append([found is None, np.mean([met for met, *_ in floors]), *missed, *(f[1] for f in floors)])
        refused, met, *wrong = np.mean(outcomes, axis=0)
        row = {
            "Video": name,
            "Clips": clip_words(clips, sigma),
            "Groups": kind,
            "Interval misses": " / ".join(f"{100 * share:.1f}" for share in wrong[:3]),
            "Floor broken": " / ".join(f"{100 * share:.1f}" for share in wrong[3:]),
            "Floors met": f"{100 * met:.0f}",
            "No interval": f"{100 * refused:.1f}",
            "F1 misses by image": f"{100 * np.mean(naive):.0f}" if naive else "",
        }
        covers = 1 < clips < 30 or max(wrong[:3]) <= MOST_WRONG[kind]
        yield row, covers and max(wrong[3:]) <= MOST_BROKEN[kind]


def groups(trials: int) -> Iterator[Row]:
    for name, video in VIDEOS.items():
        for clips, sigma in CLIPS:
            yield from video_rows(name, video, clips, sigma, FRAMES, trials if clips >= 30 else max(trials // 2, 1))


def other_video(trials: int) -> Iterator[Row]:
    for name, setting in OTHER_VIDEOS.items():
        yield from video_rows(name, *setting, trials)


def independent(trials: int) -> Iterator[Row]:
    """What looking for groups costs where there are none, against a bootstrap of single images with no widening."""
    for name, population in POPULATIONS.items():
        for images in SIZES:
            outcomes = []
            for result in samples(population, images, trials):
                alone = evaluate_dataset(result.details.dataset, Options(groups="none"))
                ours, plain = (each.deployment.uncertainty.f1 for each in (result, alone))
                widths = ours.high - ours.low, (plain.high - plain.low) / alone.details.choice.sample.size.widening
                outcomes.append([result.deployment.groups.by != "none", *widths])
            grouped, width, plain_width = np.mean(outcomes, axis=0)
            row = {
                "Errors": name,
                "Images": images,
                "Taken for dependent": f"{grouped:.1%}",
                "Width": f"{width / plain_width - 1:+.1%}",
            }
            yield row, width <= plain_width * (1 + MOST_WIDTH_LOST)


def rules(trials: int) -> Iterator[Row]:
    """Each clip gets a weather at random. It changes nothing, so a rule about it, or about any box, is false."""
    for name, video in VIDEOS.items():
        for clips, sigma in CLIPS[:4]:
            row: dict[str, object] = {"Video": name, "Clips": clip_words(clips, sigma)}
            shares = {}
            for kind in ("declared", "undeclared", "by image"):
                seeds = ([SEED, clips, trial] for trial in range(max(trials // 5, 1)))
                shares[kind] = np.mean(
                    [has_weather_rule(video, clip_lengths(clips, FRAMES, sigma, s), s, kind) for s in seeds]
                )
            yield (
                row | {kind.capitalize(): f"{share:.1%}" for kind, share in shares.items()},
                all(shares[k] <= most for k, most in MOST_WRONG.items()),
            )


def has_weather_rule(video: Video, lengths: np.ndarray, seed: list[int], kind: str) -> bool:
    weather = np.random.default_rng(seed).choice(["sun", "rain", "fog"], len(lengths)).repeat(lengths)
    with TemporaryDirectory() as folder:
        path = Path(folder, "weather.csv")
        path.write_text("file_name,weather\n" + "".join(f"{frame},{value}\n" for frame, value in enumerate(weather)))
        options = Options(image_metadata=path, groups="none" if kind == "by image" else "auto")
        found = evaluate_dataset(video.dataset(lengths, seed, declared=kind == "declared"), options).explanation.rules
    return any(condition.feature == "weather" for rule in found for condition in rule.conditions)


def parts(trials: int) -> Iterator[Row]:
    """The intervals of single classes."""
    settings = {
        "5 classes, 100 images": (Video(), 100, 0, 100),
        "80 classes, 300 images": (Video(MANY_CLASSES), 300, 0, 300),
        "5 classes, 30 clips": (VIDEOS["scenes change"], 30, 0, FRAMES),
        "5 classes, 30 unequal clips, scenes last": (VIDEOS["scenes last"], 30, 1, FRAMES),
    }
    for name, (video, clips, sigma, frames) in settings.items():
        true, missed = truth_of(video).at(0.5), []
        for seed in ([SEED, clips, trial] for trial in range(trials)):
            dataset = video.dataset(clip_lengths(clips, frames, sigma, seed), seed)
            found = evaluate_dataset(dataset, Options(threshold=0.5)).deployment.class_intervals
            pairs = [(getattr(found, key), getattr(true, key)) for key in ("f1", "precision", "recall")]
            missed.append(
                [((ends[:, 0] > value) | (ends[:, 1] < value))[~np.isnan(ends[:, 0])].mean() for ends, value in pairs]
            )
        shares = np.mean(missed, axis=0)
        row = {"Data": name} | {
            key: f"{share:.1%}" for key, share in zip(("F1", "Precision", "Recall"), shares, strict=True)
        }
        yield row, shares.max() <= MOST_WRONG["declared"]


def scene(trials: int) -> Iterator[Row]:
    """Precision in a scene with more empty images than the sample has."""
    population = Population(classes=2, objects_per_image=1.5, clustered=True)
    pool = population.draw(POOL_IMAGES, 2**31)
    is_empty = np.bincount(pool.object_image, minlength=pool.images) == 0
    for share, floor in ((0.6, 0.8), (0.9, 0.4), (0.99, 0.05)):
        weight = np.where(is_empty, share / (1 - share) * (~is_empty).sum() / is_empty.sum(), 1)[pool.image]
        order = np.argsort(-pool.score)
        rising, precision = -pool.score[order], np.cumsum(pool.target[order] >= 0) / np.cumsum(weight[order])
        for images in SIZES[1:]:
            outcomes = []
            for trial in range(trials):
                dataset = population.dataset(images, [SEED, images, trial])
                best, floored = (
                    evaluate_dataset(dataset, Options(empty_share=share, average="micro", min_precision=limit))
                    for limit in (None, floor)
                )
                at_best, at_floor = precision[np.searchsorted(rising, [-best.threshold, -floored.threshold]) - 1]
                span, met = best.deployment.scene.precision, not floored.details.choice.shortfalls
                outcomes.append([not span.low <= at_best <= span.high, met, met and at_floor < floor])
            missed, met, broken = np.mean(outcomes, axis=0)
            row = {
                "Empty share": share,
                "Images": images,
                "Interval misses": f"{missed:.1%}",
                "Floor": floor,
                "Met": f"{met:.1%}",
                "Broken": f"{broken:.1%}",
            }
            yield row, missed <= MOST_WRONG["declared"] and broken <= MOST_BROKEN["declared"]


def flawless(trials: int) -> Iterator[Row]:
    """The highest precision floor that a detector without any error meets."""
    for objects_per_image in (1.0, 4.0, 20.0):
        population = Population(objects_per_image=objects_per_image)
        datasets = (population.draw(1000, [SEED, trial]).flawless().dataset(5) for trial in range(max(trials // 5, 1)))
        best = [evaluate_dataset(data, Options(min_precision=1)).deployment.unmet_floors[0].best for data in datasets]
        row = {"Objects an image": objects_per_image, "Lowest floor shown on 1,000 images": f"{min(best):.4f}"}
        yield row, min(best) >= 0.99


def more_labels(trials: int) -> Iterator[Row]:
    """Where a floor is not met and N more images or clips are advised: is it met with N more?"""
    video = VIDEOS["scenes change"]
    settings = [
        ("independent", 100, "min_precision", 0.88),
        ("independent", 300, "min_precision", 0.92),
        ("clustered", 100, "min_precision", 0.86),
        ("clustered", 300, "min_precision", 0.9),
        ("clustered", 300, "min_precision", 0.96),
        ("clustered", 100, "min_recall", 0.83),
        ("clustered", 100, "max_false_alarms_per_image", 0.02),
        ("clips", 10, "min_precision", 0.9),
        ("clips", 10, "min_recall", 0.84),
    ]
    for name, count, option, limit in settings:
        outcomes, floor = [], {option: limit}
        for trial in range(trials):
            seed, most = [SEED, count, trial], (MAX_GROWTH + 2) * count
            pool = video.dataset(np.full(most, 10), seed) if name == "clips" else POPULATIONS[name].dataset(most, seed)
            shortfalls = partial(unmet_floors, pool, np.arange(len(pool.images)).reshape(most, -1), Options(**floor))
            outcomes += forecast_outcome(shortfalls, count)
        row = {"Data": f"{count} {name}", "Floor": f"{option.replace('_', '-')} {limit}"}
        yield forecast_row(row, outcomes, trials)


def unmet_floors(pool: Dataset, units: Sequence[np.ndarray], options: Options, count: int) -> Sequence[Shortfall]:
    """Evaluate the first `count` units, each of which lists the images of a clip, or one image."""
    return evaluate_dataset(of_units(pool, units[:count]), options).deployment.unmet_floors


def forecast_outcome(shortfalls: Callable[[int], Sequence[Shortfall]], count: int) -> list[tuple[bool, int, bool]]:
    """Return nothing if the floor is met on `count` images or clips. Otherwise: whether it is called reachable, N (0 if
    there is none), and whether it is met on N more."""
    outcomes = []
    for shortfall in shortfalls(count):
        more = shortfall.more_groups or shortfall.more_images or 0
        outcomes.append((shortfall.reachable, more, more > 0 and not shortfalls(count + more)))
    return outcomes


def forecast_row(row: dict[str, object], outcomes: list[tuple[bool, int, bool]], trials: int) -> Row:
    advised = [(more, met) for _, more, met in outcomes if more]
    met = np.mean([met for _, met in advised]) if advised else np.nan
    row |= {
        "Not met": f"{len(outcomes) / trials:.0%}",
        "Called out of reach": sum(not reachable for reachable, *_ in outcomes),
        "Over ten times": sum(reachable and not more for reachable, more, _ in outcomes),
        "N given": len(advised),
        "Median N": f"{np.median([more for more, _ in advised]):.0f}" if advised else "-",
        "Met with N more": f"{met:.0%}" if advised else "-",
    }
    return row, not met < LEAST_MET_WITH_MORE


def run_studies(studies: Sequence[Callable[[int], Iterator[Row]]], description: str) -> None:
    """Print a table for each study that the command line names, and exit with status 1 if a row misses its target."""
    by_name = {study.__name__.replace("_", "-"): study for study in studies}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"any of {', '.join(by_name)}; default: all")
    parser.add_argument("--trials", type=int, default=300, help="per row; the slowest studies take fewer")
    arguments = parser.parse_args()
    missed = 0
    for name in arguments.studies or by_name:
        for number, (row, met) in enumerate(by_name[name](arguments.trials)):
            if number == 0:
                print(f"\n| {' | '.join(row)} |\n|{'---|' * len(row)}")
            print(f"| {' | '.join(map(str, row.values()))} |{'' if met else ' MISSED'}", flush=True)
            missed += not met
    sys.exit(f"\n{missed} rows missed their target." if missed else 0)


if __name__ == "__main__":
    run_studies(
        (floors, flawless, more_labels, intervals, per_class, groups, other_video, independent, rules, parts, scene),
        __doc__,
    )
