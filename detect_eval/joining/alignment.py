"""One interpretation of where the boxes of two inputs lie: in which images, and at which coordinates."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from detect_eval.arrays import Floats
from detect_eval.data.inputs import GroundTruth, Input, Predictions
from detect_eval.joining.coordinates import initial_layout
from detect_eval.joining.pairing import Pairing
from detect_eval.joining.selection import select_images
from detect_eval.joining.sizes import Sizes, image_sizes
from detect_eval.options.reading import Layout, ReadingOptions


class Alignment(Struct, frozen=True, kw_only=True):
    """Two inputs, with their images paired and a layout for each. Alternatives are copies with one part changed."""

    truth: GroundTruth
    predictions: Predictions
    options: ReadingOptions
    pairing: Pairing
    sizes: Sizes
    truth_layout: Layout
    predictions_layout: Layout
    max_distance: float | None
    """Set if shapes match by the distance between their centres."""

    @classmethod
    def of(
        cls,
        truth: GroundTruth,
        predictions: Predictions,
        options: ReadingOptions,
        pairing: Pairing,
        max_distance: float | None,
    ) -> Self:
        """Align the inputs under one of their `possible_pairings`, and their default layouts."""
        pairing = select_images(pairing, truth, predictions, options)
        return cls(
            truth=truth,
            predictions=predictions,
            options=options,
            pairing=pairing,
            sizes=image_sizes(truth, predictions, pairing, options),
            truth_layout=initial_layout(truth, options),
            predictions_layout=initial_layout(predictions, options),
            max_distance=max_distance,
        )

    @property
    def pixel_sizes(self) -> Floats | None:
        """The sizes that scale normalised boxes to pixels. None if the boxes stay as they are."""
        return self.sizes.known if self.sizes.in_pixels else None

    def layout_of(self, source: Input) -> Layout:
        return self.truth_layout if isinstance(source, GroundTruth) else self.predictions_layout

    def with_layout(self, source: Input, layout: Layout) -> Self:
        if isinstance(source, GroundTruth):
            return replace(self, truth_layout=layout)
        return replace(self, predictions_layout=layout)

    def with_pairing(self, pairing: Pairing) -> Self:
        other = self.of(self.truth, self.predictions, self.options, pairing, self.max_distance)
        return replace(self, pairing=other.pairing, sizes=other.sizes)
