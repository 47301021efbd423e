"""Groups of dependent images: how they are found, and that the promises hold on them."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from benchmarks.threshold_population import Population, Video, clip_lengths
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from detect_eval.statistics.dependence import block_count, correlated_window, variance_inflation
from tests.command import SAMPLE, SAMPLE_PAIR, codes, refused, run
from tests.thresholds.samples import ALIKE, evaluated, scene, truth_of

VIDEO = Video(frames_per_scene=10_000)
CLIPS = np.full(30, 12)


def of_video(lengths=CLIPS, seed=0, *, names=None, fields=None, **options):
    data = VIDEO.dataset(lengths, seed, declared=False)
    frames = [(clip, frame) for clip, length in enumerate(lengths) for frame in range(length)]
    images = replace(
        data.images,
        names=[names.format(*pair) for pair in frames] if names else data.images.names,
        fields={name: [clip for clip, _ in frames] for name in fields or ()},
    )
    return evaluate_dataset(replace(data, images=images), Options.of(options))


@pytest.mark.parametrize(
    ("given", "by"),
    [
        ({"fields": ["video_id"]}, "video_id"),
        ({"fields": ["seq_id"]}, "seq_id"),
        ({"fields": ["Camera"], "groups": "camera"}, "Camera"),
        ({"names": "drive{}_frame_{:06}.jpg"}, "frames"),
        ({"names": "drive{}/frame{}.png"}, "frames"),
        ({"names": "drive{}_mp4-{}_jpg.rf.0123456789abcdef0123456789abcdef.jpg"}, "frames"),
        ({"names": "shot{}_jpg.rf.{:032x}.jpg"}, "copies"),
        ({"names": "site{}\\{}.jpg", "groups": "folder"}, "folder"),
        ({"names": "site{}/{}.jpg"}, "names"),
        ({"names": "clip{}_{}.jpg"}, "names"),
    ],
)
def test_each_way_of_declaring_clips_gives_the_same_groups_and_intervals(given, by):
    result = of_video(**given)
    assert result.to_dict()["groups"] == {"by": by, "count": 30}
    assert result.deployment.uncertainty == of_video(fields=["video_id"]).deployment.uncertainty
    assert f"360 images in {result.deployment.groups}" in str(result)
    division = result.explanation.slices[by]
    assert (division.images.tolist(), division.counts.tp.sum()) == ([12] * 30, result.per_class.tp.sum())


def test_a_few_declared_images_do_not_stop_the_others_from_being_measured():
    data = VIDEO.dataset(CLIPS, 0, declared=False)
    images = replace(data.images, fields={"video_id": ["a", "a", *[None] * 358]})
    assert evaluate_dataset(replace(data, images=images), Options(groups="Auto")).deployment.groups.by == "blocks"


def test_names_alone_do_not_make_independent_images_dependent():
    data = ALIKE.dataset(600, 1)
    names = [f"kind{image // 40}_{image % 40}.jpg" for image in range(600)]
    result = evaluate_dataset(replace(data, images=replace(data.images, names=names)), Options())
    assert result.to_dict()["groups"] == {"by": "none", "count": 600}


def test_independent_images_are_seldom_taken_for_dependent_even_with_the_empty_ones_last():
    found = []
    for sample in range(40):
        data = Population(objects_per_image=1.5).dataset(300, sample)
        order = np.argsort(np.argsort(np.bincount(data.objects.image, minlength=300) == 0, kind="stable"))
        data = replace(data, images=replace(data.images, names=list(map(str, order))))
        found.append(evaluate_dataset(data, Options()).deployment.groups.by)
    assert found.count("none") >= 37


@pytest.mark.parametrize("fields", [None, ["video_id"]])
def test_one_long_video_is_split_into_blocks(fields):
    data = Video(frames_per_scene=5, drift=0.8).dataset([1500], 0, declared=bool(fields))
    groups = evaluate_dataset(data, Options()).deployment.groups
    assert groups.by == "blocks" and 6 <= groups.count <= 60 and (np.diff(groups.of_image) >= 0).all()


def test_blocks_are_long_where_errors_are_correlated_over_long_stretches_but_not_between_neighbours():
    frame = np.arange(960)
    series = (np.where(frame // 120 % 2, 1, -1) + np.where(frame % 2, 1, -1))[None] / np.sqrt(2)
    assert correlated_window(series) == 4 and block_count(series, 4) == 6


@pytest.mark.parametrize(("clip_length", "low", "high"), [(1, 1, 1.2), (100, 1.4, 2)])
def test_the_variance_between_blocks_is_inflated_only_where_clips_are_about_as_long_as_blocks(clip_length, low, high):
    rng = np.random.default_rng(0)
    draws = [rng.normal(size=600 // clip_length).repeat(clip_length) for _ in range(100)]
    factors = [variance_inflation((series - series.mean())[None], blocks=6) for series in draws]
    assert low <= np.mean(factors) <= high and min(factors) >= 1 and max(factors) <= 2


def test_blocks_that_split_clips_widen_the_intervals_of_means_and_of_proportions(monkeypatch):
    corrected = of_video(np.full(10, 60)).deployment
    widths = [
        corrected.intervals.f1.high - corrected.intervals.f1.low,
        *np.ptp(corrected.class_intervals.recall, axis=1),
    ]
    monkeypatch.setattr("detect_eval.statistics.groups.variance_inflation", lambda series, blocks: 1.0)
    plain = of_video(np.full(10, 60)).deployment
    plain_widths = [plain.intervals.f1.high - plain.intervals.f1.low, *np.ptp(plain.class_intervals.recall, axis=1)]
    assert corrected.groups.by == "blocks" and (np.array(widths) >= plain_widths).all()
    assert widths[0] > plain_widths[0] and widths[1] > plain_widths[1]


def test_long_empty_stretches_leave_enough_blocks_with_objects():
    data = VIDEO.dataset(np.full(10, 30), 0, declared=False)
    ids = range(1500)
    images = replace(data.images, ids=ids, names=list(map(str, ids)), sizes=np.full((1500, 2), np.nan))
    result = evaluate_dataset(replace(data, images=images), Options())
    assert result.deployment.groups.by == "blocks" and result.deployment.uncertainty is not None


def test_undeclared_images_also_answer_for_the_variance_between_runs():
    # Runs of 20 images differ, too faintly for the test of autocorrelation.
    images = [[("cat", None if n % 4 == 0 and (n // 20) % 2 else 0.9)] for n in range(400)]
    auto, alone = (scene(images, groups=groups).deployment for groups in ("auto", "none"))
    assert auto.groups.by == "none" and auto.intervals.recall.low < alone.intervals.recall.low - 0.01


def test_a_few_videos_give_no_interval_and_no_floor_and_the_run_says_why():
    result = of_video(np.full(4, 100), 1, fields=["video_id"], min_recall=0.2)
    assert result.deployment.uncertainty is None and np.isnan(result.deployment.class_intervals.f1).all()
    assert result.deployment.failures and "too-few-images" in codes(result, "warning")
    assert not of_video(
        np.full(4, 100), 1, fields=["video_id"], min_recall=0.2, floor_by="estimate"
    ).deployment.failures


def test_ten_copies_of_each_image_give_the_intervals_and_floors_of_the_originals():
    def of(copies, **options):
        data = Video(frames_per_scene=10, jitter=0).dataset(np.full(150, copies), 0, declared=False)
        names = [f"photo{image // copies}_jpg.rf.{image:032x}.jpg" for image in range(150 * copies)]
        return evaluate_dataset(replace(data, images=replace(data.images, names=names)), Options(**options))

    originals, copies = of(1).deployment, of(10).deployment
    assert (copies.groups.by, copies.groups.count) == ("copies", 150)
    for name in ("f1", "precision", "recall", "threshold"):
        ours, theirs = (vars(getattr(each.uncertainty, name)) for each in (copies, originals))
        assert ours == pytest.approx(theirs, abs=0.02 * (theirs["high"] - theirs["low"]))
    assert copies.class_intervals.recall == pytest.approx(originals.class_intervals.recall, abs=0.02)
    assert of(10, min_recall=0.7).micro.recall == pytest.approx(of(1, min_recall=0.7).micro.recall, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("sigma", "declared"), [(0, True), (1, True), (0.5, False)])
def test_intervals_and_floors_hold_on_video_where_single_frames_mislead(sigma, declared):
    truth, wrong = truth_of(VIDEO), {"auto": [], "none": []}
    for seed in range(30):
        data = VIDEO.dataset(clip_lengths(40, 300, sigma, seed), seed, declared=declared)
        for groups, outcomes in wrong.items():
            result = evaluate_dataset(data, Options(groups=groups, min_recall=0.6, resamples=60))
            span, true = result.deployment.uncertainty.f1, truth.at(result.threshold)
            outcomes += [
                not span.low <= true.mean.f1 <= span.high,
                true.micro.recall < 0.6 and not result.deployment.failures,
            ]
    assert np.mean(wrong["auto"]) <= 0.1 and np.mean(wrong["none"]) > 0.25


def test_no_fold_and_no_resample_splits_a_group():
    sample = of_video(clip_lengths(700, 1500, 1, 0), fields=["video_id"]).details.choice.sample
    pairs = np.unique(np.column_stack([sample.groups.of_image, sample.resampler.bundle]), axis=0)
    assert len(pairs) == 700 and (sample.resampler.folds().sum(axis=0) == 1).all()


def test_groups_come_from_a_coco_file_and_from_a_column_of_the_metadata(tmp_path):
    truth = json.loads(SAMPLE_PAIR[0].read_text())
    rows = [f"{image['file_name']},{number // 6}" for number, image in enumerate(truth["images"])]
    (tmp_path / "days.csv").write_text("\n".join(["file_name,Day", *rows]))
    by_column = run("run", *SAMPLE_PAIR, "--image-metadata", tmp_path / "days.csv", "--groups", "day", "--json").json()
    assert by_column["groups"] == {"by": "Day", "count": 20}
    for number, image in enumerate(truth["images"]):
        image["video_id"] = number // 6
    assert de.evaluate(truth, SAMPLE_PAIR[1]).to_dict()["uncertainty"] == by_column["uncertainty"]
    assert de.evaluate(truth, SAMPLE_PAIR[1], groups="none").deployment.groups.count == 120


def test_groups_carry_through_merged_accumulators():
    data, ranks = VIDEO.dataset(np.full(12, 5), 0), [de.Accumulator(), de.Accumulator()]

    def record(rows, image):
        box = rows.box[rows.image == image]
        return {"boxes": np.hstack([box[:, :2], box[:, :2] + box[:, 2:]]), "labels": rows.label[rows.image == image]}

    for image in range(60):
        found = record(data.predictions, image) | {"scores": data.predictions.score[data.predictions.image == image]}
        ranks[image % 2].update([found], [record(data.objects, image) | {"image_id": image, "video_id": image // 5}])
    result = ranks[0].merge(pickle.loads(pickle.dumps(ranks[1]))).compute()
    assert result.deployment.uncertainty == evaluate_dataset(data, Options()).deployment.uncertainty


@pytest.mark.parametrize(("groups", "message"), [("camera", "'camera'.*'lighting'"), ("folder", "folder")])
def test_groups_that_cannot_be_formed_are_refused(groups, message):
    with refused(message, code="invalid-groups"):
        de.evaluate(*SAMPLE_PAIR, groups=groups, image_metadata=SAMPLE / "image_metadata.csv")


def test_too_few_images_give_no_interval():
    assert evaluated(ALIKE, 8).deployment.uncertainty is None
    assert "too-few-images" in codes(evaluated(ALIKE, 8)) and "too-few-images" not in codes(evaluated(ALIKE, 14))
