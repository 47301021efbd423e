"""MOT, VisDrone and CrowdHuman."""

import json
import re

import numpy as np
import pytest

import detect_eval as de
from detect_eval.data.dataset import ANY_CLASS
from tests.command import codes, refused, run
from tests.formats.scenes import folder_of, joined, save, scene
from tests.formats.test_fuzz import assert_read_or_refused, damage_repeatedly
from tests.formats.writers import BENCHMARK_WRITERS
from tests.thresholds.test_thresholds import edited

DATA = scene()
each_format = pytest.mark.parametrize("name", BENCHMARK_WRITERS)


def pair_of(name, folder):
    write = BENCHMARK_WRITERS[name]
    return write(DATA, DATA.objects, folder / "truth"), write(DATA, DATA.predictions, folder / "found")


def files_in(path):
    return [file for file in (path, *path.rglob("*")) if file.is_file()]


@each_format
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace(",", ", ").rstrip(),
        lambda text: text if "{" in text else text.replace("\n", ",\n"),
        lambda text: text if "{" in text else text.replace(",", " "),
        lambda text: text if "{" in text else text.replace(",", ";").replace(".", ","),
        lambda text: text if "{" in text else "sep=,\n" + re.sub(r"[^,\n]+", r'"\g<0>"', text),
    ],
    ids=["as written", "Windows", "spaced", "trailing commas", "spaces", "decimal commas", "quoted"],
)
def test_a_pair_is_recognised_and_read(name, change, tmp_path):
    truth, predictions = pair_of(name, tmp_path)
    for file in files_in(tmp_path):
        save(file, change(file.read_text()))
    assert de.read_ground_truth(truth).format == de.read_predictions(predictions).format == name.split()[0]
    data = joined(truth, predictions)
    for found, expected in ((data.objects, DATA.objects), (data.predictions, DATA.predictions)):
        assert (found.image.tolist(), found.box.tolist()) == (expected.image.tolist(), expected.box.tolist())
        assert found.label.tolist() == (expected.label * name.startswith("visdrone")).tolist()
    assert data.predictions.score.tolist() == DATA.predictions.score.tolist()
    if name in ("mot", "visdrone video"):
        assert list(data.images.fields["video_id"]) == [f"clip000{image // 5}" for image in range(12)]


@each_format
def test_swapped_inputs_are_refused(name, tmp_path):
    truth, predictions = pair_of(name, tmp_path)
    with refused(code="swapped-inputs"):
        de.read_ground_truth(predictions)
    with refused("swapped"):
        de.read_predictions(truth)


@each_format
@pytest.mark.parametrize("threshold", [0, 0.5, 1])
def test_apply_keeps_the_right_rows_as_written(name, threshold, tmp_path):
    source = pair_of(name, tmp_path)[1]
    kept = tmp_path / f"kept{source.suffix}"
    stored = edited(tmp_path, threshold=threshold, per_class=False, thresholds={})
    assert run("apply", stored, source, "-o", kept).status == 0
    score = DATA.predictions.score
    assert de.read_predictions(kept).rows.score.tolist() == score[score >= threshold].tolist()
    before, after = (sorted(file.read_bytes() for file in files_in(path)) for path in (source, kept))
    assert len(before) == len(after) and (before == after) == (threshold == 0)


@each_format
@pytest.mark.parametrize("which", [0, 1])
def test_damaged_files(name, which, tmp_path):
    pair = pair_of(name, tmp_path)
    for _ in damage_repeatedly(files_in(pair[which])[0], name):
        assert_read_or_refused(*pair)


def mot_rows(*endings):
    """One box for each, side by side in frame 2."""
    return "".join(f"2,{n},{100 * n},0,50,80,{ending}\n" for n, ending in enumerate(endings, 1))


@pytest.mark.parametrize(("sequence", "false_positives"), [("MOT17-02", 3), ("MOT20-01", 2)])
def test_mots_distractors_are_ignored_and_its_vehicles_are_not(sequence, false_positives, tmp_path):
    labels = ["1,1,1", "0,1,1", *(f"0,{number},1" for number in (2, 3, 6, 7, 8, 9, 12))]
    save(tmp_path / sequence / "gt/gt.txt", mot_rows(*labels))
    save(tmp_path / sequence / "det/det.txt", mot_rows(*["0.9"] * len(labels)))
    for folder in (tmp_path, tmp_path / sequence):
        result = de.evaluate(folder, folder, threshold=0.5)
        assert result.confusion_matrix().counts.tolist() == [[1, false_positives], [0, 0]]
        assert "mot-ignored-objects" in codes(result)


