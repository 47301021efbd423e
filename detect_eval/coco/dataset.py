"""The stand-in for pycocotools' `COCO`."""

import copy
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np

from detect_eval.coco.columns import ANNOTATION_FIELDS, RESULT_FIELDS, Columns
from detect_eval.coco.original import OriginalCOCO, Unsupported, overrides, quietly
from detect_eval.formats.json_files import DECODING_ERRORS

_BUILT_ON_DEMAND = ("dataset", "anns", "imgToAnns", "catToImgs")


@dataclass(eq=False)
class _Pending:
    """What was loaded, before any annotation dict has been built. Shallow copies of a `COCO` share it."""

    header: dict[str, Any]
    """The future `dataset`, with None for its annotations."""
    source: Any
    """The annotations as JSON text, or results as an array. The text is kept, since the file may be deleted."""
    columns: Columns | None
    """None once the dicts have been built."""
    is_results: bool

    @cached_property
    def built(self) -> Any:
        """The pycocotools object for the same input."""
        built = OriginalCOCO()
        with quietly():
            is_array = isinstance(self.source, np.ndarray)
            records = built.loadNumpyAnnotations(self.source) if is_array else json.loads(bytes(self.source))
            if self.is_results:
                # The image ids were checked on loading.
                built.dataset, built.imgs = self.header, dict.fromkeys(record["image_id"] for record in records)
                built = OriginalCOCO.loadRes(built, records)
                # Which keys of the header results have depends on pycocotools' version.
                built.dataset.update({key: self.header[key] for key in built.dataset}, annotations=records)
            else:
                built.dataset = self.header | {"annotations": records}
                built.createIndex()
        self.source = self.columns = None
        return built


class COCO(OriginalCOCO):  # type: ignore[misc]
    """A pycocotools `COCO` that builds its annotation dicts only when they are first used.

    `COCOeval` reads the annotations as columns, and so never needs the dicts. Once `dataset`, `anns`, `imgToAnns` or
    `catToImgs` has been read or assigned, the dicts are what is evaluated, with any changes made to them.

    Parameters
    ----------
    annotation_file : str or path, optional
        A COCO annotation file. Without one the object is empty.
    """

    _pending: _Pending

    def __init__(self, annotation_file: str | os.PathLike[str] | None = None) -> None:
        OriginalCOCO.__init__(self)
        if annotation_file is not None:
            try:
                if overrides(self, "createIndex"):
                    raise Unsupported
                self._defer(_read_annotations(annotation_file))
            except Unsupported:
                OriginalCOCO.__init__(self, annotation_file)

    def loadRes(self, resFile: Any) -> Any:
        """Load a detector's results.

        Parameters
        ----------
        resFile : str, path, list of dict or ndarray of shape (N, 7)
            COCO results. A file or an array is fastest. A list is loaded by pycocotools, which adds keys to its dicts.

        Returns
        -------
        COCO
        """
        # Programs also call `COCO.loadRes(truth, results)` on pycocotools' own objects.
        header = _header(self)
        try:
            pending = _read_results(resFile, header, set(self.getImgIds()))
        except Unsupported:
            truth = SimpleNamespace(dataset=header, getImgIds=self.getImgIds)
            truth.loadNumpyAnnotations = self.loadNumpyAnnotations
            return OriginalCOCO.loadRes(truth, os.fspath(resFile) if isinstance(resFile, os.PathLike) else resFile)
        results = COCO()
        results._defer(pending)
        return results

    def getCatIds(self, *filters: Any, **named_filters: Any) -> Any:
        """Return the ids of the categories that pass the filters `catNms`, `supNms` and `catIds`."""
        return OriginalCOCO.getCatIds(SimpleNamespace(dataset=_header(self)), *filters, **named_filters)

    @cached_property
    def dataset(self) -> Any:
        """The content of the file."""
        return self._pending.built.dataset

    @cached_property
    def anns(self) -> Any:
        """The annotations by id."""
        return self._pending.built.anns

    @cached_property
    def imgToAnns(self) -> Any:
        """The annotations of each image id."""
        return self._pending.built.imgToAnns

    @cached_property
    def catToImgs(self) -> Any:
        """For each category id, the image id of each of its annotations."""
        return self._pending.built.catToImgs

    def _defer(self, pending: _Pending) -> None:
        self._pending = pending
        self.imgs = {image["id"]: image for image in pending.header["images"]}
        self.cats = {category["id"]: category for category in pending.header["categories"]}
        for name in _BUILT_ON_DEMAND:
            delattr(self, name)


