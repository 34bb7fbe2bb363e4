"""Alpha-expansion: one minimum cut finds the best set of nodes to give a class, in one jump."""

import numpy as np

from evgram.belief import Floats
from evgram.kernels import kernel
from evgram.scene import Ints

TOLERANCE = 1e-9  # a smaller difference of cost is rounding error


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
    gain, residual = np.empty(len(labels)), np.empty(len(tails))
    network, queue = (start, arcs, tails[arcs ^ 1], gain, residual), np.empty_like(labels)
    alpha = settled = 0
    while settled < unary.shape[1]:
        _price(labels, alpha, unary, tails, tables, kinds, weights, gain, residual)
        # Find a maximum flow from gains to losses. The nodes that a leftover gain reaches take α.
        height = np.zeros_like(labels)
        while _push(*network, height, queue):
            _distances(*network, True, height, queue)
        if moves := gain.max() > TOLERANCE:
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
    residual: Floats,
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
        residual[2 * e] = residual[2 * e + 1] = weights[e] * max(link, 0.0)


@kernel()
def _push(
    start: Ints, arcs: Ints, heads: Ints, gain: Floats, residual: Floats, height: Ints, queue: Ints
) -> bool:
    """Run Goldberg and Tarjan's push-relabel for a while, and return whether flow is left to push.

    A node's `height` is at most its distance from a loss. The number of nodes stands for infinity.
    """
    nodes, head, end = len(gain), 0, 0  # the queue is a ring
    for i in range(nodes):
        if gain[i] > TOLERANCE and height[i] < nodes:
            queue[end], end = i, end + 1
    last = end + nodes // 2  # then it pays to stop and compute the exact heights
    while head < min(end, last):
        i, lowest, head = queue[head % nodes], nodes, head + 1
        for a in range(start[i], start[i + 1]):
            j, arc = heads[a], arcs[a]
            if residual[arc] > TOLERANCE and height[j] >= height[i]:
                lowest = min(lowest, height[j])
            elif residual[arc] > TOLERANCE and gain[i] > TOLERANCE:
                flow = min(gain[i], residual[arc])
                if gain[j] <= TOLERANCE < gain[j] + flow:
                    queue[end % nodes], end = j, end + 1
                gain[i], gain[j] = gain[i] - flow, gain[j] + flow
                residual[arc], residual[arc ^ 1] = residual[arc] - flow, residual[arc ^ 1] + flow
        if gain[i] > TOLERANCE:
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
    residual: Floats,
    to_loss: bool,
    height: Ints,
    queue: Ints,
) -> None:
    """Count the arcs to the nearest loss, or from the nearest gain, in the residual graph."""
    nodes, head, end = len(gain), 0, 0
    for i in range(nodes):
        height[i] = nodes
        if (-gain[i] if to_loss else gain[i]) > TOLERANCE:
            queue[end], height[i], end = i, 0, end + 1
    while head < end:
        i, head = queue[head], head + 1
        for a in range(start[i], start[i + 1]):
            j = heads[a]
            if height[j] == nodes and residual[arcs[a] ^ to_loss] > TOLERANCE:
                queue[end], height[j], end = j, height[i] + 1, end + 1
