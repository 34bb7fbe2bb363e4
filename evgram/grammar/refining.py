"""Splitting a class of a grammar into finer ones, which inherit its rules."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, product

from evgram.belief import Refinement
from evgram.grammar.rules import MEASURED, Grammar, Rule
from evgram.scene import Class, Classes


def refine(grammar: Grammar, name: str, into: Sequence[Class]) -> tuple[Grammar, tuple[int, ...]]:
    """The finer grammar, and for each of its classes the index of the class that it came from."""
    at, old = grammar.classes.frame.index(name), grammar.classes.members
    if len(into) < 2 or not all(isinstance(member, Class) for member in into):
        raise ValueError(f"Refine {name!r} into two or more of evgram.scene.Class; got {into}.")
    classes = Classes((*old[:at], *into, *old[at + 1 :]))
    parents = (*range(at), *[at] * len(into), *range(at + 1, len(old)))
    kinds, children = grammar.subclasses.get(name, ()), [member.name for member in into]
    heirs = {name: children} | {kind: [f"{c}: {kind}" for c in children] for kind in kinds}
    subclasses = {c: names for c, names in grammar.subclasses.items() if c != name}
    subclasses |= {c: tuple(f"{c}: {kind}" for kind in kinds) for c in children if kinds}
    finer = Grammar(classes, subclasses, weights=grammar.weights)

    def inherit(rule: Rule) -> Iterator[Rule]:
        givens = product(*(heirs.get(given, [given]) for given in rule.given))
        for given in (
            combinations_with_replacement(children, 2) if rule.given == (name, name) else givens
        ):
            frame, mass = finer.frame_of(rule.kind, given, rule.attribute), rule.mass
            if rule.kind not in MEASURED:  # its values are classes or subclasses
                images = {
                    v: [h for h in heirs.get(v, [v]) if h in frame.labels] for v in mass.frame
                }
                mass = Refinement(mass.frame, frame, images)(mass)
            yield replace(rule, given=given, mass=mass)

    learned, written = (
        tuple(heir for rule in rules for heir in inherit(rule))
        for rules in (grammar.learned, grammar.written)
    )
    return replace(finer, learned=learned, written=written), parents