def annotation_columns(coco: Any, image_ids: Sequence[Any], names: Sequence[str]) -> Columns:
    """Return the named fields of the annotations that pycocotools would evaluate for these images, and perhaps others.

    Results that were never built have no "id", and no "area" if it is that of their masks.
    """
    if overrides(coco, "getAnnIds", "loadAnns", "annToRLE"):
        raise Unsupported
    if (pending := _untouched(coco)) and (columns := pending.columns):
        missing = set(names) - columns.fields.keys()
        if missing <= ({"id", "area"} if pending.is_results else set()):
            return replace(columns, fields={name: columns.fields[name] for name in names if name not in missing})
    return Columns.of_dicts(coco.loadAnns(coco.getAnnIds(imgIds=image_ids)) if len(image_ids) else [], names)


def _untouched(coco: Any) -> _Pending | None:
    """Return what was loaded, unless the dicts have been read or assigned."""
    pending: _Pending | None = getattr(coco, "_pending", None)
    is_untouched = isinstance(pending, _Pending) and pending.columns and vars(coco).keys().isdisjoint(_BUILT_ON_DEMAND)
    return pending if is_untouched else None


def _header(coco: Any) -> Any:
    """Return `coco.dataset` for all uses but its annotations, without building those."""
    pending = _untouched(coco)
    return pending.header if pending else coco.dataset


def _read_annotations(path: str | os.PathLike[str]) -> _Pending:
    try:
        parts = msgspec.json.decode(Path(path).read_bytes(), type=dict[str, msgspec.Raw])
        header = {key: None if key == "annotations" else msgspec.json.decode(part) for key, part in parts.items()}
    except DECODING_ERRORS:
        raise Unsupported from None
    if not parts.keys() >= {"images", "categories", "annotations"}:
        raise Unsupported
    columns = Columns.of_json(parts["annotations"], ANNOTATION_FIELDS)
    # pycocotools looks annotations up by id, so of two with one id it evaluates the second twice.
    if "id" not in columns.fields or has_repeats(columns.fields["id"]):
        raise Unsupported
    return _Pending(header, parts["annotations"], columns, is_results=False)


def _read_results(source: Any, truth: dict[str, Any], image_ids: set[Any]) -> _Pending:
    if isinstance(source, str | os.PathLike):
        source = Path(source).read_bytes()
        columns = _with_derived_fields(Columns.of_json(source, RESULT_FIELDS))
    elif type(source) is np.ndarray:
        source = source.copy()
        columns = Columns.of_array(source)
    else:
        raise Unsupported
    if not image_ids.issuperset(columns.images.distinct) or "categories" not in truth:
        raise Unsupported
    header = {
        "info": copy.deepcopy(truth.get("info", {})),
        "images": list(truth["images"]),
        "categories": copy.deepcopy(truth["categories"]),
        "annotations": None,
    }
    return _Pending(header, source, columns, is_results=True)


def _with_derived_fields(results: Columns) -> Columns:
    """Add what pycocotools' `loadRes` derives from the first of a box, a mask and keypoints that the results have."""
    fields = dict(results.fields)
    if "bbox" not in fields and "segmentation" not in fields:
        if "keypoints" not in fields:
            raise Unsupported
        x, y = fields["keypoints"][:, 0::3], fields["keypoints"][:, 1::3]
        fields["bbox"] = np.column_stack([x.min(axis=1), y.min(axis=1), np.ptp(x, axis=1), np.ptp(y, axis=1)])
    if "bbox" in fields:
        fields["area"] = fields["bbox"][:, 2] * fields["bbox"][:, 3]
    return replace(results, fields=fields)


def has_repeats(ids: Any) -> bool:
    """Return whether a number occurs twice in an array."""
    return bool((np.diff(np.sort(ids)) == 0).any())
