"""Which box layouts an input may have, given only its format, its own numbers and its images' sizes."""

from dataclasses import replace

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.boxes import LARGEST_NORMALISED, looks_normalised, share_normalised, share_that_fits, to_xywh
from detect_eval.data.dataset import Detections, Rows
from detect_eval.data.inputs import GroundTruth, Input, Predictions
from detect_eval.joining.alignment import Alignment
from detect_eval.joining.coordinates import has_map_units, initial_layout, stated_layout, with_score_column
from detect_eval.joining.pairing import LEFT_OUT
from detect_eval.messages import InputError, Note, Option, warning
from detect_eval.options.reading import ORDERS, Layout, ReadingOptions

_SAMPLE_ROWS = 300
# With fewer rows, the numbers say too little about the units, the order, or corners against centres.
_MIN_ROWS_FOR_UNITS, _MIN_ROWS_FOR_ORDER, _MIN_ROWS_FOR_CENTRES = 3, 10, 20
# Among millions of unclipped predictions, a few are several times the size of their image.
_LARGEST_UNCLIPPED = 10.0
# How far a box reaches outside its image, as a share of the image's side.
_OUTSIDE = 0.03  # Noticeably.
_FAR_OUTSIDE = 0.08  # Further than the unclipped boxes of a trained model.
_VERY_FAR_OUTSIDE = 0.2  # Further than the unclipped boxes of an untrained model.
# Shares of the boxes.
_MOST, _HARDLY_ANY = 0.5, 0.05
_YOLO_LABELS, _YOLO_PREDICTIONS = Layout("cxcywh", "normalised"), Layout("cxcywh", "normalised", "score-last")


def layout_option(source: Input, value: Layout | str) -> Option:
    """Return the option that states this input's layout."""
    return Option(source.layout_option.name, str(value))


