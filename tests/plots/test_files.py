"""The saved files: their size, fonts and bytes; and matplotlib's state afterwards."""

import io
import logging
import os
import re
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from PIL import Image

import detect_eval as de
from detect_eval import plots
from detect_eval.options.output import FigureOptions
from detect_eval.plots import fonts
from detect_eval.plots.catalogue import figure_files
from detect_eval.plots.fonts import font_notes
from detect_eval.plots.saving import figure_bytes
from tests.plots.legibility import words
from tests.plots.results import NAMES, result
from tests.real_data import ROOT

needs_poppler = pytest.mark.skipif(not shutil.which("pdffonts"), reason="poppler-utils is not installed")
STEMS = (
    *("confusion_matrix", "confusion_matrix_normalised", "f1_curve", "precision_curve", "recall_curve"),
    *("precision_recall_curve", "top_confusions", "per_class", "reliability"),
)


def poppler(*command):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert done.stderr == ""
    return done.stdout


@pytest.mark.slow
def test_the_folder_has_every_figure_at_true_size_with_no_bitmap_or_type_3_font():
    files = figure_files(result(4, "markup"), FigureOptions(all_outputs=True))
    assert set(files) == {
        f"{stem}.{kind}" for stem in STEMS for kind in ("pdf", "svg", "png", "caption.txt", "caption.tex")
    }
    for stem in STEMS:
        pdf, svg = files[f"{stem}.pdf"], files[f"{stem}.svg"]
        assert re.search(rb"/MediaBox \[ 0 0 234 ", pdf)
        assert b"/FontFile2" in pdf
        assert not re.search(rb"/Type3|/Subtype /Image", pdf)
        assert ElementTree.fromstring(svg).get("width") == "234pt"
        assert b"<image" not in svg
        assert Image.open(io.BytesIO(files[f"{stem}.png"])).width == 3.25 * 300


def test_by_default_the_core_figures_come_without_captions():
    with mock.patch("detect_eval.plots.catalogue.figure_bytes"):
        files = figure_files(result(4), FigureOptions())
    assert set(files) == {f"{stem}.{kind}" for stem in STEMS[:6] for kind in ("pdf", "png")}


@pytest.mark.slow
def test_the_command_on_all_cores_writes_the_bytes_of_save_on_one(tmp_path):
    inputs = [ROOT / "sample_data" / name for name in ("ground_truth.json", "predictions.json")]
    options = ["--figures", "default,examples", "-o", tmp_path / "command"]
    subprocess.run(
        [sys.executable, "-m", "detect_eval", "run", *inputs, *options], check=True, cwd=ROOT, capture_output=True
    )
    with mock.patch("os.fork", side_effect=AssertionError("The library must not fork its host.")):
        written = de.evaluate(*inputs).save(tmp_path / "save", figures="default,examples")
    twins = {path: tmp_path / "command" / path.relative_to(tmp_path / "save") for path in written}
    assert [path.name for path, twin in twins.items() if path.read_bytes() != twin.read_bytes()] == []


@pytest.mark.parametrize(("width", "inches"), [("Page", 6.75), ("slide", 10), ("4.5", 4.5), (5, 5)])
def test_the_width_is_as_asked(width, inches):
    assert plots.confusion_matrix(result(4), figure_width=width).figure.get_figwidth() == inches


def test_a_large_matrix_takes_the_page_by_default():
    assert [plots.confusion_matrix(result(count)).figure.get_figwidth() for count in (4, 20)] == [3.25, 6.75]


def test_formats_can_be_chosen():
    assert FigureOptions.of({"figure_formats": "PNG, pdf"}).figure_formats == ("pdf", "png")
    assert figure_files(result(4), FigureOptions.of({"figure_formats": "none"})) == {}


@pytest.mark.slow
@needs_poppler
@pytest.mark.parametrize("kind", ["scripts", "markup"])
def test_names_are_text_in_embedded_true_type_fonts(kind, tmp_path):
    if font_notes(NAMES[kind], FigureOptions()):
        pytest.skip("no CJK font is installed")
    ax = plots.per_class(result(6, kind), figure_width="page")
    ax.figure.savefig(tmp_path / "plain.pdf")
    for path in (plots.save(ax, tmp_path / "ours.pdf"), tmp_path / "plain.pdf"):
        listed = poppler("pdffonts", path).splitlines()[2:]
        assert listed
        assert all(re.search(r"CID TrueType +Identity-H +yes yes yes", line) for line in listed)
        text = poppler("pdftotext", path, "-")
        assert all(name.replace("\n", r"\n") in text for name in NAMES[kind])


