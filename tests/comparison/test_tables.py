"""Models by scores, by classes and by data sets."""

import json
import re
from functools import cache

import pytest

import detect_eval as de
from benchmarks.paired_bootstrap import compared, on_images, with_seeds
from detect_eval.cli import main
from detect_eval.options.compare import ColumnOptions
from detect_eval.text.comparison_tables import data_set_file, data_set_table, model_class_table
from detect_eval.text.markup import Best, Second
from tests.command import refused
from tests.comparison.test_compare import NEW, OLD, TRUTH
from tests.scenes import box, coco_pair
from tests.text.markup import Page, compiled, csv_records, needs_latex

USUAL = ["AP", "AP50", "AP75", "APs", "APm", "APl"]


def rows(evaluated, **options):
    return Page.of_markdown(de.markdown_table(evaluated, **options)).rows


def test_the_usual_table_in_percent():
    comparison = compared(on_images(60, 3, 0), columns=",".join(USUAL).lower(), percent=True, resamples=0)
    assert rows(comparison) == [
        ["Model", *USUAL],
        *([name, *(f"{100 * result.coco[key]:.1f}" for key in USUAL)] for name, result in comparison.results.items()),
    ]
    *_, second, best = sorted(100 * result.map for result in comparison.results.values())
    assert rf"\textbf{{{best:.1f}}}" in de.latex_table(comparison)
    assert rf"\underline{{{second:.1f}}}" in de.latex_table(comparison)
    assert rows(comparison, columns="recall", percent=False)[1] == [
        "baseline",
        f"{comparison.baseline.mean.recall:.3f}",
    ]


def test_columns_follow_the_protocol(tmp_path):
    comparison = de.compare(TRUTH, [OLD, NEW], protocol="voc", columns="AP", resamples=0)
    assert rows(comparison)[2][1] == f"{de.evaluate(TRUTH, NEW, protocol='voc').map:.3f}"
    comparison.save(tmp_path, figure_formats="none")
    row = csv_records((tmp_path / "models.csv").read_bytes())[1]
    assert (float(row["AP50"]), row["APs"]) == (comparison.results["predictions"].map, "")
    with refused("'APs'", code="unknown-metric"):
        de.compare(TRUTH, [OLD, NEW], protocol="voc", columns="APs")


def test_a_lower_miss_rate_is_the_better():
    comparison = de.compare(TRUTH, [OLD, NEW], protocol="crowdhuman", columns="MR", resamples=0)
    lowest = min(result.benchmark["MR"] for result in comparison.results.values())
    assert Page.of_markdown(de.markdown_table(comparison)).bold == [f"{lowest:.3f}"]