@pytest.mark.parametrize(("sequence", "hidden"), [("MOT17-02", 2), ("MOT20-01", 1)])
def test_mots_hidden_pedestrians_count_and_a_note_says_so(sequence, hidden, tmp_path):
    truth = de.read_ground_truth(save(tmp_path / sequence / "gt/gt.txt", mot_rows("1,1,0.1", "1,1,0.3", "1,1,0.5")))
    assert (truth.rows.ignored.any(), codes(truth)) == (False, ["mot-low-visibility"])
    assert f"{hidden} of 3" in truth.notes[0]
    assert codes(de.read_ground_truth(save(tmp_path / "gt.txt", mot_rows("1,1,0.5", "1,1,-1")))) == []


@pytest.mark.parametrize("ending", ["", ",-1,-1,-1", ",0,0,0", ",1,-1,-1", ",0,3", ",-4.1,7.3,0"])
def test_trackers_end_their_rows_in_many_ways(ending, tmp_path):
    truth, found = save(tmp_path / "gt.txt", mot_rows("1,1,1")), save(tmp_path / "out.txt", mot_rows("0.9" + ending))
    assert de.evaluate(truth, found).coco["AP"] == pytest.approx(1)


def test_seqinfo_lists_the_frames_and_their_size(tmp_path):
    truth = save(tmp_path / "a/gt/gt.txt", mot_rows("1,1,1"))
    assert de.read_ground_truth(truth).images.ids == ["000002"]
    save(tmp_path / "a/seqinfo.ini", "[Sequence]\nname=a\nseqLength=3\nimWidth=640\nimHeight=480\n")
    save(tmp_path / "a/img1/000001.jpg", "")
    images = de.read_ground_truth(truth).images
    assert (images.ids, images.complete, images.sizes[2].tolist()) == (["000001", "000002", "000003"], True, [640, 480])
    assert (images.folder, images.fields["video_id"][0]) == (tmp_path / "a/img1", "a")
    for text, cause in (("[Sequence]\nseqLength=1", "labels in frame 2"), ("seqLength=3", "under .Sequence")):
        save(tmp_path / "a/seqinfo.ini", text)
        with refused(cause, code="invalid-settings"):
            de.read_ground_truth(truth)


@pytest.mark.parametrize("setting", ["imWidth=1920px", "imHeight=tall", "seqLength=3.5"])
def test_the_faulty_setting_in_seqinfo_is_named(setting, tmp_path):
    save(tmp_path / "a/seqinfo.ini", f"[Sequence]\nseqLength=3\n{setting}\n")
    with refused("{}.*{}".format(*setting.split("=")), code="invalid-settings"):
        de.read_ground_truth(save(tmp_path / "a/gt/gt.txt", mot_rows("1,1,1")))


@pytest.mark.parametrize(
    ("sequences", "rules"),
    [(["MOT20-01"], "Applied MOT20's rules"), (["renamed"], "Applied MOT17's"), (["MOT20-01", "b"], "1 of 2")],
)
def test_mots_note_says_whose_rules_were_applied(sequences, rules, tmp_path):
    for sequence in sequences:
        save(tmp_path / sequence / "gt/gt.txt", mot_rows("1,1,1", "0,6,1"))
    truth = de.read_ground_truth(tmp_path)
    assert codes(truth) == ["mot-ignored-objects"] and rules in truth.notes[0]


def test_mot15_has_positions_where_later_years_have_classes(tmp_path):
    truth = de.read_ground_truth(save(tmp_path / "gt.txt", mot_rows("1,-4.15,7.3,0", "1,3,2.5,0", "0,-1,-1,-1")))
    assert (truth.classes.names, truth.rows.ignored.tolist()) == (["pedestrian"], [False, False, True])


