"""The reversible jumps between parse graphs, as Swendsen-Wang cuts.

A sweep bonds neighbours of one object at random, and offers each resulting cluster every place
that it could go: any class as an object of its own, or any object that it touches. A whole object
that joins another is a merge; a part that leaves is a split; a part that goes over to a neighbour
is boundary competition. At temperature T, a parse graph is visited in proportion to exp(−E / T).

Objects are the connected runs of equal `owner`. All stuff of class c has the owner c, so its
objects part and fuse as they touch. Each thing has an owner of its own, and may not be cut in two
by a cluster that leaves. No parse graph is out of reach, as a thing can always be peeled.
An object that is part of a whole is left as it is: `wholes` has the moves that set it free.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from evgram.belief import Floats
from evgram.grammar.attributes import COUNT, LENGTH, PERIMETER, of_pair, of_region
from evgram.grammar.energy import EACH, ONCE, ObjectCosts
from evgram.grammar.graph import Graph
from evgram.kernels import kernel
from evgram.scene import Ints, components

NEGLIGIBLE = 25.0  # an event of probability exp(−NEGLIGIBLE) is not worth drawing


class State(NamedTuple):
    """A parse graph, changed in place, with scratch space. Each array has a row for each node."""

    label: Ints
    owner: Ints
    held: NDArray[np.bool_]  # whether its object is part of a whole
    root: Ints  # one node of this node's object, while object rules are in use
    region: Floats  # at a root, its object's sums
    shared: Floats  # scratch: at a root, the sums of a boundary with its object
    seen: NDArray[np.bool_]  # scratch
    queue: Ints  # scratch
    touched: Ints  # scratch
    codes: Ints  # scratch: a row for each attribute of shapes


class Clusters(NamedTuple):
    cluster: Ints  # of each node
    members: Ints  # the nodes in order of cluster
    bounds: Ints  # where each cluster begins


def is_compiled() -> bool:
    """Whether Numba has stored this module's machine code since it was installed or edited."""
    stored = Path(move_clusters.stats.cache_path or "").glob("moves.move_clusters-*.nbi")
    return any(path.stat().st_mtime >= Path(__file__).stat().st_mtime for path in stored)


def new_state(graph: Graph, rules: ObjectCosts, label: Ints, owner: Ints) -> State:
    nodes = len(label)
    root, queue, touched = np.zeros((3, nodes), np.int64)
    sums = np.zeros_like(graph.region), np.zeros((nodes, graph.boundary.shape[1]))
    ids = label.astype(np.int64), owner.astype(np.int64)
    held, seen = np.zeros((2, nodes), bool)
    return State(
        *ids, held, root, *sums, seen, queue, touched, np.zeros(len(rules.shape), np.int64)
    )


def draw_clusters(edges: Ints, owner: Ints, bond: Floats, rng: np.random.Generator) -> Clusters:
    """`bond` is the probability that each of the edges (n, 2) holds, if it is within an object."""
    held = edges.take(np.flatnonzero(rng.random(len(bond)) < bond), axis=0)
    cluster = components(len(owner), held, owner)
    bounds = np.cumulative_sum(np.bincount(cluster), include_initial=True)
    small = cluster.astype(np.min_scalar_type(len(bounds)))  # NumPy sorts those in linear time
    return Clusters(cluster, np.argsort(small, stable=True), bounds)


