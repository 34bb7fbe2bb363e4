"""A grammar: an And/Or graph, and rules about its nodes (Bordes 3.2)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain, combinations_with_replacement, product
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from evgram.belief import Floats, Frame, Mass, Refinement, Subset
from evgram.belief.checks import ROUNDED, SUM_TOLERANCE
from evgram.belief.pooling import CERTAIN
from evgram.grammar import own, street
from evgram.grammar.attributes import DIFFERENCE, EDGE, RELATION, SHAPE, Attribute, Pool, cut_at
from evgram.grammar.symbols import MAX_NESTING, Symbols, Whole, check_no_loop
from evgram.grammar.values import UnknownNameError, among, measured_sets, named_set
from evgram.scene import Class, Classes

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal[
    "scene", "contact", "relation", "specification", "shape", "throughout", "inside", "boundary"
]

NAMED = {"scene": "class", "contact": "neighbour", "specification": "subclass"}
OF_OBJECTS = "scene", "specification", "shape", "relation"  # the kinds that can count `once`
_ARITY = {"scene": (0,), "relation": (2, 3), "boundary": (2,)}  # the others are given one name
TRACE = 1e-9  # the count that a stochastic rule gives to a value that was never seen
GREY = 128, 128, 128


@dataclass(frozen=True)
class Rule:
    """A conditional mass function: what an attribute is, given the names concerned."""

    kind: Kind  #: Such as "shape" or "relation".
    given: tuple[str, ...]  #: The names that it is about. A relation's third is their whole.
    attribute: str  #: What it says something of, such as "height".
    mass: Mass  #: On the attribute's values.
    once: bool = False  #: Whether it counts once for an object, and not once for each segment.
    cuts: tuple[float, ...] = ()  #: Its own thresholds, unless it keeps to the attribute's steps.
    text: str = ""  #: With `cuts`, its sets and masses as they were written.

    @cached_property
    def costs(self) -> Floats:
        """−log of each value's plausibility over the highest, and then 0 for an unknown value."""
        contour = self.mass.contour()
        with np.errstate(divide="ignore"):
            return np.append(np.minimum(np.log(contour.max() / contour), CERTAIN), 0)

    def __str__(self) -> str:
        given = ", ".join(self.given[:2]) + "".join(f" in {whole}" for whole in self.given[2:])
        return f"{self.kind}({given}) {self.attribute}: {self.text or self.mass}"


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
        −log plausibility of an edge between the two classes that meet most readily; and of one
        between two things of one class.
    composition : float
        The reliability of the rule that a segment has its object's class.
    throughout : float
        The power of `throughout` rules, and of `scene` rules that count for each segment.
    """

    edge: float = 0.25
    twin: float = 0.5
    contact: float = 0.15
    shape: float = 0.7
    relation: float = 0.5
    boundary_cost: float = 0.5
    twin_cost: float = 0.55
    composition: float = 0.95
    throughout: float = 0.2

    def __post_init__(self) -> None:
        if not all(0 <= value < math.inf for value in astuple(self)) or self.composition > 1:
            raise ValueError(f"Weights are 0 or more, and composition at most 1; got {self}.")


@dataclass(frozen=True, repr=False)
class Grammar:
    """An And/Or graph over some classes, with rules. With no rules, only boundaries cost anything.

    Start from ``Grammar(classes)`` or from a model's. A method that alters it returns a copy.

    Examples
    --------
    >>> classes = Classes.of(["road", "pedestrian", "cyclist"])
    >>> grammar = Grammar(classes).with_part("bicycle")
    >>> grammar = grammar.with_whole("cyclist", ["pedestrian", "bicycle"])
    >>> riding = "pedestrian", "bicycle", "cyclist"
    >>> print(*grammar.with_rule("relation", riding, "orientation", {"above": 0.9}).rules())
    relation(pedestrian, bicycle in cyclist) orientation: {above}: 0.9, Ω: 0.1
    """

    classes: Classes  #: what a segment can be labelled as
    subclasses: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  #: Or-nodes, by name
    learned: tuple[Rule, ...] = ()  #: the rules that count by the `weights`
    written: tuple[Rule, ...] = ()  #: the rules that count in full
    weights: Weights = field(default_factory=Weights)  #: the powers and costs of learned rules
    parts: tuple[Class, ...] = ()  #: what a source can name besides the classes
    wholes: Mapping[str, Whole] = field(default_factory=dict)  #: And-nodes, by name
    either: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  #: Or-nodes of other names
    attributes: tuple[Attribute, ...] = ()  #: your own, of regions
    relations: tuple[Attribute, ...] = ()  #: your own, of pairs

    def __post_init__(self) -> None:
        levels = sum(name not in self.classes.frame for name in self.subclasses)
        if len(self.wholes) + len(self.either) + levels > MAX_NESTING:
            raise ValueError(f"A grammar has up to {MAX_NESTING} wholes and nested alternatives.")

    def __hash__(self) -> int:  # quick, so that tables of costs can be kept by their grammar
        return hash((len(self.learned), len(self.written), self.weights, self.learned[:1]))

    @cached_property
    def symbols(self) -> Symbols:
        """The And/Or graph, unfolded."""
        return Symbols(self.classes, self.subclasses, self.parts, self.wholes, self.either)

    def attribute(self, kind: Kind, name: str) -> Attribute:
        """Return an attribute that rules measure.

        Parameters
        ----------
        kind, name : str
            The kind of rule and the attribute, such as ``"shape"`` and ``"height"``.
        """
        known = self._attributes.get(kind, {})
        if name in known:
            return known[name]
        if kind == "relation" and name.endswith(" difference"):
            one = self.attribute("shape", name.removesuffix(" difference"))
            return Attribute(name, unit=one.unit, signed=True, read=DIFFERENCE, measure=one)
        if kind in ("shape", "throughout") and name.startswith(street.DISTANCE):
            target = among(name.removeprefix(street.DISTANCE), [*self.classes.names, *self.either])
            return street.distance_to(target)
        raise UnknownNameError(f"A {kind} rule measures one of {list(known)}, not {name!r}.")

    @cached_property
    def _attributes(self) -> dict[str, dict[str, Attribute]]:
        regions = {one.name: one for one in (*SHAPE, *street.ATTRIBUTES, *self.attributes)}
        pairs, edges = ({one.name: one for one in (*x, *self.relations)} for x in (RELATION, EDGE))
        of_regions = dict.fromkeys(["shape", "throughout"], regions)
        return {"relation": pairs, "inside": edges, "boundary": edges, **of_regions}

    def with_attribute(
        self,
        name: str,
        function: Callable[[Any], ArrayLike],
        pool: Pool = "mean",
        cuts: Sequence[float] = (),
    ) -> Grammar:
        """Return the grammar with an attribute of your own, for `shape` and `throughout` rules.

        Parameters
        ----------
        name : str
            What rules call it.
        function : callable
            It takes the `Segments` or `Terminals`, and returns a number for each. NaN is unknown.
        pool : {"mean", "sum", "least", "most"}
            How an object's value follows from those of its segments. The mean is over its pixels.
        cuts : sequence of float, optional
            The steps between the values that `fit` counts. By default it chooses them.
        """
        taken = self._attributes["shape"]
        new = own.attribute(name, function, pool, cuts, taken)
        return replace(self, attributes=(*self.attributes, new))

    def with_relation(
        self,
        name: str,
        function: Callable[[Any, Any, Any], ArrayLike],
        signed: bool = True,
        cuts: Sequence[float] = (),
    ) -> Grammar:
        """Return the grammar with a relation of your own, for `relation` and edge rules.

        Two objects have the mean of its values along their boundary.

        Parameters
        ----------
        name : str
            What rules call it.
        function : callable
            It takes the `Segments` or `Terminals`, and two arrays i and j of those that touch. It
            returns a number for each pair, which says what i is to j.
        signed : bool
            Whether swapping i and j changes its sign, as for a difference. If not, swapping must
            change nothing, as for a distance.
        cuts : sequence of float, optional
            As in `with_attribute`.
        """
        taken = self._attributes["relation"] | self._attributes["inside"]
        new = own.relation(name, function, signed, cuts, taken)
        return replace(self, relations=(*self.relations, new))

    def with_rule(
        self,
        kind: Kind,
        given: str | Sequence[str],
        attribute: str,
        masses: Mapping[Subset, float] | Mass,
        once: bool = False,
    ) -> Grammar:
        """Return the grammar with a written rule added.

        Parameters
        ----------
        kind : str
            The kind of rule, such as "shape". The manual's docs/grammars.md lists the kinds, and
            the attributes of each.
        given : str or sequence of str
            The names that it is about: none, one or two, depending on its kind. For a relation
            between the parts of a whole, the whole's name comes third.
        attribute : str
            What it says something of.
        masses : mapping or Mass
            The mass of each set of the attribute's values. A set is a tuple of values, or words
            such as ``"not above"`` or ``"under 0.4 ± 0.1"``. What they lack of 1 is ignorance.
        once : bool
            Whether a rule about an object counts once, and not once for each of its segments.
        """
        names = (given,) if isinstance(given, str) else tuple(given)
        rule = make_rule(self, kind, names, attribute, masses, once)
        return replace(self, written=(*self.written, rule))

    def with_part(self, name: str, thing: bool = True) -> Grammar:
        """Return the grammar with a name that sources can give, and that only wholes can hold.

        It is labelled as the class of its whole. A class that is made a part keeps its own label.

        Parameters
        ----------
        name : str
            Such as a detector's label.
        thing : bool
            Whether two of them can touch. Otherwise they fuse, as stuff does.
        """
        if name in {*self.symbols.names} - {*self.classes.names}:
            raise ValueError(f"The name {name!r} is already in use.")
        return replace(self, parts=(*self.parts, Class(name, GREY, thing)))

    def with_whole(
        self, name: str, parts: Sequence[str], optional: Sequence[str] = (), mass: float = 0.5
    ) -> Grammar:
        """Return the grammar with an And-node: a whole that is made of parts which touch.

        Parameters
        ----------
        name : str
            A new name, or one that exists. If it is a class, the parts are labelled as it.
        parts, optional : sequence of str
            The parts that it must have and those that it may have, six at most. Each is any name
            of the grammar, and may be repeated.
        mass : float
            The mass that says that what is a part of this whole is found with the rest of it.
        """
        if isinstance(parts, str) or isinstance(optional, str):
            raise TypeError("Give the parts as a list of names, not as one string.")
        symbols = self.symbols
        known = [*symbols.names, name]
        needed, maybe = (tuple(among(x, known) for x in some) for some in (parts, optional))
        whole = Whole(needed, maybe, mass)
        for member in (members := list(symbols.members(name))):
            if member in self.wholes:
                raise ValueError(
                    f"{member!r} is a whole already. Give it subclasses, one for each."
                )
            check_no_loop(symbols, member, whole)
        return replace(self, wholes={**self.wholes, **dict.fromkeys(members, whole)})

    def with_either(self, name: str, members: Sequence[str]) -> Grammar:
        """Return the grammar with an Or-node: a new name that stands for any of some others.

        Parameters
        ----------
        name : str
            It can be a whole's part, and a rule about it holds for each member.
        members : sequence of str
            Names of the grammar.
        """
        if name in self.symbols.names or not members or isinstance(members, str):
            raise ValueError(f"{name!r} must be a new name, for a list of one or more others.")
        found = tuple(dict.fromkeys(among(member, self.symbols.names) for member in members))
        return replace(self, either={**self.either, name: found})

    def with_subclasses(
        self, name: str, shares: Mapping[str, float], once: bool = False
    ) -> Grammar:
        """Return the grammar with an Or-node of new names. The old ones go, with their rules.

        Parameters
        ----------
        name : str
            A class, a part or a subclass.
        shares : mapping
            The mass of each new subclass, by its name. What they lack of 1 is ignorance.
        once : bool
            As in `with_rule`.
        """
        symbols = self.symbols
        name = among(
            name, [x for x in symbols.names if symbols.lineage(x)[0] in symbols.observable]
        )
        old = {x for x in symbols.names if name in symbols.lineage(x)[:-1]}
        if taken := set(shares) & ({*symbols.names} - old):
            raise ValueError(f"The names {sorted(taken)} are already in use.")
        nested = chain(self.wholes, *self.either.values(), *(w.slots for w in self.wholes.values()))
        if used := old.intersection(nested):
            raise ValueError(f"The subclass {min(used)!r} is in use, in a whole or an `either`.")

        def kept(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
            rules = tuple(x for x in rules if (x.kind, x.given) != ("specification", (name,)))
            return tuple(rule for rule in rules if old.isdisjoint(rule.given))

        subclasses = {k: v for k, v in self.subclasses.items() if k not in old} | {name: (*shares,)}
        rules = {"learned": kept(self.learned), "written": kept(self.written)}
        new = replace(self, subclasses=subclasses, **rules)  # type: ignore[arg-type]
        return new.with_rule("specification", name, "subclass", shares, once)

    def fit(self, examples: Iterable[Any], attributes: Sequence[str] | None = None) -> Grammar:
        """Return the grammar with its learned rules counted anew. No source is needed.

        Parameters
        ----------
        examples : iterable
            Each is a labelled `Scene`, or a pair of terminals and their labels. The terminals are
            `Terminals`, `Segments`, or a `Problem`, whose evidence the attributes of streets then
            read. A label is a class's name or index, or −1 if it is unknown.
        attributes : sequence of str, optional
            Those that get `throughout` rules. By default, your own and those of streets.
        """
        from evgram.grammar import learning

        return learning.fit(self, examples, attributes)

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
        symbols = self.symbols
        known = (among(name, symbols.names) for name in about)
        names = [{x for x in symbols.names if name in symbols.lineage(x)} for name in known]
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
            A whole grammar, which declares its classes; a list of rules; or ``"common-sense"``.
        onto : Grammar, optional
            The grammar to which a list of rules is added. A whole one takes only its attributes.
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
            f"Grammar({len(self.classes)} classes, {len(self.wholes)} wholes, "
            f"{len(self.learned)} learned and {len(self.written)} written rules)"
        )


def measured_by(grammar: Grammar, rule: Rule) -> Attribute:
    """The attribute of a rule, with the rule's own cuts."""
    return cut_at(grammar.attribute(rule.kind, rule.attribute), rule.cuts)


