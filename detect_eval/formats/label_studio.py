"""Label Studio's JSON export. Coordinates are percentages of the image's size."""

import re
from collections import Counter
from collections.abc import Sequence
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
from detect_eval.messages import InputError, Note, Option, counted, info, warning

_URL_PREFIX = re.compile(r"^/data/upload/(\d+/)?|^\w+://[^/]*/")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
# The kind of shape of each type of region.
_SHAPES = {kind + ending: kind for kind in ("rectangle", "polygon", "ellipse") for ending in ("", "labels")}
# These describe the whole image, or another region.
_NOT_SHAPES = ("choices", "datetime", "labels", "number", "rating", "relation", "taxonomy", "textarea")


class _Value(msgspec.Struct, gc=False):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    rotation: float | None = None
    rectanglelabels: tuple[str, ...] | None = None
    polygonlabels: tuple[str, ...] | None = None
    ellipselabels: tuple[str, ...] | None = None
    labels: tuple[str, ...] | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float | None = msgspec.field(default=None, name="radiusY")
    points: tuple[Point, ...] | None = None
    score: float | None = None


class _Region(msgspec.Struct, gc=False):
    type: str
    original_width: float | None = None
    original_height: float | None = None
    value: _Value = msgspec.field(default_factory=_Value)
    score: float | None = None
    id: str | int | None = None
    to_name: str | None = None
    """The tag of the labelling interface that shows the region's image."""
    source: Any = None
    """The key of the task's "data" that this tag shows, as "$key". Only some exports have it."""
    item_index: int | None = None
    """The index of the image, if the tag shows a list of them."""

    def __post_init__(self) -> None:
        self.type = self.type.strip().lower()


