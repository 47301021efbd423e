"""Collect the shapes that labelling tools write one at a time into columns."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from detect_eval.data.boxes import envelope, rotated_corners, to_xywh, upright_corners
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import ImageTable, Origin, classes_from, find_keys
from detect_eval.formats.source import Source, map_files
from detect_eval.messages import InputError, Note, warning
from detect_eval.options.reading import PIXEL_XYWH, PIXEL_XYXY

Point = tuple[float, float]
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)


class _Image(NamedTuple):
    name: str
    size: tuple[float | None, float | None]
    video: str | None
    location: str
    first_row: int


class DrawnShapes:
    """A builder of `Contents`. For each image, call `start_image` and add its shapes. Then call `contents`.

    Parameters
    ----------
    unit : str
        What messages call a shape, such as "object" or "region".
    """

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._images: list[_Image] = []
        self._classes: dict[Any, int] = {}
        self._skipped: Counter[str] = Counter()
        self._position = 0
        """How many shapes of the current image have been added or skipped."""
        # One entry for each row.
        self._labels = array("i")
        self._positions = array("i")
        self._boxes_and_scores = array("d")
        # Only for the rows that have them.
        self._difficult = array("i")
        self._rotations: dict[int, tuple[float, float, float]] = {}
        self._corners: dict[int, Sequence[Point]] = {}
        self._segments: dict[int, Any] = {}

    @classmethod
    def of_files(cls, source: Source, names: Sequence[str], unit: str, add: Callable[[Self, str, str], None]) -> Self:
        """Call `add(shapes, name, path)` for each of the source's files, on several cores if there are many."""

        def read(paths: Sequence[str], first: int) -> "DrawnShapes":
            batch = cls(unit)
            for name, path in zip(names[first : first + len(paths)], paths, strict=True):
                add(batch, name, path)
            return batch

        shapes = cls(unit)
        for batch in map_files(read, list(map(source.path_of, names))):
            shapes._extend(batch)
        return shapes

    def _extend(self, other: "DrawnShapes") -> None:
        rows = len(self._labels)
        indices = [self._classes.setdefault(label, len(self._classes)) for label in other._classes]
        self._labels.fromlist([indices[label] for label in other._labels])
        self._images += [image._replace(first_row=rows + image.first_row) for image in other._images]
        self._difficult.extend(rows + row for row in other._difficult)
        self._boxes_and_scores += other._boxes_and_scores
        self._positions += other._positions
        self._skipped += other._skipped
        self._rotations |= {rows + row: rotation for row, rotation in other._rotations.items()}
        self._corners |= {rows + row: corners for row, corners in other._corners.items()}
        self._segments |= {rows + row: segment for row, segment in other._segments.items()}

    def start_image(
        self, name: str, width: float | None, height: float | None, location: str, video: str | None = None
    ) -> None:
        """Begin the next image. `location` identifies it in messages, such as "labels.xml, image 'a.jpg'"."""
        self._images.append(_Image(name.replace("\\", "/"), (width, height), video, location, len(self._labels)))
        self._position = 0

    def error(self, problem: str, code: str = "invalid-record") -> InputError:
        """Return an error about the shape that would be added next."""
        return InputError(f"{self._images[-1].location}, {self._unit} {self._position + 1}: {problem}", code=code)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Turn a ValueError, such as one from `number`, into an error that names the shape."""
        try:
            yield
        except InputError:
            raise
        except (ValueError, OverflowError) as error:
            raise self.error(str(error)) from None

    def unknown_type(self, kind: str, known: str) -> InputError:
        return self.error(f"its type {kind!r:.60} is not known. Make it one of {known}, or remove it.", "unknown-shape")

    def skip(self, kind: str) -> None:
        """Count a shape that is left out, such as a point or a line."""
        self._position += 1
        self._skipped[kind] += 1

    def add_box(self, label: Any, box: Box, score: float | None = None) -> None:
        index = self._classes.get(label)
        if index is None:
            if label is None or not str(label).strip():
                raise self.error("it has no class. Give it one, or remove it.", "no-class")
            index = self._classes[label] = len(self._classes)
        self._position += 1
        self._labels.append(index)
        self._positions.append(self._position)
        self._boxes_and_scores.fromlist([*box, math.nan if score is None else score])

    def try_adding_boxes(self, labels: Sequence[str | None], numbers: Sequence[str | None]) -> bool:
        """Add many boxes at once, or return False and add none if any is faulty.

        `numbers` has five strings for each box: left, top, right, bottom and the score, which may be "nan". For XML,
        this saves over a third of the time that adding each box takes. Only `add_box` can name a faulty one.
        """
        new_labels = [label for label in dict.fromkeys(labels) if label not in self._classes]
        if not all(label and label.strip() for label in new_labels):
            return False
        try:
            self._boxes_and_scores.fromlist(msgspec.convert(numbers, list[float], strict=False))
        except msgspec.ValidationError:
            return False
        for label in new_labels:
            self._classes[label] = len(self._classes)
        self._labels.fromlist([self._classes[label] for label in labels])
        self._positions.extend(range(self._position + 1, self._position + 1 + len(labels)))
        self._position += len(labels)
        return True

    def mark_difficult(self, index: int = -1) -> None:
        """Mark a shape as difficult, given its negative index. By default it is the last one added."""
        self._difficult.append(len(self._labels) + index)

    def rotate_last(self, degrees: float, pivot: Point) -> None:
        """Rotate the last box about a point, clockwise on screen."""
        if degrees % 360:
            self._rotations[len(self._labels) - 1] = (degrees, *pivot)

    def set_last_segment(self, segmentation: Any) -> None:
        """Give the last box a polygon or a mask, in COCO's form."""
        self._segments[len(self._labels) - 1] = segmentation

    def add_corners(self, label: Any, corners: Sequence[Point], score: float | None = None) -> None:
        self._corners[len(self._labels)] = corners
        self.add_box(label, box_around(corners), score)

    def add_polygon(self, label: Any, rings: Sequence[Sequence[Point]], score: float | None = None) -> None:
        """Add one object, which has a part for each ring."""
        if not all(rings):
            raise self.error("the polygon has no points. Draw it again, or remove it.")
        self.add_box(label, box_around([point for ring in rings for point in ring]), score)
        self.set_last_segment([[number for point in ring for number in point] for ring in rings])

    def add_ellipse(self, label: Any, centre: Point, radii: Point, degrees: float, score: float | None = None) -> None:
        """Add an ellipse, rotated clockwise on screen, as a polygon."""
        ring = radii[0] * np.cos(_ELLIPSE_ANGLES) + 1j * radii[1] * np.sin(_ELLIPSE_ANGLES)
        ring = ring * np.exp(1j * np.radians(degrees)) + complex(*centre)
        self.add_polygon(label, [list(zip(ring.real.tolist(), ring.imag.tolist(), strict=True))], score)

    def contents(
        self, source: Source, *, complete: bool, listed_classes: Iterable[str] = (), notes: Sequence[Note] = ()
    ) -> Contents:
        """Return all shapes. `complete` is that of `ImageTable`, and `listed_classes` are kept even without shapes."""
        label, classes = classes_from(np.array(self._labels), [*self._classes, *listed_classes])
        numbers = np.frombuffer(self._boxes_and_scores).reshape(-1, 5)
        ignored = np.zeros(len(label), np.bool_)
        ignored[np.array(self._difficult)] = True
        segments = None
        if self._segments:
            segments = np.fromiter(map(self._segments.get, range(len(label))), object, len(label))
        locations, starts = [image.location for image in self._images], [image.first_row for image in self._images]
        contents = Contents(
            origin=Origin(str(source.path), self._unit, locations, starts, np.array(self._positions)),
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
            notes=(*notes, *skipped_shapes(source, self._skipped, kept=len(label))),
        )
        return self._with_corners(contents) if self._rotations or self._corners else contents

    def _image_table(self, source: Source, complete: bool) -> ImageTable:
        names, videos = [image.name for image in self._images], [image.video for image in self._images]
        last = find_keys(names, names)
        if len(repeated := np.flatnonzero(last != np.arange(len(last)))):
            again = self._images[last[repeated[0]]]
            raise InputError(
                f"{again.location}: the image {again.name!r} is listed twice. "
                "Remove one of the two, or give the images different names.",
                code="duplicate-image",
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
        # After a rotation, a negative size could no longer be seen.
        problem = "the box has a negative width or height. Correct it."
        contents.origin.refuse((box[:, 2:] < 0).any(axis=1), problem, code="negative-size")
        corners = upright_corners(box)
        if self._rotations:
            rows, rotations = list(self._rotations), np.array(list(self._rotations.values()))
            corners[rows] = rotated_corners(box[rows], np.radians(rotations[:, 0]), rotations[:, 1:])
            box[rows] = envelope(corners[rows])
        if self._corners:
            corners[list(self._corners)] = list(self._corners.values())
        return replace(contents, box=box, corners=corners, layout=PIXEL_XYWH)


def skipped_shapes(source: Source, skipped: Counter[str], *, kept: int) -> tuple[Note, ...]:
    """Return a note about shapes that were left out, given their count by type. Refuse the source if none was kept."""
    if not skipped:
        return ()
    kinds = ", ".join(f"{count:,} of type {kind}" for kind, count in skipped.most_common(5))
    if not kept:
        raise InputError(
            f"{source.path}: no shape is a box or a polygon ({kinds}). Export boxes or polygons, "
            "or masks as COCO JSON.",
            code="no-shape",
        )
    return (
        warning("shapes-left-out", f"Left out shapes in {source.path.name} that are not boxes or polygons: {kinds}."),
    )


def box_around(points: Sequence[Point]) -> Box:
    x, y = zip(*points, strict=True)
    # min and max can overlook a NaN, but the sum cannot.
    if not math.isfinite(sum(x) + sum(y)):
        return math.nan, math.nan, math.nan, math.nan
    return min(x), min(y), max(x), max(y)


def box_from_centre(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def number(text: str | None, name: str) -> float:
    """Parse the number called `name`. If it is missing or invalid, raise a ValueError that is worded for the user."""
    try:
        return float(text or "")
    except ValueError:
        problem = f"is {text!r:.60}, which is not a plain number" if text else "is missing"
        raise ValueError(f"{name} {problem}. Write it like 1234.5.") from None


def optional_number(text: str | None) -> float | None:
    """Parse a number that tools may leave empty or write as "Unknown", such as an image's width."""
    try:
        return float(text or "")
    except ValueError:
        return None
