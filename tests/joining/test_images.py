from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import detect_eval as de
from detect_eval.formats.image_files import size_of_image
from detect_eval.joining.images import find_images, match_names
from tests.command import refused
from tests.formats import writers
from tests.formats.scenes import (
    CLASSES,
    assert_same,
    coco_truth,
    folder_of,
    joined,
    result,
    save,
    scene,
)
from tests.joining.advice import advice, note, refusal, warnings

DATA = scene()
BOX = "0 0.5 0.5 0.2 0.4"


@pytest.mark.parametrize(
    ("wanted", "among", "expected"),
    [
        (["a", "b.PNG", "c"], ["b.jpg", "a.jpg"], [1, 0, -1]),
        (["C:\\data\\val\\A.jpg"], ["val/a.jpg", "train/a.jpg"], [0]),
        ([42], ["000041.jpg", "000042.jpg"], [1]),
        (["a.png"], ["a.jpg", "a.png"], [1]),
        (["x_jpg.rf.1f"], ["x_jpg.rf.1f.jpg", "x_jpg.rf.2e.jpg"], [0]),
        (["b_1", "a/1"], ["a/1.jpg", "b/1.jpg"], [1, 0]),
        (["b/1.jpg", "a/1.jpg"], ["a/1.jpg"], [-1, 0]),
        (["cafe\u0301"], ["caf\u00e9.jpg"], [0]),
        (["A/1", "A/3", "C/3"], ["A/1.jpg", "B/1.jpg", "B/3.jpg"], [0, -1, -1]),
        (["runs/x/3"], ["A/1.jpg", "B/3.jpg"], [1]),
        (["1", "01"], ["01.jpg", "1.jpg"], [1, 0]),
    ],
)
def test_names_match_by_their_closest_spelling(wanted, among, expected):
    assert match_names(wanted, among, "a.json").tolist() == expected


def test_two_folders_hold_two_images_and_a_bare_stem_is_ambiguous(tmp_path):
    truth = folder_of(tmp_path / "truth", **{"a/1": BOX, "b/1": BOX})
    assert joined(truth, folder_of(tmp_path / "found", **{"b/1": f"{BOX} 0.9"})).predictions.image.tolist() == [1]
    with refused("'1' .* 'a/1' or 'b/1'", code="ambiguous-image"):
        joined(truth, folder_of(tmp_path / "bare", **{"1": f"{BOX} 0.9"}))
    with refused(code="ambiguous-image"):
        joined(folder_of(tmp_path / "one", **{"1": BOX}), folder_of(tmp_path / "found", **{"a/1": f"{BOX} 0.9"}))


def test_a_stem_is_never_taken_for_another_images_id(tmp_path):
    images = [{"id": 1, "file_name": "2.jpg"}, {"id": 2, "file_name": "1.jpg"}, {"id": 3, "file_name": "x.jpg"}]
    truth = coco_truth({}, images=images)
    for predictions in (
        folder_of(tmp_path, **{"2": "cat 0.9 0 0 10 10"}),
        [result(image_id=2, file_name="2.jpg", category_id=1)],
    ):
        assert joined(truth, predictions).predictions.image.tolist() == [0]
    with refused(code="unknown-images"):
        joined(truth, folder_of(tmp_path, **{"3": "cat 0.9 0 0 10 10"}))
    assert find_images(["1", "7"], [1, 7], ["a/1.jpg", "b/1.jpg"], "list").tolist() == [0, 1]
    assert find_images(["2", "x"], [1, 2, 3], ["2.jpg", "1.jpg", "x.jpg"], "list").tolist() == [0, 2]


def test_numbers_that_are_both_ids_and_stems_are_ids_until_stated(tmp_path):
    stems = DATA.images.ids[::-1]
    data = replace(DATA, images=replace(DATA.images, names=[f"{stem:04}.jpg" for stem in stems]))
    truth = writers.coco(data, data.objects, tmp_path)
    assert_same(joined(truth, writers.coco_results(data, data.predictions, tmp_path)), data)
    by_stem = writers.coco_results(replace(data, images=replace(data.images, ids=stems)), data.predictions, tmp_path)
    assert advice(refusal("image-order", joined, truth, by_stem)) == {"join_by": "name"}
    assert_same(joined(truth, by_stem, join_by="name"), data)
    assert warnings(joined(truth, by_stem, join_by="id")) == ["poor-fit"]


