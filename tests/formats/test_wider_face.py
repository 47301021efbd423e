"""WIDER FACE's label file and result folders."""

import pytest

import detect_eval as de
from detect_eval.formats.registry import filtered_files
from tests.command import codes, refused
from tests.formats import table_writers
from tests.formats.scenes import assert_same, folder_of, joined, save, scene

DATA = scene(classes=["face"])
FACE, INVALID, NONE = "10 20 30 40 2 0 0 0 1 0 \n", "50 20 30 40 0 0 0 1 0 0 \n", "0 0 0 0 0 0 0 0 0 0 \n"
LABELS = f"0--Parade/a.jpg\n2\n{FACE}{INVALID}0--Parade/b.jpg\n0\n{NONE}1--Handshaking/c.jpg\n1\n{FACE}"


@pytest.fixture
def pair(tmp_path):
    truth = table_writers.wider_face(DATA, DATA.objects, tmp_path)
    return truth, table_writers.wider_face(DATA, DATA.predictions, tmp_path / "found")


@pytest.mark.parametrize("change", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"), str.rstrip])
def test_a_pair_is_recognised_and_read(change, pair, tmp_path):
    for file in tmp_path.rglob("*.txt"):
        save(file, change(file.read_text()))
    assert de.read_ground_truth(pair[0]).format == de.read_predictions(pair[1]).format == "wider-face"
    assert_same(joined(*pair), DATA)


def test_invalid_faces_are_ignored_and_a_row_of_zeros_is_no_face(tmp_path):
    for text in (LABELS, LABELS.replace(NONE, "")):
        truth = de.read_ground_truth(save(tmp_path / "labels.txt", text))
        assert (len(truth.images), truth.rows.image.tolist()) == (3, [0, 0, 2])
        assert (truth.rows.ignored.tolist(), codes(truth)) == ([False, True, False], ["wider-face-subsets"])


def test_results_go_by_their_files_and_may_be_empty_or_have_landmarks(tmp_path):
    found = folder_of(tmp_path / "0--Parade", a="x.jpg\n0\n", b="x.jpg\n1\n1 2 3 4 0.5 7 7\n", c="").parent
    read = de.read_predictions(found)
    assert (read.images.ids, read.rows.image.tolist()) == ([f"0--Parade/{name}" for name in "abc"], [1])
    assert (read.rows.box.tolist(), read.rows.score.tolist()) == ([[1, 2, 3, 4]], [0.5])


@pytest.mark.parametrize(
    ("text", "line", "code"),
    [
        (LABELS.replace("\n2\n", "\n3\n"), 1, "wrong-box-count"),
        (LABELS.replace("\n2\n", "\n1\n"), 4, "wrong-box-count"),
        (LABELS.removesuffix(FACE), 8, "wrong-box-count"),
        (LABELS.replace(INVALID, "50 20 30 40 0 0\n"), 4, "wrong-column-count"),
        (LABELS.replace(INVALID, "50 20 30 40 0 0 0 yes 0 0\n"), 4, "not-a-number"),
    ],
)
def test_a_faulty_line_is_named(text, line, code, tmp_path):
    with refused(f"labels.txt, line {line}:", code=code):
        de.read_ground_truth(save(tmp_path / "labels.txt", text))


def test_swapped_inputs_and_a_folder_of_splits_are_refused(pair, tmp_path):
    with refused(code="swapped-inputs"):
        de.read_ground_truth(pair[1])
    with refused(code="no-scores"):
        de.read_predictions(pair[0])
    with refused(code="several-files"):
        de.read_ground_truth(folder_of(tmp_path / "split", wider_face_train=LABELS, wider_face_val=LABELS))


def test_filtering_corrects_the_counts(tmp_path):
    found = de.read_predictions(
        folder_of(tmp_path, a="\ufeffa\r\n2\r\n1 2 3 4 0.1\r\n5 6 7 8 0.9\r\n", b="b\n1\n1 2 3 4 0.2")
    )
    copies = {path.stem: data.decode() for path, data in filtered_files(found, found.rows.score > 0.5)}
    assert copies == {"a": "\ufeffa\r\n1\r\n5 6 7 8 0.9\r\n", "b": "b\n0\n"}
