"""A grammar's rules as tables of cost, −log plausibility, indexed by what is observed.

Deconditioning the rules of every class and observing a value v leaves each class c with the
plausibility pl(v | c). Tables hold those contours. The last value of each attribute is "unknown",
which costs nothing, so that the code −1 finds it.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from evgram.belief import Floats
from evgram.grammar.attributes import EDGE, RELATION, SHAPE, Attribute, cut_table
from evgram.grammar.rules import MEASURED, Grammar, Rule, subclasses_of
from evgram.scene import Ints

IMPOSSIBLE = 1e6  # the cost of plausibility 0: finite, so that costs can be subtracted

EDGE_KINDS = tuple(len(attribute.frame) + 1 for attribute in EDGE)


class ObjectCosts(NamedTuple):
    """The rules about whole objects."""

    parent: Ints  # (subclasses,) the class of each
    subclass: Floats  # (subclasses,)
    shape: Floats  # (attributes, values, subclasses)
    relation: Floats  # (attributes, values, class, other class)
    shape_cuts: Floats
    relation_cuts: Floats

    @property
    def most(self) -> float:
        """About the most that these rules can cost one object with two neighbours."""
        return float(self.subclass.max() + self.shape.max() + 2 * self.relation.max())

    def by_class(self, costs: Floats) -> Floats:
        """From costs (..., subclasses) to those of each class's best subclass (..., classes)."""
        return np.minimum.reduceat(costs, np.unique(self.parent, return_index=True)[1], axis=-1)


@lru_cache(maxsize=4)
def edge_costs(grammar: Grammar) -> tuple[Floats, Floats]:
    """The cost of each kind of edge inside an object, and across two objects.

    The shapes are (kinds, class) and (kinds, class of the second segment, class of the first).
    """
    weights, kinds = grammar.weights, edge_codes(np.arange(np.prod(EDGE_KINDS)))
    own, ratio = (look_up(_learned_edges(grammar, kind), kinds) for kind in ("inside", "boundary"))
    # The sources have already judged each class's texture, so keep only what favours a boundary.
    own = np.diagonal(own, axis1=1, axis2=2)
    ratio -= (own[:, :, None] + own[:, None, :]) / 2
    contact = _contacts(grammar, grammar.learned)
    unlike = weights.edge * ratio + weights.contact * np.minimum(contact, contact.T)
    # An edge alone may tell two cars apart, but it takes evidence to bring in another class.
    unlike = np.maximum(unlike + weights.boundary_cost, weights.boundary_cost / 5)
    twins = weights.twin * np.diagonal(ratio, axis1=1, axis2=2) + weights.twin_cost
    across = np.where(np.diag(grammar.classes.things), np.maximum(twins, 0)[:, None], unlike)
    # Where an edge speaks for two things, it costs to join them. It is no reason for their class.
    joined = np.maximum(-twins, 0) * grammar.classes.things
    inside, boundary = (
        look_up(_pair_table(grammar, grammar.written, kind), kinds)
        for kind in ("inside", "boundary")
    )
    contact = _contacts(grammar, grammar.written)
    inside = joined + np.diagonal(inside, axis1=1, axis2=2)
    across += boundary + contact + contact.T
    best = np.minimum(inside.min(axis=1), across.min(axis=(1, 2)))
    return inside - best[:, None], np.ascontiguousarray((across - best[:, None, None]).mT)


@lru_cache(maxsize=4)
def object_costs(grammar: Grammar) -> ObjectCosts:
    names, frame, weights = grammar.classes.names, grammar.subclass_frame, grammar.weights
    parent = np.array([c for c, name in enumerate(names) for _ in subclasses_of(grammar, name)])
    subclass = np.zeros(len(frame))
    shape = np.zeros((len(SHAPE), _width(SHAPE), len(frame)))
    for rules, weight in [(grammar.learned, weights.shape), (grammar.written, 1.0)]:
        for rule in rules:
            if rule.kind == "scene":
                subclass += weight * _cost(rule)[parent]
            elif rule.kind == "specification":
                subclass[parent == names.index(rule.given[0])] += weight * _cost(rule)
            elif rule.kind == "shape":
                (name,), cost = rule.given, weight * _cost(rule)
                for sub in subclasses_of(grammar, name) if name in names else [name]:
                    shape[_position(rule), : len(cost), frame.index(sub)] += cost
    relation = weights.relation * _pair_table(grammar, grammar.learned, "relation")
    relation += _pair_table(grammar, grammar.written, "relation")
    return ObjectCosts(parent, subclass, shape, relation, cut_table(SHAPE), cut_table(RELATION))


