"""The tables of a comparison: models by scores, by classes and by data sets; their gains; and the CSV files."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Categorical, Floats
from detect_eval.comparison import Comparison, Gain
from detect_eval.comparison.result import score_named, scores_of
from detect_eval.messages import InputError
from detect_eval.options.compare import ColumnOptions
from detect_eval.options.declare import expanded
from detect_eval.result import Result
from detect_eval.text.markup import Best, Table, latex, markdown, ranked
from detect_eval.text.methods import ap_words, rules
from detect_eval.text.spreadsheet import Column
from detect_eval.text.tables import class_columns, matrix_names, overall_curve_columns, stated_csv, threshold_column
from detect_eval.text.words import DASH, decimal, printable

_HEADINGS = {
    "map": "mAP",
    "ap": "AP",
    "ap50": "AP50",
    "f1": "F1",
    "micro_f1": "Micro F1",
    "optimal_lrp": "oLRP",
    "log_average_miss_rate": "LAMR",
}
_LOWER_IS_BETTER = {"MR", "log_average_miss_rate", "optimal_lrp"}
# A page holds about this many letters beside the models' names.
_MOST_LETTERS = 72
_ONLY_A_TABLE = re.compile(
    r"(% .*\n)+\\begin\{table\*\}\n.*\n.*\{tab:data-sets\}\n((?!\\end\{table).*\n)+\\end\{table\*\}"
    r"|Each model on each data set .*\n(\n\|.*)+|"
)


def point_words(comparison: Comparison, threshold: str = "threshold") -> str:
    """Follows "each at"."""
    if comparison.options.thresholds:
        return f"the deployed {threshold}"
    reasons = {run.details.threshold_reason for _, run in comparison._titled_runs if run.threshold is not None}
    return f"its own {'best ' * (reasons <= {'best mean F1'})}{threshold}"


def interval_words(comparison: Comparison) -> str:
    """Follows "intervals from"."""
    seeds = " and from the seeds" * comparison.has_seeds
    return f"{comparison.options.resamples:,} paired resamples of {unit_words(comparison)}{seeds}"


def unit_words(comparison: Comparison) -> str:
    """What was resampled."""
    return "the images" if comparison.groups.by == "none" else str(comparison.groups).partition(",")[0]


def how_many(runs: Iterable[int]) -> str:
    """How many runs the models have: "3", or "2 to 5"."""
    counts = list(runs)
    return f"{min(counts)} to {max(counts)}" if len(set(counts)) > 1 else str(counts[0])


def seed_words(runs: Iterable[int]) -> str:
    return f"Scores are the mean ± standard deviation of {how_many(runs)} runs"


def signed(value: float, percent: bool = False) -> str:
    """A gain for a table. Only an exact zero has no sign."""
    return "+" * bool(value > 0) + _number(value, percent)


def model_table(comparison: Comparison, shown: ColumnOptions | None = None) -> Table:
    """`shown` takes the place of the comparison's own columns and percent."""
    shown, baseline = shown or comparison.options, comparison.baseline
    scores = [comparison.scores(name) for name in comparison.names]
    usual = ["threshold", "precision", "recall"] * (not comparison.has_seeds) + ["f1", "map"]
    usual += [
        name for name in ("AP50", "AP75") if name in scores[0] and baseline.details.matching.protocol.averages_ious
    ]
    names = _score_names(shown.columns or usual, scores, shown.percent)
    at_threshold = any(name.removeprefix("micro_") in ("threshold", "precision", "recall", "f1") for name in names)
    point = (
        f"Each model at {point_words(comparison, 'confidence threshold')}" if at_threshold else "Each model's scores"
    )
    return Table(
        caption=f"{point} ({rules(baseline)}), averaged over the classes that have objects. "
        f"AP is {ap_words(baseline)}. {_reading([len(own['map']) for own in scores], shown.percent)}",
        label="models",
        header=["Model", *map(_heading, names)],
        body=_rows(comparison.names, [_cells([own[name] for own in scores], shown.percent, name) for name in names]),
    )


