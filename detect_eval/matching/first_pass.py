"""The first pass: by falling score, each prediction takes the best free object of its class."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Bits, Bools, Floats, Ints, blocks, falling_order, stable_order, starts_run
from detect_eval.data.dataset import ANY_CLASS, Dataset, Detections, Objects
from detect_eval.geometry.shapes import Geometry, Pairs, candidate_pairs
from detect_eval.matching import lanes
from detect_eval.matching.lanes import ABSORBED, CONTENDER, HIT, OVER_CAP, Contenders, Matching
from detect_eval.options.matching import MatchingOptions
from detect_eval.parallel import thread_map

_PREDICTIONS_AT_ONCE = 1 << 16


def match(dataset: Dataset, geometry: Geometry, options: MatchingOptions) -> Matching:
    """Match every image, a cache-sized run of images at a time."""
    predictions, objects = dataset.predictions, dataset.objects
    object_sizes = lanes.size_bits(object_areas(dataset, geometry), dataset.in_pixels) * ~objects.ignored
    every_image = np.arange(len(dataset.images) + 1, dtype=predictions.image.dtype)
    prediction_edges = np.searchsorted(predictions.image, every_image)
    object_edges = np.searchsorted(objects.image, every_image)
    flags = np.empty(len(predictions), np.uint8)

    def match_images(images: slice) -> tuple[Contenders, Pairs]:
        rows, object_rows = (slice(e[images.start], e[images.stop]) for e in (prediction_edges, object_edges))
        shapes = geometry.take(rows, object_rows)
        block = _Block(predictions.take(rows), objects.take(object_rows), object_sizes[object_rows], shapes, options)
        flags[rows] = lanes.size_bits(shapes.predictions.area, dataset.in_pixels)
        contenders, taken = block.match(images.start, len(dataset.classes), flags[rows])
        return contenders, taken.shifted(rows.start, object_rows.start)

    runs = blocks(prediction_edges, _PREDICTIONS_AT_ONCE)
    contenders, taken = zip(*thread_map(match_images, runs), strict=True)
    return Matching(
        options=options,
        classes=dataset.classes,
        image_count=len(dataset.images),
        geometry=geometry.name,
        model_classes=dataset.model_classes,
        notes=(*dataset.notes, *geometry.notes),
        image=predictions.image,
        label=predictions.label,
        score=predictions.score,
        flags=flags,
        tie_order=None if options.protocol == "coco" else predictions.file_row,
        contenders=Contenders.concatenate(contenders, [prediction_edges[images.start] for images in runs]),
        object_image=objects.image,
        object_label=objects.label,
        object_sizes=object_sizes,
        taken=Pairs.concatenate(taken),
        overlaps=geometry,
    )


def object_areas(dataset: Dataset, geometry: Geometry) -> Floats:
    """Per object, the area that decides its size range. For boxes and masks a stated area wins, as in COCO."""
    stated, own = dataset.objects.area, geometry.objects.area
    if stated is None or geometry.name not in ("box", "mask"):
        return own
    return np.where(np.isnan(stated), own, stated)


def in_order_of_preference(pairs: Pairs, turn: Ints) -> Ints:
    """Order pairs that come sorted by object: by their prediction's `turn`, falling IoU, and the later object first."""
    order, _ = falling_order(pairs.iou[::-1], turn[::-1])
    return len(pairs) - 1 - order


@dataclass(frozen=True, eq=False)
class _Block:
    """Some whole images."""

    predictions: Detections
    objects: Objects
    object_sizes: Bits
    geometry: Geometry
    options: MatchingOptions

    def match(self, first_image: int, class_count: int, flags: Bits) -> tuple[Contenders, Pairs]:
        """The contenders and the operating lane's matches. Adds to the predictions' `flags`."""
        image = np.subtract(self.predictions.image, first_image, dtype=np.int64)
        object_image = np.subtract(self.objects.image, first_image, dtype=np.int64)
        group = image * class_count + self.predictions.label
        turn, rank = _turns(self.predictions.score, group)

        lowest = lanes.least_iou(self.options)
        if self.options.protocol == "coco":
            lowest = min(lowest, lanes.COCO_IOUS[0])
        if self.options.class_blind or (self.objects.label == ANY_CLASS).any():
            pairs = candidate_pairs(self.geometry, image, object_image, lowest)
        else:
            pairs = candidate_pairs(self.geometry, group, object_image * class_count + self.objects.label, lowest)
        if self.options.class_blind:
            turn, _ = _turns(self.predictions.score, image)
        pairs = pairs.take(in_order_of_preference(pairs, turn.take(pairs.prediction)))

        counting = lanes.lanes_of_sizes(self.object_sizes).take(pairs.object)
        same_class = self.predictions.label.take(pairs.prediction) == self.objects.label.take(pairs.object)
        took = self._accept(pairs, self._open_lanes(pairs, same_class), counting)

        operating = np.flatnonzero((took & lanes.OPERATING) != 0)
        taken = pairs.take(operating)
        outcome = np.where(self.objects.ignored.take(taken.object), ABSORBED, HIT * same_class.take(operating))
        flags[taken.prediction] |= outcome.astype(np.uint8)
        flags |= (rank >= lanes.COCO_CAP).view(np.uint8) * np.uint8(OVER_CAP)
        contenders = _contenders(pairs, took, counting, rank)
        flags[contenders.row] |= CONTENDER
        return contenders, taken

    def _open_lanes(self, pairs: Pairs, same_class: Bools) -> Bits:
        """Per pair, the lanes in which it may match at all."""
        allowed = lanes.lanes_reached(pairs.iou, self.options)
        if not same_class.all():
            own_class = same_class | (self.objects.label.take(pairs.object) == ANY_CLASS)
            blind = self.options.class_blind & ~self.objects.ignored.take(pairs.object)
            allowed &= own_class * lanes.EVERY_LANE | blind * lanes.OPERATING
        if self.options.protocol != "coco":
            # VOC: a prediction may take only its best-overlapping object. Crowds remain as a last resort.
            single = ~self.objects.crowd.take(pairs.object)
            for lane in (lanes.AP_LANES, lanes.OPERATING):
                rivals = np.flatnonzero(single & ((allowed & lane) != 0))
                allowed[rivals[~_is_best(pairs.take(rivals))]] &= ~lane
        return allowed

    def _accept(self, pairs: Pairs, allowed: Bits, counting: Bits) -> Bits:
        """Per pair, the lanes in which it matches. An ignored object is only taken if no other is to be had."""
        reusable = self.objects.crowd if self.options.protocol == "coco" else self.objects.ignored
        # A pair is offered in the lanes where its object counts, and again in the rest once the prediction's other
        # pairs have had their chance. For a prediction with one pair, the two offers are one.
        first = starts_run(pairs.prediction)
        has_rivals = ~first
        has_rivals[:-1] |= ~first[1:]
        fallback = (allowed & ~counting) * has_rivals
        again = np.flatnonzero(fallback != 0)
        contender = np.cumsum(first)
        order = stable_order(np.concatenate([contender, contender.take(again)]))
        pair = np.concatenate([np.arange(len(pairs)), again]).take(order)
        offered = np.concatenate([allowed ^ fallback, fallback.take(again)]).take(order)

        accepted = np.empty_like(offered)
        accepted[order] = accept_offers(pairs.prediction.take(pair), pairs.object.take(pair), offered, reusable)
        took = accepted[: len(pairs)]
        took[again] |= accepted[len(pairs) :]
        return took


