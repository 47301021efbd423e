"""Find the role of each column of a table (image, class, box, score and so on) from its name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product

import msgspec

from detect_eval.data.inputs import Certainty
from detect_eval.messages import Option

IMAGE_IDS = ("imageid", "imgid", "frameid", "imageids", "imgids", "imageindex", "imageidx")
IMAGE_NAMES = (
    *("filename", "file", "imagepath", "filepath", "path", "imagename", "imagefile", "imagefilename", "imgname"),
    *("imgpath", "image", "img", "frame", "filenames", "paths", "imagepaths", "imagenames", "images"),
    *("imgfilename", "imgfile", "fname", "framename"),
)
FRAME_NUMBERS = ("frameindex", "framenumber", "frameidx", "framenum", "frameno")
# The names for each role of the `fields` option. If a table has several of them, the first in this list is used.
_NAMES = {
    "image": (*IMAGE_IDS, *IMAGE_NAMES, *FRAME_NUMBERS),
    "class": (
        *("classname", "categoryname", "labelname", "label", "class", "category", "labels", "cls", "name"),
        *("categoryid", "classid", "labelid", "classindex", "classes", "classids", "categoryids", "categories"),
        "detcategory",
    ),
    "score": (
        *("score", "confidence", "conf", "scores", "confidencescore", "probability", "prob"),
        *("detconfidence", "detectionprobability"),
    ),
    "video": ("videoid", "videoname", "video", "seqid", "sequenceid", "sequence", "seq", "clipid", "clip"),
    "crowd": ("iscrowd", "crowd", "isgroupof"),
    "ignore": ("difficult", "ignore", "isdifficult"),
    "area": ("area",),
}
_CORNER_PAIRS = (
    "xmin ymin xmax ymax",
    "x1 y1 x2 y2",
    "x0 y0 x1 y1",
    "left top right bottom",
    "xtl ytl xbr ybr",
    "minx miny maxx maxy",
)
_CENTRES = ("cx cy", "xc yc", "xcenter ycenter", "centerx centery", "xcentre ycentre", "centrex centrey")
_TOP_LEFTS = ("left top", "xmin ymin", "x1 y1")
_SIZES = ("w h", "width height")
# Each way to write a box: its columns, their layout, and whether the names settle that layout.
_BOXES: list[tuple[str, str, Certainty]] = [
    ("x1 y1 x2 y2 x3 y3 x4 y4", "xywh", "certain"),
    *((names, "xyxy", "certain") for names in _CORNER_PAIRS),
    *((f"{point} {size}", "cxcywh", "certain") for point, size in product(_CENTRES, _SIZES)),
    *((f"{point} {size}", "xywh", "certain") for point, size in product(_TOP_LEFTS, _SIZES)),
    *((f"x y {size}", "xywh", "usual") for size in _SIZES),
    ("xyxy", "xyxy", "certain"),
    *((name, "xywh", "usual") for name in ("bbox", "box")),
    *((name, "xyxy", "usual") for name in ("boxes", "bboxes")),
    *((point, "xywh", "certain") for point in (*_CENTRES, "x y")),
]
_BOX_ROLES = frozenset(("box", "x1", "y1", "x2", "y2", "x", "y", "cx", "cy", "w", "h"))
EXPECTED = "the image, the class and the box, such as `filename,class,xmin,ymin,xmax,ymax`, and `score` for predictions"
OR_FIELDS = ("or say which is which with ", Option("fields"), ", as in image=shot,class=kind,score=p")

Fields = Mapping[str, str] | None
"""The value of the `fields` option: the user's column name for some of the roles."""


class Roles(msgspec.Struct, frozen=True, kw_only=True):
    """The index of the column or columns that have each role. None or an empty list if the table has none."""

    images: list[int]
    """The image's id, its name, or both."""
    size: list[int]
    """The image's width and height."""
    video: int | None
    classes: list[int]
    box: list[int]
    """Four columns, eight for corners, two for a point, or one that holds lists."""
    order: str
    certainty: Certainty
    score: int | None
    crowd: int | None
    ignored: int | None
    area: int | None
    stated: tuple[str, ...]
    """The roles that the `fields` option assigned."""

    @property
    def has_boxes(self) -> bool:
        return bool(self.box and self.classes)

    @property
    def numeric(self) -> list[int]:
        return _present(*self.box, *self.size, self.score, self.area)

    @property
    def textual(self) -> list[int]:
        return _present(*self.images, *self.classes, self.video, self.crowd, self.ignored)

    @property
    def used(self) -> list[int]:
        return self.numeric + self.textual


