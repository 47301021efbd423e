"""What the workers do: read Parquet in pieces, plan the join, regroup the rows by image, and match."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

from detect_eval.arrays import Ints, blocks, descending_order, offsets
from detect_eval.data.contents import Contents, as_predictions, concatenate
from detect_eval.data.dataset import Dataset, Detections
from detect_eval.data.inputs import ClassTable
from detect_eval.formats import load_ground_truth
from detect_eval.formats.parquet import SUFFIXES, arrow_contents, reading_parquet
from detect_eval.formats.source import Source, suffix_of
from detect_eval.formats.tables import take_rows
from detect_eval.joining import JoinPlan, plan_join
from detect_eval.matching.lanes import Matching
from detect_eval.matching.preparation import match_under_protocol
from detect_eval.matching.second_pass import with_stored_overlaps
from detect_eval.messages import InputError, mention
from detect_eval.options.reading import ReadingOptions
from detect_eval.options.run import Options


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one file."""

    path: str
    row_groups: range
    first_in_file: int
    """The index of its first row in the file."""
    first_row: int
    """The same among the rows of all files."""

    def read(self, options: ReadingOptions) -> Contents:
        # Messages count rows from the piece's start, so they say where that is.
        name = f"{self.path} (after its first {self.first_in_file:,} rows)" if self.first_in_file else self.path
        with reading_parquet(self.path), pyarrow.OSFile(self.path) as stream:
            table = pyarrow.parquet.ParquetFile(stream).read_row_groups(self.row_groups, use_threads=False)
        return arrow_contents(table, name, options.fields)


def pieces_of(path: Path, options: ReadingOptions, rows_per_piece: int) -> list[Piece]:
    """Divide a Parquet file, or a folder of them, into pieces of about `rows_per_piece` rows."""
    source = Source(path, False, options)
    if not source.is_folder and suffix_of(path.name) not in SUFFIXES and source.stated_format != "parquet":
        fix = " takes a Parquet file, or a folder of them. Convert it, or run without."
        raise InputError(f"{path}: ", mention("scheduler"), fix, code="not-on-cluster")
    pieces, first_row = [], 0
    for name in map(source.path_of, source.files(*SUFFIXES)):
        with reading_parquet(name), pyarrow.OSFile(name) as stream:
            footer = pyarrow.parquet.read_metadata(stream)
        edges = offsets(np.array([footer.row_group(n).num_rows for n in range(footer.num_row_groups)], np.int64))
        for groups in blocks(edges, rows_per_piece):
            start = int(edges[groups.start])
            if edges[groups.stop] > start:
                pieces.append(Piece(name, range(groups.start, groups.stop), start, first_row + start))
        first_row += footer.num_rows
    return pieces


@dataclass(frozen=True, eq=False)
class Survey:
    """What joining needs to know of one piece."""

    sample: Contents
    """All its images and classes, with the most confident rows of each image and a row of each class."""
    rows_per_image: Ints
    flat_boxes: int
    score_range: tuple[float, float]


