"""Faster stand-ins for pycocotools' `COCO` and `COCOeval`, which give the same numbers.

from detect_eval.coco import COCO, COCOeval  # in place of pycocotools.coco and pycocotools.cocoeval
"""

from pycocotools.cocoeval import Params

from detect_eval.coco.dataset import COCO
from detect_eval.coco.evaluator import COCOeval

__all__ = ["COCO", "COCOeval", "Params"]
