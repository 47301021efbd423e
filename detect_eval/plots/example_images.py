"""Photos in a grid, with a model's TPs, FPs and missed objects drawn on them. Lengths are in points."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.transforms import Bbox, TransformedBbox
from PIL import Image

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.comparison import Comparison
from detect_eval.data.dataset import Dataset, Images
from detect_eval.explain.boxes import CONFUSED, CORRECT, FALSE_ALARM, IGNORED, MISS, NO_ROW, OUTCOMES, BoxTable
from detect_eval.explain.photos import Unusable, locate, read_image
from detect_eval.geometry.drawing import drawing
from detect_eval.joining.images import match_names
from detect_eval.messages import InputError, Option, mention
from detect_eval.metrics.matrix import background_name
from detect_eval.options.declare import takes_options
from detect_eval.options.output import POINTS_PER_INCH, FigureOptions, LookKeywords, LookOptions
from detect_eval.plots.classes import class_indices, split_names, unverified_words
from detect_eval.plots.legend import Entry
from detect_eval.plots.models import runs_of, source_point, source_text
from detect_eval.plots.saving import DOTS_PER_INCH
from detect_eval.plots.sheet import Sheet, new_sheet
from detect_eval.plots.style import INK, SKY, VERMILION, shortened
from detect_eval.result import Result
from detect_eval.text.words import printable

_RANKS = {"worst": "most errors", "typical": "median F1", "best": "highest F1"}
_MAX_IMAGES = 72
_MIN_PHOTO_WIDTH = 15  # In font sizes.
# The largest share of a photo, and of any one box, that labels may hide.
_MAX_PHOTO_COVERED = 0.1
_MAX_BOX_COVERED = 0.05


class _Look(NamedTuple):
    """How the boxes of one outcome are drawn."""

    words: str
    colour: str
    text_colour: str
    dashes: Any = "-"


# In the order in which they get room for a label. They differ in brightness or in dashes too, for greyscale.
_LOOKS = {
    MISS: _Look("missed", "#f0e442", INK, (0, (2.6, 1.4))),
    CONFUSED: _Look("wrong class (truth → predicted)", "#e8a3d0", INK, (0, (5, 1.2, 1, 1.2))),
    FALSE_ALARM: _Look("false alarm", VERMILION, "white"),
    CORRECT: _Look("correct", SKY, INK),
    IGNORED: _Look("ignored", "#bbbbbb", INK, (0, (1, 1.4))),
}


class _Label(NamedTuple):
    text: str
    look: _Look
    points: Floats
    """Shape (points, 2): the outline or the keypoints that it names."""
    box: Bbox
    """The upright box around them."""

    def positions(self, width: float, height: float) -> Iterator[tuple[float, float]]:
        """Yield candidates for the label's left and top: at each corner of the box, first outside and then inside.

        A rotated shape does not reach those corners, so the label slides along to its highest or lowest point.
        """
        box, (x, y) = self.box, self.points.T
        highest, lowest = x[y == y.min()], x[y == y.max()]
        for top, tip in ((box.y0 - height, highest), (box.y1, lowest), (box.y0, highest), (box.y1 - height, lowest)):
            yield max(box.x0, tip.min() - width / 2), top
            yield min(box.x1 - width, tip.max() - width / 2), top


class _Example(NamedTuple):
    image: int
    """Its index among the first model's images."""
    rank: str = ""


@takes_options(LookOptions)
def examples(
    source: Result | Comparison,
    ax: Axes | None = None,
    *,
    examples: str | Sequence[str] = (),
    example_cell: str | Sequence[str] = (),
    example_count: int | None = None,
    **options: Unpack[LookKeywords],
) -> Axes:
    """Draw images with their correct, false and missed boxes. A comparison gets a row for each model.

    Boxes are labelled where there is room. The label of each of `ax.images` is its file name.

    Parameters
    ----------
    source : Result or Comparison
        Evaluated with `images`, unless the ground truth lies beside them.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    examples : str or sequence of str, optional
        File names, or any of "worst", "typical" and "best". By default one image of each of those three.
    example_cell : str or pair of str, optional
        Instead take the images with the most boxes in this cell of the matrix, given as (predicted, truth). Either may
        be "background".
    example_count : int, optional
        How many images of each rank (default 1), or of the cell (default 3).

    Returns
    -------
    Axes
    """
    runs_of(source)  # Refuses anything else.
    choices = FigureOptions.of({"examples": examples, "example_cell": example_cell, "example_count": example_count})
    results = source.results if isinstance(source, Comparison) else {"": source}
    models = [_Model.of(result, choices.example_cell) for result in results.values()]
    images = models[0].dataset.images
    if images.folder is None:
        raise InputError(
            "Examples are drawn on the images. Give their folder with ", Option("images"), ".", code="needs-images"
        )
    chosen = _chosen(models, choices)
    with new_sheet(ax, LookOptions.of(options), source_text(source), "page" if len(chosen) > 1 else "column") as sheet:
        sheet.describe(*_description(source, choices))
        sheet.conditions(source_point(source), unverified_words(results.values()))
        if not chosen:
            return sheet.blank("No image has such a box.")
        return _draw(sheet, dict(zip(results, models, strict=True)), chosen)


