"""The stand-in for pycocotools' `COCOeval`."""

import copy
import warnings
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from detect_eval.coco.matched import Matched
from detect_eval.coco.original import OriginalCOCOeval, Unsupported, iou_is_patched, overrides, quietly
from detect_eval.coco.selection import Malformed, select
from detect_eval.messages import InputError

if TYPE_CHECKING:
    from detect_eval.result import Result

_STEPS = ("_prepare", "computeIoU", "computeOks", "evaluateImg")
_BUILT_ON_DEMAND = ("evalImgs", "ious", "_gts", "_dts")


@dataclass(frozen=True, eq=False)
class _Evaluation:
    """The inputs of one call to `evaluate()`."""

    truth: Any
    predictions: Any
    matched: Matched

    @cached_property
    def by_pycocotools(self) -> Any:
        """pycocotools' own evaluator, after its `evaluate()` of the same inputs."""
        if self._inputs_have_changed():
            warnings.warn(
                "The annotations have changed since evaluate(), and `evalImgs` is computed from the changed ones. "
                "Read it before changing them, or call evaluate() again.",
                stacklevel=2,
            )
        original = OriginalCOCOeval(None, self.predictions, self.matched.params.iouType)
        original.cocoGt, original.params = self.truth, copy.deepcopy(self.matched.params)
        with quietly():
            original.evaluate()
        return original

    def _inputs_have_changed(self) -> bool:
        try:
            return not select(self.truth, self.predictions, self.matched.params).has_same_numbers(
                self.matched.selection
            )
        except Unsupported:
            return True


class COCOeval(OriginalCOCOeval):  # type: ignore[misc]
    """A pycocotools `COCOeval` that matches and accumulates with detect-eval's matcher, and gives the same numbers.

    Whatever that matcher cannot reproduce is done by pycocotools' own code, at its speed: a subclass's steps, such as
    `computeIoU`; the per-image records in `evalImgs`; and unusual annotations or parameters.

    Unlike pycocotools', `evaluate()` leaves the annotations as they are, and does not replace polygons with RLEs.

    Parameters
    ----------
    cocoGt : COCO, optional
        The ground truth, as this package's class or pycocotools'.
    cocoDt : COCO, optional
        The predictions, as from `cocoGt.loadRes`.
    iouType : {"segm", "bbox", "keypoints"}, default="segm"
    """

    _evaluation: _Evaluation | None = None

    def evaluate(self) -> None:
        """Select the annotations that `params` names, to be matched."""
        if self.cocoGt is None or self.cocoDt is None:
            raise InputError("COCOeval needs both cocoGt and cocoDt before evaluate().", code="missing-input")
        params = self.params
        if params.useSegm is not None:
            params.iouType = "segm" if params.useSegm == 1 else "bbox"
        params.imgIds, params.maxDets = np.unique(params.imgIds).tolist(), sorted(params.maxDets)
        if params.useCats:
            params.catIds = np.unique(params.catIds).tolist()

        self._evaluation = None
        try:
            if overrides(self, *_STEPS) or iou_is_patched():
                raise Unsupported
            snapshot = copy.deepcopy(params)
            matched = Matched(select(self.cocoGt, self.cocoDt, snapshot), snapshot)
            self._evaluation = _Evaluation(self.cocoGt, self.cocoDt, matched)
            matched.check_agreement()
        except (Unsupported, InputError) as reason:
            if isinstance(reason, Malformed):
                warnings.warn(f"{reason} The numbers are pycocotools' own, and may be wrong.", stacklevel=2)
            super().evaluate()
            return
        self.eval: dict[str, Any] = {}
        self._paramsEval = copy.deepcopy(params)
        for name in _BUILT_ON_DEMAND:
            self.__dict__.pop(name, None)

    def accumulate(self, p: Any = None) -> None:
        """Fill `eval` with the arrays "precision", "recall" and "scores"."""
        params = self.params if p is None else p
        # Once `evalImgs` has been read or assigned, it is what counts.
        if "evalImgs" not in vars(self) and self._evaluation is not None:
            matched = self._evaluation.matched
            if _equal(params, matched.params) and _equal(self._paramsEval, matched.params):
                with suppress(Unsupported):
                    precision, recall, scores = matched.tables()
                    params.catIds = params.catIds if params.useCats else [-1]
                    self.eval = {
                        "params": params,
                        "counts": list(precision.shape),
                        "date": datetime.now().strftime("%Y-%m-%d %H:%M:%S"),
                        "precision": precision,
                        "recall": recall,
                        "scores": scores,
                    }
                    return
        super().accumulate(p)

    @property
    def result(self) -> "Result":
        """The full result for the same inputs: confusion matrix, curves, threshold, figures and report."""
        if self._evaluation is not None and _equal(self._paramsEval, self._evaluation.matched.params):
            return self._evaluation.matched.result
        fix = "Use detect_eval.evaluate(cocoGt, cocoDt), or an Accumulator for batches."
        if not self._paramsEval:
            cause, fix = "evaluate() has not been called", "Call it first."
        elif self._evaluation is not None:
            cause = "the parameters differ from those of the last evaluate(), as when batches are merged"
            fix = "Call evaluate() once for all images, or use an Accumulator for batches."
        elif overrides(self, *_STEPS):
            cause = f"{', '.join(step for step in _STEPS if overrides(self, step))} is overridden"
        elif iou_is_patched():
            cause = "pycocotools' IoU function has been replaced"
        else:
            cause = "pycocotools did the matching, since evaluate() was bypassed or the inputs are invalid or unusual"
        raise InputError(f"There is no `result`: {cause}. {fix}", code="no-result")

    @cached_property
    def ious(self) -> Any:
        """By image id and category id, the IoU of each prediction, in descending score order, with each object."""
        if self._evaluation is not None:
            with suppress(Unsupported):
                return self._evaluation.matched.ious()
        return self._from_pycocotools("ious")

    @cached_property
    def evalImgs(self) -> Any:
        """pycocotools' record for each category, area range and image. It is computed on first use."""
        return self._from_pycocotools("evalImgs")

    @cached_property
    def _gts(self) -> Any:
        return self._from_pycocotools("_gts")

    @cached_property
    def _dts(self) -> Any:
        return self._from_pycocotools("_dts")

    def _from_pycocotools(self, name: str) -> Any:
        return getattr(self._evaluation.by_pycocotools if self._evaluation else OriginalCOCOeval(), name)


def _equal(params: Any, others: Any) -> bool:
    first, second = getattr(params, "__dict__", {}), vars(others)
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)
