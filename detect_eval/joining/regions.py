"""Read the polygons of the option `region`, and find the one that applies to each image."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.dataset import Images
from detect_eval.data.inputs import number_or_text
from detect_eval.formats.class_names import read_yaml
from detect_eval.formats.columns import plain_name
from detect_eval.formats.delimited import read_table
from detect_eval.formats.json_files import read_json
from detect_eval.joining.class_names import loosely
from detect_eval.joining.metadata import read_metadata
from detect_eval.messages import InputError, Option, examples, mention
from detect_eval.options.reading import Regions, polygons_by_camera

_CAMERA_COLUMN = re.compile("cam|video|seq|location|site", re.IGNORECASE)
_FOLDER_LEVELS = 3


def region_polygons(region: Regions) -> dict[str | None, Floats]:
    """Return each camera's polygon as (points, 2). The camera None stands for all images."""
    points = _read_points(region) if isinstance(region, Path) else region
    try:
        return {camera: np.array(polygon) for camera, polygon in polygons_by_camera(points).items()}
    except (TypeError, ValueError):
        raise InputError(
            f"{region}: a polygon has fewer than three points, or a point that is not two numbers. Write it as "
            '[[x, y], [x, y], [x, y]], or such a list for each camera, as {"gate": [[x, y], ...]}.',
            code="invalid-region",
        ) from None


def _read_points(path: Path) -> Any:
    if path.suffix.lower() not in (".csv", ".tsv"):
        return read_json(path, object, "a polygon") if path.suffix.lower() == ".json" else read_yaml(path)
    table = read_table(path, lambda header: {"x", "y"} <= set(map(plain_name, header)), "x and y, and maybe camera")
    names = list(map(plain_name, table.header))
    points = np.column_stack([table.numbers(names.index(axis)) for axis in "xy"])
    if "camera" not in names:
        return points
    cameras = table.columns[names.index("camera")]
    keys = np.array(list(map(loosely, cameras)))
    return {cameras[first]: points[keys == key] for key, first in zip(*np.unique(keys, return_index=True), strict=True)}


def camera_of_each_image(cameras: list[str | None], images: Images, metadata: Path | None) -> Ints:
    """Return each image's index in `cameras`; -1 if it belongs to none.

    An image's camera is a value in its record or in the metadata, one of its folders, or the start of its name. The
    source that finds the most cameras is used for all images.
    """
    if cameras == [None]:
        return np.zeros(len(images), np.int64)
    index_of = {_camera_key(camera): index for index, camera in enumerate(cameras)}

    def indices(values: Sequence[Any]) -> Ints:
        distinct = {text: index_of.get(_camera_key(text), -1) for text in set(map(str, values))}
        return np.array([distinct[str(value)] for value in values], np.int64)

    columns = dict(images.fields)
    for column in () if metadata is None else read_metadata(metadata, images).columns:
        columns[column.name] = [(*column.values, "")[code] for code in column.code.tolist()]
    paths = [name.replace("\\", "/").split("/") for name in images.names]
    sources = [values for name, values in columns.items() if _CAMERA_COLUMN.search(name)]
    for level in range(1, _FOLDER_LEVELS + 1):
        sources.append([path[-1 - level] if len(path) > level else "" for path in paths])
    sources.append([_camera_at_start(path[-1], cameras) for path in paths])
    camera_of_image = max(map(indices, sources), key=lambda each: len(set(each.tolist()) - {-1}))
    if len(images) and (camera_of_image < 0).all():
        raise InputError(
            mention("region"),
            f" names the cameras {examples(cameras)}, and no image belongs to one. A camera is the image's folder, "
            f"the start of its name (these are {examples(images.names)}), or its camera, video_id, seq_id or "
            "location, in its record or in ",
            Option("image_metadata"),
            ".",
            code="invalid-region",
        )
    return camera_of_image


def _camera_key(camera: object) -> str:
    return loosely(str(number_or_text(str(camera))))


def _camera_at_start(name: str, cameras: Sequence[str | None]) -> str:
    """Return the longest camera that a file name starts with. cam12_0.jpg does not start with cam1."""
    starts = [camera for camera in cameras if camera and name.casefold().startswith(camera.casefold())]
    whole = [camera for camera in starts if not (camera[-1] + name[len(camera) :][:1]).isdecimal()]
    return max(whole, key=len, default="")
