"""The reversible jumps between parse graphs, as Swendsen-Wang cuts.

A sweep bonds neighbours of one object at random, and offers each resulting cluster every place
that it could go: any class as an object of its own, or any object that it touches. A whole object
that joins another is a merge; a part that leaves is a split; a part that goes over to a neighbour
is boundary competition. At temperature T, a parse graph is visited in proportion to exp(−E / T).

Objects are the connected runs of equal `owner`. All stuff of class c has the owner c, so its
objects part and fuse as they touch. Each thing has an owner of its own, and may not be cut in two
by a cluster that leaves. No parse graph is out of reach, as a thing can always be peeled.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.grammar.attributes import LENGTH, PERIMETER, code, relation, shape
from evgram.grammar.costs import ObjectCosts
from evgram.grammar.graph import Graph
from evgram.scene import Ints

NEVER = 40.0  # an event of probability exp(−NEVER) is not worth drawing


class State(NamedTuple):
    """A parse graph, changed in place, with scratch space. Each array has a row for each node."""

    label: Ints
    owner: Ints
    root: Ints  # one node of this node's object, while object rules are in use
    region: Floats  # at a root, its object's sums
    shared: Floats  # scratch: at a root, the sums of a boundary with its object
    seen: NDArray[np.bool_]  # scratch
    queue: Ints  # scratch
    touched: Ints  # scratch


def new_state(graph: Graph, label: Ints, owner: Ints) -> State:
    nodes = len(label)
    root, queue, touched = np.zeros((3, nodes), np.int64)
    sums = np.zeros_like(graph.region), np.zeros((nodes, graph.boundary.shape[1]))
    ids = label.astype(np.int64), owner.astype(np.int64)
    return State(*ids, root, *sums, np.zeros(nodes, bool), queue, touched)


@njit(cache=True)
def draw_clusters(
    graph: Graph, owner: Ints, bond: Floats, rng: np.random.Generator
) -> tuple[Ints, Ints, Ints]:
    """The cluster of each node, the nodes in order of cluster, and where each cluster begins."""
    nodes = len(owner)
    cluster, members = np.full(nodes, -1), np.empty(nodes, np.int64)
    bounds, count, end = np.zeros(nodes + 1, np.int64), 0, 0
    for seed in range(nodes):
        if cluster[seed] >= 0:
            continue
        cluster[seed], members[end], head, end = count, seed, end, end + 1
        while head < end:
            i, head = members[head], head + 1
            for e in range(graph.start[i], graph.start[i + 1]):
                j = graph.target[e]
                if cluster[j] < 0 and owner[j] == owner[i] and rng.random() < bond[e]:
                    cluster[j], members[end], end = count, j, end + 1
        count += 1
        bounds[count] = end
    return cluster, members, bounds[: count + 1]


@njit(cache=True)
def move_clusters(
    graph: Graph,
    state: State,
    things: NDArray[np.bool_],
    clusters: tuple[Ints, Ints, Ints],
    cut: Floats,
    temperature: float,
    rules: ObjectCosts,
    slack: float,
    rng: np.random.Generator,
) -> None:
    """Offer each cluster one jump. `cut` is −log(1 − bond) for each edge.

    The jump is drawn from the other places by their local cost, then accepted by Metropolis-
    Hastings in two stages. The first turns down a jump that is locally worse by more than `slack`,
    before the object `rules` are priced. Any positive slack is exact; 0 turns those rules off.
    """
    cluster, members, bounds = clusters
    label, owner, classes = state.label, state.owner, len(things)
    start, target, kind = graph.start, graph.target, graph.kind
    unary, inside, across = graph.unary, graph.inside, graph.across
    cost, place = np.empty(classes + len(label)), np.empty(classes + len(label), np.int64)
    seeds = np.empty(len(label) + len(target), np.int64)
    fresh = max(owner.max(), classes) + 1
    for n in range(len(bounds) - 1):
        first, last = bounds[n], bounds[n + 1]
        old_label, old_owner = label[members[first]], owner[members[first]]
        # Places 0 to classes − 1 are the classes. Those after are things, each by one of its nodes.
        count, current = classes, old_label
        for c in range(classes):
            cost[c] = 0
        for m in range(first, last):
            i = members[m]
            for c in range(classes):
                cost[c] += unary[i, c]
            for e in range(start[i], start[i + 1]):
                j, k = target[e], kind[e]
                if cluster[j] == cluster[i]:
                    for c in range(classes):
                        cost[c] += inside[k, c] / 2
                    continue
                d = p = label[j]
                for c in range(classes):
                    cost[c] += across[k, d, c]
                if things[d]:
                    p, place[count], cost[count] = classes, j, 0
                    while owner[place[p]] != owner[j]:
                        p += 1
                    count += p == count
                    current = p if owner[j] == old_owner else current
                cost[p] += inside[k, d] - across[k, d, d] + temperature * cut[e]
        rival = np.inf
        for p in range(count):
            cost[p] += cost[label[place[p]]] if p >= classes else 0
            rival = min(rival, cost[p]) if p != current else rival
        if rival - cost[current] - slack > NEVER * temperature:
            continue

        forward = _log_total(cost, count, current, temperature)
        chosen, left = current, rng.random()
        for p in range(count):
            if p != current and left >= 0 and -cost[p] / temperature - forward > -NEVER:
                chosen, left = p, left - np.exp(-cost[p] / temperature - forward)
        ratio = forward - _log_total(cost, count, chosen, temperature)
        early = np.sign(ratio) * max(abs(ratio) - slack / temperature, 0)
        if early < 0 and rng.random() >= np.exp(early):
            continue
        moving = members[first:last]
        if current >= classes and _cuts_in_two(graph, state, moving):
            continue
        new_label = label[place[chosen]] if chosen >= classes else chosen
        new_owner = (
            owner[place[chosen]] if chosen >= classes else fresh if things[chosen] else chosen
        )
        fresh += 1
        if not slack:
            _assign(label, owner, moving, new_label, new_owner)
            continue

        around = _affected(graph, owner, moving, new_owner, seeds)
        before = object_cost(graph, state, rules, around)
        _assign(label, owner, moving, new_label, new_owner)
        late = ratio - early - (object_cost(graph, state, rules, around) - before) / temperature
        if late < 0 and rng.random() >= np.exp(late):
            _assign(label, owner, moving, old_label, old_owner)
            _flood(graph, state, around)


@njit(cache=True, inline="always")
def _log_total(cost: Floats, count: int, skip: int, temperature: float) -> float:
    """log Σ exp(−cost / T) over the first `count` places but one."""
    lowest, total = np.inf, 0.0
    for p in range(count):
        lowest = min(lowest, cost[p]) if p != skip else lowest
    for p in range(count):
        if p != skip and cost[p] - lowest < NEVER * temperature:
            total += np.exp((lowest - cost[p]) / temperature)
    return np.log(total) - lowest / temperature


@njit(cache=True, inline="always")
def _assign(label: Ints, owner: Ints, nodes: Ints, new_label: int, new_owner: int) -> None:
    for i in nodes:
        label[i], owner[i] = new_label, new_owner


@njit(cache=True)
def _affected(graph: Graph, owner: Ints, moving: Ints, new_owner: int, out: Ints) -> Ints:
    """Nodes that touch every object which the move changes, splits or fuses."""
    count = 0
    for i in moving:
        out[count], count = i, count + 1
        for j in graph.target[graph.start[i] : graph.start[i + 1]]:
            if owner[j] == owner[i] or owner[j] == new_owner:
                out[count], count = j, count + 1
    return out[:count]


@njit(cache=True)
def _cuts_in_two(graph: Graph, state: State, leaving: Ints) -> bool:
    """Whether the rest of an object falls apart without these nodes."""
    rest = state.owner[leaving[0]]
    for i in leaving:
        state.owner[i] = -1
    rim = [j for i in leaving for j in graph.target[graph.start[i] : graph.start[i + 1]]]
    rim = [j for j in rim if state.owner[j] == rest]
    _flood(graph, state, np.array(rim))
    apart = False
    for j in rim:
        apart |= state.root[j] != state.root[rim[0]]
    for i in leaving:
        state.owner[i] = rest
    _flood(graph, state, leaving)
    return apart


@njit(cache=True)
def _flood(graph: Graph, state: State, seeds: Ints) -> Ints:
    """Find the root and the sums of each object that holds a seed. Return their nodes, in order."""
    queue, seen, end = state.queue, state.seen, 0
    for root in seeds:
        if seen[root]:
            continue
        seen[root], queue[end], head, end = True, root, end, end + 1
        state.region[root] = 0
        while head < end:
            i, head = queue[head], head + 1
            state.root[i] = root
            for s in range(graph.region.shape[1]):
                state.region[root, s] += graph.region[i, s]
            for e in range(graph.start[i], graph.start[i + 1]):
                j = graph.target[e]
                if state.owner[j] == state.owner[i]:
                    state.region[root, PERIMETER] -= graph.boundary[e, LENGTH]
                    if not seen[j]:
                        seen[j], queue[end], end = True, j, end + 1
    for i in queue[:end]:
        seen[i] = False
    return queue[:end]


@njit(cache=True)
def object_cost(graph: Graph, state: State, rules: ObjectCosts, seeds: Ints) -> float:
    """The cost of the shapes and relations of the objects that hold the seeds."""
    nodes, root, shared, done = _flood(graph, state, seeds), state.root, state.shared, state.seen
    total, count = 0.0, 0
    for n, i in enumerate(nodes):
        for e in range(graph.start[i], graph.start[i + 1]):
            other = root[graph.target[e]]
            if other != root[i] and not done[other]:
                state.touched[count] = other
                count += shared[other, LENGTH] == 0
                for s in range(shared.shape[1]):
                    shared[other, s] += graph.boundary[e, s]
        if n + 1 < len(nodes) and root[nodes[n + 1]] == root[i]:
            continue
        own, c = state.region[root[i]], state.label[i]  # this was the object's last node
        total += _shape_cost(rules, own, c)
        for other in state.touched[:count]:
            observed = relation(shared[other], own[PERIMETER], state.region[other, PERIMETER])
            for a, value in enumerate(observed):
                total += rules.relation[
                    a, code(rules.relation_cuts[a], value), c, state.label[other]
                ]
            shared[other] = 0
        done[root[i]], count = True, 0
    for i in nodes:
        done[i] = False
    return total


@njit(cache=True)
def _shape_cost(rules: ObjectCosts, sums: Floats, label: int) -> float:
    """The cost of a shape under the subclass that suits it best."""
    best, observed = np.inf, shape(sums)
    for z in range(len(rules.parent)):
        if rules.parent[z] == label:
            cost = rules.subclass[z]
            for a, value in enumerate(observed):
                cost += rules.shape[a, code(rules.shape_cuts[a], value), z]
            best = min(best, cost)
    return best


@njit(cache=True)
def local_cost(graph: Graph, label: Ints, owner: Ints) -> float:
    """The cost of every node and edge: the energy without the object rules."""
    total = 0.0
    for i in range(len(label)):
        total += graph.unary[i, label[i]]
    for e in range(len(graph.source)):
        i, j, k = graph.source[e], graph.target[e], graph.kind[e]
        if i < j:
            joined = owner[i] == owner[j]
            total += graph.inside[k, label[i]] if joined else graph.across[k, label[j], label[i]]
    return total
