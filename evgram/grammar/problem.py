"""A grammar, some terminals and their evidence, priced as a graph for the search."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from evgram.belief import Batch, Discount, Floats, Frame
from evgram.belief.pooling import CERTAIN, Separable, carry
from evgram.grammar import energy
from evgram.grammar.attributes import Attribute, code
from evgram.grammar.energy import ONCE, ObjectCosts
from evgram.grammar.graph import Graph, Layout, directed
from evgram.grammar.rules import Grammar, Rule, measured_by
from evgram.grammar.terminals import Parsable
from evgram.scene import Ints

LINK_STEP, STRONGEST_LINK = 0.25, 7.0  # weights of evidence about edges are rounded to such steps


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """What `search` solves.

    Parameters
    ----------
    grammar : Grammar
        The rules.
    segments : Segments or Terminals
        The terminals of the parse.
    evidence : batch of mass functions
        One for each terminal. The labels of its frame are any of the grammar's classes and parts.
        It says nothing against the others, unless they are wholes whose parts it names.
    links : (edges,) ndarray, optional
        For each of ``segments.edges``, the weight of the evidence that its ends are one object. It
        is negative for evidence that they are two.
    mapped : callable, optional
        It returns the metres from each terminal to the map's nearest building and nearest road, as
        (terminals, 2). It is called only if a rule needs them.
    """

    grammar: Grammar
    segments: Parsable
    evidence: Batch
    links: Floats | None = None
    mapped: Callable[[], Floats] | None = None
    _values: dict[Any, Floats] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        symbols, frame = self.grammar.symbols, self.evidence.frame
        known = frame == symbols.frame or {*frame} <= symbols.observable.keys()
        if not known or len(self.evidence) != len(self.segments):
            raise ValueError(
                f"The evidence must be {len(self.segments)} mass functions on "
                f"{Frame(symbols.observable)}; got {len(self.evidence)} on {frame}."
            )
        if self.links is not None and np.shape(self.links) != (len(self.segments.edges),):
            raise ValueError(f"Give a link for each of the {len(self.segments.edges)} edges.")

    @property
    def frame(self) -> Frame:
        """What an object can be: the grammar's classes, and then the parts of its wholes."""
        return self.grammar.symbols.frame

    @property
    def composition(self) -> Discount:
        """What "a segment has its object's class" does to evidence that passes between them."""
        return Discount(self.grammar.weights.composition)

    @cached_property
    def rules(self) -> ObjectCosts:
        """The rules about shapes and relations, as tables of cost."""
        return energy.object_costs(self.grammar)

    @cached_property
    def layout(self) -> Layout:
        """The columns that those rules need."""
        return energy.layout_of(self.grammar)

    @cached_property
    def masses(self) -> Batch:
        """The `evidence`, on `frame`."""
        if self.evidence.frame == self.frame:
            return self.evidence
        symbols, named = self.grammar.symbols, self.evidence.frame
        images = symbols.images(named)
        unnamed = [symbols.below(symbols.name_of(role)).isdisjoint(named) for role in symbols.roles]
        spared = np.array(unnamed) & ~images.any(axis=0)
        return carry(self.evidence, self.frame, images, spared)

    @cached_property
    def contour(self) -> Floats:
        """The contour of `masses`."""
        return self.masses.contour()

    @cached_property
    def doubt(self) -> Floats:
        """What the evidence costs each role: (terminals, roles)."""
        return np.minimum(-self.composition.log_contour(self.contour), CERTAIN)

    @cached_property
    def throughout(self) -> Separable:
        """What the `throughout` rules say of each terminal: a simple mass against each name."""
        grammar, symbols, rows = self.grammar, self.grammar.symbols, len(self.segments)
        against: dict[str, Floats] = {}
        for rule in grammar.written:
            if rule.kind == "throughout":
                against[rule.given[0]] = against.get(rule.given[0], 0) + terminal_costs(self, rule)
        sets, weights = [~symbols.within(name) for name in against], [*against.values()]
        if tables := energy.tables_of(grammar, "throughout", learned=True):
            total = np.zeros((rows, len(self.frame)))
            for one, costs in tables:
                total += np.diagonal(costs, axis1=1, axis2=2)[code(one.cuts, at_nodes(self, one))]
            sets += [*~np.eye(len(self.frame), dtype=bool)]
            weights += [*grammar.weights.throughout * (total.T - total.min(axis=1))]
        flags = np.array(sets, bool).reshape(-1, len(self.frame))
        return Separable(self.frame, flags, np.reshape(weights, (-1, rows)).T)

    @cached_property
    def strays(self) -> Floats:
        """What each role costs a segment for as long as its object is in no whole."""
        symbols = self.grammar.symbols
        return weight_of(np.array([symbols.stray(role) for role in symbols.roles]))

    @cached_property
    def graph(self) -> Graph:
        """The graph of the terminals, with the cost of each role at each node and edge."""
        cost = self.doubt + self.throughout.costs + energy.prior_costs(self.grammar)
        # A role that the rules forbid outright is kept from the search's start.
        cost[:, self.rules.by_role(self.rules.subclass[:, ONCE]) >= CERTAIN] = CERTAIN
        unary, graph = np.minimum(cost, CERTAIN) + self.strays, measured(self, self.layout)

        links = np.zeros(len(self.segments.edges)) if self.links is None else self.links
        links = directed(self.segments, links, links).clip(-STRONGEST_LINK, STRONGEST_LINK)
        steps = np.rint(links / LINK_STEP).astype(np.int64)
        tables = energy.edge_tables(self.grammar)
        used = dict.fromkeys(table.attribute for some in tables for table in some)
        codes = {one: code(one.cuts, at_edges(self, one)) for one in used}
        kind, first = distinct([steps, *codes.values()])
        observed = {attribute: values[first] for attribute, values in codes.items()}
        edges = energy.edge_costs(self.grammar, observed, steps[first] * LINK_STEP)
        affinity = graph.affinity * np.exp(np.minimum(links, 0))
        return graph._replace(kind=kind, affinity=affinity).priced(unary, *edges)


