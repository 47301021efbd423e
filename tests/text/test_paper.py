import json
import unicodedata

import pytest

import detect_eval as de
from detect_eval.text.markup import Table, html, latex, markdown, ranked
from detect_eval.text.paper import latex_table, markdown_table, methods_sentence
from detect_eval.text.tables import table_files
from tests.command import refused
from tests.real_data import ROOT
from tests.scenes import box, evaluate
from tests.text.markup import AWKWARD, Page, compiled, csv_records, needs_latex, result_with

SAMPLE = ROOT / "sample_data"
LONG = ("a very long name of a class that goes on and on", "snake_case_" * 5, "W" * 50, "short")


def test_markdown_shows_names_as_they_are():
    result = result_with([*AWKWARD, "猫", "two\nlines"])
    page = Page.of_markdown(markdown_table(result))
    assert [row[0] for row in page.rows] == ["Class", *AWKWARD, "猫", r"two\nlines", "mean", "micro"]
    assert page.tags == {"p", "table", "thead", "tbody", "tr", "th", "td"}
    assert [row[page.rows[0].index("F1")] for row in page.rows[1:3]] == [f"{f1:.3f}" for f1 in result.per_class.f1[:2]]


def test_what_is_undefined_is_a_dash():
    result = evaluate([box("cat", 0, 0, 9, 9)], [box("cat", 0, 0, 9, 9, 0.9)])
    assert Page.of_markdown(markdown_table(result)).rows[2] == ["dog", *"0000", *"-----"]
    assert r"dog & 0 & 0 & 0 & 0 & -- & -- & -- & -- & -- \\" in latex_table(result)


@needs_latex
def test_latex_prints_names_as_they_are(tmp_path):
    names = [*AWKWARD, 'a"b', "x''y", "Łódź", "cafe\u0301s"]
    text = unicodedata.normalize("NFC", compiled(tmp_path, latex_table(result_with(names))))
    # TeX's default fonts draw an underscore as a rule, and have these signs only as accents.
    printed = text.replace(" ", "").translate(str.maketrans("˜ˆ’", "~^'"))
    for name in (*AWKWARD, 'a"b', "x''y", "cafés"):
        assert name.replace("_", "").replace(" ", "") in printed.replace("_", "")


@needs_latex
def test_latex_fits_the_page_whatever_the_classes(tmp_path):
    many = [f"kind{number}x" for number in range(150)]
    results = [result_with(names) for names in (["one"], LONG, many[:40], [*many, *LONG])]
    results += [result_with(LONG, per_class=True, protocol="voc"), evaluate([], [])]
    text = compiled(tmp_path, *map(latex_table, results))
    assert all(name in text for name in many)


def test_latex_says_when_names_need_another_engine():
    assert "XeLaTeX" in latex_table(result_with(["кот", "cat"]))
    assert "XeLaTeX" not in latex_table(result_with(["Łódź", "café", "a→b", "−1", "Δ†±"]))


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ({}, ["COCO protocol", "of the same class", "box IoU of at least 0.5", "(best mean F1)", "IoU 0.5 to 0.95"]),
        ({"matching": "class-blind", "iou": 0.75}, ["of any class", "at least 0.75", "under class-aware matching"]),
        ({"protocol": "voc07", "threshold": 0.3}, ["inclusive pixel ends", "threshold 0.3 (as given)", "11-point"]),
        ({"protocol": "dota"}, ["IoU above 0.5", "DOTA 11-point"]),
        ({"protocol": "voc", "per_class": True}, ["threshold for each class", "all-point"]),
        (
            {"groups": "none"},
            ["as means over the classes and as micro averages", "200 resamples of 30 independent images"],
        ),
        ({"ap_ious": "0.25,0.5"}, ["over IoU 0.25, 0.5"]),
    ],
)
def test_the_methods_sentence_states_the_rules(options, phrases):
    result = result_with("abc", **options)
    sentence = methods_sentence(result)
    assert [phrase for phrase in [f"detect-eval {de.__version__}", *phrases] if phrase not in sentence] == []
    assert "per_class" in options or f"threshold {result.threshold} " in sentence


def test_the_methods_name_the_groups_and_what_counts():
    truth = json.loads((SAMPLE / "ground_truth.json").read_text())
    truth["images"] = [image | {"video_id": image["id"] % 40} for image in truth["images"]]
    result = de.evaluate(truth, SAMPLE / "predictions.json", only_classes="dime,penny", min_size=20)
    assert "200 resamples of 40 groups by video_id" in methods_sentence(result)
    for text in (methods_sentence(result), markdown_table(result), de.plots.caption(de.plots.f1_curve(result))):
        assert "only 2 chosen classes, nothing under 20 px" in text


@needs_latex
def test_where_max_detections_matter_each_table_shows_ap_without_them_too(tmp_path):
    result = result_with("ab", max_detections=1)
    free, files = result_with("ab", max_detections=1000), table_files(result)
    assert free.map > result.map + 0.05
    header, first, _, mean, _ = Page.of_markdown(files["per_class.md"].decode()).rows
    assert first[header.index("AP†")] == f"{free.ap.per_class[0]:.3f}"
    assert [mean[header.index(name)] for name in ("AP", "AP†")] == [f"{each.map:.3f}" for each in (result, free)]
    assert [row[:2] for row in Page.of_markdown(files["benchmark.md"].decode()).rows[1:]] == [
        ["", f"{result.map:.3f}"],
        ["†", f"{free.map:.3f}"],
    ]
    assert float(csv_records(files["per_class.csv"])[0]["uncapped_ap"]) == pytest.approx(free.ap.per_class[0])
    wide = table_files(result_with("ab", max_detections="1,2,3", per_class=True))
    assert "3 per image and class" in compiled(
        tmp_path, *(wide[f"{name}.tex"].decode() for name in ("per_class", "benchmark"))
    )


@needs_latex
def test_a_ranked_table_with_groups_in_each_markup(tmp_path):
    columns = [ranked(values, [f"{value} ± 0.1" for value in values]) for values in ([1.5, 3.5, 2.5], [6.5, 5.5, 4.5])]
    body = list(zip("abc", *columns, strict=True))
    table = Table(caption="Sets", groups=[("", 1), ("R&D", 1), ("VOC", 1)], header=["Model", "AP", "AP"], body=body)
    assert Page.of_markdown(markdown(table)).rows[0] == Page(html(table)).rows[0] == ["Model", "R&D AP", "VOC AP"]
    assert Page(html(table)).bold == ["6.5 ± 0.1", "3.5 ± 0.1"]
    assert r"c & \underline{2.5$\pm$0.1} & 4.5" in latex(table)
    assert "R&D" in compiled(tmp_path, latex(table))


@pytest.mark.parametrize("write", [latex_table, markdown_table, methods_sentence])
def test_anything_else_is_refused(write):
    with refused(code="wrong-type"):
        write("metrics.json")
