"""Synthetic results with any number of classes and any names."""

from dataclasses import replace
from functools import cache

from benchmarks.synthetic import Workload, generate
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.output import FigureOptions
from detect_eval.options.run import Options
from detect_eval.plots.catalogue import drawers

NAMES = {
    "plain": ["person", "car", "traffic light", "dog", "bicycle", "fire hydrant", "bus"],
    "words": ["worker without a helmet", "speed_limit_120_km_h", "stop", "pedestrian crossing ahead"],
    "long": [
        "vehicle/commercial/articulated lorry with a refrigerated trailer, seen from behind",
        "vehicle/commercial/articulated lorry with a flatbed trailer, seen from behind",
        "Donaudampfschifffahrtsgesellschaftskapitänsmütze",
        "WWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWW",
    ],
    "scripts": ["自行车", "велосипед", "Fußgänger é", "横断歩道の標識", "자전거", "ποδήλατο"],
    "markup": ["$5 and $10", "_hidden", "50% & up", "=1+1", r"\alpha^{2} <b>", "two\nlines"],
}


def names(kind, count):
    listed = NAMES[kind]
    return tuple(listed[n % len(listed)] + (f" {n}" if n >= len(listed) else "") for n in range(count))


@cache
def dataset(classes, kind="plain", images=150):
    return replace(generate(Workload(images, classes, 8, 25)), classes=names(kind, classes))


@cache
def result(classes, kind="plain", images=150, **options):
    return evaluate_dataset(dataset(classes, kind, images), Options.of({"resamples": 20} | options))


def figures(evaluated, **options):
    """What the output folder would hold, by name."""
    return {name: draw() for name, draw in drawers(evaluated, FigureOptions.of(options)).items()}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]
