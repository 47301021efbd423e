"""The output folder: what it holds, and that no run loses or half-writes a file."""

import signal
from pathlib import Path

import pytest

import detect_eval as de
from detect_eval.writing import write_folder
from tests.command import SAMPLE, SAMPLE_PAIR, refused, run

TRUTH, PREDICTIONS = SAMPLE_PAIR
QUICK = ["--resamples", "0", "--figure-formats", "none", "--embed-pictures", "0"]
TABLES = {"metrics.json", "thresholds.json", "per_class.csv", "confusion_matrix.csv", "curves.csv", "boxes.csv"}
FIGURES = "confusion_matrix confusion_matrix_normalised f1_curve precision_curve recall_curve precision_recall_curve"
ERROR_LISTS = {"errors.json", "slices.csv", "worst_images.csv", "label_mistakes.csv"}


def names(folder):
    return {path.name for path in folder.iterdir()} - {".detect-eval"}


@pytest.mark.slow
def test_the_default_folder_has_19_files_and_names_its_copies_of_images(tmp_path):
    outcome = run("run", *SAMPLE_PAIR, "-o", tmp_path)
    figures = {f"{name}.{suffix}" for name in FIGURES.split() for suffix in ("pdf", "png")}
    assert names(tmp_path) == {*TABLES, *figures, "report.html", "pictures"}
    assert str(tmp_path / "pictures") in outcome.out.splitlines()[-1]
    assert b"data:image/" not in (tmp_path / "report.html").read_bytes().replace(b"data:image/svg", b"")
    assert (tmp_path / "metrics.json").read_text() == run("run", *SAMPLE_PAIR, "--json").out

    outcome = run("run", *SAMPLE_PAIR, "-o", tmp_path, *QUICK)
    assert names(tmp_path) == {*TABLES, "report.html"} and "pictures" not in outcome.out.splitlines()[-1][-40:]


@pytest.mark.slow
def test_all_outputs_writes_every_file_of_release_0_2(tmp_path):
    assert run("run", *SAMPLE_PAIR, "-o", tmp_path, "--all-outputs").status == 0
    figures = [*FIGURES.split(), "top_confusions", "per_class", "reliability"]
    expected = {f"{name}.{end}" for name in figures for end in ("pdf", "svg", "png", "caption.txt", "caption.tex")}
    expected |= {f"{name}.{end}" for name in ("per_class", "benchmark") for end in ("tex", "md")}
    expected |= {"confusion_cells.csv", "confusion_matrix_normalised.csv", "curves_per_class.csv", "image_level.csv"}
    assert names(tmp_path) == {
        *expected,
        *TABLES,
        *ERROR_LISTS,
        "methods.txt",
        "methods.tex",
        "report.html",
        "pictures",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "extra"),
    [
        (["--explain"], ERROR_LISTS),
        (["--image-metadata", SAMPLE / "image_metadata.csv"], ERROR_LISTS),
        (["--full-curves"], {"curves_per_class.csv"}),
        (["--counting"], {"image_level.csv"}),
        (
            ["--figures", "reliability", "--figure-formats", "svg"],
            {"reliability.svg", "reliability.caption.txt", "reliability.caption.tex"},
        ),
    ],
)
def test_an_option_that_names_an_output_gives_it(flags, extra, tmp_path):
    assert run("run", *SAMPLE_PAIR, "-o", tmp_path, *QUICK, *flags).status == 0
    assert names(tmp_path) == {*TABLES, "report.html", *extra}


def test_a_rerun_removes_its_stale_files_and_no_others(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_folder(tmp_path, {"a.csv": b"1", "b.csv": b"1"})
    write_folder(tmp_path, {"b.csv": b"2", "c.csv": b"2"})
    contents = {path.name: path.read_text() for path in tmp_path.iterdir() if path.name != ".detect-eval"}
    assert contents == {"notes.txt": "mine", "b.csv": "2", "c.csv": "2"}


def test_another_programs_file_is_not_overwritten(tmp_path):
    (tmp_path / "metrics.json").write_text("Detectron2's")
    outcome = run("run", *SAMPLE_PAIR, "-o", tmp_path, *QUICK)
    assert outcome.status == 2 and "metrics.json exists" in outcome.err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"metrics.json": "Detectron2's"}


