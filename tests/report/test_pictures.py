"""Which pixels end up in the page."""

import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from detect_eval.data.dataset import Images
from detect_eval.report.pictures import Pictures
from tests.scenes import evaluate

EMPTY = evaluate([], [])._dataset
NO_IMAGES = np.zeros(0, int)


def taken(folder, names, size=(np.nan, np.nan), region=(0, 0, 10, 10), room=10**7, in_pixels=True):
    """The pictures for one box in each image."""
    count = len(names)
    images = Images(ids=names, names=names, sizes=np.tile(np.array(size, float), (count, 1)), folder=folder)
    dataset, regions = replace(EMPTY, images=images, in_pixels=in_pixels), np.tile(np.array(region, float), (count, 1))
    return Pictures.of(dataset, np.arange(count), regions, np.arange(count), NO_IMAGES, room)


def decoded(picture):
    return Image.open(io.BytesIO(base64.b64decode(picture["source"].partition(",")[2])))


def save(path, size=(64, 48), **options):
    path.parent.mkdir(exist_ok=True)
    Image.new("RGB", size, "green").save(path, **options)


def test_only_files_really_under_the_folder_are_embedded(tmp_path):
    folder, outside = tmp_path / "images", tmp_path / "images-private" / "other.png"
    save(outside)
    save(folder / "own.png")
    (folder / "link.png").symlink_to(outside)
    (folder / "linked").symlink_to(outside.parent)
    (folder / "alias.png").symlink_to(folder / "own.png")
    names = ["own.png", "alias.png", "link.png", "linked/other.png", "../images-private/other.png", str(outside)]
    found = taken(folder, names)
    assert (found.of_box >= 0).tolist() == [True, True, False, False, False, False]
    assert "4 images" in found.notes[0]
    assert "outside the images folder" in found.notes[0]


def test_a_missing_or_broken_image_is_a_note(tmp_path):
    save(tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:200])
    (tmp_path / "text.jpg").write_text("not a picture")
    found = taken(tmp_path, ["absent.jpg", "cut.jpg", "text.jpg", "nul\0.jpg", "good.jpg"])
    assert found.of_box.tolist() == [-1, -1, -1, -1, 0]
    assert found.notes == (
        "No picture for 2 images, such as 'absent.jpg': no such file is in the images folder.",
        "No picture for 2 images, such as 'cut.jpg': the file is damaged, or is not an image.",
    )


def test_a_stem_finds_its_file_but_never_another_folders(tmp_path):
    save(tmp_path / "a" / "1.jpg")
    save(tmp_path / "a" / "2.PNG")
    assert (taken(tmp_path, ["a/1.jpg", "b/1.jpg", "2"]).of_box >= 0).tolist() == [True, False, True]


@pytest.mark.parametrize(("stated", "shown"), [((np.nan,) * 2, (40, 100)), ((40, 100),) * 2, ((100, 40),) * 2])
def test_exif_turns_the_picture_as_the_labels_were_and_is_not_copied(tmp_path, stated, shown):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "a.jpg", (100, 40), exif=exif, comment="private")
    picture = decoded(taken(tmp_path, ["a.jpg"], stated).pictures[0])
    assert picture.size == shown
    assert not picture.getexif()
    assert "comment" not in picture.info


@pytest.mark.parametrize(
    ("stated", "divisor"), [((4000, 3000), 1), ((2000, 1500), 2), ((np.nan, np.nan), np.array([4000, 3000] * 2))]
)
def test_a_crop_of_a_large_image_is_small_and_centred_on_its_box(tmp_path, stated, divisor):
    corners = (3000, 1000, 3200, 1200)
    image = Image.new("RGB", (4000, 3000))
    image.paste("white", corners)
    image.save(tmp_path / "a.jpg")
    found = taken(tmp_path, ["a.jpg"], stated, np.divide(corners, divisor), in_pixels=np.ndim(divisor) == 0)
    crop = decoded(found.pictures[0]).convert("L")
    assert max(crop.size) <= 192
    white = np.divide(crop.point(lambda level: level > 128).getbbox(), crop.width)
    assert white == pytest.approx([2 / 9, 2 / 9, 7 / 9, 7 / 9], abs=0.02)


def test_sixteen_bit_images_keep_their_contrast(tmp_path):
    Image.fromarray(np.tile(np.linspace(7000, 9000, 64).astype(np.uint16), (48, 1))).save(tmp_path / "heat.png")
    darkest, lightest = decoded(taken(tmp_path, ["heat.png"]).pictures[0]).convert("L").getextrema()
    assert darkest < 10
    assert lightest > 245


def test_the_budget_of_bytes_holds(tmp_path):
    names = [f"{number}.png" for number in range(12)]
    for name in names:
        save(tmp_path / name)
    found = taken(tmp_path, names, room=3_000)
    assert 0 < sum(len(picture["source"]) for picture in found.pictures) <= 3_000
    assert "only the first boxes" in found.notes[0]
