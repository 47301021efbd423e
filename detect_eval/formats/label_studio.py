"""Label Studio's JSON export. Coordinates are percentages of the image's size."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any
from urllib.parse import unquote

import msgspec

from detect_eval.data.contents import Contents
from detect_eval.formats.drawn_shapes import DrawnShapes, Point
from detect_eval.formats.format import Format, Preview
from detect_eval.formats.json_files import read_json
from detect_eval.formats.source import IMAGE_SUFFIXES, Source, suffix_of
from detect_eval.messages import InputError, counted

_ADDRESS = re.compile(r"^/data/upload/(\d+/)?|^\w+://[^/]*/")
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
    to_name: str | None = None
    """The tag that shows its image."""
    source: Any = None
    item_index: int | None = None
    """Which image, where one tag shows a list."""
    original_width: float | None = None
    original_height: float | None = None
    score: float | None = None

    @property
    def kind(self) -> str:
        return self.type.strip().lower().removesuffix("labels")

    @property
    def is_shape(self) -> bool:
        return self.kind in ("rectangle", "polygon", "ellipse")


class _Labelling(msgspec.Struct, gc=False):
    """One person's or one model's regions."""

    result: list[_Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    score: float | None = None
    model_version: str | int | None = None


class _Task(msgspec.Struct, gc=False):
    data: dict[str, Any]
    annotations: list[_Labelling] = []
    # An export may list only the ids of the predictions.
    predictions: list[_Labelling | int] = []

    def labellings(self, is_truth: bool) -> list[_Labelling]:
        entries = self.annotations if is_truth else self.predictions
        return [entry for entry in entries if isinstance(entry, _Labelling) and not entry.was_cancelled]


def is_label_studio(preview: Preview) -> bool:
    has_labellings = preview.keys & {"annotations", "predictions"} and not preview.keys & {"bbox", "box", "boxes"}
    return "from_name" in preview.keys or ("data" in preview.keys and bool(has_labellings))


def read_label_studio(source: Source) -> Contents:
    tasks: dict[str, _Task] = {}
    for path in map(source.path_of, source.files(".json")):
        found: Any = read_json(path, list[_Task] | _Task, "Label Studio's full JSON export")  # type: ignore[arg-type]
        for number, task in enumerate(found if isinstance(found, list) else [found], 1):
            tasks[f"{path}, task {number}"] = task
    offered = [task.labellings(source.is_truth) for task in tasks.values()]
    if offered and not any(offered):
        kind = "annotations" if source.is_truth else "predictions"
        raise InputError(f"{source.path}: no task has {kind}. Export them too, and give the ground truth first.")
    offered, notes = (offered, []) if source.is_truth else _of_one_model(offered, source)
    regions = (region for own in offered for entry in own for region in entry.result)
    tags = {region.to_name: region.source for region in regions if region.to_name and region.is_shape}
    images = [
        image
        for (place, task), own in zip(tasks.items(), offered, strict=True)
        for image in _images_of(task, own, tags, place)
    ]
    # Models that run inside Label Studio do not always state the size.
    in_pixels = all(image.size or not any(region.is_shape for region in image.regions) for image in images)
    shapes = DrawnShapes("region")
    for image in images:
        _add_image(image, in_pixels, shapes)
    contents = shapes.contents(source, complete=True, notes=[*notes, *_notes(list(map(len, offered)), source.is_truth)])
    if not in_pixels:
        contents = replace(contents, layout=replace(contents.layout, units="normalised"))
    return _with_original_names(contents)


def _of_one_model(offered: list[list[_Labelling]], source: Source) -> tuple[list[list[_Labelling]], list[str]]:
    """Each task's predictions by the last model version that has predicted them all; and a note."""
    versions = [list(dict.fromkeys(entry.model_version for entry in own)) for own in offered if own]
    counts = Counter(chain.from_iterable(versions))
    if len(counts) < 2:
        return offered, []
    listed = ", ".join(f"{version!r:.60} on {counted(count, 'task')}" for version, count in counts.most_common(5))
    whole = [version for version in versions[0] if counts[version] == len(versions)]
    if not whole:
        raise InputError(
            f"{source.path}: the predictions are from several model versions ({listed}), and none has predicted all "
            f"{len(versions):,} tasks. Run one model on them all, or delete the others' predictions, and export again."
        )
    note = f"The export has several model versions ({listed}). Only {whole[-1]!r:.60} is evaluated."
    return [[entry for entry in own if entry.model_version == whole[-1]] for own in offered], [note]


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


@dataclass
class _Image:
    name: str
    place: str
    score: float | None
    """That of the whole prediction, for regions without their own."""
    size: Point | None = None
    regions: list[_Region] = field(default_factory=list)


