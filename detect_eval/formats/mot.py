"""MOTChallenge, and VisDrone, whose rows are modelled on it.

A sequence is a text file of `frame, id, left, top, width, height, score, class`, and some further columns. VisDrone's
still images have a file each, without the frame and the id.
"""

import configparser
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets
from detect_eval.data.contents import SWAPPED, Contents
from detect_eval.data.dataset import ANY_CLASS
from detect_eval.data.inputs import ClassTable, ImageTable, factorise_integers, find_keys, named_classes, renumbered
from detect_eval.formats.class_names import MAX_SETTINGS_BYTES, class_names
from detect_eval.formats.format import Format, Preview
from detect_eval.formats.source import MAX_FRAMES, Source, read_text
from detect_eval.formats.tables import take_rows
from detect_eval.formats.text_rows import TextFiles, TextRows, filter_text, is_number, label_files
from detect_eval.messages import InputError, info

_MOT_ROW = "frame,id,left,top,width,height,score"
_CLASS_COLUMN, _VISIBILITY_COLUMN = 7, 8
# MOTChallenge's detection benchmark ignores pedestrians under this visibility. We only count them for a note.
_MIN_VISIBILITY, _MIN_VISIBILITY_IN_MOT20 = 0.5, 0.25
_PEDESTRIAN = ClassTable(ids=[1], names=["pedestrian"])
# A person on a vehicle, a static person, a distractor and a reflection. MOT20 adds vehicles without a motor.
_DISTRACTORS, _DISTRACTOR_IN_MOT20 = (2, 7, 8, 12), 6
# Only the name of a sequence shows that it is from MOT20.
_MOT20_MARK = "MOT20-"
_VISDRONE_ROW = "left,top,width,height,score,class,truncation,occlusion"
_VISDRONE_CLASSES = (
    *("pedestrian", "people", "bicycle", "car", "van"),
    *("truck", "tricycle", "awning-tricycle", "bus", "motor"),
)
# VisDrone's class ids for an ignored region, and for an object of none of its ten classes.
_REGION, _OTHERS = 0, 11


def is_mot(preview: Preview) -> bool:
    def fits(words: list[str]) -> bool:
        if not (7 <= len(words) <= 10 and all(map(is_number, words))):
            return False
        frame, track, _, _, width, _, score = map(float, words[:7])
        return frame.is_integer() and track.is_integer() and width > 1 and (score <= 1 or b"," in preview.head)

    return preview.most_rows(fits)


def read_mot(source: Source) -> Contents:
    files = _files_to_read(source)
    rows = TextFiles.of(source, files).read()
    table = rows.table(7, _MOT_ROW)
    # The eighth column is the class since MOT16. In MOT15 it is a world coordinate, or -1.
    eighth = _optional_column(rows, _CLASS_COLUMN, -1)
    has_classes = len(eighth) and np.all((eighth >= 0) & (eighth < 2**31) & (eighth == np.rint(eighth)))
    class_id = eighth.astype(np.int64) if has_classes else np.ones(len(eighth), np.int64)
    sequences = [_sequence_of(source, name) for name in files]
    image, images = _frames_of(rows, table[:, 0], sequences, source)
    label, ids = factorise_integers(class_id)
    # MOT numbers its classes from 1, so a 0 means that these are the detector's own class indices.
    numbered = ClassTable(ids=ids.tolist(), numbering="index" if 0 in ids else "id")
    classes = numbered if has_classes else ClassTable(names=_PEDESTRIAN.names)
    contents = Contents(origin=rows.origin, images=images, classes=classes, image=image, label=label, box=table[:, 2:6])
    if source.is_truth:
        return _mot_truth(contents, table[:, 6], class_id, rows)
    return replace(contents, score=table[:, 6])


def _optional_column(rows: TextRows, column: int, default: float) -> Floats:
    return np.where(rows.count > column, rows.numbers.take(offsets(rows.count)[:-1] + column, mode="clip"), default)


def _files_to_read(source: Source) -> list[str]:
    """Return the files to read. A sequence's folder holds both gt/gt.txt and det/det.txt."""
    files = label_files(source)
    labels, detections = ([file for file in files if Path(file).name.lower() == name] for name in ("gt.txt", "det.txt"))
    if source.is_truth:
        return labels or files
    if labels and len(labels) == len(files):
        raise InputError(
            f"{source.path_of(labels[0])}: this is MOT's ground truth, which has no scores. {SWAPPED}",
            code="swapped-inputs",
        )
    return detections or sorted(set(files) - set(labels))


