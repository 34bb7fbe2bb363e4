"""A grammar's rules as tables of cost, −log plausibility, indexed by what is observed.

Deconditioning the rules of every class and observing a value v leaves each class c with the
plausibility pl(v | c). Tables hold those contours, by role. The last value of each attribute is
"unknown", which costs nothing, so that the code −1 finds it.

A rule about an object is evidence about each of its segments, as a source's is, so it counts for
each. Its table has two costs: one for the object (`ONCE`), and one for each segment (`EACH`).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, wraps
from itertools import chain
from typing import Any, Concatenate, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.grammar.attributes import Attribute, both_ways, code, cut_at
from evgram.grammar.graph import Layout
from evgram.grammar.rules import Grammar, Rule, Weights, measured_by
from evgram.grammar.symbols import Path, Symbols
from evgram.scene import Ints

ONCE, EACH = range(2)
GRAMMARS = 32  # whose tables are kept, as tuning and the studies try many on each frame


class ObjectCosts(NamedTuple):
    """The rules about objects and about pairs that touch. The last axis is `ONCE`, `EACH`."""

    parent: Ints  # (paths,) the role of each
    subclass: Floats  # (paths, 2)
    shape: Floats  # (attributes, values, paths, 2)
    relation: Floats  # (attributes, values, role, other role, 2)
    shape_cuts: Floats  # (attributes, values − 2), padded with infinity
    relation_cuts: Floats
    shape_ways: Ints  # (attributes, 3) how each is read, as `Layout.ways` has it
    relation_ways: Ints
    ruled: NDArray[np.bool_]  # (roles,) whether a change to its objects can change these costs

    @property
    def most(self) -> Floats:
        """About the most that these rules can cost one object with two neighbours: (2,)."""
        tables = self.subclass, self.shape, self.relation, self.relation
        return np.sum([table.reshape(-1, 2).max(axis=0, initial=0) for table in tables], axis=0)

    def by_role(self, costs: Floats) -> Floats:
        """From costs (..., paths) to those of each role's best subclass (..., roles)."""
        return np.minimum.reduceat(costs, np.unique(self.parent, return_index=True)[1], axis=-1)


def _for_any_weights[**P, T](
    function: Callable[Concatenate[Grammar, P], T],
) -> Callable[Concatenate[Grammar, P], T]:
    """Cache what does not depend on a grammar's weights, so that all their settings share it."""
    cached: Any = lru_cache(maxsize=5 * GRAMMARS)(function)
    return wraps(function)(lambda grammar, *more, **named: cached(_plain(grammar), *more, **named))


@lru_cache(maxsize=GRAMMARS)
def _plain(grammar: Grammar) -> Grammar:
    return replace(grammar, weights=Weights())


def weighted(grammar: Grammar, *kinds: str) -> Iterator[tuple[Rule, float]]:
    """The rules of these kinds that are about objects, each with its power."""
    weights = grammar.weights
    for rule in grammar.learned:
        if rule.kind in kinds:
            power = weights.relation if rule.kind == "relation" else weights.shape
            yield rule, weights.throughout if rule.kind == "scene" and not rule.once else power
    yield from ((rule, 1.0) for rule in grammar.written if rule.kind in kinds)


def choices(symbols: Symbols, rule: Rule, paths: Sequence[Path]) -> NDArray[np.bool_]:
    """For a `scene` or `specification` rule, the paths that each value allows: (values, paths)."""
    if rule.kind == "scene":
        return np.equal.outer(symbols.classes.names, [*map(symbols.class_of, paths)])
    (name,), values = rule.given, rule.mass.frame
    about = [name in path[-1] and not {*values}.isdisjoint(path[-1]) for path in paths]
    return np.array([[value in path[-1] for path in paths] for value in values]) | ~np.array(about)


def choice_costs(symbols: Symbols, rule: Rule, paths: Sequence[Path]) -> Floats:
    """The cost of a `scene` or `specification` rule for each path."""
    return np.where(choices(symbols, rule, paths), rule.costs[:-1, None], np.inf).min(axis=0)


@_for_any_weights
def layout_of(grammar: Grammar) -> Layout:
    """The columns that the rules about shapes and relations need."""
    return Layout.of(*(_used(grammar, grammar.rules(kind)) for kind in ("shape", "relation")))


def relations_of(grammar: Grammar) -> list[Attribute]:
    """The attributes of `ObjectCosts.relation`. It leaves out the relations within wholes."""
    return _used(grammar, [rule for rule in grammar.rules("relation") if len(rule.given) == 2])


