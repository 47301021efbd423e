"""Find what would spoil a printed figure: text that overlaps, is cut, is too small, or spills from its cell."""

from functools import cache
from unittest import mock

import matplotlib
import numpy as np
import shapely
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.collections import PolyCollection
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D


@cache
def ink_corners(text, font):
    path = TextPath((0, 0), text.replace("$", r"\$"), prop=font)
    points = path.vertices[path.codes != path.CLOSEPOLY]
    return np.array(shapely.box(*points.min(axis=0), *points.max(axis=0)).exterior.coords)


def drawn_text(figure):
    """Each line of text that a real draw puts down: (text, size in points, the outline of its ink in pixels)."""
    lines = []

    def record(renderer, gc, x, y, text, font, angle, ismath=False, mtext=None):
        assert not ismath, f"{text!r} was drawn as mathematics"
        if text.strip():
            corners = ink_corners(text, font.copy())
            to_pixels = Affine2D().scale(figure.dpi / 72).rotate_deg(angle).translate(x, renderer.height - y)
            lines.append((text, font.get_size_in_points(), shapely.Polygon(to_pixels.transform(corners))))

    # Unhinted, as in the saved files; all other settings are the user's.
    with matplotlib.rc_context({"text.hinting": "no_hinting"}), mock.patch.object(RendererAgg, "draw_text", record):
        FigureCanvasAgg(figure).draw()
    return lines


def faults(drawn):
    """A sentence for each fault of a Figure, or of the figure of an Axes."""
    figure = drawn.figure
    lines = drawn_text(figure)
    texts, outlines = [line[0] for line in lines], np.array([line[2] for line in lines], object)
    page = shapely.box(*figure.bbox.extents)
    found = [f"{text!r} is {size:g} pt" for text, size, _ in lines if size < 7]
    found += [f"{text!r} is cut" for text, _, outline in lines if not page.contains(outline)]
    touching = shapely.STRtree(outlines).query(outlines, "intersects").T
    found += [f"{texts[a]!r} overlaps {texts[b]!r}" for a, b in touching if a < b]
    for ax in figure.axes:
        boxes = [shapely.box(*ax.bbox.extents)]
        for cells in (c for c in ax.collections if type(c) is PolyCollection and not ax.get_frame_on()):
            boxes = [shapely.Polygon(ax.transData.transform(path.vertices)) for path in cells.get_paths()]
        crossing = shapely.STRtree(boxes).query(outlines, "overlaps")[0]
        found += [f"{texts[line]!r} crosses the edge of a plot or a cell" for line in np.unique(crossing)]
    return found


def words(drawn):
    """All the drawn text, with a space for each line break."""
    return " ".join(text for text, _, _ in drawn_text(drawn.figure)).replace("\u00a0", " ")
