import json
from dataclasses import replace

import numpy as np
import pytest

import detect_eval as de
from detect_eval.filtering import select
from tests.command import SAMPLE_PAIR, refused, run
from tests.formats import writers
from tests.formats.scenes import CLASSES, folder_of, result, save, scene
from tests.thresholds.test_thresholds import VERSION_1, edited

DATA = scene()
LIMITS = dict(zip(CLASSES, (0.2, 0.4, 0.6, 0.8), strict=True))
UNFILTERED = ("cvat", "labelme", "label-studio", "via", "via project", "via csv")


@pytest.fixture
def by_class(tmp_path):
    return edited(tmp_path, thresholds=LIMITS, model_labels=None)


@pytest.fixture
def single(tmp_path):
    return edited(tmp_path, threshold=0.5, per_class=False, thresholds={})


def applied(thresholds, source, *flags):
    target = source.with_name(f"kept{source.suffix}")
    outcome = run("apply", thresholds, source, "-o", target, *flags)
    assert outcome.status == 0, outcome.err
    return target


def contents(path):
    return {file.relative_to(path): file.read_bytes() for file in (path, *path.rglob("*")) if file.is_file()}


@pytest.mark.parametrize("name", [name for name in writers.PREDICTION_WRITERS if name not in UNFILTERED])
def test_every_format_keeps_just_the_right_predictions(name, by_class, tmp_path):
    rows, source = DATA.predictions, writers.PREDICTION_WRITERS[name](DATA, DATA.predictions, tmp_path / "in")
    before = contents(source)
    found = de.read_predictions(applied(by_class, source, "--classes", ",".join(CLASSES)))
    expected = rows.score[rows.score >= np.array(list(LIMITS.values()))[rows.label]]
    assert (found.format, sorted(found.rows.score)) == (name.split()[0], sorted(expected))
    assert contents(source) == before


@pytest.mark.parametrize("name", [name for name in writers.PREDICTION_WRITERS if name not in UNFILTERED])
def test_every_format_can_keep_all_or_nothing(name, tmp_path):
    source = writers.PREDICTION_WRITERS[name](DATA, DATA.predictions, tmp_path / "in")
    whole = applied(edited(tmp_path, threshold=0, per_class=False, thresholds={}), source)
    assert name in ("voc", "parquet") or contents(whole) == contents(source)
    nothing = whole.with_stem("nothing")
    outcome = run("apply", edited(tmp_path, threshold=1, per_class=False, thresholds={}), whole, "-o", nothing)
    assert outcome.status == 0 and "Warning: No prediction" in outcome.out
    assert len(de.read_predictions(nothing, predictions_format=name.split()[0])) == 0
    assert contents(nothing).keys() == contents(source).keys()


@pytest.mark.parametrize("name", UNFILTERED)
def test_other_formats_are_refused(name, single, tmp_path):
    source = writers.PREDICTION_WRITERS[name](DATA, DATA.predictions, tmp_path / "in")
    outcome = run("apply", single, source, "-o", tmp_path / "out")
    assert outcome.status == 2 and "cannot be filtered" in outcome.err
    assert not (tmp_path / "out").exists()


def test_the_filtered_file_scores_as_the_thresholds_did(tmp_path):
    assert run("apply", VERSION_1, SAMPLE_PAIR[1], "-o", tmp_path / "kept.json").status == 0
    before, after = (
        de.evaluate(*SAMPLE_PAIR, thresholds=VERSION_1),
        de.evaluate(SAMPLE_PAIR[0], tmp_path / "kept.json", threshold=0),
    )
    assert np.array_equal(before.confusion_matrix().counts, after.confusion_matrix().counts)


RECORDS = [
    result(score=score, depth=float("nan"), note="NaN }, { 0e0 é", id=2**70 + n)
    for n, score in enumerate((0.1, 0.5, 0.4, 0.9, 0.2))
]
JSON_FORMS = {
    "list.json": lambda records: json.dumps(records, indent=2),
    "windows.json": lambda records: "\ufeff" + json.dumps(records, ensure_ascii=False) + "\r\n",
    "whole.json": lambda records: json.dumps(
        {"raw": RECORDS, "annotations": records, "images": [{"id": 1}], "x": 1.10}
    ),
    "lines.jsonl": lambda records: "".join(json.dumps(record) + "\r\n" for record in records),
}


@pytest.mark.parametrize("name", JSON_FORMS)
def test_json_keeps_every_other_byte(name, single, tmp_path):
    kept = applied(single, save(tmp_path / name, JSON_FORMS[name](RECORDS)))
    assert kept.read_bytes() == JSON_FORMS[name]([RECORDS[1], RECORDS[3]]).encode()


def test_csv_keeps_its_title_separator_and_quoted_line_breaks(single, tmp_path):
    head = "\ufeffRun 7\r\n\r\nfilename;class;score;xmin;ymin;xmax;ymax;note\r\n"
    rows = [
        'a.jpg;cat;0,1;1;2;30;40;"two\r\nlines"\r\n',
        'a.jpg;cat;0,90;1;2;30;40;"x\n\ny"\r\n',
        "\r\n",
        "b.jpg;;;;;;;\r\n",
    ]
    source = save(tmp_path / "boxes.csv", head + "".join(rows) + "c.jpg;cat;0,2;1;2;30;40;")
    assert applied(single, source).read_bytes().decode() == head + "".join(rows[1:])


