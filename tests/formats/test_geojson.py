"""GeoJSON from QuPath and from remote-sensing tools."""

import json

import numpy as np
import pytest
import shapely
from pycocotools import mask as coco_mask
from shapely import affinity

import detect_eval as de
from detect_eval.formats.registry import filtered_files
from tests.command import codes, refused
from tests.formats.scenes import save
from tests.formats.test_fuzz import assert_read_or_refused, damage_repeatedly

SQUARE = shapely.box(10, 10, 50, 50)


def feature(shape=SQUARE, **properties):
    return {"type": "Feature", "geometry": shape and shapely.geometry.mapping(shape), "properties": properties}


def collection(*features, **members):
    return {"type": "FeatureCollection", **members, "features": list(features)}


def read(tmp_path, *features, **options):
    return de.read_ground_truth(save(tmp_path / "a.geojson", collection(*features)), **options)


def with_holes(rng):
    """A concave shape with several holes, and sometimes an island."""
    shape = shapely.union_all([shapely.box(x, y, x + 50, y + 50) for x, y in rng.integers(5, 40, (3, 2))])
    for x, y in rng.integers(20, 75, (5, 2)):
        shape = shape.difference(shapely.box(x, y, x + 7, y + 9))
    return shape.union(shapely.box(95, 95, 99, 99)) if rng.random() < 0.5 else shape


@pytest.mark.parametrize("seed", range(8))
def test_holes_are_not_part_of_a_polygon(seed, tmp_path):
    rng = np.random.default_rng(seed)
    true, found = (affinity.rotate(with_holes(rng), 10 * seed, (50, 50)) for _ in range(2))
    assert shapely.get_num_interior_rings(shapely.get_parts(true)).any()
    iou = true.intersection(found).area / true.union(found).area
    truth = save(tmp_path / "truth.geojson", collection(feature(true, label="a")))
    predictions = save(tmp_path / "found.geojson", collection(feature(found.reverse(), label="a", score=0.9)))
    for threshold, f1 in ((iou - 1e-6, 1), (iou + 1e-6, 0)):
        result = de.evaluate(truth, predictions, geometry="polygon", iou=threshold, threshold=0.5)
        assert result.to_dict()["mean"]["f1"] == f1


@pytest.mark.parametrize("seed", range(4))
def test_holes_are_not_part_of_the_mask_that_pycocotools_draws(seed, tmp_path):
    shape = with_holes(np.random.default_rng(seed))
    rings = [list(ring) for ring in read(tmp_path, feature(shape)).rows.segments[0]]
    y, x = np.mgrid[:100, :100] + 0.5
    drawn = coco_mask.merge(coco_mask.frPyObjects(rings, 100, 100))
    assert drawn == coco_mask.encode(np.asfortranarray(shapely.contains_xy(shape, x, y), np.uint8))


@pytest.mark.parametrize(
    ("properties", "name"),
    [
        (
            {"name": "Cell 7", "classification": {"name": "Tumor", "color": [1, 2, 3]}, "measurements": {"Score": 0.5}},
            "Tumor",
        ),
        (
            {"classification": {"names": ["Tumor", "Positive"]}, "measurements": [{"name": "prob", "value": 0.5}]},
            "Tumor: Positive",
        ),
        ({"classification": {"name": "Tumor", "probability": 0.5}}, "Tumor"),
        ({"classification": {"name": "Tumor"}, "measurements": {"Detection probability": 0.5}}, "Tumor"),
        ({"classification": "Tumor", "score": 0.5}, "Tumor"),
        ({"label": "Tree", "confidence": "0.5"}, "Tree"),
        ({"class_id": 3, "score": 0.5}, "3"),
    ],
)
def test_classes_and_scores_as_tools_write_them(properties, name, tmp_path):
    found = de.read_predictions(save(tmp_path / "a.json", [feature(**properties)]))
    assert (found.format, list(found.classes.labels), found.rows.score.tolist()) == ("geojson", [name], [0.5])


def test_a_property_of_unknown_meaning_is_the_class_only_on_request(tmp_path):
    features = feature(name="no. 1", species="oak"), feature(name="no. 2", species="elm")
    assert read(tmp_path, *features).facts["no_class_column"] == ("name", "species")
    assert read(tmp_path, *features, fields="class=species").classes.names == ["elm", "oak"]


def test_other_shapes_are_left_out_and_unclassified_ones_are_named(tmp_path):
    both = shapely.GeometryCollection([shapely.Point(0, 0), shapely.force_3d(SQUARE)])
    truth = read(tmp_path, feature(shapely.Point(1, 1)), feature(None), feature(both, label="a"), feature())
    assert (truth.rows.box.tolist(), truth.classes.names) == ([[10, 10, 50, 50]] * 2, ["Unclassified", "a"])
    assert sorted(codes(truth, "warning")) == ["shapes-left-out", "unclassified"]
    assert truth.origin.locate(0).endswith("a.geojson, feature 3")