def _present(*columns: int | None) -> list[int]:
    return [column for column in columns if column is not None]


def plain_name(name: str) -> str:
    """Return a column's name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold()


def find_columns(header: Sequence[str], wanted: Iterable[Sequence[str]]) -> list[int]:
    """Return a column index for each list of alternative plain names. A list that matches no column is skipped."""
    names = list(map(plain_name, header))
    return _present(
        *(next((names.index(name) for name in alternatives if name in names), None) for alternatives in wanted)
    )


def find_roles(header: Iterable[object], fields: Fields = None, *, named_elsewhere: bool = False) -> Roles:
    """Return the role of each column in a header.

    A column called just `name` is the image if no other column is, and otherwise the class. It is always the class if
    the images are `named_elsewhere`, such as by their files.

    >>> roles = find_roles(["Shot", "name", "box.x1", "box.y1", "box.x2", "box.y2"], {"image": "shot"})
    >>> roles.images, roles.classes, roles.box, roles.order
    ([0], [1], [2, 3, 4, 5], 'xyxy')
    """
    return _roles(tuple(map(str, header)), tuple((fields or {}).items()), named_elsewhere)


@lru_cache(maxsize=64)  # Each file of a folder has the same header.
def _roles(header: tuple[str, ...], fields: tuple[tuple[str, str], ...], named_elsewhere: bool) -> Roles:
    indices, stated = _indices_by_name(header, dict(fields))

    def first(names: Sequence[str]) -> int | None:
        return next((indices[name] for name in names if name in indices), None)

    def all_of(names: str, prefix: str) -> list[int]:
        wanted = [prefix + name for name in names.split()]
        return [indices[name] for name in wanted] if indices.keys() >= set(wanted) else []

    needed = {indices[role] for role in _BOX_ROLES.intersection(stated)}
    boxes = ((all_of(form[0], prefix), form) for form in _BOXES for prefix in ("bbox", "box", "bb", ""))
    box, (_, order, certainty) = next((entry for entry in boxes if entry[0] and needed <= {*entry[0]}), ([], _BOXES[0]))
    images = _present(first(IMAGE_IDS), first(IMAGE_NAMES))
    frames = _present(first(FRAME_NUMBERS))
    # In the tables of Ultralytics and YOLOv5, `class` is the class number and `name` is the class name.
    names_classes = "box.x1" in header or header[-2:] == ("class", "name") or bool(frames and box)
    if not images and "name" in indices and not named_elsewhere and not names_classes:
        images = [indices.pop("name")]
    classes = [indices[name] for name in _NAMES["class"] if name in indices]
    sizes = (all_of(names, prefix) for prefix in ("image", "img", "") for names in _SIZES)
    return Roles(
        images=images or frames,
        size=next((columns for columns in sizes if columns and columns[0] not in box), []),
        video=first(_NAMES["video"]),
        classes=classes[:1] if "class" in stated else classes,
        box=box,
        order=order,
        certainty=certainty,
        score=first(_NAMES["score"]),
        crowd=first(_NAMES["crowd"]),
        ignored=first(_NAMES["ignore"]),
        area=first(_NAMES["area"]),
        stated=stated,
    )


def _indices_by_name(header: Sequence[str], fields: Mapping[str, str]) -> tuple[dict[str, int], tuple[str, ...]]:
    """Return the column index for each plain name, and the roles that `fields` assigned.

    A column that `fields` assigns goes under its role's usual name. A nested one such as `box2d.x1` is also `x1`.
    """
    indices: dict[str, int] = {}
    for column, name in enumerate(header):
        indices.setdefault(plain_name(name), column)
    for column, name in enumerate(header):
        parent, _, last = map(plain_name, name.rpartition("."))
        if parent not in ("", "image", "img") and last not in (*_NAMES["image"], "name"):
            indices.setdefault(last, column)
    stated = {role: indices[plain_name(name)] for role, name in fields.items() if plain_name(name) in indices}
    overruled = {name for role in stated for name in _NAMES.get(role, ()) if name != "name"}
    indices = {
        name: column for name, column in indices.items() if name not in overruled and column not in stated.values()
    }
    return indices | {_NAMES.get(role, [plain_name(role)])[0]: column for role, column in stated.items()}, tuple(stated)
