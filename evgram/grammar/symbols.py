"""The And/Or graph, and its unfolding into a tree.

An And-node is a `Whole`, which has parts. An Or-node has alternatives: new names (subclasses), or
names that exist (either). Unfolded, each node is a `Path`: the way down to it from the scene. The
search labels each object with a *role*, which is a path that stops short of the subclasses. The
first roles are the classes themselves, and with no wholes there are no others.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations, product

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Frame
from evgram.scene import Class, Classes, Ints

Level = tuple[str, ...]  # the names of one node, from the widest to the narrowest
Path = tuple[Level, ...]  # the wholes around a node, outermost first, and then the node

MAX_PARTS = 6  # of one whole: its readings grow with their factorial
MAX_PATHS = 1000
MAX_NESTING = 200  # wholes and Or-nodes in all, apart from the classes' own subclasses


@dataclass(frozen=True)
class Whole:
    """An And-node: what a whole is made of."""

    parts: tuple[str, ...]
    optional: tuple[str, ...] = ()
    mass: float = 0.5  # that its parts are found only with the rest of it

    def __post_init__(self) -> None:
        if not (self.parts and 2 <= len(self.slots) <= MAX_PARTS and 0 <= self.mass <= 1):
            raise ValueError(
                f"A whole has 2 to {MAX_PARTS} parts, not all optional, and a mass from 0 to 1. "
                "For more parts, nest one whole in another."
            )

    @property
    def slots(self) -> tuple[str, ...]:
        return self.parts + self.optional


@dataclass(frozen=True)
class Vocabulary(Classes):
    """The classes and the parts, which is all that a segmenter or a detector can name."""

    inside: Mapping[str, frozenset[str]] = field(default_factory=dict, compare=False)  # by whole
    parts: frozenset[str] = frozenset()  # the members that are no classes


@dataclass(frozen=True, eq=False)
class Symbols:
    """A grammar's names, and how they nest. The fields are those of `Grammar`."""

    classes: Classes
    subclasses: Mapping[str, tuple[str, ...]]
    parts: tuple[Class, ...]
    wholes: Mapping[str, Whole]
    either: Mapping[str, tuple[str, ...]]

    @cached_property
    def observable(self) -> dict[str, Class]:
        """The classes and then the parts, by name."""
        classes = {one.name: one for one in self.classes}
        return classes | {one.name: one for one in self.parts if one.name not in classes}

    @cached_property
    def _parent(self) -> dict[str, str]:
        return {sub: name for name, subs in self.subclasses.items() for sub in subs}

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.observable, *self._parent, *self.wholes, *self.either]))

    def lineage(self, name: str) -> Level:
        """A name, after those that it is a subclass of."""
        return (*self.lineage(self._parent[name]), name) if name in self._parent else (name,)

    def members(self, name: str) -> Iterator[str]:
        """The names that an `either` stands for, or else the name itself."""
        if name not in self.either:
            yield name
        for member in self.either.get(name, ()):
            yield from self.members(member)

    def below(self, name: str) -> set[str]:
        """A name, and all that it can be or can be made of."""
        found, waiting = set(), [name]
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += [*self.subclasses.get(name, ()), *self.either.get(name, ())]
                waiting += self.wholes[name].slots if name in self.wholes else ()
        return found

    @cached_property
    def _unfolded(self) -> tuple[dict[Path, Path], list[Path]]:
        """The role of each path down to an object, and the paths to wholes."""
        leaves: dict[Path, Path] = {}
        wholes: dict[Path, None] = {}

        def visit(above: Path, level: Level, role: Path | None = None) -> None:
            name, path = level[-1], (*above, level)
            if len(leaves) + len(wholes) > MAX_PATHS:
                raise ValueError(f"The grammar unfolds into over {MAX_PATHS:,} nodes.")
            if name in self.wholes:
                wholes[path] = None
                for slot in self.wholes[name].slots:
                    visit(path, self.lineage(slot))
            for member in self.either.get(name, ()):
                visit(above, level + self.lineage(member))
            for subclass in self.subclasses.get(name, ()):
                visit(above, (*level, subclass), role or path)
            if name not in self.subclasses and not self.observable.keys().isdisjoint(level):
                leaves.setdefault(path, role or path)

        used = {x for whole in self.wholes.values() for s in whole.slots for x in self.members(s)}
        # A whole that is a part may also stand alone, if its own parts then have labels.
        known = {*self.observable, *self._parent, *(x for x in used if not self._labelled(x))}
        for name in [*self.classes.names, *(name for name in self.wholes if name not in known)]:
            visit((), (name,))
        return leaves, list(wholes)

    def _labelled(self, name: str) -> bool:
        """Whether all that a name can be made of has a class, with no whole around it."""
        found, waiting = set(), [name]
        while waiting:
            if (name := waiting.pop()) in found or self.lineage(name)[0] in self.classes.frame:
                continue
            if name not in self.wholes and name not in self.either:
                return False
            found.add(name)
            waiting += self.wholes[name].slots if name in self.wholes else self.either[name]
        return True

    @cached_property
    def roles(self) -> list[Path]:
        plain = [((name,),) for name in self.classes.names]
        return list(dict.fromkeys([*plain, *self._unfolded[0].values()]))

    @cached_property
    def role_number(self) -> dict[Path, int]:
        return {role: n for n, role in enumerate(self.roles)}

    @cached_property
    def paths(self) -> list[Path]:
        """The paths down to objects, with their subclasses, in the order of their roles."""
        leaves = self._unfolded[0]
        return sorted(leaves, key=lambda path: self.role_number[leaves[path]])

    @cached_property
    def role_of(self) -> Ints:
        """The role of each of the `paths`."""
        return np.array([self.role_number[self._unfolded[0][path]] for path in self.paths])

    @property
    def whole_paths(self) -> list[Path]:
        return self._unfolded[1]

    @cached_property
    def frame(self) -> Frame:
        """The roles, under names such as "pedestrian" and "bicycle of cyclist"."""
        return Frame(map(describe, self.roles))

    def class_of(self, path: Path) -> str:
        """The outermost class on a path; but a class that is declared a part stays itself."""
        classes = [name for level in path for name in level if name in self.classes.frame]
        if not classes:
            raise ValueError(
                f"{path[-1][-1]!r} is a part of {path[0][0]!r}, and neither is a class or is "
                "inside one, so it could get no label."
            )
        kept = [name for name in classes if any(part.name == name for part in self.parts)]
        return kept[-1] if kept else classes[0]

    @cached_property
    def shown(self) -> Ints:
        """The class that each role is labelled as."""
        return np.array([self.classes.frame.index(self.class_of(role)) for role in self.roles])

    def name_of(self, path: Path) -> str:
        """The class or part that an object is by itself."""
        return next(name for name in path[-1] if name in self.observable)

    @cached_property
    def own_class(self) -> Ints:
        """The class that each role is by itself, or else the one that it is labelled as."""
        index = {name: n for n, name in enumerate(self.classes.names)}
        pairs = zip(self.roles, self.shown, strict=True)
        return np.array([index.get(self.name_of(role), shown) for role, shown in pairs])

    @cached_property
    def things(self) -> NDArray[np.bool_]:
        return np.array([self.observable[self.name_of(role)].thing for role in self.roles])

    @cached_property
    def related(self) -> NDArray[np.bool_]:
        """Whether objects in two roles could lie in one whole: (roles, roles)."""
        names = [*map(self.name_of, self.roles)]
        inside = np.zeros((len(self.whole_paths), len(names)), bool)
        for row, whole in zip(inside, self.whole_paths, strict=True):
            below = (role for role in self.roles if role[: len(whole)] == whole and role != whole)
            row[:] = np.isin(names, [*map(self.name_of, below)])
        return inside.T @ inside

    def is_a(self, name: str, path: Path) -> bool:
        """Whether a node itself has this name."""
        return any(member in path[-1] for member in self.members(name))

    def are(self, name: str) -> NDArray[np.bool_]:
        """The `paths` whose objects have this name. Rules about shapes go by this."""
        return np.array([self.is_a(name, path) for path in self.paths])

    def within(self, name: str) -> NDArray[np.bool_]:
        """The roles that have this name or lie in a whole that has. A class must be their label."""
        return self._within[[*map(self.names.index, self.members(name))]].max(axis=0)

    @cached_property
    def _within(self) -> NDArray[np.bool_]:
        """(names, roles)."""
        found = np.array([[name in sum(role, ()) for role in self.roles] for name in self.names])
        found[: len(self.classes)] = np.arange(len(self.classes))[:, None] == self.shown
        return found

    def images(self, labels: Frame) -> NDArray[np.bool_]:
        """The roles that evidence about each label supports: (labels, roles).

        Evidence of a pedestrian supports the pedestrian that is part of a cyclist, too.
        """
        itself = [[self.is_a(label, role) for role in self.roles] for label in labels]
        return np.array([self.within(label) for label in labels]) | itself

    def shown_as(self, labels: Frame) -> NDArray[np.bool_]:
        """The classes that each class or part can be labelled as: (labels, classes)."""
        shown = self.shown[:, None] == np.arange(len(self.classes))
        return np.array([self.within(label) for label in labels]) @ shown

    @cached_property
    def vocabulary(self) -> Classes:
        named = {self.name_of(role) for role in self.roles}
        members = tuple(one for name, one in self.observable.items() if name in named)
        inside = {name: frozenset(self.below(name) - {name}) for name in self.wholes}
        parts = frozenset(named - {*self.classes.names})
        return Vocabulary(members, inside, parts) if self.wholes else self.classes

    def whole_of(self, path: Path) -> Whole:
        return self.wholes[path[-1][-1]]

    def readings(
        self, options: Sequence[Sequence[Path]], complete: bool = True
    ) -> Iterator[tuple[Path, ...]]:
        """The ways to pick a path for each of some nodes, so that they are one whole's parts."""
        by_whole: dict[Path, list[list[Path]]] = defaultdict(lambda: [[] for _ in options])
        for n, paths in enumerate(options):
            for path in paths:
                by_whole[path[:-1]][n].append(path)
        for around, inside in by_whole.items():
            if not (around and all(inside)):
                continue
            whole, seen = self.whole_of(around), set()
            for slots in permutations(range(len(whole.slots)), len(options)):
                if complete and not {*range(len(whole.parts))} <= {*slots}:
                    continue
                pairs = zip(inside, slots, strict=True)
                fitting = ([p for p in paths if whole.slots[n] in p[-1]] for paths, n in pairs)
                for reading in product(*fitting):
                    if reading not in seen:
                        seen.add(reading)
                        yield reading

    def stray(self, path: Path) -> float:
        """The mass against a node that stands alone, though its path puts it in a whole."""
        if len(path) == 1:
            return 0.0
        whole = self.whole_of(path[:-1])
        return 0.0 if len(whole.parts) == 1 and whole.parts[0] in path[-1] else whole.mass


def describe(path: Path) -> str:
    return " of ".join(" as ".join(level[::-1]) for level in path[::-1])


def check_no_loop(symbols: Symbols, name: str, whole: Whole) -> None:
    for slot in whole.slots:
        if name in symbols.below(slot):
            raise ValueError(f"The grammar loops: {name!r} would be inside its own part {slot!r}.")
