"""Evaluation by epochs, for any training loop in PyTorch."""

from typing import Any, Self, Unpack

from detect_eval.accumulator import Accumulator
from detect_eval.messages import InputError
from detect_eval.options.declare import takes_options
from detect_eval.options.run import Keywords, Options
from detect_eval.result import Result


class EpochMetric:
    """What the wrappers share: they collect an epoch's batches, and keep its result."""

    @takes_options(Options)
    def __init__(self, **options: Unpack[Keywords]) -> None:
        self._options = options
        self._accumulator = Accumulator(**options)
        self._result: Result | None = None
        self._epoch_has_ended = False

    def update(self, predictions: Any, targets: Any, *, image_ids: Any = None) -> None:
        """Add a batch, as `Accumulator.update` does. After `compute`, this starts a new epoch."""
        self._accumulator.update(predictions, targets, image_ids=image_ids)

    def compute(self, prefix: str = "") -> dict[str, float]:
        """End the epoch, and return its main numbers. A second call repeats them. Call it on every rank.

        Parameters
        ----------
        prefix : str, optional
            Put before each key, such as "val/".

        Returns
        -------
        dict of str to float
            `Result.scalars` for the images of all ranks.
        """
        # Even a repeated call gathers: a rank without batches cannot know that the others have started a new epoch.
        gathered = self._accumulator.gathered()
        if gathered.image_count or not self._epoch_has_ended:
            self.reset()
            self._result, self._epoch_has_ended = gathered.compute(), True
        return self.result.scalars(prefix)

    def reset(self) -> None:
        """Forget the images of the current epoch."""
        self._accumulator.reset()
        self._epoch_has_ended = False

    @property
    def result(self) -> Result:
        """The full result of the last epoch."""
        if self._result is None:
            raise InputError("There is no result yet. Run a validation first.", code="no-result")
        return self._result


class Metric(EpochMetric):
    """A metric in the style of torchmetrics, for Lightning or any other loop in PyTorch.

    Call `update` with each batch, and `compute` at the end of the epoch. Calling the metric itself also adds a batch,
    and returns the numbers of that batch alone, which takes longer.

    Parameters
    ----------
    **options
        The options of `evaluate`.

    Examples
    --------
    >>> metric = Metric()
    >>> targets = [{"boxes": [[10, 10, 50, 50]], "labels": [0]}]
    >>> metric.update([{"boxes": [[10, 10, 50, 50]], "labels": [0], "scores": [0.9]}], targets)
    >>> metric.compute("val/")["val/map"]
    1.0
    """

    def __call__(self, predictions: Any, targets: Any, *, image_ids: Any = None) -> dict[str, float]:
        self.update(predictions, targets, image_ids=image_ids)
        batch = Accumulator(**self._options)
        batch.update(predictions, targets, image_ids=image_ids)
        return batch.compute().scalars() if batch.image_count else {}

    def to(self, *arguments: Any, **keywords: Any) -> Self:
        """Return the metric itself. It takes tensors from any device, and keeps its state on the CPU."""
        return self
