"""The drift check: on arrays, through the command, and on halves of real data."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import detect_eval as de
from benchmarks.drift import drift_rates
from detect_eval.statistics.binomial import small_sample_factor
from detect_eval.statistics.intervals import RUNS
from detect_eval.thresholds.drift import check_drift
from detect_eval.thresholds.drift_reference import MAX_CLASSES, design_effect, summarise_scores
from tests.command import SAMPLE, SAMPLE_PAIR, codes, refused, run
from tests.formats.scenes import folder_of, save
from tests.real_data import ROOT, needs_real_data
from tests.text.test_docs import blocks, commands

CLASSES = ("ant", "bee")
RECORDS = json.loads(SAMPLE_PAIR[1].read_text())


def detections(seed, images=300, objects=3.0, clip_length=1, clip_spread=0.0):
    """Return scores, images, labels and outcomes, by descending score. A clip's images share an offset in logits."""
    rng = np.random.default_rng(seed)
    found, stray = (np.repeat(np.arange(images), rng.poisson(rate, images)) for rate in (objects, 4))
    image, is_tp = np.append(found, stray), np.arange(len(found) + len(stray)) < len(found)
    offset = rng.normal(0, clip_spread, images)[image // clip_length]
    score = 1 / (1 + np.exp(-rng.normal(np.where(is_tp, 1.5, -2), 1.2) - offset))
    order = np.argsort(-score)
    return score[order], image[order], rng.integers(0, 2, len(image)), is_tp[order]


def thresholds_for(score, image, label, is_tp, classes=CLASSES, groups=None):
    groups = np.arange(image.max() + 1) if groups is None else groups
    reference = summarise_scores(
        score, label, image, is_tp, group_of_image=groups, classes=classes, threshold=0.5, class_thresholds=None
    )
    stored = de.read_thresholds(ROOT / "tests/thresholds/thresholds_v1.json")
    return replace(stored, threshold=0.5, per_class=False, thresholds=dict.fromkeys(classes, 0.5), scores=reference)


STORED = thresholds_for(*detections(0))


def checked(change=lambda score: score, minimum=0.0, stored=STORED, seed=1, **scene):
    score, image, label, _ = detections(seed, **scene)
    kept = score >= minimum
    count = scene.get("images", 300)
    return check_drift(stored, change(score[kept]), image[kept], label[kept], names=CLASSES, image_count=count)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    content = de.evaluate(*SAMPLE_PAIR, resamples=0).deployment.thresholds.to_json()
    return save(tmp_path_factory.mktemp("validation") / "thresholds.json", content.decode())


def rescored(path, change):
    return save(path, [record | {"score": change(record)} for record in RECORDS])


@pytest.mark.parametrize(
    ("change", "direction"),
    [(lambda s: s * 0.75, "lower"), (np.square, "lower"), (np.sqrt, "higher"), (lambda s: s * 0.1, "higher")],
    ids=["scaled", "squared", "root", "a tenth"],
)
def test_moved_scores_are_drift(change, direction):
    found = checked(change, images=100)
    assert found.drifted
    assert found.overall.shift.drifted and (
        found.overall.shift.direction == direction or not found.overall.kept_per_image
    )


@pytest.mark.parametrize(
    ("scene", "code"),
    [
        ({}, None),
        ({"objects": 0.3}, "kept-rate-changed"),
        ({"objects": 0}, "kept-rate-changed"),
        ({"objects": 15}, "kept-rate-changed"),
        ({"minimum": 0.25}, "higher-minimum-score"),
        ({"minimum": 0.7}, "higher-minimum-score"),
        ({"change": lambda score: score.round(2)}, None),
    ],
)
def test_other_scenes_and_files_are_reported_but_are_no_drift(scene, code):
    found = checked(**scene)
    assert (found.drifted, codes(found)[-1:]) == (False, [code] if code else [])


def test_scores_under_the_validation_minimum_are_drift_only_if_they_are_no_extra_predictions():
    columns = detections(0)
    stored = thresholds_for(*(column[columns[0] >= 0.5] for column in columns))
    lowered = checked(stored=stored)
    assert (lowered.drifted, codes(lowered)) == (False, ["lower-minimum-score"])
    assert "validation minimum" in checked(lambda score: score**4, minimum=0.5, stored=stored).reasons[0]
    assert "in validation they ran" in checked(lambda score: score / 4, minimum=0.5, stored=stored).reasons[0]


def test_a_file_that_per_class_thresholds_have_filtered_is_no_drift():
    stored = replace(STORED, per_class=True, thresholds={"ant": 0.3, "bee": 0.85})
    score, image, label, _ = detections(1)
    kept = stored.keep(score, label, names=CLASSES)
    assert not check_drift(
        stored, score[kept], image[kept], image_count=300, classes=label[kept], names=CLASSES
    ).overall.shift.drifted


def test_a_small_shift_is_no_drift_however_much_data_shows_it():
    stored = thresholds_for(*detections(0, images=8000))
    found = checked(lambda score: score**1.1, stored=stored, images=8000)
    assert not found.drifted and found.overall.shift.limit == 0.1 and found.overall.shift.distance > 0.02


def test_the_distance_is_kolmogorov_and_smirnovs():
    old, (new, image, _, _) = detections(0)[0], detections(1)
    shift = check_drift(STORED, new * 0.75, image).overall.shift
    before, after = old[old >= 0.5], 0.75 * new[0.75 * new >= 0.5]
    exact = max(abs(np.mean(before <= value) - np.mean(after <= value)) for value in (*before, *after))
    # The histogram and the reweighting can only lower it.
    assert shift.band == "kept" and exact - 0.12 < shift.distance <= exact


def test_the_design_effect_of_copies_is_their_number():
    score = np.random.default_rng(0).random(2000)
    alone = design_effect(score, np.arange(2000), np.arange(2000))
    copied = design_effect(score.repeat(5), np.arange(10_000), np.arange(2000).repeat(5))
    assert alone == pytest.approx(small_sample_factor(RUNS - 1), abs=0.35)
    assert copied == pytest.approx(5 * alone)


@pytest.mark.slow
@pytest.mark.parametrize(("clip_length", "spread", "most"), [(1, 0, 0.05), (15, 0.6, 0.1)], ids=["stills", "video"])
def test_false_alarms_are_rare(clip_length, spread, most):
    scene = {"clip_length": clip_length, "clip_spread": spread}
    pairs = ((thresholds_for(*detections(seed, **scene)), seed + 1000) for seed in range(100))
    assert np.mean([checked(stored=stored, seed=seed, **scene).drifted for stored, seed in pairs]) <= most


def test_too_few_scores_give_no_verdict():
    for found in (checked(images=1), check_drift(STORED, [], [])):
        assert (found.drifted, found.overall.shift, codes(found, "warning")) == (False, None, ["too-few-scores"])


@pytest.mark.parametrize("images", [1, 2])
def test_many_scores_from_very_few_images_are_no_evidence_of_drift(images):
    # All the scores of an image rise and fall together.
    scene = {"images": images, "objects": 200, "clip_spread": 1.0}
    assert sum(checked(seed=seed, **scene).drifted for seed in range(20)) <= 1


def test_classes_that_were_not_evaluated_are_left_out():
    score, image, label, _ = detections(1)
    names = np.append(np.take(CLASSES, label), ["kite"] * len(score))
    found = check_drift(STORED, np.append(score, score * 0.6), np.tile(image, 2), names)
    assert (found.drifted, found.predictions) == (False, len(score))
    with refused("ant", code="unknown-class"):
        check_drift(STORED, score, image, ["kite"] * len(score))


@pytest.mark.parametrize(
    ("arrays", "options", "code"),
    [
        (([0.5, 0.6], [1]), {}, "invalid-array"),
        (([[0.5]], [[1]]), {}, "invalid-array"),
        ((["high"], [1]), {}, "invalid-array"),
        (([np.nan], [1]), {}, "not-finite"),
        (([0.5, 0.6], ["a", "b"]), {"image_count": 1}, "invalid-option"),
    ],
)
def test_faulty_arrays_are_refused(arrays, options, code):
    with refused(code=code):
        check_drift(STORED, *arrays, **options)


def test_the_summary_stays_small_and_names_no_file(stored):
    score, image, _, is_tp = detections(0, images=2000)
    classes = [f"class {number}" for number in range(80)]
    many = thresholds_for(score, image, np.arange(len(score)) % 80, is_tp, classes)
    assert len(many.scores.classes) == MAX_CLASSES
    assert len(many.to_json()) - len(replace(many, scores=None).to_json()) < 16_000
    assert stored.stat().st_size < 6000 and ".jpg" not in stored.read_text()


@pytest.mark.slow
def test_the_command_names_the_class_that_moved_and_draws_it(stored, tmp_path):
    same = run("drift", stored, SAMPLE_PAIR[1], "--json", "--image-count", 120).json()
    assert (same["drifted"], same["diagnostics"]) == (False, [])
    assert all(own["kept_per_image"] == own["stored_kept_per_image"] for own in same["classes"].values())

    moved = rescored(tmp_path / "moved.json", lambda r: r["score"] * (0.8 if r["category_id"] == 3 else 1))
    outcome = run("drift", stored, moved, "-o", tmp_path / "drift.png")
    assert outcome.status == 1 and outcome.out.startswith("FAIL")
    assert [name for name in same["classes"] if f"{name}: " in outcome.out] == ["dime"]
    with Image.open(tmp_path / "drift.png") as figure:
        assert {(0, 114, 178), (213, 94, 0)} <= {colour for _, colour in figure.convert("RGB").getcolors(2**24)}


def test_another_scale_is_drift_and_keep_refuses_it(stored, tmp_path):
    assert run("drift", stored, rescored(tmp_path / "percent.json", lambda r: r["score"] * 100)).status == 1
    thresholds = de.read_thresholds(stored)
    with refused(code="other-score-scale"):
        thresholds.keep([93.0, 4.0])
    assert thresholds.keep([93.0], check_scale=False).all() and thresholds.keep([1.2]).all()


def test_numbers_from_another_format_are_compared_by_class_once_they_have_names(stored, tmp_path):
    rows = {}
    for record in RECORDS:
        row = f"{record['category_id'] - 1} 0.5 0.5 0.1 0.1 {record['score']}\n"
        rows[str(record["image_id"])] = rows.get(str(record["image_id"]), "") + row
    arguments = "drift", stored, folder_of(tmp_path, **rows), "--json", "--predictions-format", "yolo"
    bare, named = run(*arguments).json(), run(*arguments, "--classes", "penny,nickel,dime,quarter").json()
    assert (bare["classes"], codes(bare, "warning")) == ({}, ["classes-not-compared"])
    assert (len(named["classes"]), codes(named, "warning"), named["overall"]) == (4, [], bare["overall"])


def test_an_older_file_asks_for_a_new_run():
    with refused(code="no-stored-scores"):
        check_drift(ROOT / "tests/thresholds/thresholds_v1.json", [0.5], [1])


@pytest.mark.parametrize(
    "damage", [{"edges": "0.1 0.45"}, {"predictions": "many"}, {"threshold": 0.123456}, {"design_effects": "1 0 1"}]
)
def test_a_damaged_summary_is_refused(damage, stored, tmp_path):
    content = json.loads(stored.read_text())
    content["scores"]["overall"] |= damage
    outcome = run("drift", save(tmp_path / "damaged.json", content), SAMPLE_PAIR[1])
    assert outcome.status == 2 and "damaged.json" in outcome.err


@pytest.mark.slow
@needs_real_data
@pytest.mark.parametrize("pair", ["d2-braintumor-segm", "kaist-video, MBNet"])
def test_halves_of_real_data(pair):
    rates = drift_rates(pair, 20)
    assert rates["unchanged"] <= 0.1 and min(rates[name] for name in ("x 0.75", "squared", "x 100")) >= 0.9


@pytest.mark.slow
def test_the_deployment_guide_runs_and_prints_what_it_shows(tmp_path, monkeypatch):
    (tmp_path / "sample_data").symlink_to(SAMPLE)
    monkeypatch.chdir(tmp_path)
    steps = commands("deployment.md")
    outcomes = [run(*command) for command in steps]
    assert [command[0] for command in steps] == ["run", "export", "apply", "run", "drift"]
    assert [outcome.status for outcome in outcomes] == [0] * len(steps), [outcome.err for outcome in outcomes]
    assert "pre-cluster-threshold" in outcomes[1].out and outcomes[3].out.startswith("PASS")
    assert all(text in outcomes[4].out for text in blocks("deployment.md", "text"))
    exec("".join(blocks("deployment.md", "python")), {})