def model_class_table(comparison: Comparison) -> Table:
    """Models by the classes that have objects; turned on its side if those are too many for a page."""
    score, percent, baseline = comparison.options.class_score or "ap", comparison.options.percent, comparison.baseline
    labels = np.flatnonzero(baseline.details.object_counts)

    def by_class(result: Result) -> Floats:
        values = np.asarray(class_columns(result)[score], np.float64).take(labels)
        # As in every mean, a class that keeps no prediction has a precision of 0.
        return np.append(values, np.nan_to_num(values).mean() if np.isfinite(values).any() else np.nan)

    tables = [np.array(list(map(by_class, runs))) for runs in comparison.runs.values()]
    names = [*(comparison.classes[label] for label in labels), "Mean"]
    cells = [_cells([table[:, column] for table in tables], percent) for column in range(len(names))]
    point = "" if score.startswith("ap") else f", each model at {point_words(comparison, 'confidence threshold')}"
    caption = f"{_heading(score)} by class{point} ({rules(baseline)}). {_reading(list(map(len, tables)), percent)}"
    if sum(2 + max(map(len, [name, *column])) for name, column in zip(names, cells, strict=True)) <= _MOST_LETTERS:
        return Table(caption=caption, label="classes", header=["Model", *names], body=_rows(comparison.names, cells))
    *body, mean = ([name, *row] for name, row in zip(names, cells, strict=True))
    return Table(caption=caption, label="classes", header=["Class", *comparison.names], body=body, footer=[mean])


class _Standings(msgspec.Struct):
    """What is read of a comparison's metrics.json."""

    rules: str
    scores: dict[str, dict[str, list[float | None]]]


def data_set_table(data_sets: Mapping[str, Any], shown: ColumnOptions) -> Table:
    """Side by side, by their titles: comparisons, or the folders that they were saved in. Models pair by name."""
    standings = {str(title): _standings(source) for title, source in data_sets.items()}
    models = list(dict.fromkeys(name for own in standings.values() for name in own.scores))
    header, groups, columns = ["Model"], [("", 1)], []
    for title, own in standings.items():
        try:
            names = _score_names(shown.columns or ("f1", "map"), list(own.scores.values()), shown.percent)
        except InputError as error:
            raise error.prefixed(f"{title}: ") from None
        for name in names:
            values = [np.array(own.scores.get(model, {}).get(name, [None]), np.float64) for model in models]
            columns.append(_cells(values, shown.percent, name))
        header += map(_heading, names)
        groups.append((title, len(names)))
    different = len({own.rules for own in standings.values()}) > 1
    stated = "; ".join(dict.fromkeys(f"{title}: " * different + own.rules for title, own in standings.items()))
    runs = [len(scores.get("map", ())) for own in standings.values() for scores in own.scores.values()]
    caption = printable(f"Each model on each data set ({stated}). {_reading(runs, shown.percent, len(models))}")
    return Table(caption=caption, label="data-sets", groups=groups, header=header, body=_rows(models, columns))


def data_set_file(table: Table, path: Path) -> bytes:
    """The table as the path's suffix asks. Refused if a file there holds more than such a table, as a paper does."""
    with suppress(OSError):
        if not _ONLY_A_TABLE.fullmatch(path.read_text("utf-8", "replace").strip()):
            raise InputError(f"{path} holds more than such a table, so nothing was written. Give -o another name.")
    return (latex if path.suffix.lower() == ".tex" else markdown)(table).encode()


def _standings(source: Comparison | str | Path) -> _Standings:
    if isinstance(source, Comparison):
        return msgspec.convert(source._standings(), _Standings)
    advice = "Give a folder that `detect-eval compare -o` wrote, or in Python what `compare` returned."
    try:
        path = expanded(source)
        return msgspec.json.decode((path / "metrics.json" if path.is_dir() else path).read_bytes(), type=_Standings)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. {advice}") from None
    except (msgspec.MsgspecError, TypeError):
        raise InputError(f"{source!s:.200}: this holds no comparison's scores. {advice}") from None


