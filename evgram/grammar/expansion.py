"""Alpha-expansion: one minimum cut finds the best set of nodes to give a class, in one jump."""

import numpy as np

from evgram.belief import Floats
from evgram.kernels import kernel
from evgram.scene import Ints

TRIFLE = 1e-9  # of cost: less is rounding


def expand(
    labels: Ints, unary: Floats, edges: Ints, tables: Floats, kinds: Ints, weights: Floats
) -> Ints:
    """Improve `labels` until no expansion of any class lowers their cost.

    `unary` is (nodes, classes). Edge e = (i, j) costs weights[e] × tables[kinds[e], class of i,
    class of j]. Where that breaks the triangle inequality, a jump is judged by an upper bound.
    """
    labels, tails = np.array(labels, np.int64), edges.ravel()  # arc 2e runs from i, 2e + 1 from j
    arcs = np.argsort(tails, kind="stable")
    start = np.searchsorted(tails[arcs], np.arange(len(labels) + 1))
    gain, room = np.empty(len(labels)), np.empty(len(tails))
    network, queue = (start, arcs, tails[arcs ^ 1], gain, room), np.empty_like(labels)
    alpha = settled = 0
    while settled < unary.shape[1]:
        _price(labels, alpha, unary, tails, tables, kinds, weights, gain, room)
        # A maximum flow from gains to losses. Whatever the gains that are left can reach, moves.
        height = np.zeros_like(labels)
        while _push(*network, height, queue):
            _distances(*network, True, height, queue)
        if moves := gain.max() > TRIFLE:
            _distances(*network, False, height, queue)
            labels[height < len(labels)] = alpha
        alpha, settled = (alpha + 1) % unary.shape[1], 1 if moves else settled + 1
    return labels


@kernel()
def _price(
    labels: Ints,
    alpha: int,
    unary: Floats,
    tails: Ints,
    tables: Floats,
    kinds: Ints,
    weights: Floats,
    gain: Floats,
    room: Floats,
) -> None:
    """Fill in what a node gains by taking `alpha`, and what an arc costs if just one end does."""
    for i in range(len(labels)):
        gain[i] = unary[i, labels[i]] - unary[i, alpha]
    for e in range(len(kinds)):
        i, j, k = tails[2 * e], tails[2 * e + 1], kinds[e]
        neither, both = tables[k, labels[i], labels[j]], tables[k, alpha, alpha]
        only_i, only_j = tables[k, alpha, labels[j]], tables[k, labels[i], alpha]
        link = (only_i + only_j - neither - both) / 2
        gain[i] -= weights[e] * (only_i - neither - link)
        gain[j] -= weights[e] * (only_j - neither - link)
        room[2 * e] = room[2 * e + 1] = weights[e] * max(link, 0.0)


@kernel()
def _push(
    start: Ints, arcs: Ints, heads: Ints, gain: Floats, room: Floats, height: Ints, queue: Ints
) -> bool:
    """Goldberg and Tarjan's push-relabel, for a while. Returns whether gains are still moving.

    A node's `height` is at most its distance from a loss. The count of nodes is infinity.
    """
    nodes, head, end = len(gain), 0, 0  # the queue is a ring
    for i in range(nodes):
        if gain[i] > TRIFLE and height[i] < nodes:
            queue[end], end = i, end + 1
    last = end + nodes // 2  # by then, exact heights are worth their cost
    while head < min(end, last):
        i, lowest, head = queue[head % nodes], nodes, head + 1
        for a in range(start[i], start[i + 1]):
            j, arc = heads[a], arcs[a]
            if room[arc] > TRIFLE and height[j] >= height[i]:
                lowest = min(lowest, height[j])
            elif room[arc] > TRIFLE and gain[i] > TRIFLE:
                flow = min(gain[i], room[arc])
                if gain[j] <= TRIFLE < gain[j] + flow:
                    queue[end % nodes], end = j, end + 1
                gain[i], gain[j] = gain[i] - flow, gain[j] + flow
                room[arc], room[arc ^ 1] = room[arc] - flow, room[arc ^ 1] + flow
        if gain[i] > TRIFLE:
            height[i] = lowest + 1
            if height[i] < nodes:
                queue[end % nodes], end = i, end + 1
    return head < end


@kernel()
def _distances(
    start: Ints,
    arcs: Ints,
    heads: Ints,
    gain: Floats,
    room: Floats,
    to_loss: bool,
    height: Ints,
    queue: Ints,
) -> None:
    """Fill in the steps along arcs with room, to the nearest loss or from the nearest gain."""
    nodes, head, end = len(gain), 0, 0
    for i in range(nodes):
        height[i] = nodes
        if (-gain[i] if to_loss else gain[i]) > TRIFLE:
            queue[end], height[i], end = i, 0, end + 1
    while head < end:
        i, head = queue[head], head + 1
        for a in range(start[i], start[i + 1]):
            j = heads[a]
            if height[j] == nodes and room[arcs[a] ^ to_loss] > TRIFLE:
                queue[end], height[j], end = j, height[i] + 1, end + 1
