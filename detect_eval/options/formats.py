"""The table of formats. It lives among the options because its names are the values of --truth-format."""

from typing import Literal, NamedTuple


class FormatEntry(NamedTuple):
    syntaxes: tuple[Literal["json", "xml", "parquet", "text"], ...]
    """The kinds of file that the format is written in."""
    definition: str
    """Its `Format`, as "module.CONSTANT" in `detect_eval.formats`. The module is imported only when it is needed."""


# A source has the first format of its syntax that recognises it, so specific formats come before general ones.
FORMATS = {
    "coco": FormatEntry(("json",), "coco.COCO"),
    "ultralytics-ndjson": FormatEntry(("json",), "ultralytics_ndjson.ULTRALYTICS_NDJSON"),
    "via": FormatEntry(("json", "text"), "via.VIA"),
    "geojson": FormatEntry(("json",), "geojson.GEOJSON"),
    "crowdhuman": FormatEntry(("json",), "crowdhuman.CROWDHUMAN"),
    "labelme": FormatEntry(("json",), "labelme.LABELME"),
    "label-studio": FormatEntry(("json",), "label_studio.LABEL_STUDIO"),
    "createml": FormatEntry(("json",), "createml.CREATEML"),
    "json-rows": FormatEntry(("json",), "json_rows.JSON_ROWS"),
    "cvat": FormatEntry(("xml",), "cvat.CVAT"),
    "voc": FormatEntry(("xml",), "voc.VOC"),
    "parquet": FormatEntry(("parquet",), "parquet.PARQUET"),
    "kaggle": FormatEntry(("text",), "kaggle.KAGGLE"),
    "open-images": FormatEntry(("text",), "open_images.OPEN_IMAGES"),
    "csv": FormatEntry(("text",), "csv_table.CSV"),
    "wider-face": FormatEntry(("text",), "wider_face.WIDER_FACE"),
    "xywhr": FormatEntry(("text",), "text.XYWHR"),
    "yolo": FormatEntry(("text",), "yolo.YOLO"),
    "dota": FormatEntry(("text",), "text.DOTA"),
    "visdrone": FormatEntry(("text",), "mot.VISDRONE"),
    "mot": FormatEntry(("text",), "mot.MOT"),
    "kitti": FormatEntry(("text",), "text.KITTI"),
    "voc-results": FormatEntry(("text",), "text.VOC_RESULTS"),
    "text": FormatEntry(("text",), "text.TEXT"),
}
