"""Options for reading and joining the two inputs."""

import math
import operator
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypedDict

from detect_eval.messages import mention
from detect_eval.options.declare import (
    FLAG,
    PATH,
    TEXT,
    AnyPath,
    Kind,
    OptionGroup,
    choice,
    number,
    option,
    whole_number,
)
from detect_eval.options.formats import FORMATS

ORDERS = ("xyxy", "xywh", "cxcywh", "yxyx")
_WORDS = {
    **{order: ("order", order) for order in ORDERS},
    **{units: ("units", units) for units in ("pixels", "normalised")},
    "normalized": ("units", "normalised"),
    **{position: ("score", position) for position in ("score-second", "score-last")},
    **{unit: ("angle", unit) for unit in ("degrees", "radians")},
}


@dataclass(frozen=True)
class Layout:
    """How the numbers of a box are written. A part that is None has not been stated."""

    order: str | None = None
    """xyxy: two corners. xywh: left, top and size. cxcywh: centre and size. yxyx: two corners, y first."""
    units: str | None = None
    """pixels, or normalised: fractions of the image's width and height."""
    score: str | None = None
    """In rows of text, score-second (after the class) or score-last."""
    angle: str | None = None
    """In rotated rows of text, the angle's unit: degrees or radians."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse words such as "xyxy,normalised". Raise ValueError for an unknown word, or two that conflict."""
        words = set(re.split(r"[,\s]+", text.strip().lower()))
        if not words <= _WORDS.keys() or len(parts := dict(_WORDS[word] for word in words)) < len(words):
            raise ValueError(text)
        return cls(**parts)

    def over(self, other: "Layout") -> "Layout":
        """Return this layout, with its unstated parts taken from `other`."""
        return Layout(
            self.order or other.order, self.units or other.units, self.score or other.score, self.angle or other.angle
        )

    @property
    def normalised(self) -> bool:
        return self.units == "normalised"

    def __str__(self) -> str:
        return ",".join(part for part in (self.order, self.units, self.score, self.angle) if part)


PIXEL_XYWH = Layout("xywh", "pixels")
PIXEL_XYXY = Layout("xyxy", "pixels")

NUMBERINGS = ("id", "index", "index+1", "coco91", "coco80", "id+1", "id-1", "name")
FIELD_ROLES = (
    *("image", "class", "score", "box", "x1", "y1", "x2", "y2", "x", "y", "cx", "cy", "w", "h"),
    *("video", "crowd", "ignore", "area", "image_width", "image_height"),
)
LARGEST_SIDE = 1e9

Size: TypeAlias = tuple[float, float]
ClassNames: TypeAlias = Path | tuple[str, ...] | dict[int, str]
"""A file, the names in order, or a mapping that also states their numbers."""
ClassMap: TypeAlias = Path | dict[str, str | None]
ImageSizes: TypeAlias = Path | Size | dict[int | str, Size] | list[Size]
ImageList: TypeAlias = Path | tuple[int | str, ...]
Polygon: TypeAlias = tuple[tuple[float, float], ...]
Regions: TypeAlias = Path | dict[str | None, Polygon]


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _class_names(value: Any, folder: Path) -> ClassNames:
    if _is_path(value):
        path: Path = PATH.convert(value, folder)
        is_names = isinstance(value, str) and re.fullmatch(r".*,.*|[^./\\]+", value)
        if not is_names or os.path.exists(path):  # noqa: PTH110 - Path.exists fails on a long list of names
            return path
        value = [name.strip() for name in str(value).split(",")]
    if isinstance(value, set | frozenset):
        raise TypeError(value)
    pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
    names = {int(number): str(name) for number, name in pairs}
    if not names or not all(abs(number) < 2**62 and name for number, name in names.items()):
        raise ValueError(value)
    return names if isinstance(value, Mapping) else tuple(names.values())


def _class_map(value: Any, folder: Path) -> ClassMap:
    if not isinstance(value, Mapping):
        entries = [value] if _is_path(value) else list(value)
        if len(entries) == 1 and not (isinstance(entries[0], str) and "=" in entries[0]):
            path: Path = PATH.convert(entries[0], folder)
            return path
        # A comma may be part of a name, unless the entry holds several rules.
        rules = [
            rule for entry in map(str, entries) for rule in (entry.split(",") if entry.count("=") > 1 else [entry])
        ]
        value = dict(rule.split("=") for rule in rules)
    return {str(old).strip(): _new_name(new) for old, new in value.items()}


def _new_name(value: Any) -> str | None:
    """Return a class's new name, or None to drop it. TOML has no null, so false drops it too."""
    if value is True or isinstance(value, list | tuple | set | Mapping):
        raise TypeError(value)
    return None if value is None or value is False else str(value).strip() or None


