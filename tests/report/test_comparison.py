"""The page for a comparison."""

import json
import re

import numpy as np
import pytest

import detect_eval as de
from detect_eval.text.words import decimal
from tests.report.browser import captions, listed_files, loaded_pictures, table
from tests.report.runs import sample_comparison
from tests.scenes import box, coco_pair

pytestmark = pytest.mark.slow


def test_a_comparison_shows_what_was_fixed_and_what_broke(show):
    objects = [box("cat", 0, 0, 20, 20, image=image) for image in range(3)]
    old = [box("cat", 0, 0, 20, 20, 0.9, image=n) for n in (0, 2)] + [
        box("cat", 50, 50, 70, 70, 0.95, image=n) for n in (0, 2)
    ]
    new = [box("cat", 0, 0, 20, 20, 0.4, image=n) for n in (1, 2)] + [
        box("cat", 52, 50, 72, 70, 0.5, image=n) for n in (1, 2)
    ]
    truth, _ = coco_pair(objects, [])
    models = {name: coco_pair([], boxes)[1] for name, boxes in {"old": old, "new": new, "same": old}.items()}
    page = show(de.compare(truth, models, resamples=0))
    lists = {kind: listed_files(page, kind) for kind in ("lost", "found", "removed", "added")}
    assert lists == {"lost": ["1.jpg"], "found": ["2.jpg"], "removed": ["1.jpg"], "added": ["2.jpg"]}
    assert [lines[0] for lines in captions(page, "found")] == ["cat, missed", "cat 0.400"]
    page.click("#found-cards .open")
    assert page.locator("#stage .scene").count() == page.locator("#viewer-boxes .selected").count() == 2
    assert [re.sub(r"[\d.]+", "", text) for text in page.locator("#viewer-boxes h3").all_inner_texts()] == [
        "old, at threshold ",
        "new, at threshold ",
    ]
    page.click("#viewer-close")
    page.wait_for_selector("#viewer", state="hidden")
    page.select_option("#model", label="same")
    assert page.locator(".cards li").count() == 0
    assert "same against old" in page.inner_text("h1") and "new" not in page.inner_text("h1")


def test_a_comparison_has_pictures(show):
    page = show(sample_comparison())
    assert 2 * len(listed_files(page, "lost")) == loaded_pictures(page, "#lost") > 50


def test_models_may_predict_on_different_images_that_have_no_labels(show, tmp_path):
    files = {
        "labels/b.txt": "0 0.5 0.5 0.2 0.2",
        "old/a.txt": "0 0.5 0.5 0.2 0.2 0.9",
        "old/b.txt": "0 0.5 0.5 0.2 0.2 0.8",
        "new/b.txt": "0 0.5 0.5 0.2 0.2 0.8",
        "new/c.txt": "0 0.5 0.5 0.2 0.2 0.9",
    }
    for name, line in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(line)
    page = show(de.compare(tmp_path / "labels", [tmp_path / "old", tmp_path / "new"], resamples=0))
    lists = {kind: listed_files(page, kind) for kind in ("lost", "found", "removed", "added")}
    assert lists == {"lost": [], "found": [], "removed": ["a"], "added": ["c"]}


def colour(page, selector):
    return page.eval_on_selector(selector, "element => getComputedStyle(element).color")


def test_the_verdict_is_the_headline_and_better_and_worse_look_different(show):
    looks = set()
    for models, word in ((("old", "new"), "Better"), (("new", "old"), "Worse")):
        comparison = sample_comparison(*models)
        page, gain = show(comparison), comparison.difference()
        assert page.inner_text("h1").startswith(f"{word}: F1 {gain.f1.value:+.3f}, mAP {gain.map.value:+.3f}")
        looks.add(colour(page, "h1 > span"))
    assert len(looks) == 2
    assert show(sample_comparison(resamples=0)).inner_text("h1").startswith("Not tested")


@pytest.mark.parametrize("gate", [{"max_loss": 0.01}, {"require": "f1 >= 0.82", "require_by": "estimate"}], ids=str)
def test_a_gate_leads_with_pass_or_fail(show, gate):
    passed = show(sample_comparison("old", "new", **gate))
    assert passed.inner_text("h1").startswith("PASS")
    pass_colour = colour(passed, "h1")
    comparison = sample_comparison("new", "old", **gate)
    failed = show(comparison)
    assert failed.inner_text("h1").startswith("FAIL") and colour(failed, "h1") != pass_colour
    assert all(failure in failed.inner_text("#gate") for failure in comparison.failures)
    assert failed.inner_text("#headline").startswith("Worse")


def test_f1_by_class_has_the_largest_change_first(show):
    comparison = sample_comparison()
    old, new = (result.per_class.f1 for result in comparison.results.values())
    expected = [
        [comparison.classes[label], decimal(old[label]), decimal(new[label]), f"{new[label] - old[label]:+.3f}"]
        for label in np.argsort(-np.abs(new - old))
    ]
    assert [[row[0], *row[2:]] for row in table(show(comparison), "#class-changes tbody tr")] == expected


def test_with_seeds_the_run_that_is_shown_is_named(show, tmp_path):
    objects = [box("cat", 0, 0, 20, 20, image=image) for image in range(4)]
    truth, found = coco_pair(objects, [box("cat", 0, 0, 20, 20, 0.9, image=image) for image in range(4)])
    for seed, count in enumerate((4, 2, 3)):
        (tmp_path / f"seed{seed}.json").write_text(json.dumps(found[:count]))
    page = show(de.compare(truth, {"old": found[:1], "new": str(tmp_path / "seed*.json")}, resamples=0))
    assert "Right: new (seed2)." in page.inner_text("#found")
    page.click("#found-cards .open")
    assert page.locator("#stage .model").all_inner_texts() == ["old", "new (seed2)"]


@pytest.mark.parametrize("limit", [1000, 3])
def test_under_the_threshold_lists_every_prediction_or_says_how_many_it_lacks(show, monkeypatch, limit):
    monkeypatch.setattr("detect_eval.report.document.MAX_PREDICTIONS_PER_COMPARED_MODEL", limit)
    weak = [box("dog", 30 * number, 50, 30 * number + 9, 59, 0.1) for number in range(10)]
    truth, found = coco_pair([box("cat", 0, 0, 20, 20)], [box("cat", 0, 0, 20, 20, 0.9), *weak])
    page = show(de.compare(truth, {"old": [], "new": found}, resamples=0))
    page.click("#found-cards .open")
    page.check('[name="under"]')
    assert page.locator("#viewer-boxes .under").count() == min(10, limit - 1)
    assert ("leaves out 8 predictions" in page.inner_text("#viewer-boxes")) == (limit == 3)
