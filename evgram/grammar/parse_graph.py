"""A parse graph: segments grouped into objects, and objects into wholes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from evgram.belief import Floats, Frame, Mass, Network
from evgram.belief.pooling import carry
from evgram.grammar.graph import Graph, first_of, measure_objects
from evgram.grammar.objects import Objects, Tree, leaves
from evgram.grammar.problem import Problem
from evgram.grammar.propagation import Beliefs, Evidence
from evgram.scene import Ints


class Node(NamedTuple):
    """A whole or an object in a parse tree, as `ParseGraph.tree` returns them."""

    name: str  #: the most plausible of the names that it can have
    mass: Mass  #: on those names: the grammar's wholes, or else its classes and parts
    segments: Ints  #: the terminals that it covers
    parts: tuple[Node, ...] = ()  #: none for an object

    def walk(self) -> Iterator[Node]:
        """Return an iterator over this node and all that are below it, each before its parts."""
        yield self
        for part in self.parts:
            yield from part.walk()

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.parts))})" if self.parts else self.name


@dataclass(frozen=True, eq=False, repr=False)
class ParseGraph:
    """Segments grouped into objects, and objects into wholes.

    What they are is not part of it: their names are the variables of its evidential network.

    Parameters
    ----------
    problem : Problem
        The grammar, the segments and their evidence.
    objects : (segments,) array of int
        Each segment's object, numbered from 0.
    wholes : sequence of tuple
        Each is the tuple of its parts. A part is an object's number, or another such tuple.
    """

    problem: Problem
    objects: Ints
    wholes: Sequence[Tree] = ()

    def __post_init__(self) -> None:
        objects = np.asarray(self.objects)
        object.__setattr__(self, "objects", objects)
        segments = len(self.problem.segments)
        if objects.shape != (segments,) or objects.min() < 0 or not np.bincount(objects).all():
            raise ValueError(f"Give each of the {segments} segments an object, numbered from 0.")
        parts = leaves(tuple(self.wholes))
        if len({*parts} & {*range(len(self))}) < len(parts):
            raise ValueError(f"The wholes must hold objects below {len(self)}, each at most once.")

    def __len__(self) -> int:
        return int(self.objects.max()) + 1

    def __repr__(self) -> str:
        wholes = f", in {len(self.wholes)} wholes" * bool(self.wholes)
        return f"ParseGraph({len(self)} objects of {len(self.objects)} segments{wholes})"

    @cached_property
    def priced(self) -> Objects:
        """What the rules make of the objects."""
        return Objects(self.problem, self.problem.graph.coarsen(self.objects))

    @property
    def graph(self) -> Graph:
        """One node for each object."""
        return self.priced.graph

    @cached_property
    def _measured(self) -> tuple[Floats, Floats]:
        return measure_objects(self.graph)

    @property
    def shapes(self) -> Floats:
        """Each object's scaled size, compactness, height, width and elevation: (objects, 5)."""
        return self._measured[0]

    @property
    def pairs(self) -> Ints:
        """The objects i < j that touch: (pairs, 2)."""
        return self.priced.pairs

    @property
    def relations(self) -> Floats:
        """The orientation, distance and topology of each of the `pairs`: (pairs, 3)."""
        return self._measured[1][self.priced.forward]

    @property
    def class_costs(self) -> Floats:
        """What each object costs by itself as each label of ``problem.frame``."""
        return self.priced.role_costs

    def subclasses(self, roles: Ints) -> list[str]:
        """Return the name of each object's most plausible subclass.

        Parameters
        ----------
        roles : (objects,) array of int
            What each object is, as an index into ``problem.frame``. The classes come first there.
        """
        symbols = self.problem.grammar.symbols
        allowed = symbols.role_of == np.asarray(roles)[:, None]
        best = np.where(allowed, self.priced.path_costs, np.inf).argmin(axis=1)
        return [symbols.paths[z][-1][-1] for z in best]

    def energy(self, roles: Ints) -> float:
        """Return −log pl of one labelling, which is an upper bound on the weight of conflict.

        Parameters
        ----------
        roles : (objects,) array of int
            As in `subclasses`. The parts of a whole must have roles in it.
        """
        return self.priced.energy(np.asarray(roles), self.wholes)

    def network(self) -> Network:
        """Return the evidential network, on "object 0", "subclass 0", "segment 0" and so on."""
        return Evidence(self.priced, self.objects, self.wholes).network()

    def propagate(self, f: int | None = 15) -> Beliefs:
        """Pass the evidence up to the objects and wholes, and back down to the segments.

        Small networks are solved by elimination. In large ones, each object pools the evidence of
        its segments and rules, and objects that touch pass messages.

        Parameters
        ----------
        f : int or None
            Each combination is cut to this many focal sets.

        Returns
        -------
        objects, segments : batch of mass functions
            The evidence about each one's class, given all the sources and all the rules.
        exact : bool
            Whether elimination was used.
        """
        return Evidence(self.priced, self.objects, self.wholes).propagate(f)

    def labelled(self, beliefs: Beliefs, groups: Ints | None = None) -> tuple[Ints, Ints]:
        """Return each segment's object in the result, and each of those objects' class.

        The parts of a whole that is a class become one object, if they have its label.

        Parameters
        ----------
        beliefs : tuple
            What `propagate` returned.
        groups : (segments,) array of int, optional
            The thing that a source sees each segment in, or 0. Things of one class that lie mostly
            in one group also become one object if they do not touch, as the two ends of a car
            behind a pole do.
        """
        classes, symbols = beliefs.objects.contour().argmax(axis=1), self.problem.grammar.symbols
        first, names = np.arange(len(self)), symbols.classes.names
        if groups is not None and groups.any():
            area = self.problem.segments.area
            shares = coo_array((area, (self.objects, groups))).toarray()
            group = shares.argmax(axis=1) * symbols.classes.things[classes]
            keys = np.where(group, group * len(names) + classes, -1 - first)
            ends = keys[self.pairs.T]  # objects that touch are two because the search split them
            keys = np.where(np.isin(keys, ends[0, ends[0] == ends[1]]), -1 - first, keys)
            first[:] = first_of(keys := np.unique(keys, return_inverse=True)[1], first)[keys]
        for whole, mass in beliefs.wholes.items():  # those inside others come first
            own = symbols.lineage(mass.frame.labels[mass.contour().argmax()])
            if joined := [o for o in leaves(whole) if names[classes[o]] in own]:
                first[np.isin(first, first[joined])] = first[joined].min()
        kept, number = np.unique(first, return_inverse=True)
        return number[self.objects], classes[kept]

    def tree(self, beliefs: Beliefs | None = None) -> list[Node]:
        """Return the `Node` of each whole and object that is in no other, by its first segment.

        Parameters
        ----------
        beliefs : optional
            What `propagate` returned. By default it is called.
        """
        beliefs, symbols = beliefs or self.propagate(), self.problem.grammar.symbols
        names = Frame(symbols.observable)
        itself = np.equal.outer([*map(symbols.name_of, symbols.roles)], names.labels)
        masses = carry(beliefs.roles, names, itself)
        members = np.split(
            np.argsort(self.objects, kind="stable"), np.bincount(self.objects).cumsum()
        )

        def node(tree: Tree) -> Node:
            mass = beliefs.wholes[tree] if isinstance(tree, tuple) else masses[tree]
            parts = tuple(map(node, tree)) if isinstance(tree, tuple) else ()
            covered = np.sort(np.concatenate([members[o] for o in leaves(tree)]))
            return Node(mass.frame.labels[mass.contour().argmax()], mass, covered, parts)

        free = {*range(len(self))} - {*leaves(tuple(self.wholes))}
        return sorted(map(node, [*self.wholes, *free]), key=lambda root: root.segments[0])
