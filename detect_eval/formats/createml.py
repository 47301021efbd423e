"""CreateML: a JSON list of images, whose boxes have a centre and a size."""

import msgspec

from detect_eval.data.contents import Contents
from detect_eval.formats.drawn_shapes import DrawnShapes, box_about
from detect_eval.formats.json_files import read_json
from detect_eval.formats.source import Source
from detect_eval.messages import InputError


class _Coordinates(msgspec.Struct, gc=False):
    x: float
    y: float
    width: float
    height: float


class _Box(msgspec.Struct, gc=False):
    label: str | int
    coordinates: _Coordinates
    confidence: float | None = None
    score: float | None = None


class _Image(msgspec.Struct, gc=False):
    """Apple's app and its documentation spell the two keys differently."""

    image: str | None = None
    imagefilename: str | None = None
    annotations: list[_Box] | None = None
    annotation: list[_Box] | None = None


def read_createml(source: Source) -> Contents:
    shapes = DrawnShapes(source, "box")
    files = source.files(".json")
    for path in map(source.path_of, files):
        for number, image in enumerate(read_json(path, list[_Image], "CreateML JSON"), 1):
            if not (name := image.image or image.imagefilename):
                raise InputError(f'{path}, record {number}: there is no "image". Add the name of the image file.')
            shapes.start_image(name, None, None, f"{path}, image {name!r}")
            for box in image.annotations or image.annotation or ():
                score = box.score if box.confidence is None else box.confidence
                shapes.add_box(box.label, box_about(*msgspec.structs.astuple(box.coordinates)), score)
    return shapes.contents(complete=False)
