"""Why a pixel has its label: what the sources said, and what the rules made of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from evgram.belief import Floats, Mass
from evgram.grammar import ParseGraph
from evgram.grammar.attributes import RELATION, SHAPE, codes
from evgram.parse import Parse
from evgram.scene import Ints

if TYPE_CHECKING:
    from evgram.viz import Picture

UNITS = {"size": " pixels", "compactness": ""}  # the other shapes are in metres


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """A weight is the logarithm of a ratio of plausibilities: of the label, over its rival."""

    parse: Parse
    row: int
    column: int
    segment: int
    object: int  # its id in `parse.objects`
    label: str
    rival: str  # the next best class of the object, while its neighbours keep theirs
    sources: Mapping[str, Mass]  # about the segment, before discounting
    before: Mass  # the segment's fused evidence
    after: Mass  # the same, after propagation
    evidence: float  # the weight of the sources, over all of the object's segments
    rules: pd.Series  # the weight of each rule, by what it observed; the strongest first

    def plot(self) -> Picture:
        from evgram.viz import plot_explanation

        return plot_explanation(self)

    def _repr_jpeg_(self) -> bytes:
        return self.plot()._repr_jpeg_()

    def __repr__(self) -> str:
        size = np.count_nonzero(self.parse.segment_objects == self.object - 1)
        return (
            f"Object {self.object} ({size} segments) is {self.label} rather than {self.rival}: "
            f"the sources weigh {self.evidence:+.1f}, and the rules {self.rules.sum():+.1f}."
        )


def explain(parse: Parse, row: int, column: int) -> Explanation:
    """The reasons for one pixel's label."""
    graph, segment = parse.require_graph(), parse.segment_at(row, column)
    own = int(graph.objects[segment])
    evidence = graph.problem.graph.unary[graph.objects == own].sum(axis=0)
    terms = [
        ("the edges inside it", graph.graph.unary[own] - evidence),
        *_shapes(graph, own),
        *_neighbours(graph, own, parse.object_classes),
    ]
    costs = pd.DataFrame([cost for _, cost in terms], [name for name, _ in terms])
    costs, label = costs.groupby(level=0).sum(), int(parse.object_classes[own])
    rival = int((costs.sum() + evidence).drop(label).idxmin())
    weights = costs[rival] - costs[label]
    return Explanation(
        parse,
        row,
        column,
        segment,
        own + 1,
        parse.classes.names[label],
        parse.classes.names[rival],
        {name: batch[segment] for name, batch in parse.sources.items()},
        parse.fused[segment],
        parse.beliefs[segment],
        float(evidence[rival] - evidence[label]),
        weights[weights.abs() > 1e-9].sort_values(key=abs, ascending=False),
    )


def _shapes(graph: ParseGraph, own: int) -> Iterator[tuple[str, Floats]]:
    """Costs by class, each under that class's best subclass."""
    rules = graph.problem.rules
    members = rules.parent == np.arange(len(graph.problem.frame))[:, None]
    best = np.where(members, graph.subclass_costs[own], np.inf).argmin(axis=1)
    yield "its subclass", rules.subclass[best]
    observed = codes(rules.shape_cuts, graph.shapes)[own]
    for attribute, table, code in zip(SHAPE, rules.shape, observed, strict=True):
        if code >= 0:
            value = attribute.frame.labels[code] + UNITS.get(attribute.name, " m")
            yield f"shape: {attribute.name} {value}", table[code, best]


def _neighbours(graph: ParseGraph, own: int, classes: Ints) -> Iterator[tuple[str, Floats]]:
    """Costs by class, given the class of each object that touches this one."""
    rules, names = graph.problem.rules, graph.problem.frame.labels
    observed = codes(rules.relation_cuts, graph.relations)
    for pair, side in np.argwhere(graph.pairs == own):
        other = classes[graph.pairs[pair, 1 - side]]
        boundary = graph.pair_costs[pair].take(other, axis=1 - side)
        for attribute, table, code in zip(RELATION, rules.relation, observed[pair], strict=True):
            if code >= 0:
                cost = table[code].take(other, axis=1 - side)
                boundary = boundary - cost
                word = attribute.frame.labels[-1 - code if side else code]
                yield f"relation to {names[other]}: {word}", cost
        yield f"boundary with {names[other]}", boundary