@dataclass(frozen=True, eq=False)
class _Model:
    """One model's boxes and their outcomes."""

    result: Result
    dataset: Dataset
    boxes: BoxTable
    in_cell: Bools
    """For each box, whether it is in the chosen cell of the matrix. If none was chosen, all are."""

    @classmethod
    def of(cls, result: Result, cell: Sequence[str]) -> "_Model":
        boxes, in_cell = result.explanation.boxes, np.ones(len(result.explanation.boxes), np.bool_)
        assert result.details.dataset is not None
        if cell:
            names = [*result.classes, background_name(result.classes)]
            indices = [class_indices(names, [name], "example_cell")[0] for name in split_names(cell, names)]
            if len(indices) != 2:
                problem = " takes two names, the predicted class and the true one. Give both."
                raise InputError(mention("example_cell"), problem, code="invalid-option")
            row, column = (NO_ROW if index == len(result.classes) else index for index in indices)
            in_cell = (boxes.predicted == row) & (boxes.truth == column) & (boxes.outcome != IGNORED)
        return cls(result, result.details.dataset, boxes, in_cell)

    def images_among(self, images: Images) -> Ints:
        """Return the index of each box's image in another model's `images`, or `len(images)` if it is not there."""
        index_of = {image_id: index for index, image_id in enumerate(images.ids)}
        indices = [index_of.get(image_id, len(images)) for image_id in self.dataset.images.ids]
        return np.array(indices, np.intp)[self.boxes.image]


def _chosen(models: list[_Model], choices: FigureOptions) -> list[_Example]:
    images = models[0].dataset.images
    if choices.example_cell:
        return [_Example(image) for image in _ranked(models)["fullest"][: choices.example_count or 3].tolist()]
    words = split_names(choices.examples, images.names) or list(_RANKS)
    ranked = _ranked(models) if any(word.lower() in _RANKS for word in words) else {}
    if choices.example_count and not ranked:
        raise InputError(
            mention("example_count"), " has no effect on named images. Leave it out.", code="option-without-effect"
        )
    if len(words) * (choices.example_count or 1) > _MAX_IMAGES:
        raise InputError(
            mention("examples"), f": a figure holds up to {_MAX_IMAGES} images. Ask for fewer.", code="too-many-images"
        )
    chosen: list[_Example] = []
    for word in words:
        if (rank := word.lower()) in _RANKS:
            unused = ranked[rank][~np.isin(ranked[rank], [example.image for example in chosen])]
            chosen += [_Example(image, rank) for image in unused[: choices.example_count or 1].tolist()]
        elif (image := match_names([word], images.names, "the examples").item()) >= 0:
            chosen.append(_Example(image))
        else:
            raise InputError(
                mention("examples"),
                f": there is no image {word!r}. Give a file name, worst, typical or best.",
                code="unknown-image",
            )
    return chosen


