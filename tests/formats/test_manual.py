"""The examples in docs/formats.md are what it says they are."""

import re

import numpy as np
import pytest

from detect_eval.options.formats import FORMATS
from tests.formats.scenes import coco_truth, joined, save
from tests.real_data import ROOT

PAGE = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r'```\w+ title="(.+?)"\n(.*?)```', PAGE, re.DOTALL)
CATS = [example for example in EXAMPLES if example[0].startswith(("truth", "predictions"))]
PEOPLE = [example for example in EXAMPLES if example not in CATS]


@pytest.mark.parametrize(("name", "text"), CATS, ids=[name for name, _ in CATS])
def test_each_example_is_the_same_cat(name, text, tmp_path):
    save(tmp_path / name, text)
    path, options = tmp_path / name.partition("/")[0], {"classes": ["cat"], "image_sizes": "640x480"}
    if name.startswith("truth"):
        data = joined(path, [], **options)
        rows = data.objects
    else:
        data = joined(coco_truth(images=[{"id": 1, "file_name": "a.jpg"}], categories=["cat"]), path, **options)
        rows = data.predictions
        assert rows.score.tolist() == [0.9]
    assert data.classes == ("cat",)
    np.testing.assert_allclose(rows.box, [[64, 48, 256, 192]])


@pytest.mark.parametrize("pair", list(zip(PEOPLE[::2], PEOPLE[1::2], strict=True)), ids=lambda pair: pair[0][0])
def test_each_pair_of_examples_is_the_same_person(pair, tmp_path):
    data = joined(*(save(tmp_path / name, text) for name, text in pair))
    assert data.objects.box.tolist() == data.predictions.box.tolist() == [[64, 48, 256, 192]]
    assert (data.objects.label.tolist(), data.predictions.score.tolist()) == (data.predictions.label.tolist(), [0.9])


def test_every_format_has_a_row():
    assert set(re.findall(r"`([\w-]+)`", "".join(re.findall(r"^\| \[(.*?)\]", PAGE, re.MULTILINE)))) == set(FORMATS)


def test_the_python_example_finds_its_cat():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "python-inputs.md").read_text(), re.DOTALL)[1], names)
    assert names["result"].coco["AP"] == 1
