"""The result of a comparison."""

from collections import Counter
from collections.abc import Collection, Mapping, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.comparison.gains import common_minimum_score, gain_of, scores_above, withhold_if_confounded
from detect_eval.frozen import Frozen, read_only
from detect_eval.messages import InputError, Note, mention, messages, warning, warnings_first
from detect_eval.metrics.average_precision import AveragePrecision
from detect_eval.metrics.matrix import ConfusionMatrix
from detect_eval.options.compare import ComparisonOptions
from detect_eval.options.declare import expanded, takes_options
from detect_eval.options.output import FigureKeywords, FigureOptions
from detect_eval.plain import data_frame, note_records, plain, records
from detect_eval.result import FORMAT_VERSION, Result, cell_records, named_metrics
from detect_eval.statistics.groups import Groups
from detect_eval.statistics.resampling import Gain, SampleSize
from detect_eval.statistics.sample import minimum_score, why_too_few
from detect_eval.thresholds.requirements import rounded_against
from detect_eval.version import __version__

if TYPE_CHECKING:
    import pandas as pd

# A loss of exactly --max-loss passes, however it rounds.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Difference(Frozen):
    """The gain of one model over another, as `Comparison.difference` returns it.

    With seeds, it is the difference of the means over runs. Per-class arrays follow the comparison's `classes`.
    """

    model: str
    """The model's name."""
    baseline: str
    """The name of the model that it is compared with."""
    f1: Gain
    """The gain in mean F1."""
    map: Gain
    """The gain in mAP."""
    common_cut: float
    """The common minimum score: the highest of the files' lowest scores."""
    map_at_common_cut: float
    """The gain in mAP if every file is limited to scores from `common_cut` up."""
    class_f1: Floats
    """The gain in each class's F1; NaN for a class without objects."""
    class_ap: Floats
    """The gain in each class's AP."""
    matrix: ConfusionMatrix
    """The difference of the two matrices, so its `counts` may be negative. With seeds, of the median runs."""

    def __repr__(self) -> str:
        return f"Difference({self.model!r} - {self.baseline!r}, f1={self.f1}, map={self.map})"

    def to_dict(self) -> dict[str, Any]:
        """Return its entry among the "differences" of metrics.json."""
        names = ("model", "baseline", "f1", "map", "common_cut", "map_at_common_cut")
        return {
            **plain({name: getattr(self, name) for name in names}),
            "per_class": records(name=self.matrix.classes, f1=self.class_f1, ap=self.class_ap),
            "matrix": cell_records(self.matrix),
        }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Frozen):
    """Several models on one data set, as `compare` returns them. The first is the baseline.

    Each model has one run, or one for each training seed.

    Examples
    --------
    >>> import detect_eval as de
    >>> models = {"old": "sample_data/predictions_baseline.json", "new": "sample_data/predictions.json"}
    >>> gain = de.compare("sample_data/ground_truth.json", models).difference("new", "old").f1
    >>> round(gain.value, 3), gain.verdict
    (0.086, 'better')
    """

    options: ComparisonOptions
    """The options that it was made with."""
    runs: Mapping[str, tuple[Result, ...]]
    """By model name, a result for each seed. All have the same `classes`."""
    run_names: Mapping[str, tuple[str, ...]]
    """What tells those runs apart, such as "seed0"."""
    image_count: int
    """How many images there are in all."""
    groups: Groups
    """The groups of images that were resampled whole, such as videos."""
    _resampled: Mapping[str, Floats]
    """By model name, as (runs, resamples, 2): mean F1 and mAP on resamples that are the same for all."""
    _sample_size: SampleSize
    output_notes: tuple[Note, ...] = ()
    """Notes on the files that were written."""

    @property
    def names(self) -> tuple[str, ...]:
        """The models' names, the baseline's first."""
        return tuple(self.runs)

    @cached_property
    def results(self) -> Mapping[str, Result]:
        """By model name, its result. With seeds, that of the run with the median F1."""
        ordered = {name: sorted(runs, key=lambda run: run.mean.f1) for name, runs in self.runs.items()}
        return read_only({name: runs[(len(runs) - 1) // 2] for name, runs in ordered.items()})

    @property
    def has_seeds(self) -> bool:
        """Whether any model has several runs."""
        return any(len(runs) > 1 for runs in self.runs.values())

    @property
    def baseline(self) -> Result:
        """The first model's result."""
        return self.results[self.names[0]]

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes of all models."""
        return self.baseline.classes

    def scores(self, model: str) -> dict[str, Floats]:
        """Return a model's metrics.

        Parameters
        ----------
        model : str
            One of `names`.

        Returns
        -------
        dict of str to ndarray of shape (n_runs,)
            Keyed by "f1", "map", "AP50" and so on. If the protocol's max detections leave out predictions of any
            model, there are also "map_uncapped" and the like.
        """
        self._runs_of(model)
        return self._scores[model]

    def difference(self, model: str | None = None, baseline: str | None = None) -> Difference:
        """Return the gain of one model over another, with confidence intervals.

        Parameters
        ----------
        model, baseline : str or None
            Two of `names`. By default, the last model and the first.

        Returns
        -------
        Difference
        """
        model, baseline = self.names[-1] if model is None else model, self.names[0] if baseline is None else baseline
        new, old = self._runs_of(model), self._runs_of(baseline)
        common_minimum = common_minimum_score([*new, *old])

        def mean_gain(measure: Any) -> Any:
            return np.mean(list(map(measure, new)), axis=0) - np.mean(list(map(measure, old)), axis=0)

        def gain(column: int, score: str) -> Gain:
            resampled = self._resampled[model][:, :, column], self._resampled[baseline][:, :, column]
            found = gain_of((self.scores(model)[score], self.scores(baseline)[score]), resampled, self._sample_size)
            return withhold_if_confounded(found, gain_at_minimum[column])

        gain_at_minimum = mean_gain(lambda run: scores_above(run, common_minimum)).tolist()
        return Difference(
            model=model,
            baseline=baseline,
            f1=gain(0, "f1"),
            map=gain(1, "map"),
            common_cut=max(np.nan_to_num(minimum_score(run.details.ranking)) for run in (*new, *old)),
            map_at_common_cut=gain_at_minimum[1],
            class_f1=np.where(old[0].details.object_counts > 0, mean_gain(lambda run: run.per_class.f1), np.nan),
            class_ap=mean_gain(lambda run: run.ap.per_class),
            matrix=_minus(self.results[model].confusion_matrix(), self.results[baseline].confusion_matrix()),
        )

    @cached_property
    def against_baseline(self) -> tuple[Difference, ...]:
        """Every later model minus the first."""
        return tuple(map(self.difference, self.names[1:]))

    @cached_property
    def differences(self) -> tuple[Difference, ...]:
        """Every model minus each earlier one; those against the baseline come first."""
        others = (self.difference(model, baseline) for baseline, model in combinations(self.names[1:], 2))
        return (*self.against_baseline, *others)

    @property
    def is_tested(self) -> bool:
        """Whether the differences have intervals."""
        return self.options.resamples > 0 and self._sample_size.is_enough

    @cached_property
    def failures(self) -> tuple[str, ...]:
        """A sentence for each `max_loss`, `require` and stored floor that a model after the baseline does not meet."""
        limit, failures = self.options.max_loss, []
        for pair in self.against_baseline if limit is not None else ():
            for score, gain in self._gated_gains(pair).items():
                if not -gain <= (limit or 0) + _ROUNDING:
                    shown = rounded_against(-gain, limit or 0, 4)
                    loss = "undefined" if np.isnan(gain) else f"{shown} under that of {pair.baseline}"
                    failures.append(f"{pair.model}: {score} is {loss}, and a loss of {limit:g} is allowed.")
        if self.options.require or self.options.thresholds:
            later = self._titled_runs[len(self.runs[self.names[0]]) :]
            failures += [f"{title}: {failure}" for title, run in later for failure in run.deployment.failures]
        return tuple(failures)

    @property
    def diagnostics(self) -> tuple[Note, ...]:
        """The notes of all runs, each kind once, and those of the comparison itself. Warnings come first."""
        # A run may have several notes with one code, such as one for each input file. The nth ones are of one kind.
        kinds: dict[tuple[str, int], dict[str, Note]] = {}
        for title, result in self._titled_runs:
            seen: Counter[str] = Counter()
            for note in result.diagnostics:
                seen[note.code] += 1
                kinds.setdefault((note.code, seen[note.code]), {})[title] = note
        notes = [_merged_note(by_run, len(self._titled_runs)) for by_run in kinds.values()]
        if self.options.resamples and not self.is_tested:
            reason = why_too_few(self._sample_size, self.groups)
            notes.append(warning("too-few-images-to-compare", "Gains cannot be told from noise: ", reason))
        return warnings_first([*notes, *self.output_notes])

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of each of `diagnostics`."""
        return messages(self.diagnostics)

    def to_pandas(self) -> "pd.DataFrame":
        """Return the models' metrics and their gains over the baseline as a data frame. This needs pandas.

        Returns
        -------
        pandas.DataFrame
            Indexed by model name, with a column for each key of `scores`; with seeds, the mean over the runs. Then come
            "f1_gain" and "map_gain", each with "_low", "_high" and "_verdict", which are missing for the baseline.
        """
        rows = [{name: values.mean() for name, values in self.scores(model).items()} for model in self.names]
        for row, difference in zip(rows[1:], self.against_baseline, strict=True):
            for name, gain in {"f1_gain": difference.f1, "map_gain": difference.map}.items():
                row[name] = gain.value
                row |= {f"{name}_{part}": getattr(gain, part) for part in ("low", "high", "verdict")}
        return data_frame(rows, self.names, "model")

    def to_dict(self) -> dict[str, Any]:
        """Return the content of metrics.json, as plain Python values with None for what is undefined."""
        return {
            "format_version": FORMAT_VERSION,
            "detect_eval_version": __version__,
            **{name: getattr(self.options, name) for name in ("iou", "matching", "resamples", "seed")},
            "protocol": self.baseline.options.protocol,
            "geometry": self.baseline.geometry,
            "images": self.image_count,
            "groups": self.groups.to_dict(),
            "baseline": self.names[0],
            **self._standings(),
            "models": [
                {"name": name, **({"run": run} if self.has_seeds else {}), **result.to_dict()}
                for name, runs in self.runs.items()
                for run, result in zip(self.run_names[name], runs, strict=True)
            ],
            "differences": [difference.to_dict() for difference in self.differences],
            "failures": list(self.failures),
            **note_records(self.diagnostics),
        }

    def _standings(self) -> dict[str, Any]:
        """The keys of metrics.json from which a table of several data sets is made."""
        from detect_eval.text.methods import rule_records

        return {**rule_records(self.baseline), "scores": plain(self._scores)}

    @cached_property
    def _scores(self) -> dict[str, dict[str, Floats]]:
        exceeds_max_detections = any(run.ap.over_cap for _, run in self._titled_runs)

        def row(run: Result) -> dict[str, float]:
            uncapped = _ap_scores(run.ap.without_cap or run.ap) if exceeds_max_detections else {}
            return scores_of(run) | {f"{name}_uncapped": value for name, value in uncapped.items()}

        rows = {name: list(map(row, runs)) for name, runs in self.runs.items()}
        return read_only({name: {key: np.array([r[key] for r in own]) for key in own[0]} for name, own in rows.items()})

    def _gated_gains(self, pair: Difference) -> dict[str, float]:
        """Return the gains that `max_loss` limits.

        A file that was saved with a higher minimum score loses mAP without being worse. So mAP is compared from the
        common minimum score up, unless that would drop predictions that the baseline keeps at its threshold.
        """
        threshold, at_minimum = self.baseline.details.operating_point, pair.map_at_common_cut
        if threshold is None or pair.common_cut > np.min(threshold) or abs(at_minimum - pair.map.value) <= _ROUNDING:
            return {"mean F1": pair.f1.value, "mAP": pair.map.value}
        return {"mean F1": pair.f1.value, f"mAP (both from score {pair.common_cut:g} up)": at_minimum}

    def _runs_of(self, model: str) -> tuple[Result, ...]:
        if model not in self.runs:
            raise InputError(
                f"There is no model {model!r}. The models are: {', '.join(map(repr, self.names))}.",
                code="unknown-model",
            )
        return self.runs[model]

    @cached_property
    def _titled_runs(self) -> list[tuple[str, Result]]:
        return [
            (run_title(self.runs, name, run), result)
            for name, runs in self.runs.items()
            for run, result in zip(self.run_names[name], runs, strict=True)
        ]

    # The text, figure and report layers import this module, so they load only when they are called.

    @takes_options(FigureOptions)
    def save(self, folder: str | PathLike[str], **options: Unpack[FigureKeywords]) -> list[Path]:
        """Write the files that `detect-eval compare -o` writes.

        Parameters
        ----------
        folder : str or path
            It is created if need be. The files of an earlier comparison there are replaced, and no others.

        Returns
        -------
        list of Path
            The files that were written.
        """
        from detect_eval.report.folder import save_comparison

        return save_comparison(self, expanded(folder), FigureOptions.of(options))[1]

    def __str__(self) -> str:
        from detect_eval.text.comparison import comparison_summary
        from detect_eval.text.console import Console

        return comparison_summary(self, Console())

    def __repr__(self) -> str:
        return f"Comparison(models={list(self.names)}, classes={len(self.classes)})"

    def _repr_html_(self) -> str:
        from detect_eval.text.paper import comparison_html

        return comparison_html(self)


def _minus(new: ConfusionMatrix, old: ConfusionMatrix) -> ConfusionMatrix:
    cell, index = np.unique(np.concatenate([m.rows * m.size + m.columns for m in (new, old)]), return_inverse=True)
    values = np.bincount(index, np.concatenate([new.values, -old.values])).astype(np.int64)
    rows, columns = np.divmod(cell[values != 0], new.size)
    return replace(new, rows=rows, columns=columns, values=values[values != 0], threshold=None)


def run_title(models: Mapping[str, Sized], name: str, run: str) -> str:
    """Return "ours (seed0)", or the name alone for a model with one run."""
    return f"{name} ({run})" if len(models[name]) > 1 else name


def scores_of(result: Result) -> dict[str, float]:
    """Return every metric that a table of models can show. The threshold is NaN unless there is just one."""
    is_single = result.threshold is not None and result.details.class_thresholds is None
    return {
        "threshold": float(result.threshold or 0) if is_single else np.nan,
        **vars(result.mean),
        **{f"micro_{name}": value for name, value in vars(result.micro).items()},
        **_ap_scores(result.ap),
        **named_metrics(result),
    }


def _ap_scores(ap: AveragePrecision) -> dict[str, float]:
    return {"map": ap.mean, **ap.numbers, **({"AP50": ap.by_iou[0.5]} if 0.5 in ap.by_iou else {})}


def score_named(column: str, scores: Collection[str]) -> str:
    """Return the metric that a column asks for, in any letter case."""
    known = {"ap": "map", "map50": "AP50"} | {name.casefold(): name for name in scores}
    if (name := known.get(column.strip().casefold())) not in scores:
        raise InputError(
            mention("columns"),
            f": there is no metric {column!r} here. Choose from {', '.join(scores)}.",
            code="unknown-metric",
        )
    return str(name)


def _merged_note(by_run: Mapping[str, Note], run_count: int) -> Note:
    """Return one note in place of similar ones. Unless all runs have the very same, it names those that do."""
    first, *others = by_run
    note, is_in_all = by_run[first], len(by_run) == run_count
    if is_in_all and len(set(by_run.values())) == 1:
        return note
    if others:
        names = "all others" if is_in_all and len(others) > 2 else ", ".join(others)
        note = replace(note, parts=(*note.parts, f" Likewise {names}."))
    return note.prefixed(f"{first}: ")
