"""What the rules make of some objects, and of the wholes that they could form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np

from evgram.belief import Floats
from evgram.grammar.attributes import COUNT, LENGTH, PERIMETER, code, of_pair, of_region
from evgram.grammar.energy import EACH, ONCE, choice_costs, weighted
from evgram.grammar.graph import Graph
from evgram.grammar.problem import Problem, weight_of
from evgram.grammar.rules import Grammar, Rule, measured_by
from evgram.grammar.symbols import Path
from evgram.scene import Ints

Tree = int | tuple["Tree", ...]  # an object's number, or a whole as the tuple of its parts


def leaves(tree: Tree) -> list[int]:
    """The objects in a tree, in order."""
    return [leaf for part in tree for leaf in leaves(part)] if isinstance(tree, tuple) else [tree]


def renumbered(trees: Sequence[Tree], numbers: Ints) -> list[Tree]:
    """The same trees, with each leaf i as numbers[i]."""
    return [
        tuple(renumbered(x, numbers)) if isinstance(x, tuple) else int(numbers[x]) for x in trees
    ]


def wholes_in(tree: Tree) -> Iterator[tuple[Tree, ...]]:
    """The wholes in a tree, each after those inside it."""
    if isinstance(tree, tuple):
        for part in tree:
            yield from wholes_in(part)
        yield tree


@lru_cache(maxsize=1024)
def _rules_about(grammar: Grammar, whole: Path) -> list[tuple[Rule, float]]:
    rules = weighted(grammar, "shape", "specification", "relation")
    return [
        x for x in rules if len(x[0].given) != 2 and grammar.symbols.is_a(x[0].given[-1], whole)
    ]


@dataclass(frozen=True, eq=False)
class Objects:
    """The costs of every role, for the objects that are the nodes of `graph`."""

    problem: Problem
    graph: Graph
    _regions: dict[Tree, Floats] = field(default_factory=dict, init=False)
    _wholes: dict[object, float] = field(default_factory=dict, init=False)  # their costs

    @cached_property
    def counts(self) -> Floats:
        """Each object's number of segments."""
        return self.graph.region[:, COUNT]

    @cached_property
    def _touching(self) -> tuple[Ints, Ints]:
        return self.graph.pairs()

    @property
    def forward(self) -> Ints:
        """The edge of `graph` for each of the `pairs`."""
        return self._touching[0]

    @property
    def pairs(self) -> Ints:
        """The objects i < j that touch: (pairs, 2)."""
        return self._touching[1]

    @cached_property
    def path_costs(self) -> Floats:
        """The cost of the specification and shape rules: (objects, paths)."""
        rules, region = self.problem.rules, self.graph.region.T
        costs = np.tile(rules.subclass, (len(self.counts), 1, 1))
        for table, cuts, way in zip(rules.shape, rules.shape_cuts, rules.shape_ways, strict=True):
            with np.errstate(divide="ignore", invalid="ignore"):
                costs += table[code(cuts, of_region(region, *way[:2]))]
        return costs[..., ONCE] + self.counts[:, None] * costs[..., EACH]

    @cached_property
    def role_costs(self) -> Floats:
        """The cost of an object's segments, inner edges and best subclass: (objects, roles)."""
        return self.graph.unary + self.problem.rules.by_role(self.path_costs)

    @cached_property
    def boundary_costs(self) -> Floats:
        """The cost of the edges between each pair: (pairs, role of i, role of j)."""
        across = self.graph.across
        flat = self.graph.contacts()[self.forward] @ across.reshape(-1, across.shape[1] ** 2)
        return flat.reshape(-1, *across.shape[1:]).mT

    @cached_property
    def pair_costs(self) -> Floats:
        """The same, with their relations. A relation counts for the smaller one's segments."""
        rules, costs = self.problem.rules, self.boundary_costs.copy()
        shared = self.graph.boundary[self.forward].T
        own, other = self.graph.region[self.pairs.T].mT
        smaller = self.counts[self.pairs].min(axis=1)[:, None, None]
        tables = zip(rules.relation, rules.relation_cuts, rules.relation_ways, strict=True)
        for table, cuts, way in tables:
            with np.errstate(divide="ignore", invalid="ignore"):
                found = table[code(cuts, of_pair(shared, own, other, way))]
            costs += found[..., ONCE] + smaller * found[..., EACH]
        return costs

    def path_of(self, tree: Tree, roles: Ints) -> Path:
        """Where a node of a parse tree is in the grammar, given each object's role."""
        if isinstance(tree, tuple):
            return self.path_of(tree[0], roles)[:-1]
        return self.problem.grammar.symbols.roles[roles[tree]]

    def region(self, tree: Tree) -> Floats:
        """The columns of all that a node covers."""
        if not isinstance(tree, tuple):
            return self.graph.region[tree]
        if tree not in self._regions:
            rows, added = self.graph.region[leaves(tree)], self.graph.added
            region = np.append(rows[:, :added].sum(axis=0), rows[:, added:].max(axis=0))
            region[PERIMETER] -= self.boundary(tree, tree)[LENGTH]
            self._regions[tree] = region
        return self._regions[tree]

    def boundary(self, one: Tree, other: Tree) -> Floats:
        """The columns of the boundary between two nodes, which are 0 if they do not touch."""
        start, beyond = self.graph.start, {*leaves(other)}
        edges = (e for i in leaves(one) for e in range(start[i], start[i + 1]))
        return self.graph.boundary[[e for e in edges if self.graph.target[e] in beyond]].sum(axis=0)

    def shape_cost(self, rule: Rule, region: Floats) -> Floats:
        """The cost of a `shape` rule for regions (..., columns), if they have its name."""
        attribute = measured_by(self.problem.grammar, rule)
        cost = rule.costs[code(attribute.cuts, self.problem.layout.of_regions(attribute, region))]
        return cost * (1 if rule.once else region[..., COUNT])

    def relation_cost(self, rule: Rule, one: Tree, other: Tree) -> float:
        """What a `relation` rule costs once for two nodes, if they have its names in this order."""
        attribute, sides = measured_by(self.problem.grammar, rule), map(self.region, (one, other))
        value = self.problem.layout.of_pairs(attribute, self.boundary(one, other), *sides)
        return float(rule.costs[code(attribute.cuts, value)])

    def stray_cost(self, tree: Tree, path: Path) -> float:
        """What a node costs if it is in no whole."""
        return float(weight_of(self.problem.grammar.symbols.stray(path)) * self.region(tree)[COUNT])

    def whole_terms(
        self, parts: tuple[Tree, ...], reading: Sequence[Path]
    ) -> Iterator[tuple[tuple[Rule, tuple[Tree, ...]], float]]:
        """Each rule about a whole of parts with these paths, its pair if any, and its cost."""
        grammar, whole = self.problem.grammar, reading[0][:-1]
        symbols, named = grammar.symbols, list(zip(parts, reading, strict=True))
        for rule, power in _rules_about(grammar, whole):
            times = 1 if rule.once else self.region(parts)[COUNT]
            if rule.kind == "specification":
                yield (rule, ()), power * times * choice_costs(symbols, rule, [whole])[0]
            elif rule.kind == "shape":
                yield (rule, ()), power * float(self.shape_cost(rule, self.region(parts)))
            else:
                for pair in combinations(named, 2):
                    costs = [
                        self.relation_cost(rule, one, other)
                        for (one, first), (other, second) in (pair, pair[::-1])
                        if symbols.is_a(rule.given[0], first)
                        and symbols.is_a(rule.given[1], second)
                    ]
                    yield (rule, (pair[0][0], pair[1][0])), power * times * min(costs, default=0)

    def whole_cost(self, parts: tuple[Tree, ...], reading: Sequence[Path]) -> float:
        """What forming a whole adds to the cost of its parts, apart from the edges between them."""
        if (key := (parts, *reading)) not in self._wholes:
            strays = sum(map(self.stray_cost, parts, reading))
            rules = sum(cost for _, cost in self.whole_terms(parts, reading))
            self._wholes[key] = rules + self.stray_cost(parts, reading[0][:-1]) - strays
        return self._wholes[key]

    def tree_cost(self, tree: Tree, roles: Ints) -> float:
        """The `whole_cost` of every whole in a tree."""
        readings = {x: [self.path_of(part, roles) for part in x] for x in wholes_in(tree)}
        return sum(self.whole_cost(*one) for one in readings.items())

    def outer_pairs(self, wholes: Sequence[Tree]) -> Ints:
        """Those of the `pairs` that do not lie in one whole, which would explain their boundary."""
        root = np.arange(len(self.counts))
        for members in map(leaves, wholes):
            root[members] = members[0]
        return np.flatnonzero(np.not_equal(*root[self.pairs.T]))

    def energy(self, roles: Ints, wholes: Sequence[Tree] = ()) -> float:
        """−log pl of these roles and wholes."""
        outer = self.outer_pairs(wholes)
        total = self.role_costs[np.arange(len(roles)), roles].sum()
        total += self.pair_costs[outer, *roles[self.pairs[outer].T]].sum()
        return float(total + sum(self.tree_cost(tree, roles) for tree in wholes))
