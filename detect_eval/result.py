"""The result of an evaluation."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.dataset import Dataset, Images
from detect_eval.details import Details
from detect_eval.frozen import read_only
from detect_eval.matching.lanes import Matching
from detect_eval.matching.second_pass import assign
from detect_eval.messages import InputError, Note, counted, messages, warnings_first
from detect_eval.metrics.average_precision import AveragePrecision, average_precision
from detect_eval.metrics.benchmarks import MissRate, OptimalLRP, benchmark_matrix, benchmark_numbers, optimal_lrp
from detect_eval.metrics.counts import ClassCounts, Ranking, Scores
from detect_eval.metrics.curves import Curves
from detect_eval.metrics.matrix import ConfusionMatrix, detection_matrix
from detect_eval.options.declare import expanded, number, takes_options
from detect_eval.options.output import FigureKeywords, FigureOptions
from detect_eval.options.run import Options
from detect_eval.parallel import together
from detect_eval.plain import note_records, plain, records
from detect_eval.statistics.sample import Measured
from detect_eval.thresholds.choice import choose
from detect_eval.thresholds.deployment import Deployment
from detect_eval.thresholds.objectives import ClassOptima, class_optima
from detect_eval.version import __version__

if TYPE_CHECKING:
    from detect_eval.explain.explanation import Explanation

FORMAT_VERSION = 1
_MANY_PREDICTIONS = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """Everything about one detector on one data set, from one matching. Per-class arrays follow `classes`."""

    options: Options
    """The options that it was evaluated with."""
    ap: AveragePrecision
    """AP by class."""
    details: Details
    """Internal: the matching and the choice of threshold, for the package's own use."""
    _added_notes: tuple[Note, ...] = ()

    @classmethod
    def _of(
        cls, matching: Matching, options: Options, dataset: Dataset | None, images: Images | None = None
    ) -> "Result":
        """`images` stands in for the data set's, where the boxes were not kept."""
        ranking, options = Ranking.of(matching), replace(options, protocol=matching.protocol.name)
        images = images if dataset is None else dataset.images
        choice, ap = together(
            lambda: choose(ranking, options, images), lambda: average_precision(ranking), len(ranking)
        )
        return cls(options=options, ap=ap, details=Details(ranking, choice, dataset))

    @property
    def classes(self) -> tuple[str, ...]:
        """The evaluated classes' names."""
        return self.details.matching.classes

    @property
    def geometry(self) -> str:
        """The kind of shape that was compared, such as "box"."""
        return self.details.matching.geometry

    @property
    def threshold(self) -> float | None:
        """The confidence threshold to deploy. None if there are no predictions, or no objects, to choose it from."""
        return self.details.choice.threshold

    @property
    def iou(self) -> float:
        """The least IoU of a match, in the matrix and the curves."""
        return self.options.iou

    @property
    def coco(self) -> dict[str, float]:
        """COCO's twelve numbers, from "AP" to "ARl", or its ten for keypoints; NaN where undefined."""
        return self.ap.coco

    @property
    def map(self) -> float:
        """Mean AP under the run's protocol."""
        return self.ap.mean

    @cached_property
    def benchmark(self) -> dict[str, float]:
        """The protocol's own numbers under its own tool's names, such as "APr", "MR" or "mAP50-95"."""
        return read_only(benchmark_numbers(self.details.ranking, self.ap, self.miss_rate))

    @cached_property
    def benchmark_matrix(self) -> ConfusionMatrix | None:
        """Under the Ultralytics protocols, the matrix that it draws, from a matching of its own. None on a cluster."""
        return (
            None
            if self.details.dataset is None
            else benchmark_matrix(self.details.dataset, self.details.matching, self.options.threshold)
        )

    @cached_property
    def miss_rate(self) -> MissRate:
        """The miss rate against false alarms per image, and its log-average."""
        return MissRate(self.details.ranking)

    @cached_property
    def lrp(self) -> OptimalLRP:
        """Optimal LRP by class, with its parts."""
        return optimal_lrp(self.details.ranking)

    def confusion_matrix(self, threshold: float | Mapping[str, float] | None = None) -> ConfusionMatrix:
        """The matrix at the run's operating point, at another threshold, or at a threshold for each class name."""
        if threshold is None:
            return self._matrix
        try:
            if isinstance(threshold, Mapping):
                point: float | Floats = np.array([_finite(threshold[name]) for name in self.classes])
            else:
                point = _finite(threshold)
        except KeyError as error:
            raise InputError(f"There is no threshold for class {error}. Give one for each of `classes`.") from None
        except (TypeError, ValueError):
            raise InputError(
                f"A threshold is a finite number, or a dict of them by class, not {threshold!r}."
            ) from None
        return detection_matrix(self.details.matching, assign(self.details.matching, point), point)

    @cached_property
    def _matrix(self) -> ConfusionMatrix:
        return detection_matrix(self.details.matching, self.details.assignment, self.details.operating_point)

    @property
    def per_class(self) -> ClassCounts:
        """TP, FP, FN, precision, recall and F1 at the operating point."""
        return self._matrix.per_class

    @property
    def mean(self) -> Scores:
        """Precision, recall and F1 at the operating point, averaged over the classes that have objects."""
        return self.per_class.mean

    @property
    def micro(self) -> Scores:
        """The same from the counts of all classes pooled."""
        return self.per_class.micro

    @cached_property
    def curves(self) -> Curves:
        """`curves.mean`, `curves.micro` and `curves.per_class[name]`."""
        return Curves(self.details.ranking)

    @cached_property
    def class_optima(self) -> ClassOptima:
        """Each class's own F1-optimal threshold, and its F1 there."""
        return class_optima(self.details.ranking)

    @cached_property
    def deployment(self) -> Deployment:
        """How far to trust the threshold, and whether the user's requirements are met."""
        return Deployment(
            self.details.ranking,
            self.details.choice,
            self.per_class,
            self.ap,
            self.options,
            self._by_slice,
            self._numbers,
        )

    @cached_property
    def explanation(self) -> "Explanation":
        """The boxes behind each cell, error types, slices and failure rules."""
        from detect_eval.explain.explanation import Explanation

        if self.details.dataset is None:
            raise InputError("Explaining errors needs the boxes, and this result was merged from compact parts.")
        return Explanation(
            self.details.dataset,
            self.details.ranking,
            self.details.assignment,
            self.options,
            self.details.choice.sample,
        )

    def _numbers(self) -> dict[str, float]:
        return self.benchmark | {
            "log_average_miss_rate": self.miss_rate.log_average,
            "optimal_lrp": self.lrp.mean["error"],
        }

    def _by_slice(self, by: str, metric: str) -> Measured:
        return self.explanation._measured(by, metric)

    @property
    def diagnostics(self) -> tuple[Note, ...]:
        """What the user should know about this run, each with a code, a level and suggested options. Warnings first."""
        notes: Any = (
            *self.details.matching.notes,
            *self._counting_notes(),
            *self.deployment.diagnostics,
            *self._added_notes,
        )
        return warnings_first(notes)

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of each of `diagnostics`."""
        return messages(self.diagnostics)

    def _with_notes(self, notes: Iterable[Any]) -> "Result":
        return replace(self, _added_notes=(*self._added_notes, *notes))

    def _counting_notes(self) -> list[Any]:
        notes: list[Any] = []
        if not self.details.object_counts.any():
            notes.append("There are no objects to find, so recall, AP and the best threshold are undefined.")
        elif len(self.details.ranking) == 0:
            notes.append("There are no predictions: every object is missed and AP is 0 (pycocotools fails on this).")
        elif not self.details.ranking.is_tp.any():
            notes.append("No prediction matches an object of its class, so no threshold is better than another.")
        elif (
            len(self.details.ranking) >= _MANY_PREDICTIONS
            and self.details.ranking.score[0] == self.details.ranking.score[-1]
        ):
            notes.append(
                f"Every prediction has the score {self.details.ranking.score[0]:g}, so there is no threshold to choose, and "
                "AP depends on the order in the file. Save the predictions with the detector's own scores."
            )
        if self.ap.uncapped is not None and not math.isnan(self.ap.uncapped):
            notes.append(
                f"AP leaves out {counted(self.ap.over_cap, 'prediction')} past the cap of "
                f"{self.options.rules.max_detections_text}; with them, AP is {self.ap.uncapped:.4f}. "
                "The matrix and the curves count every prediction."
            )
        return notes + self.miss_rate._notes

    def scalars(self, prefix: str = "", *, per_class: bool = False) -> dict[str, float]:
        """The main numbers as a flat dict for any logger, such as `{"val/map": 0.6, ...}`. Undefined ones are left out.

        With `per_class`, also "f1/cat", "precision/cat", "recall/cat" and "ap/cat".
        """
        numbers = {"map": self.map, **self.benchmark, "threshold": self.threshold, **vars(self.mean)}
        numbers |= {f"micro_{name}": value for name, value in vars(self.micro).items()}
        if per_class:
            columns = {name: getattr(self.per_class, name) for name in vars(self.mean)} | {"ap": self.ap.per_class}
            for name, column in columns.items():
                numbers |= {f"{name}/{label}": value for label, value in zip(self.classes, column, strict=True)}
        return {prefix + name: value for name, value in plain(numbers).items() if value is not None}

    def to_dict(self) -> dict[str, Any]:
        """The content of metrics.json: plain Python values, with None for what is undefined."""
        counts, matrix = self.per_class, self._matrix
        deployment, _ = together(
            self.deployment.to_dict,
            lambda: (self.class_optima, self._numbers(), self.miss_rate.per_class, self.ap.without_cap),
            len(self.details.ranking),
        )
        head = {
            "format_version": FORMAT_VERSION,
            "detect_eval_version": __version__,
            "threshold": self.threshold,
            "iou": self.iou,
            "protocol": self.options.protocol,
            "matching": self.options.matching,
            "geometry": self.geometry,
            "images": self.details.image_count,
            "objects": self.details.object_counts.sum(),
            "predictions": len(self.details.ranking),
            "mean": self.mean,
            "micro": self.micro,
            "map": self.map,
            "coco": self.coco,
            "benchmark": self.benchmark,
            "uncapped_ap": self.ap.uncapped,
            "uncapped": self.ap.without_cap and self.ap.without_cap.numbers,
            "log_average_miss_rate": self.miss_rate.log_average,
            "optimal_lrp": self.lrp.mean,
        }
        per_class = records(
            name=self.classes,
            threshold=self.details.choice.by_class,
            **{name: getattr(counts, name) for name in ("objects", "tp", "fp", "fn", "precision", "recall", "f1")},
            ap=self.ap.per_class,
            ap50=self.ap.per_class_50,
            best_threshold=self.class_optima.threshold,
            best_f1=self.class_optima.f1,
            log_average_miss_rate=self.miss_rate.per_class,
            optimal_lrp=self.lrp.error,
            **self.deployment.class_intervals.columns(),
        )
        for record, own in zip(per_class, records(**self.ap.class_numbers), strict=True):
            record["benchmark"] = own
        own_matrix = {} if self.benchmark_matrix is None else {"benchmark_matrix": _cells(self.benchmark_matrix)}
        return {
            **plain(head),
            "per_class": per_class,
            "matrix": _cells(matrix),
            **own_matrix,
            **deployment,
            **({"errors": plain(self.explanation.to_dict())} if self.options.wants_explanation else {}),
            **note_records(self.diagnostics),
        }

    # Presentation sits above this module and loads only when asked for.

    @takes_options(FigureOptions)
    def save(self, folder: str | PathLike[str], **options: Unpack[FigureKeywords]) -> list[Path]:
        """Write all that `detect-eval run -o` writes, and return the paths."""
        from detect_eval.report.folder import save_result

        return save_result(self, expanded(folder), FigureOptions.of(options))[1]

    def __str__(self) -> str:
        from detect_eval.text.summary import summary

        return summary(self)

    def __repr__(self) -> str:
        return f"<Result: threshold {self.threshold}, mean F1 {self.mean.f1:.3f}, mAP {self.map:.3f}>"

    def _repr_html_(self) -> str:
        from detect_eval.text.paper import result_html

        return result_html(self)


def _cells(matrix: ConfusionMatrix) -> list[dict[str, Any]]:
    return [{"predicted": cell.predicted, "truth": cell.truth, "count": cell.boxes} for cell in matrix.cells()]


def _finite(value: Any) -> float:
    return float(number().convert(value, Path()))
