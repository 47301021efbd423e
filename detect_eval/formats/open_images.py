"""Open Images: its table of boxes, and the image-level labels and class hierarchy that its metric needs."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from detect_eval.data.contents import Contents, merge_images
from detect_eval.data.dataset import ANY_CLASS
from detect_eval.data.inputs import ImageTable, find_keys
from detect_eval.formats.columns import find_roles
from detect_eval.formats.csv_table import CSV, heading_in
from detect_eval.formats.delimited import read_table
from detect_eval.formats.format import Format, Preview
from detect_eval.formats.json_files import read_json
from detect_eval.formats.source import Source
from detect_eval.formats.tables import images_of, take_rows
from detect_eval.messages import InputError, examples
from detect_eval.options.reading import ReadingOptions


def _is_open_images(preview: Preview) -> bool:
    heading = heading_in(preview) if CSV.recognise(preview) else None
    return heading is not None and {"ImageID", "LabelName", "XMin"} <= set(heading.cells)


def read_open_images(source: Source) -> Contents:
    contents = CSV.read(source)
    return replace(contents, layout=replace(contents.layout, units="normalised"))


def with_labels_and_hierarchy(truth: Contents, options: ReadingOptions) -> Contents:
    """Apply the options `image_labels` and `class_hierarchy` to ground truth of any format."""
    if options.image_labels is not None:
        truth = _with_image_labels(truth, options.image_labels)
    if options.class_hierarchy is not None:
        ancestors = _ancestors(options.class_hierarchy, truth)
        truth = _with_boxes_copied(replace(truth, images=_with_labels_copied(truth.images, ancestors)), ancestors)
    return truth


def _with_image_labels(truth: Contents, path: Path) -> Contents:
    """Store the classes that were verified as present or absent in each image.

    Images that have labels but no boxes are added, unless the ground truth already lists all its images.
    """

    def is_header(cells: list[str]) -> bool:
        roles = find_roles(cells)
        return bool(roles.images and roles.classes) and roles.score is not None and not roles.box

    table = read_table(path, is_header, "ImageID, LabelName and Confidence, and no box")
    roles = find_roles(table.header)
    present = table.numbers(roles.score or 0)
    problem = "the confidence is neither 1 nor 0. Give the labels that people verified, not machine-generated ones."
    table.origin.refuse((present != 0) & (present != 1), problem)
    image, labelled = images_of(table, roles)
    index = find_keys(list(map(str, labelled.ids)), [Path(name).stem for name in truth.images.labels])
    if len(truth.images) and (index < 0).all():
        raise InputError(
            f"{path}: none of its images ({examples(labelled.ids)}) is in {truth.origin.name}, which has "
            f"{examples(truth.images.labels)}. Give the labels of the same split.",
            code="no-common-images",
        )
    images = truth.images
    if not images.complete and len(new := np.flatnonzero(index < 0)):
        images, (renumbering, added) = merge_images(
            [images, ImageTable(ids=[labelled.ids[row] for row in new.tolist()])]
        )
        index = np.append(renumbering, np.int32(-1))[index]
        index[new] = added
        truth = replace(truth, image=renumbering[truth.image])
    # Absent and present classes by image; the last list takes those of images that are not evaluated.
    lists: list[list[list[str]]] = [[[] for _ in range(len(images) + 1)] for _ in range(2)]
    for flag, row, name in zip(present.tolist(), index[image].tolist(), table.columns[roles.classes[0]], strict=True):
        lists[int(flag)][row].append(name)
    fields = {**images.fields, "neg_category_ids": lists[0][:-1], "pos_category_ids": lists[1][:-1]}
    return replace(truth, images=replace(images, fields=fields))


class _Class(msgspec.Struct, rename={"name": "LabelName", "children": "Subcategory"}):
    name: str
    children: list["_Class"] = []


def _ancestors(path: Path, truth: Contents) -> dict[str, list[str]]:
    """Return each class's ancestors, without the root. A class may have several parents. "Part" links are ignored."""
    root = read_json(path, _Class, "Open Images' class hierarchy")
    ancestors: dict[str, set[str]] = {}
    waiting: list[tuple[_Class, tuple[str, ...]]] = [(child, ()) for child in root.children]
    for node, above in waiting:
        ancestors.setdefault(node.name, set()).update(above)
        waiting += [(child, (*above, node.name)) for child in node.children]
    if ancestors.keys().isdisjoint(truth.classes.labels):
        raise InputError(
            f"{path}: none of its classes ({examples(list(ancestors))}) is in {truth.origin.name}, which has "
            f"{examples(truth.classes.labels)}. Call the classes the same in both.",
            code="no-common-classes",
        )
    return {name: sorted(above - {name}) for name, above in ancestors.items()}


def _with_labels_copied(images: ImageTable, ancestors: dict[str, list[str]]) -> ImageTable:
    """Copy positive labels to their ancestors (a cat is an animal), and negative ones to their descendants."""
    descendants: dict[str, list[str]] = {}
    for name, above in ancestors.items():
        for ancestor in above:
            descendants.setdefault(ancestor, []).append(name)
    fields = dict(images.fields)
    for key, implied in (("pos_category_ids", ancestors), ("neg_category_ids", descendants)):
        if key in fields:
            fields[key] = [
                names and sorted(set(names).union(*(implied.get(name, ()) for name in names))) for names in fields[key]
            ]
    return replace(images, fields=fields)


def _with_boxes_copied(truth: Contents, ancestors: dict[str, list[str]]) -> Contents:
    """Follow each box with a copy for each ancestor of its class, and add the ancestors to the classes."""
    classes = truth.classes
    added = sorted({above for name in classes.labels for above in ancestors.get(name, ())} - set(classes.labels))
    names = [*classes.labels, *added]
    ids = classes.ids and [*classes.ids, *range(max(classes.ids) + 1, max(classes.ids) + 1 + len(added))]
    indices = dict(zip(names, range(len(names)), strict=True))
    # The last entry serves regions, whose label is -1.
    copies = [[indices[each] for each in (name, *ancestors.get(name, ()))] for name in classes.labels] + [[ANY_CLASS]]
    rows = np.repeat(np.arange(len(truth.label)), np.array(list(map(len, copies)))[truth.label])
    label = np.fromiter(chain.from_iterable(map(copies.__getitem__, truth.label.tolist())), np.int32)
    return replace(take_rows(truth, rows), label=label, classes=replace(classes, ids=ids, names=names))


OPEN_IMAGES = Format(recognise=_is_open_images, read=read_open_images, filter=CSV.filter)