def survey(piece: Piece, options: Options, sample_rows: int) -> Survey:
    """Read a piece, and keep about `sample_rows` of its rows."""
    contents = piece.read(options)
    predictions = as_predictions(contents, "parquet", options)
    rows = predictions.rows
    rows_per_image = np.bincount(rows.image, minlength=len(contents.images))
    order, _ = descending_order(rows.score, rows.image)
    rank = np.arange(len(rows)) - np.repeat(offsets(rows_per_image)[:-1], rows_per_image)
    per_image = len(rows) if len(rows) <= sample_rows else max(sample_rows // len(rows_per_image), 1)
    chosen = np.union1d(order[rank < per_image], np.unique(rows.label, return_index=True)[1])
    return Survey(take_rows(contents, chosen), rows_per_image, predictions.flat_boxes, predictions.score_range)


@dataclass(frozen=True, eq=False)
class Partitioning:
    """The images, split into consecutive partitions with about equally many predictions."""

    edges: Ints
    """Where each partition starts, and last where they all end."""
    partitions_of_piece: list[list[int]]
    """For each piece, the partitions that it has rows for."""


def plan(
    truth: Any, surveys: Sequence[Survey], name: str, options: Options, rows_per_partition: int
) -> tuple[JoinPlan, Dataset, Partitioning]:
    """Decide the join once for all workers. The data set has the objects and, as yet, only a sample of predictions."""
    truth = load_ground_truth(truth, options)
    _refuse_shared_frames(surveys, name)
    # A small piece may hold only numbers under 1. The whole is normalised only if every piece is.
    layout = min((each.sample.layout for each in surveys), key=lambda layout: layout.normalised)
    sample = replace(
        as_predictions(
            concatenate([replace(each.sample, layout=layout) for each in surveys], name), "parquet", options
        ),
        flat_boxes=sum(each.flat_boxes for each in surveys),
        score_range=(min(each.score_range[0] for each in surveys), max(each.score_range[1] for each in surveys)),
    )
    join_plan = plan_join(truth, sample, options, max_distance=options.max_distance, metadata=options.image_metadata)

    keys = [key for each in surveys for key in each.sample.images.ids]
    image = join_plan.predictions.images.for_keys(keys, sample)
    rows = np.concatenate([each.rows_per_image for each in surveys])
    work = np.bincount(image[image >= 0], rows[image >= 0], minlength=len(join_plan.images)).astype(np.int64)
    edges = np.array([0, *(block.stop for block in blocks(offsets(work), rows_per_partition))])
    partition = np.searchsorted(edges, image, side="right") - 1
    by_piece = np.split(partition, np.cumsum([len(each.rows_per_image) for each in surveys])[:-1])
    partitioning = Partitioning(edges, [np.unique(of_piece[of_piece >= 0]).tolist() for of_piece in by_piece])
    return join_plan, join_plan.apply(truth, sample, keep_segments=options.needs_segments), partitioning


def _refuse_shared_frames(surveys: Sequence[Survey], name: str) -> None:
    """Refuse videos in different pieces that use the same frame numbers, which would otherwise be merged."""
    video_of: dict[Any, Any] = {}
    for images in (each.sample.images for each in surveys):
        for frame, video in zip(images.ids, images.fields.get("video_id", ()), strict=False):
            if (first := video_of.setdefault(frame, video)) != video:
                raise InputError(
                    f"{name}: the videos {first!r} and {video!r} both have an image {frame!r}. On a cluster, give each "
                    "image a name of its own, such as video/frame; or run without ",
                    mention("scheduler"),
                    ".",
                    code="not-on-cluster",
                )


def split(piece: Piece, join_plan: JoinPlan, edges: Ints, partitions: list[int], options: Options) -> list[Detections]:
    """Return the piece's joined rows for each of the given partitions."""
    predictions = as_predictions(piece.read(options), "parquet", options)
    classes = predictions.classes
    if any(isinstance(key, str) for key in join_plan.predictions.classes.keys):
        classes = ClassTable(names=classes.labels)  # A piece on its own takes names such as "50" for numbers.
    numbered = replace(predictions.rows, file_row=piece.first_row + np.arange(len(predictions)))
    rows = join_plan.detections(replace(predictions, rows=numbered, classes=classes))
    first = np.searchsorted(rows.image, edges)
    # Copies, not views: a worker can then free or move each on its own.
    return [rows.take(np.arange(first[index], first[index + 1])) for index in partitions]


def match_partition(dataset: Dataset, parts: Sequence[Detections], images: range, options: Options) -> Matching:
    """Match the images of one partition, given its rows from each piece in file order."""
    parts = parts or [replace(dataset.predictions.take(slice(0)), file_row=np.zeros(0, np.int64))]
    names = [name for name, column in vars(parts[0]).items() if column is not None]
    predictions = Detections(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})
    if options.class_agnostic and predictions.file_row is not None:
        predictions = predictions.take(np.argsort(predictions.file_row))
    objects = dataset.objects.take(slice(*np.searchsorted(dataset.objects.image, [images.start, images.stop])))
    partition = replace(dataset, objects=objects, predictions=predictions.sorted_by_image())
    return with_stored_overlaps(match_under_protocol(partition, options)[1])