def _mot_truth(contents: Contents, flag: Floats, class_id: Ints, rows: TextRows) -> Contents:
    ignored = _flagged_zero(flag, rows)
    contents = replace(contents, ignored=ignored)
    # CVAT's export lists its own classes, which count from 1.
    if (listed := Path(rows.origin.parts[0]).with_name("labels.txt")).is_file():
        classes = named_classes(dict(enumerate(class_names(listed).values(), 1)))
        label = find_keys(class_id.tolist(), classes.keys)
        rows.origin.refuse(label < 0, f"the class is not one of the {len(classes):,} in {listed}. Correct it.")
        return replace(contents, classes=classes, label=label)
    # MOTChallenge gives the flag 0 to every class but 1, pedestrians. If another class is not flagged, this is some
    # other data set in MOT's format: all its classes are kept, and MOTChallenge's rules do not apply.
    if (class_id[~ignored] != 1).any():
        return replace(contents, classes=ClassTable(ids=np.unique(class_id).tolist()))
    videos = contents.images.fields["video_id"]
    is_mot20 = np.array([_MOT20_MARK in video for video in videos], np.bool_)[contents.image]
    kept = np.isin(class_id, (1, *_DISTRACTORS)) | (is_mot20 & (class_id == _DISTRACTOR_IN_MOT20))
    visibility = _optional_column(rows, _VISIBILITY_COLUMN, -1)
    hidden = ~ignored & (visibility >= 0) & (visibility < np.where(is_mot20, _MIN_VISIBILITY_IN_MOT20, _MIN_VISIBILITY))
    notes = []
    if ignored.any():
        flagged = np.count_nonzero(ignored & (class_id == 1))
        text = (
            f"Distractors ({np.count_nonzero(kept & (class_id != 1)):,}) and pedestrians with the flag 0 ({flagged:,}) "
            f"are ignored, and vehicles and occluders ({np.count_nonzero(~kept):,}) are left out. Unlike here, "
            "TrackEval counts a prediction on a pedestrian with the flag 0 as a false positive."
        )
        notes.append(info("mot-ignored-objects", text, " ", _rules_applied(set(videos))))
    if hidden.any():
        text = (
            f"Pedestrians with a visibility under {_MIN_VISIBILITY} (in MOT20, {_MIN_VISIBILITY_IN_MOT20}) count here: "
            f"{np.count_nonzero(hidden):,} of {np.count_nonzero(~ignored):,}. MOTChallenge's detection benchmark "
            "ignores them and uses 11-point AP, so its numbers differ."
        )
        notes.append(info("mot-low-visibility", text))
    return replace(
        take_rows(contents, np.flatnonzero(kept)),
        classes=_PEDESTRIAN,
        label=np.zeros(np.count_nonzero(kept), np.int32),
        notes=tuple(notes),
    )


def _rules_applied(sequences: set[str]) -> str:
    """Return a sentence that says which edition's rules were applied to the sequences with these names."""
    mot20_count = sum(_MOT20_MARK in name for name in sequences)
    rules = "MOT20's rules, which count non-motorised vehicles as distractors,"
    if mot20_count == 0:
        return f"Applied MOT17's rules: {rules} apply only to a sequence with {_MOT20_MARK!r} in its name."
    if mot20_count == len(sequences):
        return f"Applied {rules} since every sequence has {_MOT20_MARK!r} in its name."
    return (
        f"Applied {rules} to the sequences with {_MOT20_MARK!r} in their name ({mot20_count:,} of {len(sequences):,}), "
        "and MOT17's rules to the others."
    )


def is_visdrone(preview: Preview) -> bool:
    def fits(words: list[str]) -> bool:
        if len(words) not in (8, 10) or not all(map(is_number, words)):
            return False
        score, class_id, *levels = map(float, words[-4:])
        # MOT's ground truth may end with a class and -1, -1.
        least = 0 if preview.source.is_truth and len(words) == 10 and score in (0, 1) else -1
        return score <= 1 and class_id in range(_OTHERS + 1) and all(level in range(least, 3) for level in levels)

    looks_like_mot = preview.path.lower().rpartition("/")[2] in ("gt.txt", "det.txt")
    # Some trackers fill MOT's last three columns with zeros.
    looks_like_mot |= all(words[7:] == ["0"] * 3 for words in preview.rows)
    return not looks_like_mot and preview.most_rows(fits)


