import numpy as np
import pytest

import detect_eval as de
from benchmarks.synthetic import Workload, generate
from detect_eval.evaluation import evaluate_dataset
from detect_eval.options.run import Options
from detect_eval.result import build_result
from detect_eval.text import tables
from detect_eval.text.tables import table_files, table_notes
from tests.scenes import box, evaluate, random_scene
from tests.text.markup import csv_records, csv_rows, result_with


def numbers(cells):
    return np.array([float(cell or "nan") for cell in cells])


def column(records, name):
    return numbers(record[name] for record in records)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("options", [{}, {"protocol": "voc07", "matching": "class-blind"}, {"per_class": True}])
def test_the_files_hold_the_result_exactly(seed, options):
    result = evaluate(*random_scene(seed), **options)
    files, matrix, same = table_files(result), result.confusion_matrix(), np.testing.assert_array_equal

    for name, cells in (("confusion_matrix", matrix.counts), ("confusion_matrix_normalised", matrix.normalised())):
        header, *rows = csv_rows(files[f"{name}.csv"])
        assert header[1:] == [row[0] for row in rows] == ["cat", "dog", "fox", "background"]
        same([numbers(row[1:]) for row in rows], cells)
    listed = [
        (cell["predicted"], cell["truth"], int(cell["count"])) for cell in csv_records(files["confusion_cells.csv"])
    ]
    assert listed == [(row or "background", column or "background", n) for row, column, n in matrix.cells()]

    per_class, stated = csv_records(files["per_class.csv"]), result.to_dict()["per_class"]
    for key in ("threshold", "objects", "tp", "fp", "fn", "precision", "recall", "f1", "ap", "ap50", "best_f1"):
        same(column(per_class, key), np.array([row[key] for row in stated], float))

    overall, by_class = csv_records(files["curves.csv"]), csv_records(files["curves_per_class.csv"])
    for key in ("precision", "recall", "f1"):
        same(column(overall, f"mean_{key}"), getattr(result.curves.mean, key))
        same(column(overall, f"micro_{key}"), getattr(result.curves.micro, key))
    for name, curve in result.curves.per_class.items():
        for key in ("threshold", "precision", "recall", "f1"):
            same(column([row for row in by_class if row["class"] == name], key), getattr(curve, key))


def test_a_worked_example():
    objects = [box("cat", 0, 0, 10, 10), box("cat", 20, 0, 30, 10)]
    predictions = [box("cat", 0, 0, 10, 10, 0.9), box("dog", 20, 0, 30, 10, 0.8), box("dog", 50, 0, 60, 10, 0.7)]
    files = table_files(evaluate(objects, predictions, threshold=0.25, iou=0.6))
    assert files["confusion_cells.csv"].decode().splitlines() == [
        "predicted,truth,count,share_of_truth,share_of_predicted,threshold,iou_threshold,protocol",
        "cat,cat,1,0.5,1.0,0.25,0.6,coco",
        "dog,cat,1,0.5,0.5,0.25,0.6,coco",
        "dog,background,1,1.0,0.5,0.25,0.6,coco",
    ]
    for name in ("confusion_matrix.csv", "confusion_matrix_normalised.csv"):
        assert "confidence threshold 0.25 (box IoU 0.6, COCO protocol)" in files[name].decode()
    for name in ("per_class.tex", "per_class.md"):
        for phrase in ("(COCO protocol)", "F1 at threshold 0.25 and box IoU 0.6", "AP over IoU 0.5 to 0.95"):
            assert phrase in files[name].decode()


def test_classes_named_background_stay_apart_from_the_background():
    result = result_with(["Background", "(background)", "cat"])
    files = table_files(result)
    header, *rows = csv_rows(files["confusion_matrix.csv"])
    assert header[1:] == ["Background", "(background)", "cat", "((background))"]
    assert [list(map(int, row[1:])) for row in rows] == result.confusion_matrix().counts.tolist()
    assert {cell["truth"] for cell in csv_records(files["confusion_cells.csv"])} == set(header[1:])


