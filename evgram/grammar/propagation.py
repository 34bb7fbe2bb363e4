"""The evidential network of a parse graph, and belief propagation through it (Bordes 4.1).

A rule that is given a name, and says what an attribute is, leaves a simple mass function against
that name once the attribute is observed. Those enter the network as they are, and so do the rules
that choose among names, the wholes' compositions and the sources. Only the costs of edges, which
are fitted ratios and have no focal sets, enter as consonant mass functions.
"""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from evgram.belief import Consonant, Floats, Frame, Mass, MassBatch, ProductFrame
from evgram.belief.checks import TotalConflictError
from evgram.belief.network import Network, elimination_order, pass_messages
from evgram.belief.pooling import (
    CERTAIN,
    FAINTEST,
    Mixture,
    Separable,
    carry,
    from_commonality,
    log_commonality,
)
from evgram.belief.transforms import Indicators, from_indicators, to_indicators
from evgram.grammar.energy import choice_costs, choices, weighted
from evgram.grammar.objects import Objects, Tree, leaves, wholes_in
from evgram.grammar.symbols import Path, describe
from evgram.scene import Ints, sum_by

MAX_EXACT_SEGMENTS = 40  # past either limit, propagation passes messages
MAX_EXACT_FRAME = 2**16
MAX_SIMPLE = 6  # more simple mass functions than this, on one variable, are pooled
DECIDED = 30.0  # a lead in weight, past which only the contour is worth keeping


class Beliefs(NamedTuple):
    """The masses after bottom-up and top-down propagation."""

    objects: MassBatch  # on the classes
    segments: MassBatch | Mixture  # on the classes
    exact: bool
    roles: MassBatch  # of the objects, on the problem's frame
    wholes: dict[Tree, Mass]  # on the names of the grammar's wholes


