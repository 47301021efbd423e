"""The data that goes into the page, checked without a browser."""

import numpy as np
import pytest

import detect_eval as de
from detect_eval.explain.boxes import Changes
from detect_eval.matching.second_pass import assign
from detect_eval.report.columns import RunColumns
from detect_eval.report.document import MAX_PREDICTIONS, report_files
from detect_eval.report.slider import Slider, round_thresholds
from tests.explain.test_boxes import RUNS, results
from tests.scenes import box, coco_pair, evaluate, random_scene


@pytest.mark.parametrize("options", RUNS, ids=str)
def test_the_pairs_at_each_position_are_those_of_the_matcher(options):
    for result in results(options, seeds=8):
        slider = Slider.of(result)
        run = RunColumns.of(result, slider.thresholds, MAX_PREDICTIONS)
        for position in {*range(0, len(slider.values), 7), slider.run_position, len(slider.values) - 1}:
            fates = assign(result.details.matching, np.broadcast_to(slider.thresholds[position], len(result.classes)))
            here = (run.first <= position) & (position <= run.last) & np.isin(run.pairs.prediction, fates.kept)
            expected = [
                pair
                for pairs in (fates.true_positives, fates.confusions, fates.absorbed)
                for pair in zip(pairs.prediction, pairs.object, strict=True)
                if pair[1] >= 0
            ]
            assert sorted(zip(run.pairs.prediction[here], run.pairs.object[here], strict=True)) == sorted(expected)


@pytest.mark.parametrize("scores", [[0.05, 0.99], [0, 1], [0.5], [0.0], [-8.3, 11], [3, 97], [1e-7, 3e-7], [1e15]])
def test_the_slider_spans_any_scores_in_about_a_hundred_positions(scores):
    thresholds = round_thresholds(min(scores), max(scores))
    assert 2 <= len(thresholds) <= 103
    assert (np.diff(thresholds) > 0).all()
    assert thresholds[0] == min(scores) and thresholds[-1] > max(scores)


def test_the_page_holds_no_absolute_path(tmp_path):
    truth, predictions = coco_pair([box("cat", 0, 0, 9, 9, image=1)], [box("cat", 0, 0, 9, 9, 0.9)])
    for image, camera in zip(truth["images"], "ab", strict=True):
        image["file_name"] = f"{tmp_path}/my photos/{camera}/{camera}.jpg"
    facts = tmp_path / "my photos" / "facts.csv"
    facts.parent.mkdir()
    facts.write_text(f"image_id,site\n1,{tmp_path}/north\n7,south\n")
    result = de.evaluate(truth, predictions, images=facts.parent, image_metadata=facts)
    html = report_files(result, tmp_path / "out", None)["report.html"].decode()
    assert '["a/a.jpg","b/b.jpg"]' in html and "facts.csv" in html
    assert tmp_path.name not in html


@pytest.mark.parametrize("seed", range(15))
def test_what_was_fixed_and_broken_adds_up_to_the_matrices(seed):
    objects, predictions = random_scene(seed)
    old, new = (evaluate(objects, part, threshold=0.2, resamples=0) for part in (predictions[2:], predictions[:-3]))
    images = np.arange(9)
    changes = Changes.of(old.explanation.boxes, new.explanation.boxes, images, images)
    gained = new.confusion_matrix().counts - old.confusion_matrix().counts
    assert changes.found.shape[1] - changes.lost.shape[1] == gained.trace()
    assert len(changes.added) - len(changes.removed) == gained[:, -1].sum()
    same = Changes.of(old.explanation.boxes, old.explanation.boxes, images, images)
    assert not any(part.size for part in vars(same).values())


def test_mean_precision_ends_where_classes_run_out_and_micro_precision_goes_on():
    objects = [box("cat", 0, 0, 9, 9), box("dog", 20, 0, 29, 9)]
    predictions = [box("cat", 0, 0, 9, 9, 0.9), box("dog", 20, 0, 29, 9, 0.5), box("dog", 50, 0, 59, 9, 0.1)]
    curve = Slider.of(evaluate(objects, predictions)).data()["curve"]
    threshold = np.array(curve["threshold"])
    assert threshold[~np.isnan(curve["precision"])].max() == 0.5
    assert threshold[~np.isnan(curve["micro"])].max() == 0.9
    assert not np.isnan([curve["f1"], curve["recall"]]).any()
