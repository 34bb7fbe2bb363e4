"""The And/Or graph and its rules (Bordes 3.2).

A scene is made of objects (And). An object is one of its class's subclasses (Or), and is made of
segments (And).
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from evgram.belief import Frame, Mass
from evgram.belief.frame import Subset
from evgram.files import reading, staged
from evgram.grammar.attributes import EDGE, RELATION, SHAPE, Attribute
from evgram.scene import Classes
from evgram.text import read_text

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["scene", "contact", "relation", "specification", "shape", "inside", "boundary"]

MEASURED = {"relation": RELATION, "shape": SHAPE, "inside": EDGE, "boundary": EDGE}
NAMED = {"scene": "class", "contact": "neighbour", "specification": "subclass"}
_ARITY = {"scene": 0, "relation": 2, "boundary": 2}  # the other kinds are given one class
TRACE = 1e-9


@dataclass(frozen=True)
class Rule:
    """A conditional mass function: what an attribute is, given the classes concerned."""

    kind: Kind
    given: tuple[str, ...]
    attribute: str
    mass: Mass

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(self.given)}) {self.attribute}: {self.mass}"


@dataclass(frozen=True)
class Weights:
    """Learned rules are not independent, so each kind's contours are raised to a power.

    Twins are two things of one class. No source tells them apart, so edges count for more there.
    """

    edge: float = 0.25  # the power of `inside` and `boundary` rules
    twin: float = 0.5  # the same, between twins
    contact: float = 0.15
    shape: float = 0.7  # and `specification`
    relation: float = 0.5
    boundary_cost: float = 0.5  # −log plausibility of any edge between two objects
    twin_cost: float = 0.55  # the same, between twins
    composition: float = 0.95  # the reliability of "a segment has its object's class"

    def __post_init__(self) -> None:
        if not all(0 <= value < math.inf for value in astuple(self)) or self.composition > 1:
            raise ValueError(f"Weights are 0 or more, and composition at most 1; got {self}.")


@dataclass(frozen=True, repr=False)
class Grammar:
    """Learned and written rules over some classes. With no rules, only boundaries cost anything."""

    classes: Classes
    subclasses: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    learned: tuple[Rule, ...] = ()
    written: tuple[Rule, ...] = ()  # these count in full, whatever the weights
    weights: Weights = field(default_factory=Weights)

    def __hash__(self) -> int:  # quick, so that tables of costs can be kept by their grammar
        return hash((len(self.learned), len(self.written), self.weights, self.learned[:1]))

    def subclasses_of(self, name: str) -> tuple[str, ...]:
        """The alternatives of a class. A class that has none is its own subclass."""
        self.classes.frame.index(name)
        return self.subclasses.get(name, (name,))

    @property
    def subclass_frame(self) -> Frame:
        return Frame(sub for name in self.classes.names for sub in self.subclasses_of(name))

    def attribute(self, kind: Kind, name: str) -> Attribute:
        """A measured attribute, such as ("shape", "height")."""
        known = {attribute.name: attribute for attribute in MEASURED.get(kind, ())}
        if name not in known:
            raise ValueError(f"A {kind} rule measures one of {list(known)}, not {name!r}.")
        return known[name]

    def frame_of(self, kind: Kind, given: tuple[str, ...], attribute: str) -> Frame:
        """The values that a rule chooses among."""
        if kind not in get_args(Kind):
            raise ValueError(f"Unknown kind of rule {kind!r}. Choose from {get_args(Kind)}.")
        if len(given) != _ARITY.get(kind, 1):
            raise ValueError(f"A {kind} rule is given {_ARITY.get(kind, 1)} classes; got {given}.")
        for name in given:
            if kind != "shape" or name not in self.subclass_frame.labels:
                self.classes.frame.index(name)
        if kind in MEASURED:
            return self.attribute(kind, attribute).frame
        if attribute != NAMED[kind]:
            raise ValueError(f"A {kind} rule is about {NAMED[kind]!r}, not {attribute!r}.")
        return (
            Frame(self.subclasses_of(given[0])) if kind == "specification" else self.classes.frame
        )

    def with_rule(
        self,
        kind: Kind,
        given: str | Sequence[str],
        attribute: str,
        masses: Mapping[Subset, float] | Mass,
    ) -> Grammar:
        """Add a written rule. What its masses lack of 1 is ignorance.

        For example `with_rule("relation", ("car", "road"), "orientation", {"above": 0.9})`.
        """
        names = (given,) if isinstance(given, str) else tuple(given)
        frame = self.frame_of(kind, names, attribute)
        if not isinstance(masses, Mass):
            rest = max(1 - sum(masses.values()), 0) + masses.get(frame, 0)
            masses = Mass(frame, {**masses, frame: rest})
        if masses.frame != frame:
            raise ValueError(f"This rule is on {frame}, not on {masses.frame}.")
        rule = Rule(kind, names, attribute, masses.normalise())
        return replace(self, written=(*self.written, rule))

    def with_subclasses(self, name: str, shares: Mapping[str, float]) -> Grammar:
        """Declare a class's subclasses and their masses. The old ones go, with their rules."""
        old = set(self.subclasses_of(name)) - {name}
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
        """The same counts as probabilities: by maximum likelihood (Eq. 10 and 11), or with one
        added to each. What was never seen keeps `TRACE`, so that some parse is always possible."""
        return _stochastic(self, add_one)

    def rules(self, kind: Kind | None = None, *about: str) -> list[Rule]:
        """The rules, or those of one kind, or those that are also given all of these classes."""
        names = [{name, *self.subclasses_of(name)} for name in about]
        return [
            rule
            for rule in self.learned + self.written
            if kind in (None, rule.kind) and all(group & set(rule.given) for group in names)
        ]

    def table(self) -> pd.DataFrame:
        """Every rule as rows of kind, given, attribute, origin, focal set and mass."""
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
        """A whole grammar from a text file; or the rules of a file, added `onto` another."""
        from evgram.grammar import notation

        with reading(path := Path(path).expanduser(), "a grammar"):
            return notation.read(read_text(path), onto)

    def save(self, path: str | Path) -> None:
        """Write all of it as text, which `load` reads back."""
        from evgram.grammar import notation

        with staged(Path(path).expanduser()) as scratch:
            scratch.write_text(notation.write(self), "utf-8")

    def __repr__(self) -> str:
        return (
            f"Grammar({len(self.classes)} classes, {len(self.subclass_frame)} subclasses, "
            f"{len(self.learned)} learned and {len(self.written)} written rules)"
        )


@lru_cache(maxsize=2)
def _stochastic(grammar: Grammar, add_one: bool) -> Grammar:
    def bayesian(rule: Rule) -> Rule:
        frame = rule.mass.frame  # the contour is (n + 1) / (N + 1), and m(Ω) is 1 / (N + 1)
        counts = rule.mass.contour() - (0 if add_one else rule.mass[frame]) + TRACE
        shares = (counts / counts.sum()).tolist()
        return replace(rule, mass=Mass.from_bits(frame, {1 << i: p for i, p in enumerate(shares)}))

    return replace(grammar, learned=tuple(map(bayesian, grammar.learned)))
