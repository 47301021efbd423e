"""The options that decide what a threshold means. They are stored with it, and a run that uses it inherits them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detect_eval.joining.regions import region_polygons
from detect_eval.matching.lanes import Matching
from detect_eval.messages import Text, mention
from detect_eval.options.run import Options
from detect_eval.plain import plain
from detect_eval.thresholds.stored import CONDITIONS, Thresholds, read_thresholds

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
    stored = read_thresholds(path).inheritable_options
    if given.get("geometry", stored["geometry"]) != stored["geometry"]:
        dropped = (*_GEOMETRY_OPTIONS, "iou") if given["geometry"] == "centre" else _GEOMETRY_OPTIONS
        stored = {name: value for name, value in stored.items() if name not in dropped}
    return stored | given


def conditions(options: Options) -> dict[str, Any]:
    """Return the entry "conditions" of thresholds.json: those of `CONDITIONS` that are set."""
    values = {name: getattr(options, name) for name in CONDITIONS}
    if options.region is not None:
        polygons = region_polygons(options.region)
        values["region"] = polygons.get(None, polygons)
    if options.inclusive_ends == options.rules.inclusive_ends:
        values["pixel_ends"] = None  # The protocol's default need not be stored.
    return {name: plain(value) for name, value in values.items() if value is not None and value is not False}


def overridden_options(stored: Thresholds, options: Options, matching: Matching) -> dict[str, Text]:
    """Return each option in which a run differs from stored thresholds, with a phrase for its stored value."""
    saved, current = stored.options, conditions(options)
    current |= {"iou": options.iou, "matching": options.matching}
    current |= {"geometry": matching.geometry, "protocol": matching.protocol.name}
    if saved.get("region") is True and "region" in current:
        current["region"] = True
    if set(current.get("only_classes", ())) == set(saved.get("only_classes", ())):
        current["only_classes"] = saved.get("only_classes")
    return {name: _setting(name, saved.get(name)) for name in saved | current if saved.get(name) != current.get(name)}


def _setting(name: str, value: Any) -> Text:
    if value is None:
        return "without ", mention(name)
    if name == "region":
        return "with another ", mention(name)
    return "with ", mention(name, ",".join(map(str, value)) if isinstance(value, list) else value)
