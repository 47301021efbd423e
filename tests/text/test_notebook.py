import numpy as np

import detect_eval as de
from detect_eval.text.paper import matrix_html
from tests.scenes import box, evaluate
from tests.text.markup import AWKWARD, Page, result_with


def test_a_result_shows_its_threshold_and_names_as_text():
    result = result_with(AWKWARD)
    html = result._repr_html_()
    page = Page(html)
    assert [row[0] for row in page.rows[1:-2]] == list(AWKWARD)
    assert f"Threshold {result.threshold}" in page.text
    assert "b" not in page.tags
    assert html.count("$") == html.count("<span>$</span>") > 0


def test_of_many_classes_the_worst_are_shown_and_that_is_said():
    result = result_with([f"c{number}" for number in range(60)])
    page = Page(result._repr_html_())
    lowest = np.sort(result.per_class.f1[result.per_class.objects > 0])[:30]
    assert [row[page.rows[0].index("F1")] for row in page.rows[1:-2]] == [f"{f1:.3f}" for f1 in lowest]
    assert "of 60" in page.text


def test_an_empty_result_shows_its_notes():
    result = evaluate([box("cat", 0, 0, 9, 9)], [])
    assert f"Note: {result.notes[0]}" in Page(result._repr_html_()).text


def test_a_matrix_shows_its_counts_with_a_blank_corner():
    matrix = de.ConfusionMatrix.from_counts(
        [[5, 0, 1], [2, 7, 0], [3, 4, 0]], ["<i>", "background"], has_background=True
    )
    assert Page(matrix_html(matrix)).rows == [
        ["", "Ground truth"],
        ["Predicted", "<i>", "background", "(background)"],
        ["<i>", "5", "0", "1"],
        ["background", "2", "7", "0"],
        ["(background)", "3", "4", ""],
    ]


def test_a_large_matrix_shows_its_largest_confusions():
    matrix = de.ConfusionMatrix.from_labels(truth=[*range(99), 7, 7, 3], predicted=[*range(99), 8, 8, 4])
    assert Page(matrix_html(matrix)).rows == [["Ground truth", "Predicted", "Count"], ["7", "8", "2"], ["3", "4", "1"]]
