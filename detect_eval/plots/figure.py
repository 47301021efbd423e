"""A figure of our own, or a place in the user's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.transforms import Affine2D, Bbox, Transform

from detect_eval.arrays import Floats
from detect_eval.options.figures import POINTS_PER_INCH
from detect_eval.plots.embedding import true_type_fonts
from detect_eval.plots.saving import DOTS_PER_INCH, figure_bytes
from detect_eval.plots.style import own_settings


class PrintFigure(Figure):
    """A figure that keeps its fonts under a plain `savefig`."""

    def savefig(self, *args: Any, **keywords: Any) -> None:
        with own_settings(), true_type_fonts([self]):
            super().savefig(*args, **{"dpi": DOTS_PER_INCH, **keywords})


class PrintAxes(Axes):
    """Axes that show their figure in a notebook, since pyplot does not know of it."""

    def _repr_svg_(self) -> str:
        return figure_bytes(self, "svg").decode()


def new_axes() -> Axes:
    """On a figure that pyplot does not keep, so that no backend starts and nothing has to be closed."""
    figure = PrintFigure()
    FigureCanvasAgg(figure)
    return figure.add_axes((0, 0, 1, 1), axes_class=PrintAxes)


def box_in_points(ax: Axes) -> Bbox:
    """The place that the user, or their layout engine, gave to the Axes."""
    return ax.get_position(original=True).transformed(points_to_figure(ax).inverted())


def points_to_figure(ax: Axes) -> Transform:
    return Affine2D().scale(*(ax.figure.dpi / POINTS_PER_INCH / np.array(ax.figure.bbox.size)))


@dataclass(frozen=True, eq=False)
class Inset:
    """An Axes locator that keeps room for labels and legend inside that place, wherever a layout moves it."""

    shift: Floats
    """Of the lower left and the upper right corner, in points."""
    cell: SubplotSpec | None

    def get_subplotspec(self) -> SubplotSpec | None:
        """`tight_layout` asks the locator for this."""
        return self.cell

    def __call__(self, ax: Any, renderer: object) -> Bbox:
        low, high = box_in_points(ax).get_points() + self.shift
        return Bbox([low, np.maximum(high, low + 1)]).transformed(points_to_figure(ax))