def weight_of(mass: Any) -> Floats:
    """The weight of evidence of a simple mass function."""
    with np.errstate(divide="ignore"):
        return np.minimum(-np.log1p(-mass), CERTAIN)


def terminal_costs(problem: Problem, rule: Rule) -> Floats:
    """What a written `throughout` rule costs each terminal, if that has its name."""
    attribute = measured_by(problem.grammar, rule)
    return rule.costs[code(attribute.cuts, at_nodes(problem, attribute))]


def at_nodes(problem: Problem, attribute: Attribute) -> Floats:
    """An attribute's value at each terminal. It is measured once."""
    if not callable(attribute.measure):
        return Layout((), ()).of_regions(attribute, Graph.of(problem.segments).region)
    if attribute.name not in problem._values:
        problem._values[attribute.name] = attribute.measure(problem)
    return problem._values[attribute.name]


def at_edges(problem: Problem, attribute: Attribute) -> Floats:
    """A relation's value at each edge of the terminals' `Graph`. It is measured once."""
    if (key := ("edge", attribute.name)) not in problem._values:
        values = attribute.measure(problem)  # type: ignore[operator]
        back = -values if attribute.signed else values
        problem._values[key] = directed(problem.segments, values, back)
    return problem._values[key]


def measured(problem: Problem, layout: Layout) -> Graph:
    """The graph of the terminals with a layout's columns, and no costs."""
    graph = Graph.of(problem.segments)
    return layout.extend(graph, lambda x: at_nodes(problem, x), lambda x: at_edges(problem, x))


def distinct(columns: list[Ints]) -> tuple[Ints, Ints]:
    """Number the distinct rows of some columns. Returns each row's number, and a row of each."""
    number, count = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        column = column - column.min(initial=0)
        number = number * (values := int(column.max(initial=0)) + 1) + column
        present = np.bincount(number, minlength=count * values) > 0
        number, count = (np.cumsum(present) - 1)[number], int(present.sum())
    first = np.zeros(count, np.int64)
    first[number] = np.arange(len(number))
    return number, first
