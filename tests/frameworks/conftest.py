import os

import pytest


@pytest.fixture(scope="session")
def ultralytics(tmp_path_factory):
    """The package, with settings of its own and no network."""
    os.environ.update(
        YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(tmp_path_factory.mktemp("yolo"))
    )
    return pytest.importorskip("ultralytics")
