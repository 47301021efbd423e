"""Photos in a grid, with what a model found, missed and made up drawn on them. Lengths are in points."""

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
from detect_eval.messages import InputError, counted
from detect_eval.options.declare import takes_options
from detect_eval.options.output import POINTS_PER_INCH, FigureOptions, LookKeywords, LookOptions
from detect_eval.plots.classes import class_numbers, divided, unverified_words
from detect_eval.plots.models import runs_of, source_point, source_text
from detect_eval.plots.saving import DOTS_PER_INCH
from detect_eval.plots.sheet import Entry, Sheet, new_sheet
from detect_eval.plots.style import INK, SKY, VERMILION, shortened
from detect_eval.result import Result
from detect_eval.text.tables import background_name

_RANKS = {"worst": "the most errors", "typical": "the median F1", "best": "the highest F1"}
_MOST_IMAGES = 72
_LEAST_WIDTH = 15
"""Of a photo, in font sizes."""
_MOST_COVERED = 0.16
"""The share of a photo that labels may hide."""


class _Look(NamedTuple):
    words: str
    colour: str
    text: str
    dashes: Any = "-"


# In the order in which they get room for a label. They differ in brightness or in dashes too, for greyscale.
_LOOKS = {
    MISS: _Look("missed", "#f0e442", INK, (0, (2.6, 1.4))),
    CONFUSED: _Look("wrong class (truth → predicted)", "#e8a3d0", INK, (0, (5, 1.2, 1, 1.2))),
    FALSE_ALARM: _Look("false alarm", VERMILION, "white"),
    CORRECT: _Look("hit", SKY, INK),
    IGNORED: _Look("ignored", "#bbbbbb", INK, (0, (1, 1.4))),
}


class _Label(NamedTuple):
    text: str
    look: _Look
    points: Floats
    """(N, 2): those of its shape."""
    box: Bbox
    """Around them."""

    def indices(self, width: float, height: float) -> Iterator[tuple[float, float]]:
        """Its left and top at each corner of the box, first outside and then inside.

        A turned shape does not reach those corners, so the label slides along to its highest or lowest point.
        """
        box, (x, y) = self.box, self.points.T
        highest, lowest = x[y == y.min()], x[y == y.max()]
        for top, tip in ((box.y0 - height, highest), (box.y1, lowest), (box.y0, highest), (box.y1 - height, lowest)):
            yield max(box.x0, tip.min() - width / 2), top
            yield min(box.x1 - width, tip.max() - width / 2), top


class _Example(NamedTuple):
    image: int
    """Its place among the first model's images."""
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
    """Images with their hits, false alarms and misses drawn and labelled; of a comparison, a row for each model.

    `examples` holds file names, or any of "worst", "typical" and "best", for `example_count` images each.
    `example_cell` takes the images with the most boxes in one cell of the matrix, as (predicted, truth), either of
    which may be "background". By default there is one image of each rank.
    """
    runs_of(source)  # Refuses anything else.
    choices = FigureOptions.of({"examples": examples, "example_cell": example_cell, "example_count": example_count})
    results = source.results if isinstance(source, Comparison) else {"": source}
    models = [_Model.of(result, choices.example_cell) for result in results.values()]
    images = models[0].dataset.images
    if images.folder is None:
        raise InputError("Examples are drawn on the images. Give their folder with --images, or draw other --figures.")
    chosen = _chosen(models, choices)
    headings = [f"{rank}: " * bool(rank) + images.names[image] for image, rank in chosen]
    names, width = [*source_text(source), *headings], "page" if len(chosen) > 1 else "column"
    with new_sheet(ax, LookOptions.of(options), names, width) as sheet:
        sheet.describe(*_description(source, chosen, choices))
        sheet.conditions(source_point(source), unverified_words(results.values()))
        if not chosen:
            return sheet.blank("No image has such a box.")
        return _draw(sheet, dict(zip(results, models, strict=True)), chosen, headings)


