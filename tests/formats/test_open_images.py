import pytest

import detect_eval as de
from tests.command import refused
from tests.formats.scenes import coco_truth, save

BOXES = "ImageID,LabelName,XMin,XMax,YMin,YMax\n00b2,cat,0,1,0,1\n1234,dog,0,1,0,1\n"
LABELS = "ImageID,Source,LabelName,Confidence\n00b2,verification,cat,1\n00b2,verification,dog,0\n00a1,crowd,cat,0\n"


def node(name, *children, **others):
    return {"LabelName": name, "Subcategory": list(children), **others}


def test_labels_become_lists_of_classes_and_add_images_without_boxes(tmp_path):
    read = de.read_ground_truth(save(tmp_path / "a.csv", BOXES), image_labels=save(tmp_path / "b.csv", LABELS))
    assert [read.images.ids[image] for image in read.rows.image] == ["00b2", 1234]
    assert read.images.ids == [1234, "00a1", "00b2"]
    assert read.images.fields == {"neg_category_ids": [[], ["cat"], ["dog"]], "pos_category_ids": [[], [], ["cat"]]}


def test_labels_find_the_images_of_a_coco_file_by_stem(tmp_path):
    truth = coco_truth({}, images=[{"id": 1, "file_name": "val/00b2.jpg"}])
    read = de.read_ground_truth(truth, image_labels=save(tmp_path / "b.csv", LABELS))
    assert read.images.fields == {"neg_category_ids": [["dog"]], "pos_category_ids": [["cat"]]}


def test_boxes_and_labels_are_copied_along_every_branch_but_not_to_parts(tmp_path):
    tree = node("all", node("animal", node("feline", node("cat", Part=[node("paw")]))), node("pet", node("cat")))
    labels = save(tmp_path / "c.csv", LABELS + "1234,crowd,animal,0")
    options = {"class_hierarchy": save(tmp_path / "b.json", tree), "image_labels": labels}
    read = de.read_ground_truth(save(tmp_path / "a.csv", BOXES), **options)
    boxes = zip(read.rows.image, read.rows.label, strict=True)
    cat = [("00b2", name) for name in ("cat", "animal", "feline", "pet")]
    assert [(read.images.ids[image], read.classes.names[label]) for image, label in boxes] == [*cat, (1234, "dog")]
    assert read.images.fields == {
        "neg_category_ids": [["animal", "cat", "feline"], ["cat"], ["dog"]],
        "pos_category_ids": [[], [], ["animal", "cat", "feline", "pet"]],
    }


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("image_labels", LABELS + "00a1,machine,dog,0.8", "line 5: the confidence is neither 1 nor 0"),
        ("image_labels", LABELS.replace("00b2", "00c3"), "same split"),
        ("image_labels", BOXES, "no header was found"),
        ("class_hierarchy", node("all", node("/m/01")), "none of its classes"),
    ],
)
def test_files_that_do_not_belong_are_refused(option, content, cause, tmp_path):
    with refused(cause):
        de.read_ground_truth(save(tmp_path / "a.csv", BOXES), **{option: save(tmp_path / "b", content)})
