"""Redraw docs/images/ from the sample and from synthetic data: `python -m docs.draw_gallery`."""

from dataclasses import replace
from io import BytesIO
from pathlib import Path

from matplotlib.axes import Axes
from PIL import Image

import detect_eval as de
from benchmarks.synthetic import WORKLOADS, Workload, generate
from detect_eval import plots
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.output import FigureOptions
from detect_eval.options.run import Options
from detect_eval.plots.catalogue import drawers
from detect_eval.plots.saving import figure_bytes

ROOT = Path(__file__).resolve().parents[1]
SAMPLE, IMAGES = ROOT / "sample_data", ROOT / "docs" / "images"
NAMES = ("自行车", "велосипед", "$5 & 10% off", "worker without a helmet")


def drawn(evaluated, **options) -> dict[str, Axes]:
    return {name: draw() for name, draw in drawers(evaluated, FigureOptions.of(options)).items()}


def gallery() -> dict[str, Axes]:
    truth = SAMPLE / "ground_truth.json"
    models = {"baseline": SAMPLE / "predictions_baseline.json", "improved": SAMPLE / "predictions.json"}
    coins = de.evaluate(truth, models["improved"])
    eighty, many = (evaluate_dataset(generate(WORKLOADS[name]), Options()) for name in ("coco", "long-tail"))
    named = evaluate_dataset(replace(generate(Workload(100, len(NAMES), 8, 25)), classes=NAMES), Options())
    return {
        **drawn(coins, figures="default,ap_curve,froc,error_types,examples", all_outputs=True),
        **{f"compare_{name}": ax for name, ax in drawn(de.compare(truth, models)).items()},
        "f1_marks": plots.f1_curve(coins, uncertainty_marks=True),
        "many_confusion_matrix": plots.confusion_matrix(many, figure_width="column", normalise="column"),
        "many_f1_curve": plots.f1_curve(eighty, highlight=["class 1", "class 60"]),
        "whole_matrix": plots.confusion_matrix(eighty, matrix_classes="all", figure_width="page", normalise="column"),
        "names": plots.confusion_matrix(named),
    }


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    for name, ax in gallery().items():
        # A palette keeps the repository small.
        image = Image.open(BytesIO(figure_bytes(ax, "png"))).convert("RGB")
        image = image.reduce(2) if name in ("names", "whole_matrix") else image
        image.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE).save(
            IMAGES / f"{name}.png", optimize=True
        )


if __name__ == "__main__":
    main()
