"""A grammar's rules as tables of cost, −log plausibility, indexed by what is observed.

Deconditioning the rules of every class and observing a value v leaves each class c with the
plausibility pl(v | c). Tables hold those contours. The last value of each attribute is "unknown",
which costs nothing, so that the code −1 finds it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evgram.belief import Floats
from evgram.grammar.attributes import EDGE, RELATION, SHAPE, Attribute, cut_table
from evgram.grammar.rules import MEASURED, Grammar, Rule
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


def edge_costs(grammar: Grammar) -> tuple[Floats, Floats]:
    """For each kind of edge: inside an object (kinds, class), across two (kinds, class, class)."""
    weights = grammar.weights
    inside, across = (_learned_edges(grammar, kind) for kind in ("inside", "boundary"))
    # The sources have already judged each class's texture, so keep only what favours a boundary.
    own = np.diagonal(inside, axis1=2, axis2=3)
    across = weights.edge * (across - (own[..., None] + own[..., None, :]) / 2)
    across += _pair_table(grammar, grammar.written, "boundary")
    inside = np.diagonal(_pair_table(grammar, grammar.written, "inside"), axis1=2, axis2=3)

    learned = _contacts(grammar, grammar.learned)
    written = _contacts(grammar, grammar.written)
    contact = weights.contact * np.minimum(learned, learned.T) + written + written.T
    kinds = np.indices(EDGE_KINDS).reshape(len(EDGE), -1).T
    kinds[kinds == np.array(EDGE_KINDS) - 1] = -1
    inside, across = (
        look_up(inside, kinds),
        look_up(across, kinds) + contact + weights.boundary_cost,
    )
    best = np.minimum(inside.min(axis=1), across.min(axis=(1, 2)))
    return inside - best[:, None], across - best[:, None, None]


def object_costs(grammar: Grammar) -> ObjectCosts:
    names, frame, weights = grammar.classes.names, grammar.subclass_frame, grammar.weights
    parent = np.array([c for c, name in enumerate(names) for _ in grammar.subclasses_of(name)])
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
                for sub in grammar.subclasses_of(name) if name in names else [name]:
                    shape[_position(rule), : len(cost), frame.index(sub)] += cost
    relation = weights.relation * _pair_table(grammar, grammar.learned, "relation")
    relation += _pair_table(grammar, grammar.written, "relation")
    return ObjectCosts(parent, subclass, shape, relation, cut_table(SHAPE), cut_table(RELATION))


def look_up(table: Floats, observed: Ints) -> Floats:
    """The total cost of observations (n, attributes) in a table (attributes, values, ...)."""
    return sum(costs[values] for costs, values in zip(table, observed.T, strict=True))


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
            _add_both_ways(
                table, grammar, rule, -np.log((contour - ignorance) / pooled + ignorance)
            )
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
    """The cost of each neighbour (columns) for each class (rows). A class with no rule takes the mean."""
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
