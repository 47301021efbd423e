"""The evaluated images as a sample of the images to come: their groups, their weights and the intervals on them."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_FLOOR, Context
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data.dataset import Images
from detect_eval.joining.metadata import Metadata, read_metadata
from detect_eval.messages import InputError, Option, Text, counted, mention
from detect_eval.metrics.counts import OperatingPoints, Ranking
from detect_eval.options.run import Options
from detect_eval.options.threshold import RATE, SCORES
from detect_eval.statistics.binomial import Z
from detect_eval.statistics.by_threshold import sums_at
from detect_eval.statistics.dependence import image_errors
from detect_eval.statistics.groups import Groups, find_groups
from detect_eval.statistics.intervals import Estimate, GroupCounts, Intervals, RatioSums, extra_fp_weight
from detect_eval.statistics.resampling import FEWEST_GROUPS, FEWEST_IMAGES, Resampler, SampleSize

LIST_THE_IMAGES: Text = ("List all the images with ", Option("images"), " or ", Option("image_list"), ".")
LOWER_THE_MINIMUM_SCORE = "Run the detector again with a lower minimum score, such as 0.001."
# Validators save predictions down to 0.001 or 0.01. Going lower than that would gain nothing.
_NEGLIGIBLE_SCORE = 0.01


class Measured(NamedTuple):
    """One metric in each of some classes or slices."""

    names: Sequence[str]
    values: Floats
    ends: Floats
    """The 95% intervals, with shape (names, 2). NaN where there are none."""
    objects: NDArray[Any]


class Sample(Struct, frozen=True, eq=False, dict=True):
    """The images of a run. Each attribute is computed when it is first used."""

    ranking: Ranking
    options: Options
    images: Images | None = None
    """Their names and fields. Without these, the images are treated as independent."""

    def check_options(self) -> None:
        """Raise InputError now, and not on first use, if `groups` or `empty_share` does not fit the images."""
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
        """Return the groups, without seeing what the images of one stratum share as dependence."""
        if self.images is None:
            return Groups.single_images(self.ranking.matching.image_count)
        columns = self.metadata.columns
        return find_groups(self.options.groups, self.images, columns, lambda: image_errors(self.ranking), strata)

    @cached_property
    def resampler(self) -> Resampler:
        return Resampler.of(self.groups.of_image, self.options.seed)

    @cached_property
    def size(self) -> SampleSize:
        return SampleSize.of(self.ranking.matching, self.groups.of_image, self.groups.variance_inflation)

    @property
    def has_minimum_score(self) -> bool:
        """Whether the predictions were saved only above a score that is high enough to have dropped TPs."""
        return minimum_score(self.ranking) > _NEGLIGIBLE_SCORE

    @cached_property
    def empty(self) -> Bools | None:
        """Whether each image has no object. None if some empty images are known only from their predictions."""
        matching = self.ranking.matching
        empty: Bools = np.bincount(matching.object_image, minlength=matching.image_count) == 0
        return empty if matching.images_complete else None

    @cached_property
    def weight(self) -> Floats:
        """How many images in deployment each image stands for, given `empty_share`. An image with objects has 1."""
        share, empty = self.options.empty_share, self.empty
        if share is None:
            return np.ones(self.ranking.matching.image_count)
        option = mention("empty_share", share)
        if empty is None:
            raise InputError(
                option, " needs the images that have no box at all. ", LIST_THE_IMAGES, code="images-not-listed"
            )
        if empty.all() or (share > 0 and not empty.any()):
            raise InputError(
                option,
                f" needs images {'with' if empty.all() else 'without'} objects, and there are none. Add some.",
                code="cannot-reweight",
            )
        return np.where(empty, share / (1 - share) * int((~empty).sum()) / max(int(empty.sum()), 1), 1.0)

    @property
    def known_images(self) -> float:
        """The denominator of a rate per image. NaN unless all images are known."""
        return np.nan if self.empty is None else float(self.weight.sum()) or np.nan

    @cached_property
    def deployed(self) -> Ranking:
        """The ranking with its FPs weighted for `empty_share`."""
        return self.ranking if self.options.empty_share is None else replace(self.ranking, fp_weight=self.weight)

    def class_counts(self, threshold: float | Floats) -> GroupCounts:
        """Return each class's counts in each group, weighted for `empty_share`."""
        return GroupCounts.of_classes(self.deployed, threshold, self.groups.of_image)

    def estimate(self, metric: str, counts: GroupCounts, part_of_image: Ints | None = None) -> Estimate:
        """Return precision, recall, F1 or false alarms per image for each part of the counts.

        A rate is over all images, unless `part_of_image` gives each image to one part.
        """

        def sums(counts: GroupCounts, group: Ints) -> RatioSums:
            return counts.rate_sums(group, self.weight, part_of_image) if metric == RATE else counts.score_sums(metric)

        group, runs = self.groups.of_image, self.groups.run_of_group
        by_run = None if runs is None else sums(counts.regrouped(runs), runs.take(group))
        return self._estimate(metric, sums(counts, group), by_run, counts.extra_fp)

    def estimate_at(self, metric: str, points: OperatingPoints, used: Bools | None = None) -> Estimate:
        """Return what `estimate` would at each of many operating points. `used` marks the images in their ranking."""
        weight = self.weight if used is None else self.weight * used
        group, runs = self.groups.of_image, self.groups.run_of_group
        by_run = None if runs is None else sums_at(points, metric, runs.take(group), weight)
        return self._estimate(metric, sums_at(points, metric, group, weight), by_run, extra_fp_weight(points.ranking))

    def _estimate(self, metric: str, by_group: RatioSums, by_run: RatioSums | None, extra_fp: float) -> Estimate:
        return Estimate(metric, by_group, self.size.freedom, by_run, extra_fp, self.groups.variance_inflation)

    def intervals(self, counts: GroupCounts) -> Intervals:
        """Return the intervals of each part's precision, recall and F1."""
        if not self.size.is_enough:
            return Intervals.undefined(counts.parts)
        return Intervals(*(self.estimate(metric, counts).interval() for metric in SCORES))

    def measured(
        self, metric: str, names: Sequence[str], counts: GroupCounts, z: float = Z, part_of_image: Ints | None = None
    ) -> Measured:
        """Return any metric that follows from the counts, with its interval where it has one."""
        totals, ends = counts.totals(), np.full((counts.parts, 2), np.nan)
        if metric not in (*SCORES, RATE):
            return Measured(names, np.asarray(getattr(totals, metric), np.float64), ends, totals.objects)
        estimate = self.estimate(metric, counts, part_of_image)
        values = estimate.value if metric == RATE else getattr(totals, metric)
        return Measured(names, values, estimate.interval(z) if self.size.is_enough else ends, totals.objects)


def minimum_score(ranking: Ranking) -> float:
    """Return the lowest score rounded down to two digits, as the detector's setting was probably written, or NaN."""
    if ranking.lowest_score is None:
        return np.nan
    # A float32 such as 0.7 lies just under its decimal.
    return float(Context(2, ROUND_FLOOR).create_decimal(f"{ranking.lowest_score:.6g}"))


def why_too_few(size: SampleSize, groups: Groups) -> Text:
    """Return the end of a sentence: why the sample is too small for intervals, and what to do about it."""
    if size.images < FEWEST_IMAGES:
        return f"that needs {FEWEST_IMAGES} images with objects, and the data have {size.images}."
    if groups.by == "blocks":
        return (
            f"the objects lie in only {counted(size.groups, 'block')} of consecutive images with correlated errors. ",
            ("If the images are independent, pass ", Option("groups", "none"), "."),
        )
    return (
        f"that needs {FEWEST_GROUPS} groups with objects, and the data have {size.groups} (by {groups.by}). ",
        ("If new images will come from these same groups, pass ", Option("groups", "blocks"), "."),
    )
