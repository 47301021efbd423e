"""Gather the shapes that labelling tools write one by one, and parse their XML without entities."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self
from xml.etree import ElementTree

import numpy as np

from detect_eval.data.boxes import envelope, rotated_corners, to_xywh, upright_corners
from detect_eval.data.contents import Contents, count_flat_boxes
from detect_eval.data.inputs import ImageTable, Origin, classes_from, find_keys
from detect_eval.formats.source import Source, map_files, read_bytes
from detect_eval.messages import InputError
from detect_eval.options.reading import PIXEL_XYWH, PIXEL_XYXY

Point = tuple[float, float]
Box = Sequence[float]
"""Left, top, right and bottom, in pixels."""

_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)


class _Image(NamedTuple):
    name: str
    size: tuple[float | None, float | None]
    video: str | None
    place: str
    start: int
    """Its first row."""


class DrawnShapes:
    """Call `start_image`, then add its shapes, and so on; last `contents`."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._images: list[_Image] = []
        # Arrays, not lists: the garbage collector would walk a list of millions again and again.
        self._labels = array("i")
        self._classes: dict[Any, int] = {}
        self._numbers = array("d")
        self._positions = array("i")
        self._position = 0
        self._difficult = array("i")
        self._turns: dict[int, tuple[float, float, float]] = {}
        self._corners: dict[int, Sequence[Point]] = {}
        self._segments: dict[int, Any] = {}
        self._skipped: Counter[str] = Counter()

    @classmethod
    def read_files(cls, source: Source, suffix: str, unit: str, add: Callable[[Self, str, str], None]) -> Contents:
        """`add` is given the shapes, and each file's name and path. Many files are shared among the cores."""
        names = source.files(suffix)

        def read(paths: Sequence[str], first: int) -> "DrawnShapes":
            share = cls(unit)
            for name, path in zip(names[first : first + len(paths)], paths, strict=True):
                add(share, name, path)
            return share

        shapes = cls(unit)
        for share in map_files(read, list(map(source.path_of, names))):
            shapes._extend(share)
        return shapes.contents(source, complete=False)

    def _extend(self, other: "DrawnShapes") -> None:
        rows = len(self._labels)
        indices = [self._classes.setdefault(label, len(self._classes)) for label in other._classes]
        self._labels.extend(map(indices.__getitem__, other._labels))
        self._images += [image._replace(start=rows + image.start) for image in other._images]
        self._difficult.extend(rows + row for row in other._difficult)
        self._numbers += other._numbers
        self._positions += other._positions
        self._skipped += other._skipped
        self._turns |= {rows + row: turn for row, turn in other._turns.items()}
        self._corners |= {rows + row: corners for row, corners in other._corners.items()}
        self._segments |= {rows + row: segment for row, segment in other._segments.items()}

    def start_image(
        self, name: str, width: float | None, height: float | None, place: str, video: str | None = None
    ) -> None:
        """`place` is what a message calls it."""
        self._images.append(_Image(name.replace("\\", "/"), (width, height), video, place, len(self._labels)))
        self._position = 0

    def refuse(self, problem: str) -> InputError:
        """About the shape that would be added next."""
        return InputError(f"{self._images[-1].place}, {self._unit} {self._position + 1}: {problem}")

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        """Words about a number become a message about its shape."""
        try:
            yield
        except InputError:
            raise
        except (ValueError, OverflowError) as error:
            raise self.refuse(str(error)) from None

    def unknown_type(self, kind: str, known: str) -> InputError:
        return self.refuse(f"its type {kind!r:.60} is not known. Make it one of {known}, or remove it.")

    def skip(self, kind: str) -> None:
        """Pass over a shape that has no area, or none that can be read."""
        self._position += 1
        self._skipped[kind] += 1

    def add_box(self, label: Any, box: Box, score: float | None = None) -> None:
        if label is None or not str(label).strip():
            raise self.refuse("it has no class. Give it one, or remove it.")
        self._position += 1
        self._labels.append(self._classes.setdefault(label, len(self._classes)))
        self._positions.append(self._position)
        self._numbers.extend((*box, math.nan if score is None else score))

    def mark_last_difficult(self) -> None:
        self._difficult.append(len(self._labels) - 1)

    def turn_last(self, degrees: float, pivot: Point) -> None:
        """Clockwise on screen."""
        if degrees % 360:
            self._turns[len(self._labels) - 1] = (degrees, *pivot)

    def outline_last(self, segmentation: Any) -> None:
        self._segments[len(self._labels) - 1] = segmentation

    def add_corners(self, label: Any, corners: Sequence[Point], score: float | None = None) -> None:
        self._corners[len(self._labels)] = corners
        self.add_box(label, box_around(corners), score)

    def add_polygon(self, label: Any, rings: Sequence[Sequence[Point]], score: float | None = None) -> None:
        if not all(rings):
            raise self.refuse("the polygon has no points. Draw it again, or remove it.")
        self.add_box(label, box_around([point for ring in rings for point in ring]), score)
        self.outline_last([[number for point in ring for number in point] for ring in rings])

    def add_ellipse(self, label: Any, centre: Point, radii: Point, degrees: float, score: float | None = None) -> None:
        ring = radii[0] * np.cos(_ELLIPSE_ANGLES) + 1j * radii[1] * np.sin(_ELLIPSE_ANGLES)
        ring = ring * np.exp(1j * np.radians(degrees)) + complex(*centre)
        self.add_polygon(label, [list(zip(ring.real.tolist(), ring.imag.tolist(), strict=True))], score)

    def contents(
        self, source: Source, *, complete: bool, listed_classes: Iterable[str] = (), notes: Sequence[str] = ()
    ) -> Contents:
        """`listed_classes` are kept even if they have no shapes."""
        label, classes = classes_from(np.array(self._labels), [*self._classes, *listed_classes])
        numbers = np.frombuffer(self._numbers).reshape(-1, 5)
        ignored = np.zeros(len(label), np.bool_)
        ignored[np.array(self._difficult)] = True
        segments = None
        if self._segments:
            segments = np.fromiter(map(self._segments.get, range(len(label))), object, len(label))
        if self._skipped:
            kinds = ", ".join(f"{count:,} of type {kind}" for kind, count in self._skipped.most_common(5))
            if not len(label):
                raise InputError(
                    f"{source.path}: no shape is a box or a polygon ({kinds}). Export boxes or polygons, "
                    "or masks as COCO JSON."
                )
            notes = [
                *notes,
                f"Some shapes in {source.path.name} are not boxes or polygons and were left out: {kinds}.",
            ]
        indices, starts = [image.place for image in self._images], [image.start for image in self._images]
        contents = Contents(
            origin=Origin(str(source.path), self._unit, indices, starts, np.array(self._positions)),
            images=self._image_table(source, complete),
            classes=classes,
            image=np.repeat(np.arange(len(starts)), np.diff(np.array([*starts, len(label)]))),
            label=label,
            box=numbers[:, :4],
            score=None if np.isnan(numbers[:, 4]).all() else numbers[:, 4],
            ignored=ignored,
            segments=segments,
            layout=PIXEL_XYXY,
            layout_is="certain",
            notes=tuple(notes),
        )
        return self._with_corners(contents) if self._turns or self._corners else contents

    def _image_table(self, source: Source, complete: bool) -> ImageTable:
        names, videos = [image.name for image in self._images], [image.video for image in self._images]
        last = find_keys(names, names)
        if len(repeated := np.flatnonzero(last != np.arange(len(last)))):
            again = self._images[last[repeated[0]]]
            raise InputError(
                f"{again.place}: the image {again.name!r} is there twice. "
                "Remove one of the two, or give the images different names."
            )
        return ImageTable(
            ids=names,
            known_by="name",
            sizes=np.array([image.size for image in self._images], np.float64).reshape(-1, 2),
            complete=complete,
            folder=source.images_beside(names),
            fields={"video_id": videos} if any(videos) else {},
        )

    def _with_corners(self, contents: Contents) -> Contents:
        box = to_xywh(contents.box, "xyxy")
        count_flat_boxes(box, "xywh", contents.origin, None)  # Refuses a negative side, which a turn would hide.
        corners = upright_corners(box)
        if self._turns:
            rows, turns = list(self._turns), np.array(list(self._turns.values()))
            corners[rows] = rotated_corners(box[rows], np.radians(turns[:, 0]), turns[:, 1:])
            box[rows] = envelope(corners[rows])
        if self._corners:
            corners[list(self._corners)] = list(self._corners.values())
        return replace(contents, box=box, corners=corners, layout=PIXEL_XYWH)


