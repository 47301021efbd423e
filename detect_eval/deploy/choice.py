"""Choose the operating point."""

from dataclasses import dataclass

from detect_eval.arrays import Floats
from detect_eval.metrics.ranking import Ranking
from detect_eval.metrics.threshold import best_cut, threshold_for
from detect_eval.options.threshold import ThresholdOptions


@dataclass(frozen=True, kw_only=True, eq=False)
class Choice:
    """The operating point, and why."""

    threshold: float | None
    """The one threshold for all classes. None if there is nothing to choose from."""
    reason: str
    """Follows the number in a sentence: "best mean F1"."""
    per_class: Floats | None = None
    """One threshold per class, if the matrix and the table are to use those."""
    notes: tuple[str, ...] = ()

    @property
    def applied(self) -> float | Floats | None:
        return self.threshold if self.per_class is None else self.per_class


def choose(ranking: Ranking, options: ThresholdOptions) -> Choice:
    if options.threshold is not None:
        return Choice(threshold=options.threshold, reason="as given")
    cut = best_cut(ranking)
    if cut is None:
        return Choice(threshold=None, reason="nothing to choose from")
    notes = []
    if cut == len(ranking):
        notes.append(
            f"The best threshold keeps every prediction, down to the lowest score ({ranking.score[-1]:g}). The file "
            "was probably cut above the true optimum: run the detector again with a lower confidence cut."
        )
    return Choice(threshold=threshold_for(ranking.score, cut), reason="best mean F1", notes=tuple(notes))
