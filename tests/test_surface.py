"""What a Python user meets: keywords, exported types, results that stay as they are, and messages."""

import ast
import dataclasses
import inspect
import json
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints
from unittest import mock

import numpy as np
import pytest

import detect_eval as de
from detect_eval.messages import with_keywords
from tests.command import SAMPLE, SAMPLE_PAIR, refused

FUNCTIONS = [
    *(de.evaluate, de.compare, de.read_ground_truth, de.read_predictions),
    *(de.Accumulator.__init__, de.Result.save, de.Comparison.save),
    *(getattr(de.plots, name) for name in de.plots.__all__ if name not in ("save", "caption")),
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_the_typed_keywords_are_the_declared_options_and_help_describes_each(function):
    [keywords] = get_args(function.__annotations__["options"])
    typed, declared = get_type_hints(keywords), dataclasses.fields(function.option_group)
    assert set(typed) == {entry.name for entry in declared}
    for entry in declared:
        assert f"{entry.name}\n    {with_keywords(entry.metadata['description'])}" in function.__doc__
        assert inspect.signature(function).parameters[entry.name].default == entry.default
        for literal in (typed[entry.name], *get_args(typed[entry.name])):
            if get_origin(literal) is Literal and "|" in entry.metadata["kind"].metavar:
                assert set(get_args(literal)) == set(entry.metadata["kind"].metavar.split("|"))


def test_editors_see_the_names_that_load_on_first_use():
    imports = [node for node in ast.walk(ast.parse(Path(de.__file__).read_text())) if isinstance(node, ast.ImportFrom)]
    exported = {alias.asname for node in imports for alias in node.names if alias.asname}
    assert exported == {*de.__all__, "__version__"}
    assert all(getattr(de, name) for name in de.__all__)


def reachable(value, path, seen):
    """Everything that public attributes lead to."""
    if id(value) in seen:
        return
    seen[id(value)] = value
    yield path, value
    if isinstance(value, Mapping):
        yield from (found for key, item in value.items() for found in reachable(item, f"{path}[{key!r}]", seen))
    elif isinstance(value, tuple | list):
        yield from (found for item in value[:2] for found in reachable(item, f"{path}[]", seen))
    if type(value).__module__.startswith("detect_eval") and not isinstance(value, dict | str):
        for name in dir(value):
            if name[0] != "_" and name not in ("options", "details") and not callable(item := getattr(value, name)):
                yield from reachable(item, f"{path}.{name}", seen)


@pytest.fixture(scope="module")
def received():
    result = de.evaluate(*SAMPLE_PAIR, per_class=True, require="f1>0.5", image_metadata=SAMPLE / "image_metadata.csv")
    comparison = de.compare(SAMPLE_PAIR[0], [SAMPLE / "predictions_baseline.json", SAMPLE_PAIR[1]], resamples=20)
    roots = {"result": result, "matrix": result.confusion_matrix(), "comparison": comparison}
    return dict(found for path, root in roots.items() for found in reachable(root, path, {}))


def test_every_type_that_users_receive_is_exported(received):
    ours = {type(value): path for path, value in received.items() if type(value).__module__.startswith("detect_eval")}
    hidden = {path: kind.__name__ for kind, path in ours.items() if not issubclass(kind, dict | str)}
    assert {path: name for path, name in hidden.items() if name not in de.__all__} == {}


def test_no_repr_is_longer_than_a_few_lines(received):
    ours = {path: value for path, value in received.items() if type(value).__name__ in de.__all__}
    assert [path for path, value in ours.items() if len(repr(value)) > 700] == []


def test_nothing_that_users_reach_changes_the_result(received):
    before = json.dumps([received[name].to_dict() for name in ("result", "comparison")])
    for path, value in received.items():
        if isinstance(value, np.ndarray) and value.flags.writeable:
            value[...] = 9
        elif type(value) in (dict, list):
            value.clear()
        elif dataclasses.is_dataclass(value):
            with pytest.raises(dataclasses.FrozenInstanceError):
                setattr(value, dataclasses.fields(value)[0].name, path)
    assert json.dumps([received[name].to_dict() for name in ("result", "comparison")]) == before


def test_cocos_numbers_refuse_a_change_yet_pickle_and_go_into_json():
    result = pickle.loads(pickle.dumps(de.evaluate(*SAMPLE_PAIR)))
    with pytest.raises(TypeError, match="cannot be changed"):
        result.coco["AP"] = 9
    with pytest.raises(ValueError, match="read-only"):
        result.ap.per_class[0] = 9
    assert json.loads(json.dumps(result.coco))["AP"] == result.to_dict()["coco"]["AP"] == pytest.approx(0.606, abs=1e-3)


def test_result_types_behave_as_dataclasses_do():
    interval = de.Interval(0.25, high=0.5)
    assert str(inspect.signature(de.Interval)) == "(low: float, high: float) -> None"
    assert inspect.signature(de.Curve).parameters["counts"].default is None
    assert repr(interval) == "Interval(low=0.25, high=0.5)" and dataclasses.astuple(interval) == (0.25, 0.5)
    assert {interval, dataclasses.replace(interval, low=0.25)} == {interval} and interval == mock.ANY
    assert interval != de.Interval(0.25, 1) and interval != (0.25, 0.5)
    for ordered, named in [((1,), {}), ((1, 2, 3), {}), ((1, 2), {"low": 5}), ((1, 2), {"middle": 5})]:
        with pytest.raises(TypeError):
            de.Interval(*ordered, **named)


def test_errors_in_python_name_keywords():
    with pytest.raises(de.InputError, match=r"^`iou` takes a number"):
        de.evaluate(*SAMPLE_PAIR, iou=2)
    with pytest.raises(de.InputError, match=r"^`threshold` and `min_precision` each .* use `require`\.$"):
        de.evaluate(*SAMPLE_PAIR, threshold=0.5, min_precision=0.9)


@pytest.mark.parametrize(
    ("keyword", "meant"),
    [("iou_threshold", "iou"), ("conf", "threshold"), ("box_format", "predictions_layout"), ("treshold", "threshold")],
)
def test_an_unknown_keyword_gets_the_right_hint(keyword, meant):
    with refused(f"Did you mean '{meant}'", code="unknown-option"):
        de.evaluate(*SAMPLE_PAIR, **{keyword: 0.5})


def test_a_result_type_can_be_subclassed_as_a_frozen_dataclass():
    @dataclasses.dataclass(frozen=True)
    class NamedInterval(de.Interval):
        name: str

    assert dataclasses.astuple(NamedInterval(0.25, 0.5, "f1")) == (0.25, 0.5, "f1")


def test_results_and_comparisons_become_data_frames(received):
    pytest.importorskip("pandas")
    result, comparison = received["result"], received["comparison"]
    frame = result.to_pandas()
    assert (frame.index.name, tuple(frame.index)) == ("class", result.classes)
    for record in result.to_dict()["per_class"]:
        assert frame.loc[record["name"]].to_dict() == {
            k: v for k, v in record.items() if k not in ("name", "benchmark")
        }
    frame.loc["penny", "tp"] = 0
    assert result.per_class.tp[0] > 0

    frame, gain = comparison.to_pandas(), comparison.difference().f1
    assert (frame.index.name, tuple(frame.index)) == ("model", comparison.names)
    assert frame["map"].tolist() == [run.map for run in comparison.results.values()]
    assert frame.iloc[1][["f1_gain", "f1_gain_low", "f1_gain_verdict"]].tolist() == [gain.value, gain.low, gain.verdict]


def test_without_pandas_the_error_says_what_to_install(received, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        received["result"].to_pandas()
