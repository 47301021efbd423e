"""Evaluation inside Ultralytics' validator."""

import math
import re
import sys
import warnings
from typing import Any, Unpack

from detect_eval.integrations.metric import EpochMetric
from detect_eval.integrations.ultralytics_images import ValidatedImage
from detect_eval.messages import InputError
from detect_eval.options.declare import takes_options
from detect_eval.options.run import Keywords, Options
from detect_eval.thresholds.conditions import with_stored_options

MINIMUM_VERSION = (8, 4, 0)
# The letter that Ultralytics appends to a metric's name, by geometry. For boxes it is "B".
_LETTERS = {"mask": "M", "polygon": "M", "keypoints": "P"}


class UltralyticsCallback(EpochMetric):
    """A callback that evaluates each validation of an Ultralytics model, and keeps the last `result`.

    Add it with `model.add_callback("on_val_start", callback)`. During training, the threshold and the mean F1 there
    are logged with the trainer's own metrics, as "metrics/threshold(B)" and "metrics/F1(B)".
    """

    @takes_options(Options)
    def __init__(self, **options: Unpack[Keywords]) -> None:
        _check_version()
        super().__init__(**options)
        self._settings = Options.of(with_stored_options(options))

    def __call__(self, validator: Any) -> None:
        _check_version()
        if validator.args.task not in ("detect", "segment", "pose", "obb"):
            raise InputError(
                f"UltralyticsCallback evaluates detectors, not the task {validator.args.task!r}. Remove the callback.",
                code="unsupported-task",
            )
        self.reset()
        # A trainer uses one validator for all epochs.
        if "detect_eval_hooks" not in vars(validator):
            validator.detect_eval_hooks = _Hooks(validator)
        validator.detect_eval_hooks.callbacks[self] = self._settings


def _check_version() -> None:
    version = getattr(sys.modules.get("ultralytics"), "__version__", None)
    if version and tuple(map(int, re.findall(r"\d+", version)[:3])) < MINIMUM_VERSION:
        raise InputError(
            f"UltralyticsCallback needs Ultralytics {'.'.join(map(str, MINIMUM_VERSION))} or later, not {version}. "
            "Upgrade it, or validate with `save_json=True` and evaluate its predictions.json.",
            code="unsupported-version",
        )


class _Hooks:
    """Wraps some methods of one validator, on behalf of all callbacks.

    Ultralytics' own events will not do: none is given the predictions, and "on_val_end" runs on the first rank only.
    """

    def __init__(self, validator: Any) -> None:
        self.validator = validator
        self.callbacks: dict[UltralyticsCallback, Options] = {}
        self._labels: dict[str, Any] = {}
        self._mask_inputs: list[tuple[Any, Any]] = []
        names = ("init_metrics", "update_metrics", "gather_stats", "get_stats")
        self._wrapped = {name: getattr(validator, name) for name in names}
        vars(validator).update({name: getattr(self, name) for name in names})

    def init_metrics(self, model: Any) -> None:
        self._wrapped["init_metrics"](model)
        validator = self.validator
        self._labels = {label["im_file"]: label for label in validator.dataloader.dataset.labels}
        self._mask_inputs.clear()
        if validator.args.task == "segment":
            self._record_mask_inputs()

    def _record_mask_inputs(self) -> None:
        """By default the validator makes masks at a quarter of the size. From their inputs, full ones can be made."""
        from ultralytics.utils.ops import process_mask_native

        make_masks = self.validator.process

        def process(prototypes: Any, coefficients: Any, boxes: Any, **keywords: Any) -> Any:
            if len(boxes):  # Some versions skip an image without predictions.
                self._mask_inputs.append((prototypes, coefficients))
            return make_masks(prototypes, coefficients, boxes, **keywords)

        # That function already makes full masks. The validator tests for its identity, so it cannot be wrapped.
        if make_masks is not process_mask_native:
            self.validator.process = process

    def update_metrics(self, predictions: Any, batch: Any) -> None:
        self._wrapped["update_metrics"](predictions, batch)
        images = []
        for index, (path, output) in enumerate(zip(batch["im_file"], predictions, strict=True)):
            mask_inputs = self._mask_inputs.pop(0) if self._mask_inputs and len(output["bboxes"]) else None
            images.append(ValidatedImage(self.validator, batch, index, output, self._labels[path], mask_inputs))
        for callback, options in self.callbacks.items():
            predicted, true = zip(*(image.records(options) for image in images), strict=True)
            callback.update(predicted, true, image_ids=batch["im_file"])

    def gather_stats(self) -> None:
        self._wrapped["gather_stats"]()
        for callback in self.callbacks:
            callback.compute()

    def get_stats(self) -> dict[str, Any]:
        stats: dict[str, Any] = self._wrapped["get_stats"]()
        added: dict[str, float] = {}
        for number, (callback, options) in enumerate(self.callbacks.items(), 1):
            mark = _LETTERS.get(str(options.geometry), "B")
            if f"metrics/F1({mark})" in added:
                mark += str(number)
            # Every epoch must log the same keys, so what is undefined is logged as 0.
            f1 = callback.result.mean.f1
            added[f"metrics/F1({mark})"] = 0.0 if math.isnan(f1) else f1
            added[f"metrics/threshold({mark})"] = callback.result.threshold or 0.0
        if self._log_has_columns(set(added)):
            return stats | added
        warnings.warn(
            f"{self.validator.save_dir / 'results.csv'} already has a header without {', '.join(added)}, so these are "
            "not logged. Read them from the callback's `result`, or start a new run with the callback and `val=True`.",
            stacklevel=2,
        )
        return stats

    def _log_has_columns(self, names: set[str]) -> bool:
        """Return whether results.csv has or will have these columns. Its header is written once, after epoch 1."""
        path = self.validator.save_dir / "results.csv"
        if not (self.validator.training and path.exists()):
            return True
        with path.open(encoding="utf-8") as file:
            return names <= set(file.readline().strip().split(","))
