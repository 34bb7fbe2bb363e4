"""The And/Or graph and its rules (Bordes 3.2).

A scene is made of objects (And). An object is one of its class's subclasses (Or), and is made of
segments (And).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import lru_cache
from itertools import combinations_with_replacement, product
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from evgram.belief import Frame, Mass, Refinement, Subset
from evgram.grammar.attributes import EDGE, RELATION, SHAPE, Attribute
from evgram.scene import Class, Classes

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["scene", "contact", "relation", "specification", "shape", "inside", "boundary"]

MEASURED = {"relation": RELATION, "shape": SHAPE, "inside": EDGE, "boundary": EDGE}
NAMED = {"scene": "class", "contact": "neighbour", "specification": "subclass"}
_ARITY = {"scene": 0, "relation": 2, "boundary": 2}  # the other kinds are given one class
TRACE = 1e-9  # the count that a stochastic rule gives to a value that was never seen


@dataclass(frozen=True)
class Rule:
    """A conditional mass function: what an attribute is, given the classes concerned."""

    kind: Kind  #: Such as "shape" or "relation".
    given: tuple[str, ...]  #: The classes that it is about.
    attribute: str  #: What it says something of, such as "height".
    mass: Mass  #: On the attribute's values.

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(self.given)}) {self.attribute}: {self.mass}"


@dataclass(frozen=True)
class Weights:
    """How much the learned rules count.

    They are not independent, so the contours of each kind are raised to a power.

    Parameters
    ----------
    edge, twin : float
        The power of `inside` and `boundary` rules; and the same between two things of one class,
        which no source tells apart.
    contact, shape, relation : float
        The powers of those rules. `shape` is also that of `specification` and `scene` rules.
    boundary_cost, twin_cost : float
        −log plausibility of any edge between two objects; and between two things of one class.
    composition : float
        The reliability of the rule that a segment has its object's class.
    """

    edge: float = 0.25
    twin: float = 0.5
    contact: float = 0.15
    shape: float = 0.7
    relation: float = 0.5
    boundary_cost: float = 0.5
    twin_cost: float = 0.55
    composition: float = 0.95

    def __post_init__(self) -> None:
        if not all(0 <= value < math.inf for value in astuple(self)) or self.composition > 1:
            raise ValueError(f"Weights are 0 or more, and composition at most 1; got {self}.")


@dataclass(frozen=True, repr=False)
class Grammar:
    """Learned and written rules over some classes. With no rules, only boundaries cost anything.

    Parameters
    ----------
    classes : Classes
        What an object can be.
    subclasses : mapping
        The names of the alternatives of each class that has any.
    learned, written : tuple of Rule
        Learned rules count by the `weights`, and written ones in full.
    weights : Weights
        The powers and costs of the learned rules.
    """

    classes: Classes
    subclasses: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    learned: tuple[Rule, ...] = ()
    written: tuple[Rule, ...] = ()
    weights: Weights = field(default_factory=Weights)

    def __hash__(self) -> int:  # quick, so that tables of costs can be kept by their grammar
        return hash((len(self.learned), len(self.written), self.weights, self.learned[:1]))

    @property
    def subclass_frame(self) -> Frame:
        """The subclasses of all the classes. A class that has none is its own subclass."""
        return Frame(sub for name in self.classes.names for sub in subclasses_of(self, name))

    def attribute(self, kind: Kind, name: str) -> Attribute:
        """Look up an attribute that rules measure.

        Parameters
        ----------
        kind, name : str
            The kind of rule and the attribute, such as ``"shape"`` and ``"height"``.

        Returns
        -------
        Attribute
            Its `frame` lists its values, and ``between(low, high)`` gives those in a range.
        """
        known = {attribute.name: attribute for attribute in MEASURED.get(kind, ())}
        if name not in known:
            raise ValueError(f"A {kind} rule measures one of {list(known)}, not {name!r}.")
        return known[name]

    def with_rule(
        self,
        kind: Kind,
        given: str | Sequence[str],
        attribute: str,
        masses: Mapping[Subset, float] | Mass,
    ) -> Grammar:
        """Return the grammar with a written rule added.

        Parameters
        ----------
        kind : {"scene", "contact", "relation", "specification", "shape", "inside", "boundary"}
            The kind of rule. The manual's docs/improving.md lists the attributes of each.
        given : str or sequence of str
            The classes that it is about: none, one or two, depending on its kind.
        attribute : str
            What it says something of.
        masses : mapping or Mass
            The mass of each set of the attribute's values. What they lack of 1 is ignorance.
        """
        names = (given,) if isinstance(given, str) else tuple(given)
        frame = frame_of(self, kind, names, attribute)
        if not isinstance(masses, Mass):
            rest = max(1 - sum(masses.values()), 0) + masses.get(frame, 0)
            masses = Mass(frame, {**masses, frame: rest})
        if masses.frame != frame:
            raise ValueError(f"This rule is on {frame}, not on {masses.frame}.")
        rule = Rule(kind, names, attribute, masses.normalise())
        return replace(self, written=(*self.written, rule))

    def with_subclasses(self, name: str, shares: Mapping[str, float]) -> Grammar:
        """Return the grammar with new subclasses for a class. The old ones go, with their rules.

        Parameters
        ----------
        name : str
            The class.
        shares : mapping
            The mass of each new subclass, by its name. What they lack of 1 is ignorance.
        """
        old = set(subclasses_of(self, name)) - {name}
        if taken := set(shares) & ({*self.subclass_frame, *self.classes.names} - old):
            raise ValueError(f"The names {sorted(taken)} are already in use.")

        def kept(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
            stale = {("shape", (sub,)) for sub in old} | {("specification", (name,))}
            return tuple(rule for rule in rules if (rule.kind, rule.given) not in stale)

        subclasses = {**self.subclasses, name: tuple(shares)}
        new = Grammar(
            self.classes, subclasses, kept(self.learned), kept(self.written), self.weights
        )
        return new.with_rule("specification", name, "subclass", shares)

    def stochastic(self, add_one: bool = False) -> Grammar:
        """Return the grammar with its learned rules as relative frequencies (Bordes Eq. 10, 11).

        A value that was never seen keeps 1e-9, so that some parse is always possible.

        Parameters
        ----------
        add_one : bool
            Whether to add one to every count first.
        """
        return _stochastic(self, add_one)

    def rules(self, kind: Kind | None = None, *about: str) -> list[Rule]:
        """Return a list of the rules, with the learned ones first.

        Parameters
        ----------
        kind : str, optional
            Only rules of this kind.
        *about : str
            Only rules that are given all of these classes, or their subclasses.
        """
        names = [{name, *subclasses_of(self, name)} for name in about]
        return [
            rule
            for rule in self.learned + self.written
            if kind in (None, rule.kind) and all(group & set(rule.given) for group in names)
        ]

    def table(self) -> pd.DataFrame:
        """Return a row for each focal set: its kind, given, attribute, origin, set and mass."""
        import pandas as pd

        rows = [
            (rule.kind, ", ".join(rule.given), rule.attribute, origin, values, mass)
            for origin, rules in [("learned", self.learned), ("written", self.written)]
            for rule in rules
            for values, mass in rule.mass.items()
        ]
        return pd.DataFrame(rows, columns=["kind", "given", "attribute", "origin", "set", "mass"])

    @classmethod
    def load(cls, path: str | Path, onto: Grammar | None = None) -> Grammar:
        """Return the grammar of a text file.

        Parameters
        ----------
        path : str or Path
            A whole grammar, which declares its classes, or a list of rules.
        onto : Grammar, optional
            The grammar to which a list of rules is added.
        """
        from evgram.grammar import notation

        return notation.load(path, onto)

    def save(self, path: str | Path) -> None:
        """Write the whole grammar as text, which `load` reads back.

        Parameters
        ----------
        path : str or Path
            The file, which is replaced if it exists.
        """
        from evgram.grammar import notation

        notation.save(self, path)

    def __repr__(self) -> str:
        return (
            f"Grammar({len(self.classes)} classes, {len(self.subclass_frame)} subclasses, "
            f"{len(self.learned)} learned and {len(self.written)} written rules)"
        )


def subclasses_of(grammar: Grammar, name: str) -> tuple[str, ...]:
    """The alternatives of a class. A class that has none is its own subclass."""
    grammar.classes.frame.index(name)
    return grammar.subclasses.get(name, (name,))


def frame_of(grammar: Grammar, kind: Kind, given: tuple[str, ...], attribute: str) -> Frame:
    """The values that a rule chooses among."""
    if kind not in get_args(Kind):
        raise ValueError(f"Unknown kind of rule {kind!r}. Choose from {get_args(Kind)}.")
    if len(given) != _ARITY.get(kind, 1):
        raise ValueError(f"A {kind} rule is given {_ARITY.get(kind, 1)} classes; got {given}.")
    for name in given:
        if kind != "shape" or name not in grammar.subclass_frame.labels:
            grammar.classes.frame.index(name)
    if kind in MEASURED:
        return grammar.attribute(kind, attribute).frame
    if attribute != NAMED[kind]:
        raise ValueError(f"A {kind} rule is about {NAMED[kind]!r}, not {attribute!r}.")
    return (
        Frame(subclasses_of(grammar, given[0]))
        if kind == "specification"
        else grammar.classes.frame
    )


def refine(grammar: Grammar, name: str, into: Sequence[Class]) -> tuple[Grammar, tuple[int, ...]]:
    """Split a class into finer ones, which inherit its rules. Also returns each one's parent."""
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
            frame, mass = frame_of(finer, rule.kind, given, rule.attribute), rule.mass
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


@lru_cache(maxsize=2)
def _stochastic(grammar: Grammar, add_one: bool) -> Grammar:
    def bayesian(rule: Rule) -> Rule:
        frame = rule.mass.frame  # the contour is (n + 1) / (N + 1), and m(Ω) is 1 / (N + 1)
        counts = rule.mass.contour() - (0 if add_one else rule.mass[frame]) + TRACE
        shares = (counts / counts.sum()).tolist()
        return replace(rule, mass=Mass.from_bits(frame, {1 << i: p for i, p in enumerate(shares)}))

    return replace(grammar, learned=tuple(map(bayesian, grammar.learned)))
