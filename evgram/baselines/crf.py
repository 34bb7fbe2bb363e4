"""A Potts conditional random field on the segments, solved by graph cuts.

It stands in for the Automatic Labelling Environment (ALE) of Bordes's comparison.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from evgram.belief import Floats
from evgram.grammar.attributes import measure_edges
from evgram.scene import Ints, Segments
from evgram.sources import Discount

UNITS, HIGHEST = 1000, 1000.0  # the steps in a cost of 1, and the highest cost of a class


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
        unary = -Discount(self.reliability).log_contour(contour)
        return expand(unary, segments.edges, self.weights(segments))


def expand(unary: Floats, edges: Ints, weights: Floats) -> Ints:
    """Alpha-expansion on a Potts energy, until no class can lower it.

    `unary` is (nodes, classes), and each of `edges` (edges, 2) costs its weight if it is cut.
    """
    unary = np.rint(np.minimum(unary, HIGHEST) * UNITS)  # SciPy's flows are whole numbers
    weights = 2 * np.rint(weights * UNITS / 2)
    labels, classes = unary.argmin(axis=1), unary.shape[1]
    pull = np.bincount(edges.ravel(), weights.repeat(2), len(unary))
    alpha = settled = 0
    while settled < classes:
        loss = unary[:, alpha] - unary[np.arange(len(labels)), labels]
        free = (labels != alpha) & (loss < pull)  # the edges cannot make up for a greater loss
        moved = _best_move(labels, alpha, free, loss, edges, weights)
        labels[moved] = alpha
        alpha, settled = (alpha + 1) % classes, 1 if len(moved) else settled + 1
    return labels


def _best_move(
    labels: Ints, alpha: int, free: NDArray[np.bool_], loss: Floats, edges: Ints, weights: Floats
) -> Ints:
    """Those of the `free` nodes that should take the class `alpha`, by one minimum cut."""
    if not free.any():
        return np.zeros(0, int)
    near = free[edges[:, 0]] | free[edges[:, 1]]
    (i, j), weights, count = edges[near].T, weights[near], len(labels)
    # What an edge costs if neither end moves, if only i does, and if only j does.
    neither = weights * (labels[i] != labels[j])
    only_i, only_j = weights * (labels[j] != alpha), weights * (labels[i] != alpha)
    both = free[i] & free[j]
    link = both * (only_i + only_j - neither) / 2
    loss = loss + np.bincount(i, only_i - neither - link, count)
    loss = (loss + np.bincount(j, only_j - neither - link, count))[free]
    nodes, index = np.arange(len(loss)), np.cumsum(free) - 1
    i, j, link, source, sink = index[i[both]], index[j[both]], link[both], len(loss), len(loss) + 1
    tails = np.r_[i, j, np.where(loss < 0, source, nodes)]
    heads = np.r_[j, i, np.where(loss < 0, nodes, sink)]
    capacities = np.r_[link, link, np.abs(loss)].astype(np.int32)
    graph = csr_array((capacities, (tails, heads)), (sink + 1, sink + 1))
    residual = graph - maximum_flow(graph, source, sink).flow
    reached = breadth_first_order(residual > 0, source, return_predecessors=False)
    return np.flatnonzero(free)[reached[1:]]
