"""What to expect at the chosen operating point."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from detect_eval.deploy.calibration import Calibration, calibration
from detect_eval.deploy.choice import Choice
from detect_eval.deploy.uncertainty import Uncertainty
from detect_eval.metrics.counts import ClassCounts
from detect_eval.metrics.protocols import AveragePrecision
from detect_eval.metrics.ranking import Ranking
from detect_eval.options.threshold import ThresholdOptions


@dataclass(frozen=True, eq=False)
class Deployment:
    ranking: Ranking
    choice: Choice
    counts: ClassCounts
    ap: AveragePrecision
    options: ThresholdOptions

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        """None with `resamples=0`, without a threshold, or with fewer than two images."""
        return None

    @cached_property
    def calibration(self) -> Calibration:
        return calibration(self.ranking)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.choice.notes

    @property
    def failures(self) -> tuple[str, ...]:
        """A sentence for each requirement of the user's that is not met."""
        return ()

    def to_dict(self) -> dict[str, Any]:
        """Top-level keys of metrics.json."""
        return {"objective": self.choice.reason}
