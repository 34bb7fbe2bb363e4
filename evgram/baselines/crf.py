"""A Potts conditional random field on the segments, solved by graph cuts.

It stands in for the Automatic Labelling Environment (ALE) of Bordes's comparison.
"""

from dataclasses import dataclass

import numpy as np

from evgram.belief import Floats
from evgram.grammar.attributes import measure_edges
from evgram.grammar.expansion import expand
from evgram.scene import Ints, Segments
from evgram.sources import Discount

HIGHEST = 1000.0  # cost of a class


@dataclass(frozen=True)
class CRF:
    """Neighbours pay for different labels, and pay less across a step in colour or in depth."""

    strength: float = 4.0  # the cost of an edge between two labels, where nothing changes
    colour: float = 10.0  # the step in CIELAB that divides it by e
    depth: float = 0.3  # the same for the 3D distance, as a share of the depth
    floor: float = 0.03  # the share of it that no step takes away
    reliability: float = 0.95  # of each segment's evidence

    def __post_init__(self) -> None:
        scales = self.colour > 0 and self.depth > 0
        if not (scales and 0 <= self.strength <= HIGHEST and 0 <= self.floor <= 1):
            raise ValueError(
                f"{self} needs positive steps, a strength up to {HIGHEST:g} and a floor up to 1."
            )

    def weights(self, segments: Segments) -> Floats:
        """The cost of different labels across each edge."""
        _, gap, step = np.abs(np.nan_to_num(measure_edges(segments)[0])).T
        alike = np.exp(-step / self.colour - gap / self.depth)
        return self.strength * (self.floor + (1 - self.floor) * alike)

    def labels(self, segments: Segments, contour: Floats) -> Ints:
        """A class for each segment, from its fused contour (segments, classes)."""
        unary = np.minimum(-Discount(self.reliability).log_contour(contour), HIGHEST)
        return solve_potts(unary, segments.edges, self.weights(segments))


def solve_potts(unary: Floats, edges: Ints, weights: Floats) -> Ints:
    """`unary` is (nodes, classes), and each of `edges` (edges, 2) costs its weight if it is cut."""
    unlike, kinds = 1 - np.eye(unary.shape[1])[None], np.zeros(len(edges), np.int64)
    return expand(unary.argmin(axis=1), np.ascontiguousarray(unary), edges, unlike, kinds, weights)
