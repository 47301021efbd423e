"""`UltralyticsCallback` in the real validator and trainer, under their default settings, on non-square images."""

import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import detect_eval as de
from tests.command import refused
from tests.frameworks.models import lively_yolo
from tests.frameworks.sample import WHOLE, path_of
from tests.text.test_docs import blocks

pytest.importorskip("torch")
pytestmark = pytest.mark.slow
GEOMETRIES = {"": "box", "-obb": "rotated", "-seg": "mask", "-pose": "keypoints"}
# Both are resized by a factor that is rounded differently for their width and their height.
SIZES = [(250, 141), (171, 233)]
SIGMAS = np.linspace(0.01, 0.04, 17).round(3).tolist()


def write_images(folder, names, **more):
    (folder / "images").mkdir(), (folder / "labels").mkdir()
    for number, image in enumerate(WHOLE["images"][:4]):
        Image.open(path_of(image)).resize(SIZES[number % 2]).save(folder / "images" / f"{number}.jpg")
    content = {"path": str(folder), "train": "images", "val": "images", "names": names, **more}
    (folder / "data.yaml").write_text(json.dumps(content))


def label_with_its_own_predictions(folder, *, is_outline):
    """Every third prediction becomes a label, moved by up to a pixel or two."""
    rng = np.random.default_rng(0)
    for path in sorted((folder / "saved" / "labels").iterdir()):
        lines = []
        for row in [line.split() for line in path.read_text().splitlines()[::3]]:
            numbers = np.array(row[1:], float) + np.resize(rng.normal(0, 0.003, 2), len(row) - 1)
            if is_outline and len(numbers):
                # Saved outlines run through the centres of the edge pixels, of masks that were rounded down.
                points, margin = numbers.reshape(-1, 2), 1 / np.array(SIZES[int(path.stem) % 2])
                (left, top), (right, bottom) = points.min(axis=0) - margin, points.max(axis=0) + 2 * margin
                numbers = np.array([left, top, right, top, right, bottom, left, bottom])
            if len(numbers) >= 4:
                lines.append(" ".join([row[0], *(f"{number:.6f}" for number in numbers.clip(0.001, 0.999))]) + "\n")
        (folder / "labels" / path.name).write_text("".join(lines))


@pytest.fixture(scope="module", params=GEOMETRIES, ids=GEOMETRIES.values())
def validated(request, ultralytics, tmp_path_factory):
    """One validation with several callbacks, after one that saved its predictions."""
    task, folder = request.param, tmp_path_factory.mktemp("validation")
    model, geometry = lively_yolo(ultralytics, task), GEOMETRIES[task]
    pose = {"kpt_shape": [17, 3], "kpt_oks_sigmas": SIGMAS} if task == "-pose" else {}
    write_images(folder, list(model.names.values()), **pose)
    settings = {"imgsz": 160, "max_det": 20, "plots": False, "project": folder, "verbose": False}
    if task == "-obb":
        settings["conf"] = 0.14  # With more candidates, NMS can reach its time limit and drop whole images.
    model.val(data=folder / "data.yaml", name="saved", save_json=True, save_txt=True, **settings)
    label_with_its_own_predictions(folder, is_outline=task == "-seg")

    callbacks = {
        "own": de.UltralyticsCallback(geometry=geometry),
        "as ultralytics": de.UltralyticsCallback(geometry=geometry, protocol="ultralytics"),
        "boxes as ultralytics": de.UltralyticsCallback(protocol="ultralytics"),
    }
    for callback in callbacks.values():
        model.add_callback("on_val_start", callback)
    scope = {"model": model, "settings": settings}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        exec(blocks("training.md", "python")[4], scope)
    results = {name: callback.result for name, callback in (callbacks | {"manual": scope["callback"]}).items()}
    return SimpleNamespace(folder=folder, geometry=geometry, results=results, metrics=model.metrics, **scope)


def test_the_ultralytics_protocol_gives_the_validators_own_numbers(validated):
    shapes = {"mask": "seg", "keypoints": "pose"}.get(validated.geometry, "box")
    for name, theirs in (
        ("as ultralytics", getattr(validated.metrics, shapes)),
        ("boxes as ultralytics", validated.metrics.box),
    ):
        ours = validated.results[name].benchmark
        assert 0.01 < theirs.map < 0.9
        assert [ours["mAP50"], ours["mAP50-95"]] == pytest.approx([theirs.map50, theirs.map], abs=1e-6)