@lru_cache(maxsize=GRAMMARS)
def object_costs(grammar: Grammar) -> ObjectCosts:
    symbols, layout = grammar.symbols, layout_of(grammar)
    paths, roles = len(symbols.paths), len(symbols.roles)
    subclass = np.zeros((paths, 2))
    for rule, power in weighted(grammar, "scene", "specification"):
        if rule.once or rule.kind != "scene":  # the others are `prior_costs`
            subclass[:, 1 - rule.once] += power * choice_costs(symbols, rule, symbols.paths)

    rules = list(weighted(grammar, "shape"))
    shapes = _used(grammar, [rule for rule, _ in rules])
    shape, places = _blank(shapes, paths, 2), _places(shapes)
    for rule, power in rules:
        cost = power * _binned(grammar, rule, shapes[a := places[rule.attribute]], rule.costs)
        shape[a, : len(cost), :, 1 - rule.once] += np.outer(cost, symbols.are(rule.given[0]))

    rules = [(rule, power) for rule, power in weighted(grammar, "relation") if len(rule.given) == 2]
    pairs = relations_of(grammar)
    relation, places = _blank(pairs, roles, roles, 2), _places(pairs)
    for rule, power in rules:
        cost = power * _binned(grammar, rule, pairs[a := places[rule.attribute]], rule.costs)
        _add_both_ways(relation[a, ..., 1 - rule.once], symbols, rule, cost, pairs[a].signed)

    cuts = _cut_table(shapes), _cut_table(pairs)
    ways = layout.ways(shapes, of_pairs=False), layout.ways(pairs, of_pairs=True)
    costly = subclass.any(axis=1) | shape.any(axis=(0, 1, 3)) | relation.any()
    ruled = np.isin(np.arange(roles), symbols.role_of[costly])
    return ObjectCosts(symbols.role_of, subclass, shape, relation, *cuts, *ways, ruled)


@lru_cache(maxsize=GRAMMARS)
def prior_costs(grammar: Grammar) -> Floats:
    """What the `scene` rules cost each segment, by role."""
    symbols, total = grammar.symbols, np.zeros(len(grammar.symbols.roles))
    for rule, power in weighted(grammar, "scene"):
        total += 0 if rule.once else power * choice_costs(symbols, rule, symbols.roles)
    return total


class Table(NamedTuple):
    """What some rules cost, by the value of one attribute."""

    attribute: Attribute  # cut wherever any of them is
    costs: Floats  # (values + 1, role, other role), and for one role the diagonal


@_for_any_weights
def tables_of(grammar: Grammar, kind: str, learned: bool) -> list[Table]:
    """The tables of the `throughout`, `inside` or `boundary` rules.

    A learned rule costs the ratio of its plausibility to the mean of all rules of its kind, to
    which it also hands its ignorance. Left vacuous, a class or a pair that was never seen would be
    the most plausible everywhere.
    """
    symbols, tables = grammar.symbols, []
    rules = [
        rule for rule in (grammar.learned if learned else grammar.written) if rule.kind == kind
    ]
    for attribute in _used(grammar, rules):
        own = [rule for rule in rules if rule.attribute == attribute.name]
        (table,) = _blank([attribute], *[len(symbols.roles)] * 2)
        costs = [_binned(grammar, rule, attribute, rule.costs) for rule in own]
        if learned:
            contours = [_binned(grammar, rule, attribute, rule.mass.contour()) for rule in own]
            mean = np.mean(contours, axis=0)
            mean = (mean + mean[::-1] if attribute.signed else mean) + 1e-300
            mean /= mean.sum()
            table[:-1] = 0 if kind == "throughout" else -np.log(mean * len(mean))[:, None, None]
            ignorance = (rule.mass[rule.mass.frame] for rule in own)
            pairs = zip(contours, ignorance, strict=True)
            costs = [-np.log(np.maximum((x - e) / mean + e, 1e-300)) for x, e in pairs]
        for rule, cost in zip(own, costs, strict=True):
            _add_both_ways(table, symbols, rule, cost, attribute.signed)
        tables.append(Table(attribute, table))
    return tables


def edge_tables(grammar: Grammar) -> list[list[Table]]:
    """Those of the learned `inside` and `boundary` rules, and then of the written ones."""
    kinds = "inside", "boundary"
    return [tables_of(grammar, kind, learned) for learned in (True, False) for kind in kinds]


