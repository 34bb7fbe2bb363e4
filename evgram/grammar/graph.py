"""Regions and their boundaries, with the costs and statistics that add up when they are joined."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from evgram.belief import Floats
from evgram.grammar import attributes
from evgram.grammar.attributes import EDGE, LENGTH, PERIMETER, codes, cut_table, relation, shape
from evgram.grammar.energy import EDGE_KINDS
from evgram.scene import Ints, Segments, components, sum_by


class Graph(NamedTuple):
    """Nodes are segments or groups of them. Each edge is listed both ways, sorted by its source.

    An edge between groups stands for all the contacts between their segments.
    """

    start: Ints  # (nodes + 1,) where the edges of each node begin
    source: Ints  # (edges,)
    target: Ints  # (edges,)
    span: Ints  # (edges + 1,) where the contacts of each edge begin
    kind: Ints  # (contacts,) the row of `inside` and `across`
    affinity: Floats  # (edges,) 0 to 1: how alike the two sides look, to guide the moves
    boundary: Floats  # (edges, 4) sums, as in `attributes`
    region: Floats  # (nodes, 9) sums, as in `attributes`
    unary: Floats  # (nodes, classes) cost
    inside: Floats  # (kinds, class) cost of a contact within one object
    across: Floats  # (kinds, class of the target, class of the source) cost between two

    @staticmethod
    @lru_cache(maxsize=1)  # the context network and the search both ask for it
    def of(segments: Segments) -> Graph:
        """The graph of a scene's segments, with no costs yet: it has no classes."""
        values, sums = attributes.measure_edges(segments)
        mirror = [-1 if attribute.signed else 1 for attribute in EDGE]
        source, target = np.vstack([segments.edges, segments.edges[:, ::-1]]).T
        order = np.argsort(source * len(segments) + target)
        values = np.vstack([values, values * mirror]).take(order, axis=0)
        _, distance, colour = np.nan_to_num(values).T
        return Graph(
            np.searchsorted(source[order], np.arange(len(segments) + 1)),
            source[order],
            target[order],
            np.arange(len(order) + 1),
            np.ravel_multi_index(tuple(codes(cut_table(EDGE), values).T), EDGE_KINDS, mode="wrap"),
            1 / (1 + (colour / 15) ** 2 + (distance / 0.1) ** 2),
            np.vstack([sums, sums * [1, -1, 1, -1]]).take(order, axis=0),
            attributes.region_sums(segments),
            np.zeros((len(segments), 0)),
            np.zeros((np.prod(EDGE_KINDS), 0)),
            np.zeros((np.prod(EDGE_KINDS), 0, 0)),
        )

    def priced(self, unary: Floats, inside: Floats, across: Floats) -> Graph:
        """The graph with these costs."""
        unary, inside, across = (np.ascontiguousarray(x, float) for x in (unary, inside, across))
        return self._replace(unary=unary, inside=inside, across=across)

    def unpriced(self) -> Graph:
        """The graph with no classes, which is quicker to coarsen."""
        return self.priced(self.unary[:, :0], self.inside[:, :0], self.across[:, :0, :0])

    def contacts(self) -> csr_array:
        """How many contacts of each kind an edge has: (edges, kinds)."""
        shape = len(self.source), len(self.inside)
        return csr_array((np.ones(len(self.kind)), self.kind, self.span), shape)

    def enclosed(self, edges: NDArray[np.bool_] | bool = True) -> Floats:
        """Each node's cost, with half the cost of each of these edges, taken as inner edges."""
        halves = np.repeat(np.broadcast_to(edges, self.source.shape) / 2, np.diff(self.span))
        shape = len(self.unary), len(self.inside)
        contacts = csr_array((halves, self.kind, self.span[self.start]), shape)
        return self.unary + contacts @ self.inside

    def components(self, values: Ints) -> Ints:
        """Number the connected runs of nodes that have equal values."""
        joined = (self.source < self.target) & (values[self.source] == values[self.target])
        return components(len(values), np.column_stack([self.source[joined], self.target[joined]]))

    def coarsen(self, groups: Ints) -> Graph:
        """One node for each group, numbered from 0. A labelling of the groups keeps its cost."""
        count, length = int(groups.max()) + 1, self.boundary[:, LENGTH]
        i, j = groups[self.source], groups[self.target]
        pairs, inner = i * count + j, i == j
        cut = np.flatnonzero(~inner)
        cut = cut[np.argsort(pairs[cut])]
        first = np.flatnonzero(np.diff(pairs[cut], prepend=-1, append=count**2))
        gather = csr_array((np.ones(len(cut)), cut, first), (len(first) - 1, len(pairs)))
        source, target = i[cut[first[:-1]]], j[cut[first[:-1]]]
        region, boundary = sum_by(groups, self.region, count), gather @ self.boundary
        region[:, PERIMETER] -= np.bincount(i, length * inner, count)
        span, kind, unary = np.zeros_like(first), self.kind[:0], region[:, :0].copy()
        if self.unary.size:
            kept = self.contacts()[cut]
            span, kind = kept.indptr[first].astype(np.int64), kept.indices.astype(np.int64)
            unary = sum_by(groups, self.enclosed(inner), count)
        start = np.searchsorted(source, np.arange(count + 1))
        affinity = gather @ (self.affinity * length) / boundary[:, LENGTH]
        edges = source, target, span, kind, affinity, boundary
        return Graph(start, *edges, region, unary, self.inside, self.across)

    def parts(self, objects: Ints, rounds: int) -> list[tuple[Ints, Graph]]:
        """Cut objects into nested parts. In a round, each part joins its most similar neighbour.

        Returns, for each round, the part of each node and the graph of the parts.
        """
        parts: list[tuple[Ints, Graph]] = [(np.arange(len(objects)), self)]
        for _ in range(rounds):
            before, graph = parts[-1]
            alike = np.where(objects[graph.source] == objects[graph.target], graph.affinity, -1)
            most = np.zeros(len(objects))
            np.maximum.at(most, graph.source, alike)
            best = np.flatnonzero(alike == most[graph.source])
            best = best[np.diff(graph.source[best], prepend=-1) > 0]
            links = np.column_stack([graph.source[best], graph.target[best]])
            groups = components(len(most), links)
            parts.append((groups[before], graph.coarsen(groups)))
            objects = first_of(groups, objects)
        return parts[1:]


def first_of(groups: Ints, values: Ints) -> Ints:
    """The value of each group's first member. Groups are numbered from 0."""
    first = np.full(groups.max() + 1, len(groups))
    np.minimum.at(first, groups, np.arange(len(groups)))
    return values[first]


def measure_objects(graph: Graph) -> tuple[Floats, Floats]:
    """The `SHAPE` of each node (nodes, 5) and the `RELATION` of each edge (edges, 3)."""
    own, other = (graph.region[end, PERIMETER] for end in (graph.source, graph.target))
    with np.errstate(divide="ignore", invalid="ignore"):
        measured = shape(graph.region.T), relation(graph.boundary.T, own, other)
    return np.column_stack(measured[0]), np.column_stack(measured[1])