class _Annotation(msgspec.Struct, gc=False):
    """The regions that one person or one model gave a task."""

    result: list[_Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    score: float | None = None
    model_version: str | int | None = None


class _Task(msgspec.Struct, gc=False):
    data: dict[str, Any]
    annotations: list[_Annotation] = []
    # An export may list only the ids of the predictions.
    predictions: list[_Annotation | int] = []

    def candidates(self, is_truth: bool) -> list[_Annotation]:
        """Return the annotations or the predictions, without cancelled ones."""
        entries = self.annotations if is_truth else self.predictions
        return [entry for entry in entries if isinstance(entry, _Annotation) and not entry.was_cancelled]


@dataclass
class _Image:
    name: str
    location: str
    score: float | None
    """The score of the whole prediction, for regions that have no score."""
    size: Point | None = None
    regions: list[_Region] = field(default_factory=list)


def is_label_studio(preview: Preview) -> bool:
    has_regions = preview.keys & {"annotations", "predictions"} and not preview.keys & {"bbox", "box", "boxes"}
    return "from_name" in preview.keys or ("data" in preview.keys and bool(has_regions))


def read_label_studio(source: Source) -> Contents:
    tasks: dict[str, _Task] = {}
    for path in map(source.path_of, source.files(".json")):
        document: Any = read_json(path, list[_Task] | _Task, "Label Studio's full JSON export")  # type: ignore[arg-type]
        for number, task in enumerate(document if isinstance(document, list) else [document], 1):
            tasks[f"{path}, task {number}"] = task
    candidates = [task.candidates(source.is_truth) for task in tasks.values()]
    if candidates and not any(candidates):
        kind = "annotations" if source.is_truth else "predictions"
        raise InputError(
            f"{source.path}: no task has {kind}. Export them too, and give the ground truth first.",
            code="swapped-inputs",
        )
    candidates, notes = (candidates, []) if source.is_truth else _of_one_model(candidates, source)
    regions = (region for of_task in candidates for entry in of_task for region in entry.result)
    tags = {region.to_name: region.source for region in regions if region.to_name and region.type in _SHAPES}
    images = [
        image
        for (location, task), of_task in zip(tasks.items(), candidates, strict=True)
        for image in _images_of(task, of_task, tags, location)
    ]
    # Models that run inside Label Studio do not always state the image's size.
    in_pixels = all(image.size or not any(region.type in _SHAPES for region in image.regions) for image in images)
    shapes = DrawnShapes("region")
    for image in images:
        _add_image(image, in_pixels, shapes)
    notes += _notes(list(map(len, candidates)), source.is_truth)
    contents = shapes.contents(source, complete=True, notes=notes)
    if not in_pixels:
        contents = replace(contents, layout=replace(contents.layout, units="normalised"))
    return _with_original_names(contents)


def _of_one_model(candidates: list[list[_Annotation]], source: Source) -> tuple[list[list[_Annotation]], list[Note]]:
    """Keep the predictions of the last model version that has predicted every task. Return them, and notes."""
    versions = [list(dict.fromkeys(entry.model_version for entry in of_task)) for of_task in candidates if of_task]
    counts = Counter(chain.from_iterable(versions))
    if len(counts) < 2:
        return candidates, []
    listed = ", ".join(f"{version!r:.60} on {counted(count, 'task')}" for version, count in counts.most_common(5))
    on_all_tasks = [version for version in versions[0] if counts[version] == len(versions)]
    if not on_all_tasks:
        raise InputError(
            f"{source.path}: the predictions are from several model versions ({listed}), and none has predicted all "
            f"{len(versions):,} tasks. Run one model on them all, or delete the others' predictions, and export again.",
            code="several-models",
        )
    chosen = on_all_tasks[-1]
    note = warning(
        "several-models",
        f"Only {chosen!r:.60} is evaluated, of several model versions ({listed}). ",
        "To evaluate another, export only that version's predictions.",
    )
    return [[entry for entry in of_task if entry.model_version == chosen] for of_task in candidates], [note]


def _notes(counts: Sequence[int], is_truth: bool) -> list[Note]:
    """Return notes on tasks that do not have exactly one annotation, given how many each has."""
    notes = []
    if several := sum(count > 1 for count in counts):
        text = "labelled more than once, used the annotation that is marked as ground truth, or else the last."
        notes.append(info("several-annotations", f"For {counted(several, 'Label Studio task')} {text}"))
    if is_truth and 0 in counts:
        text = f"Skipped or unlabelled Label Studio tasks ({counts.count(0):,}) count as images without objects. "
        notes.append(warning("unlabelled-images", text, "To leave them out, pass ", Option("image_list"), "."))
    return notes


def _images_of(task: _Task, candidates: list[_Annotation], tags: dict[str, Any], location: str) -> list[_Image]:
    """Return the images of a task with their regions. `tags` maps each `to_name` in the export to its `source`."""
    chosen = max(reversed(candidates), key=lambda entry: entry.ground_truth, default=_Annotation())
    names = _image_names(task, location)
    key_of_tag: dict[str | None, str] = {tag: _key_of(tag, list(names), tags, location) for tag in tags}
    default_key = next(iter(key_of_tag.values() if len(key_of_tag) == 1 else names))
    labelled_keys = [key for key in names if key in (key_of_tag.values() or [default_key])]
    images = {key: [_Image(name, location, chosen.score) for name in names[key]] for key in labelled_keys}
    by_key_and_index = {(key, index): image for key in images for index, image in enumerate(images[key])}
    for region in chosen.result:
        image = by_key_and_index.get((key_of_tag.get(region.to_name, default_key), region.item_index or 0))
        if image is None:
            problem = 'a region is on an image that "data" does not list. Export the task again.'
            raise InputError(f"{location}: {problem}", code="invalid-record")
        if region.original_width and region.original_height:
            image.size = region.original_width, region.original_height
        image.regions.append(region)
    return list(by_key_and_index.values())


def _image_names(task: _Task, location: str) -> dict[str, list[str]]:
    """Return the image files under each key of "data", which holds uploads, URLs or `/data/local-files/?d=path`."""
    names = {}
    for key, value in task.data.items():
        links = [link for link in (value if isinstance(value, list) else [value]) if isinstance(link, str)]
        links = [link.partition("?d=")[2] or link.partition("?")[0] for link in links]
        if links and all(suffix_of(link) in IMAGE_SUFFIXES for link in links):
            names[key] = links
    if not names and isinstance(task.data.get("image"), str):
        names["image"] = [task.data["image"]]
    if not names:
        problem = 'its "data" names no image file. Export a project that labels images.'
        raise InputError(f"{location}: {problem}", code="invalid-record")
    return {key: [_URL_PREFIX.sub("", unquote(link)) for link in links] for key, links in names.items()}


def _key_of(tag: str, keys: list[str], tags: dict[str, Any], location: str) -> str:
    """Return the key of "data" that a tag shows. The project's settings, which say so, are not in the export."""
    stated = [key for key in keys if tags[tag] == f"${key}"] or [key for key in keys if key == tag]
    similar = stated or [key for key in keys if _distinctive_part(key) == _distinctive_part(tag)]
    if len(similar) == 1:
        return similar[0]
    if len(keys) == 1 or len(tags) == 1:
        return keys[0]
    raise InputError(
        f"{location}: the task has several images ({', '.join(keys)}), and nothing says which the regions of {tag!r} "
        'are on. In the export, make each "to_name" the key of its image in "data".',
        code="ambiguous-image",
    )


def _distinctive_part(name: str) -> str:
    """Remove generic words, so that "img-1" matches "image_1" and "left" matches "left_image_url"."""
    return re.sub(r"image|img|photo|picture|url|[\W_]", "", name.casefold())


def _add_image(image: _Image, in_pixels: bool, shapes: DrawnShapes) -> None:
    width, height = image.size or (None, None)
    shapes.start_image(image.name, width, height, image.location)
    size = image.size if in_pixels and image.size else (1, 1)
    # With a <Rectangle> tag, a region's class is a separate result with the same id.
    classes = {region.id: region.value.labels for region in image.regions if region.value.labels}
    for region in image.regions:
        value = region.value
        if kind := _SHAPES.get(region.type):
            names = value.rectanglelabels or value.polygonlabels or value.ellipselabels or classes.get(region.id)
            if names and len(names) > 1:
                raise shapes.error(f"it has several classes ({', '.join(names)}). Give it one.", "several-classes")
            if value.rotation and not in_pixels:
                raise shapes.error("it is rotated, which needs every image's original_width and original_height.")
            score = value.score if region.score is None else region.score
            _add_shape(kind, value, names[0] if names else None, image.score if score is None else score, size, shapes)
        elif region.type in _NOT_SHAPES:
            continue
        elif value.height or value.points or value.radius_x:
            raise shapes.unknown_type(region.type, "rectanglelabels, polygonlabels and ellipselabels")
        else:
            shapes.skip(region.type)


def _add_shape(
    kind: str, value: _Value, label: str | None, score: float | None, size: Point, shapes: DrawnShapes
) -> None:
    image_width, image_height = size
    if kind == "polygon":
        ring = [(x * image_width / 100, y * image_height / 100) for x, y in value.points or ()]
        shapes.add_polygon(label, [ring], score)
        return
    across, down = (value.radius_x, value.radius_y) if kind == "ellipse" else (value.width, value.height)
    if value.x is None or value.y is None or across is None or down is None:
        raise shapes.error("its position or its size is missing. Export it again.")
    x, y = value.x * image_width / 100, value.y * image_height / 100
    across, down = across * image_width / 100, down * image_height / 100
    if kind == "ellipse":
        # Label Studio draws x and y as the centre, although its manual calls them the corner.
        shapes.add_ellipse(label, (x, y), (across, down), value.rotation or 0, score)
    else:
        shapes.add_box(label, (x, y, x + across, y + down), score)
        if value.rotation:
            shapes.rotate_last(value.rotation, (x, y))


def _with_original_names(contents: Contents) -> Contents:
    """Label Studio puts eight random characters before an upload's name. Predictions may use either name."""
    stored = list(map(str, contents.images.ids))
    original = [_UPLOAD_PREFIX.sub("", name) for name in stored]
    if original == stored or len(set(original)) < len(original):
        return contents
    return replace(contents, images=replace(contents.images, ids=original, names=stored))


LABEL_STUDIO = Format(recognise=is_label_studio, read=read_label_studio)