def _turns(score: Floats, group: Ints) -> tuple[Ints, Ints]:
    """Per prediction: its place by group and falling score, and its place within its group."""
    order, _ = falling_order(score, group)
    place = np.arange(len(order), dtype=np.int32)
    turn, rank = np.empty_like(place), np.empty_like(place)
    turn[order] = place
    rank[order] = place - np.maximum.accumulate(place * starts_run(group.take(order)))
    return turn, rank


def _is_best(pairs: Pairs) -> Bools:
    """Among pairs in order of preference: each prediction's highest IoU, the earlier object among equals."""
    first = starts_run(pairs.prediction)
    tied_for_best = pairs.iou == pairs.iou[first][np.cumsum(first) - 1]
    last_of_tie = np.ones(len(pairs), np.bool_)
    last_of_tie[:-1] = first[1:] | ~tied_for_best[1:]
    best: Bools = tied_for_best & last_of_tie
    return best


def _contenders(pairs: Pairs, took: Bits, counting: Bits, rank: Ints) -> Contenders:
    matched = np.flatnonzero((took & lanes.AP_LANES) != 0)
    prediction, took = pairs.prediction.take(matched), took.take(matched)
    start = np.flatnonzero(starts_run(prediction))
    row = prediction.take(start)
    return Contenders(
        row=row,
        took=np.bitwise_or.reduceat(took, start),
        found=np.bitwise_or.reduceat(took & counting.take(matched), start),
        rank=rank.take(row),
    )


_OFFERS_AT_ONCE = 1 << 16


def accept_offers(prediction: Ints, target: Ints, lanes: Bits, reusable: Bools) -> Bits:
    """Per offer, the lanes in which it is accepted.

    An offer joins a prediction to an object (`target`) in some lanes. The result is that of going through the offers
    in order and accepting each in the lanes where both its ends are still free. A prediction's offers are adjacent.
    Objects flagged in `reusable` stay free.
    """
    accepted = np.zeros_like(lanes)
    if len(lanes) == 0:
        return accepted
    contender = np.cumsum(starts_run(prediction)) - 1
    every_lane = np.iinfo(lanes.dtype).max
    contender_free = np.full(contender[-1] + 1, every_lane, lanes.dtype)
    target_free = np.full(len(reusable), every_lane, lanes.dtype)
    first_offer = np.full(len(reusable), len(lanes))

    # No offer depends on a later one. Taking them a stretch at a time keeps each round small, however many it takes.
    for start in range(0, len(lanes), _OFFERS_AT_ONCE):
        stretch = slice(start, start + _OFFERS_AT_ONCE)
        source, wanted, open_lanes = contender[stretch], target[stretch], lanes[stretch]
        offer = np.arange(start, start + len(source))
        while True:
            open_lanes = open_lanes & contender_free.take(source) & target_free.take(wanted)
            live = np.flatnonzero(open_lanes != 0)
            if len(live) == 0:
                break
            offer, source, wanted = offer.take(live), source.take(live), wanted.take(live)
            open_lanes = open_lanes.take(live)

            # A round settles every offer that is the first still open at both its ends.
            np.minimum.at(first_offer, wanted, offer)
            shared = reusable.take(wanted)
            settled = np.flatnonzero(starts_run(source) & (shared | (first_offer.take(wanted) == offer)))
            first_offer[wanted] = len(lanes)
            won = open_lanes.take(settled)
            accepted[offer.take(settled)] = won
            contender_free[source.take(settled)] ^= won
            target_free[wanted.take(settled)] ^= won * ~shared.take(settled)
    return accepted