def difference_table(comparison: Comparison) -> Table:
    percent, tested = comparison.options.percent, comparison.is_tested

    def cells(gain: Gain) -> list[str]:
        value = signed(gain.value, percent)
        interval = DASH if math.isnan(gain.low) else f"[{signed(gain.low, percent)}, {signed(gain.high, percent)}]"
        interval = "score cut" if gain.verdict == "score cut" else interval
        return [Best(value) if gain.verdict in ("better", "worse") else value, *[interval] * tested]

    intervals = f" Intervals are from {interval_words(comparison)}, and bold marks those that exclude zero." * tested
    if any("score cut" in (pair.f1.verdict, pair.map.verdict) for pair in comparison.against_baseline):
        intervals += " A gap that does not stand with both models cut at the same score has none."
    return Table(
        caption=f"Gain over {printable(comparison.names[0])}{', in points,' * percent} in mean F1, each model at "
        f"{point_words(comparison)}, and in mAP ({rules(comparison.baseline)}).{intervals}",
        label="gains",
        header=["Model", "ΔF1", *["95% interval"] * tested, "ΔmAP", *["95% interval"] * tested],
        body=[[gains.model, *cells(gains.f1), *cells(gains.map)] for gains in comparison.against_baseline],
    )


def _score_names(columns: Sequence[str], models: Sequence[Mapping[str, Any]], percent: bool) -> list[str]:
    """The scores that the columns ask for. Where the protocol's cap changes one, its uncapped value follows it."""

    def printed(name: str) -> list[str]:
        return [_number(np.array(scores[name], np.float64).mean(), percent) for scores in models]

    names = []
    for name in (score_named(column, models[0]) for column in columns):
        uncapped = f"{name}_uncapped"
        names += [name, uncapped] if uncapped in models[0] and printed(uncapped) != printed(name) else [name]
    return list(dict.fromkeys(names))


def _heading(score: str) -> str:
    if score.endswith("_uncapped"):
        return f"{_heading(score.removesuffix('_uncapped'))} uncapped"
    return _HEADINGS.get(score) or (score.replace("_", " ").capitalize() if score.islower() else score)


def _number(value: float, percent: bool) -> str:
    return decimal(100 * value, 1) if percent else decimal(value)


def mean_and_deviation(runs: Sequence[float] | Floats, *, percent: bool) -> str:
    """ "0.812", or of several seeds "0.812 ± 0.004"."""
    mean = _number(float(np.mean(runs)), percent)
    return f"{mean} ± {_number(float(np.std(runs, ddof=1)), percent)}" if len(runs) > 1 and mean != DASH else mean


def _cells(models: Sequence[Floats], percent: bool, score: str = "") -> list[str]:
    """One score of each model's runs. All that print as the best are: bold must not part numbers that look the same."""
    if score == "threshold" and all(len(runs) == 1 for runs in models):
        return threshold_column([runs[0] for runs in models])
    percent &= score != "threshold"
    means = [_number(runs.mean(), percent) for runs in models]
    texts = [mean_and_deviation(runs, percent=percent) for runs in models]
    sign = -1 if score in _LOWER_IS_BETTER else 1
    return texts if score == "threshold" else ranked([math.nan if m == DASH else sign * float(m) for m in means], texts)