def edge_codes(kinds: Ints) -> Ints:
    """The `EDGE` attribute codes of these kinds of edge: (kinds, 3)."""
    observed = np.column_stack(np.unravel_index(kinds, EDGE_KINDS))
    return np.where(observed + 1 == EDGE_KINDS, -1, observed)


def look_up(table: Floats, observed: Ints) -> Floats:
    """The total cost of observations (n, attributes) in a table (attributes, values, ...)."""
    return reduce(np.add, (rows[values] for rows, values in zip(table, observed.T, strict=True)))


def _cost(rule: Rule) -> Floats:
    """How much less plausible each value is than the rule's most plausible."""
    contour = rule.mass.contour()
    with np.errstate(divide="ignore"):
        return np.minimum(np.log(contour.max() / contour), IMPOSSIBLE)


def _pair_table(grammar: Grammar, rules: Sequence[Rule], kind: str) -> Floats:
    table = np.zeros((len(MEASURED[kind]), _width(MEASURED[kind]), *[len(grammar.classes)] * 2))
    for rule in rules:
        if rule.kind == kind:
            _add_both_ways(table, grammar, rule, _cost(rule))
    return table


def _learned_edges(grammar: Grammar, kind: str) -> Floats:
    """Like `_pair_table`, but each rule hands its ignorance to the mean of all rules of its kind.

    Left vacuous, a class or a pair that was never seen would be the most plausible on every edge.
    """
    table, rules = _pair_table(grammar, (), kind), [r for r in grammar.learned if r.kind == kind]
    for a, attribute in enumerate(EDGE):
        own = [rule for rule in rules if rule.attribute == attribute.name]
        contours = [rule.mass.contour() for rule in own]
        pooled = np.mean(contours, axis=0) if own else np.ones(len(attribute.frame))
        pooled = (pooled + pooled[::-1]) if attribute.signed else pooled
        pooled /= pooled.sum()
        table[a, : len(pooled)] = -np.log(pooled)[:, None, None]
        for rule, contour in zip(own, contours, strict=True):
            ignorance = rule.mass[attribute.frame]
            cost = -np.log((contour - ignorance) / pooled + ignorance)
            _add_both_ways(table, grammar, rule, cost)
    return table


def _add_both_ways(table: Floats, grammar: Grammar, rule: Rule, cost: Floats) -> None:
    """Enter a rule about (c, d), and its mirror image about (d, c)."""
    a = _position(rule)
    c, d = (grammar.classes.frame.index(rule.given[end]) for end in (0, -1))
    mirrored = cost[::-1] if MEASURED[rule.kind][a].signed else cost
    if c == d:  # either of the two may be the first
        table[a, : len(cost), c, c] += np.minimum(cost, mirrored)
    else:
        table[a, : len(cost), c, d] += cost
        table[a, : len(cost), d, c] += mirrored


def _contacts(grammar: Grammar, rules: Sequence[Rule]) -> Floats:
    """The cost of (class, neighbour). A class that lacks a learned rule takes the others' mean."""
    table, seen = np.zeros([len(grammar.classes)] * 2), np.zeros(len(grammar.classes), bool)
    for rule in rules:
        if rule.kind == "contact":
            c = grammar.classes.frame.index(rule.given[0])
            table[c] += _cost(rule)
            seen[c] = True
    if seen.any() and rules is grammar.learned:
        table[~seen] = table[seen].mean(axis=0)
    return table


def _position(rule: Rule) -> int:
    return [attribute.name for attribute in MEASURED[rule.kind]].index(rule.attribute)


def _width(attributes: Sequence[Attribute]) -> int:
    return max(len(attribute.frame) for attribute in attributes) + 1
