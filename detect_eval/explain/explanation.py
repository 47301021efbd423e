"""The errors at the operating point, box by box."""

from dataclasses import dataclass
from typing import Any

from detect_eval.data.dataset import Dataset
from detect_eval.matching.second_pass import Assignment
from detect_eval.metrics.ranking import Ranking
from detect_eval.options.explain import ExplainOptions


@dataclass(frozen=True, eq=False)
class Explanation:
    dataset: Dataset
    ranking: Ranking
    assignment: Assignment
    options: ExplainOptions

    def to_dict(self) -> dict[str, Any]:
        return {}
