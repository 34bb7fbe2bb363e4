"""A parse graph, its evidential network, and belief propagation (Bordes 4.1)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evgram.belief import Batch, Consonant, Discount, Floats, Frame, Mass, MassBatch, ProductFrame
from evgram.belief.checks import TotalConflictError
from evgram.belief.network import Network, elimination_order, pass_messages
from evgram.grammar.attributes import codes
from evgram.grammar.energy import IMPOSSIBLE, ObjectCosts, edge_costs, look_up, object_costs
from evgram.grammar.graph import Graph, measure_objects
from evgram.grammar.rules import Grammar
from evgram.scene import Ints, Segments

MAX_EXACT_SEGMENTS = 40  # past either limit, propagation passes messages
MAX_EXACT_FRAME = 2**16
MAX_MESSAGE_COST = 600.0  # so that exp(−cost) stays above 0 in floating point


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """What `search` solves.

    Parameters
    ----------
    grammar : Grammar
        The rules.
    segments : Segments
        The terminals of the parse.
    evidence : batch of mass functions
        One for each segment, on the grammar's classes.
    """

    grammar: Grammar
    segments: Segments
    evidence: Batch

    def __post_init__(self) -> None:
        if self.evidence.frame != self.frame or len(self.evidence) != len(self.segments):
            raise ValueError(
                f"The evidence must be {len(self.segments)} mass functions on {self.frame}; "
                f"got {len(self.evidence)} on {self.evidence.frame}."
            )

    @property
    def frame(self) -> Frame:
        """The grammar's classes, as a frame of discernment."""
        return self.grammar.classes.frame

    @property
    def composition(self) -> Discount:
        """What "a segment has its object's class" does to evidence that passes between them."""
        return Discount(self.grammar.weights.composition)

    @cached_property
    def rules(self) -> ObjectCosts:
        """The rules about whole objects, as tables of cost."""
        return object_costs(self.grammar)

    @cached_property
    def graph(self) -> Graph:
        """The graph of the segments, with the cost of each class at each node and edge."""
        cost = -self.composition.log_contour(self.evidence.contour())
        # A class that the rules forbid outright is kept from the search's start.
        cost[:, self.rules.by_class(self.rules.subclass) >= IMPOSSIBLE] = IMPOSSIBLE
        unary = np.minimum(cost, IMPOSSIBLE)
        return Graph.of(self.segments).priced(unary, *edge_costs(self.grammar))


class Beliefs(NamedTuple):
    """The masses after bottom-up and top-down propagation."""

    objects: MassBatch
    segments: MassBatch | Consonant
    exact: bool