def _ranked(models: list[_Model]) -> dict[str, Ints]:
    """Return the images that have a file and a box, in each order. All models count, so that none is favoured."""
    images = models[0].dataset.images
    counts = np.zeros((len(images) + 1, len(OUTCOMES)))
    for model in models:
        np.add.at(counts, (model.images_among(images)[model.in_cell], model.boxes.outcome[model.in_cell]), 1)
    with_boxes = np.flatnonzero(counts[:-1, :IGNORED].any(axis=1))
    usable = with_boxes[np.array([isinstance(path, Path) for path in locate(images, with_boxes.tolist())], np.bool_)]
    if len(with_boxes) and not len(usable):
        raise InputError(
            f"{images.folder} holds none of the images to choose from. Check ",
            Option("images"),
            ".",
            code="needs-images",
        )
    true_positives, errors = counts[usable, CORRECT], counts[usable, CONFUSED:IGNORED].sum(axis=1)
    by_f1 = np.lexsort(
        (-true_positives, -2 * true_positives / (2 * true_positives + errors + counts[usable, CONFUSED]))
    )
    orders = {
        "worst": np.lexsort((true_positives, -errors)),
        "typical": by_f1[np.argsort(np.abs(np.arange(len(usable)) - len(usable) // 2), kind="stable")],
        "best": by_f1,
        "fullest": np.argsort(-true_positives - errors, kind="stable"),
    }
    return {name: usable[order] for name, order in orders.items()}


def _description(source: Result | Comparison, choices: FigureOptions) -> list[str]:
    description = ["Example detections, with class and confidence where there is room."]
    if choices.example_cell:
        description = [
            f"The images with the most boxes in the cell {', '.join(choices.example_cell)} (predicted, truth)."
        ]
    if isinstance(source, Comparison) and source.has_seeds:
        description.append("Seeds with the median F1.")
    return description


def _draw(sheet: Sheet, models: Mapping[str, _Model], chosen: list[_Example]) -> Axes:
    """Draw the photos in bands. A band has a column for each image and a row for each model."""
    ax, style, gap, first = sheet.ax, sheet.style, sheet.gap, next(iter(models.values()))
    margin = 1.2 * style.line if len(models) > 1 else 0  # For the models' names.
    available = sheet.plot_width - margin + gap
    bands = math.ceil(len(chosen) / max(available // (_MIN_PHOTO_WIDTH * style.small), 2))
    columns = math.ceil(len(chosen) / bands)
    width, top, outcomes = available / columns - gap, 0.0, set()
    for start in range(0, len(chosen), columns):
        band = chosen[start : start + columns]
        photos = [_photo(first.dataset, image, width) for image, _ in band]
        height = min(max(width * photo.height / photo.width for photo, _ in photos), 1.25 * width)
        lefts = margin + (width + gap) * np.arange(len(band))
        if any(rank for _, rank in band):
            top += 1.1 * style.line
        for left, (_, rank) in zip(lefts, band, strict=True):
            if rank:
                heading = f"{rank.capitalize()} ({_RANKS[rank]})"
                heading = heading if style.measure(heading) <= width else rank.capitalize()
                ax.text(left + width / 2, top - gap / 2, heading, ha="center", va="bottom", **style.text())
        for name, model in zip(shortened(list(models), height, style), models.values(), strict=True):
            ax.text(0, top + height / 2, name, rotation=90, ha="left", va="center", **style.text())
            image_of_box = model.images_among(first.dataset.images)
            for left, (image, _), (photo, extent) in zip(lefts, band, photos, strict=True):
                size = np.array(photo.size) * min(width / photo.width, height / photo.height)
                frame = Bbox.from_bounds(left + (width - size[0]) / 2, top, *size)
                shown = ax.imshow(
                    photo, extent=(frame.x0, frame.x1, frame.y1, frame.y0), interpolation="none", aspect="auto"
                )
                shown.set_label(printable(first.dataset.images.names[image]))
                rows = np.flatnonzero(image_of_box == image)
                _draw_boxes(sheet, model, rows, frame, size / extent)
                outcomes |= set(model.boxes.take(rows).outcome.tolist())
            top += height + gap
    looks = [_LOOKS[outcome] for outcome in sorted(outcomes)]
    sheet.legend([Entry(_handle(look, style.stroke), look.words) for look in looks])
    ax.set(xlim=(0, sheet.plot_width), ylim=(top - gap, 0))
    ax.set_axis_off()
    # The user's Axes cannot grow, so there the photos shrink equally in both directions.
    shrink = 1 if sheet.owns_figure else min(sheet.plot_height / (top - gap), 1)
    return sheet.place(shrink * (top - gap), shrink * sheet.plot_width)


def _photo(dataset: Dataset, image: int, width: float) -> tuple[Image.Image, Floats]:
    """Return the photo at no more than the printed resolution, and its width and height in the boxes' units."""
    stated, side = dataset.images.sizes[image], round(width * DOTS_PER_INCH / POINTS_PER_INCH)
    try:
        (path,) = locate(dataset.images, [image])
        if isinstance(path, Unusable):
            raise path
        photo = read_image(path, stated, 2 * side)
    except Unusable as cause:
        raise InputError(
            f"Cannot draw {dataset.images.names[image]!r}: {cause}. Name other images with ",
            Option("examples"),
            ".",
            code="unreadable-image",
        ) from None
    extent = np.where(np.isnan(stated), photo.size, stated) if dataset.in_pixels else np.ones(2)
    photo.thumbnail((side, round(1.25 * side)))
    return photo, extent


def _handle(look: _Look, stroke: float) -> tuple[Line2D, Line2D]:
    edge = Line2D([], [], color=INK, linewidth=2.2 * stroke)
    return edge, Line2D([], [], color=look.colour, linestyle=look.dashes, linewidth=1.4 * stroke)


def _draw_boxes(sheet: Sheet, model: _Model, rows: Ints, frame: Bbox, scale: Floats) -> None:
    """Draw these rows of the model's boxes on the photo in `frame`. `scale` converts their units to points."""
    ax, style, dataset, boxes = sheet.ax, sheet.style, model.dataset, model.boxes.take(rows)
    outcome, score, predicted, truth = boxes.outcome, boxes.score, boxes.predicted, boxes.truth
    present = np.setdiff1d([predicted, truth], NO_ROW).tolist()
    names = dict(zip(present, shortened([dataset.classes[n] for n in present], 0.4 * frame.width, style), strict=True))
    labels, envelopes = [], []
    for order, (kind, look) in enumerate(_LOOKS.items()):
        lines, dots = [], [np.zeros((0, 2))]
        for n in np.flatnonzero(outcome == kind).tolist():
            if predicted[n] >= 0:
                shape = drawing(model.result.details.measure, dataset.predictions, boxes.prediction[n])
            else:
                shape = drawing(model.result.details.measure, dataset.objects, boxes.object[n])
            closed = (np.vstack([ring, ring[:1]]) for ring in shape.rings)
            lines += [frame.p0 + scale * path for path in (*closed, *shape.skeleton)]
            dots.append(frame.p0 + scale * shape.points)
            if kind == IGNORED or not (shape.rings or len(shape.points)):
                continue
            drawn = frame.p0 + scale * np.vstack([*shape.rings, shape.points])
            envelopes.append(
                Bbox([drawn.min(axis=0), drawn.max(axis=0)]).padded(0 if shape.rings else 2 * style.stroke)
            )
            if model.in_cell[rows[n]]:
                text = " → ".join(names[label] for label in dict.fromkeys([truth[n], predicted[n]]) if label >= 0)
                labels.append(_Label(text if kind == MISS else f"{text} {score[n]:.2f}", look, drawn, envelopes[-1]))
        shared: dict[str, Any] = {"zorder": 3 - order / 10, "clip_box": TransformedBbox(frame, ax.transData)}
        if lines:
            # A dark edge keeps a line visible on any photo.
            for colour, width, dashes in ((INK, 1.5, "-"), (look.colour, 0.9, look.dashes)):
                outlines = LineCollection(lines, colors=colour, linewidths=width * style.stroke, linestyles=[dashes])
                ax.add_collection(outlines, autolim=False).set(**shared, joinstyle="round")
        if len(points := np.concatenate(dots)):
            marks = sheet.point(points[:, 0], points[:, 1], look.colour, 2.6 if lines else 4.5, markeredgecolor=INK)
            marks.set(**shared, clip_on=True, markeredgewidth=0.3 * style.stroke)
    _draw_labels(sheet, labels, np.reshape([box.get_points() for box in envelopes], (-1, 2, 2)), frame)


def _draw_labels(sheet: Sheet, labels: list[_Label], boxes: Floats, frame: Bbox) -> None:
    """Draw each label against its shape, if there is a spot where it hides no label and next to nothing of any box.

    `boxes` has shape (boxes, 2, 2): the upper left and the lower right corner of every box on the photo.
    """
    height, area_left = 1.2 * sheet.style.small, _MAX_PHOTO_COVERED * frame.width * frame.height
    may_cover = _MAX_BOX_COVERED * (boxes[:, 1] - boxes[:, 0]).prod(axis=1)  # What labels may still hide of each box.
    taken: list[Bbox] = []
    for label in labels:
        size = np.array([sheet.style.measure(label.text) + 2, height])
        if size.prod() > area_left or (size > frame.size).any():
            continue
        for position in label.positions(*size):
            corner = np.clip(position, frame.p0, frame.p1 - size)
            spot = Bbox([corner, corner + size])
            covered = (np.minimum(boxes[:, 1], spot.p1) - np.maximum(boxes[:, 0], spot.p0)).clip(0).prod(axis=1)
            if (covered <= may_cover).all() and not spot.count_overlaps(taken):
                taken.append(spot)
                area_left, may_cover = area_left - size.prod(), may_cover - covered
                sheet.ax.add_artist(
                    Rectangle((spot.x0, spot.y0), *size, color=label.look.colour, linewidth=0, zorder=4)
                )
                font = sheet.style.text(colour=label.look.text_colour)
                sheet.ax.text(spot.x0 + 1, spot.y0 + 0.76 * height, label.text, va="baseline", zorder=5, **font)
                break
