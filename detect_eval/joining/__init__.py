"""Join ground truth and predictions, whatever their formats: give them the same images, classes and coordinates.

There are three steps.

- Alignment follows the formats' rules, the options and each input's own numbers, and never looks at how well the
  predictions fit: `pairing`, `selection`, `sizes`, `layout`, `alignment`, `numbering` and `classes`.
- `diagnosis` measures the fit under an alignment and its alternatives, and returns suggestions. `deciding` runs both.
- `plan` converts the rows, and applies the options that say what counts (`scope`).
"""

from pathlib import Path

from detect_eval.data.dataset import Dataset
from detect_eval.data.inputs import GroundTruth, Predictions
from detect_eval.joining.deciding import decide
from detect_eval.joining.plan import JoinPlan
from detect_eval.options.reading import ReadingOptions

__all__ = ["JoinPlan", "join", "plan_join"]


def join(
    truth: GroundTruth, predictions: Predictions, options: ReadingOptions, *, keep_segments: bool = False
) -> Dataset:
    """Return the joined data. Polygons and masks are left out unless `keep_segments` is set."""
    return plan_join(truth, predictions, options).apply(truth, predictions, keep_segments=keep_segments)


def plan_join(
    truth: GroundTruth,
    predictions: Predictions,
    options: ReadingOptions,
    *,
    never_stop: bool = False,
    max_distance: float | None = None,
    metadata: Path | None = None,
) -> JoinPlan:
    """Decide how to join two inputs. They must list all their images and classes, but may hold only some rows.

    Parameters
    ----------
    never_stop : bool
        Give a warning where a bad fit would otherwise raise an InputError.
    max_distance : float, optional
        The distance within which centres match, if shapes are compared by their centres.
    metadata : Path, optional
        The user's table of images, which may name the cameras of a region.
    """
    decision = decide(truth, predictions, options, max_distance)
    if not never_stop:
        decision.raise_if_stopped()
    return JoinPlan.of(decision, metadata)
