"""Which files the page links to, and which pixels end up in it."""

import io
import re

import numpy as np
import pytest
from PIL import Image

from detect_eval.data.dataset import Images
from detect_eval.report.document import report_files
from detect_eval.report.pictures import PriorityBoxes, collect_pictures
from tests.real_data import needs_real_data
from tests.report.runs import photos


def taken(folder, names, size=(np.nan, np.nan), megabytes=None, page=None):
    """The pictures for one error in each image, the last image first."""
    count = len(names)
    images = Images(ids=names, names=names, sizes=np.tile(np.array(size, float), (count, 1)), folder=folder)
    priority = PriorityBoxes(images, True, np.arange(count)[::-1], np.tile([0.0, 0, 10, 10], (count, 1)))
    return collect_pictures(priority, page or folder.parent / "results", megabytes)


def links(pictures):
    return [pictures.data["links"].get(image, name) for image, name in enumerate(pictures.data["names"])]


def only_copy(pictures):
    (content,) = pictures.files.values()
    return Image.open(io.BytesIO(content))


def sources(pictures):
    return [patch["source"] for patches in pictures.data["copies"].values() for patch in patches]


def save(path, size=(64, 48), **options):
    path.parent.mkdir(exist_ok=True)
    Image.new("RGB", size, "green").save(path, **options)


def test_only_files_really_under_the_folder_are_shown(tmp_path):
    folder, outside = tmp_path / "images", tmp_path / "images-private" / "other.png"
    save(outside)
    save(folder / "own.png")
    (folder / "link.png").symlink_to(outside)
    (folder / "linked").symlink_to(outside.parent)
    (folder / "alias.png").symlink_to(folder / "own.png")
    names = ["own.png", "alias.png", "link.png", "linked/other.png", "../images-private/other.png", str(outside)]
    pictures = taken(folder, names)
    assert links(pictures) == ["own.png", "own.png", "", "", "", ""]
    assert pictures.data["folders"] == ["./../images/"]
    assert set(pictures.data["copies"]) == {0, 1}
    assert [(note.code, "4 images" in note.message) for note in pictures.notes] == [("no-picture", True)]


def test_a_missing_or_broken_image_is_a_note(tmp_path):
    save(tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:200])
    (tmp_path / "text.jpg").write_text("not a picture")
    pictures = taken(tmp_path, ["absent.jpg", "cut.jpg", "text.jpg", "nul\0.jpg", "good.jpg"])
    assert list(pictures.data["copies"]) == [4]
    assert links(pictures) == ["", "", "", "", "good.jpg"]
    for note, name in zip(pictures.notes, ("absent.jpg", "cut.jpg"), strict=True):
        assert (note.code, note.level) == ("no-picture", "info") and f"2 images, such as '{name}'" in note.message


def test_a_stem_finds_its_file_but_never_another_folders(tmp_path):
    save(tmp_path / "a" / "1.jpg")
    save(tmp_path / "a" / "2 é?.PNG")
    assert links(taken(tmp_path, ["a/1.jpg", "b/1.jpg", "2 é?"])) == ["a/1.jpg", "", "a/2%20%C3%A9%3F.PNG"]


def test_a_page_behind_a_link_finds_the_images_by_either_path(tmp_path):
    save(tmp_path / "images" / "a.png")
    (tmp_path / "disk" / "runs").mkdir(parents=True)
    (tmp_path / "runs").symlink_to(tmp_path / "disk" / "runs")
    pictures = taken(tmp_path / "images", ["a.png"], page=tmp_path / "runs")
    assert pictures.data["folders"] == ["./../../images/", "./../images/"]


def test_only_pixels_are_copied(tmp_path):
    exif = Image.Exif()
    exif[0x010F] = "a private camera"
    save(tmp_path / "a.jpg", exif=exif, comment="private")
    picture = only_copy(taken(tmp_path, ["a.jpg"]))
    assert not picture.getexif()
    assert "comment" not in picture.info


def test_sixteen_bit_images_are_copied_with_their_contrast(tmp_path):
    Image.fromarray(np.tile(np.linspace(7000, 9000, 64).astype(np.uint16), (48, 1))).save(tmp_path / "heat.png")
    pictures = taken(tmp_path, ["heat.png"])
    darkest, lightest = only_copy(pictures).convert("L").getextrema()
    assert darkest < 10 and lightest > 245
    assert pictures.data["folders"] == []


def test_the_size_that_was_asked_for_holds(tmp_path):
    names = ["0.tif", "1.tif", *(f"{number}.png" for number in range(2, 12))]
    for name in names:
        save(tmp_path / name)
    pictures = taken(tmp_path, names, megabytes=0.002)
    assert 0 < sum(len(source.partition(",")[2]) for source in sources(pictures)) <= 2_000
    assert not pictures.notes and not pictures.files
    assert list(pictures.data["copies"])[:4] == [1, 0, 11, 10], "what has no link, and then what is most wanted"
    pictures = taken(tmp_path, names, megabytes=0)
    assert not sources(pictures) and not pictures.files and links(pictures)[1:3] == ["", "2.png"]
    (note,) = pictures.notes
    assert "'0.tif'" in note.message and [option.name for option in note.options] == ["embed_pictures"]


def test_by_default_copies_are_files_of_three_megabytes_in_all(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(480, 640), dtype=np.uint8))
    names = [f"{number}.jpg" for number in range(30)]
    for name in names:
        noise.save(tmp_path / name)
    pictures = taken(tmp_path, names)
    assert 2_700_000 < sum(map(len, pictures.files.values())) <= 3_000_000
    assert sources(pictures) == list(pictures.files)


def test_copies_have_distinct_plain_names_inside_their_folder(tmp_path):
    names = ["a/x y.png", "b/x y.png", "a/é#%?.png", "a/" + 200 * "x" + ".png"]
    for name in names:
        save(tmp_path / name)
    files = taken(tmp_path, names).files
    assert len(files) == 4 and all(re.fullmatch(r"pictures/[\w-]{1,50}\.jpg", name, re.ASCII) for name in files)


@pytest.mark.slow
@needs_real_data
def test_the_same_input_gives_the_same_bytes_on_any_machine(tmp_path, monkeypatch):
    first = report_files(photos(), tmp_path, 0.7)
    monkeypatch.setattr("detect_eval.parallel.THREADS", 1)
    monkeypatch.setattr("time.monotonic", iter(range(0, 10**9, 100)).__next__)
    assert report_files(photos(), tmp_path, 0.7) == first
    assert 3 < first["report.html"].count(b"data:image/jpeg") < 25
