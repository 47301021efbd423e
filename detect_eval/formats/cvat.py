"""CVAT's XML, for images and for video."""

import re
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

import numpy as np

from detect_eval.data.contents import Contents
from detect_eval.data.run_lengths import run_lengths_of_patch
from detect_eval.formats.drawn_shapes import DrawnShapes, Point, number, optional_number
from detect_eval.formats.format import Format
from detect_eval.formats.source import MAX_FRAMES, Source
from detect_eval.formats.xml_files import xml_elements
from detect_eval.messages import InputError

_WITHOUT_AREA = ("points", "polyline", "skeleton", "cuboid")

Size = tuple[float | None, float | None]


def read_cvat(source: Source) -> Contents:
    path = str(source.only_file((".xml",)))
    shapes = DrawnShapes("shape")
    videos: dict[str | None, str] = {}
    for element in xml_elements(path):
        if element.tag == "image":
            _add_image(element, videos, path, shapes)
            element.clear()
        elif element.tag == "meta":  # It comes before the images.
            videos = _videos(element)
    root = element
    if root.tag != "annotations":
        raise InputError(
            f"{path}: this is not CVAT XML, which starts with <annotations>. Check ",
            source.format_option,
            ".",
            code="unknown-format",
        )
    videos = {None: root.findtext("meta//source") or root.findtext("meta/*/name") or "video"}
    for frame in _frames(root, path):
        _add_image(frame, videos, path, shapes)
    labels = [label for label in root.findall("meta/*/labels/label") if label.findtext("type") != "tag"]
    names = filter(None, (label.findtext("name") for label in labels))
    return shapes.contents(source, complete=True, listed_classes=names)


def _videos(meta: Element) -> dict[str | None, str]:
    """Return the name of each task that is a video, by the `task_id` of its images. A single task's have none."""
    videos: dict[str | None, str] = {}
    for task in meta.findall("project/tasks/task"):
        if task.findtext("mode") == "interpolation":
            videos[task.findtext("id")] = f"{task.findtext('name')} (task {task.findtext('id')})"
    if meta.findtext("*/mode") == "interpolation":
        videos[None] = meta.findtext(".//source") or meta.findtext("*/name") or "video"
    return videos


def _frames(root: Element, path: str) -> Iterator[Element]:
    """Rearrange the tracks of a video into one <image> element for each frame."""
    if not (tracks := root.findall("track")):
        return
    if len({track.get("task_id") for track in tracks}) > 1:
        problem = "the tracks belong to several videos. Export the project as CVAT for images."
        raise InputError(f"{path}: {problem}", code="several-videos")
    by_frame: dict[int, list[Element]] = {}
    for track in tracks:
        for shape in track:
            if not re.fullmatch(r"[0-9]{1,9}", frame := shape.get("frame", "")):
                problem = "a shape has no frame number. Export the task again."
                raise InputError(f"{path}, track {track.get('id')}: {problem}", code="invalid-record")
            if shape.get("outside") != "1":
                shape.attrib.update(label=track.get("label", ""), group_id=track.get("group_id", ""))
                by_frame.setdefault(int(frame), []).append(shape)
    first, last = (optional_number(root.findtext(f"meta/*/{end}_frame")) or 0 for end in ("start", "stop"))
    if not 0 <= first <= last <= MAX_FRAMES:
        problem = f"the video's frames are not within 0 to {MAX_FRAMES:,}. Export a shorter task."
        raise InputError(f"{path}: {problem}", code="too-large")
    # In a task with a frame step, the frames in between were never labelled.
    step = re.search(r"step\s*=\s*([1-9]\d{0,8})", root.findtext("meta//frame_filter") or "")
    size = {side: root.findtext(f"meta//original_size/{side}") or "" for side in ("width", "height")}
    for frame_number in sorted({*by_frame, *range(int(first), int(last) + 1, int(step[1]) if step else 1)}):
        image = Element("image", size, name=f"frame_{frame_number:06d}")
        image.extend(by_frame.get(frame_number, ()))
        yield image


