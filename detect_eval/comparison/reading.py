"""Read the models of a comparison, and join each with the ground truth. Files of one format are read in one way."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from typing import Any

from detect_eval.data.dataset import Dataset
from detect_eval.data.inputs import Predictions
from detect_eval.evaluation import apply_plan
from detect_eval.formats import load_ground_truth, load_predictions
from detect_eval.joining import JoinPlan
from detect_eval.joining.deciding import Decision, decide
from detect_eval.joining.diagnosis.choice import Answer
from detect_eval.messages import InputError, separated
from detect_eval.options.compare import ComparisonOptions


def read_runs(
    truth: Any, runs: Sequence[tuple[str, Any]], options: ComparisonOptions, announce: Callable[[str], None]
) -> list[Dataset]:
    """Return a joined data set for each run, given as its title and its source. The ground truth is read once."""
    if truth is None:
        problem = "Only results can be compared without the ground truth. Pass that first, then the models."
        raise InputError(problem, code="no-ground-truth")
    announce("Reading the ground truth")
    truth = load_ground_truth(truth, options)
    decisions: list[Decision] = []
    for number, (title, source) in enumerate(runs, 1):
        announce(f"Reading predictions {number} of {len(runs)}")
        with _naming_model(title, source):
            decisions.append(decide(truth, load_predictions(source, options, truth), options, options.max_distance))

    settled = _settled_answers(decisions, [title for title, _ in runs])
    datasets = []
    for title, source in runs:
        decision = decisions.pop(0)  # Frees each run's rows once joining has copied them.
        predictions = decision.alignment.predictions
        selectors = {answer.selector for _, answer in settled[_kind_of_file(predictions)]}
        with _naming_model(title, source):
            if any(
                not each.is_settled and selectors.intersection(each.possible_selectors) for each in decision.answers
            ):
                decision = decide(truth, predictions, options, options.max_distance, selectors)
            decision.raise_if_stopped()
            datasets.append(apply_plan(JoinPlan.of(decision, options.image_metadata), truth, predictions, options))
    return datasets


def _kind_of_file(predictions: Predictions) -> object:
    return predictions.format, predictions.layout, predictions.classes.numbering


def _settled_answers(decisions: Sequence[Decision], titles: Sequence[str]) -> dict[object, list[tuple[str, Answer]]]:
    """Return, for each kind of file, the answers that the runs' own numbers or fits settle, with the runs' titles.

    Raises InputError if two runs could both be read in either of two ways, and each fits a different one.
    """
    settled: dict[object, list[tuple[str, Answer]]] = {}
    for title, decision in zip(titles, decisions, strict=True):
        of_kind = settled.setdefault(_kind_of_file(decision.alignment.predictions), [])
        of_kind += [(title, answer) for answer in decision.answers if answer.is_settled]
    for answers in settled.values():
        for (title, one), (other_title, other) in combinations(answers, 2):
            are_exchangeable = one.selector in other.possible_selectors and other.selector in one.possible_selectors
            if are_exchangeable and one.selector != other.selector:
                raise InputError(
                    f"{title!r} and {other_title!r} have files of one format, yet the first fits with ",
                    separated(one.selector, " "),
                    " and the second with ",
                    separated(other.selector, " "),
                    ". Write them in the same way, or evaluate each with its option and compare the results in Python.",
                    code="models-read-differently",
                )
    return settled


@contextmanager
def _naming_model(title: str, source: Any) -> Iterator[None]:
    """Put the model's title in front of an error that does not name its file."""
    try:
        yield
    except InputError as error:
        if isinstance(source, str | os.PathLike) and os.fspath(source) in error.message:
            raise
        raise error.prefixed(f"Model {title!r}: ") from None