def _size(value: Any) -> Size:
    width, height = map(float, value)
    if not (0 < width <= LARGEST_SIDE and 0 < height <= LARGEST_SIDE):
        raise ValueError(value)
    return width, height


def _image_sizes(value: Any, folder: Path) -> ImageSizes:
    if isinstance(value, str) and (sides := re.fullmatch(r"\s*(\d+)\s*[xX×,]\s*(\d+)\s*", value)):
        return _size(sides.groups())
    if _is_path(value):
        path: Path = PATH.convert(value, folder)
        return path
    if isinstance(value, Mapping):
        return {_image_key(image): _size(size) for image, size in value.items()}
    try:
        return _size(value)
    except (TypeError, ValueError):
        return [_size(size) for size in value]


def _image_key(value: Any) -> int | str:
    return os.fspath(value) if _is_path(value) else operator.index(value)


def _image_list(value: Any, folder: Path) -> ImageList:
    return PATH.convert(value, folder) if _is_path(value) else tuple(map(_image_key, value))


def _fields(value: Any, _: Path) -> dict[str, str]:
    if not isinstance(value, Mapping):
        rules = value if isinstance(value, str) else ",".join(value)
        value = dict(rule.split("=") for rule in rules.split(","))
    names = {str(role).strip().lower(): str(name).strip() for role, name in value.items()}
    if not names.keys() <= set(FIELD_ROLES) or not all(names.values()):
        raise ValueError(value)
    return names


def _some_classes(value: Any, _: Path) -> tuple[str, ...]:
    """Split a single string at its commas. In a list of several names, a comma is part of the name."""
    given = [str(value)] if isinstance(value, str | int) else list(map(str, value))
    names = [name.strip() for name in (given[0].split(",") if len(given) == 1 else given)]
    if not names or not all(names):
        raise ValueError(value)
    return tuple(names)


def polygons_by_camera(value: Any) -> dict[str | None, Polygon]:
    """Convert a list of points, or a mapping from cameras to such lists. Raise ValueError for anything else.

    A single list applies to all cameras, and has the key None.
    """
    given = value if isinstance(value, Mapping) else {None: value}
    polygons = {
        None if camera is None else str(camera): tuple((float(x), float(y)) for x, y in points)
        for camera, points in given.items()
    }
    if not polygons or not all(map(_has_area, polygons.values())):
        raise ValueError(value)
    return polygons


def _has_area(points: Polygon) -> bool:
    x, y = points[0] if points else (0, 0)
    triangles = sum(abs((a - x) * (d - y) - (b - y) * (c - x)) for (a, b), (c, d) in pairwise(points))
    return 0 < triangles < math.inf


def _regions(value: Any, folder: Path) -> Regions:
    return PATH.convert(value, folder) if _is_path(value) else polygons_by_camera(value)


def _layout(value: Any, _: Path) -> Layout:
    return value if isinstance(value, Layout) else Layout.parse(value if isinstance(value, str) else ",".join(value))


