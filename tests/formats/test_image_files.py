"""The sizes of image files."""

import struct
import warnings
import zlib

import pytest
from PIL import Image

from detect_eval.formats.image_files import size_of_image
from tests.command import refused


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "gif", "ppm", "tif", "webp", "jp2"])
def test_every_usual_kind_of_image(suffix, tmp_path):
    Image.new("RGB", (100, 40)).save(tmp_path / f"a.{suffix}")
    assert size_of_image(tmp_path / f"a.{suffix}") == (100, 40)


def test_an_aerial_scene_is_measured_and_the_host_is_never_changed(tmp_path, monkeypatch):
    path = tmp_path / "scene.png"
    Image.new("L", (1, 1)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 30_000, 20_000) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(Image.DecompressionBombError):
        Image.open(path)

    # Another thread could look at any moment, so look while the file is open.
    seen, (factory, accepts) = [], Image.OPEN["PNG"]

    def watched(*arguments):
        seen.append((Image.MAX_IMAGE_PIXELS, list(warnings.filters)))
        return factory(*arguments)

    monkeypatch.setitem(Image.OPEN, "PNG", (watched, accepts))
    before = Image.MAX_IMAGE_PIXELS, list(warnings.filters)
    assert size_of_image(path) == (30_000, 20_000)
    assert seen == [before]


@pytest.mark.parametrize("content", [b"", b"hello", b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"])
def test_a_damaged_image_is_named(content, tmp_path):
    (tmp_path / "a.png").write_bytes(content)
    with refused(r"a\.png.*--image-sizes"):
        size_of_image(tmp_path / "a.png")