class Evidence:
    """What is said of each variable of a parse graph."""

    def __init__(self, priced: Objects, objects: Ints, wholes: Sequence[Tree]) -> None:
        self.priced, self.objects, self.wholes = priced, objects, wholes
        self.problem = problem = priced.problem
        self.grammar, self.frame = problem.grammar, problem.frame
        self.symbols = problem.grammar.symbols
        self.outer, count = priced.outer_pairs(wholes), len(priced.counts)
        self.edges = np.maximum(priced.graph.unary - sum_by(objects, problem.graph.unary, count), 0)
        self.edges[self.edges < 1e-6] = 0  # rounding errors

        # The rules about an object's segments, and the one against a part that is in no whole.
        self.held = np.isin(np.arange(count), leaves(tuple(wholes)))
        alike = list(zip((role[:-1] for role in self.symbols.roles), problem.strays, strict=True))
        strays = dict.fromkeys(alike)
        sets = [[one != key for one in alike] for key in strays]
        weights = np.outer(priced.counts * ~self.held, [weight for _, weight in strays])
        weights = np.hstack([sum_by(objects, problem.throughout.weights, count), weights])
        self.simple = Separable(self.frame, np.vstack([problem.throughout.sets, *sets]), weights)

    def propagate(self, f: int | None) -> Beliefs:
        waived = np.outer(self.priced.counts * self.held, self.problem.strays)
        if (stuck := (self.priced.role_costs - waived).min(axis=1) >= CERTAIN / 2).any():
            raise TotalConflictError(f": certain rules leave object {stuck.argmax()} no class")
        exact = len(self.objects) <= MAX_EXACT_SEGMENTS and self._largest_frame() <= MAX_EXACT_FRAME
        roles, wholes, segments = self._eliminate(f) if exact else self._pass_messages(f)
        classes, stacked = self.grammar.classes.frame, MassBatch.stack(roles)
        shown = self.symbols.shown[:, None] == np.arange(len(classes))
        objects: MassBatch = carry(stacked, classes, shown)  # type: ignore[assignment]
        if exact:
            below = carry(MassBatch.stack(segments), classes, shown)
            return Beliefs(objects, below, True, stacked, wholes)  # type: ignore[arg-type]
        # A segment has its object's masses if the rule of composition holds, and else its own.
        contour, holds = self.problem.contour, self.problem.composition.reliability
        fit = holds * contour[range(len(contour)), stacked.contour().argmax(axis=1)[self.objects]]
        local = Consonant(self.frame, contour / contour.max(axis=1, keepdims=True))
        own = carry(local, classes, shown)
        share = fit / (fit + 1 - holds) if holds < 1 else np.ones(len(fit))
        return Beliefs(objects, Mixture(objects, self.objects, own, share), False, stacked, wholes)

    def network(self) -> Network:
        frame, priced, symbols = self.frame, self.priced, self.symbols
        paths = Frame(map(describe, symbols.paths))
        kind_of = np.where(np.eye(len(frame))[:, symbols.role_of], 0, np.inf)
        same = np.where(np.eye(len(frame)), 0, np.inf)
        shapes, masses = self._shapes(paths), []
        for o in range(len(priced.counts)):
            node, kind = {f"object {o}": frame}, {f"subclass {o}": paths}
            masses += [_consonant(node, self.edges[o]), _consonant(node | kind, kind_of)]
            masses += [_simple(self.simple, o).on(*node), _simple(shapes, o).on(*kind)]
            masses += [mass.on(*kind) for mass in self._choices(paths, priced.counts[o])]
        for s, o in enumerate(self.objects):
            part_of = _consonant({f"object {o}": frame, f"segment {s}": frame}, same)
            masses += [
                part_of.discount(reliability=self.problem.composition.reliability),
                self.problem.masses[s].on(f"segment {s}"),
            ]
        relations = (priced.pair_costs - priced.boundary_costs).reshape(-1, len(frame) ** 2)
        for n in self.outer:
            pair = {f"object {o}": frame for o in priced.pairs[n]}
            cells = np.flatnonzero(relations[n] > 1e-9)
            others = cells[:, None] != np.arange(relations.shape[1])
            related = Separable(ProductFrame(pair), others, relations[n, cells][None])
            masses += [_consonant(pair, priced.boundary_costs[n]), _simple(related, 0)]
        for tree in self.wholes:
            masses += self._composition(tree)[0]
        return Network(masses)

    def _shapes(self, paths: Frame) -> Separable:
        """A simple mass against each name that has rules about its shape."""
        against: dict[str, Floats] = {}
        for rule, power in weighted(self.grammar, "shape"):
            cost = power * self.priced.shape_cost(rule, self.priced.graph.region)
            against[rule.given[0]] = against.get(rule.given[0], 0) + cost
        sets = np.array([~self.symbols.are(name) for name in against], bool).reshape(-1, len(paths))
        return Separable(paths, sets, np.reshape([*against.values()], (-1, len(self.edges))).T)

    def _choices(self, paths: Frame, count: float) -> Iterator[Mass]:
        """The `scene` and `specification` rules, for an object of so many segments."""
        for rule, power in weighted(self.grammar, "scene", "specification"):
            mass = _repeated(rule.mass, power * (1 if rule.once else count))
            sets = to_indicators(mass.focal, len(mass.frame))
            allowed = sets @ choices(self.symbols, rule, self.symbols.paths)
            yield Mass.from_bits(mass.frame, mass.focal)._move(paths, from_indicators(allowed))

    def _composition(self, tree: Tree) -> tuple[list[Mass], dict[Tree, list[Path]]]:
        """The masses that tie a tree together, and the path that each node's values give it.

        A whole's variable ranges over its readings: the ways in which its parts can make it up.
        """
        values: dict[Tree, list[Path]] = dict.fromkeys(leaves(tree), self.symbols.roles)
        frames: dict[Tree, Frame] = dict.fromkeys(leaves(tree), self.frame)
        masses = []
        for parts in wholes_in(tree):
            readings = list(self.symbols.readings([[*dict.fromkeys(values[x])] for x in parts]))
            if not readings:
                raise TotalConflictError(f": no whole of the grammar has {len(parts)} such parts")
            values[parts] = [reading[0][:-1] for reading in readings]
            frames[parts] = Frame(range(len(readings)))
            node = {_variable(parts): frames[parts]}
            for n, part in enumerate(parts):
                agree = [[reading[n] == value for value in values[part]] for reading in readings]
                link = node | {_variable(part): frames[part]}
                masses.append(_consonant(link, np.where(agree, 0, np.inf)))
            terms: dict[object, Floats] = {}
            for n, reading in enumerate(readings):
                for key, cost in self.priced.whole_terms(parts, reading):
                    terms.setdefault(key, np.zeros(len(readings)))[n] += cost
            if parts == tree:
                terms["stray"] = np.array([self.priced.stray_cost(tree, x) for x in values[tree]])
            masses += [_consonant(node, costs) for costs in terms.values()]
        return masses, values

    def _named(self, tree: Tree, marginals: dict[str, Mass]) -> dict[Tree, Mass]:
        """Each whole's marginal, moved from its readings to the names of the wholes."""
        names, values = Frame(self.symbols.wholes), self._composition(tree)[1]
        found: dict[Tree, Mass] = {}
        for parts in wholes_in(tree):
            mass, own = marginals[_variable(parts)], [path[-1][-1] for path in values[parts]]
            sets = (names.bits([own[n] for n in mass.frame.members(bits)]) for bits in mass.focal)
            found[parts] = mass._move(names, sets)
        return found

    def _eliminate(self, f: int | None) -> tuple[list[Mass], dict[Tree, Mass], list[Mass]]:
        network = self.network()
        found = {x: network.marginal(x, f) for x in network.variables if "subclass" not in x}
        wholes = {k: v for tree in self.wholes for k, v in self._named(tree, found).items()}
        roles = [found[f"object {o}"] for o in range(len(self.edges))]
        return roles, wholes, [found[f"segment {s}"] for s in range(len(self.objects))]

    def _pass_messages(self, f: int | None) -> tuple[list[Mass], dict[Tree, Mass], list[Mass]]:
        """Objects pass messages through the contours of the pairs. Then each tree is solved."""
        costs = self.priced.pair_costs[self.outer]
        pairwise = _plausibility(costs - costs.min(axis=(1, 2), keepdims=True))
        roles = pass_messages(self._pooled(), self.priced.pairs[self.outer], pairwise, f)
        wholes: dict[Tree, Mass] = {}
        for tree in self.wholes:
            own = (roles[o].on(_variable(o)) for o in leaves(tree))
            found = Network([*own, *self._composition(tree)[0]]).marginals(f)
            wholes |= self._named(tree, found)
            for o in leaves(tree):
                roles[o] = found[_variable(o)]
        return roles, wholes, []

    def _pooled(self) -> list[Mass]:
        """Dempster's combination of all that is said of each object alone.

        Its shape counts under the subclass that suits each role best, as in the search.
        """
        problem, symbols, counts = self.problem, self.symbols, self.priced.counts
        priors, shapes = [], problem.rules.by_role(self.priced.path_costs)
        costs = sum_by(self.objects, problem.doubt, len(counts)) + self.simple.costs + self.edges
        for rule, power in weighted(self.grammar, "scene"):
            times = power * (np.ones_like(counts) if rule.once else counts)
            cost = choice_costs(symbols, rule, symbols.roles)
            shapes = np.maximum(shapes - rule.once * power * cost, 0)
            costs += np.outer(times, cost)
            allowed = choices(symbols, rule, symbols.roles)
            priors.append((carry(MassBatch.stack([rule.mass]), self.frame, allowed), times))
        costs += shapes
        members = np.split(np.argsort(self.objects), np.cumsum(counts[:-1]).astype(int))

        def pooled(o: int) -> Mass:
            def log_q(sets: Indicators) -> Floats:
                sources = np.exp(log_commonality(problem.masses, members[o], sets))
                total = problem.composition.log_contour(sources).sum(axis=0)
                total += log_commonality(self.simple, np.array([o]), sets)[0]
                total -= self.simple.costs[o].min() + sets @ shapes[o]
                for prior, times in priors:
                    own = log_commonality(prior, np.array([0]), sets)[0]
                    total += times[o] * (own - np.log(prior.contour().max())) if times[o] else 0
                return total - (sets * self.edges[o]).max(axis=1)

            if np.count_nonzero((behind := costs[o] - costs[o].min()) < DECIDED) == 1:
                return Mass.consonant(self.frame, _plausibility(behind))
            return from_commonality(self.frame, -costs[o], log_q)

        return [*map(pooled, range(len(counts)))]

    def _largest_frame(self) -> int:
        sizes = dict.fromkeys(map(str, range(len(self.edges))), len(self.frame))
        scopes = [*self.priced.pairs.tolist(), *map(leaves, self.wholes)]
        order = elimination_order(([*map(str, scope)] for scope in scopes), sizes)
        return max(size for _, size in order) * len(self.frame)  # one variable is kept


