"""The tables of a comparison: models by metric, by class and by data set; their gains; and the CSV files."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from detect_eval.arrays import Categorical, Floats
from detect_eval.comparison import Comparison, Gain
from detect_eval.comparison.result import score_named, scores_of
from detect_eval.messages import InputError, Option
from detect_eval.options.compare import ColumnOptions
from detect_eval.result import Result
from detect_eval.text.markup import Best, Table, latex, markdown, ranked
from detect_eval.text.methods import ap_iou_words, ap_rules, match_words, protocol_words, rules
from detect_eval.text.saved_scores import saved_scores
from detect_eval.text.spreadsheet import Column
from detect_eval.text.tables import class_columns, overall_curve_columns, stated_csv, threshold_column
from detect_eval.text.words import DASH, decimal, printable, sentences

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
_AT_THRESHOLD = {"threshold", "precision", "recall", "f1", "micro_precision", "micro_recall", "micro_f1"}
# These are at the run's IoU too, but over all thresholds. Every other score is an AP or an average recall.
_AT_RUN_IOU = _AT_THRESHOLD | _LOWER_IS_BETTER
# Scores such as AP50 and AR75, but not AR100 or mAP50-95.
_NAMES_ITS_IOU = re.compile(r"m?A[PR](50|75)", re.IGNORECASE)
NO_VERDICT_WORDS = "A gap that is due to the files' different minimum scores has no interval."
# A page holds about this many characters beside the models' names.
_MAX_CHARACTERS_PER_ROW = 72
# What `data_set_file` writes as LaTeX or as Markdown, or an empty file.
_ONLY_A_TABLE = re.compile(
    r"(% .*\n)+\\begin\{table\*?\}\n.*\n.*\{tab:(\\labelprefix )?data-sets\}\n((?!\\end\{table).*\n)+\\end\{table\*?\}"
    r"|Each model on each data set\b.*\n(\n\|.*)+|"
)


def point_words(comparison: Comparison, threshold: str = "threshold") -> str:
    """Return what follows "each model at", such as "its own best threshold"."""
    if comparison.options.thresholds:
        return f"the deployed {threshold}"
    runs = (run for runs in comparison.runs.values() for run in runs if run.threshold is not None)
    is_best = all(run.details.threshold_reason == "best mean F1" for run in runs)
    return f"its own best {threshold}" if is_best else f"its own {threshold}"


def model_threshold_words(comparison: Comparison) -> str:
    """Return what follows "F1 at" in a caption."""
    return "the deployed threshold" if comparison.options.thresholds else "each model's threshold"


def interval_words(comparison: Comparison) -> str:
    """Return what follows "intervals from", such as "200 paired resamples of the images"."""
    seeds = " and from the seeds" if comparison.has_seeds else ""
    return f"{comparison.options.resamples:,} paired resamples of {unit_words(comparison)}{seeds}"


def unit_words(comparison: Comparison) -> str:
    """Return what the bootstrap resamples: the images, or groups of them."""
    return "the images" if comparison.groups.by == "none" else str(comparison.groups).partition(",")[0]


def how_many(runs: Iterable[int]) -> str:
    """Return how many runs the models have, such as "3" or "2 to 5"."""
    counts = list(runs)
    return f"{min(counts)} to {max(counts)}" if len(set(counts)) > 1 else str(counts[0])


def seed_words(runs: Iterable[int]) -> str:
    """Return the sentence that explains "±", given each model's number of runs."""
    return f"Scores are the mean ± standard deviation of {how_many(runs)} runs"


def signed(value: float, percent: bool = False) -> str:
    """Format a gain. Only an exact zero has no sign."""
    return ("+" if value > 0 else "") + _number(value, percent)


