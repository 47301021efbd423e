"""VOC, CVAT, LabelMe and Label Studio."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import detect_eval as de
from tests.command import codes, refused
from tests.formats.scenes import joined, note_codes, result, save


def read(tmp_path, name, content):
    return joined(save(tmp_path / name, content), [], keep_segments=True)


def bndbox(*numbers):
    cells = (f"<{tag}>{number}</{tag}>" for tag, number in zip(("xmin", "ymin", "xmax", "ymax"), numbers, strict=True))
    return f"<bndbox>{''.join(cells)}</bndbox>"


def test_voc_parts_are_no_objects_and_a_stale_file_name_is_not_used(tmp_path):
    person = f"<name> person </name><difficult>1</difficult><part>{bndbox(2, 2, 3, 3)}</part>{bndbox(1, 1, 10, 5)}"
    data = read(
        tmp_path,
        "new.xml",
        f"<annotation><filename>old.jpg</filename><size><width/></size><object>{person}</object></annotation>",
    )
    assert (data.classes, list(data.images.names), data.objects.box.tolist()) == (("person",), ["new"], [[1, 1, 9, 4]])
    assert data.objects.ignored.all()
    assert np.isnan(data.images.sizes).all()


@pytest.mark.parametrize(
    ("text", "location", "code"),
    [
        (
            f"<annotation><object><name>a</name>{bndbox(1, 'x', 2, 2)}</object></annotation>",
            "object 1: ymin",
            "invalid-record",
        ),
        (f"<annotation><object>{bndbox(1, 1, 2, 2)}</object></annotation>", "object 1", "no-class"),
        ("<annotation><object><name>a</name></object></annotation>", "object 1", "no-shape"),
        ("<annotation>\n<object></annotation>", "line 2", "invalid-xml"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "entities", "invalid-xml"),
        ('<!DOCTYPE a [<!ENTITY b SYSTEM "other.txt">]><annotation>&b;</annotation>', "entities", "invalid-xml"),
    ],
)
def test_faulty_xml(text, location, code, tmp_path):
    with refused(f"a.xml.*{location}", code=code):
        read(tmp_path, "a.xml", text)


def test_cvat_is_read_with_a_doctype_but_not_with_entities(tmp_path):
    text = '<annotations><image name="a"><box label="{}" xtl="1" ytl="1" xbr="2" ybr="2"/></image></annotations>'
    assert read(tmp_path, "a.xml", "<!DOCTYPE annotations>" + text.format("c")).classes == ("c",)
    with refused("a.xml.*entities", code="invalid-xml"):
        read(tmp_path, "a.xml", '<!DOCTYPE annotations [<!ENTITY b "c">]>' + text.format("&b;"))


@pytest.mark.parametrize("written", ["1", "1.0", " 1\n", "+1", "1.", "01", "1e0"])
def test_xml_numbers_may_be_written_in_any_way(written, tmp_path):
    objects = "".join(
        f"<object><name>a</name><difficult>{n}</difficult>{bndbox(written, n, 4, 5)}</object>" for n in (1, 0)
    )
    found = read(tmp_path, "a.xml", f"<annotation>{objects}</annotation>").objects
    assert (found.box.tolist(), found.ignored.tolist()) == ([[1, 1, 3, 4], [1, 0, 3, 5]], [True, False])
    assert cvat(tmp_path, f'<box label="a" xtl="{written}" ytl="1" xbr="4" ybr="5"/>').objects.box.tolist() == [
        [1, 1, 3, 4]
    ]


def cvat(tmp_path, shapes):
    return read(
        tmp_path,
        "a.xml",
        f'<annotations><image id="0" name="a.jpg" width="8" height="6">{shapes}</image></annotations>',
    )


def test_cvat_turns_a_box_clockwise_about_its_centre(tmp_path):
    objects = cvat(tmp_path, '<box label="a" xtl="30" ytl="40" xbr="70" ybr="60" rotation="90"/>').objects
    np.testing.assert_allclose(objects.box, [[40, 30, 20, 40]])
    np.testing.assert_allclose(objects.corners[0, 0], [60, 30])


def test_cvat_polygons_ellipses_and_shapes_without_area(tmp_path):
    data = cvat(
        tmp_path,
        '<polygon label="a" points="1,2;8,2;4,9"/><ellipse label="a" cx="5" cy="5" rx="4" ry="2"/>'
        '<points label="a" points="1,1"/>',
    )
    np.testing.assert_allclose(data.objects.box, [[1, 2, 7, 7], [1, 3, 8, 4]])
    assert (data.objects.segments[0], data.objects.corners) == ([[1, 2, 8, 2, 4, 9]], None)
    assert "shapes-left-out" in note_codes(data)


def test_cvat_masks_become_cocos_run_lengths(tmp_path):
    code = cvat(tmp_path, '<mask label="a" rle="1, 3, 1, 1" left="2" top="4" width="3" height="2"/>').objects.segments[
        0
    ]
    expected = np.zeros((6, 8), np.uint8, order="F")
    expected[4:, 2:5] = [[0, 1, 1], [1, 0, 1]]
    assert coco_mask.frPyObjects(code, 6, 8)["counts"] == coco_mask.encode(expected)["counts"]


def test_cvat_tracks_become_frames(tmp_path):
    boxes = "".join(f'<box frame="{frame}" outside="{frame - 1}" xtl="1" ytl="1" xbr="5" ybr="5"/>' for frame in (1, 2))
    meta = "<meta><task><stop_frame>3</stop_frame><labels><label><name>bus</name></label></labels></task></meta>"
    data = read(tmp_path, "a.xml", f'<annotations>{meta}<track id="0" label="car">{boxes}</track></annotations>')
    assert (len(data.images), data.images.names[1], data.objects.image.tolist()) == (4, "frame_000001", [1])
    assert data.classes == ("bus", "car")


def labelme(tmp_path, *shapes):
    keys = ("shape_type", "points", "group_id")
    listed = [{"label": "a", **dict(zip(keys, shape, strict=False))} for shape in shapes]
    return read(tmp_path, "a.json", {"shapes": listed, "imagePath": "..\\images\\a.jpg"}).objects


def test_labelme_rectangles_are_in_drag_order(tmp_path):
    assert labelme(tmp_path, ("rectangle", [[150, 30], [80, 100]])).box.tolist() == [[80, 30, 70, 70]]


def test_labelme_groups_circles_and_oriented_rectangles(tmp_path):
    parts = [("polygon", [[x, 0], [x + 2, 0], [x, 2]], 1) for x in (0, 8)]
    diamond = [[5, 0], [10, 5], [5, 10], [0, 5]]
    objects = labelme(tmp_path, *parts, ("circle", [[5, 5], [8, 9]]), ("oriented_rectangle", diamond))
    np.testing.assert_allclose(objects.box, [[0, 0, 10, 2], [0, 0, 10, 10], [0, 0, 10, 10]], atol=1e-9)
    assert (len(objects.segments[0]), objects.corners[2].tolist()) == (2, diamond)


def region(kind="rectanglelabels", **value):
    return {"id": "r", "type": kind, "original_width": 1000, "original_height": 500, "value": value}


def task(*annotations, image="/data/upload/3/0a1b2c3d-my%20cat.jpg"):
    return {"data": {"image": image}, "annotations": list(annotations)}


def test_label_studio_turns_a_box_about_its_corner_in_pixels(tmp_path):
    turned = region(x=20, y=20, width=30, height=20, rotation=90, rectanglelabels=["a"])
    np.testing.assert_allclose(
        read(tmp_path, "a.json", [task({"result": [turned]})]).objects.box, [[100, 100, 100, 300]]
    )


def test_label_studio_counts_one_labelling_of_a_task(tmp_path):
    def labelling(name, **flags):
        return {
            "result": [region("polygon", points=[[0, 0], [10, 0], [0, 10]]), region("labels", labels=[name])],
            **flags,
        }

    data = read(
        tmp_path,
        "a.json",
        [task(labelling("a"), labelling("b"), labelling("c", was_cancelled=True)), task(image="b.jpg")],
    )
    assert (data.classes, data.objects.segments[0]) == (("b",), [[0, 0, 100, 0, 0, 50]])
    assert {"several-annotations", "unlabelled-images"} <= set(note_codes(data))


@pytest.mark.parametrize("name", ["my cat", "0a1b2c3d-my cat"])
def test_label_studios_uploads_are_found_by_either_name(name, tmp_path):
    truth = save(tmp_path / "a.json", [task({"result": [region(x=0, y=0, width=1, height=2, rectanglelabels=["a"])]})])
    assert joined(truth, [result(image_id=name)]).predictions.image.tolist() == [0]


def test_an_unknown_type_of_shape_is_refused(tmp_path):
    with refused("shape 2.*rectangel", code="unknown-shape"):
        labelme(tmp_path, ("point", [[1, 1]]), ("rectangel", [[0, 0], [5, 5]]))
    with refused("shape 1.*bbox", code="unknown-shape"):
        cvat(tmp_path, '<bbox label="a" xtl="3" ytl="4" xbr="7" ybr="6"/>')
    with refused("region 1.*rectangelabels", code="unknown-shape"):
        read(tmp_path, "a.json", [task({"result": [region("rectangelabels", x=0, y=0, width=1, height=2)]})])


def test_an_export_of_brush_strokes_alone_is_refused(tmp_path):
    with refused("a.json.*brushlabels", code="no-shape"):
        read(tmp_path, "a.json", [task({"result": [region("brushlabels", rle=[0, 1], brushlabels=["a"])]})])


def test_any_shape_may_be_difficult(tmp_path):
    polygon = '<polygon label="a" points="1,2;8,2;4,9">{}</polygon>'
    shapes = polygon.format("") + polygon.format('<attribute name="difficult">true</attribute>')
    assert cvat(tmp_path, shapes).objects.ignored.tolist() == [False, True]
    marks = ({"flags": {}}, {"difficult": True}, {"flags": {"difficult": True}})
    listed = [{"label": "a", "points": [[0, 0], [2, 0], [0, 2]], **mark} for mark in marks]
    assert read(tmp_path, "a.json", {"shapes": listed}).objects.ignored.tolist() == [False, True, True]


def test_a_cvat_video_has_only_the_frames_of_its_step(tmp_path):
    meta = "<start_frame>10</start_frame><stop_frame>25</stop_frame><frame_filter>step=5</frame_filter>"
    boxes = "".join(f'<box frame="{n}" outside="{int(n == 30)}" xtl="1" ytl="1" xbr="5" ybr="5"/>' for n in (25, 30))
    text = f'<meta><task>{meta}<source>clip.mp4</source></task></meta><track label="car">{boxes}</track>'
    images = read(tmp_path, "a.xml", f"<annotations>{text}</annotations>").images
    assert list(images.names) == [f"frame_0000{n}" for n in (10, 15, 20, 25)]
    assert list(images.fields["video_id"]) == ["clip.mp4"] * 4


def test_the_videos_of_a_cvat_project_are_declared(tmp_path):
    modes = enumerate(("interpolation", "annotation", "interpolation"))
    tasks = "".join(f"<task><id>{n}</id><name>day</name><mode>{mode}</mode></task>" for n, mode in modes)
    images = "".join(f'<image name="{n}.jpg" task_id="{task}"/>' for n, task in enumerate((0, 0, 1, 2)))
    text = f"<annotations><meta><project><tasks>{tasks}</tasks></project></meta>{images}</annotations>"
    videos = de.read_ground_truth(save(tmp_path / "a.xml", text)).images.fields["video_id"]
    assert list(videos) == ["day (task 0)", "day (task 0)", None, "day (task 2)"]


def test_cvat_polygons_of_one_label_and_group_are_one_object(tmp_path):
    def polygon(x, **attributes):
        written = " ".join(f'{key}="{value}"' for key, value in attributes.items())
        return f'<polygon {written} points="{x},0;{x + 1},0;{x},2"/>'

    parts = [("a", 1), ("b", 1), ("a", 1), ("a", 2), ("a", 0), ("a", 0)]
    objects = cvat(tmp_path, "".join(polygon(x, label=a, group_id=b) for x, (a, b) in enumerate(parts))).objects
    assert objects.box[:, [0, 2]].tolist() == [[0, 3], [1, 1], [3, 1], [4, 1], [5, 1]]
    assert len(objects.segments[0]) == 2
    tracks = "".join(f'<track label="a" group_id="7">{polygon(x, frame=0)}</track>' for x in (0, 4))
    assert read(tmp_path, "b.xml", f"<annotations>{tracks}</annotations>").objects.box.tolist() == [[0, 0, 5, 2]]


def rectangle(x, **fields):
    return region(x=x, y=0, width=10, height=20, rectanglelabels=["a"]) | fields


@pytest.mark.parametrize(
    ("data", "first", "second"),
    [
        ({"left": "a.jpg", "right": "b.jpg"}, {"to_name": "left"}, {"to_name": "right"}),
        ({"image1": "a.jpg", "image2": "b.jpg"}, {"to_name": "img-1"}, {"to_name": "img-2"}),
        ({"p": "a.jpg", "q": "b.jpg"}, {"to_name": "x", "source": "$p"}, {"to_name": "y", "source": "$q"}),
        ({"pages": ["a.jpg", "b.jpg"]}, {"to_name": "page", "item_index": 0}, {"to_name": "page", "item_index": 1}),
    ],
)
def test_a_label_studio_task_may_have_two_images(data, first, second, tmp_path):
    regions = [rectangle(50, **second, original_width=200), rectangle(10, **first)]
    quiet = json.loads(json.dumps(data).replace(".jpg", "2.jpg"))
    tasks = [{"data": data, "annotations": [{"result": regions}]}, {"data": quiet, "annotations": [{"result": []}]}]
    found = read(tmp_path, "a.json", tasks)
    assert (list(found.images.names), found.objects.image.tolist()) == (["a.jpg", "a2.jpg", "b.jpg", "b2.jpg"], [0, 2])
    assert found.objects.box.tolist() == [[100, 0, 100, 100], [100, 0, 20, 100]]


def test_label_studio_images_that_no_region_is_on_are_not_evaluated(tmp_path):
    data = {"thumbnail": "small.jpg", "image": "a.jpg"}
    tasks = [{"data": data, "annotations": [{"result": [rectangle(0, to_name="img")]}]}]
    assert list(read(tmp_path, "a.json", tasks).images.names) == ["a.jpg"]


def test_label_studio_tags_that_fit_no_image_are_refused(tmp_path):
    regions = [rectangle(0, to_name="x"), rectangle(0, to_name="y")]
    with refused("task 1", code="ambiguous-image"):
        read(tmp_path, "a.json", [{"data": {"p": "a.jpg", "q": "b.jpg"}, "annotations": [{"result": regions}]}])


def predicted(tmp_path, *versions):
    """A task for each string, predicted by the versions that its digits name, each with its number as the score."""
    tasks = [
        task(image=f"{number}.jpg")
        | {"predictions": [{"model_version": v, "result": [rectangle(0, score=int(v))]} for v in own]}
        for number, own in enumerate(versions)
    ]
    return de.read_predictions(save(tmp_path / "a.json", tasks))


def test_label_studio_predictions_come_from_one_model_version(tmp_path):
    assert predicted(tmp_path, "12", "21", "").rows.score.tolist() == [2, 2]
    found = predicted(tmp_path, "12", "1", "13")
    assert found.rows.score.tolist() == [1, 1, 1]
    assert codes(found) == ["several-models"]
    with refused("a.json", code="several-models"):
        predicted(tmp_path, "1", "1", "2")


@pytest.mark.parametrize("labelled", [True, False])
def test_label_studio_predictions_need_no_size(labelled, tmp_path):
    labels = task({"result": [rectangle(10)]}, image="a.jpg")
    found = {"predictions": [{"result": [rectangle(10, original_width=None, original_height=None, score=0.9)]}]}
    export = save(tmp_path / "b.json", [(labels if labelled else task(image="a.jpg")) | found])
    data = joined(save(tmp_path / "a.json", [labels]), export)
    np.testing.assert_allclose(data.predictions.box, [[100, 0, 100, 100]])


def test_each_files_shapes_stay_with_their_rows(tmp_path):
    triangle, diamond = [[0, 0], [2, 0], [0, 2]], [[5, 0], [10, 5], [5, 10], [0, 5]]
    kinds = [("polygon", triangle), ("point", [[1, 1]]), ("oriented_rectangle", diamond)]
    for number, name in enumerate("ba"):
        listed = [{"label": name, "shape_type": kind, "points": points, "difficult": number} for kind, points in kinds]
        save(tmp_path / f"{number}.json", {"shapes": listed})
    data = joined(tmp_path, [], keep_segments=True)
    objects = data.objects
    assert (objects.label.tolist(), objects.ignored.tolist()) == ([1, 1, 0, 0], [False, False, True, True])
    assert objects.segments.tolist() == [[[0, 0, 2, 0, 0, 2]], None] * 2
    assert objects.corners[1::2].tolist() == [diamond] * 2
    assert "shapes-left-out" in note_codes(data)