def _variable(tree: Tree) -> str:
    return f"whole {tree}" if isinstance(tree, tuple) else f"object {tree}"


def _plausibility(costs: Floats) -> Floats:
    return np.where(costs < CERTAIN / 2, np.exp(-np.minimum(costs, FAINTEST)), 0)


def _consonant(variables: dict[str, Frame], cost: Floats) -> Mass:
    """The consonant mass function with the contour exp(−cost). Its conflict is kept as a weight."""
    if (least := float(cost.min())) >= CERTAIN / 2:
        raise TotalConflictError(f": certain rules leave {' and '.join(variables)} no reading")
    frame = ProductFrame(variables)
    return Mass.from_bits(frame, Mass.consonant(frame, _plausibility(cost - least)).focal, least)


def _simple(batch: Separable, item: int) -> Mass:
    """One item's combination. If it would have many focal sets, only its contour is exact."""
    if np.count_nonzero(batch.weights[item]) <= MAX_SIMPLE:
        return batch[item]
    costs, items = batch.costs[item], np.array([item])
    return from_commonality(
        batch.frame, -costs, lambda sets: log_commonality(batch, items, sets)[0] - costs.min()
    )


def _repeated(mass: Mass, times: float) -> Mass:
    """Dempster's combination of a mass function with itself, for any number of times."""
    if times == int(times):
        return reduce(operator.and_, [mass] * int(times), Mass.vacuous(mass.frame))
    batch, first = MassBatch.stack([mass]), np.array([0])

    def log_q(sets: Indicators) -> Floats:
        return times * log_commonality(batch, first, sets)[0]

    return from_commonality(mass.frame, log_q(np.eye(len(mass.frame), dtype=bool)), log_q)
