"""What rules speak about: the attributes of regions, and the relations between them.

A region is described by columns that add up, or take their highest value, when regions are joined.
So the compiled search prices any attribute, a user's own too, without compiling it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numba.extending import register_jitable

from evgram.belief import Floats, Frame
from evgram.grammar.terminals import Parsable
from evgram.scene import Ints

Pool = Literal["mean", "sum", "least", "most"]

# How a value is read from columns. The last reads an attribute of two regions, and subtracts.
FORMULA, MEAN, SUM, LEAST, MOST, DIFFERENCE = range(6)
POOLS = {"mean": MEAN, "sum": SUM, "least": LEAST, "most": MOST}

# The columns that every region has, and every boundary. SCALE is in pixels a metre.
AREA, PERIMETER, U, V, UU, VV, KNOWN, SCALE, ELEVATION, PIXELS, COUNT = range(11)
LENGTH, ABOVE, KNOWN_LENGTH, GAP, LEFT = range(5)


@dataclass(frozen=True)
class Attribute:
    """A measurement that rules speak about. `Grammar.attribute` looks one up."""

    name: str  #: what rules call it
    cuts: tuple[float, ...] = ()  #: its steps, each the highest number of one of its values
    words: tuple[str, ...] = ()  #: the names of those values, if they have any
    unit: str = ""  #: "m", "px" or none
    signed: bool = False  #: whether it is of a pair, and changes sign when they are swapped
    read: int = FORMULA  #: how a region's value is read from its columns
    # Its place in `shape` or `relation`; or a function that gives its value at each terminal or
    # edge of a `Problem`; or the attribute of which it is the difference.
    measure: int | Callable[[Any], Floats] | Attribute = field(default=0, repr=False)  #: its origin

    @cached_property
    def frame(self) -> Frame:
        """Its values: the intervals between its `cuts`."""
        if not self.cuts:
            return Frame(["anything"])
        steps = [f"{round(cut, 300) + 0:.12g}" for cut in self.cuts]
        inner = (f"{low} to {high}" for low, high in pairwise(steps))
        return Frame(self.words or [f"under {steps[0]}", *inner, f"over {steps[-1]}"])

    def between(self, low: float, high: float) -> tuple[str, ...]:
        """Return the values whose intervals overlap a range.

        Parameters
        ----------
        low, high : float
            Its ends.
        """
        intervals = zip(self.frame, pairwise([-np.inf, *self.cuts, np.inf]), strict=True)
        return tuple(value for value, (start, end) in intervals if start < high and end > low)


def cut_at(attribute: Attribute, cuts: tuple[float, ...]) -> Attribute:
    """The attribute with a rule's own steps, if it has any."""
    return replace(attribute, cuts=cuts, words=()) if cuts else attribute


def both_ways(cuts: Sequence[float]) -> tuple[float, ...]:
    """These cuts and their mirror images. Reversing their intervals then swaps the pair."""
    return tuple(sorted({*cuts, *(math.nextafter(-cut, -math.inf) for cut in cuts)}))


def _signed(
    name: str, cuts: Sequence[float], words: str, measure: Any, unit: str = ""
) -> Attribute:
    return Attribute(name, both_ways(cuts), tuple(words.split(", ")), unit, True, FORMULA, measure)


@lru_cache(maxsize=1)
def depth_step(terminals: Parsable) -> tuple[Floats, Floats]:
    """Each edge's length in metres and as a share of the depth. It is positive if i is nearer."""
    (i, j), points = terminals.edges.T, terminals.points
    gap = np.linalg.norm(points[j] - points[i], axis=1) * np.sign(points[j, 2] - points[i, 2])
    return gap, gap / np.minimum(points[i, 2], points[j, 2])


@lru_cache(maxsize=1)
def colour_step(terminals: Parsable) -> Floats:
    """For each edge, the distance in CIELAB."""
    i, j = terminals.edges.T
    return np.linalg.norm(terminals.colour[i] - terminals.colour[j], axis=1)


def _above(problem: Any) -> Floats:
    return problem.segments.sides @ [1, -1, 0, 0] / problem.segments.sides.sum(axis=1)


def _right(problem: Any) -> Floats:
    return problem.segments.sides @ [0, 0, -1, 1] / problem.segments.sides.sum(axis=1)


def _nearer(problem: Any) -> Floats:
    return depth_step(problem.segments)[1]


def _colour(problem: Any) -> Floats:
    return colour_step(problem.segments)


def _column(problem: Any) -> Floats:
    return (problem.segments.centre[:, 0] + 0.5) * problem.segments.zoom - 0.5


def _row(problem: Any) -> Floats:
    return (problem.segments.centre[:, 1] + 0.5) * problem.segments.zoom - 0.5


_UPRIGHT, _SIDEWAYS = "below, beside, above", "left, in line, right"
_DEPTH = "far behind, behind, just behind, level, just in front, in front, far in front"
_AREAS = 75, 150, 400, 1000, 3000, 10000, 30000
METRES = 0.25, 0.5, 1, 1.5, 2, 3, 5