_FORMAT = Kind("FORMAT", choice(*FORMATS).expected, choice(*FORMATS).convert)
_NUMBERING = Kind("NUMBERING", choice(*NUMBERINGS).expected, choice(*NUMBERINGS).convert)
_CLASSES = Kind("FILE", "a data.yaml, a file of names, or the names in order", _class_names)
_CLASS_MAP = Kind("OLD=NEW", "rules such as truck=car, or a file of them", _class_map, repeatable=True)
_SIZES = Kind("FILE|WxH", "a CSV file of names, widths and heights, or one size such as 640x480", _image_sizes)
_IMAGE_LIST = Kind("FILE", "a file with one image on each line, or a list of images", _image_list)
_FIELDS = Kind("ROLE=NAME", f"rules such as score=p, for the roles {', '.join(FIELD_ROLES)}", _fields, repeatable=True)
_SOME_CLASSES = Kind("A,B", "names of classes, with commas between", _some_classes, repeatable=True)
_REGIONS = Kind("FILE", "a file with a polygon, its points, or those for each camera", _regions)
_LAYOUT = Kind(
    "LAYOUT",
    "words joined by commas: xyxy, xywh, cxcywh or yxyx; pixels or normalised; score-second or score-last; "
    "degrees or radians",
    _layout,
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FileOptions(OptionGroup):
    """Reading"""

    truth_format: str | None = option(
        None, _FORMAT, f"{', '.join(sorted(FORMATS))}. Default: recognised from the content."
    )
    predictions_format: str | None = option(None, _FORMAT, "The same, for the predictions.")
    fields: dict[str, str] | None = option(
        None, _FIELDS, "The columns or keys of a table that have unusual names, as in image=shot,score=p."
    )
    split: str | None = option(
        None, TEXT, "The split to evaluate, of a data.yaml or NDJSON file (default: val), or of a data set's folder."
    )
    classes: ClassNames | None = option(None, _CLASSES, "Names for class numbers: a data.yaml, or one name per line.")
    predictions_classes: ClassNames | None = option(
        None, _CLASSES, ("The model's own class names, if its order differs from that of ", mention("classes"), ".")
    )
    class_map: ClassMap | None = option(
        None,
        _CLASS_MAP,
        "Rename, merge (truck=car) or drop (kite=) classes. '*=' drops those that the truth lacks, and "
        "'*=name' merges all that have no rule.",
    )
    class_numbering: str | None = option(
        None, _NUMBERING, f"What the predictions' class numbers are: {', '.join(NUMBERINGS)}."
    )
    class_hierarchy: Path | None = option(None, PATH, "Open Images' hierarchy of classes, a JSON file.")
    image_labels: Path | None = option(None, PATH, "Open Images' CSV file of the classes verified in each image.")
    images: Path | None = option(None, PATH, "Folder of the images, for their sizes and the report's pictures.")
    image_sizes: ImageSizes | None = option(
        None, _SIZES, "Sizes for normalised boxes: a CSV of name, width and height, or one size such as 640x480."
    )
    image_list: ImageList | None = option(None, _IMAGE_LIST, "Evaluate only these images: one name or id per line.")
    join_by: str | None = option(
        None,
        replace(choice("id", "name", "position", "list-order", "id-order", "name-order"), metavar="HOW"),
        "How predictions find their image: by id, by name, or by position in the ground truth's list-order, "
        "id-order or name-order (position chooses among the three). Default: the formats' rule.",
    )
    frame_shift: int | None = option(
        None, whole_number(-(10**9), 10**9), "Add this to the predictions' frame numbers to match the ground truth."
    )
    truth_layout: Layout | None = option(
        None, _LAYOUT, "How boxes are written: xyxy, xywh, cxcywh or yxyx, and pixels or normalised."
    )
    predictions_layout: Layout | None = option(
        None,
        _LAYOUT,
        "The same, and score-second or score-last, as in xywh,pixels,score-second. For rotated rows, "
        "degrees or radians.",
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScopeOptions(OptionGroup):
    """What counts"""

    only_classes: tuple[str, ...] | None = option(None, _SOME_CLASSES, "Evaluate only these classes, by name or id.")
    class_agnostic: bool | None = option(None, FLAG, "Treat all classes as one, so that only the boxes count.")
    ignore_regions: bool | None = option(
        None, FLAG, "Ignore predictions of any class that lie mostly inside an ignored object or a crowd."
    )
    min_size: float | None = option(
        None,
        replace(number(0, above_low=True), metavar="PX"),
        "Ignore objects and predictions that are smaller than a square with this side.",
    )
    region: Regions | None = option(
        None,
        _REGIONS,
        "Ignore boxes whose centre is outside this polygon: one for all images, or one for each camera.",
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReadingOptions(ScopeOptions, FileOptions):
    """All options for turning two inputs into one data set. None stands for an option that was not given."""

    @property
    def needs_segments(self) -> bool | None:
        """Whether polygons and masks will be compared. None until the geometry is known."""
        return None


class ReadingKeywords(TypedDict, total=False):
    truth_format: str | None
    predictions_format: str | None
    fields: str | Sequence[str] | Mapping[str, str] | None
    split: str | None
    classes: AnyPath | Sequence[str] | Mapping[int, str] | None
    predictions_classes: AnyPath | Sequence[str] | Mapping[int, str] | None
    class_map: AnyPath | Sequence[str] | Mapping[str, str | None] | None
    class_numbering: str | None
    class_hierarchy: AnyPath | None
    image_labels: AnyPath | None
    images: AnyPath | None
    image_sizes: AnyPath | Size | Sequence[Size] | Mapping[Any, Size] | None
    image_list: AnyPath | Iterable[int | AnyPath] | None
    join_by: Literal["id", "name", "position", "list-order", "id-order", "name-order"] | None
    frame_shift: int | None
    truth_layout: str | Sequence[str] | None
    predictions_layout: str | Sequence[str] | None
    only_classes: str | Iterable[str | int] | None
    class_agnostic: bool | None
    ignore_regions: bool | None
    min_size: float | None
    region: AnyPath | Sequence[Sequence[float]] | Mapping[Any, Sequence[Sequence[float]]] | None