def model_table(comparison: Comparison, shown: ColumnOptions | None = None) -> Table:
    """Return a row of scores for each model. `shown` overrides the comparison's own `columns` and `percent`."""
    shown, baseline = shown or comparison.options, comparison.baseline
    scores = [comparison.scores(name) for name in comparison.names]
    default = ["f1", "map"] if comparison.has_seeds else ["threshold", "precision", "recall", "f1", "map"]
    if baseline.options.rules.averages_ious:
        default += [name for name in ("AP50", "AP75") if name in scores[0]]
    names = _score_names(shown.columns or default, scores, shown.percent)
    notation = _notation([len(model["map"]) for model in scores], shown.percent)
    return Table(
        caption=sentences(
            f"Results ({', '.join([protocol_words(baseline), *notation])}).",
            _column_words(comparison, names),
            _emphasis_words(len(scores)),
        ),
        label="models",
        header=["Model", *map(_heading, names)],
        body=_rows(comparison.names, [_cells([model[n] for model in scores], shown.percent, n) for n in names]),
    )


def _column_words(comparison: Comparison, scores: Sequence[str]) -> str:
    """Return a sentence that gives the threshold and the IoU of each column, unless its heading already does."""
    baseline = comparison.baseline
    headings: dict[str, list[str]] = {}
    for score in scores:
        if score in _AT_THRESHOLD:
            condition = f"at {model_threshold_words(comparison)} and {match_words(baseline)}"
        elif score in _AT_RUN_IOU:
            condition = f"at {match_words(baseline)}"
        else:
            condition = ap_iou_words(baseline)
        if score != "threshold" and not score.endswith("_uncapped") and not _NAMES_ITS_IOU.fullmatch(score):
            headings.setdefault(condition, []).append(_heading(score))
    clauses = "; ".join(f"{', '.join(names)} {condition}" for condition, names in headings.items())
    # Without a column at the run's IoU, nothing above names the kind of shape.
    shapes = "" if _AT_RUN_IOU.intersection(scores) else f"Matched by {baseline.details.measure.words}."
    return sentences(f"{clauses}." if clauses else "", shapes)


def model_class_table(comparison: Comparison) -> Table:
    """Return one score for each model and each class that has objects. Classes are rows if they are too many."""
    score, percent, baseline = comparison.options.class_score or "ap", comparison.options.percent, comparison.baseline
    labels = np.flatnonzero(baseline.details.object_counts)

    def by_class(result: Result) -> Floats:
        values = np.asarray(class_columns(result)[score], np.float64).take(labels)
        # As in every mean, a class that keeps no prediction has a precision of 0.
        return np.append(values, np.nan_to_num(values).mean() if np.isfinite(values).any() else np.nan)

    tables = [np.array(list(map(by_class, runs))) for runs in comparison.runs.values()]
    names = [*(comparison.classes[label] for label in labels), "Mean"]
    cells = [_cells([table[:, column] for table in tables], percent) for column in range(len(names))]
    if score in _AT_THRESHOLD:
        subject = f"{_heading(score)} by class, each model at {point_words(comparison)} ({rules(baseline)})"
    else:
        subject = f"{_heading(score)} by class ({rules(baseline, 0.5) if score == 'ap50' else ap_rules(baseline)})"
    caption = f"{', '.join([subject, *_notation(list(map(len, tables)), percent)])}. {_emphasis_words(len(tables))}"
    width = sum(2 + max(map(len, [name, *column])) for name, column in zip(names, cells, strict=True))
    if width <= _MAX_CHARACTERS_PER_ROW:
        return Table(caption=caption, label="classes", header=["Model", *names], body=_rows(comparison.names, cells))
    *body, mean = ([name, *row] for name, row in zip(names, cells, strict=True))
    return Table(caption=caption, label="classes", header=["Class", *comparison.names], body=body, footer=[mean])