def edge_costs(
    grammar: Grammar, observed: dict[Attribute, Ints], links: Floats
) -> tuple[Floats, Floats]:
    """The cost of each kind of edge inside an object, and across two objects.

    A kind has a code for each attribute of `edge_tables`, and a weight of evidence for one object.
    The shapes are (kinds, role) and (kinds, role of the second end, role of the first).
    """
    weights, things = grammar.weights, grammar.symbols.things
    blank = np.zeros((len(links), len(things), len(things)))
    own, ratio, inside, boundary = (
        sum((costs[observed[attribute]] for attribute, costs in tables), blank)
        for tables in edge_tables(grammar)
    )
    # The sources have already judged each class's texture, so keep only what favours a boundary.
    own = np.diagonal(own, axis1=1, axis2=2)
    ratio = ratio - (own[:, :, None] + own[:, None, :]) / 2
    unlike = weights.edge * ratio + weights.contact * _learned_contacts(grammar)
    # An edge alone may tell two cars apart, but it takes evidence to bring in another class.
    unlike = np.maximum(unlike + weights.boundary_cost, weights.boundary_cost / 5)
    unlike = np.maximum(unlike + np.minimum(links, 0)[:, None, None], 0)
    twins = weights.twin * np.diagonal(ratio, axis1=1, axis2=2) + weights.twin_cost + links[:, None]
    across = np.where(np.diag(things), np.maximum(twins, 0)[:, None], unlike)
    # A whole explains the boundaries between its parts, even those that a source has seen.
    across = np.maximum(across, weights.boundary_cost / 5 * grammar.symbols.related)
    # Where an edge speaks for two things, it costs to join them. It is no reason for their class.
    inside = np.maximum(-twins, 0) * things + np.diagonal(inside, axis1=1, axis2=2)
    contact = _contacts(grammar, learned=False)
    across += boundary + contact + contact.T
    best = np.minimum(inside.min(axis=1), across.min(axis=(1, 2)))
    return inside - best[:, None], np.ascontiguousarray((across - best[:, None, None]).mT)


@_for_any_weights
def _contacts(grammar: Grammar, learned: bool) -> Floats:
    """The cost of (role, neighbour). A class that lacks a learned rule takes the others' mean."""
    symbols = grammar.symbols
    table, seen = np.zeros([len(symbols.roles)] * 2), np.zeros(len(symbols.roles), bool)
    for rule in grammar.learned if learned else grammar.written:
        if rule.kind == "contact":
            table[about := symbols.within(rule.given[0])] += rule.costs[symbols.shown]
            seen |= about
    if seen.any() and learned:
        table[~seen] = table[seen].mean(axis=0)
    return table


def _learned_contacts(grammar: Grammar) -> Floats:
    """How much less plausible each boundary is than the likeliest, from the side that expects it.

    A pole's segments mostly touch other classes, so its boundaries cost little.
    """
    table, shown = _contacts(grammar, learned=True), grammar.symbols.shown
    table = np.minimum(table, table.T)
    return np.maximum(table - table[shown[:, None] != shown].min(), 0)


def _used(grammar: Grammar, rules: Sequence[Rule]) -> list[Attribute]:
    """The attributes that these rules measure, each cut wherever any of its rules is."""
    found: dict[str, list[Attribute]] = {}
    for rule in rules:
        found.setdefault(rule.attribute, []).append(measured_by(grammar, rule))
    merged = []
    for first, *others in found.values():
        cuts = tuple(sorted({*chain(first.cuts, *(one.cuts for one in others))}))
        cuts = both_ways(cuts) if first.signed else cuts
        merged.append(first if cuts == first.cuts else cut_at(first, cuts))
    return merged


def _binned(grammar: Grammar, rule: Rule, attribute: Attribute, values: Floats) -> Floats:
    """From a number for each of a rule's values to one for each of a finer attribute's."""
    return values[code(measured_by(grammar, rule).cuts, np.array([*attribute.cuts, np.inf]))]


def _add_both_ways(table: Floats, symbols: Symbols, rule: Rule, cost: Floats, signed: bool) -> None:
    """Enter a rule about (c, d) in a table (values, role, role), and its mirror about (d, c)."""
    cells = np.outer(symbols.within(rule.given[0]), symbols.within(rule.given[-1]))
    mirrored, rows = cost[::-1] if signed else cost, table[: len(cost)]
    rows[:, cells & ~cells.T] += cost[:, None]
    rows[:, cells.T & ~cells] += mirrored[:, None]
    rows[:, cells & cells.T] += np.minimum(cost, mirrored)[:, None]  # either may be the first


def _blank(attributes: Sequence[Attribute], *shape: int) -> Floats:
    return np.zeros((len(attributes), _cut_table(attributes).shape[1] + 2, *shape))


def _places(attributes: Sequence[Attribute]) -> dict[str, int]:
    return {attribute.name: a for a, attribute in enumerate(attributes)}


def _cut_table(attributes: Sequence[Attribute]) -> Floats:
    table = np.full((len(attributes), max((len(a.cuts) for a in attributes), default=0)), np.inf)
    for row, attribute in zip(table, attributes, strict=True):
        row[: len(attribute.cuts)] = attribute.cuts
    return table
