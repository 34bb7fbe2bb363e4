"""Regions and their boundaries, with the costs and statistics that add up when they are joined."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from evgram.belief import Floats
from evgram.grammar import attributes
from evgram.grammar.attributes import (
    AREA,
    COUNT,
    DIFFERENCE,
    FORMULA,
    LEAST,
    LEFT,
    LENGTH,
    MEAN,
    PERIMETER,
    Attribute,
    columns_of,
    of_pair,
    of_region,
    relation,
    shape,
)
from evgram.grammar.terminals import Parsable
from evgram.scene import Ints, components, sum_by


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
    boundary: Floats  # (edges, columns) sums, as in `attributes`
    region: Floats  # (nodes, columns), as in `attributes`
    added: int  # so many columns of `region` add up, and the others take their highest value
    unary: Floats  # (nodes, roles) cost
    inside: Floats  # (kinds, role) cost of a contact within one object
    across: Floats  # (kinds, role of the target, role of the source) cost between two

    @staticmethod
    @lru_cache(maxsize=1)  # the context network and the search both ask for it
    def of(terminals: Parsable) -> Graph:
        """The graph of some terminals, with no costs yet: it has no classes."""
        source, target = directed(terminals, terminals.edges, terminals.edges[:, ::-1]).T.copy()
        sums, region = attributes.boundary_sums(terminals), attributes.region_sums(terminals)
        steps = attributes.colour_step(terminals) / 15, attributes.depth_step(terminals)[1] / 0.1
        affinity = 1 / (1 + np.square(np.nan_to_num(steps)).sum(axis=0))
        return Graph(
            np.searchsorted(source, np.arange(len(terminals) + 1)),
            source,
            target,
            np.arange(len(source) + 1),
            np.zeros(len(source), np.int64),
            directed(terminals, affinity, affinity),
            directed(terminals, sums, sums * [1, -1, 1, -1, -1]),
            region,
            region.shape[1],
            np.zeros((len(terminals), 0)),
            np.zeros((1, 0)),
            np.zeros((1, 0, 0)),
        )

    def priced(self, unary: Floats, inside: Floats, across: Floats) -> Graph:
        """The graph with these costs."""
        unary, inside, across = (np.ascontiguousarray(x, float) for x in (unary, inside, across))
        return self._replace(unary=unary, inside=inside, across=across)

    def pairs(self) -> tuple[Ints, Ints]:
        """Each edge once, as its index and as its ends i < j: (pairs,) and (pairs, 2)."""
        forward = np.flatnonzero(self.source < self.target)
        return forward, np.column_stack([self.source[forward], self.target[forward]])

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
        return components(len(values), np.column_stack([self.source, self.target]), values)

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
        for column in range(self.added, region.shape[1]):
            region[:, column] = -np.inf
            np.maximum.at(region[:, column], groups, self.region[:, column])
        span, kind, unary = np.zeros_like(first), self.kind[:0], region[:, :0].copy()
        if self.unary.size:
            kept = self.contacts()[cut]
            span, kind = kept.indptr[first].astype(np.int64), kept.indices.astype(np.int64)
            unary = sum_by(groups, self.enclosed(inner), count)
        start = np.searchsorted(source, np.arange(count + 1))
        affinity = gather @ (self.affinity * length) / boundary[:, LENGTH]
        edges = source, target, span, kind, affinity, boundary
        return Graph(start, *edges, region, self.added, unary, self.inside, self.across)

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


@lru_cache(maxsize=1)
def _order(terminals: Parsable) -> Ints:
    source, target = np.vstack([terminals.edges, terminals.edges[:, ::-1]]).T
    return np.argsort(source * len(terminals) + target)


def directed(terminals: Parsable, forth: NDArray, back: NDArray) -> NDArray:
    """From values for the edges (i, j), and for (j, i), to those for the edges of a `Graph`."""
    return np.concatenate([forth, back]).take(_order(terminals), axis=0)


def measure_objects(graph: Graph) -> tuple[Floats, Floats]:
    """The first five of `SHAPE` for each node, and the first three of `RELATION` for each edge."""
    own, other = (graph.region[end].T for end in (graph.source, graph.target))
    with np.errstate(divide="ignore", invalid="ignore"):
        measured = shape(graph.region.T)[:5], relation(graph.boundary.T, own, other)[:3]
    return np.column_stack(measured[0]), np.column_stack(measured[1])


@dataclass(frozen=True)
class Layout:
    """The attributes that need columns of their own in a `Graph`, in the order of those columns."""

    regions: tuple[Attribute, ...]
    boundaries: tuple[Attribute, ...]

    @classmethod
    def of(cls, shapes: Sequence[Attribute], relations: Sequence[Attribute]) -> Layout:
        compared = (one.measure for one in relations if isinstance(one.measure, Attribute))
        regions = {one.name: one for one in (*shapes, *compared) if one.read != FORMULA}
        added_first = sorted(regions.values(), key=lambda one: one.read >= LEAST)
        return cls(tuple(added_first), tuple(one for one in relations if one.read == MEAN))

    def extend(
        self, graph: Graph, at_nodes: Callable[[Attribute], Floats], at_edges: Callable[..., Floats]
    ) -> Graph:
        """The graph of some terminals with these columns, from the attributes' values there."""
        area, length = graph.region[:, AREA], graph.boundary[:, LENGTH]
        region = [x for one in self.regions for x in columns_of(one.read, at_nodes(one), area)]
        boundary = [x for one in self.boundaries for x in columns_of(MEAN, at_edges(one), length)]
        return graph._replace(
            region=np.column_stack([graph.region, *region]) if region else graph.region,
            boundary=np.column_stack([graph.boundary, *boundary]) if boundary else graph.boundary,
            added=graph.added + len(region) - sum(one.read >= LEAST for one in self.regions),
        )

    def ways(self, wanted: Sequence[Attribute], of_pairs: bool) -> Ints:
        """How `of_region` or `of_pair` reads each of some attributes: (attributes, 3)."""
        return np.array([self._way(one, of_pairs) for one in wanted], np.int64).reshape(-1, 3)

    def _way(self, attribute: Attribute, of_pair: bool) -> tuple[int, int, int]:
        if isinstance(attribute.measure, Attribute):
            read, at, _ = self._way(attribute.measure, of_pair=False)
            return DIFFERENCE, at, read
        if isinstance(attribute.measure, int):
            return FORMULA, attribute.measure, 0
        at, listed = (LEFT + 1, self.boundaries) if of_pair else (COUNT + 1, self.regions)
        before = listed[: [one.name for one in listed].index(attribute.name)]
        return attribute.read, at + sum(1 + (one.read == MEAN) for one in before), 0

    def of_regions(self, attribute: Attribute, region: Floats) -> Floats:
        """An attribute of regions, from their columns (..., columns)."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return of_region(region.T, *self._way(attribute, of_pair=False)[:2])

    def of_pairs(
        self, attribute: Attribute, boundary: Floats, own: Floats, other: Floats
    ) -> Floats:
        """A relation, from the columns of the boundaries and of the regions on their two sides."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return of_pair(boundary.T, own.T, other.T, np.array(self._way(attribute, of_pair=True)))