def make_rule(
    grammar: Grammar,
    kind: Kind,
    given: Sequence[str],
    attribute: str,
    masses: Mapping[Any, Any] | Mass,
    once: bool = False,
) -> Rule:
    """Check a rule's names, and turn its sets into focal sets. See `Grammar.with_rule`."""
    if kind not in get_args(Kind):
        raise ValueError(f"Unknown kind of rule {kind!r}. Choose from {get_args(Kind)}.")
    if len(given) not in (arity := _ARITY.get(kind, (1,))):
        raise ValueError(f"A {kind} rule is given {arity[0]} classes; got {tuple(given)}.")
    given = tuple(among(name, grammar.symbols.names) for name in given)
    _check_given(grammar.symbols, kind, given)
    frame, once = _frame_of(grammar, kind, given, attribute), once and kind in OF_OBJECTS
    if isinstance(masses, Mass):
        if masses.frame != frame:
            raise ValueError(f"This rule is on {frame}, not on {masses.frame}.")
        return Rule(kind, given, attribute, masses.normalise(), once)

    def in_words(values: Any) -> str:
        return values if isinstance(values, str) else " or ".join(frame.members(frame.bits(values)))

    cuts, text, symbols = tuple[float, ...](), "", grammar.symbols
    if kind in NAMED:
        sets = [
            named_set(x, frame, symbols.members, grammar.either)
            if isinstance(x, str)
            else frame.bits(x)
            for x in masses
        ]
        if not all(sets) or len({*sets}) < len(sets):
            raise ValueError(f"One of the sets {[*masses]} is empty, or is given twice.")
        focal = dict(zip(sets, masses.values(), strict=True))
    else:
        measured = grammar.attribute(kind, attribute)
        worded = {in_words(values): mass for values, mass in masses.items()}
        cuts, focal = measured_sets(worded, measured)
        frame, attribute = cut_at(measured, cuts).frame, measured.name
        text = "; ".join(f"{x} = {float(mass)!r}" for x, mass in worded.items()) if cuts else ""
    if not all(mass >= 0 for mass in masses.values()):
        raise ValueError("A rule's masses are 0 or more.")
    if (rest := 1 - sum(masses.values())) < -SUM_TOLERANCE:
        raise ValueError(f"A rule's masses sum to 1 at most; these add up to {float(1 - rest):g}.")
    if rest > (ROUNDED if frame.full in focal else 0):
        focal[frame.full] = focal.get(frame.full, 0) + rest
    mass = Mass(frame, {frozenset(frame.members(bits)): float(x) for bits, x in focal.items()})
    return Rule(kind, given, attribute, mass, once, cuts, text)