def read_visdrone(source: Source) -> Contents:
    files = TextFiles.of(source)
    rows = files.read()
    if len(rows.count) and rows.count[0] == 10:
        table = rows.table(10, f"frame,id,{_VISDRONE_ROW}")
        videos = [_video_of(source, name) for name in label_files(source)]
        image, images = _frames_of(rows, table[:, 0], videos, source, digits=7)
        table = table[:, 2:]
    else:
        table, image, images = rows.table(8, _VISDRONE_ROW), rows.file, files.images(source)
    rows.origin.refuse(
        rows.count != rows.count[:1],
        "this row's length differs from the first row's. VisDrone has 8 columns for still images and 10 for video: "
        "put the two kinds of file in separate folders, and evaluate each folder.",
    )
    score, class_id = table[:, 4], table[:, 5]
    known = np.isin(class_id, range(_OTHERS + 1))
    rows.origin.refuse(~known, f"the class id is outside VisDrone's range, 0 to {_OTHERS}. Correct it.")
    label, ids = factorise_integers(class_id.astype(np.int64))
    classes = ClassTable(ids=ids.tolist())
    contents = Contents(origin=rows.origin, images=images, classes=classes, image=image, label=label, box=table[:, :4])
    if source.is_truth:
        return _visdrone_truth(contents, score, class_id.astype(np.int32), rows)
    if len(score) and np.isin(score, (0, 1)).all() and (table[:, 6:] >= 0).all():
        raise InputError(
            f"{files.name}: the rows have flags in place of scores, as ground truth has. {SWAPPED}",
            code="swapped-inputs",
        )
    return replace(contents, score=score)


def _visdrone_truth(contents: Contents, flag: Floats, class_id: Ints, rows: TextRows) -> Contents:
    is_region = class_id == _REGION
    crowd = _flagged_zero(flag, rows) | is_region | (class_id == _OTHERS)
    covered = _mostly_inside(contents.box, contents.image, is_region) & ~crowd
    names = (*_VISDRONE_CLASSES, "others") if (class_id == _OTHERS).any() else _VISDRONE_CLASSES
    note = info(
        "visdrone-ap-differs",
        f"Objects with at least half their area in an ignored region ({covered.sum():,}) are ignored, as in VisDrone's "
        "toolkit. The toolkit's AP still differs: it also drops predictions with half their area in such a region, "
        "allows 500 predictions per image, uses all-point AP, and weights each class by its number of images.",
    )
    return replace(
        contents,
        classes=named_classes(dict(enumerate(names, 1))),
        label=np.where(is_region, ANY_CLASS, class_id - 1),
        crowd=crowd,
        ignored=covered,
        notes=(note,),
    )


def _mostly_inside(box: Floats, image: Ints, is_region: Bools) -> Bools:
    """Return whether at least half of each box lies in one of its image's ignore regions."""
    regions = np.flatnonzero(is_region)[np.argsort(image[is_region], kind="stable")]
    count = np.bincount(image[regions], minlength=image.max(initial=0) + 1)
    first, count = offsets(count)[image], count[image]
    inside = np.zeros(len(box), np.bool_)
    # One pass for each image's first region, one for its second, and so on: no list of all pairs is made.
    rows = np.arange(len(box))
    for rank in range(count.max(initial=0)):
        rows = rows[count[rows] > rank]
        inner, region = box[rows], box[regions[first[rows] + rank]]
        far_corner = np.minimum(inner[:, :2] + inner[:, 2:], region[:, :2] + region[:, 2:])
        sides = far_corner - np.maximum(inner[:, :2], region[:, :2])
        inside[rows] |= (sides > 0).all(axis=1) & (2 * sides.prod(axis=1) >= inner[:, 2:].prod(axis=1))
    return inside


def _flagged_zero(flag: Floats, rows: TextRows) -> Bools:
    """Return which objects have the flag 0, meaning "ignore". In ground truth, the flag replaces the score."""
    faulty = ~np.isin(flag, (-1, 0, 1))
    problem = "the flag after the box is neither 1 (counted) nor 0 (ignored). "
    if (flag[faulty] % 1 > 0).any():
        rows.origin.refuse(faulty, problem, f"These look like scores. {SWAPPED}", code="swapped-inputs")
    rows.origin.refuse(faulty, problem, "Correct it.")
    zero: Bools = flag == 0
    return zero


@dataclass(frozen=True, eq=False)
class _Video:
    name: str
    prefix: str
    """What the names of its frames start with. Empty if the source has only this video."""
    length: int | None = None
    size: tuple[float, float] = (np.nan, np.nan)


def _video_of(source: Source, file: str) -> _Video:
    """Return the video that a file is named after."""
    stem = file.rpartition(".")[0] or file
    return _Video(stem, f"{stem}/" if source.is_folder else "")


def _sequence_of(source: Source, file: str) -> _Video:
    """Return the MOT sequence of a file. A gt.txt or det.txt is named after its folder, which may hold seqinfo.ini."""
    match = re.fullmatch(r"(.*?/)??((gt|det)/)?(gt|det)\.txt", file, re.IGNORECASE)
    if not match:
        return _video_of(source, file)
    folder = Path(source.path_of(file)).absolute().parent
    folder = folder.parent if folder.name.lower() in ("gt", "det") else folder
    video = _Video((match[1] or folder.name).rstrip("/"), match[1] or "")
    if not source.is_truth or not (path := folder / "seqinfo.ini").is_file():
        return video
    return _with_seqinfo(video, path)


