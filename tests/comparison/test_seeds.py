"""Several runs of a model: finding them, their mean and spread, and the verdict over seeds and images."""

import json
import math

import numpy as np
import pytest

import detect_eval as de
from benchmarks.paired_bootstrap import compared, variant, with_seeds
from detect_eval.comparison.gains import gain_of
from tests.command import refused
from tests.comparison.test_bootstrap import independent
from tests.comparison.test_compare import NEW, OLD, TRUTH
from tests.comparison.test_output import command
from tests.text.markup import Page, csv_records, dataset_with


def thinned(path, seed):
    records, rng = json.loads(path.read_text()), np.random.default_rng(seed)
    return [record for record in records if rng.random() > 0.05]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, path in (("base", OLD), ("ours", NEW)):
        for seed in (2, 9, 10):
            (folder := tmp_path / "runs" / name / f"seed{seed}").mkdir(parents=True)
            (folder / "predictions.json").write_text(json.dumps(thinned(path, seed)))
    return [f"{name}=runs/{name}/seed*/predictions.json" for name in ("base", "ours")]


def test_a_pattern_gives_the_mean_and_the_standard_deviation(runs, tmp_path, capsys):
    code, out, _ = command(capsys, TRUTH, *runs, "--columns", "AP,f1", "--percent", "-o", "out", "--figures", "gains")
    alone = [de.evaluate(TRUTH, thinned(NEW, seed), resamples=0) for seed in (2, 9, 10)]
    scores = 100 * np.array([[result.map, result.mean.f1] for result in alone])
    cells = [f"{mean:.1f} ± {sd:.1f}" for mean, sd in zip(scores.mean(0), scores.std(0, ddof=1), strict=True)]
    page = Page.of_markdown((tmp_path / "out/models.md").read_text("utf-8"))
    assert (code, page.rows[0], page.rows[2], page.bold) == (0, ["Model", "AP", "F1"], ["ours", *cells], cells)
    assert "ours is better than base in F1 and mAP" in out and "from the seeds" in out
    rows = csv_records((tmp_path / "out/models.csv").read_bytes())[3:]
    assert [(row["model"], row["run"], float(row["map"])) for row in rows] == [
        ("ours", f"seed{seed}", result.map) for seed, result in zip((2, 9, 10), alone, strict=True)
    ]


def test_patterns_lists_and_results_give_the_same(runs):
    paths = {name: [f"runs/{name}/seed{n}/predictions.json" for n in (2, 9, 10)] for name in ("base", "ours")}
    results = {name: [de.evaluate(TRUTH, path) for path in own] for name, own in paths.items()}
    first, *others = (
        de.compare(*arguments, resamples=20)
        for arguments in (
            (TRUTH, runs),
            (TRUTH, [entry.partition("=")[2] for entry in runs]),
            (TRUTH, dict(entry.split("=") for entry in runs)),
            (TRUTH, paths),
            (TRUTH, {"base": results["base"], "ours": paths["ours"]}),
            (results,),
        )
    )
    for other in others:
        assert (other.names, other.difference().map) == (("base", "ours"), first.difference().map)
    assert others[-1].runs["ours"] == tuple(results["ours"])
    assert first.results["ours"].mean.f1 == np.median(first.scores("ours")["f1"])


def test_a_path_may_hold_an_equals_sign_or_brackets(tmp_path):
    paths = [tmp_path / name / "predictions.json" for name in ("lr=0.1", "lr=[0.2]")]
    for path in paths:
        path.parent.mkdir()
        path.write_bytes(NEW.read_bytes())
    assert de.compare(TRUTH, paths, resamples=0).names == ("lr=0.1", "lr=[0.2]")
    assert de.compare(TRUTH, [f"a={paths[0]}", f"b/16={paths[1]}"], resamples=0).names == ("a", "b/16")


def test_patterns_that_cannot_be_used_are_refused(runs):
    with refused(r"runs/none\*", code="no-such-file"):
        de.compare(TRUTH, [runs[0], "ours=runs/none*"])
    with refused(code="invalid-model-names"):
        de.compare(TRUTH, [runs[0], runs[0]])


