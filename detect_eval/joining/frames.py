"""The frames of a video, which each tool names in its own way and counts from its own base."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ImageTable, Key, find_integers, find_keys
from detect_eval.joining.images import without_suffix

# The formats that number frames themselves: in which style, and from what, wherever in the video the labels start.
FIRST_FRAMES = {"cvat": ("frame", 0), "mot": ("bare", 1), "visdrone": ("bare", 1)}
_NUMBERED = re.compile(r"(?:(?P<folder>.*)/)?(?P<prefix>[^/]*?)(?<![0-9])(?P<digits>[0-9]{1,18})")
_LAST_NUMBER = re.compile(r"([0-9]{1,18})(\.\w{3,4})?$")
_FRAME = re.compile(r"(?P<video>.*?)[ _-]?frame[ _-]?")


@dataclass(frozen=True, eq=False)
class Frames:
    """One side's images, each as a video and a number."""

    videos: list[str]
    numbers: list[int]
    style: str | None
    """How all are named: "bare" (7), "frame" (frame_000007) or "clip" (Ultralytics' clip_8). None for any other way."""
    prefixes: set[str]

    @classmethod
    def of(cls, names: Sequence[Key]) -> Self | None:
        """None unless every name ends in a number."""
        videos, numbers, styles, prefixes = [], [], set(), set()
        for name in names:
            if not (parts := _NUMBERED.fullmatch(without_suffix(name).casefold())):
                return None
            folder, prefix, digits = (parts["folder"] or "").rpartition("/")[2], parts["prefix"], parts["digits"]
            style: str | None
            if framed := _FRAME.fullmatch(prefix):
                style, video = "frame", framed["video"] or folder
            elif prefix:
                style, video = "clip" if prefix[-1] == "_" and digits == str(int(digits)) else None, prefix.rstrip("_-")
            else:
                style, video = "bare", folder
            videos.append(video)
            numbers.append(int(digits))
            styles.add(style)
            prefixes.add(prefix)
        return cls(videos, numbers, styles.pop() if len(styles) == 1 else None, prefixes) if numbers else None

    def bases(self, format_name: str, *, complete: bool = False) -> tuple[int, ...]:
        """What the first frame may be numbered, the likelier first."""
        if self.style == (rule := FIRST_FRAMES.get(format_name, ("", 0)))[0] and min(self.numbers) >= rule[1]:
            return (rule[1],)
        first = min(self.numbers)
        return (0,) if first == 0 else (1,) if self.style == "clip" or (complete and first == 1) else (0, 1)

    def may_rename(self, other: "Frames") -> bool:
        """Whether two tools could call the same frames so. val_1 and test_1 are different images."""
        styles = {self.style, other.style}
        return None not in styles and (len(styles) == 2 or (styles == {"frame"} and self.prefixes != other.prefixes))

    def places_among(self, other: "Frames", shift: int) -> Ints:
        """Where each frame is once `shift` is added to its number; -1 where it is absent."""
        one_video = len(set(self.videos)) == len(set(other.videos)) == 1
        wanted, among = (
            [
                f"{'' if one_video else video}/{number + by}"
                for video, number in zip(side.videos, side.numbers, strict=True)
            ]
            for side, by in ((self, shift), (other, 0))
        )
        return find_keys(wanted, among) if len(set(among)) == len(among) else np.full(len(wanted), -1)


def neighbours(images: ImageTable, wanted: Ints, shift: int) -> Ints:
    """The place of the image whose number is `shift` more than each wanted one's; -1 where there is none."""
    if images.numbers is not None:
        return find_integers(images.numbers[wanted] + shift, images.numbers)

    places = dict(zip(images.ids, range(len(images)), strict=True))

    def neighbour(name: Key) -> int:
        if not (parts := _LAST_NUMBER.search(str(name))):
            return -1
        before, number, after = parts.string[: parts.start()], str(int(parts[1]) + shift), parts[2] or ""
        # With its leading zeros or without, as frame 9 may come before frame 10.
        return places.get(before + number.zfill(len(parts[1])) + after, places.get(before + number + after, -1))

    found = {row: neighbour(images.ids[row]) for row in set(wanted.tolist())}
    return np.array([found[row] for row in wanted.tolist()], np.int64)
