"""The first pass: by descending score, each prediction takes the best unmatched object of its class, in every lane."""

from functools import cached_property

import msgspec
import numpy as np

from detect_eval.arrays import Bits, Bools, Floats, Ints, blocks, descending_order, stable_order, starts_run
from detect_eval.data.dataset import ANY_CLASS, Dataset, Detections, Objects
from detect_eval.geometry.shapes import Geometry, Pairs, candidate_pairs
from detect_eval.matching.greedy import by_preference, match_in_order
from detect_eval.matching.lanes import (
    ABSORBED,
    MATCHED,
    PAST_MAX_DETECTIONS,
    TP,
    LaneMatches,
    Lanes,
    Matching,
    in_any,
    lanes_of,
)
from detect_eval.options.matching import MatchingOptions
from detect_eval.parallel import fork_or_thread_map, thread_map
from detect_eval.protocols import Protocol

_PREDICTIONS_AT_ONCE = 1 << 16


def match(
    dataset: Dataset,
    geometry: Geometry,
    options: MatchingOptions,
    protocol: Protocol | None = None,
    prediction_area: Floats | None = None,
) -> Matching:
    """Match every image, in blocks of images that fit the processor's cache.

    `protocol` defaults to that of the options. `prediction_area` decides size ranges, and defaults to the shapes' area.
    """
    predictions, objects = dataset.predictions, dataset.objects
    lanes = lanes_of(protocol or options.rules, options.iou, dataset.in_pixels)
    area = geometry.predictions.area if prediction_area is None else prediction_area
    object_bins = lanes.area_bins(object_areas(dataset, geometry)) * ~objects.ignored
    every_image = np.arange(len(dataset.images) + 1, dtype=predictions.image.dtype)
    prediction_edges = np.searchsorted(predictions.image, every_image)
    object_edges = np.searchsorted(objects.image, every_image)

    def match_images(images: slice) -> tuple[Bits, Bits, LaneMatches, Pairs]:
        rows, object_rows = (slice(e[images.start], e[images.stop]) for e in (prediction_edges, object_edges))
        block = _Block(
            predictions=predictions.take(rows),
            objects=objects.take(object_rows),
            counted_in=lanes.counted_in(object_bins[object_rows]),
            geometry=geometry.take(rows, object_rows),
            first_image=images.start,
            class_count=len(dataset.classes),
            lanes=lanes,
            class_blind=options.class_blind,
        )
        flags, rank, in_lanes, matches = block.match(area[rows])
        return flags, rank, in_lanes, matches.shifted(rows.start, object_rows.start)

    image_blocks = blocks(prediction_edges, _PREDICTIONS_AT_ONCE)
    parallel_map = fork_or_thread_map if geometry.name == "mask" else thread_map
    flags, rank, in_lanes, matches = zip(*parallel_map(match_images, image_blocks), strict=True)
    return Matching(
        options=options,
        lanes=lanes,
        classes=dataset.classes,
        image_count=len(dataset.images),
        images_listed=dataset.images.complete,
        measure=geometry.measure,
        model_classes=dataset.model_classes,
        class_frequency=dataset.facts.get("class_frequency", {}),
        notes=(*dataset.notes, *geometry.notes),
        image=predictions.image,
        label=predictions.label,
        score=predictions.score,
        flags=np.concatenate(flags),
        rank=np.concatenate(rank),
        file_row=predictions.file_row,
        in_lanes=LaneMatches.concatenate(in_lanes, [prediction_edges[images.start] for images in image_blocks]),
        object_image=objects.image,
        object_label=objects.label,
        object_bins=object_bins,
        matches=Pairs.concatenate(matches),
        overlaps=geometry,
    )


def object_areas(dataset: Dataset, geometry: Geometry) -> Floats:
    """Return the area that decides each object's size range. For boxes and masks a stated area wins, as in COCO."""
    stated, own = dataset.objects.area, geometry.objects.area
    if stated is None or not geometry.measure.stated_areas:
        return own
    return np.where(np.isnan(stated), own, stated)


