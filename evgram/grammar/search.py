"""The search for the best parse graph, by simulated annealing and graph cuts (Bordes 4.3)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evgram.belief import Floats, TotalConflictError
from evgram.belief.pooling import CERTAIN
from evgram.grammar import moves
from evgram.grammar.attributes import COUNT
from evgram.grammar.energy import ObjectCosts
from evgram.grammar.expansion import expand
from evgram.grammar.graph import Graph, first_of
from evgram.grammar.moves import Clusters, local_cost, move_clusters, object_cost
from evgram.grammar.objects import Objects, Tree, leaves, renumbered
from evgram.grammar.parse_graph import ParseGraph
from evgram.grammar.problem import Problem
from evgram.grammar.propagation import MAX_EXACT_SEGMENTS
from evgram.grammar.wholes import Composer
from evgram.scene import Ints, components, sum_by

FEW_SEGMENTS = 200  # up to this many, every rule is evaluated at every move of a segment
MAX_PARTS = 1200  # the time to evaluate the object rules grows with the square of their number
LENIENT = 0.1  # what a part in no whole costs each segment, until the search forms wholes
SEGMENTS_A_ROUND = 3.6  # about so many nodes become one in each round of `Graph.parts`

# The temperature, from the share t of the run that has passed and the first and last ones.
SCHEDULES: dict[str, Callable[[Floats, float, float], Floats]] = {
    "geometric": lambda t, hot, cold: hot * (cold / hot) ** t,
    "linear": lambda t, hot, cold: hot + (cold - hot) * t,
    "logarithmic": lambda t, hot, cold: hot / (1 + (hot / cold - 1) * np.log1p(9 * t) / np.log(10)),
}

# The probability that an edge holds a cluster together. Each move has its own size of cluster.
BONDS: dict[str, Callable[[Floats], Floats]] = {
    "merge": lambda affinity: 0.98 * affinity**0.1,
    "split": lambda affinity: 0.7 * affinity,
    "compete": lambda affinity: 0.3 * affinity,
}


@dataclass(frozen=True)
class Annealing:
    """The settings of the search.

    Parameters
    ----------
    sweeps : int
        Each sweep offers every part one move. A quarter as many come first, on single segments.
    hot, cold : float
        The first and last temperatures. Equal values hold the temperature fixed.
    schedule : {"linear", "geometric", "logarithmic"}
        How the temperature falls.
    merge, split, compete : float
        How often each kind of move is made, relative to the others.
    criterion : {"bound", "conflict"}
        ``"conflict"`` minimises the weight of conflict, as the paper does, and takes up to 40
        segments. ``"bound"`` minimises an upper bound on it, which is a sum of local terms.
    seed : int
        The same settings and seed give the same parse on the same machine.
    cuts : bool
        Whether graph cuts end the round on single segments. The paper has annealing alone.
    """

    sweeps: int = 40
    hot: float = 0.8
    cold: float = 0.05
    schedule: str = "linear"
    merge: float = 1.0
    split: float = 2.0
    compete: float = 3.0
    criterion: Literal["bound", "conflict"] = "bound"
    seed: int = 0
    cuts: bool = True

    def __post_init__(self) -> None:
        if self.schedule not in SCHEDULES:
            raise ValueError(f"Unknown schedule {self.schedule!r}. Choose from {list(SCHEDULES)}.")
        if self.criterion not in ("bound", "conflict"):
            raise ValueError(f"Unknown criterion {self.criterion!r}. Choose 'bound' or 'conflict'.")
        if self.sweeps < 1 or self.seed < 0:
            raise ValueError(f"Need sweeps ≥ 1 and seed ≥ 0; got {self.sweeps} and {self.seed}.")
        if not 0 < self.cold <= self.hot < np.inf:
            raise ValueError(f"Need 0 < cold ≤ hot; got cold={self.cold} and hot={self.hot}.")
        mix = self.merge, self.split, self.compete
        if not (min(mix) >= 0 and sum(mix) > 0):
            raise ValueError(f"The shares of the moves must be ≥ 0 and not all 0; got {mix}.")

    def _steps(self) -> Iterator[tuple[str, float]]:
        """The move and the temperature of each sweep.

        The moves take turns by their shares. Merging counts double at the start, when regions are
        many. That depends on the sweep's number: counting the regions would bias the chain.
        """
        elapsed = np.linspace(0, 1, self.sweeps)
        due = np.zeros(len(BONDS))
        for t, temperature in zip(
            elapsed, SCHEDULES[self.schedule](elapsed, self.hot, self.cold), strict=True
        ):
            shares = np.array([self.merge * (2 - t), self.split, self.compete])
            due += shares / shares.sum()
            turn = due.argmax()
            due[turn] -= 1
            yield list(BONDS)[turn], float(temperature)


class Sweep(NamedTuple):
    """Where a chain stands after one sweep, or at its start."""

    move: str  # a key of `BONDS`, "start", "expand" or "assemble"
    temperature: float
    energy: float
    labels: Ints  # (nodes,) classes, or within a `Chain`, roles
    objects: Ints  # (nodes,) numbered from 0


Watch = Callable[[Sweep], None]  # it may raise an exception to stop the search


class Chain:
    """A Markov chain on the parse graphs of `graph`. It starts from these labels.

    Adjacent stuff of one class is one object, and things start apart unless `joined` gives them one
    number. With `object_rules` off, only nodes and edges cost.
    """

    def __init__(
        self,
        graph: Graph,
        things: NDArray[np.bool_],
        rules: ObjectCosts,
        label: Ints,
        seed: int = 0,
        object_rules: bool = True,
        joined: Ints | None = None,
    ) -> None:
        self.graph, self.things, self.rules = graph, things, rules
        joined = np.arange(len(label)) if joined is None else joined
        owner = np.where(things[label], len(things) + joined, label)
        self.state = moves.new_state(graph, rules, label, owner)
        self.rng = np.random.default_rng(seed)
        self.best: tuple[Ints, Ints, list[Tree]] = label, owner, []  # roles, owners and wholes
        self.wholes: list[Tree] = []  # with one node standing for each object
        self._slack = rules.most / 2 * object_rules
        self._enclosed = graph.enclosed()
        once, self._edges = graph.pairs()
        bonds = {move: bond(graph.affinity) for move, bond in BONDS.items()}
        self._bond = {move: bond[once] for move, bond in bonds.items()}
        self._cut = {move: -np.log1p(-bond) for move, bond in bonds.items()}
        room = len(things) + len(label) + len(graph.target)
        self._scratch = np.empty(room), np.empty(room, np.int64), np.empty(room, np.int64)
        if self._slack.any():
            self.energy()  # finds every object's root

    def sweep(self, move: str, temperature: float) -> None:
        """Draw clusters for one kind of move, and offer each of them a jump."""
        self.jump(self.clusters(move), move, temperature)

    def clusters(self, move: str) -> Clusters:
        return moves.draw_clusters(self._edges, self.state.owner, self._bond[move], self.rng)

    def jump(self, clusters: Clusters, move: str, temperature: float) -> None:
        fresh = max(int(self.state.owner.max()), len(self.things)) + 1
        where = self.graph, self.state, self.things, clusters, self._enclosed, self._cut[move]
        # Whole objects are few, and the object rules have the most to gain from moving them.
        slack = 4 * self._slack if move == "merge" else self._slack
        luck = self.rng.standard_exponential((len(clusters.bounds) - 1, 3))
        move_clusters(*where, float(temperature), self.rules, slack, fresh, luck, self._scratch)

    def energy(self) -> float:
        """−log pl of the present parse graph and its classes."""
        energy = local_cost(self.graph, self.state.label, self.state.owner)
        if self._slack.any():
            everything = np.arange(len(self.state.label))
            energy += object_cost(self.graph, self.state, self.rules, everything)
        return energy

    def run(self, annealing: Annealing) -> Iterator[tuple[str, float]]:
        """Follow a schedule. Yield the move and temperature at the start and after each sweep."""
        yield "start", annealing.hot
        for step in annealing._steps():
            self.sweep(*step)
            yield step

    def report(self, move: str, temperature: float, energy: float) -> Sweep:
        objects = self.graph.components(self.state.owner)
        return Sweep(move, temperature, energy, self.state.label.copy(), objects)

    def anneal(self, annealing: Annealing, watch: Watch | None = None) -> list[float]:
        """Run a schedule, and return the energies. The best state on the way is left in `best`."""
        energies, lowest = [], np.inf
        for step in self.run(annealing):
            energies.append(self.energy())
            if watch:
                watch(self.report(*step, energies[-1]))
            if energies[-1] < lowest:
                lowest = energies[-1]
                self.best = self.state.label.copy(), self.state.owner.copy(), self.wholes
        return energies


class WholeChain(Chain):
    """A Markov chain on parse trees. Each sweep also offers to form wholes and to dissolve them.

    `parts` gives each segment its node in `graph`. It starts from these roles and owners.
    """

    def __init__(
        self, problem: Problem, parts: Ints, graph: Graph, label: Ints, owner: Ints, seed: int = 0
    ) -> None:
        doubts = sum_by(parts, problem.doubt, len(label))

        @lru_cache(maxsize=8)  # a cold sweep often leaves the objects as they were
        def price(numbers: bytes) -> tuple[Objects, Floats]:
            priced = Objects(problem, graph.coarsen(objects := np.frombuffer(numbers, int)))
            return priced, sum_by(objects, doubts, len(priced.counts)) / priced.counts[:, None]

        self._price = price
        self._added = 0.0  # to the energy, by the wholes
        rules = problem.rules._replace(ruled=np.ones(len(problem.frame), bool))
        super().__init__(graph, problem.grammar.symbols.things, rules, label, seed)
        self.state.owner[:], self._slack = owner, self._slack + 0.5  # a slack of 0 ignores wholes
        self.compose(Composer.assemble)

    def sweep(self, move: str, temperature: float) -> None:
        super().sweep(move, temperature)
        self.compose(lambda composer: composer.sweep(temperature))

    def run(self, annealing: Annealing) -> Iterator[tuple[str, float]]:
        yield from super().run(annealing)
        self.compose(Composer.assemble)  # a cold sweep can still dissolve a faint whole
        yield "assemble", 0.0

    def compose(self, step: Callable[[Composer], None]) -> None:
        """Hand the present objects to a `Composer` for one step, and take its wholes back."""
        state, objects = self.state, self.graph.components(self.state.owner)
        (priced, doubt), roles = self._price(objects.tobytes()), first_of(objects, state.label)
        step(composer := Composer(priced, doubt, roles, renumbered(self.wholes, objects), self.rng))
        forest, numbers = composer.forest(), np.arange(len(roles))
        state.label[:] = roles[objects]
        state.owner[:] = np.where(self.things[roles], len(self.things) + numbers, roles)[objects]
        state.held[:] = np.isin(objects, leaves(tuple(forest)))
        self.wholes = renumbered(forest, first_of(objects, np.arange(len(objects))))
        self._added = priced.energy(roles, forest) - priced.energy(roles)
        super().energy()  # finds every object's root

    def energy(self) -> float:
        return super().energy() + self._added


class ConflictChain(Chain):
    """A Markov chain on partitions, whose energy is any function of the partition.

    With one class and no costs, a jump is reversible for the uniform distribution on partitions.
    That makes it a symmetric proposal, to accept or refuse on the change of energy alone.
    """

    def __init__(
        self, graph: Graph, rules: ObjectCosts, weight: Callable[[Ints], float], seed: int = 0
    ) -> None:
        nodes, kinds = len(graph.unary), len(graph.inside)
        flat = graph.priced(np.zeros((nodes, 1)), np.zeros((kinds, 1)), np.zeros((kinds, 1, 1)))
        self._weight = cache(lambda objects: weight(np.array(objects)))
        label = np.zeros(nodes, int)
        super().__init__(flat, np.ones(1, bool), rules, label, seed, object_rules=False)

    def energy(self) -> float:
        numbers: dict[int, int] = {}
        owners = self.state.owner.tolist()
        return self._weight(tuple(numbers.setdefault(owner, len(numbers)) for owner in owners))

    def sweep(self, move: str, temperature: float) -> None:
        clusters = self.clusters(move)
        for n in range(len(clusters.bounds) - 1):
            before, owner = self.energy(), self.state.owner.copy()
            self.jump(clusters._replace(bounds=clusters.bounds[n : n + 2]), move, temperature)
            if self.energy() > before + temperature * self.rng.exponential():
                self.state.owner[:] = owner


def lenient(problem: Problem, graph: Graph) -> Graph:
    """The graph in which a part costs little for being in no whole, so that parts can be found."""
    if not problem.strays.any():
        return graph
    waived = np.outer(graph.region[:, COUNT], np.maximum(problem.strays - LENIENT, 0))
    return graph._replace(unary=graph.unary - waived)


def propose(problem: Problem, annealing: Annealing, watch: Watch | None = None) -> Chain:
    """Anneal under the segment rules alone, from each segment's own best class.

    Things that touch are not told apart.
    """
    graph, stuff = lenient(problem, problem.graph), np.zeros(len(problem.frame), bool)
    if problem.links is not None:  # two things that touch are no reason for another class
        twins = np.diagonal(graph.across, axis1=1, axis2=2)
        apart = np.where(problem.grammar.symbols.things, twins, np.inf)
        graph = graph._replace(inside=np.minimum(graph.inside, apart))
    label = graph.unary.argmin(axis=1)
    chain = Chain(graph, stuff, problem.rules, label, annealing.seed, object_rules=False)
    for step in chain.run(annealing):
        if watch:
            watch(chain.report(*step, chain.energy()))
    return chain


def settle(problem: Problem, annealing: Annealing, watch: Watch | None = None) -> Chain:
    """Run `propose`, and then graph cuts, which relabel large regions faster than annealing."""
    chain = propose(problem, annealing, watch)
    if not annealing.cuts:
        return chain
    graph = chain.graph
    tables, diagonal = graph.across.copy(), np.arange(len(problem.frame))
    tables[:, diagonal, diagonal] = graph.inside
    once, edges = graph.pairs()
    costs = graph.unary, edges[:, ::-1], tables, graph.kind[once], np.ones(len(edges))
    chain.state.label[:] = chain.state.owner[:] = expand(chain.state.label, *costs)
    if watch:
        watch(chain.report("expand", 0.0, chain.energy()))
    return chain


def _proposed(problem: Problem, label: Ints) -> Ints:
    """Number the runs of one label that the sources' links hold together. The rest get −1."""
    if problem.links is None:
        return np.full(len(label), -1)
    edges = problem.segments.edges
    held = edges[np.equal(*label[edges.T]) & (problem.links > 0)]
    linked = np.bincount(held.ravel(), minlength=len(label)) > 0
    return np.where(linked, components(len(label), held), -1)