def _with_seqinfo(video: _Video, path: Path) -> _Video:
    """Return the video with the number of frames and the frame size that its seqinfo.ini states."""

    def invalid(problem: str) -> InputError:
        return InputError(f"{path}: {problem}. Correct the file, or remove it.", code="invalid-settings")

    settings = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        settings.read_string(read_text(path, MAX_SETTINGS_BYTES))
    except configparser.Error:
        raise invalid("its lines must have the form name=value, and stand under [Sequence]") from None
    if not settings.has_option("Sequence", "seqLength"):
        raise invalid("there is no seqLength under [Sequence]")
    stated = settings["Sequence"]

    def side(key: str) -> float:
        try:
            return float(stated.get(key) or "nan")
        except ValueError:
            raise invalid(f"{key} is {stated[key]!r:.60}, which is not a number") from None

    try:
        length = int(stated["seqLength"])
    except ValueError:
        raise invalid(f"seqLength is {stated['seqLength']!r:.60}, which is not a whole number") from None
    return replace(video, length=length, size=(side("imWidth"), side("imHeight")))


def _frames_of(
    rows: TextRows, frame: Floats, videos: Sequence[_Video], source: Source, digits: int = 6
) -> tuple[Ints, ImageTable]:
    """Return each row's image index, and the frames as images. Ground truth also lists frames without objects."""
    possible = (frame >= 0) & (frame <= MAX_FRAMES) & (frame == np.rint(frame))
    rows.origin.refuse(~possible, f"the frame is not a whole number from 0 to {MAX_FRAMES:,}. Correct it.")
    key = rows.file.astype(np.int64) * (MAX_FRAMES + 1) + frame.astype(np.int64)
    image, keys = factorise_integers(key)
    if source.is_truth:
        listed = _all_frames(keys, videos, source)
        image, keys = renumbered(image, np.searchsorted(listed, keys)), listed
    file, frame_number = np.divmod(keys, MAX_FRAMES + 1)
    of_image = [videos[index] for index in file.tolist()]
    ids = [f"{video.prefix}{frame:0{digits}d}" for video, frame in zip(of_image, frame_number.tolist(), strict=True)]
    return image, ImageTable(
        ids=ids,
        known_by="name",
        sizes=np.array([video.size for video in videos]).reshape(-1, 2)[file],
        complete=source.is_truth and all(video.length for video in videos),
        folder=_frames_folder(source, ids),
        fields={"video_id": [video.name for video in of_image]},
    )


def _all_frames(labelled: Ints, videos: Sequence[_Video], source: Source) -> Ints:
    """Return the keys of all frames: from 1 to the stated length, or else from the first labelled one to the last."""
    bases = np.arange(len(videos)) * (MAX_FRAMES + 1)
    by_video, spans = np.split(labelled, labelled.searchsorted(bases[1:])), []
    for video, base, video_keys in zip(videos, bases.tolist(), by_video, strict=True):
        frames = (video_keys - base).tolist()
        if video.length and frames and frames[-1] > video.length:
            raise InputError(
                f"{source.path}: {video.name} has labels in frame {frames[-1]:,}, but its seqinfo.ini says that it has "
                f"{video.length:,} frames. Correct one of the two.",
                code="invalid-settings",
            )
        if limits := [*frames[:1], *frames[-1:], *((1, video.length) if video.length else ())]:
            spans.append(range(base + min(limits), base + max(limits) + 1))
    if sum(map(len, spans)) > MAX_FRAMES:
        raise InputError(
            f"{source.path}: there are more than {MAX_FRAMES:,} frames. Evaluate fewer sequences at once.",
            code="too-large",
        )
    return np.concatenate([labelled[:0], *(np.arange(span.start, span.stop) for span in spans)])


def _frames_folder(source: Source, names: Sequence[str]) -> Path | None:
    """Return the folder of the frames, if it exists. MOT keeps them in img1, and VisDrone in sequences/NAME."""
    if not source.is_truth or not names:
        return None
    here, video = source.folder.absolute(), names[0].rpartition("/")[0]
    if video:
        return here if (here / video / "img1").is_dir() else source.images_beside(names)
    candidates = (here / "img1", here.parent / "img1", here.parent / "sequences" / source.path.stem)
    return next(filter(Path.is_dir, candidates), None)


MOT = Format(recognise=is_mot, read=read_mot, filter=filter_text)
VISDRONE = Format(recognise=is_visdrone, read=read_visdrone, filter=filter_text)