def test_a_long_csv_is_filtered_across_the_blocks_that_it_is_read_in(single, tmp_path):
    rows = ["filename,class,score,xmin,ymin,xmax,ymax\n", *(f"{n}.jpg,cat,0.{n % 10},1,2,30,40\n" for n in range(5000))]
    kept = applied(single, save(tmp_path / "boxes.csv", "".join(rows)))
    assert kept.read_text() == rows[0] + "".join(row for n, row in enumerate(rows[1:]) if n % 10 >= 5)


def test_a_table_as_json_keeps_its_rows_without_boxes(single, tmp_path):
    blank = {"filename": "a.jpg", "class": None, "score": None, "xmin": None, "ymin": None, "xmax": None, "ymax": None}
    rows = [blank, *(dict(zip(blank, ("b.jpg", "cat", score, 1, 2, 30, 40), strict=True)) for score in (0.2, 0.7))]
    assert json.loads(applied(single, save(tmp_path / "rows.json", rows)).read_text()) == [rows[0], rows[2]]


def test_parquet_keeps_its_schema_and_other_columns(single, tmp_path):
    import pyarrow.parquet

    table = pyarrow.table(writers.columns(DATA, DATA.predictions) | {"track": [[n] for n in range(48)]})
    (tmp_path / "parts").mkdir()
    for name, part in (("a", table[:30]), ("b", table[30:])):
        part = part.replace_schema_metadata({"model": "v3"})
        pyarrow.parquet.write_table(part, tmp_path / "parts" / f"{name}.parquet", row_group_size=7, compression="zstd")
    kept = applied(single, tmp_path / "parts")
    assert pyarrow.parquet.read_table(kept).to_pylist() == table.filter(DATA.predictions.score >= 0.5).to_pylist()
    file = pyarrow.parquet.ParquetFile(kept / "a.parquet")
    assert (file.schema_arrow.metadata[b"model"], file.metadata.row_group(0).column(0).compression) == (b"v3", "ZSTD")


def test_a_folder_keeps_its_layout_comments_and_class_names(single, tmp_path):
    low, high = "0 0.5 0.5 0.2 0.2 0.3\r\n", "1 0.5 0.5 0.2 0.2 0.80\r\n"
    folder_of(tmp_path / "in" / "labels", a=f"\ufeff{low}# seen twice\r\n{high}", b=low, classes="cat\ndog\n")
    save(tmp_path / "in" / "a.jpg", "a picture")
    (tmp_path / "kept").mkdir()
    assert {str(path): data.decode() for path, data in contents(applied(single, tmp_path / "in")).items()} == {
        "labels/a.txt": f"\ufeff# seen twice\r\n{high}",
        "labels/b.txt": "",
        "labels/classes.txt": "cat\ndog\n",
    }


@pytest.mark.parametrize(
    ("numbers", "flags", "expected"),
    [
        ([0, 1, 2, 3], [], "needs-class-names"),
        ([0, 3], ["--classes", "ant,bee,cat,dog"], [0]),
        ([1, 2, 3], ["--classes", "ant,bee,cat,dog"], "ambiguous-numbering"),
        ([1, 2, 3], ["--classes", "ant,bee,cat,dog", "--class-numbering", "index"], [1]),
        ([1, 2, 3], ["--classes", "ant,bee,cat,dog", "--class-numbering", "index+1"], [1, 2]),
        ([0, 4], ["--classes", "ant,bee,cat,dog"], "unknown-class"),
        ([0, 1], ["--classes", "car,bus"], "unknown-class"),
    ],
)
def test_class_numbers_get_the_right_thresholds_or_are_refused(numbers, flags, expected, by_class, tmp_path):
    source = save(tmp_path / "in.json", [result(category_id=number, score=0.5) for number in numbers])
    outcome = run("apply", by_class, source, "-o", tmp_path / "out.json", *flags)
    if isinstance(expected, str):
        assert outcome.status == 2 and not (tmp_path / "out.json").exists()
        with refused("in.json", code=expected):
            select(de.read_predictions(source, classes=flags[1] if flags else None), de.read_thresholds(by_class))
    else:
        assert [record["category_id"] for record in json.loads((tmp_path / "out.json").read_text())] == expected


def test_numbers_mean_what_they_meant_in_validation_only_in_the_same_format(tmp_path):
    records = json.loads(SAMPLE_PAIR[1].read_text())
    shifted = save(tmp_path / "shifted.json", [r | {"category_id": r["category_id"] - 1} for r in records])
    chosen = de.evaluate(SAMPLE_PAIR[0], shifted, class_numbering="index", per_class=True, class_map="dime=penny")
    stored = save(tmp_path / "t.json", chosen.deployment.thresholds.to_json().decode())
    assert len(json.loads(applied(stored, shifted).read_text())) == len(chosen.details.assignment.kept)
    for source in (SAMPLE_PAIR[1], folder_of(tmp_path / "yolo", a="1 0.5 0.5 0.2 0.2 0.3")):
        assert "--classes" in run("apply", stored, source, "-o", tmp_path / "out").err