def search(
    problem: Problem,
    annealing: Annealing | None = None,
    f: int | None = 15,
    watch: Watch | None = None,
) -> tuple[ParseGraph, list[float]]:
    """Find the parse graph of least conflict.

    Evaluating shapes and relations takes a pass over each object that a move changes. So in a
    large scene the segments first settle under the rules about edges. Then parts of about 13
    segments move under all the rules, starting half as hot. If the grammar has wholes, a last round
    forms and dissolves them.

    Parameters
    ----------
    problem : Problem
        The grammar, the segments and their evidence, such as ``parse.graph.problem``.
    annealing : Annealing, optional
        The schedule, the mix of moves and the seed.
    f : int or None
        The limit on focal sets, for the criterion ``"conflict"``.
    watch : callable, optional
        Called after every sweep with its `move`, `temperature` and `energy`, and each segment's
        `labels` and `objects`. The graph cuts count as one sweep, with the move ``"expand"``.

    Returns
    -------
    graph : ParseGraph
        The best one that the search met.
    energies : list of float
        The criterion after each sweep of the last round.
    """
    annealing, graph, symbols = annealing or Annealing(), problem.graph, problem.grammar.symbols
    if annealing.criterion == "conflict":
        return _least_conflict(problem, annealing, f, watch)
    parts: Ints = np.arange(len(problem.segments))
    label: Ints = lenient(problem, graph).unary.argmin(axis=1)
    brief = -(-annealing.sweeps // 4)

    def by_segment(sweep: Sweep) -> None:
        labels = symbols.shown[sweep.labels[parts]]
        if watch:
            watch(sweep._replace(labels=labels, objects=sweep.objects[parts]))

    joined = None
    if many := len(parts) > FEW_SEGMENTS:
        first = settle(problem, replace(annealing, sweeps=brief), watch and by_segment)
        label = first.state.label
        if not (symbols.things.any() or problem.rules.most.any() or symbols.wholes):
            return ParseGraph(problem, graph.components(label)), [first.energy()]
        rounds = max(2, math.ceil(math.log(len(parts) / MAX_PARTS, SEGMENTS_A_ROUND)))
        proposed = _proposed(problem, label)
        parts, graph = graph.parts(np.where(proposed < 0, -1 - label, proposed), rounds)[-1]
        label, proposed = first_of(parts, label), first_of(parts, proposed)
        joined = graph.components(np.where(proposed < 0, -1 - np.arange(len(label)), proposed))
        annealing = replace(annealing, hot=(annealing.hot + annealing.cold) / 2)
    elif symbols.wholes:  # a whole holds its parts still, so they need good outlines first
        label = settle(problem, replace(annealing, sweeps=brief)).state.label
    start = lenient(problem, graph), symbols.things, problem.rules, label
    chain = Chain(*start, annealing.seed, joined=joined)
    energies = chain.anneal(annealing, watch and by_segment)
    if symbols.wholes:
        chain = WholeChain(problem, parts, graph, *chain.best[:2], annealing.seed)
        last = replace(annealing, sweeps=brief, hot=(annealing.hot + annealing.cold) / 2)
        energies = chain.anneal(last if many else annealing, watch and by_segment)
    _, owner, wholes = chain.best
    objects = graph.components(owner)
    return ParseGraph(problem, objects[parts], renumbered(wholes, objects)), energies


def _least_conflict(
    problem: Problem, annealing: Annealing, f: int | None, watch: Watch | None
) -> tuple[ParseGraph, list[float]]:
    if len(problem.segments) > MAX_EXACT_SEGMENTS or problem.grammar.wholes:
        raise ValueError(
            f"The criterion 'conflict' takes up to {MAX_EXACT_SEGMENTS} segments, and no wholes. "
            "Use 'bound', or crop the scene."
        )

    def weight(objects: Ints) -> float:
        try:
            return ParseGraph(problem, objects).network().conflict_weight(f)
        except TotalConflictError:
            return CERTAIN

    chain = ConflictChain(problem.graph, problem.rules, weight, annealing.seed)
    energies = chain.anneal(annealing, watch)
    return ParseGraph(problem, problem.graph.components(chain.best[1])), energies
