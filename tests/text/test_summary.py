"""The terminal summary: one screen by default, and the rest with --verbose."""

import re

import click
import numpy as np
import pytest

import detect_eval as de
from detect_eval.messages import Option, info, warning
from detect_eval.result import with_notes
from detect_eval.text.console import Console
from detect_eval.text.summary import summary
from tests.command import SAMPLE_PAIR, codes, run
from tests.scenes import box, evaluate


def section(text, start):
    """The words of each line of the paragraph that starts so."""
    return [line.split() for line in next(part for part in text.split("\n\n") if part.startswith(start)).splitlines()]


def graded_classes(count, **options):
    """Class k has k + 1 objects in as many images. Every third class is never found, and c30 is confused with c29."""
    truth = [{"boxes": [], "labels": []} for _ in range(count)]
    found = [{"boxes": [], "labels": [], "scores": []} for _ in range(count)]
    for label in range(count):
        for image in range(label + 1):
            corners = [20 * label, 0, 20 * label + 10, 10]
            truth[image]["boxes"].append(corners)
            truth[image]["labels"].append(f"c{label}")
            if label % 3 or label == 30:
                found[image]["boxes"].append(corners)
                found[image]["labels"].append("c29" if label == 30 else f"c{label}")
                found[image]["scores"].append(0.5 + image / 100)
    return de.evaluate(truth, found, **options)


def test_the_sample_fits_in_30_lines_with_its_table_and_matrix():
    printed, result = run("run", *SAMPLE_PAIR).out, de.evaluate(*SAMPLE_PAIR)
    assert len(printed.splitlines()) <= 30 and printed.startswith(f"Threshold {result.threshold} (")
    assert f"mAP50-95 {result.map:.3f}   mAP50 {result.coco['AP50']:.3f}" in printed.splitlines()[2]
    counts = result.per_class
    table = [list(map(int, row[1:5])) for row in section(printed, "Class")[1:-1]]
    assert table == np.column_stack([counts.objects, counts.tp, counts.fp, counts.fn]).tolist()
    cells = [int(cell.replace(".", "0")) for row in section(printed, "predicted \\ true")[1:] for cell in row[1:]]
    assert cells == result.confusion_matrix().counts.ravel().tolist()[:-1]


def test_38_classes_and_three_warnings_fit_in_45_lines():
    result = graded_classes(38)
    warnings = [warning(f"test-{number}", "Two lines of text. " * 10) for number in range(3)]
    printed = str(with_notes(result, warnings[len(codes(result, "warning")) :]))
    assert printed.count("Warning: ") == 3 and len(printed.splitlines()) + 1 <= 45  # The command adds a line.
    names = [row[0] for row in section(printed, "Class")[1:16]]
    assert names == [f"c{label}" for label in (*range(37, 27, -1), 27, 24, 21, 18, 15)]
    assert "c30 predicted as c29: 31 of 31 objects" in printed and "predicted \\ true" not in printed
    assert len(section(str(graded_classes(38, verbose=True)), "Class")) == 1 + 38 + 2


def test_tiny_classes_are_not_listed_as_the_worst():
    names = [row[0] for row in section(str(graded_classes(21)), "Class")[11:16]]
    assert names[:2] == ["c9", "c6"] and not {"c0", "c3"} & set(names)


@pytest.mark.parametrize("words", ["ROC AUC", "alibration", "LRP", "miss rate", "AR100", "micro", "Note: Assumed"])
def test_verbose_has_the_rest(words):
    short, whole = (
        str(with_notes(de.evaluate(*SAMPLE_PAIR, verbose=verbose), [info("test", "Assumed")]))
        for verbose in (False, True)
    )
    assert words in whole and words not in short


@pytest.mark.parametrize(("score", "is_shown"), [(0.9, True), (0.1, False)])
def test_uncapped_ap_is_shown_only_where_it_differs(score, is_shown):
    """The 101st prediction of the image is a TP if the FPs score 0.9, and only another FP otherwise."""
    far = [box("cat", 100 + 20 * n, 0, 110 + 20 * n, 10, score) for n in range(100)]
    result = evaluate([box("cat", 0, 0, 10, 10)], [*far, box("cat", 0, 0, 10, 10, 0.5)])
    assert result.ap.over_cap == 1
    assert ("without max detections" in str(result)) == ("max-detections-lower-ap" in codes(result)) == is_shown


def test_options_are_keywords_in_python_and_flags_in_the_command():
    result = with_notes(de.evaluate(*SAMPLE_PAIR), [warning("test", "Pass ", Option("split", "test"), ".")])
    assert 'Warning: Pass `split="test"`.' in str(result) and "--" not in str(result)
    assert "Warning: Pass --split test." in summary(result, Console(is_command=True))
    assert result.notes[0] == 'Pass `split="test"`.'
    assert result.to_dict()["diagnostics"][0] == {
        "code": "test",
        "level": "warning",
        "message": "Pass --split test.",
        "options": [{"name": "split", "value": "test"}],
    }


@pytest.mark.parametrize(("limit", "word", "colour"), [(0.5, "PASS", "32"), (0.99, "FAIL", "31")])
def test_a_gate_comes_first_and_colour_changes_no_text(limit, word, colour):
    result = de.evaluate(*SAMPLE_PAIR, require=f"f1>={limit}")
    coloured = summary(result, Console(has_colour=True))
    assert re.match(rf"\x1b\[{colour}m\x1b\[1m{word}", coloured)
    assert click.unstyle(coloured) == str(result) and "\x1b" not in str(result)