def _rows(names: Sequence[str], columns: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    return list(zip(names, *columns, strict=True))


def _reading(runs: Sequence[int], percent: bool, models: int | None = None) -> str:
    """How to read a table, given how many runs each of its models has."""
    seeds = seed_words(runs) + ", in per cent" * percent if max(runs) > 1 else "Scores are in per cent" * percent
    second = " and the second best underlined" * ((models or len(runs)) > 2)
    return f"{seeds}. " * bool(seeds) + f"The best is in bold{second}."


def comparison_table_files(comparison: Comparison, *, full_curves: bool) -> dict[str, bytes]:
    """The LaTeX, Markdown and CSV files of the output folder, by name."""
    tables = {"models": model_table, "classes": model_class_table, "differences": difference_table}
    sheets = {
        "models": _by_run(comparison, _scores),
        "differences": _differences(comparison),
        "per_class": _by_run(comparison, lambda result: _classes(result, comparison)),
        "matrix_difference": _matrix_cells(comparison),
        "curves": _by_run(comparison, lambda result: overall_curve_columns(result, full=full_curves)),
    }
    files = {f"{name}.csv": stated_csv(columns, comparison.baseline) for name, columns in sheets.items()}
    for name, make in tables.items():
        table = make(comparison)
        files |= {f"{name}.tex": latex(table).encode(), f"{name}.md": markdown(table).encode()}
    return files


def _scores(result: Result) -> dict[str, Column]:
    """COCO's numbers are columns under every protocol, empty where it does not have them."""
    scores = scores_of(result)
    row = {**scores, **result.coco, **scores, "threshold": result.threshold}
    return {name: [value] for name, value in row.items()}


def _differences(comparison: Comparison) -> dict[str, Column]:
    rows = [
        {"model": pair.model, "baseline": pair.baseline, "score": score, **vars(gain)}
        for pair in comparison.differences
        for score, gain in (("f1", pair.f1), ("map", pair.map))
    ]
    return {key: [row[key] for row in rows] for key in rows[0]}


def _classes(result: Result, comparison: Comparison) -> dict[str, Column]:
    old = comparison.runs[comparison.names[0]]
    f1_gain = result.per_class.f1 - np.mean([run.per_class.f1 for run in old], axis=0)
    return class_columns(result) | {
        "f1_gain": np.where(result.details.object_counts > 0, f1_gain, np.nan),
        "ap_gain": result.ap.per_class - np.mean([run.ap.per_class for run in old], axis=0),
    }


def _matrix_cells(comparison: Comparison) -> dict[str, Column]:
    names = np.array(matrix_names(comparison.baseline.confusion_matrix()), object)
    parts: list[dict[str, Column]] = [
        {
            "baseline": [pair.baseline] * len(pair.matrix.values),
            "predicted": names.take(pair.matrix.rows),
            "truth": names.take(pair.matrix.columns),
            "difference": pair.matrix.values,
            "threshold": np.full(len(pair.matrix.values), comparison.results[pair.model].threshold, np.float64),
            "baseline_threshold": np.full(len(pair.matrix.values), comparison.baseline.threshold, np.float64),
        }
        for pair in comparison.against_baseline
    ]
    return _stacked({"model": comparison.names[1:]}, parts)


def _by_run(comparison: Comparison, columns: Callable[[Result], dict[str, Column]]) -> dict[str, Column]:
    keys = {"model": [name for name, runs in comparison.runs.items() for _ in runs]}
    if comparison.has_seeds:
        keys["run"] = [run for runs in comparison.run_names.values() for run in runs]
    return _stacked(keys, [columns(run) for runs in comparison.runs.values() for run in runs])


def _stacked(keys: Mapping[str, Sequence[str]], parts: list[dict[str, Column]]) -> dict[str, Column]:
    """Tables one under another, with the columns that they share, after those that say whose each is."""

    def stacked(columns: list[Any]) -> Column:
        is_array = isinstance(columns[0], np.ndarray)
        return np.concatenate(columns) if is_array else [cell for column in columns for cell in column]

    whose = np.repeat(np.arange(len(parts)), [len(next(iter(part.values()))) for part in parts])
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    named: dict[str, Column] = {key: Categorical(names, whose) for key, names in keys.items()}
    return named | {name: stacked([part[name] for part in parts]) for name in shared}