def test_other_data_in_mots_form_keeps_its_classes(tmp_path):
    truth = save(tmp_path / "gt/gt.txt", mot_rows("1,1,1", "1,2,1", "0,3,1"))
    predictions = save(tmp_path / "tracks.txt", mot_rows("0.9,1,-1,-1", "0.9,2,-1,-1"))
    assert joined(truth, predictions).classes == ("1", "2", "3")
    save(tmp_path / "gt/labels.txt", "cod\nray\neel\n")
    data = joined(truth, predictions)
    assert (data.classes, data.predictions.label.tolist()) == (("cod", "ray", "eel"), [0, 1])
    assert data.objects.ignored.tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2.5,1,0,0,5,5,1,1,1", "frame"),
        ("9e9,1,0,0,5,5,1,1,1", "frame"),
        ("2,1,0,0,5,5,3,1,1", "flag"),
        ("2,1,0", "few"),
        ("2,1,0,5,5,1,1,1", "fewer columns"),
        ("2,1,,0,5,5,1,1,1", "missing"),
        ("#DIV/0!,1,0,0,5,5,1,1,1", "not a plain number"),
    ],
)
def test_a_faulty_row_of_mot_is_named(row, cause, tmp_path):
    with refused(f"line 3: .*{cause}"):
        de.read_ground_truth(save(tmp_path / "gt.txt", mot_rows("1,1,1", "1,1,1") + row))


def test_visdrones_regions_ignore_predictions_of_every_class_and_the_objects_in_them(tmp_path):
    labels = ["0,0,100,100,0,0,0,0", "90,0,20,20,1,4,0,0", "91,40,20,20,1,4,0,0", "200,0,20,20,0,11,0,0"]
    folder_of(tmp_path / "annotations", a="\n".join(labels), b="90,0,20,20,1,4,0,0")
    found = folder_of(tmp_path / "found", a="10,10,20,20,0.9,1,-1,-1\n91,40,20,20,0.8,4,-1,-1\n200,0,20,20,0.7,4,-1,-1")
    result = de.evaluate(tmp_path, found, threshold=0.5)
    assert "visdrone-ap-differs" in codes(result)
    objects = result.details.dataset.objects
    assert (objects.label[0], objects.ignored.tolist()) == (ANY_CLASS, [True, True, False, True, False])
    counts, car = result.confusion_matrix().counts, result.details.dataset.classes.index("car")
    assert (counts.sum(), counts[car, car], counts[car, -1], counts[-1, car]) == (3, 1, 1, 1)


def odgt(path, *records):
    return save(path, "".join(json.dumps(record) + "\n" for record in records))


def test_crowdhumans_masks_and_ignored_people_are_crowds(tmp_path):
    person = {"tag": "person", "fbox": [0, 0, 10, 30], "vbox": [0, 0, 10, 20], "hbox": [2, 0, 6, 6]}
    boxes = [person | {"head_attr": {"ignore": 1}}, person | {"extra": {"ignore": 1}}, person | {"tag": "mask"}]
    path = odgt(tmp_path / "a.odgt", {"ID": "273271,c9db", "gtboxes": boxes}, {"ID": "quiet", "gtboxes": []})
    truth = de.read_ground_truth(path)
    assert (truth.images.ids, truth.classes.names) == (["273271,c9db", "quiet"], ["person"])
    assert (truth.rows.crowd.tolist(), truth.rows.box[0].tolist()) == ([False, True, True], [0, 0, 10, 30])
    heads = de.read_ground_truth(path, fields={"box": "hbox"}).rows
    assert heads.crowd.all() and heads.box[0].tolist() == [2, 0, 6, 6]
    assert joined(path, [], fields="box=vbox").objects.box[0].tolist() == [0, 0, 10, 20]
    with refused("vbx", code="option-without-effect"):
        joined(path, [], fields="box=vbx")


@pytest.mark.parametrize(("tag", "notes"), [(1, ["unknown-tags"]), ("Person", ["unknown-tags"]), ("mask", [])])
def test_crowdhuman_warns_of_unknown_tags_in_the_ground_truth(tag, notes, tmp_path):
    path = odgt(tmp_path / "a.odgt", {"ID": "a", "gtboxes": [{"tag": tag, "fbox": [0, 0, 10, 30]}]})
    assert de.read_ground_truth(path).rows.crowd.all()
    assert [code for code in codes(de.evaluate(path, []), "warning") if code == "unknown-tags"] == notes


def test_crowdhumans_results_give_the_sizes(tmp_path):
    np.testing.assert_array_equal(joined(*pair_of("crowdhuman", tmp_path)).images.sizes, DATA.images.sizes)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"ID": "a"}, "record 1.*same ID"),
        ({"ID": "b", "gtboxes": [{"tag": "person"}]}, "image 'b', box 1: a coordinate is missing"),
        ({"gtboxes": []}, "record 2.*ID"),
    ],
)
def test_a_faulty_record_of_crowdhuman_is_named(record, cause, tmp_path):
    with refused(cause):
        de.read_ground_truth(odgt(tmp_path / "a.odgt", {"ID": "a", "gtboxes": []}, record))
