"""Which files the page links to, and which pixels end up in it."""

import base64
import io

import numpy as np
from PIL import Image

from detect_eval.data.dataset import Images
from detect_eval.report.document import report_html
from detect_eval.report.pictures import Wanted, picture_data
from tests.real_data import needs_real_data
from tests.report.runs import photos


def taken(folder, names, size=(np.nan, np.nan), megabytes=None, other_bytes=0, page=None):
    """The pictures and notes for one error in each image, the last image first."""
    count = len(names)
    images = Images(ids=names, names=names, sizes=np.tile(np.array(size, float), (count, 1)), folder=folder)
    wanted = Wanted(images, True, np.arange(count)[::-1], np.tile([0.0, 0, 10, 10], (count, 1)))
    return picture_data(wanted, page or folder.parent / "results", megabytes, other_bytes)


def links(data):
    return [data["files"].get(image, name) for image, name in enumerate(data["names"])]


def decoded(patches):
    return Image.open(io.BytesIO(base64.b64decode(patches[0]["source"].partition(",")[2])))


def size_of(data):
    return sum(len(patch["source"]) for patches in data["embedded"].values() for patch in patches)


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
    data, notes = taken(folder, names)
    assert links(data) == ["own.png", "own.png", "", "", "", ""]
    assert data["folders"] == ["./../images/"]
    assert set(data["embedded"]) == {0, 1}
    assert "4 images" in notes[0] and "outside the images folder" in notes[0]


def test_a_missing_or_broken_image_is_a_note(tmp_path):
    save(tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:200])
    (tmp_path / "text.jpg").write_text("not a picture")
    data, notes = taken(tmp_path, ["absent.jpg", "cut.jpg", "text.jpg", "nul\0.jpg", "good.jpg"])
    assert list(data["embedded"]) == [4]
    assert links(data) == ["", "", "", "", "good.jpg"]
    assert notes == [
        "No picture for 2 images, such as 'absent.jpg': no such file is in the images folder.",
        "No picture for 2 images, such as 'cut.jpg': the file is damaged, or is not an image.",
    ]


def test_a_stem_finds_its_file_but_never_another_folders(tmp_path):
    save(tmp_path / "a" / "1.jpg")
    save(tmp_path / "a" / "2 é?.PNG")
    assert links(taken(tmp_path, ["a/1.jpg", "b/1.jpg", "2 é?"])[0]) == ["a/1.jpg", "", "a/2%20%C3%A9%3F.PNG"]


def test_a_page_behind_a_link_finds_the_images_by_either_path(tmp_path):
    save(tmp_path / "images" / "a.png")
    (tmp_path / "disk" / "runs").mkdir(parents=True)
    (tmp_path / "runs").symlink_to(tmp_path / "disk" / "runs")
    data, _ = taken(tmp_path / "images", ["a.png"], page=tmp_path / "runs")
    assert data["folders"] == ["./../../images/", "./../images/"]


def test_only_pixels_are_copied(tmp_path):
    exif = Image.Exif()
    exif[0x010F] = "a private camera"
    save(tmp_path / "a.jpg", exif=exif, comment="private")
    picture = decoded(taken(tmp_path, ["a.jpg"])[0]["embedded"][0])
    assert not picture.getexif()
    assert "comment" not in picture.info


def test_sixteen_bit_images_are_embedded_with_their_contrast(tmp_path):
    Image.fromarray(np.tile(np.linspace(7000, 9000, 64).astype(np.uint16), (48, 1))).save(tmp_path / "heat.png")
    data, _ = taken(tmp_path, ["heat.png"])
    darkest, lightest = decoded(data["embedded"][0]).convert("L").getextrema()
    assert darkest < 10 and lightest > 245
    assert data["folders"] == []


def test_the_size_that_was_asked_for_holds(tmp_path):
    names = ["0.tif", "1.tif", *(f"{number}.png" for number in range(2, 12))]
    for name in names:
        save(tmp_path / name)
    data, notes = taken(tmp_path, names, megabytes=0.002)
    assert 0 < size_of(data) <= 2_000 and not notes
    assert list(data["embedded"])[:4] == [1, 0, 11, 10], "what has no link, and then what is most wanted"
    data, notes = taken(tmp_path, names, megabytes=0)
    assert not data["embedded"] and links(data)[1:3] == ["", "2.png"]
    assert "2 images, such as '0.tif': browsers cannot show its format" in notes[0]


def test_by_default_pictures_keep_the_page_under_ten_megabytes(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(480, 640), dtype=np.uint8))
    names = [f"{number}.jpg" for number in range(30)]
    for name in names:
        noise.save(tmp_path / name)
    assert 2_500_000 < size_of(taken(tmp_path, names, other_bytes=7_000_000)[0]) < 2_900_000


@needs_real_data
def test_the_same_input_gives_the_same_bytes_on_any_machine(tmp_path, monkeypatch):
    first = report_html(photos(), tmp_path, 0.7)
    monkeypatch.setattr("detect_eval.parallel.THREADS", 1)
    monkeypatch.setattr("time.monotonic", iter(range(0, 10**9, 100)).__next__)
    assert report_html(photos(), tmp_path, 0.7) == first
    assert 3 < first.count("data:image/jpeg") < 25