def test_a_missing_font_gives_one_note_and_no_empty_boxes(monkeypatch):
    monkeypatch.setattr(fonts, "_fallbacks", lambda characters: [])
    names = ("猫", "犬", "кот")
    (note,) = font_notes(names, FigureOptions())
    assert (note.code, note.level) == ("missing-font", "warning")
    assert "'猫'" in note.message and "Noto Sans CJK" in note.message
    assert "[732B]" in words(plots.confusion_matrix(de.ConfusionMatrix.from_labels(names, names)))
    assert font_notes(("кот", "é"), FigureOptions()) == ()


@pytest.mark.slow
def test_a_font_installed_after_matplotlib_listed_them_is_found(monkeypatch):
    if font_notes(("鳥",), FigureOptions()):
        pytest.skip("no CJK font is installed")
    monkeypatch.setattr(fontManager, "ttflist", [entry for entry in fontManager.ttflist if "mpl-data" in entry.fname])
    known = list(fontManager.ttflist)
    assert font_notes(("馬",), FigureOptions()) == ()
    assert b"NotoS" in figure_bytes(plots.confusion_matrix(de.ConfusionMatrix.from_labels(["馬"], ["馬"])), "pdf")
    assert fontManager.ttflist == known


@pytest.mark.slow
def test_another_process_with_other_settings_writes_the_same_bytes(tmp_path):
    (tmp_path / "matplotlibrc").write_text(
        "font.family: serif\nsavefig.bbox: tight\naxes.grid: True\ntext.usetex: True"
    )
    script = """
import sys
from pathlib import Path
from detect_eval import plots
from tests.plots.results import result
ax = plots.f1_curve(result(4, "scripts"))
for kind in ("pdf", "svg", "png"):
    plots.save(ax, Path(sys.argv[1], f"f1.{kind}"))
assert "matplotlib.pyplot" not in sys.modules
"""
    settings = {"MATPLOTLIBRC": str(tmp_path), "PYTHONHASHSEED": "7", "SOURCE_DATE_EPOCH": "86400"}
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=root, env=os.environ | settings)
    ax = plots.f1_curve(result(4, "scripts"))
    for kind in ("png", "svg", "pdf"):
        assert (tmp_path / f"f1.{kind}").read_bytes() == figure_bytes(ax, kind), kind


def test_matplotlibs_state_is_left_alone():
    with matplotlib.rc_context({"font.size": 17, "pdf.fonttype": 3}):
        before, known = matplotlib.rcParams.copy(), list(fontManager.ttflist)
        ax = plots.f1_curve(result(4), Figure().subplots())
        assert b"/Type3" not in figure_bytes(ax, "pdf")
        assert dict.items(matplotlib.rcParams) == dict.items(before)
        assert fontManager.ttflist == known
    assert ax.xaxis.label.get_fontfamily() == ["DejaVu Sans"]


@pytest.mark.slow
def test_threads_get_the_same_bytes_and_leave_the_host_as_it_was():
    def state():
        loggers = [logging.getLogger(name) for name in ("", "matplotlib", "fontTools")]
        levels = [(logger.level, list(logger.handlers)) for logger in loggers]
        return dict(dict.items(matplotlib.rcParams)), list(fontManager.ttflist), list(warnings.filters), levels

    def draw(_):
        return figure_bytes(plots.per_class(result(4)), "pdf")

    with matplotlib.rc_context({"font.size": 17, "pdf.fonttype": 3}), ThreadPoolExecutor(4) as pool:
        alone, before = draw(0), state()
        assert set(pool.map(draw, range(6))) == {alone}
        assert state() == before


def test_a_new_figure_shows_in_a_notebook_and_can_be_changed():
    ax = plots.f1_curve(result(4))
    assert "mean 0." in ax._repr_svg_()
    ax.get_legend().remove()
    assert "mean 0." not in ax._repr_svg_()