def _images_of(task: _Task, offered: list[_Labelling], tags: dict[str, Any], place: str) -> list[_Image]:
    """`tags` are all that have shapes in the export, with their `source`. Each shows an image, or a list of them."""
    chosen = max(reversed(offered), key=lambda entry: entry.ground_truth, default=_Labelling())
    names = _image_names(task, place)
    keys: dict[str | None, str] = {tag: _key_of(tag, list(names), tags, place) for tag in tags}
    first = next(iter(keys.values() if len(keys) == 1 else names))
    shown = [key for key in names if key in (keys.values() or [first])]
    images = {key: [_Image(name, place, chosen.score) for name in names[key]] for key in shown}
    for region in chosen.result:
        listed = images.get(keys.get(region.to_name, first), [])
        if not 0 <= (index := region.item_index or 0) < len(listed):
            raise InputError(f'{place}: a region is on an image that "data" does not list. Export the task again.')
        if region.original_width and region.original_height:
            listed[index].size = region.original_width, region.original_height
        listed[index].regions.append(region)
    return list(chain.from_iterable(images.values()))


def _image_names(task: _Task, place: str) -> dict[str, list[str]]:
    """By their key in "data". From an upload's path, a link, or `/data/local-files/?d=path`."""
    names = {}
    for key, value in task.data.items():
        links = [link for link in (value if isinstance(value, list) else [value]) if isinstance(link, str)]
        links = [link.partition("?d=")[2] or link.partition("?")[0] for link in links]
        if links and all(suffix_of(link) in IMAGE_SUFFIXES for link in links):
            names[key] = links
    if not names and isinstance(task.data.get("image"), str):
        names["image"] = [task.data["image"]]
    if not names:
        raise InputError(f'{place}: its "data" names no image file. Export a project that labels images.')
    return {key: [_ADDRESS.sub("", unquote(link)) for link in links] for key, links in names.items()}


def _key_of(tag: str, keys: list[str], tags: dict[str, Any], place: str) -> str:
    """The key of "data" that a tag shows. Only the project's settings say which, and they are not exported."""
    stated = [key for key in keys if tags[tag] == f"${key}"] or [key for key in keys if key == tag]
    alike = stated or [key for key in keys if _telling_part(key) == _telling_part(tag)]
    if len(alike) == 1:
        return alike[0]
    if len(keys) == 1 or len(tags) == 1:
        return keys[0]
    raise InputError(
        f"{place}: the task has several images ({', '.join(keys)}), and nothing says which the regions of {tag!r} "
        'are on. In the export, make each "to_name" the key of its image in "data".'
    )


def _telling_part(name: str) -> str:
    """img-1 shows image_1, and left shows left_image_url."""
    return re.sub(r"image|img|photo|picture|url|[\W_]", "", name.casefold())


def _add_image(image: _Image, in_pixels: bool, shapes: DrawnShapes) -> None:
    width, height = image.size or (None, None)
    shapes.start_image(image.name, width, height, image.place)
    # With a <Rectangle> tag, a region's class is a result of its own with the same id.
    classes = {region.id: region.value.labels for region in image.regions if region.value.labels}
    for region in image.regions:
        value = region.value
        if region.is_shape:
            names = value.rectanglelabels or value.polygonlabels or value.ellipselabels or classes.get(region.id)
            if names and len(names) > 1:
                raise shapes.refuse(f"it has several classes ({', '.join(names)}). Give it one.")
            if value.rotation and not in_pixels:
                raise shapes.refuse("it is rotated, which needs every image's original_width and original_height.")
            score = next((score for score in (region.score, value.score, image.score) if score is not None), None)
            _add_region(region, names[0] if names else None, score, (in_pixels and image.size) or (1, 1), shapes)
        elif region.type.strip().lower() in _WHOLE_IMAGE_OR_DETAIL:
            continue
        elif value.height or value.points or value.radius_x:
            raise shapes.unknown_type(region.type, "rectanglelabels, polygonlabels and ellipselabels")
        else:
            shapes.skip(region.type)


def _add_region(region: _Region, label: str | None, score: float | None, size: Point, shapes: DrawnShapes) -> None:
    def scaled(x: float | None, y: float | None) -> Point:
        if x is None or y is None:
            raise shapes.refuse("its position or its size is missing. Export it again.")
        return x * size[0] / 100, y * size[1] / 100

    value = region.value
    if region.kind == "polygon":
        shapes.add_polygon(label, [[scaled(*point) for point in value.points or ()]], score)
    elif region.kind == "ellipse":
        # x and y are the centre, as Label Studio draws it, though its manual calls them the corner.
        radii = scaled(value.radius_x, value.radius_y)
        shapes.add_ellipse(label, scaled(value.x, value.y), radii, value.rotation or 0, score)
    else:
        (x, y), (width, height) = scaled(value.x, value.y), scaled(value.width, value.height)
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
