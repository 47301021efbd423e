"""The result of a comparison, and the paired bootstrap behind it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from detect_eval.arrays import Floats, Ints, defined_mean
from detect_eval.frozen import Frozen
from detect_eval.messages import InputError
from detect_eval.metrics.average_precision import Integral
from detect_eval.metrics.matrix import ConfusionMatrix
from detect_eval.options.compare import ComparisonOptions
from detect_eval.options.declare import expanded, takes_options
from detect_eval.options.output import FigureKeywords, FigureOptions
from detect_eval.plain import plain, records
from detect_eval.result import FORMAT_VERSION, Result
from detect_eval.statistics.resampling import FEWEST_IMAGES, Gain, Resampler, SampleSize, in_blocks
from detect_eval.statistics.weighted_ap import WeightedAP
from detect_eval.version import __version__

# The numbers and examples in which notes of one kind differ.
_PARTICULARS = re.compile(r"\d[\d,.]*|\([^)]*\)")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Difference(Frozen):
    """`model` minus `baseline`, each at its own best threshold. Per-class arrays follow the comparison's `classes`."""

    model: str
    baseline: str
    f1: Gain
    """In mean F1."""
    map: Gain
    class_f1: Floats
    """NaN for a class without objects."""
    class_ap: Floats
    matrix: ConfusionMatrix
    """The difference of the two matrices, so its `counts` may be negative."""

    def __repr__(self) -> str:
        return f"Difference({self.model!r} - {self.baseline!r}, f1={self.f1}, map={self.map})"

    def to_dict(self) -> dict[str, Any]:
        return {
            **plain({"model": self.model, "baseline": self.baseline, "f1": self.f1, "map": self.map}),
            "per_class": records(name=self.matrix.classes, f1=self.class_f1, ap=self.class_ap),
            "matrix": [{"predicted": row, "truth": column, "count": n} for row, column, n in self.matrix.cells()],
        }


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Frozen):
    """Several models on one data set, each at its own best threshold. The first is the baseline."""

    options: ComparisonOptions
    results: Mapping[str, Result]
    """By model name. All have the same `classes`."""
    image_count: int
    resampled: Mapping[str, Floats]
    """By model name, as (resamples, 2): mean F1 and mAP on each resample of the images, the same for all models."""
    output_notes: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.results)

    @property
    def runs(self) -> Mapping[str, tuple[Result, ...]]:
        """By model name, a result for each seed."""
        return {name: (result,) for name, result in self.results.items()}

    @property
    def has_seeds(self) -> bool:
        """Whether any model has several runs."""
        return any(len(runs) > 1 for runs in self.runs.values())

    @property
    def baseline(self) -> Result:
        return self.results[self.names[0]]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.baseline.classes

    def difference(self, model: str | None = None, baseline: str | None = None) -> Difference:
        """`model` minus `baseline`. By default, the last model minus the first."""
        model, baseline = self.names[-1] if model is None else model, self.names[0] if baseline is None else baseline
        for name in {model, baseline} - self.results.keys():
            raise InputError(f"There is no model {name!r}. The models are: {', '.join(map(repr, self.names))}.")
        new, old = self.results[model], self.results[baseline]
        resampled = self.resampled[model] - self.resampled[baseline]
        return Difference(
            model=model,
            baseline=baseline,
            f1=self._sample_size.gain(new.mean.f1 - old.mean.f1, resampled[:, 0]),
            map=self._sample_size.gain(new.map - old.map, resampled[:, 1]),
            class_f1=np.where(old._ranking.objects > 0, new.per_class.f1 - old.per_class.f1, np.nan),
            class_ap=new.ap.per_class - old.ap.per_class,
            matrix=_minus(new.confusion_matrix(), old.confusion_matrix()),
        )

    @cached_property
    def differences(self) -> tuple[Difference, ...]:
        """Every model minus each earlier one; those against the baseline come first."""
        return tuple(self.difference(model, baseline) for baseline, model in combinations(self.names, 2))

    @property
    def against_baseline(self) -> tuple[Difference, ...]:
        return self.differences[: len(self.names) - 1]

    @property
    def is_tested(self) -> bool:
        """Whether the differences have intervals."""
        return self.options.resamples > 0 and self._sample_size.images >= FEWEST_IMAGES

    @cached_property
    def _sample_size(self) -> SampleSize:
        return SampleSize.of(self.baseline._matching)

    @property
    def notes(self) -> tuple[str, ...]:
        """The models' notes, each kind given once, and the comparison's own. `results` has every model's in full."""
        kinds: dict[str, list[tuple[str, str]]] = {}
        for name, result in self.results.items():
            for note in result.notes:
                kinds.setdefault(_PARTICULARS.sub("", note), []).append((name, note))
        notes = []
        for (first, note), *others in kinds.values():
            if len(others) == len(self.names) - 1 and all(other == note for _, other in others):
                notes.append(note)
            else:
                notes.append(f"{first}: {note}" + f" Likewise {', '.join(name for name, _ in others)}." * bool(others))
        if self.options.resamples and not self.is_tested:
            notes.append(
                f"Telling a gain from noise takes at least {FEWEST_IMAGES} images with objects, and this data has "
                f"{self._sample_size.images}. The differences have no intervals."
            )
        return (*notes, *self.output_notes)

    def to_dict(self) -> dict[str, Any]:
        """The content of the comparison's metrics.json: plain Python values, with None for what is undefined."""
        return {
            "format_version": FORMAT_VERSION,
            "detect_eval_version": __version__,
            **{name: getattr(self.options, name) for name in ("iou", "protocol", "matching", "resamples", "seed")},
            "geometry": self.baseline.geometry,
            "images": self.image_count,
            "baseline": self.names[0],
            "models": [{"name": name, **result.to_dict()} for name, result in self.results.items()],
            "differences": [difference.to_dict() for difference in self.differences],
            "notes": plain(self.notes),
        }

    # Presentation sits above this module and loads only when asked for.

    @takes_options(FigureOptions)
    def save(self, folder: str | PathLike[str], **options: Unpack[FigureKeywords]) -> list[Path]:
        """Write all that `detect-eval compare -o` writes, and return the paths."""
        from detect_eval.report.folder import comparison_files, with_font_notes
        from detect_eval.writing import write_folder

        figures = FigureOptions.of(options)
        return write_folder(expanded(folder), comparison_files(with_font_notes(self, figures), figures), "compare")

    def __str__(self) -> str:
        from detect_eval.text.comparison import comparison_summary

        return comparison_summary(self)

    def __repr__(self) -> str:
        return f"Comparison(models={list(self.names)}, classes={len(self.classes)})"

    def _repr_html_(self) -> str:
        from detect_eval.text.paper import comparison_html

        return comparison_html(self)


