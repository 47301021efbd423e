"""Check how each side's boxes are written against where they fall, and settle what the format leaves open."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data.boxes import LARGEST_NORMALISED, looks_normalised, share_normalised, share_that_fits, thinned
from detect_eval.data.dataset import Rows
from detect_eval.data.inputs import Input, Predictions
from detect_eval.joining.coordinates import AnyRows, in_common_coordinates, with_score_placed
from detect_eval.joining.sample import FEW_BOXES, Contest, Sample
from detect_eval.messages import InputError
from detect_eval.options.reading import ORDERS, Layout

# Among millions of unclipped predictions, a few are several times the size of their image.
_LARGEST_UNCLIPPED = 10.0
_CLOSE_IOU = 0.75
_ORDER_IN_WORDS = {
    "xyxy": "left, top, right, bottom",
    "xywh": "left, top, width, height",
    "cxcywh": "centre x, centre y, width, height",
    "yxyx": "top, left, bottom, right",
}


@dataclass(frozen=True, eq=False)
class Reading:
    """One way to read one side's boxes."""

    side: Input
    stated: Layout
    layout: Layout

    @classmethod
    def of(cls, side: Input, stated: Layout | None) -> "Reading":
        """As it was read, apart from what the user states."""
        stated = stated or Layout()
        order = side.layout.order if side.layout_is == "certain" else stated.order
        score = side.layout.score and stated.score
        return cls(side, stated, Layout(order, stated.units, score).over(side.layout))

    def boxes(self, rows: AnyRows, sizes: Floats | None) -> AnyRows:
        rows = in_common_coordinates(with_score_placed(rows, self.side.layout, self.layout), self.layout, sizes)
        return (
            rows if rows.box[:, 2:].min(initial=0) >= 0 else replace(rows, box=rows.box.clip([-np.inf] * 2 + [0] * 2))
        )

    def written(self, rows: Rows) -> Floats:
        return thinned(with_score_placed(rows, self.side.layout, self.layout).box)

    def rivals(self, rows: Rows) -> Iterator["Reading"]:
        """The other readings under which the boxes are well formed."""
        if self.side.layout_is == "certain":
            return
        open_score = self.layout.score and not self.stated.score
        for score in ("score-second", "score-last") if open_score else (self.layout.score,):
            for order in (self.stated.order,) if self.stated.order else ORDERS:
                rival = replace(self, layout=replace(self.layout, order=order, score=score))
                if rival.layout != self.layout and share_that_fits(rival.written(rows), rival.layout) >= 0.7:
                    yield rival

    @property
    def in_words(self) -> str:
        score = f", {self.layout.score.replace('-', ' ')}" if self.layout.score else ""
        return f"{_ORDER_IN_WORDS[str(self.layout.order)]} ({self.layout.units}{score})"

    @property
    def option(self) -> str:
        return f"{self.side.layout_option} {self.layout}"


@dataclass(frozen=True, eq=False)
class Readings:
    """A reading of each side, tried on a sample."""

    truth: Reading
    predictions: Reading
    as_written: Sample
    sizes: Floats | None

    @cached_property
    def sample(self) -> Sample:
        objects = self.truth.boxes(self.as_written.objects, self.sizes)
        return Sample(objects, self.predictions.boxes(self.as_written.predictions, self.sizes))

    def rivals(self) -> Iterator[tuple[Reading, Reading, "Readings"]]:
        """Each change to one side: its reading before and after, and the outcome."""
        for rival in self.predictions.rivals(self.as_written.predictions):
            yield self.predictions, rival, replace(self, predictions=rival)
        for rival in self.truth.rivals(self.as_written.objects):
            yield self.truth, rival, replace(self, truth=rival)


def settle_layouts(present: Readings) -> tuple[Readings, list[str]]:
    """The readings to use, and notes on them."""
    settled, notes = _best_supported(present)
    _refuse_corner_or_centre(settled)
    for before, reading in ((present.truth, settled.truth), (present.predictions, settled.predictions)):
        is_yolo = reading.layout in (Layout("cxcywh", "normalised"), Layout("cxcywh", "normalised", "score-last"))
        if reading.side.layout_is == "guessed" and len(reading.side) and not (is_yolo or before.stated.order):
            why = "as overlapping boxes show" if reading.layout != before.layout else "which fits the numbers"
            notes.append(
                f"Boxes in the {reading.side.role} were read as {reading.in_words}, {why}. "
                f"{reading.side.layout_option} overrules that."
            )
    return settled, notes