def test_a_score_that_max_detections_changes_is_followed_by_its_uncapped_value():
    corners = [(20 * (n % 15), 20 * (n // 15), 20 * (n % 15) + 9, 20 * (n // 15) + 9) for n in range(150)]
    truth, found = coco_pair([box("cat", *own) for own in corners], [box("cat", *own, 0.9) for own in corners])
    table = rows(de.compare(truth, {"all": found, "few": found[:75]}, columns="AP50,f1"))
    assert table == [
        ["Model", "AP50", "AP50 uncapped", "F1"],
        ["all", "0.663", "1.000", "1.000"],
        ["few", "0.505", "0.505", "0.667"],
    ]


@pytest.mark.parametrize("score", ["ap", "f1", "precision"])
def test_models_by_classes(score):
    comparison = compared(on_images(60, 4, 0), class_score=score, resamples=0)
    table, result = model_class_table(comparison), comparison.results["better"]
    values = result.ap.per_class if score == "ap" else getattr(result.per_class, score)
    assert list(table.header) == ["Model", *comparison.classes, "Mean"]
    assert list(table.body[2]) == ["better", *(f"{value:.3f}" for value in (*values, values.mean()))]
    assert table.lines()[0] in str(comparison)


def test_many_classes_turn_the_table_on_its_side():
    comparison = compared(on_images(200, 20, 0), resamples=0)
    table = model_class_table(comparison)
    assert (len(table.body), list(table.header)) == (20, ["Class", *comparison.names])
    assert {type(cell) for cell in table.footer[0]} == {Best, Second, str}


@cache
def two_data_sets():
    first, second = with_seeds(40, 3, 2, 0.03, 0), on_images(40, 3, 1)
    del second["equal"]
    return {
        "Day & night": compared(first, resamples=0),
        "Fog": compared(second, protocol="voc", matching="class-blind", resamples=0),
    }


def test_data_sets_stand_side_by_side_from_python_and_from_folders(tmp_path, capsys):
    sets = two_data_sets()
    table = rows(sets, columns="AP,f1", percent=True)
    assert table[0] == ["Model", "Day & night AP", "Day & night F1", "Fog mAP", "Fog F1"]
    assert table[2][3:] == ["-", "-"] and "±" in table[2][1]
    assert table[3][3] == f"{100 * sets['Fog'].results['better'].map:.1f}"

    for folder, comparison in zip(("day", "Fog"), sets.values(), strict=True):
        comparison.save(tmp_path / folder, figure_formats="none")
    folders = [f"Day & night={tmp_path / 'day'}", str(tmp_path / "Fog")]
    with pytest.raises(SystemExit, match="0"):
        main(["table", *folders, "--columns", "AP,f1", "--percent", "-o", str(tmp_path / "sets.tex")])
    assert (tmp_path / "sets.tex").read_text("utf-8") == de.latex_table(sets, columns="AP,f1", percent=True)
    assert "VOC protocol, class-blind" in de.markdown_table(sets)
    assert "Fog mAP" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["sets.tex", "sets.md"])
def test_only_an_earlier_table_is_replaced(name, tmp_path):
    table, path = data_set_table(two_data_sets(), ColumnOptions()), tmp_path / name
    path.write_bytes(written := data_set_file(table, path))
    assert data_set_file(table, path) == written
    for paper in (b"Results\n" + written, written + b"We win.\n", written + b"We win.\n" + written):
        path.write_bytes(paper)
        with refused(name, code="output-exists"):
            data_set_file(table, path)


@pytest.mark.parametrize("absent", [("ap_rules",), ("ap_rules", "rules", "scores")], ids=["0.2", "0.1"])
def test_the_folders_of_earlier_releases_give_the_same_table(absent, tmp_path):
    comparison = de.compare(TRUTH, [OLD, NEW], resamples=0)
    saved = {key: value for key, value in comparison.to_dict().items() if key not in absent}
    (tmp_path / "metrics.json").write_text(json.dumps(saved))
    columns = "threshold,precision,micro_f1,AP,AP50,APl"
    assert rows({"a": tmp_path}, columns=columns) == rows({"a": comparison}, columns=columns)
    assert "F1: box IoU 0.5, COCO protocol. mAP: COCO protocol." in de.markdown_table({"a": tmp_path})


def test_captions_give_each_column_its_own_iou_and_threshold():
    comparison = de.compare(TRUTH, [OLD, NEW], iou=0.6, resamples=0)
    only_ap, both = (de.markdown_table(comparison, columns=c).partition("\n")[0] for c in ("AP,AP50", "AP,f1"))
    assert "AP over IoU 0.5 to 0.95" in only_ap and "threshold" not in only_ap and "0.6" not in only_ap
    assert "AP over IoU 0.5 to 0.95; F1 at each model's threshold and box IoU 0.6" in both
    assert "AP by class (box IoU 0.5 to 0.95, COCO protocol)" in model_class_table(comparison).caption
    caption = data_set_table({"a": comparison}, ColumnOptions()).caption
    assert "F1: box IoU 0.6, COCO protocol. mAP: box IoU 0.5 to 0.95, COCO protocol." in caption


def test_what_is_no_comparison_is_refused(tmp_path):
    de.evaluate(TRUTH, NEW).save(tmp_path, figure_formats="none")
    for source, code in [(tmp_path, "not-a-comparison"), (tmp_path / "absent", "cannot-read"), (7, "not-a-comparison")]:
        with refused(re.escape(str(source)), code=code):
            de.latex_table({"a": source})
    with refused("Fog: .*'APs'", code="unknown-metric"):
        de.latex_table(two_data_sets(), columns="APs")


@needs_latex
def test_the_tables_compile_with_seeds(tmp_path):
    sets = two_data_sets()
    sets["Day & night"].save(tmp_path, figure_formats="none")
    saved = ((tmp_path / f"{name}.tex").read_text("utf-8") for name in ("models", "classes"))
    assert "Day & night" in compiled(tmp_path, de.latex_table(sets), *saved)