def test_a_file_that_the_user_copied_in_stays_theirs(tmp_path):
    (tmp_path / "thresholds.json").write_bytes(b"1")
    write_folder(tmp_path, {"thresholds.json": b"1"})
    write_folder(tmp_path, {"a.csv": b"2"})
    assert (tmp_path / "thresholds.json").read_bytes() == b"1"


def test_a_comparison_does_not_replace_a_runs_results(tmp_path):
    run("run", *SAMPLE_PAIR, "-o", tmp_path, "--figure-formats", "none")
    outcome = run("compare", *SAMPLE_PAIR, PREDICTIONS, "-o", tmp_path, "--figure-formats", "none")
    assert outcome.status == 2 and "another detect-eval command" in outcome.err
    assert (tmp_path / "thresholds.json").exists()


def test_the_list_of_our_files_cannot_reach_outside_the_folder(tmp_path):
    (tmp_path / "precious").write_text("mine")
    write_folder(tmp_path / "out", {"a.csv": b"1"})
    with (tmp_path / "out" / ".detect-eval").open("a") as manifest:
        manifest.write(f"../precious\n{tmp_path / 'precious'}\n")
    write_folder(tmp_path / "out", {"b.csv": b"1"})
    assert (tmp_path / "precious").read_text() == "mine"


def test_a_write_that_fails_leaves_the_earlier_results_whole(tmp_path):
    write_folder(tmp_path, {"a.csv": b"1"})
    with refused(code="cannot-write"):
        write_folder(tmp_path, {"a.csv": b"2", "b" * 300: b"2"})
    assert sorted(path.name for path in tmp_path.iterdir()) == [".detect-eval", "a.csv"]
    assert (tmp_path / "a.csv").read_bytes() == b"1"


def test_stale_pictures_go_and_the_users_own_stay(tmp_path):
    write_folder(tmp_path, {"pictures/a.jpg": b"1", "pictures/b.jpg": b"1"})
    (tmp_path / "pictures" / "mine.jpg").write_bytes(b"mine")
    with refused("mine.jpg", code="output-exists"):
        write_folder(tmp_path, {"pictures/mine.jpg": b"2"})
    write_folder(tmp_path, {"pictures/b.jpg": b"2"})
    assert {path.name: path.read_bytes() for path in tmp_path.glob("pictures/*")} == {
        "b.jpg": b"2",
        "mine.jpg": b"mine",
    }


def test_pictures_are_not_written_or_removed_through_a_link(tmp_path):
    write_folder(tmp_path / "out", {"pictures/a.jpg": b"1"})
    (tmp_path / "out" / "pictures").rename(tmp_path / "photos")
    (tmp_path / "out" / "pictures").symlink_to(tmp_path / "photos")
    with refused("pictures", code="output-exists"):
        write_folder(tmp_path / "out", {"pictures/b.jpg": b"2"})
    write_folder(tmp_path / "out", {"a.csv": b"2"})
    assert names(tmp_path / "photos") == {"a.jpg"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("method", "finishes"), [("write_bytes", False), ("replace", True)])
def test_a_signal_while_writing_leaves_one_run_whole(number, method, finishes, tmp_path, monkeypatch):
    def contents(folder):
        return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}

    second_run = ["run", *SAMPLE_PAIR, *QUICK, "--threshold", "0.7", "-o"]
    run("run", *SAMPLE_PAIR, *QUICK, "--full-curves", "-o", tmp_path / "out")
    run(*second_run, tmp_path / "new")
    expected, original, calls = contents(tmp_path / ("new" if finishes else "out")), getattr(Path, method), []

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 4:
            signal.raise_signal(number)
        return original(*arguments)

    monkeypatch.setattr(Path, method, interrupted)
    assert run(*second_run, tmp_path / "out").status == 128 + number
    assert contents(tmp_path / "out") == expected


def test_replacing_a_stored_floor_is_said(tmp_path):
    plain = ["run", *SAMPLE_PAIR, "-o", tmp_path, "--figure-formats", "none", "--embed-pictures", "0"]
    floored = [*plain, "--min-precision", "0.8"]
    assert [run(*arguments).err for arguments in (plain, floored, floored)] == ["", "", ""]
    assert str(tmp_path / "thresholds.json") in run(*plain).err
    run(*floored)
    with pytest.warns(UserWarning, match="thresholds.json"):
        de.evaluate(*SAMPLE_PAIR).save(tmp_path, figure_formats="none", embed_pictures=0)