def _add_image(image: Element, videos: Mapping[str | None, str], path: str, shapes: DrawnShapes) -> None:
    name = image.get("name") or image.get("id") or ""
    size = optional_number(image.get("width")), optional_number(image.get("height"))
    shapes.start_image(name, *size, f"{path}, image {name!r}", videos.get(image.get("task_id")))
    if _try_adding_boxes(image, shapes):
        return
    # Polygons with the same label and group are the parts of one object.
    groups: dict[tuple[str | None, str], list[Element]] = {}
    for polygon in image.findall("polygon"):
        if (group := polygon.get("group_id", "")) not in ("", "0"):
            groups.setdefault((polygon.get("label"), group), []).append(polygon)
    parts = {polygons[0]: polygons for polygons in groups.values()}
    later_parts = {polygon for polygons in groups.values() for polygon in polygons[1:]}
    with shapes.naming_errors():
        for element in image:
            if element.tag in _WITHOUT_AREA:
                shapes.skip(element.tag)
            elif element.tag != "tag" and element not in later_parts:
                _add_shape(element, parts, size, shapes)


def _try_adding_boxes(image: Element, shapes: DrawnShapes) -> bool:
    """Add the image's shapes at once, if all are upright boxes without <attribute> elements."""
    numbers: list[str | None] = []
    for box in image:
        if box.tag != "box" or box.get("rotation") or len(box):
            return False
        numbers += box.get("xtl"), box.get("ytl"), box.get("xbr"), box.get("ybr"), box.get("score", "nan")
    return shapes.try_adding_boxes([box.get("label") for box in image], numbers)


def _add_shape(element: Element, parts: Mapping[Element, list[Element]], size: Size, shapes: DrawnShapes) -> None:
    """`parts` has all polygons of each object in several parts, by the first of them."""
    get = element.attrib.get
    attributes = {}
    for entry in element.findall("attribute"):
        attributes[entry.get("name", "").lower()] = entry.text or ""
    written_score = get("score") or attributes.get("score") or attributes.get("confidence")
    label, score = get("label"), optional_number(written_score) if written_score else None
    degrees = number(rotation, "rotation") if (rotation := get("rotation")) else 0
    if element.tag == "box":
        left, top = number(get("xtl"), "xtl"), number(get("ytl"), "ytl")
        right, bottom = number(get("xbr"), "xbr"), number(get("ybr"), "ybr")
        shapes.add_box(label, (left, top, right, bottom), score)
        if degrees:
            shapes.rotate_last(degrees, ((left + right) / 2, (top + bottom) / 2))
    elif element.tag == "polygon":
        shapes.add_polygon(label, list(map(_ring, parts.get(element, [element]))), score)
    elif element.tag == "ellipse":
        x, y, x_radius, y_radius = _numbers(element, "cx", "cy", "rx", "ry")
        shapes.add_ellipse(label, (x, y), (x_radius, y_radius), degrees, score)
    elif element.tag == "mask":
        _add_mask(element, score, size, shapes)
    else:
        raise shapes.unknown_type(element.tag, "box, polygon, ellipse and mask")
    if attributes and attributes.get("difficult", "").lower() in ("1", "true"):
        shapes.mark_difficult()


def _add_mask(element: Element, score: float | None, size: Size, shapes: DrawnShapes) -> None:
    left, top, columns, rows = map(int, _numbers(element, "left", "top", "width", "height"))
    runs = np.array([number(run, "a run length") for run in element.get("rle", "").split(",")]).astype(np.int64)
    mask = run_lengths_of_patch(runs, (left, top, columns, rows), (int(size[0] or 0), int(size[1] or 0)))
    shapes.add_box(element.get("label"), (left, top, left + columns, top + rows), score)
    shapes.set_last_segment(mask)


def _numbers(element: Element, *names: str) -> list[float]:
    return [number(element.get(name), name) for name in names]


def _ring(polygon: Element) -> list[Point]:
    pairs = (point.partition(",") for point in polygon.get("points", "").split(";"))
    return [(number(x, "a point's x"), number(y, "a point's y")) for x, _, y in pairs]


CVAT = Format(recognise=lambda preview: bool(re.search(rb"<annotations[\s/>]", preview.head)), read=read_cvat)