def _check_given(symbols: Symbols, kind: Kind, given: tuple[str, ...]) -> None:
    """Refuse a rule that could never apply."""
    for whole in (x for name in given[2:] for x in symbols.members(name)):
        slots = symbols.wholes[whole].slots if whole in symbols.wholes else ()
        parts = {x for slot in slots for one in symbols.members(slot) for x in symbols.lineage(one)}
        for name in given[:2]:
            if parts.isdisjoint(symbols.members(name)):
                raise ValueError(f"{name!r} is no part of {whole!r}.")
    for name in given if kind not in ("shape", "specification") and len(given) < 3 else ():
        for member in symbols.members(name):
            if len(lineage := symbols.lineage(member)) > 1 and member not in symbols.wholes:
                raise ValueError(
                    f"A {kind} rule is about {lineage[0]!r}, not about its subclasses."
                )


def _frame_of(grammar: Grammar, kind: Kind, given: tuple[str, ...], attribute: str) -> Frame:
    """The values that a rule chooses among."""
    if kind not in NAMED:
        return grammar.attribute(kind, attribute).frame
    if attribute != NAMED[kind]:
        raise ValueError(f"A {kind} rule is about {NAMED[kind]!r}, not {attribute!r}.")
    if kind == "specification":
        return Frame({**grammar.subclasses, **grammar.either}.get(given[0], given))
    return grammar.classes.frame


