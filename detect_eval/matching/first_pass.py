"""The first pass: by falling score, each prediction matches the best free object of its class, in every lane."""

from dataclasses import dataclass
from functools import cached_property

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
from detect_eval.parallel import thread_map
from detect_eval.protocols import Protocol

_PREDICTIONS_AT_ONCE = 1 << 16


def match(
    dataset: Dataset,
    geometry: Geometry,
    options: MatchingOptions,
    protocol: Protocol | None = None,
    prediction_area: Floats | None = None,
) -> Matching:
    """Match every image, a cache-sized run of images at a time.

    The protocol is by default that of the options, and the areas that decide size ranges are those of the shapes.
    """
    predictions, objects = dataset.predictions, dataset.objects
    lanes = lanes_of(protocol or options.rules, options.iou, dataset.in_pixels)
    area = geometry.predictions.area if prediction_area is None else prediction_area
    object_sizes = lanes.sizes(object_areas(dataset, geometry)) * ~objects.ignored
    every_image = np.arange(len(dataset.images) + 1, dtype=predictions.image.dtype)
    prediction_edges = np.searchsorted(predictions.image, every_image)
    object_edges = np.searchsorted(objects.image, every_image)

    def match_images(images: slice) -> tuple[Bits, Bits, LaneMatches, Pairs]:
        rows, object_rows = (slice(e[images.start], e[images.stop]) for e in (prediction_edges, object_edges))
        block = _Block(
            predictions=predictions.take(rows),
            objects=objects.take(object_rows),
            counting=lanes.counting(object_sizes[object_rows]),
            geometry=geometry.take(rows, object_rows),
            first_image=images.start,
            class_count=len(dataset.classes),
            lanes=lanes,
            class_blind=options.class_blind,
        )
        flags, rank, in_lanes, matches = block.match(area[rows])
        return flags, rank, in_lanes, matches.shifted(rows.start, object_rows.start)

    runs = blocks(prediction_edges, _PREDICTIONS_AT_ONCE)
    flags, rank, in_lanes, matches = zip(*thread_map(match_images, runs), strict=True)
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
        in_lanes=LaneMatches.concatenate(in_lanes, [prediction_edges[images.start] for images in runs]),
        object_image=objects.image,
        object_label=objects.label,
        object_sizes=object_sizes,
        matches=Pairs.concatenate(matches),
        overlaps=geometry,
    )