def test_a_list_of_names_must_follow_the_class_map_of_the_validation_run(tmp_path):
    chosen = de.evaluate(*SAMPLE_PAIR, per_class=True, class_map="dime=nickel").deployment.thresholds
    stored = save(
        tmp_path / "t.json",
        replace(chosen, per_class=True, thresholds=chosen.thresholds | {"nickel": 0.1}).to_json().decode(),
    )
    source = folder_of(tmp_path / "yolo", a="2 0.5 0.5 0.2 0.2 0.3")
    outcome = run("apply", stored, source, "-o", tmp_path / "out", "--classes", "penny,nickel,dime,quarter")
    assert outcome.status == 2 and "renamed or merged" in outcome.err
    assert (applied(stored, source, "--classes", "penny,nickel,nickel,quarter") / "a.txt").read_text()


def test_a_number_is_not_taken_for_a_class_that_is_named_by_another_number(tmp_path):
    labels = {"format": "coco", "numbering": "id", "classes": {"1": "0", "2": "1"}}
    stored = edited(tmp_path, thresholds={"0": 0.2, "1": 0.8}, model_labels=labels)
    source = save(tmp_path / "in.csv", "filename,class_id,score,xmin,ymin,xmax,ymax\na.jpg,1,0.5,1,2,30,40\n")
    assert "--classes" in run("apply", stored, source, "-o", tmp_path / "out.csv").err


def test_an_ambiguous_score_column_must_be_stated(single, tmp_path):
    source = folder_of(tmp_path / "in", a="".join(f"0 0.{n + 45} 0.4 0.4 0.3 0.2\n" for n in range(12)))
    assert "score-second" in run("apply", single, source, "-o", tmp_path / "out").err
    assert (
        len((applied(single, source, "--predictions-layout", "score-second") / "a.txt").read_text().splitlines()) == 7
    )


def test_other_content_is_replaced_only_by_force(single, tmp_path):
    source = save(tmp_path / "in.json", [result(score=0.9), result(score=0.1)])
    kept = applied(single, source).read_bytes()
    assert applied(single, source).read_bytes() == kept
    other_run = save(tmp_path / "kept.json", [result(score=0.7)]).read_bytes()
    outcome = run("apply", single, source, "-o", tmp_path / "kept.json")
    assert (outcome.status, (tmp_path / "kept.json").read_bytes()) == (2, other_run) and "--force" in outcome.err
    assert applied(single, source, "--force").read_bytes() == kept


@pytest.mark.parametrize(
    ("threshold", "highest", "is_refused"), [(0.5, 93, True), (45, 0.93, True), (0.5, 1.2, False), (45, 93, False)]
)
def test_scores_on_another_scale_are_refused(threshold, highest, is_refused, tmp_path):
    stored = edited(tmp_path, threshold=threshold, per_class=False, thresholds={})
    source = save(tmp_path / "in.json", [result(score=highest), result(score=highest / 3)])
    outcome = run("apply", stored, source, "-o", tmp_path / "kept.json")
    assert (outcome.status == 2, "--no-check-scale" in outcome.err) == (is_refused, is_refused)
    assert (tmp_path / "kept.json").exists() != is_refused and applied(stored, source, "--no-check-scale").exists()


def test_scores_above_one_pass_if_the_validation_scores_had_them(tmp_path):
    records = [record | {"score": record["score"] * 20 - 8.5} for record in json.loads(SAMPLE_PAIR[1].read_text())]
    logits = save(tmp_path / "logits.json", records)
    chosen = de.evaluate(SAMPLE_PAIR[0], logits, resamples=0).deployment.thresholds
    assert 0 < chosen.threshold < 1
    assert len(json.loads(applied(save(tmp_path / "t.json", chosen.to_json().decode()), logits).read_text())) == 626


@pytest.mark.parametrize("flags", [[], ["--force"]])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        *(("in.json", name) for name in ("in.json", "link.json", "hard.json", "edited.json", "full", "out.csv")),
        *(("labels", name) for name in ("labels", "labels/kept", "full", "in.json", ".")),
        ("broken", "out"),
        ("absent.json", "out.json"),
    ],
)
def test_nothing_is_written_over_an_input_or_into_a_used_folder(source, target, flags, single, tmp_path):
    row = "0 0.5 0.5 0.2 0.2 0.3\n"
    (tmp_path / "link.json").symlink_to(save(tmp_path / "in.json", [result(score=0.1)]))
    (tmp_path / "hard.json").hardlink_to(tmp_path / "in.json")
    for name, second in (("labels", row), ("full", row), ("broken", "0 0.5 oops\n")):
        folder_of(tmp_path / name, a=row, b=second)
    before = contents(tmp_path), sorted(tmp_path.rglob("*"))
    assert run("apply", single, tmp_path / source, "-o", tmp_path / target, *flags).status == 2
    assert (contents(tmp_path), sorted(tmp_path.rglob("*"))) == before