def test_an_unknown_image_is_named_with_its_record():
    with refused(r"record 2: .*\(9\)", code="unknown-images"):
        joined(coco_truth({}), [result(), result(image_id=9)])


def test_an_image_without_a_label_file_is_a_negative_unless_nothing_is_shared(tmp_path):
    truth = folder_of(tmp_path / "truth", b=BOX)
    with refused(code="unknown-images"):
        joined(truth, folder_of(tmp_path / "found", a=f"{BOX} 0.9"))
    data = joined(truth, folder_of(tmp_path / "found", b=f"{BOX} 0.8"))
    assert (list(data.images.ids), data.objects.image.tolist(), data.predictions.image.tolist()) == (
        ["a", "b"],
        [1],
        [0, 1],
    )


def test_a_coco_file_with_names_may_predict_images_that_have_no_label_file(tmp_path):
    truth = folder_of(tmp_path / "truth", b="cat 0 0 10 10")
    images = [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}]
    predictions = coco_truth({"score": 0.9}, {"image_id": 2, "score": 0.8}, images=images)
    data = joined(truth, save(tmp_path / "found.json", predictions))
    assert (data.objects.image.tolist(), data.predictions.image.tolist()) == ([1], [0, 1])


def test_images_without_predictions_are_counted_and_can_be_left_out(tmp_path):
    truth = writers.coco(DATA, DATA.objects, tmp_path)
    predictions = writers.coco_results(DATA, DATA.predictions.take(DATA.predictions.image < 3), tmp_path)
    assert warnings(joined(truth, predictions)) == ["images-without-predictions"]
    for listed in ([2, 1], ["img_001", "img_002.jpg"], save(tmp_path / "list.txt", "image_id\n1\n\n2\n")):
        data = joined(truth, predictions, image_list=listed)
        assert (list(data.images.ids), len(data.objects), len(data.predictions)) == ([1, 2], 6, 8)
    with refused("99", code="unknown-listed-images"):
        joined(truth, predictions, image_list=[1, 99])


def test_predictions_of_another_split_get_a_note(tmp_path):
    other = scene(seed=1)
    data = joined(writers.coco(DATA, DATA.objects, tmp_path), writers.coco_results(other, other.predictions, tmp_path))
    assert warnings(data) == ["poor-fit"]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize(("orientation", "size"), [(1, (100, 40)), (3, (100, 40)), (6, (40, 100)), (5, (40, 100))])