def object_areas(dataset: Dataset, geometry: Geometry) -> Floats:
    """Per object, the area that decides its size range. For boxes and masks a stated area wins, as in COCO."""
    stated, own = dataset.objects.area, geometry.objects.area
    if stated is None or not geometry.measure.stated_areas:
        return own
    return np.where(np.isnan(stated), own, stated)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Block:
    """Some whole images."""

    predictions: Detections
    objects: Objects
    counting: Bits
    """Per object, the lanes in which it counts."""
    geometry: Geometry
    first_image: int
    class_count: int
    lanes: Lanes
    class_blind: bool

    def match(self, area: Floats) -> tuple[Bits, Bits, LaneMatches, Pairs]:
        """Per prediction its flags and its rank; the matches in all lanes; and those in the operating lane."""
        protocol, score = self.lanes.protocol, self.predictions.score
        place, rank = _places(score, self._group(self.predictions, by_class=protocol.max_detections_scope != "image"))
        if self.class_blind:
            place, _ = _places(score, self._group(self.predictions, by_class=False))
        pairs, matched = self._matched_pairs(place)
        is_tp = self._hits(pairs, matched)

        flags, cap = self.lanes.sizes(area), min(max(protocol.max_detections, default=0), 2**31 - 1)
        if cap and protocol.max_detections_scope != "class":  # That one spans the images, so it waits for the ranking.
            flags |= (rank >= cap).view(np.uint8) * np.uint8(PAST_MAX_DETECTIONS)
        operating = np.flatnonzero(in_any(matched, self.lanes.operating))
        matches, counts = pairs.take(operating), in_any(is_tp, self.lanes.operating).take(operating)
        outcome = np.where(counts, TP * self._same_class(matches), ABSORBED).astype(np.uint8)
        flags[matches.prediction] |= outcome
        if (optional := self.predictions.optional) is not None:
            # Size 0 keeps it from being a false positive in the lanes of AP.
            np.copyto(
                flags, flags & (TP | PAST_MAX_DETECTIONS) | ((flags & TP) == 0) * np.uint8(ABSORBED), where=optional
            )

        first = np.flatnonzero(starts_run(pairs.prediction))
        in_lanes = LaneMatches(
            pairs.prediction.take(first), *(np.bitwise_or.reduceat(sets, first, axis=1) for sets in (matched, is_tp))
        )
        flags[in_lanes.row] |= MATCHED
        return flags, np.minimum(rank, cap).astype(np.min_scalar_type(cap)), in_lanes, matches

    def _group(self, rows: Detections | Objects, *, by_class: bool) -> Ints:
        """Per box, a number for its image, or for its image and class."""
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

    def _matched_pairs(self, place: Ints) -> tuple[Pairs, Bits]:
        """The pairs that match in some lane, by their prediction's `place`; and those lanes."""
        groups = (self._group(rows, by_class=not self._across_classes) for rows in (self.predictions, self.objects))
        candidates = candidate_pairs(self.geometry, next(groups), next(groups), self.lanes.least_overlap)
        free = ~np.zeros_like(self.counting)
        found, found_in = [], []
        for pairs in by_preference(candidates, place, first_of_equals=self.lanes.protocol.first_of_equals):
            matched = self._settle(pairs, self._allowed(pairs), free)
            anywhere = np.flatnonzero(np.logical_or.reduce(matched != 0))
            found.append(pairs.take(anywhere))
            found_in.append(matched.take(anywhere, axis=1))
        return Pairs.concatenate(found), np.hstack(found_in)

    def _hits(self, pairs: Pairs, matched: Bits) -> Bits:
        """Per match, the lanes in which it finds an object that counts. A group is found only once."""
        is_tp = matched & self.counting.take(pairs.object, axis=1)
        if self.lanes.protocol.crowds == "groups":
            on_group = np.flatnonzero(self.objects.crowd.take(pairs.object))
            groups, none = pairs.take(on_group), np.zeros_like(self.objects.crowd)
            for lanes, free in zip(is_tp, self.counting.copy(), strict=True):
                lanes[on_group] = match_in_order(groups.prediction, groups.object, lanes.take(on_group), free, none)
        return is_tp

    def _allowed(self, pairs: Pairs) -> Bits:
        """Per candidate, the lanes in which it may match at all."""
        lanes = self.lanes
        allowed = lanes.reached(pairs.iou)
        if self._across_classes:
            own_class = self._same_class(pairs) | (self.objects.label.take(pairs.object) == ANY_CLASS)
            blind = self.class_blind & ~(self.objects.ignored | self.objects.crowd).take(pairs.object)
            if self.predictions.optional is not None:
                blind &= ~self.predictions.optional.take(pairs.prediction)
            allowed &= own_class * lanes.for_ap | (own_class | blind) * lanes.operating
        if lanes.protocol.best_object_only:
            single = ~self.objects.crowd.take(pairs.object)  # Crowds remain as a last resort.
            for some_lanes in (lanes.for_ap, lanes.operating):
                rivals = np.flatnonzero(single & in_any(allowed, some_lanes))
                allowed[:, rivals[~starts_run(pairs.prediction.take(rivals))]] &= ~some_lanes
        return allowed

    def _settle(self, pairs: Pairs, allowed: Bits, free: Bits) -> Bits:
        """Per candidate, the lanes in which it matches. Crowds and ignored objects are a last resort."""
        reusable = self.objects.crowd | (self.objects.ignored & self.lanes.protocol.ignored_absorb_many)
        preferred = self.counting * ~self.objects.crowd
        # A candidate is tried in the lanes where its object is preferred, and in the rest once the prediction's other
        # candidates have had their chance. For a prediction with one candidate, the two tries are one.
        first = starts_run(pairs.prediction)
        has_rivals = ~first
        has_rivals[:-1] |= ~first[1:]
        last_resort = (allowed & ~preferred.take(pairs.object, axis=1)) * has_rivals
        again = np.flatnonzero(np.logical_or.reduce(last_resort != 0))
        source = np.cumsum(first)
        order = stable_order(np.concatenate([source, source.take(again)]))
        pair = np.concatenate([np.arange(len(pairs)), again]).take(order)
        tried = np.hstack([allowed ^ last_resort, last_resort.take(again, axis=1)]).take(order, axis=1)

        won, ends = np.empty_like(tried), (pairs.prediction.take(pair), pairs.object.take(pair))
        for word, lanes in enumerate(tried):
            won[word][order] = match_in_order(*ends, lanes, free[word], reusable)
            won[word][again] |= won[word][len(pairs) :]
        return won[:, : len(pairs)]


def _places(score: Floats, group: Ints) -> tuple[Ints, Ints]:
    """Per prediction: its place by group and falling score, and its rank within its group."""
    order, _ = descending_order(score, group)
    count = np.arange(len(order), dtype=np.int32)
    place, rank = np.empty_like(count), np.empty_like(count)
    place[order] = count
    rank[order] = count - np.maximum.accumulate(count * starts_run(group.take(order)))
    return place, rank