def _minus(new: ConfusionMatrix, old: ConfusionMatrix) -> ConfusionMatrix:
    cell, place = np.unique(np.concatenate([m.rows * m.size + m.columns for m in (new, old)]), return_inverse=True)
    values = np.bincount(place, np.concatenate([new.values, -old.values])).astype(np.int64)
    rows, columns = np.divmod(cell[values != 0], new.size)
    return replace(new, rows=rows, columns=columns, values=values[values != 0], threshold=None)


def resampled_scores(result: Result, resampler: Resampler, weights: Ints) -> Floats:
    """(resamples, 2): mean F1 at the result's own threshold, and mAP. NaN where no object was drawn."""
    if len(weights) == 0:
        return np.zeros((0, 2))
    applied, protocol = result._choice.applied, result.options.rules
    count = resampler.counter(result._ranking, -np.inf if applied is None else applied)
    ap = WeightedAP.of(result._ranking)

    def score(block: Ints) -> Floats:
        counts = count(block)
        steps = (Integral.of(objects, protocol) for objects in counts.objects)
        means = [defined_mean(ap.per_class(row.take(resampler.bundle), s)) for row, s in zip(block, steps, strict=True)]
        return np.column_stack([counts.class_mean(counts.f1), means])

    return in_blocks(score, weights, len(result._ranking) // 20)