def test_past_the_limit_the_cells_are_listed_and_a_note_says_so(monkeypatch):
    result = result_with("abc")
    whole = table_files(result)
    assert table_notes(result) == ()
    monkeypatch.setattr(tables, "MAX_CLASSES_IN_SQUARE_CSV", 2)
    assert table_files(result) == {name: file for name, file in whole.items() if "confusion_matrix" not in name}
    assert [note.code for note in table_notes(result)] == ["matrix-too-large"]


@pytest.mark.parametrize("objects", [[], [box("cat", 0, 0, 10, 10)]])
def test_without_predictions_there_is_no_threshold_and_no_curve(objects):
    files = table_files(evaluate(objects, []))
    assert csv_records(files["curves.csv"]) == csv_records(files["curves_per_class.csv"]) == []
    assert [row["threshold"] for row in csv_records(files["per_class.csv"])] == [""] * 3
    assert b"no confidence threshold" in files["methods.txt"]


def test_the_boxes_are_not_needed():
    result = result_with("abc")
    without_boxes = build_result(result.details.matching, result.options, None, result.details.dataset.images)
    assert table_files(without_boxes) == table_files(result)


def test_every_file_names_the_runs_conditions_alike(tmp_path):
    result = evaluate([box("cat", 0, 0, 9, 9)], [box("cat", 0, 0, 9, 9, 0.5)], iou=0.6, protocol="voc07")
    files = {path.name: path.read_text() for path in result.save(tmp_path, figure_formats="none", all_outputs=True)}
    sheets = [name for name in files if name.endswith(".csv") and not name.startswith("confusion_matrix")]
    assert {"boxes.csv", "image_level.csv", "per_class.csv"} <= set(sheets)
    for name in sheets:
        header, *rows = files[name].splitlines()
        assert header.endswith(",iou_threshold,protocol") and all(row.endswith(",0.6,voc07") for row in rows), name
    for name in ("confusion_matrix.csv", "per_class.md", "methods.txt", "report.html"):
        assert "VOC 2007 protocol" in files[name], name


def test_long_curves_keep_every_tp_and_the_operating_point():
    result = evaluate_dataset(generate(Workload(500, 5, 4, 100)), Options.of({"threshold": 0.05, "resamples": 0}))
    thin, full = table_files(result), table_files(result, full_curves=True)
    assert len(csv_rows(full["curves.csv"])) == len(result.curves.mean) + 1
    for name in ("curves.csv", "curves_per_class.csv"):
        some, every = thin[name].splitlines(), full[name].splitlines()
        assert len(some) < 0.5 * len(every)
        assert {*every[:2], every[-1]} <= set(some) <= set(every)

    def best_by_tp(files):
        rows = reversed(csv_records(files["curves_per_class.csv"]))
        return {(row["class"], row["tp"]): row["precision"] for row in rows}

    assert best_by_tp(thin) == best_by_tp(full)
    kept = [row for row in csv_records(thin["curves_per_class.csv"]) if float(row["threshold"]) >= 0.05]
    assert [*{row["class"]: int(row["fp"]) for row in kept}.values()] == result.per_class.fp.tolist()
    *_, last = (row for row in csv_records(thin["curves.csv"]) if float(row["threshold"]) >= 0.05)
    assert int(last["fp"]) == result.per_class.fp.sum()


def test_each_class_has_all_the_protocols_numbers_and_its_intervals():
    result = result_with("abc")
    rows = csv_records(table_files(result)["per_class.csv"])
    for name, mean in result.coco.items():
        assert np.mean([float(row[name.lower()]) for row in rows if row[name.lower()]]) == pytest.approx(mean)
    assert all(float(row["f1_low"]) < float(row["f1"]) < float(row["f1_high"]) for row in rows)


@pytest.mark.parametrize("crowds", [0, 2])
def test_the_summary_and_the_methods_count_ignored_labels(crowds):
    record = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 10, 10]}
    labels = [record | {"id": number + 1, "iscrowd": int(number < crowds)} for number in range(3)]
    truth = {"images": [{"id": 1}], "categories": [{"id": 1, "name": "cat"}], "annotations": labels}
    result = de.evaluate(truth, [record | {"score": 0.9}])
    assert ("1 object (2 more ignored)" if crowds else "3 objects, ") in str(result)
    assert (b"Of the labels, 2 were ignored" in table_files(result)["methods.txt"]) == bool(crowds)
