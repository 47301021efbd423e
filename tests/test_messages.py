"""Notes and errors are data, worded once for the command and for Python."""

import ast
import pickle
import re

import pytest

import detect_eval as de
from detect_eval.messages import InputError, Option, info, mention, warning, warnings_first
from tests.real_data import ROOT

PACKAGE = ROOT / "detect_eval"


@pytest.fixture(scope="module")
def nodes():
    trees = {path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
    return [(path, node) for path, tree in trees.items() for node in ast.walk(tree)]


def calls(node, *names):
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) in names


def test_every_error_has_a_code(nodes):
    errors = [(path, node) for path, node in nodes if calls(node, "InputError")]
    assert len(errors) > 100
    assert [(path, node.lineno) for path, node in errors if "code" not in [word.arg for word in node.keywords]] == []


def test_the_library_names_options_as_data_and_never_as_flags(nodes):
    docstrings = {node.value for _, node in nodes if isinstance(node, ast.Expr)}
    texts = [
        (path, node.value)
        for path, node in nodes
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings
    ]
    with_flags = {path.parts[0] for path, text in texts if re.search(r"(?<![\w-])--[a-z]{2}", text)}
    assert with_flags == {"cli", "messages.py"}
    formatted = [(path, node.value) for path, node in nodes if isinstance(node, ast.FormattedValue)]
    assert [(path, value.lineno) for path, value in formatted if calls(value, "Option", "mention")] == []


@pytest.mark.parametrize(
    ("option", "flag", "keyword"),
    [
        (Option("class_map", "couch=sofa,*="), "--class-map 'couch=sofa,*='", 'class_map="couch=sofa,*="'),
        (Option("iou", 0.75), "--iou 0.75", "iou=0.75"),
        (Option("per_class", True), "--per-class", "per_class=True"),
        (Option("per_class", False), "--no-per-class", "per_class=False"),
        (Option("images"), "--images", "images"),
    ],
)
def test_an_option_can_be_pasted_into_either_interface(option, flag, keyword):
    note = warning("example", "Pass ", option, ".")
    assert (note.with_flags, str(note)) == (f"Pass {flag}.", f"Pass `{keyword}`.")


def test_a_users_text_that_looks_like_a_flag_stays():
    with pytest.raises(InputError, match=re.escape("a --iou 0.5.json")):
        de.read_predictions("a --iou 0.5.json")


def test_only_advice_counts_as_a_suggested_option():
    note = warning("example", mention("iou", 0.5), " is low. Pass ", Option("iou", 0.75), ".")
    assert note.to_dict()["options"] == [{"name": "iou", "value": 0.75}]


def test_warnings_come_first_and_no_note_twice():
    first, second, urgent = info("a", "A."), info("b", "B."), warning("c", "C.")
    assert warnings_first([first, urgent, second, first]) == (urgent, first, second)


def test_an_error_from_a_worker_keeps_its_code_and_options():
    error = pickle.loads(pickle.dumps(InputError("Pass ", Option("iou", 0.75), ".", code="example")))
    assert (error.code, error.options, error.with_flags) == ("example", (Option("iou", 0.75),), "Pass --iou 0.75.")