def test_an_images_size_is_as_it_is_shown(suffix, orientation, size, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", (100, 40)).save(tmp_path / f"a.{suffix}", exif=exif)
    assert size_of_image(tmp_path / f"a.{suffix}") == size


def test_sizes_from_every_source(tmp_path):
    pair = (
        writers.yolo(DATA, DATA.objects, tmp_path / "truth"),
        writers.text(DATA, DATA.predictions, tmp_path / "found"),
    )
    with refused(code="needs-image-sizes"):
        joined(*pair, classes=CLASSES)
    (tmp_path / "photos").mkdir()
    for name in DATA.images.names:
        Image.new("L", (640, 480)).save(tmp_path / "photos" / name)
    table = save(
        tmp_path / "sizes.csv",
        "Sizes\nHeight;Width;File\n" + "".join(f"480;640;{name}\n" for name in DATA.images.names),
    )
    assert_same(joined(*pair, classes=CLASSES, images=tmp_path / "photos"), DATA)
    for sizes in ("640x480", (640, 480), table, dict.fromkeys(DATA.images.names, (640, 480)), DATA.images.sizes):
        assert_same(joined(*pair, classes=CLASSES, image_sizes=sizes), DATA)


def test_two_normalised_inputs_need_no_sizes(tmp_path):
    pair = (
        writers.yolo(DATA, DATA.objects, tmp_path / "truth"),
        writers.yolo(DATA, DATA.predictions, tmp_path / "found"),
    )
    without, with_sizes = de.evaluate(*pair).coco, de.evaluate(*pair, image_sizes="640x480").coco
    assert np.isnan(without["APm"])
    assert without["AP"] == pytest.approx(with_sizes["AP"])


@pytest.mark.parametrize("written", ["stem", "id"])
def test_a_videos_frame_numbers_that_pass_for_the_ids_of_their_neighbours_get_a_note(written):
    # File 0.jpg has id 1, and so on. The object moves so slowly that it overlaps itself in the next frame.
    images = [{"id": frame + 1, "file_name": f"{frame}.jpg"} for frame in range(30)]
    boxes = {frame: [10 * frame, 0, 100, 100] for frame in range(1, 29)}
    truth = coco_truth(*({"image_id": frame + 1, "bbox": box} for frame, box in boxes.items()), images=images)
    found = [result(image_id=frame + (written == "id"), bbox=box) for frame, box in boxes.items()]
    assert ("image-order" in warnings(joined(truth, found))) == (written == "stem")
    data = joined(truth, found, join_by="name" if written == "stem" else None)
    assert data.predictions.image.tolist() == data.objects.image.tolist()


def two_splits(root):
    for split, stem in (("train", "a"), ("val", "b")):
        folder_of(root / "labels" / split, **{stem: BOX})
        (root / "images" / split).mkdir(parents=True)
        for name in (stem, f"empty_{stem}"):
            Image.new("L", (8, 8)).save(root / "images" / split / f"{name}.png")
    return root


def test_a_split_without_predictions_is_not_counted_as_missed(tmp_path):
    root, predictions = two_splits(tmp_path / "data"), folder_of(tmp_path / "found", b=f"{BOX} 0.9")
    assert advice(refusal("wrong-split", joined, root, predictions)) == {"split": "val"}
    assert len(joined(root, predictions, split="val").objects) == 1
    assert len(joined(root, folder_of(predictions, a=f"{BOX} 0.9")).objects) == 2


def test_the_images_of_another_split_are_no_negatives(tmp_path):
    root = two_splits(tmp_path)
    assert list(joined(root / "labels/val", [], images=root / "images").images.names) == ["b", "val/empty_b.png"]


def test_file_names_in_a_column_called_image_need_no_note():
    truth = coco_truth({}, images=[{"id": 1, "file_name": "a.jpg"}])
    assert not joined(truth, [{"image": "a.jpg", "class": "cat", "bbox": [0, 0, 10, 10], "score": 0.9}]).notes


@pytest.mark.parametrize("sort", [list, sorted])
def test_a_list_without_ids_may_count_its_images_as_numbers_or_as_text(sort, tmp_path):
    number_of = {f"im{number}": number for number in range(12)}
    truth = folder_of(tmp_path, **{name: f"0 {50 * n} 0 {50 * n + 40} 40" for name, n in number_of.items()})
    found = [[[50 * number_of[name], 0, 50 * number_of[name] + 40, 40, 0.9, 0]] for name in sort(number_of)]
    data = joined(truth, found)
    assert data.predictions.box.tolist() == data.objects.box.tolist()
    assert note(data, "image-order").level == "info"


@pytest.mark.parametrize(
    ("plain", "rewritten"),
    [
        ("im1.jpg", "1b591d75-im1"),
        ("my photo (1).jpg", "data/upload/3/12345678-my_photo_1.jpg"),
        ("café 2.png", "caf%C3%A9%202.png"),
        ("a b.v2.JPG", "a-b-v2_JPG.rf.e3e70682c2094cac629f6fbed82c07cd.jpg"),
        ("007.png", "0a0b0c0d-007_png.rf.e3e70682c2094cac629f6fbed82c07cd"),
        ("MOT17-02/000001", "train/MOT17-02/img1/000001.jpg"),
    ],
)
def test_names_match_as_tools_rewrite_them(plain, rewritten):
    assert match_names([plain], ["other.jpg", rewritten], "a").tolist() == [1]
    assert match_names([rewritten], ["other.jpg", plain], "a").tolist() == [1]


def test_rewritten_names_join_no_wrong_image():
    assert match_names(["20240101-a", "1_11"], ["20240102-a.jpg", "11_1.jpg"], "a").tolist() == [-1, -1]
    assert match_names(["a_jpg.rf.11", "b_jpg.rf.33"], ["a_jpg.rf.11.jpg", "b_jpg.rf.22.jpg"], "a").tolist() == [0, -1]
    with refused("'a_jpg.rf.11' or 'a_jpg.rf.22'", code="ambiguous-image"):
        match_names(["a"], ["a_jpg.rf.11", "a_jpg.rf.22"], "a")


def video(names, frames, speed=12):
    """COCO truth with the given file names; and a function that gives rows of predictions under other names."""
    images = [{"id": 500 + frame, "file_name": names.format(frame, frame + 1)} for frame in range(20)]
    truth = coco_truth(*({"image_id": 500 + n, "bbox": [speed * n, 0, 60, 60]} for n in range(20)), images=images)
    return truth, lambda theirs: [
        {"filename": theirs.format(n, n + 1), "class": "cat", "bbox": [speed * n, 0, 60, 60], "score": 0.9}
        for n in frames
    ]


STYLES = ["frame_{0:06}", "frame_{1:04}.png", "clip_{1}", "{0}", "{1:06}.jpg"]


@pytest.mark.parametrize(("ours", "theirs"), [(a, b) for a in STYLES for b in STYLES if a[:1] != b[:1]])
def test_frames_join_each_from_its_own_base(ours, theirs):
    truth, found = video(ours, range(20))
    data = joined(truth, found(theirs))
    assert data.predictions.box.tolist() == data.objects.box.tolist()
    assert note(data, "image-order").level == "info"


def test_a_base_that_the_numbers_do_not_show_is_never_guessed_against_the_boxes():
    truth, found = video("frame_{0:06}", range(2, 18))
    assert joined(truth, found("{0}")).predictions.image.tolist() == list(range(2, 18))
    assert advice(refusal("image-order", joined, truth, found("{1}"))) == {"frame_shift": -1}
    assert joined(truth, found("{1}"), frame_shift=-1).predictions.image.tolist() == list(range(2, 18))
    assert joined(truth, found("clip_{1}")).predictions.image.tolist() == list(range(2, 18))
    assert advice(refusal("image-order", joined, truth, found("clip_{0}"))) == {"frame_shift": 0}


@pytest.mark.parametrize("speed", [12, 70])
def test_a_shift_of_one_frame_is_named_and_can_be_undone(speed):
    truth, found = video("shot{0}.jpg", range(19), speed)
    data = joined(truth, found("shot{1}.jpg"))
    assert data.predictions.image.tolist() == list(range(1, 20))
    assert advice(note(data, "frame-shift")) == {"frame_shift": -1}
    assert joined(truth, found("shot{1}.jpg"), frame_shift=-1).predictions.image.tolist() == list(range(19))


def test_frames_that_nobody_labelled_are_left_out_and_other_sequences_are_no_frames():
    truth, found = video("frame_{0:06}", range(30))
    assert "10 frames" in note(joined(truth, found("clip_{1}")), "unlabelled-frames").message
    truth, found = video("val_{1}.jpg", range(20))
    with refused(code="unknown-images"):
        joined(truth, found("test_{1}"))


def test_the_frames_of_several_videos_keep_apart():
    images = [{"id": f"{v}{n}", "file_name": f"{v}/frame_{n:06}.jpg"} for v in "ab" for n in range(3)]
    found = [{"filename": name, "class": "cat", "bbox": [0, 0, 9, 9], "score": 0.9} for name in ("b_1", "a_3", "b_2")]
    assert joined(coco_truth(images=images), found).predictions.image.tolist() == [2, 3, 4]


@pytest.mark.parametrize("first", [0, 1])
def test_positions_count_from_0_or_1_as_the_numbers_show(first, tmp_path):
    truth = writers.coco(replace(DATA, images=replace(DATA.images, ids=list(range(101, 113)))), DATA.objects, tmp_path)
    numbered = replace(DATA, images=replace(DATA.images, ids=list(range(first, first + 12))))
    found = writers.coco_results(numbered, DATA.predictions, tmp_path)
    assert_same(joined(truth, found, **advice(refusal("image-order", joined, truth, found))), DATA)
    assert_same(joined(truth, found, join_by="position"), DATA)


def test_a_list_of_some_images_says_which_it_lacks_but_not_which_are_empty():
    truth = coco_truth(
        *({"image_id": n} for n in range(4)), images=[{"id": n, "file_name": f"{n}.jpg"} for n in range(4)]
    )
    found = [{"image_id": n, "boxes": np.zeros((0, 4)), "scores": [], "labels": []} for n in range(4)]
    assert not joined(truth, found).notes
    assert warnings(joined(truth, found[:1])) == ["images-without-predictions"]


def test_listed_images_that_neither_input_has_are_empty(tmp_path):
    pair = folder_of(tmp_path / "truth", b=BOX), folder_of(tmp_path / "found", b=f"{BOX} 0.9")
    data = joined(*pair, image_list=["a.jpg", "b.jpg"])
    assert (list(data.images.names), data.objects.image.tolist()) == (["a.jpg", "b"], [1])


@pytest.mark.parametrize(("in_files", "used"), [((640, 480), "files"), ((160, 120), "annotations")])
def test_normalised_predictions_take_the_files_size_unless_the_labels_cannot_fit_it(in_files, used, tmp_path):
    declared = (480, 640) if used == "files" else (640, 480)
    truth = writers.coco(
        replace(DATA, images=replace(DATA.images, sizes=np.tile(declared, (12, 1)) * 1.0)), DATA.objects, tmp_path
    )
    for name in DATA.images.names:
        Image.new("L", in_files).save(tmp_path / name)
    data = joined(truth, writers.yolo(DATA, DATA.predictions, tmp_path / "found"))
    assert_same(data, DATA)
    assert warnings(data) == ["sizes-differ"]


def test_two_inputs_that_declare_different_sizes_are_refused():
    truth = coco_truth({}, images=[{"id": 1, "width": 640, "height": 480}])
    found = coco_truth({"score": 0.9}, images=[{"id": 1, "width": 640, "height": 640}])
    with refused("640x480, 640x640", code="sizes-differ"):
        joined(truth, found)
    assert len(joined(truth, found, image_sizes="640x480").predictions) == 1


@pytest.mark.parametrize("first", [0, 1])
def test_mots_frames_from_1_join_a_models_from_either_base(first, tmp_path):
    boxes = {(video, n): (20 * n, 100 * video, 50, 50) for video in (1, 2) for n in range(12)}
    for video in (1, 2):
        rows = (f"{n + 1},1,{','.join(map(str, boxes[video, n]))},1,1,1\n" for n in range(12))
        save(tmp_path / f"truth/S{video}/gt/gt.txt", "".join(rows))
    for (video, n), (x, y, w, h) in boxes.items():
        save(
            tmp_path / f"found/S{video}/{n + first}.txt", f"0 {(x + 25) / 500} {(y + 25) / 500} {w / 500} {h / 500} 0.9"
        )
    data = joined(tmp_path / "truth", tmp_path / "found", image_sizes="500x500")
    assert_same(
        replace(data, predictions=replace(data.predictions, score=data.predictions.score * 0)),
        replace(data, predictions=data.objects),
    )
    assert len(data.images) == 24


def test_a_voc_root_is_not_scored_on_splits_that_have_no_predictions(tmp_path):
    writers.voc(DATA, DATA.objects, tmp_path / "Annotations")
    stems = [name.removesuffix(".jpg") for name in DATA.images.names]
    for split, listed in {"val": stems[:4], "train": stems[4:9], "trainval": stems[:9], "test": stems[9:]}.items():
        save(tmp_path / f"ImageSets/Main/{split}.txt", "\n".join(listed))

    def found(images):
        rows = DATA.predictions.take(np.isin(DATA.predictions.image, images))
        return [
            {"image": stems[image], "class": CLASSES[label], "bbox": box, "score": 0.9}
            for image, label, box in zip(rows.image, rows.label, rows.box.tolist(), strict=True)
        ]

    fix = advice(refusal("wrong-split", joined, tmp_path, found(range(4))))
    assert fix == {"split": "val"}
    assert len(joined(tmp_path, found(range(4)), **fix).images) == 4
    assert len(joined(tmp_path, found(range(12))).images) == 12


def test_map_coordinates_are_neither_pixels_nor_normalised(tmp_path):
    def geojson(folder, scale, **properties):
        rings = [scale * (np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]) + 2 * n) for n in range(4)]
        features = [
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring.tolist()]},
                "properties": properties,
            }
            for ring in rings
        ]
        return save(tmp_path / folder / "tile.geojson", {"type": "FeatureCollection", "features": features}).parent

    truth = geojson("truth", 0.000123, label="roof")
    result = de.evaluate(truth, geojson("degrees", 0.000123, label="roof", score=0.9), resamples=0)
    assert result.map == 1
    assert np.isnan(result.coco["APs"])
    assert "box-units" not in warnings(result)
    with refused("pixels", code="box-units"):
        joined(truth, geojson("pixels", 100, label="roof", score=0.9))
