"""What rules speak about: the relations and shapes that are observed, and their named values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numba.extending import register_jitable

from evgram.belief import Floats, Frame
from evgram.scene import Ints, Segments


@dataclass(frozen=True)
class Attribute:
    """A measurement, cut into intervals. A signed one changes sign when its pair is swapped."""

    name: str
    cuts: tuple[float, ...]
    words: tuple[str, ...] = ()
    signed: bool = False

    @cached_property
    def frame(self) -> Frame:
        inner = (f"{low:g} to {high:g}" for low, high in pairwise(self.cuts))
        return Frame(self.words or [f"under {self.cuts[0]:g}", *inner, f"over {self.cuts[-1]:g}"])

    def between(self, low: float, high: float) -> tuple[str, ...]:
        """The values whose intervals overlap (low, high)."""
        intervals = zip(self.frame, pairwise([-np.inf, *self.cuts, np.inf]), strict=True)
        return tuple(value for value, (start, end) in intervals if start < high and end > low)


def _signed(name: str, cuts: Sequence[float], words: str) -> Attribute:
    both = (*(-cut for cut in reversed(cuts)), *cuts)
    return Attribute(name, both, tuple(words.split(", ")), signed=True)


_DEPTH = "far behind, behind, just behind, level, just in front, in front, far in front"
_METRES = 0.25, 0.5, 1, 1.5, 2, 3, 5

# Each relation reads "the first is … the second".
EDGE = (
    _signed("orientation", [0.4], "below, beside, above"),
    _signed("distance", [0.025, 0.07, 0.25], _DEPTH),  # 3D distance as a share of the depth
    Attribute("colour", (2, 4, 8, 16, 32)),  # distance in CIELAB
)
RELATION = (
    EDGE[0],
    _signed("distance", [0.5, 2, 8], _DEPTH),  # metres, on average along the boundary
    _signed("topology", [0.25, 0.75], "around, partly around, adjacent, partly inside, inside"),
)
SHAPE = (
    Attribute("size", (75, 150, 400, 1000, 3000, 10000, 30000)),  # pixels
    Attribute("compactness", (0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)),  # 1 for a square
    Attribute("height", _METRES),
    Attribute("width", _METRES),
    Attribute("elevation", _METRES),  # of its middle
)

# Columns of the sums that add up over a region, and over a boundary.
AREA, PERIMETER, U, V, UU, VV, KNOWN, SCALE, ELEVATION = range(9)
LENGTH, ABOVE, KNOWN_LENGTH, GAP = range(4)


def region_sums(segments: Segments) -> Floats:
    """The additive statistics of each segment: (segments, 9). SCALE is in pixels a metre."""
    area, (u, v), scale = segments.area, segments.centre.T, segments.scale
    moments = [u, v, u * u + area / 12, v * v + area / 12]  # each segment taken as a square
    means = np.nan_to_num([*moments, np.isfinite(scale), scale, segments.elevation])
    return np.column_stack([area, segments.perimeter, *(area * means)])


def measure_edges(segments: Segments) -> tuple[Floats, Floats]:
    """The `EDGE` attributes (edges, 3) and the additive statistics (edges, 4) of each edge."""
    (i, j), points = segments.edges.T, segments.points
    length, above = segments.sides.sum(axis=1), segments.sides[:, 0] - segments.sides[:, 1]
    gap = np.linalg.norm(points[j] - points[i], axis=1) * np.sign(points[j, 2] - points[i, 2])
    depth = np.minimum(points[i, 2], points[j, 2])
    colour = np.linalg.norm(segments.colour[i] - segments.colour[j], axis=1)
    sums = [length, above, length * np.isfinite(gap), length * np.nan_to_num(gap)]
    return np.column_stack([above / length, gap / depth, colour]), np.column_stack(sums)


# The next three functions serve the compiled search, an item at a time, and NumPy, on columns.


@register_jitable(error_model="numpy")
def shape(sums: Floats) -> tuple[Any, Any, Any, Any, Any]:
    """The `SHAPE` attributes of a region. Those in metres are NaN without depth."""
    area, enough = sums[AREA], sums[KNOWN] > sums[AREA] / 4
    known = sums[KNOWN] * enough / enough  # 0 / 0 is NaN
    height = np.sqrt(12 * (sums[VV] / area - (sums[V] / area) ** 2)) * known / sums[SCALE]
    width = np.sqrt(12 * (sums[UU] / area - (sums[U] / area) ** 2)) * known / sums[SCALE]
    return area, 16 * area / sums[PERIMETER] ** 2, height, width, sums[ELEVATION] / known


@register_jitable(error_model="numpy")
def relation(sums: Floats, perimeter: Any, other_perimeter: Any) -> tuple[Any, Any, Any]:
    """The `RELATION` attributes of two regions, from their shared boundary."""
    enclosure = sums[LENGTH] / perimeter - sums[LENGTH] / other_perimeter
    return sums[ABOVE] / sums[LENGTH], sums[GAP] / sums[KNOWN_LENGTH], enclosure


@register_jitable
def code(cuts: Floats, value: Any) -> Any:
    """The interval that a value lies in, or −1 for NaN. A cut belongs to the side nearer 0."""
    interval = -1 * np.isnan(value)
    for cut in cuts:
        interval += value > cut if cut > 0 else value >= cut
    return interval


def cut_table(attributes: Sequence[Attribute]) -> Floats:
    """The cuts of several attributes, padded with infinity: (attributes, cuts)."""
    width = max(len(attribute.cuts) for attribute in attributes)
    return np.array([[*a.cuts, *[np.inf] * (width - len(a.cuts))] for a in attributes])


def codes(cuts: Floats, values: Floats) -> Ints:
    """Apply `code` to each column of (items, attributes)."""
    return np.column_stack([*map(code, cuts, np.ascontiguousarray(values.T))])
