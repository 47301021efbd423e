"""Small JPEG pictures for the boxes on the page."""

import base64
import io
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detect_eval.arrays import Floats, Ints
from detect_eval.data.dataset import Dataset
from detect_eval.explain.photos import Unusable, locate, read_image
from detect_eval.messages import counted
from detect_eval.parallel import THREADS, thread_map

_MOST_BYTES = 5_000_000
_MOST_CROPS = 700
_CROP_SIDE = 192
_WHOLE_SIDE = 800
# One picture of a whole image serves all its boxes, and is as sharp as crops if the image is small.
_SMALL_IMAGE = 1.3 * _WHOLE_SIDE
_FEW_IMAGES = 150
_MANY_CROPS = 5
_CONTEXT = 1.8
_LEAST_CONTEXT = 48
_QUALITY = 72

Picture = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Pictures:
    pictures: list[Picture]
    of_box: Ints
    """Per box, its place in `pictures`, or -1."""
    of_image: dict[int, int]
    """The picture of each image that is shown whole."""
    notes: tuple[str, ...]

    @classmethod
    def of(cls, dataset: Dataset, image: Ints, region: Floats, wanted: Ints, whole: Ints, room: int) -> "Pictures":
        """`image` and `region` (the corners) are per box, and `wanted` lists boxes, the most wanted first.

        The images in `whole` are wanted entire. `room` is how many bytes the page has left.
        """
        pictures: list[Picture] = []
        of_image: dict[int, int] = {}
        of_box = np.full(len(image), -1)
        if dataset.images.folder is None:
            return cls(pictures, of_box, of_image, ("To see pictures here, give the images' folder with --images.",))
        jobs = _jobs(dataset, image, wanted[:_MOST_CROPS], whole)
        faults: dict[str, list[str]] = defaultdict(list)
        start, room, size, done = time.monotonic(), min(room, _MOST_BYTES), 0, 0
        while done < len(jobs) and size < room and time.monotonic() - start < _seconds_allowed(done):
            batch = jobs[done : done + 2 * THREADS]
            done += len(batch)
            results = thread_map(lambda job: job.run(region), batch)
            for job, made in zip(batch, results, strict=True):
                if isinstance(made, Unusable):
                    faults[str(made)].append(dataset.images.names[job.image])
                    continue
                for boxes, picture in made:
                    size += len(picture["source"])
                    if size > room:
                        break
                    if picture["whole"]:
                        of_image[job.image] = len(pictures)
                    of_box[image == job.image if boxes is None else boxes] = len(pictures)
                    pictures.append(picture)
        notes = [
            f"No picture for {counted(len(names), 'image')}, such as {names[0]!r}: {cause}."
            for cause, names in faults.items()
        ]
        if done < len(jobs) or size > room:
            notes.append("To keep this page small and quick to write, only the first boxes of a cell have pictures.")
        return cls(pictures, of_box, of_image, tuple(notes))


@dataclass(frozen=True, eq=False)
class _Job:
    """The pictures to take from one image."""

    image: int
    path: Path | Unusable
    stated_size: Floats
    in_pixels: bool
    crops: list[int]
    needs_whole: bool
    prefers_whole: bool

    def run(self, region: Floats) -> list[tuple[list[int] | None, Picture]] | Unusable:
        """Each picture with the boxes that it is for; None stands for all the image's boxes."""
        if isinstance(self.path, Unusable):
            return self.path
        try:
            pixels = read_image(self.path, self.stated_size)
        except Unusable as fault:
            return fault
        extent = np.where(np.isnan(self.stated_size), pixels.size, self.stated_size) if self.in_pixels else 1.0
        scale = np.divide(pixels.size, extent)
        entire = (0, 0, *pixels.size)
        if max(pixels.size) <= _SMALL_IMAGE and (self.needs_whole or self.prefers_whole):
            return [(None, _picture(pixels, entire, scale, whole=True))]
        windows = (_window(region[box] * np.tile(scale, 2), pixels.size) for box in self.crops)
        crops = [([box], _picture(pixels, w, scale, whole=False)) for box, w in zip(self.crops, windows, strict=True)]
        return [([], _picture(pixels, entire, scale, whole=True)), *crops] if self.needs_whole else [*crops]


def _seconds_allowed(images_done: int) -> float:
    """Large photographs decode slowly, and a page with hardly any pictures is of little use."""
    return 5.0 if images_done < 100 else 1.0


def _jobs(dataset: Dataset, image: Ints, cropped: Ints, whole: Ints) -> list[_Job]:
    """A job per image, in the order in which they are first wanted."""
    needs_whole = whole.tolist()
    crops: dict[int, list[int]] = {place: [] for place in needs_whole}
    for box, place in zip(cropped.tolist(), image.take(cropped).tolist(), strict=True):
        crops.setdefault(place, []).append(box)
    few = len(dataset.images) <= _FEW_IMAGES
    for place in np.unique(image).tolist() if few else ():
        crops.setdefault(place, [])
    return [
        _Job(
            image=place,
            path=path,
            stated_size=dataset.images.sizes[place],
            in_pixels=dataset.in_pixels,
            crops=boxes,
            needs_whole=place in needs_whole,
            prefers_whole=few or len(boxes) >= _MANY_CROPS,
        )
        for (place, boxes), path in zip(crops.items(), locate(dataset.images, list(crops)), strict=True)
    ]


def _window(corners: Floats, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """A square around the corners with some context, moved and cut to lie in the image."""
    left, top, right, bottom = corners.tolist()
    side = math.ceil(max(_CONTEXT * (right - left), _CONTEXT * (bottom - top), _LEAST_CONTEXT))
    width, height = min(side, size[0]), min(side, size[1])
    x = min(max(round((left + right - width) / 2), 0), size[0] - width)
    y = min(max(round((top + bottom - height) / 2), 0), size[1] - height)
    return x, y, x + width, y + height


def _picture(pixels: Image.Image, window: tuple[int, int, int, int], scale: Floats, *, whole: bool) -> Picture:
    """`scale` takes the boxes' coordinates to the file's pixels. Only pixels are kept: no EXIF data, no comments."""
    left, top, right, bottom = window
    width, height = right - left, bottom - top
    shrink = min((_WHOLE_SIDE if whole else _CROP_SIDE) / max(width, height), 1)
    size = max(round(width * shrink), 1), max(round(height * shrink), 1)
    small = pixels.resize(size, Image.Resampling.BILINEAR, window, reducing_gap=1.0)
    small.info.clear()
    file = io.BytesIO()
    small.save(file, "JPEG", quality=_QUALITY)
    return {
        "source": "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode(),
        "window": [left, top, width, height],
        "scale": scale.tolist(),
        "whole": whole,
    }