def _best_supported(present: Readings) -> tuple[Readings, list[str]]:
    """With a note where a scene is too small to refuse, but only another reading makes it overlap."""
    sample = present.sample
    # No other reading can do three times as well as one that fits most objects closely.
    if not sample.size or np.count_nonzero(sample.best_iou >= _CLOSE_IOU) >= 0.4 * sample.size:
        return present, []
    # Between two changes that do equally well, the one to a guess is the likelier.
    trials = sorted(present.rivals(), key=lambda trial: trial[0].side.layout_is != "guessed")
    if not trials:
        return present, []
    before, rival, outcome = max(trials, key=lambda trial: round(float(trial[2].sample.best_iou.sum()), 6))
    contest = Contest.of(outcome.sample.best_iou.round(6), sample.best_iou.round(6))
    if contest.wins < 0.25 * sample.size:
        return present, []
    guessed = rival.side.layout_is == "guessed"
    if guessed and contest.is_won(5):
        return outcome, []
    doubt = (
        f"{rival.side.origin.name}: the boxes seem to be written as {rival.in_words}, not as {before.in_words}: "
        f"read so, they fit {contest.wins:,} of {len(sample.objects):,} sampled objects better and "
        f"{contest.losses:,} worse. If they are, pass {rival.option}; if not, {before.option}."
    )
    if contest.is_won(3 if guessed else 6):
        raise InputError(doubt)
    return present, [doubt] if not sample.hits and np.count_nonzero(outcome.sample.best_iou >= _CLOSE_IOU) > 1 else []


def _refuse_corner_or_centre(readings: Readings) -> None:
    """Two sides in plain text overlap alike whether both give a corner or both the centre."""
    sides = (readings.truth, readings.predictions)
    if readings.sample.size < 2 * FEW_BOXES:
        return
    for reading in sides:
        open_order = reading.side.layout_is == "guessed" and not reading.stated.order
        if not open_order or reading.layout.order != "xywh" or reading.layout.normalised:
            return
        if share_that_fits(reading.written(reading.side.rows), Layout("cxcywh", "pixels")) < 1:
            return
    raise InputError(
        f"{readings.truth.side.origin.name}: each box has a point and a size, and nothing tells whether the point is "
        "its top left corner or its centre. Pass --truth-layout xywh for the corner, or cxcywh for the centre."
    )


def check_units(truth: Reading, predictions: Reading) -> list[str]:
    """Refuse pixels in place of normalised numbers, and the reverse; a note where both sides may be normalised."""
    for reading in (truth, predictions):
        if reading.layout.normalised and len(reading.side):
            box = with_score_placed(reading.side.rows, reading.side.layout, reading.layout).box
            largest = _LARGEST_UNCLIPPED if isinstance(reading.side, Predictions) else LARGEST_NORMALISED
            if box.max() > largest:
                problem = "the box should be normalised to 0..1, and has a number far above 1"
                fix = f"Correct it, or if all are in pixels, pass {reading.side.layout_option} pixels"
                reading.side.origin.refuse((box > largest).any(axis=1), f"{problem}. {fix}.")
    suspects = [reading for reading in (truth, predictions) if _looks_normalised(reading)]
    for suspect in suspects:
        other = predictions if suspect is truth else truth
        if other.layout.normalised or share_normalised(other.written(other.side.rows)) < 0.5:
            raise InputError(
                f"{suspect.side.origin.name}: the boxes should be in pixels, but their numbers all lie near 0..1. If "
                f"they are normalised, pass {suspect.side.layout_option} normalised; if not, "
                f"{suspect.side.layout_option} pixels."
            )
    if len(suspects) < 2:
        return []
    return [
        "All coordinates lie near 0..1 and were taken as pixels, so every object counts as small. If they are "
        "normalised, pass --truth-layout normalised and --predictions-layout normalised."
    ]


def _looks_normalised(reading: Reading) -> bool:
    if reading.layout.normalised or reading.stated.units or len(reading.side) < 3:
        return False
    return looks_normalised(reading.written(reading.side.rows))
