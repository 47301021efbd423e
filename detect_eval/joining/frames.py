"""File names of video frames: which video an image belongs to, and which frame it is."""

import re
from collections.abc import Sequence
from typing import Literal, Self, TypeAlias

import numpy as np
from msgspec import Struct

from detect_eval.arrays import Ints
from detect_eval.data.inputs import ImageTable, Key, find_integers, find_keys
from detect_eval.joining.images import without_suffix

Style: TypeAlias = Literal["frame", "bare", "clip", "other"]

_VIDEO_FILE = r".*[._](?:mp4|mov|avi|mkv|webm)"
_NUMBER = r"(?P<number>[0-9]{1,18})(?![0-9])"
# The first pattern that fits the whole name, without its suffix, decides.
_PATTERNS: tuple[tuple[Style, str], ...] = (
    ("frame", rf"(?:(?P<video>.*)[-_./ ])?frame[-_ ]?{_NUMBER}[^/]*"),  # CVAT: frame_000007, walk/frame7
    ("bare", rf"(?:(?P<video>.*)/)?{_NUMBER}"),  # MOT: 000007, walk/000007
    ("clip", rf"(?P<video>.*)_(?!0[0-9]){_NUMBER}"),  # Ultralytics: walk_8, never with leading zeros
    ("other", rf"(?P<video>{_VIDEO_FILE})[-_#/][^0-9]*{_NUMBER}.*"),  # Roboflow: walk_mp4-7_jpg.rf.1f; walk.mp4#t=3
    ("other", rf"(?P<video>.*?)[-_]*(?<![0-9]){_NUMBER}"),  # shot7
)
_COMPILED = tuple((style, re.compile(pattern, re.IGNORECASE)) for style, pattern in _PATTERNS)
_IS_VIDEO_FILE = re.compile(_VIDEO_FILE, re.IGNORECASE)

FIRST_FRAMES: dict[str, tuple[Style, int]] = {"cvat": ("frame", 0), "mot": ("bare", 1), "visdrone": ("bare", 1)}
"""The formats that name frames themselves: their style, and the number of a video's first frame."""


class FrameName(Struct, frozen=True):
    """A file name that holds a frame number."""

    video: str
    """What comes before the number, with any folders, and without the word "frame". May be empty."""
    number: int
    style: Style
    """"frame" for frame_000007, "bare" for 000007, "clip" for walk_8, or "other"."""
    prefix: str
    """Everything before the number."""


def parse_frame(name: Key) -> FrameName | None:
    """Split an image's name into a video and a frame number. Return None if it holds no such number.

    >>> parse_frame("walk/frame_000007.jpg")
    FrameName(video='walk', number=7, style='frame', prefix='walk/frame_')
    """
    path = without_suffix(name)
    for style, pattern in _COMPILED:
        if match := pattern.fullmatch(path):
            return FrameName(match["video"] or "", int(match["number"]), style, path[: match.start("number")])
    return None


def videos_of(names: Sequence[str]) -> list[str | None]:
    """Return the video of each image whose name says that it is a frame of one, and None for any other image.

    A name says so with the word "frame" or with a video file's suffix. A number alone does not: photos have one too.

    >>> videos_of(["walk_frame_12.jpg", "walk_mp4-3_jpg.rf.1f.jpg", "run.mov/0001.png", "IMG_0012.jpg"])
    ['walk', 'walk_mp4', 'run.mov', None]
    """
    if not re.search("frame|mp4|mov|avi|mkv|webm", " ".join(names).lower()):
        return [None] * len(names)
    frames = map(parse_frame, names)
    return [frame.video if frame and _names_a_video(frame) else None for frame in frames]


def _names_a_video(frame: FrameName) -> bool:
    return bool(frame.video) and (frame.style == "frame" or _IS_VIDEO_FILE.fullmatch(frame.video) is not None)


class Frames(Struct, frozen=True):
    """The images of one input, each as a video and a frame number."""

    videos: list[str]
    """Without parent folders and letter case, in which two tools may differ."""
    numbers: list[int]
    style: Style
    """The style that all the names share, or "other"."""
    prefixes: set[str]

    @classmethod
    def of(cls, names: Sequence[Key]) -> Self | None:
        """Parse the names. Return None unless every one holds a frame number."""
        frames = []
        for name in names:
            if (frame := parse_frame(name)) is None:
                return None
            frames.append(frame)
        if not frames:
            return None
        styles = {frame.style for frame in frames}
        return cls(
            videos=[frame.video.rpartition("/")[2].casefold() for frame in frames],
            numbers=[frame.number for frame in frames],
            style=styles.pop() if len(styles) == 1 else "other",
            prefixes={frame.prefix.rpartition("/")[2].casefold() for frame in frames},
        )

    def possible_first_numbers(self, format_name: str, *, complete: bool = False) -> tuple[int, ...]:
        """Return the numbers that a video's first frame may have, the likelier first.

        `complete` means that frames without boxes are listed too, so the lowest number is the first.
        """
        lowest = min(self.numbers)
        style, first = FIRST_FRAMES.get(format_name, (None, 0))
        if self.style == style and lowest >= first:
            return (first,)
        if lowest == 0 or (complete and lowest == 1):
            return (lowest,)
        return (1, 0) if self.style == "clip" else (0, 1)

    def may_be_renamed_as(self, other: "Frames") -> bool:
        """Return whether two tools could give the same frames these names. val_1 and test_1 are different images."""
        if "other" in (self.style, other.style):
            return False
        return self.style != other.style or (self.style == "frame" and self.prefixes != other.prefixes)

    def indices_among(self, other: "Frames", shift: int) -> Ints:
        """Return each frame's index in `other` once `shift` is added to its number; -1 where it is absent."""
        one_video = len(set(self.videos)) == len(set(other.videos)) == 1
        wanted, among = self._keys(shift, with_video=not one_video), other._keys(0, with_video=not one_video)
        return find_keys(wanted, among) if len(set(among)) == len(among) else np.full(len(wanted), -1)

    def _keys(self, shift: int, *, with_video: bool) -> list[str]:
        frames = zip(self.videos, self.numbers, strict=True)
        return [f"{video if with_video else ''}/{number + shift}" for video, number in frames]


def neighbouring_frames(images: ImageTable, wanted: Ints, shift: int) -> Ints:
    """Return the index of the image whose number is `shift` more than each wanted image's; -1 where there is none."""
    if images.numbers is not None:
        return find_integers(images.numbers[wanted] + shift, images.numbers)
    index_of = dict(zip(images.ids, range(len(images)), strict=True))

    # Only the wanted names are parsed, since they are a small sample.
    def neighbour(name: str) -> int:
        frame = parse_frame(name)
        if frame is None:
            return -1
        start = name.replace("\\", "/").rfind("/") + 1 + len(frame.prefix.rpartition("/")[2])
        after = name[start:].lstrip("0123456789")
        width, number = len(name) - start - len(after), str(frame.number + shift)
        # With and without leading zeros, since frame 9 may come before frame 10.
        padded, plain = (name[:start] + digits + after for digits in (number.zfill(width), number))
        return index_of.get(padded, index_of.get(plain, -1))

    neighbour_of = {image: neighbour(str(images.ids[image])) for image in set(wanted.tolist())}
    return np.array([neighbour_of[image] for image in wanted.tolist()], np.int64)
