"""The stand-in for pycocotools' `COCO`."""

import copy
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np

from detect_eval.coco.columns import Columns
from detect_eval.coco.original import OriginalCOCO, Unsupported, overrides, quietly
from detect_eval.formats.json_files import DECODING_ERRORS

_BUILT_ON_DEMAND = ("dataset", "anns", "imgToAnns", "catToImgs")


@dataclass(frozen=True, eq=False)
class _Pending:
    """What was loaded, before any annotation dict has been built."""

    header: dict[str, Any]
    """The `dataset` to be, with None for its annotations."""
    source: Any
    """The annotations as JSON text, or results as a list or an array. Files may be deleted, so the text is kept."""
    columns: Columns | None
    """None for a list, whose dicts the caller can still change."""
    is_results: bool

    def build(self) -> Any:
        """Return the pycocotools object for the same input."""
        records = json.loads(bytes(self.source)) if isinstance(self.source, bytes | msgspec.Raw) else self.source
        built = OriginalCOCO()
        with quietly():
            if self.is_results:
                records = built.loadNumpyAnnotations(records) if isinstance(records, np.ndarray) else records
                # The image ids were checked on loading.
                built.dataset, built.imgs = self.header, dict.fromkeys(record["image_id"] for record in records)
                built = OriginalCOCO.loadRes(built, records)
                built.dataset.update(self.header, annotations=records)
            else:
                built.dataset = self.header | {"annotations": records}
                built.createIndex()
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

    _pending: _Pending | None = None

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
            COCO results. pycocotools adds "id", "area" and other keys to the dicts of a list. Here that happens when
            the returned object's dicts are first used.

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
        return self._built.dataset

    @cached_property
    def anns(self) -> Any:
        """The annotations by id."""
        return self._built.anns

    @cached_property
    def imgToAnns(self) -> Any:
        """The annotations of each image id."""
        return self._built.imgToAnns

    @cached_property
    def catToImgs(self) -> Any:
        """For each category id, the image id of each of its annotations."""
        return self._built.catToImgs

    @cached_property
    def _built(self) -> Any:
        if self._pending is None:
            return SimpleNamespace(dataset={}, anns={}, imgToAnns=defaultdict(list), catToImgs=defaultdict(list))
        built, self._pending = self._pending.build(), None
        return built

    def _defer(self, pending: _Pending) -> None:
        self._pending = pending
        self.imgs = {image["id"]: image for image in pending.header["images"]}
        self.cats = {category["id"]: category for category in pending.header["categories"]}
        for name in _BUILT_ON_DEMAND:
            delattr(self, name)


def annotation_columns(coco: Any, image_ids: Sequence[Any], names: Sequence[str]) -> Columns:
    """Return the named fields of the annotations that pycocotools would evaluate for these images, and perhaps others.

    Results that were never built have no "id", and an "area" only if it is that of their "bbox".
    """
    if overrides(coco, "getAnnIds", "loadAnns", "annToRLE"):
        raise Unsupported
    if pending := _untouched(coco):
        with suppress(Unsupported):
            return _pending_columns(pending, names)
    return Columns.of_dicts(coco.loadAnns(coco.getAnnIds(imgIds=image_ids)) if len(image_ids) else [], names)


def _pending_columns(pending: _Pending, names: Sequence[str]) -> Columns:
    needed = set(names)
    if pending.is_results:
        # As in `loadRes`: the first result decides whether areas are those of the boxes or of the masks.
        first = pending.source[0] if pending.columns is None else pending.columns.fields
        needed -= {"id", "area"}
        if "bbox" in first or "segmentation" not in needed:
            needed.add("bbox")
    columns = pending.columns or Columns.of_dicts(pending.source, needed)
    if not needed <= columns.fields.keys():
        raise Unsupported
    fields = {name: columns.fields[name] for name in needed}
    if pending.is_results and "bbox" in fields:
        if fields["bbox"].shape[1] != 4:
            raise Unsupported
        fields["area"] = fields["bbox"][:, 2] * fields["bbox"][:, 3]
    return replace(columns, fields=fields)


def _untouched(coco: Any) -> _Pending | None:
    return coco._pending if isinstance(coco, COCO) and vars(coco).keys().isdisjoint(_BUILT_ON_DEMAND) else None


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
    columns = Columns.of_json(parts["annotations"])
    # pycocotools looks annotations up by id, so of two with one id it evaluates the second twice.
    if "id" not in columns.fields or has_repeats(columns.fields["id"]):
        raise Unsupported
    return _Pending(header, parts["annotations"], columns, is_results=False)


def _read_results(source: Any, truth: dict[str, Any], image_ids: set[Any]) -> _Pending:
    columns = None
    if isinstance(source, str | os.PathLike):
        source = Path(source).read_bytes()
        columns = Columns.of_json(source)
    elif type(source) is np.ndarray:
        source = source.copy()
        columns = Columns.of_array(source)
    elif type(source) is list and source and "caption" not in source[0]:
        source = list(source)
    else:
        raise Unsupported
    used = set(columns.images.distinct) if columns else {result["image_id"] for result in source}
    keys = columns.fields if columns else source[0]
    if not (used and used <= image_ids and "categories" in truth and ("bbox" in keys or "segmentation" in keys)):
        raise Unsupported
    header = {
        "info": copy.deepcopy(truth.get("info", {})),
        "images": list(truth["images"]),
        "categories": copy.deepcopy(truth["categories"]),
        "annotations": None,
    }
    return _Pending(header, source, columns, is_results=True)


def has_repeats(ids: Any) -> bool:
    """Return whether a number occurs twice in an array."""
    return bool((np.diff(np.sort(ids)) == 0).any())