@kernel()
def move_clusters(
    graph: Graph,
    state: State,
    things: NDArray[np.bool_],
    clusters: Clusters,
    enclosed: Floats,
    cut: Floats,
    temperature: float,
    rules: ObjectCosts,
    slacks: Floats,
    fresh: int,
    luck: Floats,
    scratch: tuple[Floats, Ints, Ints],
) -> None:
    """Offer each cluster one jump.

    `enclosed` is each node's cost deep inside an object, and `cut` is −log(1 − bond) for each edge.
    No owner is as high as `fresh`. Each `scratch` array has room for all classes, nodes and edges.
    `luck` has three standard exponential draws for each cluster.

    The jump is drawn from the other places by their local cost, then accepted by Metropolis-
    Hastings in two stages. The first turns down a jump that is locally worse by more than a slack,
    before the object `rules` are priced. `slacks` has one part for the cluster, and one for each of
    its segments. Any positive slack is exact. 0 turns those rules off, as it is between two roles
    that they do not concern.
    """
    (cluster, members, bounds), (cost, place, seeds) = clusters, scratch
    label, owner, classes = state.label, state.owner, len(things)
    start, target, span, kind = graph.start, graph.target, graph.span, graph.kind
    inside, across = graph.inside, graph.across
    for n in range(len(bounds) - 1):
        first, last = bounds[n], bounds[n + 1]
        old_label, old_owner = label[members[first]], owner[members[first]]
        # The first places are the classes. The rest are adjacent things, each named by one node.
        count, current, slack = classes, old_label, slacks[ONCE]
        for c in range(classes):
            cost[c] = 0
        for m in range(first, last):
            i = members[m]
            slack += slacks[EACH] * graph.region[i, COUNT]
            for c in range(classes):
                cost[c] += enclosed[i, c]
            for e in range(start[i], start[i + 1]):
                j = target[e]
                if cluster[j] == cluster[i]:
                    continue
                d = p = label[j]
                if things[d]:
                    p, place[count], cost[count] = classes, j, 0
                    while owner[place[p]] != owner[j]:
                        p += 1
                    count += p == count
                    current = p if owner[j] == old_owner else current
                for contact in range(span[e], span[e + 1]):
                    k = kind[contact]
                    for c in range(classes):
                        cost[c] += across[k, d, c] - inside[k, c] / 2
                    cost[p] += inside[k, d] - across[k, d, d]
                cost[p] += temperature * cut[e]
        rival = np.inf
        for p in range(count):
            cost[p] += cost[label[place[p]]] if p >= classes else 0
            rival = min(rival, cost[p]) if p != current else rival
        # The first stage's threshold is drawn early, since it mostly refuses even the best rival.
        threshold, lead = luck[n, 0], rival - cost[current] - slack
        if lead > temperature * threshold and lead > temperature * (threshold + np.log(count)):
            continue

        forward = _log_total(cost, count, current, temperature)
        chosen, left = current, np.exp(-luck[n, 1])
        for p in range(count):
            if p != current and left >= 0 and -cost[p] / temperature - forward > -NEGLIGIBLE:
                chosen, left = p, left - np.exp(-cost[p] / temperature - forward)
        new_label = label[place[chosen]] if chosen >= classes else chosen
        slack *= rules.ruled[old_label] | rules.ruled[new_label]
        ratio = forward - _log_total(cost, count, chosen, temperature)
        late = max(min(ratio, slack / temperature), -slack / temperature)
        if late - ratio > threshold:
            continue
        moving = members[first:last]
        if current >= classes and _cuts_in_two(graph, state, moving, seeds):
            continue
        new_owner = (
            owner[place[chosen]] if chosen >= classes else fresh + n if things[chosen] else chosen
        )
        if not slack:
            _assign(label, owner, moving, new_label, new_owner)
            continue

        around = seeds[: _affected(start, target, owner, moving, new_owner, seeds)]
        if _any(state.held, around):
            continue
        before = object_cost(graph, state, rules, around)
        _assign(label, owner, moving, new_label, new_owner)
        late -= (object_cost(graph, state, rules, around) - before) / temperature
        if -late > luck[n, 2]:
            _assign(label, owner, moving, old_label, old_owner)
            _flood(graph, state, around)


@register_jitable(error_model="numpy")
def _log_total(cost: Floats, count: int, skip: int, temperature: float) -> float:
    """log Σ exp(−cost / T) over the first `count` places but one."""
    lowest, total = np.inf, 0.0
    for p in range(count):
        lowest = min(lowest, cost[p]) if p != skip else lowest
    for p in range(count):
        if p != skip and cost[p] - lowest < NEGLIGIBLE * temperature:
            total += np.exp((lowest - cost[p]) / temperature)
    return np.log(total) - lowest / temperature


@register_jitable(error_model="numpy")
def _any(flags: NDArray[np.bool_], nodes: Ints) -> bool:
    found = False
    for i in nodes:
        found |= flags[i]
    return found


@register_jitable(error_model="numpy")
def _assign(label: Ints, owner: Ints, nodes: Ints, new_label: int, new_owner: int) -> None:
    for i in nodes:
        label[i], owner[i] = new_label, new_owner


@register_jitable(error_model="numpy")
def _affected(
    start: Ints, target: Ints, owner: Ints, moving: Ints, new_owner: int, out: Ints
) -> int:
    """List and count terminals that touch every object which the move changes, splits or fuses."""
    count = 0
    for i in moving:
        out[count], count = i, count + 1
        for e in range(start[i], start[i + 1]):
            if owner[target[e]] == owner[i] or owner[target[e]] == new_owner:
                out[count], count = target[e], count + 1
    return count


@register_jitable(error_model="numpy")
def _cuts_in_two(graph: Graph, state: State, leaving: Ints, scratch: Ints) -> bool:
    """Whether the rest of a thing falls apart without these nodes."""
    label, owner, root = state.label, state.owner, state.root
    rest, one, apart = owner[leaving[0]], -1, False
    around = scratch[: _affected(graph.start, graph.target, owner, leaving, rest, scratch)]
    _assign(label, owner, leaving, label[leaving[0]], ~rest)
    _flood(graph, state, around)
    for j in around:
        if owner[j] == rest:
            apart, one = apart or 0 <= one != root[j], root[j]
    _assign(label, owner, leaving, label[leaving[0]], rest)
    _flood(graph, state, leaving)
    return apart


