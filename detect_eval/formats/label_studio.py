"""Label Studio's JSON export. Coordinates are percentages of the image's size."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import msgspec

from detect_eval.data.contents import Contents
from detect_eval.formats.drawn_shapes import DrawnShapes, Point
from detect_eval.formats.json_files import read_json
from detect_eval.formats.record import Format, Sample
from detect_eval.formats.source import IMAGE_SUFFIXES, Source, suffix_of
from detect_eval.messages import InputError

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_WHOLE_IMAGE_OR_DETAIL = ("choices", "datetime", "labels", "number", "rating", "relation", "taxonomy", "textarea")


class _Value(msgspec.Struct, gc=False):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float | None = msgspec.field(default=None, name="radiusY")
    rotation: float | None = None
    points: list[Point] | None = None
    rectanglelabels: list[str] | None = None
    polygonlabels: list[str] | None = None
    ellipselabels: list[str] | None = None
    labels: list[str] | None = None
    score: float | None = None


class _Region(msgspec.Struct, gc=False):
    type: str
    value: _Value = msgspec.field(default_factory=_Value)
    id: str | int | None = None
    original_width: float | None = None
    original_height: float | None = None
    score: float | None = None


class _Labelling(msgspec.Struct, gc=False):
    """One person's or one model's regions."""

    result: list[_Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    score: float | None = None


class _Task(msgspec.Struct, gc=False):
    data: dict[str, Any]
    annotations: list[_Labelling] = []
    # An export may list only the ids of the predictions.
    predictions: list[_Labelling | int] = []


def is_label_studio(sample: Sample) -> bool:
    return "from_name" in sample.keys or ("data" in sample.keys and bool(sample.keys & {"annotations", "predictions"}))


def read_label_studio(source: Source) -> Contents:
    shapes = DrawnShapes(source, "region")
    counts = []
    for path in map(source.path_of, source.files(".json")):
        tasks: Any = read_json(path, list[_Task] | _Task, "Label Studio's full JSON export")  # type: ignore[arg-type]
        for number, task in enumerate(tasks if isinstance(tasks, list) else [tasks], 1):
            offered = task.annotations if source.is_truth else task.predictions
            labellings = [entry for entry in offered if isinstance(entry, _Labelling) and not entry.was_cancelled]
            counts.append(len(labellings))
            chosen = max(reversed(labellings), key=lambda entry: entry.ground_truth, default=_Labelling())
            _add_task(task, chosen, shapes, f"{path}, task {number}")
    if counts and not any(counts):
        kind = "annotations" if source.is_truth else "predictions"
        raise InputError(f"{source.path}: no task has {kind}. Export them too, and give the ground truth first.")
    return _with_original_names(shapes.contents(complete=True, notes=_notes(counts, source.is_truth)))


def _notes(counts: list[int], is_truth: bool) -> list[str]:
    notes = []
    if several := sum(count > 1 for count in counts):
        notes.append(
            f"Label Studio tasks that were labelled more than once ({several:,}) count with the labelling that is "
            "marked as ground truth, or else the last."
        )
    if is_truth and 0 in counts:
        notes.append(
            f"Label Studio tasks that were skipped or not labelled ({counts.count(0):,}) count as images without "
            "objects. --image-list leaves images out."
        )
    return notes


def _image_name(task: _Task, place: str) -> str:
    """From an upload's path, a link, or `/data/local-files/?d=path`."""
    links = [
        value.partition("?d=")[2] or value.partition("?")[0] for value in task.data.values() if isinstance(value, str)
    ]
    link = next((link for link in links if suffix_of(link) in IMAGE_SUFFIXES), task.data.get("image"))
    if not isinstance(link, str):
        raise InputError(f'{place}: its "data" names no image file. Export a project that labels images.')
    return re.sub(r"^/data/upload/(\d+/)?|^\w+://[^/]*/", "", unquote(link))


def _add_task(task: _Task, labelling: _Labelling, shapes: DrawnShapes, place: str) -> None:
    sized = next((region for region in labelling.result if region.original_width), _Region(""))
    shapes.start_image(_image_name(task, place), sized.original_width, sized.original_height, place)
    # With a <Rectangle> tag, a region's class is a result of its own with the same id.
    classes = {region.id: region.value.labels for region in labelling.result if region.value.labels}
    for region in labelling.result:
        written, value = region.type.strip().lower(), region.value
        if (kind := written.removesuffix("labels")) in ("rectangle", "polygon", "ellipse"):
            names = value.rectanglelabels or value.polygonlabels or value.ellipselabels or classes.get(region.id)
            if names and len(names) > 1:
                raise shapes.refuse(f"it has several classes ({', '.join(names)}). Give it one.")
            score = next((score for score in (region.score, value.score, labelling.score) if score is not None), None)
            _add_region(kind, region, names[0] if names else None, score, shapes)
        elif written in _WHOLE_IMAGE_OR_DETAIL:
            continue
        elif value.height or value.points or value.radius_x:
            raise shapes.unknown_type(region.type, "rectanglelabels, polygonlabels and ellipselabels")
        else:
            shapes.skip(region.type)


def _add_region(kind: str, region: _Region, label: str | None, score: float | None, shapes: DrawnShapes) -> None:
    def pixels(x: float | None, y: float | None) -> Point:
        if x is None or y is None or not region.original_width or not region.original_height:
            raise shapes.refuse("its position, its size or the image's original size is missing. Export it again.")
        return x * region.original_width / 100, y * region.original_height / 100

    value = region.value
    if kind == "polygon":
        shapes.add_polygon(label, [[pixels(*point) for point in value.points or ()]], score)
    elif kind == "ellipse":
        # x and y are the centre, as Label Studio draws it, though its manual calls them the corner.
        radii = pixels(value.radius_x, value.radius_y)
        shapes.add_ellipse(label, pixels(value.x, value.y), radii, value.rotation or 0, score)
    else:
        (x, y), (width, height) = pixels(value.x, value.y), pixels(value.width, value.height)
        shapes.add_box(label, (x, y, x + width, y + height), score)
        shapes.turn_last(value.rotation or 0, (x, y))


def _with_original_names(contents: Contents) -> Contents:
    """Label Studio puts eight random characters before an upload's name. Predictions may use either name."""
    stored = list(map(str, contents.images.ids))
    original = [_UPLOAD_PREFIX.sub("", name) for name in stored]
    if original == stored or len(set(original)) < len(original):
        return contents
    return replace(contents, images=replace(contents.images, ids=original, names=stored))


LABEL_STUDIO = Format(recognise=is_label_studio, read=read_label_studio)