class PossibleLayouts:
    """The layouts that one input of an alignment may have, tested on a sample of its rows."""

    def __init__(self, source: Input, alignment: Alignment) -> None:
        self.source = source
        self.current = alignment.layout_of(source)
        self.stated = stated_layout(source, alignment.options)
        image_index = alignment.pairing.indices_of(source)
        sampled = np.arange(0, len(source), len(source) // _SAMPLE_ROWS + 1)
        self.rows: Rows = source.rows.take(sampled[image_index[source.rows.image[sampled]] != LEFT_OUT])
        self._sizes = alignment.sizes.known[image_index[self.rows.image]]

    @property
    def is_open(self) -> bool:
        """Whether neither the user nor a format's rule gives the layout. YOLO's rule holds if the numbers obey it."""
        source = self.source
        is_guess = source.layout_is == "guessed" and source.layout not in (_YOLO_LABELS, _YOLO_PREDICTIONS)
        is_stated = self.stated.order and (self.stated.score or not self.current.score)
        return is_guess and len(source) > 0 and not is_stated

    @property
    def is_mostly_outside(self) -> bool:
        """Whether most boxes reach outside their image under the current layout."""
        return len(self.rows) >= _MIN_ROWS_FOR_ORDER and self.share_outside(self.current) > _MOST

    def describe(self, layout: Layout) -> str:
        """Return a clause such as "the predicted boxes are xyxy in pixels"."""
        owner = "labelled" if isinstance(self.source, GroundTruth) else "predicted"
        return f"the {owner} boxes are {layout.order}{', normalised' if layout.normalised else ' in pixels'}"

    def _boxes(self, layout: Layout) -> Floats:
        return to_xywh(with_score_column(self.rows, self.source.layout, layout).box, layout.order)

    def _negative_sizes(self, layout: Layout) -> int:
        return int(np.count_nonzero((self._boxes(layout)[:, 2:] < 0).any(axis=1)))

    def share_outside(self, layout: Layout, margin: float = _OUTSIDE) -> float:
        """Return the share of the boxes that reach outside their image by more than `margin` of its side."""
        box, sizes = self._boxes(layout), 1.0 if layout.normalised else self._sizes
        reach = np.maximum(-box[:, :2], box[:, :2] + box[:, 2:] - sizes)
        return np.count_nonzero((reach > margin * sizes).any(axis=1)) / max(len(box), 1)

    def alternatives(self) -> list[Layout]:
        """Return the other layouts that the user has not ruled out, and under which the boxes make sense."""
        if self.source.layout_is == "certain" or self.source.rows.keypoints is not None:
            return []
        scores = [self.current.score]
        if self.current.score and not self.stated.score:
            scores = [column for column in ("score-second", "score-last") if self._may_be_score(column)]
        orders = [self.stated.order] if self.stated.order else ORDERS
        layouts = [replace(self.current, order=order, score=score) for score in scores for order in orders]
        faulty = self._negative_sizes(self.current)
        return [
            layout
            for layout in layouts
            if layout != self.current and self._negative_sizes(layout) <= faulty and self.share_outside(layout) <= _MOST
        ]

    def replacements(self) -> list[Layout]:
        """If most boxes reach outside their image, return the layouts under which hardly any do."""
        if not self.is_mostly_outside:
            return []
        return [layout for layout in self.alternatives() if self.share_outside(layout, _FAR_OUTSIDE) <= _HARDLY_ANY]

    def candidates(self) -> list[Layout]:
        """Return the layouts to choose from for predictions whose layout is open, the default first."""
        layouts = self.replacements() or [self.current, *self.alternatives()]
        # The reader gives up YOLO's order as soon as some boxes stick out a little, as a weak model's do.
        yolo = self.stated.over(_YOLO_PREDICTIONS)
        if (
            self.source.format == "yolo"
            and yolo.order != layouts[0].order
            and not self._negative_sizes(yolo)
            and self.share_outside(yolo, _VERY_FAR_OUTSIDE) <= _HARDLY_ANY
        ):
            return list(dict.fromkeys([yolo, *layouts]))
        return layouts

    @property
    def may_be_corners_or_centres(self) -> bool:
        """Whether the boxes were guessed to be xywh in pixels, and would lie within their images as cxcywh too."""
        if not self.is_open or len(self.rows) < _MIN_ROWS_FOR_CENTRES or self.current.normalised:
            return False
        return self.current.order == "xywh" and share_that_fits(self.rows.box, Layout("cxcywh", "pixels")) == 1

    def _may_be_score(self, column: str) -> bool:
        moved = with_score_column(self.rows, self.source.layout, replace(self.current, score=column))
        assert isinstance(moved, Detections) and isinstance(self.rows, Detections)
        return bool(moved.score.max(initial=0) <= 1 or self.rows.score.max(initial=0) > 1)


def refuse_corners_or_centres(truth: PossibleLayouts, predictions: PossibleLayouts) -> None:
    """Refuse two plain text inputs that overlap equally well whether both give corners or both give centres."""
    if truth.may_be_corners_or_centres and predictions.may_be_corners_or_centres:
        raise InputError(
            f"{truth.source.origin.name}: each box has a point and a size, and nothing tells which point. Pass ",
            layout_option(truth.source, "xywh"),
            " for the top left corner, or ",
            layout_option(truth.source, "cxcywh"),
            " for the centre.",
            code="box-layout",
        )


def check_units(truth: GroundTruth, predictions: Predictions, options: ReadingOptions) -> list[Note]:
    """Refuse pixels that should be normalised, and the reverse. Return a warning if both inputs may be normalised."""
    if has_map_units(truth, predictions):
        _refuse_mixed_map_units(truth, predictions)
        return []
    suspects, others = [], []
    for source in (truth, predictions):
        layout = initial_layout(source, options)
        box = with_score_column(source.rows, source.layout, layout).box
        largest = _LARGEST_UNCLIPPED if source is predictions else LARGEST_NORMALISED
        if layout.normalised and box.max(initial=0) > largest:
            too_large = (box > largest).any(axis=1)
            problem = "the box should be normalised to 0..1, and has a number far above 1. Correct it, or "
            fix = ("if all are in pixels, pass ", layout_option(source, "pixels"), ".")
            source.origin.refuse(too_large, problem, fix, code="box-units")
        sample = box[:: len(box) // _SAMPLE_ROWS + 1]
        assumed_pixels = not (layout.normalised or stated_layout(source, options).units)
        if assumed_pixels and len(box) >= _MIN_ROWS_FOR_UNITS and looks_normalised(sample):
            suspects.append(source)
        else:
            others.append((layout, sample))
    if suspects and any(layout.normalised or share_normalised(box) < _MOST for layout, box in others):
        raise InputError(
            f"{suspects[0].origin.name}: the boxes should be in pixels, but all their numbers lie near 0..1. If they "
            "are normalised, pass ",
            layout_option(suspects[0], "normalised"),
            "; if not, ",
            layout_option(suspects[0], "pixels"),
            ".",
            code="box-units",
        )
    if others:
        return []
    problem = "All coordinates lie near 0..1 and were taken as pixels, so every object counts as small. If not, pass "
    both = layout_option(truth, "normalised"), " ", layout_option(predictions, "normalised")
    return [warning("box-units", problem, both, ".")]


def _refuse_mixed_map_units(truth: GroundTruth, predictions: Predictions) -> None:
    on_map, other = (truth, predictions) if has_map_units(truth) else (predictions, truth)
    if other.format == on_map.format and len(other) and not has_map_units(other):
        raise InputError(
            f"{on_map.origin.name} has map coordinates, and {other.origin.name} has pixels. Export both in the same "
            "coordinate system.",
            code="box-units",
        )