@dataclass(frozen=True, eq=False, repr=False)
class ParseGraph:
    """Segments grouped into objects.

    The classes are not part of it: they are the variables of its evidential network. Each rule
    enters that network as the consonant mass function of its contour, given what was observed.
    Rules on the same variables are combined first, by multiplying their contours.

    Parameters
    ----------
    problem : Problem
        The grammar, the segments and their evidence.
    objects : (segments,) array of int
        Each segment's object, numbered from 0.
    """

    problem: Problem
    objects: Ints

    def __post_init__(self) -> None:
        objects = np.asarray(self.objects)
        object.__setattr__(self, "objects", objects)
        segments = len(self.problem.segments)
        if objects.shape != (segments,) or objects.min() < 0 or not np.bincount(objects).all():
            raise ValueError(f"Give each of the {segments} segments an object, numbered from 0.")

    def __len__(self) -> int:
        return int(self.objects.max()) + 1

    def __repr__(self) -> str:
        return f"ParseGraph({len(self)} objects of {len(self.objects)} segments)"

    @cached_property
    def graph(self) -> Graph:
        """One node for each object."""
        return self.problem.graph.coarsen(self.objects)

    @cached_property
    def _measured(self) -> tuple[Floats, Floats]:
        return measure_objects(self.graph)

    @property
    def shapes(self) -> Floats:
        """Each object's size, compactness, height, width and elevation: (objects, 5)."""
        return self._measured[0]

    @property
    def pairs(self) -> Ints:
        """The objects i < j that touch: (pairs, 2)."""
        return np.column_stack([self.graph.source, self.graph.target])[self._forward]

    @property
    def relations(self) -> Floats:
        """The orientation, distance and topology of each of the `pairs`: (pairs, 3)."""
        return self._measured[1][self._forward]

    @property
    def _forward(self) -> Ints:
        return np.flatnonzero(self.graph.source < self.graph.target)

    @cached_property
    def subclass_costs(self) -> Floats:
        """The cost of the specification and shape rules: (objects, subclasses)."""
        rules = self.problem.rules
        return rules.subclass + look_up(rules.shape, codes(rules.shape_cuts, self.shapes))

    @cached_property
    def class_costs(self) -> Floats:
        """The cost of an object's segments, inner edges and best subclass: (objects, classes)."""
        return self.graph.unary + self.problem.rules.by_class(self.subclass_costs)

    @cached_property
    def pair_costs(self) -> Floats:
        """The cost of each pair's boundary and relation: (pairs, class of i, class of j)."""
        rules, across = self.problem.rules, self.graph.across
        boundary = self.graph.contacts()[self._forward] @ across.reshape(len(across), -1)
        boundary = boundary.reshape(-1, *across.shape[1:]).mT
        return boundary + look_up(rules.relation, codes(rules.relation_cuts, self.relations))

    def subclasses(self, classes: Ints) -> list[str]:
        """Return the name of each object's most plausible subclass.

        Parameters
        ----------
        classes : (objects,) array of int
            The class of each object.
        """
        allowed = self.problem.rules.parent == np.asarray(classes)[:, None]
        names = self.problem.grammar.subclass_frame.labels
        return [names[z] for z in np.where(allowed, self.subclass_costs, np.inf).argmin(axis=1)]

    def energy(self, classes: Ints) -> float:
        """Return −log pl of one labelling, which is an upper bound on the weight of conflict.

        Parameters
        ----------
        classes : (objects,) array of int
            The class of each object.
        """
        classes = np.asarray(classes)
        pairs = self.pair_costs[np.arange(len(self.pairs)), *classes[self.pairs.T]]
        return float(self.class_costs[np.arange(len(self)), classes].sum() + pairs.sum())

    def network(self) -> Network:
        """Return the evidential network, on "object 0", "subclass 0", "segment 0" and so on."""
        problem, frame = self.problem, self.problem.frame
        subclasses = problem.grammar.subclass_frame
        kind_of = np.where(np.eye(len(frame))[:, problem.rules.parent], 0, np.inf)
        same = np.where(np.eye(len(frame)), 0, np.inf)
        edges_only = problem.graph._replace(unary=0 * problem.graph.unary).coarsen(self.objects)
        masses = []
        for o in range(len(self)):
            node, kind = {f"object {o}": frame}, {f"subclass {o}": subclasses}
            masses.append(_rule(node, edges_only.unary[o]))
            masses += [_rule(node | kind, kind_of), _rule(kind, self.subclass_costs[o])]
        for s, o in enumerate(self.objects):
            part_of = _rule({f"object {o}": frame, f"segment {s}": frame}, same)
            masses += [
                part_of.discount(reliability=problem.composition.reliability),
                problem.evidence[s].on(f"segment {s}"),
            ]
        for (i, j), cost in zip(self.pairs, self.pair_costs, strict=True):
            masses.append(_rule({f"object {i}": frame, f"object {j}": frame}, cost))
        return Network(masses)

    def propagate(self, f: int | None = 15) -> Beliefs:
        """Pass the evidence up to the objects, and back down to the segments.

        Small networks are solved by elimination. In large ones, an object's segments are pooled by
        their contours, objects pass messages, and each segment then gets the consonant mass
        function of its own contour times its object's.

        Parameters
        ----------
        f : int or None
            Each combination is cut to this many focal sets.

        Returns
        -------
        objects, segments : batch of mass functions
            The evidence about each one's class, given all the sources and all the rules.
        exact : bool
            Whether elimination was used, so that only `f` approximates.
        """
        frame = self.problem.frame
        if (stuck := self.class_costs.min(axis=1) >= IMPOSSIBLE).any():
            raise TotalConflictError(f": certain rules leave object {stuck.argmax()} no class")
        if len(self.objects) <= MAX_EXACT_SEGMENTS and self._largest_frame() <= MAX_EXACT_FRAME:
            network = self.network()
            objects = [network.marginal(f"object {o}", f) for o in range(len(self))]
            segments = [network.marginal(f"segment {s}", f) for s in range(len(self.objects))]
            return Beliefs(MassBatch.stack(objects), MassBatch.stack(segments), exact=True)
        unary, pairwise = _contours(self.class_costs), _contours(self.pair_costs)
        pooled = MassBatch.stack(pass_messages(frame, unary, self.pairs, pairwise, f))
        # What comes down to a segment leaves out what it sent up.
        with np.errstate(divide="ignore"):
            context = np.log(pooled.contour())[self.objects] + self.problem.graph.unary
            contour = Consonant.from_log(frame, context).contour()
            down = self.problem.composition.log_contour(contour)
            posterior = down + np.log(self.problem.evidence.contour())
        return Beliefs(pooled, Consonant.from_log(frame, posterior), exact=False)

    def _largest_frame(self) -> int:
        sizes = dict.fromkeys(map(str, range(len(self))), len(self.problem.frame))
        order = elimination_order(self.pairs.astype(str).tolist(), sizes)
        return max(size for _, size in order) * len(self.problem.frame)  # one variable is kept


def _rule(variables: dict[str, Frame], cost: Floats) -> Mass:
    """The consonant mass function with the contour exp(−cost). Its conflict is kept as a weight."""
    frame = ProductFrame(variables)
    focal = Mass.consonant(frame, np.exp(cost.min() - cost)).focal
    return Mass.from_bits(frame, focal, float(cost.min()))


def _contours(costs: Floats) -> Floats:
    """exp(−cost) for each row, scaled to a highest value of 1."""
    costs = costs - costs.min(axis=tuple(range(1, costs.ndim)), keepdims=True)
    return np.where(costs < IMPOSSIBLE / 2, np.exp(-np.minimum(costs, MAX_MESSAGE_COST)), 0)
