"""thresholds.json: writing it, reading it in any later release, and using it."""

import json
from pathlib import Path

import numpy as np
import pytest

import detect_eval as de
from detect_eval.text.tables import deployment_files
from tests.command import SAMPLE_PAIR, codes, refused, run
from tests.formats.scenes import save
from tests.scenes import box, evaluate

# As the first release wrote it. Never write this file again.
VERSION_1 = Path(__file__).with_name("thresholds_v1.json")
COINS = ["penny", "nickel", "dime", "quarter"]


def edited(tmp_path, **changes):
    return save(tmp_path / "edited.json", json.loads(VERSION_1.read_text()) | changes)


def test_version_1_opens():
    stored = de.read_thresholds(VERSION_1)
    assert (stored.threshold, stored.per_class, stored.iou, list(stored.thresholds)) == (0.45, True, 0.5, COINS)
    assert stored.thresholds == json.loads(VERSION_1.read_text())["thresholds"]
    assert stored.names_of_numbers([1, 4], "coco", "id") == ["penny", "quarter"]


@pytest.mark.parametrize("options", [{}, {"per_class": True}, {"min_precision": 0.99}])
def test_stored_thresholds_give_the_same_counts(options, tmp_path):
    chosen = de.evaluate(*SAMPLE_PAIR, **options)
    path = save(tmp_path / "t.json", "\ufeff" + deployment_files(chosen)["thresholds.json"].decode())
    assert de.read_thresholds(path) == chosen.deployment.thresholds
    again = de.evaluate(*SAMPLE_PAIR, thresholds=path)
    assert np.array_equal(again.confusion_matrix().counts, chosen.confusion_matrix().counts)
    assert again.deployment.uncertainty.cross_validated_f1 == pytest.approx(again.mean.f1)
    assert bool(again.deployment.failures) == bool(chosen.deployment.failures)


@pytest.mark.slow
def test_a_test_run_passes_the_file_on_unchanged_even_within_its_own_folder(tmp_path):
    path, few_figures = tmp_path / "thresholds.json", ("--figures", "none")
    assert run("run", *SAMPLE_PAIR, "--per-class", "-o", tmp_path, *few_figures).status == 0
    original, baseline = path.read_bytes(), SAMPLE_PAIR[1].with_name("predictions_baseline.json")
    assert run("run", SAMPLE_PAIR[0], baseline, "--thresholds", path, "-o", tmp_path, *few_figures).status == 0
    assert path.read_bytes() == original


@pytest.mark.parametrize(("option", "value"), [("iou", 0.75), ("protocol", "voc"), ("geometry", "rotated")])
def test_other_matching_rules_are_pointed_out(option, value):
    notes = de.evaluate(*SAMPLE_PAIR, thresholds=VERSION_1, **{option: value}).diagnostics
    [note] = [note for note in notes if note.code == "stored-options-overridden"]
    assert note.with_flags.count("--") == note.with_flags.count(f"--{option}") == 1


def test_per_class_thresholds_from_a_file_are_refused_with_class_blind_matching():
    with refused("class-blind", code="conflicting-options"):
        de.evaluate(*SAMPLE_PAIR, thresholds=VERSION_1, matching="class-blind")


def test_classes_go_by_name_and_others_take_the_single_threshold(tmp_path):
    result = evaluate([box("cat", 0, 0, 9, 9)], [], thresholds=edited(tmp_path, thresholds={"FOX": 0.1, "cat": 0.2}))
    assert result.details.class_thresholds.tolist() == [0.2, 0.45, 0.1]
    assert "class-without-threshold" in codes(result)
    with refused("'penny'", code="unknown-class"):
        evaluate([box("cat", 0, 0, 9, 9)], [], thresholds=VERSION_1)


