"""What the layers above a result may use beyond its documented attributes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data.dataset import Dataset
from detect_eval.geometry.shapes import Measure
from detect_eval.matching.lanes import Matching
from detect_eval.matching.second_pass import Assignment, assign
from detect_eval.messages import Note
from detect_eval.metrics.counts import Ranking
from detect_eval.thresholds.choice import Choice


@dataclass(frozen=True, eq=False, repr=False)
class Details:
    """The interface between a `Result` and the code that compares, prints, draws or reports it.

    It is `result.details`. It is internal to the package, and may change in any release.
    """

    ranking: Ranking
    """Every prediction by descending score, with its outcome."""
    choice: Choice
    """How the threshold was chosen."""
    dataset: Dataset | None
    """The aligned boxes. None if they were not kept, as on a cluster."""
    added_notes: tuple[Note, ...] = ()
    """Notes from later steps, such as writing the files."""

    @property
    def matching(self) -> Matching:
        """The matches of all predictions, at every IoU threshold of the protocol."""
        return self.ranking.matching

    @cached_property
    def assignment(self) -> Assignment:
        """The outcome of each box at the operating point. Without a threshold, every prediction is kept."""
        return assign(self.matching, self.choice.effective_threshold)

    @property
    def measure(self) -> Measure:
        """The similarity that shapes were matched by, such as box IoU."""
        return self.matching.measure

    @property
    def image_count(self) -> int:
        return self.matching.image_count

    @property
    def object_counts(self) -> Ints:
        """The number of objects of each class, without ignored ones."""
        return self.ranking.objects

    @property
    def ignored_objects(self) -> int:
        """The number of labels that need not be found, such as crowds and difficult objects."""
        return int(np.count_nonzero(~self.matching.object_counts))

    @property
    def lowest_score(self) -> float | None:
        """The lowest score of any prediction, below which nothing is known. None without predictions."""
        return self.ranking.lowest_score

    @property
    def class_thresholds(self) -> Floats | None:
        """The threshold of each class. None if all classes share one."""
        return self.choice.per_class

    @property
    def operating_point(self) -> float | Floats | None:
        """The threshold of each class if they differ, else the single one. None if none could be chosen."""
        return self.choice.applied

    @property
    def threshold_reason(self) -> str:
        """Why this threshold, such as "best mean F1"."""
        return self.choice.reason
