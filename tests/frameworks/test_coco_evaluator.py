"""torchvision's reference `CocoEvaluator`, in DETR's copy, with the stand-ins in place of pycocotools' classes."""

import copy
import json

import numpy as np
import pytest
from pycocotools import coco, cocoeval

from detect_eval.coco import COCO, COCOeval
from tests.protocols.scenes import assert_close, random_pair, summarised

reference = pytest.importorskip("coco_eval.coco_eval")


def records_of_evaluate(evaluator):
    """torchvision has since changed this one step: it calls `evaluate()`, where DETR calls each of its steps."""
    evaluator.evaluate()
    images = evaluator.params.imgIds
    return images, np.reshape(evaluator.evalImgs, (-1, len(evaluator.params.areaRng), len(images)))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("step", [reference.evaluate, records_of_evaluate], ids=["detr", "torchvision"])
@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
def test_it_gives_pycocotools_numbers(kind, step, tmp_path, monkeypatch):
    truth, results = random_pair(3, kind=kind)
    images = sorted({result["image_id"] for result in results})
    expected = summarised(cocoeval.COCOeval, truth, results, kind, imgIds=images)[0]
    for module, name, value in [
        (coco, "COCO", COCO),
        (reference, "COCO", COCO),
        (reference, "COCOeval", COCOeval),
        (reference, "evaluate", step),
    ]:
        monkeypatch.setattr(module, name, value)
    (tmp_path / "truth.json").write_text(json.dumps(truth))

    evaluator = reference.CocoEvaluator(COCO(tmp_path / "truth.json"), [kind])
    for batch in (images[3:], images[:4]):  # One image is repeated, as by a distributed sampler.
        evaluator.update(copy.deepcopy([result for result in results if result["image_id"] in batch]))
    evaluator.synchronize_between_processes()
    evaluator.accumulate()
    evaluator.summarize()
    assert isinstance(evaluator.coco_eval[kind], COCOeval) and expected.stats[0] > 0
    assert_close(evaluator.coco_eval[kind].eval["precision"], expected.eval["precision"])
    assert_close(evaluator.coco_eval[kind].stats, expected.stats)
