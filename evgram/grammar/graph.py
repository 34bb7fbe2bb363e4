"""Regions and their boundaries, with the costs and statistics that add up when they are joined."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from evgram.belief import Floats
from evgram.grammar.attributes import (
    EDGE,
    LENGTH,
    PERIMETER,
    codes,
    cut_table,
    measure_edges,
    region_sums,
    relation,
    shape,
)
from evgram.grammar.costs import EDGE_KINDS
from evgram.scene import Ints, Segments
from evgram.scene.segments import components, sum_by


class Graph(NamedTuple):
    """Nodes are segments or groups of them. Each edge is listed both ways, sorted by its source."""

    start: Ints  # (nodes + 1,) where the edges of each node begin
    source: Ints  # (edges,)
    target: Ints  # (edges,)
    kind: Ints  # (edges,) the row of `inside` and `across`
    affinity: Floats  # (edges,) 0 to 1: how alike the two sides look, to guide the moves
    boundary: Floats  # (edges, 4) sums, as in `attributes`
    region: Floats  # (nodes, 9) sums, as in `attributes`
    unary: Floats  # (nodes, classes) cost
    inside: Floats  # (kinds, class) cost of an edge within one object
    across: Floats  # (kinds, class of the target, class of the source) cost between two

    @staticmethod
    @lru_cache(maxsize=1)  # both rounds of a parse ask for it
    def of(segments: Segments) -> Graph:
        """The graph of a scene's segments, with no costs yet: it has no classes."""
        values, sums = measure_edges(segments)
        mirror = [-1 if attribute.signed else 1 for attribute in EDGE]
        source, target = np.vstack([segments.edges, segments.edges[:, ::-1]]).T
        order = np.lexsort([target, source])
        values = np.vstack([values, values * mirror])[order]
        _, distance, colour = np.nan_to_num(values).T
        return Graph(
            np.searchsorted(source[order], np.arange(len(segments) + 1)),
            source[order],
            target[order],
            np.ravel_multi_index(tuple(codes(cut_table(EDGE), values).T), EDGE_KINDS, mode="wrap"),
            1 / (1 + (colour / 15) ** 2 + (distance / 0.1) ** 2),
            np.vstack([sums, sums * [1, -1, 1, -1]])[order],
            region_sums(segments),
            np.zeros((len(segments), 0)),
            np.zeros((np.prod(EDGE_KINDS), 0)),
            np.zeros((np.prod(EDGE_KINDS), 0, 0)),
        )

    def priced(self, unary: Floats, inside: Floats, across: Floats) -> Graph:
        """The graph with these costs; `across` is (kinds, class of the source, of the target)."""
        return self._replace(
            unary=np.ascontiguousarray(unary, float),
            inside=np.ascontiguousarray(inside),
            across=np.ascontiguousarray(across.transpose(0, 2, 1)),
        )

    def unpriced(self) -> Graph:
        """The graph with no classes, which is quicker to coarsen."""
        return self.priced(self.unary[:, :0], self.inside[:, :0], self.across[:, :0, :0])

    def components(self, values: Ints) -> Ints:
        """Number the connected runs of nodes that have equal values."""
        joined = (self.source < self.target) & (values[self.source] == values[self.target])
        return components(len(values), np.column_stack([self.source[joined], self.target[joined]]))

    def coarsen(self, groups: Ints) -> Graph:
        """One node for each group, numbered from 0. A labelling of the groups keeps its cost."""
        count, kinds, classes = int(groups.max()) + 1, *self.inside.shape
        i, j = groups[self.source], groups[self.target]
        cut = i != j
        pairs, edge = np.unique(i[cut] * count + j[cut], return_inverse=True)
        source, target = np.divmod(pairs, count)
        between = csr_array((np.ones(len(edge)), (edge, self.kind[cut])), (len(pairs), kinds))
        within = csr_array((np.full((~cut).sum(), 0.5), (i[~cut], self.kind[~cut])), (count, kinds))
        region = sum_by(groups, self.region, count)
        region[:, PERIMETER] -= np.bincount(i[~cut], self.boundary[~cut, LENGTH], count)
        boundary = sum_by(edge, self.boundary[cut], len(pairs))
        alike = np.bincount(edge, (self.affinity * self.boundary[:, LENGTH])[cut], len(pairs))
        return Graph(
            np.searchsorted(source, np.arange(count + 1)),
            source,
            target,
            np.arange(len(pairs)),
            alike / boundary[:, LENGTH],
            boundary,
            region,
            sum_by(groups, self.unary, count) + within @ self.inside,
            between @ self.inside,
            (between @ self.across.reshape(kinds, classes**2)).reshape(
                len(pairs), classes, classes
            ),
        )

    def parts(self, objects: Ints, rounds: int) -> list[Ints]:
        """Each node's part after each round, in which every part of an object joins its likest."""
        bare, parts = self.unpriced(), list[Ints]([np.arange(len(objects))])
        for _ in range(rounds):
            inner = np.flatnonzero(objects[bare.source] == objects[bare.target])
            inner = inner[np.argsort(bare.source[inner] - bare.affinity[inner] / 2)]
            best = inner[np.diff(bare.source[inner], prepend=-1) > 0]
            groups = components(
                len(objects), np.column_stack([bare.source[best], bare.target[best]])
            )
            bare, objects = bare.coarsen(groups), first_of(groups, objects)
            parts.append(groups[parts[-1]])
        return parts[1:]


def first_of(groups: Ints, values: Ints) -> Ints:
    """The value of each group's first member."""
    return values[np.unique(groups, return_index=True)[1]]


@njit(cache=True)
def measure_objects(graph: Graph) -> tuple[Floats, Floats]:
    """The `SHAPE` of each node (nodes, 5) and the `RELATION` of each edge (edges, 3)."""
    shapes, relations = np.empty((len(graph.region), 5)), np.empty((len(graph.source), 3))
    for i, sums in enumerate(graph.region):
        for a, value in enumerate(shape(sums)):
            shapes[i, a] = value
    for e, sums in enumerate(graph.boundary):
        own, other = graph.region[graph.source[e]], graph.region[graph.target[e]]
        for a, value in enumerate(relation(sums, own[PERIMETER], other[PERIMETER])):
            relations[e, a] = value
    return shapes, relations
