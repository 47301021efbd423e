"""CVAT's XML, for images and for video."""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

import numpy as np

from detect_eval.data.contents import Contents
from detect_eval.data.run_lengths import run_lengths_of_patch
from detect_eval.formats.drawn_shapes import DrawnShapes, Point, number, optional_number, read_xml
from detect_eval.formats.format import Format
from detect_eval.formats.source import MAX_FRAMES, Source
from detect_eval.messages import InputError

_WITHOUT_AREA = ("points", "polyline", "skeleton", "cuboid")


def read_cvat(source: Source) -> Contents:
    path = source.only_file((".xml",))
    root = read_xml(path)
    if root.tag != "annotations":
        raise InputError(
            f"{path}: this is not CVAT XML, which starts with <annotations>. Check {source.format_option}."
        )
    shapes = DrawnShapes("shape")
    videos = _videos(root)
    for image in [*root.findall("image"), *_frames(root, str(path))]:
        name = image.get("name") or image.get("id") or ""
        width, height = (optional_number(image.get(side)) for side in ("width", "height"))
        shapes.start_image(name, width, height, f"{path}, image {name!r}", videos.get(image.get("task_id")))
        with shapes.naming_faults():
            for element, *other_parts in _objects(image):
                if element.tag in _WITHOUT_AREA:
                    shapes.skip(element.tag)
                elif element.tag != "tag":
                    _add_shape(element, other_parts, shapes, width, height)
    labels = [label for label in root.findall("meta/*/labels/label") if label.findtext("type") != "tag"]
    return shapes.contents(
        source, complete=True, listed_classes=filter(None, (label.findtext("name") for label in labels))
    )


def _videos(root: Element) -> dict[str | None, str]:
    """The name of each task that is a video, by the `task_id` that images have in a project's export."""
    videos: dict[str | None, str] = {}
    for task in root.findall("meta/project/tasks/task"):
        if task.findtext("mode") == "interpolation":
            videos[task.findtext("id")] = f"{task.findtext('name')} (task {task.findtext('id')})"
    if root.findtext("meta/*/mode") == "interpolation" or root.find("track") is not None:
        videos[None] = root.findtext("meta//source") or root.findtext("meta/*/name") or "video"
    return videos


def _objects(image: Element) -> Iterable[list[Element]]:
    """Polygons with the same label and group are the parts of one object."""
    parts: dict[object, list[Element]] = {}
    for element in image:
        grouped = element.tag == "polygon" and element.get("group_id", "") not in ("", "0")
        parts.setdefault((element.get("label"), element.get("group_id")) if grouped else element, []).append(element)
    return parts.values()


def _frames(root: Element, path: str) -> Iterator[Element]:
    """A video's tracks, as one <image> for each frame."""
    if not (tracks := root.findall("track")):
        return
    if len({track.get("task_id") for track in tracks}) > 1:
        raise InputError(f"{path}: the tracks belong to several videos. Export the project as CVAT for images.")
    by_frame: dict[int, list[Element]] = {}
    for track in tracks:
        for shape in track:
            if not (frame := shape.get("frame", "")).isdecimal() or len(frame) > 9:
                raise InputError(
                    f"{path}, track {track.get('id')}: a shape has no frame number. Export the task again."
                )
            if shape.get("outside") != "1":
                shape.attrib.update({key: track.get(key, "") for key in ("label", "group_id")})
                by_frame.setdefault(int(frame), []).append(shape)
    first, last = (optional_number(root.findtext(f"meta/*/{end}_frame")) or 0 for end in ("start", "stop"))
    if not 0 <= first <= last <= MAX_FRAMES:
        raise InputError(f"{path}: the video's frames are not within 0 to {MAX_FRAMES:,}. Export a shorter task.")
    # With a step, the frames between were never shown to anyone.
    step = re.search(r"step\s*=\s*([1-9]\d{0,8})", root.findtext("meta//frame_filter") or "")
    size = {side: root.findtext(f"meta//original_size/{side}") or "" for side in ("width", "height")}
    for frame_number in sorted({*by_frame, *range(int(first), int(last) + 1, int(step[1]) if step else 1)}):
        image = Element("image", size, name=f"frame_{frame_number:06d}")
        image.extend(by_frame.get(frame_number, ()))
        yield image


def _add_shape(
    element: Element, other_parts: list[Element], shapes: DrawnShapes, width: float | None, height: float | None
) -> None:
    def numbers(*names: str) -> list[float]:
        return [number(element.get(name), name) for name in names]

    label = element.get("label")
    attributes = {(entry.get("name") or "").lower(): entry.text or "" for entry in element.findall("attribute")}
    written_score = element.get("score") or attributes.get("score") or attributes.get("confidence")
    score = optional_number(written_score)
    degrees = number(element.get("rotation") or "0", "rotation")
    if element.tag == "box":
        left, top, right, bottom = box = numbers("xtl", "ytl", "xbr", "ybr")
        shapes.add_box(label, box, score)
        shapes.turn_last(degrees, ((left + right) / 2, (top + bottom) / 2))
    elif element.tag == "polygon":
        shapes.add_polygon(label, list(map(_ring, [element, *other_parts])), score)
    elif element.tag == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        shapes.add_ellipse(label, (x, y), (x_radius, y_radius), degrees, score)
    elif element.tag == "mask":
        left, top, columns, rows = map(int, numbers("left", "top", "width", "height"))
        runs = np.array([number(run, "a run length") for run in element.get("rle", "").split(",")]).astype(np.int64)
        code = run_lengths_of_patch(runs, (left, top, columns, rows), (int(width or 0), int(height or 0)))
        shapes.add_box(label, (left, top, left + columns, top + rows), score)
        shapes.outline_last(code)
    else:
        raise shapes.unknown_type(element.tag, "box, polygon, ellipse and mask")
    if attributes.get("difficult", "").lower() in ("1", "true"):
        shapes.mark_last_difficult()


def _ring(polygon: Element) -> list[Point]:
    pairs = (point.partition(",") for point in polygon.get("points", "").split(";"))
    return [(number(x, "a point's x"), number(y, "a point's y")) for x, _, y in pairs]


CVAT = Format(recognise=lambda preview: bool(re.search(rb"<annotations[\s/>]", preview.head)), read=read_cvat)