def test_a_single_file_may_name_its_images(tmp_path):
    assert read(tmp_path, feature(image_path="b.tif"), feature(image_path="c.tif")).images.ids == ["b.tif", "c.tif"]


def test_single_files_pair_if_only_one_names_its_image(tmp_path):
    for in_truth, in_predictions in (({}, {"image": "b"}), ({"image": "b"}, {})):
        found = save(tmp_path / "found.geojson", collection(feature(score=0.9, **in_predictions)))
        assert de.evaluate(read(tmp_path, feature(**in_truth)), found).coco["AP"] == pytest.approx(1)


UTM = {"crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}}
CRS84 = {"crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}}


@pytest.mark.parametrize(
    ("scale", "offset", "members", "units"),
    [
        (1, (0, 0), {}, None),
        (1, (90_000, 70_000), {}, None),
        (1, (500, 500), CRS84, None),
        (1e-6, (-115.2, 36.1), {}, "degrees"),
        (1e-6, (0.1, 0.2), {}, "degrees"),
        (0.1, (10, 10), CRS84, "degrees"),
        (0.3, (400_000, 5_000), UTM, "EPSG:32633"),
        (0.3, (400_000, 5_000_000), {}, "map units"),
    ],
)
@pytest.mark.parametrize("geometry", ["box", "polygon"])
def test_map_coordinates_give_the_same_ap_but_no_size_ranges(scale, offset, members, units, geometry, tmp_path):
    def saved(name, shift, **properties):
        shape = affinity.affine_transform(affinity.translate(SQUARE, shift), [scale, 0, 0, scale, *offset])
        return save(tmp_path / name, collection(feature(shape, **properties), **members))

    truth = de.read_ground_truth(saved("truth.geojson", 0))
    result = de.evaluate(truth, saved("found.geojson", 6, score=0.9), geometry=geometry)
    assert truth.facts.get("map_units") == units
    assert result.coco["AP"] == pytest.approx(0.5)  # The IoU is 34 / 46.
    by_size = [result.coco.get(size) for size in ("APs", "APm", "APl")]
    assert any(value is not None and value >= 0 for value in by_size) == (units is None)


def test_xview_is_read_in_pixels(tmp_path):
    on_map = shapely.box(20.0001, 40.0001, 20.0002, 40.0003)
    labelled = feature(on_map, bounds_imcoords="100,200,130,250", cat_id="10A", type_id=18, image_id="5.tif")
    truth = de.read_ground_truth(save(tmp_path / "train.geojson", collection(labelled, **CRS84)))
    assert (truth.images.ids, truth.classes.ids, truth.rows.box.tolist()) == (["5.tif"], [18], [[100, 200, 130, 250]])
    found = save(tmp_path / "found.csv", "image_id,class,xmin,ymin,xmax,ymax,score\n5.tif,18,100,200,130,250,0.9")
    assert de.evaluate(truth, found).coco["APm"] == pytest.approx(1)


def test_an_empty_file_may_hold_no_predictions_but_is_no_ground_truth(tmp_path):
    save(tmp_path / "a.geojson", collection(feature(score=0.5)))
    save(tmp_path / "b.geojson", "")
    assert len(de.read_predictions(tmp_path)) == 1
    with refused("b.geojson", code="empty-file"):
        de.read_ground_truth(tmp_path)


def test_an_open_ring_is_named(tmp_path):
    open_ring = feature() | {"geometry": {"type": "Polygon", "coordinates": [[[0, 0], [5, 0], [5, 5], [0, 5]]]}}
    with refused("a.geojson, feature 2", code="bad-segmentation"):
        read(tmp_path, feature(), open_ring)


@pytest.mark.parametrize("wrap", [list, lambda features: collection(*features, **UTM)])
def test_filtering_keeps_everything_but_the_dropped_features(wrap, tmp_path):
    features = [feature(shapely.Point(1, 1)), feature(score=0.2), feature(score=0.8)]
    found = de.read_predictions(save(tmp_path / "a.geojson", wrap(features)))
    [(_, content)] = filtered_files(found, found.rows.score > 0.5)
    assert content.decode() == json.dumps(wrap(features[::2]))


def test_damaged_files_are_read_or_refused(tmp_path):
    shape = SQUARE.difference(shapely.box(20, 20, 30, 30)).union(shapely.box(60, 60, 70, 70))
    properties = {"classification": {"names": ["a"], "probability": 1}, "measurements": [{"name": "x", "value": 1}]}
    path = save(tmp_path / "a.json", collection(feature(shape, **properties), feature(image="b.tif"), **UTM))
    for _ in damage_repeatedly(path, "holes"):
        assert_read_or_refused(path, [])