def refine(grammar: Grammar, name: str, into: Sequence[Class]) -> tuple[Grammar, tuple[int, ...]]:
    """Split a class into finer ones, which inherit its rules. Also returns each one's parent."""
    at, old, symbols = grammar.classes.frame.index(name), grammar.classes.members, grammar.symbols
    if len(into) < 2 or not all(isinstance(member, Class) for member in into):
        raise ValueError(f"Refine {name!r} into two or more of evgram.scene.Class; got {into}.")
    kinds, children = (
        [x for x in symbols.names if name in symbols.lineage(x)],
        [c.name for c in into],
    )
    nested = chain(grammar.wholes, *(w.slots for w in grammar.wholes.values()))
    measured = (rule.attribute.removeprefix(street.DISTANCE) for rule in grammar.rules())
    if {*kinds} & {*nested, *chain(*grammar.either.values())} or name in measured:
        raise ValueError(f"Refine {name!r} before you add wholes or distances that name it.")
    classes = Classes((*old[:at], *into, *old[at + 1 :]))
    parents = (*range(at), *[at] * len(into), *range(at + 1, len(old)))
    heirs = {kind: [c if kind == name else f"{c}: {kind}" for c in children] for kind in kinds}
    subclasses = {c: names for c, names in grammar.subclasses.items() if c not in kinds}
    for kind in filter(grammar.subclasses.__contains__, kinds):
        below = zip(*(heirs[subclass] for subclass in grammar.subclasses[kind]), strict=True)
        subclasses |= dict(zip(heirs[kind], below, strict=True))
    finer = replace(grammar, classes=classes, subclasses=subclasses)

    def inherit(rule: Rule) -> Iterator[Rule]:
        givens = product(*(heirs.get(given, [given]) for given in rule.given))
        for given in (
            combinations_with_replacement(children, 2) if rule.given == (name, name) else givens
        ):
            mass = rule.mass
            if rule.kind in NAMED:  # its values are classes or subclasses
                frame = _frame_of(finer, rule.kind, given, rule.attribute)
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


def from_format_1(rule: Rule) -> Rule:
    """A rule of 0.6.0, when each counted once and sizes were those of the scaled image."""
    attribute = "scaled size" if rule.attribute == "size" else rule.attribute
    return replace(rule, attribute=attribute, once=rule.kind in OF_OBJECTS)


@lru_cache(maxsize=2)
def _stochastic(grammar: Grammar, add_one: bool) -> Grammar:
    def bayesian(rule: Rule) -> Rule:
        frame = rule.mass.frame  # the contour is (n + 1) / (N + 1), and m(Ω) is 1 / (N + 1)
        counts = rule.mass.contour() - (0 if add_one else rule.mass[frame]) + TRACE
        shares = (counts / counts.sum()).tolist()
        return replace(rule, mass=Mass.from_bits(frame, {1 << i: p for i, p in enumerate(shares)}))

    return replace(grammar, learned=tuple(map(bayesian, grammar.learned)))