@pytest.mark.parametrize(
    ("changes", "named", "code"),
    [
        ({"format_version": 2, "threshold": {"new": 1}}, "version 2", "newer-format-version"),
        ({"format_version": None}, "format_version", "invalid-record"),
        ({"format": None}, "format", "invalid-thresholds-file"),
        ({"threshold": None}, "json", "no-threshold"),
        ({"thresholds": {"penny": float("nan")}}, "'penny'", "invalid-thresholds-file"),
        ({"thresholds": {"penny": "high"}}, "thresholds", "invalid-record"),
        ({"per_class": False}, "per_class", "invalid-thresholds-file"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused(changes, named, code, tmp_path):
    with refused(named, code=code):
        de.read_thresholds(edited(tmp_path, **changes))


def test_keys_from_a_later_release_are_passed_over(tmp_path):
    assert de.read_thresholds(edited(tmp_path, added_later=[1])) == de.read_thresholds(VERSION_1)


def test_the_keep_mask_takes_names_or_numbers_in_any_shape(tmp_path):
    stored = de.read_thresholds(edited(tmp_path, thresholds={"penny": 0.25, "dime": 0.75}))
    scores = np.array([[0.25, 0.5], [0.5, 0.4]], np.float16)
    expected = [[True, False], [True, False]]
    assert stored.keep(scores, [["penny", "dime"], ["euro", "euro"]]).tolist() == expected
    assert stored.keep(scores, np.array([[0.0, 2.0], [1.0, 1.0]]), names=COINS).tolist() == expected
    assert stored.keep(scores, [[7, 8], [9, 9]], names={7: "penny", 8: "dime", 9: "euro"}).tolist() == expected
    assert stored.keep([], [], names=COINS).tolist() == []


@pytest.mark.parametrize(
    ("classes", "names", "code"),
    [
        (None, None, "missing-class"),
        ([1, 2], None, "unknown-class"),
        ([0, 4], COINS, "unknown-class"),
        ([0, -1], COINS, "unknown-class"),
        ([0, 1], ["cat", "dog"], "unknown-class"),
        ([0], COINS, "invalid-array"),
        (["0", "1"], None, "unknown-class"),
        ([0, np.nan], COINS, "missing-class"),
        ([[0], [1, 2]], COINS, "invalid-array"),
        ([0, 1], {"penny": 0, "nickel": 1}, "invalid-option"),
        ([0, 1], "data.yaml", "invalid-option"),
    ],
)
def test_the_keep_mask_never_guesses_a_class(classes, names, code):
    with refused(code=code):
        de.read_thresholds(VERSION_1).keep([0.5, 0.5], classes, names=names)


def test_numbers_need_no_names_where_the_thresholds_came_from_arrays():
    data = de.evaluate(*SAMPLE_PAIR).details.dataset

    def arrays(rows, *score):
        table = np.column_stack([rows.box[:, :2], rows.box[:, :2] + rows.box[:, 2:], *score, rows.label])
        return [table[rows.image == image] for image in range(120)]

    rows = data.predictions
    for classes in (None, COINS):
        result = de.evaluate(arrays(data.objects), arrays(rows, rows.score), classes=classes, per_class=True)
        kept = result.deployment.thresholds.keep(rows.score, rows.label)
        assert np.array_equal(np.flatnonzero(kept), result.details.assignment.kept)


def test_a_single_threshold_needs_no_classes():
    assert de.evaluate(*SAMPLE_PAIR).deployment.thresholds.keep([0.44, 0.45, np.nan]).tolist() == [False, True, False]


def test_a_models_names_may_be_a_dict_and_its_numbers_text(tmp_path):
    stored = de.read_thresholds(edited(tmp_path, thresholds={"penny": 0.25, "dime": 0.75}))
    assert stored.for_classes({1: "penny", 0: "dime"}).tolist() == [0.75, 0.25]
    assert stored.keep([0.3, 0.7], ["0", "2"], names=COINS).tolist() == [True, False]
    with refused(code="unknown-class"):
        stored.for_classes(["cat", "dog"])


def test_a_given_threshold_above_every_score_is_noted(tmp_path):
    stored = edited(tmp_path, thresholds=dict.fromkeys(COINS, 50))
    for options, noted in (({"threshold": 50}, True), ({"thresholds": stored}, True), ({"threshold": 0.9937}, False)):
        assert ("threshold-keeps-nothing" in codes(de.evaluate(*SAMPLE_PAIR, **options))) == noted


def test_a_path_that_only_looks_like_a_home_folder_is_bad_input():
    with refused("no-such-user", code="no-such-file"):
        de.read_thresholds("~no-such-user/thresholds.json")


def test_version_1_opens_with_floors_and_conditions():
    path = VERSION_1.with_name("thresholds_v1_floors.json")  # As 0.2.0 wrote it. Never write this file again.
    stored = de.read_thresholds(path)
    assert stored.floors == {"min_recall": {"penny": 0.6, "nickel": 0.6, "dime": 0.6, "quarter": 0.8}}
    assert stored.conditions == {"min_size": 16}
    assert stored.thresholds == json.loads(path.read_text())["thresholds"]