def data_set_table(data_sets: Mapping[str, Any], shown: ColumnOptions) -> Table:
    """Put comparisons, or the folders that they were saved in, side by side under their titles. Models pair by name."""
    saved = {str(title): saved_scores(source) for title, source in data_sets.items()}
    models = list(dict.fromkeys(name for data_set in saved.values() for name in data_set.scores))
    header, groups, columns = ["Model"], [("", 1)], []
    all_names: dict[str, None] = {}
    for title, data_set in saved.items():
        try:
            names = _score_names(shown.columns or ("f1", "map"), list(data_set.scores.values()), shown.percent)
        except InputError as error:
            raise error.prefixed(f"{title}: ") from None
        for name in names:
            values = [np.array(data_set.scores.get(model, {}).get(name, [None]), np.float64) for model in models]
            columns.append(_cells(values, shown.percent, name))
        header += map(_heading, names)
        groups.append((title, len(names)))
        all_names |= dict.fromkeys(names)

    def stated(scores: list[str], by_title: dict[str, str]) -> str:
        """Say which rules hold for these scores: once, or for each data set if they differ."""
        headings = ", ".join(dict.fromkeys(map(_heading, scores)))
        distinct = set(by_title.values())
        text = distinct.pop() if len(distinct) == 1 else "; ".join(f"{v} for {k}" for k, v in by_title.items())
        return f"{headings}: {text}." if scores else ""

    at_run_iou = [name for name in all_names if name in _AT_RUN_IOU]
    others = [name for name in all_names if name not in _AT_RUN_IOU and not _NAMES_ITS_IOU.fullmatch(name)]
    runs = [len(scores.get("map", ())) for data_set in saved.values() for scores in data_set.scores.values()]
    caption = sentences(
        f"{', '.join(['Each model on each data set', *_notation(runs, shown.percent)])}.",
        stated(at_run_iou, {title: data_set.rules for title, data_set in saved.items()}),
        stated(others, {title: data_set.ap_rules for title, data_set in saved.items()}),
        ""
        if at_run_iou or others
        else stated([*all_names], {title: data_set.protocol for title, data_set in saved.items()}),
        _emphasis_words(len(models)),
    )
    return Table(
        caption=printable(caption), label="data-sets", groups=groups, header=header, body=_rows(models, columns)
    )


def data_set_file(table: Table, path: Path) -> bytes:
    """Return the table as LaTeX or Markdown, by the path's suffix. Refuse to replace anything but such a table."""
    with suppress(OSError):
        if not _ONLY_A_TABLE.fullmatch(path.read_text("utf-8", "replace").strip()):
            raise InputError(
                f"{path} holds more than such a table, so it was not overwritten. Give another name with ",
                Option("output"),
                ".",
                code="output-exists",
            )
    return (latex if path.suffix.lower() == ".tex" else markdown)(table).encode()


def difference_table(comparison: Comparison) -> Table:
    """Return each model's gain over the baseline in mean F1 and mAP, with intervals if the gains were tested."""
    percent, baseline = comparison.options.percent, comparison.baseline

    def cells(gain: Gain) -> list[str]:
        value = signed(gain.value, percent)
        if not comparison.is_tested:
            return [value]
        if gain.verdict == "score cut":
            return [value, "no verdict"]
        interval = DASH if math.isnan(gain.low) else f"[{signed(gain.low, percent)}, {signed(gain.high, percent)}]"
        return [Best(value) if gain.verdict in ("better", "worse") else value, interval]

    interval_heading = ["95% interval"] if comparison.is_tested else []
    unit = " in points" if percent else ""
    return Table(
        caption=sentences(
            f"Gain over {printable(comparison.names[0])}{unit} ({protocol_words(baseline)}).",
            _column_words(comparison, ["f1", "map"]),
            "Bold: significant." if comparison.is_tested else "",
            NO_VERDICT_WORDS if depends_on_minimum_score(comparison) else "",
        ),
        label="gains",
        header=["Model", "ΔF1", *interval_heading, "ΔmAP", *interval_heading],
        body=[[gains.model, *cells(gains.f1), *cells(gains.map)] for gains in comparison.against_baseline],
    )