def box_around(points: Sequence[Point]) -> Box:
    x, y = zip(*points, strict=True)
    # min and max pass over NaN; the sum does not.
    return (min(x), min(y), max(x), max(y)) if math.isfinite(sum(x) + sum(y)) else (math.nan,) * 4


def box_about(x: float, y: float, width: float, height: float) -> Box:
    """From its centre and size."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


MAX_XML_BYTES = 2**30


def read_xml(path: str | Path) -> ElementTree.Element:
    data = read_bytes(path, MAX_XML_BYTES).lstrip()
    try:
        if b"<!DOCTYPE" not in data and b"\0" not in data:
            # Without a DOCTYPE there are no entities, and the standard parser is several times faster.
            return ElementTree.fromstring(data)
        from defusedxml import ElementTree as guarded

        return guarded.fromstring(data)
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: this is not valid XML ({error}). Correct it there, and save it as UTF-8.") from None
    except (ValueError, LookupError):
        declared = re.match(rb"[^>]*encoding\s*=\s*['\"]([\w.-]+)", data)
        if declared and b"<!ENTITY" not in data:
            raise InputError(
                f"{path}: the XML is declared as {declared[1].decode()}, an encoding that is not read. Save it as "
                'UTF-8, with encoding="UTF-8" in its first line.'
            ) from None
        raise InputError(f"{path}: the XML declares entities, which are not read. Remove its DOCTYPE.") from None


def number(text: str | None, name: str) -> float:
    """ValueError, with words for a message, if it is absent or no number."""
    try:
        return float(text or "")
    except ValueError:
        problem = f"is {text!r:.60}, which is not a plain number" if text else "is missing"
        raise ValueError(f"{name} {problem}. Write it like 1234.5.") from None


def optional_number(text: str | None) -> float | None:
    """For sizes, which tools leave empty or call Unknown."""
    try:
        return float(text or "")
    except ValueError:
        return None