@kernel(no_cpython_wrapper=True)
def _flood(graph: Graph, state: State, seeds: Ints) -> int:
    """Find the root and the sums of each object that holds a seed.

    Their nodes are left in the queue, object by object. Returns how many they are.
    """
    queue, seen, owner, region, end = state.queue, state.seen, state.owner, state.region, 0
    for root in seeds:
        if seen[root]:
            continue
        seen[root], queue[end], head, end = True, root, end, end + 1
        for s in range(region.shape[1]):
            region[root, s] = 0 if s < graph.added else -np.inf
        while head < end:
            i, head = queue[head], head + 1
            state.root[i] = root
            for s in range(graph.added):
                region[root, s] += graph.region[i, s]
            for s in range(graph.added, region.shape[1]):
                region[root, s] = max(region[root, s], graph.region[i, s])
            for e in range(graph.start[i], graph.start[i + 1]):
                j = graph.target[e]
                if owner[j] == owner[i]:
                    region[root, PERIMETER] -= graph.boundary[e, LENGTH]
                    if not seen[j]:
                        seen[j], queue[end], end = True, j, end + 1
    for n in range(end):
        seen[queue[n]] = False
    return end


@kernel()
def object_cost(graph: Graph, state: State, rules: ObjectCosts, seeds: Ints) -> float:
    """The cost of the shapes and relations of the objects that hold the seeds."""
    size, nodes, root = _flood(graph, state, seeds), state.queue, state.root
    shared, done, total, count = state.shared, state.seen, 0.0, 0
    for n in range(size):
        i = nodes[n]
        for e in range(graph.start[i], graph.start[i + 1]):
            other = root[graph.target[e]]
            if other != root[i] and not done[other]:
                state.touched[count] = other
                count += shared[other, LENGTH] == 0
                for s in range(shared.shape[1]):
                    shared[other, s] += graph.boundary[e, s]
        if n + 1 < size and root[nodes[n + 1]] == root[i]:
            continue
        own, c = state.region[root[i]], state.label[i]  # this was the object's last node
        total += _shape_cost(rules, own, c, state.codes)
        for t in range(count):
            other = state.touched[t]
            beside, d = state.region[other], state.label[other]
            smaller = min(own[COUNT], beside[COUNT])
            for a in range(len(rules.relation)):
                observed = of_pair(shared[other], own, beside, rules.relation_ways[a])
                v = _code(rules.relation_cuts, a, observed)
                total += (
                    rules.relation[a, v, c, d, ONCE] + smaller * rules.relation[a, v, c, d, EACH]
                )
            for s in range(shared.shape[1]):
                shared[other, s] = 0
        done[root[i]], count = True, 0
    for n in range(size):
        done[nodes[n]] = False
    return total


@register_jitable(error_model="numpy")
def _shape_cost(rules: ObjectCosts, sums: Floats, label: int, codes: Ints) -> float:
    """The cost of a shape under the subclass that suits it best."""
    for a in range(len(codes)):
        observed = of_region(sums, rules.shape_ways[a, 0], rules.shape_ways[a, 1])
        codes[a] = _code(rules.shape_cuts, a, observed)
    best, count = np.inf, sums[COUNT]
    for z in range(len(rules.parent)):
        if rules.parent[z] == label:
            cost = rules.subclass[z, ONCE] + count * rules.subclass[z, EACH]
            for a in range(len(codes)):
                cost += (
                    rules.shape[a, codes[a], z, ONCE] + count * rules.shape[a, codes[a], z, EACH]
                )
            best = min(best, cost)
    return best


@register_jitable(error_model="numpy")
def _code(cuts: Floats, a: int, value: float) -> int:
    """`attributes.code` of one value, under row `a` of a table of cuts."""
    interval = -1 * np.isnan(value)
    for n in range(cuts.shape[1]):
        interval += value > cuts[a, n]
    return interval


@kernel()
def local_cost(graph: Graph, label: Ints, owner: Ints) -> float:
    """The cost of every node and edge: the energy without the object rules."""
    total = 0.0
    for i in range(len(label)):
        total += graph.unary[i, label[i]]
    for e in range(len(graph.source)):
        i, j = graph.source[e], graph.target[e]
        for contact in range(graph.span[e], graph.span[e + 1] if i < j else 0):
            k, joined = graph.kind[contact], owner[i] == owner[j]
            total += graph.inside[k, label[i]] if joined else graph.across[k, label[j], label[i]]
    return total
