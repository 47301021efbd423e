"""How each side's boxes are written: by its format, its numbers and its images' sizes, and last by the overlaps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from detect_eval.data.boxes import LARGEST_NORMALISED, looks_normalised, share_normalised, share_that_fits, to_xywh
from detect_eval.data.dataset import Detections, Rows
from detect_eval.data.inputs import GroundTruth, Input, Predictions
from detect_eval.joining.chance import FEW_BOXES, Judge, Reading
from detect_eval.joining.coordinates import given_layout, stated_layout, with_score_placed
from detect_eval.joining.pairing import LEFT_OUT
from detect_eval.joining.trial import Trial
from detect_eval.messages import Aside, InputError
from detect_eval.options.reading import ORDERS, Layout, ReadingOptions

# Among millions of unclipped predictions, a few are several times the size of their image.
_LARGEST_UNCLIPPED = 10.0
# Shares of an image's side: a box is well outside past the first, and an unclipped one rarely gets past the second.
_WELL_OUTSIDE, _FAR_OUTSIDE = 0.03, 0.08
_ROWS_TO_JUDGE = 300
_YOLO = (Layout("cxcywh", "normalised"), Layout("cxcywh", "normalised", "score-last"))
_ORDER_IN_WORDS = {
    "xyxy": "left, top, right, bottom",
    "xywh": "left, top, width, height",
    "cxcywh": "centre x, centre y, width, height",
    "yxyx": "top, left, bottom, right",
}


class SideLayout:
    """One side's boxes in a trial, and the other ways in which they could be written."""

    def __init__(self, side: Input, trial: Trial) -> None:
        is_truth = isinstance(side, GroundTruth)
        self.side, self.trial, self.given = side, trial, given_layout(side, trial.options)
        self.keyword = "truth_layout" if is_truth else "predictions_layout"
        self.layout: Layout = getattr(trial, self.keyword)
        place = trial.pairing.of_truth if is_truth else trial.pairing.of_predictions
        some = np.arange(0, len(side), len(side) // _ROWS_TO_JUDGE + 1)
        some = some[place[side.rows.image[some]] != LEFT_OUT]
        self.rows: Rows = side.rows.take(some)
        self.sizes = trial.known_sizes[place[self.rows.image]].T

    @property
    def is_open(self) -> bool:
        """Neither the user nor a format's rule says how boxes are written. YOLO's does, while the numbers obey it."""
        is_guess = self.side.layout_is == "guessed" and self.side.layout not in _YOLO and len(self.side) > 0
        return is_guess and not (self.given.order and (self.given.score or not self.layout.score))

    def claim(self, layout: Layout) -> str:
        score = f", {layout.score.replace('-', ' ')}" if layout.score else ""
        return f"the boxes in the {self.side.role} are {_ORDER_IN_WORDS[str(layout.order)]} ({layout.units}{score})"

    def flags(self, layout: Layout) -> str:
        return f"{self.side.layout_option} {layout}"

    def read_as(self, layout: Layout) -> Trial:
        change: dict[str, Any] = {self.keyword: layout}
        return self.trial if layout == self.layout else replace(self.trial, **change)

    def share_outside(self, layout: Layout, margin: float = _WELL_OUTSIDE) -> float:
        """The share of the boxes that reach outside their image; infinite if one has a negative side."""
        box = to_xywh(with_score_placed(self.rows, self.side.layout, layout).box, layout.order).T
        if box[2:].min(initial=0) < 0:
            return np.inf
        reach = np.maximum(-box[:2], box[:2] + box[2:] - (sizes := 1.0 if layout.normalised else self.sizes))
        outside = reach > margin * sizes
        return np.count_nonzero(outside[0] | outside[1]) / max(len(self.rows), 1)

    def alternatives(self) -> list[Layout]:
        """The other layouts that the user left open, and under which most boxes lie within their image."""
        if self.side.layout_is == "certain" or self.side.rows.keypoints is not None:
            return []
        scores = [self.layout.score]
        if self.layout.score and not self.given.score:
            scores = [place for place in ("score-second", "score-last") if self._may_be_score(place)]
        layouts = [Layout(order, self.layout.units, score) for score in scores for order in ORDERS]
        others = [layout for layout in layouts if layout != self.layout and self.given.order in (None, layout.order)]
        return [layout for layout in others if self.share_outside(layout) <= 0.5]

    def replacements(self) -> list[Layout]:
        """Where most boxes reach well outside their image, the layouts under which next to none do."""
        if len(self.rows) < FEW_BOXES or not 0.5 < self.share_outside(self.layout) <= 1:
            return []
        return [layout for layout in self.alternatives() if self.share_outside(layout, _FAR_OUTSIDE) <= 0.05]

    def _may_be_score(self, place: str) -> bool:
        moved = with_score_placed(self.rows, self.side.layout, replace(self.layout, score=place))
        assert isinstance(moved, Detections) and isinstance(self.rows, Detections)
        return bool(moved.score.max(initial=0) <= 1 or self.rows.score.max(initial=0) > 1)


def settle_layouts(trial: Trial, judge: Judge) -> Trial:
    """The ground truth stays as it was read. The predictions may be read otherwise where their format has no rule."""
    truth, side = SideLayout(trial.truth, trial), SideLayout(trial.predictions, trial)
    _check_structure(truth, judge)
    _refuse_corner_or_centre(truth, side)
    if truth.is_open:
        judge.notes.append(Aside(f"It was taken that {truth.claim(truth.layout)}. --truth-layout overrules that."))
    if not side.is_open:
        _check_structure(side, judge)
        return trial
    layouts = side.replacements() or [side.layout, *side.alternatives()]
    # The reader passes over YOLO's order as soon as some boxes stick out a little, as a weak model's do.
    as_yolo = side.given.over(_YOLO[1])
    if side.side.format == "yolo" and as_yolo.order != layouts[0].order and side.share_outside(as_yolo, 0.2) <= 0.05:
        layouts = list(dict.fromkeys([as_yolo, *layouts]))
    trials = [side.read_as(layout) for layout in layouts]
    readings = [
        Reading(side.claim(each.predictions_layout), each.fit, side.flags(each.predictions_layout)) for each in trials
    ]
    return trials[judge.choose(readings)]


def _check_structure(side: SideLayout, judge: Judge) -> None:
    if side.given.order or len(side.rows) < FEW_BOXES or not 0.5 < (outside := side.share_outside(side.layout)) <= 1:
        return
    fitting = side.replacements()
    if isinstance(side.side, Predictions) and (found := side.trial.sample.found) >= 0.5:
        # Large boxes that are merely displaced stick out too, and those of a model are no fault of the file.
        fitting = [layout for layout in fitting if side.read_as(layout).sample.found > found + 0.05]
    problem = f"{outside:.0%} of the boxes in the {side.side.role} reach outside their image"
    if fitting:
        advice = f"If so, pass {side.flags(fitting[0])}. If not, pass {side.flags(side.layout)}."
        judge.stop(f"{problem}, and next to none if {side.claim(fitting[0])}. {advice}", side.side.origin.name)
    else:
        judge.warn(f"{problem}. They may be for resized images, or the images' sizes may be wrong.")


def _refuse_corner_or_centre(*sides: SideLayout) -> None:
    """Two sides in plain text overlap alike whether both give a corner or both the centre."""
    for side in sides:
        if not side.is_open or len(side.rows) < 2 * FEW_BOXES or side.layout.order != "xywh":
            return
        if side.layout.normalised or share_that_fits(side.rows.box, Layout("cxcywh", "pixels")) < 1:
            return
    raise InputError(
        f"{sides[0].side.origin.name}: each box has a point and a size, and nothing tells whether the point is "
        "its top left corner or its centre. Pass --truth-layout xywh for the corner, or cxcywh for the centre."
    )


def other_layouts(trial: Trial) -> Iterator[Reading]:
    """Those under which the boxes lie closer. A side that was guessed is the first suspect."""
    truth, predictions = SideLayout(trial.truth, trial), SideLayout(trial.predictions, trial)
    for side in (truth, predictions) if truth.is_open else (predictions, truth):
        layouts = side.alternatives()
        if side is truth:
            # Labels lie within their images, so no layout that makes them stick out is worth a doubt.
            layouts = [layout for layout in layouts if side.share_outside(layout) <= side.share_outside(side.layout)]
        closer = {layout: rival for layout in layouts if (rival := side.read_as(layout)).sample.found > trial.fit.found}
        for layout, rival in closer.items():
            is_guess = side is truth and truth.is_open and rival.fit.count >= FEW_BOXES
            otherwise = side.flags(side.layout) if is_guess or rival.fit.doubles(trial.fit) else ""
            yield Reading(side.claim(layout), rival.fit, side.flags(layout), otherwise, is_guess)
        if closer and side is predictions and side.is_open:
            return


def check_units(truth: GroundTruth, predictions: Predictions, options: ReadingOptions) -> list[str]:
    """Refuse pixels in place of normalised numbers, and the reverse; a note where both sides may be normalised."""
    suspects, others = [], []
    for side in (truth, predictions):
        layout = stated_layout(side, options)
        box = with_score_placed(side.rows, side.layout, layout).box
        largest = _LARGEST_UNCLIPPED if side is predictions else LARGEST_NORMALISED
        if layout.normalised and box.max(initial=0) > largest:
            problem = "the box should be normalised to 0..1, and has a number far above 1"
            fix = f"Correct it, or if all are in pixels, pass {side.layout_option} pixels"
            side.origin.refuse((box > largest).any(axis=1), f"{problem}. {fix}.")
        few = box[:: len(box) // _ROWS_TO_JUDGE + 1]
        if not (layout.normalised or given_layout(side, options).units) and len(box) >= 3 and looks_normalised(few):
            suspects.append(side)
        else:
            others.append((layout, few))
    if suspects and any(layout.normalised or share_normalised(box) < 0.5 for layout, box in others):
        option = suspects[0].layout_option
        raise InputError(
            f"{suspects[0].origin.name}: the boxes should be in pixels, but their numbers all lie near 0..1. If "
            f"they are normalised, pass {option} normalised; if not, {option} pixels."
        )
    if len(suspects) < 2:
        return []
    return [
        "All coordinates lie near 0..1 and were taken as pixels, so every object counts as small. If they are "
        "normalised, pass --truth-layout normalised and --predictions-layout normalised."
    ]
