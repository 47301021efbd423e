"""The sizes of image files."""

import base64
import struct
import sys
import warnings
import zlib

import pytest
from PIL import Image

from detect_eval.formats.image_files import size_of_image
from tests.command import refused

# A black image of 100 by 64 pixels.
HEIF = (
    "AAAAHGZ0eXBoZWl4AAAAAG1pZjFoZWl4bWlhZgAAAU9tZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJpbG9jAA"
    "AAAERAAAEAAQAAAAABcwABAAAAAAAAABYAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAABAAAAz2lwcnAA"
    "AACwaXBjbwAAAHNodmNDAQQIAAAAn/gAAAAAHvAA/Pz4+AAADwNgAAEAF0ABDAH//wQIAAADAJ/4AAADAAAeugJAYQABACdCAQEECAAAAwCf+A"
    "AAAwAAHsDSBBy+W6kkprmwIAAAAwMgAAADACFiAAEAB0QBwXKwIkAAAAATY29scm5jbHgAAQANAAaAAAAAFGlzcGUAAAAAAAAAZAAAAEAAAAAO"
    "cGl4aQAAAAABCAAAABdpcG1hAAAAAAAAAAEAAQSBAgMEAAAAHm1kYXQAAAASKAGuCjD0HeS//dp2HxyjgCKg"
)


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
    with refused(r"a\.png.*--image-sizes", code="unreadable-image"):
        size_of_image(tmp_path / "a.png")


def test_heif_images_need_the_plugin_that_ultralytics_uses(tmp_path, monkeypatch):
    pytest.importorskip("pi_heif")
    path = tmp_path / "a.heif"
    path.write_bytes(base64.b64decode(HEIF))
    assert size_of_image(path) == (100, 64)
    assert "HEIF" not in Image.OPEN
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    with refused("pi-heif", code="missing-package"):
        size_of_image(path)