@dataclass(frozen=True, eq=False)
class _Model:
    result: Result
    dataset: Dataset
    boxes: BoxTable
    in_cell: Bools
    """Per box: it lies in the cell that was asked for. Without one, all do."""

    @classmethod
    def of(cls, result: Result, cell: Sequence[str]) -> "_Model":
        boxes, in_cell = result.explanation.boxes, np.ones(len(result.explanation.boxes), np.bool_)
        assert result.details.dataset is not None
        if cell:
            names = [*result.classes, background_name(result.classes)]
            sides = [class_numbers(names, [name], "--example-cell")[0] for name in divided(cell, names)]
            if len(sides) != 2:
                raise InputError("--example-cell takes two names, the predicted class and the true one. Give both.")
            row, column = (NO_ROW if side == len(result.classes) else side for side in sides)
            in_cell = (boxes.predicted == row) & (boxes.truth == column) & (boxes.outcome != IGNORED)
        return cls(result, result.details.dataset, boxes, in_cell)

    def images_among(self, images: Images) -> Ints:
        """Per box, its image's place in another model's numbering; past the end if it has none there."""
        place = {name: number for number, name in enumerate(images.ids)}
        return np.array([place.get(name, len(images)) for name in self.dataset.images.ids], np.intp)[self.boxes.image]


def _chosen(models: list[_Model], choices: FigureOptions) -> list[_Example]:
    images = models[0].dataset.images
    if choices.example_cell:
        return [_Example(image) for image in _ranked(models)["fullest"][: choices.example_count or 3].tolist()]
    words = divided(choices.examples, images.names) or list(_RANKS)
    ranked = _ranked(models) if any(word.lower() in _RANKS for word in words) else {}
    if choices.example_count and not ranked:
        raise InputError("--example-count has no effect on images that are named. Leave it out.")
    if len(words) * (choices.example_count or 1) > _MOST_IMAGES:
        raise InputError(f"--examples: a figure holds up to {_MOST_IMAGES} images. Ask for fewer.")
    chosen: list[_Example] = []
    for word in words:
        if (rank := word.lower()) in _RANKS:
            fresh = ranked[rank][~np.isin(ranked[rank], [example.image for example in chosen])]
            chosen += [_Example(image, rank) for image in fresh[: choices.example_count or 1].tolist()]
        elif (image := match_names([word], images.names, "--examples").item()) >= 0:
            chosen.append(_Example(image))
        else:
            raise InputError(f"--examples: there is no image {word!r}. Give a file name, worst, typical or best.")
    return chosen


def _ranked(models: list[_Model]) -> dict[str, Ints]:
    """The images that have a file and a box, in each order. All models count, so that the choice favours none."""
    images = models[0].dataset.images
    counts = np.zeros((len(images) + 1, len(OUTCOMES)))
    for model in models:
        np.add.at(counts, (model.images_among(images)[model.in_cell], model.boxes.outcome[model.in_cell]), 1)
    busy = np.flatnonzero(counts[:-1, :IGNORED].any(axis=1))
    usable = busy[np.array([isinstance(path, Path) for path in locate(images, busy.tolist())], np.bool_)]
    if len(busy) and not len(usable):
        raise InputError(f"{images.folder} holds none of the images to choose from. Check --images.")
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


def _description(source: Result | Comparison, chosen: list[_Example], choices: FigureOptions) -> list[str]:
    ranks = [f"{rank} has {words}" for rank, words in _RANKS.items() if any(rank == each.rank for each in chosen)]
    several = isinstance(source, Comparison)
    return [
        f"Detections on {counted(len(chosen), 'image')}{', with a row for each model' * several}.",
        "A label gives the class and the confidence.",
        "Of several seeds, that with the median F1 is shown." * (isinstance(source, Comparison) and source.has_seeds),
        f"Among the images{', over all models' * several}, {', '.join(ranks)}." * bool(ranks),
        f"These have the most boxes in the cell {', '.join(choices.example_cell)} (predicted, truth) of the confusion "
        "matrix, and only those are labelled." * bool(choices.example_cell),
    ]


