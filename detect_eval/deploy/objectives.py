"""What a threshold is chosen to maximise. Each objective is a sum over classes, or a function of the pooled counts."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Floats, running_count
from detect_eval.metrics.counts import ClassCounts
from detect_eval.metrics.ranking import Ranking
from detect_eval.metrics.threshold import best_cut, decimal_between, threshold_for
from detect_eval.options.threshold import ThresholdOptions

Tally: TypeAlias = NDArray[Any]
_TINY = 1e-300
_JUST_OVER = 0.002


@dataclass(frozen=True)
class FBeta:
    beta: float = 1.0
    average: str = "mean"

    @property
    def pooled(self) -> bool:
        return self.average == "micro"

    @property
    def name(self) -> str:
        return f"{self.average} F{self.beta:g}"

    @property
    def reason(self) -> str:
        return f"best {self.name}"

    def value(self, tp: Tally, kept: Tally, objects: Tally) -> Floats:
        """F-beta, and 0 where there are no objects: such a class adds nothing to the sum."""
        value: Floats = (1 + self.beta**2) * tp / (self.beta**2 * objects + _TINY + kept)
        return value

    def of(self, counts: ClassCounts) -> float:
        return float(counts.pooled.fbeta(self.beta)) if self.pooled else counts.mean_of(counts.fbeta(self.beta))

    def best_cut(self, ranking: Ranking) -> int | None:
        return best_cut(ranking, beta=self.beta, average=self.average)


@dataclass(frozen=True)
class LeastCost:
    miss: float
    false_alarm: float
    pooled = True

    @property
    def reason(self) -> str:
        return f"least cost, at {self.miss:g} a miss and {self.false_alarm:g} a false alarm"

    def value(self, tp: Tally, kept: Tally, objects: Tally) -> Floats:
        """The saving against keeping nothing, in units of the two prices together."""
        value: Floats = tp - self.false_alarm / (self.miss + self.false_alarm) * kept
        return value

    def of(self, counts: ClassCounts) -> float:
        return float(self.miss * counts.fn.sum() + self.false_alarm * counts.fp.sum())

    def best_cut(self, ranking: Ranking) -> int | None:
        """0 if it is cheapest to keep nothing; among equals, the highest threshold."""
        cuts = np.append(0, ranking.cuts)
        tp, kept = (running_count(flags).take(cuts) for flags in (ranking.hit, ranking.counted))
        saving = self.value(tp, kept, ranking.objects)
        # Prices such as 0.1 are not exact in binary, so equal costs may differ in the last bits.
        return int(cuts[np.argmax(saving >= saving.max() * (1 - 1e-13) - 1e-15 * tp)])


Objective: TypeAlias = FBeta | LeastCost


def objective_of(options: ThresholdOptions) -> Objective:
    """With floors, or a threshold that is given, this is F1."""
    return LeastCost(*options.prices) if options.prices else FBeta(options.beta, options.average)


def threshold_at(score: Floats, cut: int) -> float:
    """The number to deploy so as to keep the first `cut` of these falling scores, which may be none of them."""
    return threshold_for(score, cut) if cut else just_over(float(score[0]))


def just_over(score: float, below: float = np.inf) -> float:
    """A short decimal that drops this score, and keeps `below`."""
    return decimal_between(score, min(score + (abs(score) or 1) * _JUST_OVER, below))