def test_where_only_the_seeds_vary_the_interval_is_welchs():
    stats = pytest.importorskip("scipy.stats")
    new, old = np.array([0.52, 0.55, 0.51]), np.array([0.50, 0.44, 0.47, 0.49])
    gain = gain_of((new, old), (np.tile(new, (99, 1)).T, np.tile(old, (99, 1)).T), independent(500))
    expected = stats.ttest_ind(new, old, equal_var=False).confidence_interval()
    assert (gain.low, gain.high) == pytest.approx(tuple(expected), abs=2e-4)


def test_a_model_with_one_run_is_taken_to_vary_as_the_other():
    new, old = np.array([0.52, 0.55, 0.51]), np.array([0.45])
    gain = gain_of((new, old), (np.tile(new, (99, 1)).T, np.tile(old, (99, 1)).T), independent(500))
    assert gain.high - gain.value == pytest.approx(4.303 * new.std(ddof=1) * math.sqrt(1 / 3 + 1), rel=0.01)


def test_a_lucky_seed_is_no_better_model():
    dataset = dataset_with("abc", images=300)
    base, ours = ([variant(dataset, n, loss) for n, loss in enumerate(own)] for own in ((0.3, 0.1, 0.2), (0.05, 0.3)))
    assert compared({"base": base[0], "ours": ours[0]}, resamples=50).difference().f1.verdict == "better"
    assert compared({"base": base, "ours": ours}, resamples=50).difference().f1.verdict == "within noise"


def test_equal_methods_are_seldom_told_apart():
    def differs(seed):
        models = with_seeds(30, 2, 3, 0.1, seed)
        pair = compared({name: models[name] for name in ("baseline", "equal")}, resamples=30, protocol="voc")
        return [gain.verdict != "within noise" for gain in (pair.difference().f1, pair.difference().map)]

    assert np.mean([differs(seed) for seed in range(40)]) < 0.12


def test_results_keep_their_thresholds_and_their_rules():
    old, new = de.evaluate(TRUTH, OLD, iou=0.7, threshold=0.2), de.evaluate(TRUTH, NEW, iou=0.7, min_precision=0.8)
    comparison = de.compare([old, new], resamples=20)
    assert comparison.difference().f1.value == new.mean.f1 - old.mean.f1
    assert "each at its own threshold" in str(comparison) and comparison.to_dict()["iou"] == 0.7
    assert de.compare(TRUTH, {"old": old, "new": NEW}, resamples=0).results["new"].iou == 0.7


def test_results_with_other_classes_are_aligned():
    truth, records = json.loads(TRUTH.read_text()), json.loads(NEW.read_text())
    wider = truth | {"categories": [{"id": 0, "name": "euro"}, *truth["categories"]]}
    comparison = de.compare([de.evaluate(truth, records), de.evaluate(wider, records)], resamples=20)
    assert comparison.classes[-1] == "euro" and comparison.difference().map.verdict == "no difference"


def test_results_that_do_not_go_together_are_refused():
    old, truth = de.evaluate(TRUTH, OLD), json.loads(TRUTH.read_text())
    moved = json.loads(TRUTH.read_text())
    moved["annotations"][5]["bbox"][0] += 1
    truth["annotations"][0]["image_id"] = truth["annotations"][-1]["image_id"]
    for other, options, message in [
        (de.evaluate(TRUTH, NEW, iou=0.7), {}, "--iou 0.5 for one and 0.7"),
        (de.evaluate(TRUTH, NEW, protocol="voc"), {}, "--protocol coco for one and voc"),
        (de.evaluate(TRUTH, NEW, ignore_regions=True), {}, "--ignore-regions"),
        (old, {"iou": 0.6}, "--iou 0.5 for one and 0.6"),
        (old, {"class_map": "dime=penny"}, "--class-map when evaluating"),
        (de.evaluate(truth, NEW), {}, "different ground truths"),
        (de.evaluate(moved, NEW), {}, "different ground truths"),
        (de.evaluate(TRUTH, NEW, groups="none"), {}, "--groups auto for one and none"),
        (NEW, {}, "without the ground truth"),
    ]:
        with refused(message):
            de.compare([old, other], **options)
