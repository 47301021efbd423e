"""The result of an evaluation."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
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
from detect_eval.messages import InputError, Note, counted, info, mention, messages, warning, warnings_first
from detect_eval.metrics.average_precision import AveragePrecision, average_precision
from detect_eval.metrics.benchmarks import MissRate, OptimalLRP, benchmark_matrix, benchmark_numbers, optimal_lrp
from detect_eval.metrics.counts import ClassCounts, Ranking, Scores
from detect_eval.metrics.curves import Curves
from detect_eval.metrics.matrix import ConfusionMatrix, detection_matrix
from detect_eval.options.declare import expanded, number, takes_options
from detect_eval.options.output import FigureKeywords, FigureOptions
from detect_eval.options.run import Options
from detect_eval.parallel import together
from detect_eval.plain import data_frame, note_records, plain, records
from detect_eval.statistics.sample import Measured
from detect_eval.thresholds.choice import choose
from detect_eval.thresholds.deployment import Deployment
from detect_eval.thresholds.objectives import ClassOptima, class_optima
from detect_eval.version import __version__

if TYPE_CHECKING:
    import pandas as pd

    from detect_eval.explain.explanation import Explanation

FORMAT_VERSION = 1
# Fewer predictions than this may share one score by chance.
_MIN_PREDICTIONS_FOR_TIE_WARNING = 10
# A smaller difference between AP with and without max detections is not worth showing.
_MIN_UNCAPPED_DIFFERENCE = 0.002


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """The evaluation of one detector on one data set, as `evaluate` returns it.

    Every number comes from one matching of predictions to objects. Per-class arrays have shape (n_classes,) and follow
    `classes`. Undefined values are NaN. The *operating point* is the chosen threshold, or one for each class.

    Examples
    --------
    >>> import detect_eval as de
    >>> result = de.evaluate("sample_data/ground_truth.json", "sample_data/predictions.json")
    >>> result.threshold, round(result.mean.f1, 3), result.per_class.tp.tolist()
    (0.45, 0.862, [176, 125, 129, 124])
    """

    options: Options
    """The options that it was evaluated with."""
    ap: AveragePrecision
    """AP by class."""
    details: Details
    """Internal: the matching and the choice of threshold, for the package's own use."""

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
        """The minimum IoU of a match, in the matrix and the curves."""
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
        """The metrics that the protocol's official tool reports, under its names, such as "APr", "MR" or "mAP50-95"."""
        return read_only(benchmark_numbers(self.details.ranking, self.ap, self.miss_rate))

    @cached_property
    def benchmark_matrix(self) -> ConfusionMatrix | None:
        """Under an Ultralytics protocol, the matrix as Ultralytics counts it. Otherwise, and on a cluster, None."""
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
        """The optimal localisation-recall-precision (LRP) error of each class, with its components."""
        return optimal_lrp(self.details.ranking)

    def confusion_matrix(self, threshold: float | Mapping[str, float] | None = None) -> ConfusionMatrix:
        """Return the confusion matrix, with a background class for misses and false alarms.

        Parameters
        ----------
        threshold : float, dict of str to float, or None
            A confidence threshold, or one for each class name. By default, the run's operating point.

        Returns
        -------
        ConfusionMatrix
            Its `counts` have shape (n_classes + 1, n_classes + 1). Rows are predictions, columns are the ground truth,
            and the background is last.
        """
        if threshold is None:
            return self._matrix
        try:
            if isinstance(threshold, Mapping):
                point: float | Floats = np.array([_finite(threshold[name]) for name in self.classes])
            else:
                point = _finite(threshold)
        except KeyError as error:
            raise InputError(
                f"There is no threshold for class {error}. Give one for each of `classes`.", code="unknown-class"
            ) from None
        except (TypeError, ValueError):
            raise InputError(
                f"A threshold is a finite number, or a dict of them by class, not {threshold!r}.", code="invalid-option"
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
        """The micro averages: the same metrics from the counts of all classes added up."""
        return self.per_class.micro

    @cached_property
    def curves(self) -> Curves:
        """Precision, recall and F1 at every threshold: `curves.mean`, `curves.micro` and `curves.per_class[name]`."""
        return Curves(self.details.ranking)

    @cached_property
    def class_optima(self) -> ClassOptima:
        """Each class's own F1-optimal threshold, and its F1 there."""
        return class_optima(self.details.ranking)

    @cached_property
    def deployment(self) -> Deployment:
        """Confidence intervals, the thresholds to store, and whether floors and requirements are met."""
        return Deployment(
            self.details.ranking,
            self.details.choice,
            self.per_class,
            self.ap,
            self.options,
            self._by_slice,
            partial(named_metrics, self),
        )

    @cached_property
    def explanation(self) -> "Explanation":
        """The boxes behind each cell, error types, slices and failure rules."""
        from detect_eval.explain.explanation import Explanation

        if self.details.dataset is None:
            raise InputError(
                "Explaining errors needs the boxes, which a result from a cluster does not keep. Evaluate without ",
                mention("scheduler"),
                ".",
                code="boxes-not-kept",
            )
        return Explanation(
            self.details.dataset,
            self.details.ranking,
            self.details.assignment,
            self.options,
            self.details.choice.sample,
        )

    def _by_slice(self, by: str, metric: str) -> Measured:
        return self.explanation.details.measured(by, metric)

    @property
    def diagnostics(self) -> tuple[Note, ...]:
        """What the user should know about this run, each with a code, a level and suggested options. Warnings first."""
        notes = (
            *self.details.matching.notes,
            *self._counting_notes(),
            *self.deployment.diagnostics,
            *self.details.added_notes,
        )
        return warnings_first(notes)

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of each of `diagnostics`."""
        return messages(self.diagnostics)

    def _counting_notes(self) -> Iterator[Note]:
        ranking = self.details.ranking
        if not ranking.objects.any():
            yield warning("no-objects", "There are no objects, so recall, AP and the best threshold are undefined.")
        elif len(ranking) == 0:
            yield warning("no-predictions", "There are no predictions: every object is missed and AP is 0.")
        elif not ranking.is_tp.any():
            message = "No prediction matches an object of its class, so no threshold is better than another."
            yield warning("no-true-positives", message)
        elif len(ranking) >= _MIN_PREDICTIONS_FOR_TIE_WARNING and ranking.score[0] == ranking.lowest_score:
            yield warning(
                "equal-scores",
                f"Every prediction has the score {ranking.score[0]:g}, so there is no threshold to choose, and "
                "AP depends on the order in the file. Save the predictions with the detector's own scores.",
            )
        if uncapped := differing_uncapped_ap(self):
            yield info(
                "max-detections-lower-ap",
                f"AP leaves out {counted(self.ap.over_cap, 'prediction')} beyond the protocol's limit of "
                f"{self.options.rules.max_detections_text}; with them, AP is {uncapped.mean:.4f}. "
                "The matrix and the curves count every prediction.",
            )
        yield from self.miss_rate.diagnostics

    def scalars(self, prefix: str = "", *, per_class: bool = False) -> dict[str, float]:
        """Return the main metrics as a flat dict, for a logger.

        Parameters
        ----------
        prefix : str
            Put in front of every key, such as "val/".
        per_class : bool
            Add keys such as "f1/cat", "precision/cat", "recall/cat" and "ap/cat".

        Returns
        -------
        dict of str to float
            Such as `{"map": 0.6, "f1": 0.86, ...}`. Undefined metrics are left out.
        """
        numbers = {"map": self.map, **self.benchmark, "threshold": self.threshold, **vars(self.mean)}
        numbers |= {f"micro_{name}": value for name, value in vars(self.micro).items()}
        if per_class:
            columns = {name: getattr(self.per_class, name) for name in vars(self.mean)} | {"ap": self.ap.per_class}
            for name, column in columns.items():
                numbers |= {f"{name}/{label}": value for label, value in zip(self.classes, column, strict=True)}
        return {prefix + name: value for name, value in plain(numbers).items() if value is not None}

    def to_pandas(self) -> "pd.DataFrame":
        """Return the results by class as a data frame. This needs pandas.

        Returns
        -------
        pandas.DataFrame
            Indexed by class name, with the columns that "per_class" has in metrics.json: "threshold", "objects", "tp",
            "fp", "fn", "precision", "recall", "f1", "ap", "ap50" and others. Undefined values are NaN.
        """
        return data_frame(self._class_columns(), self.classes)

    def _class_columns(self) -> dict[str, Any]:
        counts = self.per_class
        return {
            "threshold": self.details.choice.by_class,
            **{name: getattr(counts, name) for name in ("objects", "tp", "fp", "fn", "precision", "recall", "f1")},
            "ap": self.ap.per_class,
            "ap50": self.ap.per_class_50,
            "best_threshold": self.class_optima.threshold,
            "best_f1": self.class_optima.f1,
            "log_average_miss_rate": self.miss_rate.per_class,
            "optimal_lrp": self.lrp.error,
            **self.deployment.class_intervals.columns(),
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the content of metrics.json, as plain Python values with None for what is undefined."""
        # The second thread fills the caches of the properties that are read below.
        deployment, _ = together(
            self.deployment.to_dict,
            lambda: (self.class_optima, named_metrics(self), self.miss_rate.per_class, self.ap.without_cap),
            len(self.details.ranking),
        )
        overall = {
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
        per_class = records(name=self.classes, **self._class_columns())
        for record, benchmark in zip(per_class, records(**self.ap.class_numbers), strict=True):
            record["benchmark"] = benchmark
        content = {**plain(overall), "per_class": per_class, "matrix": cell_records(self._matrix)}
        if self.benchmark_matrix is not None:
            content["benchmark_matrix"] = cell_records(self.benchmark_matrix)
        content |= deployment
        if self.options.wants_explanation:
            content["errors"] = plain(self.explanation.to_dict())
        return content | note_records(self.diagnostics)

    # The text, figure and report layers import this module, so they load only when they are called.

    @takes_options(FigureOptions)
    def save(self, folder: str | PathLike[str], **options: Unpack[FigureKeywords]) -> list[Path]:
        """Write the files that `detect-eval run -o` writes.

        Parameters
        ----------
        folder : str or path
            It is created if need be. The files of an earlier run there are replaced, and no others.

        Returns
        -------
        list of Path
            The files that were written.
        """
        from detect_eval.report.folder import replaced_floor_notes, save_result

        replaced = replaced_floor_notes(self, expanded(folder))
        _, paths = save_result(self, expanded(folder), FigureOptions.of(options))
        for note in replaced:
            warnings.warn(note.message, stacklevel=2)
        return paths

    def __str__(self) -> str:
        from detect_eval.text.console import Console
        from detect_eval.text.summary import summary

        return summary(self, Console())

    def __repr__(self) -> str:
        return f"<Result: threshold {self.threshold}, mean F1 {self.mean.f1:.3f}, mAP {self.map:.3f}>"

    def _repr_html_(self) -> str:
        from detect_eval.text.paper import result_html

        return result_html(self)


def build_result(matching: Matching, options: Options, dataset: Dataset | None, images: Images | None = None) -> Result:
    """Choose the threshold and compute AP. `images` is needed only where there is no `dataset`."""
    ranking, options = Ranking.of(matching), replace(options, protocol=matching.protocol.name)
    images = images if dataset is None else dataset.images
    choice, ap = together(lambda: choose(ranking, options, images), lambda: average_precision(ranking), len(ranking))
    return Result(options=options, ap=ap, details=Details(ranking, choice, dataset))


def with_notes(result: Result, notes: Iterable[Note]) -> Result:
    """Return the result with further notes. To replace the added ones, replace `details.added_notes`."""
    return replace(result, details=replace(result.details, added_notes=(*result.details.added_notes, *notes)))


def named_metrics(result: Result) -> dict[str, float]:
    """Return the metrics other than precision, recall and F1 that a requirement or a table's column can name."""
    others = {"log_average_miss_rate": result.miss_rate.log_average, "optimal_lrp": result.lrp.mean["error"]}
    return result.benchmark | others


def differing_uncapped_ap(result: Result) -> AveragePrecision | None:
    """Return AP without the protocol's max detections, if that differs enough from `result.ap` to be shown."""
    uncapped = result.ap.without_cap
    return uncapped if uncapped and abs(uncapped.mean - result.map) >= _MIN_UNCAPPED_DIFFERENCE else None


def cell_records(matrix: ConfusionMatrix) -> list[dict[str, Any]]:
    """Return the non-zero cells of a matrix as metrics.json lists them."""
    return [{"predicted": cell.predicted, "truth": cell.truth, "count": cell.boxes} for cell in matrix.cells()]


def _finite(value: Any) -> float:
    return float(number().convert(value, Path()))
