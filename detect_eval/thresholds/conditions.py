"""The options that decide what a threshold means. They are stored with it, and a run that uses it inherits them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detect_eval.options.run import Options
from detect_eval.thresholds.stored import read_thresholds

# Each of these is valid only with one geometry.
_GEOMETRY_OPTIONS = ("max_distance", "keypoint_sigmas")


def with_stored_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the user's options together with those that their `thresholds` file was chosen under.

    `given` holds only what the user passed, as keywords, flags or TOML keys; None counts as not passed. The user's own
    values win. Without `thresholds`, nothing is added.
    """
    given = {name: value for name, value in given.items() if value is not None}
    if "thresholds" not in given:
        return given
    path = Options.converted({"thresholds": given["thresholds"]}, Path())["thresholds"]
    stored = read_thresholds(path).options
    if stored.get("region") is True:  # Releases before 0.3 did not store the polygons.
        del stored["region"]
    if given.get("geometry", stored["geometry"]) != stored["geometry"]:
        dropped = (*_GEOMETRY_OPTIONS, "iou") if given["geometry"] == "centre" else _GEOMETRY_OPTIONS
        stored = {name: value for name, value in stored.items() if name not in dropped}
    return stored | given
