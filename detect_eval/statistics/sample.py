"""The evaluated images as a sample of those to come."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.dataset import Images
from detect_eval.joining.metadata import Metadata, read_metadata
from detect_eval.messages import InputError, counted
from detect_eval.metrics.counts import Ranking
from detect_eval.options.run import Options
from detect_eval.options.threshold import RATE
from detect_eval.statistics.groups import Groups, find_groups, image_errors
from detect_eval.statistics.intervals import GroupCounts, Intervals, Z
from detect_eval.statistics.resampling import FEWEST_GROUPS, FEWEST_IMAGES, Resampler, SampleSize

LIST_THE_IMAGES = "Give all the images with --images or --image-list."
LOWER_THE_MINIMUM_SCORE = "Run the detector again with a lower confidence cut, such as 0.001."
# Validators cut their predictions at 0.001 or 0.01, where a lower cut would gain nothing.
_UNCUT = 0.01


class Measured(NamedTuple):
    """One metric in each of some classes or slices."""

    names: Sequence[str]
    values: Floats
    ends: Floats
    """(names, 2): the 95% intervals; NaN where there are none."""
    objects: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Sample:
    """Each part is computed when first used."""

    ranking: Ranking
    options: Options
    images: Images | None = None
    """Without them, images are taken to be independent."""

    def check_options(self) -> None:
        """Raise InputError now if the options that speak of the images do not fit them."""
        if self.options.groups != "auto" or self.options.empty_share is not None:
            _ = self.groups, self.weight

    @cached_property
    def metadata(self) -> Metadata:
        path = self.options.image_metadata
        return Metadata() if path is None or self.images is None else read_metadata(path, self.images)

    @cached_property
    def groups(self) -> Groups:
        return self.groups_within(())

    def groups_within(self, strata: Sequence[Ints]) -> Groups:
        """The groups, where what the images of a stratum have in common is not taken for dependence."""
        if self.images is None:
            return Groups.single_images(self.ranking.matching.image_count)
        columns = self.metadata.columns
        return find_groups(self.options.groups, self.images, columns, lambda: image_errors(self.ranking), strata)

    @cached_property
    def resampler(self) -> Resampler:
        return Resampler.of(self.groups._of_image, self.options.seed)

    @cached_property
    def size(self) -> SampleSize:
        return SampleSize.of(self.ranking.matching, self.groups._of_image)

    @property
    def why_too_few(self) -> str:
        return why_too_few(self.size, self.groups)

    @property
    def lowest_score(self) -> float:
        """Rounded down to two digits, as a cut would be written. NaN without predictions."""
        if len(self.ranking) == 0:
            return np.nan
        # A float32 such as 0.7 lies just under its decimal.
        return float(Context(2, ROUND_FLOOR).create_decimal(f"{self.ranking.score[-1]:.6g}"))

    @property
    def has_minimum_score(self) -> bool:
        """The predictions stop at a score under which there may well be hits."""
        return self.lowest_score > _UNCUT

    @cached_property
    def empty(self) -> Bools | None:
        """Per image, it has no object. None if some such images are known only from their predictions."""
        matching = self.ranking.matching
        empty: Bools = np.bincount(matching.object_image, minlength=matching.image_count) == 0
        return empty if matching.images_complete else None

    @cached_property
    def weight(self) -> Floats:
        """Per image, how many of those in deployment it stands for. It is 1 for an image with objects."""
        share, empty = self.options.empty_share, self.empty
        if share is None:
            return np.ones(self.ranking.matching.image_count)
        if empty is None:
            raise InputError(f"--empty-share needs the images in which the model saw nothing. {LIST_THE_IMAGES}")
        if empty.all() or (share > 0 and not empty.any()):
            lacking = "with" if empty.all() else "without"
            raise InputError(f"--empty-share needs images {lacking} objects to reweight, and there are none. Add some.")
        return np.where(empty, share / (1 - share) * int((~empty).sum()) / max(int(empty.sum()), 1), 1.0)

    @property
    def known_images(self) -> float:
        """What a rate per image divides by; NaN unless all images are known."""
        return np.nan if self.empty is None else float(self.weight.sum()) or np.nan

    @cached_property
    def deployed(self) -> Ranking:
        """The ranking, weighted for the share of empty images in deployment."""
        return self.ranking if self.options.empty_share is None else replace(self.ranking, fp_weight=self.weight)

    def class_counts(self, applied: float | Floats) -> GroupCounts:
        """At some thresholds, weighted for deployment."""
        return GroupCounts.of_classes(self.deployed, applied, self.groups._of_image)

    def intervals(self, counts: GroupCounts, z: float = Z) -> Intervals:
        return counts.intervals(z) if self.size.is_enough else Intervals.undefined(counts.parts)

    def measured(
        self, metric: str, names: Sequence[str], counts: GroupCounts, z: float = Z, part_of_image: Ints | None = None
    ) -> Measured:
        """Of a metric that follows from the counts. A rate is over all images, unless each belongs to one part."""
        totals, ends = counts.totals(), np.full((counts.parts, 2), np.nan)
        if metric == RATE:
            values, rates = counts.false_alarm_rates(self.groups._of_image, self.weight, part_of_image, z)
            return Measured(names, values, rates if self.size.is_enough else ends, totals.objects)
        ends = getattr(self.intervals(counts, z), metric, ends)
        return Measured(names, np.asarray(getattr(totals, metric), np.float64), ends, totals.objects)


def why_too_few(size: SampleSize, groups: Groups) -> str:
    """Why nothing can be said of new images, and what to do, if the size is not enough."""
    if size.images < FEWEST_IMAGES:
        return f"that takes {FEWEST_IMAGES} images with objects, and this data has {size.images}."
    if groups.by == "blocks":
        return (
            f"the results fall into only {counted(size.groups, 'long run')} of neighbouring images, as "
            "in a few videos. If the images are independent, pass --groups none."
        )
    return (
        f"that takes {FEWEST_GROUPS} groups with objects, and this data has {size.groups}, by "
        f"{groups.by}. For more images of these same groups, pass --groups blocks."
    )
