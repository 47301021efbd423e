"""The counting kernel against a count box by box."""

import numpy as np
import pytest

from detect_eval.metrics.counts import Sweep
from detect_eval.statistics.resampling import Resampler
from tests.scenes import evaluate, random_scene
from tests.thresholds.samples import weighted_counts


def table(counts):
    return np.array([counts.tp, counts.fp, counts.fn]).tolist()


@pytest.mark.parametrize("seed", range(40))
def test_counts_at_any_thresholds_under_any_weights(seed):
    ranking, rng = evaluate(*random_scene(seed)).details.ranking, np.random.default_rng(seed)
    images = ranking.matching.image_count
    resampler = Resampler.of(np.arange(images) // 2, seed)
    weights, thresholds = resampler.bootstrap(3), rng.choice([-np.inf, np.inf, *ranking.score], (4, 3))
    for row, point in enumerate(thresholds):
        kept = ranking.score >= point[ranking.label]
        assert table(ranking.counts_at(thresholds)[row]) == table(weighted_counts(ranking, kept, np.ones(images)))
        for number, weight in enumerate(weights[:, resampler.bundle]):
            expected = table(weighted_counts(ranking, kept, weight))
            assert table(resampler.counter(ranking, point)(weights)[number]) == expected

    sweep = Sweep.over(ranking, ranking.numbers_kept[::2])
    expected = [ranking.counts_at(ranking.score[kept - 1]).fp.sum() for kept in sweep.shared]
    assert sweep.sum_over_classes(sweep.counts().fp * 1.0).tolist() == expected
