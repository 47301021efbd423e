"""The annotations that `COCOeval.params` selects, as the `Dataset` that the matcher takes."""

import re
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, stable_order
from detect_eval.coco.dataset import annotation_columns, has_repeats
from detect_eval.coco.original import Unsupported
from detect_eval.data.contents import segment_column
from detect_eval.data.dataset import Dataset, Detections, Images, Objects
from detect_eval.data.inputs import distinct_names

_SHAPE_FIELDS = {"bbox": ["bbox"], "segm": ["segmentation"], "keypoints": ["bbox", "keypoints"]}
# No `null`, `[]` or `[[]]` takes more bytes than this, however it is indented.
_LONGEST_EMPTY_JSON = 100
_DIGIT = re.compile(rb"\d")
_COMPARED = (
    "images.sizes",
    *(f"objects.{name}" for name in ("image", "label", "box", "keypoints", "crowd", "ignored", "area")),
    *(f"predictions.{name}" for name in ("image", "label", "box", "keypoints", "score")),
)


class Malformed(Unsupported):
    """pycocotools accepts this input, but its numbers for it are not to be trusted. The message says why."""


@dataclass(frozen=True, eq=False)
class Selection:
    """Both inputs, as pycocotools reads them."""

    dataset: Dataset
    prediction_area: Floats | None
    """The area that puts each prediction in a size range. None if that is the area of its mask."""
    miscounted_ids: str | None
    """The input that has annotation ids which pycocotools miscounts, if there is one."""

    def has_same_numbers(self, other: "Selection") -> bool:
        """Return whether both hold the same annotations. Masks are not compared, since pycocotools rewrites them."""
        for column in map(attrgetter, _COMPARED):
            own, others = column(self.dataset), column(other.dataset)
            if (own is None) != (others is None) or not (own is None or np.array_equal(own, others, equal_nan=True)):
                return False
        return True


def select(truth: Any, predictions: Any, params: Any) -> Selection:
    """Return the annotations of the images and categories in `params`. Raises `Unsupported`."""
    if params.iouType not in _SHAPE_FIELDS:
        raise Unsupported
    shape_fields = _SHAPE_FIELDS[params.iouType]
    flags = ["iscrowd", "num_keypoints"] if params.iouType == "keypoints" else ["iscrowd"]
    true = _selected(truth, "cocoGt", params, ["id", "area", *flags, *shape_fields])
    predicted = _selected(predictions, "cocoDt", params, ["id", "area", "score", *shape_fields])

    crowd = true["iscrowd"] != 0
    ignored = crowd | (true["num_keypoints"] == 0) if params.iouType == "keypoints" else crowd
    images = [truth.imgs.get(key, {}) for key in params.imgIds]
    names = [str(truth.cats.get(key, {}).get("name", key)) for key in params.catIds] if params.useCats else ["object"]
    sizes = _sizes(images)
    if params.iouType == "segm":
        # pycocotools rasterises each input's polygons at that input's own image sizes.
        own_images = [predictions.imgs.get(key, image) for key, image in zip(params.imgIds, images, strict=True)]
        if not np.array_equal(sizes, _sizes(own_images), equal_nan=True):
            raise Unsupported
    dataset = Dataset(
        classes=tuple(distinct_names(names, params.catIds)),
        images=Images(
            ids=params.imgIds,
            names=[str(image.get("file_name", key)) for key, image in zip(params.imgIds, images, strict=True)],
            sizes=sizes,
        ),
        objects=Objects(**_shared_columns(true), crowd=crowd, ignored=ignored, area=true["area"]),
        predictions=Detections(**_shared_columns(predicted), score=predicted["score"]),
    )
    ids = {"cocoGt": true["id"], "cocoDt": predicted.get("id", np.zeros(0))}
    miscounted = next((name for name, own in ids.items() if (own <= 0).any() or has_repeats(own)), None)
    return Selection(dataset, predicted.get("area"), miscounted)


def _sizes(images: list[dict[str, Any]]) -> Floats:
    try:
        return np.array([(image.get("width"), image.get("height")) for image in images], np.float64).reshape(-1, 2)
    except (TypeError, ValueError):
        raise Unsupported from None


def _selected(coco: Any, input_name: str, params: Any, names: list[str]) -> dict[str, NDArray[Any]]:
    """Return the fields of the selected annotations, with their "image" and "label" indices, sorted by image."""
    columns = annotation_columns(coco, params.imgIds, names)
    image, label = columns.images.index_in(params.imgIds), columns.categories.index_in(params.catIds)
    fields = {"image": image, "label": label if params.useCats else np.zeros_like(label), **columns.fields}
    if len(image) == 0:
        return fields | {name: np.zeros((0, 4) if name == "bbox" else 0) for name in names if name != "keypoints"}

    # Without categories, pycocotools orders an image's annotations by category. That order breaks ties.
    key = image if params.useCats else image.astype(np.int64) * len(params.catIds) + label
    rows = np.flatnonzero((image >= 0) & (label >= 0))
    if len(rows) < len(key) or (np.diff(key) < 0).any():
        rows = rows.take(stable_order(key.take(rows)))
        fields = {name: column.take(rows, axis=0) for name, column in fields.items()}
    _check(fields, input_name, params)
    return fields


def _check(fields: dict[str, NDArray[Any]], input_name: str, params: Any) -> None:
    def refuse(name: str, faulty: Bools, problem: str) -> None:
        if faulty.any():
            image_id = params.imgIds[fields["image"][np.nonzero(faulty)[0][0]]]
            raise Malformed(f"{input_name}: the {name!r} of an annotation of image {image_id!r} {problem}.")

    if "bbox" in fields and fields["bbox"].shape[1] != 4:
        raise Unsupported
    if "iscrowd" in fields and not np.isin(fields["iscrowd"], (0, 1)).all():
        raise Unsupported
    if "keypoints" in fields and fields["keypoints"].shape[1] != 3 * np.size(params.kpt_oks_sigmas):
        raise Unsupported
    # For a missing mask the matcher would use the box, where pycocotools fails.
    if "segmentation" in fields and not all(map(_is_filled, fields["segmentation"].tolist())):
        raise Unsupported
    for name in sorted(fields, key=lambda name: name == "area"):  # An area may only be wrong because of its box.
        if fields[name].dtype == np.float64:
            refuse(name, ~np.isfinite(fields[name]), "is missing, NaN or infinite")
    if "bbox" in fields:
        refuse("bbox", np.minimum(fields["bbox"][:, 2], fields["bbox"][:, 3]) < 0, "has a negative width or height")
    if "area" in fields:
        refuse("area", fields["area"] < 0, "is negative")


def _is_filled(segmentation: Any) -> bool:
    if isinstance(segmentation, Raw):
        return len(segmentation) > _LONGEST_EMPTY_JSON or _DIGIT.search(memoryview(segmentation)) is not None
    return isinstance(segmentation, dict) or (isinstance(segmentation, list) and any(map(np.size, segmentation)))


def _shared_columns(fields: dict[str, NDArray[Any]]) -> dict[str, Any]:
    """Return the columns that `Objects` and `Detections` have in common."""
    count = len(fields["image"])
    columns: dict[str, Any] = {"image": fields["image"], "label": fields["label"]}
    columns["box"] = fields["bbox"] if "bbox" in fields else np.zeros((count, 4))
    if "segmentation" in fields:
        columns["segments"] = segment_column(fields["segmentation"].tolist())
    if "keypoints" in fields and count:
        columns["keypoints"] = fields["keypoints"].reshape(count, -1, 3)
    return columns