def test_by_default_it_gives_the_numbers_of_the_saved_predictions(validated):
    ours = validated.results["own"]
    files = validated.folder / "data.yaml", validated.folder / "saved" / "predictions.json"
    saved = de.evaluate(*files, geometry=validated.geometry)
    assert ours.geometry == validated.geometry and saved.map > 0.05
    if validated.geometry == "mask":
        # The masks fill their boxes. Ultralytics rounds enlarged masks down, and so saves them a little too small.
        assert ours.map == pytest.approx(validated.results["manual"].map, abs=0.03)
    else:
        assert ours.map == pytest.approx(saved.map, abs=2e-3)
    assert ours.confusion_matrix().cells() == saved.confusion_matrix().cells()
    assert validated.results["manual"].to_dict()["predictions"] == ours.to_dict()["predictions"]


def validated_again(validated, **settings):
    """The results of a default callback and of one with Ultralytics' protocol, and the validator's own mAP."""
    model, geometry = validated.model, validated.geometry
    callbacks = [de.UltralyticsCallback(geometry=geometry, protocol=protocol) for protocol in ("coco", "ultralytics")]
    model.clear_callback("on_val_start")
    for callback in callbacks:
        model.add_callback("on_val_start", callback)
    metrics = model.val(data=validated.folder / "data.yaml", **validated.settings | settings)
    theirs = getattr(metrics, {"mask": "seg", "keypoints": "pose"}.get(geometry, "box"))
    return *(callback.result for callback in callbacks), theirs.map


def test_a_validator_that_saves_its_predictions(validated):
    """It then makes masks at another size."""
    own, as_ultralytics, expected = validated_again(validated, save_txt=True)
    assert own.map == validated.results["own"].map
    assert as_ultralytics.map == pytest.approx(expected, abs=1e-6)


def test_images_without_predictions(validated):
    before = validated.results["own"].details.dataset.predictions
    best = np.sort([before.score[before.image == image].max() for image in range(4)])
    own, as_ultralytics, expected = validated_again(validated, conf=float(best[1:3].mean()))
    after = own.details.dataset.predictions
    assert len(set(after.image)) == 2
    kept = before.take(before.score > best[1:3].mean())
    np.testing.assert_array_equal(after.box, kept.box)
    assert validated.geometry != "mask" or after.segments.tolist() == kept.segments.tolist()
    assert as_ultralytics.map == pytest.approx(expected, abs=1e-6)


def test_the_threshold_and_f1_of_each_epoch_are_logged(ultralytics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path, ["coin"])
    for number in range(4):
        (tmp_path / "labels" / f"{number}.txt").write_text("0 0.5 0.5 0.6 0.6\n")
    model, callback, epochs = ultralytics.YOLO("yolo11n.yaml"), de.UltralyticsCallback(iou=0.1), []
    model.add_callback("on_val_start", callback)
    model.add_callback("on_val_start", de.UltralyticsCallback(threshold=0.25))
    model.add_callback("on_fit_epoch_end", lambda trainer: epochs.append((callback.result, trainer.metrics)))
    model.train(data="data.yaml", epochs=2, imgsz=64, batch=4, project=tmp_path, pretrained=False, plots=False)

    assert len({id(result) for result, _ in epochs}) == 3  # The best weights are validated once more.
    with model.trainer.csv.open() as file:
        rows = list(csv.DictReader(file))
    for (result, metrics), row in zip(epochs, [*rows, model.trainer.metrics], strict=True):
        assert (result.classes, result.to_dict()["objects"]) == (("coin",), 4)
        assert result.mean.f1 > 0
        for name, value in {"F1(B)": result.mean.f1, "threshold(B)": result.threshold, "threshold(B2)": 0.25}.items():
            assert metrics[f"metrics/{name}"] == pytest.approx(value, abs=1e-5) == float(row[f"metrics/{name}"])


def test_a_log_that_began_without_the_columns_does_not_get_them(ultralytics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path, ["coin"])
    (tmp_path / "labels" / "0.txt").write_text("0 0.5 0.5 0.6 0.6\n")
    model = ultralytics.YOLO("yolo11n.yaml")
    model.add_callback("on_val_start", de.UltralyticsCallback())
    model.train(data="data.yaml", epochs=2, imgsz=64, project=tmp_path, pretrained=False, plots=False, val=False)
    assert len({line.count(",") for line in model.trainer.csv.read_text().splitlines()}) == 1


def test_an_old_version_is_refused_before_training(ultralytics, monkeypatch):
    monkeypatch.setattr(ultralytics, "__version__", "8.3.100")
    with refused(r"8\.4\.0 or later, not 8\.3\.100", code="unsupported-version"):
        de.UltralyticsCallback()