class _Block(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """The boxes of some consecutive images, which are matched together."""

    predictions: Detections
    objects: Objects
    counted_in: Bits
    """Per object, the lanes in which it is not ignored."""
    geometry: Geometry
    first_image: int
    class_count: int
    lanes: Lanes
    class_blind: bool

    def match(self, area: Floats) -> tuple[Bits, Bits, LaneMatches, Pairs]:
        """Return each prediction's flags and rank, the matches in all lanes, and those in the operating lane."""
        protocol, score = self.lanes.protocol, self.predictions.score
        turn, rank = _turns_and_ranks(
            score, self._group(self.predictions, by_class=protocol.max_detections_scope != "image")
        )
        if self.class_blind:
            turn, _ = _turns_and_ranks(score, self._group(self.predictions, by_class=False))
        pairs, matched = self._matched_pairs(turn)
        is_tp = self._true_positives(pairs, matched)

        flags, max_detections = self.lanes.area_bins(area), min(max(protocol.max_detections, default=0), 2**31 - 1)
        # A limit per class spans the images, so it is applied later, to the ranking.
        if max_detections and protocol.max_detections_scope != "class":
            flags |= (rank >= max_detections).view(np.uint8) * np.uint8(PAST_MAX_DETECTIONS)
        operating = np.flatnonzero(in_any(matched, self.lanes.operating))
        matches, is_counted = pairs.take(operating), in_any(is_tp, self.lanes.operating).take(operating)
        outcome = np.where(is_counted, TP * self._same_class(matches), ABSORBED).astype(np.uint8)
        flags[matches.prediction] |= outcome
        if (optional := self.predictions.optional) is not None:
            # Unless it is a TP, such a prediction is ignored. Clearing its area bin does that in the lanes of AP.
            ignored = ((flags & TP) == 0) * np.uint8(ABSORBED)
            np.copyto(flags, flags & (TP | PAST_MAX_DETECTIONS) | ignored, where=optional)

        first = np.flatnonzero(starts_run(pairs.prediction))
        in_lanes = LaneMatches(
            pairs.prediction.take(first), *(np.bitwise_or.reduceat(sets, first, axis=1) for sets in (matched, is_tp))
        )
        flags[in_lanes.row] |= MATCHED
        return flags, np.minimum(rank, max_detections).astype(np.min_scalar_type(max_detections)), in_lanes, matches

    def _group(self, rows: Detections | Objects, *, by_class: bool) -> Ints:
        """Return, per box, a number for its image, or for its image and class."""
        group = np.subtract(rows.image, self.first_image, dtype=np.int64)
        if by_class:
            group *= self.class_count
            group += rows.label
        return group

    def _same_class(self, pairs: Pairs) -> Bools:
        same: Bools = self.predictions.label.take(pairs.prediction) == self.objects.label.take(pairs.object)
        return same

    @cached_property
    def _across_classes(self) -> bool:
        return self.class_blind or bool((self.objects.label == ANY_CLASS).any())

    def _matched_pairs(self, turn: Ints) -> tuple[Pairs, Bits]:
        """Return the pairs that match in any lane, sorted by their prediction's `turn`, and the lanes of each."""
        groups = (self._group(rows, by_class=not self._across_classes) for rows in (self.predictions, self.objects))
        candidates = candidate_pairs(self.geometry, next(groups), next(groups), self.lanes.least_overlap)
        free = ~np.zeros_like(self.counted_in)
        found, found_in = [], []
        for pairs in by_preference(candidates, turn, first_of_equals=self.lanes.protocol.first_of_equals):
            matched = self._decide(pairs, self._allowed(pairs), free)
            anywhere = np.flatnonzero(np.logical_or.reduce(matched != 0))
            found.append(pairs.take(anywhere))
            found_in.append(matched.take(anywhere, axis=1))
        return Pairs.concatenate(found), np.hstack(found_in)

    def _true_positives(self, pairs: Pairs, matched: Bits) -> Bits:
        """Return the lanes in which each match is a TP. An Open Images group gives a TP only to its first match."""
        is_tp = matched & self.counted_in.take(pairs.object, axis=1)
        if self.lanes.protocol.crowds == "groups":
            on_group = np.flatnonzero(self.objects.crowd.take(pairs.object))
            groups, none = pairs.take(on_group), np.zeros_like(self.objects.crowd)
            for lanes, free in zip(is_tp, self.counted_in.copy(), strict=True):
                lanes[on_group] = match_in_order(groups.prediction, groups.object, lanes.take(on_group), free, none)
        return is_tp

    def _allowed(self, pairs: Pairs) -> Bits:
        """Return the lanes in which each candidate may match: by its IoU, its classes and the protocol."""
        lanes = self.lanes
        allowed = lanes.reached(pairs.iou)
        if self._across_classes:
            own_class = self._same_class(pairs) | (self.objects.label.take(pairs.object) == ANY_CLASS)
            blind = self.class_blind & ~(self.objects.ignored | self.objects.crowd).take(pairs.object)
            if self.predictions.optional is not None:
                blind &= ~self.predictions.optional.take(pairs.prediction)
            allowed &= own_class * lanes.for_ap | (own_class | blind) * lanes.operating
        if lanes.protocol.best_object_only:
            single = ~self.objects.crowd.take(pairs.object)  # Crowds remain as a fallback.
            for some_lanes in (lanes.for_ap, lanes.operating):
                candidates = np.flatnonzero(single & in_any(allowed, some_lanes))
                allowed[:, candidates[~starts_run(pairs.prediction.take(candidates))]] &= ~some_lanes
        return allowed

    def _decide(self, pairs: Pairs, allowed: Bits, free: Bits) -> Bits:
        """Return the lanes in which each candidate matches. Crowds and ignored objects are tried last."""
        reusable = self.objects.crowd | (self.objects.ignored & self.lanes.protocol.ignored_absorb_many)
        preferred = self.counted_in * ~self.objects.crowd
        # A candidate is listed twice: first with the lanes in which its object is preferred, and again, after the
        # prediction's other candidates, with the rest. If the prediction has no others, once is enough.
        first = starts_run(pairs.prediction)
        has_others = ~first
        has_others[:-1] |= ~first[1:]
        fallback = (allowed & ~preferred.take(pairs.object, axis=1)) * has_others
        again = np.flatnonzero(np.logical_or.reduce(fallback != 0))
        source = np.cumsum(first)
        order = stable_order(np.concatenate([source, source.take(again)]))
        pair = np.concatenate([np.arange(len(pairs)), again]).take(order)
        tried = np.hstack([allowed ^ fallback, fallback.take(again, axis=1)]).take(order, axis=1)

        won, ends = np.empty_like(tried), (pairs.prediction.take(pair), pairs.object.take(pair))
        for word, lanes in enumerate(tried):
            won[word][order] = match_in_order(*ends, lanes, free[word], reusable)
            won[word][again] |= won[word][len(pairs) :]
        return won[:, : len(pairs)]


def _turns_and_ranks(score: Floats, group: Ints) -> tuple[Ints, Ints]:
    """Return each prediction's index when sorted by group and descending score, and its rank within its group."""
    order, _ = descending_order(score, group)
    count = np.arange(len(order), dtype=np.int32)
    turn, rank = np.empty_like(count), np.empty_like(count)
    turn[order] = count
    rank[order] = count - np.maximum.accumulate(count * starts_run(group.take(order)))
    return turn, rank
