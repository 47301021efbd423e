"""The table of formats that can be filtered."""

from collections.abc import Callable

from detect_eval.arrays import Bools
from detect_eval.data.inputs import Origin, Predictions
from detect_eval.formats.filters import Copies, filter_createml, filter_csv, filter_records, filter_text
from detect_eval.formats.parquet import filter_parquet
from detect_eval.formats.voc import filter_voc
from detect_eval.messages import InputError

FILTERS: dict[str, Callable[[Origin, Bools], Copies]] = {
    **dict.fromkeys(("coco", "json-rows"), filter_records),
    **dict.fromkeys(("yolo", "text", "kitti", "dota", "voc-results"), filter_text),
    **dict.fromkeys(("csv", "open-images"), filter_csv),
    "parquet": filter_parquet,
    "createml": filter_createml,
    "voc": filter_voc,
}


def filtered_files(predictions: Predictions, keep: Bools) -> Copies:
    if predictions.format not in FILTERS:
        raise InputError(
            f"{predictions.origin.name}: {predictions.format} files cannot be filtered, since their shapes may belong "
            f"together. Save the predictions in one of these formats: {', '.join(FILTERS)}."
        )
    return FILTERS[predictions.format](predictions.origin, keep)