def _draw(sheet: Sheet, models: Mapping[str, _Model], chosen: list[_Example], headings: list[str]) -> Axes:
    ax, style, first = sheet.ax, sheet.style, next(iter(models.values()))
    margin, gap = 1.2 * style.line * (len(models) > 1), sheet.gap
    room = sheet.plot_width - margin + gap
    bands = math.ceil(len(chosen) / max(room // (_LEAST_WIDTH * style.small), 2))
    columns = math.ceil(len(chosen) / bands)
    width, top = room / columns - gap, 0.0
    headings, shown, unlabelled = shortened(headings, width, style), set(), 0
    for start in range(0, len(chosen), columns):
        band = [example.image for example in chosen[start : start + columns]]
        photos = [_photo(first.dataset, image, width) for image in band]
        height = min(max(width * photo.height / photo.width for photo, _ in photos), 1.25 * width)
        lefts, top = margin + (width + gap) * np.arange(len(band)), top + 1.1 * style.line
        for left, heading in zip(lefts, headings[start:], strict=False):
            ax.text(left + width / 2, top - gap / 2, heading, ha="center", va="bottom", **style.text())
        for name, model in zip(shortened(list(models), height, style), models.values(), strict=True):
            ax.text(0, top + height / 2, name, rotation=90, ha="left", va="center", **style.text())
            of_box = model.images_among(first.dataset.images)
            for left, image, (photo, extent) in zip(lefts, band, photos, strict=True):
                size = np.array(photo.size) * min(width / photo.width, height / photo.height)
                frame = Bbox.from_bounds(left + (width - size[0]) / 2, top, *size)
                ax.imshow(photo, extent=(frame.x0, frame.x1, frame.y1, frame.y0), interpolation="none", aspect="auto")
                rows = np.flatnonzero(of_box == image)
                unlabelled += _draw_boxes(sheet, model, rows, frame, size / extent)
                shown |= set(model.boxes.take(rows).outcome.tolist())
            top += height + gap
    looks = [_LOOKS[outcome] for outcome in sorted(shown)]
    sheet.legend([Entry(_handle(look, style.stroke), look.words) for look in looks])
    sheet.left_out(f"Left out for lack of room: {counted(unlabelled, 'label')}." * bool(unlabelled))
    ax.set(xlim=(0, sheet.plot_width), ylim=(top - gap, 0))
    ax.set_axis_off()
    # In the user's Axes, which cannot grow, the photos shrink alike in both directions.
    shrink = 1 if sheet.is_own else min(sheet.plot_height / (top - gap), 1)
    return sheet.place(shrink * (top - gap), shrink * sheet.plot_width)


def _photo(dataset: Dataset, image: int, width: float) -> tuple[Image.Image, Floats]:
    """At no more than the printed resolution; and its width and height in the boxes' units."""
    stated, side = dataset.images.sizes[image], round(width * DOTS_PER_INCH / POINTS_PER_INCH)
    try:
        (path,) = locate(dataset.images, [image])
        if isinstance(path, Unusable):
            raise path
        photo = read_image(path, stated, 2 * side)
    except Unusable as cause:
        raise InputError(
            f"Cannot draw {dataset.images.names[image]!r}: {cause}. Name others with --examples."
        ) from None
    extent = np.where(np.isnan(stated), photo.size, stated) if dataset.in_pixels else np.ones(2)
    photo.thumbnail((side, round(1.25 * side)))
    return photo, extent


def _handle(look: _Look, stroke: float) -> tuple[Line2D, Line2D]:
    edge = Line2D([], [], color=INK, linewidth=2.2 * stroke)
    return edge, Line2D([], [], color=look.colour, linestyle=look.dashes, linewidth=1.4 * stroke)


def _draw_boxes(sheet: Sheet, model: _Model, rows: Ints, frame: Bbox, scale: Floats) -> int:
    """One image's boxes, on its photo in `frame`. Returns how many labels found no room."""
    ax, style, dataset, boxes = sheet.ax, sheet.style, model.dataset, model.boxes.take(rows)
    outcome, score, predicted, truth = boxes.outcome, boxes.score, boxes.predicted, boxes.truth
    present, labels = np.setdiff1d([predicted, truth], NO_ROW).tolist(), []
    names = dict(zip(present, shortened([dataset.classes[n] for n in present], 0.4 * frame.width, style), strict=True))
    for order, (kind, look) in enumerate(_LOOKS.items()):
        lines, dots = [], [np.zeros((0, 2))]
        for n in np.flatnonzero(outcome == kind).tolist():
            side, row = (
                (dataset.predictions, boxes.prediction[n]) if predicted[n] >= 0 else (dataset.objects, boxes.object[n])
            )
            shape = drawing(model.result.details.measure, side, row)
            closed = (np.vstack([ring, ring[:1]]) for ring in shape.rings)
            lines += [frame.p0 + scale * path for path in (*closed, *shape.skeleton)]
            dots.append(frame.p0 + scale * shape.points)
            if kind != IGNORED and model.in_cell[rows[n]] and (shape.rings or len(shape.points)):
                text = " → ".join(names[label] for label in dict.fromkeys([truth[n], predicted[n]]) if label >= 0)
                drawn = frame.p0 + scale * np.vstack([*shape.rings, shape.points])
                around = Bbox([drawn.min(axis=0), drawn.max(axis=0)]).padded(2 * style.stroke * (not shape.rings))
                labels.append(_Label(text if kind == MISS else f"{text} {score[n]:.2f}", look, drawn, around))
        shared: dict[str, Any] = {"zorder": 3 - order / 10, "clip_box": TransformedBbox(frame, ax.transData)}
        # A dark edge keeps a line visible on any photo.
        for colour, width, dashes in ((INK, 1.5, "-"), (look.colour, 0.9, look.dashes)) if lines else ():
            outlines = LineCollection(lines, colors=colour, linewidths=width * style.stroke, linestyles=[dashes])
            ax.add_collection(outlines, autolim=False).set(**shared, joinstyle="round")
        if len(points := np.concatenate(dots)):
            marks = sheet.point(points[:, 0], points[:, 1], look.colour, 2.6 if lines else 4.5, markeredgecolor=INK)
            marks.set(**shared, clip_on=True, markeredgewidth=0.3 * style.stroke)
    return len(labels) - _write_labels(sheet, labels, frame)


def _write_labels(sheet: Sheet, labels: list[_Label], frame: Bbox) -> int:
    """Each on its shape, where it hides no other label, and the fewest boxes. Returns how many found room."""
    height, free = 1.2 * sheet.style.small, _MOST_COVERED * frame.width * frame.height
    boxes = [label.box for label in labels]
    taken: list[Bbox] = []
    for label in labels:
        size = np.array([sheet.style.measure(label.text) + 2, height])
        if size.prod() > free or (size > frame.size).any():
            continue
        corners = (np.clip(place, frame.p0, frame.p1 - size) for place in label.indices(*size))
        spots = [Bbox([corner, corner + size]) for corner in corners]
        if spots := [spot for spot in spots if not spot.count_overlaps(taken)]:
            taken.append(spot := min(spots, key=lambda spot: spot.padded(-0.5).count_overlaps(boxes)))
            free -= size.prod()
            sheet.ax.add_artist(Rectangle((spot.x0, spot.y0), *size, color=label.look.colour, linewidth=0, zorder=4))
            type_ = sheet.style.text(colour=label.look.text)
            sheet.ax.text(spot.x0 + 1, spot.y0 + 0.76 * height, label.text, va="baseline", zorder=5, **type_)
    return len(taken)