# Each relation reads "the first is … the second". Those of `EDGE` are between two terminals.
EDGE = (
    _signed("orientation", [0.4], _UPRIGHT, _above),
    _signed("distance", [0.025, 0.07, 0.25], _DEPTH, _nearer),
    Attribute("colour", (2, 4, 8, 16, 32), measure=_colour),
    _signed("side", [0.4], _SIDEWAYS, _right),
)
RELATION = (
    _signed("orientation", [0.4], _UPRIGHT, 0),
    _signed("distance", [0.5, 2, 8], _DEPTH, 1, "m"),  # on average along the boundary
    _signed("topology", [0.25, 0.75], "around, partly around, adjacent, partly inside, inside", 2),
    _signed("side", [0.4], _SIDEWAYS, 3),
    _signed("proportion", [1, 3], "much smaller, smaller, alike, larger, much larger", 4),  # log₂
)
SHAPE = (
    Attribute("scaled size", _AREAS, unit="px"),  # in the image as it is parsed
    Attribute("compactness", (0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9), measure=1),  # 1 for a square
    Attribute("height", METRES, unit="m", measure=2),
    Attribute("width", METRES, unit="m", measure=3),
    Attribute("elevation", METRES, unit="m", measure=4),  # of its middle
    Attribute("size", _AREAS, unit="px", measure=5),
    Attribute("pixel height", unit="px", measure=6),
    Attribute("pixel width", unit="px", measure=7),
    Attribute("aspect", measure=8),  # its height over its width
    Attribute("column", unit="px", read=MEAN, measure=_column),
    Attribute("row", unit="px", read=MEAN, measure=_row),
)


def region_sums(terminals: Parsable) -> Floats:
    """The columns that every region has: (terminals, 11)."""
    area, (u, v), scale = terminals.area, terminals.centre.T, terminals.scale
    moments = [u, v, u * u + area / 12, v * v + area / 12]  # each terminal taken as a square
    means = np.nan_to_num([*moments, np.isfinite(scale), scale, terminals.elevation])
    ends = area * terminals.zoom**2, np.ones(len(area))
    return np.column_stack([area, terminals.perimeter, *(area * means), *ends])


def boundary_sums(terminals: Parsable) -> Floats:
    """The columns that every boundary has: (edges, 5)."""
    sides, gap = terminals.sides, depth_step(terminals)[0]
    length, above, left = sides.sum(axis=1), sides[:, 0] - sides[:, 1], sides[:, 2] - sides[:, 3]
    known = length * np.isfinite(gap), length * np.nan_to_num(gap)
    return np.column_stack([length, above, *known, left])


def columns_of(read: int, values: Floats, weights: Floats) -> list[Floats]:
    """The columns from which `pooled` reads an attribute with these values. NaN is unknown."""
    known = np.isfinite(values)
    if read == MEAN:
        return [np.where(known, values, 0) * weights, known * weights]
    return [np.where(known, -values if read == LEAST else values, 0 if read == SUM else -np.inf)]


# The functions below serve the compiled search, an item at a time, and NumPy, on columns.


@register_jitable(error_model="numpy")
def shape(sums: Floats) -> tuple[Any, ...]:
    """The first nine `SHAPE` attributes of a region. Those in metres are NaN without depth."""
    area, enough = sums[AREA], sums[KNOWN] > sums[AREA] / 4
    known = sums[KNOWN] * enough / enough  # 0 / 0 is NaN
    tall = np.sqrt(12 * (sums[VV] / area - (sums[V] / area) ** 2))
    wide = np.sqrt(12 * (sums[UU] / area - (sums[U] / area) ** 2))
    metre, zoom = sums[SCALE] / known, np.sqrt(sums[PIXELS] / area)
    compactness, elevation = 16 * area / sums[PERIMETER] ** 2, sums[ELEVATION] / known
    in_metres, in_pixels = (tall / metre, wide / metre, elevation), (tall * zoom, wide * zoom)
    return (area, compactness) + in_metres + (sums[PIXELS],) + in_pixels + (tall / wide,)  # noqa: RUF005


@register_jitable(error_model="numpy")
def relation(sums: Floats, own: Floats, other: Floats) -> tuple[Any, ...]:
    """The `RELATION` attributes of two regions, from their boundary's columns and their own."""
    length, doublings = sums[LENGTH], np.log2(own[AREA]) - np.log2(other[AREA])
    enclosure = length / own[PERIMETER] - length / other[PERIMETER]
    gap = sums[GAP] / sums[KNOWN_LENGTH]
    return sums[ABOVE] / length, gap, enclosure, -sums[LEFT] / length, doublings


@register_jitable(error_model="numpy")
def pooled(sums: Floats, read: int, at: int) -> Any:
    """An attribute of a region or a boundary, from its columns at `at`. NaN is unknown."""
    if read == MEAN:
        return sums[at] / sums[at + 1]
    value = -sums[at] if read == LEAST else sums[at]
    return value + 0 * value  # the highest of no values is −∞, and this makes it NaN


@register_jitable(error_model="numpy")
def of_region(region: Floats, read: int, at: int) -> Any:
    return shape(region)[at] if read == FORMULA else pooled(region, read, at)


@register_jitable(error_model="numpy")
def of_pair(boundary: Floats, own: Floats, other: Floats, way: Ints) -> Any:
    """`way` is how to read it and where, and for a `DIFFERENCE`, how to read its attribute."""
    if way[0] == DIFFERENCE:
        return of_region(own, way[2], way[1]) - of_region(other, way[2], way[1])
    if way[0] == FORMULA:
        return relation(boundary, own, other)[way[1]]
    return pooled(boundary, way[0], way[1])


def code(cuts: Sequence[float] | Floats, values: Floats) -> Ints:
    """The interval that each value lies in, or −1 for NaN."""
    return np.where(np.isnan(values), -1, np.searchsorted(cuts, values))