def depends_on_minimum_score(comparison: Comparison) -> bool:
    """Return whether some gain disappears when both models' predictions are filtered at the same minimum score."""
    return any("score cut" in (pair.f1.verdict, pair.map.verdict) for pair in comparison.against_baseline)


def _score_names(columns: Sequence[str], models: Sequence[Mapping[str, Any]], percent: bool) -> list[str]:
    """Return the scores that the columns ask for. One that max detections changes is followed by its uncapped value."""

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
    """Format one run's score as "0.812", and several runs' as "0.812 ± 0.004"."""
    mean = _number(float(np.mean(runs)), percent)
    return f"{mean} ± {_number(float(np.std(runs, ddof=1)), percent)}" if len(runs) > 1 and mean != DASH else mean


def _cells(models: Sequence[Floats], percent: bool, score: str = "") -> list[str]:
    """Return one column, given the score of each run of each model, with the best cells marked."""
    if score == "threshold":
        if all(len(runs) == 1 for runs in models):
            return threshold_column([runs[0] for runs in models])
        return [mean_and_deviation(runs, percent=False) for runs in models]
    sign = -1 if score in _LOWER_IS_BETTER else 1
    means = [_number(runs.mean(), percent) for runs in models]
    texts = [mean_and_deviation(runs, percent=percent) for runs in models]
    return ranked([math.nan if mean == DASH else sign * float(mean) for mean in means], texts)


def _rows(names: Sequence[str], columns: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    return list(zip(names, *columns, strict=True))


def _notation(runs: Sequence[int], percent: bool) -> list[str]:
    """Return phrases on how the numbers are written, given each model's number of runs."""
    phrases = ["in %"] if percent else []
    if max(runs) > 1:
        phrases.append(f"mean ± SD of {how_many(runs)} runs")
    return phrases


def _emphasis_words(model_count: int) -> str:
    return "Best in bold, next underlined." if model_count > 2 else "Best in bold."


def comparison_table_files(comparison: Comparison, *, full_curves: bool) -> dict[str, bytes]:
    """Return the LaTeX, Markdown and CSV files of the output folder, by name."""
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
    """Return one run's row of models.csv. COCO's metrics are columns under every protocol, empty if it lacks them."""
    scores = scores_of(result)
    row = {**scores, **{name: value for name, value in result.coco.items() if name not in scores}}
    return {name: [value] for name, value in row.items()} | {"threshold": [result.threshold]}


def _differences(comparison: Comparison) -> dict[str, Column]:
    rows = [
        {"model": pair.model, "baseline": pair.baseline, "score": score, **vars(gain)}
        for pair in comparison.differences
        for score, gain in (("f1", pair.f1), ("map", pair.map))
    ]
    return {key: [row[key] for row in rows] for key in rows[0]}


def _classes(result: Result, comparison: Comparison) -> dict[str, Column]:
    baseline_runs = comparison.runs[comparison.names[0]]
    f1_gain = result.per_class.f1 - np.mean([run.per_class.f1 for run in baseline_runs], axis=0)
    return class_columns(result) | {
        "f1_gain": np.where(result.details.object_counts > 0, f1_gain, np.nan),
        "ap_gain": result.ap.per_class - np.mean([run.ap.per_class for run in baseline_runs], axis=0),
    }


def _matrix_cells(comparison: Comparison) -> dict[str, Column]:
    names = np.array(comparison.baseline.confusion_matrix().names, object)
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
    """Concatenate tables, keeping the columns that all have. `keys` are leading columns with one value per table."""

    def stacked(columns: list[Any]) -> Column:
        is_array = isinstance(columns[0], np.ndarray)
        return np.concatenate(columns) if is_array else [cell for column in columns for cell in column]

    part_index = np.repeat(np.arange(len(parts)), [len(next(iter(part.values()))) for part in parts])
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    named: dict[str, Column] = {key: Categorical(names, part_index) for key, names in keys.items()}
    return named | {name: stacked([part[name] for part in parts]) for name in shared}
