"""Recognise a table's columns by their names."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from detect_eval.data.inputs import Certainty
from detect_eval.formats.delimited import plain_name

IMAGE_IDS = ("imageid", "imgid", "frameid", "imageids", "imgids", "imageindex", "imageidx")
IMAGE_NAMES = (
    *("filename", "file", "imagepath", "filepath", "path", "imagename", "imagefile", "imagefilename", "imgname"),
    *("imgpath", "image", "img", "frame", "filenames", "paths", "imagepaths", "imagenames", "images"),
)
_CLASSES = (
    *("classname", "categoryname", "labelname", "label", "class", "category", "labels", "cls", "name"),
    *("categoryid", "classid", "labelid", "classindex", "classes", "classids", "categoryids"),
)
_SCORES = ("score", "confidence", "conf", "scores", "confidencescore", "probability", "prob")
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
_FOUR_CORNERS = "x1 y1 x2 y2 x3 y3 x4 y4"
# Each way to give a box: its columns, their order, and whether their names leave any doubt.
_BOXES: list[tuple[str, str, Certainty]] = [
    (_FOUR_CORNERS, "xywh", "certain"),
    *((names, "xyxy", "certain") for names in _CORNER_PAIRS),
    *((f"{point} {size}", "cxcywh", "certain") for point, size in product(_CENTRES, _SIZES)),
    *((f"{point} {size}", "xywh", "certain") for point, size in product(_TOP_LEFTS, _SIZES)),
    *((f"x y {size}", "xywh", "usual") for size in _SIZES),
    ("xyxy", "xyxy", "certain"),
    ("bbox", "xywh", "usual"),
    ("box", "xywh", "usual"),
    ("boxes", "xyxy", "usual"),
]
EXPECTED = "the image, the class and the box, such as `filename,class,xmin,ymin,xmax,ymax`, and `score` for predictions"


@dataclass(frozen=True)
class Roles:
    """Places of columns in a header; None for one that is absent."""

    image_id: int | None
    image_name: int | None
    classes: list[int]
    box: list[int]
    """Four columns, eight for corners, or one that holds lists."""
    order: str
    certainty: Certainty
    score: int | None
    crowd: int | None
    ignored: int | None
    area: int | None
    size: list[int]
    """The image's width and height, or neither."""

    @property
    def images(self) -> list[int]:
        return [column for column in (self.image_id, self.image_name) if column is not None]

    @property
    def used(self) -> list[int]:
        single = (self.score, self.crowd, self.ignored, self.area)
        return [
            *self.images,
            *self.classes,
            *self.box,
            *self.size,
            *(column for column in single if column is not None),
        ]


def find_roles(header: Sequence[str]) -> Roles | None:
    """None unless there are columns for the image, the class and the box."""
    places = {plain_name(name): column for column, name in reversed(list(enumerate(header)))}

    def first(*names: str) -> int | None:
        return next((places[name] for name in names if name in places), None)

    def all_of(names: str, prefix: str = "") -> list[int]:
        columns = [places[prefix + name] for name in names.split() if prefix + name in places]
        return columns if len(columns) == names.count(" ") + 1 else []

    boxes = ((all_of(form[0], prefix), form) for form in _BOXES for prefix in ("bbox", "box", "bb", ""))
    box, (_, order, certainty) = next((entry for entry in boxes if entry[0]), ([], _BOXES[0]))
    image_id, image_name = first(*IMAGE_IDS), first(*IMAGE_NAMES)
    if image_id is None and image_name is None:
        image_name = places.pop("name", None)
    classes = [places[name] for name in _CLASSES if name in places]
    if not box or not classes or (image_id is None and image_name is None):
        return None
    sizes = (all_of(names, prefix) for prefix in ("image", "img", "") for names in _SIZES)
    size = next((columns for columns in sizes if columns and columns[0] not in box), [])
    flags = first("iscrowd", "crowd", "isgroupof"), first("difficult", "ignore", "isdifficult")
    return Roles(image_id, image_name, classes, box, order, certainty, first(*_SCORES), *flags, first("area"), size)


def is_header(cells: Sequence[str]) -> bool:
    return len(cells) > 2 and find_roles(cells) is not None
