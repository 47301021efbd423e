"""CreateML: a JSON list of images, whose boxes have a centre and a size."""

import msgspec

from detect_eval.arrays import Bools
from detect_eval.data.contents import Contents
from detect_eval.data.inputs import Predictions
from detect_eval.formats.drawn_shapes import DrawnShapes, box_from_centre
from detect_eval.formats.format import Copies, Format, Preview, check_count, files_of
from detect_eval.formats.json_files import read_json
from detect_eval.formats.json_filter import JsonText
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


def is_createml(preview: Preview) -> bool:
    lists, names = preview.keys & {"annotations", "annotation"}, preview.keys & {"image", "imagefilename"}
    return bool(lists and names) and ("coordinates" in preview.keys or preview.keys == lists | names)


def read_createml(source: Source) -> Contents:
    shapes = DrawnShapes("box")
    for path in map(source.path_of, source.files(".json")):
        for number, image in enumerate(read_json(path, list[_Image], "CreateML JSON"), 1):
            if not (name := image.image or image.imagefilename):
                raise InputError(
                    f'{path}, record {number}: there is no "image". Add the name of the image file.',
                    code="invalid-record",
                )
            shapes.start_image(name, None, None, f"{path}, image {name!r}")
            for box in image.annotations or image.annotation or ():
                score = box.score if box.confidence is None else box.confidence
                shapes.add_box(box.label, box_from_centre(*msgspec.structs.astuple(box.coordinates)), score)
    return shapes.contents(source, complete=False)


def filter_createml(predictions: Predictions, keep: Bools) -> Copies:
    row = 0
    for path in files_of(predictions, ".json"):
        text = JsonText(path)
        images = map(text.entries, text.records())
        lists = [text.items(image.get("annotations")) or text.items(image.get("annotation")) for image in images]
        yield path, text.without(lists, keep[row:])
        row += sum(map(len, lists))
    check_count(row, keep, predictions.origin.name)


CREATEML = Format(recognise=is_createml, read=read_createml, filter=filter_createml)
